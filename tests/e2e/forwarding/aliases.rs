//! The override along a chain of aliases.

use super::*;

const PUBLIC: &str = "203.0.113.1";

/// `app.test` leads through `edge.test` to `srv.corp.test`, for which it has an address.
/// `gone.test` leads there too, but then it denies the name.
fn public() -> Upstream {
    Upstream::new(|request| match request.name().as_str() {
        "app.test" => request.reply_with([
            cname_record("app.test", "edge.test"),
            cname_record("edge.test", "srv.corp.test"),
            address_record(&name("srv.corp.test"), 300, PUBLIC),
        ]),
        "gone.test" => request
            .deny(NXDomain, 300)
            .add_answer(cname_record("gone.test", "srv.corp.test"))
            .clone(),
        _ => request.answer(PUBLIC, 300),
    })
}

#[test]
fn a_host_line_decides_the_end_of_the_chain() {
    let public = public();
    for cache in ["", "cache"] {
        let builder = Daemon::block(&format!("{cache}\nforward . {public}"));
        let daemon = builder.override_file("host 10.0.0.5 srv.corp.test").start();
        for _ in 0..2 {
            assert_eq!(
                daemon.lookup("App.Test").data(),
                ["edge.test.", "srv.corp.test.", "10.0.0.5"]
            );
            let reply = daemon.lookup("gone.test");
            assert_eq!((reply.response_code, reply.ips()), (NoError, vec!["10.0.0.5".to_owned()]));
            assert_eq!(
                daemon.ask(&query("app.test", AAAA)).data(),
                ["edge.test.", "srv.corp.test."]
            );
        }
    }
}

#[test]
fn a_forward_line_decides_the_end_of_the_chain_even_when_its_upstream_fails() {
    let (public, mut inside) = (public(), Upstream::answering(FIRST));
    let daemon = Daemon::forwarding_to(&public)
        .override_file(&format!("forward corp.test {inside}"))
        .start();
    assert_eq!(daemon.lookup("app.test").data(), ["edge.test.", "srv.corp.test.", FIRST]);
    assert_eq!(daemon.lookup("gone.test").ips(), [FIRST]);

    inside.script(|request| request.deny(NXDomain, 60));
    let reply = daemon.lookup("app.test");
    assert_eq!(
        (reply.response_code, reply.answers.len(), reply.authorities.len()),
        (NXDomain, 2, 1)
    );
    inside.stop();
    let reply = daemon.lookup("app.test");
    assert_eq!((reply.response_code, reply.ips().len()), (ServFail, 0));
}

#[test]
fn a_cached_chain_follows_every_edit() {
    let (public, inside) = (public(), Upstream::answering(FIRST));
    let daemon = Daemon::block(&format!("cache\nforward . {public}")).start();
    daemon.lookup("unrelated.test");
    assert_eq!(daemon.lookup("app.test").ips(), [PUBLIC]);
    let edits = [
        (format!("set --zone corp.test {inside}"), FIRST),
        ("set --host edge.test 10.0.0.5".to_owned(), "10.0.0.5"),
        ("unset --host edge.test".to_owned(), FIRST),
        ("unset --zone corp.test".to_owned(), PUBLIC),
    ];
    for (edit, address) in edits {
        daemon.edit_override(&edit);
        eventually(&edit, || daemon.lookup("app.test").ips() == [address]);
    }
    let asked = public.count("unrelated.test");
    daemon.lookup("unrelated.test");
    assert_eq!(public.count("unrelated.test"), asked);
}

#[test]
fn aliases_that_lead_back_and_forth_between_two_zones_fail() {
    let upstream = Upstream::new(|request| {
        let target = if request.is_under("a.test") { "x.b.test" } else { "x.a.test" };
        request.reply_with([cname_record(&request.name(), target)])
    });
    let overrides = format!("forward a.test {upstream}\nforward b.test {upstream}");
    let daemon = Daemon::forwarding_to(&upstream).override_file(&overrides).start();
    assert_eq!(daemon.lookup("x.a.test").response_code, ServFail);
}

#[test]
fn an_additional_address_for_an_overridden_name_is_left_out() {
    let upstream = Upstream::new(|request| {
        let additional =
            ["srv.corp.test", "other.test"].map(|it| address_record(&name(it), 300, PUBLIC));
        request.answer(PUBLIC, 300).add_additionals(additional).clone()
    });
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    assert_eq!(daemon.lookup("a.test").additionals.len(), 2);
    daemon.edit_override("set --host srv.corp.test 10.0.0.5");
    eventually("it to go", || {
        daemon.lookup("a.test").additionals == [address_record(&name("other.test"), 300, PUBLIC)]
    });
}
