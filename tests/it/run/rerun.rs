//! `--rerun`. Each run of the command says so, and then waits for the test to give it an exit code.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Wrapped;
use crate::harness::{Conn, Reply, Sandbox, Upstream, eventually, request};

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
        let run = Wrapped::spawn(&sandbox, command);
        run.await_stdout("began 1");
        Self { run, sandbox }
    }

    /// Whatever comes back, or fails to.
    pub fn call(&self, method: &str, target: &str) {
        let mut client = Conn::open(self.run.address("API"));
        client.send(request(method, target, &[], ""));
        _ = client.read();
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
        _ => Reply::new(200, ""),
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
