//! A gate, as requests and the admin listener use it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::driver::{Driver, GateState, Grant, moment, now};
use super::endpoints::{self, settings};
use super::upkeep::Upkeep;
use crate::config::{BaseUrl, Upstream};
use crate::policy::gate::{Evidence, GateStatus, Rank, Ticket, Wish};
use crate::policy::readiness::State;
use crate::telemetry::Events;
use crate::upstream::Endpoint;

pub struct Gate {
    driver: Arc<Driver>,
    /// The timer and the probers. They end with the gate, which a waiting request keeps alive.
    tasks: Mutex<JoinSet<()>>,
    follows_names: bool,
}

/// The gate will not open by waiting, or has given up.
#[derive(Debug)]
pub struct Blocked;

impl Gate {
    /// Starts the probers on the current runtime. With `follows_names`, each address of a name is an endpoint.
    pub fn new(
        config: &Arc<Upstream>,
        urls: &[BaseUrl],
        follows_names: bool,
        events: &Events,
    ) -> Self {
        let driver = Driver::new(config.name.clone(), settings(config), events.clone());
        let gate = Self {
            driver: Arc::new(driver),
            tasks: Mutex::default(),
            follows_names,
        };
        gate.reconfigure(config, urls, events);
        gate
    }

    /// Endpoints that stay keep their health and their connections, and waiting requests keep their places.
    pub fn reconfigure(&self, config: &Arc<Upstream>, urls: &[BaseUrl], events: &Events) {
        self.driver.set_events(events.clone());
        let sources = self.driver.update(|state| {
            let sources = endpoints::sources(state, config, urls);
            endpoints::configure(state, config, &sources, |_| false);
            sources
        });
        let upkeep = Upkeep {
            driver: self.driver.clone(),
            config: config.clone(),
            events: events.clone(),
            sources,
            follows_names: self.follows_names,
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(self.driver.clone().run_timer());
        tasks.spawn(upkeep.run());
        *self.tasks.lock() = tasks;
    }

    /// Stops the probers and drops the endpoints, with their connections. It must be reconfigured before its next use.
    pub fn rest(&self) {
        *self.tasks.lock() = JoinSet::new();
        self.driver.with(GateState::reset);
    }

    /// A permit, if one can be had without waiting or jumping the queue.
    #[inline]
    pub fn try_permit(&self, wish: Wish) -> Option<Permit<'_>> {
        let grant = self.driver.update(|state| state.try_grant(wish, now))?;
        Some(Permit::new(Some(&self.driver), grant))
    }

    /// Waits in the queue. Dropping the future gives the place up at once.
    pub async fn permit(&self, rank: Rank, wish: Wish) -> Result<Permit<'_>, Blocked> {
        let (sender, receiver) = oneshot::channel();
        let ticket = self
            .driver
            .update(|state| state.enqueue(rank, wish, sender));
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
                .filter(|endpoint| state.is_serving(endpoint));
            ready
                .map(|endpoint| endpoint.listing.handle.clone())
                .collect()
        })
    }

    pub fn has_alternative_to(&self, endpoint_id: u64) -> bool {
        self.driver
            .with(|state| state.has_alternative_to(endpoint_id))
    }

    /// Resolves once a read that is waiting on this endpoint would be better off on another.
    pub async fn until_worth_leaving(&self, endpoint_id: u64) {
        (self
            .driver
            .until_gate(|state| state.is_worth_leaving(endpoint_id)))
        .await;
    }

    pub fn has_endpoint(&self, url: &BaseUrl) -> bool {
        self.driver.with(|state| {
            state
                .endpoints()
                .iter()
                .any(|endpoint| endpoint.listing.handle.url == *url)
        })
    }

    /// Closes the gate by hand with a reason. `None` hands it back to the probes, and ends any hold.
    pub fn set_pause(&self, reason: Option<String>) {
        self.driver.update(|state| state.set_pause(reason));
    }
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

    /// The position of the endpoint's URL in the configuration, if the gate has several endpoints.
    pub fn url_index(&self) -> Option<usize> {
        Some(self.grant.timed?.url_index)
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
