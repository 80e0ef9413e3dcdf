//! Never a wrong byte: whatever the second answer is, the client gets the right bytes or an abort.

use std::io::ErrorKind;

use super::{
    CUT, ETAG, FILE, LENGTH, MODIFIED, OVERLAP_START, RANGES, RESUMABLE, SIZED, asked, broken_off,
    noise, partial_head, partly_read,
};
use crate::harness::origin::Exchange;
use crate::harness::rig::{HTTP1, HTTP2, Pending, Rig};
use crate::retries::EAGER;

const REST: &str = "content-range: bytes 16384-99999/100000";
const CHANGED: &str = r#"etag: "v2""#;
const GZIP: &str = "content-encoding: gzip";

/// Another version, which no overlap can tell from the first. Only its head gives it away.
pub fn changed_after_the_cut() -> Vec<u8> {
    [&FILE[..CUT], &noise(2)[CUT..]].concat()
}

/// Serves the rest of `client`'s download with `serve`. Returns how many requests that took.
#[track_caller]
fn assert_right_or_aborted(
    rig: &Rig,
    mut client: Pending,
    case: &str,
    serve: impl Fn(Exchange),
) -> usize {
    let mut requests = 0;
    let ended = rig.serve_until_done(&mut client, |server| {
        requests += 1;
        serve(server);
    });
    let body = &client.response.body;
    assert!(FILE.starts_with(body), "wrong bytes: {case}");
    match ended {
        Ok(()) => assert_eq!(body.len(), LENGTH, "a clean end: {case}"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset, "{case}"),
    }
    requests
}

fn send(mut server: Exchange, status: u16, headers: &[&str], body: &[u8]) {
    server.head(status, headers);
    if !body.is_empty() {
        server.data(body);
    }
    server.end();
}

/// Breaks off a download with `first` among its headers, and gives one answer to every further request.
#[track_caller]
fn check(first: &[&str], answers: &[(u16, &[&str], &[u8])]) {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        for framing in [&[RANGES, SIZED][..], &[RANGES]] {
            for (status, headers, body) in answers {
                let client = broken_off(&rig, &[first, framing].concat());
                let case = format!("{framing:?}, then {status} {headers:?}");
                let serve = |server| send(server, *status, headers, body);
                let requests = assert_right_or_aborted(&rig, client, &case, serve);
                assert!(requests > 0, "the rest was never asked for: {case}");
            }
        }
    }
}

