//! The matchers, rules and the plain keys of routes, through the live proxy.

use std::time::{Duration, Instant};

use crate::gate::{probing, switchable};
use crate::harness::{Abide, Message, Reply, Upstream};

/// An upstream that answers with the status in `X-Status` (400 without), the header in `X-Reply`, and the body it got.
fn mirror() -> Upstream {
    Upstream::start(|request, _| {
        let status = request
            .header("x-status")
            .map_or(400, |status| status.parse().unwrap());
        Reply::with(status, &request.all("x-reply"), &request.body)
    })
}

fn proxy(upstream: &Upstream, retry: &str, keys: &str) -> Abide {
    Abide::proxy(
        &upstream.url(),
        &format!("retry: {{max_attempts: 2, backoff: {{initial: 1ms}}, {retry}}}\n{keys}"),
    )
}

fn answered(
    abide: &Abide,
    method: &str,
    status: u16,
    header: &str,
    body: impl AsRef<[u8]>,
) -> Message {
    let header = if header.is_empty() {
        "X-Other: 1"
    } else {
        header
    };
    let response = abide.call(
        method,
        "/",
        &[
            &format!("X-Status: {status}"),
            &format!("X-Reply: {header}"),
        ],
        &body,
    );
    assert_eq!((response.status, &*response.body), (status, body.as_ref()));
    response
}

