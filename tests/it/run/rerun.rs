//! `--rerun`. Each run of the command says so, and then waits for the test to give it an exit code.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Wrapped;
use crate::harness::{Conn, Reply, Sandbox, Upstream, binary, eventually, request};

const COMMAND: &str = r#"export -p; echo "began $(echo >> runs; grep -c '' runs)"
until [ -e code ] || [ ! -d tmp ]; do sleep 0.02; done; code=$(cat code); rm code; exit $code"#;

pub struct Steered {
    pub run: Wrapped,
    sandbox: Sandbox,
}

impl Steered {
    pub fn start(upstream: &Upstream, flags: &[&str]) -> Self {
        Self::with_input(upstream, flags, Stdio::piped(), "")
    }

    fn with_input(upstream: &Upstream, flags: &[&str], input: Stdio, first: &str) -> Self {
        let sandbox = Sandbox::new().env("API", upstream.url());
        let script = format!("{first}\n{COMMAND}");
        let usual = ["run", "--env", "API", "--report", "report.json"];
        let mut command = sandbox.command(&[&usual, flags, &["--", "sh", "-c", &script]].concat());
        command.stdin(input);
        Self::spawn(sandbox, command)
    }

    fn spawn(sandbox: Sandbox, command: Command) -> Self {
        let run = Wrapped::spawn(&sandbox, command);
        run.await_stdout("began 1");
        Self { run, sandbox }
    }

    /// Whatever comes back, or fails to.
    pub fn call(&self, method: &str, target: &str) {
        self.send(method, target, "");
    }

    pub fn send(&self, method: &str, target: &str, body: &str) {
        let mut client = Conn::open(self.run.address("API"));
        client.send(request(method, target, &[], body));
        _ = client.read();
    }

    /// Leaves a request that has reached `upstream`, after long enough for that to be a timeout.
    fn time_out(&self, upstream: &Upstream, variable: &str, method: &str, target: &str) {
        let before = upstream.seen().len();
        let mut client = Conn::open(self.run.address(variable));
        client.send(request(method, target, &[], ""));
        eventually("it arrives", || upstream.seen().len() > before);
        if target.starts_with("/stalls") {
            client.read_head().unwrap();
        }
        std::thread::sleep(Duration::from_millis(1_300));
    }

    fn exit(&self, code: u8) {
        self.sandbox.write("code", code.to_string());
    }

    /// Returns the report's `exit_code`, `runs` and `transient`.
    #[track_caller]
    pub fn end(&mut self, code: u8) -> Value {
        self.exit(code);
        self.report()
    }

    #[track_caller]
    fn report(&mut self) -> Value {
        let code = self.run.await_exit();
        let report = fs::read(self.sandbox.path("report.json")).unwrap();
        let report: Value = serde_json::from_slice(&report).unwrap();
        assert!(report["exit_code"] == code && report["seconds"].as_f64() > Some(0.0));
        json!([code, report["runs"], report["transient"]])
    }
}

/// A path says how it fails. `/blip`, `/later` and `/lost` do so only as the server's first request.
pub fn failing() -> Upstream {
    Upstream::start(|request, earlier| match (&*request.target, earlier) {
        ("/missing", _) => Reply::new(404, r#"{"message": "no such thing"}"#),
        ("/down", _) | ("/blip", 0) => Reply::new(503, r#"{"message": "try later"}"#),
        ("/later", 0) => Reply::with(429, &["Retry-After: 4"], ""),
        ("/lost", 0) => Reply::close(),
        ("/cut", _) => Reply::script(|conn| {
            conn.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
        }),
        ("/hangs" | "/hangs?watch=true" | "api.invalid:443", _) => Reply::hang(),
        ("/stalls", _) => stalling("application/zip"),
        ("/stalls/events", _) => stalling("text/event-stream"),
        (target, 0) if target.starts_with("/lost?") => Reply::close(),
        _ => Reply::new(200, ""),
    })
}

fn stalling(kind: &'static str) -> Reply {
    Reply::script(move |conn| {
        conn.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: 99\r\n\r\ndata: a\n\n"
        ));
        _ = conn.read_head();
    })
}

