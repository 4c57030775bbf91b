//! `unloop cidr`.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::RangedU64ValueParser;
use ipnet::IpNet;
use serde_json::json;

use super::output;
use crate::ops::addresses::plan::{self, Requirements, Tenant, parse_range};
use crate::ops::discovery::{Cluster, Kubeconfig, overlap};

const MAX_TENANTS: u64 = 65_536;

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
    /// The number of tenants
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_TENANTS))]
    count: usize,
    /// The range to divide up, which may be IPv6 [default: the private IPv4 ranges]
    #[arg(long, value_name = "CIDR", value_parser = parse_range)]
    within: Option<IpNet>,
    /// The prefix length of each pod range [default: 16, or 56 for IPv6]
    #[arg(long, value_name = "BITS")]
    pod_prefix: Option<u8>,
    /// The prefix length of each service range [default: 20, or 112 for IPv6]
    #[arg(long, value_name = "BITS")]
    service_prefix: Option<u8>,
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

fn suggest(wanted: Suggest, as_json: bool) -> anyhow::Result<ExitCode> {
    let Suggest { mut avoid, parent_kubeconfig, count, within, pod_prefix, service_prefix } =
        wanted;
    if let Some(file) = parent_kubeconfig {
        let parent = Cluster::connect(Kubeconfig::File(file));
        let ranges = parent.and_then(|parent| plan::ranges_of_parent(&parent));
        avoid.extend(ranges.context("cannot learn the parent cluster's ranges")?);
    }
    let tenants =
        plan::suggest(&Requirements { count, within, avoid, pod_prefix, service_prefix })?;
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
