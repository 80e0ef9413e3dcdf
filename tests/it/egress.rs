//! The proxy variables of abide's own environment. They mean what they mean to Go's `httpproxy`.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, eventually, request};
use crate::reaching::{corporate_proxy, serve, unresolvable};

/// A name too long for DNS cannot be in a certificate either.
const HTTPS: &str = "tls: {insecure: true, server_name: api.test}";

fn ok() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

fn https(backend: &Upstream) -> TlsFront {
    TlsFront::start(Ca::new().issue(&["api.test"]).server(), backend.address)
}

/// A forward proxy that intercepts some other host, and so tunnels `unresolvable()`.
fn tunnelling(variable: &str, value: &str) -> Abide {
    let sandbox = Sandbox::new().env(variable, value);
    sandbox.configure("upstreams: {api: {intercept: api.localhost}}\nforward_proxy: {listen: 0}");
    sandbox.serve()
}

#[test]
fn a_proxys_user_and_password_may_be_typed_as_they_are() {
    let backend = ok();
    let front = https(&backend);
    for (typed, meant) in [
        (r"CORP\user:secret", r"CORP\user:secret"),
        ("CORP%5Cuser:secret", r"CORP\user:secret"),
        ("me@corp.test:p@ss", "me@corp.test:p@ss"),
        ("me:a^b|c{d}", "me:a^b|c{d}"),
        ("me:pä:ss", "me:pä:ss"),
    ] {
        for (variable, scheme, keys) in
            [("HTTP_PROXY", "http", ""), ("HTTPS_PROXY", "https", HTTPS)]
        {
            let proxy = corporate_proxy(front.address);
            let abide = serve(
                &[(variable, &format!("http://{typed}@{}", proxy.address))],
                &format!("{scheme}://{}", unresolvable()),
                &format!("deadline: 5s\n{keys}"),
            );
            let response = abide.get("/");
            assert_eq!(response.status, 200, "{typed}: {}", response.text());
            let expected = format!("Basic {}", BASE64_STANDARD.encode(meant));
            let asked = &proxy.seen()[0];
            assert_eq!(asked.header("proxy-authorization"), Some(&*expected));
        }
    }
}

#[test]
fn a_proxy_variable_that_cannot_be_used_is_named_and_never_gone_around() {
    for value in [
        "http://me:s3cret@localhost:port",
        "http://me:s3cret@[::1",
        "gopher://me:s3cret@localhost:1",
    ] {
        let sandbox = Sandbox::new().env("HTTP_PROXY", value);
        let url = format!("http://{}", unresolvable());
        // It may be refused at start-up or at the first connection. `wait` shows either.
        let ran = sandbox.run(&["wait", "--upstream", &url, "--timeout", "2s"]);
        let said = ran.stderr.to_lowercase();
        assert!(ran.code != Some(0) && said.contains("proxy"), "{ran:?}");
        assert!(!said.contains("s3cret"), "{ran:?}");
    }
}

/// Whether a request for `unresolvable()` on `port` goes to the proxy, and not to DNS.
fn is_proxied(no_proxy: &str, port: &str) -> bool {
    let proxy = ok();
    let abide = serve(
        &[("HTTP_PROXY", &proxy.url()), ("NO_PROXY", no_proxy)],
        &format!("http://{}{port}", unresolvable()),
        "deadline: 1h",
    );
    let _client = abide.begin("GET", "/", "");
    eventually("it goes one way or the other", || {
        proxy.count("") > 0 || abide.status().to_string().contains("does not resolve")
    });
    proxy.count("") > 0
}

