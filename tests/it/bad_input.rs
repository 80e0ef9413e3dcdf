//! Malformed, stalled and excessive input from either side. None of it disturbs another request.

use std::io::Read;

use crate::bodies::encode;
use crate::harness::http2::Client;
use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, request};
use crate::retries::{EAGER, problem};
use crate::run::Wrapped;

fn ok() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

#[test]
fn a_malformed_or_ambiguous_request_is_a_400_and_ends_its_connection() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    let post = |headers: &str, body: &str| {
        format!("POST /bad HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n{body}")
    };
    let cases = [
        "not HTTP at all\r\n\r\n".into(),
        "GET /bad HTTP/1.1\r\n\r\n".into(),
        "GET /bad path HTTP/1.1\r\nHost: a\r\n\r\n".into(),
        "GET bad HTTP/1.1\r\nHost: a\r\n\r\n".into(),
        "GET /bad HTTP/1.1\r\nHost: a b\r\n\r\n".into(),
        "GET /bad HTTP/1.1\r\nHost: me@a\r\n\r\n".into(),
        "POST /bad HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n".into(),
        post("Host: b", ""),
        post("X-Space : 1", ""),
        post("X-Folded: 1\r\n 2", ""),
        post("X-Nul: \0", ""),
        post("Content-Length: -1", ""),
        post("Content-Length: +2", "hi"),
        post("Content-Length: 1\r\nContent-Length: 2", "hi"),
        post(
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "0\r\n\r\n",
        ),
        post(
            "Transfer-Encoding: chunked\r\ncontent-LENGTH: 5",
            "0\r\n\r\n",
        ),
        post("Transfer-Encoding: gzip", ""),
        post("Transfer-Encoding: ,chunked", "0\r\n\r\n"),
        post("Transfer-Encoding: chunked,", "0\r\n\r\n"),
        post(
            "Transfer-Encoding:\r\nTransfer-Encoding: chunked",
            "0\r\n\r\n",
        ),
        post("Transfer-Encoding: chunked", "2\nhi\r\n0\r\n\r\n"),
        post("Transfer-Encoding: chunked", "2;a\nb\r\nhi\r\n0\r\n\r\n"),
        post("Transfer-Encoding: chunked", "2\r\nhi\n0\r\n\r\n"),
        post("Transfer-Encoding: chunked", "0\r\nX: 1\n\r\n"),
        post("Transfer-Encoding: gzip, chunked", "0\r\n\r\n"),
        post("Transfer-Encoding: chunked", "zz\r\nhi\r\n0\r\n\r\n"),
        post("Transfer-Encoding: chunked", "1\r\nhi\r\n0\r\n\r\n"),
    ];
    let (good, mut bystander) = (request("POST", "/good", &[], "spec"), abide.connect());
    for case in cases {
        for reused in [false, true] {
            let mut client = abide.connect();
            assert!(!reused || client.call(&good).status == 200);
            assert_eq!(client.call(&case).status, 400, "{case:?}");
            assert_eq!(client.0.read(&mut [0]).unwrap(), 0, "{case:?}");
        }
        assert_eq!(bystander.call(&good).status, 200);
    }
    assert_eq!(upstream.count("/good"), upstream.count(""));
}

#[test]
fn an_ambiguous_request_behind_another_never_reaches_the_upstream_with_both_framings() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    for headers in [
        ["Content-Length: 3", "Transfer-Encoding: chunked"],
        ["Transfer-Encoding: chunked", "Content-Length: 3"],
    ] {
        let mut client = abide.connect();
        client.send(
            [
                request("GET", "/", &[], ""),
                request("POST", "/both", &headers, "2\r\nhi\r\n0\r\n\r\n"),
                request("GET", "/behind", &[], ""),
            ]
            .concat(),
        );
        assert_eq!(client.read().unwrap().status, 200);
        // RFC 9112 allows refusing it or going by the chunks, and either way the connection must close.
        assert!([200, 400].contains(&client.read().unwrap().status));
        assert!(client.read().is_err(), "{headers:?}");
    }
    assert!(
        upstream
            .seen()
            .iter()
            .all(|seen| seen.header("content-length").is_none() && seen.target != "/behind")
    );
}

