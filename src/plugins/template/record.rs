//! A record with fields to fill in.
//!
//! The text is split into words, and the type is found, at load time. A value is only ever inserted
//! within one word, so a query's name cannot add a word or a record, or choose the type.

use hickory_proto::rr::Record;

use super::field::{Field, SUPPORTED, TemplateData};
use crate::corefile::{Diagnostic, Token};
use crate::dns::wire::Name;
use crate::dns::zone_text::{Defaults, Fields, Lexer, Word, is_ttl_or_class, parse_name, unescape};
use crate::plugins::common::go_regex::Regex;

/// Replaces each field while the text is split into words.
const MARKER: char = '\0';

pub struct RecordTemplate {
    pub source: String,
    words: Vec<Word>,
    /// The field for each marker, in order.
    fields: Vec<Field>,
    /// Counted from the word after the owner.
    type_position: usize,
}

pub enum RenderError {
    /// A field has no usable value.
    Field(String),
    /// The words are not a record.
    Record(String),
}

impl RecordTemplate {
    pub fn parse(token: &Token) -> Result<Self, Diagnostic> {
        let (text, fields) = extract_fields(token)?;
        let mut lexer = Lexer::new(&text);
        let mut entry = || lexer.next_entry().map_err(|error| token.error(error));
        let (Some(entry), None) = (entry()?, entry()?) else {
            return Err(token.error("expected exactly one record"));
        };
        let words = entry.words;
        let markers =
            |words: &[Word]| words.iter().flat_map(|word| word.text.matches(MARKER)).count();
        if markers(&words) != fields.len() {
            return Err(token.error("a comment cannot hold a field"));
        }
        let is_type = |&index: &usize| match words[index].text.contains(MARKER) {
            true => words[index].text.len() == 1 && fields[markers(&words[..index])] == Field::Type,
            false => !is_ttl_or_class(&words[index]),
        };
        let Some(type_index) = (1..words.len()).find(is_type) else {
            let help = "put the whole record in quotes, with a fixed type or {{ .Type }}";
            return Err(token.error("the record has no type").help(help));
        };
        Ok(Self { source: token.text.clone(), words, fields, type_position: type_index - 1 })
    }

    /// The metadata labels that it reads.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(Field::label)
    }

    /// An error that can be found without a query. A record with no fields is the same for all.
    pub fn load_time_error(&self, patterns: &[Regex]) -> Option<String> {
        match patterns.iter().find(|regex| self.fields.iter().any(|f| !f.is_defined_by(regex))) {
            Some(regex) => Some(format!("`{regex}` lacks a group that this record uses")),
            None => self.fields.is_empty().then(|| self.read(&self.words).err()).flatten(),
        }
    }

    pub fn render(&self, data: &TemplateData<'_>) -> Result<Record, RenderError> {
        let mut fields = self.fields.iter();
        let mut words = Vec::with_capacity(self.words.len());
        for word in &self.words {
            let mut pieces = word.text.split(MARKER);
            let mut text = pieces.next().unwrap_or_default().to_owned();
            for (piece, field) in pieces.zip(&mut fields) {
                let value = field.value(data).map_err(RenderError::Field)?;
                // An incomplete escape would consume what follows, such as the dot before a zone.
                if unescape(&value).is_none() {
                    return Err(RenderError::Field(format!("`{value}` ends inside an escape")));
                }
                text.extend([&value, piece]);
            }
            words.push(Word { text, quoted: word.quoted });
        }
        self.read(&words).map_err(RenderError::Record)
    }

    fn read(&self, words: &[Word]) -> Result<Record, String> {
        let defaults = Defaults::under(Name::root());
        let fields = Fields::split(&words[1..], self.type_position).ok_or("it has no type")?;
        fields.record(&parse_name(&words[0], &defaults.origin)?, &defaults)
    }
}

/// Replaces each `{{ }}` with a marker, and returns the fields in order.
fn extract_fields(token: &Token) -> Result<(String, Vec<Field>), Diagnostic> {
    if token.text.contains(MARKER) {
        return Err(token.error("a record cannot hold a NUL character"));
    }
    let (mut text, mut fields) = (String::new(), Vec::new());
    let mut rest = token.as_str();
    while let Some((before, after)) = rest.split_once("{{") {
        let (action, after) =
            after.split_once("}}").ok_or_else(|| token.error("a `{{` is never closed"))?;
        // A `-` and a space at either end remove the white space on that side.
        let (before, inner) =
            action.strip_prefix("- ").map_or((before, action), |it| (before.trim_end(), it));
        let (inner, after) =
            inner.strip_suffix(" -").map_or((inner, after), |it| (it, after.trim_start()));
        fields.push(Field::parse(inner).ok_or_else(|| {
            token
                .error(format!("the Go template syntax `{{{{{action}}}}}` is not supported"))
                .help(SUPPORTED)
        })?);
        text.push_str(before);
        text.push(MARKER);
        rest = after;
    }
    Ok((text + rest, fields))
}
