//! TLS to the upstream, and on the listener.

use std::io::{BufReader, Read};

use rustls::version::{TLS12, TLS13};
use rustls::{ServerConnection, StreamOwned};

use crate::harness::http2::{Client, Server};
use crate::harness::tls::{self, Ca, Identity, TlsFront};
use crate::harness::{Abide, Conn, Message, Reply, Sandbox, Upstream, request};
use crate::retries::problem;

fn ok() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

fn serve(sandbox: &Sandbox, url: &str, keys: &str) -> Abide {
    sandbox.configure_api(url, &format!("deadline: 1h\n{keys}"), "");
    sandbox.serve()
}

#[track_caller]
fn assert_blocked(response: &Message, cause: &str) {
    assert_eq!(
        (response.status, response.gave_up()),
        (502, Some("blocked")),
        "{}",
        response.text()
    );
    assert!(response.text().contains(cause), "{}", response.text());
}

#[test]
fn a_certificate_is_accepted_if_it_is_trusted_and_otherwise_explained() {
    let (ca, backend, sandbox) = (Ca::new(), ok(), Sandbox::new());
    let (leaf, root) = (
        Identity::self_signed(&["localhost"], false),
        Identity::self_signed(&["localhost"], true),
    );
    let elsewhere = Identity::self_signed(&["other.test"], true);
    sandbox.write("ca.pem", [Ca::new().pem, ca.pem.clone()].concat());
    sandbox.write(
        "own.pem",
        [leaf.cert.as_str(), &root.cert, &elsewhere.cert].concat(),
    );
    let cases = [
        (ca.issue(&["localhost"]), "ca: ca.pem", None),
        (
            ca.issue(&["other.test"]),
            "ca: ca.pem, server_name: other.test",
            None,
        ),
        (leaf.clone(), "ca: own.pem", None),
        (root.clone(), "ca: own.pem", None),
        (
            ca.issue_for_years(&["other.test"], 2000, 2001),
            "insecure: true",
            None,
        ),
        (
            ca.issue(&["localhost"]),
            "",
            Some("unknown issuer; set `tls.ca`"),
        ),
        (
            ca.issue(&["localhost"]),
            "ca: own.pem",
            Some("unknown issuer"),
        ),
        (leaf, "ca: ca.pem", Some("unknown issuer")),
        (root, "ca: ca.pem", Some("self-signed")),
        (
            elsewhere,
            "ca: own.pem",
            Some("not valid for the name localhost"),
        ),
        (
            ca.issue(&["other.test"]),
            "ca: ca.pem",
            Some("not valid for the name localhost"),
        ),
        (
            ca.issue_for_years(&["localhost"], 2000, 2001),
            "ca: ca.pem",
            Some("has expired"),
        ),
        (
            ca.issue_for_years(&["localhost"], 3000, 3001),
            "ca: ca.pem",
            Some("not valid yet"),
        ),
    ];
    for (identity, keys, cause) in cases {
        let (front, before) = (
            TlsFront::start(identity.server(), backend.address),
            backend.count("/"),
        );
        let response = serve(&sandbox, &front.url(), &format!("tls: {{{keys}}}")).post("/", "spec");
        match cause {
            None => assert_eq!(response.text(), "ok", "{keys}"),
            Some(cause) => {
                assert_blocked(&response, cause);
                assert!(!problem(&response, 502, "tls_certificate_error").contains("may have run"));
                assert_eq!(backend.count("/"), before);
            }
        }
    }
}

#[test]
fn ssl_cert_file_is_trusted_unless_a_ca_is_set() {
    let (ca, backend, sandbox) = (
        Ca::new(),
        ok(),
        Sandbox::new().env("SSL_CERT_FILE", "roots.pem"),
    );
    sandbox.write("roots.pem", &ca.pem);
    sandbox.write("other.pem", Ca::new().pem);
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), backend.address);
    assert_eq!(serve(&sandbox, &front.url(), "").get("/").text(), "ok");
    assert_blocked(
        &serve(&sandbox, &front.url(), "tls: {ca: other.pem}").get("/"),
        "unknown issuer",
    );
}

