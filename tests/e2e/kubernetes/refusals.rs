//! An API server that is overloaded, and says so.

use std::time::Duration;

use serde_json::{Value, json};

use super::mock_api::{ApiRequest, MockApi, Response};
use super::{kubernetes, outcome, wait_for_outcome, warnings};
use crate::support::*;

const WEB: &str = "web.shop.svc.cluster.local";
/// Long enough for several retries, if the daemon did not wait.
const SEVERAL_RETRIES: Duration = Duration::from_secs(2);

fn start(api: &MockApi) -> Daemon {
    api.service("web", "10.96.0.20");
    api.daemon(&kubernetes("kubeconfig".as_ref(), "startup_timeout 0s")).start()
}

fn status(code: u16) -> Value {
    json!({"code": code, "details": null})
}

fn status_with_wait(seconds: u32) -> Value {
    json!({"code": 429, "details": {"retryAfterSeconds": seconds}})
}

fn is_service_list(request: &ApiRequest) -> bool {
    request.plural == "services" && !request.is_watch
}

fn is_service_watch(request: &ApiRequest) -> bool {
    request.plural == "services" && request.is_watch
}

/// Gives the first `count` requests that `refused` picks this response.
fn refuse(
    api: &MockApi,
    mut count: usize,
    refused: fn(&ApiRequest) -> bool,
    response: fn() -> Response,
) {
    api.script(move |request| {
        if count == 0 || !refused(request) {
            return Response::Usual;
        }
        count -= 1;
        response()
    });
}

#[test]
fn every_form_of_retry_after_is_obeyed() {
    type Case = (fn(&ApiRequest) -> bool, fn() -> Response);
    const DATE: &str = "Fri, 01 Jan 2100 00:00:00 GMT";
    let cases: [Case; 6] = [
        (is_service_list, || Response::Refusal(status(429), Some("60".into()))),
        (is_service_list, || Response::Refusal(status(503), Some(DATE.into()))),
        (is_service_list, || Response::Refusal(status_with_wait(60), None)),
        (is_service_watch, || Response::Refusal(status(429), Some(u64::MAX.to_string()))),
        (is_service_watch, || Response::Refusal(status_with_wait(60), None)),
        (is_service_watch, || Response::ErrorEvent(status_with_wait(60))),
    ];
    let running = cases.map(|(refused, response)| {
        let api = MockApi::start();
        refuse(&api, usize::MAX, refused, response);
        let daemon = start(&api);
        eventually("the refusal to show", || warnings(&daemon).contains("refused"));
        (api, daemon, refused)
    });
    throughout(SEVERAL_RETRIES, || {
        assert_eq!(running.each_ref().map(|(api, _, refused)| api.count(refused)), [1; 6]);
    });
}

#[test]
fn requests_resume_when_the_wait_is_over() {
    let api = MockApi::start();
    refuse(&api, 1, is_service_list, || Response::Refusal(status(429), Some("1".into())));
    let daemon = start(&api);
    wait_for_outcome(&daemon, WEB, "10.96.0.20");
    eventually("no more warnings", || warnings(&daemon) == "[]");
}

#[test]
fn one_refusal_holds_back_every_watcher_of_the_server() {
    let api = MockApi::start();
    let daemon = start(&api);
    eventually("all watches", || api.open_watches() == 3);
    refuse(&api, 1, is_service_watch, || Response::Refusal(status(429), Some("60".into())));
    api.end_watches("services");
    eventually("the refusal to show", || warnings(&daemon).contains("429"));

    let before = api.count(|_| true);
    api.end_watches("namespaces");
    let kubeconfig = daemon.sandbox().path("kubeconfig");
    let upstream = format!("k8s://shop/dns?kubeconfig={}", kubeconfig.display());
    daemon.write_block(&format!(
        "{}\nforward . {upstream}",
        kubernetes(&kubeconfig, "startup_timeout 0s")
    ));
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("Reloading complete");
    throughout(SEVERAL_RETRIES, || assert_eq!(api.count(|_| true), before));
}

#[test]
fn a_refused_watch_is_resumed_without_a_list() {
    let responses: [fn() -> Response; 4] = [
        || Response::Refusal(status(429), None),
        || Response::Refusal(status(503), Some("soon".into())),
        || Response::Refusal(status(403), None),
        || Response::ErrorEvent(status(429)),
    ];
    for response in responses {
        let api = MockApi::start();
        refuse(&api, 2, is_service_watch, response);
        let daemon = start(&api);
        eventually("all watches", || api.open_watches() == 3);
        assert_eq!((api.count(is_service_list), api.count(is_service_watch)), (1, 3));
        api.service("web", "10.96.0.21");
        wait_for_outcome(&daemon, WEB, "10.96.0.21");
    }
}

#[test]
fn a_version_that_the_server_lacks_leads_to_a_list() {
    let responses: [fn() -> Response; 3] = [
        || Response::Refusal(status(410), None),
        || Response::ErrorEvent(status(410)),
        || {
            let causes = json!([{"reason": "ResourceVersionTooLarge"}]);
            Response::ErrorEvent(json!({"code": 504, "details": {"causes": causes}}))
        },
    ];
    for response in responses {
        let api = MockApi::start();
        refuse(&api, 1, is_service_watch, response);
        let _daemon = start(&api);
        eventually("all watches", || api.open_watches() == 3);
        assert_eq!(api.count(is_service_list), 2);
    }
}

#[test]
fn a_list_goes_on_from_a_refused_page_unless_it_has_expired() {
    let cases: [(fn() -> Response, usize); 2] = [
        (|| Response::Refusal(status(429), None), 1),
        (|| Response::Refusal(status(410), None), 2),
    ];
    for (response, first_pages) in cases {
        let api = MockApi::start();
        (0..300).for_each(|n| api.service(&format!("s{n}"), "10.96.1.1"));
        refuse(&api, 1, |request| request.offset > 0, response);
        let daemon = start(&api);
        wait_for_outcome(&daemon, "none.shop.svc.cluster.local", "NXDOMAIN");
        assert_eq!(outcome(&daemon, "s0.shop.svc.cluster.local", A), "10.96.1.1");
        assert_eq!(outcome(&daemon, WEB, A), "10.96.0.20");
        assert_eq!(
            api.count(|request| is_service_list(request) && request.offset == 0),
            first_pages
        );
    }
}
