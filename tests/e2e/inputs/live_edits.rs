//! Every way to change a file takes effect without a signal.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn the_override_may_be_created_rewritten_renamed_emptied_and_removed() {
    let [stock, first, second] = upstreams();
    let daemon = Daemon::forwarding_to(&stock).start();
    let file = daemon.sandbox().override_file();

    fs::write(&file, nameserver(&first)).unwrap();
    daemon.wait_for_answer("test", FIRST);
    fs::write(&file, nameserver(&second)).unwrap();
    daemon.wait_for_answer("test", SECOND);
    fs::write(&file, "").unwrap();
    daemon.wait_for_answer("test", STOCK);
    daemon.write(OVERRIDE, &first.to_string());
    daemon.wait_for_answer("test", FIRST);
    fs::remove_file(&file).unwrap();
    daemon.wait_for_answer("test", STOCK);
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_is_noticed() {
    let daemon =
        Daemon::forwarding_to(&Upstream::silent()).override_file("host 192.0.2.7 a\n").start();
    let file = daemon.sandbox().override_file();
    let modified = file.metadata().unwrap().modified().unwrap();

    fs::write(&file, "host 192.0.2.8 a\n").unwrap();
    fs::File::open(&file).unwrap().set_modified(modified).unwrap();
    eventually("the new address", || daemon.lookup("a").ips() == ["192.0.2.8"]);
}

#[test]
fn a_reload_does_not_read_an_override_that_is_halfway_through_an_edit() {
    /// After this long, the daemon takes an empty file for a finished edit.
    const GRACE_PERIOD: Duration = Duration::from_millis(350);
    let [stock, first, second] = upstreams();

    // An attempt that outlasts the grace period proves nothing either way, so it is made again.
    let (daemon, reply) = wait_for("a reload and a query within the grace period", || {
        let daemon = Daemon::forwarding_to(&stock).override_file(&nameserver(&first)).start();
        let began = Instant::now();
        fs::write(daemon.sandbox().override_file(), "").unwrap();
        daemon.signal(Signal::HUP);
        daemon.wait_for_log("Reloading complete");
        let reply = daemon.lookup("a.test");
        (began.elapsed() < GRACE_PERIOD).then_some((daemon, reply))
    });
    assert_eq!(reply.ips(), [FIRST]);

    fs::write(daemon.sandbox().override_file(), nameserver(&second)).unwrap();
    daemon.wait_for_answer("test", SECOND);
}

#[test]
fn a_config_map_in_a_directory_that_comes_later_is_followed() {
    let [stock, first, second] = upstreams();
    let daemon = Daemon::forwarding_to(&stock).env("UNLOOP_OVERRIDE", "map/upstreams.conf").start();
    let path = |relative: &str| daemon.sandbox().path(&format!("map/{relative}"));
    // As the kubelet does it: a new directory, then one rename of the link to it.
    let publish = |version: &str, upstream| {
        daemon.write(&format!("map/{version}/upstreams.conf"), &nameserver(upstream));
        symlink(version, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
    };

    publish("..1", &first);
    symlink("..data/upstreams.conf", path("upstreams.conf")).unwrap();
    daemon.wait_for_answer("test", FIRST);
    publish("..2", &second);
    daemon.wait_for_answer("test", SECOND);
}

#[test]
#[ignore = "needs root, to mount a file"]
fn a_file_mounted_on_its_own_is_followed_though_it_raises_no_event() {
    in_namespace(|| {
        let [stock, first, second] = upstreams();
        let sandbox = Sandbox::new();
        let outside = sandbox.write("host/upstreams.conf", nameserver(&first));
        mount_file(&outside, sandbox.write(OVERRIDE, "").to_str().unwrap());
        let daemon = Daemon::forwarding_to(&stock).sandbox(sandbox).start();
        daemon.wait_for_answer("test", FIRST);

        fs::write(&outside, nameserver(&second)).unwrap();
        daemon.wait_for_answer("test", SECOND);
        edit(daemon.sandbox(), "set ::1").expect_code(1).says("mount its directory");
    });
}

#[test]
fn an_edit_drops_cached_answers_for_the_zones_that_changed_only() {
    let [stock, first, _] = upstreams();
    let daemon = Daemon::block(&format!("cache\nforward . {stock}")).start();
    assert_eq!(daemon.lookup("a.corp.test").ips(), [STOCK]);
    assert_eq!(daemon.lookup("a.other.test").ips(), [STOCK]);
    stock.script(|request| request.answer(SECOND, 300));

    daemon.edit_override(&format!("set --zone corp.test {first}"));
    eventually("the new answer", || daemon.lookup("a.corp.test").ips() == [FIRST]);
    assert_eq!(daemon.lookup("a.other.test").ips(), [STOCK]);

    daemon.edit_override("unset --zone corp.test");
    eventually("a fresh answer", || daemon.lookup("a.corp.test").ips() == [SECOND]);
}

#[test]
fn one_file_may_be_both_the_override_and_a_resolv_conf() {
    let [_, first, second] = upstreams();
    let daemon = Daemon::block(&format!("forward test ./{OVERRIDE}"))
        .override_file(&nameserver(&first))
        .env("UNLOOP_OVERRIDE", format!("./{OVERRIDE}"))
        .start();
    daemon.wait_for_answer("test", FIRST);
    daemon.write(OVERRIDE, &nameserver(&second));
    daemon.wait_for_answer("test", SECOND);
}