#[test]
fn a_large_head_passes_and_an_oversized_one_is_refused() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    let wide = |length| vec![format!("X-Token: {}", "x".repeat(length))];
    let many = |count| {
        (0..count)
            .map(|index| format!("X-{index}: 1"))
            .collect::<Vec<_>>()
    };
    for (headers, status) in [
        (wide(60_000), 200),
        (many(150), 200),
        (wide(70_000), 431),
        (wide(2 << 20), 431),
        (many(5000), 431),
    ] {
        let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
        assert_eq!(
            abide.call("GET", "/", &headers, "").status,
            status,
            "{} headers",
            headers.len()
        );
    }
    assert!([414, 431].contains(&abide.get(&"/x".repeat(40_000)).status));
    assert_eq!(upstream.count("/"), 2);
}

#[test]
fn a_stalled_head_or_upload_is_timed_out_and_an_idle_connection_is_not() {
    let upstream = ok();
    let abide = Abide::proxy_with(&upstream.url(), "", "limits: {stall: 1s, body: 1KiB}");
    let (good, half) = (request("GET", "/good", &[], ""), b"GET / HTTP/1.1\r\nHo");
    let [
        mut idle,
        silent,
        mut fresh,
        mut reused,
        mut sized,
        mut chunked,
        mut oversized,
    ] = [(); 7].map(|()| abide.connect());
    idle.send(&good);
    reused.send(&good);
    fresh.send(half);
    sized.send(request("PUT", "/", &["Content-Length: 9"], "half"));
    chunked.send(request(
        "PUT",
        "/",
        &["Transfer-Encoding: chunked"],
        "4\r\nhalf\r\n",
    ));
    oversized.send(request("PUT", "/", &["Content-Length: 9999"], "half"));
    let mut stream = Client::connect(abide.address).open("PUT", "/", &[]);
    assert_eq!(
        [idle.read().unwrap().status, reused.read().unwrap().status],
        [200, 200]
    );
    reused.send(half);
    for mut client in [silent, fresh, reused] {
        assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
    }
    for response in [
        sized.read().unwrap(),
        chunked.read().unwrap(),
        oversized.read().unwrap(),
        stream.read(),
    ] {
        assert!(problem(&response, 408, "http_request_error").contains("limits.stall"));
    }
    assert_eq!((idle.call(&good).status, upstream.count("/")), (200, 3));
}

#[test]
fn a_malformed_reply_is_a_502_that_says_so() {
    let oversized = format!("HTTP/1.1 200 OK\r\nX-Wide: {}\r\n\r\n", "x".repeat(1 << 20));
    let replies = [
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 20 OK\r\n\r\n",
        "HTTP/1.1 200 OK\r\nno colon\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: two\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        &oversized,
    ];
    let upstream = Upstream::start(|request, _| Reply::Raw(request.body.clone()));
    let abide = Abide::proxy(&upstream.url(), EAGER);
    for reply in replies {
        for (method, attempts) in [("POST", 1), ("PUT", 2)] {
            let response = abide.call(method, "/", &[], reply);
            assert!(
                problem(&response, 502, "http_protocol_error").contains("malformed"),
                "{reply:.60}"
            );
            assert_eq!(response.attempts(), Some(attempts), "{reply:.60}");
        }
        assert_eq!(abide.post("/", "HTTP/1.1 204 Fine\r\n\r\n").status, 204);
    }
}

#[test]
fn a_sloppy_reply_is_passed_on_with_one_framing_and_spoils_no_other() {
    let upstream = Upstream::start(|request, _| Reply::Raw(request.body.clone()));
    let abide = Abide::proxy(&upstream.url(), EAGER);
    let cookies = "Set-Cookie: a=b\r\n".repeat(2_000);
    let crowded = format!("HTTP/1.1 200 OK\r\n{cookies}Content-Length: 2\r\n\r\nok");
    let replies = [
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 9\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 500 Extra\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200\nX-Space : 1\nX-Folded: 1\n 2\nContent-Length: 2\n\nok",
        "HTTP/1.1  200OK\r\nNot a name: 1\r\nX-Bell: \x07\rb\r\nContent-Length: +2\r\n\r\nok",
        "HTTP/2 200 \r\ncontent-length: 2, 2\r\n\r\nok",
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\nTransfer-Encoding: ,Chunked\n\n1 byte\no\n1\r\nk\r\r\n0\nX : 1\n\n",
        &crowded,
    ];
    let mut client = abide.connect();
    for reply in replies {
        let response = client.call(request("PUT", "/", &[], reply));
        let framings =
            response.all("content-length").len() + response.all("transfer-encoding").len();
        assert_eq!(
            (response.status, response.text().as_str(), framings),
            (200, "ok", 1),
            "{reply:?}"
        );
    }
}

