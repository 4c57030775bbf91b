//! The Corefiles that Kubernetes distributions ship, read from beside the repository.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use super::*;

/// Each file's text by its name, or `None` where the collection is absent.
fn corefiles() -> Option<BTreeMap<String, String>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corefiles");
    let Ok(entries) = fs::read_dir(&directory) else {
        eprintln!("skipped: there is no {}", directory.display());
        return None;
    };
    let named = entries.map(|entry| entry.unwrap().path()).filter_map(|path| {
        let name = path.file_name()?.to_str()?.strip_suffix(".Corefile")?.to_owned();
        Some((name, fs::read_to_string(path).unwrap()))
    });
    Some(named.collect())
}

fn needs_a_cluster(corefile: &str) -> bool {
    corefile.split_whitespace().any(|word| word == "kubernetes" || word.starts_with("k8s://"))
}

pub fn is_compiled_in(corefile: &str) -> bool {
    cfg!(feature = "kubernetes") || !needs_a_cluster(corefile)
}

#[test]
fn all_pass_check_as_they_are() {
    let Some(corefiles) = corefiles() else { return };
    assert!(corefiles.len() >= 18, "only found {:?}", corefiles.keys());
    let sandbox = Sandbox::new();
    for (name, text) in corefiles.iter().filter(|(_, text)| is_compiled_in(text)) {
        sandbox.write(name, text);
        sandbox.run(&["check", name]).success();
    }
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
    /// The stand-in for each address that `bind` named.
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

#[test]
fn those_without_a_cluster_serve() {
    let Some(corefiles) = corefiles() else { return };
    for (name, text) in corefiles.iter().filter(|(_, text)| !needs_a_cluster(text)) {
        let relocated = Relocated::new(text);
        let daemon = Daemon::corefile(&relocated.text).start();
        for (index, block) in relocated.blocks.iter().enumerate() {
            let Some(upstream) = &block.upstream else { continue };
            for (zone, &address) in
                block.zones.iter().flat_map(|zone| block.addresses.iter().map(move |a| (zone, a)))
            {
                let asked = format!("app.{zone}").trim_end_matches('.').to_owned();
                let reply = Client::udp((address, daemon.address.port()).into()).lookup(&asked);
                assert_eq!(reply.ips(), [block_answer(index)], "{name}: {asked} on {address}");
                let over_tcp = upstream.queries_for(&asked)[0].protocol == Protocol::Tcp;
                assert_eq!(over_tcp, block.force_tcp, "{name}: {asked}");
            }
        }
        for (directive, &address) in &relocated.endpoints {
            let path = if directive == "prometheus" { "metrics" } else { directive };
            assert_eq!(http_get(address, &format!("/{path}")).unwrap().status, 200, "{name}");
        }
        check_own_answers(name, &daemon);
    }
}

fn check_own_answers(corefile: &str, daemon: &Daemon) {
    match corefile {
        "aks-localdns" => {
            assert_eq!(daemon.lookup("health-check.localdns.local").additionals.len(), 2);
            assert_eq!(daemon.lookup("a.b.c.d.internal.cloudapp.net").response_code, NXDomain);
            assert_eq!(daemon.lookup("vm.internal.cloudapp.net").answers.len(), 1);
            assert_eq!(daemon.lookup("vm.reddog.microsoft.com").response_code, NXDomain);
            assert_eq!(
                daemon.ask(&query("a.test", A).with_option(3, b"")).option(3).unwrap(),
                b"localdns"
            );
        }
        "openshift-onprem-node" => {
            assert_eq!(daemon.lookup("console.apps.ocp.example.com").ips(), ["192.0.2.11"]);
            assert_eq!(daemon.lookup("api-int.ocp.example.com").ips(), ["192.0.2.10"]);
            assert!(daemon.ask(&query("api.ocp.example.com", AAAA)).answers.is_empty());
            assert_eq!(daemon.lookup("master-0.ocp.example.com").ips(), ["192.0.2.21"]);
        }
        _ => {}
    }
}
