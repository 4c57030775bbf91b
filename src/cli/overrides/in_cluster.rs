//! `unloop override --cluster`.

use std::path::Path;
use std::process::ExitCode;

use super::{Action, Arguments, Report, trial, undo, warn_of_problems};
use crate::cli::output;
use crate::corefile::{Diagnostic, Severity};
use crate::dns::lookup::ETC_RESOLV_CONF;
use crate::ops::cluster::config_map::{self, Edit};
use crate::ops::discovery::Api;
use crate::support::state_dir::StateDir;
use crate::upstream::sources::address::Target;
use crate::upstream::sources::override_file::{CLUSTER_SOURCE, Change};

pub fn run(api: &Api, arguments: &Arguments, change: Option<Change>) -> anyhow::Result<ExitCode> {
    let place = format!("{CLUSTER_SOURCE} at {}", api.server());
    refuse_paths(&arguments.action)?;
    let (heading, before, parsed) = match change.map(|it| config_map::apply(api, &it)) {
        None => (place, Vec::new(), config_map::read(api)?),
        Some(Ok(Edit { before, after })) => {
            let what = if before == after { "Nothing to change in" } else { "Updated" };
            (format!("{what} {place}"), before, config_map::parse(&after))
        }
        Some(Err(error)) => {
            output::print_stderr(error.downcast::<Diagnostic>()?.render(Severity::Error));
            anyhow::bail!("{place} was left as it is, because it would not load");
        }
    };
    let parsed = match parsed {
        Ok(parsed) => parsed,
        Err(error) => {
            output::print_stderr(error.render(Severity::Error));
            if arguments.json {
                output::print_json(&Report::new(
                    CLUSTER_SOURCE.into(),
                    &Default::default(),
                    Some(&error),
                ))?;
            }
            anyhow::bail!("{heading} is broken, so each node keeps its last good copy");
        }
    };
    Report::new(CLUSTER_SOURCE.into(), &parsed, None).print(&heading, arguments.json)?;

    if let Action::Set { subject, no_check: false, .. } = &arguments.action {
        let subject = subject.parse()?;
        // A path means a file on each node, not the one here.
        let mut servers = parsed.clone();
        for lines in servers.zones.values_mut().chain([&mut servers.fallback]) {
            lines.retain(|(target, _)| matches!(target, Target::Server(_)));
        }
        let problems =
            trial::problems(&StateDir::for_daemon(None, None), &subject, &servers, None)?;
        let problems = Vec::from_iter(problems.iter().map(|it| format!("from this host, {it}")));
        let mut flags = undo::paths([("--kubeconfig", &arguments.cluster.kubeconfig)]);
        flags.insert(0, "--cluster".to_owned());
        let before = config_map::parse(&before).ok();
        let undo = before.and_then(|before| undo::command(&flags, &subject, &before, &parsed));
        warn_of_problems(&problems, undo);
    }
    Ok(ExitCode::SUCCESS)
}

/// The chart's pods see none of a node's files but its resolv.conf, and would have no upstream.
fn refuse_paths(action: &Action) -> anyhow::Result<()> {
    for value in action.values() {
        if let Ok(Target::ResolvConf(path)) = value.parse()
            && path != Path::new(ETC_RESOLV_CONF)
        {
            anyhow::bail!(
                "unloop's pods cannot read {}: give the servers' addresses, or {ETC_RESOLV_CONF} \
                 for each node's own",
                path.display()
            );
        }
    }
    Ok(())
}
