//! A DNS server on UDP and TCP that does what a test tells it to, and remembers what it was asked.

use std::fmt;
use std::net::{Shutdown, SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hickory_proto::rr::rdata::NULL;
use parking_lot::Mutex;
use socket2::SockRef;

use super::*;

/// How soon the listening threads notice that they are to stop.
const STOP_CHECK: Duration = Duration::from_millis(50);

/// A query as the upstream received it.
#[derive(Clone, Debug)]
pub struct Request {
    pub message: Message,
    pub bytes: Vec<u8>,
    pub peer: SocketAddr,
    pub protocol: Protocol,
}

impl Request {
    /// The name asked for, in lower case and without the final dot. The root is `.`.
    pub fn name(&self) -> String {
        let name = self.message.queries[0].name.to_ascii().to_ascii_lowercase();
        name.strip_suffix('.').filter(|name| !name.is_empty()).unwrap_or(".").to_owned()
    }

    pub fn kind(&self) -> RecordType {
        self.message.queries[0].query_type
    }

    pub fn is_under(&self, zone: &str) -> bool {
        name(zone).zone_of(&self.message.queries[0].name)
    }

    pub fn is_probe(&self) -> bool {
        self.name().starts_with("unloop-")
    }

    pub fn is_health_check(&self) -> bool {
        self.name() == "." && self.kind() == NS
    }

    /// Whether a client asked this, rather than the daemon on its own account.
    pub fn is_query(&self) -> bool {
        !self.is_probe() && !self.is_health_check()
    }

    /// A reply with no records.
    pub fn reply(&self, code: ResponseCode) -> Message {
        let mut reply = Message::error_msg(self.message.id, self.message.op_code, code);
        reply.metadata.recursion_desired = self.message.recursion_desired;
        reply.metadata.checking_disabled = self.message.checking_disabled;
        reply.metadata.recursion_available = true;
        reply.queries = self.message.queries.clone();
        match &self.message.edns {
            Some(edns) if edns.flags().dnssec_ok => reply.with_dnssec_ok(),
            Some(_) => reply.with_edns(1232),
            None => reply,
        }
    }

    /// A reply of only a header, with this code and no question.
    pub fn bare_header(&self, code: ResponseCode) -> Reply {
        Reply::Packets(vec![[&self.bytes[..2], &[0x81, code.low()], &[0; 8]].concat()])
    }

    pub fn reply_with(&self, answers: impl IntoIterator<Item = Record>) -> Message {
        let mut reply = self.reply(NoError);
        reply.add_answers(answers);
        reply
    }

    /// One A or AAAA record for the name, whichever type was asked for.
    pub fn answer(&self, address: &str, ttl: u32) -> Message {
        self.reply_with([address_record(&self.message.queries[0].name, ttl, address)])
    }

    /// This many A records, of 16 bytes each.
    pub fn answer_many(&self, count: u8) -> Message {
        let owner = &self.message.queries[0].name;
        self.reply_with((0..count).map(|n| address_record(owner, 300, &format!("192.0.2.{n}"))))
    }

    /// One record with this many bytes of data.
    pub fn answer_of_size(&self, size: usize) -> Message {
        let data = RData::NULL(NULL::with(vec![0; size]));
        self.reply_with([Record::from_rdata(self.message.queries[0].name.clone(), 300, data)])
    }

    /// NXDOMAIN, or no data for `NoError`, with an SOA that lets it be cached.
    pub fn deny(&self, code: ResponseCode, ttl: u32) -> Message {
        let mut reply = self.reply(code);
        reply.add_authority(soa_record(".", ttl, ttl));
        reply
    }
}

/// What a script does with a request. A `Message` or an `Option<Message>` converts to it.
pub enum Reply {
    /// Sends these in order, exactly as they are, whatever their size.
    Packets(Vec<Vec<u8>>),
    Silence,
    /// Closes a TCP connection. Over UDP it is silence.
    HangUp,
}

impl From<Message> for Reply {
    fn from(message: Message) -> Self {
        Self::Packets(vec![message.bytes()])
    }
}

impl From<Option<Message>> for Reply {
    fn from(message: Option<Message>) -> Self {
        message.map_or(Self::Silence, Self::from)
    }
}

type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

/// Displays as its address. Each request runs the script on a thread of its own, so a script may
/// block. Scripts see the daemon's probes and health checks too.
pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<State>,
    listeners: Vec<JoinHandle<()>>,
}

