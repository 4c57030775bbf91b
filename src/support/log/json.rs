//! A line of the log as one JSON object, with the field names that CoreDNS uses.

use std::fmt::{self, Display, Write};
use std::time::SystemTime;

use super::is_control;

pub enum Field<'a> {
    Text(&'a dyn Display),
    /// A number or a Boolean.
    Bare(&'a dyn Display),
    Null,
}

pub struct Line<'a> {
    pub level: &'a str,
    pub text: fmt::Arguments<'a>,
    pub fields: &'a [(&'a str, Field<'a>)],
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.text.to_string();
        // A line with fields names its plugin among them, and its text may be a client's.
        let named = split_plugin(&text).filter(|_| self.fields.is_empty());
        let message = Quoted(named.map_or(&*text, |(_, message)| message));
        write!(f, r#"{{"time":"{:.6}","level":"{}","msg":{message}"#, now(), self.level)?;
        if let Some((plugin, _)) = named {
            write!(f, r#","plugin":{}"#, Quoted(plugin))?;
        }
        for (name, field) in self.fields {
            match field {
                Field::Text(text) => write!(f, r#","{name}":{}"#, Quoted(text)),
                Field::Bare(value) => write!(f, r#","{name}":{value}"#),
                Field::Null => write!(f, r#","{name}":null"#),
            }?;
        }
        f.write_char('}')
    }
}

fn now() -> jiff::Timestamp {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    jiff::Timestamp::from_microsecond(since_epoch.as_micros() as i64).unwrap_or_default()
}

/// Takes `plugin/NAME: MESSAGE` apart.
fn split_plugin(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix("plugin/")?.split_once(": ")
}

/// A JSON string. Unlike serde_json, it also escapes DEL and the C1 controls, which terminals obey.
struct Quoted<T>(T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        write!(Escaping(f), "{}", self.0)?;
        f.write_char('"')
    }
}

struct Escaping<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl Write for Escaping<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(self.0, "\\{c}"),
            _ if is_control(c) => write!(self.0, "\\u{:04x}", u32::from(c)),
            _ => self.0.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_whole_and_has_no_control_characters() {
        let text = "a\"b\\c\n\u{1b}[0m\u{7f}\u{9b}\u{2028}é😀";
        let line = Line { level: "INFO", text: format_args!("plugin/x: {text}"), fields: &[] };
        let line = line.to_string();
        assert!(!line.contains(is_control), "{line}");
        let parsed: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!((&parsed["plugin"], &parsed["msg"]), (&"x".into(), &text.into()));
    }
}
