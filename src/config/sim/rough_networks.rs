//! Split horizons on seeded random networks, with delay, loss, outages, TCP, fallbacks and limits.
//!
//! `UNLOOP_SIMULATION_SEEDS=FIRST..END` runs other seeds.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use rand::SeedableRng;

use super::rig::{Got, Lookup, Packet, Response, Rig};
use super::*;
use crate::dns::wire::{Protocol, Rcode};
use crate::upstream::simulation_seeds;

const LENGTH: Duration = Duration::from_secs(60);
/// A query that is under way when an outage begins may be caught in it.
const BEFORE_OUTAGE: Duration = Duration::from_secs(2);
/// Without loss a return is noticed by the next check, within half a second and its round trip.
const AFTER_OUTAGE: Duration = Duration::from_millis(1500);
const AFTER_LOSSY_OUTAGE: Duration = Duration::from_secs(5);
/// Per upstream: four attempts in the first turn, one in the second, and one in another send mode.
const MAX_PACKETS_PER_QUERY: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Latency {
    Constant(Duration),
    Mixed,
}

#[derive(Clone, Debug)]
struct Scenario {
    seed: u64,
    latency: Latency,
    /// In each direction.
    loss: f64,
    /// When the first upstream is down, and whether its host refuses packets meanwhile.
    outage: Option<(Range<Duration>, bool)>,
    has_tcp: bool,
    second_is_fallback: bool,
    options: &'static str,
    cache: &'static str,
    query_interval: Duration,
}

fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())].clone()
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let constant = |count| Latency::Constant(ms(count));
        let (start, length) =
            (ms(rng.random_range(5000..20_000)), ms(rng.random_range(300..15_000)));
        let options =
            pick(rng, &["", "", "force_tcp", "prefer_udp", "max_concurrent 500", "max_qps 1000"]);
        Self {
            seed,
            latency: pick(
                rng,
                &[constant(1), constant(30), constant(400), Latency::Mixed, Latency::Mixed],
            ),
            loss: pick(rng, &[0.0, 0.0, 0.01, 0.05]),
            outage: pick(
                rng,
                &[None, Some((start..start + length, false)), Some((start..start + length, true))],
            ),
            has_tcp: options == "force_tcp" || rng.random_bool(0.7),
            second_is_fallback: rng.random_bool(0.3),
            options,
            cache: pick(
                rng,
                &[
                    "",
                    "cache",
                    "cache {; serve_stale 1h verify 1800ms 30 30s; }",
                    "cache {; serve_stale; prefetch 2; }",
                ],
            ),
            query_interval: pick(rng, &[ms(20), ms(100), ms(1000)]),
        }
    }

    /// The first upstream knows every name. The second has other addresses, and denies half the names.
    fn upstreams(self) -> impl FnMut(&Packet) -> Response {
        let mut rng = StdRng::seed_from_u64(!self.seed);
        move |packet| {
            let mut hasher = DefaultHasher::new();
            (self.seed, &packet.name).hash(&mut hasher);
            let for_name = &mut StdRng::seed_from_u64(hasher.finish());
            let mut delay = match self.latency {
                _ if packet.upstream == 2 => ms(20),
                Latency::Constant(delay) => delay,
                Latency::Mixed if packet.name.is_empty() => ms(1),
                Latency::Mixed => mixed_delay(for_name),
            };
            let is_lost = rng.random_bool(self.loss) | rng.random_bool(self.loss);
            if is_lost && packet.protocol == Protocol::Tcp {
                delay += ms(200);
            }
            let outage = self.outage.as_ref().filter(|(during, _)| during.contains(&packet.at));
            match (packet.upstream, outage, packet.protocol) {
                (1, Some((_, true)), _) => Response::Refused,
                (1, Some((_, false)), _) => Response::Lost,
                (1, None, Protocol::Tcp) if !self.has_tcp && self.seed.is_multiple_of(2) => {
                    Response::Refused
                }
                (1, None, Protocol::Tcp) if !self.has_tcp => Response::Lost,
                (_, _, Protocol::Udp) if is_lost => Response::Lost,
                (2, ..) if for_name.random_bool(0.5) => packet.deny(delay, 900),
                _ => packet.answer(delay, 20),
            }
        }
    }

    fn run(&self) -> Rig {
        let (second, overrides) =
            if self.second_is_fallback { ("", "fallback 10.0.0.2") } else { ("10.0.0.2", "") };
        let forward =
            format!("forward . 10.0.0.1 {second} {{; policy sequential; {}; }}", self.options);
        let mut rig =
            Rig::new(&format!("{}; {forward}", self.cache), overrides, self.clone().upstreams());
        let mut rng = StdRng::seed_from_u64(self.seed);
        while rig.elapsed() < LENGTH {
            let is_popular = rng.random_bool(0.3);
            let name = if is_popular {
                format!("p{}.test", rng.random_range(0..10))
            } else {
                format!("n{}.test", rig.lookups.len())
            };
            rig.ask(&name, if rng.random_bool(0.2) { Protocol::Tcp } else { Protocol::Udp });
            rig.run_for(self.query_interval.mul_f64(rng.random_range(0.0..2.0)));
        }
        rig.run_for(Duration::from_secs(10));
        rig
    }

    /// Whether the first upstream may have seemed down to this lookup.
    fn touches_outage(&self, lookup: &Lookup) -> bool {
        let after = if self.loss > 0.0 { AFTER_LOSSY_OUTAGE } else { AFTER_OUTAGE };
        let around = self.outage.as_ref().map(|(it, _)| it.start - BEFORE_OUTAGE..it.end + after);
        around.is_some_and(|around| around.contains(&lookup.asked_at))
    }

    fn check_packets(&self, rig: &Rig) {
        let mut counts = HashMap::<_, usize>::new();
        rig.sent.iter().for_each(|packet| *counts.entry(&packet.name).or_default() += 1);
        // A name that has been answered may be sent again as a check, two or three times a second.
        let checks = self
            .outage
            .as_ref()
            .map_or(0, |(during, _)| 3 * (during.end - during.start).as_secs() as usize)
            + 4;
        let outliers: Vec<_> = counts
            .iter()
            .filter(|(name, count)| name.starts_with('n') && **count > MAX_PACKETS_PER_QUERY)
            .collect();
        assert!(
            outliers.len() <= 1
                && outliers.iter().all(|(_, count)| **count <= MAX_PACKETS_PER_QUERY + checks),
            "{outliers:?}"
        );
        assert!(rig.sent.len() <= 3 * rig.lookups.len() + checks, "{} packets", rig.sent.len());
    }
}

