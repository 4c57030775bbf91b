//! `serve --replace`, USR2 and `restart`: one daemon gives way to the next, and no query is lost.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, kill_process};

use super::*;

const ANSWER: &str = "192.0.2.1";

/// Its delay keeps queries pending at each hand-over.
fn slow_upstream() -> Upstream {
    Upstream::new(|request| {
        thread::sleep(Duration::from_millis(10));
        request.answer(ANSWER, 300)
    })
}

/// Runs `events` while clients ask new names, over UDP and on new TCP connections, with no retry.
fn under_load(server: SocketAddr, events: impl FnOnce()) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        for client in [Client::udp, Client::udp, Client::udp, Client::tcp] {
            scope.spawn(move || {
                loop {
                    let was_over = is_over.load(Relaxed);
                    assert_eq!(client(server).lookup(&fresh_name("test")).ips(), [ANSWER]);
                    if was_over {
                        break;
                    }
                }
            });
        }
        let _stop = StopOnDrop(is_over);
        events();
    });
}

/// A daemon that we did not start ourselves. It is killed on drop.
struct Grandchild(u64);

impl Drop for Grandchild {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_raw(self.0 as i32).unwrap(), Signal::KILL);
    }
}

fn pid_of(daemon: &Daemon) -> u64 {
    daemon.status()["pid"].as_u64().unwrap()
}

#[test]
fn a_hundred_hand_overs_in_a_row_lose_nothing() {
    let (upstream, health) = (slow_upstream(), free_address());
    let mut daemon =
        Daemon::block(&format!("health {health}\ncache\nforward . {upstream}")).start();
    let port = daemon.address.port();
    under_load(daemon.address, || {
        for workers in [1, 3, 2].into_iter().cycle().take(100) {
            let old = daemon.switch_to(daemon.spawn_successor(workers));
            assert_eq!(status_of(health, "/health"), Some(200));
            assert_eq!(old.wait_for_exit().code(), Some(0));
        }
    });
    assert_eq!(pid_of(&daemon), u64::from(daemon.pid()));
    assert_eq!(sockets(UDP, port).len(), 3, "as many as the most workers");
}

#[test]
fn the_old_daemon_finishes_its_pending_queries() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let mut daemon = Daemon::forwarding_to(&upstream).start();
    let pending = [("udp.held.test", daemon.udp()), ("tcp.held.test", daemon.tcp())];
    let pending = pending.map(|(name, client)| {
        let connection = client.send(&query(name, A));
        upstream.wait_for_query(name);
        connection
    });
    let old = daemon.switch_to(daemon.spawn_successor(1));
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
    gate.open();
    for connection in pending {
        assert_eq!(connection.receive().ips(), [ANSWER]);
    }
    assert_eq!(old.wait_for_exit().code(), Some(0));
}

#[test]
fn with_no_daemon_running_it_just_starts() {
    let upstream = Upstream::answering(ANSWER);
    let mut daemon = Daemon::forwarding_to(&upstream).args(&["--replace"]).start();
    // This leaves a dead control socket behind.
    daemon.restart();
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
}

#[test]
fn a_successor_may_listen_elsewhere() {
    let (upstream, other) = (Upstream::answering(ANSWER), free_address());
    let mut daemon = Daemon::forwarding_to(&upstream).start();
    daemon.write(
        "Corefile",
        &format!(".:{} {{\nbind 127.0.0.1\nforward . {upstream}\n}}", other.port()),
    );
    daemon.switch_to(daemon.spawn_successor(2)).wait_for_exit();
    assert_eq!(Client::tcp(other).lookup("a.test").ips(), [ANSWER]);
    assert_eq!(sockets(UDP, daemon.address.port()), [].into());
}

