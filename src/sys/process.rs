//! Child processes, and leaving the terminal.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStdin, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{self, SignalKind};

/// A child that `Children` started.
pub struct Child {
    pid: Pid,
    /// Present if it was piped.
    pub stdin: Option<ChildStdin>,
}

/// Starts children and collects their exits. It also reaps the orphans that PID 1 inherits, so while it waits,
/// nothing else in this process may wait for a child.
pub struct Children {
    exits: unix::Signal,
    /// The children started here, with the status of those that have ended.
    started: HashMap<Pid, Option<ExitStatus>>,
}

impl Children {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            exits: unix::signal(SignalKind::child())?,
            started: HashMap::new(),
        })
    }

    pub fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        let mut child = command.spawn()?;
        let pid = Pid::from_child(&child);
        self.started.insert(pid, None);
        Ok(Child {
            pid,
            stdin: child.stdin.take(),
        })
    }

    /// Waits for `child` to end. Cancelling loses nothing.
    pub async fn wait(&mut self, child: &Child) -> ExitStatus {
        loop {
            self.reap();
            if let Some(Some(status)) = self.started.get(&child.pid) {
                return *status;
            }
            self.exits.recv().await;
        }
    }

    /// Does nothing once the child is reaped, since its id may then be another's.
    pub fn signal(&self, child: &Child, signal: Signal) {
        if self.started.get(&child.pid) == Some(&None) {
            _ = process::kill_process(child.pid, signal);
        }
    }

    /// Stops keeping the child's status.
    pub fn forget(&mut self, child: Child) {
        self.started.remove(&child.pid);
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if let Some(slot @ None) = self.started.get_mut(&pid) {
                *slot = Some(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }
}

impl Child {
    /// Whether it has made a process group of its own.
    pub fn leads_a_group(&self) -> bool {
        process::test_kill_process_group(self.pid).is_ok()
    }
}

/// Replaces this process with `command`, which keeps its id. It returns only if that fails.
pub fn become_command(command: &mut Command) -> io::Error {
    command.exec()
}

/// The number of the signal that ended a process.
pub fn fatal_signal(status: ExitStatus) -> Option<i32> {
    status.signal()
}

/// Leaves the terminal's session and closes stdout and stderr, so that whoever reads them sees their end.
pub fn detach() -> io::Result<()> {
    process::setsid()?;
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stderr(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(())
}

/// Keeps the descriptors that this process was given, such as a lock, from its children. Those that an argument names
/// as `/dev/fd/N` still pass.
pub fn withhold_descriptors() {
    let named = |argument: OsString| argument.to_str()?.rsplit_once("/fd/")?.1.parse().ok();
    let kept: Vec<i32> = env::args_os().filter_map(named).collect();
    close_fds::set_fds_cloexec_threadsafe(3, &kept);
}

/// Resolves once the process that started this one has ended.
pub async fn orphaned() {
    let parent = process::getppid();
    while process::getppid() == parent {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