#[test]
fn a_changed_file_is_not_spliced_on() {
    let other = changed_after_the_cut();
    let rest = &other[OVERLAP_START..];
    check(
        &[ETAG],
        &[
            (200, &[CHANGED, SIZED], &other),
            (200, &[SIZED], &other),
            // These servers ignore `If-Range`.
            (206, &[CHANGED, REST], rest),
            (206, &[r#"etag: "V1""#, REST], rest),
            (206, &[r#"etag: W/"v1""#, REST], rest),
            (206, &[REST], rest),
        ],
    );
}

#[test]
fn a_file_with_a_new_last_modified_is_not_spliced_on() {
    let other = changed_after_the_cut();
    let later = "last-modified: Mon, 01 Jan 2024 00:00:01 GMT";
    let date = "date: Mon, 01 Jan 2024 00:02:00 GMT";
    check(
        &[MODIFIED, date],
        &[
            (200, &[later, date, SIZED], &other),
            (206, &[later, date, REST], &other[OVERLAP_START..]),
            (200, &[date, SIZED], &other),
        ],
    );
    check(
        &[ETAG, MODIFIED, date],
        &[
            (
                206,
                &[CHANGED, MODIFIED, date, REST],
                &other[OVERLAP_START..],
            ),
            (206, &[ETAG, later, date, REST], &other[OVERLAP_START..]),
            (200, &[ETAG, later, date, SIZED], &other),
        ],
    );
}

#[test]
fn a_file_with_a_new_digest_or_version_is_not_spliced_on() {
    let rest = &changed_after_the_cut()[OVERLAP_START..];
    for name in ["repr-digest", "x-amz-version-id"] {
        let (old, new) = (format!("{name}: 1"), format!("{name}: 2"));
        check(&[ETAG, &old], &[(206, &[ETAG, &new, REST], rest)]);
    }
}

#[test]
fn a_file_of_another_length_is_not_spliced_on_whatever_its_etag() {
    let other = changed_after_the_cut();
    let rig = Rig::start(HTTP1, EAGER);
    let answers: [(u16, &str, &[u8]); 3] = [
        (200, "content-length: 90000", &other[..90_000]),
        (
            206,
            "content-range: bytes 16384-89999/90000",
            &other[OVERLAP_START..90_000],
        ),
        (
            206,
            "content-range: bytes 16384-99999/200000",
            &other[OVERLAP_START..],
        ),
    ];
    for (status, header, body) in answers {
        let client = broken_off(&rig, &RESUMABLE);
        let serve = |server| send(server, status, &[ETAG, header], body);
        assert!(assert_right_or_aborted(&rig, client, header, serve) > 0);
    }
}

#[test]
fn a_wrong_content_range_is_not_believed() {
    let parts = "content-type: multipart/byteranges; boundary=b";
    let multipart = [b"--b\r\n", REST.as_bytes(), b"\r\n\r\n", &FILE[CUT..]].concat();
    check(
        &[ETAG],
        &[
            (206, &[ETAG, "content-range: bytes 0-99999/100000"], &FILE),
            (
                206,
                &[ETAG, "content-range: bytes 16383-99999/100000"],
                &FILE[OVERLAP_START - 1..],
            ),
            (
                206,
                &[ETAG, "content-range: bytes 40001-99999/100000"],
                &FILE[CUT + 1..],
            ),
            (
                206,
                &[ETAG, "content-range: items 16384-99999/100000"],
                &FILE[..60_000],
            ),
            (206, &[ETAG, "content-range: bytes 40000-39999/100000"], b""),
            (206, &[ETAG, "content-range: bytes */100000"], &FILE),
            (206, &[ETAG], &FILE),
            (206, &[ETAG, parts], &multipart),
        ],
    );
}

#[test]
fn a_200_is_the_whole_file_where_a_206_was_asked_for() {
    check(
        &[ETAG],
        &[(200, &[ETAG, SIZED], &FILE), (200, &[ETAG], &FILE)],
    );
}

#[test]
fn a_200_that_ends_before_it_has_caught_up_is_no_clean_end() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, "deadline: 500ms");
        let client = broken_off(&rig, &[ETAG]);
        let serve = |server| send(server, 200, &[ETAG], &FILE[..CUT / 2]);
        assert!(assert_right_or_aborted(&rig, client, "short", serve) > 0);
    }
}

#[test]
fn a_part_that_is_shorter_or_longer_than_what_was_asked_for_is_not_taken_for_it() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        for first in [&RESUMABLE[..], &[ETAG, RANGES]] {
            // Some servers cap the size of a part.
            let capped = |mut server: Exchange| {
                let start = asked(&server.request, LENGTH).start;
                let part = start..LENGTH.min(start + 25_000);
                partial_head(&mut server, &part, LENGTH, &[ETAG]);
                server.data(&FILE[part]);
                server.end();
            };
            assert!(assert_right_or_aborted(&rig, broken_off(&rig, first), "capped", capped) > 0);

            let short = |server: Exchange| {
                let start = asked(&server.request, LENGTH).start;
                let range = format!("content-range: bytes {start}-99999/100000");
                send(
                    server,
                    206,
                    &[ETAG, &range],
                    &FILE[start..LENGTH.min(start + 25_000)],
                );
            };
            assert_right_or_aborted(&rig, broken_off(&rig, first), "short", short);

            let overlong = [&FILE[OVERLAP_START..], b"and more"].concat();
            let long = |server| send(server, 206, &[ETAG, REST], &overlong);
            assert_right_or_aborted(&rig, broken_off(&rig, first), "long", long);
        }
    }
}

