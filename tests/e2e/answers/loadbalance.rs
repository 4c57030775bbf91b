use std::collections::HashSet;

use hickory_proto::rr::rdata;

use super::*;

const POOL: [&str; 3] = ["192.0.2.1", "198.51.100.1", "203.0.113.1"];

/// Puts the alias last, where `loadbalance` must not leave it.
fn upstream() -> Upstream {
    Upstream::new(|request| {
        let asked = request.name();
        let exchanger = |host| record(&asked, 300, RData::MX(rdata::MX::new(10, name(host))));
        if request.kind() == MX {
            return request.reply_with(["a.mail.example", "longer.mail.example"].map(exchanger));
        }
        let pool = POOL.map(|address| address_record(&name("pool.example"), 300, address));
        request.reply_with(pool.into_iter().chain([cname_record(&asked, "pool.example")]))
    })
}

/// The distinct answers to many queries, nearly all of which are cache hits.
fn orders(daemon: &Daemon, kind: RecordType) -> HashSet<Vec<String>> {
    (0..200).map(|_| daemon.ask(&query("www.test", kind)).data()).collect()
}

#[test]
fn addresses_and_exchangers_come_in_every_order_after_the_alias() {
    let upstream = upstream();
    let daemon = Daemon::block(&format!("loadbalance\ncache\nforward . {upstream}")).start();

    let addresses = orders(&daemon, A);
    assert_eq!(addresses.len(), 6);
    for mut order in addresses {
        order[1..].sort();
        assert_eq!(order, [&["pool.example."][..], &POOL].concat());
    }
    let mut exchangers = vec!["10 a.mail.example.".to_owned(), "10 longer.mail.example.".into()];
    let forwards = exchangers.clone();
    exchangers.reverse();
    assert_eq!(orders(&daemon, MX), [forwards, exchangers].into());
}

#[test]
fn preferred_networks_come_first_in_their_order() {
    let upstream = upstream();
    let options = "prefer 203.0.113.0/24 192.0.2.0/24";
    let directives =
        format!("loadbalance round_robin {{\n{options}\n}}\ncache\nforward . {upstream}");
    let daemon = Daemon::block(&directives).start();
    let expected = ["pool.example.", POOL[2], POOL[0], POOL[1]].map(String::from).to_vec();
    assert_eq!(orders(&daemon, A), [expected].into());
}

#[test]
fn weights_draw_the_first_address_and_are_followed() {
    let upstream = upstream();
    let weights = |address| format!("# the pool\nPool.example\n{address} 255\n");
    let builder =
        Daemon::block(&format!("loadbalance weighted weights\ncache\nforward . {upstream}"));
    let daemon = builder.file("weights", &weights(POOL[1])).start();
    // The favourite is first 99 times in 100, and any other address at most once.
    let is_favourite =
        |address| (0..50).filter(|_| daemon.lookup("www.test").ips()[0] == address).count() > 35;
    assert!(is_favourite(POOL[1]));

    daemon.write("weights", &weights(POOL[2]));
    eventually("the new weights", || is_favourite(POOL[2]));

    daemon.write("weights", "pool.example\n192.0.2.1 256\n");
    daemon.wait_for_log("weights:2: `256` is not a weight from 1 to 255");
    assert!(is_favourite(POOL[2]));
}

#[test]
fn mistakes_are_named() {
    assert_refused(&[
        ("loadbalance roundrobin", "did you mean `round_robin`?"),
        ("loadbalance weighted", "weighted FILE"),
        ("loadbalance {\nprefer 10.0.0.1\n}", "`10.0.0.1` is not a network"),
        ("loadbalance {\nreload 1s\n}", "unknown option `reload`"),
    ]);
}
