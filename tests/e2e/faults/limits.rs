//! Inputs beyond a stated limit, each of which gets a refusal that names it.

use super::*;

#[test]
fn a_file_that_is_huge_or_endless_is_refused_unread() {
    let sandbox = Sandbox::new();
    fs::File::create(sandbox.path("huge")).unwrap().set_len(1 << 40).unwrap();
    run(sandbox.command("mkfifo").arg("pipe")).success();
    let with_cluster = [("kubernetes cluster.local {\nkubeconfig FILE\n}", 16)];
    let directives = [
        ("hosts FILE", 128),
        ("file FILE", 64),
        ("loadbalance weighted FILE", 16),
        ("forward . FILE", 1),
        ("forward . tls://127.0.0.1 {\ntls FILE\n}", 16),
        ("prometheus {\ntls FILE\n}", 16),
    ];
    let with_cluster = with_cluster.into_iter().filter(|_| cfg!(feature = "kubernetes"));
    for (directive, mebibytes) in directives.into_iter().chain(with_cluster) {
        let with =
            |file| sandbox.check(&format!(". {{\n{}\n}}\n", directive.replace("FILE", file)));
        with("./huge").says(&format!("limit of {mebibytes} MiB"));
        with("./pipe").says("not a regular file");
        with("/dev/zero").says("not a regular file");
    }
    fs::rename(sandbox.path("huge"), sandbox.override_file()).unwrap();
    sandbox.check(". {\nwhoami\n}\n").expect_code(1).says("limit of 8 MiB");
}

#[test]
fn too_many_listeners_are_refused() {
    let keys: String = (2000..3025).map(|port| format!(".:{port} ")).collect();
    let refused = Sandbox::new().check(&format!("{keys}{{\nwhoami\n}}\n"));
    refused.expect_code(1).says("more than 1024 listeners");
}

#[test]
fn zones_times_directives_are_limited() {
    let keys: String = (0..2000).map(|n| format!("z{n}.test ")).collect();
    let stanzas = "forward . 127.0.0.1:54\n".repeat(2000);
    let refused = Sandbox::new().check(&format!("{keys}{{\n{stanzas}}}\n"));
    refused.expect_code(1).says("limit of 2000000 pairs").says("Corefile:1");
}

#[test]
fn upstreams_beyond_the_limit_are_left_out_with_a_warning() {
    let upstream = Upstream::answering(ANSWER);
    let port = upstream.address.port();
    let others: String = (1..=64).map(|n| format!("nameserver 127.0.9.{n}:{port}\n")).collect();
    let daemon = Daemon::block(&format!("forward . {upstream} ./many {{\npolicy sequential\n}}"))
        .file("many", &others)
        .start();
    daemon.wait_for_log("too many upstreams: only 64 are used");
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
}

#[test]
fn a_datagram_beyond_the_limit_gets_formerr() {
    let (daemon, _upstream) = start("", |builder| builder);
    let padded = |len| query(CACHED, A).with_option(65_001, &vec![0; len]);
    assert_eq!(daemon.ask(&padded(4000)).ips(), [ANSWER]);
    assert_eq!(daemon.ask(&padded(4200)).response_code, ResponseCode::FormErr);
}
