//! Retries, and the changes of EDNS and transport for an upstream whose replies are faulty.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicUsize;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;

use super::*;

fn answering_after(milliseconds: u64) -> Upstream {
    Upstream::new(move |request| {
        sleep(Duration::from_millis(milliseconds));
        request.answer(FIRST, 300)
    })
}

/// Asks for new names all at once, and gives the replies.
fn ask_many(daemon: &Daemon, zone: &str, count: usize) -> Vec<Message> {
    let send = |_| daemon.udp().send(&query(&fresh_name(zone), A));
    (0..count).map(send).collect::<Vec<_>>().iter().map(Connection::receive).collect()
}

#[test]
fn an_upstream_that_is_always_slow_is_not_asked_twice() {
    let upstream = answering_after(1000);
    let daemon = forwarding(&[&upstream], "read_timeout 10s");
    daemon.lookup("first.test");
    let before = upstream.queries().len();
    (0..3).for_each(|_| drop(ask_many(&daemon, "test", 7)));
    assert_eq!(upstream.queries().len() - before, 21);
}

#[test]
fn a_refusal_of_the_repeat_does_not_cancel_the_first_attempt() {
    let (gate, seen) = (Gate::default(), AtomicUsize::new(0));
    let upstream = Upstream::new(move |request| {
        if request.is_query() && seen.fetch_add(1, Ordering::SeqCst) > 0 {
            gate.open();
            return request.reply(Refused);
        } else if request.is_query() {
            gate.wait();
            sleep(Duration::from_millis(300));
        }
        request.answer(FIRST, 300)
    });
    assert_eq!(forwarding(&[&upstream], "read_timeout 10s").lookup("a.test").ips(), [FIRST]);
}

#[test]
fn a_reply_counts_after_its_attempt_has_timed_out() {
    let upstream = answering_after(2500);
    assert_eq!(forwarding(&[&upstream], "").lookup("a.test").ips(), [FIRST]);
}

#[test]
fn a_bare_refusal_is_passed_on_and_named_in_the_log_and_in_status() {
    let upstream = Upstream::new(|request| request.bare_header(Refused));
    let daemon = forwarding(&[&upstream], "read_timeout 1m");
    for client in [daemon.udp(), daemon.tcp()] {
        let reply = client.lookup("a.test");
        assert_eq!((reply.response_code, &reply.queries[0].name), (Refused, &name("a.test")));
    }
    daemon.wait_for_log(&format!("upstream {upstream} (Corefile:4) refuses"));
    let row = daemon.upstream_row(".", &upstream);
    assert_eq!((&row["state"], &row["failing_with"]), (&"healthy".into(), &"REFUSED".into()));

    let second = Upstream::answering(SECOND);
    let daemon =
        forwarding(&[&upstream, &second], "policy sequential; failover REFUSED; read_timeout 1m");
    assert_eq!(daemon.lookup("a.test").ips(), [SECOND]);
}

#[test]
fn a_bare_error_is_never_cached() {
    let upstream = Upstream::new(|request| request.bare_header(ServFail));
    let daemon = Daemon::block(&format!("cache {{\nservfail 5m\n}}\nforward . {upstream}")).start();
    assert_eq!(daemon.lookup("a.test").response_code, ServFail);
    upstream.script(|request| request.answer(FIRST, 300));
    assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
}

/// OVN answers over UDP by appending a record to the query as it came, OPT and all.
fn like_ovn(request: &Request) -> Reply {
    let mut bytes = request.bytes.clone();
    (bytes[2], bytes[7], bytes[11]) = (bytes[2] | 0x80, 1, 0);
    bytes.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, 1]);
    if request.protocol == Protocol::Udp { Reply::Packets(vec![bytes]) } else { Reply::HangUp }
}

#[test]
fn an_upstream_that_garbles_edns_is_asked_without_it() {
    let upstream = Upstream::new(like_ovn);
    let daemon = forwarding(&[&upstream], "read_timeout 1m");
    let question = || query(&fresh_name("test"), A).with_edns(1232);
    for question in [question(), question().with_dnssec_ok(), question().with_option(65_001, b"x")]
    {
        for client in [daemon.udp(), daemon.tcp()] {
            let reply = client.ask(&question);
            assert_eq!((reply.ips(), reply.edns.is_some()), (vec![FIRST.to_owned()], true));
        }
    }
}

