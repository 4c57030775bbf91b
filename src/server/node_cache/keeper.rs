//! Bringing the node's link and rules into line with what the daemon serves. Every method blocks.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::claims::Claim;
use super::exemptions::{Exemptions, Ports};
use super::nftables::Family;
use super::obstacles::{self, Obstacle};
use super::{BYPASSING, INTERCEPTING, Options, SetupError, link};
use crate::support::log;
use crate::support::metrics::Registry;
use crate::support::netlink::route::{Address, RouteSocket};

const MAX_CLIENTS_NAMED: usize = 5;

/// What `status` and `/ready` say of the node.
#[derive(Default)]
pub struct Report {
    pub warnings: Vec<String>,
    pub why_not_ready: Option<String>,
}

pub struct Keeper {
    options: Options,
    socket: RouteSocket,
    /// `None` while the daemon is not answering.
    listeners: Option<Vec<SocketAddr>>,
    locals: Vec<Local>,
    exemptions: [(Family, Option<Exemptions>); 2],
    metrics: Registry,
    report: Arc<Mutex<Report>>,
}

/// One address of `-localip`.
struct Local {
    ip: IpAddr,
    is_service: bool,
    /// Why pods' queries to it do not come here.
    fault: Option<String>,
    /// Why they are tracked, if they come here all the same.
    warning: Option<String>,
    _claim: Claim,
}

impl Keeper {
    pub fn start(options: Options, metrics: Registry, report: Arc<Mutex<Report>>) -> Result<Self> {
        let local = |&ip: &IpAddr| Local {
            ip,
            is_service: obstacles::is_service(ip, options.upstream_service),
            fault: None,
            warning: None,
            _claim: Claim::new(ip),
        };
        let mut keeper = Self {
            socket: RouteSocket::open().context("cannot open a netlink socket")?,
            listeners: None,
            locals: options.addresses.iter().map(local).collect(),
            exemptions: [(Family::V4, None), (Family::V6, None)],
            options,
            metrics,
            report,
        };
        keeper.sync_link()?;
        keeper.publish();
        Ok(keeper)
    }

    pub fn set_listeners(&mut self, listeners: Option<Vec<SocketAddr>>) {
        self.listeners = listeners;
        self.sync();
    }

    pub fn sync(&mut self) {
        for local in &mut self.locals {
            (local.fault, local.warning) = (None, None);
        }
        if let Err(error) = self.sync_link() {
            self.locals.iter_mut().for_each(|local| local.fault = Some(format!("{error:#}")));
        }
        let port = self.options.port;
        for local in &mut self.locals {
            let covers = |at: &SocketAddr| {
                let is_wildcard = at.ip().is_unspecified() && (at.is_ipv6() || local.ip.is_ipv4());
                at.port() == port && (at.ip() == local.ip || is_wildcard)
            };
            if self.listeners.as_ref().is_some_and(|all| !all.iter().any(covers)) {
                local
                    .fault
                    .get_or_insert(format!("the Corefile does not listen there on port {port}"));
            }
        }
        if self.options.sets_rules {
            self.sync_rules();
        }
        self.publish();
    }

    /// Adds the link and the addresses that are missing, and notes each address's obstacle.
    fn sync_link(&mut self) -> Result<()> {
        let Self { options, socket, locals, .. } = self;
        let failed = |kind, error: io::Error| {
            options.metrics.count(kind);
            anyhow::anyhow!(explain(&error))
        };
        let listed = socket.links().and_then(|links| Ok((links, socket.addresses()?)));
        let (links, held) = listed
            .map_err(|error| failed(SetupError::CheckLink, error))
            .context("cannot list the node's links")?;
        let index = options.link.as_ref().map(|name| {
            link::ensure(socket, name, &links)
                .map_err(|error| failed(SetupError::AddLink, error))
                .with_context(|| format!("cannot add the link {name}"))
        });
        let index = index.transpose()?;
        for Local { ip, is_service, fault, .. } in locals {
            let obstacle = Obstacle::find(*ip, *is_service, &links, &held);
            // Without rules, something else is meant to bring the queries here.
            if let Some(obstacle) = obstacle.filter(|_| options.sets_rules) {
                *fault = Some(format!("{obstacle}. {ADVICE}"));
            }
            let wanted = index.map(|link| Address { link, ip: *ip });
            match wanted.filter(|it| !held.contains(it) && obstacle != Some(Obstacle::Ipvs)) {
                Some(address) => {
                    let added = socket.add_address(address);
                    added
                        .map_err(|error| failed(SetupError::AddLink, error))
                        .with_context(|| format!("cannot add the address {ip}"))?;
                    log::info!("node cache: added the address {ip}");
                }
                // An exempt query would leave by the default route.
                None if options.sets_rules && held.iter().all(|it| it.ip != *ip) => {
                    *fault = Some("no link has that address".to_owned());
                }
                None => {}
            }
        }
        Ok(())
    }

