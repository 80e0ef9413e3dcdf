//! A download that breaks off goes on from the next byte, and its client sees one unbroken response.

mod doubt;
mod overlap;
mod waiting;

use std::ops::Range;
use std::sync::LazyLock;

use crate::bodies::encode;
use crate::broken_responses::broken_count;
use crate::harness::origin::{Exchange, Origin, Version};
use crate::harness::rig::{HTTP1, HTTP2, Pending, Rig, TRANSPORTS};
use crate::harness::{Abide, Conn, Message, Sandbox, eventually, request};
use crate::retries::EAGER;
use crate::run::Wrapped;

/// Too long for abide to wait until it is whole.
const LENGTH: usize = 100_000;
const CUT: usize = 40_000;
/// Where the request for the rest starts after a break at `CUT`.
const OVERLAP_START: usize = 16_384;

const ETAG: &str = r#"etag: "v1""#;
const RANGES: &str = "accept-ranges: bytes";
const SIZED: &str = "content-length: 100000";
const RESUMABLE: [&str; 3] = [ETAG, RANGES, SIZED];
const MODIFIED: &str = "last-modified: Mon, 01 Jan 2024 00:00:00 GMT";

static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1));

fn noise(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; LENGTH];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn resumes(abide: &Abide) -> f64 {
    abide.metric("abide_resumes_total", &[r#"upstream="api""#])
}

/// A 200 with these headers, of which the client has read `CUT` bytes.
#[track_caller]
fn partly_read(rig: &Rig, headers: &[&str]) -> (Pending, Exchange) {
    let mut client = rig.get("/file");
    let mut server = rig.origin.next();
    server.head(200, headers);
    server.data(&FILE[..CUT]);
    client.await_bytes(CUT);
    (client, server)
}

/// The same, and then it breaks off.
#[track_caller]
fn broken_off(rig: &Rig, headers: &[&str]) -> Pending {
    let (client, server) = partly_read(rig, headers);
    server.reset();
    client
}

/// The bytes that a request asks for, of a file of `length`.
#[track_caller]
fn asked(request: &Message, length: usize) -> Range<usize> {
    assert!(request.all("range").len() <= 1, "{:?}", request.headers);
    let Some(range) = request.header("range") else {
        return 0..length;
    };
    let (first, last) = range
        .strip_prefix("bytes=")
        .unwrap()
        .split_once('-')
        .unwrap();
    match (first.parse::<usize>(), last.parse::<usize>()) {
        (Ok(first), Ok(last)) => first..length.min(last + 1),
        (Ok(first), Err(_)) => first..length,
        (Err(_), suffix) => length - suffix.unwrap()..length,
    }
}

fn partial_head(server: &mut Exchange, range: &Range<usize>, length: usize, headers: &[&str]) {
    let content_range = format!(
        "content-range: bytes {}-{}/{length}",
        range.start,
        range.end - 1
    );
    let content_length = format!("content-length: {}", range.len());
    server.head(206, &[headers, &[&content_range, &content_length]].concat());
}

/// Begins to answer a request, which must ask for this part of the file and a modest overlap.
#[track_caller]
fn begin_part(server: &mut Exchange, part: Range<usize>, headers: &[&str]) {
    let range = asked(&server.request, LENGTH);
    assert_eq!(range.end, part.end);
    assert!((16 << 10..48 << 10).contains(&(part.start - range.start)));
    partial_head(server, &range, LENGTH, headers);
    server.data(&FILE[range.start..part.start]);
}

#[track_caller]
fn send_part(mut server: Exchange, part: Range<usize>, headers: &[&str]) {
    begin_part(&mut server, part.clone(), headers);
    server.data(&FILE[part]);
    server.end();
}

#[track_caller]
fn send_rest(server: Exchange) {
    send_part(server, CUT..LENGTH, &[ETAG]);
}

#[track_caller]
fn assert_whole(client: &mut Pending) {
    let response = client.read();
    assert_eq!(
        (response.status, response.header("content-range")),
        (200, None)
    );
    assert!(response.body == *FILE, "wrong bytes");
}

#[test]
fn a_sized_or_chunked_download_goes_on_from_the_next_byte() {
    let endings: [fn(Exchange); 2] = [Exchange::reset, drop];
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, EAGER);
        for headers in [&RESUMABLE[..], &[ETAG, RANGES]] {
            for end in endings {
                let (mut client, server) = partly_read(&rig, headers);
                end(server);
                send_rest(rig.origin.next());
                assert_whole(&mut client);
            }
        }
        eventually("they are counted", || resumes(&rig.abide) == 4.0);
        assert_eq!(broken_count(&rig.abide), 0.0);
    }
}

