//! Streams stay live, a stream that dies looks dead, and upgrades are tunnelled.

use std::io::Read;
use std::net::Shutdown;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::harness::{Abide, Conn, PATIENCE, Reply, Upstream, request};
use crate::retries::{EAGER, failing_once, problem};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const UPGRADE: [&str; 3] = [
    "Connection: keep-alive, Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Key: a2V5",
];
const SWITCHING: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: b2s=\r\n\r\n";

/// An upstream whose connections the test plays by hand.
struct Puppet {
    // First, so that it is dropped before the upstream waits for anything.
    connections: Receiver<Conn>,
    upstream: Upstream,
    _alive: mpsc::Sender<()>,
}

impl Puppet {
    fn start() -> Self {
        let ((sender, connections), (_alive, ended)) = (mpsc::channel(), mpsc::channel::<()>());
        let ended = Mutex::new(ended);
        let upstream = Upstream::raw(move |conn| {
            _ = sender.send(conn);
            // Returning would close the connection.
            _ = ended.lock().unwrap().recv();
        });
        Self {
            connections,
            upstream,
            _alive,
        }
    }

    /// The next connection, with a request head read from it.
    fn accept(&self) -> Conn {
        let mut conn = self.connections.recv_timeout(PATIENCE).unwrap();
        conn.read_head().unwrap();
        conn
    }
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

#[track_caller]
fn expect(conn: &mut Conn, text: &str) {
    let mut bytes = vec![0; text.len()];
    conn.0.read_exact(&mut bytes).unwrap();
    assert_eq!(String::from_utf8_lossy(&bytes), text);
}

#[test]
fn each_piece_arrives_before_the_next_is_sent() {
    let any_status = "rules: {name: any, response: {status: [2xx, 4xx], body: busy}}";
    let cases = [
        (200, "text/event-stream", any_status, "1h"),
        (400, "Text/Event-Stream; charset=utf-8", any_status, "1h"),
        (200, "application/json", "transient_errors: busy", "1h"),
        (400, "application/json", "transient_errors: busy", "50ms"),
    ];
    for (status, content_type, rules, wait) in cases {
        let puppet = Puppet::start();
        let abide = Abide::proxy(
            &puppet.upstream.url(),
            &format!("retry: {{{rules}, inspect: {{wait: {wait}}}}}"),
        );
        let mut client = abide.begin("GET", "/", "");
        let mut server = puppet.accept();
        server.send(format!(
            "HTTP/1.1 {status} Test\r\nContent-Type: {content_type}\r\nTransfer-Encoding: chunked\r\n\r\n"
        ));
        assert_eq!(client.read_head().unwrap().status, status);
        for event in ["data: one\n\n", "data: busy\n\n", ""] {
            server.send(chunk(event));
            assert_eq!(
                client.read_chunk().unwrap().unwrap_or_default(),
                event.as_bytes()
            );
        }
    }
}

#[test]
fn the_deadline_cuts_neither_a_long_poll_nor_a_stream() {
    let puppet = Puppet::start();
    let abide = Abide::proxy(&puppet.upstream.url(), "deadline: 100ms");
    let mut client = abide.begin("GET", "/", "");
    let mut server = puppet.accept();
    for piece in [CHUNKED.into(), chunk("late"), chunk("")] {
        thread::sleep(Duration::from_millis(200));
        server.send(piece);
    }
    let response = client.read().unwrap();
    assert_eq!(
        (response.text().as_str(), response.gave_up()),
        ("late", None)
    );
}

#[test]
fn a_body_that_breaks_off_after_its_head_went_out_never_ends_cleanly() {
    let puppet = Puppet::start();
    let abide = Abide::proxy(&puppet.upstream.url(), EAGER);
    for version in ["1.1", "1.0"] {
        for start in [
            format!("{CHUNKED}{}", chunk("half")),
            "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf".into(),
        ] {
            let mut client = abide.connect();
            client.send(format!("GET / HTTP/{version}\r\nHost: localhost\r\n\r\n"));
            let mut server = puppet.accept();
            server.send(&start);
            let mut response = client.read_head().unwrap();
            server.stream().shutdown(Shutdown::Both).unwrap();
            assert!(
                client.read_body(&mut response).is_err(),
                "{version} {start:?}"
            );
        }
    }
    assert!(puppet.connections.try_recv().is_err());
}

#[test]
fn a_body_that_breaks_off_before_its_head_went_out_is_retried_if_safe() {
    let upstream = failing_once(|_| {
        Reply::script(|conn| conn.send("HTTP/1.1 400 Bad\r\nContent-Length: 8\r\n\r\nhalf"))
    });
    let abide = Abide::proxy(
        &upstream.url(),
        "retry: {transient_errors: busy, inspect: {wait: 1h}}",
    );
    assert_eq!(abide.get("/read").text(), "ok");
    assert!(problem(&abide.post("/write", ""), 502, "connection_terminated").contains("broke off"));
    assert_eq!(upstream.count("/write"), 1);
}

#[test]
fn a_silent_stream_is_cut_by_the_idle_timeout() {
    let puppet = Puppet::start();
    let abide = Abide::proxy(&puppet.upstream.url(), "timeouts: {idle: 100ms}");
    let mut client = abide.begin("GET", "/", "");
    puppet.accept().send(format!("{CHUNKED}{}", chunk("half")));
    assert_eq!(
        client.read().unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
}

#[test]
fn a_client_that_leaves_a_silent_stream_closes_it() {
    let puppet = Puppet::start();
    let abide = Abide::proxy(&puppet.upstream.url(), "");
    for pipelined in [Vec::new(), request("GET", "/pipelined", &[], "")] {
        let mut client = abide.connect();
        client.send([request("GET", "/", &[], ""), pipelined].concat());
        let mut server = puppet.accept();
        server.send(CHUNKED);
        client.read_head().unwrap();
        drop(client);
        assert_eq!(server.0.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_streamed_upload_is_live_in_both_directions_and_is_replayed() {
    let puppet = Puppet::start();
    let abide = Abide::proxy(
        &puppet.upstream.url(),
        &format!("{EAGER}\nroutes: {{name: live, stream: true}}"),
    );
    let mut client = abide.connect();
    client.send(request(
        "POST",
        "/",
        &["Transfer-Encoding: chunked"],
        chunk("one"),
    ));
    let mut first = puppet.accept();
    expect(&mut first, &chunk("one"));
    first.send("HTTP/1.1 429 Later\r\nContent-Length: 0\r\n\r\n");
    let mut server = puppet.accept();
    expect(&mut server, &chunk("one"));
    server.send(CHUNKED);
    assert_eq!(client.read_head().unwrap().attempts(), Some(2));
    for piece in [chunk("two"), chunk("")] {
        client.send(&piece);
        expect(&mut server, &piece);
        server.send(&piece);
        expect(&mut client, &piece);
    }
}

#[test]
fn an_upgrade_is_held_and_retried_and_then_tunnelled() {
    let upstream = Upstream::stopped(|_, earlier| match earlier {
        0 => Reply::new(503, "upgrading"),
        _ => Reply::script(|conn| {
            conn.send(format!("{SWITCHING}hello"));
            let mut writer = conn.stream().try_clone().unwrap();
            std::io::copy(&mut conn.0, &mut writer).unwrap();
            conn.send("bye");
        }),
    });
    let abide = Abide::proxy(&upstream.url(), EAGER);
    let mut client = abide.connect();
    client.send([request("GET", "/api", &UPGRADE, ""), b"early".into()].concat());
    abide.await_waiting(1);
    upstream.up();
    let response = client.read().unwrap();
    assert_eq!((response.status, response.attempts()), (101, Some(2)));
    assert_eq!(
        ["connection", "upgrade", "sec-websocket-accept"]
            .map(|name| response.header(name).unwrap()),
        ["Upgrade", "websocket", "b2s="]
    );
    let seen = &upstream.seen()[1];
    assert_eq!(
        ["connection", "upgrade", "sec-websocket-key"].map(|name| seen.header(name).unwrap()),
        ["Upgrade", "websocket", "a2V5"]
    );
    expect(&mut client, "helloearly");
    client.send("ping");
    expect(&mut client, "ping");
    client.stream().shutdown(Shutdown::Write).unwrap();
    expect(&mut client, "bye");
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_tunnel_is_bounded_by_the_idle_timeout_alone() {
    let puppet = Puppet::start();
    for (keys, survives) in [("deadline: 50ms", true), ("timeouts: {idle: 50ms}", false)] {
        let abide = Abide::proxy_with(&puppet.upstream.url(), keys, "limits: {stall: 1s}");
        let mut client = abide.connect();
        client.send(request("GET", "/", &UPGRADE, ""));
        let mut server = puppet.accept();
        server.send(SWITCHING);
        assert_eq!(client.read().unwrap().status, 101);
        if survives {
            client.send("like half a head");
            thread::sleep(Duration::from_millis(1200));
            server.send("!");
        }
        assert_eq!(client.0.read(&mut [0]).unwrap(), usize::from(survives));
    }
}

#[test]
fn an_upgrade_that_is_declined_leaves_an_ordinary_connection() {
    let upstream = Upstream::start(|_, _| Reply::new(403, "no"));
    let abide = Abide::proxy(&upstream.url(), "");
    let mut client = abide.connect();
    let h2c = [
        "Connection: Upgrade, HTTP2-Settings",
        "Upgrade: h2c",
        "HTTP2-Settings: AAMAAABk",
    ];
    for headers in [&UPGRADE[..], &h2c, &[]] {
        assert_eq!(client.call(request("GET", "/", headers, "")).text(), "no");
    }
    let seen = &upstream.seen()[1];
    assert_eq!(
        (seen.header("upgrade"), seen.header("http2-settings")),
        (None, None)
    );
}

#[test]
fn bytes_without_framing_end_in_a_reset_if_the_upstream_or_abide_dies() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (old, upgrade) = (
        b"GET / HTTP/1.0\r\n\r\n".to_vec(),
        request("GET", "/", &UPGRADE, ""),
    );
    let (chunked, switched) = (
        format!("{CHUNKED}{}", chunk("half")),
        format!("{SWITCHING}half"),
    );
    for (ask, answer, abide_dies) in [
        (&old, &chunked, true),
        (&upgrade, &switched, true),
        (&upgrade, &switched, false),
    ] {
        let abide = Abide::proxy_with(&url, "", "shutdown: {grace: 0s}");
        let mut client = abide.connect();
        client.send(ask);
        let mut server = Conn::tcp(listener.accept().unwrap().0);
        server.read_head().unwrap();
        server.send(answer);
        client.read_head().unwrap();
        expect(&mut client, "half");
        if abide_dies {
            abide.signal(rustix::process::Signal::TERM);
        } else {
            socket2::SockRef::from(&*server.stream())
                .set_linger(Some(Duration::ZERO))
                .unwrap();
            drop(server);
        }
        assert_eq!(
            client.0.read(&mut [0]).map_err(|error| error.kind()),
            Err(std::io::ErrorKind::ConnectionReset)
        );
    }
}
