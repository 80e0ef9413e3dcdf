//! What a preset knows about an outage: when it is over, when to stop waiting, and how to word the error.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use super::{assert_ran, with_health_at};
use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, eventually, request};
use crate::run::Wrapped;

const QUICK_KUBERNETES: &str = "presets: kubernetes\ndeadline: 1h\nreadiness: {interval: 10ms}";

#[test]
fn a_presets_probes_only_decide_when_an_outage_is_over() {
    let (server, health) = with_health_at("/readyz", 500);
    let abide = Abide::proxy(&server.url(), QUICK_KUBERNETES);
    assert_eq!(abide.get("/api").text(), "served");
    assert_eq!(server.count("/readyz"), 0);

    server.down();
    let mut held = abide.begin("GET", "/held", "");
    abide.await_state("waiting");
    server.up();
    eventually("it has been probed a few times", || {
        server.count("/readyz") >= 3
    });
    assert_eq!(server.count("/held"), 0);
    health.store(200, SeqCst);
    assert_eq!(held.read().unwrap().text(), "served");
}

#[test]
fn an_intercepted_host_is_probed_after_an_outage_too() {
    let (server, health) = with_health_at("/readyz", 500);
    let sandbox = Sandbox::new();
    let keys = QUICK_KUBERNETES.replace('\n', ", ");
    sandbox.configure(&format!(
        "upstreams: {{all: {{intercept: 127.0.0.1, {keys}}}}}\nforward_proxy: {{listen: 0}}"
    ));
    let abide = sandbox.serve();
    let target = format!("{}/api", server.url());
    assert_eq!(abide.get(&target).text(), "served");
    server.down();
    let mut held = abide.begin("GET", &target, "");
    abide.await_log("is waiting");
    server.up();
    eventually("it has been probed a few times", || {
        server.count("/readyz") >= 3
    });
    assert_eq!(server.count("/api"), 1);
    health.store(200, SeqCst);
    assert_eq!(held.read().unwrap().text(), "served");
}

#[test]
fn a_presets_probe_that_is_only_ever_denied_is_set_aside() {
    let (server, _) = with_health_at("/readyz", 403);
    server.down();
    let abide = Abide::proxy(&server.url(), QUICK_KUBERNETES);
    let mut held = abide.begin("GET", "/held", "");
    abide.await_state("waiting");
    server.up();
    let ran = Sandbox::new().run(&["wait", "--preset=kubernetes", &server.url(), "--timeout=1m"]);
    assert_ran(&ran, 0, &["set aside", "only a connection was checked"]);
    assert_eq!(held.read().unwrap().text(), "served");
    assert!(abide.await_log("set aside").contains("GET /readyz"));
}

#[test]
fn wait_does_not_set_aside_a_probe_whose_token_is_refused() {
    let (workspace, _) = with_health_at("/", 403);
    let sandbox = Sandbox::new().env("DATABRICKS_HOST", workspace.url());
    let ran = sandbox
        .env("DATABRICKS_TOKEN", "dapi1")
        .run(&["wait", "--timeout=13s"]);
    assert_ran(&ran, 1, &["is not ready", "answered 403"]);
}

#[test]
fn after_give_up_after_requests_fail_at_once_until_the_upstream_is_back() {
    let server = Upstream::stopped(|_, _| Reply::new(200, "served"));
    let abide = Abide::proxy(
        &server.url(),
        "deadline: 1h\nreadiness: {give_up_after: 300ms}",
    );
    for _ in 0..2 {
        let refused = abide.post("/jobs", "");
        assert_eq!((refused.status, refused.header("retry-after")), (502, None));
        assert!(
            refused.text().contains("give_up_after"),
            "{}",
            refused.text()
        );
    }
    server.up();
    abide.await_state("ready");
    assert_eq!(abide.post("/jobs", "").text(), "served");
    assert_eq!(server.count("/jobs"), 1);
}

#[test]
fn wait_goes_on_past_give_up_after() {
    let server = Upstream::stopped(|_, _| Reply::close());
    let args = [
        "wait",
        "--upstream",
        &server.url(),
        "--give-up-after=1ms",
        "--timeout=1s",
    ];
    assert_ran(&Sandbox::new().run(&args), 1, &["is not ready after 1"]);
}

