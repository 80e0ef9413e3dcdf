//! Finding the upstream, addressing it, and keeping the client from going around abide.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{io, thread};

use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, eventually};
use crate::retries::problem;

fn ok() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

/// Its first label is too long for DNS, so it fails without a query.
pub fn unresolvable() -> String {
    format!("{}.corp.test", "x".repeat(64))
}

/// Answers a plain request itself, and joins every CONNECT to `backend`.
pub fn corporate_proxy(backend: SocketAddr) -> Upstream {
    Upstream::start(move |request, _| match request.method.as_str() {
        "CONNECT" => Reply::script(move |conn| {
            let (mut far, mut near) = (
                TcpStream::connect(backend).unwrap(),
                conn.stream().try_clone().unwrap(),
            );
            let mut back = far.try_clone().unwrap();
            conn.send("HTTP/1.1 200 Connection established\r\n\r\n");
            thread::spawn(move || io::copy(&mut back, &mut near));
            _ = io::copy(&mut conn.0, &mut far);
        }),
        _ => Reply::new(200, "proxied"),
    })
}

pub fn serve(variables: &[(&str, &str)], url: &str, keys: &str) -> Abide {
    let sandbox = variables
        .iter()
        .fold(Sandbox::new(), |sandbox, (name, value)| {
            sandbox.env(name, value)
        });
    sandbox.configure_api(url, keys, "");
    sandbox.serve()
}

#[test]
fn the_host_is_the_upstreams_unless_told_otherwise() {
    let upstream = ok();
    let cases = [
        ("", upstream.address.to_string()),
        ("preserve_host: true", "client.test:81".into()),
        (
            "request_headers: {set: {Host: set.test}}",
            "set.test".into(),
        ),
    ];
    for (keys, host) in cases {
        Abide::proxy(&upstream.url(), keys).call("GET", "/", &["Host: client.test:81"], "");
        assert_eq!(upstream.seen().pop().unwrap().all("host"), [host]);
    }
}

#[test]
fn request_headers_are_set_and_removed() {
    let upstream = ok();
    let abide = Abide::proxy(
        &upstream.url(),
        "request_headers: {set: {Authorization: Bearer own, X-New: 1}, remove: [cookie, Via]}",
    );
    let headers = [
        "authorization: a",
        "Authorization: b",
        "Cookie: c",
        "X-Kept: d",
        "Connection: X-New",
    ];
    abide.call("GET", "/", &headers, "");
    let seen = &upstream.seen()[0];
    let got =
        ["authorization", "x-new", "cookie", "via", "x-kept"].map(|name| seen.all(name).join("|"));
    assert_eq!(got, ["Bearer own", "1", "", "", "d"]);
}

#[test]
fn userinfo_becomes_basic_credentials_unless_the_client_has_its_own() {
    let upstream = ok();
    let abide = Abide::proxy(&format!("http://me:p%40ss@{}", upstream.address), "");
    for (headers, sent) in [
        (&[][..], "Basic bWU6cEBzcw=="),
        (&["Authorization: Bearer t"], "Bearer t"),
    ] {
        abide.call("GET", "/", headers, "");
        let seen = upstream.seen().pop().unwrap();
        assert_eq!(
            (seen.all("authorization"), seen.header("host").unwrap()),
            (vec![sent], &*upstream.address.to_string())
        );
    }
}

#[test]
fn adding_credentials_off_loopback_is_warned_of() {
    let sandbox = Sandbox::new();
    for (listen, header, warned) in [
        ("0.0.0.0:8080", "Authorization", true),
        ("127.0.0.1:8080", "Authorization", false),
    ] {
        sandbox.configure(&format!("upstreams:\n  api: {{url: 'http://localhost:1', listen: '{listen}', request_headers: {{set: {{{header}: x}}}}}}"));
        let ran = sandbox.run(&["check"]);
        assert_eq!(
            (ran.code, ran.stderr.contains("credentials")),
            (Some(0), warned),
            "{ran:?}"
        );
    }
}

