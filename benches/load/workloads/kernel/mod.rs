//! Cache hits as a pod sees them, with `kernel_cache` and without.

#[cfg(feature = "kernel-cache")]
mod empty_program;
pub mod glibc;
mod pod;

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::pod::{BRIDGE, Pod, address, ip};
use super::skip;
use crate::common::dns::{self, Query, Verdict};
use crate::common::interrupt::{self, wait_until};
use crate::common::server::{Sandbox, Server};
use crate::common::table::{Table, grouped, paragraph};
use crate::common::upstream::Upstream;
use crate::common::{launch, median, quantile};
use crate::cores::move_to;
use crate::servers::{Program, Setup};
use crate::targets::Goal;
use crate::{Bench, queries};

const NAMES: u64 = 1000;
const BURST: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(2);
/// The port that has the program. `PLAIN_PORT` is the same but for that.
const PORT: &str = "pod";
const PLAIN_PORT: &str = "plain";

/// One server's turns. Times are in microseconds.
#[derive(Default)]
struct Turns {
    alone: Vec<f64>,
    while_busy: Vec<f64>,
    singly_on_one_core: Vec<f64>,
    in_bursts_on_one_core: Vec<f64>,
    lookups: Vec<f64>,
}

struct Figures {
    p50: f64,
    p99: f64,
    busy_p99: f64,
    singly: f64,
    in_bursts: f64,
    lookup: f64,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    if !launch::may_use_kernel_cache() {
        return skip("it needs root");
    }
    ip(&format!("link add {BRIDGE} up address 02:00:00:00:00:01 type bridge"))?;
    let outcome = compare(bench);
    ip(&format!("link delete {BRIDGE}"))?;
    outcome
}

fn compare(bench: &mut Bench) -> Result<()> {
    let (pod, plain_pod, upstream) =
        (Pod::start(PORT, 2)?, Pod::start(PLAIN_PORT, 3)?, Upstream::start()?);
    let servers = start_servers(bench, &upstream)?;
    let names: Vec<_> = (0..NAMES).map(queries::numbered).collect();
    let unloop = &bench.options.common.unloop;
    for server in &servers {
        pod.run(|| {
            let socket = connect(server.address())?;
            names.chunks(1).try_for_each(|query| ask(&socket, query))?;
            glibc::time(server, Duration::ZERO)
        })?;
    }
    wait_until("the kernel has every name", || {
        pod.run(|| one_at_a_time(&servers[0], &names, Duration::from_millis(100)))?;
        let entries = servers[0].sandbox.status(unloop)?["kernel_cache"]["entries"].as_u64();
        Ok(entries.context("the program is not loaded")? >= NAMES)
    })
    .map_err(|error| servers[0].annotate_error(error))?;

    let mut turns: Vec<_> = servers.iter().map(|_| Turns::default()).collect();
    let (core, length) = (bench.cores.for_server(1), bench.options.seconds);
    for round in 0..usize::from(bench.options.rounds) {
        for index in (0..servers.len()).map(|index| (index + round) % servers.len()) {
            interrupt::check()?;
            let (server, turns) = (&servers[index], &mut turns[index]);
            pod.run(|| turns.add(server, &names, core, length))
                .map_err(|error| server.annotate_error(error))?;
        }
    }
    let figures: Vec<_> = turns.into_iter().map(Figures::from).collect();
    print(&servers, &figures);
    let with_program = extra_time_to_send(bench, &pod, &plain_pod)?;
    drop(servers);
    // Two pods are never quite alike.
    let without = extra_time_to_send(bench, &pod, &plain_pod)?;
    let added = with_program - without;
    paragraph(format_args!("The program adds {added:.0} ns to a datagram for another port."));
    #[cfg(feature = "kernel-cache")]
    if let Some(_attached) = empty_program::attach(PORT)? {
        let least = extra_time_to_send(bench, &pod, &plain_pod)? - without;
        paragraph(format_args!("An empty program in its place adds {least:.0} ns."));
    }
    set_against_targets(bench, &figures, added);
    Ok(())
}

/// The first has `kernel_cache`, and the second is unloop without it. glibc asks only port 53.
fn start_servers(bench: &Bench, upstream: &Upstream) -> Result<Vec<Server>> {
    let plain = Setup::new(upstream.address);
    let with_program = Setup { kernel_cache: Some(PORT), ..plain };
    let present = Program::FORWARDERS.into_iter().filter(|&it| bench.programs.has(it));
    let all = [(Program::Unloop, with_program)].into_iter().chain(present.map(|it| (it, plain)));
    let start = |((program, setup), number): ((Program, Setup), u8)| {
        ip(&format!("address add {}/24 dev {BRIDGE}", address(number)))?;
        let mut sandbox = Sandbox::new()?;
        sandbox.address = (address(number), 53).into();
        let config = setup.config(program, sandbox.address)?;
        let mut server = bench.launch(program, sandbox, &config, 1)?;
        server.name += setup.kernel_cache.map_or("", |_| ", `kernel_cache`");
        server.wait_for_answer(&queries::numbered(0))?;
        Ok(server)
    };
    all.zip(10..).map(start).collect()
}

impl Turns {
    /// Call it on a thread of its own, which it leaves on the server's core.
    fn add(
        &mut self,
        server: &Server,
        names: &[Query],
        core: &[usize],
        length: Duration,
    ) -> Result<()> {
        self.alone.extend(one_at_a_time(server, names, length)?);
        self.lookups.push(glibc::time(server, length)?);
        self.while_busy.extend(while_busy(core, || one_at_a_time(server, names, length))?);
        move_to(core)?;
        self.singly_on_one_core.push(replies_per_second(server, names, 1, length)?);
        self.in_bursts_on_one_core.push(replies_per_second(server, names, BURST, length)?);
        Ok(())
    }
}

