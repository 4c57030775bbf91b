//! What `https://` and `quic://` listeners have in common.

use super::authority::{Authority, SERVER_NAME};
use super::listeners::{ask, with_certificates};
use super::stream_clients::{Scheme, finish, question};
use crate::support::*;

const ANSWER: &str = "192.0.2.1";
const NOISY: &str = "127.0.0.66";
const PATIENT: &str = "timeouts {\nread 5m\nwrite 5m\nidle 5m\n}";

fn forward_to(upstream: &Upstream) -> String {
    format!("forward . {upstream} {{\nread_timeout 1m\n}}")
}

#[test]
fn queries_take_the_chain_and_show_as_in_coredns() {
    for (scheme, name, proto, status) in
        [(Scheme::Https, "https", "tcp", "200"), (Scheme::Quic, "quic", "udp", "0x0")]
    {
        let (authority, upstream, metrics) =
            (Authority::new("a"), Upstream::answering(ANSWER), free_address());
        let directives =
            format!("log\nprometheus {metrics}\ncache\n{PATIENT}\n{}", forward_to(&upstream));
        let daemon = scheme.daemon(&authority, &directives).start();
        let client = scheme.connect(&authority, daemon.address).unwrap();
        for _ in 0..2 {
            assert_eq!(client.lookup("a.test").unwrap().ips(), [ANSWER]);
        }
        assert_eq!(upstream.count("a.test"), 1);

        let label = format!("{name}://{daemon}");
        daemon.wait_for_log(&format!("{name}://.:{} on 127.0.0.1", daemon.address.port()));
        daemon.wait_for_log(&format!("A IN a.test. {proto} "));
        assert_eq!(daemon.status()["listeners"][0], *label);
        assert_eq!(daemon.run(&["query", "a.test", "--json"]).success().json()["protocol"], proto);
        let (page, server) = (scrape(metrics), format!("server=\"{label}\""));
        let responses = format!("coredns_dns_{name}_responses_total");
        assert_eq!(page.metric(&responses, &[&server, &format!("status=\"{status}\"")]), Some(2.0));
        let requests =
            page.metric("coredns_dns_requests_total", &[&server, &format!("proto=\"{proto}\"")]);
        assert!(requests >= Some(2.0), "{requests:?}");
        assert_eq!(page.metric("unloop_tcp_connections", &[]), Some(1.0));
    }
}

#[test]
fn many_streams_get_their_own_whole_replies_in_any_order() {
    for scheme in Scheme::BOTH {
        let (authority, (slow, gate)) = (Authority::new("a"), Upstream::gated(ANSWER));
        let large = Upstream::new(|request| request.answer_of_size(20_000));
        let directives = format!(
            "{PATIENT}\nforward large.test {large} {{\nread_timeout 1m\n}}\n{}",
            forward_to(&slow)
        );
        let daemon = scheme.daemon(&authority, &directives).start();
        let client = scheme.connect(&authority, daemon.address).unwrap();
        let waiting = client.start(question("held.test", A));
        let names: Vec<_> = (0..300).map(|n| format!("n{n}.large.test.")).collect();
        let asked: Vec<_> =
            names.iter().map(|it| client.start(question(it, RecordType::NULL))).collect();
        for (name, reply) in names.iter().zip(asked) {
            let reply = finish(reply).unwrap().unwrap();
            assert_eq!((reply.queries[0].name.to_ascii(), reply.truncation), (name.clone(), false));
            assert!(reply.bytes().len() > 19_000, "{scheme:?}: {reply}");
        }
        assert!(!waiting.is_finished());
        gate.open();
        assert_eq!(finish(waiting).unwrap().unwrap().ips(), [ANSWER]);
    }
}

