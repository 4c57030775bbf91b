//! From Go's syntax to that of the regex crates.
//!
//! The two look alike, but differ in many corners. So nothing is copied: each element is read by
//! Go's rules, and written in a form that has only one meaning.

const MAX_REPEAT: u32 = 1000;
const ASCII_CLASSES: &str =
    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    multi_line: bool,
    dot_matches_newline: bool,
    ungreedy: bool,
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a str,
    output: String,
    flags: Flags,
    /// For each open group, where it begins in the output and the flags outside it.
    open: Vec<(usize, Flags)>,
    /// Where the element that a repetition would apply to begins in the output.
    operand: Option<usize>,
    groups: usize,
    names: Vec<(String, usize)>,
}

/// The translation, in which groups have no names, and each name with its group's number.
pub fn translate(pattern: &str) -> Result<(String, Vec<(String, usize)>), String> {
    let mut translator = Translator { rest: pattern, ..Translator::default() };
    while !translator.rest.is_empty() {
        translator.element()?;
    }
    if !translator.open.is_empty() {
        return Err("a `(` is never closed".into());
    }
    Ok((translator.output, translator.names))
}

fn escaped(literal: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(literal))
}

/// The bounds of the repetition that `text` starts with, and what follows it.
fn repetition(text: &str) -> Option<(u32, Option<u32>, &str)> {
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        (is_number && (digits == "0" || !digits.starts_with('0')))
            .then(|| digits.parse().unwrap_or(u32::MAX))
    };
    match text.split_at_checked(1)? {
        ("*", rest) => Some((0, None, rest)),
        ("+", rest) => Some((1, None, rest)),
        ("?", rest) => Some((0, Some(1), rest)),
        ("{", rest) => {
            let (bounds, rest) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != ',')?);
            let (min, max) = bounds.split_once(',').unwrap_or((bounds, bounds));
            let max = if max.is_empty() { None } else { Some(number(max)?) };
            Some((number(min)?, max, rest.strip_prefix('}')?))
        }
        _ => None,
    }
}

impl<'a> Translator<'a> {
    fn take(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.rest = &self.rest[first.len_utf8()..];
        Some(first)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Takes the text before `end`, and `end`.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let text;
        (text, self.rest) = self.rest.split_once(end)?;
        Some(text)
    }

    fn emit(&mut self, element: &str) {
        self.operand = Some(self.output.len());
        match self.flags.ignores_case {
            true => self.output.extend(["(?i:", element, ")"]),
            false => self.output.push_str(element),
        }
    }

    fn element(&mut self) -> Result<(), String> {
        if let Some((min, max, rest)) = repetition(self.rest) {
            self.rest = rest;
            return self.repeat(min, max);
        }
        if let Some(class) = self.escaped_class()? {
            self.emit(&class);
            return Ok(());
        }
        let Flags { multi_line, dot_matches_newline, .. } = self.flags;
        match self.take().unwrap_or_default() {
            '(' => self.open_group()?,
            ')' => {
                let (start, flags) = self.open.pop().ok_or("a `)` closes nothing")?;
                self.output.push(')');
                (self.operand, self.flags) = (Some(start), flags);
            }
            '|' => {
                self.output.push('|');
                self.operand = None;
            }
            '^' => self.emit(if multi_line { "(?m:^)" } else { "^" }),
            '$' => self.emit(if multi_line { "(?m:$)" } else { "$" }),
            '.' => self.emit(if dot_matches_newline { "(?s:.)" } else { "." }),
            '[' => self.class().map(|class| self.emit(&class))?,
            '\\' if self.eat("A") => self.emit("^"),
            '\\' if self.eat("z") => self.emit("$"),
            '\\' if self.eat("b") => self.emit(r"(?-u:\b)"),
            '\\' if self.eat("B") => self.emit(r"(?-u:\B)"),
            '\\' if self.eat("Q") => {
                let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                quoted.chars().for_each(|literal| self.emit(&escaped(literal)));
            }
            '\\' => self.escape().map(|literal| self.emit(&escaped(literal)))?,
            literal => self.emit(&escaped(literal)),
        }
        Ok(())
    }

    fn repeat(&mut self, min: u32, max: Option<u32>) -> Result<(), String> {
        let start = self.operand.ok_or("a repetition has nothing to repeat")?;
        let largest = max.unwrap_or(min);
        if largest < min || largest > MAX_REPEAT {
            return Err(format!("the counts of a repetition must rise, to at most {MAX_REPEAT}"));
        }
        let lazy = if self.eat("?") == self.flags.ungreedy { "" } else { "?" };
        if repetition(self.rest).is_some() {
            return Err("a repetition follows another".into());
        }
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        self.output.insert_str(start, "(?:");
        self.output.push_str(&format!("){{{min},{max}}}{lazy}"));
        Ok(())
    }

