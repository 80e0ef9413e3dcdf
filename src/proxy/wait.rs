//! Every way in which a request waits, and the three things that end any wait: the client leaving, the
//! deadline, and the end of a shutdown's grace.

use std::pin::pin;

use prometheus::IntGauge;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::exchange::Exchange;
use super::{Client, headers};
use crate::body::{Claim, Resource};
use crate::gate::{Pass, Rank};
use crate::policy::readiness::State;
use crate::policy::reason::Reason;
use crate::telemetry::journal::StepKind;

/// The pause between two attempts.
pub struct Rest {
    pub until: Instant,
    /// The request's, or its rule's if that is sooner.
    pub deadline: Instant,
    /// Whether the retry needs a token from the budget.
    pub paced: bool,
    /// The endpoint that just failed.
    pub avoid: u64,
}

pub enum Halt {
    Departed,
    GiveUp(Reason),
}

#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    /// Absent for a saved write.
    client: Option<&'a Client>,
    expired: &'a CancellationToken,
    deadline: Instant,
}

impl Bounds<'_> {
    pub async fn wait<T>(self, event: impl Future<Output = T>) -> Result<T, Halt> {
        let departed = async {
            match self.client {
                Some(client) => client.departed().await,
                None => std::future::pending().await,
            }
        };
        // In this order: an event that ties with any bound loses.
        tokio::select! {
            biased;
            _ = departed => Err(Halt::Departed),
            () = self.expired.cancelled() => Err(Halt::GiveUp(Reason::Shutdown)),
            () = sleep_until(self.deadline) => Err(Halt::GiveUp(Reason::Deadline)),
            value = event => Ok(value),
        }
    }
}

/// One of `limits.waiting`, counted in the gauge for as long as it is held.
pub struct Room<'a> {
    _claim: Claim,
    gauge: &'a IntGauge,
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.gauge.dec();
    }
}

impl<'a> Exchange<'a> {
    pub fn bounds(&self, deadline: Instant) -> Bounds<'a> {
        Bounds {
            client: (!self.plan.outlive_client).then_some(self.client),
            expired: &self.service.shared.expired,
            deadline,
        }
    }

    pub fn room(&self) -> Result<Room<'a>, Halt> {
        let mut claim = self.service.shared.quota.claim(Resource::Waiting);
        if !claim.grow(1) {
            return Err(Halt::GiveUp(Reason::Overloaded));
        }
        self.service.metrics.waiting.inc();
        Ok(Room {
            _claim: claim,
            gauge: &self.service.metrics.waiting,
        })
    }

    /// The way of a first attempt when all is well.
    pub fn pass_at_once(&mut self, rest: Option<&Rest>) -> Option<Pass<'a>> {
        if rest.is_some() || self.place.as_mut().is_some_and(|place| !place.may_go()) {
            return None;
        }
        self.try_gate(None)
    }

    fn try_gate(&self, avoid: Option<u64>) -> Option<Pass<'a>> {
        if self.plan.gate {
            self.target.gate.try_pass(avoid)
        } else {
            Some(self.target.gate.bypass(avoid))
        }
    }

    pub async fn wait_for_pass(
        &mut self,
        rest: Option<&Rest>,
        holds: u32,
        tokens: &mut u32,
    ) -> Result<Pass<'a>, Halt> {
        let gate = &*self.target.gate;
        if self.plan.gate && gate.state() == State::Blocked {
            return Err(Halt::GiveUp(Reason::Blocked));
        }
        let _places = (
            self.room()?,
            (self.plan.gate && holds > 0).then(|| gate.seat()),
        );
        let bounds = self.bounds(rest.map_or(self.deadline(), |rest| rest.deadline));
        self.story.set_waiting(true);
        if self.story.attempts == 0 && self.head.extensions.is_empty() {
            headers::unpin(&mut self.head);
        }
        let result = bounds.wait(pin!(self.queue(rest, holds, tokens))).await;
        self.story.set_waiting(false);
        match result {
            // A timer can be a tick late, and no attempt starts after the deadline.
            Ok(Ok(pass)) if Instant::now() <= bounds.deadline => Ok(pass),
            Ok(Err(halt)) | Err(halt @ (Halt::Departed | Halt::GiveUp(Reason::Shutdown))) => {
                Err(halt)
            }
            _ if self.plan.gate && gate.state() != State::Ready => {
                Err(Halt::GiveUp(Reason::NotReady))
            }
            _ => Err(Halt::GiveUp(Reason::Deadline)),
        }
    }

    /// Behind earlier writes, then the backoff, then the budget, then the gate.
    async fn queue(
        &mut self,
        rest: Option<&Rest>,
        holds: u32,
        tokens: &mut u32,
    ) -> Result<Pass<'a>, Halt> {
        let gate = &*self.target.gate;
        if let Some(place) = &mut self.place
            && !place.may_go()
        {
            self.story
                .held(&self.head, "behind a saved write to the same path".into());
            place.turn().await;
        }
        if let Some(rest) = rest {
            sleep_until(rest.until).await;
            if let Some(rate) = self.service.config.budget.filter(|_| rest.paced) {
                gate.budget.take(rate).await;
                *tokens += 1;
            }
        }
        let avoid = rest.map(|rest| rest.avoid);
        if let Some(pass) = self.try_gate(avoid) {
            return Ok(pass);
        }
        if gate.state() != State::Ready {
            self.story.held(&self.head, gate.status().cause());
        } else if self.story.attempts > 0 {
            self.story.step(
                &self.head,
                StepKind::Held,
                Instant::now(),
                "its turn".into(),
            );
        }
        gate.pass(
            Rank {
                holds,
                arrived: self.story.started,
            },
            avoid,
        )
        .await
        .map_err(|_| Halt::GiveUp(Reason::Blocked))
    }
}
