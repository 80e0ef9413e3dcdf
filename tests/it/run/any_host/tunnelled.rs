//! What abide leaves to the tool, and for whom it vouches.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use rustls::{ClientConnection, ServerConnection, StreamOwned};

use super::{HOST, Run, failing_once, front, get, relay, trusting};
use crate::harness::tls::{Ca, TlsConn, TlsFront, client_config, handshake, handshake_as};
use crate::harness::{Conn, Sandbox, Upstream, request};
use crate::run::accepting;

#[test]
fn a_host_that_asks_for_a_client_certificate_is_tunnelled() {
    for version in [&rustls::version::TLS12, &rustls::version::TLS13] {
        let (ca, backend) = (Ca::new(), failing_once());
        let config = ca.issue(&[HOST]).server_with(&[version], Some(&ca));
        let front = TlsFront::start(config, backend.address);
        let run = Run::trusting(&ca);
        for status in [503, 200] {
            let conn = run.connect(HOST, front.address.port());
            let own = ca.issue(&["me"]);
            let response = get(handshake_as(conn, HOST, &ca.pem, Some(&own)));
            assert_eq!(response.status, status);
        }
        run.assert_tunnelled("client certificate");
    }
}

#[test]
fn a_host_that_abide_cannot_verify_is_left_to_the_tool() {
    let (known, private) = (Ca::new(), Ca::new());
    for (identity, tool_accepts) in [
        (private.issue(&[HOST]), true),
        (known.issue(&["other.localhost"]), false),
        (known.issue_for_years(&[HOST], 2000, 2001), false),
    ] {
        let backend = accepting();
        let front = TlsFront::start(identity.server(), backend.address);
        let port = front.address.port();
        let run = Run::trusting(&known);
        assert!(run.open(HOST, port).is_err());
        let with_own_ca = handshake(run.connect(HOST, port), HOST, &private.pem);
        assert_eq!(with_own_ca.is_ok(), tool_accepts);
        run.assert_tunnelled("certificate");
    }
}

#[test]
fn a_ca_that_one_tool_was_given_vouches_for_a_host_to_that_tool_alone() {
    let (private, backend) = (Ca::new(), failing_once());
    let (_front, port) = front(&private, &backend);
    let sandbox = trusting(&Ca::new());
    let extra = sandbox.write("extra.pem", &private.pem);
    let run = Run::start(sandbox.env("NODE_EXTRA_CA_CERTS", extra.display()), &[]);
    let nodes = run.bundle("NODE_EXTRA_CA_CERTS");
    assert_eq!(
        get(handshake(run.connect(HOST, port), HOST, &nodes)).status,
        200
    );
    assert!(run.open(HOST, port).is_err());
}

#[test]
fn a_host_that_turns_to_another_tools_ca_is_not_vouched_for_by_the_first() {
    let (public, private, backend) = (Ca::new(), Ca::new(), accepting());
    let (before, after) = (front(&public, &backend).0, front(&private, &backend).0);
    let target = Arc::new(Mutex::new(before.address));
    let current = target.clone();
    let server = Upstream::raw(move |mut conn| {
        let to = *current.lock().unwrap();
        relay(&mut conn, to);
    });
    let sandbox = trusting(&public);
    let extra = sandbox.write("extra.pem", &private.pem);
    let run = Run::start(sandbox.env("NODE_EXTRA_CA_CERTS", extra.display()), &[]);
    let mut conn = run.open(HOST, server.address.port()).unwrap();
    assert_eq!(conn.call(request("GET", "/", &[], "")).status, 200);

    *target.lock().unwrap() = after.address;
    drop(before);
    conn.send(request("GET", "/", &[], ""));
    assert!(conn.read().is_err());
    assert_eq!(backend.count("/"), 1);
}

#[test]
fn a_host_whose_client_refused_the_certificate_is_tunnelled_from_then_on() {
    // Some clients check a pin only after the handshake, and then just leave.
    for leaves_in_silence in [false, true] {
        let (ca, backend) = (Ca::new(), failing_once());
        let (_front, port) = front(&ca, &backend);
        let run = Run::trusting(&ca);
        let pinned = || handshake(run.connect(HOST, port), HOST, &ca.pem);
        if leaves_in_silence {
            for _ in 0..2 {
                let mut conn = run.open(HOST, port).unwrap();
                conn.stream().conn.send_close_notify();
                conn.stream().flush().unwrap();
                _ = conn.0.read_to_end(&mut Vec::new());
            }
        } else {
            let mut conn = run.connect(HOST, port);
            let socket = conn.stream().try_clone().unwrap();
            assert!(handshake(conn, HOST, &ca.pem).is_err());
            _ = (&socket).read_to_end(&mut Vec::new());
        }
        assert_eq!(get(pinned()).status, 503);
        run.assert_tunnelled("refused abide's certificate");
    }
}

