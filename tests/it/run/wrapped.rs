//! A live `abide run`, in a process group of its own as a shell's job is.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::harness::{Conn, Message, Sandbox, eventually, request};

pub struct Wrapped {
    child: Child,
    stdout: Collected,
    stderr: Collected,
    _sandbox: Sandbox,
}

struct Collected(Arc<Mutex<String>>, JoinHandle<()>);

impl Collected {
    fn new(stream: impl Read + Send + 'static) -> Self {
        let (text, lines) = (
            Arc::new(Mutex::new(String::new())),
            BufReader::new(stream).lines(),
        );
        let shared = text.clone();
        Self(
            text,
            thread::spawn(move || {
                lines
                    .map_while(Result::ok)
                    .for_each(|line| *shared.lock().unwrap() += &(line + "\n"))
            }),
        )
    }

    fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }

    #[track_caller]
    fn await_line(&self, part: &str) -> String {
        eventually(&format!("a line with {part:?}"), || {
            self.1.is_finished() || self.text().contains(part)
        });
        self.text()
            .lines()
            .find(|line| line.contains(part))
            .unwrap_or_else(|| panic!("no {part:?}"))
            .to_owned()
    }
}

impl Wrapped {
    /// Wraps a command that prints its environment, and then lives until `let_go`.
    pub fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let run = Self::script(
            sandbox,
            flags,
            "export -p; echo all-printed; read code; exit ${code:-0}",
        );
        run.await_stdout("all-printed");
        run
    }

    pub fn script(sandbox: &Sandbox, flags: &[&str], script: &str) -> Self {
        Self::spawn(
            sandbox,
            sandbox.command(&[&["run"], flags, &["--", "sh", "-c", script]].concat()),
        )
    }

    pub fn spawn(sandbox: &Sandbox, mut command: Command) -> Self {
        stop_ignoring_signals();
        let mut child = command.process_group(0).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self {
            child,
            stdout: Collected::new(stdout),
            stderr: Collected::new(stderr),
            _sandbox: sandbox.clone(),
        }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let prefix = format!("export {name}=");
        self.stdout().lines().find_map(|line| {
            Some(
                line.strip_prefix(&prefix)?
                    .trim_matches(['\'', '"'])
                    .to_owned(),
            )
        })
    }

    /// Of the URL in a variable.
    pub fn address(&self, name: &str) -> SocketAddr {
        self.variable(name)
            .unwrap()
            .split('/')
            .nth(2)
            .and_then(|authority| authority.rsplit('@').next())
            .unwrap()
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn call(&self, variable: &str, method: &str, target: &str) -> Message {
        Conn::open(self.address(variable)).call(request(method, target, &[], ""))
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    #[track_caller]
    pub fn await_stdout(&self, part: &str) -> String {
        self.stdout.await_line(part)
    }

    #[track_caller]
    pub fn await_stderr(&self, part: &str) -> String {
        self.stderr.await_line(part)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// As a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes the command's input.
    pub fn let_go(&mut self) {
        self.child.stdin.take();
    }

    #[track_caller]
    pub fn finish(&mut self) -> i32 {
        self.let_go();
        self.await_exit()
    }

    /// Has the command of `start` fail.
    #[track_caller]
    pub fn fail(&mut self) {
        writeln!(self.child.stdin.take().unwrap(), "1").unwrap();
        assert_eq!(self.await_exit(), 1);
    }

    /// Afterwards the output is complete.
    #[track_caller]
    pub fn await_exit(&mut self) -> i32 {
        eventually("abide exits", || {
            self.stdout.1.is_finished() && self.stderr.1.is_finished()
        });
        self.child
            .wait()
            .unwrap()
            .code()
            .expect("a signal ended abide itself")
    }
}

/// Tests that a script starts with `&` ignore SIGINT and SIGQUIT, and so would their children. A handler is not
/// inherited.
fn stop_ignoring_signals() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = u64::from_str_radix(mask.unwrap_or("0").trim(), 16).unwrap();
    for number in [Signal::INT, Signal::QUIT].map(Signal::as_raw) {
        if mask & (1 << (number - 1)) != 0 {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().build().unwrap();
            let _entered = runtime.enter();
            drop(tokio::signal::unix::signal(number.into()).unwrap());
        }
    }
}

impl Drop for Wrapped {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
        if thread::panicking() {
            eprintln!("stdout:\n{}\nstderr:\n{}", self.stdout(), self.stderr());
        }
    }
}