#[test]
fn a_reload_keeps_connections_and_gives_new_ones_the_new_certificate() {
    for scheme in Scheme::BOTH {
        let (old, new) = (Authority::new("old"), Authority::new("new"));
        let daemon = scheme.daemon(&old, &format!("{PATIENT}\nwhoami")).start();
        let client = scheme.connect(&old, daemon.address).unwrap();
        client.lookup("a.test").unwrap();
        let identity = new.issue(SERVER_NAME);
        daemon.write("server.pem", &identity.certificate.pem());
        daemon.write("server.key", &identity.key.serialize_pem());
        daemon.write("Corefile", &scheme.corefile(&format!("hosts {{\n{ANSWER} a.test\n}}")));
        daemon.signal(Signal::USR1);
        eventually("the new certificate", || scheme.connect(&new, daemon.address).is_ok());
        assert_eq!(client.lookup("a.test").unwrap().ips(), [ANSWER]);

        daemon.write_block("whoami");
        daemon.signal(Signal::USR1);
        eventually("the closed listener's connection to end", || client.is_closed());
        eventually("plain DNS", || daemon.udp().try_ask(&query("a.test", A)).is_some());
    }
}

#[test]
fn a_hand_over_finishes_what_is_under_way() {
    for (scheme, is_bound) in [(Scheme::Https, true), (Scheme::Quic, true), (Scheme::Quic, false)] {
        let (authority, gate) = (Authority::new("a"), Gate::default());
        let held = gate.clone();
        // A reply this large needs the client's acknowledgements to reach the old daemon.
        let upstream = Upstream::new(move |request| {
            if request.is_under("slow.test") && request.is_query() {
                held.wait();
            }
            request.answer_of_size(60_000)
        });
        let mut corefile = scheme.corefile(&format!("{PATIENT}\n{}", forward_to(&upstream)));
        if !is_bound {
            corefile = corefile.replace("bind 127.0.0.1", "");
        }
        let mut daemon = with_certificates(Daemon::corefile(&corefile), &authority).start();
        let [busy, idle] = [(); 2].map(|()| scheme.connect(&authority, daemon.address).unwrap());
        let pending = busy.start(question("slow.test", RecordType::NULL));
        upstream.wait_for_query("slow.test");

        let old = daemon.switch_to(daemon.spawn_successor(3));
        old.wait_for_log("Handed over");
        eventually("the idle connection to be closed", || idle.is_closed());
        let fresh = scheme.connect(&authority, daemon.address).unwrap();
        fresh.lookup("a.test").unwrap();
        gate.open();
        assert!(finish(pending).unwrap().unwrap().bytes().len() > 59_000);
        assert!(old.wait_for_exit().success());
        eventually("the finished connection to be closed", || busy.is_closed());
        fresh.lookup("b.test").unwrap();
    }
}

#[test]
fn idle_connections_and_those_that_do_not_read_are_closed() {
    for scheme in Scheme::BOTH {
        let (authority, upstream) =
            (Authority::new("a"), Upstream::new(|it| it.answer_of_size(60_000)));
        for timeouts in ["idle 1s\nwrite 5m", "idle 5m\nwrite 1s"] {
            let directives = format!("timeouts {{\n{timeouts}\n}}\n{}", forward_to(&upstream));
            let daemon = scheme.daemon(&authority, &directives).start();
            let client = scheme.connect(&authority, daemon.address).unwrap();
            if timeouts.ends_with("1s") {
                client.ask_without_reading(question("a.test", RecordType::NULL));
            }
            eventually(&format!("{scheme:?} to close, with {timeouts:?}"), || client.is_closed());
        }
    }
}

#[test]
fn a_slow_upstream_outlasts_the_idle_timeout() {
    for scheme in Scheme::BOTH {
        let (authority, (upstream, gate)) = (Authority::new("a"), Upstream::gated(ANSWER));
        let directives = format!("timeouts {{\nidle 2s\n}}\n{}", forward_to(&upstream));
        let daemon = scheme.daemon(&authority, &directives).start();
        let pending =
            scheme.connect(&authority, daemon.address).unwrap().start(question("held.test", A));
        upstream.wait_for_query("held.test");
        let later = scheme.connect(&authority, daemon.address).unwrap();
        eventually("a later connection to time out", || later.is_closed());
        gate.open();
        assert_eq!(finish(pending).unwrap().unwrap().ips(), [ANSWER]);
    }
}

