//! The built binary, run in a folder and an environment of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Conn, Message, PATIENCE, eventually, request};

/// A working folder, which is also `HOME` and holds `TMPDIR`. Clones share it.
#[derive(Clone)]
pub struct Sandbox {
    folder: Arc<TempDir>,
    variables: Vec<(String, String)>,
}

/// A command that has finished.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self {
            folder: Arc::new(TempDir::new().unwrap()),
            variables: Vec::new(),
        };
        std::fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.into(), value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the file in one step.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(".staged"), content).unwrap();
        std::fs::rename(self.path(".staged"), self.path(name)).unwrap();
        self.path(name)
    }

    /// Writes `abide.yaml`, adding a free admin port, JSON logs and `data_dir: data` where it has none.
    pub fn configure(&self, yaml: &str) {
        // A file that holds servers and listeners has to be named.
        self.write(".named", "");
        let defaults = [
            "admin: {listen: 0}",
            "log: {format: json}",
            "data_dir: data",
        ];
        let absent = |default: &&str| {
            !yaml
                .lines()
                .any(|line| line.starts_with(default.split(' ').next().unwrap()))
        };
        self.write(
            "abide.yaml",
            [yaml]
                .into_iter()
                .chain(defaults.into_iter().filter(absent))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }

    /// Configures one upstream named `api`. `keys` go under its name, and `top` at the top level.
    pub fn configure_api(&self, url: &str, keys: &str, top: &str) {
        let keys: String = keys.lines().map(|line| format!("    {line}\n")).collect();
        self.configure(&format!(
            "upstreams:\n  api:\n    url: {url}\n    listen: 0\n{keys}{top}"
        ));
    }

    /// Any program, in this folder and environment.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        if self.path(".named").exists() {
            command.env("ABIDE_CONFIG", "abide.yaml");
        }
        command
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.path("tmp"))
            // The mocks are on loopback, which a bare run leaves alone.
            .env("ABIDE_INTERCEPT_LOOPBACK", "1")
            .envs(self.variables.iter().cloned());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(&binary());
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.run_with_input(args, "")
    }

    pub fn run_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(args).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(input.as_ref());
        // A command that hangs fails its own test, and does not hold up the suite.
        let pid = Pid::from_child(&child);
        let (running, ended) = channel::<()>();
        thread::spawn(move || {
            if ended.recv_timeout(2 * PATIENCE) == Err(RecvTimeoutError::Timeout) {
                _ = kill_process(pid, Signal::KILL);
            }
        });
        let output = child.wait_with_output().unwrap();
        drop(running);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Serves after a shell command, such as a `ulimit`.
    pub fn serve_after(&self, setup: &str) -> Abide {
        let mut command = self.program("sh");
        command.args(["-c", &format!("{setup}; exec \"$0\" serve"), &binary()]);
        Abide::spawn(self, command)
    }

    /// Serves `abide.yaml`, and returns once it is listening.
    pub fn serve(&self) -> Abide {
        Abide::spawn(self, self.command(&["serve"]))
    }
}

/// A running abide, killed on drop. If the test failed, its log is printed.
pub struct Abide {
    pub sandbox: Sandbox,
    /// The first upstream's listener, or else the forward proxy.
    pub address: SocketAddr,
    pub admin: SocketAddr,
    child: Child,
    log: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
}

impl Abide {
    /// See `Sandbox::configure_api`.
    pub fn proxy(url: &str, keys: &str) -> Self {
        Self::proxy_with(url, keys, "")
    }

    pub fn proxy_with(url: &str, keys: &str, top: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.configure_api(url, keys, top);
        sandbox.serve()
    }

    /// `command` must end up as an abide that logs, in either format, that its admin listener is up.
    pub fn spawn(sandbox: &Sandbox, mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stderr, log) = (
            BufReader::new(child.stderr.take().unwrap()),
            Arc::new(Mutex::new(String::new())),
        );
        let lines = log.clone();
        let reader = thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .for_each(|line| *lines.lock().unwrap() += &(line + "\n"))
        });
        let nowhere = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut abide = Self {
            sandbox: sandbox.clone(),
            address: nowhere,
            admin: nowhere,
            child,
            log,
            reader: Some(reader),
        };
        eventually("abide listens", || {
            assert!(
                !abide.reader.as_ref().unwrap().is_finished(),
                "abide ended at start-up"
            );
            abide.log().contains("admin listening")
        });
        let pattern = regex::Regex::new(r#"address\W+?([\d.]+:\d+|\[[\da-f:]+\]:\d+)"#).unwrap();
        let addresses: Vec<SocketAddr> = pattern
            .captures_iter(&abide.log())
            .map(|found| found[1].parse().unwrap())
            .collect();
        (abide.address, abide.admin) = (addresses[0], addresses[addresses.len() - 1]);
        abide
    }

    pub fn connect(&self) -> Conn {
        Conn::open(self.address)
    }

    #[track_caller]
    pub fn call(
        &self,
        method: &str,
        target: &str,
        headers: &[&str],
        body: impl AsRef<[u8]>,
    ) -> Message {
        self.connect().call(request(method, target, headers, body))
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.call("GET", target, &[], "")
    }

    #[track_caller]
    pub fn post(&self, target: &str, body: impl AsRef<[u8]>) -> Message {
        self.call("POST", target, &[], body)
    }

    /// Sends a request, and leaves its response to be read later, or never.
    pub fn begin(&self, method: &str, target: &str, body: impl AsRef<[u8]>) -> Conn {
        let mut conn = self.connect();
        conn.send(request(method, target, &[], body));
        conn
    }

    #[track_caller]
    pub fn ask_admin(&self, method: &str, target: &str) -> Message {
        Conn::open(self.admin).call(request(method, target, &[], ""))
    }

    /// The first upstream's entry in `/status`.
    pub fn status(&self) -> Value {
        self.ask_admin("GET", "/status").json()["upstreams"][0].take()
    }

    #[track_caller]
    pub fn await_state(&self, state: &str) {
        eventually(&format!("the gate is {state}"), || {
            self.status()["state"] == state
        });
    }

    #[track_caller]
    pub fn await_waiting(&self, count: u64) {
        eventually(&format!("{count} requests wait"), || {
            self.status()["waiting"] == count
        });
    }

    /// The sum of the series of `name` that have every one of `labels`, each written `key="value"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.ask_admin("GET", "/metrics").text();
        let wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name)
                && labels.iter().all(|label| line.contains(label))
        };
        let values: Vec<f64> = text
            .lines()
            .filter(wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(!values.is_empty(), "no series {name} {labels:?}");
        values.iter().sum()
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The first line that contains `text`, once there is one.
    #[track_caller]
    pub fn await_log(&self, text: &str) -> String {
        eventually(&format!("a log line with {text:?}"), || {
            self.log().contains(text)
        });
        self.log()
            .lines()
            .find(|line| line.contains(text))
            .unwrap()
            .to_owned()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Afterwards the log is complete.
    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("abide exits", || self.child.try_wait().unwrap().is_some());
        self.reader.take().map(JoinHandle::join);
        self.child.wait().unwrap()
    }
}

impl Drop for Abide {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            eprintln!("abide's log:\n{}", self.log());
        }
    }
}

/// The long fault run wants a release build of abide, and has no need of one of the tests.
pub fn binary() -> String {
    std::env::var("ABIDE_BIN").unwrap_or(env!("CARGO_BIN_EXE_abide").into())
}
