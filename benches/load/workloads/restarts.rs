//! What each way to restart a server costs a steady stream of queries.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::Bench;
use crate::common::dns::{self, Query, Verdict};
use crate::common::interrupt::{sleep, wait_until};
use crate::common::names::Name;
use crate::common::process::Process;
use crate::common::server::{Sandbox, Server};
use crate::common::table::{Table, milliseconds};
use crate::common::upstream::{Behaviour, Upstream};
use crate::common::{corefile, loopback};
use crate::servers::Program;
use crate::targets::Goal;

/// 200 queries a second.
const GAP: Duration = Duration::from_millis(5);
const BEFORE: Duration = Duration::from_millis(300);
/// How long queries go on after the event is over.
const AFTER: Duration = Duration::from_millis(700);
const MAX_ROUNDS: u16 = 3;
const STUCK_ZONE: &str = "stuck.test";

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Reload,
    Upgrade,
    TermAndStart,
    TermWithStuckQuery,
    KillAndStart,
}

const EVENTS: [(Event, &str); 5] = [
    (Event::Reload, "Reload (USR1)"),
    (Event::Upgrade, "Upgrade (USR2)"),
    (Event::TermAndStart, "TERM, and start at its exit"),
    (Event::TermWithStuckQuery, "The same, with a query stuck at an upstream"),
    (Event::KillAndStart, "`kill -9`, and start at once"),
];

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut table = Table::new(["Event", "Server", "Lost or failed, worst", "Longest wait, ms"]);
    for (event, name) in EVENTS {
        for program in [Program::Unloop, Program::Coredns] {
            if !bench.programs.has(program) {
                continue;
            }
            let (mut lost, mut longest) = (0, Duration::ZERO);
            for _ in 0..bench.options.rounds.min(MAX_ROUNDS) {
                let round = measure(bench, program, event)?;
                (lost, longest) = (lost.max(round.0), longest.max(round.1));
            }
            table.row([
                name.into(),
                program.name().into(),
                lost.to_string(),
                milliseconds(longest),
            ]);
            if program == Program::Unloop && event == Event::Upgrade {
                bench.targets.figure("Queries lost to an upgrade", lost as f64, Goal::AtMost(0.0));
            }
        }
    }
    table.print();
    Ok(())
}

fn measure(bench: &Bench, program: Program, event: Event) -> Result<(usize, Duration)> {
    let (upstream, silent, sandbox) = (Upstream::start()?, Upstream::start()?, Sandbox::new()?);
    silent.set_behaviour(Behaviour::Silent);
    let (address, main) =
        (sandbox.address, format!("cache\n{}", corefile::forward(upstream.address)));
    let stuck = corefile::block(STUCK_ZONE, address, &corefile::forward(silent.address));
    sandbox.write("Corefile", &(corefile::block(".", address, &main) + &stuck))?;
    let mut command = sandbox.unloop(bench.programs.path(program)?);
    command.args(["-conf", "Corefile", "-pidfile", "pid"]);
    let server = Server::spawn(program.name(), &command, sandbox, &[])?;
    server.wait_for_answer(&Query::a(&Name::fresh()))?;

    let is_over = AtomicBool::new(false);
    let measured = thread::scope(|scope| {
        let asking = scope.spawn(|| ask_steadily(address, || is_over.load(Relaxed)));
        let successor = sleep(BEFORE).and_then(|()| cause(event, &server, &command));
        let slept = sleep(AFTER);
        is_over.store(true, Relaxed);
        let measured = asking.join().ok().context("a thread panicked")?;
        successor.and(slept).and(measured)
    });
    if event == Event::Upgrade {
        // The server has started this process itself.
        let pid = fs::read_to_string(server.sandbox.dir().join("pid"))?.trim().parse()?;
        kill_process(Pid::from_raw(pid).context("the pid file is wrong")?, Signal::KILL)?;
    }
    measured.map_err(|error| server.annotate_error(error))
}

/// Returns the process that it has started, if any.
fn cause(event: Event, server: &Server, command: &Command) -> Result<Option<Process>> {
    if event == Event::TermWithStuckQuery {
        let stuck = Query::a(&Name::new(STUCK_ZONE));
        loopback::udp_client(2, server.address())?.send(stuck.bytes())?;
        sleep(10 * GAP)?;
    }
    let (signal, starts) = match event {
        Event::Reload => return server.process.signal(Signal::USR1).map(|()| None),
        Event::Upgrade => (Signal::USR2, false),
        Event::TermAndStart | Event::TermWithStuckQuery => (Signal::TERM, true),
        Event::KillAndStart => (Signal::KILL, true),
    };
    server.process.signal(signal)?;
    wait_until("the process ends", || Ok(server.process.ensure_running().is_err()))?;
    starts.then(|| Process::spawn(command, server.sandbox.dir(), &[])).transpose()
}

/// Returns how many queries got no answer, and the longest wait of the others. None is retried.
fn ask_steadily(server: SocketAddr, is_over: impl Fn() -> bool) -> Result<(usize, Duration)> {
    let socket = loopback::udp_client(1, server)?;
    socket.set_read_timeout(Some(GAP / 5))?;
    let (mut sent, mut reply) = (Vec::<(Query, Instant)>::new(), [0; dns::MAX_MESSAGE]);
    let (start, mut answered, mut longest) = (Instant::now(), 0, Duration::ZERO);
    let mut ended = None;
    while ended.is_none_or(|at: Instant| at.elapsed() < BEFORE) {
        if ended.is_none() && is_over() {
            ended = Some(Instant::now());
        } else if ended.is_none() && start.elapsed() >= GAP * sent.len() as u32 {
            let query = Query::a(&Name::fresh()).with_id(sent.len().try_into()?);
            // A first failure may only report that the query before was refused.
            socket.send(query.bytes()).or_else(|_| socket.send(query.bytes()))?;
            sent.push((query, Instant::now()));
        }
        let Ok(len) = socket.recv(&mut reply) else { continue };
        let id = dns::id(&reply[..len]).context("a reply is too short")?;
        let (query, at) = sent.get(usize::from(id)).context("a reply has an unknown ID")?;
        let verdict = query.check_reply(&reply[..len]);
        ensure!(verdict != Verdict::Wrong, query.describe_mismatch(&reply[..len]));
        answered += usize::from(verdict == Verdict::Right);
        longest = longest.max(at.elapsed());
    }
    Ok((sent.len() - answered, longest))
}
