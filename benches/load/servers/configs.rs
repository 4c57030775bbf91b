//! The same setup in each server's configuration format. The peers get their fastest settings and
//! no extras.

use std::net::SocketAddr;

use anyhow::Result;

use super::Program;
use super::bare::Responder;
use crate::common::corefile::{self, Http};
use crate::common::loopback::SOCKET_BUFFER;
use crate::common::sys::BATCH;

#[derive(Clone, Copy)]
pub struct Setup {
    pub upstream: SocketAddr,
    /// To be asked only when `upstream` fails, as far as the program can be told so.
    pub second_upstream: Option<SocketAddr>,
    pub force_tcp: bool,
    /// In cache entries.
    pub capacity: u64,
    /// Only unloop and the bare responder are ever given more than one.
    pub workers: usize,
    /// Whether unloop runs the stock directives, metrics included.
    pub stock: bool,
    /// The interface on which unloop answers in the kernel.
    pub kernel_cache: Option<&'static str>,
    /// Whether the bare responder batches, which slows it down when queries come singly.
    pub batched: bool,
}

impl Setup {
    pub fn new(upstream: SocketAddr) -> Self {
        Self {
            upstream,
            second_upstream: None,
            force_tcp: false,
            capacity: 50_000,
            workers: 1,
            stock: true,
            kernel_cache: None,
            batched: true,
        }
    }

    pub fn config(&self, program: Program, listen: SocketAddr) -> Result<String> {
        let Self { workers, batched, .. } = *self;
        Ok(match program {
            Program::Bare => serde_json::to_string(&Responder { listen, workers, batched })?,
            Program::Unloop if self.stock => {
                self.corefile(program, listen, &corefile::stock(&Http::on_free_ports()?))
            }
            Program::Unloop | Program::Coredns => self.corefile(program, listen, ""),
            Program::Dnsdist => self.dnsdist(listen),
            Program::Unbound => self.unbound(listen),
        })
    }

    fn corefile(&self, program: Program, listen: SocketAddr, extras: &str) -> String {
        let mut cache = corefile::cache(self.capacity);
        cache.extend(self.kernel_cache.map(|interface| format!("kernel_cache {interface}\n")));
        let mut upstreams = self.upstream.to_string();
        let mut options = String::from(if self.force_tcp { "force_tcp\n" } else { "" });
        if let Some(second) = self.second_upstream {
            upstreams += &format!(" {second}");
            options += "policy sequential\n";
            // Older versions of CoreDNS lack it, and no mock upstream gives these codes.
            if program == Program::Unloop {
                options += "failover SERVFAIL REFUSED\n";
            }
        }
        let directives = format!("{extras}{cache}forward . {upstreams} {{\n{options}}}");
        corefile::block(".", listen, &directives)
    }

    fn dnsdist(&self, listen: SocketAddr) -> String {
        let Self { upstream, second_upstream, force_tcp, capacity, .. } = self;
        let options = format!("tcpOnly = {force_tcp}, maxInFlight = 256");
        let servers = match second_upstream {
            // `setUp` stops the health checks.
            None => format!(r#"newServer({{address = "{upstream}", {options}}}):setUp()"#),
            // By default one lost check marks a server down. CoreDNS and unloop wait for three.
            Some(second) => format!(
                r#"setServerPolicy(firstAvailable)
newServer({{address = "{upstream}", order = 1, maxCheckFailures = 3, {options}}})
newServer({{address = "{second}", order = 2, maxCheckFailures = 3, {options}}})"#
            ),
        };
        // An empty suffix stops the security poll.
        format!(
            r#"setSecurityPollSuffix("")
setUDPMultipleMessagesVectorSize({BATCH})
setUDPSocketBufferSizes({SOCKET_BUFFER}, {SOCKET_BUFFER})
setRingBuffersSize(100, 1)
setMaxTCPClientThreads(1)
setLocal("{listen}", {{maxInFlight = 64}})
{servers}
getPool(""):setCache(newPacketCache({capacity}, {{maxNegativeTTL = 3600}}))
"#
        )
    }

    fn unbound(&self, listen: SocketAddr) -> String {
        let at_port = |address: SocketAddr| format!("{}@{}", address.ip(), address.port());
        let (listen, upstream) = (at_port(listen), at_port(self.upstream));
        let force_tcp = if self.force_tcp { "yes" } else { "no" };
        // Unbound has no order among forwarders, and chooses by round-trip time.
        let second_upstream = match self.second_upstream {
            Some(second) => format!("forward-addr: {}", at_port(second)),
            None => String::new(),
        };
        // Unbound's caches are sized in bytes. An entry takes about this much in each.
        let cache_size = self.capacity * 400;
        // With the root forwarded Unbound primes nothing, and with no validator it fetches no keys.
        format!(
            r#"server:
    interface: {listen}
    username: ""
    chroot: ""
    directory: ""
    pidfile: ""
    use-syslog: no
    access-control: 10.0.0.0/8 allow
    do-ip6: no
    do-not-query-localhost: no
    module-config: "iterator"
    qname-minimisation: no
    rrset-roundrobin: no
    num-threads: 1
    so-rcvbuf: {SOCKET_BUFFER}
    msg-cache-size: {cache_size}
    rrset-cache-size: {cache_size}
    outgoing-range: 4096
    num-queries-per-thread: 2048
    incoming-num-tcp: 128
    outgoing-num-tcp: 32
    tcp-upstream: {force_tcp}
forward-zone:
    name: "."
    forward-addr: {upstream}
    {second_upstream}
"#
        )
    }
}
