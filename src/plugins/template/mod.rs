//! `template`: answers made from the query's own name.

mod field;
mod record;

use hickory_proto::op::Message;
use hickory_proto::rr::RData;
use regex::Regex;

use self::field::TemplateData;
use self::record::{RecordTemplate, RenderError};
use super::Setup;
use super::common::{Fallthrough, editing, intended_failure};
use crate::chain::{Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::{Class, ErrorCode, Name, Rcode, RecordType, Reply, Section};
use crate::support::metrics::{Counter, Family, Registry};

const OPTIONS: [&str; 7] =
    ["match", "answer", "authority", "additional", "rcode", "ederror", "fallthrough"];
const FAILURE_LABELS: &[&str] = &["server", "zone", "view", "class", "type", "section", "template"];

static MATCHES: Family<Counter> = Family::counter(
    "coredns_template_matches_total",
    "Queries that a template matched.",
    &["server", "zone", "view", "class", "type"],
);
static FIELD_FAILURES: Family<Counter> = Family::counter(
    "coredns_template_template_failures_total",
    "Templates whose fields could not be filled in.",
    FAILURE_LABELS,
);
static RECORD_FAILURES: Family<Counter> = Family::counter(
    "coredns_template_rr_failures_total",
    "Templates that did not give a valid record.",
    FAILURE_LABELS,
);

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let templates = directives.iter().map(|directive| Template::parse(directive, setup));
    let templates = templates.collect::<Result<_, _>>()?;
    setup.add(Templates(templates));
    Ok(())
}

struct Templates(Vec<Template>);

impl Plugin for Templates {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let mut text = None;
        for template in &self.0 {
            let Some(zone) = template.zone_for(request) else { continue };
            let name = text.get_or_insert_with(|| request.query.name().to_string());
            match template.data(request, zone, name) {
                Some(data) => return template.answer(&data, reply),
                None if template.fallthrough.covers(request.query.name()) => {}
                None => {
                    let why = "`template` does not match this name, and has no `fallthrough`";
                    return intended_failure(Rcode::SERVFAIL, ErrorCode::OTHER.saying(why));
                }
            }
        }
        Step::Next
    }
}

struct Template {
    registry: Registry,
    class: Class,
    rtype: RecordType,
    zones: Zones,
    patterns: Vec<Regex>,
    records: Vec<(Section, RecordTemplate)>,
    rcode: Rcode,
    extended_error: Option<(u16, String)>,
    fallthrough: Fallthrough,
}

impl Template {
    fn parse(directive: &Directive, setup: &mut Setup<'_>) -> Result<Self, Diagnostic> {
        let [class, rtype, zones @ ..] = directive.args.as_slice() else {
            return Err(directive.usage("CLASS TYPE [ZONES...]"));
        };
        let mut template = Self {
            registry: setup.metrics.clone(),
            class: class.parse("a class")?,
            rtype: rtype.parse("a record type")?,
            zones: setup.zones_or_default(zones)?.into(),
            patterns: Vec::new(),
            records: Vec::new(),
            rcode: Rcode::NOERROR,
            extended_error: None,
            fallthrough: Fallthrough::default(),
        };
        let mut records = Vec::new();
        for option in &directive.options {
            template.read_option(option, &mut records)?;
        }
        if template.patterns.is_empty() {
            template.patterns.extend(Regex::new(".*"));
        }
        for (section, token) in records {
            let record = RecordTemplate::parse(token)?;
            if let Some(error) = template.load_time_error(&record) {
                setup.warn(token.error(error).help("queries that match will get SERVFAIL"));
            }
            template.records.push((section, record));
        }
        Ok(template)
    }

    fn read_option<'a>(
        &mut self,
        option: &'a Directive,
        records: &mut Vec<(Section, &'a Token)>,
    ) -> Result<(), Diagnostic> {
        let name = option.name.as_str();
        if let Some(section) =
            Section::ALL.into_iter().find(|&section| section_name(section) == name)
        {
            records.extend(option.arguments(1.., "RECORD...")?.iter().map(|text| (section, text)));
            return Ok(());
        }
        match name {
            "match" => {
                for pattern in option.arguments(1.., "REGEX...")? {
                    self.patterns.push(pattern.parse("a regular expression")?);
                }
            }
            "rcode" => self.rcode = option.exactly::<1>("CODE")?[0].parse("a reply code")?,
            "ederror" => {
                let words = option.arguments(1..=2, "CODE [TEXT]")?;
                let text = words.get(1).map(|text| text.text.clone()).unwrap_or_default();
                self.extended_error = Some((words[0].integer(0..=u16::MAX)?, text));
            }
            "fallthrough" => self.fallthrough = Fallthrough::parse(option)?,
            // Obsolete: aliases are always followed.
            "upstream" => {}
            _ => return Err(option.name.unknown("option", &OPTIONS)),
        }
        Ok(())
    }

