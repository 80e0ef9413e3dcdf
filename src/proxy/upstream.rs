//! One upstream at run time: its configuration, and the destinations that outlive a reload.

use std::ops::Deref;
use std::sync::Arc;

use super::problem::Problem;
use super::shared::Shared;
use crate::config::{self, BaseUrl};
use crate::destination::{Destination, Destinations, Gate, GateStatus};
use crate::policy::patience::Patience;
use crate::telemetry::{Events, Subscriber, UpstreamMetrics};

pub struct Upstream {
    pub config: Arc<config::Upstream>,
    pub metrics: Arc<UpstreamMetrics>,
    pub destinations: Destinations,
    shared: Arc<Shared>,
    events: Events,
}

/// A destination, with the settings that a request to it started with.
pub struct Target {
    pub config: Arc<config::Upstream>,
    pub shared: Arc<Shared>,
    destination: Arc<Destination>,
    pub(super) events: Events,
}

impl Upstream {
    /// Takes over the destinations of `previous`.
    pub fn new(
        config: Arc<config::Upstream>,
        shared: &Arc<Shared>,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        shared.writes.keep_for(&config);
        let metrics = Arc::new(UpstreamMetrics::new(&shared.metrics, &config));
        if let Some(previous) = previous {
            previous.metrics.hand_over(&metrics, &shared.metrics);
        }
        let own: Arc<dyn Subscriber> = metrics.clone();
        let events = Events::new([own].into_iter().chain(shared.subscribers.iter().cloned()));
        let previous = previous.map(|previous| &previous.destinations);
        Arc::new(Self {
            destinations: Destinations::new(&config, shared.mirrors, &events, previous),
            config,
            metrics,
            shared: shared.clone(),
            events,
        })
    }

    /// An upstream with `intercept` needs the `host` that was asked for.
    pub fn target(&self, host: Option<&BaseUrl>) -> Result<Arc<Target>, Problem> {
        let destination = (self.destinations.get(host, &self.config, &self.events))
            .ok_or_else(|| Problem::bad_request("the request names no host"))?;
        Ok(Arc::new(Target {
            config: destination.rules.current(),
            shared: self.shared.clone(),
            destination,
            events: self.events.clone(),
        }))
    }

    /// Absent with `intercept`, where each host has its own.
    pub fn gate(&self) -> Option<&Gate> {
        match &self.destinations {
            Destinations::One(destination) => Some(&destination.gate),
            Destinations::PerHost(_) => None,
        }
    }

    pub fn status(&self) -> GateStatus {
        self.destinations.status()
    }

    /// The intercepted hosts, each with its own gate's status.
    pub fn hosts(&self) -> Vec<(BaseUrl, GateStatus)> {
        let active = self.destinations.active().into_iter();
        active
            .filter_map(|own| Some((own.host.clone()?, own.gate.status())))
            .collect()
    }

    /// The learned rate of the caller that is slowed most.
    pub fn paced_rate(&self) -> Option<f64> {
        let active = self.destinations.active().into_iter();
        active
            .filter_map(|own| own.pacing.slowest_rate())
            .reduce(f64::min)
    }

    pub fn set_pause(&self, reason: Option<String>) {
        self.destinations.set_pause(reason);
    }

    /// Gives every request its whole deadline again, whatever has been given up before.
    pub fn forget_outages(&self) {
        for destination in self.destinations.all() {
            destination.patience.update(Patience::forget_outages);
        }
    }
}

impl Deref for Target {
    type Target = Destination;

    fn deref(&self) -> &Destination {
        &self.destination
    }
}

impl Target {
    pub fn urls(&self) -> &[BaseUrl] {
        self.destination.urls(&self.config)
    }
}
