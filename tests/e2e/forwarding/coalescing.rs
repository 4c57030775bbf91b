//! Coalescing: one exchange for identical questions, and what must never be shared through it.

use super::*;

/// Makes all these queries pending at once, each from a client of its own. Returns the replies and
/// the upstream, which runs `script` on them only after the last has been taken in.
fn ask_together<R: Into<Reply>>(
    queries: &[(Protocol, Vec<u8>)],
    script: impl Fn(&Request) -> R + Send + Sync + 'static,
) -> (Vec<Vec<u8>>, Upstream) {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::new(move |request| {
        if request.name() != "shared.test" {
            return Reply::from(request.reply(NoError));
        }
        held.wait();
        script(request).into()
    });
    let daemon = Daemon::forwarding_to(&upstream).start();
    let send = |(protocol, query): &(Protocol, Vec<u8>)| {
        let client = Client::new(daemon.address, *protocol).connect();
        client.send_bytes(query).unwrap();
        // A socket's queries are read in order, so this reply shows that the first is pending.
        client.ask(&self::query("next.test", A));
        client
    };
    let clients: Vec<_> = queries.iter().map(send).collect();
    gate.open();
    (clients.iter().map(|client| client.receive_bytes().unwrap()).collect(), upstream)
}

fn over_udp(queries: &[Message], script: fn(&Request) -> Message) -> Vec<Message> {
    let queries: Vec<_> = queries.iter().map(|query| (Protocol::Udp, query.bytes())).collect();
    let (replies, _upstream) = ask_together(&queries, script);
    replies.iter().map(|reply| Message::from_vec(reply).unwrap()).collect()
}

#[test]
fn identical_questions_are_coalesced_across_workers_and_transports() {
    let spellings = ["shared.test", "SHARED.test", "Shared.Test"].iter().cycle().take(18);
    let questions: Vec<_> = spellings.map(|spelling| query(spelling, A)).collect();
    let protocols = [Protocol::Udp, Protocol::Tcp].into_iter().cycle();
    let queries: Vec<_> = protocols.zip(questions.iter().map(Message::bytes)).collect();
    let (replies, upstream) = ask_together(&queries, |request| request.answer(FIRST, 300));

    for (question, reply) in questions.iter().zip(replies) {
        let reply = Message::from_vec(&reply).unwrap();
        assert_eq!(reply.id, question.id);
        assert!(reply.queries[0].name.eq_case(&question.queries[0].name), "{reply}");
        assert_eq!(reply.ips(), [FIRST]);
    }
    // One exchange may ask twice.
    assert!(upstream.count("shared.test") <= 2, "{} queries", upstream.count("shared.test"));
}

#[test]
fn each_waiter_gets_the_size_that_it_asked_for() {
    let small = query("shared.test", A);
    let replies = over_udp(&[small.clone(), small.with_edns(1232)], |request| {
        let mut reply = request.answer_many(60);
        if request.protocol == Protocol::Udp && request.message.edns.is_none() {
            reply = reply.truncate();
        }
        reply
    });
    assert!(replies[0].truncation && replies[0].edns.is_none());
    assert!(!replies[1].truncation && replies[1].edns.is_some());
    assert_eq!(replies[1].answers.len(), 60);
}

#[test]
fn another_type_or_dnssec_flag_is_another_question() {
    let plain = query("shared.test", A).with_edns(1232);
    let mut unchecked = plain.clone();
    unchecked.metadata.checking_disabled = true;
    let questions = [plain.clone(), query("shared.test", MX), plain.with_dnssec_ok(), unchecked];
    let replies = over_udp(&questions, |request| {
        let dnssec_ok = request.message.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok);
        let traits = [request.kind() == MX, dnssec_ok, request.message.checking_disabled];
        let which = traits.iter().position(|&set| set).map_or(0, |position| position + 1);
        request.answer(&format!("192.0.2.{which}"), 300)
    });
    let answers: Vec<_> = replies.iter().flat_map(Message::ips).collect();
    assert_eq!(answers, ["192.0.2.0", FIRST, SECOND, THIRD]);
}

