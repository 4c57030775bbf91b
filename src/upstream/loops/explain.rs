//! The likely cause of a loop, and its fix.

use super::Arrival;
use crate::dns::wire::NameRef;
use crate::upstream::route::verdicts::{Cause, Verdict};
use crate::upstream::server::Upstream;

pub fn cause(upstream: &Upstream, arrival: &Arrival<'_>) -> Cause {
    let (ip, port) = (upstream.endpoint.ip.to_canonical(), upstream.endpoint.port);
    if port == arrival.local.port() && (ip == arrival.local.ip() || ip.is_unspecified()) {
        return Cause::OwnAddress;
    }
    // A resolver sends the query on under an ID of its own. Address translation keeps the ID, and
    // the port too unless it masquerades, which is not done to loopback traffic.
    let is_same_packet = arrival.sent_as.is_some_and(|sent| {
        sent.id == arrival.id && (sent.port == arrival.peer.port() || !ip.is_loopback())
    });
    match (is_same_packet, ip.is_loopback()) {
        (true, _) => Cause::Translation,
        (false, true) => Cause::LocalStub,
        (false, false) => Cause::Forwarder,
    }
}

pub struct Explanation {
    /// The cause as one word, for programs.
    pub id: &'static str,
    pub cause: String,
    /// What to do, in words.
    pub fix: &'static str,
    /// The command that does it, with a placeholder for the address.
    pub command: String,
}

impl Explanation {
    pub fn of(upstream: &Upstream, verdict: &Verdict) -> Self {
        let (id, cause, fix) = match verdict.cause {
            Cause::OwnAddress => (
                "own-address",
                format!("{upstream} is unloop's own address"),
                "name a real resolver instead",
            ),
            Cause::Translation => (
                "translation",
                format!(
                    "address translation leads {upstream} back here, as when it lies in this \
                     cluster's own service range"
                ),
                "name a resolver outside that range",
            ),
            Cause::LocalStub => (
                "local-stub",
                format!("{upstream} is a local stub resolver that uses unloop as its own upstream"),
                "name the servers behind the stub",
            ),
            Cause::Forwarder => (
                "forwarder",
                format!(
                    "{upstream} is another forwarder, or leads to one, that forwards to unloop"
                ),
                "point that forwarder elsewhere, or go round it",
            ),
        };
        Self { id, cause, fix, command: command(verdict.scope.suffix.as_ref()) }
    }
}

/// The zone may have come from the network, so it must pass for neither shell syntax nor a flag.
fn command(zone: NameRef<'_>) -> String {
    let text = zone.to_string();
    let text = text.strip_suffix('.').unwrap_or(&text);
    match shlex::try_quote(text) {
        Ok(quoted) if !zone.is_root() => {
            let joint = if text.starts_with('-') { '=' } else { ' ' };
            format!("unloop override set --zone{joint}{quoted} ADDRESS")
        }
        _ => "unloop override set ADDRESS".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dns::wire::Name;

    #[test]
    fn a_zone_is_one_word_of_the_command() {
        let words =
            |zone: &str| shlex::split(&command(zone.parse::<Name>().unwrap().as_ref())).unwrap();
        assert_eq!(words("."), ["unloop", "override", "set", "ADDRESS"]);
        assert_eq!(words("$x`y`|z.example")[3..], ["--zone", "$x`y`|z.example", "ADDRESS"]);
        assert_eq!(words("--fallback")[3], "--zone=--fallback");
    }
}