#[test]
fn host_and_server_name_default_to_the_upstreams_name() {
    let (ca, backend, sandbox) = (Ca::new(), ok(), Sandbox::new());
    sandbox.write("ca.pem", &ca.pem);
    let front = TlsFront::start(
        ca.issue(&["localhost", "127.0.0.1", "other.test"]).server(),
        backend.address,
    );
    let cases = [
        ("localhost", "", Some("localhost")),
        ("127.0.0.1", "", None),
        ("127.0.0.1", "server_name: other.test", Some("other.test")),
    ];
    for (host, keys, name) in cases {
        let host = format!("{host}:{}", front.address.port());
        let abide = serve(
            &sandbox,
            &format!("https://{host}"),
            &format!("tls: {{ca: ca.pem, {keys}}}"),
        );
        assert_eq!(
            abide.call("GET", "/", &["Host: client.test"], "").status,
            200
        );
        assert_eq!(backend.seen().pop().unwrap().all("host"), [host]);
        assert_eq!(front.names().pop().unwrap().as_deref(), name);
    }
}

#[test]
fn a_client_certificate_is_presented_and_its_refusal_is_explained() {
    let (ca, old, new, sandbox) = (Ca::new(), ok(), Server::start(), Sandbox::new());
    sandbox.write("ca.pem", &ca.pem);
    for (name, identity) in [
        ("good", ca.issue(&["client"])),
        ("bad", Ca::new().issue(&["client"])),
    ] {
        sandbox.write(&format!("{name}.pem"), identity.cert);
        sandbox.write(&format!("{name}.key"), identity.key);
    }
    for (version, http2) in [
        (&TLS12, false),
        (&TLS13, false),
        (&TLS12, true),
        (&TLS13, true),
    ] {
        let mut config = ca.issue(&["localhost"]).server_with(&[version], Some(&ca));
        config.alpn_protocols = vec![if http2 {
            b"h2".into()
        } else {
            b"http/1.1".into()
        }];
        let front = TlsFront::start(
            config,
            if http2 {
                new.listener.address
            } else {
                old.address
            },
        );
        let abide = serve(
            &sandbox,
            &front.url(),
            "tls: {ca: ca.pem, cert: good.pem, key: good.key}",
        );
        let mut client = abide.begin("POST", "/", "spec");
        if http2 {
            new.next().answer(200, "ok");
        }
        assert_eq!(client.read().unwrap().text(), "ok");
        for keys in [
            "tls: {ca: ca.pem}",
            "tls: {ca: ca.pem, cert: bad.pem, key: bad.key}",
        ] {
            eprintln!("{version:?}, HTTP/2: {http2}, {keys}");
            let abide = serve(&sandbox, &front.url(), keys);
            assert_blocked(&abide.post("/", "spec"), "client certificate");
            // On a slow machine, a knock can hang up before the refusal has come. The next request finds it again.
            crate::harness::eventually("the gate is blocked", || {
                abide.post("/", "spec").status == 502 && abide.status()["state"] == "blocked"
            });
        }
    }
}

#[test]
fn the_wrong_scheme_for_an_upstream_fails_at_once() {
    let plain = Upstream::raw(|mut conn| {
        conn.send("HTTP/1.1 400 Bad Request\r\n\r\n");
        _ = conn.0.read_to_end(&mut Vec::new());
    });
    assert_blocked(
        &serve(&Sandbox::new(), &format!("https://{}", plain.address), "").get("/"),
        "try `http://`",
    );

    let front = TlsFront::start(
        Identity::self_signed(&["localhost"], false).server(),
        plain.address,
    );
    let response = serve(&Sandbox::new(), &format!("http://{}", front.address), "").get("/");
    assert!(problem(&response, 502, "http_protocol_error").contains("malformed"));
}

#[test]
fn a_handshake_that_hangs_is_ended_by_the_connect_timeout() {
    let silent = Upstream::raw(|mut conn| _ = conn.0.read_to_end(&mut Vec::new()));
    let keys = "deadline: 300ms\ntimeouts: {connect: 50ms}\ntls: {insecure: true}";
    let response = Abide::proxy(&format!("https://{}", silent.address), keys).post("/", "spec");
    assert!(problem(&response, 503, "destination_unavailable").contains("timeouts.connect"));
}

#[test]
fn the_listener_serves_both_versions_with_its_own_files() {
    let (ca, upstream, sandbox) = (Ca::new(), ok(), Sandbox::new());
    let identity = ca.issue(&["localhost"]);
    sandbox.write("own.pem", identity.cert);
    sandbox.write("own.key", identity.key);
    let abide = serve(
        &sandbox,
        &upstream.url(),
        "listen_tls: {cert: own.pem, key: own.key}",
    );
    let mut client = tls::handshake(abide.connect(), "localhost", &ca.pem).unwrap();
    let body = vec![7; 3 << 20];
    assert_eq!(client.call(request("PUT", "/", &[], &body)).text(), "ok");
    assert!(upstream.seen()[0].body == body);
    assert_eq!(
        Client::connect_tls(abide.address, &ca.pem)
            .call("GET", "/", &[], "")
            .text(),
        "ok"
    );
    assert!(!sandbox.path("data").exists());
}

