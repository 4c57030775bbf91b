//! The regular expressions of a Corefile, which have Go's syntax and meaning.

mod translate;

use std::error::Error;
use std::fmt;
use std::str::FromStr;

use regex_automata::meta;

#[derive(Debug)]
pub struct Regex {
    source: Box<str>,
    compiled: meta::Regex,
    /// The named groups, each with its number. A name may occur several times.
    names: Vec<(String, usize)>,
}

impl FromStr for Regex {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let (pattern, names) = translate::translate(source)?;
        // These two engines take the most memory for each expression, and gain little on a name.
        let config = meta::Config::new().onepass(false).dfa(false);
        let compiled = meta::Builder::new().configure(config).build(&pattern).map_err(|error| {
            // The parser's message quotes the translation, and has the cause on its last line.
            let cause = error.source().map(ToString::to_string).unwrap_or_default();
            match (error.size_limit(), cause.rsplit_once("error: ")) {
                (None, Some((_, cause))) => cause.to_owned(),
                _ => "it is too large".to_owned(),
            }
        })?;
        Ok(Self { source: source.into(), compiled, names })
    }
}

impl Regex {
    pub fn is_match(&self, text: &str) -> bool {
        self.compiled.is_match(text)
    }

    /// The text of the first match, and then that of each group. An unused group is empty.
    pub fn groups<'a>(&self, text: &'a str) -> Option<Vec<&'a str>> {
        let mut captures = self.compiled.create_captures();
        self.compiled.captures(text, &mut captures);
        let group = |number| captures.get_group(number).map_or("", |span| &text[span.range()]);
        captures.is_match().then(|| (0..self.group_count()).map(group).collect())
    }

    /// The whole match counts as one.
    pub fn group_count(&self) -> usize {
        self.compiled.captures_len()
    }

    /// The number of the last group with this name.
    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.names.iter().rfind(|(known, _)| known == name).map(|(_, number)| *number)
    }
}

impl fmt::Display for Regex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        // Each has a text, and its first match.
        let cases = [
            (r"\w+", "é_a1é", Some("_a1")),
            (r"\d", "٣", None),
            (r"\s", "\u{a0}\x0b", None),
            (r"\W", "aé", Some("é")),
            (r"\ba\b", "éaé", Some("a")),
            (r"[\w-.]+", "/a-b.c/", Some("a-b.c")),
            (r"[a-c-e]+", "db-e", Some("b-e")),
            (r"[]a]+", "x]a", Some("]a")),
            (r"[^]a]", "]ab", Some("b")),
            (r"[a[b]+", "x[ab", Some("[ab")),
            (r"[a&&b]+", "a&b", Some("a&b")),
            (r"[a~~b]+", "a~b", Some("a~b")),
            (r"[+--]+", "+,-.", Some("+,-")),
            (r"[[:digit:][:^ascii:]]+", "a1é", Some("1é")),
            (r"[^\W\d]+", "1a_", Some("a_")),
            (r"\Qa.b*\E+", "a.b**", Some("a.b**")),
            (r"\Qa.(", "a.(", Some("a.(")),
            (r"a{,2}", "aa{,2}", Some("a{,2}")),
            (r"a{01}b{ 1}{x}{", "a{01}b{ 1}{x}{", Some("a{01}b{ 1}{x}{")),
            (r"a{2,}?", "aaa", Some("aa")),
            (r"\101\0\x42\x{43}", "A\0BC", Some("A\0BC")),
            (r"\<a\>\_\ ", "<a>_ ", Some("<a>_ ")),
            (r"(?i)a(?-i)b|C", "AB c Ab", Some("Ab")),
            (r"((?i)a)b", "AB Ab", Some("Ab")),
            (r"(?ii)(?)[a-c]", "B", Some("B")),
            (r"(?U)a+?b+", "aabb", Some("aab")),
            (r"a$", "a\n", None),
            (r"(?m)^b$", "a\nb\n", Some("b")),
            (r"(?s:.).", "\n\na", Some("\na")),
            (r"\p{^Greek}\pN\PL", "αa1.", Some("a1.")),
            (r"^(\w{1,253})\.a\.test", "x.a.test.", Some("x.a.test")),
            (r"^*a||b", "b", Some("")),
        ];
        for (pattern, text, expected) in cases {
            let regex: Regex = pattern.parse().unwrap_or_else(|error| panic!("{pattern}: {error}"));
            assert_eq!(regex.groups(text).map(|groups| groups[0]), expected, "{pattern}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        let patterns = r"( ) [ [] [b-a] [a-\d] [[:nope:]] [\b] * (+) a|? {2} a** a{2}{3} a{1001}
            a{2,1} \ \1 \8 \C \E \Z \e \u0041 \x4 \x{} \p \p{Nope} (?x) (?i-) (?=a) (?P<>a) (?<a-b>c)";
        for pattern in patterns.split_whitespace() {
            assert!(pattern.parse::<Regex>().is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_name_may_start_with_a_digit_and_be_repeated() {
        let regex: Regex = "(?P<1st>a)(?<x>b)?(?P<x>c)".parse().unwrap();
        assert_eq!((regex.group_named("1st"), regex.group_named("x")), (Some(1), Some(3)));
        assert_eq!(regex.groups("ac").unwrap(), ["ac", "a", "", "c"]);
    }

    proptest! {
        #[test]
        fn no_pattern_causes_a_panic(pattern in r"[]\[(){}\\?*+|^$:<>,.QEPpxi017é-]{0,12}") {
            if let Ok(regex) = pattern.parse::<Regex>() {
                prop_assert_eq!(regex.is_match("ié0"), regex.groups("ié0").is_some());
            }
        }
    }
}
