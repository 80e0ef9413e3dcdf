//! One endpoint as its gate sees it: its health, and why.
//!
//! Probes move it between ready, waiting and blocked. Traffic can close it at once: after a failed connection only a
//! probe or a new connection opens it again, and after a `hold` with no probes, a trial request does.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::denials::{Denials, ProbeResult};
use super::outlier::Record;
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
    /// Whether the user gave any. A preset's do not count.
    pub has_probes: bool,
    pub has_hold_rules: bool,
    pub thresholds: Thresholds,
    /// How long the passes must also span.
    pub stable_for: Duration,
    pub give_up_after: Option<Duration>,
    pub quorum: usize,
    pub max_concurrent: usize,
    /// The most attempts a second.
    pub rate: Option<f64>,
    pub backoff: Backoff,
}

/// What an attempt showed about its endpoint. Each text says why, for people.
#[derive(Debug, Clone)]
pub enum Evidence {
    /// The attempt was abandoned.
    None,
    /// A response that no `hold` rule matched.
    Answered,
    /// Likewise, but one for which another endpoint might have had a better.
    ServerError,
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

/// What the gate's owner says of an endpoint. `E` is whatever it needs in order to reach it.
#[derive(Debug, Clone, Default)]
pub struct Listing<E> {
    pub handle: E,
    /// Its URL as logs, status and metrics show it.
    pub label: String,
    /// The position of that URL in the configuration. Each address of a name is an endpoint, and they share it.
    pub url_index: usize,
    pub address: Option<IpAddr>,
    pub is_fallback: bool,
}

#[derive(Debug)]
pub struct EndpointState<E> {
    pub id: u64,
    pub listing: Listing<E>,
    pub(super) record: Record,
    pub health: Health,
    /// Grows when traffic closes the endpoint, which voids a round of probes that was already running.
    pub epoch: u64,
    /// Traffic has met a bad certificate, which not every kind of probe would see.
    pub needs_handshake: bool,
    pub last_round: Option<Instant>,
    /// A command is waiting for it to prove that it is ready.
    pub is_verifying: bool,
    /// The state that was last reported.
    pub(super) announced: Option<State>,
    pub(super) announced_aside: bool,
    trials: Option<Trials>,
    last_failure: Option<String>,
    /// When the present run of passes began.
    passing_since: Option<Instant>,
    /// One for each of the preset's probes.
    pub(super) denials: Vec<Denials>,
    history: VecDeque<bool>,
}

impl<E> EndpointState<E> {
    /// Without probes an endpoint starts out ready, on trust.
    pub(super) fn new(id: u64, listing: Listing<E>, settings: &Settings) -> Self {
        let trusted = !settings.has_probes;
        Self {
            id,
            listing,
            record: Record::default(),
            announced_aside: false,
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
            is_verifying: false,
            passing_since: None,
            denials: Vec::new(),
            history: VecDeque::new(),
        }
    }

