//! hickory's TLS, HTTPS and QUIC listeners, in front of a plain server.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use async_trait::async_trait;
use hickory_server::Server;
use hickory_server::net::runtime::Time;
use hickory_server::server::{Request, RequestHandler, ResponseHandler, ResponseInfo};
use hickory_server::zone_handler::MessageResponseBuilder;
use parking_lot::Mutex;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::sync::oneshot;

use super::authority::Identity;
use crate::support::{Client, Message, TIMEOUT, free_address, wait_for};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tls,
    Https,
    Quic,
}

impl Transport {
    pub fn scheme(self) -> &'static str {
        match self {
            Self::Tls => "tls",
            Self::Https => "https",
            Self::Quic => "quic",
        }
    }
}

pub struct EncryptedServer {
    pub transport: Transport,
    pub address: SocketAddr,
    state: Arc<State>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug)]
struct State {
    identity: Arc<SingleCertAndKey>,
    backend: Mutex<SocketAddr>,
    /// The name that each handshake asked for.
    server_names: Mutex<Vec<Option<String>>>,
    /// Each query's name, with the address that it came from.
    queries: Mutex<Vec<(String, SocketAddr)>>,
}

impl EncryptedServer {
    /// Relays every query to `backend`.
    pub fn start(transport: Transport, identity: &Identity, backend: SocketAddr) -> Self {
        let state = Arc::new(State {
            identity: identity.resolver(),
            backend: Mutex::new(backend),
            server_names: Mutex::default(),
            queries: Mutex::default(),
        });
        let mut server = Self { transport, address: free_address(), state, running: None };
        server.resume();
        server
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.transport.scheme(), self.address)
    }

    pub fn relay_to(&self, backend: SocketAddr) {
        *self.state.backend.lock() = backend;
    }

    pub fn server_names(&self) -> BTreeSet<Option<String>> {
        self.state.server_names.lock().iter().cloned().collect()
    }

    /// The connections that carried a query for a name with this ending.
    pub fn connections(&self, ending: &str) -> BTreeSet<SocketAddr> {
        let queries = self.state.queries.lock();
        queries.iter().filter(|(name, _)| name.ends_with(ending)).map(|(_, peer)| *peer).collect()
    }

    /// Ends as a killed process would: QUIC clients are told nothing.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }

    pub fn resume(&mut self) {
        let udp = wait_for("the UDP port", || UdpSocket::bind(self.address).ok());
        let tcp = wait_for("the TCP port", || TcpListener::bind(self.address).ok());
        udp.set_nonblocking(true).and(tcp.set_nonblocking(true)).unwrap();
        let (stop, stopped) = oneshot::channel();
        let (transport, state) = (self.transport, self.state.clone());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.unwrap();
            runtime.block_on(async {
                let mut server = Server::new(Relay(state.clone()));
                let (udp, tcp) = (udp.try_into().unwrap(), tcp.try_into().unwrap());
                let path = "/dns-query".to_owned();
                match transport {
                    Transport::Tls => server.register_tls_listener(tcp, TIMEOUT, state),
                    Transport::Https => {
                        server.register_https_listener(tcp, TIMEOUT, state, None, path)
                    }
                    Transport::Quic => server.register_quic_listener(udp, TIMEOUT, state),
                }
                .unwrap();
                let _ = stopped.await;
            });
            runtime.shutdown_background();
        });
        self.running = Some((stop, thread));
    }
}

impl Drop for EncryptedServer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl ResolvesServerCert for State {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.server_names.lock().push(hello.server_name().map(str::to_owned));
        self.identity.resolve(hello)
    }
}

struct Relay(Arc<State>);

#[async_trait]
impl RequestHandler for Relay {
    async fn handle_request<R: ResponseHandler, T: Time>(
        &self,
        request: &Request,
        mut responder: R,
    ) -> ResponseInfo {
        let query = Message::from_vec(request.as_slice()).unwrap();
        self.0.queries.lock().push((query.queries[0].name.to_ascii(), request.src()));
        let backend = Client::udp(*self.0.backend.lock());
        let asking = tokio::task::spawn_blocking(move || backend.try_ask(&query));
        let Ok(Some(reply)) = asking.await else { return std::future::pending().await };
        let response = MessageResponseBuilder::from_message_request(request).build(
            reply.metadata,
            &reply.answers,
            &reply.authorities,
            [],
            [],
        );
        match responder.send_response(response).await {
            Ok(sent) => sent,
            Err(_) => std::future::pending().await,
        }
    }
}
