//! Which log lines are written, and the thread that writes them to stderr.
//!
//! A full pipe loses lines and never stalls a request. Lines that an outage would multiply are
//! rationed, each kind on its own, and the number left out is reported.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::Map;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, callsite};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use super::log_format::{self, LineFormat};
use crate::config::{Log, LogLevel, LogRequests};
use crate::policy::budget::{Bucket, Rate};

/// The targets that are rationed.
pub const REQUEST: &str = "abide::request";
pub const GATE: &str = "abide::gate::change";
const REQUEST_RATE: Rate = Rate {
    burst: 20,
    per_second: 1.0,
};
const GATE_RATE: Rate = Rate {
    burst: 40,
    per_second: 1.0,
};

const MAX_QUEUED_LINES: usize = 4096;
const REPORT_EVERY: Duration = Duration::from_secs(10);
const FLUSH_WAIT: Duration = Duration::from_secs(1);

static LOGGER: OnceLock<Logger> = OnceLock::new();

struct Logger {
    settings: ArcSwap<Log>,
    queue: SyncSender<Message>,
    rations: Mutex<HashMap<callsite::Identifier, Bucket>>,
    suppressed: AtomicU64,
}

enum Message {
    Line(Box<[u8]>),
    Flush(mpsc::Sender<()>),
}

/// Starts logging, or changes its settings.
pub fn configure(settings: Log) {
    let (queue, lines) = match LOGGER.get() {
        Some(logger) => return logger.settings.store(settings.into()),
        None => mpsc::sync_channel(MAX_QUEUED_LINES),
    };
    let logger = LOGGER.get_or_init(|| Logger {
        settings: ArcSwap::from_pointee(settings),
        queue,
        rations: Mutex::default(),
        suppressed: AtomicU64::new(0),
    });
    std::thread::spawn(move || logger.write_lines(&lines));

    // The libraries' events could show headers.
    let own_only = |metadata: &Metadata<'_>| {
        if metadata.target().starts_with("abide") {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    };
    let filter =
        dynamic_filter_fn(|metadata, _| logger.admits(metadata)).with_callsite_filter(own_only);
    let layer = tracing_subscriber::fmt::layer()
        .event_format(LineFormat(move || logger.settings.load().format))
        .with_writer(move || logger);
    _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer.with_filter(filter)),
    );
}

/// Which requests are logged.
pub fn requests() -> LogRequests {
    LOGGER
        .get()
        .map_or(LogRequests::None, |logger| logger.settings.load().requests)
}

/// Whether the words of upstreams' errors are kept.
pub fn errors() -> bool {
    LOGGER
        .get()
        .is_some_and(|logger| logger.settings.load().errors)
}

/// Waits, briefly, for what has been logged to be written.
pub fn flush() {
    let (done, written) = mpsc::channel();
    if let Some(logger) = LOGGER.get()
        && logger.queue.try_send(Message::Flush(done)).is_ok()
    {
        _ = written.recv_timeout(FLUSH_WAIT);
    }
}

impl Logger {
    fn admits(&self, metadata: &Metadata<'_>) -> bool {
        let settings = self.settings.load();
        let least = match settings.level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        };
        if *metadata.level() > least || !metadata.target().starts_with("abide") {
            return false;
        }
        let wants_all = settings.requests == LogRequests::All || settings.level == LogLevel::Debug;
        let rate = match metadata.target() {
            REQUEST if !wants_all => REQUEST_RATE,
            GATE => GATE_RATE,
            _ => return true,
        };
        let mut rations = self.rations.lock();
        let taken = rations
            .entry(metadata.callsite())
            .or_default()
            .take(rate, Instant::now());
        self.suppressed
            .fetch_add(u64::from(taken.is_err()), Relaxed);
        taken.is_ok()
    }

    fn write_lines(&self, lines: &Receiver<Message>) {
        let mut reported = Instant::now();
        loop {
            match lines.recv_timeout(REPORT_EVERY) {
                Ok(Message::Line(line)) => _ = io::stderr().write_all(&line),
                Ok(Message::Flush(done)) => {
                    self.report_suppressed();
                    _ = done.send(());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                self.report_suppressed();
            }
        }
    }

    /// It bypasses the queue, which may be the very thing that is full.
    fn report_suppressed(&self) {
        let count = self.suppressed.swap(0, Relaxed);
        if count == 0 {
            return;
        }
        let mut fields = Map::new();
        fields.insert(
            "message".into(),
            "suppressed similar lines; the metrics count every request".into(),
        );
        fields.insert("count".into(), count.into());
        let line = log_format::line(self.settings.load().format, Level::WARN, fields);
        _ = io::stderr().write_all(line.as_bytes());
    }
}

/// Each write is one whole line.
impl Write for &Logger {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.queue.try_send(Message::Line(line.into())).is_err() {
            self.suppressed.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
