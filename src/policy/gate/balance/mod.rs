//! Which endpoint an attempt goes to, and what its end teaches the gate.

use std::time::Instant;

use super::endpoint::{EndpointState, Evidence};
use super::grant::{Grant, Timed, Wish};
use super::outlier::{Peers, Showing};
use super::state::GateState;

impl<E: Clone, W> GateState<E, W> {
    /// Whether the endpoint is among those that requests go to: the fallback's while that serves, or else the others.
    pub fn is_serving(&self, endpoint: &EndpointState<E>) -> bool {
        endpoint.is_ready() && endpoint.listing.is_fallback == self.uses_fallback
    }

    fn is_in_use(&self, endpoint: &EndpointState<E>) -> bool {
        self.is_serving(endpoint) && endpoint.record.why_aside().is_none()
    }

    /// Whether some other endpoint is in use.
    pub fn has_alternative_to(&self, id: u64) -> bool {
        self.peers_of(id).is_some()
    }

    /// Whether a read that is waiting on this endpoint would be better off on another.
    pub fn is_worth_leaving(&self, id: u64) -> bool {
        let mut endpoints = self.endpoints.iter();
        let is_out = |own: &EndpointState<E>| !own.is_ready() || own.record.is_silent();
        endpoints.any(|own| own.id == id && is_out(own)) && self.has_alternative_to(id)
    }

    fn peers_of(&self, id: u64) -> Option<Peers> {
        let peers = self.endpoints.iter();
        let peers = peers.filter(|own| own.id != id && self.is_in_use(own));
        Peers::of(peers.map(|own| &own.record))
    }

    /// The best endpoint for an attempt. The result is not counted, and must not be given back.
    pub fn choose(&mut self, avoid: Option<u64>) -> Grant<E> {
        let index = self.best(avoid, |_| false);
        self.grant_of(index)
    }

    /// The least busy of the endpoints that are as good as any, and among equals the next in rotation.
    fn best(&mut self, avoid: Option<u64>, is_due: impl Fn(&EndpointState<E>) -> bool) -> usize {
        let count = self.endpoints.len();
        if count == 1 {
            return 0;
        }
        let flaws = |index: &usize| {
            let own = &self.endpoints[*index];
            (
                own.listing.is_fallback != self.uses_fallback,
                !own.is_ready(),
                own.record.why_aside().is_some() && !is_due(own),
                Some(own.id) == avoid,
                own.record.in_flight,
            )
        };
        let in_rotation = (1..=count).map(|step| (self.rotation + step) % count);
        self.rotation = in_rotation.min_by_key(flaws).unwrap_or(0);
        self.rotation
    }

    fn grant_of(&self, index: usize) -> Grant<E> {
        let endpoint = &self.endpoints[index];
        Grant {
            endpoint_id: endpoint.id,
            endpoint: endpoint.listing.handle.clone(),
            is_trial: false,
            timed: None,
        }
    }

    /// `now` is asked only if there is a choice to make or a `rate` to keep.
    #[inline]
    pub(super) fn grant(&mut self, wish: Wish, now: impl Fn() -> Instant) -> Grant<E> {
        if self.endpoints.len() == 1 {
            return self.grant_at(0, wish, now);
        }
        let now = now();
        for index in 0..self.endpoints.len() {
            if let Some(peers) = self.peers_of(self.endpoints[index].id) {
                self.endpoints[index].record.check_silence(peers, now);
            }
        }
        // Trials that go unanswered must not come to fill `max_concurrent`.
        let share = (self.settings.max_concurrent / self.endpoints.len()).max(1);
        let is_due = |own: &EndpointState<E>| {
            own.record.is_due_for_trial(now) && own.record.in_flight < share
        };
        let index = self.best(wish.avoid, is_due);
        self.grant_at(index, wish, || now)
    }

    #[inline]
    pub(super) fn grant_at(
        &mut self,
        index: usize,
        wish: Wish,
        now: impl Fn() -> Instant,
    ) -> Grant<E> {
        self.in_flight += 1;
        self.granted += 1;
        if let Some(rate) = self.settings.rate {
            self.spacing.pass(rate, now());
        }
        let mut grant = self.grant_of(index);
        if self.endpoints.len() > 1 {
            let (endpoint, began) = (&mut self.endpoints[index], now());
            endpoint.record.begin_attempt(began);
            grant.timed = Some(Timed {
                url_index: endpoint.listing.url_index,
                began,
                is_write: wish.is_write,
            });
        }
        grant
    }

    /// Takes a grant back, with what its attempt showed. `moment` gives the time and a random number
    /// between 0 and 1, and is asked only if they matter.
    pub fn give_back(
        &mut self,
        grant: &Grant<E>,
        evidence: Evidence,
        moment: impl Fn() -> (Instant, f64),
    ) {
        self.in_flight -= 1;
        let peers = grant.timed.and_then(|_| self.peers_of(grant.endpoint_id));
        let settings = self.settings;
        let Some(endpoint) = self.endpoint(grant.endpoint_id) else {
            return;
        };
        if let Some(Timed {
            began, is_write, ..
        }) = grant.timed
        {
            let showing = match evidence {
                Evidence::Answered => Showing::Good,
                Evidence::ServerError | Evidence::Unanswered => Showing::Bad,
                // These make the endpoint unready, which is the gate's own way of setting it aside.
                Evidence::Unreachable(_) | Evidence::BadHandshake(_) | Evidence::Hold(..) => {
                    Showing::Abandoned
                }
                Evidence::None => Showing::Abandoned,
            };
            (endpoint.record).end_attempt(showing, is_write, began, peers, moment().0);
        }
        endpoint.learn(evidence, grant.is_trial, &settings, moment);
    }
}

#[cfg(test)]
mod tests;
