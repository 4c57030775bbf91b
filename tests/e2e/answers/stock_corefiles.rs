//! Corefiles in the shapes that Kubernetes distributions ship: those in `tests/corefiles`, and any
//! others that the caller supplies.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::{env, fs};

use super::*;

/// Names a folder of `*.Corefile` files. A relative path starts at the repository's root.
const FOLDER_VARIABLE: &str = "UNLOOP_TEST_COREFILES";

/// The text of each `NAME.Corefile` in a folder, by name. There must be at least one.
fn corefiles_in(folder: &Path) -> BTreeMap<String, String> {
    let shown = folder.display();
    let entries =
        fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot read {shown}: {error}"));
    let named = entries.map(|entry| entry.unwrap().path()).filter_map(|path| {
        let name = path.file_name()?.to_str()?.strip_suffix(".Corefile")?.to_owned();
        Some((name, fs::read_to_string(path).unwrap()))
    });
    let corefiles: BTreeMap<_, _> = named.collect();
    assert!(!corefiles.is_empty(), "{shown} holds no *.Corefile");
    corefiles
}

fn needs_a_cluster(corefile: &str) -> bool {
    corefile.split_whitespace().any(|word| word == "kubernetes" || word.starts_with("k8s://"))
}

pub fn is_compiled_in(corefile: &str) -> bool {
    cfg!(feature = "kubernetes") || !needs_a_cluster(corefile)
}

#[test]
fn all_pass_check_as_they_are() {
    for (name, text) in corefiles_in(&repository_path("tests/corefiles")) {
        if is_compiled_in(&text) {
            assert_passes_check(&name, &text);
        }
    }
}

#[test]
fn a_node_local_cache_sends_each_zone_to_its_own_upstream() {
    serve_and_check("node-local-dns", &stock_corefile("node-local-dns"));
}

#[test]
fn a_node_resolver_answers_its_own_names_and_forwards_the_rest() {
    let (daemon, _upstreams) = serve_and_check("node-resolver", &stock_corefile("node-resolver"));
    assert_eq!(daemon.lookup("alive.node.test").additionals.len(), 2);
    assert_eq!(daemon.lookup("www.example.com.vms.test").response_code, NXDomain);
    assert_eq!(daemon.lookup("vm-1.vms.test").ips(), [block_answer(1)]);
    assert_eq!(daemon.lookup("shop.ingress.test").ips(), ["192.0.2.80"]);
    let no_data = daemon.ask(&query("shop.ingress.test", AAAA));
    assert_eq!((no_data.response_code, no_data.answers.len()), (NoError, 0));
    assert_eq!(daemon.lookup("control-1.test").ips(), ["192.0.2.21"]);
    assert_eq!(
        daemon.ask(&query("a.test", A).with_option(NSID, b"")).option(NSID).unwrap(),
        b"node-7"
    );
}

#[test]
#[ignore = "needs root, and a folder of Corefiles in UNLOOP_TEST_COREFILES"]
fn other_corefiles_pass_check_and_serve_unless_they_need_a_cluster() {
    // In a namespace, because an unknown Corefile may name an address that `Relocated` misses.
    in_namespace(|| {
        let folder = env::var_os(FOLDER_VARIABLE)
            .unwrap_or_else(|| panic!("set {FOLDER_VARIABLE} to a folder of *.Corefile files"));
        for (name, text) in corefiles_in(Path::new(&folder)) {
            if is_compiled_in(&text) {
                assert_passes_check(&name, &text);
            }
            if !needs_a_cluster(&text) {
                serve_and_check(&name, &text);
            }
        }
    });
}

fn assert_passes_check(name: &str, corefile: &str) {
    let checked = check(corefile);
    assert_eq!(checked.code, 0, "{name}:\n{}", checked.output());
}

/// A block of a relocated Corefile.
#[derive(Default)]
struct Block {
    zones: Vec<String>,
    addresses: Vec<Ipv4Addr>,
    upstream: Option<Upstream>,
    force_tcp: bool,
}

