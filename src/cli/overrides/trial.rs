//! Trying the upstreams that `override set` has named.
//!
//! The command asks plain DNS servers itself, so that it needs no daemon. Loops, and upstreams that
//! need TLS or a lookup, are judged by what the daemon's own probes find.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::dns::lookup;
use crate::dns::wire::{Message, Name, Rcode, RecordType, build_query};
use crate::server::control::ask_status;
use crate::server::status::{State, Status, UpstreamRow};
use crate::support::state_dir::StateDir;
use crate::upstream::sources::address::{Endpoint, Scheme, Target};
use crate::upstream::sources::override_file::{Override, Subject};
use crate::upstream::sources::resolv_conf::ResolvConf;

const TIMEOUT: Duration = Duration::from_secs(2);
/// How much longer than our own query the daemon's probe of the same server may take.
const PROBE_LAG: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(20);

/// One server to try, or one target that only the daemon can expand.
struct Trial {
    target: Target,
    /// The `source` of its rows in the status.
    source: String,
    problem: Option<String>,
}

/// A sentence for each upstream that does not work. `daemon` has the override in force.
pub fn problems(
    state: &StateDir,
    subject: &Subject,
    in_force: &Override,
    daemon: Option<Status>,
) -> anyhow::Result<Vec<String>> {
    let (zone, lines) = match subject {
        Subject::Zone(_, zones) => {
            match zones.first().and_then(|it| in_force.zones.get_key_value(it)) {
                Some((zone, lines)) => (zone.clone(), lines),
                None => return Ok(Vec::new()),
            }
        }
        Subject::Fallback => (Name::root(), &in_force.fallback),
        Subject::Host(..) => return Ok(Vec::new()),
    };
    let began = Instant::now();
    let mut trials: Vec<_> =
        lines.iter().flat_map(|(target, line)| expand(state, target, *line)).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(join_all(trials.iter_mut().map(|it| it.run(&zone, daemon.as_ref()))));

    if daemon.is_some() {
        let tried = Instant::now();
        let is_awaited = |trial: &Trial, status: &Status| match trial.plain_server() {
            _ if trial.problem.is_some() => false,
            Some(_) => tried.elapsed() < PROBE_LAG && trial.rows(status).any(is_unproven),
            None => began.elapsed() < TIMEOUT && trial.rows(status).all(is_unproven),
        };
        while let Ok(Some(status)) = ask_status(state) {
            if !trials.iter().any(|trial| is_awaited(trial, &status)) {
                trials.iter_mut().for_each(|trial| trial.add_findings(&status));
                break;
            }
            std::thread::sleep(POLL);
        }
    }
    let sentence = |it: Trial| Some(format!("upstream {} {}", it.target, it.problem?));
    Ok(trials.into_iter().filter_map(sentence).collect())
}

fn expand(state: &StateDir, target: &Target, line: u32) -> Vec<Trial> {
    let file = state.override_file().file_name().unwrap_or_default().display();
    let trial = |target| Trial { target, source: format!("{file}:{line}"), problem: None };
    match target {
        Target::ResolvConf(path) => {
            let servers = ResolvConf::read(path).into_iter().flat_map(|it| it.nameservers);
            servers.map(|(server, _)| trial(Target::Server(server))).collect()
        }
        _ => vec![trial(target.clone())],
    }
}

fn is_unproven(row: &UpstreamRow) -> bool {
    row.state != State::Looping && row.round_trip_ms.is_none()
}

impl Trial {
    fn plain_server(&self) -> Option<&Endpoint> {
        match &self.target {
            Target::Server(server) if server.scheme == Scheme::Dns => Some(server),
            _ => None,
        }
    }

    async fn run(&mut self, zone: &Name, daemon: Option<&Status>) {
        let Target::Server(server) = &self.target else { return };
        let outcome = match (server.socket_address(), server.scheme) {
            (Err(error), _) => Err(error),
            (Ok(address), Scheme::Dns) if daemon.is_some_and(|it| listens_on(it, address)) => {
                Ok(Some("is unloop itself".to_owned()))
            }
            (Ok(address), Scheme::Dns) => ask(address, zone).await,
            (Ok(address), Scheme::Tls | Scheme::Https) => {
                let connecting =
                    tokio::time::timeout(TIMEOUT, tokio::net::TcpStream::connect(address));
                connecting.await.unwrap_or_else(|elapsed| Err(elapsed.into())).map(|_| None)
            }
            (Ok(_), Scheme::Quic) => Ok(None),
        };
        self.problem = outcome.unwrap_or_else(|error| {
            Some(match error.kind() {
                ErrorKind::TimedOut => silent(),
                ErrorKind::ConnectionRefused => "refuses: nothing listens there".to_owned(),
                _ => format!("cannot be reached: {error}"),
            })
        });
    }

    fn rows<'a>(&self, status: &'a Status) -> impl Iterator<Item = &'a UpstreamRow> {
        let address = self.target.to_string();
        status.upstreams.iter().filter(move |row| match self.target {
            Target::Server(_) => row.address == address,
            _ => row.source == self.source,
        })
    }

    fn add_findings(&mut self, status: &Status) {
        let rows: Vec<_> = self.rows(status).collect();
        if let Some(evidence) = rows.iter().find_map(|row| row.evidence.as_ref()) {
            let what = match evidence.cause.as_str() {
                "own-address" | "translation" => "is unloop itself",
                _ => "sends queries back to unloop itself",
            };
            self.problem = Some(format!("{what}, which is a loop"));
        } else if self.problem.is_none() && self.plain_server().is_none() {
            self.problem = match (&self.target, rows.is_empty()) {
                // No `forward` of the daemon's has this zone.
                (Target::Server(_), true) => None,
                (_, true) => Some("has given no address yet".to_owned()),
                (_, false) => rows.into_iter().all(is_unproven).then(silent),
            };
        }
    }
}

fn silent() -> String {
    format!("is silent: no reply within {TIMEOUT:?}")
}

/// Asks for a record that any server of the zone has, or can deny.
async fn ask(server: SocketAddr, zone: &Name) -> std::io::Result<Option<String>> {
    let qtype = if zone.as_ref().is_root() { RecordType::NS } else { RecordType::SOA };
    let reply = lookup::ask(server, &build_query(zone.as_ref(), qtype), TIMEOUT).await?;
    Ok(match Message::rcode_of(&reply) {
        Rcode::NOERROR | Rcode::NXDOMAIN => None,
        Rcode::REFUSED => Some(format!("refuses: it answers `{zone} {qtype}` with REFUSED")),
        rcode => Some(format!("fails: it answers `{zone} {qtype}` with {rcode}")),
    })
}

fn listens_on(daemon: &Status, server: SocketAddr) -> bool {
    let is_local = |ip: IpAddr| {
        ip.is_loopback()
            || if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(|it| it.ip() == ip))
    };
    let mut addresses = daemon.listeners.iter().filter_map(|label| label.strip_prefix("dns://"));
    addresses.any(|address| match address.strip_prefix(':') {
        Some(port) => port.parse() == Ok(server.port()) && is_local(server.ip()),
        None => address.parse() == Ok(server),
    })
}