impl From<Turns> for Figures {
    fn from(mut turns: Turns) -> Self {
        Self {
            p50: quantile(&mut turns.alone, 0.5),
            p99: quantile(&mut turns.alone, 0.99),
            busy_p99: quantile(&mut turns.while_busy, 0.99),
            singly: median(turns.singly_on_one_core),
            in_bursts: median(turns.in_bursts_on_one_core),
            lookup: median(turns.lookups),
        }
    }
}

fn connect(server: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    Ok(socket)
}

/// Sends the queries, and then reads and checks their replies.
fn ask(socket: &UdpSocket, queries: &[Query]) -> Result<()> {
    for (query, id) in queries.iter().zip(0..) {
        socket.send(query.with_id(id).bytes())?;
    }
    let mut reply = [0; dns::MAX_MESSAGE];
    for _ in queries {
        let length = socket.recv(&mut reply).context("no reply")?;
        let (reply, id) = (&reply[..length], dns::id(&reply).unwrap_or_default());
        let query = queries.get(usize::from(id)).context("a reply has a wrong ID")?.with_id(id);
        ensure!(query.check_reply(reply) == Verdict::Right, query.describe_mismatch(reply));
    }
    Ok(())
}

fn one_at_a_time(server: &Server, names: &[Query], length: Duration) -> Result<Vec<f64>> {
    let (socket, end, mut times) =
        (connect(server.address())?, Instant::now() + length, Vec::new());
    for query in names.chunks(1).cycle().take_while(|_| Instant::now() < end) {
        let start = Instant::now();
        ask(&socket, query)?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Ok(times)
}

/// A turn is long enough to hold the daemon's counting of the kernel's hits.
fn replies_per_second(
    server: &Server,
    names: &[Query],
    burst: usize,
    length: Duration,
) -> Result<f64> {
    let (socket, start, mut replies) = (connect(server.address())?, Instant::now(), 0);
    for queries in names.chunks_exact(burst).cycle().take_while(|_| start.elapsed() < length) {
        ask(&socket, queries)?;
        replies += burst;
    }
    Ok(replies as f64 / start.elapsed().as_secs_f64())
}

/// Runs `work` while a thread of ordinary priority computes on `core`.
fn while_busy<T>(core: &[usize], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (has_begun, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let spinner = scope.spawn(|| {
            let moved = move_to(core);
            has_begun.store(true, Relaxed);
            while !is_over.load(Relaxed) {
                std::hint::black_box(());
            }
            moved
        });
        while !has_begun.load(Relaxed) {
            std::thread::yield_now();
        }
        let outcome = work();
        is_over.store(true, Relaxed);
        spinner.join().ok().context("a thread panicked")?.and(outcome)
    })
}

/// How many nanoseconds longer `pod` takes than `plain_pod` to send a small datagram. Of all that is
/// not DNS, that gets furthest into the program.
fn extra_time_to_send(bench: &Bench, pod: &Pod, plain_pod: &Pod) -> Result<f64> {
    const PACKETS: u32 = 500;
    // Nothing reads it, so it soon drops what comes.
    let sink = UdpSocket::bind((address(10), 0))?;
    let to = sink.local_addr()?;
    let sockets = [pod.run(|| connect(to))?, plain_pod.run(|| connect(to))?];
    let time = |socket: &UdpSocket| {
        let start = Instant::now();
        (0..PACKETS).try_for_each(|_| socket.send(&[0; 64]).map(drop))?;
        anyhow::Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(PACKETS))
    };
    let differences = (0..20 * u32::from(bench.options.rounds)).map(|_| {
        // Each goes first as often as second.
        let [first, second, third, fourth] = [0, 1, 1, 0].map(|index| time(&sockets[index]));
        Ok((first? - second? - third? + fourth?) / 2.0)
    });
    differences.collect::<Result<Vec<_>>>().map(median)
}

fn print(servers: &[Server], figures: &[Figures]) {
    let mut table = Table::new([
        "Server",
        "p50, µs",
        "p99, µs",
        "p99 with its core busy, µs",
        "glibc lookup, µs",
        "Replies/s on one core",
        "The same in bursts",
    ]);
    for (server, it) in servers.iter().zip(figures) {
        let [p50, p99] = [it.p50, it.p99].map(|time| format!("{time:.1}"));
        let [busy, lookup, singly, in_bursts] =
            [it.busy_p99, it.lookup, it.singly, it.in_bursts].map(grouped);
        table.row([server.name.clone(), p50, p99, busy, lookup, singly, in_bursts]);
    }
    table.print();
}

fn set_against_targets(bench: &mut Bench, figures: &[Figures], added: f64) {
    let [kernel, others @ ..] = figures else { return };
    let times_quicker = |time: fn(&Figures) -> f64| {
        others.iter().map(time).fold(f64::INFINITY, f64::min) / time(kernel)
    };
    for (what, ratio, goal) in [
        ("p50, best other / kernel", times_quicker(|it| it.p50), 5.0),
        ("p99 with a busy core, best other / kernel", times_quicker(|it| it.busy_p99), 50.0),
        ("glibc lookup, best other / kernel", times_quicker(|it| it.lookup), 3.0),
        ("replies on one core, kernel / sockets", kernel.singly / others[0].singly, 1.5),
        ("the same in bursts", kernel.in_bursts / others[0].in_bursts, 1.5),
    ] {
        bench.targets.figure(&format!("From a pod: {what}"), ratio, Goal::AtLeast(goal));
    }
    bench.targets.figure("Added to a packet that is not DNS, ns", added, Goal::AtMost(100.0));
}