#[test]
fn an_error_is_decoded_no_further_than_inspect_max() {
    let upstream = Upstream::start(|request, _| {
        Reply::with(
            400,
            &[&format!("Content-Encoding: {}", &request.target[1..])],
            &request.body,
        )
    });
    let keys = "retry: {transient_errors: busy, max_attempts: 2, backoff: {initial: 1ms}, inspect: {wait: 1h}}";
    let abide = Abide::proxy(&upstream.url(), keys);
    let padding = vec![b' '; 1 << 20];
    for coding in ["gzip", "deflate", "br", "zstd"] {
        let (early, late) = (
            encode(coding, &[b"busy", &padding[..]].concat()),
            encode(coding, &[&padding[..], b"busy"].concat()),
        );
        for (body, attempts) in [(early, Some(2)), (late, None), (vec![0xff; 100], None)] {
            let response = abide.post(&format!("/{coding}"), &body);
            assert!(
                response.attempts() == attempts && response.body == body,
                "{coding}: {}",
                response.head
            );
        }
    }
    // Frames may follow each other, so this expands to hundreds of gigabytes.
    let bomb = encode("zstd", &encode("zstd", &padding).repeat(300_000));
    let response = abide.post("/zstd,zstd", &bomb);
    assert!(response.status == 400 && response.body == bomb);
}

#[test]
fn an_error_without_end_is_passed_on() {
    let upstream = Upstream::start(|_, _| {
        Reply::script(|conn| {
            conn.send("HTTP/1.1 400 Bad\r\n\r\n");
            _ = std::io::copy(&mut std::io::repeat(b'x'), conn.stream());
        })
    });
    let abide = Abide::proxy(
        &upstream.url(),
        "retry: {transient_errors: busy, inspect: {wait: 1h}}",
    );
    let mut client = abide.begin("GET", "/", "");
    assert_eq!(client.read_head().unwrap().status, 400);
    client.0.read_exact(&mut vec![0; 2 << 20]).unwrap();
}

#[test]
fn a_request_that_has_looped_or_is_a_connect_is_refused() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "");
    assert!(
        problem(
            &abide.call("GET", "/", &["Via: 1.1 abide"; 8], ""),
            508,
            "proxy_loop_detected"
        )
        .contains("loops")
    );
    let connect = abide.call("CONNECT", &upstream.address.to_string(), &[], "");
    assert!(problem(&connect, 405, "http_request_denied").contains("forward_proxy"));
    let allowed = connect.header("allow").expect("a 405 needs Allow");
    assert!(allowed.contains("GET") && !allowed.contains("CONNECT"));
    assert_eq!(upstream.count(""), 0);
}

#[test]
fn a_target_with_unescaped_quotes_is_passed_on_as_it_was_typed() {
    let upstream = ok();
    let abide = Abide::proxy(&format!("{}/base", upstream.url()), "");
    let target = "/a`b?q={\"é\":<1>}&r=%22";
    assert_eq!(abide.get(target).status, 200);
    assert_eq!(upstream.seen()[0].target, format!("/base{target}"));
}

#[test]
fn under_run_an_odd_request_is_the_upstreams_to_judge() {
    let upstream = Upstream::start(|request, _| Reply::new(200, &request.body));
    let run = Wrapped::start(&Sandbox::new(), &[]);
    let (url, wide) = (upstream.url(), format!("X-Wide: {}", "x".repeat(100_000)));
    for header in [&*wide, "Content-Length: 1", "Host: b", "Max-Forwards: 0"] {
        let headers = [header, "Transfer-Encoding: chunked"];
        let odd = request(
            "OPTIONS",
            &format!("{url}/"),
            &headers,
            "2\r\nhi\r\n0\r\n\r\n",
        );
        let response = Conn::open(run.address("HTTP_PROXY")).call(odd);
        assert_eq!(response.text(), "hi", "{header:.20}");
    }
}