#[test]
fn a_backup_is_used_only_while_the_first_upstream_is_down_and_at_a_bounded_cost() {
    let (mut backups, mut lossy_lookups, mut failures) = (0, 0, 0);
    for seed in simulation_seeds() {
        let scenario = Scenario::new(seed);
        println!("{scenario:?}");
        let rig = scenario.run();
        scenario.check_packets(&rig);
        for lookup in &rig.lookups {
            let most_ttl = match lookup.got.expect("every query gets a reply") {
                Got::AddressOf(2) => 30,
                Got::Code(Rcode::NXDOMAIN) => 5,
                Got::AddressOf(_) | Got::Code(_) => u32::MAX,
            };
            assert!(lookup.ttl <= Some(most_ttl), "{lookup:?}");
            backups += usize::from(most_ttl < u32::MAX);
            let is_right = lookup.got == Some(Got::AddressOf(1));
            if scenario.touches_outage(lookup) {
                continue;
            } else if scenario.loss == 0.0 {
                assert!(is_right, "{lookup:?}: {:?}", rig.sent_for(&lookup.name));
            } else {
                // Random loss may drop every attempt, so only the failure rate is checked.
                (lossy_lookups, failures) = (lossy_lookups + 1, failures + usize::from(!is_right));
            }
        }
    }
    assert!(1000 * failures <= lossy_lookups, "{failures} of {lossy_lookups} under loss");
    println!("{failures} of {lossy_lookups} lookups under loss went wrong");
    assert!(backups > 10 * simulation_seeds().count(), "too few outages to prove anything");
}
