//! The numeric codes of the protocol and their mnemonics.

use std::fmt;
use std::str::FromStr;

/// A word that is neither a known mnemonic nor the numeric form of RFC 3597.
#[derive(Debug, thiserror::Error)]
#[error("unknown {kind} {text:?}")]
pub struct UnknownCode {
    kind: &'static str,
    text: String,
}

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $prefix:literal, { $($word:ident = $value:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u16);

        impl $name {
            $(pub const $word: Self = Self($value);)*
            const KNOWN: &[(Self, &str)] = &[$((Self::$word, stringify!($word))),*];

            pub fn mnemonic(self) -> Option<&'static str> {
                Self::KNOWN.iter().find(|(code, _)| *code == self).map(|(_, word)| *word)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.mnemonic() {
                    Some(word) => f.write_str(word),
                    None => write!(f, "{}{}", $prefix, self.0),
                }
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        /// Takes a mnemonic or the numeric form, in any letter case.
        impl FromStr for $name {
            type Err = UnknownCode;

            fn from_str(text: &str) -> Result<Self, UnknownCode> {
                let upper = text.to_ascii_uppercase();
                let known = Self::KNOWN.iter().find(|(_, word)| *word == upper).map(|(code, _)| *code);
                known
                    .or_else(|| upper.strip_prefix($prefix)?.parse().ok().map(Self))
                    .ok_or_else(|| UnknownCode { kind: $kind, text: text.to_owned() })
            }
        }
    };
}

codes! {
    RecordType, "record type", "TYPE", {
        A = 1, NS = 2, CNAME = 5, SOA = 6, NULL = 10, PTR = 12, HINFO = 13, MX = 15, TXT = 16,
        RP = 17, AFSDB = 18, SIG = 24, KEY = 25, AAAA = 28, LOC = 29, SRV = 33, NAPTR = 35,
        KX = 36, CERT = 37, DNAME = 39, OPT = 41, APL = 42, DS = 43, SSHFP = 44, IPSECKEY = 45,
        RRSIG = 46, NSEC = 47, DNSKEY = 48, DHCID = 49, NSEC3 = 50, NSEC3PARAM = 51, TLSA = 52,
        SMIMEA = 53, HIP = 55, CDS = 59, CDNSKEY = 60, OPENPGPKEY = 61, CSYNC = 62, ZONEMD = 63,
        SVCB = 64, HTTPS = 65, SPF = 99, EUI48 = 108, EUI64 = 109, TKEY = 249, TSIG = 250,
        IXFR = 251, AXFR = 252, ANY = 255, URI = 256, CAA = 257,
        MD = 3, MF = 4, MB = 7, MG = 8, MR = 9, MINFO = 14, X25 = 19, ISDN = 20, RT = 21, PX = 26,
        GPOS = 27, NXT = 30, EID = 31, NIMLOC = 32, ATMA = 34, NINFO = 56, RKEY = 57, TALINK = 58,
        UINFO = 100, UID = 101, GID = 102, UNSPEC = 103, NID = 104, L32 = 105, L64 = 106, LP = 107,
        NXNAME = 128, MAILB = 253, MAILA = 254, AVC = 258, AMTRELAY = 260, RESINFO = 261,
        TA = 32768, DLV = 32769,
    }
}

impl RecordType {
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::AXFR | Self::IXFR)
    }
}

codes! {
    Class, "class", "CLASS", { IN = 1, CS = 2, CH = 3, HS = 4, NONE = 254, ANY = 255 }
}

codes! {
    /// A reply code, including the upper bits that EDNS carries.
    Rcode, "reply code", "RCODE", {
        NOERROR = 0, FORMERR = 1, SERVFAIL = 2, NXDOMAIN = 3, NOTIMP = 4, REFUSED = 5,
        YXDOMAIN = 6, YXRRSET = 7, NXRRSET = 8, NOTAUTH = 9, NOTZONE = 10, BADVERS = 16,
        BADKEY = 17, BADTIME = 18, BADMODE = 19, BADNAME = 20, BADALG = 21, BADTRUNC = 22,
        BADCOOKIE = 23, DSOTYPENI = 11, NOTIMPL = 4, BADSIG = 16,
    }
}
