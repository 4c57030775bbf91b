//! Reading a zone file, with its `$ORIGIN`, `$TTL`, `$INCLUDE` and `$GENERATE` lines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::zone::Zone;
use crate::dns::wire::{Class, Name, RecordType};
use crate::dns::zone_text::{
    Defaults, Fields, Generator, Lexer, Word, ZoneEntry, is_ttl_or_class, parse_name, parse_seconds,
};
use crate::plugins::common::{Files, LoadError};
use crate::support::text::{LineWarnings, OddCharacter};

const MAX_MEBIBYTES: u64 = 64;
/// The most `$INCLUDE`s in one zone, nested ones too. This also stops a cycle.
const MAX_INCLUDES: usize = 64;
/// The most text that the `$GENERATE` lines of one zone may stand for.
const MAX_GENERATED_MEBIBYTES: usize = 16;

pub fn read_zone(origin: &Name, path: &Path, files: &mut Files) -> Result<Arc<Zone>, LoadError> {
    let mut reader = Reader::new(origin, files);
    reader.read(path, Context::under(origin))?;
    reader.zone.finish();
    if !reader.zone.has(origin.as_ref(), RecordType::SOA) {
        return Err(LoadError::Invalid(format!("{} has no SOA for {origin}", path.display())));
    }
    Ok(Arc::new(reader.zone))
}

/// The state set by earlier lines. An included file starts with a copy.
#[derive(Clone)]
struct Context {
    defaults: Defaults,
    /// Without `$TTL`, each record's TTL is the default for the next.
    ttl_is_fixed: bool,
    owner: Option<Name>,
}

impl Context {
    fn under(origin: &Name) -> Self {
        Self { defaults: Defaults::under(origin.clone()), ttl_is_fixed: false, owner: None }
    }
}

struct Reader<'a> {
    zone: Zone,
    files: &'a mut Files,
    includes: usize,
    generated_bytes: usize,
    /// The first owner in the entry being read that has a fault, and what that is.
    warning: Option<(Name, String)>,
}

impl<'a> Reader<'a> {
    fn new(origin: &Name, files: &'a mut Files) -> Self {
        let zone = Zone::new(origin.clone());
        Self { zone, files, includes: 0, generated_bytes: 0, warning: None }
    }

    fn read(&mut self, path: &Path, mut context: Context) -> Result<(), LoadError> {
        let bytes = self.files.read(path, MAX_MEBIBYTES)?;
        let text = crate::support::text::decode(&bytes);
        let (mut lexer, mut warnings) = (Lexer::new(&text), LineWarnings::default());
        loop {
            let entry = lexer.next_entry();
            let at = |error| LoadError::at(path, lexer.entry_line(), error);
            let Some(entry) = entry.map_err(|error| at(error.to_owned()))? else {
                self.files.warnings.extend(warnings.messages(path));
                return Ok(());
            };
            let included = self.entry(&entry, &mut context).map_err(at)?;
            if let Some((owner, fault)) = self.warning.take() {
                warnings.add(lexer.entry_line() as u32, &owner.to_string(), fault);
            }
            if let Some(word) = entry.words.iter().find(|word| word.text.contains('\n')) {
                let (start, line) = (word.text.lines().next(), lexer.entry_line() as u32);
                let fault = "runs on into the next line: is its closing quote missing?";
                warnings.add(line, start.unwrap_or_default(), fault);
            }
            let is_misquoted = |word: &&Word| {
                !word.quoted && OddCharacter::all_in(&word.text).any(OddCharacter::is_smart_quote)
            };
            if let Some(word) = entry.words.iter().find(is_misquoted) {
                warnings.add(lexer.entry_line() as u32, &word.text, "is served with its quote");
            }
            if let Some((file, context)) = included {
                self.read(&path.parent().unwrap_or(path).join(file), context)?;
            }
        }
    }

