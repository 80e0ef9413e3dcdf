//! One upstream at run time: its configuration, and the state that outlives a reload.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::lanes::Lanes;
use super::{Problem, SavedWrites};
use crate::body::Quota;
use crate::config::{BaseUrl, Config, Upstream};
use crate::gate::{Gate, GateStatus, HostGates};
use crate::telemetry::{Journal, Metrics, UpstreamMetrics};

/// What all upstreams have in common.
pub struct Shared {
    pub quota: Arc<Quota>,
    pub metrics: Metrics,
    pub journal: Journal,
    pub saved: Arc<SavedWrites>,
    /// Connections and tunnels: what a shutdown drains.
    pub connections: TaskTracker,
    /// Saved writes that go on without their connections.
    pub deliveries: TaskTracker,
    /// The shutdown's grace is over: answer whatever is left.
    pub expired: CancellationToken,
}

impl Shared {
    pub fn new(config: &Config) -> prometheus::Result<Arc<Self>> {
        let quota = Quota::new(config.limits);
        Ok(Arc::new(Self {
            saved: Arc::new(SavedWrites::new(&config.data_dir, quota.clone())),
            quota,
            metrics: Metrics::new()?,
            journal: Journal::default(),
            connections: TaskTracker::new(),
            deliveries: TaskTracker::new(),
            expired: CancellationToken::new(),
        }))
    }
}

pub struct Service {
    pub config: Arc<Upstream>,
    pub metrics: UpstreamMetrics,
    pub shared: Arc<Shared>,
    pub(super) lanes: Arc<Lanes>,
    gates: Gates,
}

#[derive(Clone)]
enum Gates {
    One(Arc<Gate>),
    PerHost(Arc<HostGates>),
}

/// Where one request is going.
pub struct Target {
    pub(super) service: Arc<Service>,
    pub(super) gate: Arc<Gate>,
    /// The intercepted host, for a request that came through the forward proxy.
    pub(super) host: Option<Box<BaseUrl>>,
}

impl Service {
    /// Takes over the gate, the connections and the write queues of `previous`.
    pub fn new(config: Arc<Upstream>, shared: &Arc<Shared>, previous: Option<&Self>) -> Arc<Self> {
        let gates = match (
            previous.map(|previous| previous.gates.clone()),
            config.intercept.is_empty(),
        ) {
            (Some(Gates::One(gate)), true) => {
                gate.reconfigure(&config, &config.urls, &shared.metrics);
                Gates::One(gate)
            }
            (Some(Gates::PerHost(hosts)), false) => {
                hosts.reconfigure(&config, &shared.metrics);
                Gates::PerHost(hosts)
            }
            (_, true) => Gates::One(Gate::new(&config, &config.urls, &shared.metrics)),
            (_, false) => Gates::PerHost(Arc::default()),
        };
        let lanes = previous
            .map(|previous| previous.lanes.clone())
            .unwrap_or_default();
        Arc::new(Self {
            metrics: shared.metrics.upstream(&config),
            config,
            shared: shared.clone(),
            lanes,
            gates,
        })
    }

    pub fn target(self: Arc<Self>, host: Option<&BaseUrl>) -> Result<Target, Problem> {
        let gate = match &self.gates {
            Gates::One(gate) => gate.clone(),
            Gates::PerHost(hosts) => host
                .and_then(|host| hosts.get(host, &self.config, &self.shared.metrics))
                .ok_or_else(|| {
                    Problem::unavailable(
                        "connection_limit_reached",
                        "too many intercepted hosts are in use at once",
                    )
                })?,
        };
        Ok(Target {
            service: self,
            gate,
            host: host.cloned().map(Box::new),
        })
    }

    /// Absent with `intercept`, where each host has its own.
    pub fn gate(&self) -> Option<&Gate> {
        match &self.gates {
            Gates::One(gate) => Some(gate),
            Gates::PerHost(_) => None,
        }
    }

    pub fn status(&self) -> GateStatus {
        match &self.gates {
            Gates::One(gate) => gate.status(),
            Gates::PerHost(hosts) => hosts.status(),
        }
    }

    pub fn set_pause(&self, reason: Option<String>) {
        match &self.gates {
            Gates::One(gate) => gate.set_pause(reason),
            Gates::PerHost(hosts) => hosts.set_pause(reason),
        }
    }

    pub fn forget_unused_hosts(&self) {
        if let Gates::PerHost(hosts) = &self.gates {
            hosts.forget_unused();
        }
    }
}

impl Target {
    pub(super) fn urls(&self) -> &[BaseUrl] {
        self.host
            .as_deref()
            .map_or(&self.service.config.urls, std::slice::from_ref)
    }

    /// What writes to one resource have in common.
    pub(super) fn lane(&self, path: &str) -> String {
        self.host.as_ref().map_or_else(
            || path.to_owned(),
            |host| format!("{}:{}{path}", host.host(), host.port()),
        )
    }
}
