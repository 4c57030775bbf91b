//! `unloop override`, with no daemon running.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::*;

#[test]
fn set_show_and_unset_cover_every_kind_of_line() {
    let sandbox = Sandbox::new();
    edit(&sandbox, "show").success().says("No override is set");
    edit(&sandbox, "set 127.0.0.2,127.0.0.3:54").success().says("Updated");
    edit(&sandbox, "set --zone corp.test tls://127.0.0.4").success();
    edit(&sandbox, "set --fallback ::1").success();
    edit(&sandbox, "set --host registry.test 192.0.2.7 2001:db8::7").success();
    assert_eq!(
        sandbox.read(OVERRIDE),
        "nameserver 127.0.0.2\nnameserver 127.0.0.3:54\nforward corp.test tls://127.0.0.4\n\
         fallback ::1\nhost 192.0.2.7 registry.test\nhost 2001:db8::7 registry.test\n"
    );
    assert_eq!(
        edit(&sandbox, "show --json").success().json(),
        json!({
            "file": sandbox.override_file(),
            "upstreams": [
                {"zone": ".", "address": "127.0.0.2:53", "line": 1, "fallback": false},
                {"zone": ".", "address": "127.0.0.3:54", "line": 2, "fallback": false},
                {"zone": "corp.test.", "address": "tls://127.0.0.4:853", "line": 3, "fallback": false},
                {"zone": ".", "address": "[::1]:53", "line": 4, "fallback": true},
            ],
            "hosts": [{"name": "registry.test.", "addresses": ["192.0.2.7", "2001:db8::7"]}],
            "error": null,
        })
    );

    for words in ["unset", "unset --zone CORP.test.", "unset --host registry.test"] {
        edit(&sandbox, words).success().says("Updated");
    }
    assert_eq!(sandbox.read(OVERRIDE), "fallback ::1\n");
    edit(&sandbox, "unset").success().says("Nothing to change");
}

#[test]
fn what_show_prints_is_an_override_file() {
    let sandbox = Sandbox::new();
    sandbox.write(OVERRIDE, "fe80::1%lo\nforward 10.0.0.0/23 ::1\nfallback ::2\nhost ::3 a b");
    let shown = edit(&sandbox, "show").success().stdout;
    sandbox.write(OVERRIDE, &shown);
    assert_eq!(edit(&sandbox, "show").success().stdout, shown);
}

#[test]
fn a_wrong_call_changes_nothing() {
    let sandbox = Sandbox::new();
    edit(&sandbox, "set 127.0.0.2").success();
    for (words, cause) in [
        ("set 127.0.0.256", "not an IP address"),
        ("set 127.0.0.1#5353", "127.0.0.1:5353"),
        ("set --zone a..b 127.0.0.1", "empty label"),
        ("set --host a.test 127.0.0.1:53", "not an IP address"),
        ("set --zone a --fallback 127.0.0.1", "cannot be used with"),
        ("set", "UPSTREAM"),
    ] {
        edit(&sandbox, words).expect_code(2).says(cause);
    }
    assert_eq!(sandbox.read(OVERRIDE), "nameserver 127.0.0.2\n");
}

#[test]
fn a_broken_file_is_explained_and_left_alone() {
    let sandbox = Sandbox::new();
    edit(&sandbox, "set 127.0.0.2").success();
    let broken = "# mine\nforwrad corp.test 127.0.0.3\n";
    sandbox.write(OVERRIDE, broken);

    let shown = edit(&sandbox, "show").expect_code(1).says("upstreams.conf:2");
    shown.says("did you mean `forward`?").says("nameserver 127.0.0.2:53");
    edit(&sandbox, "set 127.0.0.4").expect_code(1).says("upstreams.conf:2").says("left as it is");
    assert_eq!(sandbox.read(OVERRIDE), broken);
}

#[test]
fn set_keeps_the_mode_and_the_users_own_link() {
    let sandbox = Sandbox::new();
    let real = sandbox.write("elsewhere/dns.conf", "# mine\n");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("../elsewhere/dns.conf", sandbox.override_file()).unwrap();

    edit(&sandbox, "set 127.0.0.2").success();
    assert_eq!(sandbox.read("elsewhere/dns.conf"), "# mine\nnameserver 127.0.0.2\n");
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(sandbox.override_file().is_symlink());
}

#[test]
fn another_override_file_has_its_own_last_good_copy() {
    let sandbox = Sandbox::new();
    edit(&sandbox, "set 127.0.0.2").success();
    edit(&sandbox, "set 127.0.0.3 --override other.conf").success();
    sandbox.write(OVERRIDE, "broken");
    sandbox.write("other.conf", "broken");

    edit(&sandbox, "show").expect_code(1).says("127.0.0.2:53");
    edit(&sandbox, "show --override other.conf").expect_code(1).says("127.0.0.3:53");
}

#[test]
fn a_missing_resolv_conf_is_only_a_warning() {
    let sandbox = Sandbox::new();
    let later = sandbox.path("later.conf");
    edit(&sandbox, &format!("set {}", later.display())).success().says("does not exist");
}

#[test]
fn a_relative_kubeconfig_is_stored_as_the_daemon_will_find_it() {
    let sandbox = Sandbox::new();
    edit(&sandbox, "set k8s://dns/resolver?kubeconfig=parent").success().says("does not exist");
    let stored = format!("k8s://dns/resolver?kubeconfig={}", sandbox.path("parent").display());
    edit(&sandbox, "show").success().says(&stored);
}