/// Answers in a reply whose header promises one record more than it has.
fn miscounting(request: &Request) -> Reply {
    let mut bytes = request.answer(FIRST, 300).bytes();
    bytes[11] += 1;
    Reply::Packets(vec![bytes])
}

#[test]
fn a_reply_that_is_damaged_only_after_its_answers_is_used() {
    let (upstream, second) = (Upstream::new(miscounting), Upstream::answering(SECOND));
    let daemon = forwarding(&[&upstream, &second], "policy sequential; read_timeout 1m");
    assert_eq!(daemon.lookup("edns.test").ips(), [FIRST]);
    assert_eq!(daemon.ask(&query("plain.test", A)).ips(), [FIRST]);
    assert!(second.queries().is_empty());
}

#[test]
fn an_upstream_that_garbles_udp_is_asked_over_tcp() {
    let upstream = Upstream::new(|request| match request.protocol {
        Protocol::Udp => Reply::Packets(vec![request.answer(SECOND, 300).bytes()[..20].to_vec()]),
        Protocol::Tcp => request.answer(FIRST, 300).into(),
    });
    assert_eq!(forwarding(&[&upstream], "read_timeout 1m").lookup("a.test").ips(), [FIRST]);
}

/// Has 2 KB of addresses for every name, and sets TC if the query offers less room.
fn large(request: &Request) -> Message {
    let reply = request.answer_many(125);
    let room = request.message.edns.as_ref().map_or(512, Edns::max_payload);
    if request.protocol == Protocol::Udp && room < 2100 { reply.truncate() } else { reply }
}

#[test]
fn no_reply_is_asked_for_or_sent_that_would_be_fragmented() {
    let upstream = Upstream::new(|request| {
        Some(large(request))
            .filter(|it| request.protocol == Protocol::Tcp || it.bytes().len() < 1472)
    });
    for rewrite in ["", "rewrite edns0 nsid set"] {
        let daemon = Daemon::block(&format!("{rewrite}\nforward . {upstream}")).start();
        let reply = daemon.udp().ask_bytes(&query("a.test", A).with_edns(4096).bytes()).unwrap();
        assert!(reply.len() <= 1232 && Message::from_vec(&reply).unwrap().truncation);
        assert!(daemon.ask(&query("a.test", A)).truncation);
    }
    let offers = upstream.queries().into_iter().filter_map(|request| request.message.edns);
    assert_eq!(offers.map(|edns| edns.max_payload()).max(), Some(1232));
}

#[test]
fn bufsize_allows_more() {
    let upstream = Upstream::new(large);
    let daemon = Daemon::block(&format!("bufsize 4096\nforward . {upstream}")).start();
    assert_eq!(daemon.ask(&query("a.test", A).with_edns(4096)).answers.len(), 125);
    assert_eq!(upstream.wait_for_query("a.test").message.max_payload(), 4096);
}

#[test]
fn a_tcp_client_is_served_over_udp_by_an_upstream_that_has_no_tcp() {
    let sixty = |request: &Request| match request.message.edns {
        Some(_) => request.answer_many(60),
        None => request.answer_many(60).truncate(),
    };
    let hanging_up =
        Upstream::new(
            move |r| if r.protocol == Protocol::Udp { sixty(r).into() } else { Reply::HangUp },
        );
    let ignoring = Upstream::new(move |r| (r.protocol == Protocol::Udp).then(|| sixty(r)));
    for upstream in [&hanging_up, &ignoring] {
        let reply = forwarding(&[upstream], "read_timeout 5s").tcp().ask(&query("a.test", A));
        assert_eq!((reply.answers.len(), reply.truncation), (60, false));
    }
    assert_eq!(
        forwarding(&[&hanging_up], "force_tcp").tcp().lookup("a.test").response_code,
        ServFail
    );
}

#[test]
fn pooled_connections_that_have_died_silently_cost_no_timeout() {
    let (upstream, gate) = Upstream::gated(FIRST);
    let second = Upstream::answering(SECOND);
    let options = "policy sequential; force_tcp; read_timeout 1m; expire 1m";
    let daemon = Daemon::block(&stanza(&[&upstream, &second], options)).workers(1).start();
    let names = [(); 3].map(|()| fresh_name("held.test"));
    let clients = names.each_ref().map(|name| daemon.udp().send(&query(name, A)));
    names.iter().for_each(|name| drop(upstream.wait_for_query(name)));
    gate.open();
    clients.iter().for_each(|client| drop(client.receive()));

    let dead: HashSet<_> = upstream.traffic().iter().map(|request| request.peer).collect();
    upstream.script(move |r| (!dead.contains(&r.peer)).then(|| r.answer(FIRST, 300)));
    for _ in 0..3 {
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [FIRST]);
    }
}

