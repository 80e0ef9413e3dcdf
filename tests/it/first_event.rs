//! `first_event`: an error that comes as the first event of a 200.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::harness::origin::Exchange;
use crate::harness::rig::{HTTP1, HTTP2, Pending, Rig, TRANSPORTS};

const EVENTS: &str = "content-type: text/event-stream";
const ERROR: &str = "event: error\ndata: overloaded\n\n";
const HELLO: &str = "data: hello\n\n";

/// One rule, for `/chat`. `rule` and `retry` are further keys of the rule and of `retry`.
fn keys(rule: &str, retry: &str) -> String {
    format!(
        "deadline: 1h
retry:
  backoff: {{initial: 1ms}}
  rules: {{name: busy, request: {{path: chat}}, response: {{first_event: overloaded}}, {rule}}}
  {retry}"
    )
}

/// It waits for a first event for as long as any test does.
fn patient() -> String {
    keys("safe_to_resend: true", "inspect: {wait: 1h}")
}

fn chat(rig: &Rig) -> Pending {
    rig.begin("POST", "/chat", &[], "{}")
}

/// Answers the next request with a stream, which is left open.
fn stream(rig: &Rig, pieces: &[&str]) -> Exchange {
    let mut server = rig.origin.next();
    server.head(200, &[EVENTS]);
    for piece in pieces {
        server.data(piece);
    }
    server
}

#[test]
fn a_stream_that_starts_with_the_error_is_retried_without_waiting_for_its_end() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, &patient());
        let mut client = chat(&rig);
        let _failed = stream(&rig, &[ERROR]);
        stream(&rig, &[HELLO]).end();
        let response = client.read();
        assert_eq!((&*response.text(), response.attempts()), (HELLO, Some(2)));
        assert_eq!(
            rig.abide.metric("abide_retries_total", &[r#"rule="busy""#]),
            1.0
        );
    }
}

#[test]
fn the_first_event_is_found_however_it_is_spelled_or_split() {
    let rig = Rig::start(HTTP1, &patient());
    let spellings: [&[&str]; 7] = [
        &[": keep-alive\n\n", ": again\n\n", ERROR],
        &["\n\n", ERROR],
        &["\u{feff}: comment\n\n", ERROR],
        &["event: error\r\ndata: overloaded\r\n\r\n"],
        &["event: error\rdata: overloaded\r\r"],
        &["event: error\r", "\n", "data: over", "loaded\r\n", "\r\n"],
        &["data: {\n: comment\ndata: overloaded\ndata: }\n\n"],
    ];
    for pieces in spellings {
        eprintln!("{pieces:?}");
        let mut client = chat(&rig);
        let _failed = stream(&rig, pieces);
        stream(&rig, &[HELLO]).end();
        assert_eq!(client.read().text(), HELLO);
    }
}

#[test]
fn the_first_event_of_a_compressed_stream_is_read() {
    let rig = Rig::start(HTTP1, &patient());
    let mut client = chat(&rig);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(ERROR.as_bytes()).unwrap();
    encoder.flush().unwrap();
    let mut failed = rig.origin.next();
    failed.head(200, &[EVENTS, "content-encoding: gzip"]);
    failed.data(encoder.get_ref());
    stream(&rig, &[HELLO]).end();
    assert_eq!(client.read().text(), HELLO);
}

#[test]
fn a_comment_or_a_later_event_does_not_match_and_every_byte_is_passed_on() {
    let rig = Rig::start(HTTP1, &patient());
    for text in [
        format!(": overloaded\n\n{HELLO}"),
        format!(": overloaded\n{HELLO}"),
        format!("{HELLO}{ERROR}"),
        "data: hello\r\n\r\ndata: overloaded\r\n\r\n".into(),
        ": no event at all\n\n".into(),
    ] {
        let mut client = chat(&rig);
        stream(&rig, &[&text]).end();
        let response = client.read();
        assert_eq!((response.text(), response.attempts()), (text, None));
    }
}

#[test]
fn later_events_are_never_delayed() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, &patient());
        let mut client = chat(&rig);
        let mut server = stream(&rig, &[]);
        let mut sent = String::new();
        for piece in [HELLO, "data: half", " an event\n\n", ERROR, ": comment\n\n"] {
            server.data(piece);
            sent += piece;
            client.await_bytes(sent.len());
        }
        server.end();
        assert_eq!(client.read().text(), sent);
    }
}

#[test]
fn the_head_waits_only_where_the_rule_matches_the_request_and_the_body_is_events() {
    let rig = Rig::start(HTTP1, &patient());
    for (target, content_type) in [("/other", EVENTS), ("/chat", "content-type: text/plain")] {
        let mut client = rig.begin("POST", target, &[], "{}");
        let mut server = rig.origin.next();
        server.head(200, &[content_type]);
        assert_eq!(client.head().status, 200);
        server.data(ERROR);
        server.end();
        assert_eq!(client.read().text(), ERROR);
    }
}

