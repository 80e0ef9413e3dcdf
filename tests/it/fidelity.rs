//! What is sent is what arrives, in both directions.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::harness::{Abide, Reply, Upstream, request};
use crate::retries::{EAGER, failing_once};

fn ok() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

fn replying(raw: &'static str) -> Upstream {
    Upstream::start(move |_, _| Reply::Raw(raw.into()))
}

#[test]
fn targets_and_methods_pass_unchanged() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    let cases = [
        ("GET", "/vhosts/%2F/x"),
        ("GET", "/a//b"),
        ("GET", "//a"),
        ("GET", "/a/../b/./c"),
        ("GET", "/%2f%7e%zz%"),
        ("GET", "/a?"),
        ("GET", "/a;v=1?b=1&b=2&c&d=%20+?/"),
        ("GET", "/a|b/{c}/[d]?q={e}|[f]^`"),
        ("GET", "/caf\u{e9}?q=\u{e9}"),
        ("OPTIONS", "*"),
        ("PROPFIND", "/"),
        ("UNLOCK", "/state"),
        ("lower-case", "/"),
    ];
    for (method, target) in cases {
        assert_eq!(abide.call(method, target, &[], "").status, 200, "{target}");
        let seen = upstream.seen().pop().unwrap();
        assert_eq!(
            (seen.method.as_str(), seen.target.as_str()),
            (method, target)
        );
    }
}

#[test]
fn the_base_path_goes_before_the_target() {
    let upstream = ok();
    for (base, prefix) in [("", ""), ("/", ""), ("/api", "/api"), ("/api/", "/api")] {
        let abide = Abide::proxy(&format!("{}{base}", upstream.url()), "");
        let cases = [
            ("/", "/"),
            ("/x/", "/x/"),
            ("/?q=1", "/?q=1"),
            ("http://localhost/x?q", "/x?q"),
            ("http://localhost?q", "/?q"),
        ];
        for (target, sent) in cases {
            abide.get(target);
            assert_eq!(
                upstream.seen().pop().unwrap().target,
                format!("{prefix}{sent}")
            );
        }
    }
}

#[test]
fn a_request_head_keeps_its_spelling_and_order_and_gains_only_via() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    let first = "zeta: 1\r\nX-AMZ-Date: 2\r\nx-Twice: a\r\nX-twice: b\r\n";
    let rest = "Cookie: a=1; b=2\r\nX-Name: caf\u{e9}\r\ncontent-length: 2\r\nalpha: 3\r\n";
    let hop = "Connection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Connection: keep-alive\r\n\
               Proxy-Authorization: Basic eA==\r\nTE: gzip\r\nUpgrade: websocket\r\n";
    abide.connect().call(format!(
        "POST / HTTP/1.1\r\nhost: localhost\r\n{first}{hop}{rest}\r\nhi"
    ));
    let expected = format!(
        "POST / HTTP/1.1\r\nhost: {}\r\n{first}{rest}Via: 1.1 abide\r\n\r\n",
        upstream.address
    );
    assert_eq!(upstream.seen()[0].head, expected);
}

#[test]
fn a_response_head_keeps_its_spelling_and_order() {
    let first = "HTTP/1.1 299 Quite Fine\r\ndate: Sun, 06 Nov 1994 08:49:37 GMT\r\nzeta: 1\r\n";
    let rest = "ETag: \"x\"\r\nset-cookie: a=1\r\nSet-Cookie: b=2\r\nX-Name: caf\u{e9}\r\nalpha: 3\r\ncontent-length: 2\r\n\r\n";
    for hop in [
        "",
        "Connection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n",
    ] {
        let upstream =
            Upstream::start(move |_, _| Reply::Raw(format!("{first}{hop}{rest}hi").into()));
        assert_eq!(
            Abide::proxy(&upstream.url(), "").get("/").head,
            format!("{first}{rest}")
        );
    }
}

#[test]
fn via_is_added_to_and_max_forwards_counts_down() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    abide.call("OPTIONS", "/", &["Via: 1.1 edge", "Max-Forwards: 1"], "");
    assert_eq!(
        abide.call("OPTIONS", "/", &["Max-Forwards: 0"], "").status,
        200
    );
    let [seen] = &upstream.seen()[..] else {
        panic!("{:?}", upstream.seen())
    };
    assert_eq!(
        (seen.all("via"), seen.header("max-forwards")),
        (vec!["1.1 edge", "1.1 abide"], Some("0"))
    );
}

