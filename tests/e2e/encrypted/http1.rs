//! `https://` upstreams that speak only HTTP/1.1, or speak it oddly.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::authority::{Authority, SERVER_NAME, provider};
use crate::support::*;

/// The first label of the name asked for says how to respond.
async fn respond(request: http::Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    assert_eq!(request.uri(), "/dns-query");
    assert!(request.headers()["host"].to_str().unwrap().starts_with(SERVER_NAME));
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let mut reply = Message::from_vec(&body).unwrap().into_response();
    let name = reply.queries[0].name.clone();
    reply.add_answer(address_record(&name, 300, "192.0.2.1"));
    let (response, reply) = (Response::builder(), reply.bytes());
    let response = match name.to_ascii().split('.').next().unwrap() {
        "aged" => response.header("age", "100").body(reply.into()),
        "busy" => response.status(503).body(reply.into()),
        "huge" => response.body([reply, vec![0; 1 << 16]].concat().into()),
        "portal" => response.body("<html>Please log in</html>".into()),
        _ => response.body(reply.into()),
    };
    Ok(response.unwrap())
}

/// A daemon that forwards to such a server, which runs until the sender is dropped.
fn daemon() -> (Daemon, oneshot::Sender<()>) {
    let authority = Authority::new("trusted");
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(authority.issue(SERVER_NAME).resolver());
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let address = free_address();
    let listener = TcpListener::bind(address).unwrap();
    listener.set_nonblocking(true).unwrap();
    let accepting = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let handshake = acceptor.accept(stream);
            tokio::spawn(async {
                let stream = TokioIo::new(handshake.await.ok()?);
                http1::Builder::new().serve_connection(stream, service_fn(respond)).await.ok()
            });
        }
    };
    let (stop, stopped) = oneshot::channel();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.spawn(accepting);
        runtime.block_on(stopped)
    });
    let options = format!("tls ca.pem\ntls_servername {SERVER_NAME}\nread_timeout 20s");
    let daemon = Daemon::block(&format!("errors\nforward . https://{address} {{\n{options}\n}}"));
    (daemon.file("ca.pem", &authority.pem()).workers(1).start(), stop)
}

#[test]
fn concurrent_queries_are_answered_without_http2() {
    let (daemon, _server) = daemon();
    let pending = Vec::from_iter((0..6).map(|n| daemon.udp().send(&query(&format!("{n}.a"), A))));
    for connection in pending {
        assert_eq!(connection.receive().ips(), ["192.0.2.1"]);
    }
}

#[test]
fn time_spent_in_an_http_cache_comes_off_the_ttl() {
    let (daemon, _server) = daemon();
    assert_eq!(daemon.lookup("aged.test").ttl(), 200);
}

#[test]
fn a_response_that_holds_no_reply_is_an_error_that_says_why() {
    let (daemon, _server) = daemon();
    let cases = [
        ("busy.test", "HTTP status 503"),
        ("huge.test", "longer than 65535 bytes"),
        ("portal.test", "not a DNS reply"),
    ];
    for (name, reason) in cases {
        assert_eq!(daemon.lookup(name).response_code, ServFail);
        let line = daemon.wait_for_log(&format!("plugin/errors: 2 {name}"));
        assert!(line.contains(reason), "{line}");
        assert_eq!(daemon.lookup("fine.test").ips(), ["192.0.2.1"]);
    }
}