    /// Processes one entry. For `$INCLUDE`, returns the file to read and its starting context.
    fn entry(
        &mut self,
        entry: &ZoneEntry,
        context: &mut Context,
    ) -> Result<Option<(PathBuf, Context)>, String> {
        let (first, rest) = (&entry.words[0], &entry.words[1..]);
        let origin = &context.defaults.origin;
        match (first.text.to_ascii_uppercase().as_str(), rest) {
            ("$ORIGIN", [name]) => context.defaults.origin = parse_name(name, origin)?,
            ("$TTL", [ttl]) => {
                (context.defaults.ttl, context.ttl_is_fixed) = (parse_seconds(ttl)?, true)
            }
            ("$INCLUDE", [file, new_origin @ ..]) if new_origin.len() <= 1 => {
                self.includes += 1;
                if self.includes > MAX_INCLUDES {
                    return Err(format!("more than {MAX_INCLUDES} includes: is there a cycle?"));
                }
                let mut inner = context.clone();
                if let [name] = new_origin {
                    inner.defaults.origin = parse_name(name, origin)?;
                }
                return Ok(Some((file.text.as_str().into(), inner)));
            }
            ("$GENERATE", [range, template @ ..]) if !template.is_empty() => {
                for words in Generator::new(range, template)? {
                    self.generated(&words?, context.clone())?;
                }
            }
            (word @ ("$ORIGIN" | "$TTL" | "$INCLUDE" | "$GENERATE"), _) => {
                return Err(format!("wrong number of arguments for {word}"));
            }
            (word, _) if word.starts_with('$') => return Err(format!("{word} is not supported")),
            _ if entry.indented => self.record(&entry.words, context)?,
            _ => {
                context.owner = Some(parse_name(first, origin)?);
                self.record(rest, context)?;
            }
        }
        Ok(None)
    }

    fn generated(&mut self, words: &[Word], mut context: Context) -> Result<(), String> {
        self.generated_bytes += words.iter().map(|word| word.text.len() + 1).sum::<usize>();
        if self.generated_bytes > MAX_GENERATED_MEBIBYTES << 20 {
            return Err(format!("$GENERATE makes over {MAX_GENERATED_MEBIBYTES} MiB of records"));
        }
        context.owner = Some(parse_name(&words[0], &context.defaults.origin)?);
        self.record(&words[1..], &mut context)
    }

    fn record(&mut self, words: &[Word], context: &mut Context) -> Result<(), String> {
        let owner =
            context.owner.as_ref().ok_or("the first record is indented, so has no owner")?;
        let type_position = words.iter().take_while(|word| is_ttl_or_class(word)).count();
        let fields = Fields::split(words, type_position).ok_or("the record has no type")?;
        let record = fields.wire_record(&context.defaults)?;
        if !context.ttl_is_fixed {
            context.defaults.ttl = record.ttl;
        }
        let warning = match record.class {
            Class::IN => self.zone.insert(owner, record),
            class => Some(format!("has a record of class {class}, which is skipped")),
        };
        self.warning = self.warning.take().or(warning.map(|fault| (owner.clone(), fault)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line() -> impl Strategy<Value = Vec<&'static str>> {
        let one_of = |words: &'static str| prop::sample::select(Vec::from_iter(words.split(' ')));
        let owner = one_of("@ a b.a * *.a $ORIGIN $TTL $GENERATE");
        let rtype = one_of("A NS CNAME DNAME SOA TXT MX HTTPS CAA LOC NSEC TYPE65305 IN 5 0-2");
        let data = prop::collection::vec(
            one_of(r#"@ a b.a 0 1 00 N $ ${1 alpn= 1.1.1.1 \# ( ) " \ é"#),
            0..4,
        );
        (owner, rtype, data).prop_map(|(owner, rtype, data)| [vec![owner, rtype], data].concat())
    }

    proptest! {
        #[test]
        fn no_text_or_question_causes_a_panic(
            lines in prop::collection::vec(line(), 0..30),
        ) {
            let origin: Name = "test".parse().unwrap();
            let files = &mut Files::default();
            let mut reader = Reader::new(&origin, files);
            let mut context = Context::under(&origin);
            for line in lines {
                if let Ok(Some(entry)) = Lexer::new(&line.join(" ")).next_entry() {
                    let _ = reader.entry(&entry, &mut context);
                }
            }
            reader.zone.finish();
            for name in ["test", "a.test", "b.a.test", "*.test"].map(|name| name.parse::<Name>().unwrap()) {
                for rtype in [RecordType::A, RecordType::NS, RecordType::CNAME, RecordType::MX] {
                    reader.zone.find(name.as_ref(), rtype);
                    reader.zone.records(name.as_ref(), rtype);
                    reader.zone.nsec_for(name.as_ref());
                }
            }
        }
    }
}
