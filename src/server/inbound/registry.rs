//! The open connections of one listener, so that idle ones can be asked to close.
//!
//! A connection that is asked closes once it has been idle for a moment. If a request comes first,
//! it is answered with `Connection: close`. So no request is lost to the race.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::TaskTracker;

use crate::sys::descriptors;

const MAX_IDLE: Duration = Duration::from_secs(300);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// A client that has been silent for this long is unlikely to have a request on its way.
const IDLE_BEFORE_CLOSE: Duration = Duration::from_secs(1);
/// The fewest connections that give way in a shortage.
const LEAST_EVICTED: usize = 8;

pub struct Registry {
    /// The connections' tasks, which a shutdown waits for.
    pub tasks: TaskTracker,
    epoch: Instant,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    serial: u64,
    entries: HashMap<u64, Arc<Entry>>,
    is_closed: bool,
}

#[derive(Default)]
struct Entry {
    requests: AtomicU32,
    /// When its last request ended, in milliseconds from the registry's epoch.
    idle_since: AtomicU64,
    closing: AtomicBool,
    waker: AtomicWaker,
}

/// A connection's place in the registry, given up on drop.
pub struct Registration {
    pub registry: Arc<Registry>,
    id: u64,
    entry: Arc<Entry>,
}

/// A request or a tunnel in progress. Its connection is not idle until this is dropped.
pub struct Busy(Arc<Registration>);

impl Registry {
    pub fn new(tasks: TaskTracker) -> Arc<Self> {
        Arc::new(Self {
            tasks,
            epoch: Instant::now(),
            table: Mutex::default(),
        })
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_millis() as u64
    }

    pub fn register(self: &Arc<Self>) -> Arc<Registration> {
        let mut table = self.table.lock();
        table.serial += 1;
        let id = table.serial;
        let entry = Arc::new(Entry {
            idle_since: self.now().into(),
            closing: table.is_closed.into(),
            ..Entry::default()
        });
        table.entries.insert(id, entry.clone());
        Arc::new(Registration {
            registry: self.clone(),
            id,
            entry,
        })
    }

    pub fn len(&self) -> usize {
        self.table.lock().entries.len()
    }

    /// Asks every connection to close, and every one that is yet to be registered.
    pub fn close_all(&self) {
        let mut table = self.table.lock();
        table.is_closed = true;
        for entry in table.entries.values() {
            entry.ask_to_close();
        }
    }

    /// Asks the quarter of the idle connections that have been idle longest to close.
    pub fn evict(&self) {
        let table = self.table.lock();
        let mut idle: Vec<&Arc<Entry>> = table
            .entries
            .values()
            .filter(|entry| entry.is_idle())
            .collect();
        idle.sort_by_cached_key(|entry| entry.idle_since.load(Relaxed));
        for entry in idle.iter().take(LEAST_EVICTED.max(idle.len() / 4)) {
            entry.ask_to_close();
        }
    }

    fn close_expired(&self) {
        let now = self.now();
        let mut table = self.table.lock();
        table.entries.shrink_to_fit();
        for entry in table.entries.values().filter(|entry| entry.is_idle()) {
            if Duration::from_millis(now.saturating_sub(entry.idle_since.load(Relaxed))) > MAX_IDLE
            {
                entry.ask_to_close();
            }
        }
    }

    /// Closes connections whose descriptors are needed, and if `expires` those idle for too long. Never resolves.
    pub async fn sweep(&self, expires: bool) {
        loop {
            match timeout(SWEEP_EVERY, descriptors::shortage()).await {
                Ok(()) => self.evict(),
                Err(_) if expires => self.close_expired(),
                Err(_) => {}
            }
        }
    }
}

impl Entry {
    fn is_idle(&self) -> bool {
        self.requests.load(Relaxed) == 0
    }

    fn ask_to_close(&self) {
        self.closing.store(true, Relaxed);
        self.waker.wake();
    }
}

impl Registration {
    pub fn begin_request(self: &Arc<Self>) -> Busy {
        self.entry.requests.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    /// Whether the connection has been asked to close.
    pub fn is_closing(&self) -> bool {
        self.entry.closing.load(Relaxed)
    }

    pub fn ask_to_close(&self) {
        self.entry.ask_to_close();
    }

    pub fn has_been_idle_for(&self, time: Duration) -> bool {
        let since = self.entry.idle_since.load(Relaxed);
        self.entry.is_idle()
            && Duration::from_millis(self.registry.now().saturating_sub(since)) >= time
    }

    /// Only the connection's own task may poll this.
    pub fn poll_closing(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.entry.waker.register(cx.waker());
        if self.is_closing() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Resolves once the connection has had no request for a moment.
    pub async fn fall_idle(&self) {
        loop {
            sleep(IDLE_BEFORE_CLOSE).await;
            if self.has_been_idle_for(IDLE_BEFORE_CLOSE) {
                return;
            }
        }
    }

    /// Resolves when a connection that stays idle is to be closed.
    pub async fn time_to_close(&self) {
        poll_fn(|cx| self.poll_closing(cx)).await;
        let idle_since = Duration::from_millis(self.entry.idle_since.load(Relaxed));
        Box::pin(sleep_until(
            self.registry.epoch + idle_since + IDLE_BEFORE_CLOSE,
        ))
        .await;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.table.lock().entries.remove(&self.id);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let Registration {
            registry, entry, ..
        } = &*self.0;
        entry.idle_since.store(registry.now(), Relaxed);
        entry.requests.fetch_sub(1, Relaxed);
    }
}
