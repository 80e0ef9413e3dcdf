//! The subscriber behind `--record`. A thread of its own makes the entries, and adds them to the file in batches.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::event::{Event, RequestEvent, Subscriber};
use super::exchange::{Exchange, Role};
use super::har_entry;
use crate::learn::fingerprint::Key;
use crate::learn::recording::MAX_BYTES;

/// Successes may fill only half of it, so that they never cost an error its place.
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// Each batch rewrites the file, so the next waits this many times as long as the last took.
const REST_RATIO: u32 = 9;
const LEAST_REST: Duration = Duration::from_millis(200);

/// Adds entries to the file. An error finishes a sentence that starts with the file's name.
type Append = Box<dyn Fn(&[String]) -> Result<(), String> + Send>;

pub struct Recorder {
    sender: Sender<Message>,
    queued_bytes: Arc<AtomicUsize>,
    dropped: AtomicUsize,
}

enum Message {
    Exchange(Arc<Exchange>),
    Finish(oneshot::Sender<Losses>),
}

/// The calls that are not in the recording.
#[derive(Default)]
pub struct Losses {
    pub count: usize,
    /// Finishes a sentence that starts with the file's name.
    pub cause: String,
}

impl Recorder {
    pub fn start(append: Append, key: Key) -> io::Result<Arc<Self>> {
        let (sender, messages) = mpsc::channel();
        let queued_bytes = Arc::<AtomicUsize>::default();
        let writer = Writer {
            append,
            key,
            queued_bytes: queued_bytes.clone(),
            batch: Vec::new(),
            batch_bytes: 0,
            next_write: Instant::now(),
            losses: Losses::default(),
        };
        let thread = std::thread::Builder::new().name("recorder".into());
        thread.spawn(move || writer.run(&messages))?;
        Ok(Arc::new(Self {
            sender,
            queued_bytes,
            dropped: AtomicUsize::new(0),
        }))
    }

    /// Writes what is left, and records no more.
    pub async fn finish(&self) -> Losses {
        let (sender, finished) = oneshot::channel();
        _ = self.sender.send(Message::Finish(sender));
        let mut losses = finished.await.unwrap_or_default();
        if losses.count == 0 {
            losses.cause = "could not be written as fast as they came".into();
        }
        losses.count += self.dropped.load(Relaxed);
        losses
    }
}

impl Subscriber for Recorder {
    fn on(&self, event: Event<'_>) {
        let Event::Request(_, RequestEvent::Copied(exchange)) = event else {
            return;
        };
        let most = match exchange.role {
            Role::Retried => return,
            Role::Error => MAX_QUEUED_BYTES,
            Role::Success => MAX_QUEUED_BYTES / 2,
        };
        if self.queued_bytes.load(Relaxed) >= most {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        self.queued_bytes.fetch_add(exchange.size(), Relaxed);
        _ = self.sender.send(Message::Exchange(Arc::clone(exchange)));
    }

    fn wants_every_exchange(&self) -> bool {
        true
    }
}

struct Writer {
    append: Append,
    key: Key,
    queued_bytes: Arc<AtomicUsize>,
    batch: Vec<String>,
    batch_bytes: usize,
    next_write: Instant,
    losses: Losses,
}

impl Writer {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let until_write = match self.batch[..] {
                [] => Duration::MAX,
                _ => self.next_write.saturating_duration_since(Instant::now()),
            };
            match messages.recv_timeout(until_write) {
                Ok(Message::Exchange(exchange)) => self.add(&exchange),
                Ok(Message::Finish(reply)) => {
                    self.write();
                    _ = reply.send(self.losses);
                    return;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.write(),
            }
            if Instant::now() >= self.next_write || self.batch_bytes >= MAX_BYTES {
                self.write();
            }
        }
    }

    fn add(&mut self, exchange: &Exchange) {
        let entry = har_entry::write(exchange, &self.key);
        self.queued_bytes.fetch_sub(exchange.size(), Relaxed);
        self.batch_bytes += entry.len();
        self.batch.push(entry);
    }

    fn write(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        let began = Instant::now();
        if let Err(cause) = (self.append)(&self.batch) {
            self.losses.count += self.batch.len();
            self.losses.cause = cause;
        }
        self.batch.clear();
        self.batch_bytes = 0;
        self.next_write = Instant::now() + LEAST_REST.max(began.elapsed() * REST_RATIO);
    }
}
