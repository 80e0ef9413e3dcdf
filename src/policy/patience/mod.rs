//! When a request is given less than its whole deadline, because of what went before.
//!
//! A host is in one of three states:
//!
//! - **Unproven.** Nobody named it and it has never answered, so it may be a mistyped name. All requests share one short
//!   wait, which a tool's own retries therefore cannot multiply.
//! - **Up.** Every request has its whole deadline. Any answer from the host leads here.
//! - **Waited out.** A request has waited its whole deadline for a connection, in vain. Each later one gets one attempt.
//!
//! Apart from that, a request whose error outlasted its deadline is remembered, and a repeat of it gets one attempt.
//! So a tool that retries five times pays for an outage once, and not five times. Outages are remembered only under
//! `run`: a server's clients come and go, and each is owed its own deadline.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::reason::Reason;

/// How long a host that nothing is known of is waited for.
pub const UNPROVEN_WAIT: Duration = Duration::from_secs(3);
/// After this long, an unproven host is given its short wait again.
const UNPROVEN_MEMORY: Duration = Duration::from_secs(60);
/// An outage that no request has met for this long is forgotten. The next failure is probably another one.
const OUTAGE_MEMORY: Duration = Duration::from_secs(300);
const MAX_FAILED_REQUESTS: usize = 256;

#[derive(Debug)]
pub struct Patience {
    host: Host,
    remembers_outages: bool,
    /// The digests of the requests that were given up, each with when it last failed. The oldest is first.
    failed: VecDeque<(u64, Instant)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Host {
    Unproven { first_asked: Option<Instant> },
    Up,
    WaitedOut { last_met: Instant },
}

impl Patience {
    /// `is_expected` says that the user or a preset has named the host.
    pub fn new(is_expected: bool, remembers_outages: bool) -> Self {
        Self {
            host: match is_expected {
                true => Host::Up,
                false => Host::Unproven { first_asked: None },
            },
            remembers_outages,
            failed: VecDeque::new(),
        }
    }

    /// Whether every request has its whole deadline.
    pub fn is_full(&self) -> bool {
        self.host == Host::Up && self.failed.is_empty()
    }

    /// When waiting for the host ends, unless it is up. Its gate then does none of the waiting, since a closed gate
    /// would hold each later request for a whole deadline.
    pub fn host_limit(&mut self, now: Instant) -> Option<Instant> {
        match &mut self.host {
            Host::Unproven { first_asked } => {
                let recent = first_asked.filter(|first| now < *first + UNPROVEN_MEMORY);
                Some(*first_asked.insert(recent.unwrap_or(now)) + UNPROVEN_WAIT)
            }
            Host::WaitedOut { last_met } if now < *last_met + OUTAGE_MEMORY => {
                *last_met = now;
                Some(now)
            }
            Host::WaitedOut { .. } | Host::Up => {
                self.host = Host::Up;
                None
            }
        }
    }

    pub fn note_answer(&mut self) {
        self.host = Host::Up;
    }

    /// `reached` is how many of the request's attempts the upstream may have read, and `is_down` says that the host
    /// accepts no connection.
    pub fn note_give_up(
        &mut self,
        reason: Reason,
        reached: u32,
        is_down: bool,
        digest: impl FnOnce() -> u64,
        now: Instant,
    ) {
        match reason {
            _ if !self.remembers_outages => {}
            Reason::NotReady | Reason::Deadline if is_down && self.host == Host::Up => {
                self.host = Host::WaitedOut { last_met: now };
            }
            Reason::Deadline | Reason::Outage if reached > 0 => self.remember(digest(), now),
            // One that was given up at its first attempt has cost nothing, and its repeat may fare better.
            Reason::Attempts | Reason::RetryAfter | Reason::Budget if reached > 1 => {
                self.remember(digest(), now);
            }
            _ => {}
        }
    }

    fn remember(&mut self, digest: u64, now: Instant) {
        self.note_success(digest);
        if self.failed.len() == MAX_FAILED_REQUESTS {
            self.failed.pop_front();
        }
        self.failed.push_back((digest, now));
    }

    pub fn has_failed_requests(&self) -> bool {
        !self.failed.is_empty()
    }

    /// Whether this request repeats one that was given up.
    pub fn is_repeat(&mut self, digest: u64, now: Instant) -> bool {
        self.failed.retain(|(_, at)| now < *at + OUTAGE_MEMORY);
        self.failed.iter().any(|(failed, _)| *failed == digest)
    }

    pub fn note_success(&mut self, digest: u64) {
        self.failed.retain(|(failed, _)| *failed != digest);
    }

    pub fn forget_outages(&mut self) {
        self.failed.clear();
        self.host = match self.host {
            Host::Unproven { .. } => Host::Unproven { first_asked: None },
            Host::Up | Host::WaitedOut { .. } => Host::Up,
        };
    }
}

#[cfg(test)]
mod tests;
