//! The API server may hand the cluster DNS address to any new Service.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::ops::addresses::reservation::is_reserved;
use crate::ops::discovery::objects::Service;
use crate::ops::discovery::{Fact, Version};
use crate::ops::doctor::{Facts, Notes, Severity, fixes};

/// The first release in which the static band cannot be switched off.
const STATIC_BAND_SINCE: Version = Version { major: 1, minor: 26 };
/// With fewer dynamic addresses left than this, one large Helm chart may reach the static band.
const SAFE_ROOM: u128 = 64;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let (addresses, ranges) = (facts.site.dns_addresses()?, facts.site.service_ranges()?);
    let cluster = notes.if_known(facts.site.cluster());
    let services = cluster.and_then(|cluster| notes.if_known(cluster.services()));
    let held: Vec<_> = services.into_iter().flatten().flat_map(Service::addresses).collect();
    let to_reserve = fixes::addresses_to_reserve(&addresses);
    for address in addresses {
        let Some(range) = ranges.iter().find(|it| it.net.contains(&address)) else { continue };
        let version = cluster.map(|cluster| cluster.version);
        let Some(exposure) = exposure(address, range.net, version, &held) else { continue };
        if cluster.and_then(|it| notes.if_known(is_reserved(it, address))) == Some(true) {
            continue;
        }
        let message = format!(
            "whenever the DNS Service is absent, any new Service may be given its address \
             {address}, from the service range {range}: {exposure}"
        );
        let fix = match cluster.map(|cluster| cluster.kubeconfig.command("unloop reserve")) {
            Some(reserve) => format!("{reserve}{to_reserve} --apply"),
            None => format!("unloop reserve{to_reserve}"),
        };
        notes.add(Severity::Warning, message, fix);
    }
    Ok(())
}

/// Why a new Service may be given `address`, if it may. Kubernetes allocates the "static band"
/// last: the lowest sixteenth of the range, and from 16 to 256 addresses (KEP-3070).
fn exposure(
    address: IpAddr,
    range: IpNet,
    version: Option<Version>,
    held: &[IpAddr],
) -> Option<String> {
    if let Some(version) = version.filter(|&version| version < STATIC_BAND_SINCE) {
        return Some(format!("Kubernetes {version} is not sure to set any address aside"));
    }
    let offset = |address| number(address) - number(range.network());
    let size = offset(range.broadcast()).saturating_add(1);
    if size <= 16 {
        return Some("so small a range has no static band".to_owned());
    }
    let band = (size / 16).clamp(16, 256);
    if offset(address) > band {
        return Some(format!("it lies beyond the static band, the first {band} addresses"));
    }
    let used = held.iter().filter(|&&other| range.contains(&other) && offset(other) > band).count();
    let room = (size - band - 2).saturating_sub(used as u128);
    (room < SAFE_ROOM).then(|| format!("only {room} addresses are left outside the static band"))
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_exposed(address: &str, range: &str, minor: u32, held: &[IpAddr]) -> bool {
        let version = Some(Version { major: 1, minor });
        exposure(address.parse().unwrap(), range.parse().unwrap(), version, held).is_some()
    }

    #[test]
    fn the_static_band_grows_with_the_range() {
        for (last_safe, first_exposed, range) in [
            ("10.0.0.16", "10.0.0.17", "10.0.0.0/24"),
            ("10.0.0.64", "10.0.0.65", "10.0.0.0/22"),
            ("10.0.1.0", "10.0.1.1", "10.0.0.0/12"),
            ("fd00::100", "fd00::101", "fd00::/112"),
            ("::100", "::101", "::/0"),
        ] {
            assert!(!is_exposed(last_safe, range, 34, &[]), "{last_safe}");
            assert!(is_exposed(first_exposed, range, 34, &[]), "{first_exposed}");
        }
    }

    #[test]
    fn the_band_is_no_help_in_a_small_a_full_or_an_old_cluster() {
        assert!(is_exposed("10.0.0.10", "10.0.0.0/28", 34, &[]));
        assert!(is_exposed("10.0.0.10", "10.0.0.0/27", 34, &[]));
        let held: Vec<_> = (17..220).map(|last| IpAddr::from([10, 0, 0, last])).collect();
        assert!(is_exposed("10.0.0.10", "10.0.0.0/24", 34, &held));
        assert!(is_exposed("10.0.0.10", "10.0.0.0/16", 25, &[]));
        assert!(!is_exposed("10.0.0.10", "10.0.0.0/16", 26, &[]));
    }
}
