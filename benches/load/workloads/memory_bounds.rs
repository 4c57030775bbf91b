//! Patterns of queries that cost a client little, and could make a server hold much memory.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Bench;
use crate::common::dns::{self, Query};
use crate::common::names::Name;
use crate::common::server::Server;
use crate::common::table::{Table, grouped, mebibytes};
use crate::common::upstream::{Behaviour, Upstream};
use crate::common::{MIB, interrupt, large, loopback};
use crate::servers::{Executable, Program, Setup};
use crate::targets::Goal;

const MAX_MIB: f64 = 64.0;
/// The smallest capacity that `cache` allows: about 2 MiB of large replies.
const CACHE_CAPACITY: u64 = 1024;
/// Each worker has its own buffers and upstream connections, which one worker would not show.
const WORKERS: usize = 2;
const UDP_CLIENTS: usize = 250;
/// For the server to read every query and ask the upstream. Well below its `read_timeout`.
const PENDING: Duration = Duration::from_millis(500);
/// How long clients stay after the last thing is sent.
const LINGER: Duration = Duration::from_secs(2);
/// Longer than the server keeps an idle connection.
const REST: Duration = Duration::from_secs(15);

struct Case {
    name: &'static str,
    /// Returns the number of queries sent.
    load: fn(&Server, &Upstream) -> Result<usize>,
}

const CASES: [Case; 4] = [
    Case { name: "UDP copies", load: udp_copies },
    Case { name: "Unread TCP copies", load: unread_tcp_copies },
    Case { name: "Unfinished queries", load: unfinished_queries },
    Case { name: "Distinct names", load: distinct_names },
];

/// A server that has been through one case.
struct Trial {
    server: Server,
    upstream: Upstream,
    heap_before: f64,
    sent: usize,
    load_ended: Instant,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let after = format!("The same, {} s later", REST.as_secs());
    #[rustfmt::skip]
    let mut table = Table::new([
        "Server", "Case", "Queries sent", "Large replies fetched", "Heap and stacks, MiB, before",
        &after, "Peak resident, MiB",
    ]);
    for executable in bench.executables(&[Program::Unloop]) {
        // Each server rests while the next is under load.
        let trials = CASES.iter().map(|case| Trial::run(bench, &executable, case));
        for (case, trial) in CASES.iter().zip(trials.collect::<Result<Vec<_>>>()?) {
            let Trial { server, upstream, heap_before, sent, load_ended } = trial;
            interrupt::sleep_until(load_ended + REST)?;
            let heap_after =
                server.process.heap_and_stacks().map_err(|error| server.annotate_error(error))?;
            let peak = server.process.peak_resident()?;
            server.wait_for_answer(&Query::a(&Name::fresh()))?;
            table.row([
                server.name.clone(),
                case.name.to_owned(),
                grouped(sent as f64),
                grouped(upstream.large_replies() as f64),
                mebibytes(heap_before),
                mebibytes(heap_after),
                mebibytes(peak),
            ]);
            if server.name == Program::Unloop.name() {
                let what = format!("{}, peak resident MiB", case.name);
                bench.targets.figure(&what, peak / MIB, Goal::AtMost(MAX_MIB));
            }
        }
    }
    table.print();
    Ok(())
}

impl Trial {
    fn run(bench: &Bench, executable: &Executable, case: &Case) -> Result<Self> {
        let upstream = Upstream::start()?;
        let setup =
            Setup { capacity: CACHE_CAPACITY, workers: WORKERS, ..Setup::new(upstream.address) };
        let server = bench.start_executable(executable, &setup)?;
        let heap_before = server.process.heap_and_stacks()?;
        upstream.set_behaviour(Behaviour::Large { hold: true });
        let sent = (case.load)(&server, &upstream);
        let sent = sent.map_err(|error| server.annotate_error(error.context(case.name)))?;
        Ok(Self { server, upstream, heap_before, sent, load_ended: Instant::now() })
    }
}

fn udp_copies(server: &Server, upstream: &Upstream) -> Result<usize> {
    ask_over_udp(server, upstream, &[large_query(0); 3_000])
}

fn distinct_names(server: &Server, upstream: &Upstream) -> Result<usize> {
    ask_over_udp(server, upstream, &(0..3_000).map(large_query).collect::<Vec<_>>())
}

fn unread_tcp_copies(server: &Server, upstream: &Upstream) -> Result<usize> {
    const COPIES: u16 = 256;
    let mut framed = Vec::new();
    for id in 0..COPIES {
        dns::frame(large_query(0).with_id(id).bytes(), &mut framed);
    }
    let connections = connect_and_write(server, 12, &framed)?;
    release_replies(upstream)?;
    Ok(connections.len() * usize::from(COPIES))
}

fn unfinished_queries(server: &Server, _: &Upstream) -> Result<usize> {
    let mut framed = Vec::new();
    dns::frame(&[0; u16::MAX as usize], &mut framed);
    let connections = connect_and_write(server, 2_000, &framed[..2 + 65_000])?;
    interrupt::sleep(LINGER)?;
    Ok(connections.len())
}

fn large_query(number: u64) -> Query {
    Query::a(&Name::numbered(number).under(large::ZONE))
}

fn ask_over_udp(server: &Server, upstream: &Upstream, queries: &[Query]) -> Result<usize> {
    let sockets = (0..UDP_CLIENTS).map(|client| loopback::udp_client(client, server.address()));
    let sockets: Vec<UdpSocket> = sockets.collect::<Result<_, _>>()?;
    for (id, round) in (0..).zip(queries.chunks(UDP_CLIENTS)) {
        for (socket, query) in sockets.iter().zip(round) {
            socket.send(query.with_id(id).bytes())?;
            // Paced, so that the server's socket does not overflow.
            interrupt::sleep(Duration::from_micros(10))?;
        }
    }
    release_replies(upstream)?;
    ensure!(server.dropped()? == 0, "its socket overflowed, so it did not get the whole load");
    Ok(queries.len())
}

/// Each connection has its own address, so that no limit for one client applies. Returns those
/// that took all of `bytes`: a server may close a connection, or stop reading it, to save memory.
fn connect_and_write(server: &Server, count: usize, bytes: &[u8]) -> Result<Vec<TcpStream>> {
    let mut connections = Vec::new();
    for client in 0..count {
        interrupt::check()?;
        let mut stream = loopback::tcp_client(client, server.address())?;
        // With room for all of it, the write does not depend on when the server reads.
        socket2::SockRef::from(&stream).set_send_buffer_size(2 * bytes.len())?;
        stream.set_nonblocking(true)?;
        if stream.write_all(bytes).is_ok() {
            connections.push(stream);
        }
    }
    Ok(connections)
}

fn release_replies(upstream: &Upstream) -> Result<()> {
    interrupt::sleep(PENDING)?;
    upstream.release_large_replies();
    ensure!(upstream.large_replies() > 0, "no query was pending at the upstream");
    interrupt::sleep(LINGER)
}
