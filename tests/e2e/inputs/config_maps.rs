//! `unloop check` on ConfigMaps, and on the fragments that they hold.

use serde_json::{Value, json};

use super::*;

const COREDNS: &str = "\
apiVersion: v1
data:
  Corefile: |
    .:53 {
        cache 30
        import /etc/coredns/custom/*.override
        forward . 127.0.0.1:5301
    }
    import /etc/coredns/custom/*.server
  NodeHosts: |
    192.0.2.1 node
kind: ConfigMap
metadata:
  creationTimestamp: \"2026-01-01T00:00:00Z\"
  name: coredns
";

fn custom(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "coredns-custom"}, "data": data})
}

fn check_piped(text: &str, arguments: &str) -> CommandOutput {
    let sandbox = Sandbox::new();
    sandbox.write("input", text);
    let script = format!("cat input | \"$0\" check {arguments}");
    run(sandbox.command("sh").args(["-c", &script, UNLOOP]))
}

#[test]
fn an_error_names_the_key_and_the_line_within_it() {
    check(COREDNS).success();
    let mistyped = COREDNS.replace("cache", "cahce");
    for argument in ["-", "stdin", "/dev/stdin", "input"] {
        check_piped(&mistyped, argument).expect_code(1).says("ConfigMap coredns, Corefile:2");
    }
    check_piped(&mistyped, "").says("unloop check -");

    // kubectl prints a value as one quoted string if a line of it ends in a space.
    let quoted = "apiVersion: v1\ndata:\n  Corefile: \". { \\n\\tlog\\n\\tcache\n    0\\n}\\n\"\n\
                  kind: ConfigMap\nmetadata:\n  name: dns\n";
    let error = &check_piped(quoted, "- --json").expect_code(1).json()["errors"][0];
    assert_eq!((&error["file"], &error["line"]), (&json!("ConfigMap dns, Corefile"), &json!(3)));
}

#[test]
fn custom_keys_are_checked_alone_or_where_the_corefile_imports_them() {
    let good = json!({"a.override": "log\ncache", "b.server": "corp.test {\nforward . ::1\n}"});
    let good = custom(good).to_string();
    assert_eq!(check(&good).success().output(), "Corefile: ok\n");
    let both = format!("{COREDNS}---\n{good}\n");
    check(&both).expect_code(1).says("only once").says("ConfigMap coredns-custom, a.override:2");

    for (key, text, expected) in [
        ("a.override", "log\ncorp.test {\n}", "coredns-custom, a.override:2"),
        ("b.server", "corp.test {\nlog\nforwrad . ::1\n}", "coredns-custom, b.server:3"),
        ("upstreams.conf", "\nnamserver ::1", "coredns-custom, upstreams.conf:2"),
    ] {
        let list =
            json!({"kind": "List", "items": [{"kind": "Service"}, custom(json!({key: text}))]});
        check(&format!("{list:#}")).expect_code(1).says(expected);
    }
    let mistyped = custom(json!({"a.overide": "log"})).to_string();
    check(&mistyped).success().says("a.overide has no effect");
}

#[test]
fn a_manifest_with_nothing_to_check_is_an_error() {
    check_piped("", "-").expect_code(1).says("stdin is empty");
    check("apiVersion: v1\nkind: Service\n").expect_code(1).says("no ConfigMap");
    check("apiVersion: v1\ndata:\n\t- [\n").expect_code(1).says("not valid YAML");
}

#[test]
fn an_override_file_holds_directives() {
    let sandbox = Sandbox::new();
    sandbox.write("a.override", "forward corp.test ::1 {\nforce_tcp\n}\nlog\n");
    assert_eq!(sandbox.run(&["check", "a.override"]).success().output(), "a.override: ok\n");
    sandbox.write("a.override", "forwrad corp.test ::1\n");
    sandbox.run(&["check", "a.override"]).expect_code(1).says("a.override:1").says("`forward`");
    check_piped("forward corp.test\n", "-").says("`forward` is taken as the name of a zone");
}