    fn sync_rules(&mut self) {
        let ports = Ports { dns: self.options.port, health: self.options.health_port };
        for (family, slot) in &mut self.exemptions {
            let is_wanted = |it: &&mut Local| {
                Family::of(it.ip) == *family && it.fault.is_none() && self.listeners.is_some()
            };
            let wanted = Vec::from_iter(self.locals.iter_mut().filter(is_wanted));
            if wanted.is_empty() && slot.is_none() {
                continue;
            }
            // After an error the table is dropped, so that no rule stays that should not.
            let updated = slot.take().map_or_else(|| Exemptions::new(*family, ports), Ok);
            let updated = updated.and_then(|mut exemptions| {
                exemptions.set(&Vec::from_iter(wanted.iter().map(|it| it.ip)))?;
                Ok(exemptions)
            });
            match updated {
                Ok(exemptions) => *slot = Some(exemptions),
                Err(error) => {
                    self.options.metrics.count(SetupError::Rules);
                    let cause = match error.kind() {
                        io::ErrorKind::Unsupported => format!("{OLD_KERNEL} ({error})"),
                        _ => format!("cannot add the nftables rules: {}", explain(&error)),
                    };
                    for local in wanted {
                        match local.is_service {
                            true => local.fault = Some(cause.clone()),
                            false => local.warning = Some(cause.clone()),
                        }
                    }
                }
            }
        }
    }

    pub fn check_firewall(&mut self) {
        let mut has_failed = false;
        for (_, slot) in &mut self.exemptions {
            if let Some(Err(error)) = slot.as_mut().map(Exemptions::check_firewall) {
                log::warning!(
                    "node cache: cannot read the nftables rules, so adding them anew: {error}"
                );
                self.options.metrics.count(SetupError::Rules);
                (*slot, has_failed) = (None, true);
            }
        }
        if has_failed { self.sync() } else { self.publish() }
    }

    fn publish(&self) {
        let (mut warnings, mut why_not_ready) = (Vec::new(), None);
        for Local { ip, fault, warning, .. } in &self.locals {
            let is_intercepting = self.listeners.is_some() && fault.is_none();
            INTERCEPTING.with(&self.metrics, &[&ip.to_string()]).set(is_intercepting.into());
            let fault =
                fault.as_ref().map(|it| format!("queries to {ip} do not reach unloop: {it}"));
            why_not_ready = why_not_ready.or(fault.clone());
            warnings.extend(fault);
            warnings.extend(warning.iter().map(|it| format!("queries to {ip} are tracked: {it}")));
        }
        let exemptions = self.exemptions.iter().flat_map(|(_, slot)| slot);
        let bypassing = Vec::from_iter(exemptions.flat_map(|it| &it.bypassing));
        BYPASSING.with(&self.metrics, &[]).set(bypassing.len() as f64);
        warnings.extend(bypass_warning(&bypassing, self.options.port));
        if self.listeners.is_none() {
            why_not_ready.get_or_insert_with(|| "Not answering".to_owned());
        }
        let mut report = self.report.lock();
        for new in warnings.iter().filter(|it| !report.warnings.contains(it)) {
            log::warning!("node cache: {new}");
        }
        *report = Report { warnings, why_not_ready };
    }
}

const ADVICE: &str =
    "Give unloop only an address such as 169.254.20.10, and make that the kubelet's cluster DNS";
const OLD_KERNEL: &str =
    "rules that end with the process need Linux 5.12 or later, with nftables, so none are added";

impl Drop for Keeper {
    fn drop(&mut self) {
        self.exemptions.iter_mut().for_each(|(_, slot)| *slot = None);
        // Our claims end first, so that of two unloops that stop at once, one sees no other.
        self.locals.clear();
        let Options { link, keeps_link, addresses, .. } = &self.options;
        if let Some(name) = link.as_ref().filter(|_| !keeps_link)
            && let Err(error) = link::remove(&self.socket, name, addresses)
        {
            log::warning!("node cache: cannot remove the link {name}: {error}");
        }
    }
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => format!("{error}: it needs the capability NET_ADMIN"),
        _ => error.to_string(),
    }
}

fn bypass_warning(clients: &[&IpAddr], port: u16) -> Option<String> {
    let mut named = Vec::from_iter(clients.iter().take(MAX_CLIENTS_NAMED).map(ToString::to_string));
    if clients.len() > named.len() {
        named.push(format!("and {} more", clients.len() - named.len()));
    }
    (!named.is_empty()).then(|| {
        format!(
            "a firewall or a NetworkPolicy on this node drops DNS between unloop and {}, so their \
             queries are left to kube-proxy, without the override. Admit port {port} at the local \
             addresses",
            named.join(", ")
        )
    })
}