const RERUN: [&str; 4] = ["--rerun", "10m", "--deadline", "50ms"];

#[test]
fn each_kind_of_transient_failure_has_the_command_run_again() {
    let cases = [
        ("GET", "/down", "GET /down got 503"),
        ("POST", "/lost", "POST /lost failed: "),
        ("POST", "/cut", "its response broke off"),
    ];
    let upstreams = cases.map(|_| failing());
    let runs = upstreams
        .iter()
        .zip(cases)
        .map(|(upstream, (method, path, said))| {
            let steered = Steered::start(upstream, &RERUN);
            steered.call(method, path);
            // The success of another call makes nothing good.
            steered.call(method, &format!("/other{path}"));
            steered.exit(7);
            (steered, said)
        });
    for (mut steered, said) in runs.collect::<Vec<_>>() {
        let line = steered.run.await_stderr("running it again in 2.0s");
        assert!(
            line.contains("sh exited with 7") && line.contains(said),
            "{line}"
        );
        steered.run.await_stdout("began 2");
        // The second run is judged by itself.
        assert_eq!(steered.end(5), json!([5, 2, false]));
        assert!(!steered.run.stderr().contains("last error"));
    }
}

#[test]
fn any_other_failure_ends_it_at_once() {
    for (deadline, calls) in [
        ("1m", &[][..]),
        ("1m", &[("GET", "/missing")]),
        ("1m", &[("GET", "/blip")]),
        ("1m", &[("POST", "/lost"), ("POST", "/lost")]),
        ("1m", &[("POST", "/cut"), ("POST", "/cut?from=4")]),
    ] {
        let upstream = failing();
        let mut steered = Steered::start(&upstream, &["--rerun", "10m", "--deadline", deadline]);
        calls
            .iter()
            .for_each(|(method, path)| steered.call(method, path));
        assert_eq!(steered.end(1), json!([1, 1, false]), "{calls:?}");
    }
}

#[test]
fn a_command_that_succeeds_is_not_run_again_whatever_it_met() {
    let upstream = failing();
    let mut steered = Steered::start(&upstream, &RERUN);
    steered.call("GET", "/down");
    assert_eq!(steered.end(0), json!([0, 1, false]));
}

#[test]
fn a_host_that_was_down_must_be_ready_first() {
    let upstream = Upstream::stopped(|_, _| Reply::new(200, ""));
    let mut steered = Steered::start(&upstream, &["--rerun", "10m", "--deadline", "1h"]);
    let mut client = Conn::open(steered.run.address("API"));
    client.send(request("GET", "/a", &[], ""));
    steered.run.await_stderr("GET /a is waiting");
    drop(client);
    steered.exit(1);
    steered.run.await_stderr("GET /a lost its client");
    steered.run.await_stderr("waiting to run again");
    std::thread::sleep(Duration::from_millis(2_500));
    assert!(!steered.run.stdout().contains("began 2"));
    upstream.up();
    steered.run.await_stdout("began 2");
    assert_eq!(steered.end(0), json!([0, 2, false]));
}

#[test]
fn a_gate_that_has_given_up_is_an_outage_too() {
    let upstream = Upstream::stopped(|_, _| Reply::new(200, ""));
    let mut steered = Steered::start(&upstream, &["--give-up-after", "50ms"]);
    steered.call("GET", "/");
    steered.run.await_stderr("GET / failed");
    assert_eq!(steered.end(1), json!([1, 1, true]));
}

#[test]
fn a_servers_delay_is_obeyed_or_ends_it_if_there_is_not_the_time() {
    let upstream = failing();
    let mut steered = Steered::start(&upstream, &RERUN);
    let asked = Instant::now();
    steered.call("GET", "/later");
    steered.exit(1);
    steered.run.await_stdout("began 2");
    assert!(asked.elapsed() >= Duration::from_secs(4));
    assert_eq!(steered.end(0), json!([0, 2, false]));

    let upstream = Upstream::start(|_, _| Reply::with(429, &["Retry-After: 7200"], ""));
    let mut steered = Steered::start(&upstream, &RERUN);
    steered.call("GET", "/");
    assert_eq!(steered.end(4), json!([4, 1, true]));
    steered.run.await_stderr("the server asks for 1h59m");
}

