//! Matching by error code and message, status phrase, host and request JSON; a rule's attempts and delays.

use crate::explain::explain;
use crate::harness::{Abide, Reply, Sandbox, Upstream, request};

/// Answers with the status line in `X-Line`, the header in `X-Reply`, and the body that it got.
fn mirror() -> Upstream {
    Upstream::start(|request, _| {
        let line = request.header("x-line").unwrap_or("400 Bad Request");
        let header = request.header("x-reply").unwrap_or("X-Other: 1");
        let length = request.body.len();
        let head = format!("HTTP/1.1 {line}\r\n{header}\r\nContent-Length: {length}\r\n\r\n");
        Reply::Raw([head.as_bytes(), &request.body].concat())
    })
}

fn retry_twice(rule: &str) -> String {
    format!(
        "retry: {{backoff: {{initial: 1ms}}, rules: {{safe_to_resend: true, max_attempts: 2, {rule}}}}}"
    )
}

fn is_retried(abide: &Abide, headers: &[&str], body: &str) -> bool {
    let response = abide.call("POST", "/", headers, body);
    assert_eq!(response.text(), body);
    response.attempts() == Some(2)
}

#[test]
fn a_code_is_found_wherever_the_api_puts_it_and_nowhere_else() {
    let upstream = mirror();
    let rule = "response: {code: [Busy, 'Invalid*State', 4711]}";
    let abide = Abide::proxy(&upstream.url(), &retry_twice(rule));
    for body in [
        r#"{"code": "Busy"}"#,
        r#"{"Code": 4711}"#,
        r#"{"__type": "com.example#Busy"}"#,
        r#"{"error": "Busy"}"#,
        r#"{"error": {"code": 400, "status": "InvalidDiskState"}}"#,
        r#"{"error": {"errors": [{"reason": "other"}, {"reason": "Busy"}]}}"#,
        r#"{"error": {"details": [1, {"reason": "Busy"}]}}"#,
        r#"[{"error": {"innererror": {"code": "Busy"}}}]"#,
        "\u{feff}<?xml version=\"1.0\"?><Error><Code>Busy</Code></Error>",
    ] {
        assert!(is_retried(&abide, &[], body), "{body}");
    }
    for body in [
        "Busy",
        r#"{"code": "BusyBox"}"#,
        r#"{"code": "busy"}"#,
        r#"{"code": "InvalidStateName"}"#,
        r#"{"name": "Busy", "message": "Busy"}"#,
        r#"{"message": "<Code>Busy</Code>"}"#,
        r#"{"error": {"code": "Failed", "details": [{"code": "Busy"}]}}"#,
    ] {
        assert!(!is_retried(&abide, &[], body), "{body}");
    }
    for header in [
        "X-Reply: X-Amzn-ErrorType: aws.api#Busy:http://example.test/",
        "X-Reply: x-amzn-query-error: Busy;Sender",
        "X-Reply: x-ms-error-code: Busy",
    ] {
        assert!(is_retried(&abide, &[header], ""), "{header}");
    }
}

