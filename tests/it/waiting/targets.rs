//! `abide wait TARGET... -- CMD`, and the flags that shape a probe.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{assert_ran, with_health_at};
use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Abide, Reply, Sandbox, Upstream, eventually};
use crate::run::Wrapped;

fn start(sandbox: &Sandbox, args: &[&str]) -> Wrapped {
    Wrapped::spawn(sandbox, sandbox.command(&[&["wait"], args].concat()))
}

#[test]
fn every_target_is_needed_and_then_abide_becomes_the_command() {
    let (web, health) = with_health_at("/-/ready?full=1", 503);
    let database = Upstream::stopped(|_, _| Reply::close());
    let web_target = format!("{}/-/ready?full=1", web.url());
    let database_target = format!("tcp://{}", database.address);
    let sandbox = Sandbox::new();
    sandbox.write("abide.yaml", "this file is: [not read");
    let script = "echo \"started by $PPID\"; exit 7";
    let mut wait = start(
        &sandbox,
        &[&web_target, &database_target, "--", "sh", "-c", script],
    );

    wait.await_stderr("/-/ready is waiting: GET /-/ready answered 503");
    health.store(200, SeqCst);
    wait.await_stderr("/-/ready is ready");
    assert_eq!(wait.stdout(), "");
    database.up();
    assert_eq!(wait.await_exit(), 7);
    wait.await_stdout(&format!("started by {}", std::process::id()));
    wait.await_stderr(&format!(
        "{database_target} is ready: only a connection was checked"
    ));
    assert!(!wait.stderr().contains("full=1"));
}

#[test]
fn a_timeout_names_every_target_that_is_not_ready_and_runs_nothing() {
    let [first, second] = [(); 2].map(|()| Upstream::stopped(|_, _| Reply::close()));
    let [first, second] = [&first, &second].map(|server| server.address.to_string());
    let ran = Sandbox::new().run(&["wait", &first, &second, "--timeout=1s", "--", "echo", "ran"]);
    let [first, second] = [first, second].map(|target| format!("{target} is not ready after 1"));
    assert_ran(&ran, 1, &[&first, &second]);
    assert_eq!(ran.stdout, "");
}

#[test]
fn a_command_that_cannot_start_has_a_shells_exit_code() {
    let (server, _) = with_health_at("/", 200);
    let run = |program| Sandbox::new().run(&["wait", &server.url(), "--", program]);
    assert_ran(&run("no-such-program"), 127, &["command not found"]);
    assert_ran(&run("/etc/passwd"), 126, &["cannot run /etc/passwd"]);
}

#[test]
fn a_signal_ends_the_wait() {
    let (server, _) = with_health_at("/", 503);
    let mut wait = start(&Sandbox::new(), &[&server.url(), "--", "true"]);
    wait.await_stderr("answered 503");
    wait.signal(Signal::TERM);
    assert_eq!(wait.await_exit(), 143);
}

#[test]
fn a_url_without_a_path_only_has_to_answer_without_a_server_error() {
    let (server, _) = with_health_at("/", 404);
    assert_ran(&Sandbox::new().run(&["wait", &server.url()]), 0, &[]);
    let mut with_path = start(&Sandbox::new(), &[&format!("{}/", server.url())]);
    with_path.await_stderr("is waiting: GET / answered 404");
    with_path.signal(Signal::TERM);
    with_path.await_exit();
}

#[test]
fn a_ready_target_is_left_alone_until_a_last_check_which_it_must_pass() {
    let (early, early_health) = with_health_at("/", 200);
    let (late, late_health) = with_health_at("/", 503);
    let targets = [
        format!("{}/early", early.url()),
        format!("{}/late", late.url()),
    ];
    let mut wait = start(&Sandbox::new(), &[&targets[0], &targets[1]]);
    eventually("some seconds pass", || late.count("/") > 5);
    assert_eq!(early.count("/"), 1);

    early_health.store(503, SeqCst);
    late_health.store(200, SeqCst);
    wait.await_stderr("/early is waiting: GET /early answered 503");
    early_health.store(200, SeqCst);
    assert_eq!(wait.await_exit(), 0);
}

#[test]
fn an_answer_that_a_corporate_proxy_may_have_made_itself_is_not_ready() {
    for (status, code) in [(407, 1), (403, 1), (404, 1), (401, 0)] {
        let proxy = Upstream::start(move |_, _| Reply::new(status, ""));
        let sandbox = Sandbox::new().env("HTTP_PROXY", proxy.url());
        let timeout = ["--timeout=1m", "--timeout=1ms"][code as usize];
        assert_ran(
            &sandbox.run(&["wait", "http://search.invalid:9200", timeout]),
            code,
            &[],
        );
    }
}

#[test]
fn a_tcp_target_goes_around_an_http_proxy() {
    let proxy = Upstream::start(|_, _| Reply::new(200, ""));
    let sandbox = Sandbox::new().env("HTTP_PROXY", proxy.url());
    let ran = sandbox.run(&["wait", "tcp://db.invalid:5432", "--timeout=1s"]);
    assert_ran(&ran, 1, &["is not ready"]);
    assert!(proxy.seen().is_empty());
}

