//! The subscriber that remembers eventful requests, for the status page and for `abide run`.
//!
//! It holds no query, header or body, so there is no secret in it to show.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use tokio::time::Instant;

use super::event::{Ending, Event, Outcome, RequestEvent, RequestInfo, Subscriber, Wait};
use super::text::shortened;
use crate::policy::reason::Reason;

const MAX_FINISHED: usize = 50;
const MAX_LISTED: usize = 50;
const MAX_STEPS: usize = 24;
/// In an outage thousands of requests have the same few notes, so the latest are shared.
const SHARED_NOTES: usize = 16;
const SLOT: Duration = Duration::from_secs(10);
const SLOTS: usize = 60;
const IN_PROGRESS: &str = "in progress";

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub id: u64,
    pub upstream: Arc<str>,
    pub host: Option<Arc<str>>,
    pub method: Arc<str>,
    pub path: Box<str>,
    #[serde(rename = "age_ms", serialize_with = "age")]
    pub started: Instant,
    /// The first few and the latest.
    pub steps: Vec<Step>,
    pub omitted_steps: u32,
    pub end: Option<Box<End>>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub kind: StepKind,
    /// From the start of the request. A step lasts until the next.
    pub at_ms: u32,
    /// What an attempt got, or what a wait is for.
    pub note: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Attempt,
    Backoff,
    Held,
    Queued,
    Confirm,
    Resumed,
    BrokeOff,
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

pub struct History {
    opened: Instant,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    /// Bounded by the requests in progress.
    open: BTreeMap<u64, Box<Entry>>,
    finished: VecDeque<Box<Entry>>,
    slots: VecDeque<Slot>,
    notes: VecDeque<Arc<str>>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            opened: Instant::now(),
            records: Mutex::default(),
        }
    }
}

impl Subscriber for History {
    fn on(&self, event: Event<'_>) {
        let Event::Request(request, event) = event else {
            return;
        };
        let Some(id) = request.counts.id else {
            return;
        };
        let mut records = self.records.lock();
        let mut step = |kind, note: &str| records.add_step(id, request, kind, Instant::now(), note);
        match *event {
            RequestEvent::AttemptBegan => step(StepKind::Attempt, IN_PROGRESS),
            RequestEvent::WaitBegan(Wait::Held(reason)) => step(StepKind::Held, reason),
            RequestEvent::WaitBegan(Wait::Queued) => step(StepKind::Queued, "its turn"),
            RequestEvent::WaitBegan(Wait::Confirm) => {
                step(StepKind::Confirm, "the write to become visible")
            }
            RequestEvent::Resumed { offset } => {
                step(StepKind::Resumed, &format!("from byte {offset}"))
            }
            RequestEvent::BrokeOff(error) => step(StepKind::BrokeOff, &error.to_string()),
            RequestEvent::Retrying { rule, .. } => {
                step(StepKind::Backoff, rule);
                records.count_retry(self.slot(), request.upstream, rule);
            }
            RequestEvent::Attempted { began, got, .. } => {
                let steps = &mut records.entry(id, request).steps;
                steps.pop_if(|step| step.kind == StepKind::Attempt && &*step.note == IN_PROGRESS);
                records.add_step(id, request, StepKind::Attempt, began, &got.to_string());
            }
            RequestEvent::Finished(ending) => records.finish(id, request, ending),
            _ => {}
        }
    }
}

impl Records {
    fn share(&mut self, text: &str) -> Arc<str> {
        if let Some(shared) = self.notes.iter().find(|note| &***note == text) {
            return shared.clone();
        }
        let shared = Arc::<str>::from(text);
        self.notes.truncate(SHARED_NOTES - 1);
        self.notes.push_front(shared.clone());
        shared
    }

    fn new_entry(&mut self, id: u64, request: &RequestInfo<'_>) -> Box<Entry> {
        Box::new(Entry {
            id,
            upstream: request.upstream.clone(),
            host: request.host.map(|url| self.share(url.authority.as_str())),
            method: self.share(shortened(request.head.method.as_str())),
            path: shortened(request.head.uri.path()).into(),
            started: request.counts.started,
            steps: Vec::new(),
            omitted_steps: 0,
            end: request.counts.answered.map(|(status, took)| {
                let ending = Ending {
                    outcome: Outcome::Direct,
                    status: Some(status),
                    gave_up: None,
                    cause: None,
                    took,
                };
                End::new(request, ending)
            }),
        })
    }

