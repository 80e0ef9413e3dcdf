//! `grpc_status` and the `grpc` preset: a status in the head, or in trailers that come before any message.

use std::time::{Duration, Instant};

use h2::Reason;

use super::{GRPC, UNAVAILABLE, answer, begin, status_of};
use crate::harness::http2::{Call, Client, Served, Server, fields};
use crate::harness::{Abide, Message, Sandbox};

const NOT_FOUND: u8 = 5;
const ABORTED: u8 = 10;

fn proxy(server: &Server, rule: &str, wait: &str) -> Abide {
    let retry = format!("backoff: {{initial: 1ms}}, inspect: {{wait: {wait}}}, rules: {{{rule}}}");
    Abide::proxy(&server.url(), &format!("deadline: 1h\nretry: {{{retry}}}"))
}

fn retrying(server: &Server, statuses: &str) -> Abide {
    let rule = format!("response: {{grpc_status: {statuses}}}, safe_to_resend: true");
    proxy(server, &rule, "1h")
}

/// Sends a head, then `message` unless it is empty, then the status in trailers. Returns the request.
#[track_caller]
fn answer_late(mut served: Served, message: &'static str, code: u8, trailers: &[&str]) -> Message {
    let request = served.request.finish().unwrap();
    let mut body = served.head(200, &[GRPC[0], &format!("x-head: {code}")], false);
    if !message.is_empty() {
        body.send_data(message.into(), false).unwrap();
    }
    let status = format!("grpc-status: {code}");
    body.send_trailers(fields(&[&[&*status], trailers].concat()))
        .unwrap();
    request
}

#[track_caller]
fn trailer<'a>(response: &'a Message, name: &str) -> &'a str {
    let found = response.trailers.iter().find(|(own, _)| own == name);
    &found.unwrap_or_else(|| panic!("{response:?}")).1
}

#[test]
fn a_status_is_matched_by_name_or_number_in_the_head_or_in_early_trailers() {
    for statuses in ["[UNAVAILABLE]", "[14]", "UNAVAILABLE", "[ABORTED, 14]"] {
        let server = Server::start();
        let abide = retrying(&server, statuses);
        let mut call = begin(&abide, &[]);
        answer(&server, UNAVAILABLE, &[]);
        answer_late(server.next(), "", UNAVAILABLE, &[]);
        assert_eq!(
            answer_late(server.next(), "reply", 0, &[]).text(),
            "message"
        );
        let response = call.read();
        assert_eq!((&*response.text(), response.attempts()), ("reply", Some(3)));
        assert_eq!(response.all("x-head"), ["0"]);
        assert_eq!(trailer(&response, "grpc-status"), "0");
    }
}

#[test]
fn another_status_is_passed_on_where_it_came() {
    let server = Server::start();
    let abide = retrying(&server, "[UNAVAILABLE]");
    // 1 and 4 are parts of 14.
    for code in [0, 1, 4, NOT_FOUND] {
        let mut call = begin(&abide, &[]);
        answer(&server, code, &[]);
        assert_eq!(status_of(&call.read()).0, code);

        let mut call = begin(&abide, &[]);
        answer_late(server.next(), "", code, &["x-detail-bin: AAE"]);
        let response = call.read();
        assert_eq!(response.header("grpc-status"), None);
        assert_eq!(trailer(&response, "grpc-status"), code.to_string());
        assert_eq!(trailer(&response, "x-detail-bin"), "AAE");
    }
}

#[test]
fn a_status_after_a_message_is_never_retried() {
    let server = Server::start();
    let abide = retrying(&server, "[UNAVAILABLE]");
    let mut call = begin(&abide, &[]);
    answer_late(server.next(), "first", UNAVAILABLE, &[]);
    let response = call.read();
    assert_eq!((&*response.text(), response.attempts()), ("first", None));
    assert_eq!(trailer(&response, "grpc-status"), "14");
}

#[test]
fn a_stream_stays_live_both_ways_under_such_a_rule() {
    let server = Server::start();
    let abide = retrying(&server, "[UNAVAILABLE]");
    let mut call = Client::connect(abide.address).open("POST", "/Echo/Chat", &GRPC);
    let mut served = server.next();
    let mut body = served.head(200, &GRPC[..1], false);
    body.send_data("welcome".into(), false).unwrap();
    let mut response = call.response().unwrap();
    assert_eq!(response.chunk().unwrap().unwrap(), "welcome");
    for message in ["one", "two"] {
        call.upload.send_data(message.into(), false).unwrap();
        let echo = served.request.chunk().unwrap().unwrap();
        body.send_data(echo, false).unwrap();
        assert_eq!(response.chunk().unwrap().unwrap(), message);
    }
}

