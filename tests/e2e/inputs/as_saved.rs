//! Files and names as people save and type them.

use super::*;

const PUNYCODE: &str = "xn--bcher-kva.test";
const ZONE: &str = "@ 60 SOA ns host 1 2 3 4 5\n";

/// As PowerShell's `>` writes it.
fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_file_may_be_utf16_and_an_edit_keeps_it_so() {
    let [stock, first, _] = upstreams();
    let (sandbox, port) = (Sandbox::new(), free_port());
    let forwarded = format!("# für später\nforward corp.test {first}\n");
    for (name, text) in [
        ("Corefile", format!(".:{port} {{\nbind 127.0.0.1\nimport rest\n}}\n")),
        ("rest", "hosts hosts {\nfallthrough\n}\nfile db z.test\nforward . resolv.conf\n".into()),
        ("hosts", "192.0.2.7 host.test\n".into()),
        ("db", format!("{ZONE}www A 192.0.2.8\n")),
        ("resolv.conf", nameserver(&stock)),
        (OVERRIDE, forwarded.clone()),
    ] {
        sandbox.write(name, utf16(&text));
    }
    assert_eq!(sandbox.run(&["check"]).success().output(), "Corefile: ok\n");
    let daemon =
        Daemon::arguments(&["serve", "--conf", "Corefile"]).sandbox(sandbox).port(port).start();
    for (name, address) in [
        ("host.test", "192.0.2.7"),
        ("www.z.test", "192.0.2.8"),
        ("a.test", STOCK),
        ("corp.test", FIRST),
    ] {
        assert_eq!(daemon.lookup(name).ips(), [address], "{name}");
    }

    daemon.edit_override("set --host fixed.test 192.0.2.9");
    assert_eq!(daemon.lookup("fixed.test").ips(), ["192.0.2.9"]);
    let edited = std::fs::read(daemon.sandbox().override_file()).unwrap();
    assert_eq!(edited, utf16(&(forwarded + "host 192.0.2.9 fixed.test\n")));
}

#[test]
fn any_space_separates_the_words_of_a_hosts_line() {
    let hosts = "192.0.2.1\u{a0}a.test\u{a0}b.test\r\u{feff}192.0.2.2\u{3000}c.test\r";
    let daemon = Daemon::block("hosts hosts").file("hosts", hosts).start();
    assert_eq!(daemon.lookup("b.test").ips(), ["192.0.2.1"]);
    assert_eq!(daemon.lookup("c.test").ips(), ["192.0.2.2"]);
}

#[test]
fn a_skipped_line_gets_a_warning_with_its_number() {
    let [stock, ..] = upstreams();
    let daemon = Daemon::block("hosts hosts {\nfallthrough\n}\nforward . resolv.conf")
        .file("hosts", "# fine\na.test 192.0.2.1\n192.0.2.2\n192.0.2.3 b\u{200b}.test\n")
        .file("resolv.conf", &format!("namserver ::1\nnameserver {stock} ::2\nnameserver ::1#54\n"))
        .override_file("\nsearch corp.test\n")
        .start();
    let checked = daemon.run(&["check"]).success().output();
    for expected in [
        "hosts:2: `a.test` is not an address",
        "hosts:3: `192.0.2.2` has no name",
        "hosts:4: `b\\u{200b}.test` is skipped: the name holds a zero-width space (U+200B)",
        "resolv.conf:1: `namserver` is not a keyword",
        "resolv.conf:2: `::2` is skipped",
        "resolv.conf:3: `::1#54` is not an address",
        "upstreams.conf:2: `search` has no effect",
    ] {
        assert!(checked.contains(expected), "no {expected:?} in:\n{checked}");
        daemon
            .wait_for_line(expected, |line| line.contains("[WARNING]") && line.contains(expected));
    }

    daemon.write("hosts", &"oops\n".repeat(1000));
    daemon.wait_for_log("hosts:20: `oops`");
    daemon.wait_for_log("119, 120, and 880 more");
}

#[test]
fn a_name_in_any_script_means_its_ascii_form() {
    let [stock, first, _] = upstreams();
    let corefile = format!(
        "Bücher.test:@port {{\nbind 127.0.0.1\ncache\nrewrite name ält.bücher.test hosts.bücher.test\n\
         hosts hosts {{\n192.0.2.6 inline.bücher.test\nfallthrough\n}}\nfile db z.bücher.test\n\
         forward bücher.test {stock}\n}}\n"
    );
    let daemon = Daemon::corefile(&corefile)
        .file("hosts", "192.0.2.7 hosts.bücher.test\n")
        .file("db", &format!("{ZONE}www CNAME bücher\nbücher A 192.0.2.8\n"))
        .override_file(&format!("forward corp.bücher.test {first}\n"))
        .start();
    daemon.edit_override("set --host fixed.bücher.test 192.0.2.9");
    for (label, address) in [
        ("a", STOCK),
        ("corp", FIRST),
        ("inline", "192.0.2.6"),
        ("hosts", "192.0.2.7"),
        ("xn--lt-uia", "192.0.2.7"),
        ("www.z", "192.0.2.8"),
        ("fixed", "192.0.2.9"),
    ] {
        assert_eq!(daemon.lookup(&format!("{label}.{PUNYCODE}")).ips(), [address], "{label}");
    }
    daemon.run(&["query", "a.bücher.test"]).success().says(PUNYCODE).says(STOCK);
    daemon.run(&["cache", "list", "--zone", "bücher.test"]).success().says(PUNYCODE);
    daemon.run(&["cache", "flush", "a.bücher.test"]).success();
    daemon.lookup(&format!("a.{PUNYCODE}"));
    assert_eq!(stock.count(&format!("a.{PUNYCODE}")), 2);
}

#[test]
fn smart_quotes_and_invisible_characters_are_named() {
    check("“corp.test” {\nwhoami\n}").expect_code(1).says("the smart quote “ (U+201C)");
    for (directive, code, named) in [
        ("forward corp\u{200b}.test ::1", 1, "a zero-width space (U+200B)"),
        ("forward . ::1\u{200e}", 1, "(U+200E)"),
        ("\u{feff}cache", 1, "a byte order mark (U+FEFF)"),
        ("rewrite name a–b.test c.test", 1, "the dash –"),
        ("chaos ‘mine’", 0, "the smart quote ‘"),
    ] {
        check_block(directive).expect_code(code).says("Corefile:2").says(named);
    }
    assert_eq!(check_block("chaos \"it’s\" # “fine”").success().output(), "Corefile: ok\n");

    let sandbox = Sandbox::new();
    sandbox.write("Corefile", b"b\xfccher.test {\n}");
    sandbox.run(&["check"]).expect_code(1).says("a byte that is not UTF-8");
    sandbox.write("db", format!("{ZONE}w\u{ad}w A 192.0.2.1\n"));
    sandbox.check_block("file db z.test").expect_code(1).says("db:2").says("a soft hyphen");
    edit(&sandbox, "set --zone ‘a.test’ ::1").expect_code(2).says("U+2018");
    sandbox.run(&["query", "a.test\u{200b}"]).expect_code(2).says("U+200B");
}

#[test]
fn a_variable_that_is_not_set_is_called_so() {
    check_block("forward . {$UPSTREAM}").expect_code(1).says("$UPSTREAM is not set");
    check(".:{%PORT%} {\n}").expect_code(1).says("$PORT is not set");
    check_block("chaos v{$VERSION}").success().says("$VERSION is not set");
}
