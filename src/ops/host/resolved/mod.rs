//! systemd-resolved: its configuration files, and what it runs with at the moment.

mod files;
mod scopes;

pub use files::Settings;
#[cfg(test)]
pub use scopes::Domain;
pub use scopes::{Scope, scopes, systemctl};

/// What systemd-resolved can do besides plain forwarding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Tls,
    Dnssec,
    MulticastDns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Off,
    /// `opportunistic`, `allow-downgrade` or `resolve`.
    Partial,
    On,
}

impl Feature {
    pub const ALL: [Self; 3] = [Self::Tls, Self::Dnssec, Self::MulticastDns];

    /// Its key in resolved.conf and in a .network file.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tls => "DNSOverTLS",
            Self::Dnssec => "DNSSEC",
            Self::MulticastDns => "MulticastDNS",
        }
    }
}

impl Level {
    pub fn parse(value: &str) -> Self {
        match value.to_ascii_lowercase().as_str() {
            "1" | "yes" | "y" | "true" | "t" | "on" => Self::On,
            "opportunistic" | "allow-downgrade" | "resolve" => Self::Partial,
            _ => Self::Off,
        }
    }
}
