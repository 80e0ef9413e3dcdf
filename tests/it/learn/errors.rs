//! The table of errors in `GET /status`.

use std::io::Write;
use std::sync::{Mutex, mpsc};

use serde_json::{Value, json};

use super::echoing;
use crate::harness::http2;
use crate::harness::{Abide, Reply, Sandbox, Upstream, eventually, request};

fn errors(abide: &Abide) -> Vec<Value> {
    let status = abide.ask_admin("GET", "/status").json();
    status["errors"].as_array().unwrap().clone()
}

#[track_caller]
fn only_error(abide: &Abide) -> Value {
    let [only] = errors(abide).try_into().unwrap();
    only
}

fn starting(id: &str) -> String {
    format!(r#"{{"message":"Cluster {id} isn\u0027t up yet"}}"#)
}

#[test]
fn errors_that_differ_in_their_ids_are_one_row_whose_suggestion_works() {
    let upstream = Upstream::start(|request, earlier| match earlier {
        0..=3 => Reply::new(409, starting(&request.target[10..])),
        _ => Reply::new(200, ""),
    });
    let abide = Abide::proxy(&upstream.url(), "");
    for id in ["1", "0a-9f3", "77"] {
        let answer = abide.post(&format!("/clusters/{id}"), "");
        assert_eq!(answer.text(), starting(id));
    }
    let row = only_error(&abide);
    let expected = json!({
        "upstream": "api", "host": "127.0.0.1", "method": "POST", "path": "/clusters/77", "status": 409,
        "message": "Cluster 77 isn't up yet", "count": 3, "rule": null,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(row.get(key), Some(value), "{key}");
    }
    humantime::parse_rfc3339(row["last_seen"].as_str().unwrap()).unwrap();

    let suggestion = row["suggestion"].as_str().unwrap();
    let keys = format!("retry: {{transient_errors: ['{suggestion}']}}");
    let taught = Abide::proxy(&upstream.url(), &keys);
    assert_eq!(taught.post("/clusters/c-5", "").status, 200);
    assert_eq!(errors(&taught), [] as [Value; 0]);
}

#[test]
fn an_error_that_a_rule_matched_names_the_rule() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/busy" => Reply::new(503, "Come back later"),
        "/soft" => Reply::new(200, r#"{"ok":false,"error":"still warming up"}"#),
        _ => Reply::new(400, "Quota is used up"),
    });
    let keys = "retry:\n  max_attempts: 2\n  permanent_errors: [Quota]\n  \
                rules: [{name: soft, response: {status: 200, body: warming}}]";
    let abide = Abide::proxy(&upstream.url(), keys);
    for (path, rule, message) in [
        ("/busy", "unavailable", "Come back later"),
        ("/soft", "soft", "still warming up"),
        ("/quota", "permanent_errors[0]", "Quota is used up"),
    ] {
        abide.get(path);
        let row = &errors(&abide)[0];
        assert_eq!(
            (&row["rule"], &row["message"], &row["count"]),
            (&json!(rule), &json!(message), &json!(1))
        );
    }
}

#[test]
fn the_words_of_a_compressed_or_an_empty_body_are_read() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(starting("7").as_bytes()).unwrap();
    let packed = gzip.finish().unwrap();
    let sent = packed.clone();
    let upstream = Upstream::start(move |_, earlier| match earlier {
        0 => Reply::with(400, &["Content-Encoding: gzip"], &sent),
        _ => Reply::new(410, ""),
    });
    let abide = Abide::proxy(&upstream.url(), "");
    assert_eq!(abide.get("/").body, packed);
    assert_eq!(only_error(&abide)["message"], "Cluster 7 isn't up yet");
    abide.get("/");
    assert_eq!(errors(&abide)[0]["message"], "");
}

#[test]
fn an_errors_body_is_not_held_up_and_one_that_never_ends_is_listed() {
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let upstream = Upstream::raw(move |mut conn| {
        conn.read().unwrap();
        conn.send("HTTP/1.1 400 No\r\nTransfer-Encoding: chunked\r\n\r\n9\r\nThe disk \r\n");
        released.lock().unwrap().recv().unwrap();
        conn.send("7\r\nis busy\r\n");
        _ = conn.read();
    });
    let abide = Abide::proxy(&upstream.url(), "");
    let mut conn = abide.begin("GET", "/", "");
    assert_eq!(conn.read_head().unwrap().status, 400);
    assert_eq!(conn.read_chunk().unwrap().unwrap(), b"The disk ");
    release.send(()).unwrap();
    assert_eq!(conn.read_chunk().unwrap().unwrap(), b"is busy");
    drop(conn);
    eventually("it is listed", || !errors(&abide).is_empty());
    assert_eq!(only_error(&abide)["message"], "The disk is busy");
}

#[test]
fn a_large_error_passes_whole() {
    let body = format!("The report is not ready\n{}", "x ".repeat(1 << 20));
    let sent = body.clone();
    let upstream = Upstream::start(move |_, _| Reply::new(422, &sent));
    let abide = Abide::proxy(&upstream.url(), "");
    assert!(abide.get("/").text() == body);
    let row = only_error(&abide);
    assert!(row.to_string().len() < 2_000, "{row}");
    assert!(row["message"].as_str().unwrap().starts_with("The report"));
}

