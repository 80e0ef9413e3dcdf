//! An upstream's destinations: the one behind its `url`, or one for each intercepted host and port, so that trouble
//! with one host affects no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::one::Destination;
use crate::config::{BaseUrl, Upstream};
use crate::policy::gate::GateStatus;
use crate::policy::readiness::State;
use crate::telemetry::Events;

/// Beyond this many, the host that has been idle longest is forgotten. A host that is in use never is: each of those
/// has a client's connection or stream, and those are bounded already.
const MAX_HOSTS: usize = 4096;
/// After this long without a request a host rests: its connections close, and abide stops trying it if it was down.
const REST_AFTER: Duration = Duration::from_secs(120);
const MAX_LISTED_HOSTS: usize = 20;

#[derive(Clone)]
pub enum Destinations {
    One(Arc<Destination>),
    PerHost(Arc<Mutex<Hosts>>),
}

pub struct Hosts {
    /// By whether the host has TLS, its name and its port.
    entries: HashMap<(bool, String, u16), Entry>,
    paused: Option<String>,
    /// Whether this is the proxy of `run` or `start`.
    is_private: bool,
}

struct Entry {
    destination: Arc<Destination>,
    used: Instant,
    is_resting: bool,
}

impl Entry {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.destination) == 1
    }
}

impl Destinations {
    /// Takes over all that `previous` has learned, unless the upstream has changed between `url` and `intercept`.
    pub fn new(
        upstream: &Arc<Upstream>,
        is_private: bool,
        events: &Events,
        previous: Option<&Self>,
    ) -> Self {
        let intercepts = !upstream.intercept.is_empty();
        match previous {
            Some(kept @ Self::One(destination)) if !intercepts => {
                destination.reconfigure(upstream, events);
                kept.clone()
            }
            Some(kept @ Self::PerHost(hosts)) if intercepts => {
                hosts.lock().reconfigure(upstream, events);
                kept.clone()
            }
            _ if intercepts => Self::PerHost(Arc::new(Mutex::new(Hosts {
                entries: HashMap::new(),
                paused: None,
                is_private,
            }))),
            _ => Self::One(Arc::new(Destination::new(
                upstream, None, is_private, events,
            ))),
        }
    }

    /// `None` if the upstream intercepts and no `host` is given.
    pub fn get(
        &self,
        host: Option<&BaseUrl>,
        upstream: &Arc<Upstream>,
        events: &Events,
    ) -> Option<Arc<Destination>> {
        match self {
            Self::One(destination) => Some(destination.clone()),
            Self::PerHost(hosts) => Some(hosts.lock().get(host?, upstream, events)),
        }
    }

    /// The destinations that have been asked for lately.
    pub fn active(&self) -> Vec<Arc<Destination>> {
        match self {
            Self::One(destination) => vec![destination.clone()],
            Self::PerHost(hosts) => hosts.lock().active().cloned().collect(),
        }
    }

    /// Also those that rest, whose gates must not be used.
    pub fn all(&self) -> Vec<Arc<Destination>> {
        match self {
            Self::One(_) => self.active(),
            Self::PerHost(hosts) => {
                let entries = &hosts.lock().entries;
                entries
                    .values()
                    .map(|own| own.destination.clone())
                    .collect()
            }
        }
    }

    pub fn set_pause(&self, reason: Option<String>) {
        if let Self::PerHost(hosts) = self {
            hosts.lock().paused.clone_from(&reason);
        }
        for destination in self.active() {
            destination.gate.set_pause(reason.clone());
        }
    }

    pub fn rest_unused(&self) {
        let Self::PerHost(hosts) = self else { return };
        for entry in hosts.lock().entries.values_mut() {
            if !entry.is_resting && entry.is_idle() && entry.used.elapsed() >= REST_AFTER {
                entry.is_resting = true;
                entry.destination.gate.rest();
            }
        }
    }

    pub fn status(&self) -> GateStatus {
        match self {
            Self::One(destination) => destination.gate.status(),
            Self::PerHost(hosts) => hosts.lock().status(),
        }
    }
}

impl Hosts {
    fn get(
        &mut self,
        url: &BaseUrl,
        upstream: &Arc<Upstream>,
        events: &Events,
    ) -> Arc<Destination> {
        let key = (url.is_tls(), url.host(), url.port());
        if self.entries.len() >= MAX_HOSTS && !self.entries.contains_key(&key) {
            self.forget_oldest();
        }
        let now = Instant::now();
        let entry = self.entries.entry(key).or_insert_with(|| {
            // Every client shares the destination, so it takes nothing from this one's URL but the origin.
            let origin = BaseUrl::origin(url.scheme.clone(), url.authority.clone());
            let destination = Destination::new(upstream, Some(origin), self.is_private, events);
            destination.gate.set_pause(self.paused.clone());
            Entry {
                destination: Arc::new(destination),
                used: now,
                is_resting: false,
            }
        });
        if std::mem::take(&mut entry.is_resting) {
            entry.destination.wake(events);
            entry.destination.gate.set_pause(self.paused.clone());
        }
        entry.used = now;
        entry.destination.clone()
    }

    fn forget_oldest(&mut self) {
        let idle = self.entries.iter().filter(|(_, entry)| entry.is_idle());
        if let Some((oldest, _)) = idle.min_by_key(|(_, entry)| entry.used) {
            self.entries.remove(&oldest.clone());
        }
    }

    fn reconfigure(&mut self, upstream: &Arc<Upstream>, events: &Events) {
        self.entries.retain(|_, entry| {
            entry.destination.reconfigure(upstream, events);
            if entry.is_resting {
                entry.destination.gate.rest();
            }
            entry.destination.fits(upstream)
        });
    }

    fn active(&self) -> impl Iterator<Item = &Arc<Destination>> {
        let awake = self.entries.values().filter(|entry| !entry.is_resting);
        awake.map(|entry| &entry.destination)
    }

    /// Ready unless paused, since no one host speaks for the others. The hosts in trouble are listed first.
    fn status(&self) -> GateStatus {
        let mut endpoints: Vec<_> = (self.active())
            .flat_map(|destination| destination.gate.status().endpoints)
            .collect();
        endpoints
            .sort_by_cached_key(|endpoint| (endpoint.state == State::Ready, endpoint.url.clone()));
        let ready = endpoints
            .iter()
            .filter(|endpoint| endpoint.state == State::Ready)
            .count();
        let (state, reason) = match &self.paused {
            Some(reason) => (State::Paused, reason.clone()),
            None => (
                State::Ready,
                format!("{ready} of {} recent hosts ready", endpoints.len()),
            ),
        };
        endpoints.truncate(MAX_LISTED_HOSTS);
        GateStatus {
            state,
            reason,
            endpoints,
        }
    }
}
