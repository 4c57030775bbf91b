//! The first label of an endpoint's or a pod's name.

use std::io::Write;
use std::net::IpAddr;

use smallvec::{SmallVec, smallvec};

/// What sets an endpoint's name apart from its Service's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label<'a> {
    /// Nothing: the name is the Service's.
    None,
    Given(&'a str),
    Dashed(IpAddr),
}

impl Label<'_> {
    /// The label in wire format, which is empty if there is no label.
    pub fn wire(self) -> SmallVec<[u8; 64]> {
        let mut wire = smallvec![0];
        match self {
            Self::None => return SmallVec::new(),
            Self::Given(text) => wire.extend_from_slice(text.as_bytes()),
            Self::Dashed(address) => {
                let mut text = std::io::Cursor::new([0; 64]);
                let _ = write!(text, "{address}");
                let text = &text.get_ref()[..text.position() as usize];
                wire.extend(text.iter().map(|&c| if matches!(c, b'.' | b':') { b'-' } else { c }));
                wire.extend(text.ends_with(b":").then_some(b'0'));
            }
        }
        wire[0] = wire.len() as u8 - 1;
        wire
    }
}

/// The address in a label such as `10-0-0-1` or `fd00--1`.
pub fn undash(label: &[u8]) -> Option<IpAddr> {
    let parse = |separator| {
        let restore = |&byte| if byte == b'-' { separator } else { byte };
        str::from_utf8(&label.iter().map(restore).collect::<SmallVec<[u8; 64]>>())
            .ok()?
            .parse()
            .ok()
    };
    let is_plain = label.iter().all(|&byte| byte == b'-' || byte.is_ascii_hexdigit());
    is_plain.then(|| parse(b'.').or_else(|| parse(b':')))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_and_its_label_stand_for_each_other() {
        for (address, label) in
            [("10.0.0.1", "10-0-0-1"), ("fd00::a", "fd00--a"), ("fd00::", "fd00--0")]
        {
            let address = address.parse().unwrap();
            let wire = Label::Dashed(address).wire();
            assert_eq!((usize::from(wire[0]), &wire[1..]), (label.len(), label.as_bytes()));
            assert_eq!(undash(label.as_bytes()), Some(address));
        }
        for label in ["web", "10-0-0", "10-0-0-256", "010-0-0-1", "10.0.0.1", "-"] {
            assert_eq!(undash(label.as_bytes()), None, "{label}");
        }
    }
}