#[test]
fn one_clients_cookie_never_reaches_another() {
    let plain = query("shared.test", A).with_edns(1232);
    let with_cookie = |cookie| plain.clone().with_option(COOKIE, cookie);
    let questions = [with_cookie(b"cookie-1"), with_cookie(b"cookie-2"), plain.clone()];
    let replies = over_udp(&questions, |request| match request.message.option(COOKIE) {
        Some(cookie) => request.answer(FIRST, 300).with_option(COOKIE, &cookie.repeat(2)),
        None => request.answer(FIRST, 300),
    });
    assert!(replies[0].option(COOKIE).unwrap().starts_with(b"cookie-1"));
    assert!(replies[1].option(COOKIE).is_none_or(|cookie| cookie.starts_with(b"cookie-2")));
    assert_eq!(replies[2].option(COOKIE), None);
}

#[test]
fn a_reply_scoped_to_a_subnet_goes_only_to_that_subnet() {
    let plain = query("shared.test", A).with_edns(1232);
    let questions = [from_subnet("shared.test", 1), from_subnet("shared.test", 2), plain];
    let replies = over_udp(&questions, by_subnet);
    let answers: Vec<_> = replies.iter().flat_map(Message::ips).collect();
    assert_eq!(answers, [FIRST, SECOND, "192.0.2.0"]);
    assert_eq!(replies[2].option(CLIENT_SUBNET), None);
}

#[test]
fn signed_messages_are_relayed_whole_and_to_their_own_client() {
    let question = query("shared.test", A).with_edns(1400);
    let queries = [signed(&question, 1), signed(&question, 2), question.bytes()];
    let unsigned_length = queries[2].len();
    let (replies, upstream) =
        ask_together(&queries.clone().map(|query| (Protocol::Udp, query)), move |request| {
            let reply = request.answer(FIRST, 300);
            let is_signed = request.bytes.len() > unsigned_length;
            let signature = request.bytes[request.bytes.len() - 7];
            Reply::Packets(vec![if is_signed { signed(&reply, signature) } else { reply.bytes() }])
        });

    for (position, signature) in [(0, 1), (1, 2)] {
        let requests = upstream.matching(|request| request.bytes[2..] == queries[position][2..]);
        let sent = |request: &Request| signed(&request.answer(FIRST, 300), signature);
        assert!(requests.iter().any(|request| sent(request)[2..] == replies[position][2..]));
    }
    assert!(Message::from_vec(&replies[2]).unwrap().additionals.is_empty());
}

#[test]
fn a_client_without_edns_does_not_get_the_formerr_for_anothers_edns() {
    let queries = [query("shared.test", A).with_edns(1232), query("shared.test", A)];
    let replies = over_udp(&queries, |request| match request.message.edns {
        Some(_) => request.reply(FormErr),
        None => request.answer(FIRST, 300),
    });
    assert_eq!(replies[0].response_code, FormErr);
    assert_eq!(replies[1].ips(), [FIRST]);
}

#[test]
fn queries_with_other_options_of_their_own_are_neither_merged_nor_cached_together() {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::new(move |request| {
        let client = request.message.option(65_001)?;
        held.wait();
        Some(request.answer(&format!("192.0.2.{}", client[3]), 300))
    });
    let rewrite = "rewrite edns0 local set 65001 {client_ip}";
    let daemon = Daemon::block(&format!(
        "{rewrite}\ncache\n{}",
        stanza(&[&upstream], "read_timeout 1m; max_fails 0")
    ))
    .start();
    let clients = ["127.0.0.1", "127.0.0.2", "127.0.0.3"].map(|source| daemon.udp().source(source));
    let together = [0, 1].map(|index| clients[index].send(&query("tagged.test", A)));
    eventually("both queries", || {
        let tags = upstream.queries().into_iter().map(|request| request.message.option(65_001));
        tags.collect::<std::collections::HashSet<_>>().len() == 2
    });
    gate.open();
    assert_eq!(together.map(|client| client.receive().ips()), [[FIRST], [SECOND]]);

    assert_eq!(clients[2].lookup("tagged.test").ips(), [THIRD]);
    upstream.script(|request| request.reply(Refused));
    assert_eq!(
        clients.map(|client| client.lookup("tagged.test").ips()),
        [[FIRST], [SECOND], [THIRD]]
    );
}