#[test]
fn the_upstreams_own_urls_are_rewritten_and_never_followed() {
    let upstream = Upstream::start(|request, _| Reply::with(302, &[&request.text()], ""));
    let (own, abide) = (
        upstream.url(),
        Abide::proxy(&format!("{}/api", upstream.url()), ""),
    );
    let cases = [
        (
            "Location",
            "OWN/api/x?q=1#f",
            Some("http://front:81/x?q=1#f"),
        ),
        ("Location", "OWN/api", Some("http://front:81/")),
        ("Location", "OWN/api?q", Some("http://front:81/?q")),
        ("Location", "OWN/api/café", Some("http://front:81/café")),
        ("Location", "/api/x", Some("/x")),
        (
            "Location",
            "/api//other.test/x",
            Some("http://front:81//other.test/x"),
        ),
        ("Content-Location", "OWN/api/x", Some("http://front:81/x")),
        (
            "Link",
            "<OWN/api/2>; rel=\"next\", <http://other.test/api/9>; rel=last",
            Some("<http://front:81/2>; rel=\"next\", <http://other.test/api/9>; rel=last"),
        ),
        ("Location", "OWN/apiary", None),
        ("Location", "OWN/login", None),
        ("Location", "OWN@other.test/api/x", None),
        ("Location", "https://other.test/api/x?back=OWN/api/x", None),
        ("Location", "next", None),
        ("X-Next", "OWN/api/x", None),
    ];
    for (name, value, rewritten) in cases {
        let value = value.replace("OWN", &own);
        let response = abide.call("POST", "/", &["Host: front:81"], format!("{name}: {value}"));
        assert_eq!(
            (response.status, response.header(name)),
            (302, rewritten.or(Some(&value)))
        );
    }
    assert_eq!(upstream.count("/"), cases.len());
}

#[test]
fn rewrite_urls_names_the_headers() {
    let upstream = Upstream::start(|request, _| {
        let url = format!("http://{}/x", request.header("host").unwrap());
        Reply::with(
            202,
            &[&format!("Location: {url}"), &format!("X-Poll: {url}")],
            "",
        )
    });
    let response = Abide::proxy(&upstream.url(), "rewrite_urls: X-Poll").get("/");
    assert_eq!(response.header("x-poll"), Some("http://localhost/x"));
    assert_eq!(response.all("location"), [upstream.url() + "/x"]);
}

#[test]
fn localhost_is_tried_at_both_addresses() {
    let upstream = ok();
    assert_eq!(
        Abide::proxy(&format!("http://localhost:{}", upstream.address.port()), "")
            .get("/")
            .text(),
        "ok"
    );

    // The IPv4 port stays reserved, and refuses.
    upstream.down();
    let Ok(listener) = TcpListener::bind(("::1", upstream.address.port())) else {
        return;
    };
    for host in ["localhost", "[::1]"] {
        let abide = Abide::proxy(&format!("http://{host}:{}", upstream.address.port()), "");
        let mut client = abide.begin("GET", "/", "");
        let mut server = Conn::tcp(listener.accept().unwrap().0);
        assert!(
            server
                .read()
                .unwrap()
                .header("host")
                .unwrap()
                .starts_with(host)
        );
        server.send("HTTP/1.1 204 Done\r\n\r\n");
        assert_eq!(client.read().unwrap().attempts(), None);
    }
}

#[test]
fn a_name_that_does_not_resolve_is_waited_for() {
    let abide = Abide::proxy(
        &format!("http://{}", unresolvable()),
        "deadline: 1h\nroutes: {name: brief, request: {path: brief}, deadline: 100ms}",
    );
    let _held = abide.begin("POST", "/", "spec");
    abide.await_waiting(1);
    abide.await_state("waiting");
    assert!(
        problem(
            &abide.post("/brief", "spec"),
            503,
            "destination_unavailable"
        )
        .contains("does not resolve")
    );
}

