//! What gRPC's clients and servers expect of a proxy that retries (gRFC A6).

mod status;

use std::time::{Duration, Instant};

use h2::Reason;
use percent_encoding::percent_decode_str;

use crate::harness::http2::{Call, Client, Server};
use crate::harness::rig::{HTTP2_TRANSPORTS, Rig};
use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Abide, Message, Reply, Upstream};

pub const GRPC: [&str; 2] = ["content-type: application/grpc", "te: trailers"];

const UNAVAILABLE: u8 = 14;

/// The code and the message of a response that is a gRPC status and nothing else.
#[track_caller]
pub fn status_of(response: &Message) -> (u8, String) {
    assert_eq!(response.status, 200, "{}", response.text());
    assert_eq!(response.header("content-type"), Some("application/grpc"));
    assert!(response.body.is_empty(), "{}", response.text());
    let code = response.header("grpc-status").unwrap().parse().unwrap();
    let message = percent_decode_str(response.header("grpc-message").unwrap_or_default());
    (code, message.decode_utf8().unwrap().into_owned())
}

fn retrying_unavailable(server: &Server, backoff: &str) -> Abide {
    let keys = format!(
        "deadline: 1h
retry:
  backoff: {{initial: {backoff}, max: {backoff}}}
  rules: {{response: {{status: 200, headers: {{grpc-status: '14'}}}}, safe_to_resend: true}}"
    );
    Abide::proxy(&server.url(), &keys)
}

fn begin(abide: &Abide, headers: &[&str]) -> Call {
    let headers = [&GRPC[..], headers].concat();
    Client::connect(abide.address).begin("POST", "/Echo/Say", &headers, "message")
}

/// Answers the next call with a status alone, and returns the request.
#[track_caller]
fn answer(server: &Server, code: u8, headers: &[&str]) -> Message {
    let mut served = server.next();
    let request = served.request.finish().unwrap();
    let status = format!("grpc-status: {code}");
    served.head(200, &[&[GRPC[0], &status], headers].concat(), true);
    request
}

#[test]
fn a_pushback_takes_the_place_of_the_backoff() {
    for (backoff, pushback) in [("1ms", 1000), ("50m", 10), ("50m", 0)] {
        let server = Server::start();
        let abide = retrying_unavailable(&server, backoff);
        let mut call = begin(&abide, &[]);
        let started = Instant::now();
        let header = format!("grpc-retry-pushback-ms: {pushback}");
        answer(&server, UNAVAILABLE, &[&header]);
        answer(&server, 0, &[]);
        assert!(started.elapsed() >= Duration::from_millis(pushback));
        assert_eq!(status_of(&call.read()).0, 0);
    }
}

#[test]
fn a_pushback_that_is_negative_or_unreadable_forbids_a_retry() {
    let server = Server::start();
    let abide = retrying_unavailable(&server, "1ms");
    for pushback in ["-1", "soon", "1.5"] {
        let mut call = begin(&abide, &[]);
        let header = format!("grpc-retry-pushback-ms: {pushback}");
        answer(&server, UNAVAILABLE, &[&header]);
        assert_eq!(status_of(&call.read()).0, UNAVAILABLE, "{pushback}");
        assert!(server.try_next().is_none());
    }
}

#[test]
fn a_retry_says_how_many_attempts_came_before_unless_none_was_read() {
    let server = Server::start();
    let abide = retrying_unavailable(&server, "1ms");
    let _call = begin(&abide, &[]);
    server.next().respond.send_reset(Reason::REFUSED_STREAM);
    for (code, before) in [
        (UNAVAILABLE, None),
        (UNAVAILABLE, Some("1")),
        (0, Some("2")),
    ] {
        let request = answer(&server, code, &[]);
        assert_eq!(request.header("grpc-previous-rpc-attempts"), before);
    }
}

#[test]
fn a_retry_that_would_start_after_the_calls_timeout_is_not_made() {
    let server = Server::start();
    let abide = retrying_unavailable(&server, "1ms");
    for timeout in ["1M", "60S", "60000m", "60000000u"] {
        let mut call = begin(&abide, &[&format!("grpc-timeout: {timeout}")]);
        answer(&server, UNAVAILABLE, &["grpc-retry-pushback-ms: 600000"]);
        let response = call.read();
        assert_eq!(status_of(&response).0, UNAVAILABLE);
        assert!(response.gave_up().is_some(), "{timeout}");
    }
}

