//! A write is saved in the same way however it arrives.

use super::listed;
use crate::harness::rig::{Rig, TRANSPORTS};
use crate::harness::{Reply, Sandbox, Upstream, eventually};
use crate::retries::EAGER;

#[test]
fn a_route_that_matches_the_host_saves_a_write_whose_client_leaves() {
    let keys =
        "deadline: 1h\nroutes: {request: {headers: {host: 'localhost.*'}}, outlive_client: true}";
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, keys);
        rig.pause();
        let client = rig.begin("POST", "/state", &[], "serial 1");
        rig.abide.await_waiting(1);
        drop(client);
        assert_eq!(listed(&rig.abide.sandbox, "state"), ["in_flight"]);
        rig.unpause();
        assert_eq!(rig.origin.next().answer(200, "").text(), "serial 1");
        eventually("the file is removed", || {
            listed(&rig.abide.sandbox, "id").is_empty()
        });
    }
}

#[test]
fn a_saved_write_is_resent_by_a_rule_that_matches_the_host() {
    let keys = "deadline: 1h
routes: {outlive_client: true}
retry:
  backoff: {initial: 1ms}
  rules: {request: {headers: {host: 'localhost.*'}}, response: {status: 409}, safe_to_resend: true}";
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, keys);
        let mut client = rig.begin("POST", "/state", &[], "serial 1");
        rig.origin.next().answer(409, "");
        rig.origin.next().answer(200, "");
        assert_eq!(client.read().status, 200);
    }
}

#[test]
fn a_write_above_the_limit_on_file_sizes_is_a_503_and_the_next_is_saved() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let sandbox = Sandbox::new();
    let keys = format!("{EAGER}\nroutes: {{outlive_client: true}}");
    sandbox.configure_api(&upstream.url(), &keys, "");
    let abide = sandbox.serve_after("ulimit -f 64");
    let response = abide.post("/large", vec![0; 500_000]);
    assert_eq!((response.status, upstream.count("/")), (503, 0));
    assert!(listed(&sandbox, "id").is_empty());
    assert_eq!(abide.post("/small", "serial 1").status, 200);
}