#[test]
fn the_head_waits_no_longer_than_inspect_wait_and_for_no_more_than_inspect_max() {
    let endless = format!("data: {}", "x".repeat(5000));
    for (inspect, start) in [
        ("inspect: {wait: 100ms}", ": thinking\n\n"),
        ("inspect: {wait: 1h, max: 1KiB}", &endless),
    ] {
        let rig = Rig::start(HTTP1, &keys("safe_to_resend: true", inspect));
        let mut client = chat(&rig);
        let mut server = stream(&rig, &[start]);
        client.await_bytes(start.len());
        server.data(ERROR);
        server.end();
        assert_eq!(client.read().text(), format!("{start}{ERROR}"));
    }
}

#[test]
fn giving_up_returns_the_stream_with_its_error() {
    for (rule, attempts, reason) in [
        ("", 1, "not_idempotent"),
        ("safe_to_resend: true, max_attempts: 2", 2, "attempts"),
    ] {
        let rig = Rig::start(HTTP1, &keys(rule, "inspect: {wait: 1h}"));
        let mut client = chat(&rig);
        for _ in 0..attempts {
            stream(&rig, &[": hi\n\n", ERROR, HELLO]).end();
        }
        let response = client.read();
        assert_eq!((response.status, response.gave_up()), (200, Some(reason)));
        assert_eq!(response.text(), format!(": hi\n\n{ERROR}{HELLO}"));
    }
}

#[test]
fn a_post_whose_stream_breaks_before_its_first_event_is_not_sent_again() {
    let rig = Rig::start(HTTP1, &patient());
    let mut client = chat(&rig);
    drop(stream(&rig, &[": thinking\n\n"]));
    let mut resent = false;
    let ended = rig.serve_until_done(&mut client, |server| {
        resent = true;
        server.answer(200, "");
    });
    assert!(!resent);
    assert!(ended.is_err() || client.response.status == 502);
}

/// Whether `preset` resends a POST whose stream starts with `event`.
fn preset_resends(preset: &str, target: &str, event: &str) -> bool {
    let keys =
        format!("presets: {preset}\nretry: {{backoff: {{initial: 1ms}}, inspect: {{wait: 1h}}}}");
    let rig = Rig::start(HTTP1, &keys);
    let mut client = rig.begin("POST", target, &[], r#"{"stream": true}"#);
    let event = format!("{event}\n\n");
    stream(&rig, &[&event]).end();
    let ended = rig.serve_until_done(&mut client, |server| _ = server.answer(200, HELLO));
    ended.unwrap();
    let text = client.response.text();
    assert!(text == event || text == HELLO, "{text}");
    text == HELLO
}

#[test]
fn the_anthropic_preset_retries_an_overload_in_the_first_event() {
    let resends = |event: &str| preset_resends("anthropic", "/v1/messages", event);
    let error = |kind: &str, message: &str| {
        format!(
            "event: error\ndata: {{\"type\":\"error\",\"error\":{{\"type\":\"{kind}\",\"message\":\"{message}\"}}}}"
        )
    };
    assert!(resends(&error("overloaded_error", "Overloaded")));
    assert!(!resends(&error(
        "invalid_request_error",
        "prompt is too long"
    )));
    assert!(!resends(
        "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"model\":\"overloaded_error\"}}"
    ));
}

#[test]
fn the_openai_preset_retries_an_overload_in_the_first_event() {
    let resends = |event| preset_resends("openai", "/v1/chat/completions", event);
    assert!(resends(
        r#"data: {"error":{"message":"Our servers are currently overloaded. Please try again later.","type":"service_unavailable_error","code":"server_is_overloaded"}}"#
    ));
    assert!(!resends(
        r#"data: {"error":{"message":"You exceeded your current quota.","type":"insufficient_quota","code":"insufficient_quota"}}"#
    ));
    assert!(!resends(
        r#"data: {"choices":[{"delta":{"content":"{\"error\":{\"code\":\"server_is_overloaded\"}}"}}]}"#
    ));
}

#[test]
fn the_gemini_preset_retries_an_overload_in_the_first_event() {
    let target = "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse";
    let resends = |event| preset_resends("gemini", target, event);
    assert!(resends(
        r#"data: {"error": {"code": 503, "message": "The model is overloaded. Please try again later.", "status": "UNAVAILABLE"}}"#
    ));
    assert!(!resends(
        r#"data: {"error": {"code": 400, "message": "Request contains an invalid argument.", "status": "INVALID_ARGUMENT"}}"#
    ));
    assert!(!resends(
        r#"data: {"candidates": [{"content": {"parts": [{"text": "The model is overloaded: UNAVAILABLE"}]}}]}"#
    ));
}
