//! The admin listener: health, status, metrics, and who may ask for what.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;

use flate2::read::GzDecoder;
use serde_json::json;

use crate::gate::{probing, switchable};
use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, eventually, request};

const OPEN: [&str; 4] = ["/healthz", "/readyz", "/readyz/api", "/metrics"];
const GUARDED: [(&str, &str); 5] = [
    ("GET", "/"),
    ("GET", "/status"),
    ("GET", "/activity"),
    ("POST", "/upstreams/api/resume"),
    ("POST", "/upstreams/api/pause"),
];

/// Asks for every path with `headers`. The open ones must answer, and the others must give `status`.
#[track_caller]
fn assert_guarded(abide: &Abide, headers: &[&str], status: u16) {
    let ask = |method, path| {
        Conn::open(abide.admin)
            .call(request(method, path, headers, ""))
            .status
    };
    GUARDED
        .into_iter()
        .rev()
        .for_each(|(method, path)| assert_eq!(ask(method, path), status, "{path} {headers:?}"));
    OPEN.into_iter()
        .for_each(|path| assert_eq!(ask("GET", path), 200, "{path} {headers:?}"));
}

#[test]
fn readyz_follows_the_gates_and_healthz_does_not() {
    let ((well, _), (unwell, health), sandbox) = (switchable(200), switchable(503), Sandbox::new());
    sandbox.configure(&format!(
        "upstreams:
  a: {{url: '{}', listen: 0}}
  b: {{url: '{}', listen: 0, readiness: {{probes: {{path: /health}}, interval: 10ms}}}}",
        well.url(),
        unwell.url()
    ));
    let abide = sandbox.serve();
    let paths = ["/healthz", "/readyz", "/readyz/a", "/readyz/b", "/readyz/c"];
    assert_eq!(
        paths.map(|path| abide.ask_admin("GET", path).status),
        [200, 503, 200, 503, 404]
    );
    assert_eq!(
        abide.ask_admin("GET", "/readyz").text(),
        "a: ready\nb: waiting\n"
    );
    health.store(200, SeqCst);
    eventually("all are ready", || {
        abide.ask_admin("HEAD", "/readyz").status == 200
    });
}

#[test]
fn status_lists_endpoints_and_waiting_requests() {
    let upstream = Upstream::stopped(|_, _| Reply::close());
    let abide = Abide::proxy(&upstream.url(), &probing(""));
    let _client = abide.begin("GET", "/", "");
    abide.await_waiting(1);
    abide.await_log("upstream is waiting");
    let status = abide.status();
    let own = ["name", "listen", "state", "reason", "waiting"].map(|key| &status[key]);
    assert_eq!(
        json!(own),
        json!(["api", abide.address, "waiting", "connection refused", 1])
    );
    let endpoint = ["url", "state", "passes", "reason"].map(|key| &status["endpoints"][0][key]);
    assert_eq!(
        json!(endpoint),
        json!([upstream.url(), "waiting", 0, "connection refused"])
    );
    assert_eq!(
        (
            abide.metric("abide_waiting_requests", &[]),
            abide.metric("abide_upstream_ready", &[])
        ),
        (1.0, 0.0)
    );
}

