//! The subscriber that remembers eventful requests, for the status page and for `abide run`.
//!
//! It holds no query and no header. Paths and the upstreams' words have their credentials blanked.

mod entry;
mod finished;
mod rates;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use self::entry::{End, ITS_TURN};
pub use self::entry::{Entry, Filter, StepKind};
use self::finished::Finished;
use self::rates::{Rates, RetrySeries};
use super::event::{Ending, Event, Outcome, RequestEvent, RequestInfo, Subscriber, Wait};
use super::exchange::{Exchange, Role};
use super::text::shortened;
use crate::config::BaseUrl;

const MAX_LISTED: usize = 50;
/// In an outage thousands of requests have the same few notes, so the latest are shared.
const SHARED_NOTES: usize = 16;
const IN_PROGRESS: &str = "in progress";

#[derive(Debug, Serialize)]
pub struct Activity {
    /// The oldest of the unfinished requests that the filter allows, and how many it does.
    pub waiting: Vec<Entry>,
    pub waiting_total: usize,
    /// The newest of the finished ones, likewise.
    pub recent: Vec<Entry>,
    pub recent_total: usize,
    /// This and the fields below ignore the filter.
    pub waiting_by_upstream: BTreeMap<Arc<str>, usize>,
    pub destinations: BTreeSet<Arc<str>>,
    pub recent_failures: u64,
    pub retry_slot_seconds: u64,
    pub retries: Vec<RetrySeries>,
}

#[derive(Default)]
pub struct History(Mutex<Records>);

#[derive(Default)]
struct Records {
    /// Bounded by the requests in progress.
    open: BTreeMap<u64, Box<Entry>>,
    finished: Finished,
    rates: Rates,
    notes: VecDeque<Arc<str>>,
}

impl Subscriber for History {
    fn on(&self, event: Event<'_>) {
        if let Event::Request(request, event) = event
            && let Some(id) = request.counts.id
        {
            self.0.lock().on(id, request, event);
        }
    }
}

impl Records {
    fn on(&mut self, id: u64, request: &RequestInfo<'_>, event: &RequestEvent<'_>) {
        let attempt = match request.counts.answered {
            None => StepKind::Attempt,
            Some(_) => StepKind::Resuming,
        };
        let mut step = |kind, note: &str| self.add_step(id, request, kind, Instant::now(), note);
        match *event {
            RequestEvent::AttemptBegan { .. } => step(attempt, IN_PROGRESS),
            RequestEvent::WaitBegan(Wait::Held(reason)) => step(StepKind::Held, reason),
            RequestEvent::WaitBegan(Wait::HeldUngated(reason) | Wait::Paced(reason)) => {
                step(StepKind::HeldUngated, reason)
            }
            RequestEvent::WaitBegan(Wait::Queued) => step(StepKind::Queued, ITS_TURN),
            RequestEvent::WaitBegan(Wait::Confirm) => {
                step(StepKind::Confirm, "the write to become visible")
            }
            RequestEvent::Resumed { offset } => {
                step(StepKind::Resumed, &format!("from byte {offset}"))
            }
            RequestEvent::ResumeFailed { why } => step(StepKind::Resuming, why),
            RequestEvent::BrokeOff(error) => {
                step(StepKind::BrokeOff, &error.to_string());
                self.rates.count_failure();
            }
            RequestEvent::Retrying { rule, .. } => {
                step(StepKind::Backoff, rule);
                self.rates.count_retry(request.upstream, rule);
            }
            RequestEvent::Attempted {
                began, got, counts, ..
            } => {
                let kind = if counts { attempt } else { StepKind::Connect };
                self.add_step(id, request, kind, began, &got.to_string());
            }
            RequestEvent::Copied(exchange) if exchange.role != Role::Success => {
                self.add_quote(id, exchange)
            }
            RequestEvent::Finished(ending) => self.finish(id, request, ending),
            _ => {}
        }
    }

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
        let host = request.host.map(|url| self.share(&host_name(url)));
        // A request that was healthy until its body broke has been answered already.
        let ending = request.counts.answered.map(|(status, took)| Ending {
            is_host_down: false,
            outcome: Outcome::Direct,
            status: Some(status),
            gave_up: None,
            cause: None,
            took,
        });
        Box::new(Entry {
            id,
            upstream: request.upstream.clone(),
            host,
            method: self.share(shortened(request.head.method.as_str())),
            path: request.path().into(),
            started: request.counts.started,
            attempts: u32::from(ending.is_some()),
            steps: Vec::new(),
            omitted_steps: 0,
            end: ending.map(|ending| End::new(request.counts, ending)),
        })
    }

    /// Takes out the request's entry, or makes one. `put` puts it back.
    fn take(&mut self, id: u64, request: &RequestInfo<'_>) -> Box<Entry> {
        let known = match self.open.remove(&id) {
            None if request.counts.answered.is_some() => self.finished.remove(id),
            open => open,
        };
        let mut entry = known.unwrap_or_else(|| self.new_entry(id, request));
        if entry.end.is_none() {
            entry.attempts = request.counts.attempts;
        }
        entry
    }

    fn put(&mut self, entry: Box<Entry>) {
        match entry.end {
            Some(_) => self.finished.add(entry),
            None => _ = self.open.insert(entry.id, entry),
        }
    }

    fn add_step(
        &mut self,
        id: u64,
        request: &RequestInfo<'_>,
        kind: StepKind,
        at: Instant,
        note: &str,
    ) {
        let mut entry = self.take(id, request);
        entry.steps.pop_if(|step| &*step.note == IN_PROGRESS);
        entry.add_step(kind, at, self.share(note));
        self.put(entry);
    }

    fn add_quote(&mut self, id: u64, exchange: &Exchange) {
        let Some(mut entry) = self.open.remove(&id).or_else(|| self.finished.remove(id)) else {
            return;
        };
        let status = exchange.response.status;
        let mut steps = entry.steps.iter_mut();
        if let Some(step) = steps.rfind(|step| &*step.note == status.as_str()) {
            step.quote = Some(exchange.quote.clone());
        }
        self.put(entry);
    }

    fn finish(&mut self, id: u64, request: &RequestInfo<'_>, ending: Ending<'_>) {
        let mut entry = self.take(id, request);
        entry.attempts = request.counts.attempts;
        if matches!(ending.outcome, Outcome::GaveUp | Outcome::Failed) {
            self.rates.count_failure();
        }
        if let Some(last) = entry
            .steps
            .last_mut()
            .filter(|step| &*step.note == IN_PROGRESS)
        {
            last.note = self.share("no answer yet");
        }
        // A request that only waited for its turn would push the interesting ones out.
        let mut kinds = entry.steps.iter().map(|step| step.kind);
        let is_plain = kinds.all(|kind| matches!(kind, StepKind::Queued | StepKind::Attempt));
        if ending.outcome != Outcome::Direct || !is_plain {
            entry.end = Some(End::new(request.counts, ending));
            self.put(entry);
        }
    }
}

