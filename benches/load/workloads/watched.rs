//! What it costs to be watched by `unloop top`.

use anyhow::Result;

use super::{compare_udp, fill};
use crate::common::process::Process;
use crate::common::server::Server;
use crate::common::table::paragraph;
use crate::common::upstream::Upstream;
use crate::comparison::{Comparison, compare};
use crate::generator::Pause;
use crate::generator::udp::{self, Sorting};
use crate::servers::Program::Unloop;
use crate::servers::Setup;
use crate::{Bench, queries};

const WATCHED: &str = "unloop, watched";

pub fn run(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let setup = Setup::new(upstream.address);
    let mut servers = bench.start_each(&[Unloop], &setup)?;
    let watched = Server { name: WATCHED.into(), ..bench.start(Unloop, &setup)? };

    // With a kubeconfig that does not exist, it cannot find a cluster of this machine's.
    let mut command = watched.sandbox.unloop(&bench.options.common.unloop);
    command.args(["top", "--for", "24h", "--kubeconfig", "none"]);
    let directory = tempfile::tempdir()?;
    let watcher = Process::spawn(&command, directory.path(), &[])?;
    servers.push(watched);
    let judge = |bench: &mut Bench, what, results: Comparison| {
        watcher.ensure_running()?;
        bench.targets.speed(what, results.named(WATCHED), results.of(Unloop), 0.95);
        Ok(())
    };

    paragraph("Cache hits, 10,000 names:");
    fill(&servers, &upstream, queries::each_popular_name)?;
    let hits = compare_udp(bench, &servers, &upstream, queries::popular_names())?;
    judge(bench, "Hits, watched against not", hits)?;

    paragraph("All-new names:");
    let mut names = queries::new_names();
    let misses = compare(&bench.options, &servers, &upstream, |server, length| {
        udp::drive(server, &upstream, &mut names, length, Pause::Spin, Sorting::WithinBatch)
    })?;
    judge(bench, "New names, watched against not", misses)
}
