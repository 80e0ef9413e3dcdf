//! Which of a preset's probes count.
//!
//! A preset cannot know whether a server lets anyone ask it. A probe that is only ever denied says nothing about
//! readiness, and would keep the gate closed for good.

use std::time::{Duration, Instant};

/// A server that is starting may deny everyone for a moment.
const LONGEST_DENIAL: Duration = Duration::from_secs(10);

/// What one probe met in one round.
#[derive(Debug, Clone)]
pub struct ProbeResult {
    /// The status of a response that did not pass.
    pub status: Option<u16>,
    /// Why it did not pass, for people.
    pub failure: Option<String>,
    /// Whether it met a bad certificate, or its `blocked_on`.
    pub blocking: bool,
    /// Whether it carried a credential, so that a denial speaks of that credential.
    pub has_credential: bool,
}

/// One probe's record at one endpoint.
#[derive(Debug, Clone, Default)]
pub(super) struct Denials {
    since: Option<Instant>,
    has_passed: bool,
    /// Why the probe is set aside, if it is.
    pub set_aside: Option<String>,
}

impl Denials {
    /// Returns whether this result has set the probe aside.
    pub fn record(&mut self, result: &ProbeResult, is_verifying: bool, now: Instant) -> bool {
        let Some(failure) = &result.failure else {
            *self = Self {
                has_passed: true,
                ..Self::default()
            };
            return false;
        };
        let Some(status) = result.status else {
            self.since = None;
            return false;
        };
        // A command that waits should not be started with a token that is refused.
        let insists = is_verifying && (result.has_credential || result.blocking);
        if insists || !matches!(status, 401 | 403 | 404) {
            self.since = None;
            self.set_aside = None;
            return false;
        }
        let since = *self.since.get_or_insert(now);
        let is_due = self.set_aside.is_none() && now >= since + LONGEST_DENIAL;
        if is_due {
            self.set_aside = Some(format!("{failure} for {}s", LONGEST_DENIAL.as_secs()));
        }
        is_due
    }

    /// A probe that has passed before was only slow to be allowed, so it counts again in the next outage.
    pub fn end_outage(&mut self) {
        self.since = None;
        if self.has_passed {
            self.set_aside = None;
        }
    }
}
