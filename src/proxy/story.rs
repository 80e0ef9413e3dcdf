//! What happened to one request, told to the metrics, the journal and the log.
//!
//! An eventful request gets two lines: one when it first has to wait, and one when it ends.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::Service;
use crate::config::LogRequests;
use crate::policy::reason::Reason;
use crate::telemetry::journal::{End, StepKind, short_path};
use crate::telemetry::{Outcome, human, log};

pub struct Story<'a> {
    service: &'a Service,
    /// The end of the upload.
    pub started: Instant,
    pub attempts: u32,
    waited: Duration,
    waiting_since: Option<Instant>,
    /// The latest rule to have had a say.
    pub rule: Option<Arc<str>>,
    /// Whether abide retried it, or held it for an upstream that was not ready.
    rescued: bool,
    entry: Option<u64>,
    pub confirmed: bool,
    told: bool,
}

/// Logs with the fields that name a request. The query is left out, as it may hold a secret.
macro_rules! tell {
    ($level:ident, $story:expr, $head:expr, $($fields:tt)*) => {
        $level!(
            target: log::REQUEST,
            upstream = &*$story.service.config.name,
            method = short_path($head.method.as_str()),
            path = short_path($head.uri.path()),
            $($fields)*
        )
    };
}

impl<'a> Story<'a> {
    pub fn new(service: &'a Service) -> Self {
        Self {
            service,
            started: Instant::now(),
            attempts: 0,
            waited: Duration::ZERO,
            waiting_since: None,
            rule: None,
            rescued: false,
            entry: None,
            confirmed: false,
            told: false,
        }
    }

    /// Whether the response gets `Abide-Attempts` and `Abide-Waited-Ms` even without a give-up.
    pub fn has_waited(&self) -> bool {
        self.rescued || !self.waited.is_zero()
    }

    pub fn waited(&self) -> Duration {
        self.waited
            + self
                .waiting_since
                .map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn set_waiting(&mut self, waiting: bool) {
        self.waited = self.waited();
        self.waiting_since = waiting.then(Instant::now);
    }

    /// Its number in the journal, which it enters only once something happens to it.
    fn entry(&mut self, head: &Parts) -> u64 {
        let (journal, name) = (&self.service.shared.journal, &self.service.config.name);
        *self.entry.get_or_insert_with(|| {
            journal.open(
                name,
                head.method.as_str(),
                head.uri.path(),
                self.started.into_std(),
            )
        })
    }

    pub fn step(&mut self, head: &Parts, kind: StepKind, at: Instant, note: String) {
        self.service
            .shared
            .journal
            .step(self.entry(head), kind, at.into_std(), note);
    }

    /// Notes an attempt, unless it was the first and went well.
    pub fn attempted(
        &mut self,
        head: &Parts,
        began: Instant,
        eventful: bool,
        result: impl FnOnce() -> String,
    ) {
        if eventful || self.entry.is_some() {
            self.step(head, StepKind::Attempt, began, result());
        }
    }

    pub fn retrying(&mut self, head: &Parts, rule: Arc<str>, result: &str, wait: Duration) {
        let Service { shared, config, .. } = self.service;
        shared.metrics.count_retry(&config.name, &rule);
        shared.journal.count_retry(&config.name, &rule);
        self.step(head, StepKind::Backoff, Instant::now(), rule.to_string());
        let first = !std::mem::replace(&mut self.rescued, true);
        // A failed connection has no wait of its own: the gate takes over, and says so.
        if log::requests() != LogRequests::None && !wait.is_zero() {
            let (rule, attempt, wait) = (&*rule, self.attempts, human(wait));
            if first {
                tell!(
                    info,
                    self,
                    head,
                    rule,
                    got = result,
                    attempt,
                    wait,
                    "retrying"
                );
            } else {
                tell!(
                    debug,
                    self,
                    head,
                    rule,
                    got = result,
                    attempt,
                    wait,
                    "retrying"
                );
            }
        }
        self.rule = Some(rule);
    }

    pub fn held(&mut self, head: &Parts, reason: String) {
        if !std::mem::replace(&mut self.rescued, true) && log::requests() != LogRequests::None {
            tell!(info, self, head, reason, "holding");
        }
        self.step(head, StepKind::Held, Instant::now(), reason);
    }

    /// Ends the story, once. No status means that the client left.
    pub fn end(
        &mut self,
        head: &Parts,
        status: Option<StatusCode>,
        gave_up: Option<Reason>,
        cause: Option<&str>,
    ) {
        if std::mem::replace(&mut self.told, true) {
            return;
        }
        let outcome = match status {
            None => Outcome::Cancelled,
            Some(_) if gave_up.is_some() || cause.is_some() => Outcome::GaveUp,
            Some(_) if self.rescued => Outcome::Recovered,
            Some(_) => Outcome::Direct,
        };
        let (attempts, took, waited) = (self.attempts, self.started.elapsed(), self.waited());
        self.service
            .metrics
            .count_request(outcome, status, attempts, took, waited);
        gave_up.inspect(|reason| self.service.metrics.count_give_up(*reason));

        let (status, reason) = (
            status.map(|status| status.as_u16()),
            gave_up.map(Reason::as_str),
        );
        if outcome == Outcome::GaveUp {
            self.entry(head);
        }
        if let Some(entry) = self.entry {
            let (took_ms, waited_ms) = (took.as_millis() as u64, waited.as_millis() as u64);
            self.service.shared.journal.close(
                entry,
                End {
                    outcome,
                    status,
                    reason,
                    cause: cause.map(str::to_owned),
                    attempts,
                    took_ms,
                    waited_ms,
                },
            );
        }
        match log::requests() {
            LogRequests::None => return,
            LogRequests::Eventful if outcome != Outcome::GaveUp && !self.rescued => return,
            LogRequests::Eventful | LogRequests::All => {}
        }
        let (rule, waited, confirmed) = (
            self.rule.as_deref(),
            human(waited),
            self.confirmed.then_some("yes"),
        );
        match outcome {
            Outcome::Direct => tell!(
                info,
                self,
                head,
                status,
                took = human(took),
                confirmed,
                "passed"
            ),
            Outcome::Recovered => tell!(
                info,
                self,
                head,
                rule,
                status,
                attempts,
                waited,
                confirmed,
                "recovered"
            ),
            Outcome::Cancelled => tell!(
                info,
                self,
                head,
                rule,
                attempts,
                waited,
                "cancelled: the client left"
            ),
            Outcome::GaveUp => {
                let hint = gave_up.map(Reason::remedy);
                tell!(
                    warn, self, head, reason, rule, status, attempts, waited, cause, hint,
                    "gave up"
                );
            }
        }
    }
}
