//! One upstream at run time: its configuration, and the state that outlives a reload.

use std::sync::Arc;

use super::known_hosts::{KnownHosts, SharedHost};
use super::problem::Problem;
use super::shared::Shared;
use super::write_queues::WriteQueues;
use crate::config::{self, BaseUrl};
use crate::destination::{Gate, GateStatus, HostGates};
use crate::telemetry::{Events, Subscriber, UpstreamMetrics};

pub struct Upstream {
    pub config: Arc<config::Upstream>,
    pub metrics: Arc<UpstreamMetrics>,
    shared: Arc<Shared>,
    events: Events,
    queues: Arc<WriteQueues>,
    gates: Gates,
    known_hosts: Arc<KnownHosts>,
}

#[derive(Clone)]
enum Gates {
    One(Arc<Gate>),
    PerHost(Arc<HostGates>),
}

/// Where a request is going. It keeps the settings that the request started with.
pub struct Target {
    pub config: Arc<config::Upstream>,
    pub gate: Arc<Gate>,
    /// The intercepted host, for a request that came through the forward proxy.
    pub host: Option<BaseUrl>,
    /// Present if only `'*'` intercepts that host.
    pub known: Option<SharedHost>,
    pub shared: Arc<Shared>,
    pub(super) events: Events,
    pub(super) queues: Arc<WriteQueues>,
}

impl Upstream {
    /// Takes over the gate, the connections and the write queues of `previous`.
    pub fn new(
        config: Arc<config::Upstream>,
        shared: &Arc<Shared>,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        let metrics = Arc::new(UpstreamMetrics::new(&shared.metrics, &config));
        let own: Arc<dyn Subscriber> = metrics.clone();
        let events = Events::new([own].into_iter().chain(shared.subscribers.iter().cloned()));
        let intercepts = !config.intercept.is_empty();
        let gates = match previous.map(|previous| previous.gates.clone()) {
            Some(Gates::One(gate)) if !intercepts => {
                gate.reconfigure(&config, &config.urls, &events);
                Gates::One(gate)
            }
            Some(Gates::PerHost(hosts)) if intercepts => {
                hosts.reconfigure(&config, &events);
                Gates::PerHost(hosts)
            }
            _ if intercepts => Gates::PerHost(Arc::default()),
            _ => Gates::One(Gate::new(&config, &config.urls, &events)),
        };
        let queues = previous
            .map(|previous| previous.queues.clone())
            .unwrap_or_default();
        let known_hosts = previous.map(|previous| previous.known_hosts.clone());
        Arc::new(Self {
            config,
            metrics,
            shared: shared.clone(),
            events,
            queues,
            gates,
            known_hosts: known_hosts.unwrap_or_default(),
        })
    }

    /// An upstream with `intercept` needs the `host` that was asked for.
    pub fn target(&self, host: Option<&BaseUrl>) -> Result<Arc<Target>, Problem> {
        let (gate, config) = match &self.gates {
            Gates::One(gate) => (gate.clone(), self.config.clone()),
            Gates::PerHost(hosts) => host
                .and_then(|host| hosts.get(host, &self.config, &self.events))
                .ok_or_else(|| {
                    Problem::unavailable(
                        "connection_limit_reached",
                        "too many intercepted hosts are in use at once",
                    )
                })?,
        };
        Ok(Arc::new(Target {
            config,
            gate,
            host: host.cloned(),
            known: host.and_then(|host| self.known_hosts.get(host, &self.config)),
            shared: self.shared.clone(),
            events: self.events.clone(),
            queues: self.queues.clone(),
        }))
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

    /// The intercepted hosts, each with its own gate's status.
    pub fn hosts(&self) -> Vec<(BaseUrl, GateStatus)> {
        match &self.gates {
            Gates::One(_) => Vec::new(),
            Gates::PerHost(hosts) => hosts.each(),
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
    pub fn urls(&self) -> &[BaseUrl] {
        self.host
            .as_ref()
            .map_or(&self.config.urls, std::slice::from_ref)
    }

    /// What requests for one resource have in common.
    pub(super) fn queue_key(&self, path: &str) -> String {
        match &self.host {
            Some(host) => format!("{}:{}{path}", host.host(), host.port()),
            None => path.to_owned(),
        }
    }
}
