//! The five promises, and how retries are paced.

use std::collections::HashSet;
use std::io::Read;
use std::net::Shutdown;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::harness::{Abide, Message, PATIENCE, Reply, Upstream, eventually, request};

/// Retries at once, and for so long that a test which ends was not ended by the deadline.
pub const EAGER: &str = "deadline: 1h\nretry: {backoff: {initial: 1ms, max: 1ms}}";

/// Fails the first request for each target in the way that `fault` says, and answers the next.
pub fn failing_once(fault: impl Fn(&Message) -> Reply + Send + Sync + 'static) -> Upstream {
    let failed = Mutex::new(HashSet::new());
    Upstream::start(move |request, _| {
        if failed.lock().unwrap().insert(request.target.clone()) {
            fault(request)
        } else {
            Reply::new(200, "ok")
        }
    })
}

/// Checks the form of one of abide's own answers, and returns its text.
#[track_caller]
pub fn problem(response: &Message, status: u16, error: &str) -> String {
    assert_eq!(response.status, status, "{}", response.text());
    assert_eq!(
        response.header("content-type"),
        Some("application/problem+json")
    );
    assert_eq!(
        response.header("proxy-status").unwrap(),
        format!("abide; error={error}")
    );
    assert_eq!(response.header("retry-after").is_some(), status == 503);
    let body = response.json();
    assert_eq!(
        (&body["status"], &body["detail"]),
        (&status.into(), &body["message"])
    );
    let text = body["message"].as_str().unwrap();
    assert!(
        !text.contains("Timed out after") && !text.contains("deadline exceeded"),
        "{text}"
    );
    text.to_owned()
}

