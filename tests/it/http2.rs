//! HTTP/2 on either side, translation to and from HTTP/1.1, and gRPC.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use h2::Reason;

use crate::grpc::GRPC;
use crate::harness::http2::{Client, Server, fields, wait};
use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Abide, Reply, Upstream, eventually, request};
use crate::retries::{EAGER, problem};

fn proxy(server: &Server) -> Abide {
    Abide::proxy(&server.url(), &format!("{EAGER}\nprotocol: http2"))
}

fn pair(name: &str, value: &str) -> (String, String) {
    (name.into(), value.into())
}

#[test]
fn an_http2_client_reaches_an_http1_upstream() {
    let upstream = Upstream::start(|_, earlier| {
        match earlier {
        0 => Reply::new(429, ""),
        _ => Reply::Raw("HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 9\r\n\r\n".into()),
    }
    });
    let abide = Abide::proxy(&upstream.url(), EAGER);
    let mut call = Client::connect(abide.address).open(
        "POST",
        "/a//b?q",
        &["cookie: a=1", "cookie: b=2", "content-length: 2"],
    );
    call.upload.send_data("hi".into(), false).unwrap();
    call.upload.send_trailers(fields(&["x-sum: 7"])).unwrap();
    let response = call.read();
    assert_eq!(
        (
            response.text().as_str(),
            response.attempts(),
            &response.trailers[..]
        ),
        ("ok", Some(2), &[pair("x-sum", "9")][..])
    );
    let seen = upstream.seen();
    assert_eq!(seen[0], seen[1]);
    assert_eq!(
        (
            seen[0].target.as_str(),
            seen[0].text().as_str(),
            seen[0].trailers.len()
        ),
        ("/a//b?q", "hi", 1)
    );
    assert_eq!(
        (seen[0].all("cookie"), seen[0].header("via")),
        (vec!["a=1; b=2"], Some("2 abide"))
    );
    assert_eq!(seen[0].all("host"), [upstream.address.to_string()]);
}

#[test]
fn an_http1_client_reaches_an_http2_upstream() {
    let server = Server::start();
    let abide = proxy(&server);
    let mut client = abide.connect();
    let headers = [
        "Connection: keep-alive",
        "TE: trailers",
        "Transfer-Encoding: chunked",
    ];
    client.send(request(
        "POST",
        "/a//b?q",
        &headers,
        "2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n",
    ));
    let first = server.next().answer(429, "later");
    let mut served = server.next();
    assert_eq!(served.request.finish().unwrap(), first);
    assert_eq!(
        (first.target.clone(), first.text(), first.header("host")),
        (server.url() + "/a//b?q", "hi".into(), None)
    );
    assert_eq!(first.trailers, [pair("x-sum", "7")]);
    let mut body = served.head(200, &["trailer: x-sum", "content-length: 2"], false);
    body.send_data("ok".into(), false).unwrap();
    body.send_trailers(fields(&["x-sum: 9"])).unwrap();
    let response = client.read().unwrap();
    assert!(response.head.starts_with("HTTP/1.1 200 OK\r\n"));
    assert_eq!(
        (response.text().as_str(), &response.trailers[..]),
        ("ok", &[pair("X-Sum", "9")][..])
    );
}

#[test]
fn head_keeps_its_length_and_has_no_body() {
    let upstream = Upstream::start(|request, _| match request.target.as_str() {
        "/" => Reply::Raw("HTTP/1.1 200 OK\r\nContent-Length: 1234\r\n\r\n".into()),
        _ => Reply::close(),
    });
    let abide = Abide::proxy(&upstream.url(), "retry: {max_attempts: 1}");
    let client = Client::connect(abide.address);
    let (found, failed) = (
        client.call("HEAD", "/", &[], ""),
        client.call("HEAD", "/close", &[], ""),
    );
    assert_eq!(
        (found.header("content-length"), found.body.len()),
        (Some("1234"), 0)
    );
    assert_eq!((failed.status, failed.body.len()), (502, 0));
}

