//! The errors for directives that unloop lacks, each with what to do instead.

use super::directive_names;
use super::directives::UNSUPPORTED;
use crate::corefile::{Block, Corefile, Diagnostic, Directive, Token};
use crate::dns::wire::Name;

/// The wrong file may have a fault on each of a million lines.
const MAX_REPORTED: usize = 100;
/// A CIDR may give a block hundreds of zones.
const MAX_ZONES_SHOWN: usize = 3;
const EXAMPLE_ADDRESS: &str = "127.0.0.1:1053";

/// The directives that make CoreDNS a zone's authoritative server.
const AUTHORITATIVE: [&str; 10] = [
    "azure",
    "clouddns",
    "dnssec",
    "etcd",
    "nomad",
    "route53",
    "secondary",
    "sign",
    "transfer",
    "tsig",
];

/// An error for each directive that is not supported, or not known at all.
pub fn missing_directives(corefile: &Corefile) -> impl Iterator<Item = Diagnostic> {
    let blocks = corefile.blocks.iter();
    let all = blocks.flat_map(|block| block.directives.iter().filter_map(|it| missing(it, block)));
    all.take(MAX_REPORTED)
}

fn missing(directive: &Directive, block: &Block) -> Option<Diagnostic> {
    let word = directive.name.as_str();
    let help = match word {
        _ if directive_names().any(|name| name == word) => return None,
        "proxy" => {
            let words: Vec<_> = directive.args.iter().map(Token::as_str).collect();
            let arguments = if words.is_empty() { "FROM TO...".into() } else { words.join(" ") };
            format!("`forward` has replaced it, in CoreDNS too: write `forward {arguments}`")
        }
        "grpc" => "use `forward`, which can encrypt with tls://, https:// or quic://".into(),
        _ if AUTHORITATIVE.contains(&word) => how_to_forward(directive, block),
        _ if UNSUPPORTED.contains(&word) => {
            "remove it, or keep CoreDNS for it and run unloop beside that".into()
        }
        _ => return Some(directive.name.unknown("directive", &Vec::from_iter(directive_names()))),
    };
    Some(directive.error(format!("`{word}` is not supported by unloop")).help(help))
}

fn how_to_forward(directive: &Directive, block: &Block) -> String {
    let mut zones: Vec<Name> = block.keys.iter().map(|key| key.zone.clone()).collect();
    zones.dedup();
    // A block for all names should send on only the zone in question.
    if zones.iter().any(|zone| zone.as_ref().is_root()) {
        zones = named_zones(directive).unwrap_or(zones);
    }
    let shown = zones.iter().take(MAX_ZONES_SHOWN);
    let lines: Vec<_> = shown.map(|zone| format!("`forward {zone} {EXAMPLE_ADDRESS}`")).collect();
    let more = if zones.len() > MAX_ZONES_SHOWN { " and so on" } else { "" };
    format!(
        "serve the zone from a CoreDNS, say at {EXAMPLE_ADDRESS}, and replace the directives that \
         answer for it here with {}{more}, above any other `forward`",
        lines.join(" and ")
    )
}

/// The zones that a directive's arguments name, if they name any.
fn named_zones(directive: &Directive) -> Option<Vec<Name>> {
    let part =
        |word: &Token, position| Some(vec![word.text.split(':').nth(position)?.parse().ok()?]);
    let zones = directive.args.iter().enumerate().filter_map(|(position, word)| {
        match directive.name.as_str() {
            "route53" | "clouddns" => part(word, 0),
            "azure" => part(word, 1),
            // Its first argument is a file.
            "sign" if position == 0 => None,
            _ => word.zones().ok(),
        }
    });
    Some(Vec::from_iter(zones.flatten())).filter(|zones| !zones.is_empty())
}
