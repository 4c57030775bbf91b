//! Which interfaces have the program, and which addresses it answers for. Both follow the host.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::maps::{Array, MapData};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::layout::{
    self, Interface, InterfaceValue, ListenerKey, ListenerValue, PortFilter, SetId, WayBack,
};
use super::plan::Plan;
use super::prefixes::{Prefixes, Set};
use super::program::{Attachment, Program, Table};
use crate::support::netlink::Changes;
use crate::support::netlink::route::{Framing, Link, RouteSocket};
use crate::support::{log, routes};

/// A host that keeps changing is read at most one part in this many of the time.
const PAUSE_FACTOR: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(1);
const NEEDS_TCX: &str = "it needs Linux 6.6 or later";

pub struct Interfaces {
    program: Program,
    interfaces: Table<u32, InterfaceValue>,
    listeners: Table<ListenerKey, ListenerValue>,
    ports: Array<MapData, PortFilter>,
    prefixes: Arc<Mutex<Prefixes>>,
    attached: HashMap<u32, Attachment>,
}

#[derive(Default)]
pub struct Report {
    pub attached: Vec<String>,
    pub problem: Option<String>,
}

/// The host's links by index, and those that a default route leaves by.
struct Links {
    all: BTreeMap<u32, Link>,
    uplinks: Vec<u32>,
}

impl Links {
    /// The link that has the addresses and routes of `link`. `None` if the program is of no use there.
    ///
    /// A bridge gets the program on its ports, where NAT has not yet changed a query.
    fn device_of<'a>(&'a self, link: &'a Link) -> Option<&'a Link> {
        let device = match link.master.and_then(|index| self.all.get(&index)) {
            Some(master) => Some(master).filter(|master| master.kind == "bridge"),
            None => Some(link),
        };
        device.filter(|it| link.is_up && it.is_up && link.kind != "bridge")
    }

    fn is_chosen(&self, link: &Link, device: &Link, names: &[String]) -> bool {
        if !names.is_empty() {
            return names.contains(&link.name) || names.contains(&device.name);
        }
        // A tap's kind is `tun`.
        let faces_guests = matches!(link.kind.as_str(), "veth" | "tun");
        link.framing == Framing::Loopback || faces_guests && !self.uplinks.contains(&device.index)
    }

    fn interface(&self, link: &Link, plan: &Plan) -> Option<Interface> {
        let device = self.device_of(link)?;
        let (device_mac, way_back) = match (link.framing, device.framing) {
            (Framing::Loopback, _) => (Default::default(), WayBack::Loopback),
            (Framing::Ethernet(_), Framing::Ethernet(mac)) => {
                let has_peer = link.kind == "veth" && link.leads_to_other_namespace;
                (mac, if has_peer { WayBack::ToPeer } else { WayBack::Transmit })
            }
            (Framing::Ethernet(_) | Framing::Other, _) => return None,
        };
        let bit = |(group, names): (usize, &Vec<_>)| {
            u64::from(self.is_chosen(link, device, names)) << group
        };
        let groups = plan.groups.iter().enumerate().map(bit).sum();
        let mtu = link.mtu.min(device.mtu);
        (groups != 0).then_some(Interface {
            groups,
            device: device.index,
            mtu,
            device_mac,
            way_back,
        })
    }
}

impl Interfaces {
    pub fn new(mut program: Program, prefixes: Arc<Mutex<Prefixes>>) -> Result<Self> {
        let interfaces = Table::new(program.take_map("interfaces")?);
        let listeners = Table::new(program.take_map("listeners")?);
        // The program's only global variable.
        let ports = program.take_map(".bss")?;
        Ok(Self { program, interfaces, listeners, ports, prefixes, attached: HashMap::new() })
    }

