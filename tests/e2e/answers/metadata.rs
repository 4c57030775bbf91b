use super::*;

#[test]
fn log_reads_the_upstream_the_view_and_its_own_labels() {
    let upstream = Upstream::new(|request| match request.is_under("absent.test") {
        true => request.reply(NXDomain),
        false => request.answer("192.0.2.1", 300),
    });
    let daemon = Daemon::block(&format!(
        "metadata test\nview all {{\nexpr true\n}}\ncache\nforward . {upstream}\n\
         log . \"> {{name}} {{/forward/upstream}} {{/view/name}} {{/log/type}} {{/log/class}} {{/no/such}}\""
    ))
    .workers(1)
    .start();
    for name in ["a.test", "a.test", "absent.test", "a.example"] {
        daemon.lookup(name);
    }
    daemon.wait_for_log("a.example.");
    assert_eq!(
        daemon.log_lines("] > "),
        [
            format!("[INFO] > a.test. {upstream} all NOERROR success -"),
            "[INFO] > a.test. - all NOERROR success -".to_owned(),
            format!("[INFO] > absent.test. {upstream} all NXDOMAIN denial -"),
            format!("[INFO] > a.example. {upstream} - NOERROR success -"),
        ]
    );
}

#[test]
fn rewrite_and_template_read_labels_for_the_name_that_was_asked() {
    let upstream = Upstream::answering("192.0.2.1");
    let daemon = Daemon::block(&format!(
        r#"metadata asked.test
        view blue {{
            expr metadata('view/name') == 'blue' || name() endsWith '.example.'
        }}
        rewrite name txt.asked.test txt.elsewhere
        rewrite edns0 local set 0xffee {{view/name}}
        template IN TXT {{
            answer "{{{{ .Name }}}} TXT \"<{{{{ .Meta `view/name` }}}}>\""
        }}
        forward . {upstream}"#
    ))
    .start();
    assert_eq!(daemon.ask(&query("txt.asked.test", TXT)).data(), ["<blue>"]);
    assert_eq!(daemon.ask(&query("txt.example", TXT)).data(), ["<>"]);
    let sent = |name| {
        daemon.lookup(name);
        upstream.wait_for_query(name).message.option(0xffee)
    };
    assert_eq!(sent("a.asked.test"), Some(b"blue".to_vec()));
    assert_eq!(sent("a.example"), None);
    assert_eq!(daemon.lookup("other.test").response_code, Refused);
}

#[test]
fn a_label_without_the_directive_gives_a_warning() {
    let users = [
        "log . {/a/b}",
        "rewrite edns0 local set 1 {a/b}",
        "template IN TXT {\nanswer \"a TXT x{{ .Meta `a/b` }}\"\n}",
        "view v {\nexpr metadata('a/b') == ''\n}",
        "dnstap socket {\nextra {/a/b}\n}",
    ];
    for directive in users {
        check_block(directive).says("`a/b` has no value").success();
    }
    let with_metadata = format!("metadata\n{}", users.join("\n")).replace("a/b", "view/name");
    assert!(!check_block(&with_metadata).success().output().contains("has no value"));
}

#[test]
fn file_and_auto_name_the_wildcard_that_answers() {
    let zone = "@ 60 SOA ns admin 1 1 1 1 60\n*.w 60 A 192.0.2.1\nplain 60 A 192.0.2.2\n";
    let sources = "file zones/db.one.test one.test\nauto two.test {\ndirectory zones\n}";
    let daemon = Daemon::block(&format!("metadata\nlog . \"> {{/zone/wildcard}}\"\n{sources}"))
        .file("zones/db.one.test", zone)
        .file("zones/db.two.test", zone)
        .workers(1)
        .start();
    for name in ["a.w.one.test", "plain.one.test", "a.w.two.test"] {
        daemon.lookup(name);
    }
    daemon.wait_for_log("> *.w.two.test.");
    assert_eq!(daemon.log_lines("] > ")[..2], ["[INFO] > *.w.one.test.", "[INFO] > -"]);
}

#[test]
fn a_misspelt_label_gives_a_warning() {
    check_block("metadata\nlog . {/forward/upstrem}").success().says("`forward/upstream`");
}
