use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;
use crate::harness::eventually;

#[test]
fn reads_that_get_a_500_go_to_another_endpoint_and_the_sick_one_is_set_aside() {
    let sick = Upstream::start(|_, _| Reply::new(500, "sick"));
    let others = [healthy(), healthy()];
    let abide = serve_all(&[&others[0], &sick, &others[1]], "");
    for _ in 0..30 {
        assert_eq!(abide.get("/").status, 200);
    }
    abide.await_log("endpoint is set aside");
    let label = format!(r#"endpoint="{}""#, sick.url());
    assert_eq!(abide.metric("abide_endpoint_set_aside", &[&label]), 1.0);
    let failed = abide.metric(
        "abide_endpoint_attempts_total",
        &[&label, r#"result="failed""#],
    );
    assert!(failed == sick.count("/") as f64 && failed < 6.0, "{failed}");
    let status = abide.status();
    assert_eq!(
        status["endpoints"][1]["set_aside"],
        "its reads keep failing"
    );
    assert!(
        abide
            .log()
            .contains(&format!(r#""endpoint":"{}""#, sick.url()))
    );
}

#[test]
fn a_write_that_gets_a_500_is_not_sent_elsewhere_and_the_last_endpoint_is_kept() {
    let sick = [(); 2].map(|()| Upstream::start(|_, _| Reply::new(500, "sick")));
    let abide = serve_all(&[&sick[0], &sick[1]], "");
    for _ in 0..10 {
        assert_eq!(abide.post("/", "").text(), "sick");
    }
    assert_eq!([sick[0].count("/"), sick[1].count("/")], [5, 5]);
    assert_eq!(abide.get("/read").text(), "sick");
    assert_eq!([sick[0].count("/read"), sick[1].count("/read")], [1, 1]);
}

#[test]
fn the_least_busy_endpoint_is_chosen() {
    let endpoints = [(); 2].map(|()| {
        Upstream::start(|request, _| {
            if request.target == "/slow" {
                Reply::hang()
            } else {
                Reply::new(200, "")
            }
        })
    });
    let abide = serve_all(&[&endpoints[0], &endpoints[1]], "");
    let _slow = abide.begin("POST", "/slow", "");
    eventually("it is sent", || {
        endpoints.iter().any(|own| own.count("/slow") == 1)
    });
    for _ in 0..6 {
        abide.get("/quick");
    }
    for endpoint in &endpoints {
        assert_eq!(endpoint.count("/quick"), 6 - 6 * endpoint.count("/slow"));
    }
}

#[test]
fn a_read_that_waits_on_an_endpoint_which_becomes_unready_goes_to_another() {
    let is_frozen = Arc::new(AtomicBool::new(false));
    let freezing = Upstream::start(move |request, _| match &*request.target {
        "/health" => Reply::new(if is_frozen.load(SeqCst) { 503 } else { 200 }, ""),
        _ => {
            is_frozen.store(true, SeqCst);
            Reply::hang()
        }
    });
    let other = healthy();
    let keys = "deadline: 1h, readiness: {probes: {path: /health}, interval: 20ms, ready_interval: 20ms, quorum: 1}";
    let abide = serve_all(&[&freezing, &other], keys);
    while freezing.count("/read") == 0 {
        assert_eq!(abide.get("/read").text(), "ok");
    }
}

#[test]
fn a_long_poll_on_an_endpoint_which_becomes_unready_still_gets_its_answer() {
    let (is_unready, is_answered) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicBool::new(false)),
    );
    let flags = (is_unready.clone(), is_answered.clone());
    let draining = Upstream::start(move |request, _| match &*request.target {
        "/health" => Reply::new(if flags.0.load(SeqCst) { 503 } else { 200 }, ""),
        _ => {
            flags.0.store(true, SeqCst);
            eventually("the poll may end", || flags.1.load(SeqCst));
            Reply::new(200, "news")
        }
    });
    let other = Upstream::start(move |request, _| match &*request.target {
        "/health" => Reply::new(if is_unready.load(SeqCst) { 200 } else { 503 }, ""),
        _ => Reply::hang(),
    });
    let keys = "deadline: 1h, readiness: {probes: {path: /health}, interval: 20ms, ready_interval: 20ms, quorum: 1}";
    let abide = serve_all(&[&draining, &other], keys);
    let mut client = abide.begin("GET", "/poll", "");
    eventually("it is tried on the other", || other.count("/poll") == 1);
    is_answered.store(true, SeqCst);
    assert_eq!(client.read().unwrap().text(), "news");
}

#[test]
fn the_fallback_serves_only_while_no_endpoint_is_ready_and_gets_no_credential_of_theirs() {
    for readiness in [
        "",
        "readiness: {probes: {path: /health}, interval: 20ms, headers: {x-token: of-probes}}",
    ] {
        let (primary, standby) = (
            Upstream::start(|_, _| Reply::new(200, "primary")),
            healthy(),
        );
        let abide = serve_all(
            &[&primary],
            &format!(
                "deadline: 1h, request_headers: {{set: {{x-api-key: of-primary}}}}, \
                 fallback: {{url: '{}', request_headers: {{set: {{x-other: own}}}}}}, {readiness}",
                standby.url()
            ),
        );
        assert_eq!(abide.get("/work").text(), "primary");
        primary.down();
        assert_eq!(abide.get("/work").text(), "ok");
        assert_eq!(abide.status()["state"], "ready");
        primary.up();
        eventually("the primary serves again", || {
            abide.get("/work").text() == "primary"
        });
        for request in standby.seen() {
            let headers = ["x-api-key", "x-token", "x-other"].map(|name| request.header(name));
            assert_eq!(headers, [None, None, Some("own")]);
        }
    }
}
