//! Runs a gate's state machine: it supplies the clock, and carries out the actions.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::policy::gate::{self, Action, Evidence, Settings};
use crate::telemetry::{Event, Events};
use crate::upstream::Endpoint;

pub type Grant = gate::Grant<Arc<Endpoint>>;
pub type EndpointState = gate::EndpointState<Arc<Endpoint>>;
/// A waiting request whose sender is dropped unused has been rejected.
pub type GateState = gate::GateState<Arc<Endpoint>, oneshot::Sender<Grant>>;

pub struct Driver {
    upstream: Arc<str>,
    locked: Mutex<Locked>,
    /// Notified when the time to wake has changed.
    timer: Notify,
    /// Notified when an endpoint has been closed or set aside, or has changed its state.
    closed: Notify,
}

struct Locked {
    state: GateState,
    events: Events,
    /// The sum of the endpoints' epochs, which changes whenever one of them closes.
    epochs: u64,
}

pub fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// The time, and a random number between 0 and 1.
pub fn moment() -> (std::time::Instant, f64) {
    (now(), fastrand::f64())
}

impl Driver {
    pub fn new(upstream: Arc<str>, settings: Settings, events: Events) -> Self {
        let locked = Locked {
            state: GateState::new(settings),
            events,
            epochs: 0,
        };
        Self {
            upstream,
            locked: Mutex::new(locked),
            timer: Notify::new(),
            closed: Notify::new(),
        }
    }

    pub fn set_events(&self, events: Events) {
        self.locked.lock().events = events;
    }

    /// For what cannot let a waiting request go.
    #[inline]
    pub fn with<T>(&self, look: impl FnOnce(&mut GateState) -> T) -> T {
        look(&mut self.locked.lock().state)
    }

    /// Makes a change, and releases whoever can now pass.
    #[inline]
    pub fn update<T>(&self, change: impl FnOnce(&mut GateState) -> T) -> T {
        let mut locked = self.locked.lock();
        let result = change(&mut locked.state);
        if !locked.state.is_settled() {
            self.advance(&mut locked);
        }
        result
    }

    fn advance(&self, locked: &mut Locked) {
        let wake_at = locked.state.wake_at();
        let mut has_changed = true;
        while has_changed {
            has_changed = false;
            for action in locked.state.advance(now()) {
                match action {
                    Action::Release(waiter, grant) => {
                        if let Err(unused) = waiter.send(grant) {
                            locked.state.give_back(&unused, Evidence::None, moment);
                            has_changed = true;
                        }
                    }
                    Action::Reject(waiter) => drop(waiter),
                    Action::SetAside(endpoint, reason) => {
                        self.closed.notify_waiters();
                        locked.events.publish(Event::EndpointSetAside {
                            upstream: &self.upstream,
                            endpoint: &endpoint,
                            reason,
                        });
                    }
                    Action::Report(change) => {
                        self.closed.notify_waiters();
                        locked.events.publish(Event::GateChanged {
                            upstream: &self.upstream,
                            change: &change,
                        });
                    }
                }
            }
        }
        if locked.state.wake_at() != wake_at {
            self.timer.notify_one();
        }
        let epochs = locked
            .state
            .endpoints()
            .iter()
            .map(|endpoint| endpoint.epoch)
            .sum();
        if std::mem::replace(&mut locked.epochs, epochs) != epochs {
            self.closed.notify_waiters();
        }
    }

    /// Resolves once `condition` holds for an endpoint. It is checked each time that one closes.
    pub async fn until(&self, id: u64, condition: impl Fn(&EndpointState) -> bool) {
        self.until_gate(|state| state.endpoint(id).is_some_and(|own| condition(own)))
            .await;
    }

    pub async fn until_gate(&self, condition: impl Fn(&mut GateState) -> bool) {
        loop {
            let closed = self.closed.notified();
            if self.with(&condition) {
                return;
            }
            closed.await;
        }
    }

    /// Advances the machine whenever it has asked to be woken. Never resolves.
    pub async fn run_timer(self: Arc<Self>) {
        loop {
            let changed = self.timer.notified();
            let Some(wake_at) = self.with(|state| state.wake_at()) else {
                changed.await;
                continue;
            };
            if timeout_at(wake_at.into(), changed).await.is_err() {
                self.update(|_| ());
            }
        }
    }
}
