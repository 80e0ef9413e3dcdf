//! The retry budget: how many retries a group of requests may add to the load of an upstream that is failing.
//!
//! A few clients that wait for their answers can be retried as often as their backoff allows, since a retry then only
//! takes the place of the next request. A stream of new requests is another matter: it goes on while they fail, and
//! retries on top of it can keep a server overloaded for ever. So failures spend the budget just as retries do.
//!
//! - **Open.** There are tokens. Each failed first attempt takes one, and so does each retry. Time and successes add
//!   more, and a request that recovers returns what it took.
//! - **Strained.** The tokens have run out, and retries wait in line. One goes whenever there is a token again, and one
//!   goes each second in any case, to find out whether the upstream is back. Besides those, a window of retries may be
//!   under way at once. A quick success widens it. A slow answer or a run of failures narrows it, but a stray failure
//!   does not, since a server that flaps is not helped by a pause. So the line drains as fast as the upstream can take
//!   it. It is open again once the line is empty and half the tokens are back.
//!
//! An overloaded server fails slowly, by timing out, and its successes take nearly as long. While an upstream answers
//! like that and new requests keep coming, only a rare trial goes: any more retries would crowd those requests out.
//!
//! A `budget` that the user wrote is a plain token bucket: only retries spend it, and only time and recoveries fill it.

use std::time::{Duration, Instant};

use super::budget::Rate;

/// For requests with one method and one kind of path. It is enough for ten clients that each retry for minutes.
pub const PER_PATH: Rate = Rate {
    burst: 50,
    per_second: 4.0,
};
/// For all of a destination's requests, except those whose own path is strained.
pub const PER_DESTINATION: Rate = Rate {
    burst: 100,
    per_second: 8.0,
};
const TOKENS_PER_SUCCESS: f64 = 0.1;
const TRIAL_EVERY: Duration = Duration::from_secs(1);
const OVERLOADED_TRIAL_EVERY: Duration = Duration::from_secs(4);
/// So many attempts that fail in a row are not chance.
const LEAST_STREAK: u32 = 4;
/// An answer is slow if it takes twice as long as the quickest, and this much more.
const LATENCY_SLACK: Duration = Duration::from_millis(50);
/// Only a failure that took this long can be a timeout, and only if a healthy answer takes half as long or less.
pub const LEAST_TIMEOUT: Duration = Duration::from_millis(200);

/// How a retry ended.
#[derive(Debug, Clone, Copy)]
pub enum Retried {
    /// With the time that the attempt took, and the number of retries that its request has had.
    Recovered(Duration, u32),
    /// With the time that the attempt took.
    Failed(Duration),
    /// It showed nothing about the upstream.
    Abandoned,
}

#[derive(Debug)]
pub struct Allowance {
    size: Rate,
    /// False for a budget that the user wrote.
    is_adaptive: bool,
    /// The quickest success that has been seen.
    healthy: Option<Duration>,
    /// It can fall one second's refill below zero. Otherwise a token would appear between any two failures of a stream.
    tokens: f64,
    refilled: Instant,
    is_strained: bool,
    waiting: usize,
    under_way: u32,
    /// How many retries may be under way without a token.
    window: u32,
    last_retry: Instant,
    last_first_attempt: Instant,
    /// How many first attempts in a row have failed, and how many retries.
    streak: u32,
    retry_streak: u32,
    /// How long the latest failure, the latest attempt of any kind, and the quickest recovery took.
    failure_took: Duration,
    latest_took: Duration,
    quickest: Duration,
    /// Since when no retry has succeeded.
    failing_since: Instant,
}

impl Allowance {
    pub fn fixed(size: Rate, now: Instant) -> Self {
        Self {
            is_adaptive: false,
            ..Self::adaptive(size, None, now)
        }
    }

    /// `healthy` is the quickest success so far.
    pub fn adaptive(size: Rate, healthy: Option<Duration>, now: Instant) -> Self {
        Self {
            size,
            is_adaptive: true,
            healthy,
            tokens: size.burst.into(),
            refilled: now,
            is_strained: false,
            waiting: 0,
            under_way: 0,
            window: 0,
            last_retry: now,
            last_first_attempt: now,
            streak: 0,
            retry_streak: 0,
            failure_took: Duration::ZERO,
            latest_took: Duration::ZERO,
            quickest: Duration::MAX,
            failing_since: now,
        }
    }

    fn add(&mut self, tokens: f64, now: Instant) {
        let elapsed = now.saturating_duration_since(self.refilled);
        self.refilled = now;
        let most = f64::from(self.size.burst);
        let refilled = (self.tokens + elapsed.as_secs_f64() * self.size.per_second).min(most);
        self.tokens = (refilled + tokens).clamp(-self.size.per_second, most);
        if self.tokens < 1.0 && !self.is_strained {
            self.is_strained = true;
            self.window = u32::from(self.retry_streak < LEAST_STREAK);
            (self.quickest, self.failing_since) = (Duration::MAX, now);
        }
        self.is_strained &= self.waiting > 0 || self.tokens < most / 2.0;
    }

    pub fn is_strained(&mut self, now: Instant) -> bool {
        self.add(0.0, now);
        self.is_strained
    }

    /// Whether a new one would do as well.
    pub fn is_at_rest(&mut self, now: Instant) -> bool {
        self.add(0.0, now);
        self.tokens >= self.size.burst.into() && self.waiting == 0 && self.under_way == 0
    }

