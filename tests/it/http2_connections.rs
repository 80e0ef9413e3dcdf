//! The health of HTTP/2 connections: cancelled streams, stuck uploads, silent peers and half a frame.

use std::future::poll_fn;
use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use h2::Reason;

use crate::harness::frames::{
    END_STREAM, GET, GOAWAY, HEADERS, OK, PING, PREFACE, RST_STREAM, SETTINGS, frame, whole_head,
};
use crate::harness::http2::{Client, Server, wait};
use crate::harness::rig::{HTTP1, HTTP2_TRANSPORTS, Rig};
use crate::harness::{Abide, Conn, Upstream, eventually};
use crate::retries::EAGER;

fn proxy(url: &str) -> Abide {
    Abide::proxy(url, &format!("{EAGER}\nprotocol: http2"))
}

#[test]
fn a_burst_of_cancelled_streams_does_not_end_the_call_beside_them() {
    let cancel = u32::from(Reason::CANCEL).to_be_bytes();
    for transport in HTTP2_TRANSPORTS {
        for count in [30, 100] {
            let rig = Rig::start(transport, "deadline: 1h");
            let mut client = rig.connect();
            client.start_http2_client();
            client.send(whole_head(1, GET));
            let kept = rig.origin.next();
            // Only the first call reaches the upstream, whose own limits are not under test.
            rig.pause();
            let mut burst = Vec::new();
            for stream in (3..).step_by(2).take(count) {
                burst.extend(whole_head(stream, GET));
                burst.extend(frame(RST_STREAM, 0, stream, &cancel));
            }
            burst.extend(frame(PING, 0, 0, b"all read"));
            client.send(burst);
            await_frame(&mut client, PING);
            kept.answer(200, "ok");
            assert_eq!(await_frame(&mut client, HEADERS), 1);
        }
    }
}

/// The stream of the next frame of this kind, which must come before any GOAWAY.
#[track_caller]
fn await_frame(conn: &mut Conn<impl Read + Write>, kind: u8) -> u32 {
    loop {
        let frame = conn.next_frame().unwrap();
        let text = String::from_utf8_lossy(&frame.payload);
        assert_ne!(frame.kind, GOAWAY, "{text}");
        if frame.kind == kind {
            return frame.stream;
        }
    }
}

#[test]
fn cancelling_streams_that_are_being_answered_does_not_end_the_call_beside_them() {
    let server = Server::start();
    let abide = proxy(&server.url());
    let client = Client::connect(abide.address);
    let mut kept = client.begin("POST", "/kept", &[], "spec");
    let served = server.next();
    for _ in 0..150 {
        let mut call = client.begin("POST", "/watch", &[], "spec");
        let mut body = server.next().head(200, &[], false);
        call.response().unwrap();
        body.send_data(vec![0; 30_000].into(), false).unwrap();
        call.upload.send_reset(Reason::CANCEL);
        assert_eq!(
            wait(poll_fn(|cx| body.poll_reset(cx))).unwrap(),
            Reason::CANCEL
        );
    }
    served.answer(200, "ok");
    assert_eq!(kept.read().text(), "ok");
}

#[test]
fn an_upload_that_the_upstream_stops_reading_gives_up_its_stream_and_its_spool() {
    // It is refused, or not answered in time.
    for (keys, refusal, status) in [
        ("", Some(413), 413),
        ("timeouts: {response: 500ms}", None, 504),
    ] {
        let server = Server::with_stream_limit(2);
        let abide = Abide::proxy(&server.url(), &format!("{EAGER}\nprotocol: http2\n{keys}"));
        let mut unread = Vec::new();
        for _ in 0..2 {
            let mut client = abide.begin("POST", "/", vec![0; 3 << 20]);
            let mut served = server.next();
            if let Some(status) = refusal {
                served.head(status, &[], true);
            }
            assert_eq!(client.read().unwrap().status, status);
            unread.push(served);
        }
        eventually("the spools are freed", || {
            abide.metric("abide_buffered_bytes", &[]) == 0.0
        });
        let mut client = abide.begin("GET", "/", "");
        server.next().answer(200, "ok");
        assert_eq!(client.read().unwrap().text(), "ok");
        for mut served in unread {
            assert!(served.request.finish().is_err(), "it was not reset");
        }
    }
}

/// Answers every request with a 200, and counts the PINGs that it gets. With `dies`, its first connection falls
/// silent after one answer, but stays open.
fn ping_counting(dies: bool) -> (Upstream, Arc<AtomicUsize>) {
    let pings = Arc::new(AtomicUsize::new(0));
    let (count, connections) = (pings.clone(), AtomicUsize::new(0));
    let upstream = Upstream::raw(move |mut conn| {
        let doomed = dies && connections.fetch_add(1, SeqCst) == 0;
        _ = conn.start_http2_server();
        while let Ok(frame) = conn.next_frame() {
            if frame.kind == PING {
                count.fetch_add(1, SeqCst);
            }
            if frame.kind == HEADERS {
                conn.send(whole_head(frame.stream, OK));
                while doomed && conn.read_frame().is_ok() {}
            }
        }
    });
    (upstream, pings)
}

