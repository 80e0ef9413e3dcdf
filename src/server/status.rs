//! The server at one moment: for `GET /status`, the status page and the gauges.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::state::{BoundUpstream, ServerState};
use crate::body::Resource;
use crate::destination::GateStatus;
use crate::learn::table::ErrorRow;
use crate::policy::readiness::State::{Blocked, Paused, Ready, Waiting};
use crate::telemetry::Metrics;
use crate::telemetry::history::{self, Entry};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub shutting_down: bool,
    pub upstreams: Vec<UpstreamStatus>,
    pub errors: Vec<ErrorRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: String,
    /// The forward proxy's, for an upstream with `intercept`.
    pub listen: Option<String>,
    pub waiting: i64,
    /// The learned rate of the caller that is slowed most, in requests a second.
    pub paced_rate: Option<f64>,
    #[serde(flatten)]
    pub gate: GateStatus,
}

impl ServerState {
    pub fn status(&self) -> Status {
        let describe = |bound: &BoundUpstream| UpstreamStatus {
            name: bound.name().to_owned(),
            listen: match bound.address() {
                Some(own) => Some(own.to_string()),
                None => self.forward_proxy.map(|shared| shared.to_string()),
            },
            waiting: bound.upstream.metrics.waiting(),
            paced_rate: bound.upstream.paced_rate(),
            gate: bound.upstream.status(),
        };
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            shutting_down: self.stopping.load(Relaxed),
            upstreams: self.upstreams().iter().map(describe).collect(),
            errors: self.shared.errors.rows(),
        }
    }

    /// A request is told why it waits at a gate only as it begins to. This gives each the cause that holds now.
    pub fn update_waits(&self, waiting: &mut [Entry]) {
        if waiting.is_empty() {
            return;
        }
        for bound in self.upstreams().iter() {
            let own = bound.upstream.gate().map(|gate| (None, gate.status()));
            let hosts = bound.upstream.hosts().into_iter();
            let gates: Vec<_> = hosts
                .map(|(url, gate)| (Some(history::host_name(&url)), gate))
                .chain(own)
                .collect();
            for entry in waiting
                .iter_mut()
                .filter(|entry| *entry.upstream == *bound.name())
            {
                let gate = gates
                    .iter()
                    .find(|(host, _)| host.as_deref() == entry.host.as_deref());
                if let Some((_, gate)) = gate {
                    entry.update_wait((gate.state != Ready).then(|| gate.cause()));
                }
            }
        }
    }

    /// Gauges are read off the state when they are asked for, so none can drift or outlive its endpoint.
    pub async fn render_metrics(&self) -> String {
        let metrics = &self.shared.metrics;
        metrics
            .undelivered
            .set(self.count_undelivered().await as i64);
        for (place, resource) in [("memory", Resource::Memory), ("disk", Resource::Disk)] {
            metrics
                .buffered
                .with_label_values(&[place])
                .set(self.shared.quota.used(resource) as i64);
        }
        metrics.upstream_ready.reset();
        metrics.upstream_state.reset();
        metrics.endpoint_ready.reset();
        metrics.endpoint_set_aside.reset();
        metrics.paced_rate.reset();
        for bound in self.upstreams().iter() {
            set_readiness(metrics, bound);
        }
        metrics.render()
    }
}

fn set_readiness(metrics: &Metrics, bound: &BoundUpstream) {
    let name = bound.name();
    let status = bound.upstream.status();
    metrics
        .upstream_ready
        .with_label_values(&[name])
        .set((status.state == Ready).into());
    for state in [Ready, Waiting, Blocked, Paused] {
        metrics
            .upstream_state
            .with_label_values(&[name, &state.to_string()])
            .set((status.state == state).into());
    }
    if let Some(rate) = bound.upstream.paced_rate() {
        metrics.paced_rate.with_label_values(&[name]).set(rate);
    }
    // Intercepted hosts come from traffic, so they never become labels.
    if bound.upstream.config.intercept.is_empty() {
        for addresses in status.endpoints.chunk_by(|a, b| a.url == b.url) {
            let labels = [name, &addresses[0].url];
            let is_ready = addresses.iter().any(|own| own.state == Ready);
            let is_aside = addresses.iter().any(|own| own.set_aside.is_some());
            (metrics.endpoint_ready.with_label_values(&labels)).set(is_ready.into());
            (metrics.endpoint_set_aside.with_label_values(&labels)).set(is_aside.into());
        }
    }
}