#[test]
fn another_encoding_is_not_spliced_on() {
    let other = changed_after_the_cut();
    let rest = &other[OVERLAP_START..];
    check(
        &[ETAG],
        &[
            (206, &[ETAG, GZIP, REST], rest),
            (200, &[ETAG, GZIP, SIZED], &other),
        ],
    );
    check(
        &[ETAG, GZIP],
        &[
            (206, &[ETAG, REST], rest),
            (206, &[ETAG, "content-encoding: br", REST], rest),
            (200, &[ETAG, SIZED], &other),
        ],
    );
}

#[test]
fn an_expired_signature_or_another_lasting_error_is_an_abort_at_once() {
    let expired = b"<Error><Code>AccessDenied</Code><Message>Request has expired</Message></Error>";
    let page = changed_after_the_cut();
    check(
        &[ETAG],
        &[
            (403, &[], expired),
            (400, &[], expired),
            (401, &[], b"token expired"),
            (404, &[ETAG, SIZED], &page),
            (412, &[], b"changed"),
            (416, &[ETAG, "content-range: bytes */100000"], b""),
            (302, &["location: /login"], b"moved"),
            (304, &[ETAG, "content-length: 0"], b""),
        ],
    );
}

#[test]
fn a_chunked_download_that_lacks_only_its_end_gains_no_byte() {
    let rig = Rig::start(HTTP1, EAGER);
    let (mut client, mut server) = partly_read(&rig, &[ETAG, RANGES]);
    server.data(&FILE[CUT..]);
    client.await_bytes(LENGTH);
    server.reset();
    let headers = [ETAG, "content-range: bytes */100000"];
    let serve = |server| send(server, 416, &headers, b"past the end");
    assert_right_or_aborted(&rig, client, "416", serve);
}

#[test]
fn a_download_without_a_strong_validator_is_not_resumed() {
    let weak = r#"etag: W/"v1""#;
    let validators: [&[&str]; 7] = [
        &[],
        &[weak],
        // The file may have changed again within the second in which it was sent.
        &[MODIFIED, "date: Mon, 01 Jan 2024 00:00:00 GMT"],
        &[MODIFIED, "date: Sun, 31 Dec 2023 23:00:00 GMT"],
        // The `Date` that abide adds is not by the server's clock.
        &[MODIFIED],
        &[
            "last-modified: yesterday",
            "date: Mon, 01 Jan 2024 00:02:00 GMT",
        ],
        // RFC 9110 13.1.5 allows a date only where there is no entity tag.
        &[weak, MODIFIED, "date: Mon, 01 Jan 2024 00:02:00 GMT"],
    ];
    let other = changed_after_the_cut();
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        for validators in validators {
            let client = broken_off(&rig, &[validators, &[RANGES, SIZED]].concat());
            let serve = |server| {
                send(
                    server,
                    206,
                    &[validators, &[REST]].concat(),
                    &other[OVERLAP_START..],
                )
            };
            let case = format!("{validators:?}");
            assert_eq!(
                assert_right_or_aborted(&rig, client, &case, serve),
                0,
                "{case}"
            );
        }
    }
}

#[test]
fn only_a_successful_get_of_one_range_is_resumed() {
    let parts = "content-type: multipart/byteranges; boundary=b";
    let keys = format!("{EAGER}\nroutes: {{request: {{path: once}}, idempotent: false}}");
    let rig = Rig::start(HTTP1, &keys);
    for (method, target, header, status, answered) in [
        ("POST", "/file", "accept: */*", 200, RANGES),
        ("PUT", "/file", "accept: */*", 200, RANGES),
        ("GET", "/once", "accept: */*", 200, RANGES),
        ("GET", "/file", "accept: */*", 404, RANGES),
        ("GET", "/file", "range: bytes=0-9,20-", 206, parts),
    ] {
        let mut client = rig.begin(method, target, &[header], "");
        let mut server = rig.origin.next();
        server.head(status, &[ETAG, SIZED, answered]);
        server.data(&FILE[..CUT]);
        client.await_bytes(CUT);
        server.reset();
        let case = format!("{method} {target} {status}");
        let serve = |server| send(server, 206, &[ETAG, REST], &FILE[OVERLAP_START..]);
        assert_eq!(
            assert_right_or_aborted(&rig, client, &case, serve),
            0,
            "{case}"
        );
    }
}
