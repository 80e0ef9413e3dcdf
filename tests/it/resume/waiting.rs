//! While the rest of a download cannot be had: restarts, other endpoints, the deadline and a client that leaves.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::{
    CUT, ETAG, FILE, LENGTH, RESUMABLE, asked, assert_whole, begin_part, broken_off, partial_head,
    partly_read, send_part, send_rest,
};
use crate::broken_responses::broken_count;
use crate::harness::origin::{Origin, Version};
use crate::harness::rig::{HTTP1, HTTP2, Rig};
use crate::harness::{Abide, eventually};
use crate::retries::EAGER;

#[test]
fn a_download_outlasts_a_restart_of_the_upstream() {
    for transport in [HTTP1, HTTP2, HTTP1.forward()] {
        let rig = Rig::start(transport, EAGER);
        let (mut client, _server) = partly_read(&rig, &RESUMABLE);
        rig.origin.listener().down();
        rig.abide.await_waiting(1);
        rig.origin.listener().up();
        rig.origin.next().answer(503, "starting");
        rig.origin.next().reset();
        send_rest(rig.origin.next());
        assert_whole(&mut client);
    }
}

#[test]
fn a_download_goes_on_at_another_endpoint() {
    let origins = [(); 2].map(|()| Origin::start(Version::Http1, None));
    let urls = format!("[{}/a, {}/b]", origins[0].url(), origins[1].url());
    let abide = Abide::proxy(&urls, EAGER);
    let mut client = abide.begin("GET", "/file", "");
    let mut arrived = None;
    eventually("one of them is asked", || {
        arrived = (0..2).find_map(|index| Some((index, origins[index].try_next()?)));
        arrived.is_some()
    });
    let (first, mut server) = arrived.unwrap();
    server.head(200, &RESUMABLE);
    server.data(&FILE[..CUT]);
    let mut response = client.read_head().unwrap();
    origins[first].listener().down();
    let again = origins[1 - first].next();
    assert_eq!(again.request.target, ["/b/file", "/a/file"][first]);
    send_rest(again);
    client.read_body(&mut response).unwrap();
    assert!(response.body == *FILE);
}

#[test]
fn each_break_has_the_whole_deadline() {
    const LATER: usize = 70_000;
    let outlast_the_deadline = || thread::sleep(Duration::from_millis(1600));
    let rig = Rig::start(HTTP1, "deadline: 1500ms\nretry: {backoff: {initial: 1ms}}");
    let (mut client, server) = partly_read(&rig, &RESUMABLE);
    outlast_the_deadline();
    server.reset();
    rig.origin.next().answer(503, "busy");

    let mut server = rig.origin.next();
    begin_part(&mut server, CUT..LENGTH, &[ETAG]);
    server.data(&FILE[CUT..LATER]);
    client.await_bytes(LATER);
    outlast_the_deadline();
    server.reset();
    rig.origin.next().answer(503, "busy");

    send_part(rig.origin.next(), LATER..LENGTH, &[ETAG]);
    assert_whole(&mut client);
}

#[test]
fn breaks_with_no_new_byte_between_them_share_one_deadline() {
    for rereads in [false, true] {
        let keys = "deadline: 1s\nretry: {backoff: {initial: 10ms, max: 10ms}}";
        let rig = Rig::start(HTTP1, keys);
        let mut client = broken_off(&rig, &RESUMABLE);
        let mut tries = 0;
        let ended = rig.serve_until_done(&mut client, |mut server| {
            tries += 1;
            if rereads {
                server.head(200, &RESUMABLE);
                server.data(&FILE[..CUT / 2]);
            } else {
                let range = asked(&server.request, LENGTH);
                partial_head(&mut server, &range, LENGTH, &[ETAG]);
                server.data(&FILE[range.start..CUT]);
            }
        });
        assert!(ended.is_err() && client.response.body == FILE[..CUT]);
        // With a backoff of at least 5 ms, more would mean that it spins.
        assert!((1..=201).contains(&tries), "{tries}");
    }
}

#[test]
fn an_upstream_that_does_not_come_back_ends_in_an_abort_at_the_deadline() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, "deadline: 300ms");
        let (mut client, _server) = partly_read(&rig, &RESUMABLE);
        rig.origin.listener().down();
        client.assert_aborted();
        assert!(client.response.body == FILE[..CUT]);
        eventually("it is counted", || broken_count(&rig.abide) == 1.0);
    }
}

#[test]
fn the_rest_waits_at_the_gate_and_is_dropped_when_its_client_leaves() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        let (client, server) = partly_read(&rig, &RESUMABLE);
        rig.pause();
        server.reset();
        rig.abide.await_waiting(1);
        drop(client);
        rig.abide.await_waiting(0);
        rig.unpause();
        let _next = rig.get("/next");
        assert!(rig.origin.next().request.target.ends_with("/next"));
    }
}

#[test]
fn a_shutdown_aborts_a_download_that_is_still_waiting() {
    let mut rig = Rig::with(HTTP1, EAGER, "shutdown: {grace: 100ms}");
    let (mut client, server) = partly_read(&rig, &RESUMABLE);
    rig.pause();
    server.reset();
    rig.abide.await_waiting(1);
    rig.abide.signal(Signal::TERM);
    client.assert_aborted();
    assert!(client.response.body == FILE[..CUT]);
    assert_eq!(rig.abide.await_exit().code(), Some(0));
}

#[test]
fn a_delay_that_does_not_fit_is_not_answered_by_asking_for_the_whole() {
    let rig = Rig::start(HTTP1, EAGER);
    let mut client = broken_off(&rig, &RESUMABLE);
    let mut server = rig.origin.next();
    server.head(429, &["retry-after: 7200", "content-length: 0"]);
    client.assert_aborted();
    rig.abide
        .await_log("the request for the rest got 429 (retry_after)");
}
