//! Loops that come back into another view than the one that they left.

use super::*;

#[test]
fn a_probe_that_returns_into_another_view_proves_the_loop() {
    let not_from_stub = format!("view clients {{\nexpr client_ip() != '{STUB_HOST}'\n}}");
    let from_stub = format!("view stub {{\nexpr client_ip() == '{STUB_HOST}'\n}}");
    // The zone and view of the block that has the stub, and the view of the other block.
    for (zone, own, other) in
        [(".", &*not_from_stub, ""), (".", "", &from_stub), ("test.", &not_from_stub, "")]
    {
        let address = free_address();
        let (stub, working) = (stub(address, |_| true), Upstream::answering(WORKING_ANSWER));
        let elsewhere = Upstream::answering("192.0.2.3");
        let mut blocks = [
            format!(
                "{zone}:@port {{\nbind 127.0.0.1\n{own}\n{}\n}}\n",
                in_order(&[&stub, &working])
            ),
            format!(".:@port {{\nbind 127.0.0.1\n{other}\nforward . {elsewhere}\n}}\n"),
        ];
        if own.is_empty() {
            blocks.reverse();
        }
        let daemon = Daemon::corefile(&blocks.concat()).port(address.port()).start();
        daemon.wait_for_state(zone, &stub, "looping");
        assert_answered(daemon.address, "test");
        assert_ne!(daemon.upstream_row(".", &elsewhere)["state"], "looping");
    }
}

#[test]
fn a_view_may_forward_to_a_view_on_another_port() {
    let (second, working) = (free_address(), Upstream::answering(WORKING_ANSWER));
    let view = "bind 127.0.0.1\nview all {\nexpr true\n}";
    let daemon = Daemon::corefile(&format!(
        ".:@port {{\n{view}\nforward . {second}\n}}\n.:{} {{\n{view}\nforward . {working}\n}}",
        second.port()
    ))
    .start();
    assert_answered(daemon.address, "test");
    eventually("the probes of both blocks", || working.probes().len() >= 2);
    assert_eq!(daemon.upstream_row(".", second)["state"], "healthy");
}