#[test]
fn the_rest_is_asked_for_with_the_clients_own_target_and_headers() {
    let headers = ["authorization: Bearer t", "accept: application/zip"];
    for transport in [HTTP1, HTTP2, HTTP1.forward()] {
        let rig = Rig::start(transport, "request_headers: {set: {X-Team: a}}");
        let mut client = rig.begin("GET", "/a//b%2F?signature=1", &headers, "");
        let mut server = rig.origin.next();
        let first = server.request.clone();
        server.head(200, &RESUMABLE);
        server.data(&FILE[..CUT]);
        client.await_bytes(CUT);
        server.reset();
        let again = rig.origin.next();
        assert_eq!(again.request.target, first.target);
        for name in [
            "host",
            "authorization",
            "accept",
            "accept-encoding",
            "x-team",
            "via",
        ] {
            assert_eq!(again.request.all(name), first.all(name), "{name}");
        }
        send_rest(again);
        assert_whole(&mut client);
    }
}

#[test]
fn a_last_modified_that_is_well_before_the_date_is_validator_enough() {
    let rig = Rig::start(HTTP1, EAGER);
    let validators = [MODIFIED, "date: Mon, 01 Jan 2024 00:02:00 GMT"];
    let mut client = broken_off(&rig, &[&validators[..], &[RANGES, SIZED]].concat());
    send_part(rig.origin.next(), CUT..LENGTH, &validators);
    assert_whole(&mut client);
    // RFC 9110, 15.3.7: a 206 for `If-Range` leaves out what the client has already.
    let mut client = broken_off(&rig, &[&validators[..], &[RANGES, SIZED]].concat());
    send_part(rig.origin.next(), CUT..LENGTH, &[]);
    assert_whole(&mut client);
}

#[test]
fn a_server_without_ranges_is_read_again_and_what_was_sent_is_skipped() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        for headers in [
            &[ETAG, SIZED][..],
            &[ETAG],
            &[ETAG, "accept-ranges: none"],
            // It offers ranges, and then ignores the one that is asked for.
            &RESUMABLE,
        ] {
            let mut client = broken_off(&rig, headers);
            // The second reading breaks off before it has caught up.
            let mut server = rig.origin.next();
            server.head(200, headers);
            server.data(&FILE[..CUT / 2]);
            drop(server);
            let mut server = rig.origin.next();
            server.head(200, headers);
            for piece in FILE.chunks(7_001) {
                server.data(piece);
            }
            server.end();
            assert_whole(&mut client);
        }
    }
}

#[test]
fn a_clients_own_range_is_resumed_within_its_bounds() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        for (range, part) in [
            ("range: bytes=1000-", 1000..LENGTH),
            ("range: bytes=1000-89999", 1000..90_000),
            ("range: bytes=0-999999", 0..LENGTH),
            ("range: bytes=-90000", 10_000..LENGTH),
        ] {
            let mut client = rig.begin("GET", "/file", &[range, r#"if-range: "v1""#], "");
            let mut server = rig.origin.next();
            partial_head(&mut server, &part, LENGTH, &[ETAG]);
            let next = part.start + CUT;
            server.data(&FILE[part.start..next]);
            client.await_bytes(CUT);
            server.reset();
            let again = rig.origin.next();
            assert!(again.request.all("if-range").len() <= 1);
            send_part(again, next..part.end, &[ETAG]);
            let response = client.read();
            let promised = format!("bytes {}-{}/{LENGTH}", part.start, part.end - 1);
            assert_eq!(response.header("content-range"), Some(&*promised));
            assert!(response.body == FILE[part], "{range}");
        }
    }
}

