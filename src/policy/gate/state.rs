//! A gate's endpoints, and its queue of waiting requests.

use std::collections::BTreeMap;
use std::time::Instant;

use super::endpoint::{EndpointState, Evidence, Settings};
use super::give_up::GiveUpClock;
use super::ramp::Ramp;
use super::status::GateStatus;
use crate::policy::readiness::{self, State};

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

/// The right to make one attempt. It counts toward `max_concurrent` until it is given back.
#[derive(Debug)]
pub struct Grant<E> {
    pub endpoint_id: u64,
    pub endpoint: E,
    /// Whether this is the one attempt that a held endpoint is allowed.
    pub is_trial: bool,
}

/// What the gate's owner has to do. `W` is whatever it needs in order to wake a request.
#[derive(Debug)]
pub enum Action<E, W> {
    Release(W, Grant<E>),
    /// The gate will not open by waiting, or has given up.
    Reject(W),
    Report(Change),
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
    /// The endpoint that has just failed it.
    avoid: Option<u64>,
}

#[derive(Debug)]
pub struct GateState<E, W> {
    settings: Settings,
    endpoints: Vec<EndpointState<E>>,
    state: State,
    announced: Option<State>,
    paused: Option<String>,
    queue: BTreeMap<Ticket, Waiter<W>>,
    /// Those who wait for the gate outside its queue, such as a held request in its backoff.
    watchers: usize,
    ramp: Option<Ramp>,
    give_up: GiveUpClock,
    wake_at: Option<Instant>,
    in_flight: usize,
    /// The index of the endpoint that was chosen last.
    rotation: usize,
    serial: u64,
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
        }
    }

    /// Each endpoint comes with its label, and with its present id if it is to keep its health.
    /// Waiting requests keep their places.
    pub fn configure(&mut self, settings: Settings, endpoints: Vec<(E, String, Option<u64>)>) {
        let mut previous = std::mem::take(&mut self.endpoints);
        // An endpoint's health says nothing once probes have come or gone.
        if settings.has_probes != self.settings.has_probes {
            previous.clear();
        }
        self.settings = settings;
        for (handle, label, id) in endpoints {
            let endpoint = match previous.iter().position(|old| Some(old.id) == id) {
                Some(index) => {
                    let mut kept = previous.swap_remove(index);
                    kept.handle = handle;
                    kept.label = label;
                    // The preset's probes may be others now.
                    kept.denials.clear();
                    kept
                }
                None => EndpointState::new(self.next_serial(), handle, label, &settings),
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
    pub fn try_grant(&mut self, avoid: Option<u64>) -> Option<Grant<E>> {
        let is_free = self.state == State::Ready && self.queue.is_empty() && self.has_capacity();
        is_free.then(|| self.grant(avoid))
    }

    fn has_capacity(&self) -> bool {
        self.in_flight < self.settings.max_concurrent
    }

    fn grant(&mut self, avoid: Option<u64>) -> Grant<E> {
        self.in_flight += 1;
        self.choose(avoid)
    }

    /// The next endpoint in rotation: a ready one if there is any, and not `avoid` if there is a
    /// choice. The result is not counted, and must not be given back.
    pub fn choose(&mut self, avoid: Option<u64>) -> Grant<E> {
        let count = self.endpoints.len();
        if count > 1 {
            let flaws = |index: &usize| {
                let endpoint = &self.endpoints[*index];
                (!endpoint.is_ready(), Some(endpoint.id) == avoid)
            };
            let in_rotation = (1..=count).map(|step| (self.rotation + step) % count);
            self.rotation = in_rotation.min_by_key(flaws).unwrap_or(0);
        }
        let endpoint = &self.endpoints[self.rotation.min(count - 1)];
        Grant {
            endpoint_id: endpoint.id,
            endpoint: endpoint.handle.clone(),
            is_trial: false,
        }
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
        let mut endpoints = self.endpoints.iter_mut();
        if let Some(endpoint) = endpoints.find(|endpoint| endpoint.id == grant.endpoint_id) {
            endpoint.learn(evidence, grant.is_trial, &self.settings, moment);
        }
    }

    pub fn enqueue(&mut self, rank: Rank, avoid: Option<u64>, waker: W) -> Ticket {
        let ticket = Ticket(rank, self.next_serial());
        self.queue.insert(ticket, Waiter { waker, avoid });
        ticket
    }

    /// Does nothing if the request has already been released or rejected.
    pub fn dequeue(&mut self, ticket: Ticket) {
        self.queue.remove(&ticket);
    }

    /// Whether all is well and has been said to be, so that `advance` would do nothing.
    pub fn is_settled(&self) -> bool {
        let is_well = |endpoint: &EndpointState<E>| {
            endpoint.is_ready() && endpoint.announced == Some(State::Ready)
        };
        self.state == State::Ready
            && self.paused.is_none()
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
        let states = self.endpoints.iter().map(|endpoint| endpoint.health.state);
        let state = readiness::overall(states, self.settings.quorum, self.paused.is_some());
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
            .chain(gives_up_at)
            .filter(|at| *at > now)
            .min();
        actions
    }

    fn release(&mut self, now: Instant, actions: &mut Vec<Action<E, W>>) {
        while self.has_capacity() && !self.queue.is_empty() {
            if let Some(ramp) = &mut self.ramp
                && !ramp.admit(now, self.queue.len())
            {
                break;
            }
            if let Some((_, waiter)) = self.queue.pop_first() {
                actions.push(Action::Release(waiter.waker, self.grant(waiter.avoid)));
            }
        }
    }

    fn start_trials(&mut self, now: Instant, actions: &mut Vec<Action<E, W>>) {
        for index in 0..self.endpoints.len() {
            let is_due = self.endpoints[index]
                .next_trial()
                .is_some_and(|next| next <= now);
            if is_due
                && self.has_capacity()
                && let Some((_, waiter)) = self.queue.pop_first()
            {
                let endpoint = &mut self.endpoints[index];
                endpoint.begin_trial(now);
                self.in_flight += 1;
                let grant = Grant {
                    endpoint_id: endpoint.id,
                    endpoint: endpoint.handle.clone(),
                    is_trial: true,
                };
                actions.push(Action::Release(waiter.waker, grant));
            }
        }
    }

    /// Reports each change once. An endpoint's change that moves the whole gate is told as the gate's.
    fn report_changes(&mut self, actions: &mut Vec<Action<E, W>>) {
        let mut changes = Vec::new();
        for endpoint in self
            .endpoints
            .iter_mut()
            .filter(|endpoint| endpoint.is_known())
        {
            let state = endpoint.health.state;
            if endpoint.announced.replace(state) != Some(state) {
                changes.push(Change {
                    of_gate: false,
                    state,
                    endpoint: Some(endpoint.label.clone()),
                    reason: endpoint.reason(&self.settings),
                });
            }
        }
        let is_known = self.paused.is_some() || self.endpoints.iter().any(EndpointState::is_known);
        if self.announced == Some(self.state) || !is_known {
            actions.extend(changes.into_iter().map(Action::Report));
            return;
        }
        self.announced = Some(self.state);
        let cause = changes.pop();
        let reason = match &cause {
            Some(cause) if self.endpoints.len() > 1 && self.state == State::Waiting => {
                format!("{}: {}", self.reason(), cause.reason)
            }
            _ => self.reason(),
        };
        actions.push(Action::Report(Change {
            of_gate: true,
            state: self.state,
            endpoint: cause.and_then(|cause| cause.endpoint),
            reason,
        }));
    }

    fn reason(&self) -> String {
        let reason = self.reason_for_state();
        match self.settings.give_up_after {
            Some(limit) if self.give_up.is_over() && self.state == State::Waiting => format!(
                "requests fail at once, since it has been unready for {} (give_up_after): {reason}",
                humantime::format_duration(limit)
            ),
            _ => reason,
        }
    }

    fn reason_for_state(&self) -> String {
        if let Some(reason) = &self.paused {
            return reason.clone();
        }
        if let [only] = &self.endpoints[..] {
            return only.reason(&self.settings);
        }
        let ready = self
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.is_ready())
            .count();
        let tally = format!("{ready} of {} endpoints ready", self.endpoints.len());
        let is_blocked = |endpoint: &&EndpointState<E>| endpoint.health.state == State::Blocked;
        match self.endpoints.iter().find(is_blocked) {
            Some(blocked) if self.state == State::Blocked => {
                format!("{tally}: {}", blocked.reason(&self.settings))
            }
            _ if self.settings.quorum > ready.max(1) => {
                format!("{tally}, {} needed", self.settings.quorum)
            }
            _ => tally,
        }
    }

    pub fn status(&self) -> GateStatus {
        let endpoints = self.endpoints.iter();
        GateStatus {
            state: self.state,
            reason: self.reason(),
            endpoints: endpoints
                .map(|endpoint| endpoint.status(&self.settings))
                .collect(),
        }
    }
}