    /// An error in `record` that can be found at load time, without a query.
    fn load_time_error(&self, record: &RecordTemplate) -> Option<String> {
        let lacks_group = |regex: &&Regex| record.fields().iter().any(|f| !f.is_defined_by(regex));
        match self.patterns.iter().find(lacks_group) {
            Some(regex) => Some(format!("`{regex}` lacks a group that this record uses")),
            None => record.constant_error(),
        }
    }

    fn zone_for(&self, request: &Request<'_>) -> Option<&Name> {
        let (class, rtype) = (request.query.qclass, request.query.qtype);
        let fits = (class == self.class || [class, self.class].contains(&Class::ANY))
            && (rtype == self.rtype || [rtype, self.rtype].contains(&RecordType::ANY));
        fits.then(|| self.zones.longest_match(request.query.name())).flatten()
    }

    fn data<'a>(
        &'a self,
        request: &'a Request<'a>,
        zone: &'a Name,
        name: &'a str,
    ) -> Option<TemplateData<'a>> {
        let regex = self.patterns.iter().find(|regex| regex.is_match(name))?;
        let query = request.query;
        let class = if query.qclass == Class::ANY { self.class } else { query.qclass };
        let rtype = if query.qtype == RecordType::ANY { self.rtype } else { query.qtype };
        let groups = regex.captures(name)?;
        Some(TemplateData { request, name, zone, class, rtype, regex, groups })
    }

    fn answer(&self, data: &TemplateData<'_>, reply: &mut Vec<u8>) -> Step {
        count(&self.registry, &MATCHES, data, &[]);
        if self.rcode == Rcode::SERVFAIL {
            let code = self.extended_error.as_ref().map_or(ErrorCode::OTHER, |it| ErrorCode(it.0));
            let why = code.saying("`template` answers this name with SERVFAIL");
            return intended_failure(Rcode::SERVFAIL, why);
        }
        let mut empty = Reply::new(reply, data.request.query, self.rcode);
        empty.authoritative();
        let error = self.extended_error.as_ref().map(|(code, text)| ErrorCode(*code).saying(text));
        if error.is_some() || self.rcode >= Rcode::BADVERS {
            empty.opt(error);
        }
        if self.records.is_empty() {
            return Step::Reply;
        }
        editing::decoded(reply, |mut message, reply| match self.fill(data, &mut message) {
            Ok(()) => follow_alias(data.request, message, reply),
            Err(error) => Step::servfail(error),
        })
    }

    fn fill(&self, data: &TemplateData<'_>, message: &mut Message) -> Result<(), String> {
        for (section, template) in &self.records {
            let record = template.render(data).map_err(|error| {
                let (family, text) = match error {
                    RenderError::Field(text) => (&FIELD_FAILURES, text),
                    RenderError::Record(text) => (&RECORD_FAILURES, text),
                };
                count(&self.registry, family, data, &[section_name(*section), &template.source]);
                format!("template `{}`: {text}", template.source)
            })?;
            match section {
                Section::Answer => message.add_answer(record),
                Section::Authority => message.add_authority(record),
                Section::Additional => message.add_additional(record),
            };
        }
        Ok(())
    }
}

/// Completes an answer to an address query that ends in a CNAME.
fn follow_alias(request: &Request<'_>, mut message: Message, reply: &mut Vec<u8>) -> Step {
    let query = request.query;
    let target = match (query.qtype, message.answers.last().map(|record| &record.data)) {
        (RecordType::A | RecordType::AAAA, Some(RData::CNAME(alias))) => {
            Some(crate::dns::from_hickory(alias))
        }
        _ => None,
    };
    let Some(target) = target.filter(|target| target.as_ref() != query.name()) else {
        return editing::send(&message, reply);
    };
    editing::resolve_alias(request, target.as_ref(), move |_, found, reply| {
        if let Some(found) = found {
            message.metadata.truncation = found.metadata.truncation;
            message.answers.extend(found.answers);
        }
        editing::send(&message, reply)
    })
}

fn section_name(section: Section) -> &'static str {
    match section {
        Section::Answer => "answer",
        Section::Authority => "authority",
        Section::Additional => "additional",
    }
}

/// Codes without a mnemonic share an empty label, so clients cannot make series without end.
fn count(
    registry: &Registry,
    family: &'static Family<Counter>,
    data: &TemplateData<'_>,
    more: &[&str],
) {
    let (class, rtype) = (data.class.mnemonic(), data.rtype.mnemonic());
    let (server, zone) = (data.request.server_zone.server.as_str(), data.zone.to_string());
    let labels = [server, &zone, "", class.unwrap_or(""), rtype.unwrap_or("")];
    family.with(registry, &[&labels, more].concat()).inc();
}