#[test]
fn alpn_picks_the_version_unless_the_protocol_is_set() {
    let (ca, server, old) = (
        Ca::new(),
        Server::start(),
        Upstream::start(|_, _| Reply::new(200, "one")),
    );
    let identity = ca.issue(&["localhost"]);
    let mut config = identity.server();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let front = TlsFront::start(config.clone(), server.listener.address);
    let abide = Abide::proxy(&front.url(), "tls: {insecure: true}");
    let mut client = abide.begin("GET", "/", "");
    assert_eq!(server.next().answer(200, "two").target, front.url() + "/");
    assert_eq!(client.read().unwrap().text(), "two");

    let front = TlsFront::start(config, old.address);
    assert_eq!(
        Abide::proxy(&front.url(), "tls: {insecure: true}\nprotocol: http1")
            .get("/")
            .text(),
        "one"
    );
    let upgrade = ["Connection: Upgrade", "Upgrade: websocket"];
    assert_eq!(
        Abide::proxy(&front.url(), "tls: {insecure: true}")
            .call("GET", "/", &upgrade, "")
            .text(),
        "one"
    );
}

#[test]
fn a_grpc_stream_passes_the_gate_and_is_live_both_ways() {
    let server = Server::start();
    let abide = Abide::proxy(&server.url(), EAGER);
    abide.ask_admin("POST", "/upstreams/api/pause");
    let mut call = Client::connect(abide.address).open("POST", "/Echo/Chat", &GRPC);
    abide.await_waiting(1);
    abide.ask_admin("POST", "/upstreams/api/resume");
    let mut served = server.next();
    assert_eq!(served.request.head.header("te"), Some("trailers"));
    let mut body = served.head(200, &GRPC[..1], false);
    let mut response = call.response().unwrap();
    for message in ["one", "two"] {
        call.upload.send_data(message.into(), false).unwrap();
        body.send_data(served.request.chunk().unwrap().unwrap(), false)
            .unwrap();
        assert_eq!(response.chunk().unwrap().unwrap(), message);
    }
    body.send_trailers(fields(&["grpc-status: 5", "x-detail-bin: AAE"]))
        .unwrap();
    assert_eq!(
        response.finish().unwrap().trailers,
        [pair("grpc-status", "5"), pair("x-detail-bin", "AAE")]
    );
}