#[test]
fn a_signal_ends_it_with_the_commands_code_in_a_pause_and_in_a_run() {
    let upstream = Upstream::stopped(|_, _| Reply::new(200, ""));
    let mut paused = Steered::start(&upstream, &RERUN);
    paused.call("GET", "/");
    paused.exit(9);
    paused.run.await_stderr("running it again");
    paused.run.signal_group(Signal::INT);
    assert_eq!(paused.report(), json!([9, 1, true]));

    // As Terraform does, the command handles the signal and fails in the ordinary way.
    let mut running = Steered::with_input(&upstream, &RERUN, Stdio::null(), "trap 'exit 1' INT");
    running.call("GET", "/");
    running.run.signal_group(Signal::INT);
    assert_eq!(running.report(), json!([1, 1, false]));
    assert!(!running.run.stderr().contains("again"));
}

#[test]
fn input_that_was_read_is_refused_and_input_that_was_not_is_no_obstacle() {
    let (upstream, files) = (failing(), Sandbox::new());
    let mut open_writers: Vec<OwnedFd> = Vec::new();
    let mut runs = Vec::new();
    for first in ["read line", ":"] {
        let file = fs::File::open(files.write("input", "line\n")).unwrap();
        let (pipe, mut pipe_writer) = std::io::pipe().unwrap();
        let (socket, mut socket_writer) = UnixStream::pair().unwrap();
        pipe_writer.write_all(b"line\n").unwrap();
        socket_writer.write_all(b"line\n").unwrap();
        open_writers.extend([pipe_writer.into(), socket_writer.into()]);
        for input in [file.into(), pipe.into(), OwnedFd::from(socket).into()] {
            let steered = Steered::with_input(&upstream, &RERUN, input, first);
            steered.call("GET", "/down");
            steered.exit(3);
            runs.push((first, steered));
        }
    }
    for (first, mut steered) in runs {
        if first == ":" {
            eventually("it runs again", || steered.run.stdout().contains("began 2"));
            assert_eq!(steered.end(0), json!([0, 2, false]));
        } else {
            assert_eq!(steered.report(), json!([3, 1, true]));
            steered.run.await_stderr("read from its standard input");
        }
    }
}

#[test]
fn a_client_that_times_out_has_met_a_transient_failure_unless_it_asked_to_wait() {
    std::thread::scope(|scope| {
        for (target, transient) in [
            ("/hangs", true),
            ("/stalls", true),
            ("/hangs?watch=true", false),
            ("/stalls/events", false),
        ] {
            scope.spawn(move || {
                let upstream = failing();
                let mut steered = Steered::start(&upstream, &[]);
                steered.time_out(&upstream, "API", "GET", target);
                assert_eq!(steered.end(1), json!([1, 1, transient]), "{target}");
                assert_eq!(steered.run.stderr().contains("was silent for"), transient);
            });
        }
    });
}

#[test]
fn so_has_one_whose_connect_is_never_answered() {
    let corporate = failing();
    let sandbox = Sandbox::new().env("HTTPS_PROXY", corporate.url());
    let command = sandbox.command(&["run", "--report", "report.json", "--", "sh", "-c", COMMAND]);
    let mut steered = Steered::spawn(sandbox, command);
    steered.time_out(&corporate, "HTTPS_PROXY", "CONNECT", "api.invalid:443");
    assert_eq!(steered.end(1), json!([1, 1, true]));
}

#[test]
fn a_long_poll_is_no_news_in_a_run_that_succeeds() {
    let upstream = failing();
    let mut steered = Steered::start(&upstream, &[]);
    steered.time_out(&upstream, "API", "GET", "/hangs");
    assert_eq!(steered.end(0), json!([0, 1, false]));
    assert_eq!(steered.run.stderr(), "");
}

