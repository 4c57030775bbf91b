//! A Service address that the kernel translates back to us.

use super::network::*;
use super::*;

fn start_on(host: &str, directives: &str) -> (Daemon, SocketAddr) {
    let daemon = Daemon::corefile(&format!(". {{\nbind {host}\n{directives}\n}}")).start();
    (daemon, SocketAddr::new(host.parse().unwrap(), 53))
}

#[test]
#[ignore = "needs root and nftables"]
fn a_service_address_that_leads_back_is_passed_over() {
    in_namespace(|| {
        connect_neighbour();
        translate_service(&[NODE]);
        let working = Upstream::answering(WORKING_ANSWER);
        let (daemon, address) = start_on(NODE, &in_order(&[&SERVICE, &working]));

        assert_answered(address, "test");
        assert_explained(&daemon, format!("{SERVICE}:53"), "translation");
        assert!(service_packets() < LOOPED_PACKETS);
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn a_tenant_whose_resolver_is_translated_after_start_is_told_and_repaired() {
    in_namespace(|| {
        connect_neighbour();
        let _host_cluster = on_neighbour(|| {
            ip(&format!("address add {SERVICE}/32 dev far"));
            Upstream::at(format!("{SERVICE}:53").parse().unwrap(), |r| r.answer(STUB_ANSWER, 300))
        });
        let (daemon, address) = start_on(NODE, &format!("cache\nloop\nforward . {SERVICE}"));
        let pod = Client::udp(address);
        assert_eq!(pod.lookup("before.test").ips(), [STUB_ANSWER]);

        translate_service(&[NODE]);
        assert_fails_for_a_loop(&pod.lookup("registry.test"));
        assert_fails_for_a_loop(&pod.lookup("another.test"));
        assert_explained(&daemon, format!("{SERVICE}:53"), "translation");
        assert!(service_packets() < LOOPED_PACKETS);

        let working = Upstream::answering(WORKING_ANSWER);
        daemon.edit_override(&format!("set {working}"));
        eventually("an answer", || pod.lookup("registry.test").ips() == [WORKING_ANSWER]);
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn two_replicas_behind_their_own_upstream_both_answer_without_flapping() {
    in_namespace(|| {
        connect_neighbour();
        let hosts = ["10.200.1.11", "10.200.1.12"];
        translate_service(&hosts);
        let working = Upstream::answering(WORKING_ANSWER);
        let replicas = hosts.map(|host| {
            ip(&format!("address add {host}/24 dev near"));
            start_on(host, &format!("cache\n{}", in_order(&[&SERVICE, &working])))
        });

        for (daemon, address) in &replicas {
            eventually("a verdict", || {
                assert_eq!(
                    Client::udp(*address).lookup(&fresh_name("test")).ips(),
                    [WORKING_ANSWER]
                );
                daemon.upstream_row(".", format!("{SERVICE}:53"))["state"] == "looping"
            });
        }
        assert!(service_packets() < LOOPED_PACKETS);
        assert_no_flapping(&replicas.each_ref().map(|(daemon, address)| (daemon, *address)));
    });
}
