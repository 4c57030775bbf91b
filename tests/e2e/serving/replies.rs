//! Fitting each reply to the client that asked: EDNS, size and spelling.

use hickory_proto::rr::rdata::NULL;

use super::*;

/// Answers with 100 addresses, which take about 1,630 bytes.
fn large_answers() -> Upstream {
    Upstream::new(|request| request.answer_many(100))
}

/// Runs `check` on a daemon without a cache, and on one with a cache twice: a miss, then hits.
fn with_and_without_a_cache(upstream: &Upstream, check: impl Fn(&Daemon)) {
    check(&Daemon::forwarding_to(upstream).start());
    let caching = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    check(&caching);
    check(&caching);
}

#[test]
fn a_reply_has_an_opt_exactly_if_the_query_had_one() {
    let with_opt = Upstream::new(|request| request.answer(ANSWER, 300).with_edns(4096));
    let without_opt = Upstream::new(|request| {
        let mut reply = request.answer(ANSWER, 300);
        reply.edns = None;
        reply
    });
    for upstream in [with_opt, without_opt] {
        with_and_without_a_cache(&upstream, |daemon| {
            assert!(daemon.ask(&query("a.test", A)).edns.is_none());

            let edns = daemon.ask(&query("a.test", A).with_edns(1100)).edns.unwrap();
            assert_eq!((edns.max_payload(), edns.flags().dnssec_ok), (1100, false));

            let edns = daemon.ask(&query("a.test", A).with_dnssec_ok()).edns.unwrap();
            assert!(edns.flags().dnssec_ok);
        });
    }
}

#[test]
fn a_large_reply_is_cut_to_each_clients_size() {
    with_and_without_a_cache(&large_answers(), |daemon| {
        let plain = query("large.test", A);
        let offering = |size| plain.clone().with_edns(size);
        for (question, limit) in
            [(plain.clone(), 512), (offering(900), 900), (offering(4096), 1232)]
        {
            let bytes = daemon.udp().ask_bytes(&question.bytes()).unwrap();
            let reply = Message::from_vec(&bytes).unwrap();
            // One more address takes 16 bytes.
            assert!((limit - 15..=limit).contains(&bytes.len()), "{} of {limit}", bytes.len());
            assert!(reply.truncation);
            assert_eq!(reply.edns.is_some(), question.edns.is_some());
        }
        let reply = daemon.tcp().ask(&plain);
        assert_eq!((reply.answers.len(), reply.truncation), (100, false));
    });
}

#[test]
fn an_edns_size_under_512_counts_as_512() {
    let upstream = large_answers();
    let daemon = Daemon::forwarding_to(&upstream).start();
    let mut packet = query("large.test", A).with_edns(512).bytes();
    let size = packet.len() - 8;
    packet[size..][..2].copy_from_slice(&100u16.to_be_bytes());
    assert!((497..=512).contains(&daemon.udp().ask_bytes(&packet).unwrap().len()));
}

#[test]
fn each_client_gets_its_own_spelling_and_flags() {
    with_and_without_a_cache(&Upstream::answering(ANSWER), |daemon| {
        for (spelling, recursion) in [("MiXeD.tEsT", true), ("mixed.TEST", false)] {
            let mut question = query(spelling, A);
            question.metadata.recursion_desired = recursion;
            for client in [daemon.udp(), daemon.tcp()] {
                let reply = client.ask(&question);
                assert!(reply.queries[0].name.eq_case(&name(spelling)), "{reply}");
                assert_eq!(reply.recursion_desired, recursion);
                assert_eq!(reply.ips(), [ANSWER]);
            }
        }
    });
}

#[test]
fn unknown_record_types_pass_untouched() {
    let kind = RecordType::Unknown(65_280);
    // The data looks like a compression pointer, and must not be taken for one.
    let data = RData::Unknown { code: kind, rdata: NULL::with(vec![0xc0, 0x0c, 0, 0xff]) };
    let sent = data.clone();
    let upstream = Upstream::new(move |r| r.reply_with([record("odd.test", 300, sent.clone())]));
    with_and_without_a_cache(&upstream, |daemon| {
        assert_eq!(daemon.ask(&query("odd.test", kind)).answers[0].data, data);
    });
}

#[test]
fn names_of_any_length_and_any_bytes_are_served() {
    let (daemon, _upstream) = caching_daemon();
    let longest = [&[b'a'; 63][..], &[b'b'; 63], &[b'c'; 63], &[b'd'; 61]];
    for labels in [&longest[..], &[b"\0.\xff\n", b"test"], &[]] {
        let mut question = query(".", A);
        question.queries[0].name = Name::from_labels(labels.iter().copied()).unwrap();
        for _miss_then_hit in 0..2 {
            let reply = daemon.ask(&question);
            assert_eq!(reply.queries, question.queries);
            assert_eq!(reply.ips(), [ANSWER]);
        }
    }
}

#[test]
fn a_query_over_512_bytes_is_read() {
    let (daemon, _upstream) = caching_daemon();
    for client in [daemon.udp(), daemon.tcp()] {
        let padded = query(&fresh_name("test"), A).with_edns(4096).with_option(12, &[0; 1000]);
        assert_eq!(client.ask(&padded).ips(), [ANSWER]);
    }
}

#[test]
fn bytes_after_an_upstreams_last_record_do_not_hide_the_opt() {
    let upstream = Upstream::new(|request| {
        let mut reply = request.answer(ANSWER, 300);
        reply.edns = None;
        Reply::Packets(vec![[reply.bytes(), vec![0xff; 5]].concat()])
    });
    with_and_without_a_cache(&upstream, |daemon| {
        let reply = daemon.lookup("padded.test");
        assert_eq!(reply.ips(), [ANSWER]);
        assert_eq!(reply.max_payload(), 1232);
    });
}

#[test]
fn a_burst_from_many_clients_is_answered_client_by_client() {
    let (daemon, _upstream) = caching_daemon();
    let names: Vec<_> = (0..40).map(|_| fresh_name("test")).collect();
    for _misses_then_hits in 0..2 {
        let questions: Vec<_> = names.iter().map(|name| query(name, A)).collect();
        // Stopping the daemon makes the queries pile up, so that it reads them in batches.
        daemon.signal(Signal::STOP);
        let clients: Vec<_> =
            questions.iter().map(|question| daemon.udp().send(question)).collect();
        daemon.signal(Signal::CONT);
        for (question, client) in questions.iter().zip(clients) {
            let reply = client.receive();
            assert_eq!((reply.id, &reply.queries), (question.id, &question.queries));
            assert_eq!(reply.answers[0].name, question.queries[0].name);
        }
    }
}

#[test]
#[ignore = "needs dig"]
fn dig_is_answered_over_udp_and_tcp() {
    let (daemon, _upstream) = caching_daemon();
    let port = daemon.address.port().to_string();
    for transport in ["+notcp", "+tcp"] {
        let mut dig = daemon.sandbox().command("dig");
        dig.args(["@127.0.0.1", "-p", &port, "+time=20", "+tries=1", transport, "dig.test"]);
        let output = run(&mut dig).success().says("status: NOERROR").says(ANSWER).output();
        assert!(!output.to_lowercase().contains("warning"), "{output}");
    }
}
