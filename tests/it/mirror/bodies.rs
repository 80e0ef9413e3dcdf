//! A body that is large, unsized or behind `Expect` goes out as it arrives, and is kept for a resend.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use super::Run;
use crate::harness::{Reply, Sandbox, Upstream, request};

const CHUNKED: &str = "Transfer-Encoding: chunked";
const EXPECT: &str = "Expect: 100-continue";

fn large() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let block: Vec<u8> = (0..100_003).map(|_| random.u8(..)).collect();
    block.repeat(40)
}

fn throttling_once() -> Upstream {
    Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 429 } else { 200 }, ""))
}

#[test]
fn a_client_can_wait_for_the_reply_to_the_first_part_of_its_body() {
    let upstream = Upstream::raw(|mut conn| {
        conn.read_head().unwrap();
        conn.send(format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n"));
        while let Some(message) = conn.read_chunk().unwrap() {
            conn.send([b"4\r\n", &message[..], b"\r\n"].concat());
        }
        conn.send("0\r\nChecked: yes\r\n\r\n");
    });
    let run = Run::bare();
    let mut conn = run.connect(upstream.address);
    conn.send(request("POST", "/", &[CHUNKED], "4\r\nping\r\n"));
    let mut response = conn.read_head().unwrap();
    assert_eq!(conn.read_chunk().unwrap().unwrap(), b"ping");
    conn.send("4\r\npong\r\n0\r\n\r\n");
    conn.read_body(&mut response).unwrap();
    assert_eq!(response.text(), "pong");
    assert_eq!(response.trailers, [("Checked".into(), "yes".into())]);
}

#[test]
fn only_the_upstream_asks_for_a_body_that_is_behind_expect() {
    let asked = AtomicUsize::new(0);
    let upstream = Upstream::raw(move |mut conn| {
        let mut request = conn.read_head().unwrap();
        assert_eq!(request.header("expect"), Some("100-continue"));
        if request.target == "/denied" {
            return conn.send("HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n");
        }
        conn.send("HTTP/1.1 100 Continue\r\n\r\n");
        conn.read_body(&mut request).unwrap();
        assert_eq!(request.text(), "hello");
        let status = if asked.fetch_add(1, SeqCst) == 0 {
            429
        } else {
            200
        };
        conn.send(format!(
            "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        ));
    });
    let run = Run::bare();
    let begin = |path| {
        let mut conn = run.connect(upstream.address);
        conn.send(request("PUT", path, &[EXPECT, "Content-Length: 5"], ""));
        conn
    };
    assert_eq!(begin("/denied").read().unwrap().status, 403);

    let mut conn = begin("/");
    assert_eq!(conn.read().unwrap().status, 100);
    conn.send("hello");
    assert_eq!(conn.read().unwrap().status, 200);
}

#[test]
fn a_large_body_is_resent_whole_after_an_answer_at_its_end_or_in_its_middle() {
    let body = large();
    let late = throttling_once();
    let run = Run::bare();
    assert_eq!(
        run.connect(late.address)
            .call(request("POST", "/", &[], &body))
            .status,
        200
    );
    assert!(late.seen().iter().all(|request| request.body == body));

    let (connections, expected) = (AtomicUsize::new(0), body.clone());
    let early = Upstream::raw(move |mut conn| {
        let mut request = conn.read_head().unwrap();
        if connections.fetch_add(1, SeqCst) == 0 {
            conn.0.read_exact(&mut vec![0; 2_500_000]).unwrap();
            conn.send("HTTP/1.1 429 Later\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            _ = conn.0.read_to_end(&mut Vec::new());
            return;
        }
        conn.read_body(&mut request).unwrap();
        let status = if request.body == expected { 200 } else { 400 };
        conn.send(format!("HTTP/1.1 {status} \r\nContent-Length: 0\r\n\r\n"));
    });
    assert_eq!(
        run.connect(early.address)
            .call(request("POST", "/", &[], &body))
            .status,
        200
    );
}

#[test]
fn a_disk_without_room_costs_only_the_resend() {
    // More than may wait in memory for the disk.
    let body = large().repeat(3);
    let sandbox = Sandbox::new();
    sandbox.write(
        "small.yaml",
        "limits: {total_disk: 1KiB}\nupstreams: {all: {intercept: '*'}}",
    );
    let missing = Sandbox::new();
    for (sandbox, flags) in [(&sandbox, &["-c", "small.yaml"][..]), (&missing, &[])] {
        let run = Run::start(sandbox, flags);
        if flags.is_empty() {
            std::fs::remove_dir_all(sandbox.path("tmp")).unwrap();
        }
        let upstream = throttling_once();
        for status in [429, 200] {
            let response = run
                .connect(upstream.address)
                .call(request("POST", "/", &[], &body));
            assert_eq!(response.status, status);
        }
        assert!(upstream.seen().iter().all(|request| request.body == body));
    }
}

#[test]
fn the_deadline_runs_from_the_end_of_a_slow_upload() {
    let upstream = throttling_once();
    let run = Run::start(&Sandbox::new(), &["--deadline", "2s"]);
    let mut conn = run.connect(upstream.address);
    conn.send(request("POST", "/", &[CHUNKED], "1\r\na\r\n"));
    thread::sleep(std::time::Duration::from_millis(2_100));
    conn.stream().write_all(b"1\r\nb\r\n0\r\n\r\n").unwrap();
    assert_eq!(conn.read().unwrap().status, 200);
    assert_eq!(upstream.seen()[1].text(), "ab");
}

#[test]
fn routes_and_rules_see_a_body_that_comes_in_chunks() {
    let sandbox = Sandbox::new();
    let upstream =
        "{intercept: '*', routes: {request: {method: POST, body: Describe}, idempotent: true}}";
    sandbox.write("routes.yaml", format!("upstreams: {{all: {upstream}}}"));
    let run = Run::start(&sandbox, &["-c", "routes.yaml"]);
    for (action, status) in [("Describe", 200), ("Launch!!", 502)] {
        let upstream =
            Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 502 } else { 200 }, ""));
        let sent = request(
            "POST",
            "/",
            &[CHUNKED],
            format!("8\r\n{action}\r\n0\r\n\r\n"),
        );
        assert_eq!(run.connect(upstream.address).call(sent).status, status);
    }
}
