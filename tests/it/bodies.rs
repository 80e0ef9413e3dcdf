//! Request bodies in memory and on disk, their limits, and error bodies that are compressed.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};

use crate::harness::{Abide, Reply, Sandbox, Upstream, eventually, request};
use crate::retries::{EAGER, failing_once, problem};

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

fn chunks(body: &[u8], size: usize) -> Vec<u8> {
    let frame =
        |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    body.chunks(size)
        .chain([&[][..]])
        .map(frame)
        .collect::<Vec<_>>()
        .concat()
}

fn put(target: &str, body: &[u8], chunked: bool) -> Vec<u8> {
    match chunked {
        true => request(
            "PUT",
            target,
            &["Transfer-Encoding: chunked"],
            chunks(body, 10_007),
        ),
        false => request(
            "PUT",
            target,
            &[&format!("Content-Length: {}", body.len())],
            body,
        ),
    }
}

pub fn encode(coding: &str, bytes: &[u8]) -> Vec<u8> {
    let (mut encoded, level) = (Vec::new(), Compression::fast());
    let mut encoder: Box<dyn Write> = match coding {
        "gzip" => Box::new(GzEncoder::new(&mut encoded, level)),
        "deflate" => Box::new(ZlibEncoder::new(&mut encoded, level)),
        "Deflate" => Box::new(DeflateEncoder::new(&mut encoded, level)),
        "br" => Box::new(brotli::CompressorWriter::new(&mut encoded, 4096, 1, 22)),
        "zstd" => Box::new(zstd::Encoder::new(&mut encoded, 1).unwrap().auto_finish()),
        _ => Box::new(&mut encoded),
    };
    encoder.write_all(bytes).unwrap();
    drop(encoder);
    encoded
}

#[track_caller]
fn await_buffered(abide: &Abide, place: &str, check: impl Fn(f64) -> bool) {
    eventually(place, || {
        check(abide.metric("abide_buffered_bytes", &[&format!("place=\"{place}\"")]))
    });
}

#[test]
fn every_attempt_is_identical() {
    for length in [0, 1, (64 << 10) + 1, 1 << 20, (1 << 20) + 1, 5 << 20] {
        let upstream =
            Upstream::start(|_, earlier| Reply::new(if earlier % 3 < 2 { 503 } else { 200 }, ""));
        let (abide, body) = (Abide::proxy(&upstream.url(), EAGER), noise(length));
        for chunked in [false, true] {
            assert_eq!(
                abide.connect().call(put("/", &body, chunked)).attempts(),
                Some(3)
            );
        }
        for attempts in upstream.seen().chunks(3) {
            assert!(
                attempts
                    .iter()
                    .all(|seen| seen.body == body && seen.head == attempts[0].head),
                "{length}"
            );
        }
    }
}

#[test]
fn a_body_above_the_limit_is_sent_once_and_whole() {
    const LIMIT: usize = 100 << 10;
    let upstream = failing_once(|_| Reply::new(503, "busy"));
    let abide = Abide::proxy_with(
        &upstream.url(),
        EAGER,
        "limits: {body: 100KiB, body_memory: 10KiB}",
    );
    for length in [LIMIT - 1, LIMIT, LIMIT + 1, 20 * LIMIT] {
        for chunked in [false, true] {
            let (target, body) = (format!("/{length}/{chunked}"), noise(length));
            let response = abide.connect().call(put(&target, &body, chunked));
            let expected = if length > LIMIT {
                (503, Some("body_too_large"), 1)
            } else {
                (200, None, 2)
            };
            assert_eq!(
                (response.status, response.gave_up(), upstream.count(&target)),
                expected,
                "{target}"
            );
            assert!(
                upstream
                    .seen()
                    .iter()
                    .all(|seen| seen.target != target || seen.body == body),
                "{target}"
            );
        }
    }
}

#[test]
fn a_body_above_the_limit_still_waits_for_the_upstream() {
    for chunked in [false, true] {
        let upstream = Upstream::stopped(|_, _| Reply::new(200, ""));
        let (abide, body) = (
            Abide::proxy_with(&upstream.url(), EAGER, "limits: {body: 1KiB}"),
            noise(30_000),
        );
        let mut client = abide.connect();
        client.send(put("/", &body, chunked));
        abide.await_waiting(1);
        upstream.up();
        assert_eq!(client.read().unwrap().status, 200);
        assert!(upstream.seen()[0].body == body);
    }
}

#[test]
fn the_deadline_counts_from_the_end_of_the_upload() {
    let upstream = Upstream::stopped(|_, _| Reply::close());
    let abide = Abide::proxy(&upstream.url(), "deadline: 300ms");
    let mut client = abide.connect();
    client.send(request("PUT", "/", &["Content-Length: 2"], "h"));
    std::thread::sleep(std::time::Duration::from_millis(400));
    let ended = std::time::Instant::now();
    assert_eq!(client.call("i").gave_up(), Some("not_ready"));
    assert!(ended.elapsed().as_millis() >= 300);
}

#[test]
fn an_upload_that_is_cut_short_is_never_sent_and_leaves_no_file() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let abide = Abide::proxy(&upstream.url(), "");
    for chunked in [false, true] {
        let mut client = abide.connect();
        client.send(&put("/", &noise(3 << 20), chunked)[..2 << 20]);
        await_buffered(&abide, "disk", |bytes| bytes > 1e6);
        // With no name even now, the file cannot outlast a crash.
        assert_eq!(abide.sandbox.path("tmp").read_dir().unwrap().count(), 0);
        drop(client);
        await_buffered(&abide, "disk", |bytes| bytes == 0.0);
    }
    assert_eq!((abide.get("/").status, upstream.count("/")), (200, 1));
}

