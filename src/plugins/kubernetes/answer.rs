//! Writing the records of a name into the reply.
//!
//! Little more is written than the client can take. A reply that lacks records is marked as
//! truncated here, so that `cache` does not keep it for a client that could take more.

use std::cell::Cell;
use std::net::IpAddr;

use super::cluster::View;
use super::names::{Host, Node};
use super::sample::{Items, Sample};
use super::targets::Targets;
use crate::chain::{Request, Step};
use crate::dns::wire::{
    Flag, Name, NameRef, Owner, Query, Rcode, RecordType, Reply, Section, header,
};
use crate::k8s::{Label, ServiceKind};
use crate::plugins::common::editing::{decoded, send_with_target};

const SCHEMA_VERSION: &[u8] = b"\x051.1.0";
const SCHEMA_VERSION_TTL: u32 = 28_800;
const NAME_SERVER: &[u8] = b"\x02ns\x03dns";
const MAILBOX: &[u8] = b"\x0ahostmaster";
const REFRESH_RETRY_EXPIRE: [u32; 3] = [7200, 1800, 86_400];
const MAX_SOA_TTL: u32 = 300;
const TOTAL_WEIGHT: usize = 100;
const MAX_ALIASES: usize = 11;
const MAX_NAME: usize = 255;
/// Written beyond the client's limit, because `rewrite` may yet shorten the names in a reply.
const SPARE_BYTES: usize = 512;
/// A compressed owner, and the type, class, TTL and length.
const RECORD_HEAD: usize = 12;
/// An SRV record's priority, weight and port.
const SRV_NUMBERS: usize = 6;
const IPV4_LEN: usize = 4;
const IPV6_LEN: usize = 16;

pub struct Answer<'a> {
    pub view: &'a View<'a>,
    pub request: &'a Request<'a>,
    pub zone: NameRef<'a>,
    /// The zone of the names that PTR records point to.
    pub domain: NameRef<'a>,
    pub ttl: u32,
    pub soa: Soa<'a>,
    lacks_records: Cell<bool>,
}

pub struct Soa<'a> {
    /// The labels before the zone's name, in wire format.
    pub server: &'a [u8],
    pub mailbox: &'a [u8],
    pub ttl: u32,
}

impl<'a> Answer<'a> {
    pub fn new(
        view: &'a View<'a>,
        request: &'a Request<'a>,
        zone: NameRef<'a>,
        domain: NameRef<'a>,
    ) -> Self {
        let ttl = view.options.ttl;
        let soa = Soa { server: NAME_SERVER, mailbox: MAILBOX, ttl: ttl.min(MAX_SOA_TTL) };
        Self { view, request, zone, domain, ttl, soa, lacks_records: false.into() }
    }

    /// Replies for a name that exists.
    pub fn affirm(&self, node: Node<'_>, buffer: &mut Vec<u8>) -> Step {
        let query = self.request.query;
        let reply = &mut begin(buffer, query, Rcode::NOERROR);
        match (query.qtype, node) {
            (RecordType::A | RecordType::AAAA, Node::Alias(target)) => {
                return self.follow_alias(target, buffer);
            }
            (RecordType::A | RecordType::AAAA, node) => {
                self.add_addresses(reply, Owner::Question, &self.addresses(node));
            }
            (RecordType::CNAME, Node::Alias(target)) => {
                self.add_name(reply, target.as_ref().wire());
            }
            (RecordType::SRV, Node::Service { name, targets }) => {
                self.add_services(reply, name, &targets);
            }
            (RecordType::PTR, Node::Reverse(address)) => {
                let domain = self.domain;
                let hosts = self.fitting_hosts(self.view.hosts_at(address), domain);
                hosts.iter().for_each(|host| self.add_name(reply, &host.wire(domain)));
            }
            (RecordType::TXT, Node::SchemaVersion) => {
                let (text, ttl) = (RecordType::TXT, SCHEMA_VERSION_TTL);
                reply.record(Section::Answer, Owner::Question, text, ttl, &[SCHEMA_VERSION]);
            }
            (RecordType::SOA, Node::Apex) => self.add_soa(reply, Section::Answer),
            (RecordType::NS, Node::Apex) => self.add_name_servers(reply),
            _ => {}
        }
        self.finish(buffer)
    }

