//! What is logged, what is not, and what must be shown nowhere.

use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::gate::{probing, switchable};
use crate::harness::{Abide, Reply, Sandbox, Upstream, eventually};

const QUICK: &str = "retry: {backoff: {initial: 1ms, max: 1ms}, budget: none}";

/// Stops abide, and returns its whole log.
fn finish(mut abide: Abide) -> String {
    abide.signal(Signal::TERM);
    abide.await_exit();
    abide.log()
}

/// The given fields of each JSON line that has the field `having`.
fn lines(log: &str, having: &str, fields: &[&str]) -> Value {
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let pick = |line: Value| {
        fields
            .iter()
            .map(|field| line[field].clone())
            .collect::<Value>()
    };
    lines
        .filter(|line| line.get(having).is_some())
        .map(pick)
        .collect()
}

fn failing(times: usize) -> Upstream {
    Upstream::start(move |_, earlier| Reply::new(if earlier < times { 503 } else { 200 }, ""))
}

#[test]
fn a_retried_request_takes_two_lines_and_a_healthy_one_none() {
    for (requests, expected) in [
        ("eventful", &["retrying", "recovered"][..]),
        ("all", &["retrying", "recovered", "passed"]),
        ("none", &[]),
    ] {
        let upstream = failing(5);
        let abide = Abide::proxy_with(
            &upstream.url(),
            QUICK,
            &format!("log: {{format: json, requests: {requests}}}"),
        );
        assert_eq!(
            [abide.get("/").attempts(), abide.get("/").attempts()],
            [Some(6), None]
        );
        assert_eq!(
            lines(&finish(abide), "path", &["message"]),
            json!(expected.chunks(1).collect::<Vec<_>>())
        );
    }
}

#[test]
fn the_story_names_the_rule_the_attempts_the_wait_and_the_outcome() {
    let upstream = failing(2);
    let keys = "retry: {backoff: {initial: 10ms, jitter: none}}";
    let abide = Abide::proxy_with(&upstream.url(), keys, "log: {format: text}");
    abide.get("/jobs?page=2");
    let request = "upstream=api method=GET path=/jobs rule=unavailable";
    assert!(abide.await_log("retrying").ends_with(&format!(
        "INFO  retrying {request} got=503 attempt=1 wait=10ms endpoint={}",
        upstream.url()
    )));
    assert!(
        abide
            .await_log("recovered")
            .contains(&format!("{request} status=200 attempts=3 waited="))
    );
}

#[test]
fn giving_up_is_a_warning_that_says_what_to_change() {
    let upstream = failing(1);
    let abide = Abide::proxy(&upstream.url(), "");
    abide.post("/jobs", "");
    let log = finish(abide);
    let story = lines(
        &log,
        "path",
        &["level", "message", "reason", "rule", "status"],
    );
    assert_eq!(
        story,
        json!([["warn", "gave up", "not_idempotent", "unavailable", 503]])
    );
    assert!(log.contains("safe_to_resend"));
}

#[test]
fn each_change_of_a_gate_is_one_line() {
    let (upstream, health) = switchable(503);
    let abide = Abide::proxy(&upstream.url(), &probing(""));
    for status in [503, 200, 500] {
        health.store(status, SeqCst);
        let before = upstream.count("/health");
        eventually("many rounds", || upstream.count("/health") > before + 8);
    }
    abide.ask_admin("POST", "/upstreams/api/pause?reason=by+me");
    let expected = json!([
        ["upstream is waiting", "GET /health answered 503"],
        ["upstream is ready", "probes pass"],
        ["upstream is waiting", "GET /health answered 500"],
        ["upstream is paused", "by me"],
    ]);
    assert_eq!(
        lines(&finish(abide), "reason", &["message", "reason"]),
        expected
    );
}

#[test]
fn an_outage_does_not_flood_the_log_and_what_is_left_out_is_counted() {
    let upstream = failing(usize::MAX);
    let abide = Abide::proxy(&upstream.url(), "");
    let started = std::time::Instant::now();
    (0..300).for_each(|_| assert_eq!(abide.post("/", "").status, 503));
    let (seconds, log) = (started.elapsed().as_secs(), finish(abide));
    let shown = log.matches("gave up").count() as u64;
    let left_out: u64 = lines(&log, "count", &["count"])
        .as_array()
        .unwrap()
        .iter()
        .map(|line| line[0].as_u64().unwrap())
        .sum();
    assert!(shown <= 21 + seconds, "{shown} lines in {seconds} s");
    assert_eq!(shown + left_out, 300);
}

#[test]
fn text_from_outside_cannot_forge_a_line_or_steer_a_terminal() {
    let upstream = failing(usize::MAX);
    let abide = Abide::proxy_with(&upstream.url(), "", "log: {format: text}");
    abide.post(&format!("/\u{9b}2J\u{202e}%0a{}", "x".repeat(5_000)), "");
    abide.ask_admin(
        "POST",
        "/upstreams/api/pause?reason=a%0D%0Aforged%1B%5B2J%E2%80%A8",
    );
    let status = abide
        .sandbox
        .run(&["status", "--admin", &abide.admin.to_string()])
        .stdout;
    for text in [finish(abide), status] {
        assert!(text.contains("forged"), "{text}");
        assert!(
            text.lines()
                .all(|line| !line.starts_with("forged") && line.len() < 1_000),
            "{text}"
        );
        assert!(
            text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
            "{text:?}"
        );
    }
}

#[test]
fn no_secret_is_shown_anywhere_even_at_debug_level() {
    let upstream =
        Upstream::start(|request, _| Reply::with(503, &["Set-Cookie: s=hunter2"], &request.head));
    let sandbox = Sandbox::new().env("SECRET", "hunter2");
    let keys = "request_headers: {set: {X-Key: '${SECRET}'}}
retry: {max_attempts: 3, backoff: {initial: 1ms}, transient_errors: '${SECRET}'}
routes: [{request: {path: ^/skip}, gate: false}, {request: {path: ^/held}, deadline: 50ms}]
readiness:
  interval: 10ms
  probes:
    - {path: '/health?key=hunter2', headers: {X-Probe: hunter2}, expect: {status: 503, body: 'no ${SECRET}'}}
    - path: /${SECRET}";
    let url = format!("http://user:hunter2@{}/${{SECRET}}", upstream.address);
    sandbox.configure_api(&url, keys, "log: {level: debug, requests: all}");
    let abide = sandbox.serve();
    abide.await_log("upstream is waiting");
    let call = |path: &str| {
        let headers = ["Authorization: Bearer hunter2", "Cookie: s=hunter2"];
        abide.call(
            "POST",
            &format!("{path}?token=hunter2"),
            &headers,
            "hunter2",
        )
    };
    assert_eq!(call("/skip").attempts(), Some(3));
    upstream.down();
    let mut shown = vec![format!(
        "{:?}",
        [call("/held"), call("/skip")].map(|made| made.text() + &made.head)
    )];
    shown.extend(
        ["/status", "/activity", "/metrics", "/readyz"]
            .map(|path| abide.ask_admin("GET", path).text()),
    );
    shown.extend(
        [&["check"][..], &["wait", "--timeout", "100ms"]]
            .map(|args| format!("{:?}", sandbox.run(args))),
    );
    sandbox.configure_api(&url, "deadline: ${SECRET}", "");
    abide.await_log("reload failed");
    shown.push(finish(abide));
    for text in shown {
        // The second is `user:hunter2` in base64.
        assert!(
            !text.contains("hunter2") && !text.contains("dXNlcjpodW50ZXIy"),
            "{text}"
        );
    }
}
