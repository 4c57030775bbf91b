//! What the first release (commit 3e215ff) left on a host. Each file in `first_release/` holds a
//! tree before and after its `install TARGET --take-over`, with a line of text for the program.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::tree::Tree;
use super::*;
use crate::support::repository_text;

const TARGETS: [&str; 3] = ["systemd", "k3s", "microk8s"];

fn tree(target: &str, state: &str) -> Tree {
    let text = repository_text(&format!("tests/e2e/install/first_release/{target}.json"));
    let fixture: Value = serde_json::from_str(&text).unwrap();
    let files = fixture[state].as_object().unwrap().iter();
    files.fold(Tree::empty(), |tree, (path, file)| match file["link"].as_str() {
        Some(target) => tree.with_link(path, target),
        None => tree.with(path, file.as_str().unwrap()),
    })
}

fn contents(tree: &Tree) -> BTreeMap<PathBuf, String> {
    let relative = |path: PathBuf| path.strip_prefix(tree.path("/")).unwrap().to_owned();
    tree.snapshot().into_iter().map(|(path, state)| (relative(path), state)).collect()
}

#[test]
fn it_is_uninstalled_whole_with_or_without_an_upgrade() {
    for (target, is_upgraded) in TARGETS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let host = tree(target, "installed");
        if is_upgraded {
            let upgrade = host.run(&format!("install {target}")).success();
            assert!(!upgrade.stdout.contains("edited"), "{}", upgrade.stdout);
            host.run(&format!("install {target}")).success().says("No file needs to change");
        }
        host.run(&format!("uninstall {target}")).success();
        assert_eq!(contents(&host), contents(&tree(target, "before")), "{target} {is_upgraded}");
    }
}

#[test]
fn an_upgrade_keeps_the_options_and_brings_the_new_defaults() {
    let [plain, k3s, microk8s] = TARGETS.map(|target| {
        let host = tree(target, "installed");
        host.run(&format!("install {target}")).success();
        assert_eq!(host.lines(HOST_RESOLV_CONF)[0], "nameserver 169.254.53.53");
        assert!(!host.read(HOST_RESOLV_CONF).contains("trust-ad"));
        host
    });
    assert!(plain.read(COREFILE).contains("bind 169.254.53.53 127.0.0.1\n"));
    assert_eq!(k3s.forwards(), ["10.1.0.2:53", "10.50.0.10"]);
    assert!(k3s.read(COREFILE).contains("\nk.test:53 {"));
    let arguments = "/var/snap/microk8s/current/args/kubelet";
    assert_eq!(microk8s.read(arguments), tree("microk8s", "before").read(arguments));
}

#[test]
fn an_edited_corefile_keeps_its_address_and_is_told_what_it_lacks() {
    let host = tree("systemd", "installed");
    host.write(COREFILE, host.read(COREFILE) + "# Mine.\n");
    host.run("install systemd")
        .success()
        .says("stays as it is")
        .says("import /run/unloop-resolved");
    assert_eq!(host.lines(HOST_RESOLV_CONF)[0], "nameserver 127.0.0.1");
}