#[test]
fn silence_alone_has_the_command_run_again_only_twice() {
    let upstream = failing();
    let mut steered = Steered::start(&upstream, &["--rerun", "10m"]);
    for run in 1..=3 {
        steered.run.await_stdout(&format!("began {run}"));
        steered.time_out(&upstream, "API", "GET", "/hangs");
        steered.exit(1);
    }
    assert_eq!(steered.report(), json!([1, 3, true]));
    steered.run.await_stderr("may be a long poll");
}

#[test]
fn a_repeat_may_have_a_new_stamp_but_not_another_query_or_body() {
    for (target, body, transient) in [
        ("/lost?id=1&ts=2&X-Amz-Signature=b", "one", false),
        ("/lost?id=2&ts=1&X-Amz-Signature=a", "one", true),
        ("/lost?id=1&ts=1&X-Amz-Signature=a", "two", true),
    ] {
        let upstream = failing();
        let mut steered = Steered::start(&upstream, &[]);
        steered.send("POST", "/lost?id=1&ts=1&X-Amz-Signature=a", "one");
        steered.send("POST", target, body);
        assert_eq!(steered.end(1), json!([1, 1, transient]), "{target} {body}");
    }
}

#[test]
fn a_dead_host_that_the_command_went_on_without_need_not_come_back() {
    let (dead, alive) = (Upstream::stopped(|_, _| Reply::close()), failing());
    let sandbox = Sandbox::new();
    let (dead_url, url) = (dead.url(), alive.url());
    sandbox.write("run.yaml", format!("upstreams: {{api: {{env: API, url: '{url}'}}, stats: {{env: STATS, url: '{dead_url}', deadline: 50ms}}}}"));
    let flags = [
        "run",
        "-c",
        "run.yaml",
        "--rerun",
        "2s",
        "--report",
        "report.json",
    ];
    let command = sandbox.command(&[&flags[..], &["--", "sh", "-c", COMMAND]].concat());
    let mut steered = Steered::spawn(sandbox, command);
    let mut client = Conn::open(steered.run.address("STATS"));
    client.send(request("POST", "/", &[], ""));
    _ = client.read();
    steered.call("GET", "/");
    steered.exit(1);
    steered.run.await_stdout("began 2");
    assert_eq!(steered.end(0), json!([0, 2, false]));
}

#[test]
fn a_pipe_among_the_arguments_is_refused() {
    let upstream = failing();
    let sandbox = Sandbox::new().env("API", upstream.url());
    let script = r#""$0" run --env API --report report.json --rerun 10m --deadline 50ms -- sh -c "$1" --data=@<(echo a)"#;
    let mut command = sandbox.program("bash");
    command.args(["-c", script, &binary(), COMMAND]);
    let mut steered = Steered::spawn(sandbox, command);
    steered.call("GET", "/down");
    assert_eq!(steered.end(3), json!([3, 1, true]));
    steered.run.await_stderr("it was given the pipe /");
}

#[test]
fn a_shell_whose_child_got_a_signal_is_not_run_again() {
    let upstream = failing();
    for code in [130, 137, 143] {
        let mut steered = Steered::start(&upstream, &RERUN);
        steered.call("GET", "/down");
        assert_eq!(steered.end(code), json!([code, 1, false]));
    }
}

#[test]
fn the_proxy_ends_if_abide_is_killed_in_a_pause() {
    let upstream = Upstream::stopped(|_, _| Reply::close());
    let steered = Steered::start(&upstream, &RERUN);
    steered.call("GET", "/");
    steered.exit(1);
    steered.run.await_stderr("running it again");
    steered.run.signal(Signal::KILL);
    eventually("the proxy ends", || {
        steered.sandbox.path("report.json").exists()
    });
}

#[test]
fn no_time_at_all_is_a_mistake() {
    let ran = Sandbox::new().run(&["run", "--rerun", "0s", "--", "true"]);
    assert!(
        ran.code == Some(2) && ran.stderr.contains("no time"),
        "{ran:?}"
    );
}