#[test]
fn a_refused_stream_is_resent_with_the_body_so_far() {
    let server = Server::start();
    let abide = proxy(&server);
    let mut call = Client::connect(abide.address).open("POST", "/Echo/Chat", &GRPC);
    call.upload.send_data("one".into(), false).unwrap();
    let mut refused = server.next();
    assert_eq!(refused.request.chunk().unwrap().unwrap(), "one");
    refused.respond.send_reset(Reason::REFUSED_STREAM);
    let served = server.next();
    call.upload.send_data("two".into(), true).unwrap();
    assert_eq!(served.answer(200, "ok").text(), "onetwo");
    assert_eq!(call.read().attempts(), Some(2));
    assert_eq!(
        abide.metric("abide_retries_total", &[r#"rule="not_sent""#]),
        1.0
    );
}

#[test]
fn a_stream_too_long_to_keep_is_not_resent() {
    let server = Server::start();
    let abide = Abide::proxy_with(&server.url(), EAGER, "limits: {body_memory: 1KiB}");
    let mut call =
        Client::connect(abide.address).begin("POST", "/Echo/Chat", &GRPC, &"x".repeat(2000));
    assert_eq!(server.next().answer(429, "later").body.len(), 2000);
    let response = call.read();
    assert_eq!(
        (response.text().as_str(), response.gave_up()),
        ("later", Some("body_too_large"))
    );
}

#[test]
fn any_other_reset_may_have_run() {
    let server = Server::start();
    let abide = proxy(&server);
    for reason in [Reason::INTERNAL_ERROR, Reason::CANCEL, Reason::NO_ERROR] {
        let mut client = abide.begin("POST", "/", "spec");
        server.next().respond.send_reset(reason);
        assert!(
            problem(&client.read().unwrap(), 502, "connection_terminated").contains("may have run")
        );
    }
}

#[test]
fn goaway_tells_whether_a_post_may_be_resent() {
    const HEADERS: u8 = 1;
    let frame = |kind, flags, stream, payload: &[u8]| {
        [
            &[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream],
            payload,
        ]
        .concat()
    };
    for (last_stream, status, connections_used) in [(0, 200, 2), (1, 502, 1)] {
        let connections = std::sync::Arc::new(AtomicUsize::new(0));
        let count = connections.clone();
        let upstream = Upstream::raw(move |mut conn| {
            let first = count.fetch_add(1, Relaxed) == 0;
            conn.0.read_exact(&mut [0; 24]).unwrap();
            conn.send(frame(4, 0, 0, &[]));
            let mut head = [0; 9];
            while head[3] != HEADERS {
                conn.0.read_exact(&mut head).unwrap();
                conn.0
                    .read_exact(&mut vec![
                        0;
                        usize::from(head[1]) << 8 | usize::from(head[2])
                    ])
                    .unwrap();
            }
            let (goaway, ok) = (
                frame(7, 0, 0, &[0, 0, 0, last_stream, 0, 0, 0, 0]),
                frame(HEADERS, 5, 1, &[0x88]),
            );
            _ = conn.stream().write_all(if first { &goaway } else { &ok });
            if first {
                _ = conn.stream().shutdown(std::net::Shutdown::Write);
            }
            _ = conn.0.read_to_end(&mut Vec::new());
        });
        let response =
            Abide::proxy(&upstream.url(), &format!("{EAGER}\nprotocol: http2")).post("/", "spec");
        assert_eq!(
            (response.status, connections.load(Relaxed)),
            (status, connections_used)
        );
    }
}

#[test]
fn requests_share_a_connection() {
    let server = Server::start();
    let abide = proxy(&server);
    let open: Vec<_> = (0..5)
        .map(|_| (abide.begin("GET", "/", ""), server.next()))
        .collect();
    assert!(open.iter().all(|(_, served)| served.connection == 0));
}

#[test]
fn a_long_stream_beyond_the_upstreams_limit_gets_another_connection() {
    for limit in [3, 1] {
        let server = Server::with_stream_limit(limit);
        let (abide, mut open) = (proxy(&server), Vec::new());
        for index in 0..7 {
            eprintln!("limit {limit}, stream {index}");
            let mut client = abide.begin("POST", "/watch", "spec");
            let mut served = server.next();
            let body = served.head(200, &[], false);
            assert_eq!(
                (client.read_head().unwrap().status, served.connection),
                (200, index / limit as usize)
            );
            open.push((client, served, body));
        }
    }
}

#[test]
fn a_burst_of_long_streams_beyond_the_upstreams_limit_all_get_through() {
    let server = Server::with_stream_limit(3);
    let abide = proxy(&server);
    let (client, count) = (Client::connect(abide.address), 12);
    // The first opens the connection that the others find in the pool.
    let mut first = client.begin("POST", "/", &[], "spec");
    server.next().answer(200, "ok");
    first.read();
    let mut calls: Vec<_> = (0..count)
        .map(|_| client.begin("POST", "/watch", &[], "spec"))
        .collect();
    let _open: Vec<_> = (0..count)
        .map(|_| server.next())
        .map(|mut served| (served.head(200, &[], false), served))
        .collect();
    assert!(
        calls
            .iter_mut()
            .all(|call| call.response().unwrap().head.status == 200)
    );
}

#[test]
fn a_post_without_a_body_has_a_length_for_an_http1_upstream() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let abide = Abide::proxy(&upstream.url(), "preserve_host: true");
    Client::connect(abide.address).call("POST", "/", &["host: localhost"], "");
    let seen = &upstream.seen()[0];
    assert_eq!(
        (seen.header("content-length"), seen.all("host")),
        (Some("0"), vec!["localhost"])
    );
}

#[test]
fn a_response_that_is_reset_never_ends_cleanly() {
    let server = Server::start();
    let abide = proxy(&server);
    for reason in [Reason::INTERNAL_ERROR, Reason::CANCEL, Reason::NO_ERROR] {
        let mut old = abide.begin("GET", "/", "");
        let mut body = server.next().head(200, &[], false);
        let mut head = old.read_head().unwrap();
        body.send_reset(reason);
        assert!(old.read_body(&mut head).is_err(), "{reason:?}");

        let mut call = Client::connect(abide.address).begin("GET", "/", &[], "");
        let mut body = server.next().head(200, &[], false);
        let mut response = call.response().unwrap();
        body.send_reset(reason);
        assert!(response.finish().is_err(), "{reason:?}");
    }
}

#[test]
fn an_upload_that_is_reset_never_ends_cleanly() {
    let server = Server::start();
    let abide = proxy(&server);
    let client = Client::connect(abide.address);
    for reason in [Reason::CANCEL, Reason::NO_ERROR] {
        let mut call = client.open("POST", "/Store/Put", &GRPC);
        call.upload.send_data("half".into(), false).unwrap();
        let mut served = server.next();
        let _body = served.head(200, &[], false);
        let _response = call.response().unwrap();
        call.upload.send_reset(reason);
        assert!(served.request.finish().is_err(), "{reason:?}");

        let mut call = client.open("POST", "/buffered", &[]);
        call.upload.send_data("half".into(), false).unwrap();
        eventually("the start is buffered", || {
            abide.metric("abide_buffered_bytes", &[]) == 4.0
        });
        call.upload.send_reset(reason);
        eventually("it is dropped", || {
            abide.metric("abide_buffered_bytes", &[]) == 0.0
        });
    }
    let _after = client.begin("GET", "/after", &[], "");
    assert!(server.next().request.head.target.ends_with("/after"));
}

#[test]
fn a_stream_that_is_cancelled_or_waiting_disturbs_no_other() {
    let server = Server::start();
    let abide = Abide::proxy(
        &server.url(),
        "deadline: 2h\nprotocol: http2\nretry: {backoff: {initial: 1h, max: 1h}}",
    );
    let client = Client::connect(abide.address);
    let mut waiting = client.begin("GET", "/waiting", &[], "");
    server.next().answer(503, "");
    abide.await_waiting(1);
    let (mut cancelled, mut abandoned) =
        (client.begin("GET", "/cancelled", &[], ""), server.next());
    let (mut kept, served) = (client.begin("GET", "/kept", &[], ""), server.next());
    cancelled.upload.send_reset(Reason::CANCEL);
    assert_eq!(
        wait(std::future::poll_fn(|cx| abandoned.respond.poll_reset(cx))).unwrap(),
        Reason::CANCEL
    );
    waiting.upload.send_reset(Reason::CANCEL);
    abide.await_waiting(0);
    served.answer(200, "ok");
    assert_eq!(kept.read().text(), "ok");
}

#[test]
fn a_client_that_stops_reading_holds_up_no_other() {
    let server = Server::start();
    let abide = proxy(&server);
    let _stuck = abide.begin("GET", "/", "");
    let mut body = server.next().head(200, &[], false);
    body.send_data(vec![0; 32 << 20].into(), true).unwrap();
    let (mut client, text) = (abide.begin("GET", "/", ""), "x".repeat(4 << 20));
    server.next().answer(200, &text);
    assert!(client.read().unwrap().text() == text);
}

#[test]
fn an_upstream_that_does_not_speak_http2_is_a_502() {
    let upstream = Upstream::raw(|mut conn| {
        conn.send("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
        _ = conn.0.read_to_end(&mut Vec::new());
    });
    let response = Abide::proxy(&upstream.url(), &format!("{EAGER}\nprotocol: http2")).get("/");
    assert!(problem(&response, 502, "http_protocol_error").contains("HTTP/2"));
}

#[test]
fn a_server_that_requires_http1_is_spoken_to_in_it_or_else_the_setting_is_named() {
    let (server, old) = (
        Server::start(),
        Upstream::start(|request, _| Reply::new(200, &request.body)),
    );
    let strict = proxy(&server);
    let mut client = strict.begin("POST", "/", "spec");
    server.next().respond.send_reset(Reason::HTTP_1_1_REQUIRED);
    assert!(
        client
            .read()
            .unwrap()
            .text()
            .contains("set `protocol: http1`")
    );

    let mut config = Ca::new().issue(&["localhost"]).server();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let front = TlsFront::by_protocol(config, old.address, server.listener.address);
    let abide = Abide::proxy(&front.url(), &format!("{EAGER}\ntls: {{insecure: true}}"));
    let mut client = abide.begin("POST", "/", "spec");
    server.next().respond.send_reset(Reason::HTTP_1_1_REQUIRED);
    assert_eq!(client.read().unwrap().text(), "spec");
    assert_eq!(abide.post("/", "next").attempts(), None);
}

#[test]
fn a_repeated_or_needless_content_length_reaches_either_kind_of_client() {
    for (head, body) in [
        ("200 OK\r\nContent-Length: 2, 2", "ok"),
        ("200 OK\r\nContent-Length: 2\r\nContent-Length: 2", "ok"),
        ("204 Done\r\nContent-Length: 2", ""),
    ] {
        let upstream = Upstream::start(move |_, _| {
            Reply::Raw(format!("HTTP/1.1 {head}\r\n\r\n{body}").into())
        });
        let abide = Abide::proxy(&upstream.url(), "");
        for response in [
            abide.post("/", "spec"),
            Client::connect(abide.address).call("POST", "/", &[], "spec"),
        ] {
            let lengths = if body.is_empty() { vec![] } else { vec!["2"] };
            assert_eq!(
                (&*response.text(), response.all("content-length")),
                (body, lengths),
                "{head}"
            );
        }
    }
}
