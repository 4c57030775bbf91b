//! `prometheus`: counts a block's queries and replies, and asks for the `/metrics` endpoint.

mod enabled;
mod traffic;
mod web_config;

use std::sync::{Arc, OnceLock};

pub use enabled::announce_enabled;
use traffic::{Author, Traffic};

use super::Setup;
use super::common::http_address;
use crate::chain::{OnRefused, Outcome, Plugin, Request, Skipping};
use crate::corefile::{Diagnostic, Directive};
use crate::support::metrics::Registry;

const DEFAULT_ADDRESS: &str = "localhost:9153";
/// The `zone` label of queries that no block took. Having no final dot, it is no zone's name.
const DROPPED: &str = "dropped";

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    setup.settings.metrics = Some(http_address::read(directive, DEFAULT_ADDRESS)?);
    for option in &directive.options {
        match option.name.as_str() {
            "allow" => {
                for network in option.arguments(1.., "NETWORK...")? {
                    setup.settings.metrics_clients.push(super::acl::parse_network(network)?);
                }
            }
            "runtime_metrics" => {
                option.exactly::<0>("")?;
                setup.warn(option.error("`runtime_metrics` has no effect: there is no Go runtime"));
            }
            "tls" => {
                let [file] = option.exactly("FILE")?;
                let loaded = web_config::read(&setup.path(file));
                setup.settings.metrics_tls =
                    super::tls::on_this_host(loaded, file, setup)?.map(Arc::new);
            }
            _ => return Err(option.name.unknown("option", &["allow", "runtime_metrics", "tls"])),
        }
    }
    let server_zones = setup.server_zones.iter().map(|_| OnceLock::new()).collect();
    let mut later =
        setup.directives.iter().copied().skip_while(|&name| name != "prometheus").skip(1);
    let next_handler = later.find(|name| enabled::is_handler(name)).unwrap_or_default();
    setup.add(Prometheus { registry: setup.metrics.clone(), server_zones, next_handler });
    Ok(())
}

struct Prometheus {
    registry: Registry,
    /// Each is made by its first query, so that thousands of quiet zones cost next to nothing.
    server_zones: Box<[OnceLock<Box<Traffic>>]>,
    /// What CoreDNS puts in the `plugin` label, whichever directive made the reply.
    next_handler: &'static str,
}

impl Plugin for Prometheus {
    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        let server_zone = request.server_zone;
        let traffic = self.server_zones[server_zone.index].get_or_init(|| {
            Box::new(Traffic::new(
                &self.registry,
                &server_zone.server,
                &server_zone.zone.to_string(),
                self.next_handler,
            ))
        });
        traffic.count_query(request.query, request.client);
        match outcome {
            Outcome::Answered => traffic.count_reply(reply, request.client, Author::Plugin),
            Outcome::Failed(_) => traffic.count_reply(reply, request.client, Author::Server),
            Outcome::Dropped => {}
        }
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::All
    }
}

/// Counts the queries that a listener refuses before they reach any chain.
pub fn count_refused(registry: &Registry, server: &str) -> OnRefused {
    let (registry, server, traffic) = (registry.clone(), server.to_owned(), OnceLock::new());
    Box::new(move |query, client, reply| {
        let traffic =
            traffic.get_or_init(|| Box::new(Traffic::new(&registry, &server, DROPPED, "")));
        traffic.count_query(query, client);
        traffic.count_reply(reply, client, Author::Server);
    })
}
