//! CoreDNS's ConfigMap was edited, and k3s will put its own back.

use diffy::{Hunk, Line};

use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::{Fact, Unavailable, listed};
use crate::ops::doctor::cluster_corefile::{self, CUSTOM};
use crate::ops::doctor::{Facts, Notes, Severity, fixes};
use crate::ops::host::Distribution::{K3s, Kubeadm, MicroK8s, Rke2};
use crate::ops::host::yaml;

/// How many changed lines are quoted.
const SHOWN: usize = 4;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let (root, node) = (&facts.site.root, facts.site.node()?);
    let manifest = node.data_dir.join("server/manifests/coredns.yaml");
    let is_skipped = root.exists(manifest.with_extension("yaml.skip"));
    match node.distribution {
        K3s if node.deploys_coredns() && !is_skipped => {}
        K3s | Rke2 | MicroK8s | Kubeadm => return Ok(()),
    }
    let cluster = facts.site.cluster()?;
    let documents = yaml::documents(root, &manifest)?;
    let stock = documents.iter().find_map(|object| object["data"]["Corefile"].as_str());
    let stock = stock.ok_or_else(|| {
        Unavailable::new(format!(
            "there is no Corefile in {}, which servers have",
            manifest.display()
        ))
    })?;
    let (stock, live) = (statements(stock), statements(&cluster_corefile::text(cluster)?.1));
    if stock == live {
        return Ok(());
    }

    let (mut added, mut removed) = (Vec::new(), Vec::new());
    for line in diffy::create_patch(&stock, &live).hunks().iter().flat_map(Hunk::lines) {
        match line {
            Line::Insert(text) => added.push(text.trim_end().to_owned()),
            Line::Delete(text) => removed.push(text.trim_end().to_owned()),
            Line::Context(_) => {}
        }
    }
    let mut changes = Vec::new();
    for (verb, lines) in [("adds", &added), ("lacks", &removed)] {
        if !lines.is_empty() {
            let shown = listed(lines.iter().take(SHOWN).map(|line| format!("`{line}`")));
            let more = if lines.len() > SHOWN { " and more" } else { "" };
            changes.push(format!("{verb} {shown}{more}"));
        }
    }
    let message = format!(
        "the Corefile in ConfigMap {SYSTEM_NAMESPACE}/coredns {}. k3s will undo that when it next \
         starts, by applying {}",
        changes.join(", and "),
        manifest.display()
    );
    // coredns-custom cannot replace the stock `forward`, so that edit needs the override.
    let replaces_forward = removed.iter().any(|line| line.starts_with("forward . "));
    let upstreams = added.iter().find_map(|line| line.strip_prefix("forward . "));
    let fix = match upstreams.filter(|_| replaces_forward) {
        Some(upstreams) => {
            let fix = fixes::set_upstreams(facts, upstreams.split(' ').filter(|&word| word != "{"));
            // The restart puts the stock Corefile back, which leads to the override.
            let restart = fixes::restart(node);
            if fix.contains(&restart) { fix } else { fixes::then(&fix, &restart) }
        }
        None => format!(
            "{} create configmap {CUSTOM} --from-file=FILE && {}{}",
            cluster.kubectl(SYSTEM_NAMESPACE),
            fixes::restart(node),
            fixes::comment("server blocks go in a *.server file, directives in *.override")
        ),
    };
    notes.add(Severity::Warning, message, fix);
    Ok(())
}

/// A Corefile's non-empty lines, without comments and with spacing normalised.
fn statements(corefile: &str) -> String {
    let drop_unused = |line: &str| {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        words.collect::<Vec<_>>().join(" ")
    };
    corefile
        .lines()
        .map(drop_unused)
        .filter(|line| !line.is_empty())
        .map(|line| line + "\n")
        .collect()
}
