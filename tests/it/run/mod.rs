//! `abide run`. The command is a shell script; where it would make requests, the test makes them in its place.

mod any_host;
mod background;
mod kubeconfig;
mod lingering;
mod report;
mod rerun;
mod signals;
mod summary;
mod variables;
mod wrapped;

use std::fs;

use rustix::process::Signal;

pub use self::wrapped::Wrapped;
use crate::harness::{Conn, Reply, Sandbox, Upstream, eventually, request};
use crate::saved::listed;

const SAVING: &str =
    "env: API\ndeadline: 1h\nroutes: {request: {method: POST}, outlive_client: true}";

fn accepting() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, ""))
}

#[test]
fn abide_exits_as_the_command_did() {
    let (upstream, sandbox) = (accepting(), Sandbox::new());
    sandbox.write("not-executable", "");
    for (command, code, said) in [
        (&["sh", "-c", "exit 0"][..], 0, ""),
        (&["sh", "-c", "exit 42"], 42, ""),
        (&["sh", "-c", "kill -KILL $$"], 137, ""),
        (&["sh", "-c", "kill -PIPE $$"], 141, ""),
        (
            &["no-such-command"],
            127,
            "no-such-command: command not found",
        ),
        (&["./not-executable"], 126, "cannot run ./not-executable"),
    ] {
        let ran = sandbox.run(&[&["run", "--upstream", &upstream.url(), "--"], command].concat());
        assert!(
            ran.code == Some(code) && ran.stderr.contains(said),
            "{command:?}: {ran:?}"
        );
    }
}

#[test]
fn the_command_keeps_its_arguments_and_its_three_streams() {
    let upstream = accepting();
    let script = r#"read answer; echo "$answer|$1|$2"; echo complaint >&2"#;
    let args = [
        "run",
        "--upstream",
        &upstream.url(),
        "--",
        "sh",
        "-c",
        script,
        "sh",
        "--wait",
        "a b",
    ];
    let ran = Sandbox::new().run_with_input(&args, "yes\n");
    assert_eq!(ran.stdout, "yes|--wait|a b\n");
    assert!(ran.stderr.starts_with("complaint\n"), "{ran:?}");
}

#[test]
fn bad_usage_starts_nothing() {
    let sandbox = Sandbox::new()
        .env("API", accepting().url())
        .env("FTP", "ftp://localhost");
    for (flags, said) in [
        (&["--env", "UNSET"][..], "UNSET is not set"),
        (&["--env", "FTP"], "FTP does not hold a URL"),
        (&["--env", "API", "--env", "A=b"], "without a value"),
        (&["--env", "API", "--preset", "databrick"], "databricks"),
    ] {
        let ran = sandbox.run(&[&["run"], flags, &["--", "sh", "-c", "echo started"]].concat());
        assert!(
            ran.code == Some(2) && ran.stdout.is_empty() && ran.stderr.contains(said),
            "{flags:?}: {ran:?}"
        );
    }
}

#[test]
fn a_url_under_the_upstream_keeps_its_rest_and_any_other_value_becomes_the_listener() {
    let upstream = accepting();
    let (base, host) = (format!("{}/v1", upstream.url()), upstream.address);
    let cases = [
        ("SAME", base.clone(), "http://LISTENER"),
        (
            "BELOW",
            format!("{base}/state/a?x=1"),
            "http://LISTENER/state/a?x=1",
        ),
        (
            "LOGIN",
            format!("http://me:pw@{host}/v1/a"),
            "http://me:pw@LISTENER/a",
        ),
        ("BESIDE", format!("{base}0/a"), "http://LISTENER"),
        ("EMPTY", String::new(), "http://LISTENER"),
    ];
    let sandbox = cases
        .iter()
        .fold(Sandbox::new().env("UNNAMED", &base), |sandbox, case| {
            sandbox.env(case.0, &case.1)
        });
    let mut flags = vec!["--upstream", &base, "--env", "UNSET"];
    flags.extend(cases.iter().flat_map(|case| ["--env", case.0]));
    let run = Wrapped::start(&sandbox, &flags);
    for (name, _, expected) in &cases {
        assert_eq!(
            run.variable(name),
            Some(expected.replace("LISTENER", &run.address("UNSET").to_string()))
        );
    }
    assert_eq!(run.variable("UNNAMED"), Some(base));
    assert_eq!(
        (run.variable("HTTPS_PROXY"), run.variable("SSL_CERT_FILE")),
        (None, None)
    );
    run.call("UNSET", "GET", "/a");
    assert_eq!(upstream.count("/v1/a"), 1);
}

