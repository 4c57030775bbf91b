//! `autopath`: tries a client's search domains on its behalf, saving it the round trips.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::Setup;
use super::common::joining;
use crate::chain::{Outcome, Plugin, Request, Skipping, Step};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::lookup::ETC_RESOLV_CONF;
use crate::dns::wire::{
    Flag, Message, Name, NameRef, Owner, Query, Rcode, RecordType, Reply, Section, header,
};
use crate::support::metrics::{Counter, Family};
use crate::upstream::is_probe;
use crate::upstream::sources::resolv_conf::ResolvConf;

static SUCCESSES: Family<Counter> = Family::counter(
    "coredns_autopath_success_total",
    "Queries answered by walking the search path",
    &["server"],
);

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let Some(directive) = setup.last_use(directives) else { return Ok(()) };
    directive.no_options()?;
    let Some((source, zones)) = directive.args.split_last() else {
        return Err(directive.usage("[ZONES...] FILE|@kubernetes"));
    };
    let (pods, search) = match source.as_str() {
        // A pod's search path is the cluster's domains and then its node's, which this host shares.
        "@kubernetes" => {
            let pods = PodSearch::of_block(setup);
            pods.wanted_at.get_or_init(|| source.clone());
            (Some(pods), search_domains(ETC_RESOLV_CONF.as_ref()).unwrap_or_default())
        }
        plugin if plugin.starts_with('@') => return Err(source.unknown("source", &["@kubernetes"])),
        file => match search_domains(file.as_ref()) {
            Ok(search) => (None, search),
            Err(error) => {
                return setup.missing_on_host(source.error(format!("cannot read {file}: {error}")));
            }
        },
    };
    if pods.is_none() {
        let warnings = crate::upstream::warnings_about_file(source.text.as_ref());
        setup.warnings.extend(warnings.into_iter().map(|it| source.error(it)));
    }
    let successes = setup
        .server_zones
        .iter()
        .map(|server_zone| SUCCESSES.with(setup.metrics, &[&server_zone.server]))
        .collect();
    let zones = setup.zones_or_default(zones)?.into();
    setup.add(Autopath { zones, pods, search, successes });
    Ok(())
}

fn search_domains(path: &Path) -> io::Result<Vec<Name>> {
    let conf = ResolvConf::read(path)?;
    let domains = conf.search.iter().flat_map(|domain| domain.parse::<Name>());
    Ok(domains.filter(|domain| !domain.as_ref().is_root()).collect())
}

type ClusterDomains = dyn Fn(&Request<'_>) -> Option<Vec<Name>> + Send + Sync;

/// State shared between `autopath` and the `kubernetes` of its block, which is loaded later.
#[derive(Default)]
pub struct PodSearch {
    wanted_at: OnceLock<Token>,
    domains: OnceLock<Box<ClusterDomains>>,
}

impl PodSearch {
    fn of_block(setup: &mut Setup<'_>) -> Arc<Self> {
        setup.reload_state("autopath", |_| Self::default())
    }

    /// Called by `kubernetes`. `domains` returns a pod's cluster search domains, if its query is
    /// under the first of them.
    #[cfg(feature = "kubernetes")]
    pub fn offer(
        setup: &mut Setup<'_>,
        domains: Option<impl Fn(&Request<'_>) -> Option<Vec<Name>> + Send + Sync + 'static>,
    ) {
        let shared = Self::of_block(setup);
        match (domains, shared.wanted_at.get()) {
            (_, None) => {}
            (Some(domains), Some(_)) => _ = shared.domains.set(Box::new(domains)),
            (None, Some(source)) => {
                let warning =
                    source.error("`autopath` cannot tell which pod is asking, and does nothing");
                setup.warn(warning.help("add `pods verified` to `kubernetes`"));
            }
        }
    }
}

struct Autopath {
    zones: Zones,
    pods: Option<Arc<PodSearch>>,
    search: Vec<Name>,
    /// Indexed by server zone.
    successes: Vec<Arc<Counter>>,
}

impl Autopath {
    /// The names that the client would go on to try, in order.
    fn later_names(&self, request: &Request<'_>) -> Option<Vec<Name>> {
        let name = Some(request.query.name()).filter(|&name| self.zones.covers(name))?;
        let cluster = match &self.pods {
            Some(pods) => pods.domains.get()?(request)?,
            None => Vec::new(),
        };
        let mut domains = cluster.iter().chain(&self.search).map(Name::as_ref);
        let first = domains.next()?;
        let typed =
            name.ancestors().position(|domain| domain == first).filter(|&count| count > 0)?;
        let under = |domain: NameRef<'_>| {
            Name::from_labels(name.labels().take(typed).chain(domain.labels())).ok()
        };
        Some(domains.chain([NameRef::ROOT]).filter_map(under).collect())
    }
}

impl Plugin for Autopath {
    fn step(&self, request: &Request<'_>, _reply: &mut Vec<u8>) -> Step {
        let Some(later) = self.later_names(request) else { return Step::Next };
        let successes = self.successes[request.server_zone.index].clone();
        let walk = SearchWalk { later: later.into_iter(), first_miss: None, successes };
        walk.ask(request.query.bytes().to_vec())
    }

    fn skipping(&self) -> Skipping<'_> {
        if self.pods.is_some() { Skipping::None } else { Skipping::PassedOn }
    }
}