    /// Ends a reply for a name that exists, which may have no records.
    pub fn finish(&self, buffer: &mut Vec<u8>) -> Step {
        if buffer.len() == self.request.query.question_end() {
            return self.deny(Rcode::NOERROR, buffer);
        }
        if self.lacks_records.get() {
            header::set_flag(buffer, Flag::Truncated, true);
        }
        Step::Reply
    }

    pub fn deny(&self, rcode: Rcode, buffer: &mut Vec<u8>) -> Step {
        self.add_soa(&mut begin(buffer, self.request.query, rcode), Section::Authority);
        Step::Reply
    }

    /// Chooses the items for one section, whose records each have at least `data_len` bytes of data.
    /// Sections do not share their room, because `minimal` may drop all but the answers.
    fn fitting<T>(&self, data_len: usize, choose: impl FnOnce(usize) -> Sample<T>) -> Items<T> {
        let room = self.request.query.size_limit(self.request.client.protocol) + SPARE_BYTES;
        let sample = choose(room / (RECORD_HEAD + data_len));
        self.lacks_records.update(|lacks| lacks || !sample.is_whole);
        sample.items
    }

    pub fn fitting_hosts<'h>(
        &self,
        hosts: impl Iterator<Item = Host<'h>>,
        zone: NameRef<'_>,
    ) -> Items<Host<'h>> {
        self.fitting(zone.wire().len(), |most| Sample::first(hosts, most))
    }

    /// The node's addresses of the family asked for, each once.
    fn addresses(&self, node: Node<'_>) -> Items<IpAddr> {
        let qtype = self.request.query.qtype;
        let wants_v4 = qtype == RecordType::A;
        let is_wanted = |address: &IpAddr| address.is_ipv4() == wants_v4;
        self.fitting(if wants_v4 { IPV4_LEN } else { IPV6_LEN }, |most| match node {
            Node::Service { targets, .. } => targets.addresses(qtype, most),
            Node::Pod(address) => Sample::first([address].into_iter().filter(is_wanted), most),
            Node::NameServer => {
                let addresses = self.name_servers().into_iter().map(|(_, address)| address);
                Sample::first(addresses.filter(is_wanted), most)
            }
            _ => Sample { items: Items::new(), is_whole: true },
        })
    }

    fn add_addresses(&self, reply: &mut Reply<'_>, owner: Owner<'_>, addresses: &[IpAddr]) {
        for &address in addresses {
            reply.address(Section::Answer, owner, self.ttl, address);
        }
    }

    /// Adds an answer of the type asked for, whose data is one name.
    pub fn add_name(&self, reply: &mut Reply<'_>, name: &[u8]) {
        if name.len() <= MAX_NAME {
            let (rtype, ttl) = (self.request.query.qtype, self.ttl);
            reply.record(Section::Answer, Owner::Question, rtype, ttl, &[name]);
        }
    }

    /// If the targets have addresses, `service` must be the name asked for or lie above it.
    pub fn add_services(&self, reply: &mut Reply<'_>, service: NameRef<'_>, targets: &Targets<'_>) {
        let ttl = self.ttl;
        let weight = (TOTAL_WEIGHT / targets.len()).max(1) as u16;
        let usable = |label: Label<'_>| {
            Some(label.wire()).filter(|label| label.len() + service.wire().len() <= MAX_NAME)
        };

        let data_len = SRV_NUMBERS + service.wire().len();
        for (label, port) in self.fitting(data_len, |most| targets.labels_and_ports(most)) {
            let Some(label) = usable(label) else { continue };
            // RFC 2782 forbids compressing the target.
            let numbers = [0, weight, port].map(u16::to_be_bytes);
            let data = [numbers.as_flattened(), &label, service.wire()];
            reply.record(Section::Answer, Owner::Question, RecordType::SRV, ttl, &data);
        }
        if self.lacks_records.get() {
            return;
        }

        for (label, address) in self.fitting(IPV4_LEN, |most| targets.labels_and_addresses(most)) {
            let Some(label) = usable(label) else { continue };
            let pointer = self.request.query.pointer_to(service);
            reply.address(Section::Additional, Owner::Encoded(&[&label, &pointer]), ttl, address);
        }
    }

    fn add_soa(&self, reply: &mut Reply<'_>, section: Section) {
        let (zone, ttl) = (self.request.query.pointer_to(self.zone), self.ttl);
        let [refresh, retry, expire] = REFRESH_RETRY_EXPIRE;
        let numbers =
            [self.view.cluster.serial(), refresh, retry, expire, ttl].map(u32::to_be_bytes);
        let data = [self.soa.server, &zone, self.soa.mailbox, &zone, numbers.as_flattened()];
        reply.record(section, Owner::Encoded(&[&zone]), RecordType::SOA, self.soa.ttl, &data);
    }

    fn add_name_servers(&self, reply: &mut Reply<'_>) {
        let servers = self.name_servers();
        servers.chunk_by(|a, b| a.0 == b.0).for_each(|same| self.add_name(reply, &same[0].0));
        for (name, address) in servers.iter().filter(|(name, _)| name.len() <= MAX_NAME) {
            reply.address(Section::Additional, Owner::Encoded(&[name]), self.ttl, *address);
        }
    }

    /// The addresses at which others reach this host.
    pub fn own_addresses(&self) -> Vec<IpAddr> {
        let (asked_at, interfaces) =
            (self.request.client.local.ip(), &self.view.cluster.interfaces);
        // A query over loopback says nothing about how others reach this host.
        let is_telling = !asked_at.is_loopback() && !asked_at.is_unspecified();
        if is_telling || interfaces.is_empty() { vec![asked_at] } else { interfaces.clone() }
    }

    /// The names and addresses of this server: those of the Services that it backs, or its own.
    fn name_servers(&self) -> Vec<(Vec<u8>, IpAddr)> {
        let (own, mut servers) = (self.own_addresses(), Vec::new());
        for &address in &own {
            for endpoint in self.fitting_hosts(self.view.endpoints_at(address), self.zone) {
                let Some(service) = self.view.services.named(endpoint.service.wire()) else {
                    continue;
                };
                if service.kind == ServiceKind::Headless {
                    servers.push((endpoint.wire(self.zone), address));
                }
                let name = Host { label: Label::None, ..endpoint }.wire(self.zone);
                servers.extend(service.cluster_addresses().iter().map(|&ip| (name.clone(), ip)));
            }
        }
        if servers.is_empty() {
            servers.extend(own.iter().map(|&ip| ([NAME_SERVER, self.zone.wire()].concat(), ip)));
        }
        servers.sort_unstable();
        servers.dedup();
        servers
    }

    /// Follows an ExternalName through this zone, to addresses or to a name that lies outside it.
    fn follow_alias(&self, first: &Name, buffer: &mut Vec<u8>) -> Step {
        let (query, ttl) = (self.request.query, self.ttl);
        let reply = &mut begin(buffer, query, Rcode::NOERROR);
        let (mut owner, mut target) = (Owner::Question, first.as_ref());
        for _ in 0..MAX_ALIASES {
            reply.record(Section::Answer, owner, RecordType::CNAME, ttl, &[target.wire()]);
            if !target.is_within(self.zone) {
                return decoded(buffer, |aliases, _| {
                    send_with_target(self.request, target, aliases)
                });
            }
            owner = Owner::Name(target);
            let addresses = match self.view.find(target, self.zone) {
                Some(Node::Alias(next)) => {
                    target = next.as_ref();
                    continue;
                }
                Some(node) => self.addresses(node),
                None if self.view.is_complete => break,
                None => return super::not_ready(),
            };
            if addresses.is_empty() {
                break;
            }
            self.add_addresses(reply, owner, &addresses);
            return self.finish(buffer);
        }
        self.deny(Rcode::NOERROR, buffer)
    }
}

pub fn begin<'b>(buffer: &'b mut Vec<u8>, query: &Query<'_>, rcode: Rcode) -> Reply<'b> {
    let mut reply = Reply::new(buffer, query, rcode);
    reply.authoritative();
    reply
}
