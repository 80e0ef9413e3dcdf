//! What one client of the forward proxy sends as a credential goes with its own request and no other.

use std::fs;

use crate::harness::{Abide, Message, Reply, Sandbox, Upstream, request};

/// `a:s3cret`, as Basic authentication spells it.
const ENCODED: &str = "YTpzM2NyZXQ";

fn forward_proxy(keys: &str) -> Abide {
    let sandbox = Sandbox::new();
    sandbox.configure(&format!(
        "upstreams: {{api: {{intercept: api.localhost, deadline: 1h, {keys}}}}}
forward_proxy: {{listen: 0}}
log: {{format: json, level: debug, requests: all}}"
    ));
    sandbox.serve()
}

fn ok() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, ""))
}

fn absolute(method: &str, userinfo: &str, host: &str, path: &str) -> Vec<u8> {
    let url = format!("http://{userinfo}{host}{path}");
    request(method, &url, &[&format!("Host: {host}")], "")
}

#[track_caller]
fn sent_to(upstream: &Upstream, path: &str) -> Message {
    let mut seen = upstream.seen().into_iter();
    seen.find(|request| request.target == path).unwrap()
}

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(
        !text.contains("s3cret") && !text.contains(ENCODED),
        "{text}"
    );
}

#[test]
fn a_password_in_one_clients_url_is_not_sent_for_another() {
    for name in ["api.localhost", "API.localhost", "other.localhost"] {
        for userinfo in ["a:s3cret@", "s3cret@", "a:s3cret%21@"] {
            let (upstream, abide) = (ok(), forward_proxy(""));
            let host = format!("{name}:{}", upstream.address.port());
            let call =
                |userinfo, path| abide.connect().call(absolute("GET", userinfo, &host, path));
            call(userinfo, "/first");
            assert_eq!(call("", "/second").status, 200);
            let second = sent_to(&upstream, "/second");
            assert_eq!(second.header("authorization"), None, "{userinfo}{name}");
            assert_no_secret(&second.head);
        }
    }
}

#[test]
fn a_client_with_a_password_of_its_own_is_not_given_the_first_ones() {
    let (upstream, abide) = (ok(), forward_proxy(""));
    let host = format!("api.localhost:{}", upstream.address.port());
    for (userinfo, path) in [("a:s3cret@", "/first"), ("b:own@", "/second")] {
        abide.connect().call(absolute("GET", userinfo, &host, path));
    }
    for request in upstream.seen() {
        if request.target != "/first" {
            assert_no_secret(&request.head);
        }
    }
}

#[test]
fn a_password_in_a_connect_is_not_sent_for_another_client() {
    let (upstream, abide) = (ok(), forward_proxy(""));
    let host = format!("api.localhost:{}", upstream.address.port());
    let host_header = format!("Host: {host}");
    let through_tunnel = |authority: &str, path| {
        let mut conn = abide.connect();
        conn.send(request("CONNECT", authority, &[&host_header], ""));
        // Refusing the first is as good as ignoring its password.
        if conn.read_head().unwrap().status == 200 {
            conn.call(request("GET", path, &[&host_header], ""));
        }
    };
    through_tunnel(&format!("a:s3cret@{host}"), "/first");
    through_tunnel(&host, "/tunnelled");
    abide.connect().call(absolute("GET", "", &host, "/plain"));
    for path in ["/tunnelled", "/plain"] {
        assert_eq!(sent_to(&upstream, path).header("authorization"), None);
    }
}

#[test]
fn a_password_in_a_url_is_neither_shown_nor_saved_nor_used_for_a_later_write() {
    let upstream = ok();
    let abide = forward_proxy(
        "routes: {request: {method: POST}, outlive_client: true, confirm: {passes: 1, probe: {path: /probe}}}",
    );
    let host = format!("api.localhost:{}", upstream.address.port());
    abide
        .connect()
        .call(absolute("GET", "a:s3cret@", &host, "/first"));
    abide.ask_admin("POST", "/upstreams/api/pause");
    let mut writer = abide.connect();
    writer.send(absolute("POST", "", &host, "/write"));
    abide.await_waiting(1);
    for target in ["/status", "/activity", "/metrics"] {
        assert_no_secret(&abide.ask_admin("GET", target).text());
    }
    for file in fs::read_dir(abide.sandbox.path("data/undelivered")).unwrap() {
        assert_no_secret(&fs::read_to_string(file.unwrap().path()).unwrap());
    }
    abide.ask_admin("POST", "/upstreams/api/resume");
    assert_eq!(writer.read().unwrap().status, 200);
    for path in ["/write", "/probe"] {
        assert_no_secret(&sent_to(&upstream, path).head);
    }
    assert_no_secret(&abide.log());
}
