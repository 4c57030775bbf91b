use super::*;

#[test]
fn the_first_line_that_matches_decides_even_for_cache_hits() {
    let upstream = Upstream::answering("192.0.2.1");
    let daemon = DaemonWithMetrics::start(
        &format!(
            "acl corp.test {{
                allow net 127.0.0.2
                filter type AAAA
                block net 127.0.0.0/29 ::1
            }}
            acl {{
                DROP type * net 127.0.0.2 127.0.0.9
            }}
            cache
            forward . {upstream}"
        ),
        &[],
    );
    let from = |source| daemon.udp().source(source);

    assert_eq!(from("127.0.0.2").lookup("a.corp.test").ips(), ["192.0.2.1"]);
    assert_eq!(from("127.0.0.8").lookup("a.corp.test").ips(), ["192.0.2.1"]);
    assert_eq!(from("127.0.0.3").lookup("other.test").ips(), ["192.0.2.1"]);

    let blocked = from("127.0.0.3").lookup("a.corp.test");
    assert_eq!((blocked.response_code, blocked.extended_error()), (Refused, Some((15, "".into()))));
    let filtered = from("127.0.0.3").ask(&query("a.corp.test", AAAA).with_edns(1232));
    assert_eq!((filtered.response_code, filtered.answers.len()), (NoError, 0));
    assert_eq!(filtered.extended_error(), Some((17, "".into())));

    let dropped = from("127.0.0.9").send(&query("a.corp.test", A));
    let count = |kind, labels| daemon.metric(&format!("coredns_acl_{kind}_requests_total"), labels);
    eventually("the drop", || count("dropped", &["zone=\".\""]) == Some(1.0));
    let Connection::Udp(socket) = &dropped else { unreachable!() };
    socket.set_nonblocking(true).unwrap();
    assert!(dropped.receive_bytes().is_err());
    assert_eq!(count("blocked", &["zone=\"corp.test.\""]), Some(1.0));
    assert_eq!(count("filtered", &["zone=\"corp.test.\""]), Some(1.0));
    assert_eq!(count("allowed", &[]), Some(3.0));
}

#[test]
fn a_client_without_edns_gets_no_opt() {
    let daemon = Daemon::block("acl {\nblock\n}\nwhoami").start();
    let reply = daemon.tcp().ask(&query("a.test", A));
    assert_eq!((reply.response_code, reply.edns.is_none()), (Refused, true));
}

#[test]
fn mistakes_are_named() {
    assert_refused(&[
        ("acl {\nblok\n}", "did you mean `block`?"),
        ("acl {\nblock 10.0.0.0/8\n}", "unknown keyword `10.0.0.0/8`"),
        ("acl {\nblock type net *\n}", "`type` needs a value"),
        ("acl {\nblock type AA\n}", "`AA` is not a record type"),
        ("acl {\nblock net 10.0.0.0/33\n}", "`10.0.0.0/33` is not an address or a network"),
    ]);
}
