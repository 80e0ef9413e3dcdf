//! The one way in which a request waits, so that every wait is counted and every wait ends.

use tokio::time::{Instant, sleep_until};

use super::request::Call;
use crate::body::{Claim, Resource};
use crate::policy::reason::Reason;
use crate::telemetry::{RequestEvent, Wait};

/// Up to this size, a head is part of a waiting request's fixed cost.
const SMALL: u64 = 8 << 10;

/// Counts something that is kept through a wait against `limits.total_memory`, unless it is small.
pub fn claim_memory(call: &Call, bytes: u64) -> Result<Option<Claim>, Reason> {
    if bytes <= SMALL {
        return Ok(None);
    }
    call.quota()
        .try_claim(Resource::Memory, bytes)
        .map(Some)
        .ok_or(Reason::Overloaded)
}

/// One of `limits.waiting`. The wait lasts until this is dropped.
pub struct Waiting<'c> {
    call: &'c Call,
    _place: Claim,
    _memory: Option<Claim>,
}

impl<'c> Waiting<'c> {
    pub fn begin(call: &'c Call, wait: Wait<'_>) -> Result<Self, Reason> {
        let place = call
            .quota()
            .try_claim(Resource::Waiting, 1)
            .ok_or(Reason::Overloaded)?;
        let memory = claim_memory(call, call.head.size() as u64)?;
        call.emit(RequestEvent::WaitBegan(wait));
        Ok(Self {
            call,
            _place: place,
            _memory: memory,
        })
    }

    /// Waits for `event`, but not beyond `deadline` or the end of a shutdown's grace.
    pub async fn until<T>(
        &self,
        deadline: Instant,
        event: impl Future<Output = T> + Unpin,
    ) -> Result<T, Reason> {
        // In this order, so that an event which ties with a bound loses.
        tokio::select! {
            biased;
            () = self.call.target.shared.grace_over.cancelled() => Err(Reason::Shutdown),
            () = sleep_until(deadline) => Err(Reason::Deadline),
            // A timer can be a tick late.
            value = event => if Instant::now() <= deadline { Ok(value) } else { Err(Reason::Deadline) },
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.call.emit(RequestEvent::WaitEnded);
    }
}