#[track_caller]
fn await_cancelled(abide: &Abide, count: usize) {
    eventually("the request is dropped", || {
        abide.metric("abide_requests_total", &[r#"outcome="cancelled""#]) == count as f64
            && abide.metric("abide_waiting_requests", &[]) == 0.0
            && abide.metric("abide_buffered_bytes", &[]) == 0.0
    });
}

#[test]
fn an_upstream_that_is_down_is_waited_for_and_then_retried_on_its_body() {
    let upstream = Upstream::stopped(|_, earlier| {
        if earlier < 2 {
            Reply::new(400, "not yet")
        } else {
            Reply::new(200, "made")
        }
    });
    let abide = Abide::proxy(
        &upstream.url(),
        "deadline: 1m\nretry: {transient_errors: not yet, backoff: {initial: 1ms}}",
    );
    let mut client = abide.begin("POST", "/clusters", "spec");
    abide.await_waiting(1);
    upstream.up();
    let response = client.read().unwrap();
    assert_eq!(
        (
            response.status,
            response.text().as_str(),
            response.attempts()
        ),
        (200, "made", Some(3))
    );
    assert!(
        upstream
            .seen()
            .iter()
            .all(|request| request.body == b"spec")
    );
    assert_eq!(
        abide.metric("abide_requests_total", &[r#"outcome="recovered""#]),
        1.0
    );
}

#[test]
fn a_request_that_may_have_run_is_resent_only_if_idempotent() {
    let upstream = failing_once(|request| match request.target.split('/').nth(1).unwrap() {
        "close" => Reply::close(),
        status => Reply::new(status.parse().unwrap(), "busy"),
    });
    let abide = Abide::proxy(&upstream.url(), EAGER);
    let requests: [(&str, &[&str], bool); 12] = [
        ("GET", &[], true),
        ("HEAD", &[], true),
        ("OPTIONS", &[], true),
        ("PUT", &[], true),
        ("DELETE", &[], true),
        ("POST", &["Idempotency-Key: 7"], true),
        ("POST", &[], false),
        ("PATCH", &[], false),
        ("LOCK", &[], false),
        ("PUT", &["If-Match: \"1\""], false),
        ("PUT", &["If-None-Match: *"], false),
        ("DELETE", &["If-Match: \"1\""], false),
    ];
    for (fault, status) in [
        ("408", 408),
        ("502", 502),
        ("503", 503),
        ("504", 504),
        ("close", 502),
    ] {
        for (index, (method, headers, resent)) in requests.into_iter().enumerate() {
            // The test upstream answers even a HEAD with a body, which would spoil its connection.
            if method == "HEAD" && fault != "close" {
                continue;
            }
            let target = format!("/{fault}/{index}/");
            let response = abide.call(method, &target, headers, "");
            let expected = if resent {
                (200, None, 2)
            } else {
                (status, Some("not_idempotent"), 1)
            };
            assert_eq!(
                (response.status, response.gave_up(), upstream.count(&target)),
                expected,
                "{method} {target}"
            );
        }
    }
}

#[test]
fn a_throttled_request_is_resent_whatever_its_method() {
    let upstream = failing_once(|_| Reply::new(429, "slow down"));
    let abide = Abide::proxy(&upstream.url(), EAGER);
    assert_eq!(abide.post("/", "spec").attempts(), Some(2));
    assert_eq!(
        abide.metric("abide_retries_total", &[r#"rule="throttled""#]),
        1.0
    );
}

#[test]
fn a_post_that_gets_no_response_is_sent_once_and_never_told_503() {
    let upstream = Upstream::start(|request, _| {
        if request.target == "/close" {
            Reply::close()
        } else {
            Reply::hang()
        }
    });
    let cases = [
        ("/close", "1h", 502, "connection_terminated"),
        ("/hang", "300ms", 504, "http_response_timeout"),
    ];
    for (target, limit, status, error) in cases {
        let abide = Abide::proxy(
            &upstream.url(),
            &format!("{EAGER}\ntimeouts: {{response: {limit}}}"),
        );
        let response = abide.post(target, "spec");
        assert!(problem(&response, status, error).contains("may have run"));
        assert_eq!(
            (response.gave_up(), response.attempts()),
            (Some("not_idempotent"), Some(1))
        );
        eventually("the request is seen once", || upstream.count(target) == 1);
    }
}

#[test]
fn a_get_that_times_out_is_sent_again() {
    let upstream = failing_once(|_| Reply::hang());
    let abide = Abide::proxy(
        &upstream.url(),
        &format!("{EAGER}\ntimeouts: {{response: 300ms}}"),
    );
    let response = abide.get("/");
    assert!(response.status == 200 && response.attempts() >= Some(2));
    assert!(abide.metric("abide_retries_total", &[r#"rule="no_response""#]) >= 1.0);
}

#[test]
fn a_pooled_connection_that_the_upstream_closed_is_not_used() {
    let (closed, was_closed) = mpsc::channel();
    let upstream = Upstream::raw(move |mut conn| {
        conn.read().unwrap();
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        conn.stream().shutdown(Shutdown::Write).unwrap();
        // abide closing its side shows that it has had the chance to notice.
        _ = closed.send(conn.read().is_err());
    });
    let abide = Abide::proxy(&upstream.url(), EAGER);
    for method in ["GET", "GET", "POST", "POST"] {
        let response = abide.call(method, "/", &[], "");
        assert_eq!((response.status, response.attempts()), (200, None));
        assert_eq!(was_closed.recv_timeout(PATIENCE), Ok(true));
    }
}

#[test]
fn an_error_that_is_not_transient_is_handed_over_at_once() {
    let upstream = Upstream::start(|request, _| {
        Reply::new(request.target[1..].parse().unwrap(), &request.body)
    });
    let abide = Abide::proxy(
        &upstream.url(),
        "deadline: 1h\nretry: {transient_errors: busy, permanent_errors: for good}",
    );
    let cases = [
        (400, "bad"),
        (401, ""),
        (500, "oops"),
        (501, ""),
        (200, "busy"),
        (400, "busy for good"),
        (503, "for good"),
    ];
    for (status, body) in cases {
        let response = abide.call("PUT", &format!("/{status}"), &[], body);
        assert_eq!(
            (
                response.status,
                response.text().as_str(),
                response.attempts()
            ),
            (status, body, None)
        );
    }
    assert_eq!(upstream.count("/"), cases.len());
}

#[test]
fn giving_up_returns_the_last_response() {
    let upstream = Upstream::start(|_, earlier| {
        Reply::with(
            503,
            &[&format!("X-Try: {earlier}")],
            format!("no {earlier}"),
        )
    });
    let cases = [
        (
            "deadline: 1h\nretry: {max_attempts: 3, backoff: {initial: 1ms}}",
            "attempts",
            Some(3),
        ),
        (
            "deadline: 1h\nretry: {max_attempts: 1}",
            "attempts",
            Some(1),
        ),
        (
            "deadline: 10m\nretry: {backoff: {initial: 1h, max: 1h}}",
            "deadline",
            Some(1),
        ),
        (
            "deadline: 300ms\nretry: {backoff: {initial: 20ms}}",
            "deadline",
            None,
        ),
    ];
    for (keys, reason, attempts) in cases {
        let (abide, before) = (Abide::proxy(&upstream.url(), keys), upstream.count("/"));
        let response = abide.get("/");
        let (last, sent) = (
            upstream.count("/") - 1,
            (upstream.count("/") - before) as u32,
        );
        assert_eq!(
            (response.status, response.text()),
            (503, format!("no {last}"))
        );
        assert_eq!(response.all("x-try"), [last.to_string()]);
        assert_eq!(
            (
                response.gave_up(),
                response.attempts(),
                attempts.unwrap_or(sent)
            ),
            (Some(reason), Some(sent), sent)
        );
        assert_eq!(
            abide.metric("abide_give_ups_total", &[&format!("reason=\"{reason}\"")]),
            1.0
        );
    }
}

#[test]
fn a_response_outlasts_a_refused_connection() {
    let body = "busy ".repeat(100_000);
    let reply = body.clone();
    let upstream = Upstream::start(move |_, _| Reply::with(400, &["Retry-After: 1"], &reply));
    let abide = Abide::proxy(
        &upstream.url(),
        "deadline: 3s\nretry: {transient_errors: busy}",
    );
    let mut client = abide.begin("POST", "/", "spec");
    eventually("the request waits or ends", || {
        abide.status()["waiting"] == 1 || abide.log().contains("gave up")
    });
    upstream.down();
    let response = client.read().unwrap();
    assert!(
        response.status == 400 && response.gave_up().is_some() && response.text() == body,
        "{}",
        response.head
    );
}

#[test]
fn a_response_is_withheld_if_a_later_attempt_may_have_run() {
    let upstream = Upstream::start(|_, earlier| {
        if earlier == 0 {
            Reply::new(429, "not run")
        } else {
            Reply::close()
        }
    });
    let response = Abide::proxy(&upstream.url(), EAGER).post("/", "spec");
    assert!(problem(&response, 502, "connection_terminated").contains("may have run"));
    assert_eq!((response.attempts(), upstream.count("/")), (Some(2), 2));
}

#[test]
fn an_upstream_that_never_comes_up_is_a_503_after_the_deadline() {
    let upstream = Upstream::stopped(|_, _| Reply::close());
    let (abide, started) = (
        Abide::proxy(&upstream.url(), "deadline: 1s"),
        Instant::now(),
    );
    let response = abide.post("/", "spec");
    assert!(problem(&response, 503, "destination_unavailable").contains("connection refused"));
    assert_eq!(
        (response.gave_up(), response.attempts()),
        (Some("not_ready"), Some(0))
    );
    assert!(
        started.elapsed() >= Duration::from_secs(1) && response.header("abide-waited-ms").is_some()
    );
}

#[test]
fn a_server_delay_is_honoured_if_readable() {
    const DATE: &str = "Date: Sun, 06 Nov 1994 08:49:37 GMT";
    // The least wait in milliseconds, or `None` for one that is beyond the deadline.
    let cases = [
        ("Retry-After: 0", Some(0)),
        ("Retry-After: 0.503", Some(503)),
        ("Retry-After: 200ms", Some(200)),
        ("Retry-After: -1", Some(0)),
        ("Retry-After: inf", Some(0)),
        ("Retry-After: NaN", Some(0)),
        ("Retry-After: ", Some(0)),
        ("Retry-After: Sat, 05 Nov 1994 08:49:37 GMT", Some(0)),
        ("Retry-After: Sun, 06 Nov 1994 08:49:38 GMT", Some(1000)),
        ("retry-after-ms: 150\r\nRetry-After: 3600", Some(150)),
        ("x-ms-retry-after-ms: 150\r\nRetry-After: 3600", Some(150)),
        ("Retry-After: 3600", None),
        ("Retry-After: 1m0s", None),
        ("Retry-After: 99999999999999999999999999", None),
        ("Retry-After: Sun, 06 Nov 1994 09:49:37 GMT", None),
        ("Retry-After: Sunday, 06-Nov-94 09:49:37 GMT", None),
        ("Retry-After: Sun Nov  6 09:49:37 1994", None),
    ];
    let case = |request: &Message| request.target.trim_matches('/').parse::<usize>().unwrap();
    let upstream =
        failing_once(move |request| Reply::with(429, &[DATE, cases[case(request)].0], "later"));
    let abide = Abide::proxy(
        &upstream.url(),
        "deadline: 59s\nretry: {backoff: {initial: 20ms, jitter: none}}",
    );
    for (index, (header, least)) in cases.into_iter().enumerate() {
        let started = Instant::now();
        let response = abide.get(&format!("/{index}/"));
        if let Some(least) = least {
            assert_eq!(
                (response.status, response.attempts()),
                (200, Some(2)),
                "{header}"
            );
            assert!(
                started.elapsed().as_millis() >= least.max(20),
                "{header}: {}",
                response.head
            );
        } else {
            assert_eq!(
                (response.gave_up(), response.attempts()),
                (Some("retry_after"), Some(1)),
                "{header}"
            );
            assert!(response.status == 429 && response.head.contains(header));
        }
    }
}

#[test]
fn the_backoff_grows() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let record = times.clone();
    let upstream = Upstream::start(move |_, _| {
        record.lock().unwrap().push(Instant::now());
        Reply::new(503, "")
    });
    let keys = "deadline: 1h\nretry: {max_attempts: 4, backoff: {initial: 30ms, multiplier: 3, jitter: none}}";
    assert_eq!(
        Abide::proxy(&upstream.url(), keys).get("/").attempts(),
        Some(4)
    );
    for (pair, least) in times.lock().unwrap().windows(2).zip([30, 90, 270]) {
        assert!(pair[1] - pair[0] >= Duration::from_millis(least));
    }
}

#[test]
fn the_backoff_stays_at_its_cap() {
    let upstream = Upstream::start(|_, _| Reply::new(503, ""));
    let keys = "deadline: 1h\nretry: {max_attempts: 200, budget: none, backoff: {initial: 1ms, max: 10ms}}";
    let (abide, started) = (Abide::proxy(&upstream.url(), keys), Instant::now());
    let response = abide.get("/");
    assert_eq!(
        (response.gave_up(), response.attempts()),
        (Some("attempts"), Some(200))
    );
    assert!(started.elapsed() >= Duration::from_millis(190 * 5));
}

#[test]
fn the_budget_paces_retries_and_fails_none() {
    let upstream = Upstream::start(|_, _| Reply::new(503, "down"));
    let keys = "deadline: 1h\nretry: {max_attempts: 2, backoff: {initial: 1ms}, budget: {burst: 50, per_second: 100}}";
    let (abide, started) = (Abide::proxy(&upstream.url(), keys), Instant::now());
    let clients: Vec<_> = (0..200).map(|_| abide.begin("GET", "/", "")).collect();
    for mut client in clients {
        let response = client.read().unwrap();
        assert_eq!(
            (response.text().as_str(), response.attempts()),
            ("down", Some(2))
        );
    }
    assert!(started.elapsed() >= Duration::from_millis(1400));
}

#[test]
fn a_request_that_recovers_returns_its_tokens() {
    let upstream = failing_once(|_| Reply::new(503, ""));
    let keys =
        "deadline: 1h\nretry: {backoff: {initial: 1ms}, budget: {burst: 1, per_second: 0.001}}";
    let abide = Abide::proxy(&upstream.url(), keys);
    for index in 0..10 {
        assert_eq!(abide.get(&format!("/{index}")).status, 200);
    }
}

#[test]
fn a_client_that_leaves_while_waiting_is_dropped() {
    let upstream = Upstream::start(|request, _| {
        Reply::new(if request.target == "/after" { 200 } else { 429 }, "")
    });
    let keys = "deadline: 2h\nretry: {backoff: {initial: 1h, max: 1h}}\nroutes: {name: live, request: {path: ^/live}, stream: true}";
    let abide = Abide::proxy(&upstream.url(), keys);
    // Each has a key of its own, or it would wait behind the throttled ones before it and never be sent.
    let requests = [
        request("GET", "/", &["X-Api-Key: first"], ""),
        request("POST", "/", &["X-Api-Key: second"], "spec"),
        request("POST", "/", &["X-Api-Key: third"], vec![0; 2 << 20]),
        [
            request("POST", "/", &["X-Api-Key: fourth"], "spec"),
            request("POST", "/pipelined", &[], "spec"),
        ]
        .concat(),
        request("POST", "/live", &["X-Api-Key: fifth"], vec![0; 20_000]),
    ];
    let mut left = 0;
    for held in [false, true] {
        if held {
            abide.ask_admin("POST", "/upstreams/api/pause");
        }
        for bytes in &requests {
            let mut client = abide.connect();
            client.send(bytes);
            abide.await_waiting(1);
            drop(client);
            left += 1;
            await_cancelled(&abide, left);
        }
    }
    abide.ask_admin("POST", "/upstreams/api/resume");
    assert_eq!(abide.get("/after").status, 200);
    assert_eq!(
        (upstream.count("/pipelined"), upstream.count("/")),
        (0, requests.len() + 1)
    );
}

#[test]
fn a_client_that_leaves_during_an_attempt_ends_it() {
    let (events, event) = mpsc::channel();
    let upstream = Upstream::raw(move |mut conn| {
        if conn.read_head().is_ok_and(|head| head.target == "/after") {
            return conn.send("HTTP/1.1 204 No Content\r\n\r\n");
        }
        _ = events.send("began");
        _ = events.send(if conn.0.read_to_end(&mut Vec::new()).is_ok() {
            "ended"
        } else {
            "failed"
        });
    });
    let keys = format!(
        "{EAGER}\nmax_concurrent: 1\nroutes: {{name: live, request: {{path: ^/live}}, stream: true}}"
    );
    let abide = Abide::proxy(&upstream.url(), &keys);
    let requests = [
        request("GET", "/", &[], ""),
        request("PUT", "/", &[], "spec"),
        request(
            "PUT",
            "/live",
            &["Transfer-Encoding: chunked"],
            "4\r\nspec\r\n",
        ),
        [
            request("GET", "/", &[], ""),
            request("GET", "/pipelined", &[], ""),
        ]
        .concat(),
    ];
    for (index, bytes) in requests.iter().enumerate() {
        let mut client = abide.connect();
        client.send(bytes);
        assert_eq!(event.recv_timeout(PATIENCE), Ok("began"), "{index}");
        drop(client);
        assert_eq!(event.recv_timeout(PATIENCE), Ok("ended"), "{index}");
        await_cancelled(&abide, index + 1);
    }
    assert_eq!(
        (abide.get("/after").status, &abide.status()["state"]),
        (204, &"ready".into())
    );
    assert!(event.try_recv().is_err());
}

#[test]
fn requests_that_fail_together_wait_for_different_times() {
    let upstream = Upstream::start(|_, _| Reply::new(503, ""));
    let abide = Abide::proxy(
        &upstream.url(),
        "deadline: 2h\nretry: {backoff: {initial: 1h, max: 1h}}",
    );
    let _clients: Vec<_> = (0..8).map(|_| abide.begin("GET", "/", "")).collect();
    eventually("two waits differ", || {
        let log = abide.log();
        log.lines()
            .filter_map(|line| Some(line.split_once(r#""wait":"#)?.1))
            .collect::<HashSet<_>>()
            .len()
            > 1
    });
}