#[test]
fn a_clients_range_that_the_server_ignored_does_not_shift_the_rest() {
    let rig = Rig::start(HTTP1, EAGER);
    let headers = ["range: bytes=1000-1999", r#"if-range: "v0""#];
    let mut client = rig.begin("GET", "/file", &headers, "");
    let mut server = rig.origin.next();
    server.head(200, &RESUMABLE);
    server.data(&FILE[..CUT]);
    client.await_bytes(CUT);
    server.reset();
    let again = rig.origin.next();
    assert_ne!(again.request.header("if-range"), Some(r#""v0""#));
    send_rest(again);
    assert_whole(&mut client);
}

#[test]
fn an_encoded_download_is_resumed_by_its_encoded_bytes() {
    for coding in ["gzip", "br", "zstd"] {
        let rig = Rig::start(HTTP1, EAGER);
        let encoded = encode(coding, &FILE);
        let headers = [ETAG, RANGES, &format!("content-encoding: {coding}")];
        let mut client = rig.begin("GET", "/file", &["accept-encoding: gzip, br, zstd"], "");
        let mut server = rig.origin.next();
        server.head(200, &headers);
        server.data(&encoded[..CUT]);
        client.await_bytes(CUT);
        server.reset();
        let mut server = rig.origin.next();
        assert_eq!(
            server.request.header("accept-encoding"),
            Some("gzip, br, zstd")
        );
        let rest = asked(&server.request, encoded.len());
        assert_eq!(rest.start, OVERLAP_START);
        partial_head(&mut server, &rest, encoded.len(), &headers);
        server.data(&encoded[rest]);
        server.end();
        assert!(client.read().body == encoded, "{coding}");
    }
}

#[test]
fn one_download_is_resumed_many_times() {
    const STEP: usize = 2_000;
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        let mut client = broken_off(&rig, &RESUMABLE);
        for next in (CUT..LENGTH - STEP).step_by(STEP) {
            let mut server = rig.origin.next();
            begin_part(&mut server, next..LENGTH, &[ETAG]);
            server.data(&FILE[next..next + STEP]);
            client.await_bytes(next + STEP);
            server.reset();
        }
        send_part(rig.origin.next(), LENGTH - STEP..LENGTH, &[ETAG]);
        assert_whole(&mut client);
        eventually("each is counted", || resumes(&rig.abide) == 30.0);
    }
}

#[test]
fn a_download_that_breaks_after_its_head_and_before_its_first_byte_is_resumed() {
    let rig = Rig::start(HTTP1, EAGER);
    let mut client = rig.get("/file");
    let mut server = rig.origin.next();
    server.head(200, &RESUMABLE);
    client.head();
    server.reset();
    let mut server = rig.origin.next();
    assert_eq!(asked(&server.request, LENGTH), 0..LENGTH);
    server.head(200, &RESUMABLE);
    server.data(&*FILE);
    server.end();
    assert_whole(&mut client);
}

#[test]
fn a_download_that_falls_silent_is_resumed() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, &format!("{EAGER}\ntimeouts: {{idle: 1s}}"));
        let (mut client, _silent) = partly_read(&rig, &RESUMABLE);
        send_rest(rig.origin.next());
        assert_whole(&mut client);
    }
}

#[test]
fn resume_is_set_on_an_upstream_or_a_route() {
    for (keys, resumed) in [
        ("resume: true", true),
        ("resume: false", false),
        ("routes: {request: {path: file}, resume: false}", false),
        ("routes: {request: {path: other}, resume: false}", true),
        (
            "resume: false\nroutes: {request: {path: file}, resume: true}",
            true,
        ),
    ] {
        let rig = Rig::start(HTTP1, &format!("{EAGER}\n{keys}"));
        let mut client = broken_off(&rig, &RESUMABLE);
        let ended = rig.serve_until_done(&mut client, send_rest);
        assert_eq!(ended.is_ok(), resumed, "{keys}");
    }
}

#[test]
fn a_resume_is_logged_counted_and_shown_on_the_page() {
    let rig = Rig::start(HTTP1, EAGER);
    assert_eq!(resumes(&rig.abide), 0.0);
    let mut client = broken_off(&rig, &RESUMABLE);
    send_rest(rig.origin.next());
    assert_whole(&mut client);
    assert!(rig.abide.await_log("resum").contains("/file"));
    eventually("it is counted", || resumes(&rig.abide) == 1.0);
    eventually("the page has it", || {
        let activity = rig.abide.ask_admin("GET", "/activity").text();
        activity.contains("/file") && activity.contains("resum")
    });
    assert_eq!(rig.abide.metric("abide_requests_total", &[]), 1.0);
}

#[test]
fn the_summary_of_a_run_tells_of_a_resume_and_the_connection_stays_usable() {
    let origin = Origin::start(Version::Http1, None);
    let flags = ["--upstream", &origin.url(), "--env", "API"];
    let mut run = Wrapped::start(&Sandbox::new(), &flags);
    let mut client = Conn::open(run.address("API"));
    client.send(request("GET", "/file", &[], ""));
    let mut server = origin.next();
    server.head(200, &RESUMABLE);
    server.data(&FILE[..CUT]);
    let mut response = client.read_head().unwrap();
    drop(server);
    send_rest(origin.next());
    client.read_body(&mut response).unwrap();
    assert!(response.body == *FILE);

    client.send(request("GET", "/next", &[], ""));
    assert_eq!(origin.next().answer(200, "ok").header("range"), None);
    assert_eq!(client.read().unwrap().text(), "ok");
    assert_eq!(run.finish(), 0);
    run.await_stderr("resum");
}