#[test]
fn the_old_daemon_goes_on_if_its_successor_cannot_load_or_bind() {
    let (upstream, taken) = (slow_upstream(), Upstream::silent());
    let daemon = Daemon::block(&format!("forward . {upstream}")).start();
    let on_taken_port = format!(".:{} {{\nbind 127.0.0.1\nwhoami\n}}", taken.address.port());
    under_load(daemon.address, || {
        for (corefile, cause) in [(". {\nforwrad\n}", "forwrad"), (&on_taken_port, "taken")] {
            daemon.write("Corefile", corefile);
            daemon.run(&["serve", "--conf", "Corefile", "--replace"]).expect_code(1).says(cause);
            daemon.run(&["restart"]).expect_code(1).says(cause).says("goes on serving");
        }
        daemon.write_block(&format!("forward . {upstream}"));
        daemon.write("state/upstreams.conf", "namserver\n");
        daemon
            .run(&["serve", "--conf", "Corefile", "--replace"])
            .expect_code(1)
            .says("no good copy");
    });
    assert_eq!(pid_of(&daemon), u64::from(daemon.pid()));
}

#[test]
fn the_old_daemon_goes_on_whichever_step_its_successor_fails_at() {
    let upstream = slow_upstream();
    let mut daemon = Daemon::block(&format!("forward . {upstream}")).start();
    let read = |stream: &mut UnixStream, count| stream.read_exact(&mut vec![0; count]).unwrap();
    let steps: [&dyn Fn(&mut UnixStream); 5] = [
        &|_| {},
        &|stream| read(stream, 1),
        &|stream| read(stream, 2),
        &|stream| {
            read(stream, 2);
            stream.write_all(b"?").unwrap();
        },
        // It says that it serves, and is gone before the reply.
        &|stream| {
            read(stream, 2);
            stream.shutdown(Shutdown::Read).unwrap();
            stream.write_all(b"V").unwrap();
        },
    ];
    under_load(daemon.address, || {
        for (failures, step) in (1..).zip(steps) {
            let mut stream =
                UnixStream::connect(daemon.sandbox().path("state/control.sock")).unwrap();
            stream.write_all(b"replace\n").unwrap();
            step(&mut stream);
            drop(stream);
            eventually("the failure", || daemon.log_lines("hand-over failed").len() == failures);
            reload(&daemon);
        }
        let old = daemon.switch_to(daemon.spawn_successor(1));
        assert_eq!(old.wait_for_exit().code(), Some(0));
    });
}

/// Starts a successor, and returns once it has the sockets. It does not serve them yet, because it
/// waits for the address of an upstream.
fn stalled_successor(daemon: &Daemon, upstream: &Upstream, resolver: &Upstream) -> Process {
    let host = fresh_name("test");
    let stalling = format!("forward other {host} {{\nresolver {resolver}\n}}");
    daemon.write_block(&format!("{stalling}\nforward . {upstream}"));
    let successor = daemon.spawn_successor(2);
    resolver.wait_for_query(&host);
    successor
}

#[test]
fn a_successor_that_is_ended_halfway_leaves_the_sockets_working() {
    let (upstream, resolver) = (slow_upstream(), Upstream::silent());
    let daemon = Daemon::block(&format!("forward . {upstream}")).start();
    under_load(daemon.address, || {
        for signal in [Signal::KILL, Signal::TERM, Signal::INT] {
            let successor = stalled_successor(&daemon, &upstream, &resolver);
            successor.signal(signal);
            successor.wait_for_exit();
            assert_eq!(pid_of(&daemon), u64::from(daemon.pid()));
        }
    });
}

#[test]
fn a_successor_serves_what_waits_if_the_old_daemon_ends_halfway() {
    let (upstream, resolver) = (Upstream::answering(ANSWER), Upstream::silent());
    for signal in [Signal::KILL, Signal::TERM] {
        let mut daemon = Daemon::forwarding_to(&upstream).start();
        let successor = stalled_successor(&daemon, &upstream, &resolver);
        daemon.signal(signal);
        daemon.wait_for_exit();
        let waiting = [daemon.udp(), daemon.tcp()].map(|client| client.send(&query("a.test", A)));
        daemon.switch_to(successor);
        for connection in waiting {
            assert_eq!(connection.receive().ips(), [ANSWER], "{signal:?}");
        }
        assert_eq!(pid_of(&daemon), u64::from(daemon.pid()));
    }
}

