//! The lines of retries that wait for the budget: one for each kind of path that is failing, and one for all of them.
//!
//! A path whose own allowance is strained stops drawing on the common one. So a dead path cannot use up what a healthy
//! one needs, while failures that are spread over many paths are still limited together.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::config::RetryBudget;
use crate::message::RequestHead;
use crate::policy::allowance::{Allowance, LEAST_TIMEOUT, PER_DESTINATION, PER_PATH, Retried};
use crate::policy::path_kind::path_kind;

/// Further kinds of path have only the common allowance.
const MAX_PATHS: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const NO_SUCCESS: u64 = u64::MAX;

pub struct Budget {
    /// While nothing has failed lately there is no table, and a success pays two atomic loads for all this.
    is_active: AtomicBool,
    table: Mutex<Option<Table>>,
    /// The milliseconds of the quickest success.
    quickest_ms: AtomicU64,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            is_active: AtomicBool::new(false),
            table: Mutex::new(None),
            quickest_ms: AtomicU64::new(NO_SUCCESS),
        }
    }
}

struct Table {
    kind: RetryBudget,
    common: Arc<Line>,
    /// By a digest of the method and the kind of path.
    paths: HashMap<u64, Arc<Line>>,
    swept: Instant,
}

struct Line {
    allowance: Mutex<Allowance>,
    /// Fair, so that only the longest waiter watches the clock.
    first: tokio::sync::Mutex<()>,
    retry_ended: Notify,
}

/// The allowances that one request draws on.
pub struct Account {
    own: Option<Arc<Line>>,
    common: Arc<Line>,
    /// Those on which its present retry is counted.
    drawn: Vec<Arc<Line>>,
    retries: u32,
}

/// A retry's turn cannot come before its deadline.
pub struct TooLate;

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Budget {
    /// `None` if retries are not limited.
    pub fn account(&self, kind: RetryBudget, head: &RequestHead) -> Option<Account> {
        let mut table = self.table.lock();
        table.take_if(|table| table.kind != kind);
        let healthy = match self.quickest_ms.load(Relaxed) {
            NO_SUCCESS => None,
            millis => Some(Duration::from_millis(millis)),
        };
        let common = match kind {
            RetryBudget::Unlimited => return None,
            RetryBudget::Adaptive => Allowance::adaptive(PER_DESTINATION, healthy, now()),
            RetryBudget::Fixed(size) => Allowance::fixed(size, now()),
        };
        let table = table.get_or_insert_with(|| Table {
            kind,
            common: Line::new(common),
            paths: HashMap::new(),
            swept: Instant::now(),
        });
        self.is_active.store(kind == RetryBudget::Adaptive, Relaxed);
        table.sweep();
        let key = path_kind(head);
        if kind == RetryBudget::Adaptive && table.paths.len() < MAX_PATHS {
            let new = || Line::new(Allowance::adaptive(PER_PATH, healthy, now()));
            table.paths.entry(key).or_insert_with(new);
        }
        Some(table.account(key))
    }

    /// A first attempt that began at `began` has needed no retry.
    #[inline]
    pub fn note_success(&self, head: &RequestHead, began: Instant) {
        if self.is_active.load(Relaxed) {
            self.earn(head, began);
        }
        if self.quickest_ms.load(Relaxed) > LEAST_TIMEOUT.as_millis() as u64 / 2 {
            // Once it is below that it changes nothing, so most upstreams soon stop paying for the clock.
            (self.quickest_ms).fetch_min(began.elapsed().as_millis() as u64, Relaxed);
        }
    }

    #[cold]
    fn earn(&self, head: &RequestHead, began: Instant) {
        let mut slot = self.table.lock();
        if let Some(table) = &*slot {
            (table.account(path_kind(head))).end_first_attempt(false, began.elapsed());
        }
        slot.take_if(|table| table.sweep() && table.paths.is_empty() && is_at_rest(&table.common));
        self.is_active.store(slot.is_some(), Relaxed);
    }
}

impl Table {
    fn account(&self, key: u64) -> Account {
        Account {
            own: self.paths.get(&key).cloned(),
            common: self.common.clone(),
            drawn: Vec::new(),
            retries: 0,
        }
    }

    /// Drops the paths that have recovered, if it is time to look. Returns whether it was.
    fn sweep(&mut self) -> bool {
        let is_due = self.swept.elapsed() >= SWEEP_EVERY;
        if is_due {
            self.swept = Instant::now();
            self.paths.retain(|_, line| !is_at_rest(line));
        }
        is_due
    }
}

fn is_at_rest(line: &Arc<Line>) -> bool {
    Arc::strong_count(line) == 1 && line.allowance.lock().is_at_rest(now())
}

impl Line {
    fn new(allowance: Allowance) -> Arc<Self> {
        Arc::new(Self {
            allowance: Mutex::new(allowance),
            first: tokio::sync::Mutex::new(()),
            retry_ended: Notify::new(),
        })
    }

    /// Cancel safe: a turn is taken only as this returns.
    async fn wait_for_turn(&self, deadline: Instant) -> Result<(), TooLate> {
        struct Place<'l>(&'l Line);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                self.0.allowance.lock().leave_line();
            }
        }
        self.allowance.lock().join_line();
        let _place = Place(self);
        let _first = self.first.lock().await;
        loop {
            let wait = {
                let mut allowance = self.allowance.lock();
                match allowance.start_retry(now()) {
                    Ok(()) => return Ok(()),
                    Err(_) if allowance.is_stuck(deadline - Instant::now()) => return Err(TooLate),
                    Err(wait) => wait,
                }
            };
            _ = timeout(wait, self.retry_ended.notified()).await;
        }
    }
}

impl Account {
    /// The path's own line, and the common one unless the path's is strained.
    fn lines(&self) -> impl Iterator<Item = Arc<Line>> + use<> {
        let is_strained = |own: &Arc<Line>| own.allowance.lock().is_strained(now());
        let common = (!self.own.as_ref().is_some_and(is_strained)).then(|| self.common.clone());
        self.own.clone().into_iter().chain(common)
    }

    pub fn end_first_attempt(&self, has_failed: bool, took: Duration) {
        for line in self.lines() {
            (line.allowance.lock()).end_first_attempt(has_failed, took, now());
        }
    }

    /// See `Allowance::is_hopeless`.
    pub fn is_hopeless(&self, left: Duration, grace: Duration) -> bool {
        (self.lines()).any(|line| line.allowance.lock().is_hopeless(left, grace, now()))
    }

    /// Pays for an extra attempt, if that can be done without waiting.
    pub fn try_spend(&self) -> bool {
        (self.lines()).all(|line| line.allowance.lock().try_spend(now()))
    }

    pub async fn begin_retry(&mut self, deadline: Instant) -> Result<(), TooLate> {
        for line in self.lines() {
            line.wait_for_turn(deadline).await?;
            self.drawn.push(line);
        }
        self.retries += 1;
        Ok(())
    }

    /// Does nothing if the attempt that has ended was not counted.
    pub fn end_retry(&mut self, has_failed: bool, took: Duration) {
        self.end(match has_failed {
            true => Retried::Failed(took),
            false => Retried::Recovered(took, self.retries),
        });
    }

    fn end(&mut self, result: Retried) {
        for line in self.drawn.drain(..) {
            line.allowance.lock().end_retry(result, now());
            line.retry_ended.notify_one();
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.end(Retried::Abandoned);
    }
}
