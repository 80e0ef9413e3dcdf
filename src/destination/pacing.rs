//! A line for each caller that a host has throttled. Its requests wait there, oldest first, and leave at its pacer's rate.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::message::RequestHead;
use crate::policy::pacing::{Advice, Pacer, Scope, Turn};
use crate::policy::path_kind::path_kind;
use crate::redact;

/// Further callers are not paced. Their retries still have their backoff.
const MAX_CALLERS: usize = 1024;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Pacing {
    /// While nobody is paced, a request pays one atomic load for the table.
    is_active: AtomicBool,
    table: Mutex<Table>,
    /// Its key is random, so a caller's digest tells nothing about the credential.
    digest: RandomState,
    accepted: Throughput,
}

struct Table {
    lines: HashMap<u64, Arc<Line>>,
    swept: Instant,
}

pub struct Line(Mutex<Queue>);

/// How an attempt got past its caller's line.
#[derive(Clone, Copy)]
pub enum Passage {
    /// It left at the pacer's rate.
    Paced(Turn),
    /// It had the line to itself, and had waited out its backoff, which is all the spacing that it needs.
    Alone,
    /// There was no line for it, or it did not wait.
    Unpaced,
}

struct Queue {
    pacer: Pacer,
    scope: Scope,
    /// By when each request began, and a serial. The first is woken when anything changes.
    waiting: BTreeMap<(Instant, u64), Arc<Notify>>,
    serial: u64,
    /// The request that left last. Here a request is known by the time when it began.
    last_sender: Instant,
}

impl Default for Pacing {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            is_active: AtomicBool::new(false),
            table: Mutex::new(Table {
                lines: HashMap::new(),
                swept: now,
            }),
            digest: RandomState::new(),
            accepted: Throughput::new(now),
        }
    }
}

impl Pacing {
    /// The line of this request's caller, if there is one and it covers this path.
    #[inline]
    pub fn line(&self, head: &RequestHead) -> Option<Arc<Line>> {
        if !self.is_active.load(Relaxed) {
            return None;
        }
        let (caller, kind) = (self.caller(head), path_kind(head));
        let mut table = self.table.lock();
        self.sweep(&mut table);
        let line = table.lines.get(&caller)?;
        line.0.lock().scope.covers(kind).then(|| line.clone())
    }

    fn caller(&self, head: &RequestHead) -> u64 {
        let mut hasher = self.digest.build_hasher();
        redact::caller(head).for_each(|part| hasher.write(part));
        hasher.finish()
    }

    fn sweep(&self, table: &mut Table) {
        let now = Instant::now();
        if now >= table.swept + SWEEP_EVERY {
            table.swept = now;
            table.lines.retain(|_, line| {
                let queue = line.0.lock();
                !queue.waiting.is_empty() || !queue.pacer.is_over(now.into_std())
            });
            self.is_active.store(!table.lines.is_empty(), Relaxed);
        }
    }

    /// An attempt that began at `began` was not throttled.
    #[inline]
    pub fn count_accepted(&self, began: Instant) {
        self.accepted.count(began);
    }

    /// `started` is when the throttled request began.
    pub fn throttled(
        &self,
        head: &RequestHead,
        started: Instant,
        passage: Passage,
        advice: Advice,
    ) {
        let (caller, kind) = (self.caller(head), path_kind(head));
        let now = Instant::now();
        let mut table = self.table.lock();
        if let Some(line) = table.lines.get(&caller) {
            line.0.lock().throttled(kind, passage, advice);
        } else if table.lines.len() < MAX_CALLERS {
            let queue = Queue {
                pacer: Pacer::new(self.accepted.per_second(now), advice, now.into_std()),
                scope: Scope::new(kind),
                waiting: BTreeMap::new(),
                serial: 0,
                last_sender: started,
            };
            table
                .lines
                .insert(caller, Arc::new(Line(Mutex::new(queue))));
            self.is_active.store(true, Relaxed);
        }
    }

    /// The rate of the caller that is slowed most.
    pub fn slowest_rate(&self) -> Option<f64> {
        let mut table = self.table.lock();
        self.sweep(&mut table);
        table
            .lines
            .values()
            .map(|line| line.rate())
            .reduce(f64::min)
    }
}

