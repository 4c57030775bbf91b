//! `kernel_cache`: asks for a block's cache hits to be answered in the kernel.

use super::Setup;
use crate::chain::Offload;
use crate::corefile::{Diagnostic, Directive, Token};
use crate::support::netlink::route::RouteSocket;

const MAX_NAME: usize = 15;

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    if setup.cache.is_none() {
        return Err(directive.error("`kernel_cache` needs `cache` in the same block"));
    }
    let mut interfaces: Vec<_> = directive.args.iter().map(interface).collect::<Result<_, _>>()?;
    interfaces.sort_unstable();
    if let Ok(links) = RouteSocket::open().and_then(|socket| socket.links()) {
        for word in directive.args.iter().filter(|word| links.iter().all(|it| it.name != word.text))
        {
            let missing = word.error(format!("there is no interface `{}`", word.text));
            setup.warn(missing.help("it is taken once it appears"));
        }
    }
    // This is loaded straight after `cache`, so the chain so far is what a hit passes.
    setup.offload = Some(Offload { interfaces, plugins: setup.chain.len() });
    Ok(())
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
