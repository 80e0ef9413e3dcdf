//! One endpoint as its gate sees it: its health, and why.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::status::EndpointStatus;
use crate::policy::backoff::Backoff;
use crate::policy::readiness::{Health, Round, State, Thresholds};

/// How many rounds of probes are remembered for the status page.
const HISTORY: usize = 60;

/// A trial request that gets no answer holds the others up for this long at most.
const TRIAL_LEASE: Duration = Duration::from_secs(5);

/// The longest that a server's delay may close the gate for everyone.
const MAX_HOLD: Duration = Duration::from_secs(3600);

/// What a gate takes from its upstream's configuration.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub has_probes: bool,
    pub has_hold_rules: bool,
    pub thresholds: Thresholds,
    pub quorum: usize,
    pub max_concurrent: usize,
    pub backoff: Backoff,
}

/// What an attempt showed about its endpoint. Each text says why, for people.
#[derive(Debug, Clone)]
pub enum Evidence {
    /// The attempt was abandoned.
    None,
    /// A response that no `hold` rule matched.
    Answered,
    /// It connected, but no response came.
    Unanswered,
    Unreachable(String),
    /// No connection could be set up, for a reason that waiting cannot cure.
    BadHandshake(String),
    /// A response matched a `hold` rule, and may have asked for a delay.
    Hold(String, Option<Duration>),
}

/// After a `hold` with no probes to end it, waiting requests try the endpoint one at a time.
#[derive(Debug, Clone, Copy)]
struct Trials {
    next: Instant,
    failed: u32,
}

/// `E` is whatever the gate's owner needs in order to reach the endpoint.
#[derive(Debug)]
pub struct EndpointState<E> {
    pub id: u64,
    pub handle: E,
    /// Its name in logs, status and metrics.
    pub label: String,
    pub health: Health,
    /// Grows when traffic closes the endpoint, which voids a round of probes that was already running.
    pub epoch: u64,
    /// Traffic has met a bad certificate, which not every kind of probe would see.
    pub needs_handshake: bool,
    pub last_round: Option<Instant>,
    /// The state that was last reported.
    pub(super) announced: Option<State>,
    trials: Option<Trials>,
    last_failure: Option<String>,
    history: VecDeque<bool>,
}

impl<E> EndpointState<E> {
    /// Without probes an endpoint starts out ready, on trust.
    pub(super) fn new(id: u64, handle: E, label: String, settings: &Settings) -> Self {
        let trusted = !settings.has_probes;
        Self {
            id,
            handle,
            label,
            health: if trusted {
                Health::READY
            } else {
                Health::WAITING
            },
            epoch: 0,
            needs_handshake: false,
            last_round: None,
            announced: trusted.then_some(State::Ready),
            trials: None,
            last_failure: None,
            history: VecDeque::new(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.health.state == State::Ready
    }

    /// Whether anything is known of it yet. Until then, "waiting" is not news.
    pub(super) fn is_known(&self) -> bool {
        self.is_ready() || self.last_failure.is_some()
    }

    /// Whether only a probe or a successful connection can reopen it.
    pub fn is_disconnected(&self) -> bool {
        !self.is_ready() && self.trials.is_none()
    }

    /// When it may next be tried, if a `hold` has closed it.
    pub(super) fn next_trial(&self) -> Option<Instant> {
        self.trials.map(|trials| trials.next)
    }

    pub(super) fn begin_trial(&mut self, now: Instant) {
        if let Some(trials) = &mut self.trials {
            trials.next = now + TRIAL_LEASE;
        }
    }

    pub fn record_round(
        &mut self,
        round: Round,
        failure: Option<String>,
        thresholds: Thresholds,
        now: Instant,
    ) {
        self.health = self.health.after(round, thresholds);
        self.needs_handshake &= !self.is_ready();
        self.last_round = Some(now);
        if failure.is_some() {
            self.last_failure = failure;
        }
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(round == Round::Passed);
    }

    pub fn open(&mut self) {
        self.health = Health::READY;
        self.trials = None;
        self.needs_handshake = false;
    }

    pub(super) fn close(&mut self, failure: String) {
        self.health = self.health.distrusted();
        self.epoch += 1;
        self.last_failure = Some(failure);
    }

    /// Only a trial can open a held endpoint, since any other request was sent before it closed.
    /// `moment` gives the time, and a random number between 0 and 1.
    pub(super) fn learn(
        &mut self,
        evidence: Evidence,
        is_trial: bool,
        settings: &Settings,
        moment: impl Fn() -> (Instant, f64),
    ) {
        let trial = self.trials.filter(|_| is_trial);
        let after = |failed: u32, asked: Option<Duration>| {
            let (now, chance) = moment();
            let asked = asked.unwrap_or_default().min(MAX_HOLD);
            Trials {
                next: now + settings.backoff.delay(failed, chance).max(asked),
                failed,
            }
        };
        match (evidence, trial) {
            (Evidence::Answered | Evidence::None | Evidence::Unanswered, None) => {}
            (Evidence::Answered, Some(_)) => self.open(),
            (Evidence::None, Some(trials)) => {
                let (next, _) = moment();
                self.trials = Some(Trials { next, ..trials });
            }
            (Evidence::Unanswered, Some(trials)) => {
                self.trials = Some(after(trials.failed.saturating_add(1), None));
            }
            (Evidence::Unreachable(failure), _) => {
                self.trials = None;
                self.close(failure);
            }
            (Evidence::BadHandshake(failure), _) => {
                self.trials = None;
                self.needs_handshake = true;
                self.close(failure);
            }
            (Evidence::Hold(failure, _), _) if settings.has_probes => self.close(failure),
            (Evidence::Hold(failure, asked), Some(trials)) => {
                self.trials = Some(after(trials.failed.saturating_add(1), asked));
                self.close(failure);
            }
            (Evidence::Hold(failure, asked), None) => {
                // A request that was already under way may lengthen a hold, but does not count as a trial.
                let own = after(1, asked);
                let trials = self.trials.get_or_insert(own);
                trials.next = trials.next.max(own.next);
                self.close(failure);
            }
        }
    }

    pub(super) fn reason(&self, settings: &Settings) -> String {
        let passes = format!(
            "{} of {} passes",
            self.health.passes, settings.thresholds.passes
        );
        match (&self.last_failure, self.health.state) {
            (_, State::Ready) if !settings.has_probes => "no probes, and no sign of trouble".into(),
            (Some(failure), State::Ready) if self.health.failures > 0 => {
                format!("the last round failed: {failure}")
            }
            (_, State::Ready) => "probes pass".into(),
            (Some(failure), _) if self.health.passes > 0 => {
                format!("{passes}; last failure: {failure}")
            }
            (Some(failure), _) => failure.clone(),
            (None, _) => passes,
        }
    }

    pub(super) fn status(&self, settings: &Settings) -> EndpointStatus {
        let needed = settings.thresholds.passes;
        let probes = self.history.iter().filter(|_| settings.has_probes);
        EndpointStatus {
            url: self.label.clone(),
            state: self.health.state,
            passes: self.health.passes.min(needed),
            passes_needed: if settings.has_probes { needed } else { 0 },
            reason: self.reason(settings),
            recent_probes: probes.copied().collect(),
        }
    }
}