    /// Attaching and detaching each take the kernel some milliseconds.
    fn update(&mut self, plan: &Plan) -> Result<Report> {
        let socket = RouteSocket::open()?;
        let all = socket.links()?.into_iter().map(|link| (link.index, link)).collect();
        let links = Links { all, uplinks: socket.default_route_links()? };
        let taken = links.all.values().filter_map(|it| Some((it, links.interface(it, plan)?)));
        let taken: Vec<_> = taken.collect();

        // The listeners' new numbers bring entries into use, so they come after the groups.
        self.interfaces.set(taken.iter().map(|(link, it)| (link.index, it.value())).collect())?;
        self.set_routes(&links, &taken)?;
        let own: Vec<_> = socket.addresses()?.iter().map(|address| address.ip).collect();
        self.listeners.set(listeners(plan, &own))?;
        let ports = plan.listeners.values().map(|listener| listener.address.port());
        self.ports.set(0, layout::port_filter(ports), 0)?;

        self.attached.retain(|index, _| taken.iter().any(|(link, _)| link.index == *index));
        let mut report = Report::default();
        for (link, _) in taken {
            match self.attach(link) {
                Ok(()) => report.attached.push(link.name.clone()),
                // It may have gone since it was listed.
                Err(_) if !socket.links()?.iter().any(|it| it.index == link.index) => {}
                Err(error) => _ = report.problem.get_or_insert_with(|| format!("{error:#}")),
            }
        }
        Ok(report)
    }

    fn attach(&mut self, link: &Link) -> Result<()> {
        if !self.attached.contains_key(&link.index) {
            let attachment = self.program.attach(link.index);
            let failure = || format!("cannot attach to {} ({NEEDS_TCX})", link.name);
            self.attached.insert(link.index, attachment.with_context(failure)?);
        }
        Ok(())
    }

    fn set_routes(&self, links: &Links, taken: &[(&Link, Interface)]) -> io::Result<()> {
        let devices = taken.iter().filter_map(|(_, interface)| links.all.get(&interface.device));
        let mut sets: HashMap<_, _> =
            devices.map(|it| (it.name.as_str(), (SetId::Routed(it.index), Set::new()))).collect();
        for route in routes::of_this_host()? {
            if let Some((_, set)) = sets.get_mut(route.interface.as_str()) {
                set.insert(route.destination, true);
            }
        }
        let mut prefixes = self.prefixes.lock();
        let is_wanted = |id| sets.values().any(|(wanted, _)| *wanted == id);
        prefixes.retain(|id| matches!(id, SetId::Clients(_)) || is_wanted(id));
        // With a set that does not fit, the sockets answer for blocks that have an `acl`.
        sets.into_values().for_each(|(id, set)| _ = prefixes.set(id, set));
        Ok(())
    }
}

/// Each address of the host that a listener serves. A listener of its own beats a wildcard.
fn listeners(plan: &Plan, own: &[IpAddr]) -> HashMap<ListenerKey, ListenerValue> {
    let mut table = HashMap::new();
    for (id, listener) in &plan.listeners {
        let (bound, port) = (listener.address.ip(), listener.address.port());
        let key = |ip| layout::listener_key(SocketAddr::new(ip, port));
        // A link-local IPv6 address means something else on each link.
        let is_unique = |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        if bound.is_unspecified() {
            for ip in own.iter().filter(|ip| is_unique(ip) && (bound.is_ipv6() || ip.is_ipv4())) {
                table.entry(key(*ip)).or_insert(layout::listener_value(*id, true));
            }
        } else if is_unique(&bound) && (bound.is_loopback() || own.contains(&bound)) {
            table.insert(key(bound), layout::listener_value(*id, false));
        }
    }
    table
}

/// Ends, and detaches the program, when the sender of `plan` is dropped.
pub async fn follow(
    mut interfaces: Interfaces,
    changes: Changes,
    mut plan: watch::Receiver<Arc<Plan>>,
    report: Arc<Mutex<Report>>,
) {
    let mut has_warned = false;
    loop {
        let (started, current) = (Instant::now(), plan.borrow_and_update().clone());
        let updating = spawn_blocking(move || (interfaces.update(&current), interfaces));
        let Ok((outcome, returned)) = updating.await else { return };
        interfaces = returned;
        let has_failed = outcome.is_err();
        let latest = outcome.unwrap_or_else(|error| {
            // What the program knows of the host may now be wrong.
            let _ = interfaces.listeners.set(HashMap::new());
            Report { attached: Vec::new(), problem: Some(format!("{error:#}")) }
        });
        if let Some(problem) = latest.problem.as_ref().filter(|_| !has_warned) {
            log::warning!("{}", super::warning(problem));
            has_warned = true;
        }
        *report.lock() = latest;
        let pause = (started.elapsed() * PAUSE_FACTOR).min(MAX_PAUSE);
        tokio::select! {
            changed = plan.changed() => if changed.is_err() { break },
            _ = async { sleep(pause).await; changes.next().await } => {}
            () = sleep(MAX_PAUSE), if has_failed => {}
        }
    }
    spawn_blocking(move || drop(interfaces));
}
