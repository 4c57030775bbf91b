//! `-log-format=json`.

use serde_json::{Value, json};

use super::*;

#[track_caller]
fn records(log: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let records: Vec<Value> = log.lines().map(parse).collect();
    for record in &records {
        assert!(record["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{record}");
        assert!(record["level"].is_string() && record["msg"].is_string(), "{record}");
    }
    records
}

#[test]
fn every_line_is_json_in_both_forms_of_call() {
    for arguments in [
        &["-log-format=json", "-conf", "Corefile"][..],
        &["--log-format", "json"],
        &["serve", "--conf", "Corefile", "--log-format", "json"],
    ] {
        let corefile = ".:@port {\nbind 127.0.0.1\nlog . \"{name} {rcode}\"\nerrors\n\
                        acl dropped.test {\ndrop\n}\n}\n";
        let daemon = Daemon::arguments(arguments).file("Corefile", corefile).spawn();
        daemon.wait_for_log("\"msg\":\"unloop-");
        let mut odd = query("x.test", TXT).with_edns(1232);
        odd.queries[0].name = Name::from_labels([&b"a\"\n"[..], b"test"]).unwrap();
        daemon.ask(&odd);
        daemon.udp().connect().send(&query("dropped.test", A));
        daemon.wait_for_log("dropped.test");
        daemon.write("Corefile", "nonsense {");
        daemon.signal(Signal::USR1);
        daemon.wait_for_log("Corefile:1");
        daemon.signal(Signal::TERM);
        daemon.wait_for_exit();

        let records = records(&daemon.log());
        let find = |field: &str, value: &str| {
            records.iter().find(|record| record[field] == value).expect(value)
        };
        let logged = find("qtype", "TXT");
        let expected = json!({
            "level": "INFO", "plugin": "log", "msg": r#"a\"\010.test. SERVFAIL"#,
            "client_ip": "127.0.0.1", "qname": r#"a\"\010.test."#, "qclass": "IN",
            "protocol": "udp", "id": odd.id, "opcode": 0, "request_size": odd.bytes().len(),
            "dnssec_ok": false, "bufsize": 1232, "rcode": "SERVFAIL",
        });
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&logged[field], value, "{field}");
        }
        for field in ["client_port", "response_size", "duration_seconds"] {
            assert!(logged[field].as_f64().unwrap() > 0.0, "{field}");
        }
        assert_eq!(find("qname", "dropped.test.").get("rcode"), Some(&Value::Null));
        let error = find("plugin", "errors");
        assert_eq!(error["level"], "ERROR");
        assert_eq!(error["msg"], r#"2 a\"\010.test. TXT: no next plugin found"#);
    }
}

#[test]
fn an_error_at_the_start_is_json_too() {
    let output = Daemon::block("nonsense").args(&["--log-format=json"]).finish().expect_code(1);
    let records = records(&output.output());
    let last = records.last().unwrap();
    assert_eq!(last["level"], "FATAL");
    assert!(last["msg"].as_str().unwrap().contains("Corefile:3"), "{last}");
}

#[test]
fn an_unknown_format_is_a_usage_error() {
    Daemon::block("whoami").args(&["--log-format=xml"]).finish().expect_code(2).says("text, json");
}
