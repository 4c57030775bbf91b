//! `autopath`: tries a client's search domains on its behalf, saving it the round trips.

use std::io;
use std::mem::replace;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{RData, Record};

use super::Setup;
use super::common::editing::{decoded, send};
use crate::chain::{Outcome, Plugin, Request, Skipping, Step};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::lookup::ETC_RESOLV_CONF;
use crate::dns::wire::{Name, NameRef, Query, Rcode, header};
use crate::dns::{Zones, to_hickory};
use crate::support::metrics::{Counter, Family};
use crate::upstream::sources::resolv_conf::ResolvConf;

static SUCCESSES: Family<Counter> = Family::counter(
    "coredns_autopath_success_total",
    "Queries answered by walking the search path",
    &["server"],
);

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let Some((directive, earlier)) = directives.split_last() else { return Ok(()) };
    for overridden in earlier {
        setup.warn(overridden.error("only the last `autopath` of a block counts"));
    }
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
        let walk = SearchWalk { later: later.into_iter(), first_denial: None, successes };
        walk.ask(request.query.bytes().to_vec())
    }

    fn skipping(&self) -> Skipping<'_> {
        if self.pods.is_some() { Skipping::None } else { Skipping::PassedOn }
    }
}

/// One query's progress along the search path.
struct SearchWalk {
    later: std::vec::IntoIter<Name>,
    /// The reply for the name that the client asked for.
    first_denial: Option<Vec<u8>>,
    successes: Arc<Counter>,
}

impl SearchWalk {
    fn ask(self, query: Vec<u8>) -> Step {
        let then = Box::new(|request: &Request<'_>, outcome, reply: &mut Vec<u8>| match outcome {
            Outcome::Answered => self.resume(request.query, reply),
            other => other.into(),
        });
        Step::Descend { query, then }
    }

    fn resume(mut self, query: &Query<'_>, reply: &mut Vec<u8>) -> Step {
        if header::rcode(reply) != Rcode::NXDOMAIN {
            self.successes.inc();
            return if self.first_denial.is_some() {
                reply_with_cname(query, reply)
            } else {
                Step::Reply
            };
        }
        let first_denial = self.first_denial.get_or_insert_with(|| reply.clone());
        match self.later.next() {
            Some(name) => self.ask(query.with_question(name.as_ref(), query.qtype, query.qclass)),
            None => {
                reply.clone_from(first_denial);
                Step::Reply
            }
        }
    }
}

/// Turns the reply for another name into a reply to `query`, with a CNAME to that name.
fn reply_with_cname(query: &Query<'_>, reply: &mut Vec<u8>) -> Step {
    decoded(reply, |mut message, reply| {
        let asked = to_hickory(query.name());
        let found = message.queries.first_mut().map(|one| replace(&mut one.name, asked.clone()));
        if let (Some(found), Some(first)) = (found, message.answers.first()) {
            let alias = Record::from_rdata(asked, first.ttl, RData::CNAME(CNAME(found)));
            message.answers.insert(0, alias);
        }
        // The added CNAME is not signed.
        message.metadata.authentic_data = false;
        let step = send(&message, reply);
        query.adopt(reply);
        step
    })
}
