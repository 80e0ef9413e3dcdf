//! One endpoint as its gate sees it: its health, and why.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::{EndpointStatus, MAX_HOLD};
use crate::config::Upstream;
use crate::policy::readiness::{Health, Round, State};
use crate::telemetry::human;
use crate::upstream::Endpoint;

const HISTORY: usize = 60;
/// A request that takes its turn and gets no answer holds the others up for this long at most.
const TURN_LEASE: Duration = Duration::from_secs(5);

/// What an attempt showed about its endpoint.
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
    Hold {
        rule: Arc<str>,
        server_delay: Option<Duration>,
    },
}

/// After a `hold` with no probes to end it, waiting requests try the endpoint one at a time.
#[derive(Debug, Clone, Copy)]
pub struct Turns {
    pub next: Instant,
    failed: u32,
}

pub struct Member {
    pub id: u64,
    pub endpoint: Arc<Endpoint>,
    /// Its name in logs, status and metrics.
    pub label: String,
    pub health: Health,
    pub turns: Option<Turns>,
    /// Grows when traffic closes the endpoint, which voids a round of probes that was already running.
    pub epoch: u64,
    /// Wakes its prober.
    pub closed: Arc<Notify>,
    pub announced: Option<State>,
    /// Traffic has met a bad certificate, which not every kind of probe would see.
    pub owes_handshake: bool,
    pub last_round: Option<Instant>,
    last_failure: Option<String>,
    history: VecDeque<bool>,
}

impl Member {
    pub fn new(id: u64, endpoint: Arc<Endpoint>, label: String, probed: bool) -> Self {
        Self {
            id,
            endpoint,
            label,
            health: if probed {
                Health::WAITING
            } else {
                Health::READY
            },
            turns: None,
            epoch: 0,
            closed: Arc::default(),
            announced: (!probed).then_some(State::Ready),
            owes_handshake: false,
            last_round: None,
            last_failure: None,
            history: VecDeque::new(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.health.state == State::Ready
    }

    /// Whether anything is known of it yet. Until then, "waiting" is not news.
    pub fn is_known(&self) -> bool {
        self.is_ready() || self.last_failure.is_some()
    }

    /// Whether only a successful connection can reopen it.
    pub fn is_disconnected(&self) -> bool {
        !self.is_ready() && self.turns.is_none()
    }

    pub fn record_round(&mut self, round: Round, failure: Option<String>, config: &Upstream) {
        self.health = self.health.after(round, config.readiness.thresholds);
        self.owes_handshake &= !self.is_ready();
        self.last_round = Some(Instant::now());
        self.last_failure = failure.or(self.last_failure.take());
        self.history
            .drain(..self.history.len().saturating_sub(HISTORY - 1));
        self.history.push_back(round == Round::Passed);
    }

    pub fn open(&mut self) {
        (self.health, self.turns, self.owes_handshake) = (Health::READY, None, false);
    }

    pub fn lend_turn(&mut self, now: Instant) {
        self.turns = self.turns.map(|turns| Turns {
            next: now + TURN_LEASE,
            ..turns
        });
    }

    /// Only the request whose `turn` it was can open a held endpoint: any other was sent before it closed.
    pub fn learn(&mut self, evidence: Evidence, turn: bool, config: &Upstream) {
        self.owes_handshake |= matches!(evidence, Evidence::BadHandshake(_));
        let turns = self.turns.filter(|_| turn);
        let after = |failed: u32, server_delay: Option<Duration>| {
            let wait = config
                .backoff
                .delay(failed, fastrand::f64())
                .max(server_delay.unwrap_or_default().min(MAX_HOLD));
            Some(Turns {
                next: Instant::now() + wait,
                failed,
            })
        };
        match (evidence, turns) {
            (Evidence::Answered, Some(_)) => self.open(),
            (Evidence::None, Some(turns)) => {
                self.turns = Some(Turns {
                    next: Instant::now(),
                    ..turns
                })
            }
            (Evidence::Unanswered, Some(turns)) => {
                self.turns = after(turns.failed.saturating_add(1), None)
            }
            (Evidence::Answered | Evidence::None | Evidence::Unanswered, None) => {}
            (Evidence::Unreachable(failure) | Evidence::BadHandshake(failure), _) => {
                self.turns = None;
                self.close(failure);
            }
            (Evidence::Hold { rule, server_delay }, _) => {
                if config.readiness.probes.is_empty() {
                    self.turns = match (turns, self.turns) {
                        (Some(turns), _) => after(turns.failed.saturating_add(1), server_delay),
                        (None, Some(held)) => after(1, server_delay).map(|own| Turns {
                            next: held.next.max(own.next),
                            ..held
                        }),
                        (None, None) => after(1, server_delay),
                    };
                }
                let asked = server_delay
                    .map(|delay| format!(" and asked for {}", human(delay)))
                    .unwrap_or_default();
                self.close(format!("a response matched the hold rule `{rule}`{asked}"));
            }
        }
    }

    fn close(&mut self, failure: String) {
        self.health = self.health.distrusted();
        self.epoch += 1;
        self.last_failure = Some(failure);
        self.closed.notify_one();
    }

    pub fn reason(&self, config: &Upstream) -> String {
        let (passes, needed) = (self.health.passes, config.readiness.thresholds.passes);
        match (&self.last_failure, self.health.state) {
            (_, State::Ready) if config.readiness.probes.is_empty() => {
                "no probes, and no sign of trouble".into()
            }
            (Some(failure), State::Ready) if self.health.failures > 0 => {
                format!("the last round failed: {failure}")
            }
            (_, State::Ready) => "probes pass".into(),
            (Some(failure), _) if passes > 0 => {
                format!("{passes} of {needed} passes; last failure: {failure}")
            }
            (Some(failure), _) => failure.clone(),
            (None, _) => format!("{passes} of {needed} passes"),
        }
    }

    pub fn status(&self, config: &Upstream) -> EndpointStatus {
        let probed = !config.readiness.probes.is_empty();
        EndpointStatus {
            url: self.label.clone(),
            state: self.health.state,
            passes: self.health.passes.min(config.readiness.thresholds.passes),
            passes_needed: if probed {
                config.readiness.thresholds.passes
            } else {
                0
            },
            reason: self.reason(config),
            recent_probes: self.history.iter().copied().filter(|_| probed).collect(),
        }
    }
}