    /// The request's entry. One whose head has gone out is among the finished, though its body may still break.
    fn entry(&mut self, id: u64, request: &RequestInfo<'_>) -> &mut Entry {
        if request.counts.answered.is_some() && !self.open.contains_key(&id) {
            let position = self.finished.iter().position(|entry| entry.id == id);
            if position.is_none() {
                let entry = self.new_entry(id, request);
                self.add_finished(entry);
            }
            return &mut self.finished[position.unwrap_or(0)];
        }
        let entry = self
            .open
            .remove(&id)
            .unwrap_or_else(|| self.new_entry(id, request));
        self.open.entry(id).or_insert(entry)
    }

    fn add_step(
        &mut self,
        id: u64,
        request: &RequestInfo<'_>,
        kind: StepKind,
        at: Instant,
        note: &str,
    ) {
        let note = self.share(note);
        let entry = self.entry(id, request);
        if entry.steps.len() >= MAX_STEPS {
            entry.steps.remove(MAX_STEPS / 4);
            entry.omitted_steps += 1;
        }
        let at_ms = (at - entry.started)
            .as_millis()
            .try_into()
            .unwrap_or(u32::MAX);
        entry.steps.push(Step { kind, at_ms, note });
    }

    fn finish(&mut self, id: u64, request: &RequestInfo<'_>, ending: Ending<'_>) {
        let mut entry = self
            .open
            .remove(&id)
            .unwrap_or_else(|| self.new_entry(id, request));
        // A request that only waited for its turn would push the interesting ones out.
        let is_plain = |step: &Step| matches!(step.kind, StepKind::Queued | StepKind::Attempt);
        if ending.outcome != Outcome::Direct || !entry.steps.iter().all(is_plain) {
            entry.end = Some(End::new(request, ending));
            self.add_finished(entry);
        }
    }

    fn add_finished(&mut self, entry: Box<Entry>) {
        self.finished.truncate(MAX_FINISHED - 1);
        self.finished.push_front(entry);
    }

    fn count_retry(&mut self, now: u64, upstream: &Arc<str>, rule: &Arc<str>) {
        if self.slots.back().is_none_or(|(slot, _)| *slot < now) {
            self.slots.retain(|(slot, _)| now - slot < SLOTS as u64);
            self.slots.push_back((now, BTreeMap::new()));
        }
        if let Some((_, counts)) = self.slots.back_mut() {
            *counts.entry((upstream.clone(), rule.clone())).or_default() += 1;
        }
    }
}

impl End {
    fn new(request: &RequestInfo<'_>, ending: Ending<'_>) -> Box<Self> {
        Box::new(Self {
            outcome: ending.outcome,
            status: ending.status.map(|status| status.as_u16()),
            reason: ending.gave_up.map(Reason::as_str),
            cause: ending.cause.map(str::to_owned),
            attempts: request.counts.attempts,
            took_ms: ending.took.as_millis() as u64,
            waited_ms: request.counts.waited.as_millis() as u64,
        })
    }
}

impl History {
    /// The oldest of the unfinished requests, and how many there are.
    pub fn unfinished(&self) -> (Vec<Entry>, usize) {
        let records = self.records.lock();
        let oldest = records.open.values().take(MAX_LISTED);
        (
            oldest.map(|entry| Entry::clone(entry)).collect(),
            records.open.len(),
        )
    }

    pub fn activity(&self) -> Activity {
        let (waiting, waiting_total) = self.unfinished();
        let records = self.records.lock();
        let now = self.slot();
        let mut series = BTreeMap::<_, Vec<u32>>::new();
        for (slot, counts) in records
            .slots
            .iter()
            .filter(|(slot, _)| now - slot < SLOTS as u64)
        {
            for (key, count) in counts {
                let row = series.entry(key.clone()).or_insert_with(|| vec![0; SLOTS]);
                row[SLOTS - 1 - (now - slot) as usize] = *count;
            }
        }
        let retries = series
            .into_iter()
            .map(|((upstream, rule), counts)| RetrySeries {
                upstream,
                rule,
                counts,
            });
        Activity {
            waiting,
            waiting_total,
            recent: records
                .finished
                .iter()
                .map(|entry| Entry::clone(entry))
                .collect(),
            retry_slot_seconds: SLOT.as_secs(),
            retries: retries.collect(),
        }
    }

    fn slot(&self) -> u64 {
        self.opened.elapsed().as_secs() / SLOT.as_secs()
    }
}

fn age<S: Serializer>(started: &Instant, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(started.elapsed().as_millis() as u64)
}
