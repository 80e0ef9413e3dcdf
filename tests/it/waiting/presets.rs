//! Waiting by a preset's probes, for an upstream or for what the environment names.

use std::sync::atomic::Ordering::SeqCst;

use super::{assert_ran, with_health_at};
use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Reply, Sandbox, Upstream};
use crate::run::Wrapped;

const NODE_TYPES: &str = "/api/2.0/clusters/list-node-types";

#[test]
fn a_sealed_vault_is_not_ready_however_it_is_named() {
    let (vault, health) = with_health_at("/v1/sys/health", 503);
    let url = vault.url();
    let named = Sandbox::new().env("VAULT_ADDR", &url);
    let waits = [
        (
            Sandbox::new(),
            &["wait", "--preset=vault", "--upstream", &url][..],
        ),
        (Sandbox::new(), &["wait", "--preset=vault", &url]),
        (named.clone(), &["wait", "--preset=vault"]),
        (named.clone(), &["wait"]),
        (named.clone(), &["run", "--wait", "--", "true"]),
    ];
    let waits = waits.map(|(sandbox, args)| Wrapped::spawn(&sandbox, sandbox.command(args)));
    for wait in &waits {
        wait.await_stderr("is waiting: GET /v1/sys/health answered 503");
    }
    health.store(200, SeqCst);
    for mut wait in waits {
        assert_eq!(wait.await_exit(), 0);
        wait.await_stderr("is ready: probes pass");
    }
}

#[test]
fn a_bare_run_waits_for_five_passes_in_a_row_with_the_token() {
    let workspace = Upstream::start(|request, earlier| match request.header("authorization") {
        Some("Bearer dapi1") if earlier == 1 => Reply::new(400, "Unknown worker environment"),
        Some("Bearer dapi1") => Reply::new(200, "{}"),
        _ => Reply::new(401, ""),
    });
    let sandbox = Sandbox::new()
        .env("DATABRICKS_HOST", format!("{}/?o=1", workspace.url()))
        .env("DATABRICKS_TOKEN", "dapi1");
    let ran = sandbox.run(&["run", "--wait", "--", "echo", "applied"]);
    assert_ran(&ran, 0, &["of 5 passes"]);
    assert_eq!(ran.stdout, "applied\n");
    assert_eq!(workspace.count(NODE_TYPES), 7);
    assert!(!ran.stderr.contains("dapi1"));
}

#[test]
fn a_service_behind_the_forward_proxy_is_waited_for() {
    // The name resolves nowhere, so the corporate proxy stands in for the server.
    let (proxy, _) = with_health_at("/", 200);
    let sandbox = Sandbox::new()
        .env("HTTP_PROXY", proxy.url())
        .env("PROMETHEUS_URL", "prometheus.invalid:9090");
    let ran = sandbox.run(&["run", "--wait", "--timeout=1m", "--", "true"]);
    assert_ran(&ran, 0, &["PROMETHEUS_URL is ready: probes pass"]);
    assert_eq!(proxy.count("http://prometheus.invalid:9090/-/ready"), 1);

    let ran = sandbox.run(&["run", "--wait", "--intercept=other.invalid", "--", "true"]);
    assert_ran(&ran, 0, &["nothing to wait for"]);
}

#[test]
fn a_service_is_reached_with_the_certificates_in_its_own_variables() {
    let (vault, _) = with_health_at("/", 200);
    let ca = Ca::new();
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), vault.address);
    let sandbox = Sandbox::new().env("VAULT_ADDR", front.url());
    assert_ran(&sandbox.run(&["wait"]), 1, &["VAULT_ADDR is blocked"]);
    sandbox.write("ca.pem", &ca.pem);
    assert_ran(
        &sandbox.env("VAULT_CACERT", "ca.pem").run(&["wait"]),
        0,
        &["probes pass"],
    );
}

#[test]
fn a_token_goes_only_to_the_server_that_it_is_for() {
    let (server, _) = with_health_at("/", 200);
    let args = ["wait", "--preset=databricks", "--upstream", &server.url()];
    let unprobed = "only a connection was checked";
    assert_ran(
        &Sandbox::new().run(&args),
        0,
        &["DATABRICKS_TOKEN is not set", unprobed],
    );
    let with_token = Sandbox::new().env("DATABRICKS_TOKEN", "dapi1");
    let elsewhere = with_token.clone().env("DATABRICKS_HOST", "other.invalid");
    assert_ran(
        &elsewhere.run(&args),
        0,
        &["may be meant for another server", unprobed],
    );
    let other_variable = with_token.env("OTHER", server.url());
    let ran = other_variable.run(&[
        "run",
        "--wait",
        "--preset=databricks",
        "--env=OTHER",
        "--",
        "true",
    ]);
    assert_ran(&ran, 0, &["may be meant for another server"]);
    assert!(server.seen().is_empty());

    let ran = elsewhere.run(&[&args[..], &["--probe-header=authorization: Bearer own"]].concat());
    assert_ran(&ran, 0, &["probes pass"]);
    assert_eq!(server.seen()[0].all("authorization"), ["Bearer own"]);
}

#[test]
fn a_variable_that_holds_no_url_is_not_passed_over_in_silence() {
    let sandbox = Sandbox::new().env("VAULT_ADDR", "http://app:hunter2@bad host");
    for (args, code) in [
        (&["wait", "--preset=vault"][..], 2),
        (&["run", "--wait", "--", "true"], 0),
    ] {
        let ran = sandbox.run(args);
        assert_ran(&ran, code, &["VAULT_ADDR: invalid URL"]);
        assert!(!ran.stderr.contains("hunter2"));
    }
}

#[test]
fn the_users_probes_replace_the_presets() {
    let (vault, _) = with_health_at("/v1/sys/health", 503);
    let ran = Sandbox::new().run(&["wait", "--preset=vault", &format!("{}/own", vault.url())]);
    assert_ran(&ran, 0, &[]);
    assert_eq!(vault.count("/v1"), 0);
}

#[test]
fn a_deadline_beyond_the_clients_timeout_gets_one_warning() {
    let sandbox = Sandbox::new().env("DATABRICKS_HOST", "workspace.invalid");
    let warnings = |args: &str| {
        let ran = sandbox.run(&args.split(' ').collect::<Vec<_>>());
        assert_ran(&ran, 0, &[]);
        assert_eq!(
            ran.stderr.contains("60s timeout"),
            ran.stderr.contains("--wait")
        );
        ran.stderr.matches("60s timeout").count()
    };
    let check = "check --upstream https://workspace.invalid --preset databricks";
    assert_eq!(warnings(check), 0);
    assert_eq!(warnings(&format!("{check} --deadline 60s")), 0);
    assert_eq!(warnings(&format!("{check} --deadline 10m")), 1);
    assert_eq!(warnings("run --deadline 10m -- true"), 1);
    assert_eq!(
        warnings("run --preset databricks --deadline 10m -- true"),
        1
    );
    assert_eq!(
        warnings("run --preset databricks --env DATABRICKS_HOST --deadline 10m -- true"),
        1
    );
}
