//! A response that breaks off is seen as broken by the client and the operator. One that is only slow is not.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::{ServerConnection, StreamOwned};
use socket2::{Domain, Socket, Type};

use crate::harness::origin::{Exchange, Origin, Version};
use crate::harness::rig::{HTTP1, HTTP2, Pending, Rig, TRANSPORTS};
use crate::harness::tls::Ca;
use crate::harness::{Abide, Conn, PATIENCE, Reply, Sandbox, Upstream, eventually, request};
use crate::run::Wrapped;

const SIZED: &[&str] = &["content-length: 8"];
const UNSIZED: &[&str] = &[];

pub fn broken_count(abide: &Abide) -> f64 {
    abide.metric("abide_broken_responses_total", &[r#"upstream="api""#])
}

/// A response of which the client has read the head and four bytes.
fn half_read(rig: &Rig, method: &str, framing: &[&str]) -> (Pending, Exchange) {
    let mut client = rig.begin(method, "/file?token=s3cret", &[], "");
    let mut server = rig.origin.next();
    server.head(200, framing);
    server.data("half");
    client.await_bytes(4);
    (client, server)
}

#[test]
fn a_body_that_breaks_off_resets_the_clients_connection_or_stream() {
    let endings: [fn(Exchange); 2] = [Exchange::reset, drop];
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, "");
        for framing in [SIZED, UNSIZED] {
            for end in endings {
                let (mut client, server) = half_read(&rig, "GET", framing);
                end(server);
                client.assert_aborted();
            }
        }
    }
}

#[test]
fn an_http2_body_that_ends_short_of_its_length_is_broken() {
    for transport in TRANSPORTS {
        if transport.upstream == Version::Http2 {
            let rig = Rig::start(transport, "");
            let (mut client, server) = half_read(&rig, "POST", SIZED);
            server.end();
            client.assert_aborted();
        }
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the harness cannot send a reset")]
fn a_body_that_ends_with_the_connection_is_broken_by_a_reset() {
    let upstream = Upstream::raw(|mut conn| {
        conn.read().unwrap();
        conn.send("HTTP/1.0 200 OK\r\n\r\nhalf");
        conn.reset();
    });
    let abide = Abide::proxy(&upstream.url(), "");
    let error = abide.begin("POST", "/", "").read().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn an_unsized_body_may_end_without_a_tls_alert_but_not_inside_a_record() {
    let ca = Ca::new();
    let config = Arc::new(ca.issue(&["localhost"]).server());
    let upstream = Upstream::raw(move |conn| {
        let session = ServerConnection::new(config.clone()).unwrap();
        let mut conn = Conn(BufReader::new(StreamOwned::new(
            session,
            conn.0.into_inner(),
        )));
        let Ok(request) = conn.read() else { return };
        conn.send("HTTP/1.1 200 OK\r\n\r\nsome");
        // The request's body is so much of a further record.
        conn.stream().sock.write_all(&request.body).unwrap();
    });
    let sandbox = Sandbox::new();
    sandbox.write("ca.pem", &ca.pem);
    let url = format!("https://localhost:{}", upstream.address.port());
    sandbox.configure_api(&url, "tls: {ca: ca.pem}", "");
    let abide = sandbox.serve();
    assert_eq!(abide.post("/", "").text(), "some");
    for start in [
        "\x17\x03",
        "\x17\x03\x03\x00\x20",
        "\x17\x03\x03\x00\x20abc",
    ] {
        assert!(abide.begin("POST", "/", start).read().is_err(), "{start:?}");
    }
}

#[test]
fn a_reset_is_passed_on_for_a_host_that_is_not_intercepted() {
    let origin = Origin::start(Version::Http1, None);
    let rig = Rig::start(HTTP1.forward(), "");
    let host = format!("other.localhost:{}", origin.address().port());
    for tunnelled in [false, true] {
        let mut client = rig.abide.connect();
        if tunnelled {
            client.send(request("CONNECT", &host, &[], ""));
            assert_eq!(client.read_head().unwrap().status, 200);
        }
        client.send(request("GET", &format!("http://{host}/"), &[], ""));
        let mut server = origin.next();
        server.head(200, SIZED);
        server.data("half");
        let mut response = client.read_head().unwrap();
        server.reset();
        let error = client.read_body(&mut response).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "{tunnelled}");
    }
}

#[test]
fn a_body_that_breaks_off_is_logged_and_counted() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, "");
        assert_eq!(broken_count(&rig.abide), 0.0);
        let (mut client, server) = half_read(&rig, "GET", SIZED);
        server.reset();
        assert!(client.finish().is_err());
        let line = rig.abide.await_log("/file");
        assert!(line.contains("broke") && !line.contains("s3cret"), "{line}");
        eventually("it is counted", || broken_count(&rig.abide) == 1.0);
    }
}

