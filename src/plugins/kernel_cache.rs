//! `kernel_cache`: asks for a block's cache hits to be answered in the kernel.

use super::Setup;
use crate::chain::Offload;
use crate::corefile::{Diagnostic, Directive, Token};
use crate::support::netlink::route::{Framing, Link, RouteSocket};

const MAX_NAME: usize = 15;

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    if setup.cache.is_none() {
        return Err(directive.error("`kernel_cache` needs `cache` in the same block"));
    }
    let mut interfaces: Vec<_> = directive.args.iter().map(interface).collect::<Result<_, _>>()?;
    interfaces.sort_unstable();
    if let Ok(links) = RouteSocket::open().and_then(|socket| socket.links()) {
        directive
            .args
            .iter()
            .filter_map(|word| why_unused(word, &links))
            .for_each(|it| setup.warn(it));
    }
    // This is loaded straight after `cache`, so the chain so far is what a hit passes.
    setup.offload = Some(Offload { interfaces, plugins: setup.chain.len() });
    Ok(())
}

fn why_unused(word: &Token, links: &[Link]) -> Option<Diagnostic> {
    let name = &word.text;
    let Some(link) = links.iter().find(|link| link.name == *name) else {
        let missing = word.error(format!("there is no interface `{name}`"));
        return Some(missing.help("it is taken once it appears"));
    };
    let master = links.iter().find(|it| link.master == Some(it.index) && it.kind != "bridge");
    let why = match (link.framing, master) {
        (Framing::Other, _) => "is neither Ethernet nor loopback".to_owned(),
        (_, Some(master)) => format!("belongs to `{}`, which is no bridge", master.name),
        (Framing::Ethernet(_) | Framing::Loopback, None) => return None,
    };
    Some(word.error(format!("`{name}` {why}")).help("the sockets answer its queries"))
}

fn interface(word: &Token) -> Result<String, Diagnostic> {
    let is_address = word.text.parse::<std::net::IpAddr>().is_ok();
    let is_odd = |letter: char| letter.is_whitespace() || "/:*".contains(letter);
    if is_address || !(1..=MAX_NAME).contains(&word.text.len()) || word.text.contains(is_odd) {
        let help = "give whole names, as `ip link` lists them, or none for those of pods and VMs";
        return Err(word
            .error(format!("`{}` is not the name of an interface", word.text))
            .help(help));
    }
    Ok(word.text.clone())
}
