//! A gate's endpoints, and its queue of waiting requests.

use std::collections::BTreeMap;
use std::time::Instant;

use super::endpoint::{EndpointState, Listing, Settings};
use super::give_up::GiveUpClock;
use super::grant::{Grant, Wish};
use super::ramp::Ramp;
use crate::policy::readiness::{self, State};
use crate::policy::spacing::Spacing;

/// A place in the queue. The oldest request goes first, except that one steps back each time it
/// closes the gate. So a request that always fails cannot starve the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub holds: u32,
    pub arrived: Instant,
}

/// Names a request in the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(Rank, u64);

/// What the gate's owner has to do. `W` is whatever it needs in order to wake a request.
#[derive(Debug)]
pub enum Action<E, W> {
    Release(W, Grant<E>),
    /// The gate will not open by waiting, or has given up.
    Reject(W),
    Report(Change),
    /// The endpoint with this name has been set aside for this reason, or is back in use.
    SetAside(String, Option<&'static str>),
}

/// A new state, of the whole gate or of one endpoint.
#[derive(Debug)]
pub struct Change {
    pub of_gate: bool,
    pub state: State,
    /// The endpoint that changed, or that moved the gate.
    pub endpoint: Option<String>,
    pub reason: String,
}

#[derive(Debug)]
struct Waiter<W> {
    waker: W,
    wish: Wish,
}

#[derive(Debug)]
pub struct GateState<E, W> {
    pub(super) settings: Settings,
    pub(super) endpoints: Vec<EndpointState<E>>,
    pub(super) state: State,
    pub(super) announced: Option<State>,
    pub(super) paused: Option<String>,
    queue: BTreeMap<Ticket, Waiter<W>>,
    /// Those who wait for the gate outside its queue, such as a held request in its backoff.
    watchers: usize,
    ramp: Option<Ramp>,
    pub(super) give_up: GiveUpClock,
    wake_at: Option<Instant>,
    pub(super) in_flight: usize,
    /// The index of the endpoint that was chosen last.
    pub(super) rotation: usize,
    serial: u64,
    /// Whether requests go to the fallback's endpoints.
    pub(super) uses_fallback: bool,
    pub(super) spacing: Spacing,
    /// How many grants there have been.
    pub granted: u64,
}

impl<E: Clone, W> GateState<E, W> {
    /// It has no endpoints until it is configured.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            endpoints: Vec::new(),
            state: State::Waiting,
            announced: (!settings.has_probes).then_some(State::Ready),
            paused: None,
            queue: BTreeMap::new(),
            watchers: 0,
            ramp: None,
            give_up: GiveUpClock::default(),
            wake_at: None,
            in_flight: 0,
            rotation: 0,
            serial: 0,
            uses_fallback: false,
            spacing: Spacing::default(),
            granted: 0,
        }
    }

    /// Each endpoint comes with its present id if it is to keep its health.
    /// Waiting requests keep their places.
    pub fn configure(&mut self, settings: Settings, endpoints: Vec<(Listing<E>, Option<u64>)>) {
        let mut previous = std::mem::take(&mut self.endpoints);
        // An endpoint's health says nothing once probes have come or gone.
        if settings.has_probes != self.settings.has_probes {
            previous.clear();
        }
        self.settings = settings;
        for (listing, id) in endpoints {
            let endpoint = match previous.iter().position(|old| Some(old.id) == id) {
                Some(index) => {
                    let mut kept = previous.swap_remove(index);
                    kept.listing = listing;
                    // The preset's probes may be others now.
                    kept.denials.clear();
                    kept
                }
                None => EndpointState::new(self.next_serial(), listing, &settings),
            };
            self.endpoints.push(endpoint);
        }
        if !settings.has_hold_rules {
            self.end_holds(|_| true);
        }
    }

    /// Forgets the endpoints and all that was learned of them.
    pub fn reset(&mut self) {
        *self = Self::new(self.settings);
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn endpoints(&self) -> &[EndpointState<E>] {
        &self.endpoints
    }

    pub fn endpoint(&mut self, id: u64) -> Option<&mut EndpointState<E>> {
        self.endpoints.iter_mut().find(|endpoint| endpoint.id == id)
    }

    /// Whether it is closed for no other reason than that connections have failed.
    pub fn is_disconnected(&self) -> bool {
        self.state == State::Waiting
            && !self.settings.has_probes
            && self.endpoints.iter().all(EndpointState::is_disconnected)
    }

    /// Whether a request that joined the queue now would be rejected.
    pub fn rejects_requests(&self) -> bool {
        // A held endpoint can only be opened by a request, so each may have to be its trial.
        let is_held = |endpoint: &EndpointState<E>| endpoint.next_trial().is_some();
        self.state == State::Blocked
            || (self.give_up.is_over() && !self.endpoints.iter().any(is_held))
    }

    /// When `advance` has to be called, if nothing else happens first.
    pub fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    /// Closes the gate by hand with a reason. `None` hands it back to the probes, and ends any hold.
    pub fn set_pause(&mut self, reason: Option<String>) {
        if reason.is_none() {
            self.end_holds(|_| true);
        }
        self.paused = reason;
    }

    /// Opens the held endpoints for whose next trial `is_due` holds.
    fn end_holds(&mut self, is_due: impl Fn(Instant) -> bool) {
        for endpoint in &mut self.endpoints {
            if endpoint.next_trial().is_some_and(&is_due) {
                endpoint.open();
            }
        }
    }

    /// Makes endpoints without probes prove that they are ready: by a preset's probes, or else by a connection.
    pub fn distrust_unprobed(&mut self) {
        if !self.settings.has_probes {
            for endpoint in &mut self.endpoints {
                endpoint.distrust();
                endpoint.is_verifying = true;
            }
        }
    }

    pub fn add_watcher(&mut self) {
        self.watchers += 1;
    }

    pub fn remove_watcher(&mut self) {
        self.watchers -= 1;
    }

    /// Whether anyone is waiting for the gate to open.
    pub fn is_awaited(&self) -> bool {
        self.watchers > 0 || !self.queue.is_empty()
    }

    /// A grant, if one can be had without waiting or jumping the queue.
    /// `now` is asked only if it matters.
    #[inline]
    pub fn try_grant(&mut self, wish: Wish, now: impl Fn() -> Instant) -> Option<Grant<E>> {
        let is_free =
            self.state == State::Ready && self.queue.is_empty() && self.has_capacity(&now);
        is_free.then(|| self.grant(wish, now))
    }

    fn has_capacity(&self, now: impl Fn() -> Instant) -> bool {
        self.in_flight < self.settings.max_concurrent
            && self.next_by_rate().is_none_or(|due| due <= now())
    }

    fn next_by_rate(&self) -> Option<Instant> {
        self.spacing.due(self.settings.rate?)
    }

    pub fn enqueue(&mut self, rank: Rank, wish: Wish, waker: W) -> Ticket {
        let ticket = Ticket(rank, self.next_serial());
        self.queue.insert(ticket, Waiter { waker, wish });
        ticket
    }

    /// Does nothing if the request has already been released or rejected.
    pub fn dequeue(&mut self, ticket: Ticket) {
        self.queue.remove(&ticket);
    }

    /// Whether all is well and has been said to be, so that `advance` would do nothing.
    pub fn is_settled(&self) -> bool {
        let is_well = |endpoint: &EndpointState<E>| {
            endpoint.is_ready()
                && endpoint.announced == Some(State::Ready)
                && endpoint.announced_aside == endpoint.record.why_aside().is_some()
        };
        self.state == State::Ready
            && self.paused.is_none()
            && !self.uses_fallback
            && self.queue.is_empty()
            && self.wake_at.is_none()
            && self.endpoints.iter().all(is_well)
    }

    /// Acts on whatever has changed.
    pub fn advance(&mut self, now: Instant) -> Vec<Action<E, W>> {
        let is_unwatched = !self.is_awaited() && !self.give_up.is_over();
        if is_unwatched || self.state == State::Ready {
            // Nobody is waiting to make a trial, so the end of the delay is all there is to go on.
            self.end_holds(|next| next <= now);
        }
        let state = self.update_overall();
        if state == State::Ready && self.state != State::Ready {
            self.ramp = Some(Ramp::new(now));
        }
        self.state = state;
        let had_given_up = self.give_up.is_over();
        let gives_up_at = self
            .give_up
            .advance(state, self.settings.give_up_after, now);
        if self.give_up.is_over() && !had_given_up {
            // The state is the same, but what it means for requests is news.
            self.announced = None;
        }

        let mut actions = Vec::new();
        self.report_changes(&mut actions);
        match state {
            State::Ready => self.release(now, &mut actions),
            State::Waiting => self.start_trials(now, &mut actions),
            State::Blocked | State::Paused => {}
        }
        if state == State::Blocked || self.give_up.is_over() {
            let waiters = std::mem::take(&mut self.queue).into_values();
            actions.extend(waiters.map(|waiter| Action::Reject(waiter.waker)));
        }

        let is_releasing = state == State::Ready && !self.queue.is_empty();
        self.ramp.take_if(|ramp| !is_releasing || ramp.is_over(now));
        let trials = self.endpoints.iter().filter_map(EndpointState::next_trial);
        let tick = self.ramp.as_ref().map(|ramp| ramp.next_tick(now));
        self.wake_at = trials
            .chain(tick)
            .chain(self.next_by_rate().filter(|_| !self.queue.is_empty()))
            .chain(gives_up_at)
            .filter(|at| *at > now)
            .min();
        actions
    }

    /// The gate's state by its endpoints'. It also decides whether the fallback serves.
    fn update_overall(&mut self) -> State {
        let urls = self.url_states().into_iter();
        let own = readiness::overall(urls, self.settings.quorum, self.paused.is_some());
        let (fallback, primary): (Vec<_>, Vec<_>) =
            (self.endpoints.iter()).partition(|endpoint| endpoint.listing.is_fallback);
        // At the start, the fallback may pass its probes a moment before the others have had their turn.
        let are_down = (primary.iter()).all(|endpoint| endpoint.is_known() && !endpoint.is_ready());
        let uses_fallback = are_down && !fallback.is_empty();
        if std::mem::replace(&mut self.uses_fallback, uses_fallback) != uses_fallback {
            self.announced = None;
        }
        if !uses_fallback {
            return own;
        }
        let standby = readiness::overall(
            fallback.iter().map(|endpoint| endpoint.health.state),
            1,
            false,
        );
        if own == State::Paused {
            own
        } else {
            own.min(standby)
        }
    }

    /// For each URL that counts toward the quorum, the best state among its addresses.
    pub(super) fn url_states(&self) -> Vec<State> {
        let urls = (self.endpoints).chunk_by(|a, b| a.listing.url_index == b.listing.url_index);
        urls.filter(|addresses| !addresses[0].listing.is_fallback)
            .filter_map(|addresses| addresses.iter().map(|own| own.health.state).min())
            .collect()
    }

    fn release(&mut self, now: Instant, actions: &mut Vec<Action<E, W>>) {
        while self.has_capacity(|| now) && !self.queue.is_empty() {
            if let Some(ramp) = &mut self.ramp
                && !ramp.admit(now, self.queue.len())
            {
                break;
            }
            if let Some((_, waiter)) = self.queue.pop_first() {
                actions.push(Action::Release(
                    waiter.waker,
                    self.grant(waiter.wish, || now),
                ));
            }
        }
    }

    fn start_trials(&mut self, now: Instant, actions: &mut Vec<Action<E, W>>) {
        for index in 0..self.endpoints.len() {
            let is_due = self.endpoints[index]
                .next_trial()
                .is_some_and(|next| next <= now);
            if is_due
                && self.has_capacity(|| now)
                && let Some((_, waiter)) = self.queue.pop_first()
            {
                self.endpoints[index].begin_trial(now);
                let grant = Grant {
                    is_trial: true,
                    ..self.grant_at(index, waiter.wish, || now)
                };
                actions.push(Action::Release(waiter.waker, grant));
            }
        }
    }
}
