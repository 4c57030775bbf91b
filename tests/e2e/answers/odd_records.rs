//! Directives that rebuild a reply pass on the records that they need not understand.

use super::*;

/// A CAA record with an empty tag, an HTTPS record with its keys out of order, and an empty TXT.
const ODD: [(u16, &[u8]); 3] =
    [(257, b"\0\0odd"), (65, b"\0\x01\0\0\x03\0\x02\0\x35\0\x01\0\x03\x02h2"), (16, b"")];

fn fields(rtype: u16, data: &[u8]) -> Vec<u8> {
    [&rtype.to_be_bytes()[..], b"\0\x01\0\0\x01\x2c\0", &[data.len() as u8], data].concat()
}

/// Answers with an address and then the odd records, or denies names under `first.test`.
fn upstream() -> Upstream {
    Upstream::new(|request| {
        if request.is_under("first.test") {
            return request.deny(NXDomain, 60).into();
        }
        let mut reply = request.answer("192.0.2.1", 300);
        reply.edns = None;
        let mut bytes = reply.bytes();
        for (rtype, data) in ODD {
            bytes.extend([&[0xc0, 12][..], &fields(rtype, data)].concat());
            bytes[7] += 1;
        }
        Reply::Packets(vec![bytes])
    })
}

#[test]
fn they_reach_the_client_unchanged() {
    let upstream = upstream();
    let cases = [
        ("rewrite name a.test longer.example", "a.test", A, 4),
        ("loadbalance", "a.test", A, 4),
        ("template IN A a.test {\nanswer \"a.test CNAME b.test\"\n}", "a.test", A, 5),
        ("autopath search", "a.first.test", A, 5),
        ("dns64 {\nallow_ipv4\n}", "a.test", AAAA, 4),
    ];
    for (directive, asked, kind, answers) in cases {
        let daemon = Daemon::block(&format!("{directive}\nforward . {upstream}"))
            .file("search", "search first.test second.test\n")
            .start();
        let reply = daemon.udp().ask_bytes(&query(asked, kind).bytes()).unwrap();
        assert_eq!((reply[3] & 0xf, reply[7]), (0, answers), "{directive}");
        for (rtype, data) in ODD {
            let record = fields(rtype, data);
            assert!(reply.windows(record.len()).any(|it| it == record), "{directive}: {rtype}");
        }
        let ends_with_address = reply.ends_with(&[192, 0, 2, 1]);
        assert_eq!(ends_with_address, directive == "loadbalance", "{directive}");
    }
}
