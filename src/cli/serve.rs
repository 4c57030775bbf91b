//! `unloop serve`.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use ipnet::IpNet;

use super::StateArgs;
use crate::corefile::{self, Corefile};
use crate::server::{self, Origin, PortSharing, ServeOptions};
use crate::support::log;
use crate::upstream::sources::address::{Target, TargetError};
use crate::upstream::sources::override_file::FollowCluster;

pub(super) const DNS_PORT: u16 = 53;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The Corefile to run, or `stdin` [default: cache, and forward to /etc/resolv.conf]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["listen", "allow", "upstream"])]
    conf: Option<PathBuf>,
    /// Where to listen: IP, IP:PORT, or :PORT for every address [default: 127.0.0.1:53]
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Vec<SocketAddr>,
    /// Clients to admit besides private and directly attached networks
    #[arg(long, value_name = "CIDR", value_parser = network, requires = "listen")]
    allow: Vec<IpNet>,
    /// Where to forward, in order, unless the override says otherwise [default: /etc/resolv.conf]
    #[arg(long, value_name = "UPSTREAM", value_parser = upstream)]
    upstream: Vec<String>,
    /// Keep a copy of each Corefile that loads, and start from it if the present one does not
    #[arg(long, requires = "conf")]
    keep_last_good: bool,
    #[command(flatten)]
    daemon: DaemonArgs,
}

/// The flags that both `serve` and CoreDNS's form of call take.
#[derive(clap::Args)]
pub(super) struct DaemonArgs {
    /// How many threads answer queries [default: one for each core that the process may use]
    #[arg(long, env = "UNLOOP_WORKERS", value_name = "N", value_parser = worker_count)]
    pub workers: Option<NonZeroUsize>,
    /// Take over from the daemon that has the same state directory, if one is running
    #[arg(long, env = server::REPLACE_VARIABLE, hide_env = true)]
    pub replace: bool,
    /// How to write the log
    #[arg(long, env = "UNLOOP_LOG_FORMAT", value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: log::Format,
    /// Do not keep stale answers in the state directory across restarts
    #[arg(long)]
    pub no_cache_file: bool,
    /// Follow the ConfigMap kube-system/unloop-override, with this kubeconfig or `in-cluster`
    #[arg(long, env = "UNLOOP_FOLLOW_CLUSTER", value_name = "KUBECONFIG", value_parser = cluster)]
    pub follow_cluster: Option<FollowCluster>,
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> anyhow::Result<ExitCode> {
    log::set_format(arguments.daemon.log_format);
    let origin = match arguments.conf {
        Some(path) => origin(path, DNS_PORT)?,
        None => server::builtin(&arguments.listen, &arguments.upstream, &arguments.allow)?,
    };
    server::run(ServeOptions {
        origin,
        state: state.for_daemon(),
        workers: arguments.daemon.workers,
        replace: arguments.daemon.replace,
        cache_file: !arguments.daemon.no_cache_file,
        keep_last_good: arguments.keep_last_good,
        cluster: arguments.daemon.follow_cluster,
        sharing: PortSharing::Refuse,
        pid_file: None,
        quiet: false,
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The file that CoreDNS runs when none is named, if it is there.
pub(super) fn usual_corefile() -> Option<PathBuf> {
    Some(PathBuf::from("Corefile")).filter(|path| path.exists())
}

/// Where to load the Corefile from. As in CoreDNS, `stdin` means standard input. A pipe can be
/// read only once, so it is parsed here and never reloaded.
pub(super) fn origin(path: PathBuf, default_port: u16) -> anyhow::Result<Origin> {
    let is_pipe =
        (path == Path::new("/dev/stdin") || path.starts_with("/dev/fd")) && !path.is_file();
    let input: Box<dyn Read> = match path.to_str() {
        Some("stdin") => Box::new(std::io::stdin()),
        Some("/dev/stdin" | "/dev/fd/0") if is_pipe => Box::new(std::io::stdin()),
        _ if is_pipe => Box::new(File::open(&path).with_context(|| unreadable(&path))?),
        _ => return Ok(Origin::File { path, default_port }),
    };
    let mut text = Vec::new();
    input.take(corefile::MAX_SIZE + 1).read_to_end(&mut text).with_context(|| unreadable(&path))?;
    let corefile = Corefile::parse(&path, &text, default_port)?;
    Ok(Origin::Fixed { name: path.display().to_string(), corefile })
}

fn unreadable(path: &Path) -> String {
    format!("cannot read the Corefile from {}", path.display())
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_all = || Some((Ipv6Addr::UNSPECIFIED, text.strip_prefix(':')?.parse().ok()?).into());
    let bare = text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, DNS_PORT));
    let address = bare.or_else(|_| text.parse()).ok().or_else(on_all);
    address
        .filter(|address| address.port() != 0)
        .ok_or("write IP, IP:PORT, [IPv6]:PORT or :PORT, with a port from 1 to 65535")
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let single = text.parse().map(|ip: IpAddr| ip.to_canonical().into());
    single.or_else(|_| text.parse()).map_err(|_| "write an address, or a network as 192.0.2.0/24")
}

fn upstream(text: &str) -> Result<String, String> {
    let explain = |TargetError { message, help }| {
        [Some(message), help].into_iter().flatten().collect::<Vec<_>>().join("; ")
    };
    text.parse::<Target>().map(|_| text.to_owned()).map_err(explain)
}

fn cluster(text: &str) -> Result<FollowCluster, &'static str> {
    match text {
        _ if cfg!(not(feature = "kubernetes")) => Err("this build lacks the `kubernetes` feature"),
        "" => Err("name a kubeconfig, or write in-cluster for the pod's service account"),
        "in-cluster" => Ok(FollowCluster::InCluster),
        path => Ok(FollowCluster::Kubeconfig(path.into())),
    }
}

fn worker_count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse()
        .ok()
        .filter(|count: &NonZeroUsize| count.get() <= 1024)
        .ok_or("write a number from 1 to 1024")
}
