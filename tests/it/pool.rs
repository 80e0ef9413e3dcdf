//! Which connection and which endpoint a request is given.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::frames::{GET, whole_head};
use crate::harness::origin::Version::{Http1, Http2};
use crate::harness::rig::{HTTP1, HTTP2, Rig, TRANSPORTS, Transport};
use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Abide, Reply, Sandbox, Upstream};
use crate::retries::EAGER;

/// Has `count` requests arrive at once and all be in progress together. Returns how many connections abide opened.
fn burst(rig: &Rig, count: usize) -> usize {
    let mut clients = Vec::new();
    let mut requests = Vec::new();
    match rig.transport.client {
        Http1 => {
            clients.extend((0..count).map(|_| rig.connect()));
            requests = rig.request("GET", "/", &[], "");
        }
        Http2 => {
            clients.push(rig.connect());
            clients[0].start_http2_client();
            let streams = (1..).step_by(2).take(count);
            requests.extend(streams.flat_map(|stream| whole_head(stream, GET)));
        }
    }
    // While abide is stopped the requests pile up, however slowly they are written.
    rig.abide.signal(Signal::STOP);
    for client in &mut clients {
        client.send(&requests);
    }
    rig.abide.signal(Signal::CONT);
    let open: Vec<_> = (0..count).map(|_| rig.origin.next()).collect();
    let last = open.iter().map(|exchange| exchange.connection).max();
    last.unwrap() + 1
}

#[test]
fn a_burst_to_a_cold_http2_upstream_opens_few_connections() {
    let transports = [
        HTTP2,
        HTTP2.tls(),
        HTTP2.tls().forward(),
        Transport::plain(Http1, Http2),
    ];
    for transport in transports {
        let rig = Rig::start(transport, "deadline: 1h");
        let used = burst(&rig, 80);
        assert!(used <= 8, "{used} connections");
    }
}

#[test]
fn a_burst_to_a_cold_upstream_that_turns_out_to_speak_http1_is_not_serialised() {
    let transport = Transport::plain(Http2, Http1).tls();
    let rig = Rig::start(transport, "deadline: 1h");
    assert!(burst(&rig, 40) >= 40);
}

#[test]
fn a_421_on_a_pooled_connection_is_sent_once_more_on_a_new_one() {
    for transport in TRANSPORTS {
        // RFC 9110 15.5.20 allows it whatever the method.
        for method in ["GET", "POST"] {
            let rig = Rig::start(transport, EAGER);
            let mut client = rig.get("/warm");
            rig.origin.next().answer(200, "");
            client.read();

            let mut client = rig.begin(method, "/", &[], "");
            let misdirected = rig.origin.next();
            let pooled = misdirected.connection;
            // On a slow machine the first connection may be too old for a write.
            if pooled != 0 {
                continue;
            }
            misdirected.answer(421, "");
            let again = rig.origin.next();
            assert_ne!(again.connection, pooled);
            again.answer(200, "ok");
            assert_eq!(client.read().text(), "ok");

            let _next = rig.get("/next");
            assert_ne!(rig.origin.next().connection, pooled);
        }
    }
}

#[test]
fn a_421_on_a_new_connection_too_is_handed_over() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, EAGER);
        let mut client = rig.get("/warm");
        rig.origin.next().answer(200, "");
        client.read();
        let mut client = rig.get("/");
        rig.origin.next().answer(421, "first");
        rig.origin.next().answer(421, "second");
        let response = client.read();
        assert_eq!((response.status, &*response.text()), (421, "second"));
        assert!(rig.origin.try_next().is_none());
    }
}

/// Announces `keep_alive`, and closes a connection as a request arrives on it after a second of silence.
fn closing_after_a_second(keep_alive: &'static str) -> Upstream {
    Upstream::raw(move |mut conn| {
        let mut answered: Option<Instant> = None;
        while conn.read().is_ok() && answered.is_none_or(|at| at.elapsed().as_secs() < 1) {
            answered = Some(Instant::now());
            conn.send(format!("HTTP/1.1 204 Done\r\n{keep_alive}\r\n\r\n"));
        }
    })
}

#[test]
fn a_connection_is_not_reused_past_the_keep_alive_timeout_that_it_announced() {
    let cases = [
        "Keep-Alive: timeout=1",
        "Connection: Keep-Alive\r\nKeep-Alive: timeout=1, max=100",
        "keep-alive: max=100,Timeout=1",
    ];
    thread::scope(|scope| {
        for keep_alive in cases {
            scope.spawn(move || {
                let upstream = closing_after_a_second(keep_alive);
                let abide = Abide::proxy(&upstream.url(), "");
                assert_eq!(abide.post("/", "first").status, 204);
                thread::sleep(Duration::from_millis(1100));
                assert_eq!(abide.post("/", "second").status, 204, "{keep_alive}");
            });
        }
    });
}

#[test]
fn an_endpoint_that_tls_cannot_be_set_up_with_costs_no_request() {
    let (ca, stranger) = (Ca::new(), Ca::new());
    let backend = Upstream::start(|_, _| Reply::new(200, "ok"));
    let good = TlsFront::start(ca.issue(&["localhost"]).server(), backend.address);
    let faults = [
        ("untrusted", stranger.issue(&["localhost"]).server()),
        ("misnamed", ca.issue(&["other.test"]).server()),
        (
            "expired",
            ca.issue_for_years(&["localhost"], 2000, 2001).server(),
        ),
        (
            "wants a client certificate",
            ca.issue(&["localhost"])
                .server_with(&[&rustls::version::TLS12], Some(&ca)),
        ),
    ];
    for (fault, config) in faults {
        let bad = TlsFront::start(config, backend.address);
        let sandbox = Sandbox::new();
        sandbox.write("ca.pem", &ca.pem);
        let urls = format!("[{}, {}]", bad.url(), good.url());
        sandbox.configure_api(&urls, &format!("{EAGER}\ntls: {{ca: ca.pem}}"), "");
        let abide = sandbox.serve();
        let before = backend.count("/");
        for _ in 0..6 {
            assert_eq!(abide.post("/", "spec").text(), "ok", "{fault}");
        }
        assert_eq!(backend.count("/") - before, 6);
    }
}

#[test]
fn a_request_fails_at_once_if_every_endpoint_has_a_bad_certificate() {
    let backend = Upstream::start(|_, _| Reply::new(200, "ok"));
    let [first, second] = [(); 2]
        .map(|()| TlsFront::start(Ca::new().issue(&["localhost"]).server(), backend.address));
    let abide = Abide::proxy(&format!("[{}, {}]", first.url(), second.url()), EAGER);
    let response = abide.post("/", "spec");
    assert_eq!(
        (response.status, response.gave_up()),
        (502, Some("blocked"))
    );
    assert!(response.text().contains("certificate"));
}