#[test]
fn response_matchers() {
    type Case<'a> = (u16, &'a str, &'a [u8], bool);
    let long = |start: &str| format!("{start}{}", " ".repeat(2_000)).into_bytes();
    let late = [long(""), b"busy".to_vec()].concat();
    let table: &[(&str, &[Case])] = &[
        (
            "body: busy",
            &[
                (400, "", b"too busy", true),
                (599, "", b"busy", true),
                (200, "", b"busy", false),
            ],
        ),
        (
            "body: [one, '(?i)two']",
            &[
                (400, "", b"one", true),
                (400, "", b"TWO", true),
                (400, "", b"ONE", false),
            ],
        ),
        (
            "status: [404, 5xx, 420-422]",
            &[
                (404, "", b"", true),
                (501, "", b"", true),
                (422, "", b"", true),
            ],
        ),
        (
            "status: [404, 5xx, 420-422]",
            &[
                (400, "", b"", false),
                (419, "", b"", false),
                (423, "", b"", false),
            ],
        ),
        (
            "headers: {X-Left: 0}",
            &[
                (403, "x-left: 0", b"", true),
                (403, "X-Left: 4200", b"", false),
            ],
        ),
        (
            "headers: {X-Left: 'a|b'}",
            &[
                (403, "X-Left: b", b"", true),
                (403, "X-Left: ab", b"", false),
            ],
        ),
        (
            "headers: {X-Left: '.*'}",
            &[(403, "X-Left: 1", b"", true), (403, "", b"", false)],
        ),
        (
            "status: 409, body: busy",
            &[
                (409, "", b"busy", true),
                (409, "", b"", false),
                (400, "", b"busy", false),
            ],
        ),
        (
            r"body: '\x0a\x08Dead\xff'",
            &[
                (500, "", b"\xfe\n\x08Dead\xff", true),
                (500, "", b"Dead", false),
            ],
        ),
        (
            "status: 200, json: {'$.errors[*].type': LIMITED}",
            &[
                (
                    200,
                    "",
                    br#"{"errors": [{"type": "X"}, {"type": "LIMIT\u0045D"}]}"#,
                    true,
                ),
                (200, "", br#"{"errors": [{"type": "UNLIMITED"}]}"#, false),
                (200, "", br#"{"data": "LIMITED"}"#, false),
                (200, "", b"LIMITED", false),
            ],
        ),
        (
            "json: {$.code: 14, $.again: true}",
            &[
                (400, "", br#"{"code": 14, "again": true}"#, true),
                (400, "", br#"{"code": 140, "again": true}"#, false),
                (400, "", br#"{"code": 14}"#, false),
                (400, "", &long(r#"{"code": 14, "again": true}"#), false),
            ],
        ),
        (
            "body: busy, not: [{body: quota}, {status: 403}]",
            &[
                (400, "", b"busy", true),
                (400, "", b"busy quota", false),
                (403, "", b"busy", false),
                (400, "", &long("busy"), false),
            ],
        ),
        (
            "body: busy",
            &[
                (400, "", &long("busy"), true),
                (400, "", &late, false),
                (
                    400,
                    "Content-Type: text/event-stream",
                    b"data: busy\n\n",
                    false,
                ),
            ],
        ),
    ];
    let upstream = mirror();
    for (matcher, cases) in table {
        let retry = format!(
            "inspect: {{max: 1KiB}}, rules: {{safe_to_resend: true, response: {{{matcher}}}}}"
        );
        let abide = proxy(&upstream, &retry, "");
        for (index, (status, header, body, retried)) in cases.iter().enumerate() {
            let attempts = answered(&abide, "POST", *status, header, body).attempts();
            assert_eq!(attempts, retried.then_some(2), "{matcher}, case {index}");
        }
    }
}

#[test]
fn request_matchers() {
    // A request is its method, its target, and then a header or a body.
    let table: &[(&str, &[&str], &[&str])] = &[
        ("method: [post, LOCK]", &["POST /", "LOCK /"], &["GET /"]),
        (
            "path: '^/jobs$'",
            &["GET /jobs", "GET /jobs?a=1"],
            &["GET /jobs/1", "GET /?/jobs"],
        ),
        (
            "path: [a, b], method: GET",
            &["GET /xax", "GET /b"],
            &["GET /c", "PUT /a"],
        ),
        (
            "query: '^dry=1'",
            &["GET /?dry=1&b"],
            &["GET /dry=1", "GET /"],
        ),
        (
            "headers: {X-Op: List.*}",
            &["GET / x-op:ListAll"],
            &["GET / X-Op:UnList", "GET /"],
        ),
        (
            "body: query",
            &["POST / {query}"],
            &["POST / {mutation}", "POST /"],
        ),
        (
            "not: {method: POST, body: write}",
            &["POST / read", "PUT / write"],
            &["POST / write"],
        ),
    ];
    let upstream = mirror();
    for (matcher, matching, others) in table {
        let keys = format!(
            "retry: {{max_attempts: 1, rules: {{safe_to_resend: true, request: {{{matcher}}}}}}}"
        );
        // The base path is no part of what `path` sees.
        let abide = Abide::proxy(&format!("{}/base", upstream.url()), &keys);
        for line in matching.iter().chain(*others) {
            let words: Vec<&str> = line.split(' ').collect();
            let (headers, body): (Vec<&str>, Vec<&str>) =
                words[2..].iter().partition(|word| word.contains(':'));
            let response = abide.call(words[0], words[1], &headers, body.concat());
            assert_eq!(
                response.gave_up().is_some(),
                matching.contains(line),
                "{matcher}: {line}"
            );
        }
    }
}

#[test]
fn the_first_match_that_may_resend_decides() {
    let upstream = mirror();
    let retry = "permanent_errors: fatal, transient_errors: busy, \
                 rules: [{name: keep, response: {body: keep}, action: pass}, {name: careful, response: {body: maybe}}]";
    let abide = proxy(&upstream, retry, "presets: cruise-control");
    for (method, status, body, rule, gave_up) in [
        ("GET", 503, "fatal maybe busy", None, None),
        ("GET", 429, "keep busy", None, None),
        ("GET", 503, "maybe busy", Some("careful"), Some("attempts")),
        (
            "POST",
            503,
            "maybe busy",
            Some("transient_errors[0]"),
            Some("attempts"),
        ),
        ("POST", 429, "maybe", Some("throttled"), Some("attempts")),
        ("POST", 400, "maybe", None, Some("not_idempotent")),
        (
            "GET",
            500,
            "busy: Broker 14 does not exist",
            Some("transient_errors[0]"),
            Some("attempts"),
        ),
        ("GET", 503, "", Some("unavailable"), Some("attempts")),
    ] {
        let label = rule
            .map(|rule| format!(r#"rule="{rule}""#))
            .unwrap_or_default();
        let before = abide.metric("abide_retries_total", &[&label]);
        assert_eq!(
            answered(&abide, method, status, "", body).gave_up(),
            gave_up,
            "{method} {body}"
        );
        assert_eq!(
            abide.metric("abide_retries_total", &[&label]) - before,
            f64::from(rule.is_some()),
            "{body}"
        );
    }
}

#[test]
fn preset_and_standard_rules_can_be_disabled() {
    let upstream = mirror();
    let abide = proxy(
        &upstream,
        "disable_rules: [throttled, cruise-control-ongoing-execution]",
        "presets: cruise-control",
    );
    let cases = [
        (429, ""),
        (500, "OngoingExecutionException"),
        (503, ""),
        (500, "NotEnoughValidWindowsException"),
    ];
    let attempts = cases.map(|(status, body)| answered(&abide, "GET", status, "", body).attempts());
    assert_eq!(attempts, [None, None, Some(2), Some(2)]);
}

#[test]
fn a_body_that_no_rule_could_match_is_not_waited_for() {
    let upstream = Upstream::start(|request, _| {
        Reply::Raw(
            format!(
                "HTTP/1.1 {} Test\r\nContent-Length: 9\r\n\r\nbu",
                &request.target[1..]
            )
            .into(),
        )
    });
    let rule =
        "{request: {method: POST}, response: {status: 200, body: busy}, safe_to_resend: true}";
    let abide = proxy(
        &upstream,
        &format!("inspect: {{wait: 1h}}, transient_errors: busy, rules: {rule}"),
        "",
    );
    for (method, status) in [("GET", 200), ("POST", 201)] {
        assert_eq!(
            abide
                .begin(method, &format!("/{status}"), "")
                .read_head()
                .unwrap()
                .status,
            status
        );
    }
}

#[test]
fn a_rules_deadline_can_only_shorten_the_requests() {
    for (own, requests) in [("100ms", "1h"), ("1h", "100ms")] {
        let upstream = mirror();
        let retry = format!("retry: {{backoff: {{initial: 5ms}}, rules: {{deadline: {own}}}}}");
        let abide = Abide::proxy(&upstream.url(), &format!("deadline: {requests}\n{retry}"));
        assert_eq!(
            answered(&abide, "GET", 400, "", "no").gave_up(),
            Some("deadline")
        );
    }
}

#[test]
fn a_rules_deadline_counts_from_its_first_match() {
    let upstream = Upstream::start(|_, earlier| match earlier {
        0 => Reply::with(429, &["Retry-After: 2.1"], ""),
        1 => Reply::new(403, ""),
        _ => Reply::new(200, ""),
    });
    let keys = "deadline: 1h\nretry: {backoff: {initial: 1ms}, rules: {response: {status: 403}, deadline: 2s}}";
    let response = Abide::proxy(&upstream.url(), keys).get("/");
    assert_eq!((response.status, response.attempts()), (200, Some(3)));
}

#[test]
fn a_delay_is_the_first_that_can_be_read() {
    let delays = r"[{header: x-reset, format: epoch}, {header: x-at, format: date}, {header: x-ms, format: milliseconds},
  {header: x-s}, {body: 'again in (\S+)', format: duration}, 2h]";
    let upstream = mirror();
    let abide = proxy(
        &upstream,
        &format!("rules: {{delay: {delays}}}"),
        "deadline: 1h",
    );
    // The server's clock is decades behind, at 1,000,000,000.
    let ask = |header: &str, body: &str| {
        abide.call(
            "GET",
            "/",
            &[
                "X-Reply: Date: Sun, 09 Sep 2001 01:46:40 GMT",
                &format!("X-Reply: {header}"),
            ],
            body,
        )
    };
    for (header, body) in [
        ("X-Reset: 1000000000.15", "again in 2h"),
        ("X-At: 2001-09-09T01:46:40.15Z", ""),
        ("X-Ms: 150", ""),
        ("X-S: 0.15", ""),
        ("X-Reset: soon", "Try again in 150ms."),
        ("Retry-After: 0.15", "again in 2h"),
    ] {
        let started = Instant::now();
        assert_eq!(ask(header, body).attempts(), Some(2), "{header}");
        assert!(started.elapsed() >= Duration::from_millis(149), "{header}");
    }
    for (header, body) in [
        ("X-Reset: 1000007200", "again in 1s"),
        ("X-Other: 1", "again in a while"),
    ] {
        assert_eq!(ask(header, body).gave_up(), Some("retry_after"), "{header}");
    }
}

#[test]
fn every_matching_route_applies_and_the_first_to_set_a_key_wins() {
    let upstream = mirror();
    let keys = "presets: cruise-control
deadline: 1h
routes:
  - {request: {path: /thrice}, max_attempts: 3}
  - {request: {path: /search}, idempotent: true, max_attempts: 4}
  - {request: {path: /launch}, idempotent: false}
  - {request: {path: /brief}, deadline: 50ms, max_attempts: none}";
    let abide = proxy(&upstream, "", keys);
    let call = |method, path| abide.call(method, path, &["X-Status: 503"], "");
    for (method, path, attempts) in [
        ("GET", "/", 2),
        ("POST", "/thrice", 1),
        ("POST", "/search", 4),
        ("POST", "/search/thrice", 3),
        ("GET", "/launch", 1),
        // The preset has this as not idempotent.
        ("GET", "/train", 1),
        ("GET", "/search/train", 4),
    ] {
        assert_eq!(
            call(method, path).attempts(),
            Some(attempts),
            "{method} {path}"
        );
    }
    assert_eq!(call("GET", "/brief").gave_up(), Some("deadline"));
}

#[test]
fn a_route_has_its_own_timeouts() {
    let upstream = Upstream::start(|_, _| Reply::hang());
    let abide = Abide::proxy(
        &upstream.url(),
        "routes: {request: {method: POST}, timeouts: {response: 50ms}}",
    );
    assert_eq!(abide.post("/", "").status, 504);
}

#[test]
fn a_route_can_skip_a_closed_gate() {
    let (upstream, _) = switchable(503);
    let abide = Abide::proxy(
        &upstream.url(),
        &(probing("") + "routes: {request: {path: ^/unseal}, gate: false}"),
    );
    let _held = abide.begin("GET", "/secret", "");
    abide.await_waiting(1);
    assert_eq!(abide.post("/unseal", "").status, 200);
    assert_eq!(
        (&abide.status()["state"], upstream.count("/secret")),
        (&"waiting".into(), 0)
    );
}