#[test]
fn the_client_with_most_connections_loses_its_oldest() {
    for scheme in Scheme::BOTH {
        let authority = Authority::new("a");
        let builder = scheme.daemon(&authority, &format!("{PATIENT}\nwhoami"));
        // A third of the descriptors is 40 connections.
        let daemon = builder.under(&["prlimit", "--nofile=120"]).start();
        let quiet = scheme.connect(&authority, daemon.address).unwrap();
        let connect = |_| scheme.connect_from(NOISY, &authority, None, daemon.address).unwrap();
        let crowd: Vec<_> = (0..60).map(connect).collect();
        eventually("the oldest to be closed", || crowd[..20].iter().all(|it| it.is_closed()));
        quiet.lookup("a.test").unwrap();
        crowd[59].lookup("a.test").unwrap();
    }
}

#[test]
fn a_client_that_fills_the_memory_harms_only_itself() {
    for scheme in Scheme::BOTH {
        let (authority, upstream) =
            (Authority::new("a"), Upstream::new(|it| it.answer_of_size(60_000)));
        let directives = format!("{PATIENT}\ncache\n{}", forward_to(&upstream));
        let daemon = scheme.daemon(&authority, &directives).start();
        let quiet = scheme.connect(&authority, daemon.address).unwrap();
        let connect = |_| {
            let client = scheme.connect_from(NOISY, &authority, None, daemon.address).unwrap();
            (0..40).for_each(|_| client.ask_without_reading(question("a.test", RecordType::NULL)));
            client
        };
        let crowd: Vec<_> = (0..160).map(connect).collect();
        assert!(daemon.wait_for_log("client connections hold over").contains(NOISY));
        eventually("some to be closed", || crowd.iter().any(|it| it.is_closed()));
        quiet.lookup("a.test").unwrap();
    }
}

#[test]
fn client_certificates_and_acl_apply() {
    for scheme in Scheme::BOTH {
        let authority = Authority::new("a");
        let corefile = scheme
            .corefile(&format!("acl {{\nblock net {NOISY}\ndrop type TXT\n}}\nwhoami"))
            .replace("server.key", "server.key ca.pem {\nclient_auth require_and_verify\n}");
        let daemon = with_certificates(Daemon::corefile(&corefile), &authority).start();
        let known = authority.issue("client.test");
        let connect =
            |source, identity| scheme.connect_from(source, &authority, identity, daemon.address);
        assert!(connect("127.0.0.1", None).and_then(|it| it.lookup("a.test")).is_err());
        assert_eq!(
            connect(NOISY, Some(&known)).unwrap().lookup("a.test").unwrap().response_code,
            Refused
        );
        let client = connect("127.0.0.1", Some(&known)).unwrap();
        assert!(finish(client.start(question("a.test", TXT))).unwrap().is_err());
        assert_eq!(client.lookup("a.test").unwrap().response_code, NoError);
    }
}

#[test]
fn tls_and_quic_share_a_port_but_no_others_do() {
    let authority = Authority::new("a");
    let corefile = format!("tls://.:@port {}", Scheme::Quic.corefile("whoami"));
    let daemon = with_certificates(Daemon::corefile(&corefile), &authority).start();
    ask(&authority, daemon.address, None).unwrap();
    Scheme::Quic.connect(&authority, daemon.address).unwrap().lookup("a.test").unwrap();

    check("a:54 quic://b:54 {\n}").expect_code(1).says("both dns:// and quic://");
    check("https://a:54 tls://b:54 {\n}").expect_code(1).says("both tls:// and https://");
    check("quic://. {\n}").expect_code(1).says("needs a certificate");
    check("grpc://. {\n}").expect_code(1).says("does not serve `grpc://`");
}

#[test]
fn wrong_options_are_errors_at_their_line() {
    for (directive, option) in [
        ("https", "max_connections -1"),
        ("https", "max_connections"),
        ("https", "max_streams 1"),
        ("quic", "max_streams 0"),
        ("quic", "max_streams 1 2"),
        ("quic", "worker_pool_size many"),
    ] {
        check_block(&format!("{directive} {{\n{option}\n}}")).expect_code(1).says("Corefile:3");
    }
    check_block("quic {\nmax_streams 1\nmax_streams 2\n}").expect_code(1).says("already set");
    check_block("https on").expect_code(1).says("Corefile:2");
    check_block("quic").success().says("the block has no quic:// key");
}
