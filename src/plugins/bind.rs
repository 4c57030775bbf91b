//! `bind`: the addresses that a block listens on.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use crate::corefile::{Diagnostic, Directive, Token};

/// The addresses of all of a block's `bind` lines, with port 0. Interfaces that this host lacks are
/// left out, and reported in `missing`.
pub fn addresses(
    directives: &[&Directive],
    missing: &mut Vec<Diagnostic>,
) -> Result<Vec<SocketAddr>, Diagnostic> {
    let mut all = Vec::new();
    for directive in directives {
        let mut excepted = Vec::new();
        for option in &directive.options {
            option.name.choice("option", &[("except", ())])?;
            for token in option.arguments(1.., "ADDRESS|INTERFACE...")? {
                excepted.extend(expand(token, missing)?.iter().map(SocketAddr::ip));
            }
        }
        for token in directive.arguments(1.., "ADDRESS|INTERFACE...")? {
            for address in expand(token, missing)? {
                if !excepted.contains(&address.ip()) && !all.contains(&address) {
                    all.push(address);
                }
            }
        }
    }
    match directives.first() {
        Some(first) if all.is_empty() && missing.is_empty() => {
            Err(first.error("`except` leaves no address to listen on"))
        }
        _ => Ok(all),
    }
}

fn expand(token: &Token, missing: &mut Vec<Diagnostic>) -> Result<Vec<SocketAddr>, Diagnostic> {
    let text = token.as_str();
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok(vec![(ip.to_canonical(), 0).into()]);
    }
    if text.parse::<SocketAddr>().is_ok() {
        let help = "the port belongs in the block's key, as in .:1053";
        return Err(token.error(format!("`{text}` has a port")).help(help));
    }
    let (only, interface) =
        match text.split_once('%').map(|(ip, zone)| (ip.parse::<IpAddr>(), zone)) {
            Some((Ok(ip), zone)) => (Some(ip), zone),
            _ => (None, text),
        };
    let interfaces = if_addrs::get_if_addrs()
        .map_err(|error| token.error(format!("cannot list the network interfaces: {error}")))?;
    let named = interfaces.iter().filter(|found| {
        let is_named =
            found.name == interface || only.is_some() && found.index == interface.parse().ok();
        is_named && only.is_none_or(|ip| ip == found.ip())
    });
    let addresses: Vec<_> = named
        .map(|found| match found.ip() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, 0, 0, found.index.unwrap_or(0)).into()
            }
            ip => SocketAddr::new(ip, 0),
        })
        .collect();
    if addresses.is_empty() {
        let mut names: Vec<_> = interfaces.iter().map(|found| found.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let message = format!("`{text}` is neither an IP address nor an interface that has one");
        missing.push(token.error(message).suggest(text, &names));
    }
    Ok(addresses)
}
