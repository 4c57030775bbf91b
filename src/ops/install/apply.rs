//! Applying a plan, and rolling it back if a step fails.

use std::net::{IpAddr, SocketAddr};
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};

use super::plan::{Command, Plan, Step};
use crate::dns::lookup;
use crate::dns::wire::{Name, Rcode, RecordType, build_query, header};
use crate::ops::host::Root;
use crate::server::control;
use crate::support::state_dir::{SYSTEM_DIR, StateDir};

/// Longer than the daemon takes to time out on a silent upstream and reply SERVFAIL.
const QUERY_TIMEOUT: Duration = Duration::from_secs(7);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

impl Plan {
    /// Runs each step. After a failure it undoes the completed steps, newest first.
    pub fn apply(&mut self) -> anyhow::Result<()> {
        for (index, step) in self.steps.iter().enumerate() {
            match run_step(step, &self.dest.root) {
                Ok(()) => {}
                Err(error) if matches!(step, Step::Try(_)) => {
                    self.warnings.push(format!("{error:#}"));
                }
                Err(error) => {
                    let outcome = undo(&self.steps[..index], &self.dest.root);
                    return Err(anyhow!("{error:#}\n{outcome}"));
                }
            }
        }
        Ok(())
    }
}

fn run_step(step: &Step, root: &Root) -> anyhow::Result<()> {
    match step {
        Step::Write(change) => change.after.write(root, &change.path),
        Step::Run(command) | Step::Try(command) => run(command),
        Step::OnUndo(_) => Ok(()),
        Step::AwaitReply(ip) => await_reply(*ip, &[Name::root()], REPLY_TIMEOUT, |_| true)
            .with_context(|| format!("unloop does not reply on {ip}; see `journalctl -u unloop`")),
        Step::ConfirmCorefile => {
            let state = StateDir::for_daemon(Some(SYSTEM_DIR.as_ref()), None);
            match control::ask_status(&state).ok().flatten().and_then(|status| status.load_error) {
                Some(error) => Err(anyhow!("unloop cannot use the new Corefile: {error}")),
                None => Ok(()),
            }
        }
        Step::AwaitAnswer(ip, zones) => {
            let is_answer = |code| code == Rcode::NOERROR || code == Rcode::NXDOMAIN;
            await_reply(*ip, zones, ANSWER_TIMEOUT, is_answer).context(
                "no upstream answers unloop, so nothing was pointed at it; name one that works \
                 with --upstream, or with `unloop override set`, which outranks that",
            )
        }
    }
}

/// Returns a message for the user. It stops at a file that it cannot restore, because that file
/// may depend on those written before it.
fn undo(completed: &[Step], root: &Root) -> String {
    let mut outcome = "Every file is back as it was.".to_owned();
    for step in completed.iter().rev() {
        match step {
            Step::Write(change) => {
                if let Err(error) = change.before.write(root, &change.path) {
                    return format!("Undoing it stopped too: {error:#}. Run `unloop uninstall`.");
                }
            }
            Step::OnUndo(command) => {
                if let Err(error) = run(command) {
                    outcome += &format!("\nBut {error:#}");
                }
            }
            _ => {}
        }
    }
    outcome
}

fn run(Command(command): &Command) -> anyhow::Result<()> {
    let mut words = command.split(' ');
    let output = process::Command::new(words.next().unwrap_or_default())
        .args(words)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run `{command}`"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{command}` failed: {}", stderr.trim());
    Ok(())
}

/// Asks for the zones' SOA records until a reply has a code that is `wanted`.
fn await_reply(
    ip: IpAddr,
    zones: &[Name],
    timeout: Duration,
    wanted: impl Fn(Rcode) -> bool,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let deadline = Instant::now() + timeout;
    loop {
        let mut last = anyhow!("there was nothing to ask");
        for zone in zones {
            let query = build_query(zone.as_ref(), RecordType::SOA);
            let reply = lookup::ask(SocketAddr::new(ip, 53), &query, QUERY_TIMEOUT);
            last = match runtime.block_on(reply).map(|reply| header::rcode(&reply)) {
                Ok(code) if wanted(code) => return Ok(()),
                Ok(code) => anyhow!("the reply was {code}"),
                Err(error) => error.into(),
            };
        }
        if Instant::now() >= deadline {
            return Err(last);
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}