#[test]
fn a_bad_target_or_flag_exits_2_and_names_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "two.yaml",
        "upstreams: {a: {url: 'http://a.invalid'}, b: {url: 'http://b.invalid'}}",
    );
    sandbox.write("intercept.yaml", "upstreams: {a: {intercept: a.invalid}}");
    for (args, said) in [
        ("", "give a target"),
        ("tcp://db.invalid", "a port"),
        ("tcp://db.invalid:70000", "a port"),
        ("tcp://db.invalid:5432/app", "only an HTTP target"),
        (
            "postgres://app:hunter2@db.invalid:5432",
            "target 1: its scheme is not supported",
        ),
        ("http://app:12/hunter2@db.invalid/", "`%2F`"),
        ("http://", "invalid URL"),
        ("db.invalid:5432 --give-up-after soon", "--give-up-after: "),
        ("db.invalid:5432 --preset valut", "vault"),
        ("db.invalid:5432 migrate", "a command goes after `--`"),
        ("db.invalid:5432 --probe-body up", "need an HTTP target"),
        (
            "http://a.invalid/ --probe-body (",
            "--probe-body: invalid regex",
        ),
        (
            "http://a.invalid/ --probe-header hunter2",
            "--probe-header: expected `Name: value`",
        ),
        (
            "http://a.invalid/ --stable-for 5",
            "--stable-for: a duration needs a unit",
        ),
        (
            "https://a.invalid/ --ca absent.pem",
            "--ca: cannot read this file",
        ),
        (
            "https://a.invalid/ --cert two.yaml",
            "`cert` and `key` go together",
        ),
        (
            "--upstream http://a.invalid --probe-body up",
            "there is no probe",
        ),
        (
            "--upstream http://a.invalid --probe-header A:hunter2",
            "there is no probe",
        ),
        (
            "--upstream http://a.invalid --give-up-after 0s",
            "--give-up-after: ",
        ),
        (
            "-c two.yaml --probe-header A:hunter2",
            "--probe-header needs a file with one upstream",
        ),
        (
            "-c two.yaml --cert a --key b",
            "--cert needs a file with one upstream",
        ),
        ("-c intercept.yaml --probe /up", "do not go together"),
        ("--preset vault", "VAULT_ADDR"),
    ] {
        let args: Vec<&str> = ["wait"]
            .into_iter()
            .chain(args.split_whitespace())
            .collect();
        let ran = sandbox.run(&args);
        assert_ran(&ran, 2, &[said]);
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn a_probe_takes_its_header_its_body_and_its_certificates_from_flags() {
    let server = Upstream::start(|request, earlier| match request.header("x-token") {
        Some("a: b") if earlier < 2 => Reply::new(200, "starting"),
        Some("a: b") => Reply::new(200, "state: up"),
        _ => Reply::new(401, ""),
    });
    let ca = Ca::new();
    let config = ca
        .issue(&["localhost"])
        .server_with(rustls::ALL_VERSIONS, Some(&ca));
    let front = TlsFront::start(config, server.address);
    let client = ca.issue(&["client"]);
    let sandbox = Sandbox::new();
    sandbox.write("ca.pem", &ca.pem);
    sandbox.write("cert.pem", &client.cert);
    sandbox.write("key.pem", &client.key);
    let target = format!("{}/health", front.url());
    assert_ran(
        &sandbox.run(&["wait", &target]),
        1,
        &["waiting cannot help"],
    );

    let tls = ["--ca=ca.pem", "--cert=cert.pem", "--key=key.pem"];
    let probe = ["--probe-header=X-Token: a: b", "--probe-body=up$"];
    let ran = sandbox.run(&[&["wait", &target][..], &tls, &probe].concat());
    assert_ran(&ran, 0, &["probes pass"]);
    assert!(server.count("/health") >= 3);
}

#[test]
fn a_path_in_a_flag_is_relative_to_the_shell_and_the_host_can_be_kept() {
    let server = Upstream::start(|_, _| Reply::new(200, ""));
    let ca = Ca::new();
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), server.address);
    let sandbox = Sandbox::new();
    sandbox.write("ca.pem", &ca.pem);
    sandbox.write(
        "tmp/api.yaml",
        format!("upstreams: {{api: {{url: '{}'}}}}", front.url()),
    );
    let args = "serve -c tmp/api.yaml --listen 0 --admin 0 --ca ca.pem --preserve-host";
    let abide = Abide::spawn(
        &sandbox,
        sandbox.command(&args.split(' ').collect::<Vec<_>>()),
    );
    let response = abide
        .connect()
        .call("GET / HTTP/1.1\r\nHost: kept.test\r\n\r\n");
    assert_eq!(response.status, 200);
    assert_eq!(server.seen()[0].header("host"), Some("kept.test"));
}

#[test]
fn stable_for_makes_any_kind_of_wait_last() {
    let (server, _) = with_health_at("/", 200);
    let url = server.url();
    for what in [
        &[&*url][..],
        &[&server.address.to_string()],
        &["--upstream", &url],
    ] {
        let started = Instant::now();
        let ran = Sandbox::new().run(&[&["wait", "--stable-for=2500ms"], what].concat());
        assert_ran(&ran, 0, &[]);
        assert!(started.elapsed() >= Duration::from_millis(2500), "{ran:?}");
    }
}

#[test]
fn equivalent_endpoints_are_said_to_be_that() {
    let (alive, _) = with_health_at("/", 200);
    let dead = Upstream::stopped(|_, _| Reply::close());
    let ran = Sandbox::new().run(&[
        "wait",
        "--upstream",
        &alive.url(),
        "--upstream",
        &dead.url(),
    ]);
    assert_ran(
        &ran,
        0,
        &[
            "2 endpoints are taken as equivalent",
            "only a connection was checked",
        ],
    );
}
