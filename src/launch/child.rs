//! The two processes of `abide run`, and how each signal gets to the command exactly once.
//!
//! The process that the user started is only a front. Its child holds the proxy and runs the command, so that the
//! front can exit while the proxy stays for what the command left behind. A socket joins them: the front sends the
//! number of each signal that it gets, and the proxy sends the exit code if it means to stay.
//!
//! All three share a process group, so that the command keeps the terminal. A signal to the group, such as Ctrl-C,
//! has already reached the command, and a second would make Terraform abort with its state unsaved. A signal to one
//! process has not. A receiver cannot tell the two apart, but two receivers can: a signal that both the front and
//! the proxy got went to the group.

use std::env;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, sleep_until};

use crate::sys::process::{self, Child, Children};
use crate::sys::signals::{self, Signal, Signals};

/// The first argument of the process behind a front. The number of their socket follows, and then the user's own.
pub const BEHIND_FRONT: &str = "--behind-front";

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
/// How late the front's word of a signal to the group may be, on a busy machine.
const FRONT_DELAY: Duration = Duration::from_secs(2);

/// From here on these signals do not end abide, since the command may still have state to send. An ignored signal
/// is left alone: catching it would give the command the default action back.
fn catch_signals() -> io::Result<Signals> {
    let wanted = FORWARDED.into_iter();
    Signals::catch(wanted.filter(|signal| !signals::is_ignored(*signal)))
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    let of_signal = process::fatal_signal(status).map(|signal| 128 + signal);
    status.code().or(of_signal).unwrap_or(1) as u8
}

/// The whole life of a front. Returns the code to exit with, and fails only if abide cannot start itself.
pub async fn be_front() -> io::Result<u8> {
    let mut signals = catch_signals()?;
    let mut children = Children::new()?;
    let (mut socket, childs, number) = process::socket_for_child()?;
    let mut command = process::own_program()?;
    command.arg(BEHIND_FRONT).arg(number.to_string());
    let proxy = children.spawn(command.args(env::args_os().skip(1)))?;
    drop(childs);
    loop {
        tokio::select! {
            biased;
            Ok(code) = socket.read_u8() => return Ok(code),
            status = children.wait(&proxy) => return Ok(exit_code(status)),
            signal = signals.next() => {
                sleep(SAME_SIGNAL).await;
                signals.discard(signal).await;
                _ = socket.write_u8(signal.as_raw() as u8).await;
            }
        }
    }
}

/// A signal that was sent to abide.
#[derive(Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    went_to_group: bool,
}

impl Received {
    /// Whether it asks for an end. The user signals mean whatever the command makes of them.
    pub fn is_stop(self) -> bool {
        is_stop(self.signal)
    }

    /// Passes it on, unless the command got it too. A command may have left the group, as `timeout` does.
    ///
    /// SIGKILL means that the front was killed. The command then goes on, and keeps its proxy.
    pub fn forward(self, children: &Children, command: &Child) {
        if self.signal != Signal::KILL && (!self.went_to_group || command.leads_a_group()) {
            children.signal(command, self.signal);
        }
    }
}

fn is_stop(signal: Signal) -> bool {
    !matches!(signal, Signal::USR1 | Signal::USR2)
}

/// The signals of the proxy's process, and those that its front reports.
pub struct Interrupts {
    own: Signals,
    front: Option<UnixStream>,
    /// The signals that only one of the two is known to have got, and until when the other's copy is waited for.
    unpaired: Vec<(Signal, Receiver, Instant)>,
    first_stop: Option<Signal>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiver {
    Front,
    Proxy,
}

impl Interrupts {
    pub fn catch(front: Option<UnixStream>) -> io::Result<Self> {
        Ok(Self {
            own: catch_signals()?,
            front,
            unpaired: Vec::new(),
            first_stop: None,
        })
    }

    /// Cancelling loses none.
    pub async fn next(&mut self) -> Received {
        loop {
            self.unpaired.sort_by_key(|(.., until)| *until);
            let due = self.unpaired.first().map(|(.., until)| *until);
            let reported = async { Some(self.front.as_mut()?.read_u8().await) };
            let (signal, receiver, wait) = tokio::select! {
                biased;
                signal = self.own.next() => (signal, Receiver::Proxy, FRONT_DELAY),
                Some(number) = reported => match number.map(|number| self.own.caught(number.into())) {
                    Ok(Some(signal)) => (signal, Receiver::Front, SAME_SIGNAL),
                    Ok(None) => continue,
                    Err(_) => {
                        self.front = None;
                        (Signal::KILL, Receiver::Front, Duration::ZERO)
                    }
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    return Received { signal: self.unpaired.remove(0).0, went_to_group: false };
                }
            };
            self.first_stop = self.first_stop.or(is_stop(signal).then_some(signal));
            let twin = self.unpaired.iter().position(|(own, ..)| *own == signal);
            let went_to_group = match twin {
                // Without a second opinion, take SIGINT for Ctrl-C.
                _ if self.front.is_none() => signal == Signal::INT,
                Some(index) if self.unpaired[index].1 != receiver => {
                    self.unpaired.remove(index);
                    true
                }
                Some(_) => continue,
                None => {
                    let until = Instant::now() + wait;
                    self.unpaired.push((signal, receiver, until));
                    continue;
                }
            };
            return Received {
                signal,
                went_to_group,
            };
        }
    }

    /// The first signal that ever asked abide to end. Call it only while no command runs: it drops those in hand.
    pub async fn first_stop(&mut self) -> Option<Signal> {
        self.discard_pending().await;
        self.first_stop
    }

    /// Drops every signal that has already arrived.
    pub async fn discard_pending(&mut self) {
        tokio::task::yield_now().await;
        while self.next().now_or_never().is_some() {}
    }

    /// Lets the front exit with this code.
    pub async fn dismiss_front(&mut self, code: u8) {
        if let Some(mut front) = self.front.take() {
            _ = front.write_u8(code).await;
        }
        self.discard_pending().await;
        self.unpaired.clear();
    }
}
