//! With no response of the upstream's to hand over, abide fails as the upstream did.

use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::io::{BufReader, Write};
use std::sync::Arc;

use h2::Reason;
use rustls::{ServerConnection, StreamOwned};

use super::{Run, rest};
use crate::harness::tls::{Ca, handshake};
use crate::harness::{Conn, Reply, Sandbox, Upstream, http2, request};

const BRIEFLY: [&str; 2] = ["--deadline", "200ms"];

#[test]
fn a_host_that_is_down_gives_no_response_and_the_cause_is_told() {
    let down = Upstream::stopped(|_, _| Reply::new(200, ""));
    let run = Run::start(&Sandbox::new(), &BRIEFLY);
    let mut plain = run.proxy();
    plain.send(request("GET", &format!("{}/", down.url()), &[], ""));
    assert_eq!(rest(&mut plain), (String::new(), Err(ConnectionReset)));
    let connect = request("CONNECT", &down.address.to_string(), &[], "");
    assert_eq!(run.proxy().call(connect).status, 502);
    let said = run.finish();
    assert!(said.contains("connection refused"), "{said}");

    let sandbox = Sandbox::new().env("API", down.url());
    let run = Run::start(&sandbox, &[&BRIEFLY[..], &["--env", "API"]].concat());
    let mut direct = Conn::open(run.0.address("API"));
    direct.send(request("GET", "/", &[], ""));
    assert_eq!(rest(&mut direct), (String::new(), Err(ConnectionReset)));
}

#[test]
fn a_write_that_gets_no_answer_ends_in_a_close_or_a_reset_as_it_did_upstream() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/close" => Reply::close(),
        _ => Reply::script(Conn::reset),
    });
    let run = Run::bare();
    let reset = if cfg!(target_os = "linux") {
        Err(ConnectionReset)
    } else {
        Ok(())
    };
    for (path, end) in [("/close", Ok(())), ("/reset", reset)] {
        let mut conn = run.connect(upstream.address);
        conn.send(request("POST", path, &[], "x"));
        assert_eq!(rest(&mut conn), (String::new(), end));
        assert_eq!(upstream.count(path), 1);
    }
}

#[test]
fn a_response_that_is_always_cut_is_passed_on_cut() {
    let upstream = Upstream::start(|_, _| {
        Reply::script(|conn| conn.send("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf"))
    });
    let run = Run::start(&Sandbox::new(), &BRIEFLY);
    let mut conn = run.connect(upstream.address);
    conn.send(request("GET", "/", &[], ""));
    let mut response = conn.read_head().unwrap();
    assert!(conn.read_body(&mut response).is_err());
    assert_eq!((response.status, &*response.text()), (200, "half"));
}

#[test]
fn what_abide_cannot_read_is_left_for_the_client_to_judge() {
    let upstream =
        Upstream::start(|_, _| Reply::script(|conn| conn.send("no head, as in HTTP/0.9\r\n\r\n")));
    let run = Run::bare();
    let mut conn = run.connect(upstream.address);
    conn.send(request("GET", "/", &[], ""));
    assert_eq!(
        rest(&mut conn),
        ("no head, as in HTTP/0.9\r\n\r\n".into(), Ok(()))
    );
}

#[test]
fn a_stream_is_reset_with_the_upstreams_own_code() {
    let server = http2::Server::start();
    let run = Run::bare();
    let tunnel = run.connect(server.listener.address);
    let client = http2::Client::over_tcp(tunnel.0.into_inner(), None);
    let mut call = client.begin("POST", "/", &[], "x");
    server.next().respond.send_reset(Reason::ENHANCE_YOUR_CALM);
    let error = call.response().err().unwrap();
    assert_eq!(error.reason(), Some(Reason::ENHANCE_YOUR_CALM));
}

#[test]
fn under_serve_a_write_in_doubt_tells_sdks_not_to_resend_it() {
    let upstream = Upstream::start(|_, _| Reply::close());
    let abide = crate::harness::Abide::proxy(&upstream.url(), "deadline: 200ms");
    let in_doubt = abide.post("/", "x");
    assert_eq!(
        (in_doubt.status, in_doubt.header("x-should-retry")),
        (502, Some("false"))
    );
    upstream.down();
    let unsent = abide.post("/", "x");
    assert_eq!(
        (unsent.status, unsent.header("x-should-retry")),
        (503, None)
    );
}

#[test]
fn an_unsized_body_ends_with_the_closing_alert_only_if_it_did_upstream() {
    let ca = Ca::new();
    let config = Arc::new(ca.issue(&["localhost"]).server());
    let upstream = Upstream::raw(move |conn| {
        let session = ServerConnection::new(config.clone()).unwrap();
        let mut conn = Conn(BufReader::new(StreamOwned::new(
            session,
            conn.0.into_inner(),
        )));
        let Ok(request) = conn.read() else { return };
        conn.send("HTTP/1.1 200 OK\r\n\r\nall of it");
        if request.target == "/alert" {
            conn.stream().conn.send_close_notify();
        }
        conn.stream().flush().unwrap();
    });
    let run = Run::trusting(&ca, &[]);
    for (path, end) in [("/alert", Ok(())), ("/none", Err(UnexpectedEof))] {
        let mut conn = handshake(run.connect(upstream.address), "localhost", &run.roots()).unwrap();
        conn.send(request("GET", path, &[], ""));
        assert_eq!(
            rest(&mut conn),
            ("HTTP/1.1 200 OK\r\n\r\nall of it".into(), end)
        );
    }
    assert_eq!(run.finish(), "");
}
