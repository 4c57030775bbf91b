use super::*;

pub const ZONE: &str = r#"$TTL 1h
@         IN SOA ns admin ( 7 ; serial
                 2h 30m 1w 300 )
          NS     ns
          MX     10 mail
ns        A      192.0.2.53
mail  60  A      192.0.2.25
          AAAA   2001:db8::25
www       CNAME  mail
apex      CNAME  @
away      CNAME  target.example.
dangling  CNAME  nowhere
my_key    TXT    ( "v=1; a" "b\"c" )
_s._tcp   SRV    0 5 80 mail
*.wild    A      192.0.2.7
own.wild  TXT    own
sub       NS     ns.sub
ns.sub    A      192.0.2.54
"#;

pub const SOA_LINE: &str =
    "zone.test. 3600 IN SOA ns.zone.test. admin.zone.test. 7 7200 1800 604800 300";

fn serve(options: &str) -> (Daemon, Upstream) {
    let upstream = Upstream::answering("192.0.2.99");
    let builder =
        Daemon::block(&format!("file db zone.test {{\n{options}\n}}\nforward . {upstream}"));
    (builder.file("db", ZONE).start(), upstream)
}

#[test]
fn answers_come_with_the_zones_servers_and_their_hosts_addresses() {
    let (daemon, _upstream) = serve("");
    let reply = daemon.ask(&query("zone.test", MX));
    assert!(reply.authoritative);
    assert_eq!(lines(&reply.answers), ["zone.test. 3600 IN MX 10 mail.zone.test."]);
    assert_eq!(lines(&reply.authorities), ["zone.test. 3600 IN NS ns.zone.test."]);
    let addresses =
        ["mail.zone.test. 60 IN A 192.0.2.25", "mail.zone.test. 3600 IN AAAA 2001:db8::25"];
    assert_eq!(lines(&reply.additionals), addresses);
    assert_eq!(daemon.ask(&query("my_key.zone.test", TXT)).data(), ["v=1; ab\"c"]);
    assert_eq!(daemon.lookup("elsewhere.test").ips(), ["192.0.2.99"]);
}

#[test]
fn aliases_are_followed_inside_and_outside_the_zone() {
    let (daemon, _upstream) = serve("");
    assert_eq!(daemon.lookup("www.zone.test").data(), ["mail.zone.test.", "192.0.2.25"]);
    assert_eq!(daemon.lookup("away.zone.test").data(), ["target.example.", "192.0.2.99"]);
    let dangling = daemon.lookup("dangling.zone.test");
    assert_eq!((dangling.response_code, dangling.answers.len()), (NXDomain, 1));
}

#[test]
fn wildcards_cover_only_names_that_do_not_exist() {
    let (daemon, _upstream) = serve("");
    let covered = daemon.lookup("a.b.wild.zone.test");
    assert_eq!(lines(&covered.answers), ["a.b.wild.zone.test. 3600 IN A 192.0.2.7"]);
    let denials = [
        ("own.wild", A, NoError),
        ("below.own.wild", A, NXDomain),
        ("a.wild", AAAA, NoError),
        ("_tcp", A, NoError),
        ("missing", A, NXDomain),
    ];
    for (host, kind, code) in denials {
        let reply = daemon.ask(&query(&format!("{host}.zone.test"), kind));
        assert_eq!((reply.response_code, reply.answers.len()), (code, 0), "{host}");
        assert_eq!(lines(&reply.authorities), [SOA_LINE]);
    }
}

#[test]
fn delegations_are_referrals_and_transfers_are_refused() {
    let (daemon, _upstream) = serve("");
    let referral = daemon.lookup("a.sub.zone.test");
    assert!(!referral.authoritative && referral.answers.is_empty());
    assert_eq!(lines(&referral.authorities), ["sub.zone.test. 3600 IN NS ns.sub.zone.test."]);
    assert_eq!(lines(&referral.additionals), ["ns.sub.zone.test. 3600 IN A 192.0.2.54"]);
    assert_eq!(daemon.tcp().ask(&query("zone.test", RecordType::AXFR)).response_code, Refused);
}

