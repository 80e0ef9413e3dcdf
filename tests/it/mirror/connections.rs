//! A client's connection has its own upstream connection, in its own protocol.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::ClientConnection;

use super::{Run, rest};
use crate::harness::tls::{Ca, TlsFront, client_config, handshake};
use crate::harness::{Conn, Reply, Upstream, eventually, http2, request};

/// Answers each request with the number of its connection. Returns how many are open, too.
fn counting() -> (Upstream, Arc<AtomicUsize>) {
    let (serial, open) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let counted = open.clone();
    let upstream = Upstream::raw(move |mut conn| {
        let number = serial.fetch_add(1, SeqCst);
        counted.fetch_add(1, SeqCst);
        while let Ok(request) = conn.read() {
            conn.send(format!(
                "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{number}"
            ));
            if request.target == "/last" {
                break;
            }
        }
        counted.fetch_sub(1, SeqCst);
    });
    (upstream, open)
}

#[test]
fn clients_share_no_connection_and_each_closes_with_its_client() {
    let (upstream, open) = counting();
    let run = Run::bare();
    let mut clients = [
        (run.connect(upstream.address), "/".to_owned()),
        (run.proxy(), format!("{}/", upstream.url())),
        (run.proxy(), format!("{}/", upstream.url())),
    ];
    for method in ["GET", "POST"] {
        for (number, (conn, target)) in clients.iter_mut().enumerate() {
            assert_eq!(
                conn.call(request(method, target, &[], "")).text(),
                number.to_string()
            );
        }
    }
    drop(clients);
    eventually("they are all closed", || open.load(SeqCst) == 0);
}

#[test]
fn a_server_that_serves_one_connection_at_a_time_serves_every_client() {
    let turn = Mutex::new(());
    let upstream = Upstream::raw(move |mut conn| {
        let _turn = turn.lock();
        while conn.read().is_ok() {
            conn.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let run = Run::bare();
    let url = format!("{}/", upstream.url());
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| run.proxy().call(request("POST", &url, &[], "x")));
        }
    });
    // A tool that keeps two connections to its proxy, and uses either.
    let mut pooled = [run.proxy(), run.proxy()];
    for index in [0, 1, 0] {
        assert_eq!(
            pooled[index].call(request("POST", &url, &[], "x")).status,
            200
        );
    }
    assert_eq!(run.finish(), "");
}

#[test]
fn a_request_on_a_dead_connection_gets_a_new_one_and_an_idle_client_is_closed_too() {
    let (upstream, open) = counting();
    let run = Run::bare();
    let mut conn = run.connect(upstream.address);
    assert_eq!(conn.call(request("GET", "/last", &[], "")).text(), "0");
    eventually("the server has closed", || open.load(SeqCst) == 0);
    assert_eq!(conn.call(request("GET", "/last", &[], "")).text(), "1");
    assert_eq!(rest(&mut conn), (String::new(), Ok(())));
}

#[test]
fn the_client_and_the_host_settle_the_protocol_between_them() {
    let ca = Ca::new();
    for flags in [&[][..], &["--intercept", "localhost"]] {
        let run = Run::trusting(&ca, flags);
        for (client, host, expected) in [
            (&["h2", "http/1.1"][..], &["h2", "http/1.1"][..], Some("h2")),
            (&["http/1.1"], &["h2", "http/1.1"], Some("http/1.1")),
            (&["h2", "http/1.1"], &["http/1.1"], Some("http/1.1")),
            (&["h2", "http/1.1"], &[], None),
        ] {
            let (http1, http2) = (counting().0, http2::Server::start());
            let mut config = ca.issue(&["localhost"]).server();
            config.alpn_protocols = host.iter().map(|name| name.as_bytes().into()).collect();
            let front = TlsFront::by_protocol(config, http1.address, http2.listener.address);

            let mut stream = run.connect(front.address).0.into_inner();
            let config = client_config(&run.roots(), client);
            let mut session =
                ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
            while session.is_handshaking() {
                session.complete_io(&mut stream).unwrap();
            }
            assert_eq!(
                session.alpn_protocol(),
                expected.map(str::as_bytes),
                "{flags:?}"
            );
            if expected != Some("h2") {
                let mut conn = Conn(std::io::BufReader::new(rustls::StreamOwned::new(
                    session, stream,
                )));
                assert_eq!(conn.call(request("GET", "/", &[], "")).text(), "0");
            }
        }
    }
}

#[test]
fn cleartext_http2_is_read_though_its_server_speaks_first() {
    let server = http2::Server::start();
    let run = Run::bare();
    let tunnel = run.connect(server.listener.address);
    // Time for the server's SETTINGS to arrive. The test holds without it, but would prove less.
    thread::sleep(std::time::Duration::from_millis(100));
    let client = http2::Client::over_tcp(tunnel.0.into_inner(), None);
    let mut call = client.begin("GET", "/", &[], "");
    server.next().answer(503, "");
    let again = server.next();
    assert_eq!(again.connection, 0);
    assert_eq!(again.answer(200, "ok").header("via"), None);
    assert_eq!(call.read().text(), "ok");
}

#[test]
fn a_client_that_only_shakes_hands_costs_the_host_no_retries() {
    let ca = Ca::new();
    let backend =
        Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 503 } else { 200 }, ""));
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), backend.address);
    let run = Run::trusting(&ca, &[]);
    let open = || handshake(run.connect(front.address), "localhost", &run.roots()).unwrap();
    let mut unused = open();
    unused.stream().conn.send_close_notify();
    unused.stream().flush().unwrap();
    _ = unused.0.read_to_end(&mut Vec::new());
    assert_eq!(open().call(request("GET", "/", &[], "")).status, 200);
}