    /// Its label, and its address if its URL has several.
    pub fn name(&self) -> String {
        let label = &self.listing.label;
        (self.listing.address)
            .map_or_else(|| label.clone(), |address| format!("{label} at {address}"))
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
        settings: &Settings,
        now: Instant,
    ) {
        let was_ready = self.is_ready();
        self.health = self.health.after(round, settings.thresholds);
        let since = self.passing_since.unwrap_or(now);
        self.passing_since = (round == Round::Passed).then_some(since);
        if !was_ready && self.is_ready() && now < since + settings.stable_for {
            self.health.state = State::Waiting;
        }
        self.is_verifying &= !self.is_ready();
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

    /// Records a round of a preset's probes. Returns why it has set any of them aside.
    pub fn record_preset_round(
        &mut self,
        results: &[ProbeResult],
        settings: &Settings,
        now: Instant,
    ) -> Vec<String> {
        self.denials.resize_with(results.len(), Denials::default);
        let mut newly_set_aside = Vec::new();
        let mut failed = Vec::new();
        for (denials, result) in self.denials.iter_mut().zip(results) {
            if denials.record(result, self.is_verifying, now) {
                newly_set_aside.extend(denials.set_aside.clone());
            }
            let is_ignored = denials.set_aside.is_some() && result.status.is_some();
            if result.failure.is_some() && !is_ignored {
                failed.push(result);
            }
        }
        // The user did not ask for these probes, so what they are answered never turns a request away.
        let blocks = |result: &ProbeResult| {
            result.blocking && (self.is_verifying || result.status.is_none())
        };
        let worst = failed.into_iter().min_by_key(|result| !blocks(result));
        let round = match worst {
            None => Round::Passed,
            Some(result) if blocks(result) => Round::Blocking,
            Some(_) => Round::Failed,
        };
        let mut settings = *settings;
        if self.are_all_set_aside() {
            settings.thresholds.passes = 1;
        }
        let failure = worst.and_then(|result| result.failure.clone());
        self.record_round(round, failure, &settings, now);
        newly_set_aside
    }

    fn are_all_set_aside(&self) -> bool {
        self.denials.iter().all(|own| own.set_aside.is_some())
    }

    pub fn open(&mut self) {
        self.is_verifying = false;
        self.health = Health::READY;
        self.trials = None;
        self.needs_handshake = false;
    }

    pub(super) fn close(&mut self, failure: String) {
        self.distrust();
        self.last_failure = Some(failure);
    }

    /// Makes it earn its passes again.
    pub(super) fn distrust(&mut self) {
        if self.is_ready() {
            for denials in &mut self.denials {
                denials.end_outage();
            }
        }
        self.health = self.health.distrusted();
        self.passing_since = None;
        self.epoch += 1;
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
            (
                Evidence::Answered | Evidence::ServerError | Evidence::None | Evidence::Unanswered,
                None,
            ) => {}
            (Evidence::Answered | Evidence::ServerError, Some(_)) => self.open(),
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
        if self.is_ready() {
            return self.why_ready(settings);
        }
        let needed = settings.thresholds.passes;
        let mut passes = format!("{} of {needed} passes", self.health.passes.min(needed));
        if !settings.stable_for.is_zero() {
            let span = humantime::format_duration(settings.stable_for);
            passes = format!("{passes}, which must span {span}");
        }
        match (&self.last_failure, self.health.passes) {
            (Some(failure), 0) => failure.clone(),
            (Some(failure), _) => format!("{passes}; last failure: {failure}"),
            (None, 0) if !settings.has_probes => "connecting".into(),
            (None, _) => passes,
        }
    }

    fn why_ready(&self, settings: &Settings) -> String {
        if !settings.has_probes && self.health.passes == 0 {
            return "no probes, and no sign of trouble".into();
        }
        let set_aside = self.denials.iter().find_map(|own| own.set_aside.as_ref());
        match (&self.last_failure, set_aside) {
            (Some(failure), _) if self.health.failures > 0 => {
                format!("the last round failed: {failure}")
            }
            (_, Some(why)) if self.are_all_set_aside() => {
                format!(
                    "only a connection was checked, since the preset's probe is set aside: {why}"
                )
            }
            (_, Some(why)) => format!("probes pass, with one set aside: {why}"),
            (_, None) => "probes pass".into(),
        }
    }

    pub(super) fn status(&self, settings: &Settings) -> EndpointStatus {
        let needed = settings.thresholds.passes;
        let probes = self.history.iter().filter(|_| settings.has_probes);
        EndpointStatus {
            url: self.listing.label.clone(),
            address: self.listing.address,
            fallback: self.listing.is_fallback,
            set_aside: self.record.why_aside().map(Into::into),
            state: self.health.state,
            passes: self.health.passes.min(needed),
            passes_needed: if settings.has_probes { needed } else { 0 },
            reason: self.reason(settings),
            recent_probes: probes.copied().collect(),
        }
    }
}
