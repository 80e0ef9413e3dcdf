//! A gate for each intercepted host and port, so that one bad host closes no other's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Gate, GateStatus};
use crate::config::{BaseUrl, Upstream};
use crate::policy::readiness::State;
use crate::telemetry::Metrics;

const MAX_HOSTS: usize = 1024;
/// After this long without a request a host is forgotten, and abide stops knocking if it was down.
const UNUSED_LIFE: Duration = Duration::from_secs(120);
const MAX_LISTED: usize = 20;

#[derive(Default)]
pub struct HostGates(Mutex<Table>);

#[derive(Default)]
struct Table {
    hosts: HashMap<(bool, String, u16), Host>,
    paused: Option<String>,
}

struct Host {
    url: BaseUrl,
    gate: Arc<Gate>,
    used: Instant,
}

impl Host {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.gate) == 1
    }
}

impl HostGates {
    /// `None` if the table is full of hosts that are all in use.
    pub fn get(
        &self,
        url: &BaseUrl,
        config: &Arc<Upstream>,
        metrics: &Metrics,
    ) -> Option<Arc<Gate>> {
        let Table { hosts, paused } = &mut *self.0.lock();
        let key = (url.is_tls(), url.host(), url.port());
        if hosts.len() >= MAX_HOSTS && !hosts.contains_key(&key) {
            let oldest = hosts
                .iter()
                .filter(|(_, host)| host.is_idle())
                .min_by_key(|(_, host)| host.used)?
                .0
                .clone();
            hosts.remove(&oldest);
        }
        let host = hosts.entry(key).or_insert_with(|| {
            let gate = Gate::new(config, std::slice::from_ref(url), metrics);
            gate.set_pause(paused.clone());
            Host {
                url: url.clone(),
                gate,
                used: Instant::now(),
            }
        });
        host.used = Instant::now();
        Some(host.gate.clone())
    }

    pub fn reconfigure(&self, config: &Arc<Upstream>, metrics: &Metrics) {
        for host in self.0.lock().hosts.values() {
            host.gate
                .reconfigure(config, std::slice::from_ref(&host.url), metrics);
        }
    }

    pub fn forget_unused(&self) {
        self.0
            .lock()
            .hosts
            .retain(|_, host| !host.is_idle() || host.used.elapsed() < UNUSED_LIFE);
    }

    pub fn set_pause(&self, reason: Option<String>) {
        let mut table = self.0.lock();
        table
            .hosts
            .values()
            .for_each(|host| host.gate.set_pause(reason.clone()));
        table.paused = reason;
    }

    /// Ready unless paused, since no one host speaks for the others. The hosts in trouble are listed first.
    pub fn status(&self) -> GateStatus {
        let table = self.0.lock();
        let mut endpoints: Vec<_> = table
            .hosts
            .values()
            .flat_map(|host| host.gate.status().endpoints)
            .collect();
        endpoints.sort_by(|a, b| {
            (a.state == State::Ready, &a.url).cmp(&(b.state == State::Ready, &b.url))
        });
        let ready = endpoints
            .iter()
            .filter(|endpoint| endpoint.state == State::Ready)
            .count();
        let (state, reason) = match &table.paused {
            Some(reason) => (State::Paused, reason.clone()),
            None => (
                State::Ready,
                format!("{ready} of {} recent hosts ready", endpoints.len()),
            ),
        };
        endpoints.truncate(MAX_LISTED);
        GateStatus {
            state,
            reason,
            endpoints,
        }
    }
}
