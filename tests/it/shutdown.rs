//! A shutdown loses nothing that is on its way, and a supervisor is told when abide is up.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::frames::{DATA, END_STREAM, GET, SETTINGS, WINDOW_UPDATE, frame, whole_head};
use crate::harness::origin::Version::{Http1, Http2};
use crate::harness::rig::{HTTP1, Io, Rig, Transport};
use crate::harness::{Abide, Conn, PATIENCE, Reply, Sandbox, Upstream, eventually};

const LONG_GRACE: &str = "shutdown: {grace: 1h}";
const LENGTH: usize = 3_000_000;

/// Starts a shutdown while a request is at the upstream, and only then answers it with `LENGTH` bytes.
fn answer_while_draining(rig: &Rig) {
    let server = rig.origin.next();
    rig.abide.signal(Signal::TERM);
    eventually("the listener closes", || {
        TcpStream::connect(rig.abide.address).is_err()
    });
    thread::spawn(|| server.answer(200, &"x".repeat(LENGTH)));
}

/// Slow enough that abide has written everything long before it is read.
fn dawdle() {
    thread::sleep(Duration::from_millis(3));
}

#[test]
fn an_http2_client_that_tops_up_its_window_as_it_reads_gets_the_whole_response() {
    let plain = Transport::plain(Http2, Http1);
    for transport in [plain, plain.tls(), plain.tls().forward()] {
        let mut rig = Rig::with(transport, "", LONG_GRACE);
        let mut client = rig.connect();
        client.start_http2_client();
        let window = (4_u32 << 20).to_be_bytes();
        let initial_window_size = [&[0, 4], &window[..]].concat();
        client.send(frame(SETTINGS, 0, 0, &initial_window_size));
        client.send(frame(WINDOW_UPDATE, 0, 0, &window));
        client.send(whole_head(1, GET));
        answer_while_draining(&rig);
        let mut received = 0;
        loop {
            let next = client.next_frame();
            let next = next.unwrap_or_else(|error| panic!("{error} after {received} bytes"));
            if next.kind != DATA {
                continue;
            }
            received += next.payload.len();
            if next.flags & END_STREAM != 0 {
                break;
            }
            let read = (next.payload.len().max(1) as u32).to_be_bytes();
            _ = client
                .stream()
                .write_all(&frame(WINDOW_UPDATE, 0, 0, &read));
            dawdle();
        }
        assert_eq!(received, LENGTH);
        drop(client);
        assert_eq!(rig.abide.await_exit().code(), Some(0));
    }
}

#[test]
fn an_http1_client_that_pipelines_as_it_reads_gets_the_whole_response() {
    for transport in [HTTP1, HTTP1.tls()] {
        let rig = Rig::with(transport, "", LONG_GRACE);
        let mut client = rig.connect();
        client.send(rig.request("GET", "/", &[], ""));
        answer_while_draining(&rig);
        client.read_head().unwrap();
        for piece in 1..=200 {
            client.0.read_exact(&mut [0; LENGTH / 200]).unwrap();
            if piece % 20 == 0 {
                _ = client.stream().write_all(&rig.request("GET", "/", &[], ""));
            }
            dawdle();
        }
    }
}

/// Posts again and again until it is told to close.
fn keep_busy(mut conn: Conn<Box<dyn Io>>, request: &[u8]) {
    loop {
        let response = conn.call(request);
        assert_eq!(response.status, 200);
        if response.header("connection") == Some("close") {
            return;
        }
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_busy_keep_alive_client_is_told_to_close_and_loses_no_request() {
    for transport in [HTTP1, HTTP1.tls(), HTTP1.forward(), HTTP1.tls().forward()] {
        let mut rig = Rig::with(transport, "", LONG_GRACE);
        let mut clients = Vec::new();
        let mut first_requests = Vec::new();
        for _ in 0..10 {
            let (conn, request) = (rig.connect(), rig.request("POST", "/", &[], "spec"));
            clients.push(thread::spawn(move || keep_busy(conn, &request)));
            first_requests.push(rig.origin.next());
        }
        for exchange in first_requests {
            exchange.answer(200, "");
        }
        // One has come back for more, so the others are about to.
        let second = rig.origin.next();
        rig.abide.signal(Signal::TERM);
        second.answer(200, "");
        eventually("every client is done", || {
            while let Some(exchange) = rig.origin.try_next() {
                exchange.answer(200, "");
            }
            clients.iter().all(|client| client.is_finished())
        });
        let lost = clients.into_iter().filter_map(|client| client.join().err());
        assert_eq!(lost.count(), 0);
        assert_eq!(rig.abide.await_exit().code(), Some(0));
    }
}

#[test]
fn a_supervisor_is_notified_once_abide_listens() {
    let upstream = Upstream::stopped(|_, _| Reply::close());
    let sandbox = Sandbox::new();
    let path = sandbox.path("notify");
    let supervisor = UnixDatagram::bind(&path).unwrap();
    supervisor.set_read_timeout(Some(PATIENCE)).unwrap();
    sandbox.configure_api(&upstream.url(), "", "");
    let _abide = sandbox.env("NOTIFY_SOCKET", path.display()).serve();
    let mut datagram = [0; 1024];
    let length = supervisor.recv(&mut datagram).unwrap();
    let text = String::from_utf8_lossy(&datagram[..length]);
    assert!(text.lines().any(|line| line == "READY=1"), "{text}");
}

#[test]
fn an_http2_client_that_reads_only_during_a_call_gets_its_answer_and_does_not_hold_the_exit_up() {
    let mut rig = Rig::with(Transport::plain(Http2, Http1), "", LONG_GRACE);
    let mut client = rig.connect();
    client.start_http2_client();
    client.send(whole_head(1, GET));
    // A little more than the client's window, so that the end of it waits inside abide.
    rig.origin.next().answer(200, &"x".repeat(70_000));
    rig.abide.signal(Signal::TERM);
    thread::sleep(Duration::from_secs(3));
    for stream in [0, 1] {
        client.send(frame(WINDOW_UPDATE, 0, stream, &70_000_u32.to_be_bytes()));
    }
    let mut received = 0;
    while received < 70_000 {
        let next = client.read_frame().unwrap();
        received += if next.kind == DATA {
            next.payload.len()
        } else {
            0
        };
    }
    assert!(rig.abide.await_exit().success());
}

#[test]
fn a_client_that_is_connected_but_not_yet_accepted_is_answered() {
    let upstream = Upstream::start(|_, _| Reply::new(200, "ok"));
    let mut abide = Abide::proxy_with(&upstream.url(), "", LONG_GRACE);
    abide.signal(Signal::STOP);
    let clients: Vec<_> = (0..100).map(|_| abide.begin("POST", "/", "x")).collect();
    abide.signal(Signal::TERM);
    abide.signal(Signal::CONT);
    for mut client in clients {
        assert_eq!(client.read().unwrap().status, 200);
    }
    assert_eq!(abide.await_exit().code(), Some(0));
}