/// One test, since each case takes as long as abide does to call a connection dead.
#[test]
fn only_a_connection_that_is_silent_while_a_request_waits_is_replaced() {
    let (idle, idle_pings) = ping_counting(false);
    let to_idle = proxy(&idle.url());
    assert_eq!(to_idle.get("/").status, 200);

    let slow = Server::start();
    let to_slow = proxy(&slow.url());
    let mut long_poll = to_slow.begin("POST", "/", "spec");
    let unanswered = slow.next();

    let [(first, _), (second, _)] = [ping_counting(true), ping_counting(true)];
    let [for_patient, for_hasty] = [proxy(&first.url()), proxy(&second.url())];
    assert_eq!(for_patient.get("/").status, 200);
    assert_eq!(for_hasty.get("/").status, 200);
    let mut patient = for_patient.begin("GET", "/", "");
    let mut hasty = (0..11).map(|_| {
        let mut client = for_hasty.begin("GET", "/", "");
        let patience = Some(Duration::from_secs(2));
        client.stream().set_read_timeout(patience).unwrap();
        client.read()
    });
    assert!(
        hasty.any(|response| response.is_ok_and(|response| response.status == 200)),
        "the dead connection was still in use after 20 s"
    );
    assert_eq!(patient.read().unwrap().status, 200);

    unanswered.answer(200, "late");
    assert_eq!(long_poll.read().unwrap().text(), "late");
    // gRPC servers close a connection that is pinged with no call on it.
    assert_eq!(idle_pings.load(SeqCst), 0);
}

#[track_caller]
fn assert_closed(conn: &mut Conn<impl Read + Write>, what: &str) {
    let end = conn.0.read_to_end(&mut Vec::new());
    let timed_out = end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    assert!(!timed_out, "still open after {what}");
}

#[test]
fn half_a_head_is_timed_out_and_an_idle_connection_is_not() {
    let head = whole_head(3, GET);
    let stalls = [
        ("half a frame header", head[..4].to_vec()),
        ("half a HEADERS frame", head[..12].to_vec()),
        ("a missing CONTINUATION", frame(HEADERS, END_STREAM, 3, GET)),
    ];
    let cases = HTTP2_TRANSPORTS.map(|transport| {
        let rig = Rig::with(transport, "", "limits: {stall: 1s}");
        let idle = rig.http2_client();
        let mut first = idle.begin("GET", "/", &[], "");
        rig.origin.next().answer(200, "");
        first.read();

        let mut stalled = Vec::new();
        for (what, bytes) in &stalls {
            let mut fresh = rig.connect();
            fresh.start_http2_client();
            fresh.send(bytes);
            stalled.push((*what, fresh));

            let mut used = rig.connect();
            used.start_http2_client();
            used.send(whole_head(1, GET));
            rig.origin.next().answer(200, "");
            await_frame(&mut used, HEADERS);
            used.send(bytes);
            stalled.push((*what, used));
        }
        for (what, bytes) in [
            ("half the preface", PREFACE[..18].to_vec()),
            ("only the preface", PREFACE.to_vec()),
            (
                "half its SETTINGS",
                [PREFACE, &[0, 0, 6, SETTINGS]].concat(),
            ),
        ] {
            let mut conn = rig.connect();
            conn.send(bytes);
            stalled.push((what, conn));
        }
        (rig, idle, stalled)
    });
    for (rig, idle, stalled) in cases {
        for (what, mut conn) in stalled {
            assert_closed(&mut conn, &format!("{what}, {:?}", rig.transport));
        }
        let mut call = idle.begin("GET", "/", &[], "");
        rig.origin.next().answer(200, "ok");
        assert_eq!(call.read().text(), "ok");
    }
}

#[test]
fn half_a_tls_hello_is_timed_out_on_a_listener_and_in_a_tunnel() {
    for transport in [HTTP1.tls(), HTTP1.tls().forward()] {
        let rig = Rig::with(transport, "", "limits: {stall: 500ms}");
        let mut conn = rig.tcp();
        conn.send([22, 3, 1, 1, 0, 1]);
        assert_closed(&mut conn, "half a hello");
    }
}

#[test]
fn a_server_that_is_too_busy_to_answer_a_ping_is_waited_for_on_a_new_connection() {
    let upstream = Upstream::raw(|mut conn| {
        _ = conn.start_http2_server();
        while let Ok(frame) = conn.next_frame() {
            if frame.kind == HEADERS {
                std::thread::sleep(Duration::from_secs(16));
                conn.send(whole_head(frame.stream, OK));
            }
        }
    });
    let response = proxy(&upstream.url()).get("/");
    assert_eq!((response.status, response.attempts()), (200, None));
}

#[test]
fn a_connection_that_has_used_up_its_pings_is_replaced() {
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    let upstream = Upstream::raw(move |mut conn| {
        count.fetch_add(1, SeqCst);
        _ = conn.start_http2_server();
        while conn.next_frame().is_ok() {}
    });
    let abide = proxy(&upstream.url());
    let mut waiting = Vec::new();
    eventually("a second connection is made", || {
        waiting.push(abide.begin("GET", "/", ""));
        std::thread::sleep(Duration::from_millis(500));
        connections.load(SeqCst) > 1
    });
}