#[test]
fn no_proxy_matches_names_and_ports() {
    let cases = [
        ("HOST:8080", ":8080", false),
        ("HOST:8080", ":8081", true),
        ("HOST:80", "", false),
        ("HOST:443", "", true),
        ("HOST", ":8080", false),
        ("corp.test:8080", ":8080", false),
        (".corp.test:8080", ":8080", false),
        ("*.corp.test", "", false),
        ("CORP.Test", "", false),
        (" ,other.test:1 , corp.test:8080 ,", ":8080", false),
        ("other.test,*", "", false),
        (".HOST", "", true),
        ("10.0.0.0/8,[::2]:80,:80", "", true),
    ];
    let wrong: Vec<_> = cases
        .into_iter()
        .filter(|(no_proxy, port, proxied)| {
            is_proxied(&no_proxy.replace("HOST", &unresolvable()), port) != *proxied
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn an_empty_variable_does_not_hide_its_other_spelling() {
    let proxy = ok();
    for (empty, set) in [("HTTP_PROXY", "http_proxy"), ("http_proxy", "HTTP_PROXY")] {
        let abide = serve(
            &[(empty, ""), (set, &proxy.url())],
            &format!("http://{}", unresolvable()),
            "deadline: 5s",
        );
        assert_eq!(abide.get("/").status, 200, "{set}");
    }
}

#[test]
fn a_proxy_may_itself_be_reached_over_tls() {
    let (ca, backend, files) = (Ca::new(), ok(), Sandbox::new());
    let site = https(&backend);
    let proxy = corporate_proxy(site.address);
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), proxy.address);
    let roots = files.write("roots.pem", &ca.pem).display().to_string();
    for (variable, scheme, keys, text) in [
        ("HTTP_PROXY", "http", "", "proxied"),
        ("HTTPS_PROXY", "https", HTTPS, "ok"),
    ] {
        let abide = serve(
            &[(variable, &front.url()), ("SSL_CERT_FILE", &roots)],
            &format!("{scheme}://{}", unresolvable()),
            keys,
        );
        assert_eq!(abide.get("/").text(), text);
    }
}

#[test]
fn a_proxy_that_refuses_a_connect_is_not_waited_for_and_its_status_is_named() {
    for status in [403, 405, 407, 451] {
        let proxy = Upstream::start(move |_, _| Reply::new(status, "denied by policy"));
        let abide = serve(
            &[("HTTPS_PROXY", &proxy.url())],
            &format!("https://{}", unresolvable()),
            &format!("deadline: 1h\n{HTTPS}"),
        );
        let response = abide.post("/", "spec");
        assert_eq!(response.status, 502);
        let text = response.text();
        assert!(
            text.contains("proxy") && text.contains(&status.to_string()),
            "{text}"
        );
        assert!(!text.contains("may have run"), "{text}");
    }
}

#[test]
fn a_tunnel_that_the_next_proxy_refuses_names_its_status() {
    let proxy = Upstream::start(|_, _| Reply::new(403, ""));
    let abide = tunnelling("HTTPS_PROXY", &proxy.url());
    let response = abide.call("CONNECT", &format!("{}:443", unresolvable()), &[], "");
    assert!(response.status >= 400);
    assert!(response.text().contains("403"), "{}", response.text());
}

#[test]
fn a_proxy_that_cannot_reach_the_upstream_yet_is_waited_for() {
    let backend = ok();
    let front = https(&backend);
    let address = front.address;
    let proxy = Upstream::start(move |_, earlier| match [502, 503, 504].get(earlier) {
        Some(status) => Reply::new(*status, ""),
        None => Reply::script(move |conn| {
            conn.send("HTTP/1.1 200 OK\r\n\r\n");
            join(conn, address);
        }),
    });
    let abide = serve(
        &[("HTTPS_PROXY", &proxy.url())],
        &format!("https://{}", unresolvable()),
        &format!("deadline: 1h\nretry: {{backoff: {{initial: 1ms, max: 1ms}}}}\n{HTTPS}"),
    );
    assert_eq!(abide.post("/", "spec").text(), "ok");
    assert_eq!(backend.count("/"), 1);
}

/// Copies both ways until the client closes.
fn join(client: &mut Conn, backend: SocketAddr) {
    let mut server = Conn::open(backend);
    let mut from = server.stream().try_clone().unwrap();
    let mut back = client.stream().try_clone().unwrap();
    thread::spawn(move || io::copy(&mut from, &mut back));
    _ = io::copy(&mut client.0, server.stream());
}

/// A SOCKS5 proxy that joins every client to one backend, whatever host it names.
struct Socks {
    listener: Upstream,
    asked: Arc<Mutex<Vec<String>>>,
}

const GRANTED: u8 = 0;
const NOT_ALLOWED: u8 = 2;

impl Socks {
    /// With `login`, as `user:password`, it lets in nobody else.
    fn start(backend: SocketAddr, login: Option<&'static str>, verdict: u8) -> Self {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let record = asked.clone();
        let listener = Upstream::raw(move |mut conn| {
            let Ok(Some(target)) = negotiate(&mut conn, login) else {
                return;
            };
            record.lock().unwrap().push(target);
            conn.send([5, verdict, 0, 1, 0, 0, 0, 0, 0, 0]);
            if verdict == GRANTED {
                join(&mut conn, backend);
            }
        });
        Self { listener, asked }
    }

    fn url(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.listener.address)
    }
}

