//! `unloop cidr`.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use ipnet::IpNet;
use serde_json::json;

use super::output;
use crate::ops::addresses::plan::{self, Requirements, Tenant, parse_range};
use crate::ops::discovery::{Cluster, Kubeconfig, overlap};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Name each pair of ranges that overlap, and exit 1 if there is one
    Check {
        /// IPv4 or IPv6 ranges, or single addresses
        #[arg(required = true, value_name = "CIDR", value_delimiter = ',', value_parser = parse_range)]
        ranges: Vec<IpNet>,
    },
    /// Print free pod and service ranges for tenant clusters, each with its DNS address
    Suggest(Suggest),
}

#[derive(clap::Args)]
struct Suggest {
    /// A range to stay out of
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_range)]
    avoid: Vec<IpNet>,
    /// Stay out of this cluster's service, pod and node ranges
    #[arg(long, value_name = "FILE")]
    parent_kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    wanted: Requirements,
}

pub(super) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    match arguments.command {
        Command::Check { ranges } => check(&ranges, arguments.json),
        Command::Suggest(wanted) => suggest(wanted, arguments.json),
    }
}

fn check(ranges: &[IpNet], as_json: bool) -> anyhow::Result<ExitCode> {
    let pairs = ranges
        .iter()
        .enumerate()
        .flat_map(|(index, &first)| ranges[index + 1..].iter().map(move |&second| (first, second)));
    let pairs: Vec<_> = pairs.filter(|&(first, second)| overlap(first, second)).collect();
    if as_json {
        let pairs =
            pairs.iter().map(|(a, b)| json!({"first": a.to_string(), "second": b.to_string()}));
        output::print_json(&json!({"overlaps": Vec::from_iter(pairs)}))?;
    } else if pairs.is_empty() {
        output::print("no two ranges overlap\n")?;
    } else {
        output::print(String::from_iter(pairs.iter().map(|(a, b)| format!("{a} overlaps {b}\n"))))?;
    }
    Ok(if pairs.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn suggest(arguments: Suggest, as_json: bool) -> anyhow::Result<ExitCode> {
    let Suggest { mut avoid, parent_kubeconfig, wanted } = arguments;
    if let Some(file) = parent_kubeconfig {
        let parent = Cluster::connect(Kubeconfig::File(file));
        let ranges = parent.and_then(|parent| plan::ranges_of_parent(&parent));
        avoid.extend(ranges.context("cannot learn the parent cluster's ranges")?);
    }
    let tenants = plan::suggest(&wanted, &avoid)?;
    if as_json {
        output::print_json(&tenants)?;
    } else {
        output::print(table(&tenants)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn table(tenants: &[Tenant]) -> anyhow::Result<String> {
    let cells = tenants.iter().flat_map(|tenant| [&tenant.pod_cidr, &tenant.service_cidr]);
    let width = cells.map(String::len).max().unwrap_or_default();
    let mut text = format!("{:width$}  {:width$}  DNS\n", "PODS", "SERVICES");
    for Tenant { pod_cidr, service_cidr, dns_ip } in tenants {
        writeln!(text, "{pod_cidr:width$}  {service_cidr:width$}  {dns_ip}")?;
    }
    Ok(text)
}