#[test]
fn a_client_does_not_get_the_error_that_anothers_query_caused() {
    let plain = query("shared.test", A).with_edns(1232);
    let mut with_record = plain.clone();
    with_record.add_authority(soa_record("test", 1, 1));
    for odd in [plain.clone().with_option(COOKIE, b"cookie-1"), with_record] {
        let replies = over_udp(&[odd, plain.clone()], |request| {
            let is_odd =
                request.message.option(COOKIE).is_some() || !request.message.authorities.is_empty();
            if is_odd { request.reply(Refused) } else { request.answer(FIRST, 300) }
        });
        assert_eq!(replies[0].response_code, Refused);
        assert_eq!(replies[1].ips(), [FIRST]);
    }
}

#[test]
fn a_client_that_joins_is_served_by_an_upstream_that_drops_the_first_ones_kind_of_query() {
    let plain = query("shared.test", A);
    let filters: [fn(&Request) -> bool; 2] =
        [|r| r.message.edns.is_none(), |r| r.protocol == Protocol::Tcp];
    for (protocol, is_answered) in [Protocol::Udp, Protocol::Tcp].into_iter().zip(filters) {
        let upstream =
            Upstream::new(move |r| (!r.is_query() || is_answered(r)).then(|| r.answer(FIRST, 300)));
        let daemon = forwarding(&[&upstream], "read_timeout 5s");
        let _first = daemon.udp().send(&plain.clone().with_edns(1232));
        upstream.wait_for_query("shared.test");
        assert_eq!(Client::new(daemon.address, protocol).ask(&plain).ips(), [FIRST]);
    }
}

#[test]
fn a_compressed_srv_target_is_written_in_full() {
    let upstream = Upstream::new(|request| {
        let mut bytes = request.reply(NoError).bytes();
        if request.kind() == SRV {
            // `host` and a pointer to `svc.test` in the question, and an address that points at
            // that.
            let target_at = bytes.len() as u8 + 18;
            bytes.extend(b"\xc0\x0c\0\x21\0\x01\0\0\0\x3c\0\x0d\0\0\0\0\0\x50\x04host\xc0\x0f");
            bytes.extend([0xc0, target_at, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, 1]);
            (bytes[7], bytes[11]) = (1, 1);
        }
        Reply::Packets(vec![bytes])
    });
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    for _ in 0..2 {
        let bytes = daemon.udp().ask_bytes(&query("_x.svc.test", SRV).bytes()).unwrap();
        let data = b"\0\x50\x04host\x03svc\x04test\0";
        assert!(bytes.windows(data.len()).any(|part| part == data), "{bytes:02x?}");
        let reply = Message::from_vec(&bytes).unwrap();
        assert_eq!(reply.additionals, [address_record(&name("host.svc.test"), 60, FIRST)]);
    }
}

#[test]
fn the_keepalive_of_a_clients_connection_is_not_forwarded() {
    let upstream = Upstream::answering(FIRST);
    let daemon = forwarding(&[&upstream], "prefer_udp");
    daemon.tcp().ask(&query("a.test", A).with_option(11, &[]).with_option(COOKIE, b"cookie-1"));
    let request = upstream.wait_for_query("a.test").message;
    assert_eq!((request.option(11), request.option(COOKIE).is_some()), (None, true));
}