struct State {
    script: Mutex<Script>,
    requests: Mutex<Vec<Request>>,
    connections: Mutex<Vec<Weak<Connection>>>,
    ignored: Mutex<Option<&'static str>>,
    stopped: AtomicBool,
}

impl Upstream {
    pub fn new<R: Into<Reply>>(script: impl Fn(&Request) -> R + Send + Sync + 'static) -> Self {
        Self::at(free_address(), script)
    }

    /// Gives this address, with a TTL of 300, in answer to everything.
    pub fn answering(address: &str) -> Self {
        let address = address.to_owned();
        Self::new(move |request| request.answer(&address, 300))
    }

    /// As `answering`, on an address that it adds to loopback. It needs `in_namespace`.
    pub fn on_new_address(host: &str, port: u16, answer: &'static str) -> Self {
        ip(&format!("address add {host}/32 dev lo"));
        Self::at(SocketAddr::new(host.parse().unwrap(), port), move |r| r.answer(answer, 300))
    }

    /// As `answering`, but names under `held.test` get no answer until the gate opens.
    pub fn gated(address: &str) -> (Self, Gate) {
        let (address, gate) = (address.to_owned(), Gate::default());
        let held = gate.clone();
        let upstream = Self::new(move |request| {
            if request.is_query() && request.is_under("held.test") {
                held.wait();
            }
            request.answer(&address, 300)
        });
        (upstream, gate)
    }

    pub fn replying(code: ResponseCode) -> Self {
        Self::new(move |request| request.reply(code))
    }

    pub fn silent() -> Self {
        Self::new(|_| Reply::Silence)
    }

