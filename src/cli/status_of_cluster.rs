//! `unloop status --cluster`.

use std::fmt::{self, Display};
use std::process::ExitCode;

use anstyle::Style;
use serde::Serialize;

use super::output::{print, print_json};
use super::status::{BAD, GOOD, WARNING, write_table};
use crate::ops::cluster::config_map;
use crate::ops::cluster::nodes::{self, Node};
use crate::ops::discovery::{Api, listed};
use crate::server::status::State;
use crate::support::log::OneLine;
use crate::upstream::sources::override_file::CLUSTER_SOURCE;

const COLUMNS: [&str; 5] = ["NODE", "VERSION", "OVERRIDE", "UPSTREAMS", "LOOPS"];

/// The fields of `--json`.
#[derive(Serialize)]
struct Report {
    /// `None` if the ConfigMap is broken.
    override_digest: Option<String>,
    override_error: Option<String>,
    nodes: Vec<Node>,
}

pub(super) fn run(api: &Api, json: bool) -> anyhow::Result<ExitCode> {
    let parsed = config_map::read(api)?;
    let override_digest = parsed.as_ref().ok().map(|it| it.digest());
    let nodes = nodes::survey(api, override_digest.as_deref())?;
    let with_pods = || nodes.iter().filter(|node| node.pod.is_some());
    anyhow::ensure!(
        with_pods().next().is_some(),
        "no node of {} has a node cache: install the Helm chart. A service that follows the \
         override with --follow-cluster is not listed",
        api.server()
    );
    let is_fine = with_pods().all(|it| it.has_current_override && it.not_intercepted.is_empty());
    let override_error = parsed.err().map(|error| error.to_string());
    let report = Report { override_digest, override_error, nodes };
    if json { print_json(&report) } else { print(&report) }?;
    Ok(if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digest = self.override_digest.as_deref().unwrap_or("broken");
        writeln!(f, "override  {CLUSTER_SOURCE}: {digest}")?;
        write_table(f, COLUMNS, &Vec::from_iter(self.nodes.iter().map(cells)))?;
        if let Some(error) = &self.override_error {
            writeln!(
                f,
                "\n{BAD}error{BAD:#}: nodes keep their last good override: {}",
                OneLine(error)
            )?;
        }
        let mut gap = "\n";
        for node in &self.nodes {
            for warning in warnings(node) {
                let (name, warning) = (OneLine(&node.node), OneLine(warning));
                writeln!(
                    f,
                    "{}{WARNING}warning{WARNING:#}: {name}: {warning}",
                    std::mem::take(&mut gap)
                )?;
            }
        }
        Ok(())
    }
}

fn cells(node: &Node) -> ([String; 5], Style) {
    let (state, colour) = match node {
        Node { pod: None, .. } => ("no pod", Style::new()),
        Node { error: Some(_), .. } => ("unknown", BAD),
        Node { cluster_override_digest: None, .. } => ("not followed", Style::new()),
        Node { has_current_override: true, .. } => ("current", GOOD),
        _ => ("outdated", BAD),
    };
    let own = if node.has_own_override { ", and its own" } else { "" };
    // An upstream of several zones counts once, in its worst state.
    let mut worst = std::collections::BTreeMap::new();
    for upstream in &node.upstreams {
        let known = worst.entry(&upstream.address).or_insert(upstream.state);
        *known = upstream.state.max(*known);
    }
    let words = [(State::Healthy, "healthy"), (State::Down, "down"), (State::Looping, "looping")];
    let counts =
        words.map(|(state, word)| (worst.values().filter(|it| **it == state).count(), word));
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let loops = node.upstreams.iter().filter(|it| it.state == State::Looping);
    let cells = [
        node.node.clone(),
        node.version.clone().unwrap_or_default(),
        format!("{state}{own}"),
        listed(counts.map(|(count, word)| format!("{count} {word}"))),
        listed(loops.map(|it| format!("{} for {}", it.address, it.zone))),
    ];
    (cells.map(|cell| if cell.is_empty() { "-".into() } else { OneLine(cell).to_string() }), colour)
}

fn warnings(node: &Node) -> Vec<String> {
    let pod = node.pod.as_deref().unwrap_or_default();
    let see = format!("`kubectl -n kube-system exec {pod} -- unloop status` says more");
    let mut warnings = Vec::from_iter(node.error.clone());
    if !node.not_intercepted.is_empty() {
        let addresses = listed(&node.not_intercepted);
        warnings.push(format!("queries to {addresses} do not reach unloop; {see}"));
    }
    if node.bypassing_clients > 0 {
        let count = node.bypassing_clients;
        warnings.push(format!("a firewall keeps clients from unloop ({count}); {see}"));
    }
    if node.override_broken {
        warnings.push(format!("it has refused an override; {see}"));
    }
    warnings
}
