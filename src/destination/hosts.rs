//! A gate for each intercepted host and port, so that one bad host closes no other's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::handle::Gate;
use crate::config::{BaseUrl, Upstream};
use crate::policy::gate::GateStatus;
use crate::policy::readiness::State;
use crate::telemetry::Events;

const MAX_HOSTS: usize = 1024;
/// After this long without a request a host is forgotten, and abide stops trying it if it was down.
const UNUSED_LIFE: Duration = Duration::from_secs(120);
const MAX_LISTED: usize = 20;

#[derive(Default)]
pub struct HostGates(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// By whether it has TLS, its name and its port.
    hosts: HashMap<(bool, String, u16), Host>,
    paused: Option<String>,
}

struct Host {
    url: BaseUrl,
    /// The upstream's settings, with this host's presets.
    config: Arc<Upstream>,
    gate: Arc<Gate>,
    used: Instant,
}

impl Host {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.gate) == 1
    }
}

fn settings_for(url: &BaseUrl, config: &Arc<Upstream>) -> Arc<Upstream> {
    let own = config
        .per_host
        .as_ref()
        .and_then(|per_host| per_host.settings(url));
    own.unwrap_or_else(|| config.clone())
}

impl HostGates {
    /// The host's gate and settings. `None` if the table is full of hosts that are all in use.
    pub fn get(
        &self,
        url: &BaseUrl,
        config: &Arc<Upstream>,
        events: &Events,
    ) -> Option<(Arc<Gate>, Arc<Upstream>)> {
        let Table { hosts, paused } = &mut *self.0.lock();
        let key = (url.is_tls(), url.host(), url.port());
        if hosts.len() >= MAX_HOSTS && !hosts.contains_key(&key) {
            let idle = hosts.iter().filter(|(_, host)| host.is_idle());
            let (oldest, _) = idle.min_by_key(|(_, host)| host.used)?;
            hosts.remove(&oldest.clone());
        }
        let host = hosts.entry(key).or_insert_with(|| {
            // Every client shares the endpoint, so it takes nothing from this one's URL but the origin.
            let url = BaseUrl::origin(url.scheme.clone(), url.authority.clone());
            let config = settings_for(&url, config);
            let gate = Gate::new(&config, std::slice::from_ref(&url), events);
            gate.set_pause(paused.clone());
            Host {
                url,
                config,
                gate,
                used: Instant::now(),
            }
        });
        host.used = Instant::now();
        Some((host.gate.clone(), host.config.clone()))
    }

    pub fn reconfigure(&self, config: &Arc<Upstream>, events: &Events) {
        for host in self.0.lock().hosts.values_mut() {
            host.config = settings_for(&host.url, config);
            host.gate
                .reconfigure(&host.config, std::slice::from_ref(&host.url), events);
        }
    }

    pub fn forget_unused(&self) {
        let is_wanted = |host: &Host| !host.is_idle() || host.used.elapsed() < UNUSED_LIFE;
        self.0.lock().hosts.retain(|_, host| is_wanted(host));
    }

    pub fn set_pause(&self, reason: Option<String>) {
        let mut table = self.0.lock();
        for host in table.hosts.values() {
            host.gate.set_pause(reason.clone());
        }
        table.paused = reason;
    }

    /// Every host that is remembered.
    pub fn each(&self) -> Vec<(BaseUrl, GateStatus)> {
        let table = self.0.lock();
        let hosts = table.hosts.values();
        hosts
            .map(|host| (host.url.clone(), host.gate.status()))
            .collect()
    }

    /// Ready unless paused, since no one host speaks for the others. The hosts in trouble are listed first.
    pub fn status(&self) -> GateStatus {
        let table = self.0.lock();
        let hosts = table.hosts.values();
        let mut endpoints: Vec<_> = hosts
            .flat_map(|host| host.gate.status().endpoints)
            .collect();
        endpoints
            .sort_by_cached_key(|endpoint| (endpoint.state == State::Ready, endpoint.url.clone()));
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