#[test]
fn only_the_last_attempt_sets_cookies() {
    let upstream = Upstream::start(|_, earlier| match earlier {
        0 => Reply::with(503, &["Set-Cookie: stale=1"], ""),
        _ => Reply::with(
            200,
            &["Set-Cookie: b=2, c", "X-Between: 1", "Set-Cookie: a=1"],
            "",
        ),
    });
    assert_eq!(
        Abide::proxy(&upstream.url(), EAGER)
            .get("/")
            .all("set-cookie"),
        ["b=2, c", "a=1"]
    );
}

#[test]
fn responses_without_a_body_share_one_connection_on_each_side() {
    let connections = AtomicUsize::new(0);
    let upstream = Upstream::raw(move |mut conn| {
        let number = connections.fetch_add(1, Relaxed);
        while let Ok(request) = conn.read() {
            let framing = request.header("x-framing").unwrap().replace('=', ": ");
            conn.send(format!(
                "HTTP/1.1 {} Test\r\nX-Connection: {number}\r\n{framing}\r\n\r\n",
                &request.target[1..]
            ));
        }
    });
    let abide = Abide::proxy(
        &upstream.url(),
        "retry: {transient_errors: busy, inspect: {wait: 1h}}",
    );
    let mut client = abide.connect();
    let cases = [
        ("HEAD", 200, "Content-Length=1234", Some("1234")),
        ("HEAD", 404, "Content-Length=1234", Some("1234")),
        ("HEAD", 200, "Transfer-Encoding=chunked", None),
        ("GET", 204, "X-None=1", None),
        ("GET", 304, "X-None=1", None),
        ("GET", 200, "Content-Length=0", Some("0")),
    ];
    for (method, status, framing, length) in cases {
        let response = client.call(request(
            method,
            &format!("/{status}"),
            &[&format!("X-Framing: {framing}")],
            "",
        ));
        let got = (
            response.status,
            response.header("content-length"),
            response.header("x-connection"),
        );
        assert_eq!(got, (status, length, Some("0")), "{method} {framing}");
    }
}

#[test]
fn a_request_keeps_its_framing() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    let cases: [(&str, &[&str], &str, &str); 7] = [
        ("GET", &[], "", ""),
        ("POST", &[], "", ""),
        ("POST", &["Content-Length: 0"], "", ""),
        ("GET", &["Content-Length: 2"], "hi", "hi"),
        (
            "GET",
            &["Transfer-Encoding: chunked"],
            "2\r\nhi\r\n0\r\n\r\n",
            "hi",
        ),
        (
            "POST",
            &["Transfer-Encoding: chunked"],
            "1;ext=1\r\nh\r\n1\r\ni\r\n0\r\n\r\n",
            "hi",
        ),
        ("PUT", &["Transfer-Encoding: chunked"], "0\r\n\r\n", ""),
    ];
    for (method, headers, wire, body) in cases {
        assert_eq!(abide.call(method, "/", headers, wire).status, 200);
        let seen = upstream.seen().pop().unwrap();
        let framing: Vec<&str> = seen
            .head
            .lines()
            .filter(|line| line.starts_with(['C', 'T']))
            .collect();
        assert_eq!(
            (&framing[..], seen.text().as_str()),
            (headers, body),
            "{method} {wire:?}"
        );
    }
}

#[test]
fn expect_gets_one_100_even_while_the_upstream_is_down() {
    let upstream = Upstream::stopped(|_, _| {
        Reply::Raw("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 Done\r\n\r\n".into())
    });
    let abide = Abide::proxy(&upstream.url(), EAGER);
    let mut client = abide.connect();
    assert_eq!(
        client
            .call(request(
                "PUT",
                "/",
                &["Expect: 100-continue", "Content-Length: 2"],
                ""
            ))
            .status,
        100
    );
    upstream.up();
    assert_eq!(client.call("hi").status, 204);
    let seen = &upstream.seen()[0];
    assert_eq!((seen.header("expect"), seen.text().as_str()), (None, "hi"));
}

#[test]
fn other_interim_responses_never_reach_the_client() {
    let upstream = replying(
        "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 Done\r\n\r\n",
    );
    let response = Abide::proxy(&upstream.url(), "").get("/");
    assert_eq!((response.status, response.header("link")), (204, None));
}

