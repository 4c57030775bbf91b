//! A small network for tests that run `in_namespace`: this node, and a neighbour over a veth pair.

use crate::support::*;

pub const NODE: &str = "10.200.1.1";
pub const NEIGHBOUR: &str = "10.200.1.2";
/// A cluster's DNS Service. No interface has this address.
pub const SERVICE: &str = "10.200.0.10";

/// Gives the node its address and a default route to the neighbour. /run is empty afterwards.
pub fn connect_neighbour() {
    mount_tmpfs("/run", "size=1m");
    ip("netns add neighbour");
    ip("link add near type veth peer name far netns neighbour");
    ip(&format!("address add {NODE}/24 dev near"));
    ip(&format!("-n neighbour address add {NEIGHBOUR}/24 dev far"));
    ip("link set near up");
    ip("-n neighbour link set far up");
    ip(&format!("route add default via {NEIGHBOUR}"));
}

/// Runs `start` on the neighbour. Threads and processes that it starts stay there.
pub fn on_neighbour<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    in_network("neighbour", start)
}

/// Translates the Service's address to one of these at random, as kube-proxy does.
pub fn translate_service(endpoints: &[&str]) {
    let choices = endpoints.iter().enumerate().map(|(index, host)| format!("{index} : {host}"));
    let (count, choices) = (endpoints.len(), choices.collect::<Vec<_>>().join(", "));
    nft(&format!(
        "table ip service {{
            counter packets_sent {{ }}
            chain count {{
                type filter hook output priority -300
                ip daddr {SERVICE} counter name packets_sent
            }}
            chain translate {{
                type nat hook output priority -100
                ip daddr {SERVICE} dnat to numgen random mod {count} map {{ {choices} }}
            }}
        }}"
    ));
}

/// How many packets have been sent to the Service's address.
pub fn service_packets() -> usize {
    let listing = nft("list counter ip service packets_sent");
    let mut words = listing.split_whitespace().skip_while(|word| *word != "packets");
    words.nth(1).unwrap().parse().unwrap()
}
