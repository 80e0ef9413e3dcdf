//! Log lines on stderr, as text or JSON.
//!
//! A thread of its own does the writing, so a full pipe loses lines and never stalls a request. Lines that an
//! outage would multiply are rationed, each kind on its own, and the number left out is reported.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, callsite, span};

use super::printable;
use crate::config::{Log, LogFormat, LogLevel, LogRequests};
use crate::policy::budget::{Bucket, Rate};

/// The targets that are rationed.
pub const REQUEST: &str = "abide::request";
pub const GATE: &str = "abide::gate::change";

const QUEUE: usize = 4096;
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
    Line(String),
    Flush(mpsc::Sender<()>),
}

/// Starts logging, or changes its settings.
pub fn configure(settings: Log) {
    let logger = LOGGER.get_or_init(|| {
        let (queue, lines) = mpsc::sync_channel(QUEUE);
        std::thread::spawn(move || write_lines(&lines));
        _ = tracing::subscriber::set_global_default(Lines);
        Logger {
            settings: ArcSwap::from_pointee(settings),
            queue,
            rations: Mutex::default(),
            suppressed: AtomicU64::new(0),
        }
    });
    logger.settings.store(settings.into());
}

pub fn requests() -> LogRequests {
    LOGGER
        .get()
        .map_or(LogRequests::None, |logger| logger.settings.load().requests)
}

/// Waits, briefly, for what has been logged to be written.
pub fn flush() {
    let (done, written) = mpsc::channel();
    if LOGGER
        .get()
        .is_some_and(|logger| logger.queue.try_send(Message::Flush(done)).is_ok())
    {
        _ = written.recv_timeout(FLUSH_WAIT);
    }
}

fn write_lines(lines: &Receiver<Message>) {
    let write = |line: String| _ = io::stderr().write_all(line.as_bytes());
    let mut reported = Instant::now();
    loop {
        let flush = match lines.recv_timeout(REPORT_EVERY) {
            Ok(Message::Line(line)) => {
                write(line);
                None
            }
            Ok(Message::Flush(done)) => Some(done),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if let Some(logger) = LOGGER
            .get()
            .filter(|_| flush.is_some() || reported.elapsed() >= REPORT_EVERY)
        {
            reported = Instant::now();
            if let count @ 1.. = logger.suppressed.swap(0, Relaxed) {
                let fields = [
                    (
                        "message",
                        "suppressed similar lines; the metrics count every request".into(),
                    ),
                    ("count", count.into()),
                ];
                write(
                    logger.format(
                        Level::WARN,
                        fields
                            .into_iter()
                            .map(|(key, value)| (key.to_owned(), value))
                            .collect(),
                    ),
                );
            }
        }
        flush.inspect(|done| _ = done.send(()));
    }
}

impl Logger {
    fn is_within_ration(&self, metadata: &Metadata<'_>) -> bool {
        let settings = self.settings.load();
        let rate = match metadata.target() {
            REQUEST
                if settings.requests != LogRequests::All && settings.level != LogLevel::Debug =>
            {
                Rate {
                    burst: 20,
                    per_second: 1.0,
                }
            }
            GATE => Rate {
                burst: 40,
                per_second: 1.0,
            },
            _ => return true,
        };
        self.rations
            .lock()
            .entry(metadata.callsite())
            .or_default()
            .take(rate, Instant::now())
            .is_ok()
    }

    fn format(&self, level: Level, mut fields: Map<String, Value>) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let message = fields.shift_remove("message").unwrap_or_default();
        if self.settings.load().format == LogFormat::Json {
            let head = [
                ("time", time.into()),
                ("level", level.as_str().to_lowercase().into()),
                ("message", message),
            ];
            let line: Map<String, Value> = head
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .chain(fields)
                .collect();
            return format!("{}\n", Value::Object(line));
        }
        let mut line = format!(
            "{time} {level:<5} {}",
            printable(message.as_str().unwrap_or_default())
        );
        for (key, value) in fields {
            let bare = value
                .as_str()
                .filter(|text| !text.is_empty() && !text.contains([' ', '"', '=']));
            _ = write!(
                line,
                " {key}={}",
                printable(&bare.map_or_else(|| value.to_string(), str::to_owned))
            );
        }
        line + "\n"
    }
}

/// Takes abide's own events. The libraries' could show headers, and spans cost more than they tell here.
struct Lines;

impl Subscriber for Lines {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.target().starts_with("abide") {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let least = LOGGER
            .get()
            .map(|logger| match logger.settings.load().level {
                LogLevel::Error => Level::ERROR,
                LogLevel::Warn => Level::WARN,
                LogLevel::Info => Level::INFO,
                LogLevel::Debug => Level::DEBUG,
            });
        least.is_some_and(|least| *metadata.level() <= least)
            && metadata.target().starts_with("abide")
    }

    fn event(&self, event: &Event<'_>) {
        let Some(logger) = LOGGER.get() else { return };
        let queued = logger.is_within_ration(event.metadata()) && {
            let mut fields = Fields(Map::new());
            event.record(&mut fields);
            logger
                .queue
                .try_send(Message::Line(
                    logger.format(*event.metadata().level(), fields.0),
                ))
                .is_ok()
        };
        logger.suppressed.fetch_add(u64::from(!queued), Relaxed);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
