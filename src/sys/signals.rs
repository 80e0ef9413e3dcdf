//! Receiving signals.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

pub use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

pub use super::ignored_signals::is_ignored;

/// Signals that no longer have their default effect on this process.
pub struct Signals {
    streams: Vec<(Signal, unix::Signal)>,
}

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let mut streams = Vec::new();
        for signal in signals {
            streams.push((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        }
        Ok(Self { streams })
    }

    /// The next signal to arrive. Cancelling loses none.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            for (signal, stream) in &mut self.streams {
                if stream.poll_recv(cx).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// The caught signal that has this number.
    pub fn caught(&self, number: i32) -> Option<Signal> {
        let mut signals = self.streams.iter().map(|(signal, _)| *signal);
        signals.find(|signal| signal.as_raw() == number)
    }

    /// Drops an arrival of `signal`, if one is pending.
    pub async fn discard(&mut self, signal: Signal) {
        if let Some((_, stream)) = self.streams.iter_mut().find(|(own, _)| *own == signal) {
            _ = timeout(Duration::ZERO, stream.recv()).await;
        }
    }
}

/// Makes a write beyond `ulimit -f` fail like one to a full disk. By default it kills the process.
pub fn survive_file_size_limit() -> io::Result<()> {
    // The handler stays for the life of the process.
    Signals::catch([Signal::XFSZ]).map(drop)
}
