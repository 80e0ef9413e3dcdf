use std::time::{Duration, Instant};

use super::*;
use crate::harness::{Conn, request};

fn begin(abide: &Abide, target: &str, key: &str) -> Conn {
    let mut client = abide.connect();
    client.send(request(
        "POST",
        target,
        &[&format!("Authorization: Bearer {key}")],
        "",
    ));
    client
}

#[test]
fn a_throttled_callers_requests_wait_in_one_line_and_nobody_elses_do() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/first" => Reply::with(429, &["Retry-After: 1800"], ""),
        _ => Reply::new(200, "ok"),
    });
    let abide = Abide::proxy(&upstream.url(), QUICK);
    let _first = begin(&abide, "/first", "key-of-one-caller");
    abide.await_waiting(1);
    let _second = begin(&abide, "/second", "key-of-one-caller");
    abide.await_waiting(2);

    let other = begin(&abide, "/other", "key-of-another").read().unwrap();
    assert_eq!((other.status, other.attempts()), (200, None));
    assert_eq!(upstream.count("/second"), 0);
    assert!(abide.status()["paced_rate"].is_number());
    assert!(abide.metric("abide_paced_rate", &[]) > 0.0);
}

#[test]
fn a_pause_that_is_beyond_the_deadline_holds_no_request_that_might_succeed() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/search" => Reply::with(429, &["Retry-After: 1800"], ""),
        _ => Reply::new(200, "ok"),
    });
    let abide = Abide::proxy(&upstream.url(), "deadline: 10m");
    assert_eq!(abide.get("/search").gave_up(), Some("retry_after"));
    assert_eq!(abide.get("/other").status, 200);
}

#[test]
fn the_line_leaves_oldest_first_at_the_rate_that_the_headers_give() {
    let upstream = Upstream::start(|_, earlier| match earlier {
        0 => Reply::with(
            429,
            &["RateLimit: remaining=0, reset=2", "RateLimit-Policy: 5;w=1"],
            "",
        ),
        _ => Reply::new(200, "ok"),
    });
    let abide = Abide::proxy(&upstream.url(), QUICK);
    let began = Instant::now();
    let mut clients = Vec::new();
    for id in 0..5 {
        clients.push(begin(&abide, &format!("/{id}"), "key-of-one-caller"));
        abide.await_log(&format!(r#""path":"/{id}""#));
    }
    for mut client in clients {
        assert_eq!(client.read().unwrap().status, 200);
    }
    let order: String = upstream
        .seen()
        .into_iter()
        .map(|request| request.target)
        .collect();
    assert_eq!(order, "/0/0/1/2/3/4");
    assert!(began.elapsed() >= Duration::from_millis(2800));
    assert!(abide.metric("abide_waited_seconds_total", &[r#"rule="paced""#]) > 0.0);
}

#[test]
fn a_path_that_is_always_throttled_does_not_starve_its_callers_other_paths() {
    let upstream = Upstream::start(|request, earlier| match &*request.target {
        "/search" if earlier < 2 => Reply::new(429, ""),
        "/search" => Reply::with(429, &["Retry-After: 1800"], ""),
        _ => Reply::new(200, "ok"),
    });
    let abide = Abide::proxy(&upstream.url(), QUICK);
    let _search = abide.begin("GET", "/search", "");
    crate::harness::eventually("the line is paused", || upstream.count("/search") == 3);
    for _ in 0..3 {
        assert_eq!(abide.get("/other").status, 200);
    }
    assert_eq!(upstream.count("/search"), 3);
}

#[test]
fn rate_is_a_ceiling_for_all_callers_and_for_retries() {
    let upstream = crate::retries::failing_once(|_| Reply::new(503, ""));
    let abide = Abide::proxy(&upstream.url(), &format!("{QUICK}\nrate: 20/s"));
    let began = Instant::now();
    let clients: Vec<_> = (0..10)
        .map(|id| abide.begin("GET", &format!("/{id}"), ""))
        .collect();
    for mut client in clients {
        assert_eq!(client.read().unwrap().status, 200);
    }
    assert!(began.elapsed() >= Duration::from_millis(19 * 50 - 10));
}