#[test]
fn a_body_that_falls_silent_is_reset_and_counted() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, "timeouts: {idle: 500ms}");
        let (mut client, _server) = half_read(&rig, "POST", UNSIZED);
        client.assert_aborted();
        eventually("it is counted", || broken_count(&rig.abide) == 1.0);
    }
}

#[test]
fn a_client_that_leaves_in_mid_body_is_not_a_broken_response() {
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::start(transport, "");
        let (client, _server) = half_read(&rig, "GET", SIZED);
        drop(client);
        let (mut client, mut server) = half_read(&rig, "GET", SIZED);
        server.data("more");
        server.end();
        assert_eq!(client.read().text(), "halfmore");
        assert_eq!(broken_count(&rig.abide), 0.0);
    }
}

#[test]
fn the_summary_of_a_run_tells_of_a_body_that_broke_off() {
    let origin = Origin::start(Version::Http1, None);
    let flags = ["--upstream", &origin.url(), "--env", "API"];
    let mut run = Wrapped::start(&Sandbox::new(), &flags);
    let mut client = Conn::open(run.address("API"));
    client.send(request("GET", "/file", &[], ""));
    let mut server = origin.next();
    server.head(200, SIZED);
    server.data("half");
    let mut response = client.read_head().unwrap();
    server.reset();
    assert!(client.read_body(&mut response).is_err());
    assert_eq!(run.finish(), 0);
    run.await_stderr("broke");
}

#[test]
fn a_slow_error_that_was_kept_through_a_wait_is_returned_whole() {
    let reserved = Upstream::stopped(|_, _| Reply::close());
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener.set_reuse_port(true).unwrap();
    listener.set_read_timeout(Some(PATIENCE)).unwrap();
    listener.bind(&reserved.address.into()).unwrap();
    listener.listen(1).unwrap();
    // The body comes more slowly than abide will wait for, so its end lies unread for longer than `idle`.
    let keys = "deadline: 4s\ntimeouts: {idle: 1s}\nretry: {inspect: {wait: 100ms}, backoff: {initial: 10ms, max: 100ms}}";
    let abide = Abide::proxy(&reserved.url(), keys);
    let mut client = abide.begin("GET", "/", "");
    let mut server = Conn::tcp(listener.accept().unwrap().0.into());
    drop(listener);
    server.read().unwrap();
    server.send("HTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: 10\r\n\r\n");
    for digit in 0..10 {
        server.send(digit.to_string());
        thread::sleep(Duration::from_millis(120));
    }
    let response = client.read().unwrap();
    assert_eq!((response.status, &*response.text()), (503, "0123456789"));
    assert_eq!(response.gave_up(), Some("deadline"));
}

#[test]
fn a_client_that_pauses_does_not_run_down_the_idle_timeout() {
    const LENGTH: usize = 24 << 20;
    let upstream = Upstream::start(|_, _| Reply::new(200, vec![7; LENGTH]));
    let abide = Abide::proxy(&upstream.url(), "timeouts: {idle: 1s}");
    let mut client = abide.begin("GET", "/", "");
    client.read_head().unwrap();
    thread::sleep(Duration::from_secs(2));
    client.0.read_exact(&mut vec![0; LENGTH]).unwrap();
}

#[test]
fn a_client_that_resets_a_tunnel_resets_the_upstream_too() {
    let (sender, ends) = std::sync::mpsc::channel();
    let upstream = Upstream::start(move |_, _| {
        let sender = sender.clone();
        Reply::script(move |conn| {
            conn.send(
                "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: raw\r\n\r\n",
            );
            sender
                .send(conn.stream().read(&mut [0]).map_err(|error| error.kind()))
                .unwrap();
        })
    });
    let abide = Abide::proxy(&upstream.url(), "");
    let mut client = abide.connect();
    let response =
        client.call("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: raw\r\n\r\n");
    assert_eq!(response.status, 101);
    client.reset();
    drop(client);
    assert_eq!(ends.recv().unwrap(), Err(ErrorKind::ConnectionReset));
}

#[test]
fn endless_interim_responses_are_a_malformed_response() {
    let upstream = Upstream::start(|_, _| {
        let many = "HTTP/1.1 102 Processing\r\n\r\n".repeat(1_000);
        Reply::script(move |conn| while conn.stream().write_all(many.as_bytes()).is_ok() {})
    });
    let response = Abide::proxy(&upstream.url(), "").post("/", "");
    assert_eq!(response.status, 502);
    assert!(response.text().contains("malformed"), "{}", response.text());
}
