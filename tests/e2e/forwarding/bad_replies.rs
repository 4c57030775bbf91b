//! Replies that are not the upstream's answer to the question.

use std::net::UdpSocket;

use super::*;

const FORGED: &str = "192.0.2.66";

/// Packets that each differ from a true reply in one way.
fn forgeries(request: &Request) -> Vec<Vec<u8>> {
    let forge = |edit: &dyn Fn(&mut Message)| {
        let mut reply = request.answer(FORGED, 300);
        edit(&mut reply);
        reply.bytes()
    };
    let whole = forge(&|_| ());
    vec![
        forge(&|reply| reply.metadata.id ^= 1),
        forge(&|reply| reply.queries[0].name = name("another.test")),
        forge(&|reply| reply.queries[0].query_type = TXT),
        forge(&|reply| reply.queries[0].query_class = hickory_proto::rr::DNSClass::CH),
        forge(&|reply| reply.queries.clear()),
        forge(&|reply| reply.queries.push(reply.queries[0].clone())),
        request.bytes.clone(),
        whole[..whole.len() - 1].to_vec(),
        whole[..5].to_vec(),
        [&whole[..2], &[0xff; 40]].concat(),
    ]
}

#[test]
fn forgeries_and_garbage_never_displace_the_true_reply() {
    let upstream = Upstream::new(|request| {
        Reply::Packets([forgeries(request), vec![request.answer(FIRST, 300).bytes()]].concat())
    });
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    for client in [daemon.udp(), daemon.tcp()] {
        let name = fresh_name("test");
        assert_eq!(client.lookup(&name).ips(), [FIRST]);
        assert_eq!(client.lookup(&name).ips(), [FIRST]);
    }
}

#[test]
fn an_upstream_that_sends_only_garbage_is_passed_over() {
    let broken = Upstream::new(|request| Reply::Packets(forgeries(request)));
    let working = Upstream::answering(SECOND);
    let daemon = forwarding(&[&broken, &working], "policy sequential");
    assert_eq!(daemon.lookup("udp.test").ips(), [SECOND]);
    assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [SECOND]);
}

#[test]
fn a_perfect_reply_from_another_socket_is_ignored() {
    let (upstream, gate) = Upstream::gated(FIRST);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let client = daemon.udp().send(&query("held.test", A));
    let request = upstream.wait_for_query("held.test");

    for forger in [("127.0.0.1", 0), ("127.0.0.2", upstream.address.port())] {
        let forgery = request.answer(FORGED, 300).bytes();
        let socket = UdpSocket::bind(forger).unwrap();
        socket.send_to(&forgery, request.peer).unwrap();
        socket.send_to(&forgery, daemon.address).unwrap();
    }
    gate.open();
    assert_eq!(client.receive().ips(), [FIRST]);
}

#[test]
fn a_reply_sent_twice_reaches_the_client_once() {
    let upstream = Upstream::new(|r| Reply::Packets(vec![r.answer(FIRST, 300).bytes(); 2]));
    let daemon = forwarding(&[&upstream], "");
    for client in [daemon.udp().connect(), daemon.tcp().connect()] {
        for _ in 0..5 {
            assert_eq!(client.ask(&query(&fresh_name("test"), A)).ips(), [FIRST]);
        }
    }
}

#[test]
fn an_upstream_may_change_the_letter_case() {
    let upstream = Upstream::new(|request| {
        let mut reply = request.answer(FIRST, 300);
        reply.queries[0].name = name(&request.name());
        reply
    });
    let reply = forwarding(&[&upstream], "").lookup("MiXeD.Test");
    assert_eq!(reply.ips(), [FIRST]);
    assert!(reply.queries[0].name.eq_case(&name("MiXeD.Test")), "{reply}");
}
