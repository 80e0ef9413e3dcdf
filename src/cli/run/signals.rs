//! Gets each signal to the command exactly once.
//!
//! The command shares abide's process group, so that it keeps the terminal. A signal to the group, such as
//! Ctrl-C, has already reached it, and a second would make Terraform abort with its state unsaved. A signal to
//! abide alone has not. The receiver cannot tell the two apart, so abide keeps a witness in the group: a process
//! that does nothing, and dies of any signal that the group gets.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};
use std::task::Poll;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{sleep, timeout};

pub const WITNESS: &str = "--signal-witness";
/// `timeout` and service managers signal one process and then the rest.
const SAME_EVENT: Duration = Duration::from_millis(30);
const OVERTAKEN: Duration = Duration::from_secs(1);
const WITNESS_WAIT: Duration = Duration::from_secs(5);

/// Lives until its standard input closes.
pub fn witness() -> ExitCode {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    ExitCode::SUCCESS
}

pub struct Signals {
    caught: Vec<(Signal, unix::Signal)>,
    witness: Option<Child>,
}

impl Signals {
    /// From here on none of them ends abide: the command may still have state to send.
    pub fn catch() -> io::Result<Self> {
        let catch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let wanted = [
            Signal::INT,
            Signal::TERM,
            Signal::HUP,
            Signal::QUIT,
            Signal::USR1,
            Signal::USR2,
        ]
        .into_iter()
        .filter(|signal| !is_ignored(*signal));
        Ok(Self {
            caught: wanted.map(catch).collect::<io::Result<_>>()?,
            witness: None,
        })
    }

    pub fn summon_witness(&mut self) {
        let spawn = |program| {
            Command::new(program)
                .arg(WITNESS)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        self.witness = std::env::current_exe().and_then(spawn).ok();
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|cx| {
            let arrived = self
                .caught
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub async fn forget_pending(&mut self) {
        while timeout(Duration::ZERO, self.next()).await.is_ok() {}
    }

    pub async fn pass_on(&mut self, signal: Signal, command: &Child) {
        sleep(SAME_EVENT).await;
        // Waiting closes the witness's input. A signal that is already pending kills it before it sees that.
        let died_of = match &mut self.witness {
            Some(witness) => timeout(WITNESS_WAIT, witness.wait())
                .await
                .ok()
                .and_then(|status| status.ok()?.signal()),
            None => (signal == Signal::INT).then_some(signal.as_raw()),
        };
        self.summon_witness();
        let witnessed = self
            .caught
            .iter_mut()
            .find(|(caught, _)| Some(caught.as_raw()) == died_of);
        let Some((to_group, stream)) = witnessed else {
            return send(signal, command);
        };
        // abide may have had its own copy as well as the group's. And signals can overtake each other, so the group's
        // may be another one that is yet to be seen here.
        _ = timeout(
            if *to_group == signal {
                Duration::ZERO
            } else {
                OVERTAKEN
            },
            stream.recv(),
        )
        .await;
        // A command may leave the group, as `timeout` does.
        if pid_of(command).is_some_and(|pid| getpgid(Some(pid)) != Ok(getpgrp())) {
            send(*to_group, command);
        }
        if *to_group != signal {
            send(signal, command);
        }
    }
}

fn pid_of(command: &Child) -> Option<Pid> {
    Pid::from_raw(command.id()? as i32)
}

fn send(signal: Signal, command: &Child) {
    _ = pid_of(command).map(|pid| kill_process(pid, signal));
}

/// Under `nohup`, catching SIGHUP would take the command's own immunity away.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    signal == Signal::HUP && mask.is_some_and(|mask| mask & (1 << (signal.as_raw() - 1)) != 0)
}