    fn open_group(&mut self) -> Result<(), String> {
        let outer = self.flags;
        let opening = if self.eat("?P<") || self.eat("?<") {
            let is_word = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let name = self.until(">").filter(|name| !name.is_empty()).filter(is_word);
            let name = name.ok_or("a group's name must be letters, digits and `_`")?;
            self.names.push((name.to_owned(), self.groups + 1));
            "("
        } else if !self.eat("?") {
            "("
        } else if self.read_flags()? == ':' {
            "(?:"
        } else {
            return Ok(());
        };
        self.groups += usize::from(opening == "(");
        self.open.push((self.output.len(), outer));
        self.output.push_str(opening);
        self.operand = None;
        Ok(())
    }

    /// Returns the `:` or `)` that ends them.
    fn read_flags(&mut self) -> Result<char, String> {
        let (mut on, mut may_end) = (true, true);
        loop {
            let letter = self.take();
            match letter {
                Some('i') => self.flags.ignores_case = on,
                Some('m') => self.flags.multi_line = on,
                Some('s') => self.flags.dot_matches_newline = on,
                Some('U') => self.flags.ungreedy = on,
                Some('-') if on => on = false,
                Some(end @ (':' | ')')) if may_end => return Ok(end),
                _ => return Err("`(?` takes a name, or the flags i, m, s and U".into()),
            }
            may_end = letter != Some('-');
        }
    }

    /// Reads what follows a `[`. Classes do not nest, and have no operators.
    fn class(&mut self) -> Result<String, String> {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut items = String::new();
        while items.is_empty() || !self.eat("]") {
            if let Some((name, rest)) =
                self.rest.strip_prefix("[:").and_then(|it| it.split_once(":]"))
            {
                if !ASCII_CLASSES.split(' ').any(|it| it == name.strip_prefix('^').unwrap_or(name))
                {
                    return Err(format!("there is no class `[:{name}:]`"));
                }
                items.extend(["[:", name, ":]"]);
                self.rest = rest;
            } else if let Some(class) = self.escaped_class()? {
                items.push_str(&class);
            } else {
                let first = self.class_member()?;
                let is_range = !self.rest.starts_with("-]") && self.eat("-");
                let last = if is_range { self.class_member()? } else { first };
                if last < first {
                    return Err(format!("the range `{first}-{last}` runs backwards"));
                }
                items.extend([&escaped(first), "-", &escaped(last)]);
            }
        }
        Ok(format!("[{negation}{items}]"))
    }

    fn class_member(&mut self) -> Result<char, String> {
        match self.take().ok_or("a `[` is never closed")? {
            '\\' => self.escape(),
            literal => Ok(literal),
        }
    }

    /// Reads a class such as `\w` or `\p{Greek}`, if one is next.
    fn escaped_class(&mut self) -> Result<Option<String>, String> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Ok(None) };
        let members = match letter.to_ascii_lowercase() {
            b'd' => Some("0-9"),
            b's' => Some(r"\t\n\f\r\x20"),
            b'w' => Some("0-9A-Za-z_"),
            b'p' => None,
            _ => return Ok(None),
        };
        self.rest = &self.rest[2..];
        let negation =
            |is_negated| if letter.is_ascii_uppercase() == is_negated { "" } else { "^" };
        if let Some(members) = members {
            return Ok(Some(format!("[{}{members}]", negation(false))));
        }
        let name = match self.eat("{") {
            true => self.until("}").map(str::to_owned),
            false => self.take().map(String::from),
        };
        let name = name.unwrap_or_default();
        let plain = name.strip_prefix('^').unwrap_or(&name);
        if plain.is_empty() || !plain.chars().all(|c| c.is_ascii_alphabetic() || "_- ".contains(c))
        {
            return Err(r"`\p` takes the name of a Unicode class".into());
        }
        Ok(Some(format!(r"[{}\p{{{plain}}}]", negation(plain != name))))
    }

    /// Reads what follows a backslash that stands for one character.
    fn escape(&mut self) -> Result<char, String> {
        let octal =
            self.rest.bytes().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        // A single digit would be a back reference.
        if octal > 1 || self.rest.starts_with('0') {
            return self.character(octal, 8);
        }
        Ok(match self.take().ok_or("it ends in a backslash")? {
            'x' if self.eat("{") => {
                let literal = self.character(self.rest.find('}').unwrap_or(0), 16)?;
                self.eat("}");
                literal
            }
            'x' => self.character(2, 16)?,
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            literal if literal.is_ascii() && !literal.is_ascii_alphanumeric() => literal,
            other => return Err(format!(r"Go has no escape `\{other}`")),
        })
    }

    fn character(&mut self, length: usize, radix: u32) -> Result<char, String> {
        let read = self.rest.split_at_checked(length).and_then(|(digits, rest)| {
            let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
            Some((char::from_u32(code?)?, rest))
        });
        let literal;
        (literal, self.rest) =
            read.ok_or(r"`\x` takes two hex digits, or a code point in braces")?;
        Ok(literal)
    }
}
