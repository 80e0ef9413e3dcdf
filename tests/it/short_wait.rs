//! The head of a response waits a moment for its body, so that an early break is only a failed attempt.

use std::thread;
use std::time::Duration;

use crate::grpc::GRPC;
use crate::harness::rig::{HTTP1, HTTP2, Pending, Rig, TRANSPORTS};
use crate::retries::EAGER;

/// A response that breaks off soon after its head.
struct Broken<'a> {
    headers: &'a [&'a str],
    sent: usize,
}

const NO_BODY: Broken = Broken {
    headers: &[],
    sent: 0,
};

/// Whether the request was sent again. If so the client must get the second answer alone, and otherwise no success.
#[track_caller]
fn is_resent(rig: &Rig, mut client: Pending, broken: &Broken) -> bool {
    let mut server = rig.origin.next();
    server.head(200, &[broken.headers, &["x-attempt: first"]].concat());
    if broken.sent > 0 {
        server.data(vec![b'x'; broken.sent]);
    }
    // A reset that came at once could overtake the head.
    thread::sleep(Duration::from_millis(20));
    server.reset();
    let mut resent = false;
    let ended = rig.serve_until_done(&mut client, |server| {
        resent = true;
        server.answer(200, "whole");
    });
    let response = &client.response;
    if resent {
        ended.unwrap();
        assert_eq!((&*response.text(), response.attempts()), ("whole", Some(2)));
        assert_eq!(response.header("x-attempt"), None);
    } else {
        assert!(
            ended.is_err() || response.gave_up().is_some(),
            "{}",
            response.head
        );
    }
    resent
}

/// On a slow machine the break can come after abide has stopped waiting, so it gets several chances.
#[track_caller]
fn assert_resent(rig: &Rig, begin: impl Fn() -> Pending, broken: &Broken) {
    let resent = (0..10).any(|_| is_resent(rig, begin(), broken));
    assert!(resent, "{:?} after {} bytes", broken.headers, broken.sent);
}

#[test]
fn a_break_before_the_first_byte_is_a_failed_attempt() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, EAGER);
        for headers in [
            &[][..],
            &["content-length: 9"],
            &["content-length: 9000000"],
        ] {
            assert_resent(&rig, || rig.get("/"), &Broken { headers, sent: 0 });
        }
    }
}

#[test]
fn a_break_within_a_small_body_of_known_length_is_a_failed_attempt() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, EAGER);
        for (length, sent) in [("content-length: 9", 8), ("content-length: 65536", 30_000)] {
            assert_resent(
                &rig,
                || rig.get("/"),
                &Broken {
                    headers: &[length],
                    sent,
                },
            );
        }
    }
}

#[test]
fn a_body_that_is_large_or_of_unknown_length_is_passed_on_from_its_first_byte() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        for headers in [&[][..], &["content-length: 65537"]] {
            // On a slow machine the reset can still overtake the first bytes.
            let broken = Broken { headers, sent: 4 };
            assert!(
                (0..10).any(|_| !is_resent(&rig, rig.get("/"), &broken)),
                "{headers:?}"
            );
        }
    }
}

#[test]
fn any_request_that_may_be_resent_waits_and_no_other_is_sent_twice() {
    let keys = format!("{EAGER}\nroutes: {{request: {{path: search}}, idempotent: true}}");
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, &keys);
        for (method, target) in [("PUT", "/"), ("DELETE", "/"), ("POST", "/search")] {
            assert_resent(&rig, || rig.begin(method, target, &[], "spec"), &NO_BODY);
        }
        for method in ["POST", "PATCH"] {
            assert!(!is_resent(
                &rig,
                rig.begin(method, "/", &[], "spec"),
                &NO_BODY
            ));
        }
    }
}

#[test]
fn event_streams_and_grpc_do_not_wait() {
    let rig = Rig::start(HTTP2, &format!("{EAGER}\nroutes: {{idempotent: true}}"));
    for (method, asked, answered) in [
        (
            "GET",
            &[][..],
            "content-type: text/event-stream; charset=utf-8",
        ),
        ("POST", &GRPC, GRPC[0]),
    ] {
        let broken = Broken {
            headers: &[answered],
            sent: 0,
        };
        let begin = || rig.begin(method, "/", asked, "");
        assert!(
            (0..10).any(|_| !is_resent(&rig, begin(), &broken)),
            "{answered}"
        );
    }
}

#[test]
fn the_head_and_what_has_come_are_passed_on_if_the_rest_is_slow() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, "deadline: 1h\nretry: {inspect: {wait: 1h}}");
        for headers in [&[][..], &["content-length: 8"]] {
            let mut client = rig.get("/");
            let mut server = rig.origin.next();
            server.head(200, headers);
            assert_eq!(client.head().attempts(), None);
            server.data("half");
            client.await_bytes(4);
            server.data("more");
            server.end();
            assert_eq!(client.read().text(), "halfmore");
        }
        let mut client = rig.get("/");
        let mut server = rig.origin.next();
        server.head(200, &["content-length: 8"]);
        server.data("half");
        client.await_bytes(4);
    }
}

#[test]
fn a_response_that_breaks_every_time_is_never_a_success() {
    let rig = Rig::start(HTTP1, "retry: {max_attempts: 3, backoff: {initial: 1ms}}");
    let mut client = rig.get("/");
    let mut attempts = 0;
    let ended = rig.serve_until_done(&mut client, |mut server| {
        attempts += 1;
        server.head(200, &["content-length: 8"]);
        server.data("half");
    });
    assert!(ended.is_err() || client.response.status == 502);
    assert!(attempts <= 3, "{attempts}");
}