#[test]
fn under_run_trailers_keep_their_case_and_a_417_does_not_announce_a_close() {
    let trailed =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nx-a: 1\r\nX-B: 2\r\n\r\n";
    let refusal = "HTTP/1.1 417 Expectation Failed\r\nContent-Length: 0\r\n\r\n";
    let run = Wrapped::start(&Sandbox::new(), &[]);
    for (headers, reply) in [
        (&[][..], trailed),
        (&["Expect: 100-continue", "Content-Length: 9"], refusal),
    ] {
        let upstream = Upstream::raw(move |mut conn| {
            if conn.read_head().is_ok() {
                conn.send(reply);
                _ = conn.0.read(&mut [0]);
            }
        });
        let mut client = Conn::open(run.address("HTTP_PROXY"));
        client.send(request("PUT", &format!("{}/", upstream.url()), headers, ""));
        let mut received = vec![0; reply.len()];
        client.0.read_exact(&mut received).unwrap();
        assert_eq!(String::from_utf8_lossy(&received), reply);
    }
}

#[test]
fn under_run_an_unsized_answer_ends_although_the_upload_never_began() {
    let upstream = Upstream::raw(|mut conn| {
        if conn.read_head().is_ok() {
            conn.send("HTTP/1.1 200 OK\r\n\r\nenough");
        }
    });
    let run = Wrapped::start(&Sandbox::new(), &[]);
    let headers = ["Expect: 100-continue", "Content-Length: 9"];
    let put = request("PUT", &format!("{}/", upstream.url()), &headers, "");
    let response = Conn::open(run.address("HTTP_PROXY")).call(put);
    assert_eq!(response.text(), "enough");
}

#[test]
fn a_trace_that_may_go_no_further_is_told_what_is_allowed() {
    let upstream = ok();
    let response = Abide::proxy(&upstream.url(), "").call("TRACE", "/", &["Max-Forwards: 0"], "");
    let allowed = response.header("allow").expect("a 405 needs Allow");
    assert!(response.status == 405 && allowed.contains("GET") && !allowed.contains("TRACE"));
    assert_eq!(upstream.count(""), 0);
}

#[test]
fn running_out_of_descriptors_only_slows_accepting() {
    let (upstream, sandbox) = (ok(), Sandbox::new());
    sandbox.configure_api(
        &upstream.url(),
        "deadline: 1h\nretry: {backoff: {initial: 5ms, max: 50ms}}",
        "",
    );
    let abide = sandbox.serve_after("ulimit -n 64");
    abide.ask_admin("POST", "/upstreams/api/pause");
    let clients: Vec<_> = (0..100).map(|_| abide.begin("POST", "/", "spec")).collect();
    abide.await_log("file descriptors");
    assert_eq!(
        abide.ask_admin("POST", "/upstreams/api/resume").status / 100,
        2
    );
    for mut client in clients {
        assert_eq!(client.read().unwrap().text(), "ok");
    }
    assert_eq!(upstream.count("/"), 100);
}

#[test]
fn the_files_of_held_writes_leave_enough_descriptors_to_deliver_them() {
    let (upstream, sandbox) = (ok(), Sandbox::new());
    sandbox.configure_api(
        &upstream.url(),
        "deadline: 1h\nroutes: {outlive_client: true}",
        "limits: {body_memory: 1KiB}",
    );
    let abide = sandbox.serve_after("ulimit -n 96");
    abide.ask_admin("POST", "/upstreams/api/pause");
    let clients: Vec<_> = (0..40)
        .map(|n| abide.begin("POST", &format!("/{n}"), "x".repeat(2000)))
        .collect();
    abide.await_log("file descriptors");
    assert_eq!(abide.ask_admin("POST", "/upstreams/api/resume").status, 200);
    let statuses: Vec<u16> = clients
        .into_iter()
        .map(|mut client| client.read().unwrap().status)
        .collect();
    let delivered = statuses.iter().filter(|status| **status == 200).count();
    assert!(
        delivered > 0 && statuses.iter().all(|status| [200, 503].contains(status)),
        "{statuses:?}"
    );
    assert_eq!(upstream.count("/"), delivered);
}