#[test]
fn a_preset_gives_up_only_under_run_and_only_without_a_deadline_from_the_user() {
    let server = Upstream::stopped(|_, _| Reply::close());
    let preset = "deadline: 2s\nreadiness: {give_up_after: 100ms}";
    let sandbox = Sandbox::new().env("API", server.url());
    sandbox.write("own.yaml", preset);
    let reason_under_run = |more: &[&str]| {
        let mut run = Wrapped::start(
            &sandbox,
            &[&["--preset=./own.yaml", "--env=API"], more].concat(),
        );
        let mut client = Conn::open(run.address("API"));
        client.send(request("GET", "/", &[], ""));
        assert!(client.read().is_err());
        run.finish();
        run.await_stderr("gave up on 1")
    };
    assert!(reason_under_run(&[]).contains("(blocked x1)"));
    assert!(reason_under_run(&["--deadline=1s"]).contains("(not_ready x1)"));
    assert!(reason_under_run(&["--give-up-after=none"]).contains("(not_ready x1)"));
    sandbox.configure_api(&server.url(), "presets: ./own.yaml", "");
    assert_eq!(sandbox.serve().get("/").status, 503);
}

#[test]
fn a_redirect_to_a_dead_server_is_retried_and_one_to_a_live_server_is_not_followed() {
    let dead = Upstream::stopped(|_, _| Reply::close());
    let leader = Upstream::start(|_, _| Reply::new(200, ""));
    let [to_dead, to_leader] =
        [&dead, &leader].map(|node| format!("Location: {}/v1/a", node.url()));
    let standby = Upstream::start(move |request, earlier| match (&*request.target, earlier) {
        ("/v1/found", _) => Reply::with(302, &[&to_dead], ""),
        ("/v1/lost", _) | (_, 0 | 1) => Reply::with(307, &[&to_dead], ""),
        _ => Reply::with(307, &[&to_leader], ""),
    });
    let keys = "presets: vault\nroutes: {request: {path: lost}, max_attempts: 2}";
    let abide = Abide::proxy(&standby.url(), keys);
    let response = abide.call("PUT", "/v1/a", &[], "secret");
    assert_eq!((response.status, response.attempts()), (307, Some(3)));
    assert!(
        response
            .header("location")
            .unwrap()
            .starts_with(&leader.url())
    );
    assert!(leader.seen().is_empty());

    let lost = abide.get("/v1/lost");
    assert_eq!((lost.status, lost.gave_up()), (307, Some("attempts")));
    assert_eq!(abide.get("/v1/found").attempts(), None);
    assert_eq!(
        Abide::proxy(&standby.url(), "").get("/v1/lost").attempts(),
        None
    );
}

#[test]
fn abides_own_error_has_the_members_that_the_services_clients_read() {
    let server = Upstream::stopped(|_, _| Reply::close());
    let error = |preset: &str| {
        let keys = format!("presets: {preset}\ndeadline: 50ms");
        Abide::proxy(&server.url(), &keys).get("/v1/a").json()
    };
    let vault = error("vault");
    assert_eq!(vault["errors"], json!([vault["message"]]));
    let openai = error("openai");
    assert_eq!(openai["error"]["message"], openai["message"]);
    let gcp = error("gcp");
    assert_eq!(
        (&gcp["error"]["code"], &gcp["status"]),
        (&json!(503), &json!(503))
    );
}

#[test]
fn the_summary_says_how_long_clients_waited_before_they_left() {
    let server = Upstream::stopped(|_, _| Reply::close());
    let sandbox = Sandbox::new().env("API", server.url());
    let mut run = Wrapped::start(&sandbox, &["--env=API", "--deadline=1h"]);
    let mut client = Conn::open(run.address("API"));
    client.send(request("GET", "/", &[], ""));
    run.await_stderr("is waiting");
    drop(client);
    run.finish();
    let line = run.await_stderr("left after");
    assert!(
        line.contains("--wait") && line.contains("timeout"),
        "{line}"
    );
}
