//! A bounded memory of eventful requests, for the status page and for `abide run`.
//!
//! It holds no query, header or body, so there is no secret in it to show.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::Outcome;

const MAX_FINISHED: usize = 50;
const MAX_LISTED: usize = 50;
const MAX_STEPS: usize = 24;
const MAX_PATH: usize = 200;
const SLOT: Duration = Duration::from_secs(10);
const SLOTS: usize = 60;

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub id: u64,
    pub upstream: Arc<str>,
    pub method: String,
    pub path: String,
    #[serde(rename = "age_ms", serialize_with = "age")]
    pub started: Instant,
    /// The first few and the latest.
    pub steps: Vec<Step>,
    pub omitted_steps: u32,
    pub end: Option<End>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub kind: StepKind,
    /// From the start of the request. A step lasts until the next.
    pub at_ms: u64,
    /// What an attempt got, or what a wait is for.
    pub note: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Attempt,
    Backoff,
    Held,
    Confirm,
}

#[derive(Debug, Clone, Serialize)]
pub struct End {
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub reason: Option<&'static str>,
    pub cause: Option<String>,
    pub attempts: u32,
    pub took_ms: u64,
    pub waited_ms: u64,
}

/// Sums over the whole life of the process.
#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub recovered: u64,
    pub cancelled: u64,
    pub waited: Duration,
    pub retries: BTreeMap<Arc<str>, u64>,
    pub give_ups: BTreeMap<&'static str, u64>,
    /// Why the latest request was given up, if abide had to say so itself.
    pub last_cause: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Activity {
    /// The oldest of the unfinished requests.
    pub waiting: Vec<Entry>,
    pub waiting_total: usize,
    /// Newest first.
    pub recent: Vec<Entry>,
    pub retry_slot_seconds: u64,
    pub retries: Vec<RetrySeries>,
}

#[derive(Debug, Serialize)]
pub struct RetrySeries {
    pub upstream: Arc<str>,
    pub rule: Arc<str>,
    /// One per slot, oldest first.
    pub counts: Vec<u32>,
}

/// Retries by upstream and rule, within one slot of time.
type Slot = (u64, BTreeMap<(Arc<str>, Arc<str>), u32>);

pub struct Journal {
    opened: Instant,
    pages: Mutex<Pages>,
}

#[derive(Default)]
struct Pages {
    serial: u64,
    /// Bounded by the requests in progress.
    open: BTreeMap<u64, Entry>,
    finished: VecDeque<Entry>,
    slots: VecDeque<Slot>,
    totals: Totals,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            opened: Instant::now(),
            pages: Mutex::default(),
        }
    }
}

/// As much of a path as is worth showing.
pub fn short_path(path: &str) -> &str {
    &path[..path.floor_char_boundary(MAX_PATH)]
}

impl Journal {
    pub fn open(&self, upstream: &Arc<str>, method: &str, path: &str, started: Instant) -> u64 {
        let mut pages = self.pages.lock();
        pages.serial += 1;
        let (id, method, path) = (
            pages.serial,
            short_path(method).to_owned(),
            short_path(path).to_owned(),
        );
        let entry = Entry {
            id,
            upstream: upstream.clone(),
            method,
            path,
            started,
            steps: Vec::new(),
            omitted_steps: 0,
            end: None,
        };
        pages.open.insert(id, entry);
        id
    }

    pub fn step(&self, id: u64, kind: StepKind, at: Instant, note: String) {
        if let Some(entry) = self.pages.lock().open.get_mut(&id) {
            if entry.steps.len() >= MAX_STEPS {
                entry.steps.remove(MAX_STEPS / 4);
                entry.omitted_steps += 1;
            }
            entry.steps.push(Step {
                kind,
                at_ms: (at - entry.started).as_millis() as u64,
                note,
            });
        }
    }

    pub fn count_retry(&self, upstream: &Arc<str>, rule: &Arc<str>) {
        let (now, mut pages) = (self.slot(), self.pages.lock());
        *pages.totals.retries.entry(rule.clone()).or_default() += 1;
        if pages.slots.back().is_none_or(|(slot, _)| *slot < now) {
            pages.slots.retain(|(slot, _)| now - slot < SLOTS as u64);
            pages.slots.push_back((now, BTreeMap::new()));
        }
        if let Some((_, counts)) = pages.slots.back_mut() {
            *counts.entry((upstream.clone(), rule.clone())).or_default() += 1;
        }
    }

    pub fn close(&self, id: u64, end: End) {
        let mut pages = self.pages.lock();
        let Some(entry) = pages.open.remove(&id) else {
            return;
        };
        pages.totals.waited += Duration::from_millis(end.waited_ms);
        pages.totals.last_cause = end.cause.clone().or(pages.totals.last_cause.take());
        match end.outcome {
            Outcome::Recovered => pages.totals.recovered += 1,
            Outcome::Cancelled => pages.totals.cancelled += 1,
            Outcome::GaveUp => {
                *pages
                    .totals
                    .give_ups
                    .entry(end.reason.unwrap_or("error"))
                    .or_default() += 1
            }
            Outcome::Direct => {}
        }
        pages.finished.truncate(MAX_FINISHED - 1);
        pages.finished.push_front(Entry {
            end: Some(end),
            ..entry
        });
    }

    pub fn totals(&self) -> Totals {
        self.pages.lock().totals.clone()
    }

    /// The oldest of the unfinished requests, and how many there are.
    pub fn unfinished(&self) -> (Vec<Entry>, usize) {
        let pages = self.pages.lock();
        (
            pages.open.values().take(MAX_LISTED).cloned().collect(),
            pages.open.len(),
        )
    }

    pub fn activity(&self) -> Activity {
        let (waiting, waiting_total) = self.unfinished();
        let pages = self.pages.lock();
        let (now, mut series) = (self.slot(), BTreeMap::<_, Vec<u32>>::new());
        for (slot, counts) in pages
            .slots
            .iter()
            .filter(|(slot, _)| now - slot < SLOTS as u64)
        {
            for (key, count) in counts {
                series.entry(key.clone()).or_insert_with(|| vec![0; SLOTS])
                    [SLOTS - 1 - (now - slot) as usize] = *count;
            }
        }
        Activity {
            waiting,
            waiting_total,
            recent: pages.finished.iter().cloned().collect(),
            retry_slot_seconds: SLOT.as_secs(),
            retries: series
                .into_iter()
                .map(|((upstream, rule), counts)| RetrySeries {
                    upstream,
                    rule,
                    counts,
                })
                .collect(),
        }
    }

    fn slot(&self) -> u64 {
        self.opened.elapsed().as_secs() / SLOT.as_secs()
    }
}

fn age<S: Serializer>(started: &Instant, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(started.elapsed().as_millis() as u64)
}
