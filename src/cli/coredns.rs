//! Running the daemon with CoreDNS's flags and no command, so that it can replace CoreDNS's image.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use super::output::print;
use super::serve::{self, DNS_PORT, DaemonArgs};
use super::{StateArgs, node_cache};
use crate::config::directive_names;
use crate::server::{self, Origin, PortSharing, ServeOptions};
use crate::support::log;

const FLAGS: [&str; 8] =
    ["conf", "dns.port", "localip", "log-format", "p", "pidfile", "plugins", "quiet"];

/// Run a Corefile, with CoreDNS's flags. Each may have one dash or two.
#[derive(Parser)]
#[command(name = "unloop", args_override_self = true)]
struct Arguments {
    /// The Corefile, or `stdin` [default: ./Corefile, else the built-in configuration]
    #[arg(long, value_name = "FILE")]
    conf: Option<OsString>,
    /// The port of blocks that name none
    #[arg(long = "dns.port", alias = "p", default_value_t = DNS_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Write the process ID to this file
    #[arg(long, value_name = "FILE")]
    pidfile: Option<PathBuf>,
    /// Leave out the start-up banner
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    quiet: Option<bool>,
    /// Print the version
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    version: Option<bool>,
    /// List the directives
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    plugins: Option<bool>,
    #[arg(hide = true)]
    extra: Vec<OsString>,
    #[command(flatten)]
    daemon: DaemonArgs,
    #[command(flatten)]
    state: StateArgs,
    #[command(flatten)]
    node_cache: node_cache::Arguments,
}

/// Whether these arguments, after the program's name, have CoreDNS's form instead of a command.
pub(super) fn is_coredns_style(arguments: &[OsString]) -> bool {
    let Some((first, rest)) = arguments.split_first() else { return true };
    let word = first.to_string_lossy();
    let (flag, has_value) = word.split_once('=').map_or((&*word, false), |(flag, _)| (flag, true));
    match flag.strip_prefix("--") {
        Some("state-dir" | "override") => {
            rest.get(usize::from(!has_value)..).is_some_and(is_coredns_style)
        }
        Some(name) => FLAGS.contains(&name),
        None => is_go_flag(flag),
    }
}

/// Whether `word` is a flag in Go's style: one dash and a long name, or `-p`.
fn is_go_flag(word: &str) -> bool {
    let name =
        word.strip_prefix('-').filter(|name| name.starts_with(|c: char| c.is_ascii_lowercase()));
    name.is_some_and(|name| name.len() > 1 || name == "p")
}

pub(super) fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let flags = Arguments::parse_from(arguments.into_iter().map(|argument| {
        let dash = if is_go_flag(&argument.to_string_lossy()) { "-" } else { "" };
        OsString::from_iter([dash.into(), argument])
    }));
    log::set_format(flags.daemon.log_format);
    anyhow::ensure!(flags.extra.is_empty(), "extra command line arguments: {:?}", flags.extra);
    if flags.version == Some(true) {
        print(server::version_lines().join("\n") + "\n")?;
    } else if flags.plugins == Some(true) {
        let mut names: Vec<_> = directive_names().collect();
        names.sort_unstable();
        print(names.join("\n") + "\n")?;
    } else {
        let named = flags.conf.filter(|path| !path.is_empty()).map(PathBuf::from);
        let template = flags.node_cache.template(named.clone(), flags.port);
        let origin = match (template, named.or_else(serve::usual_corefile)) {
            (Some(template), _) => Origin::Template(template.into()),
            (None, Some(path)) => serve::origin(path, flags.port)?,
            (None, None) => server::builtin(&[(Ipv4Addr::LOCALHOST, flags.port).into()], &[], &[])?,
        };
        server::run(ServeOptions {
            origin,
            state: flags.state.for_daemon(),
            workers: flags.daemon.workers,
            replace: flags.daemon.replace,
            cache_file: !flags.daemon.no_cache_file,
            keep_last_good: false,
            cluster: flags.daemon.follow_cluster,
            sharing: PortSharing::Allow,
            pid_file: flags.pidfile,
            quiet: flags.quiet == Some(true),
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_make_a_coredns_call_and_commands_do_not() {
        let is = |line: &str| {
            is_coredns_style(&line.split_whitespace().map(Into::into).collect::<Vec<_>>())
        };
        for line in
            ["", "-conf x", "--conf=x", "-p 53", "-version", "--state-dir d -quiet", "-localip x"]
        {
            assert!(is(line), "{line}");
        }
        for line in
            ["serve --conf x", "--state-dir=d status", "--help", "-h", "--version", "--state-dir"]
        {
            assert!(!is(line), "{line}");
        }
    }
}
