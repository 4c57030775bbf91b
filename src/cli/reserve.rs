//! `unloop reserve`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::json;

use super::output;
use crate::ops::addresses::reservation::{Method, Reservation, ServiceName};
use crate::ops::discovery::{Cluster, Site, listed};
use crate::ops::host::Root;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// An address to reserve [default: the cluster's DNS addresses]
    #[arg(long, value_delimiter = ',')]
    ip: Vec<IpAddr>,
    /// The Service that may have it [default: the cluster's DNS Service]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    service: Option<ServiceName>,
    /// How to reserve it [default: policy, if there is a cluster that supports one]
    #[arg(long)]
    method: Option<Method>,
    /// Apply the manifest instead of printing it
    #[arg(long)]
    apply: bool,
    /// The cluster [default: kubectl's, or else the one that the host's distribution keeps]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Read the host's files under this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print JSON instead of YAML or text
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let site = Site::survey(Root::new(arguments.root.as_deref())?, arguments.kubeconfig.as_deref());
    let cluster = match site.cluster() {
        Err(reason) if arguments.apply || arguments.kubeconfig.is_some() => {
            return Err(reason.into());
        }
        cluster => cluster,
    };
    let reservation = reservation(&arguments, &site)?;
    let method = match (arguments.method, &cluster) {
        (Some(method), _) => method,
        (None, Ok(cluster)) => Method::best_for(cluster)?,
        (None, Err(reason)) => {
            output::print_stderr(format!(
                "note: this is the placeholder Service, for want of a cluster ({reason})"
            ));
            Method::Placeholder
        }
    };
    let conflicts = cluster.as_ref().map_or(Ok(Vec::new()), |it| reservation.conflicts(it))?;

    match cluster {
        Ok(cluster) if arguments.apply => {
            match method {
                // A policy is safe despite a conflict: it protects the address once it is free.
                Method::Policy => reservation.apply_policy(cluster)?,
                Method::Placeholder if conflicts.is_empty() => {
                    reservation.apply_placeholder(cluster)?
                }
                Method::Placeholder => anyhow::bail!(conflicts.join("\n")),
            }
            print_applied(&reservation, method, cluster, arguments.json)?;
        }
        _ => print_manifest(&reservation, method, arguments.json)?,
    }
    ensure!(conflicts.is_empty(), conflicts.join("\n"));
    Ok(ExitCode::SUCCESS)
}

fn reservation(arguments: &Arguments, site: &Site) -> anyhow::Result<Reservation> {
    let mut addresses = Vec::new();
    for address in arguments.ip.iter().map(IpAddr::to_canonical) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        addresses = site.dns_addresses().context("cannot tell the DNS address, so give --ip")?;
    }
    if let Ok(cluster) = site.cluster()
        && let Ok(ranges) = cluster.service_ranges()
    {
        for address in &addresses {
            ensure!(
                ranges.iter().any(|range| range.net.contains(address)),
                "no Service can have {address}: it is outside the service range {} of {}",
                listed(ranges),
                cluster.api.server()
            );
        }
    }
    let owner = match &arguments.service {
        Some(named) => named.clone(),
        None => ServiceName::of_cluster_dns(site, &addresses)?,
    };
    Ok(Reservation { addresses, owner })
}

fn print_manifest(reservation: &Reservation, method: Method, as_json: bool) -> anyhow::Result<()> {
    let (objects, afterwards) = match method {
        Method::Policy => (vec![reservation.policy(), reservation.binding()], ""),
        Method::Placeholder => (
            vec![reservation.placeholder()?],
            "# k3s cannot adopt a Service, so once it runs, write that file again.\n",
        ),
    };
    if as_json {
        return output::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    }
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    output::print(format_args!(
        "# Reserves {} for {}.\n\
         # k3s applies its manifests in order of name: save this as 00-unloop-reserve.yaml.\n\
         {afterwards}{}",
        listed(&reservation.addresses),
        reservation.owner,
        documents?.join("---\n"),
    ))
}

fn print_applied(
    Reservation { addresses, owner }: &Reservation,
    method: Method,
    cluster: &Cluster,
    as_json: bool,
) -> anyhow::Result<()> {
    let server = cluster.api.server();
    if as_json {
        let service = owner.to_string();
        let applied =
            json!({"server": server, "method": method, "ips": addresses, "service": service});
        return output::print_json(&applied);
    }
    let addresses = listed(addresses);
    output::print(match method {
        Method::Policy => format!("{server} now gives {addresses} to no Service but {owner}\n"),
        Method::Placeholder => format!("Service {owner} holds {addresses} at {server}\n"),
    })
}
