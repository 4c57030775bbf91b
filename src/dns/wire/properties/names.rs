//! Names: their text form, wire form and zone membership.

use std::net::IpAddr;

use hickory_proto::rr::Name as HickoryName;
use hickory_proto::serialize::binary::BinEncodable;
use ipnet::IpNet;
use proptest::collection::vec;
use proptest::prelude::*;

use super::{generate, seeded};
use crate::dns::from_hickory;
use crate::dns::wire::Name;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_wire_form_is_hickorys_in_lower_case(name in generate::name()) {
        let ours = from_hickory(&name);
        prop_assert_eq!(ours.as_ref().wire(), name.to_lowercase().to_bytes().unwrap());
        prop_assert_eq!(ours.as_ref().labels().count(), name.iter().count());
    }

    #[test]
    fn the_length_limits_are_hickorys(lengths in vec(59..=64usize, 3..=4), last in 0..12usize) {
        let labels = lengths.iter().chain([&last]).map(|&length| vec![b'x'; length]);
        prop_assert_eq!(
            Name::from_labels(labels.clone()).is_ok(),
            HickoryName::from_labels(labels).is_ok()
        );
    }

    #[test]
    fn text_is_one_printable_word_that_reads_back(name in generate::name()) {
        let name = from_hickory(&name);
        let text = name.to_string();
        prop_assert!(text.bytes().all(|byte| byte.is_ascii_graphic()), "{text:?}");
        prop_assert_eq!(text.parse(), Ok(name));
    }

    #[test]
    fn any_text_is_refused_or_has_a_stable_meaning(text in r"[a-cA.\\0-9é +]{0,12}") {
        if let Ok(name) = text.parse::<Name>() {
            prop_assert_eq!(name.to_string().parse(), Ok(name));
        }
    }

    #[test]
    fn zones_hold_the_same_names_as_hickorys(
        name in generate::name(),
        other in generate::name(),
        depth in 0..4usize,
    ) {
        let ours = from_hickory(&name);
        for zone in [name.trim_to(depth), other.trim_to(depth), other] {
            let our_zone = from_hickory(&zone);
            prop_assert_eq!(ours.as_ref().is_within(our_zone.as_ref()), zone.zone_of(&name));
        }
    }

    #[test]
    fn a_reverse_name_gives_back_its_address(address: IpAddr) {
        prop_assert_eq!(from_hickory(&address.into()).as_ref().reverse_address(), Some(address));
    }

    #[test]
    fn reverse_zones_cover_their_network_exactly(address: IpAddr, prefix: u8, bit: u8) {
        let (width, other): (u8, IpAddr) = match address {
            IpAddr::V4(v4) => (32, (v4.to_bits() ^ 1 << (bit % 32)).to_be_bytes().into()),
            IpAddr::V6(v6) => (128, (v6.to_bits() ^ 1 << (bit % 128)).to_be_bytes().into()),
        };
        let network = IpNet::new(address, prefix % (width + 1)).unwrap();
        let name = from_hickory(&other.into());
        let zones = Name::reverse_zones(network);
        let holders = zones.iter().filter(|zone| name.as_ref().is_within(Name::as_ref(zone)));
        prop_assert_eq!(holders.count(), usize::from(network.contains(&other)));
    }
}