#[test]
fn only_missing_names_fall_through() {
    let (daemon, _upstream) = serve("fallthrough");
    assert_eq!(daemon.lookup("missing.zone.test").ips(), ["192.0.2.99"]);
    assert!(daemon.lookup("my_key.zone.test").answers.is_empty());
}

#[test]
fn other_zones_are_refused_when_nothing_follows() {
    let daemon = Daemon::block("file db zone.test").file("db", ZONE).start();
    assert_eq!(daemon.lookup("elsewhere.test").response_code, Refused);
    let reply = daemon.lookup("away.zone.test");
    assert_eq!((reply.response_code, reply.data()), (NoError, vec!["target.example.".into()]));
}

#[test]
fn edits_to_any_included_file_are_loaded_and_a_broken_one_changes_nothing() {
    let daemon = Daemon::block("file zones/db a.test b.test").start();
    assert_eq!(daemon.lookup("host.lab.a.test").response_code, ServFail);
    daemon.run(&["status"]).says("plugin/file: cannot read");

    daemon.write("zones/lab", "host A 192.0.2.1");
    daemon.write("zones/db", "@ 60 SOA ns admin 1 1 1 1 1\n$INCLUDE lab lab");
    eventually("the zone", || daemon.lookup("host.lab.a.test").ips() == ["192.0.2.1"]);

    daemon.write("zones/lab", "host A 192.0.2.2");
    eventually("the edit", || daemon.lookup("host.lab.b.test").ips() == ["192.0.2.2"]);

    daemon.write("zones/lab", "\nhost A 192.0.2");
    daemon.wait_for_log("zones/lab:2: bad A record");
    assert_eq!(
        lines(&daemon.lookup("host.lab.b.test").answers),
        ["host.lab.b.test. 60 IN A 192.0.2.2"]
    );
    daemon.run(&["status"]).says("zones/lab:2: bad A record").says("the old contents stay in use");

    daemon.write("zones/lab", "host A 192.0.2.3");
    eventually("the repair", || daemon.lookup("host.lab.b.test").ips() == ["192.0.2.3"]);
    assert_eq!(daemon.status()["warnings"], serde_json::json!([]));
}

#[test]
fn faults_in_a_zone_are_named_with_their_line() {
    let soa = "@ SOA ns admin 1 1 1 1 1\n";
    let endless = "$GENERATE 0-39999 a$ TXT ${0,250}\n".repeat(2);
    let cases = [
        ("a A 192.0.2.1".to_owned(), "db has no SOA for zone.test."),
        (format!("{soa}$INCLUDE db"), "db:2: more than 64 includes"),
        (format!("{soa}$GENERATE 9-1 a$ A 192.0.2.$"), "db:2: `9-1` is not START-STOP"),
        (format!("{soa}$GENERATE 255-256 a$ A 192.0.2.$"), "db:2: bad A record: `192.0.2.256`"),
        (format!("{soa}{endless}"), "db:3: $GENERATE makes over 16 MiB"),
        (format!("{soa}@ DNSKEY 256 3 13 AAA"), "db:2: bad DNSKEY record"),
        (format!("{soa}@ NSEC3PARAM 1 0 0 -"), "NSEC3 is not supported"),
        (format!("{soa}@ HTTPS 1 . port=1 port=2"), "`port` is given twice"),
    ];
    let sandbox = Sandbox::new();
    for (zone, message) in cases {
        sandbox.write("db", zone);
        sandbox.check_block("file db zone.test").says(message).expect_code(1);
    }
    assert_refused(&[("file db {\ntransfer to *\n}", "zone transfers are not supported")]);
    let unwatched = Daemon::block("file absent {\nreload 0\n}").finish();
    unwatched.says("cannot read absent").expect_code(1);
}
