//! `template`: answers made from the query's own name.

mod field;
mod record;

use hickory_proto::op::Message;

use self::field::TemplateData;
use self::record::{RecordTemplate, RenderError};
use super::Setup;
use super::common::go_regex::Regex;
use super::common::{editing, intended_failure};
use super::metadata::{self, Metadata};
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
    metadata: Metadata,
    class: Class,
    rtype: RecordType,
    zones: Zones,
    patterns: Vec<Regex>,
    records: Vec<(Section, RecordTemplate)>,
    rcode: Rcode,
    extended_error: Option<(u16, String)>,
    fallthrough: Zones,
}

impl Template {
    fn parse(directive: &Directive, setup: &mut Setup<'_>) -> Result<Self, Diagnostic> {
        let [class, rtype, zones @ ..] = directive.args.as_slice() else {
            return Err(directive.usage("CLASS TYPE [ZONES...]"));
        };
        let mut template = Self {
            registry: setup.metrics.clone(),
            metadata: setup.settings.metadata.clone(),
            class: class.parse("a class")?,
            rtype: rtype.parse("a record type")?,
            zones: setup.zones_or_default(zones)?.into(),
            patterns: Vec::new(),
            records: Vec::new(),
            rcode: Rcode::NOERROR,
            extended_error: None,
            fallthrough: Zones::default(),
        };
        let (mut records, options) = (Vec::new(), directive.split_options(&[("rcode", 1)]));
        for option in &options {
            template.read_option(option, &mut records, setup)?;
        }
        if template.patterns.is_empty() {
            template.patterns.extend(".*".parse::<Regex>());
        }
        for (section, token) in records {
            let record = RecordTemplate::parse(token)?;
            if let Some(error) = record.load_time_error(&template.patterns) {
                setup.warn(token.error(error).help("queries that match will get SERVFAIL"));
            }
            metadata::check_labels(record.labels(), token, setup);
            template.records.push((section, record));
        }
        Ok(template)
    }

    fn read_option<'a>(
        &mut self,
        option: &'a Directive,
        records: &mut Vec<(Section, &'a Token)>,
        setup: &mut Setup<'_>,
    ) -> Result<(), Diagnostic> {
        match option.name.as_str() {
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
            "fallthrough" => self.fallthrough = setup.fallthrough(option)?,
            // Obsolete: aliases are always followed.
            "upstream" => {}
            name => {
                let section = Section::ALL.into_iter().find(|&it| section_name(it) == name);
                let section = section.ok_or_else(|| option.name.unknown("option", &OPTIONS))?;
                let texts = option.arguments(1.., "RECORD...")?;
                records.extend(texts.iter().map(|text| (section, text)));
            }
        }
        Ok(())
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
        let groups = regex.groups(name)?;
        Some(TemplateData {
            request,
            metadata: &self.metadata,
            name,
            zone,
            class,
            rtype,
            regex,
            groups,
        })
    }

    fn answer(&self, data: &TemplateData<'_>, reply: &mut Vec<u8>) -> Step {
        self.count(&MATCHES, data, &[]);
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

    /// Codes without a mnemonic share an empty label, so clients cannot make series without end.
    fn count(&self, family: &'static Family<Counter>, data: &TemplateData<'_>, more: &[&str]) {
        let (class, rtype) = (data.class.mnemonic(), data.rtype.mnemonic());
        let (at, zone) = (data.request.server_zone, data.zone.to_string());
        let labels = [&*at.server, &zone, &at.view, class.unwrap_or(""), rtype.unwrap_or("")];
        family.with(&self.registry, &[&labels, more].concat()).inc();
    }

    fn fill(&self, data: &TemplateData<'_>, message: &mut Message) -> Result<(), String> {
        for (section, template) in &self.records {
            let record = template.render(data).map_err(|error| {
                let (family, text) = match error {
                    RenderError::Field(text) => (&FIELD_FAILURES, text),
                    RenderError::Record(text) => (&RECORD_FAILURES, text),
                };
                self.count(family, data, &[section_name(*section), &template.source]);
                format!("template `{}`: {text}", template.source)
            })?;
            match section {
                Section::Answer => message.answers.push(record),
                Section::Authority => message.authorities.push(record),
                // Ahead of any OPT.
                Section::Additional => {
                    let at = message
                        .additionals
                        .partition_point(|it| u16::from(it.record_type()) != RecordType::OPT.0);
                    message.additionals.insert(at, record);
                }
            }
        }
        Ok(())
    }
}

/// Completes an answer to an address query that ends in a CNAME.
fn follow_alias(request: &Request<'_>, message: Message, reply: &mut Vec<u8>) -> Step {
    let query = request.query;
    let seeks_address = matches!(query.qtype, RecordType::A | RecordType::AAAA);
    match message.answers.last().and_then(editing::alias_target) {
        Some(target) if seeks_address && target.as_ref() != query.name() => {
            editing::send_with_target(request, target.as_ref(), message)
        }
        _ => editing::send(&message, reply),
    }
}

fn section_name(section: Section) -> &'static str {
    match section {
        Section::Answer => "answer",
        Section::Authority => "authority",
        Section::Additional => "additional",
    }
}
