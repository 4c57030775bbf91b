//! Packets that are not proper queries.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const HEADER: usize = 12;

fn edited(edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut packet = query("bad.test", A).bytes();
    edit(&mut packet);
    packet
}

#[test]
fn malformed_queries_get_a_bare_header() {
    let (daemon, upstream) = caching_daemon();
    let with_opt = query("bad.test", A).with_option(65_001, b"data").bytes();
    let opt = &with_opt[with_opt.len() - 19..];
    let with_additionals = |count: u8, records: &[u8]| {
        edited(|packet| {
            packet[11] = count;
            packet.extend(records);
        })
    };
    let cases = [
        ("opcode STATUS", edited(|packet| packet[2] |= 2 << 3), NotImp),
        ("opcode UPDATE", edited(|packet| packet[2] |= 5 << 3), NotImp),
        ("no question", edited(|packet| packet[5] = 0), FormErr),
        ("two questions", edited(|packet| packet[5] = 2), FormErr),
        ("two answers", edited(|packet| packet[7] = 2), FormErr),
        ("two authorities", edited(|packet| packet[9] = 2), FormErr),
        ("three additionals", edited(|packet| packet[11] = 3), FormErr),
        ("only a header", edited(|packet| packet.truncate(HEADER)), FormErr),
        ("half a question", edited(|packet| packet.truncate(HEADER + 6)), FormErr),
        ("a label of 64 bytes", edited(|packet| packet[HEADER] = 64), FormErr),
        ("a pointer to itself", edited(|p| p[HEADER..][..2].copy_from_slice(&[0xc0, 12])), FormErr),
        ("two OPTs", with_additionals(2, &opt.repeat(2)), FormErr),
        ("half an OPT", with_additionals(1, &opt[..14]), FormErr),
    ];
    for (fault, packet, code) in cases {
        for client in [daemon.udp(), daemon.tcp()] {
            let bytes = client.ask_bytes(&packet).unwrap_or_else(|| panic!("silence on {fault}"));
            assert_eq!((bytes.len(), &bytes[..2]), (HEADER, &packet[..2]), "{fault}");
            assert_eq!(Message::from_vec(&bytes).unwrap().response_code, code, "{fault}");
        }
    }
    assert_eq!(upstream.count("bad.test"), 0);
}

#[test]
fn responses_and_partial_headers_are_never_answered() {
    let (daemon, upstream) = caching_daemon();
    let response = edited(|packet| packet[2] |= 0x80);
    let connection = daemon.udp().connect();
    for packet in [&response[..], &response[..HEADER + 3], &[0; HEADER - 1], &[]] {
        connection.send_bytes(packet).unwrap();
    }
    // A reply to any of those would come ahead of one of these.
    for name in ["first.test", "second.test"] {
        assert_eq!(connection.ask(&query(name, A)).ips(), [ANSWER]);
    }
    assert_eq!(upstream.count("bad.test"), 0);
}

#[test]
fn a_later_edns_version_gets_badvers() {
    let (daemon, upstream) = caching_daemon();
    daemon.lookup("cached.test");
    for name in ["cached.test", "new.test"] {
        let mut question = query(name, A).with_edns(1232);
        question.edns.as_mut().unwrap().set_version(1);
        let reply = daemon.ask(&question);
        assert_eq!((u16::from(reply.response_code), reply.version()), (16, 0));
        assert_eq!(reply.queries, question.queries);
        assert!(reply.answers.is_empty());
    }
    assert_eq!(upstream.count("new.test"), 0);
}

#[test]
fn damaged_queries_do_not_disturb_service() {
    let (daemon, _upstream) = caching_daemon();
    let original = query("damaged.test", A).with_option(10, b"a cookie").bytes();
    let mut random = StdRng::seed_from_u64(53);
    for _ in 0..20 {
        let noise = daemon.udp().source("127.0.0.2").connect();
        for _ in 0..50 {
            let mut packet = original.clone();
            packet[random.random_range(2..original.len())] = random.random();
            packet.truncate(random.random_range(HEADER..4 * original.len()));
            noise.send_bytes(&packet).unwrap();
        }
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [ANSWER]);
    }
}
