//! `after_write` and `after_delete`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{QUICK, flaky, is_rescued};
use crate::explain::explain;
use crate::harness::rig::{Rig, TRANSPORTS};
use crate::harness::{Abide, Sandbox, request};

fn keys(after: &str) -> String {
    format!(
        "deadline: 1h\nretry: {{{QUICK}, rules: {{name: lag, response: {{status: 404}}, {after}}}}}"
    )
}

#[test]
fn an_id_in_a_compressed_response_that_arrives_in_pieces_is_remembered() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, &keys("after_write: 1h"));
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(br#"{"id": "t-12345"}"#).unwrap();
        let body = encoder.finish().unwrap();
        let mut client = rig.begin("POST", "/things", &[], "{}");
        let mut server = rig.origin.next();
        server.head(201, &["content-encoding: gzip"]);
        server.data(&body[..10]);
        // Nothing is held back for the memory's sake.
        client.await_bytes(10);
        server.data(&body[10..]);
        server.end();
        assert_eq!(client.read().body, body);

        let mut client = rig.get("/things/t-12346");
        rig.origin.next().answer(404, "");
        assert_eq!(client.read().status, 404, "{transport:?}");
        let mut client = rig.get("/things/t-12345");
        rig.origin.next().answer(404, "");
        rig.origin.next().answer(200, "");
        assert_eq!(client.read().status, 200, "{transport:?}");
    }
}

#[test]
fn reading_or_deleting_a_thing_makes_its_404s_final() {
    let server = flaky(&[], "");
    let abide = Abide::proxy(&server.url(), &keys("after_write: 1h"));
    for name in ["read", "deleted"] {
        abide.call("PUT", &format!("/things/{name}"), &[], "");
    }
    assert!(is_rescued(&abide, "GET /things/read?fail=404", &[]));
    assert!(!is_rescued(&abide, "GET /things/read/tags?fail=404", &[]));
    abide.call("DELETE", "/things/deleted", &[], "");
    assert!(!is_rescued(&abide, "GET /things/deleted?fail=404", &[]));
}

#[test]
fn a_write_through_an_upstream_without_such_a_rule_counts_for_another() {
    let (first, second) = (flaky(&[], ""), flaky(&[], ""));
    let sandbox = Sandbox::new();
    sandbox.configure(&format!(
        "forward_proxy: {{listen: 0}}\nupstreams:\n  a: {{intercept: '{}'}}\n  b:\n    intercept: '{}'\n    {}",
        &first.url()[7..],
        &second.url()[7..],
        keys("after_write: 1h, safe_to_resend: true").replace('\n', "\n    ")
    ));
    let abide = sandbox.serve();
    let post = |url: String, body| {
        abide
            .connect()
            .call(request("POST", &url, &[], body))
            .status
    };
    assert_eq!(post(first.url() + "/roles", r#"{"name": "app-role"}"#), 200);
    assert_eq!(
        post(
            second.url() + "/f?fail=404",
            r#"{"role": "arn:role/app-role"}"#
        ),
        200
    );
    assert_eq!(
        post(second.url() + "/f?fail=404", r#"{"role": "arn:role/typo"}"#),
        404
    );
}

#[test]
fn a_propagation_rule_waits_only_briefly_for_a_write_that_was_not_seen() {
    let server = crate::harness::Upstream::start(|_, _| crate::harness::Reply::new(404, ""));
    let abide = Abide::proxy(
        &server.url(),
        &keys("after_write: {within: 1h, unseen: 300ms}"),
    );
    assert_eq!(abide.get("/things/typo").gave_up(), Some("deadline"));
}

#[test]
fn after_delete_holds_once_anything_has_been_deleted() {
    let server = flaky(&[], "");
    let abide = Abide::proxy(&server.url(), &keys("after_delete: 1h"));
    assert!(!is_rescued(&abide, "GET /a?fail=404", &[]));
    abide.call("DELETE", "/things/other", &[], "");
    assert!(is_rescued(&abide, "GET /b?fail=404", &[]));
}

#[test]
fn explain_says_which_write_decided() {
    let sandbox = Sandbox::new();
    sandbox.configure_api("https://api.test", &keys("after_write: 30s"), "");
    sandbox.write("created", "HTTP/1.1 201 Created\r\n\r\n{\"id\": \"t-1\"}");
    let after = [
        "--path",
        "/things/t-1",
        "--after",
        "POST /things",
        "--after-response",
        "created",
    ];
    let report = explain(&sandbox, &after, "HTTP/1.1 404 Not Found");
    assert_eq!(report["action"], "retry");
    assert!(
        report["after"].as_str().unwrap().contains("`/things/t-1`"),
        "{report}"
    );
    let alone = explain(&sandbox, &after[..2], "HTTP/1.1 404 Not Found");
    assert_eq!(alone["action"], "pass");
    assert!(
        alone["near_misses"][0]["why"]
            .as_str()
            .unwrap()
            .contains("--after")
    );
}
