//! From an expression's text to tokens.

use super::value::Value;
use crate::plugins::common::parse_unsigned;

/// Longer ones first.
const SYMBOLS: &str = "== != <= >= && || ?? ** .. ( ) [ ] { } , ; : ? | ! = < > + - * / % ^ #";

#[derive(Debug)]
pub struct Error {
    pub offset: usize,
    pub message: String,
    pub help: Option<String>,
}

impl Error {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into(), help: None }
    }
}

pub struct Token<'a> {
    pub offset: usize,
    /// As written, with any quotes. Empty for the end.
    pub text: &'a str,
    pub literal: Option<Value>,
}

impl Token<'_> {
    pub fn is_name(&self) -> bool {
        self.literal.is_none() && self.text.starts_with(is_in_name)
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// The last token is the end.
pub fn tokens(text: &str) -> Result<Vec<Token<'_>>, Error> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start();
        let offset = text.len() - rest.len();
        if let Some(comment) = rest.strip_prefix("//") {
            rest = comment.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some((_, after)) = rest.strip_prefix("/*").and_then(|it| it.split_once("*/"))
        {
            rest = after;
        } else {
            let (length, literal) = scan(rest).map_err(|message| Error::new(offset, message))?;
            tokens.push(Token { offset, text: &rest[..length], literal });
            if length == 0 {
                return Ok(tokens);
            }
            rest = &rest[length..];
        }
    }
}

/// The length of the token that `text` starts with, and its value if it is a literal.
fn scan(text: &str) -> Result<(usize, Option<Value>), String> {
    let is_digit = |c: char| c.is_ascii_digit();
    let Some(first) = text.chars().next() else { return Ok((0, None)) };
    if matches!(first, '\'' | '"' | '`') {
        return string(text, first).map(|(length, value)| (length, Some(Value::Text(value))));
    }
    if text.strip_prefix('.').unwrap_or(text).starts_with(is_digit) {
        return number(text).map(|(length, value)| (length, Some(value)));
    }
    if is_in_name(first) {
        let length = text.find(|c| !is_in_name(c)).unwrap_or(text.len());
        let literal = match &text[..length] {
            "true" => Some(Value::Bool(true)),
            "false" => Some(Value::Bool(false)),
            "nil" => Some(Value::Nil),
            _ => None,
        };
        return Ok((length, literal));
    }
    match SYMBOLS.split(' ').find(|symbol| text.starts_with(symbol)) {
        Some(symbol) => Ok((symbol.len(), None)),
        None if first == '.' => Err("unexpected `.`: put names in single quotes".into()),
        None => Err(format!("unexpected `{}`", first.escape_default())),
    }
}

fn number(text: &str) -> Result<(usize, Value), String> {
    let is_decimal =
        !matches!(text.as_bytes(), [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', ..]);
    let ends = |&(at, c): &(usize, char)| match c {
        '.' => text[at..].starts_with(".."),
        '+' | '-' => !is_decimal || !text[..at].ends_with(['e', 'E']),
        _ => !is_in_name(c),
    };
    let length = text.char_indices().find(ends).map_or(text.len(), |(at, _)| at);
    let digits = text[..length].replace('_', "");
    let value = if is_decimal && digits.contains(['.', 'e', 'E']) {
        digits.parse().ok().map(Value::Float)
    } else {
        let number = parse_unsigned(&digits, if is_decimal { 10 } else { 0 });
        number.and_then(|number| number.try_into().ok()).map(Value::Int)
    };
    let message =
        || format!("`{}` is not a number: put addresses in single quotes", &text[..length]);
    Ok((length, value.ok_or_else(message)?))
}

fn string(text: &str, quote: char) -> Result<(usize, String), String> {
    let (mut value, mut chars) = (String::new(), text[1..].chars());
    loop {
        match chars.next().ok_or("a quote is never closed")? {
            c if c == quote => return Ok((text.len() - chars.as_str().len(), value)),
            '\\' if quote != '`' => value.push(escape(&mut chars).ok_or(
                r"a string has an unknown escape: write `\\` for a backslash, or use backticks",
            )?),
            c => value.push(c),
        }
    }
}

/// Reads what follows a backslash.
fn escape(chars: &mut std::str::Chars<'_>) -> Option<char> {
    let (mut code, length, radix) = match chars.next()? {
        'x' => (0, 2, 16),
        'u' => (0, 4, 16),
        'U' => (0, 8, 16),
        digit @ '0'..='3' => (digit.to_digit(8)?, 2, 8),
        literal @ ('\\' | '\'' | '"') => return Some(literal),
        // These stand for consecutive codes.
        letter => (7 + "abtnvfr".find(letter)? as u32, 0, 0),
    };
    for _ in 0..length {
        code = code * radix + chars.next()?.to_digit(radix)?;
    }
    char::from_u32(code)
}