#[test]
fn of_several_successors_at_once_one_is_left() {
    let upstream = slow_upstream();
    let daemon = Daemon::block(&format!("forward . {upstream}")).start();
    let successors = [1, 2, 3].map(|workers| daemon.spawn_successor(workers));
    under_load(daemon.address, || {
        assert_eq!(daemon.wait_for_exit().code(), Some(0));
        eventually("two to exit", || successors.iter().filter(|it| it.is_running()).count() == 1);
    });
    for successor in successors.iter().filter(|it| !it.is_running()) {
        assert_eq!(successor.wait_for_exit().code(), Some(0), "{}", successor.log());
    }
}

#[test]
fn usr2_and_restart_run_the_binary_again() {
    let upstream = slow_upstream();
    let corefile = format!(".:@port {{\nbind 127.0.0.1\nforward . {upstream}\n}}");
    let daemon = Daemon::arguments(&["-conf", "Corefile", "-pidfile", "pid"]);
    let daemon = daemon.file("Corefile", &corefile).start();
    let mut successors = Vec::new();
    under_load(daemon.address, || {
        daemon.signal(Signal::USR2);
        eventually("the old daemon to exit", || !daemon.is_running());
        successors.push(Grandchild(pid_of(&daemon)));
        let restarted = daemon.run(&["restart"]).success();
        successors.push(Grandchild(pid_of(&daemon)));
        let [second, third] = [0, 1].map(|index| successors[index].0);
        restarted.says(&format!("Process {third} has taken over from process {second}"));
        eventually("the second to exit", || {
            !fs::exists(format!("/proc/{second}/exe")).unwrap_or(false)
        });
        assert_eq!(daemon.sandbox().read("pid"), format!("{third}\n"));
    });
}

#[test]
fn a_corefile_from_a_pipe_is_not_swapped_for_an_empty_one() {
    let script =
        "printf '.:%s {\\nbind 127.0.0.1\\nwhoami\\n}' \"$PORT\" >pipe & exec \"$@\" <pipe";
    let port = free_port();
    let daemon = Daemon::arguments(&["serve", "--conf", "stdin"]).port(port).env("PORT", port);
    let daemon = daemon.under(&["sh", "-c", &format!("mkfifo pipe; {script}"), "sh"]).start();
    daemon.run(&["restart"]).expect_code(1).says("through a pipe");
}

#[test]
fn a_service_of_systemd_is_replaced_only_by_its_own_child() {
    let daemon = Daemon::block("whoami").env("NOTIFY_SOCKET", "/nonexistent").start();
    daemon.run(&["serve", "--conf", "Corefile", "--replace"]).expect_code(1).says("unloop restart");
    assert_eq!(pid_of(&daemon), u64::from(daemon.pid()));
}

#[test]
fn the_first_release_is_told_apart_from_no_daemon() {
    let sandbox = Sandbox::new();
    sandbox.write("state/upstreams.conf", "");
    sandbox.write("Corefile", format!(".:{} {{\nbind 127.0.0.1\nwhoami\n}}", free_port()));
    let old = UnixListener::bind(sandbox.path("state/control.sock")).unwrap();
    thread::spawn(move || {
        for mut stream in old.incoming().take(2).flatten() {
            stream.read_exact(&mut [0; b"status\n".len()]).unwrap();
            stream.write_all(br#"{"version": "0.1.0", "pid": 1}"#).unwrap();
        }
    });
    sandbox.run(&["serve", "--conf", "Corefile", "--replace"]).expect_code(1).says("too old");
    sandbox.run(&["restart"]).expect_code(1).says("too old");
}
