//! Random and damaged packets get the same with the program as without it.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::frames::*;
use super::*;

const PACKETS: u16 = 4000;

/// The longest name that there can be.
fn long_name() -> String {
    format!("{0}.{0}.{0}.{1}.test", "a".repeat(63), "z".repeat(56))
}

/// The replies for `tN` are on both sides of 512 bytes, with an OPT and without.
fn zone() -> String {
    let mut zone = "@ 300 SOA ns admin 1 1 1 1 300\n@ 300 NS ns\nwww 300 CNAME host\n".to_owned();
    zone += "host 300 A 192.0.2.1\nhost 300 A 192.0.2.2\nhost 300 AAAA 2001:db8::1\n";
    zone += &format!("host 300 HTTPS 1 .\n{}. 300 A 192.0.2.3\n", long_name());
    for number in 0..8 {
        zone +=
            &format!("t{number} 300 TXT {} {}\n", "x".repeat(250), "y".repeat(165 + 9 * number));
    }
    zone
}

fn questions() -> Vec<(String, RecordType)> {
    let plain = [("host", A), ("host", AAAA), ("host", RecordType::HTTPS), ("host", MX)];
    let plain = plain.into_iter().chain([("www", A), ("gone", A)]);
    let plain = plain.map(|(label, kind)| (format!("{label}.test"), kind));
    let texts = (0..8).map(|number| (format!("t{number}.test"), TXT));
    plain.chain(texts).chain([(long_name(), A), ("test".into(), SOA)]).collect()
}

fn random_query(random: &mut StdRng) -> Vec<u8> {
    let (name, kind) = questions().choose(random).unwrap().clone();
    let mut query = query(&name, kind);
    query.metadata.id = random.random();
    query.metadata.checking_disabled = random.random_bool(0.2);
    query.metadata.authentic_data = random.random_bool(0.5);
    if random.random_bool(0.7) {
        query = query.with_edns(1232);
        query = if random.random_bool(0.3) { query.with_dnssec_ok() } else { query };
        query = match random.random_range(0..12) {
            0..4 => query.with_option(10, &random.random::<[u8; 8]>()),
            4 => query.with_option(*[3, 10, 12, 65001].choose(random).unwrap(), &[0; 16]),
            _ => query,
        };
    }
    let mut bytes = query.bytes();
    let name_end = 12 + name.len() + 2;
    if let Some(size) = bytes.get_mut(name_end + 7..name_end + 9) {
        let sizes = [0, 512, 513, 520, 530, 1232, u16::MAX];
        size.copy_from_slice(&sizes.choose(random).unwrap().to_be_bytes());
    }
    for letter in bytes[12..name_end].iter_mut().filter(|_| random.random_bool(0.2)) {
        letter.make_ascii_uppercase();
    }
    bytes
}

fn damage(byte: &mut u8, random: &mut StdRng) {
    *byte = if random.random() { *byte ^ 1 << random.random_range(0..8) } else { random.random() };
}

fn random_frame(port: u16, random: &mut StdRng) -> Vec<u8> {
    let mut query = random_query(random);
    let (length, anywhere) = (query.len(), random.random_range(0..query.len()));
    match random.random_range(0..16) {
        0 => damage(&mut query[anywhere], random),
        1 => damage(&mut query[random.random_range(2..12)], random),
        2 => damage(&mut query[length - random.random_range(1..16)], random),
        3 => query.truncate(anywhere),
        4 => query.extend_from_within(anywhere..),
        _ => {}
    }
    let is_ipv6 = random.random();
    let (vm, node) = if is_ipv6 { (VM_V6, NODE_V6) } else { (VM, NODE) };
    let mut frame = Datagram::new(vm, port, node, query).frame();
    // The sender's addresses stay whole, as the stack would send its reply out of the VM's sight.
    let addresses = addresses_at(is_ipv6);
    let sender = addresses.start..addresses.start + addresses.len() / 2;
    let in_headers =
        (0..addresses.end + 8).filter(|at| !(6..12).contains(at) && !sender.contains(at));
    let in_headers = *Vec::from_iter(in_headers).choose(random).unwrap();
    let anywhere = random.random_range(12..frame.len());
    match random.random_range(0..16) {
        0 | 1 => {
            damage(&mut frame[in_headers], random);
            set_checksums(&mut frame, is_ipv6);
        }
        2 => damage(&mut frame[anywhere], random),
        3 => frame[addresses.end + 6..][..2].fill(0),
        4 => frame.truncate(anywhere.max(ETHERNET)),
        5 => frame.extend([0; 3]),
        _ => {}
    }
    frame
}

#[test]
#[ignore = "needs root, and socat"]
fn every_packet_gets_what_the_sockets_would_give_it() {
    on_node(|| {
        let seed = std::env::var("UNLOOP_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut random = StdRng::seed_from_u64(seed);
        let frames: Vec<_> = (0..PACKETS).map(|n| random_frame(2000 + n, &mut random)).collect();
        let vm = Vm::start();
        let start = |extra: &str| {
            let cache = "bufsize 525\ncache {\nkeepttl\n}";
            let directives = format!("{cache}\nfile db test\n{extra}");
            serve(&directives).file("db", &zone()).workers(1).start()
        };

        let plain = start("");
        let expected: Vec<_> = frames.iter().map(|frame| vm.exchange(frame)).collect();
        drop(plain);
        let daemon = start("kernel_cache");
        wait_for_interfaces(&daemon, &["lo", "one", "vm0"]);
        for (frame, expected) in frames.iter().zip(&expected) {
            assert_eq!(vm.exchange(frame), *expected, "with seed {seed}, for {frame:02x?}");
        }
        let (hits, unanswered) =
            (hits(&daemon), expected.iter().filter(|it| it.is_empty()).count());
        assert!(hits > u64::from(PACKETS / 5) && unanswered > 200, "{hits} and {unanswered}");
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn only_a_client_that_asks_for_ad_is_shown_it() {
    on_node(|| {
        let upstream = Upstream::new(|request| {
            let mut reply = request.answer(ANSWER, 300);
            reply.metadata.authentic_data = true;
            reply
        });
        let daemon = serve(&caching(&upstream)).start();
        let (plain, mut asking) = (query("a.test", A), query("a.test", A));
        asking.metadata.authentic_data = true;
        let shown = [&plain, &asking, &plain.clone().with_dnssec_ok()]
            .map(|query| from_kernel(&daemon, || port_53(NODE).ask(query)).authentic_data);
        assert_eq!(shown, [false, true, true]);
    });
}
