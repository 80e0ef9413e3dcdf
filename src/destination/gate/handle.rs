//! A gate, as requests and the admin listener use it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::driver::{Driver, GateState, Grant, moment};
use super::prober::Prober;
use crate::config::{BaseUrl, Upstream};
use crate::policy::gate::{Evidence, GateStatus, Rank, Settings, Ticket};
use crate::policy::readiness::State;
use crate::policy::rule::Action;
use crate::telemetry::Events;
use crate::upstream::Endpoint;

pub struct Gate {
    driver: Arc<Driver>,
    /// The timer and the probers. They end with the gate, which a waiting request keeps alive.
    tasks: Mutex<JoinSet<()>>,
}

/// The gate will not open by waiting, or has given up.
#[derive(Debug)]
pub struct Blocked;

impl Gate {
    /// Starts the probers on the current runtime.
    pub fn new(config: &Arc<Upstream>, urls: &[BaseUrl], events: &Events) -> Self {
        let driver = Driver::new(config.name.clone(), settings(config), events.clone());
        let gate = Self {
            driver: Arc::new(driver),
            tasks: Mutex::default(),
        };
        gate.reconfigure(config, urls, events);
        gate
    }

    /// Endpoints that stay keep their health and their connections, and waiting requests keep their places.
    pub fn reconfigure(&self, config: &Arc<Upstream>, urls: &[BaseUrl], events: &Events) {
        self.driver.set_events(events.clone());
        let probers: Vec<Prober> = self.driver.update(|state| {
            state.configure(settings(config), endpoints(state, config, urls));
            let endpoints = state.endpoints().iter();
            endpoints
                .map(|endpoint| {
                    Prober::new(&self.driver, endpoint, config, settings(config), events)
                })
                .collect()
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(self.driver.clone().run_timer());
        for prober in probers {
            tasks.spawn(prober.run());
        }
        *self.tasks.lock() = tasks;
    }

    /// Stops the probers and drops the endpoints, with their connections. It must be reconfigured before its next use.
    pub fn rest(&self) {
        *self.tasks.lock() = JoinSet::new();
        self.driver.with(GateState::reset);
    }

    /// A permit, if one can be had without waiting or jumping the queue. `avoid` is the endpoint that
    /// has just failed the request.
    pub fn try_permit(&self, avoid: Option<u64>) -> Option<Permit<'_>> {
        let grant = self.driver.with(|state| state.try_grant(avoid))?;
        Some(Permit::new(Some(&self.driver), grant))
    }

    /// Waits in the queue. Dropping the future gives the place up at once.
    pub async fn permit(&self, rank: Rank, avoid: Option<u64>) -> Result<Permit<'_>, Blocked> {
        let (sender, receiver) = oneshot::channel();
        let ticket = self
            .driver
            .update(|state| state.enqueue(rank, avoid, sender));
        let mut queued = Queued {
            driver: &self.driver,
            ticket,
            receiver,
        };
        let grant = (&mut queued.receiver).await.map_err(|_| Blocked)?;
        Ok(Permit::new(Some(&self.driver), grant))
    }

