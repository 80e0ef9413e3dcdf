//! Who is lent the credentials that abide adds.

use std::net::SocketAddr;
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use base64::prelude::*;

use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, request};
use crate::run::Wrapped;

const TOKEN: &str = "request_headers: {set: {Authorization: Bearer lent}}";

fn accepting() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, ""))
}

/// A connection that `nobody` has made. Only root on Linux can have one made.
fn as_stranger(address: SocketAddr) -> Option<Conn> {
    #[cfg(target_os = "linux")]
    return thread::spawn(move || {
        let nobody = rustix::process::Uid::from_raw(65_534);
        rustix::process::geteuid().is_root().then_some(())?;
        rustix::thread::set_thread_uid(nobody).ok()?;
        Some(Conn::open(address))
    })
    .join()
    .unwrap();
    #[cfg(not(target_os = "linux"))]
    None
}

/// `None` if the connection ends without a response.
fn status(mut conn: Conn, request: Vec<u8>) -> Option<u16> {
    conn.send(request);
    conn.read_head().ok().map(|response| response.status)
}

#[test]
fn under_run_a_listener_lends_to_the_user_alone() {
    let upstream = accepting();
    let sandbox = Sandbox::new();
    let socket = UnixListener::bind(sandbox.path("app.sock")).unwrap();
    thread::spawn(move || {
        for stream in socket.incoming() {
            let mut conn = Conn(std::io::BufReader::new(stream.unwrap()));
            while conn.read().is_ok() {
                conn.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
        }
    });
    let (url, address) = (upstream.url(), upstream.address);
    for (keys, for_stranger) in [
        (format!("url: '{url}'"), Some(200)),
        (
            format!("url: '{url}', request_headers: {{set: {{X-Plain: lent}}}}"),
            None,
        ),
        (format!("url: 'http://me:lent@{address}'"), None),
        ("url: 'unix:app.sock'".to_owned(), None),
    ] {
        sandbox.write(
            "run.yaml",
            format!("upstreams: {{api: {{env: API, {keys}}}}}"),
        );
        let mut run = Wrapped::start(&sandbox, &["-c", "run.yaml"]);
        assert_eq!(run.call("API", "GET", "/own").status, 200);
        if let Some(conn) = as_stranger(run.address("API")) {
            assert_eq!(
                status(conn, request("GET", "/other", &[], "")),
                for_stranger,
                "{keys}"
            );
            run.finish();
            assert_eq!(
                run.stderr().contains("another user"),
                for_stranger.is_none()
            );
        }
    }
    assert!(upstream.count("/other") <= 1);
}

#[test]
fn the_password_of_the_users_proxy_is_lent_to_the_user_and_to_whoever_has_the_runs_secret() {
    for flags in [&[][..], &["--intercept", "other.invalid"]] {
        let corporate = accepting();
        let with_password = format!("http://me:lent@{}", corporate.address);
        let sandbox = Sandbox::new()
            .env("HTTP_PROXY", &with_password)
            .env("HTTPS_PROXY", &with_password);
        let run = Wrapped::start(&sandbox, flags);
        let url = run.variable("HTTPS_PROXY").unwrap();
        let (secret, address) = url.trim_start_matches("http://").split_once('@').unwrap();
        assert!(!url.contains("lent"));
        let address = address.parse().unwrap();
        let showing = |secret: &str| {
            format!(
                "Proxy-Authorization: Basic {}",
                BASE64_STANDARD.encode(secret)
            )
        };

        for (method, target) in [
            ("GET", "http://api.invalid/"),
            ("CONNECT", "api.invalid:443"),
        ] {
            assert_eq!(
                status(Conn::open(address), request(method, target, &[], "")),
                Some(200)
            );
            for (shown, expected) in [("abide:guess", 407), ("", 407), (secret, 200)] {
                let Some(conn) = as_stranger(address) else {
                    continue;
                };
                let before = corporate.seen().len();
                assert_eq!(
                    status(conn, request(method, target, &[&showing(shown)], "")),
                    Some(expected)
                );
                assert_eq!(
                    corporate.seen().len() - before,
                    usize::from(expected == 200)
                );
            }
        }
    }
}

#[test]
fn another_user_reaches_the_network_through_a_run_but_not_its_listeners() {
    let upstream = accepting();
    let sandbox = Sandbox::new();
    let api = format!("{{url: '{}', env: API, {TOKEN}}}", upstream.url());
    sandbox.write(
        "run.yaml",
        format!("upstreams: {{api: {api}, all: {{intercept: '*'}}}}"),
    );
    let run = Wrapped::start(&sandbox, &["-c", "run.yaml"]);
    let listener = run.address("API").port();
    for (port, expected) in [(upstream.address.port(), 200), (listener, 407)] {
        let Some(conn) = as_stranger(run.address("HTTP_PROXY")) else {
            return;
        };
        let url = format!("http://any.localhost:{port}/");
        assert_eq!(status(conn, request("GET", &url, &[], "")), Some(expected));
    }
    assert_eq!(upstream.seen()[0].header("authorization"), None);
}

#[test]
fn under_serve_another_user_is_served_and_another_site_is_not() {
    let upstream = accepting();
    let lending = Abide::proxy(&upstream.url(), TOKEN);
    let plain = Abide::proxy(&upstream.url(), "");
    if let Some(conn) = as_stranger(lending.address) {
        assert_eq!(status(conn, request("GET", "/", &[], "")), Some(200));
    }
    for (headers, expected) in [
        (&["Origin: https://other.example"][..], 403),
        (&["Origin: null"], 403),
        (&["Sec-Fetch-Site: cross-site"], 403),
        (&["Host: rebound.example"], 403),
        (
            &["Host: rebound.example", "Origin: http://rebound.example"],
            403,
        ),
        (
            &[
                "Host: localhost:1",
                "Origin: http://localhost:1",
                "Sec-Fetch-Site: same-origin",
            ],
            200,
        ),
        (&["Sec-Fetch-Site: none"], 200),
        (&["Host: [::1]:1"], 200),
    ] {
        let before = upstream.seen().len();
        assert_eq!(
            lending.call("POST", "/", headers, "x").status,
            expected,
            "{headers:?}"
        );
        assert_eq!(upstream.seen().len() - before, usize::from(expected == 200));
        assert_eq!(plain.call("POST", "/", headers, "x").status, 200);
    }
}

#[test]
fn a_key_in_a_plainly_named_header_is_not_lent_to_another_site() {
    let (upstream, sandbox) = (accepting(), Sandbox::new().env("KEY", "plain"));
    for (value, expected) in [
        ("${KEY}", 403),
        ("hcaik01hq3v8x2m9k4t7w6z5", 403),
        ("plain", 200),
    ] {
        let keys = format!("request_headers: {{set: {{X-Honeycomb-Team: '{value}'}}}}");
        sandbox.configure_api(&upstream.url(), &keys, "");
        let got = sandbox
            .serve()
            .call("POST", "/", &["Origin: https://other.example"], "x");
        assert_eq!(got.status, expected, "{value}");
    }
}

#[test]
fn a_listener_takes_the_upstreams_own_host_and_off_loopback_any() {
    let corporate = accepting();
    let sandbox = Sandbox::new().env("HTTP_PROXY", corporate.url());
    for (listen, host) in [
        ("127.0.0.1:0", "api.invalid"),
        ("0.0.0.0:0", "sidecar.invalid"),
    ] {
        let api = format!("{{url: 'http://api.invalid', listen: '{listen}', {TOKEN}}}");
        sandbox.configure(&format!("upstreams: {{api: {api}}}"));
        let abide = sandbox.serve();
        let mut conn = Conn::open(([127, 0, 0, 1], abide.address.port()).into());
        assert_eq!(
            conn.call(request("GET", "/", &[&format!("Host: {host}")], ""))
                .status,
            200
        );
    }
}

#[test]
fn a_connection_that_carried_a_login_is_that_clients_alone() {
    let logins = std::sync::Arc::new(AtomicUsize::new(0));
    let open = logins.clone();
    let upstream = Upstream::raw(move |mut conn| {
        let mut is_logged_in = false;
        while let Ok(request) = conn.read() {
            if request.header("authorization").is_some()
                && !std::mem::replace(&mut is_logged_in, true)
            {
                open.fetch_add(1, SeqCst);
            }
            let status = if is_logged_in { 200 } else { 401 };
            conn.send(format!("HTTP/1.1 {status} \r\nContent-Length: 0\r\n\r\n"));
        }
        open.fetch_sub(usize::from(is_logged_in), SeqCst);
    });
    let abide = Abide::proxy(&upstream.url(), "");
    for login in ["Authorization: Negotiate YII=", "authorization: ntlm TlRM"] {
        let mut first = abide.connect();
        assert_eq!(first.call(request("GET", "/", &[login], "")).status, 200);
        assert_eq!(abide.get("/").status, 401);
        assert_eq!(first.call(request("GET", "/", &[], "")).status, 200);
        drop(first);
        assert_eq!(abide.get("/").status, 401);
        crate::harness::eventually("the login ends with its client", || {
            logins.load(SeqCst) == 0
        });
    }
}

#[test]
fn one_runs_proxy_is_no_way_into_the_listener_of_another() {
    let (upstream, sandbox) = (accepting(), Sandbox::new());
    let file = format!(
        "upstreams: {{api: {{env: API, url: '{}', {TOKEN}}}}}",
        upstream.url()
    );
    sandbox.write("run.yaml", file);
    let lender = Wrapped::start(&sandbox, &["-c", "run.yaml"]);
    let bare = Wrapped::start(&sandbox, &[]);
    for (target, expected) in [(lender.address("API"), 407), (upstream.address, 200)] {
        if let Some(conn) = as_stranger(bare.address("HTTP_PROXY")) {
            let get = request("GET", &format!("http://{target}/"), &[], "");
            assert_eq!(status(conn, get), Some(expected));
        }
    }
    assert!(
        upstream
            .seen()
            .iter()
            .all(|seen| seen.header("authorization").is_none())
    );
}