#[test]
fn the_calls_timeout_ends_a_hold() {
    let down = Upstream::stopped(|_, _| Reply::close());
    let abide = Abide::proxy(&down.url(), "deadline: 1h");
    for timeout in ["1S", "200m", "99999999n"] {
        let response = begin(&abide, &[&format!("grpc-timeout: {timeout}")]).read();
        assert_eq!(status_of(&response).0, UNAVAILABLE);
    }
}

fn timeout_of(request: &Message) -> Duration {
    let value = request.header("grpc-timeout").unwrap();
    let (digits, unit) = value.split_at(value.len() - 1);
    assert!(digits.len() <= 8, "{value}");
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => panic!("{value}"),
    };
    unit * digits.parse().unwrap()
}

#[test]
fn a_retry_carries_what_is_left_of_the_calls_timeout() {
    let server = Server::start();
    let abide = retrying_unavailable(&server, "1ms");
    let _call = begin(&abide, &["grpc-timeout: 10M"]);
    let first = answer(&server, UNAVAILABLE, &["grpc-retry-pushback-ms: 500"]);
    assert_eq!(first.header("grpc-timeout"), Some("10M"));
    let left = timeout_of(&answer(&server, 0, &[]));
    assert!((500_000..=599_500).contains(&left.as_millis()), "{left:?}");
}

#[test]
fn a_call_to_an_upstream_that_is_down_gets_unavailable_and_a_message() {
    let down = Upstream::stopped(|_, _| Reply::close());
    let abide = Abide::proxy(&down.url(), "deadline: 100ms");
    let client = Client::connect(abide.address);
    for content_type in ["application/grpc", "application/grpc+proto"] {
        let headers = [&format!("content-type: {content_type}"), GRPC[1]];
        let response = client.call("POST", "/Echo/Say", &headers, "message");
        let (code, message) = status_of(&response);
        assert_eq!((code, response.gave_up()), (UNAVAILABLE, Some("not_ready")));
        assert!(message.contains("not ready"), "{message}");
    }
}

#[test]
fn abides_own_answers_to_a_call_are_grpc_statuses_on_every_listener() {
    for transport in HTTP2_TRANSPORTS {
        let rig = Rig::start(
            transport,
            "routes: {request: {path: Held}, deadline: 100ms}",
        );
        let mut call = rig.begin("POST", "/Echo/Say", &GRPC, "message");
        rig.origin.next().reset();
        let (code, message) = status_of(&call.read());
        assert!(
            code != 0 && message.contains("may have run"),
            "{code} {message}"
        );

        rig.pause();
        let response = rig.begin("POST", "/Echo/Held", &GRPC, "message").read();
        assert_eq!(status_of(&response).0, UNAVAILABLE);
    }
}

#[test]
fn a_bad_certificate_is_explained_in_a_grpc_status() {
    let server = Server::start();
    let identity = Ca::new().issue(&["localhost"]);
    let front = TlsFront::start(identity.server(), server.listener.address);
    let abide = Abide::proxy(&front.url(), "deadline: 1h");
    let (code, message) = status_of(&begin(&abide, &[]).read());
    assert!(
        code != 0 && message.contains("certificate"),
        "{code} {message}"
    );
}

#[test]
fn a_reset_after_a_message_keeps_its_code_unless_that_would_mislead() {
    for (sent, passed) in [
        (Reason::CANCEL, Reason::CANCEL),
        (Reason::ENHANCE_YOUR_CALM, Reason::ENHANCE_YOUR_CALM),
        (Reason::REFUSED_STREAM, Reason::INTERNAL_ERROR),
        (Reason::NO_ERROR, Reason::INTERNAL_ERROR),
    ] {
        let server = Server::start();
        let abide = Abide::proxy(&server.url(), "");
        let mut call = begin(&abide, &[]);
        let mut served = server.next();
        let mut stream = served.head(200, &GRPC[..1], false);
        stream.send_data("message".into(), false).unwrap();
        let mut response = call.response().unwrap();
        response.chunk().unwrap().unwrap();
        stream.send_reset(sent);
        assert_eq!(response.finish().unwrap_err().reason(), Some(passed));
    }
}