#[test]
fn the_first_variable_names_the_upstream_and_runs_do_not_collide() {
    let upstream = accepting();
    let sandbox = Sandbox::new().env("API", format!("{}/state/a", upstream.url()));
    let runs = [(); 2].map(|()| Wrapped::start(&sandbox, &["--env", "API"]));
    assert_ne!(runs[0].address("API"), runs[1].address("API"));
    for mut run in runs {
        assert_eq!(
            run.variable("API"),
            Some(format!("http://{}/state/a", run.address("API")))
        );
        run.call("API", "GET", "/state/a");
        assert_eq!(
            (run.finish(), &*run.stderr()),
            (0, ""),
            "nothing happened, so nothing is said"
        );
    }
    assert_eq!(upstream.count("/state/a"), 2);
}

#[test]
fn each_variable_finds_its_own_upstream_and_a_taken_port_is_no_obstacle() {
    let (one, two) = (accepting(), accepting());
    let (taken, sandbox) = (accepting(), Sandbox::new().env("TWO", two.url()));
    let (first, second, port) = (one.url(), two.url(), taken.address);
    sandbox.configure(&format!(
        "upstreams: {{a: {{url: '{first}', env: ONE, listen: '{port}'}}, b: {{url: '{second}'}}}}"
    ));
    let run = Wrapped::start(&sandbox, &["--env", "TWO"]);
    run.call("ONE", "GET", "/one");
    run.call("TWO", "GET", "/two");
    assert_eq!(
        (one.count("/one"), two.count("/two"), taken.count("/")),
        (1, 1, 0)
    );
}

#[test]
fn wait_starts_the_command_only_once_the_gate_is_open() {
    let sandbox = Sandbox::new();
    let log = sandbox.path("probes");
    let upstream = Upstream::start(move |_, earlier| {
        fs::write(&log, (earlier + 1).to_string()).unwrap();
        Reply::new(if earlier < 3 { 503 } else { 200 }, "")
    });
    sandbox.configure_api(
        &upstream.url(),
        "readiness: {probes: {path: /up}, interval: 5ms, ready_interval: none}",
        "",
    );
    let ran = sandbox.run(&[
        "run",
        "--wait",
        "--",
        "sh",
        "-c",
        "read count < probes; echo $count",
    ]);
    assert_eq!((ran.code, &*ran.stdout), (Some(0), "6\n"), "{ran:?}");
}

#[test]
fn a_wait_that_fails_or_is_interrupted_never_starts_the_command() {
    let (upstream, sandbox) = (Upstream::start(|_, _| Reply::new(503, "")), Sandbox::new());
    let flags = ["--upstream", &upstream.url(), "--probe", "/up", "--wait"];
    let mut interrupted = Wrapped::script(&sandbox, &flags, "echo started");
    eventually("it probes", || upstream.count("/up") > 0);
    interrupted.signal_group(Signal::INT);
    assert_eq!(
        (interrupted.await_exit(), &*interrupted.stdout()),
        (130, "")
    );
    let mut late = Wrapped::script(
        &sandbox,
        &[&flags[..], &["--timeout", "100ms"]].concat(),
        "echo started",
    );
    assert_eq!((late.await_exit(), &*late.stdout()), (1, ""));
}