/// One query's progress along the search path.
struct SearchWalk {
    later: std::vec::IntoIter<Name>,
    /// What came of the name that the client asked for.
    first_miss: Option<(Outcome, Vec<u8>)>,
    successes: Arc<Counter>,
}

impl SearchWalk {
    fn ask(self, query: Vec<u8>) -> Step {
        let then = Box::new(|request: &Request<'_>, outcome, reply: &mut Vec<u8>| {
            self.resume(request.query, outcome, reply)
        });
        Step::Descend { query, then }
    }

    fn resume(mut self, query: &Query<'_>, outcome: Outcome, reply: &mut Vec<u8>) -> Step {
        match &outcome {
            Outcome::Answered if header::rcode(reply) == Rcode::NXDOMAIN => {}
            Outcome::Answered => {
                self.successes.inc();
                let is_first = self.first_miss.is_none();
                return if is_first { Step::Reply } else { reply_with_cname(query, reply) };
            }
            // A failure without a text is how `hosts` and others say that they lack a name.
            Outcome::Failed(failure) if failure.text.is_empty() && !is_probe(query.name()) => {}
            Outcome::Failed(_) | Outcome::Dropped => return outcome.into(),
        }
        let (outcome, bytes) = self.first_miss.take().unwrap_or_else(|| (outcome, reply.clone()));
        let Some(name) = self.later.next() else {
            reply.clone_from(&bytes);
            return outcome.into();
        };
        self.first_miss = Some((outcome, bytes));
        self.ask(query.with_question(name.as_ref(), query.qtype, query.qclass))
    }
}

/// Turns the reply for another name into a reply to `query`, with a CNAME to that name.
fn reply_with_cname(query: &Query<'_>, reply: &mut Vec<u8>) -> Step {
    let joined = Message::parse(reply).and_then(|found| {
        let mut own = Vec::new();
        let mut alias = Reply::new(&mut own, query, Rcode::NOERROR);
        if let Some(first) = found.answers().next() {
            let target = found.name_at(header::LEN)?;
            let data = [target.as_ref().wire()];
            alias.record(Section::Answer, Owner::Question, RecordType::CNAME, first.ttl, &data);
        }
        // The flags and the code, which follow the ID. The added CNAME is not signed.
        own[2..4].copy_from_slice(&found.bytes()[2..4]);
        header::set_flag(&mut own, Flag::AuthenticData, false);
        joining::join(&own, Some(&found), |record| Some(record.section))
    });
    joining::send(joined, reply)
}