#[test]
fn metrics_count_each_request_once() {
    let upstream = Upstream::start(|request, earlier| match (&*request.target, earlier) {
        ("/hang", _) => Reply::hang(),
        ("/never", _) | (_, 0) => Reply::new(503, ""),
        _ => Reply::new(200, ""),
    });
    let abide = Abide::proxy(
        &upstream.url(),
        "retry: {max_attempts: 3, backoff: {initial: 1ms}}",
    );
    assert_eq!(
        ["/second-time", "/well", "/never"].map(|path| abide.get(path).status),
        [200, 200, 503]
    );
    let client = abide.begin("GET", "/hang", "");
    eventually("it is sent", || upstream.count("/hang") == 1);
    drop(client);
    eventually("all have ended", || {
        abide.metric("abide_attempts_count", &[]) == 4.0
    });
    for (name, label, value) in [
        ("abide_requests_total", r#"outcome="direct""#, 1),
        ("abide_requests_total", r#"outcome="recovered""#, 1),
        ("abide_requests_total", r#"outcome="gave_up""#, 1),
        ("abide_requests_total", r#"outcome="cancelled""#, 1),
        ("abide_responses_total", r#"class="2xx""#, 2),
        ("abide_responses_total", r#"class="5xx""#, 1),
        ("abide_retries_total", r#"rule="unavailable""#, 3),
        ("abide_give_ups_total", r#"reason="attempts""#, 1),
        (
            "abide_request_duration_seconds_count",
            r#"upstream="api""#,
            4,
        ),
        ("abide_wait_seconds_count", r#"upstream="api""#, 4),
        ("abide_waiting_requests", r#"upstream="api""#, 0),
        ("abide_upstream_ready", r#"upstream="api""#, 1),
        (
            "abide_endpoint_ready",
            &format!(r#"endpoint="{}""#, upstream.url()),
            1,
        ),
        ("abide_buffered_bytes", r#"place="disk""#, 0),
        ("abide_undelivered_writes", "", 0),
        ("abide_config_reloads_total", "", 0),
        ("abide_build_info", env!("CARGO_PKG_VERSION"), 1),
    ] {
        assert_eq!(
            abide.metric(name, &[label]),
            f64::from(value),
            "{name} {label}"
        );
    }
    assert!(
        cfg!(not(target_os = "linux")) || abide.metric("process_resident_memory_bytes", &[]) > 0.0
    );
}

#[test]
fn traffic_adds_no_series() {
    let upstream = Upstream::start(|_, earlier| Reply::new([503, 200, 418, 799][earlier % 4], ""));
    let abide = Abide::proxy(&upstream.url(), "retry: {backoff: {initial: 1ms}}");
    let series = || -> Vec<String> {
        let text = abide.ask_admin("GET", "/metrics").text();
        text.lines()
            .map(|line| line.rsplit_once(' ').unwrap().0.to_owned())
            .collect()
    };
    let before = series();
    for (index, method) in ["GET", "POST", "PURGE", "PUT"]
        .into_iter()
        .cycle()
        .take(12)
        .enumerate()
    {
        abide.call(
            method,
            &format!("/{index}"),
            &[&format!("Host: host{index}.test")],
            "",
        );
    }
    assert_eq!(series(), before);
}

#[test]
fn other_origins_and_rebound_names_are_refused() {
    let (upstream, _) = switchable(200);
    let abide = Abide::proxy(&upstream.url(), "");
    for headers in [
        &["Origin: http://other.test"][..],
        &["Origin: null"],
        &["Host: localhost:9901", "Origin: http://localhost:3000"],
        &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Mode: no-cors"],
        &["Host: other.test:9901", "Origin: http://other.test:9901"],
        &["Host: 127.0.0.1.other.test"],
        &["Host: localhost.other.test"],
    ] {
        assert_guarded(&abide, headers, 403);
    }
    assert!(!abide.log().contains("paused"));
    for headers in [
        &["Host: 127.0.0.1:9901", "Origin: http://127.0.0.1:9901"][..],
        &["Host: [::1]:9901"],
        &[],
    ] {
        assert_guarded(&abide, headers, 200);
    }
}

#[test]
fn a_token_guards_all_but_health_readiness_and_metrics() {
    let (upstream, _) = switchable(200);
    let abide = Abide::proxy_with(&upstream.url(), "", "admin: {listen: 0, token: sesame}");
    for wrong in [
        "Accept: */*",
        "Authorization: Bearer sesam",
        "Authorization: Bearer sesame2",
        "Authorization: sesame",
    ] {
        assert_guarded(&abide, &[wrong], 401);
    }
    assert_eq!(
        abide.ask_admin("GET", "/status").header("www-authenticate"),
        Some("Bearer")
    );
    assert_guarded(
        &abide,
        &["Authorization: Bearer sesame", "Origin: http://other.test"],
        403,
    );
    assert_guarded(
        &abide,
        &["Authorization: bearer sesame", "Host: abide.test"],
        200,
    );
}

#[test]
fn wrong_methods_and_paths_change_nothing() {
    let (upstream, _) = switchable(200);
    let abide = Abide::proxy(&upstream.url(), "");
    for (method, path, status, allow) in [
        ("GET", "/upstreams/api/pause", 405, Some("POST")),
        ("POST", "/metrics", 405, Some("GET, HEAD")),
        ("POST", "/upstreams/other/pause", 404, None),
        ("GET", "/api/2.0/jobs", 404, None),
    ] {
        let response = abide.ask_admin(method, path);
        assert_eq!(
            (response.status, response.header("allow")),
            (status, allow),
            "{method} {path}"
        );
    }
    assert_eq!(
        (&abide.status()["state"], upstream.count("/")),
        (&"ready".into(), 0)
    );
}

#[test]
fn a_method_that_a_route_does_not_take_is_told_which_it_does() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let abide = Abide::proxy(&upstream.url(), "");
    for (method, target, allowed) in [
        ("POST", "/status", "GET"),
        ("GET", "/upstreams/api/pause", "POST"),
    ] {
        let response = abide.ask_admin(method, target);
        assert_eq!(response.status, 405, "{target}");
        assert!(response.header("allow").unwrap().contains(allowed));
    }
}

#[test]
fn metrics_are_compressed_for_a_scraper_that_asks() {
    let abide = Abide::proxy("http://api.test", "");
    assert_eq!(
        abide
            .ask_admin("GET", "/metrics")
            .header("content-encoding"),
        None
    );
    let asking = request("GET", "/metrics", &["Accept-Encoding: gzip"], "");
    let response = Conn::open(abide.admin).call(asking);
    assert_eq!(response.header("content-encoding"), Some("gzip"));
    let mut text = String::new();
    GzDecoder::new(&response.body[..])
        .read_to_string(&mut text)
        .unwrap();
    assert!(text.contains("abide_upstream_ready{upstream=\"api\"} 1"));
}

#[test]
fn a_large_body_is_refused_and_every_answer_has_its_guards() {
    let abide = Abide::proxy("http://api.test", "");
    let mut conn = Conn::open(abide.admin);
    conn.send(
        "POST /upstreams/api/pause HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999\r\n\r\n",
    );
    let refused = conn.read().unwrap();
    assert_eq!(
        (refused.status, &abide.status()["state"]),
        (413, &json!("ready"))
    );
    for response in [
        refused,
        abide.ask_admin("GET", "/"),
        abide.ask_admin("GET", "/nothing"),
    ] {
        assert_eq!(response.header("cache-control"), Some("no-store"));
        assert!(response.header("content-security-policy").is_some());
    }
}

/// A load that reads from a pipe lasts for as long as the test likes.
#[test]
fn healthz_answers_while_a_reload_is_under_way() {
    let abide = Abide::proxy("http://api.test", "");
    let sandbox = &abide.sandbox;
    assert!(
        sandbox
            .program("mkfifo")
            .arg("slow")
            .status()
            .unwrap()
            .success()
    );
    sandbox.configure_api("http://api.test", "deadline: ${file:slow}", "");
    // Opening a pipe waits for its reader.
    let mut pipe = std::fs::File::options()
        .write(true)
        .open(sandbox.path("slow"))
        .unwrap();
    assert_eq!(abide.ask_admin("GET", "/healthz").status, 200);
    pipe.write_all(b"5s").unwrap();
    drop(pipe);
    abide.await_log("configuration reloaded");
}
