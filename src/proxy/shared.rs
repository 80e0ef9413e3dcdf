//! What all upstreams have in common.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::recent_writes::RecentWrites;
use crate::body::Quota;
use crate::config::{Config, Purpose};
use crate::store::Store;
use crate::telemetry::traces::Traces;
use crate::telemetry::{Errors, Event, History, Metrics, RequestLog, Subscriber, Totals};

pub struct Shared {
    /// Whether this is the private proxy of `run` or `start`, which mirrors the upstream to its clients.
    pub mirrors: bool,
    /// `--observe`: nothing is held or resent.
    pub observes: bool,
    pub quota: Arc<Quota>,
    pub store: Store,
    pub writes: RecentWrites,
    pub metrics: Metrics,
    pub errors: Arc<Errors>,
    pub history: Arc<History>,
    pub totals: Arc<Totals>,
    pub traces: Traces,
    /// Those who are told of every upstream's events.
    pub subscribers: Vec<Arc<dyn Subscriber>>,
    /// What goes on without its connection: saved writes, and for a moment the reading of an error.
    pub detached: TaskTracker,
    /// Cancelled when a shutdown's grace is over. Whatever is still waiting is then answered.
    pub grace_over: CancellationToken,
}

impl Shared {
    pub fn new(
        config: &Config,
        mut subscribers: Vec<Arc<dyn Subscriber>>,
    ) -> prometheus::Result<Arc<Self>> {
        let quota = Quota::new(config.limits);
        let metrics = Metrics::new()?;
        let errors = Arc::new(Errors::default());
        let history = Arc::new(History::default());
        let totals = Arc::new(Totals::default());
        subscribers.push(errors.clone());
        subscribers.push(history.clone());
        subscribers.push(Arc::new(RequestLog));
        // It takes a lock for every request, and only `run` and `start` read it.
        if config.purpose == Purpose::Private {
            subscribers.push(totals.clone());
        }
        Ok(Arc::new(Self {
            observes: config.observe,
            store: Store::new(&config.data_dir, Some(quota.clone())),
            mirrors: config.purpose == Purpose::Private,
            writes: RecentWrites::default(),
            quota,
            traces: Traces::new(&metrics),
            metrics,
            subscribers,
            errors,
            history,
            totals,
            detached: TaskTracker::new(),
            grace_over: CancellationToken::new(),
        }))
    }

    /// For an event that belongs to no upstream.
    pub fn publish(&self, event: Event<'_>) {
        for subscriber in &self.subscribers {
            subscriber.on(event);
        }
    }
}