#[test]
fn an_automatic_certificate_comes_from_a_local_ca_that_lasts() {
    let (upstream, sandbox) = (
        Upstream::start(|request, _| {
            Reply::with(
                302,
                &[&format!(
                    "Location: http://{}/next",
                    request.header("host").unwrap()
                )],
                "",
            )
        }),
        Sandbox::new(),
    );
    drop(serve(&sandbox, &upstream.url(), "listen_tls: auto"));
    let ca = std::fs::read_to_string(sandbox.path("data/ca.pem")).unwrap();
    let mode =
        std::os::unix::fs::MetadataExt::mode(&sandbox.path("data/ca.key").metadata().unwrap());
    assert_eq!(mode & 0o777, 0o600);
    let abide = sandbox.serve();
    for name in ["localhost", "127.0.0.1", "::1", "sidecar.test"] {
        let response = tls::handshake(abide.connect(), name, &ca)
            .unwrap()
            .call(request("GET", "/", &[], ""));
        assert_eq!(
            response.header("location"),
            Some("https://localhost/next"),
            "{name}"
        );
    }
    assert_eq!(
        Client::connect_tls(abide.address, &ca)
            .call("GET", "/", &[], "")
            .status,
        302
    );
}

#[test]
fn a_client_that_gets_tls_wrong_is_told_or_logged() {
    let upstream = ok();
    let abide = Abide::proxy(&upstream.url(), "listen_tls: auto");
    let response = abide.get("/");
    assert!(response.status == 400 && response.text().contains("use https://"));
    assert!(tls::handshake(abide.connect(), "localhost", &Ca::new().pem).is_err());
    abide.await_log("does it trust abide's certificate?");

    let plain = Abide::proxy(&upstream.url(), "");
    let error = tls::handshake(plain.connect(), "localhost", &Ca::new().pem)
        .err()
        .unwrap();
    assert_eq!(
        (error.kind(), upstream.count("/")),
        (std::io::ErrorKind::InvalidData, 0)
    );
}

#[test]
fn a_tls_client_that_leaves_is_dropped() {
    let upstream = Upstream::stopped(|_, _| Reply::close());
    let abide = serve(&Sandbox::new(), &upstream.url(), "listen_tls: auto");
    let ca = std::fs::read_to_string(abide.sandbox.path("data/ca.pem")).unwrap();
    let mut client = tls::handshake(abide.connect(), "localhost", &ca).unwrap();
    client.send(request("POST", "/", &[], "spec"));
    abide.await_waiting(1);
    drop(client);
    abide.await_waiting(0);
}

#[test]
fn a_body_that_ends_with_the_connection_needs_no_close_notify() {
    // Python's servers close like this, and Go and Python clients accept it.
    let config = std::sync::Arc::new(Identity::self_signed(&["localhost"], false).server());
    let upstream = Upstream::raw(move |conn| {
        let stream = StreamOwned::new(
            ServerConnection::new(config.clone()).unwrap(),
            conn.0.into_inner(),
        );
        let mut conn = Conn(BufReader::new(stream));
        let reply = conn.read().unwrap().body;
        conn.send(reply);
    });
    let abide = serve(
        &Sandbox::new(),
        &format!("https://{}", upstream.address),
        "tls: {insecure: true}",
    );
    assert_eq!(abide.post("/", "HTTP/1.0 200 OK\r\n\r\nok").text(), "ok");
    assert!(
        abide
            .begin(
                "POST",
                "/",
                "HTTP/1.0 200 OK\r\nContent-Length: 8\r\n\r\nhalf"
            )
            .read()
            .is_err()
    );
}

#[test]
fn a_bad_certificate_that_a_tcp_probe_cannot_see_blocks_its_endpoint_until_it_is_trusted() {
    let (ca, backend, sandbox) = (Ca::new(), ok(), Sandbox::new());
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), backend.address);
    sandbox.write("ca.pem", Ca::new().pem);
    sandbox.configure_api(
        &front.url(),
        "tls: {ca: ca.pem}\nreadiness: {probes: {tcp: true}, interval: 10ms}",
        "",
    );
    let abide = sandbox.serve();
    assert_blocked(&abide.get("/"), "unknown issuer");
    abide.await_state("blocked");
    sandbox.write("ca.pem", &ca.pem);
    abide.await_state("ready");
    assert_eq!(abide.get("/").status, 200);
}