#[test]
fn a_server_that_answers_one_query_at_a_time_holds_up_no_other_name() {
    let (gate, connections) = (Gate::default(), Mutex::new(HashMap::<_, Arc<Mutex<()>>>::new()));
    let held = gate.clone();
    let serial = Upstream::new(move |request| {
        let lock = connections.lock().entry(request.peer).or_default().clone();
        let _guard = lock.lock();
        if request.is_query() && request.is_under("held.test") {
            held.wait();
        }
        request.answer(FIRST, 300)
    });
    let daemon =
        Daemon::block(&stanza(&[&serial], "force_tcp; read_timeout 1m")).workers(1).start();
    ask_many(&daemon, "test", 20);
    let slow: Vec<_> =
        (0..140).map(|_| daemon.udp().send(&query(&fresh_name("held.test"), A))).collect();
    assert!(ask_many(&daemon, "test", 20).iter().all(|reply| reply.ips() == [FIRST]));
    gate.open();
    assert!(slow.iter().all(|client| client.receive().ips() == [FIRST]));
}

#[test]
#[ignore = "needs CoreDNS"]
fn a_real_coredns_with_slow_lookups_answers_a_burst_over_tcp() {
    let behind = Upstream::new(|request| {
        if request.is_query() && request.is_under("slow.test") {
            sleep(Duration::from_millis(1500));
        }
        request.answer(FIRST, 300)
    });
    let coredns = CoreDns::start(&format!(
        ".:@port {{\nbind 127.0.0.1\nforward . {behind} {{\nprefer_udp\n}}\n}}"
    ));
    let second = Upstream::answering(SECOND);
    for quick_ones_before in [0, 20] {
        let forward = stanza(
            &[&coredns.address, &second],
            "policy sequential; force_tcp; read_timeout 2500ms",
        );
        let daemon = Daemon::block(&forward).workers(1).start();
        ask_many(&daemon, "test", quick_ones_before);
        let replies = ask_many(&daemon, "slow.test", 140);
        assert_eq!(replies.iter().filter(|reply| reply.ips() == [FIRST]).count(), 140);
    }
}

#[test]
#[ignore = "needs root, for a network namespace, and CoreDNS and musl-gcc"]
fn what_glibc_musl_or_coredns_gets_from_an_odd_upstream_unloop_gets_too() {
    in_namespace(|| {
        let scripts: [fn(&Request) -> Reply; 5] = [
            like_ovn,
            miscounting,
            |r| Reply::Packets(vec![[r.answer(FIRST, 300).bytes(), vec![0xff; 9]].concat()]),
            |r| r.message.edns.is_none().then(|| r.answer(FIRST, 300)).into(),
            |r| {
                if r.protocol == Protocol::Udp {
                    r.answer(FIRST, 300).into()
                } else {
                    Reply::HangUp
                }
            },
        ];
        let sandbox = Sandbox::new();
        mount_file(&sandbox.write("resolv.conf", ""), "/etc/resolv.conf");
        let programs = ["cc", "musl-gcc"].map(|compiler| lookup_program(&sandbox, compiler));
        let finds = |program: &str, server: &str| {
            std::fs::write("/etc/resolv.conf", format!("nameserver {server}\n")).unwrap();
            sandbox.command(program).arg(fresh_name("test")).status().unwrap().success()
        };
        let upstream = Upstream::at("127.0.0.2:53".parse().unwrap(), like_ovn);
        let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).port(53).start();
        let corefile = format!(".:53 {{\nbind 127.0.0.3\nforward . {upstream}\n}}");
        let _coredns = CoreDns::start_in(Sandbox::new(), 53, &corefile);
        for (number, script) in scripts.into_iter().enumerate() {
            upstream.script(script);
            for program in &programs {
                // Directly, through CoreDNS, and through unloop.
                let found =
                    ["127.0.0.2", "127.0.0.3", "127.0.0.1"].map(|server| finds(program, server));
                assert_eq!(found, [true; 3], "{program} with script {number}");
            }
            for client in [daemon.udp(), daemon.tcp()] {
                assert_eq!(client.lookup(&fresh_name("test")).ips(), [FIRST], "script {number}");
            }
        }
    });
}