/// With its port, unless that is the usual one.
pub fn host_name(url: &BaseUrl) -> String {
    let usual_port = if url.is_tls() { ":443" } else { ":80" };
    let authority = url.authority.as_str();
    authority
        .strip_suffix(usual_port)
        .unwrap_or(authority)
        .to_lowercase()
}

/// The first that the filter allows, and how many it does.
fn select<'a>(entries: impl Iterator<Item = &'a Entry>, filter: &Filter) -> (Vec<Entry>, usize) {
    let mut allowed = entries.filter(|entry| filter.allows(entry));
    let listed: Vec<Entry> = allowed.by_ref().take(MAX_LISTED).cloned().collect();
    let total = listed.len() + allowed.count();
    (listed, total)
}

impl History {
    /// The oldest of the unfinished requests, and how many there are.
    pub fn unfinished(&self) -> (Vec<Entry>, usize) {
        let records = self.0.lock();
        let oldest = records.open.values().take(MAX_LISTED).map(Box::as_ref);
        (oldest.cloned().collect(), records.open.len())
    }

    /// `update_waits` gives the unfinished requests the reasons that they have now, which is what `filter` searches.
    pub fn current_activity(
        &self,
        filter: &Filter,
        update_waits: impl FnOnce(&mut [Entry]),
    ) -> Activity {
        let mut activity = self.as_recorded(filter);
        if filter.terms.is_empty() {
            update_waits(&mut activity.waiting);
            return activity;
        }
        // It asks the gates, which publish events under their locks, so it is given copies.
        let mut open: Vec<Entry> = self
            .0
            .lock()
            .open
            .values()
            .map(|entry| (**entry).clone())
            .collect();
        update_waits(&mut open);
        (activity.waiting, activity.waiting_total) = select(open.iter(), filter);
        activity
    }

    fn as_recorded(&self, filter: &Filter) -> Activity {
        let records = self.0.lock();
        let open = || records.open.values().map(Box::as_ref);
        let finished = records.finished.newest_first();
        let mut waiting_by_upstream = BTreeMap::new();
        for entry in open() {
            *waiting_by_upstream
                .entry(entry.upstream.clone())
                .or_default() += 1;
        }
        let all = open().chain(finished.iter().copied());
        let destinations = all.map(Entry::destination).cloned().collect();
        let (waiting, waiting_total) = select(open(), filter);
        let (recent, recent_total) = select(finished.into_iter(), filter);
        Activity {
            waiting,
            waiting_total,
            recent,
            recent_total,
            waiting_by_upstream,
            destinations,
            recent_failures: records.rates.failures(),
            retry_slot_seconds: rates::SLOT.as_secs(),
            retries: records.rates.retries(),
        }
    }
}
