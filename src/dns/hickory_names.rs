//! Converting between our names and hickory-proto's.

use hickory_proto::rr;

use super::wire::{Name, NameRef};

pub fn to_hickory(name: NameRef<'_>) -> rr::Name {
    rr::Name::from_labels(name.labels()).expect("both kinds of name have the same limits")
}

pub fn from_hickory(name: &rr::Name) -> Name {
    Name::from_labels(name.iter()).expect("both kinds of name have the same limits")
}

#[cfg(test)]
mod tests {
    use hickory_proto::serialize::binary::BinDecodable;

    use super::*;

    #[test]
    fn both_kinds_of_name_have_the_same_limits() {
        let full = [0xff; 63];
        for labels in [vec![&b"a"[..]; 127], vec![&full, &full, &full, &full[2..]], vec![]] {
            let name = Name::from_labels(&labels).unwrap();
            assert_eq!(from_hickory(&to_hickory(name.as_ref())), name);
        }
        let one_byte_too_long = [b"\x02aa".to_vec(), b"\x01a".repeat(126), vec![0]].concat();
        assert!(rr::Name::from_bytes(&one_byte_too_long).is_err());
    }
}
