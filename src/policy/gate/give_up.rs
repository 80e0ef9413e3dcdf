//! When a gate has been closed for so long that it stops holding requests.

use std::time::{Duration, Instant};

use crate::policy::readiness::State;

#[derive(Debug, Default)]
pub struct GiveUpClock {
    unready_since: Option<Instant>,
    is_over: bool,
}

impl GiveUpClock {
    /// Returns when it will run out, if it is running. Whoever pauses a gate wants requests held, so that stops it.
    pub fn advance(
        &mut self,
        state: State,
        limit: Option<Duration>,
        now: Instant,
    ) -> Option<Instant> {
        if matches!(state, State::Ready | State::Paused) {
            *self = Self::default();
            return None;
        }
        let since = *self.unready_since.get_or_insert(now);
        let end = limit.map(|limit| since + limit);
        self.is_over = end.is_some_and(|end| end <= now);
        end.filter(|_| !self.is_over)
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }
}