#[test]
fn a_phrase_is_plain_text_in_the_message() {
    let upstream = mirror();
    let rule = r#"response: {message: ["role * can't be used (yet)"]}"#;
    let abide = Abide::proxy(&upstream.url(), &retry_twice(rule));
    for (body, expected) in [
        ("Role r1  can’t be\nused (yet).", true),
        (r#"{"message": "ROLE x can\u0027t be used (yet)"}"#, true),
        (r#"{"errors": ["no", "role x can't be used (yet)"]}"#, true),
        (r#"{"odd": {"shape": "role x can't be used (yet)"}}"#, true),
        (
            "<E><Message>role x can&apos;t be used (yet)</Message></E>",
            true,
        ),
        ("role x can't be used yet", false),
        ("it can't be used (yet), role x", false),
        (
            r#"{"message": "no", "input": "role x can't be used (yet)"}"#,
            false,
        ),
    ] {
        assert_eq!(is_retried(&abide, &[], body), expected, "{body}");
    }
}

#[test]
fn errors_pairs_each_code_with_its_own_phrases() {
    let upstream = mirror();
    let rule =
        "response: {errors: {Conflict: [in progress, updating], Invalid: not yet, Busy: '*'}}";
    let abide = Abide::proxy(&upstream.url(), &retry_twice(rule));
    for (code, message, expected) in [
        ("Conflict", "still updating", true),
        ("Invalid", "not yet", true),
        ("Busy", "", true),
        ("Conflict", "not yet", false),
        ("Other", "in progress", false),
    ] {
        let body = format!(r#"{{"code": "{code}", "message": "{message}"}}"#);
        assert_eq!(is_retried(&abide, &[], &body), expected, "{body}");
    }
}

#[test]
fn reason_is_the_phrase_in_the_status_line() {
    let upstream = mirror();
    let keys = retry_twice("response: {reason: ['(?i)warming up', '^Gone$']}");
    let abide = Abide::proxy(&upstream.url(), &keys);
    assert!(is_retried(&abide, &["X-Line: 400 Still Warming Up"], ""));
    assert!(is_retried(&abide, &["X-Line: 410 Gone"], ""));
    assert!(!is_retried(&abide, &["X-Line: 410 Removed"], "warming up"));

    let sandbox = Sandbox::new();
    sandbox.configure_api("https://api.test", &keys, "");
    let report = explain(&sandbox, &[], "HTTP/1.1 400 Still Warming Up\r\n\r\n");
    assert_eq!(report["matched"], "Warming Up");
}

#[test]
fn host_is_the_one_asked_for_or_the_one_in_the_url() {
    let upstream = mirror();
    let rule = r"request: {host: ['^db\.test$', '*.example.test']}";
    let abide = Abide::proxy(&upstream.url(), &retry_twice(rule));
    for (host, expected) in [
        ("DB.test:8443", true),
        ("a.b.example.test", true),
        ("example.test", false),
        ("db.test.other", false),
    ] {
        let head = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let attempts = abide.connect().call(head).attempts();
        assert_eq!(attempts == Some(2), expected, "{host}");
    }
    let absolute = request("GET", "http://db.test/", &[], "");
    assert_eq!(abide.connect().call(absolute).attempts(), Some(2));

    for (url, action) in [("https://db.test", "retry"), ("https://web.test", "pass")] {
        let sandbox = Sandbox::new();
        sandbox.configure_api(url, &retry_twice(rule), "");
        assert_eq!(explain(&sandbox, &[], "HTTP/2 400\n\n")["action"], action);
    }
}

#[test]
fn json_looks_into_the_request_body() {
    let upstream = mirror();
    let rule = "request: {json: {$.method: 'get\\w+'}, not: {json: {$.consume: 'true'}}}";
    let abide = Abide::proxy(&upstream.url(), &retry_twice(rule));
    for (body, expected) in [
        (r#"{"method": "getBlock"}"#, true),
        (r#"{"method": "getBlock", "consume": true}"#, false),
        (
            r#"{"method": "put", "params": {"method": "getBlock"}}"#,
            false,
        ),
        ("method=getBlock", false),
    ] {
        assert_eq!(is_retried(&abide, &[], body), expected, "{body}");
    }
}

#[test]
fn a_rule_limits_attempts_only_while_it_matches() {
    let upstream = mirror();
    let keys = "retry: {max_attempts: 5, backoff: {initial: 1ms}, rules: [
        {response: {body: few}, max_attempts: 3}, {response: {body: many}, max_attempts: 9}]}";
    let abide = Abide::proxy(&upstream.url(), &keys.replace('\n', ""));
    for (body, attempts) in [("few", 3), ("many", 5), ("other", 5)] {
        let response = abide.call("PUT", "/", &["X-Line: 503 Busy"], body);
        assert_eq!(response.attempts(), Some(attempts), "{body}");
        assert_eq!(response.gave_up(), Some("attempts"));
    }
}

#[test]
fn a_regex_picks_the_delay_out_of_a_header() {
    let sandbox = Sandbox::new();
    let rule = r"delay: [{header: RateLimit, regex: 'r=0;t=(\d+)'}, 2s]";
    sandbox.configure_api("https://api.test", &retry_twice(rule), "");
    for (headers, wait) in [
        ("RateLimit: \"api\";r=0;t=7", 7000),
        ("RateLimit: \"a\";r=5;t=9\nRateLimit: \"b\";r=0;t=4", 4000),
        ("RateLimit: 7", 2000),
    ] {
        let report = explain(&sandbox, &[], format!("HTTP/2 429\n{headers}\n\n"));
        assert_eq!(report["wait_ms"][0], wait, "{headers}");
    }
}

#[test]
fn slips_in_the_new_parts_are_named() {
    for (rule, expected) in [
        ("response: {code: 'A|B'}", "several codes as a list"),
        ("response: {code: '*a*'}", "at most one `*`"),
        ("response: {message: 'try .* later'}", "not a regex"),
        ("response: {message: ' '}", "an empty phrase"),
        ("delay: {regex: '(1)'}", "add `header`"),
        ("request: {host: '('}", "invalid regex"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.configure_api("https://api.test", &retry_twice(rule), "");
        let ran = sandbox.run(&["check"]);
        assert_eq!(ran.code, Some(2), "{rule}");
        assert!(ran.stderr.contains(expected), "{rule}: {}", ran.stderr);
    }
}