#[test]
fn the_table_is_bounded_and_busy_traffic_does_not_push_a_failure_out() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/rare" => Reply::new(409, "The lease is held"),
        "/fine" => Reply::new(200, ""),
        _ => Reply::new(404, "There is no such page"),
    });
    let abide = Abide::proxy(&upstream.url(), "");
    let mut conn = abide.connect();
    conn.call(request("GET", "/rare", &[], ""));
    for n in 0..300 {
        let names = "/ab".repeat(1 + n % 30) + &"/cd".repeat(n / 30);
        for path in ["/fine", &names, &format!("/pages/{n}")] {
            conn.call(request("GET", path, &[], ""));
        }
    }
    let rows = errors(&abide);
    assert_eq!(rows.len(), 100);
    assert_eq!(rows[0]["path"], "/pages/299");
    assert!(rows.iter().any(|row| row["path"] == "/rare"));
}

#[test]
fn no_error_of_a_burst_goes_uncounted() {
    let upstream = Upstream::start(|_, earlier| Reply::new(409, starting(&earlier.to_string())));
    let abide = Abide::proxy(&upstream.url(), "");
    let mut conn = abide.connect();
    for n in 0..1_000 {
        conn.call(request("GET", &format!("/clusters/{n}"), &[], ""));
    }
    assert_eq!(only_error(&abide)["count"], 1_000);
}

#[test]
fn what_was_sent_as_a_credential_is_blanked() {
    let upstream = echoing();
    let sandbox = Sandbox::new().env("TEAM", "hidden-five");
    let keys = "retry: {max_attempts: 2}\nrequest_headers: {set: {X-Team: '${TEAM}'}}";
    sandbox.configure_api(&upstream.url(), keys, "");
    let abide = sandbox.serve();
    for status in ["X-Status: 400", "X-Status: 429"] {
        let headers = [
            status,
            "Authorization: Bearer hidden-1",
            "Cookie: sid=hidden-2",
            "X-Api-Key: hidden-3",
        ];
        let body = r#"{"password":"hidden-4"}"#;
        let answer = abide.call("POST", "/a/hidden-1?token=hidden-6", &headers, body);
        assert!(answer.text().contains("hidden-five"));
    }
    for route in ["/status", "/activity"] {
        let shown = abide.ask_admin("GET", route).text();
        assert!(shown.contains("Cannot serve"), "{shown}");
        assert!(!shown.contains("hidden"), "{shown}");
    }
}

#[test]
fn log_errors_false_keeps_none_of_the_upstreams_words() {
    let upstream = echoing();
    let keys = "retry: {max_attempts: 2}";
    let abide = Abide::proxy(&upstream.url(), keys);
    abide.get("/");
    assert_eq!(errors(&abide).len(), 1);
    let off = "log: {format: json, errors: false}";
    abide.sandbox.configure_api(&upstream.url(), keys, off);
    abide.await_log("configuration reloaded");
    abide.call("GET", "/", &["X-Status: 503"], "");
    assert_eq!(errors(&abide), [] as [Value; 0]);
    let activity = abide.ask_admin("GET", "/activity").text();
    assert!(activity.contains("503") && !activity.contains("Cannot serve"));
}

#[test]
fn the_first_unmatched_error_of_each_kind_is_logged() {
    let upstream = Upstream::start(|_, earlier| Reply::new(409, starting(&earlier.to_string())));
    let abide = Abide::proxy(&upstream.url(), "");
    for path in ["/clusters/1", "/clusters/2", "/jobs"] {
        abide.get(path);
    }
    assert!(abide.await_log("/jobs").contains("Cluster 2 isn't up yet"));
    assert_eq!(abide.log().matches("no rule matched").count(), 2);
}

#[test]
fn a_grpc_error_is_listed_with_its_status_and_message() {
    let upstream = http2::Server::start();
    let abide = Abide::proxy(&upstream.url(), "");
    let grpc = "content-type: application/grpc";
    let mut call = http2::Client::connect(abide.address).begin("POST", "/a.B/C", &[grpc], "");
    let refusal = [
        grpc,
        "grpc-status: 9",
        "grpc-message: index%20is%20building",
    ];
    upstream.next().head(200, &refusal, true);
    assert_eq!(call.read().status, 200);
    let row = only_error(&abide);
    assert_eq!(row["grpc_status"], 9);
    assert_eq!(row["message"], "index is building");
}

#[test]
fn an_error_over_http2_is_listed() {
    let upstream = http2::Server::start();
    let abide = Abide::proxy(&upstream.url(), "protocol: http2");
    let mut call = http2::Client::connect(abide.address).begin("GET", "/a", &[], "");
    upstream.next().answer(409, &starting("7"));
    assert_eq!(call.read().status, 409);
    assert_eq!(only_error(&abide)["message"], "Cluster 7 isn't up yet");
}

#[test]
fn an_admin_token_that_no_browser_can_send_is_refused_at_load() {
    let sandbox = Sandbox::new();
    sandbox.configure_api("http://a.test", "", "admin: {token: pässwörd}");
    let ran = sandbox.run(&["check"]);
    assert!(
        ran.code == Some(2) && ran.stderr.contains("ASCII"),
        "{ran:?}"
    );
}
