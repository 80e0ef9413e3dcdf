//! Holds requests until the upstream is ready.
//!
//! A gate learns from its probers and from the requests that pass through it. It is shared by all workers and
//! outlives a reload.

mod budget;
mod hosts;
mod keeper;
mod member;
pub mod probe;
mod prober;
mod status;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::budget::Budget;
pub use self::hosts::HostGates;
pub use self::keeper::Rank;
use self::keeper::{Grant, Keeper};
pub use self::member::Evidence;
pub use self::status::{EndpointStatus, GateStatus};
use crate::config::{BaseUrl, Upstream};
use crate::policy::readiness::State;
use crate::telemetry::Metrics;
use crate::upstream::Endpoint;

pub struct Gate {
    core: Arc<Core>,
    /// The timer and the probers. They end with the gate, which a waiting request keeps alive.
    tasks: Mutex<JoinSet<()>>,
    pub budget: Budget,
}

struct Core {
    keeper: Mutex<Keeper>,
    timer: Notify,
}

impl Core {
    /// Every change goes through here, so that whoever can now pass does.
    fn update<T>(&self, change: impl FnOnce(&mut Keeper) -> T) -> T {
        let mut keeper = self.keeper.lock();
        let result = change(&mut keeper);
        if keeper.settle() {
            self.timer.notify_one();
        }
        result
    }

    async fn run_timer(self: Arc<Self>) {
        loop {
            let alarm = self.keeper.lock().alarm();
            tokio::select! {
                () = self.timer.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => self.update(|_| ()),
            }
        }
    }
}

/// The gate will not open by waiting.
#[derive(Debug)]
pub struct Blocked;

impl Gate {
    /// Starts the probers on the current runtime.
    pub fn new(config: &Arc<Upstream>, urls: &[BaseUrl], metrics: &Metrics) -> Arc<Self> {
        let core = Arc::new(Core {
            keeper: Mutex::new(Keeper::new(config.clone())),
            timer: Notify::new(),
        });
        let gate = Arc::new(Self {
            core,
            tasks: Mutex::default(),
            budget: Budget::default(),
        });
        gate.reconfigure(config, urls, metrics);
        gate
    }

    /// Endpoints that stay keep their health and their connections, and waiting requests keep their places.
    pub fn reconfigure(&self, config: &Arc<Upstream>, urls: &[BaseUrl], metrics: &Metrics) {
        let probers = self
            .core
            .update(|keeper| keeper.reconfigure(config.clone(), urls, metrics));
        let mut tasks = JoinSet::new();
        tasks.spawn(self.core.clone().run_timer());
        for prober in probers {
            tasks.spawn(prober.run(self.core.clone()));
        }
        *self.tasks.lock() = tasks;
    }

    /// A pass, if one can be had without waiting or jumping the queue. A retry would rather not go to `avoid`.
    pub fn try_pass(&self, avoid: Option<u64>) -> Option<Pass<'_>> {
        let grant = self.core.keeper.lock().try_grant(avoid)?;
        Some(Pass::new(Some(self), grant))
    }

    /// Waits in line. Dropping the future gives the place up at once.
    pub async fn pass(&self, rank: Rank, avoid: Option<u64>) -> Result<Pass<'_>, Blocked> {
        let (sender, receiver) = oneshot::channel();
        let key = self
            .core
            .update(|keeper| keeper.enqueue(rank, avoid, sender));
        let mut place = Place {
            gate: self,
            key,
            receiver,
        };
        let grant = (&mut place.receiver).await.map_err(|_| Blocked)?;
        Ok(Pass::new(Some(self), grant))
    }

    /// For a route that skips the gate: it neither waits nor teaches the gate anything.
    pub fn bypass(&self, avoid: Option<u64>) -> Pass<'_> {
        Pass::new(None, self.core.keeper.lock().any_member(avoid))
    }

    /// Counts a request that will join the line after its backoff as waiting already.
    pub fn seat(&self) -> Seat<'_> {
        self.core.keeper.lock().seated += 1;
        Seat(self)
    }

    /// Makes endpoints without probes prove that they accept connections, eagerly for as long as the seat is held.
    pub fn verify(&self) -> Seat<'_> {
        self.core.update(Keeper::doubt_unprobed);
        self.seat()
    }

    pub fn state(&self) -> State {
        self.core.keeper.lock().state()
    }

    pub fn status(&self) -> GateStatus {
        self.core.keeper.lock().status()
    }

    pub fn ready_endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.core.keeper.lock().ready_endpoints()
    }

    pub fn has_endpoint(&self, url: &BaseUrl) -> bool {
        self.core.keeper.lock().has_endpoint(url)
    }

    /// Closes the gate by hand with a reason, or with `None` hands it back to the probes and ends any hold.
    pub fn set_pause(&self, reason: Option<String>) {
        self.core.update(|keeper| keeper.set_pause(reason));
    }
}

struct Place<'g> {
    gate: &'g Gate,
    key: (Rank, u64),
    receiver: oneshot::Receiver<Grant>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.gate.core.update(|keeper| {
            keeper.dequeue(self.key);
            // The grant may have been sent just as the request left.
            if let Ok(grant) = self.receiver.try_recv() {
                keeper.take_back(&grant, Evidence::None);
            }
        });
    }
}

pub struct Seat<'g>(&'g Gate);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.core.update(|keeper| keeper.seated -= 1);
    }
}

/// The right to make one attempt. It counts toward `max_concurrent` until it is dropped.
pub struct Pass<'g> {
    gate: Option<&'g Gate>,
    grant: Grant,
    evidence: Evidence,
}

impl<'g> Pass<'g> {
    fn new(gate: Option<&'g Gate>, grant: Grant) -> Self {
        Self {
            gate,
            grant,
            evidence: Evidence::None,
        }
    }

    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.grant.endpoint
    }

    pub fn endpoint_id(&self) -> u64 {
        self.grant.member
    }

    /// Returns the pass, with what the attempt showed about the endpoint.
    pub fn report(mut self, evidence: Evidence) {
        self.evidence = evidence;
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some(gate) = self.gate {
            let evidence = std::mem::replace(&mut self.evidence, Evidence::None);
            gate.core
                .update(|keeper| keeper.take_back(&self.grant, evidence));
        }
    }
}

/// The longest that a server's delay may close the gate for everyone.
const MAX_HOLD: Duration = Duration::from_secs(3600);
