//! What is remembered of one request.

use std::sync::{Arc, OnceLock};

use serde::{Serialize, Serializer};
use tokio::time::Instant;

use crate::policy::reason::Reason;
use crate::telemetry::event::{Counts, Ending, Outcome};
use crate::telemetry::exchange::Quote;

const MAX_STEPS: usize = 24;
/// What a request waits for at an open gate.
pub const ITS_TURN: &str = "its turn, behind max_concurrent or earlier requests";

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub id: u64,
    pub upstream: Arc<str>,
    /// Present if it came through the forward proxy.
    pub host: Option<Arc<str>>,
    pub method: Arc<str>,
    pub path: Box<str>,
    #[serde(rename = "age_ms", serialize_with = "age")]
    pub started: Instant,
    /// What `Abide-Attempts` says, or would say now.
    pub attempts: u32,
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
    /// Which attempt it is, or 0.
    pub number: u16,
    #[serde(serialize_with = "quote")]
    pub quote: Option<Arc<OnceLock<Arc<Quote>>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Attempt,
    /// A connection that could not be made, which is no attempt.
    Connect,
    Backoff,
    Held,
    HeldUngated,
    Queued,
    Confirm,
    /// Asking for the rest of a response that broke off.
    Resuming,
    Resumed,
    BrokeOff,
}

/// How the request was answered. Its body may break later.
#[derive(Debug, Clone, Serialize)]
pub struct End {
    /// An `Outcome`, or else `interrupted`, `resumed` or `broke_off`, for what became of the body.
    pub outcome: &'static str,
    pub status: Option<u16>,
    pub reason: Option<&'static str>,
    pub cause: Option<String>,
    /// What a person can do about it.
    pub advice: Option<&'static str>,
    pub took_ms: u64,
    pub waited_ms: u64,
}

/// Which entries to list. An empty part allows any.
#[derive(Debug, Default)]
pub struct Filter {
    pub outcome: String,
    /// A host, or the name of an upstream that has its own URL.
    pub host: String,
    /// Words in lower case, all of which must be somewhere in the entry.
    pub terms: Vec<String>,
}

impl Entry {
    pub fn destination(&self) -> &Arc<str> {
        self.host.as_ref().unwrap_or(&self.upstream)
    }

    pub(super) fn add_step(&mut self, kind: StepKind, at: Instant, note: Arc<str>) {
        if self.steps.len() >= MAX_STEPS {
            self.steps.remove(MAX_STEPS / 4);
            self.omitted_steps += 1;
        }
        let at_ms = (at - self.started).as_millis();
        self.steps.push(Step {
            kind,
            at_ms: at_ms.try_into().unwrap_or(u32::MAX),
            note,
            number: if kind == StepKind::Attempt {
                self.attempts.try_into().unwrap_or(0)
            } else {
                0
            },
            quote: None,
        });
        if let Some(end) = &mut self.end {
            end.outcome = match kind {
                StepKind::Resumed => "resumed",
                StepKind::BrokeOff => "broke_off",
                _ => "interrupted",
            };
        }
    }

    /// If the request is at its gate: `closed` is why that is closed now, if it is.
    pub fn update_wait(&mut self, closed: Option<String>) {
        if let Some(step) = self.steps.last_mut()
            && matches!(step.kind, StepKind::Held | StepKind::Queued)
        {
            step.kind = if closed.is_some() {
                StepKind::Held
            } else {
                StepKind::Queued
            };
            step.note = closed.as_deref().unwrap_or(ITS_TURN).into();
        }
    }

    /// Everything in it that a person may search for, in lower case.
    fn text(&self) -> String {
        let mut parts = vec![
            &*self.upstream,
            self.destination(),
            &self.method,
            &self.path,
        ];
        for step in &self.steps {
            parts.push(&step.note);
            let quote = step.quote.as_ref().and_then(|quote| quote.get());
            parts.extend(quote.map(|quote| quote.words.as_str()));
        }
        let status = self
            .end
            .as_ref()
            .and_then(|end| end.status)
            .map(|status| status.to_string());
        if let Some(end) = &self.end {
            let texts = [
                Some(end.outcome),
                end.reason,
                end.cause.as_deref(),
                status.as_deref(),
            ];
            parts.extend(texts.into_iter().flatten());
        }
        parts.join(" ").to_lowercase()
    }
}

impl End {
    pub(super) fn new(counts: &Counts, ending: Ending<'_>) -> Box<Self> {
        let advice = match ending.outcome {
            Outcome::GaveUp => ending.gave_up.map(Reason::remedy),
            Outcome::Failed => Some(
                "no rule retries the last error; if it is transient, copy a rule from its row under Errors",
            ),
            Outcome::Cancelled => {
                Some("if the client timed out, raise its timeout, or lower `deadline`")
            }
            Outcome::Direct | Outcome::Recovered => None,
        };
        Box::new(Self {
            outcome: ending.outcome.as_str(),
            status: ending.status.map(|status| status.as_u16()),
            reason: ending.gave_up.map(Reason::as_str),
            cause: ending.cause.map(str::to_owned),
            advice,
            took_ms: ending.took.as_millis() as u64,
            waited_ms: counts.waited.as_millis() as u64,
        })
    }
}

impl Filter {
    pub(super) fn allows(&self, entry: &Entry) -> bool {
        let outcome = entry.end.as_ref().map_or("waiting", |end| end.outcome);
        let has_terms = || {
            let text = entry.text();
            self.terms.iter().all(|term| text.contains(term))
        };
        (self.outcome.is_empty() || self.outcome == outcome)
            && (self.host.is_empty() || self.host == **entry.destination())
            && (self.terms.is_empty() || has_terms())
    }
}

fn age<S: Serializer>(started: &Instant, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(started.elapsed().as_millis() as u64)
}

fn quote<S: Serializer>(
    quote: &Option<Arc<OnceLock<Arc<Quote>>>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    quote
        .as_ref()
        .and_then(|quote| quote.get())
        .serialize(serializer)
}