#[test]
fn with_no_room_on_disk_a_large_body_is_a_503_and_a_small_one_passes() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let cases = [
        (Sandbox::new().env("TMPDIR", "missing"), "", "TMPDIR"),
        (
            Sandbox::new(),
            "limits: {total_disk: 2MiB}",
            "limits.total_disk",
        ),
    ];
    for (sandbox, top, cause) in cases {
        sandbox.configure_api(&upstream.url(), "", top);
        let abide = sandbox.serve();
        for chunked in [false, true] {
            // Like many clients, this one reads nothing until it has sent everything.
            let response = abide
                .connect()
                .call(put("/large", &noise(12 << 20), chunked));
            assert!(problem(&response, 503, "proxy_internal_error").contains(cause));
            assert_eq!(response.gave_up(), Some("overloaded"));
        }
        assert_eq!(
            (
                abide.post("/small", "spec").status,
                upstream.count("/large")
            ),
            (200, 0)
        );
        await_buffered(&abide, "disk", |bytes| bytes == 0.0);
    }
}

#[test]
fn the_totals_are_shared_and_memory_overflows_to_disk() {
    let upstream = Upstream::stopped(|request, _| Reply::new(200, &request.body));
    let abide = Abide::proxy_with(
        &upstream.url(),
        EAGER,
        "limits: {total_memory: 150KiB, total_disk: 150KiB}",
    );
    let body = noise(100 << 10);
    let mut clients = Vec::new();
    for (waiting, place) in [(1, "memory"), (2, "disk")] {
        clients.push(abide.begin("POST", "/", &body));
        abide.await_waiting(waiting);
        await_buffered(&abide, place, |bytes| bytes == body.len() as f64);
    }
    assert_eq!(abide.post("/", &body).gave_up(), Some("overloaded"));
    upstream.up();
    assert!(
        clients
            .iter_mut()
            .all(|client| client.read().unwrap().body == body)
    );
    eventually("all is released", || {
        abide.metric("abide_buffered_bytes", &[]) == 0.0
    });
}

#[test]
fn an_encoded_or_split_error_is_matched_and_returned_as_it_came() {
    // The capital marks the form without a zlib header.
    for codings in [
        "identity", "gzip", "deflate", "Deflate", "br", "zstd", "gzip, br",
    ] {
        let body = codings.split(", ").fold(
            b"the workspace is busy, so busy, busy".to_vec(),
            |body, coding| encode(coding, &body),
        );
        let head = format!(
            "HTTP/1.1 400 Bad\r\nContent-Encoding: {codings}\r\nTransfer-Encoding: chunked\r\n\r\n"
        );
        let reply = [head.as_bytes(), &chunks(&body, 3)].concat();
        let upstream = Upstream::start(move |_, _| Reply::Raw(reply.clone()));
        let keys = "retry: {transient_errors: '^the workspace .* busy$', max_attempts: 2, backoff: {initial: 1ms}, inspect: {wait: 1h}}";
        let response = Abide::proxy(&upstream.url(), keys).post("/", "spec");
        assert_eq!(
            (
                response.attempts(),
                response.header("content-encoding"),
                &response.body
            ),
            (Some(2), Some(codings), &body)
        );
    }
}

#[test]
fn an_error_larger_than_inspect_max_is_returned_whole() {
    // The second is more than abide keeps through a retry, and the third has nowhere to be kept.
    for (length, tmpdir) in [(2 << 20, "tmp"), (20 << 20, "tmp"), (2 << 20, "missing")] {
        let body = [b"busy", &noise(length)[..]].concat();
        let reply = body.clone();
        let upstream = Upstream::start(move |_, _| Reply::new(400, &reply));
        let sandbox = Sandbox::new().env("TMPDIR", tmpdir);
        let keys = "deadline: 1h\nretry: {transient_errors: ^busy, max_attempts: 2, backoff: {initial: 1ms}, inspect: {wait: 1h}}";
        sandbox.configure_api(&upstream.url(), keys, "");
        let response = sandbox.serve().post("/", "spec");
        assert!(
            response.attempts() == Some(2) && response.body == body,
            "{length} {tmpdir}: {}",
            response.head
        );
    }
}

#[test]
fn a_disk_that_fills_during_an_upload_is_a_503() {
    let (upstream, sandbox) = (Upstream::start(|_, _| Reply::new(200, "")), Sandbox::new());
    sandbox.configure_api(&upstream.url(), "", "");
    let abide = sandbox.serve_after("ulimit -f 2048");
    assert!(
        problem(
            &abide.post("/", noise(4 << 20)),
            503,
            "proxy_internal_error"
        )
        .contains("TMPDIR")
    );
    assert_eq!(upstream.count("/"), 0);
}

#[test]
fn an_upload_that_is_refused_early_is_replayed_from_its_start() {
    let (connections, body) = (AtomicUsize::new(0), noise(16 << 20));
    let expected = body.clone();
    let upstream = Upstream::raw(move |mut conn| {
        let (mut request, earlier) = (conn.read_head().unwrap(), connections.fetch_add(1, Relaxed));
        if earlier < 2 {
            conn.send("HTTP/1.1 429 Later\r\nContent-Length: 0\r\n\r\n");
        }
        // The first closes, and the second reads on.
        if earlier > 0 && conn.read_body(&mut request).is_ok() && earlier > 1 {
            conn.send(format!(
                "HTTP/1.1 {} Test\r\n\r\n",
                if request.body == expected { 204 } else { 400 }
            ));
        }
    });
    let response = Abide::proxy(&upstream.url(), EAGER).call("PUT", "/", &[], body);
    assert!(
        response.status == 204 && response.attempts() >= Some(3),
        "{}",
        response.head
    );
}