    pub fn at<R: Into<Reply>>(
        address: SocketAddr,
        script: impl Fn(&Request) -> R + Send + Sync + 'static,
    ) -> Self {
        let state = Arc::new(State {
            script: Mutex::new(Arc::new(move |request| script(request).into())),
            requests: Mutex::default(),
            connections: Mutex::default(),
            ignored: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        let mut upstream = Self { address, state, listeners: Vec::new() };
        upstream.resume();
        upstream
    }

    /// Replaces the script.
    pub fn script<R: Into<Reply>>(&self, script: impl Fn(&Request) -> R + Send + Sync + 'static) {
        *self.state.script.lock() = Arc::new(move |request| script(request).into());
    }

    /// Drops, unread and unrecorded, every packet that holds this text. It keeps a flood cheap.
    pub fn ignore(&self, text: Option<&'static str>) {
        *self.state.ignored.lock() = text;
    }

    /// The first request for this name, once there is one.
    #[track_caller]
    pub fn wait_for_query(&self, name: &str) -> Request {
        wait_for(&format!("{self} to be asked for {name}"), || {
            self.queries_for(name).into_iter().next()
        })
    }

    /// Every request so far, in order of arrival.
    pub fn traffic(&self) -> Vec<Request> {
        self.state.requests.lock().clone()
    }

    /// The requests so far, without probes and health checks.
    pub fn queries(&self) -> Vec<Request> {
        self.matching(Request::is_query)
    }

    pub fn queries_for(&self, name: &str) -> Vec<Request> {
        self.matching(|request| request.name() == name)
    }

    pub fn probes(&self) -> Vec<Request> {
        self.matching(Request::is_probe)
    }

    /// How often this name was asked for. On a busy machine a late reply makes the daemon ask
    /// again, so "no more than before" is a safer check than "exactly once".
    pub fn count(&self, name: &str) -> usize {
        self.queries_for(name).len()
    }

    pub fn matching(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.state.requests.lock().iter().filter(|request| wanted(request)).cloned().collect()
    }

    /// Closes every socket, as a server that died would.
    pub fn stop(&mut self) {
        self.state.stopped.store(true, Ordering::SeqCst);
        self.listeners.drain(..).for_each(|listener| drop(listener.join()));
        for connection in self.state.connections.lock().drain(..).filter_map(|c| c.upgrade()) {
            let _ = connection.stream().shutdown(Shutdown::Both);
        }
    }

    /// Listens again after `stop`.
    pub fn resume(&mut self) {
        // A child of another test holds copies of our old sockets between its fork and its exec.
        let what = format!("{} to be free", self.address);
        let udp = wait_for(&what, || UdpSocket::bind(self.address).ok());
        let tcp = wait_for(&what, || TcpListener::bind(self.address).ok());
        self.address = udp.local_addr().unwrap();
        self.state.stopped.store(false, Ordering::SeqCst);
        let (for_udp, for_tcp) = (self.state.clone(), self.state.clone());
        self.listeners.push(thread::spawn(move || for_udp.serve_udp(udp)));
        self.listeners.push(thread::spawn(move || for_tcp.serve_tcp(tcp)));
    }
}

impl State {
    fn serve_udp(&self, socket: UdpSocket) {
        let _ = SockRef::from(&socket).set_recv_buffer_size(4 << 20);
        socket.set_read_timeout(Some(STOP_CHECK)).unwrap();
        let socket = Arc::new(socket);
        let mut buffer = vec![0; u16::MAX.into()];
        while !self.stopped.load(Ordering::SeqCst) {
            let Ok((length, peer)) = socket.recv_from(&mut buffer) else { continue };
            // A blocked script must not keep the port open after `stop`.
            let socket = Arc::downgrade(&socket);
            self.handle(&buffer[..length], peer, Protocol::Udp, move |reply| {
                if let (Reply::Packets(packets), Some(socket)) = (reply, socket.upgrade()) {
                    packets.iter().for_each(|packet| drop(socket.send_to(packet, peer)));
                }
            });
        }
    }

    fn serve_tcp(self: Arc<Self>, listener: TcpListener) {
        SockRef::from(&listener).set_read_timeout(Some(STOP_CHECK)).unwrap();
        while !self.stopped.load(Ordering::SeqCst) {
            let Ok((stream, peer)) = listener.accept() else { continue };
            stream.set_read_timeout(None).unwrap();
            let _ = stream.set_nodelay(true);
            let connection = Arc::new(Connection::Tcp(stream));
            self.connections.lock().push(Arc::downgrade(&connection));
            let state = self.clone();
            thread::spawn(move || state.serve_connection(&connection, peer));
        }
    }

    fn serve_connection(&self, connection: &Arc<Connection>, peer: SocketAddr) {
        while let Ok(bytes) = connection.receive_bytes() {
            let connection = connection.clone();
            self.handle(&bytes, peer, Protocol::Tcp, move |reply| match reply {
                Reply::Packets(all) => all.iter().for_each(|one| drop(connection.send_bytes(one))),
                Reply::Silence => {}
                Reply::HangUp => drop(connection.stream().shutdown(Shutdown::Both)),
            });
        }
    }

    fn handle(
        &self,
        bytes: &[u8],
        peer: SocketAddr,
        protocol: Protocol,
        send: impl FnOnce(Reply) + Send + 'static,
    ) {
        let holds =
            |text: &str| (0..bytes.len()).any(|at| bytes[at..].starts_with(text.as_bytes()));
        if self.ignored.lock().is_some_and(holds) {
            return;
        }
        let Some(message) = Message::from_vec(bytes).ok().filter(|m| m.queries.len() == 1) else {
            return eprintln!("a mock upstream got a malformed query: {bytes:02x?}");
        };
        let request = Request { message, bytes: bytes.to_vec(), peer, protocol };
        let script = self.script.lock().clone();
        self.requests.lock().push(request.clone());
        thread::spawn(move || send(script(&request)));
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.stop();
    }
}