#[test]
fn a_head_with_nothing_behind_it_waits_for_inspect_wait_and_only_where_the_rule_matches() {
    for (path, wait) in [("Say", "100ms"), ("Other", "1h")] {
        let server = Server::start();
        let rule = format!(
            "request: {{path: {path}}}, response: {{grpc_status: 14}}, safe_to_resend: true"
        );
        let abide = proxy(&server, &rule, wait);
        let mut call = begin(&abide, &[]);
        let mut body = server.next().head(200, &GRPC[..1], false);
        let mut response = call.response().unwrap();
        body.send_trailers(fields(&["grpc-status: 14"])).unwrap();
        assert_eq!(trailer(&response.finish().unwrap(), "grpc-status"), "14");
    }
}

#[test]
fn giving_up_returns_the_status_with_its_trailers() {
    for (rule, attempts, reason) in [
        ("", 1, "not_idempotent"),
        ("safe_to_resend: true, max_attempts: 2", 2, "attempts"),
    ] {
        let server = Server::start();
        let abide = proxy(
            &server,
            &format!("response: {{grpc_status: 14}}, {rule}"),
            "1h",
        );
        let mut call = begin(&abide, &[]);
        for _ in 0..attempts {
            answer_late(server.next(), "", UNAVAILABLE, &["grpc-message: draining"]);
        }
        let response = call.read();
        assert_eq!(response.gave_up(), Some(reason));
        assert_eq!(trailer(&response, "grpc-message"), "draining");
    }
}

#[test]
fn a_pushback_in_trailers_is_obeyed() {
    let server = Server::start();
    let abide = retrying(&server, "[UNAVAILABLE]");
    let mut call = begin(&abide, &[]);
    let started = Instant::now();
    answer_late(
        server.next(),
        "",
        UNAVAILABLE,
        &["grpc-retry-pushback-ms: 500"],
    );
    answer_late(
        server.next(),
        "",
        UNAVAILABLE,
        &["grpc-retry-pushback-ms: -1"],
    );
    assert!(started.elapsed() >= Duration::from_millis(500));
    assert_eq!(trailer(&call.read(), "grpc-retry-pushback-ms"), "-1");
}

#[test]
fn a_status_that_does_not_exist_is_named_by_check() {
    for (status, code) in [("UNAVAILABLE", 0), ("UNAVALABLE", 2), ("99", 2)] {
        let sandbox = Sandbox::new();
        let keys = format!("retry: {{rules: {{response: {{grpc_status: [{status}]}}}}}}");
        sandbox.configure_api("http://localhost:1", &keys, "");
        let ran = sandbox.run(&["check"]);
        assert_eq!(ran.code, Some(code), "{ran:?}");
        assert!(code == 0 || ran.stderr.contains(status), "{ran:?}");
    }
}

fn with_preset(server: &Server) -> Abide {
    let keys = "presets: grpc\ndeadline: 1h\nretry: {backoff: {initial: 1ms}, inspect: {wait: 1h}}";
    Abide::proxy(&server.url(), keys)
}

fn call(abide: &Abide, method: &str) -> Call {
    let path = format!("/shop.v1.Orders/{method}");
    Client::connect(abide.address).begin("POST", &path, &GRPC, "message")
}

#[test]
fn the_preset_resends_a_method_whose_name_says_that_it_reads() {
    let server = Server::start();
    let abide = with_preset(&server);
    for method in ["Get", "GetOrder", "ListOrders"] {
        let mut call = call(&abide, method);
        answer(&server, UNAVAILABLE, &[]);
        answer_late(server.next(), "", UNAVAILABLE, &[]);
        server.next().respond.send_reset(Reason::INTERNAL_ERROR);
        answer_late(server.next(), "reply", 0, &[]);
        assert_eq!(call.read().text(), "reply", "{method}");
    }
}

#[test]
fn the_preset_resends_no_write_that_may_have_run_and_no_lasting_error() {
    let server = Server::start();
    let abide = with_preset(&server);
    for (method, code) in [
        ("CreateOrder", UNAVAILABLE),
        ("CreateOrder", ABORTED),
        ("GetOrCreateOrder", UNAVAILABLE),
        ("ForgetOrder", UNAVAILABLE),
        ("Listen", UNAVAILABLE),
        ("CreateShoppingList", UNAVAILABLE),
        ("GetOrder", NOT_FOUND),
    ] {
        eprintln!("{method} {code}");
        let mut call = call(&abide, method);
        answer_late(server.next(), "", code, &[]);
        assert_eq!(trailer(&call.read(), "grpc-status"), code.to_string());
        assert!(server.try_next().is_none());
    }
    let mut call = call(&abide, "CreateOrder");
    server.next().respond.send_reset(Reason::REFUSED_STREAM);
    answer_late(server.next(), "created", 0, &[]);
    assert_eq!(call.read().text(), "created");
}