    /// Takes a token for a hedge, if one can be spared.
    pub fn try_spend(&mut self, now: Instant) -> bool {
        let is_open = !self.is_strained(now) || (!self.is_adaptive && self.tokens >= 1.0);
        self.add(-f64::from(is_open), now);
        is_open
    }

    pub fn end_first_attempt(&mut self, has_failed: bool, took: Duration, now: Instant) {
        if !self.is_adaptive {
            return;
        }
        self.last_first_attempt = now;
        self.streak = if has_failed {
            self.streak.saturating_add(1)
        } else {
            0
        };
        self.note_latency(has_failed, took);
        self.add(if has_failed { -1.0 } else { TOKENS_PER_SUCCESS }, now);
    }

    fn note_latency(&mut self, has_failed: bool, took: Duration) {
        self.latest_took = took;
        if has_failed {
            self.failure_took = took;
        } else {
            self.healthy = Some(self.healthy.map_or(took, |healthy| healthy.min(took)));
        }
    }

    fn least_timeout(&self) -> Duration {
        LEAST_TIMEOUT.max(self.healthy.unwrap_or_default() * 2)
    }

    /// Whether requests have been timing out, and new ones keep coming.
    fn may_be_overloaded(&self, now: Instant) -> bool {
        (self.is_strained || self.streak >= LEAST_STREAK)
            && now < self.last_first_attempt + TRIAL_EVERY
            && self.failure_took >= self.least_timeout()
    }

    fn is_overloaded(&self, now: Instant) -> bool {
        let near_timeout = self.failure_took / 2..self.failure_took.mul_f64(1.2);
        self.may_be_overloaded(now) && near_timeout.contains(&self.latest_took)
    }

    /// Whether the line is too long for a new retry to get its turn within `left`. It drains quickly once the upstream
    /// is back, so its length counts only after the failure has lasted for `grace`.
    pub fn is_hopeless(&mut self, left: Duration, grace: Duration, now: Instant) -> bool {
        let has_lasted = self.is_strained(now) && now >= self.failing_since + grace;
        let refilled = left.as_secs_f64() * self.size.per_second;
        let turns = match self.is_adaptive {
            false => self.tokens + refilled,
            true if self.tokens > 0.0 => refilled,
            true => left.div_duration_f64(TRIAL_EVERY),
        };
        (has_lasted && self.waiting as f64 >= turns) || self.is_stuck(left)
    }

    /// Whether not even the first in line can go within `left`.
    pub fn is_stuck(&self, left: Duration) -> bool {
        !self.is_adaptive && self.under_way == 0 && self.time_to_token() > left
    }

    fn time_to_token(&self) -> Duration {
        Duration::from_secs_f64((1.0 - self.tokens).max(0.0) / self.size.per_second)
    }

    pub fn join_line(&mut self) {
        self.waiting += 1;
    }

    pub fn leave_line(&mut self) {
        self.waiting -= 1;
    }

    /// Lets the first in line go, or says when to ask again. A retry that ends may make it sooner.
    pub fn start_retry(&mut self, now: Instant) -> Result<(), Duration> {
        self.add(0.0, now);
        let wait = match self.is_adaptive {
            true => self.time_to_turn(now),
            false => self.time_to_token(),
        };
        if !wait.is_zero() {
            return Err(wait);
        }
        self.add(-f64::from(self.time_to_token().is_zero()), now);
        self.under_way += 1;
        self.last_retry = now;
        Ok(())
    }

    fn time_to_turn(&self, now: Instant) -> Duration {
        let is_overloaded = self.is_overloaded(now);
        // Tokens come back with time alone, which proves nothing about an overloaded server. The window needs successes.
        let has_token = self.tokens >= 1.0 && !self.may_be_overloaded(now);
        if (has_token || self.under_way < self.window) && !is_overloaded {
            return Duration::ZERO;
        }
        let every = if is_overloaded {
            OVERLOADED_TRIAL_EVERY
        } else {
            TRIAL_EVERY
        };
        let trial_in = (self.last_retry + every).saturating_duration_since(now);
        trial_in.min(Duration::from_secs_f64(1.0 / self.size.per_second))
    }

    pub fn end_retry(&mut self, result: Retried, now: Instant) {
        self.under_way -= 1;
        match result {
            Retried::Recovered(took, retries) => {
                self.retry_streak = 0;
                self.failing_since = now;
                self.quickest = self.quickest.min(took);
                self.note_latency(false, took);
                if self.waiting == 0 || !self.is_adaptive {
                    self.streak = 0;
                    let first_attempt = u32::from(self.is_adaptive);
                    self.add((first_attempt + retries).into(), now);
                } else if took <= self.quickest * 2 + LATENCY_SLACK && !self.is_overloaded(now) {
                    self.window += 1;
                } else {
                    self.window = self.window.saturating_sub(1).max(1);
                    self.add(-1.0, now);
                }
            }
            Retried::Failed(took) => {
                self.note_latency(true, took);
                self.retry_streak = self.retry_streak.saturating_add(1);
                if self.retry_streak >= LEAST_STREAK || took >= self.least_timeout() {
                    self.window = self.window.saturating_sub(2);
                }
            }
            Retried::Abandoned => {}
        }
    }
}

#[cfg(test)]
mod tests;