/// The host and port that the client asks for, if it was let in (RFC 1928, RFC 1929).
fn negotiate(conn: &mut Conn, login: Option<&str>) -> io::Result<Option<String>> {
    let _version: [u8; 1] = fixed(conn)?;
    let _methods = counted(conn)?;
    conn.send([5, if login.is_some() { 2 } else { 0 }]);
    if let Some(login) = login {
        let _version: [u8; 1] = fixed(conn)?;
        let refused = format!("{}:{}", counted(conn)?, counted(conn)?) != login;
        conn.send([1, u8::from(refused)]);
        if refused {
            return Ok(None);
        }
    }
    assert_eq!(fixed(conn)?, [5, 1, 0, 3], "a CONNECT to a name");
    let host = counted(conn)?;
    let port = u16::from_be_bytes(fixed(conn)?);
    Ok(Some(format!("{host}:{port}")))
}

fn fixed<const N: usize>(conn: &mut Conn) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    conn.0.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// A field that starts with its length.
fn counted(conn: &mut Conn) -> io::Result<String> {
    let [length] = fixed(conn)?;
    let mut bytes = vec![0; length.into()];
    conn.0.read_exact(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[test]
fn a_socks_proxy_carries_requests_and_resolves_their_names() {
    let backend = ok();
    let front = https(&backend);
    for (variable, prefix, login, tls) in [
        ("ALL_PROXY", "socks5://", None, false),
        ("ALL_PROXY", "socks5://", None, true),
        ("all_proxy", "socks5h://", None, false),
        ("HTTP_PROXY", "socks5://me:p%40ss@", Some("me:p@ss"), false),
        ("HTTPS_PROXY", "socks5h://me:pw@", Some("me:pw"), true),
    ] {
        let (address, scheme, port, keys) = if tls {
            (front.address, "https", 443, HTTPS)
        } else {
            (backend.address, "http", 80, "")
        };
        let socks = Socks::start(address, login, GRANTED);
        let abide = serve(
            &[(variable, &socks.url(prefix))],
            &format!("{scheme}://{}", unresolvable()),
            keys,
        );
        assert_eq!(abide.post("/x", "spec").text(), "ok", "{variable} {prefix}");
        let asked = socks.asked.lock().unwrap()[0].clone();
        assert_eq!(asked, format!("{}:{port}", unresolvable()));
        let sent = backend.seen().pop().unwrap();
        assert_eq!(sent.target, "/x");
        assert_eq!(sent.header("proxy-authorization"), None);
    }
}

#[test]
fn the_forward_proxy_tunnels_through_a_socks_proxy() {
    let backend = ok();
    let socks = Socks::start(backend.address, None, GRANTED);
    let abide = tunnelling("ALL_PROXY", &socks.url("socks5://"));
    let mut tunnel = abide.begin("CONNECT", &format!("{}:443", unresolvable()), "");
    assert_eq!(tunnel.read_head().unwrap().status, 200);
    assert_eq!(tunnel.call(request("GET", "/", &[], "")).text(), "ok");
    assert_eq!(
        abide.get(&format!("http://{}/", unresolvable())).text(),
        "ok"
    );
}

#[test]
fn a_socks_proxy_that_refuses_is_not_waited_for() {
    let backend = ok();
    for (prefix, verdict) in [
        ("socks5://me:s3cret@", GRANTED),
        ("socks5://me:right@", NOT_ALLOWED),
    ] {
        let socks = Socks::start(backend.address, Some("me:right"), verdict);
        let abide = serve(
            &[("ALL_PROXY", &socks.url(prefix))],
            &format!("http://{}", unresolvable()),
            "deadline: 1h",
        );
        let response = abide.post("/", "spec");
        assert_eq!((response.status, backend.count("")), (502, 0));
        assert!(response.text().contains("proxy"), "{}", response.text());
        assert!(!(response.text() + &abide.log()).contains("s3cret"));
    }
}
