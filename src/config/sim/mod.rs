//! Tests of forwarding and caching on a simulated clock, with scripted upstreams and with seeded
//! random networks.

mod caching;
mod forwarding;
mod rig;
mod rough_networks;

use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

use self::rig::ms;

/// The `forward` stanza of unloop's generated Corefiles, for upstreams 1 and 2.
const IN_ORDER: &str =
    "forward . 10.0.0.1 10.0.0.2 {; policy sequential; failover SERVFAIL REFUSED; }";

/// A recursive resolver: most names are in its cache, and some take long.
fn mixed_delay(rng: &mut StdRng) -> Duration {
    ms(match rng.random_range(0..10) {
        0..7 => 1,
        7..9 => rng.random_range(1..200),
        _ => rng.random_range(200..800),
    })
}