impl Line {
    pub fn rate(&self) -> f64 {
        self.0.lock().pacer.rate()
    }

    pub fn paused_until(&self) -> Instant {
        self.0.lock().pacer.paused_until().into()
    }

    /// `step` is also told whether requests are waiting.
    pub fn change(&self, step: impl FnOnce(&mut Pacer, bool)) {
        let queue = &mut *self.0.lock();
        step(&mut queue.pacer, !queue.waiting.is_empty());
        queue.wake_first();
    }

    /// Lets a request leave if it need not wait.
    pub fn try_leave(&self, started: Instant) -> Option<Passage> {
        let queue = &mut *self.0.lock();
        if !queue.waiting.is_empty() {
            return None;
        }
        let now = Instant::now().into_std();
        if queue.last_sender == started && queue.pacer.paused_until() <= now {
            return Some(Passage::Alone);
        }
        queue.send(started).ok()
    }

    /// Dropping the future gives the place up.
    pub async fn wait(&self, head: &RequestHead, started: Instant) -> Passage {
        let kind = path_kind(head);
        let changed = Arc::new(Notify::new());
        let place = {
            let queue = &mut *self.0.lock();
            queue.serial += 1;
            queue
                .waiting
                .insert((started, queue.serial), changed.clone());
            Place(self, (started, queue.serial))
        };
        loop {
            let sent = {
                let queue = &mut *self.0.lock();
                if !queue.scope.covers(kind) {
                    return Passage::Unpaced;
                }
                let is_first = queue.waiting.keys().next() == Some(&place.1);
                is_first.then(|| queue.send(started))
            };
            match sent {
                Some(Ok(passage)) => return passage,
                Some(Err(due)) => _ = timeout_at(due, changed.notified()).await,
                None => changed.notified().await,
            }
        }
    }
}

impl Queue {
    /// The error says when it will be due.
    fn send(&mut self, started: Instant) -> Result<Passage, Instant> {
        let (now, due) = (Instant::now().into_std(), self.pacer.due());
        if now < due {
            return Err(due.into());
        }
        self.last_sender = started;
        Ok(Passage::Paced(self.pacer.send(now)))
    }

    fn throttled(&mut self, kind: u64, passage: Passage, advice: Advice) {
        let (turn, was_in_line) = match passage {
            Passage::Paced(turn) => (Some(turn), true),
            Passage::Alone => (None, true),
            Passage::Unpaced => (None, false),
        };
        self.pacer
            .throttled(turn, advice, Instant::now().into_std());
        let was_narrow = self.scope.is_narrow();
        self.scope.throttled(kind, was_in_line);
        if self.scope.is_narrow() && !was_narrow {
            self.waiting.values().for_each(|waiter| waiter.notify_one());
        }
        self.wake_first();
    }

    fn wake_first(&self) {
        if let Some(first) = self.waiting.values().next() {
            first.notify_one();
        }
    }
}

struct Place<'l>(&'l Line, (Instant, u64));

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.0.lock();
        queue.waiting.remove(&self.1);
        queue.wake_first();
    }
}

/// Counts events by the second. It takes no lock, so a count can be lost as a second ends.
struct Throughput {
    epoch: Instant,
    second: AtomicU64,
    in_this: AtomicU32,
    in_last: AtomicU32,
}

impl Throughput {
    fn new(epoch: Instant) -> Self {
        Self {
            epoch,
            second: AtomicU64::new(0),
            in_this: AtomicU32::new(0),
            in_last: AtomicU32::new(0),
        }
    }

    #[inline]
    fn count(&self, at: Instant) {
        self.advance(at);
        self.in_this.store(self.in_this.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    fn advance(&self, at: Instant) {
        let (second, counted) = ((at - self.epoch).as_secs(), self.second.load(Relaxed));
        if second > counted {
            self.second.store(second, Relaxed);
            let ended = self.in_this.swap(0, Relaxed);
            (self.in_last).store(if second == counted + 1 { ended } else { 0 }, Relaxed);
        }
    }

    fn per_second(&self, now: Instant) -> f64 {
        self.advance(now);
        (self.in_this.load(Relaxed).max(self.in_last.load(Relaxed))).into()
    }
}
