//! Runs the command, and gets each signal to it exactly once.
//!
//! The command shares abide's process group, so that it keeps the terminal. A signal to the group, such as Ctrl-C,
//! has already reached it, and a second would make Terraform abort with its state unsaved. A signal to abide alone
//! has not. A receiver cannot tell the two apart, so abide keeps a canary in the group: a process that does nothing,
//! and dies of any signal that the group gets.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::sys::process::{self, Child, Children};
use crate::sys::signals::{self, Signal, Signals};

/// The argument that makes abide a canary.
pub const CANARY: &str = "--signal-canary";

const FORWARDED: [Signal; 6] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
];
/// `timeout` and service managers signal one process and then the rest. Within this time, that is one signal.
const SAME_SIGNAL: Duration = Duration::from_millis(30);
/// How late abide's own copy of a signal to the group may be.
const LATE_COPY: Duration = Duration::from_secs(1);
const CANARY_EXIT: Duration = Duration::from_secs(5);

/// The whole life of a canary: it waits until its standard input closes.
pub fn canary() {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
}

/// From here on these signals do not end abide, since the command may still have state to send. An ignored signal
/// is left alone: catching it would give the command the default action back.
pub fn catch_signals() -> io::Result<Signals> {
    let wanted = FORWARDED.into_iter();
    Signals::catch(wanted.filter(|signal| !signals::is_ignored(*signal)))
}

/// The running command.
pub struct Supervised {
    children: Children,
    command: Child,
    canary: Option<Child>,
}

impl Supervised {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut children = Children::new()?;
        let canary = spawn_canary(&mut children);
        Ok(Self {
            command: children.spawn(command)?,
            children,
            canary,
        })
    }

    /// Waits for the command to end, reaping orphans meanwhile. Cancelling loses nothing.
    pub async fn wait(&mut self) -> ExitStatus {
        self.children.wait(&self.command).await
    }

    /// Passes on a signal that abide got, unless the command got it too.
    pub async fn forward(&mut self, signal: Signal, signals: &mut Signals) {
        sleep(SAME_SIGNAL).await;
        let to_group = self.signal_to_group(signal).await;
        let to_group = to_group.and_then(|number| signals.caught(number));
        if let Some(to_group) = to_group {
            // abide may have been signalled both alone and with the group. And signals can overtake each other, so
            // the group's may be a different one, of which abide's copy is still to come.
            let patience = if to_group == signal {
                Duration::ZERO
            } else {
                LATE_COPY
            };
            signals.discard(to_group, patience).await;
            // A command may leave the group, as `timeout` does.
            if self.command.leads_a_group() {
                self.children.signal(&self.command, to_group);
            }
        }
        if to_group != Some(signal) {
            self.children.signal(&self.command, signal);
        }
    }

    /// The number of the signal that the group got, if it got one. The canary is replaced.
    async fn signal_to_group(&mut self, received: Signal) -> Option<i32> {
        let Some(mut canary) = self.canary.take() else {
            // Without a canary, take SIGINT for Ctrl-C.
            return (received == Signal::INT).then_some(received.as_raw());
        };
        // A signal that is already pending kills the canary before it sees its input close.
        drop(canary.stdin.take());
        let status = timeout(CANARY_EXIT, self.children.wait(&canary)).await;
        self.children.forget(canary);
        self.canary = spawn_canary(&mut self.children);
        process::fatal_signal(status.ok()?)
    }
}

fn spawn_canary(children: &mut Children) -> Option<Child> {
    let mut command = Command::new(std::env::current_exe().ok()?);
    command
        .arg(CANARY)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    children.spawn(&mut command).ok()
}