#[test]
fn trailers_pass_both_ways_and_are_replayed() {
    let upstream = Upstream::start(|_, earlier| {
        match earlier % 2 {
        0 => Reply::new(503, ""),
        _ => Reply::Raw(
            "HTTP/1.1 200 OK\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 9\r\n\r\n"
                .into(),
        ),
    }
    });
    let abide = Abide::proxy(&upstream.url(), EAGER);
    let sum = |trailers: &[(String, String)]| {
        trailers
            .iter()
            .map(|(name, value)| format!("{}={value}", name.to_lowercase()))
            .collect::<Vec<_>>()
    };
    for announcement in ["Trailer: X-Sum", "X-Unannounced: 1"] {
        let headers = ["TE: trailers", "Transfer-Encoding: chunked", announcement];
        assert_eq!(
            sum(&abide
                .call("PUT", "/", &headers, "2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n")
                .trailers),
            ["x-sum=9"]
        );
    }
    assert_eq!(
        upstream
            .seen()
            .iter()
            .flat_map(|seen| sum(&seen.trailers))
            .collect::<Vec<_>>(),
        ["x-sum=7"; 4]
    );
}

#[test]
fn an_http_1_0_client_gets_a_body_that_ends_with_the_connection() {
    let upstream =
        replying("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n");
    let response = Abide::proxy(&upstream.url(), "")
        .connect()
        .call("GET / HTTP/1.0\r\n\r\n");
    assert_eq!(
        (
            response.text().as_str(),
            response.header("transfer-encoding")
        ),
        ("ok", None)
    );
    assert_eq!(
        upstream.seen()[0].head,
        format!(
            "GET / HTTP/1.1\r\nVia: 1.0 abide\r\nHost: {}\r\n\r\n",
            upstream.address
        )
    );
}

#[test]
fn an_upstream_that_closes_does_not_close_the_client() {
    for reply in [
        "HTTP/1.0 200 OK\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok",
    ] {
        let upstream = Upstream::start(move |_, _| Reply::script(move |conn| conn.send(reply)));
        let abide = Abide::proxy(&upstream.url(), "");
        let mut client = abide.connect();
        for _ in 0..20 {
            assert_eq!(client.call(request("POST", "/", &[], "spec")).text(), "ok");
        }
    }
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let upstream =
        failing_once(|request| Reply::new(if request.target == "/1" { 503 } else { 201 }, ""));
    let abide = Abide::proxy(&upstream.url(), EAGER);
    let mut client = abide.connect();
    client.send(
        [
            request("PUT", "/1", &[], "a"),
            request("GET", "/2", &["Connection: close"], ""),
        ]
        .concat(),
    );
    assert_eq!(
        [client.read().unwrap().status, client.read().unwrap().status],
        [200, 201]
    );
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn an_answer_that_comes_during_the_upload_reaches_the_client() {
    let upstream = Upstream::raw(|mut conn| {
        conn.read_head().unwrap();
        conn.send("HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 3\r\n\r\nbig");
    });
    let upload = request("PUT", "/", &[], vec![0; 30 << 20]);
    for (keys, top) in [
        ("", ""),
        ("routes: {name: live, stream: true}", ""),
        ("", "limits: {body: 1MiB}"),
    ] {
        let abide = Abide::proxy_with(&upstream.url(), keys, top);
        for _ in 0..4 {
            let mut client = abide.connect();
            let mut writer = client.stream().try_clone().unwrap();
            let response = thread::scope(|scope| {
                scope.spawn(|| writer.write_all(&upload));
                client.read().unwrap()
            });
            assert_eq!(
                (
                    response.status,
                    response.text().as_str(),
                    response.attempts()
                ),
                (413, "big", None),
                "{keys}{top}"
            );
        }
    }
}

#[test]
fn a_large_trailer_passes_and_one_that_belongs_in_a_head_does_not() {
    let upstream = Upstream::start(|_, _| {
        let trailers = format!("Content-Length: 5\r\nX-Large: {}", "x".repeat(20_000));
        Reply::Raw(
            format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n{trailers}\r\n\r\n")
                .into(),
        )
    });
    let abide = Abide::proxy(&upstream.url(), "");
    let headers = ["TE: trailers", "Transfer-Encoding: chunked"];
    let response = abide.call("PUT", "/", &headers, "0\r\nHost: other\r\n\r\n");
    assert_eq!(
        response.trailers,
        [("X-Large".to_owned(), "x".repeat(20_000))]
    );
    assert_eq!(upstream.seen()[0].trailers, []);
}

#[test]
fn a_reason_phrase_that_is_not_ascii_passes_and_can_be_matched() {
    let upstream = replying("HTTP/1.1 400 Requ\u{ea}te incorrecte\r\nContent-Length: 0\r\n\r\n");
    let keys = "retry: {max_attempts: 2, rules: {response: {reason: incorrecte}}}";
    let response = Abide::proxy(&upstream.url(), keys).get("/");
    assert!(
        response
            .head
            .starts_with("HTTP/1.1 400 Requ\u{ea}te incorrecte\r\n")
    );
    assert_eq!(response.attempts(), Some(2));
}