#[test]
fn https_goes_through_the_corporate_proxy_in_a_tunnel() {
    let (ca, backend) = (Ca::new(), ok());
    let front = TlsFront::start(ca.issue(&["api.test"]).server(), backend.address);
    let (proxy, files) = (corporate_proxy(front.address), Sandbox::new());
    let keys = format!(
        "tls: {{server_name: api.test, ca: '{}'}}",
        files.write("ca.pem", &ca.pem).display()
    );
    for name in ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"] {
        let abide = serve(
            &[(name, &format!("http://me:p%40ss@{}", proxy.address))],
            &format!("https://{}", unresolvable()),
            &keys,
        );
        assert_eq!(abide.post("/", "spec").text(), "ok", "{name}");
        let connect = proxy.seen().pop().unwrap();
        assert_eq!(connect.target, format!("{}:443", unresolvable()));
        assert_eq!(
            connect.header("proxy-authorization"),
            Some("Basic bWU6cEBzcw==")
        );
        assert_eq!(
            backend.seen().pop().unwrap().header("proxy-authorization"),
            None
        );
    }
}

#[test]
fn plain_http_is_given_to_the_corporate_proxy_as_it_is() {
    let (backend, url) = (ok(), format!("http://{}/api", unresolvable()));
    let proxy = corporate_proxy(backend.address);
    let abide = serve(
        &[("HTTP_PROXY", &format!("me:pass@{}", proxy.address))],
        &url,
        "",
    );
    assert_eq!(abide.post("/x?q", "spec").text(), "proxied");
    let seen = &proxy.seen()[0];
    assert_eq!(
        (&seen.target, seen.header("proxy-authorization")),
        (&format!("{url}/x?q"), Some("Basic bWU6cGFzcw=="))
    );
}

#[test]
fn plain_http2_is_tunnelled_to_port_80() {
    let backend = ok();
    let proxy = corporate_proxy(backend.address);
    let abide = serve(
        &[("HTTP_PROXY", &proxy.url())],
        &format!("http://{}", unresolvable()),
        "protocol: http2",
    );
    let _client = abide.begin("GET", "/", "");
    eventually("the proxy is asked", || proxy.count("") > 0);
    assert_eq!(proxy.seen()[0].target, format!("{}:80", unresolvable()));
}

#[test]
fn loopback_and_no_proxy_go_around_the_corporate_proxy() {
    let backend = ok();
    let (proxy, url) = (
        corporate_proxy(backend.address),
        format!("http://{}", unresolvable()),
    );
    assert_eq!(
        serve(&[("HTTP_PROXY", &proxy.url())], &backend.url(), "")
            .get("/")
            .text(),
        "ok"
    );
    for exempt in ["corp.test", "other.test, .corp.test", "*"] {
        let abide = serve(
            &[("HTTP_PROXY", &proxy.url()), ("NO_PROXY", exempt)],
            &url,
            "deadline: 1h",
        );
        let _held = abide.begin("GET", "/", "");
        eventually(exempt, || {
            abide.status().to_string().contains("does not resolve")
        });
    }
    assert_eq!(proxy.count(""), 0);
    assert_eq!(
        serve(
            &[("HTTP_PROXY", &proxy.url()), ("NO_PROXY", "orp.test")],
            &url,
            ""
        )
        .get("/")
        .text(),
        "proxied"
    );
}

#[test]
fn a_corporate_proxy_that_is_down_is_waited_for_and_one_that_wants_a_password_is_not() {
    let proxy = Upstream::stopped(|_, _| Reply::new(407, ""));
    let keys = "deadline: 1h\ntls: {server_name: api.test}";
    let abide = serve(
        &[("HTTPS_PROXY", &proxy.url())],
        &format!("https://{}", unresolvable()),
        keys,
    );
    let mut client = abide.begin("POST", "/", "spec");
    eventually("the proxy is blamed", || {
        abide.status().to_string().contains("through the proxy")
    });
    proxy.up();
    let response = client.read().unwrap();
    assert_eq!(
        (response.status, response.gave_up()),
        (502, Some("blocked"))
    );
    assert!(
        response.text().contains("proxy auth"),
        "{}",
        response.text()
    );
}