/// A Corefile in which every address that is listened on or forwarded to is a test's own.
#[derive(Default)]
struct Relocated {
    text: String,
    blocks: Vec<Block>,
    /// The replacement for each address that `bind` named.
    binds: BTreeMap<String, Ipv4Addr>,
    /// The one address of each of `health`, `ready` and `prometheus`.
    endpoints: BTreeMap<String, SocketAddr>,
}

impl Relocated {
    fn new(original: &str) -> Self {
        let mut relocated = Self::default();
        let mut depth = 0;
        for line in original.lines() {
            let mut words: Vec<_> = line.split('#').next().unwrap().split_whitespace().collect();
            let opens = words.pop_if(|last| *last == "{").is_some();
            let line = match (depth, &words[..]) {
                (_, []) => continue,
                (0, keys) => relocated.open_block(keys),
                (1, ["}"]) => relocated.close_block(),
                _ => relocated.directive(&words),
            };
            relocated.text += &format!("{line}{}\n", if opens { " {" } else { "" });
            depth += i32::from(opens) - i32::from(words == ["}"]);
        }
        relocated
    }

    fn open_block(&mut self, keys: &[&str]) -> String {
        let zones: Vec<_> =
            keys.iter().map(|key| key.split(':').next().unwrap().to_owned()).collect();
        let line = zones.iter().map(|zone| format!("{zone}:@port ")).collect();
        self.blocks.push(Block { zones, ..Block::default() });
        line
    }

    fn close_block(&mut self) -> String {
        if self.blocks.last().unwrap().addresses.is_empty() {
            return self.directive(&["bind", "0.0.0.0"]) + "\n}";
        }
        "}".into()
    }

    fn directive(&mut self, words: &[&str]) -> String {
        let answer = block_answer(self.blocks.len() - 1);
        let block = self.blocks.last_mut().unwrap();
        match *words {
            ["bind", ref addresses @ ..] => {
                for &address in addresses {
                    let fresh = Ipv4Addr::new(127, 0, 0, 1 + self.binds.len() as u8);
                    block.addresses.push(*self.binds.entry(address.into()).or_insert(fresh));
                }
                block
                    .addresses
                    .iter()
                    .fold("bind".into(), |line, address| format!("{line} {address}"))
            }
            ["forward", from, ..] => {
                format!("forward {from} {}", block.upstream.insert(Upstream::answering(&answer)))
            }
            [name @ ("health" | "ready" | "prometheus"), ..] => {
                format!("{name} {}", self.endpoints.entry(name.into()).or_insert_with(free_address))
            }
            ["import", ..] => panic!("an import could name any address"),
            _ => {
                block.force_tcp |= words == ["force_tcp"];
                words.join(" ")
            }
        }
    }
}

/// What the upstream of a block answers, so that a reply shows which block made it.
fn block_answer(index: usize) -> String {
    format!("198.51.100.{index}")
}

/// Runs a relocated Corefile, and checks that each block forwards on each of its addresses and that
/// the HTTP endpoints reply. The upstreams run for as long as the second value is kept.
fn serve_and_check(name: &str, corefile: &str) -> (Daemon, Relocated) {
    let relocated = Relocated::new(corefile);
    let daemon = Daemon::corefile(&relocated.text).start();
    for (index, block) in relocated.blocks.iter().enumerate() {
        let Some(upstream) = &block.upstream else { continue };
        for zone in &block.zones {
            let asked = format!("app.{zone}").trim_end_matches('.').to_owned();
            for &address in &block.addresses {
                let reply = Client::udp((address, daemon.address.port()).into()).lookup(&asked);
                assert_eq!(reply.ips(), [block_answer(index)], "{name}: {asked} on {address}");
            }
            let over_tcp = upstream.queries_for(&asked)[0].protocol == Protocol::Tcp;
            assert_eq!(over_tcp, block.force_tcp, "{name}: {asked}");
        }
    }
    for (directive, &address) in &relocated.endpoints {
        let path = if directive == "prometheus" { "metrics" } else { directive };
        assert_eq!(http_get(address, &format!("/{path}")).unwrap().status, 200, "{name}");
    }
    (daemon, relocated)
}