#[test]
fn a_spare_connection_that_is_never_used_is_no_refusal() {
    let (ca, backend) = (Ca::new(), accepting());
    let (_front, port) = front(&ca, &backend);
    let run = Run::trusting(&ca);
    let mut spare = run.open(HOST, port).unwrap();
    get(run.open(HOST, port));
    spare.stream().conn.send_close_notify();
    spare.stream().flush().unwrap();
    _ = spare.0.read_to_end(&mut Vec::new());
    assert_eq!(run.finish().0, "");
}

#[test]
fn a_tool_that_refused_the_certificate_of_a_named_host_did_not_go_around() {
    let (ca, backend) = (Ca::new(), accepting());
    let (_front, port) = front(&ca, &backend);
    let run = Run::start(trusting(&ca), &["--intercept", HOST]);
    let mut conn = run.connect(HOST, port);
    let socket = conn.stream().try_clone().unwrap();
    assert!(handshake(conn, HOST, &ca.pem).is_err());
    _ = (&socket).read_to_end(&mut Vec::new());
    let (summary, report) = run.finish();
    let why = report["hosts"][0]["unread_because"].as_str().unwrap();
    assert!(why.contains("refused abide's certificate"), "{why}");
    assert!(!summary.contains("around"), "{summary}");
}

/// Sends `greeting`, and then whatever it is sent.
fn echo(stream: &mut (impl Read + Write), greeting: &str) {
    _ = stream.write_all(greeting.as_bytes());
    let mut buffer = [0; 256];
    while let Ok(count @ 1..) = stream.read(&mut buffer) {
        _ = stream.write_all(&buffer[..count]);
    }
}

#[track_caller]
fn assert_echoes<S: Read + Write>(conn: &mut Conn<S>, greeting: &str, message: &[u8]) {
    let mut heard = vec![0; greeting.len()];
    conn.0.read_exact(&mut heard).unwrap();
    assert_eq!(heard, greeting.as_bytes());
    conn.send(message);
    let mut heard = vec![0; message.len()];
    conn.0.read_exact(&mut heard).unwrap();
    assert_eq!(heard, message);
}

const OTHER_PROTOCOLS: [(&str, &[u8]); 6] = [
    ("", b"SSH-2.0-test\r\n"),
    ("", b"\0\0\0\x08\x04\xd2\x16\x2f"),
    ("", b"GET key\r\n"),
    ("", b"ping"),
    ("", b"\x16not a handshake"),
    ("220 mail ready\r\n", b"EHLO me\r\n"),
];

#[test]
fn what_is_not_http_is_tunnelled_whichever_side_speaks_first() {
    let run = Run::start(Sandbox::new(), &[]);
    for (greeting, message) in OTHER_PROTOCOLS {
        let server = Upstream::raw(move |mut conn| echo(conn.stream(), greeting));
        let mut conn = run.connect(HOST, server.address.port());
        assert_echoes(&mut conn, greeting, message);
    }
    run.assert_tunnelled("not HTTP");
}

fn open_with(conn: Conn, name: &str, ca: &str, alpn: &[&str]) -> TlsConn {
    let name = name.to_owned().try_into().unwrap();
    let session = ClientConnection::new(client_config(ca, alpn), name).unwrap();
    let stream = StreamOwned::new(session, conn.0.into_inner());
    Conn(io::BufReader::new(stream))
}

#[test]
fn what_is_not_http_inside_tls_gets_through_too() {
    let ca = Ca::new();
    let run = Run::trusting(&ca);
    let bundle = run.bundle("SSL_CERT_FILE");
    for (greeting, message) in OTHER_PROTOCOLS {
        let config = Arc::new(ca.issue(&[HOST]).server());
        let server = Upstream::raw(move |mut conn| {
            let session = ServerConnection::new(config.clone()).unwrap();
            echo(&mut StreamOwned::new(session, conn.stream()), greeting);
        });
        // Only the host's own CA is trusted where the protocol is announced, and once it is known.
        let cases = [(&["mqtt"][..], &ca.pem), (&[], &bundle), (&[], &ca.pem)];
        for (alpn, trusted) in cases {
            let conn = run.connect(HOST, server.address.port());
            assert_echoes(&mut open_with(conn, HOST, trusted, alpn), greeting, message);
        }
    }
    run.assert_tunnelled("not HTTP");
}

#[test]
fn tls_for_another_name_than_the_connects_is_tunnelled() {
    let (ca, backend) = (Ca::new(), failing_once());
    let identity = ca.issue(&[HOST, "www.example.invalid"]);
    let front = TlsFront::start(identity.server(), backend.address);
    let run = Run::trusting(&ca);
    let conn = run.connect(HOST, front.address.port());
    assert_eq!(
        get(handshake(conn, "www.example.invalid", &ca.pem)).status,
        503
    );
    run.assert_tunnelled("another name");
}
