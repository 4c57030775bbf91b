//! The grammar of the Corefile, through `check` and `serve`.

use super::*;

#[test]
fn an_error_shows_the_file_the_line_the_text_and_a_suggestion() {
    let refused = check(".:53 {\n    errors\n    forwrad . 127.0.0.1:54\n}\n").expect_code(1);
    refused.says("Corefile:3").says("forwrad . 127.0.0.1:54").says("^^^^^^^").says("`forward`");
    check(". { whoami }").expect_code(1).says("on a line of its own");
    check("https3://. {\n}\n").expect_code(1).says("`https3://`");
    check(". {\nforward . 127.0.0.256\n}\n").expect_code(1).says("Corefile:2");
}

#[test]
fn an_error_in_an_imported_file_names_that_file() {
    let sandbox = Sandbox::new();
    sandbox.write("etc/Corefile", ". {\nimport custom/*.override\n}\n");
    sandbox.run(&["check", "etc/Corefile"]).success().says("No files matching");

    sandbox.write("etc/custom/log.override", "# ours\nlgo\n");
    sandbox.run(&["check", "etc/Corefile"]).expect_code(1).says("etc/custom/log.override:2");
}

#[test]
fn what_is_no_corefile_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.path("huge")).unwrap().set_len(1 << 30).unwrap();
    sandbox.write("cycle", "import cycle\n");
    for (file, cause) in [
        ("absent", "No such file"),
        ("state", "it is a directory"),
        ("huge", "limit of 32 MiB"),
        ("cycle", "import itself"),
    ] {
        sandbox.run(&["check", file]).expect_code(1).says(cause);
    }
}

#[test]
fn check_reads_the_override_too_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("Corefile", ". {\nforward . 127.0.0.1:54\n}\n");
    sandbox.write(OVERRIDE, "nameserver ::1\n");
    sandbox.run(&["check", "Corefile"]).success();
    assert_eq!(listing(&sandbox.state_dir()), ["upstreams.conf"]);

    sandbox.write(OVERRIDE, "nameserver ::1\nnameserver 1.2.3\n");
    sandbox.run(&["check", "Corefile"]).expect_code(1).says("upstreams.conf:2");
}

#[test]
fn snippets_imports_variables_and_networks_are_served() {
    let [stock, first, second] = upstreams();
    let daemon = Daemon::corefile(
        "\u{feff}(local) {\r\n bind 127.0.0.1\r\n}\r\nimport zones/*.server\r\n\
         .:@port\r\n{\r\n import local\r\n forward . \"{$UPSTREAM}\"\r\n}",
    )
    .env("UPSTREAM", &stock)
    .file(
        "zones/a.server",
        &format!("A.test:@port,\nb.test:@port {{\nimport local\nforward . {first}\n}}"),
    )
    .file("zones/b.server", &format!("10.0.0.0/23:@port {{\nimport local\nforward . {second}\n}}"))
    .start();

    assert_eq!(daemon.lookup("x.test").ips(), [STOCK]);
    assert_eq!(daemon.lookup("x.a.test").ips(), [FIRST]);
    assert_eq!(daemon.lookup("x.b.test").ips(), [FIRST]);
    assert_eq!(daemon.lookup("1.1.0.10.in-addr.arpa").ips(), [SECOND]);
}

#[test]
fn ten_thousand_zones_load() {
    let zones = 0..10_000;
    let blocks = zones.clone().map(|n| format!("z{n}.test {{\nforward . 127.0.0.1:54\n}}\n"));
    let lines = zones.map(|n| format!("forward sub.z{n}.test 127.0.0.1:55\n"));
    let sandbox = Sandbox::new();
    sandbox.write("Corefile", blocks.collect::<String>());
    sandbox.write(OVERRIDE, lines.collect::<String>());
    sandbox.run(&["check", "Corefile"]).success();
}
