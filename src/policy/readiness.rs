//! When an endpoint is ready, and when enough of them are.

use std::fmt;

use serde::{Deserialize, Serialize};

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    /// Expected to recover.
    Waiting,
    /// Needs a person.
    Blocked,
    /// Closed by hand. Only an upstream is ever paused, never an endpoint.
    Paused,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Waiting => "waiting",
            Self::Blocked => "blocked",
            Self::Paused => "paused",
        })
    }
}

/// The result of running every probe of one endpoint once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Round {
    Passed,
    Failed,
    /// Failed on a bad certificate, or on a probe's `blocked_on`.
    Blocking,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thresholds {
    pub passes: u32,
    pub failures: u32,
}

/// One endpoint's state, and the streaks that move it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Health {
    pub state: State,
    pub passes: u32,
    pub failures: u32,
    blocking: u32,
}

impl Health {
    pub const READY: Self = Self {
        state: State::Ready,
        passes: 0,
        failures: 0,
        blocking: 0,
    };
    pub const WAITING: Self = Self {
        state: State::Waiting,
        ..Self::READY
    };

    pub fn after(self, round: Round, thresholds: Thresholds) -> Self {
        let streak = |count: u32, continues: bool| {
            if continues {
                count.saturating_add(1)
            } else {
                0
            }
        };
        let passes = streak(self.passes, round == Round::Passed);
        let failures = streak(self.failures, round != Round::Passed);
        let blocking = streak(self.blocking, round == Round::Blocking);
        let state = if blocking >= thresholds.failures {
            State::Blocked
        } else if passes >= thresholds.passes
            || (self.state == State::Ready && failures < thresholds.failures)
        {
            State::Ready
        } else {
            State::Waiting
        };
        Self {
            state,
            passes,
            failures,
            blocking,
        }
    }

    /// Traffic showed that the endpoint is not ready: it must earn its passes again.
    pub fn distrusted(self) -> Self {
        let state = if self.state == State::Blocked {
            State::Blocked
        } else {
            State::Waiting
        };
        Self {
            state,
            passes: 0,
            ..self
        }
    }
}

/// The state of an upstream whose endpoints are in `states`.
pub fn overall(states: impl Iterator<Item = State>, quorum: usize, paused: bool) -> State {
    let (ready, possible) = states.fold((0, 0), |(ready, possible), state| {
        (
            ready + usize::from(state == State::Ready),
            possible + usize::from(state != State::Blocked),
        )
    });
    if paused {
        State::Paused
    } else if ready >= quorum {
        State::Ready
    } else if possible < quorum {
        State::Blocked
    } else {
        State::Waiting
    }
}