#[test]
fn a_waiting_request_gets_a_line_and_the_end_a_summary() {
    let upstream = Upstream::stopped(|request, earlier| match (&*request.target, earlier) {
        ("/spent", _) => Reply::with(429, &["Retry-After: 7200"], ""),
        (_, 0 | 1) => Reply::new(400, "warming up"),
        _ => Reply::new(200, ""),
    });
    let sandbox = Sandbox::new().env("API", upstream.url());
    let mut run = Wrapped::start(
        &sandbox,
        &["--env", "API", "--retry-on", "warming", "--deadline", "1h"],
    );
    let mut client = Conn::open(run.address("API"));
    client.send(request("POST", "/jobs?key=s3cret", &[], "spec"));
    let line = run.await_stderr("POST /jobs is waiting");
    assert!(line.contains("refused"), "{line}");
    upstream.up();
    assert_eq!(client.read().unwrap().status, 200);
    assert_eq!(run.call("API", "GET", "/spent").status, 429);
    assert_eq!(run.finish(), 0);

    let summary = run.await_stderr("recovered 1 of 2 requests");
    for part in [
        "transient_errors[0] x2",
        "waited ",
        "gave up on 1 (retry_after x1)",
    ] {
        assert!(summary.contains(part), "{summary}");
    }
    let said = run.stderr();
    assert!(
        said.lines().all(|line| line.starts_with("abide: ")) && !said.contains("s3cret"),
        "{said}"
    );
}

#[test]
fn a_command_that_makes_no_request_is_said_to_have_gone_around() {
    let ran = Sandbox::new()
        .env("API", accepting().url())
        .run(&["run", "--env", "API", "--", "sh", "-c", ":"]);
    assert!(
        ran.code == Some(0) && ran.stderr.contains("went around the proxy"),
        "{ran:?}"
    );
}

/// A run whose command has exited 0, while its write still waits for the upstream.
fn with_a_write_left(sandbox: &Sandbox, upstream: &Upstream) -> Wrapped {
    sandbox.configure_api(&upstream.url(), SAVING, "");
    let mut run = Wrapped::start(sandbox, &[]);
    Conn::open(run.address("API")).send(request("POST", "/state", &[], "state"));
    eventually("the write is saved", || listed(sandbox, "id").len() == 1);
    run.let_go();
    run.await_stderr("finishing 1 saved write");
    run
}

#[test]
fn a_saved_write_is_finished_after_the_command_has_gone() {
    let (upstream, sandbox) = (
        Upstream::stopped(|_, _| Reply::new(200, "")),
        Sandbox::new(),
    );
    let mut run = with_a_write_left(&sandbox, &upstream);
    upstream.up();
    assert_eq!((run.await_exit(), upstream.count("/state")), (0, 1));
    assert!(listed(&sandbox, "id").is_empty());
}

#[test]
fn a_saved_write_that_is_left_fails_the_run_and_is_named() {
    for interrupted in [false, true] {
        let (upstream, sandbox) = (
            Upstream::stopped(|_, _| Reply::new(403, "")),
            Sandbox::new(),
        );
        let mut run = with_a_write_left(&sandbox, &upstream);
        if interrupted {
            run.signal_group(Signal::INT)
        } else {
            upstream.up()
        }
        assert_eq!(run.await_exit(), 1);
        run.await_stderr(&format!("saved as {}", listed(&sandbox, "id")[0]));

        let next = sandbox.run(&["run", "--", "sh", "-c", ":"]);
        assert!(
            next.code == Some(0)
                && next
                    .stderr
                    .contains("1 saved write undelivered from before"),
            "{next:?}"
        );
    }
}

#[test]
fn a_connection_that_outlives_the_command_does_not_keep_abide() {
    let upstream = Upstream::start(|_, _| Reply::hang());
    let mut run = Wrapped::start(
        &Sandbox::new().env("API", upstream.url()),
        &["--env", "API"],
    );
    let mut client = Conn::open(run.address("API"));
    client.send(request("GET", "/watch", &[], ""));
    eventually("it is sent", || upstream.count("/watch") == 1);
    assert_eq!(run.finish(), 0);
    assert!(
        !run.stderr().contains("no request came through"),
        "{}",
        run.stderr()
    );
}