    /// For a route that skips the gate. It neither waits nor teaches the gate anything.
    pub fn bypass(&self, avoid: Option<u64>) -> Permit<'_> {
        Permit::new(None, self.driver.with(|state| state.choose(avoid)))
    }

    /// Counts someone outside the queue as waiting for the gate, such as a held request in its backoff.
    pub fn watch(&self) -> Watcher<'_> {
        self.driver.with(GateState::add_watcher);
        Watcher(&self.driver)
    }

    /// Makes endpoints without probes prove that they are ready, eagerly while the result is held.
    pub fn verify(&self) -> Watcher<'_> {
        self.driver.update(GateState::distrust_unprobed);
        self.watch()
    }

    pub fn state(&self) -> State {
        self.driver.with(|state| state.state())
    }

    /// Whether it is closed for no other reason than that connections have failed.
    pub fn is_disconnected(&self) -> bool {
        self.driver.with(|state| state.is_disconnected())
    }

    /// Whether `permit` would fail at once.
    pub fn rejects_requests(&self) -> bool {
        self.driver.with(|state| state.rejects_requests())
    }

    pub fn status(&self) -> GateStatus {
        self.driver.with(|state| state.status())
    }

    pub fn ready_endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.driver.with(|state| {
            let ready = state
                .endpoints()
                .iter()
                .filter(|endpoint| endpoint.is_ready());
            ready.map(|endpoint| endpoint.handle.clone()).collect()
        })
    }

    pub fn has_endpoint(&self, url: &BaseUrl) -> bool {
        self.driver.with(|state| {
            state
                .endpoints()
                .iter()
                .any(|endpoint| endpoint.handle.url == *url)
        })
    }

    /// Closes the gate by hand with a reason. `None` hands it back to the probes, and ends any hold.
    pub fn set_pause(&self, reason: Option<String>) {
        self.driver.update(|state| state.set_pause(reason));
    }
}

fn settings(config: &Upstream) -> Settings {
    Settings {
        has_probes: !config.readiness.probes.is_empty(),
        has_hold_rules: config.rules.iter().any(|rule| rule.action == Action::Hold),
        thresholds: config.readiness.thresholds,
        stable_for: config.readiness.stable_for,
        give_up_after: config.readiness.give_up_after,
        quorum: config.readiness.quorum,
        max_concurrent: config.max_concurrent,
        backoff: config.backoff,
    }
}

/// An endpoint for each URL, with its label, and its id if the gate has it already.
fn endpoints(
    state: &GateState,
    config: &Upstream,
    urls: &[BaseUrl],
) -> Vec<(Arc<Endpoint>, String, Option<u64>)> {
    let mut endpoints: Vec<(Arc<Endpoint>, String, Option<u64>)> = Vec::new();
    for (index, url) in urls.iter().enumerate() {
        let mut known = state.endpoints().iter();
        let old =
            known.find(|old| old.handle.url.same_origin(url) && old.handle.url.path == url.path);
        let endpoint = Endpoint::new(
            url.clone(),
            config.transport.clone(),
            old.map(|old| &*old.handle),
        );
        // URLs that differ only in a secret path look the same.
        let mut label = url.to_string();
        if endpoints.iter().any(|(_, other, _)| *other == label) {
            label = format!("{url} #{}", index + 1);
        }
        endpoints.push((Arc::new(endpoint), label, old.map(|old| old.id)));
    }
    endpoints
}

/// A place in the queue, given up on drop.
struct Queued<'g> {
    driver: &'g Driver,
    ticket: Ticket,
    receiver: oneshot::Receiver<Grant>,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.driver.update(|state| {
            state.dequeue(self.ticket);
            // The grant may have been sent just as the request left.
            if let Ok(grant) = self.receiver.try_recv() {
                state.give_back(&grant, Evidence::None, moment);
            }
        });
    }
}

/// Counts as waiting for the gate until it is dropped.
pub struct Watcher<'g>(&'g Driver);

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        self.0.update(GateState::remove_watcher);
    }
}

/// The right to make one attempt. It counts toward `max_concurrent` until it is dropped.
pub struct Permit<'g> {
    /// Absent once the grant has been given back, or if it was never counted.
    driver: Option<&'g Driver>,
    grant: Grant,
}

impl<'g> Permit<'g> {
    fn new(driver: Option<&'g Driver>, grant: Grant) -> Self {
        Self { driver, grant }
    }

    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.grant.endpoint
    }

    pub fn endpoint_id(&self) -> u64 {
        self.grant.endpoint_id
    }

    /// Gives the permit back, with what the attempt showed about the endpoint.
    pub fn report(&mut self, evidence: Evidence) {
        if let Some(driver) = self.driver.take() {
            driver.update(|state| state.give_back(&self.grant, evidence, moment));
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.report(Evidence::None);
    }
}
