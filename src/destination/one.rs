//! One destination.

use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::Budget;
use super::gate::Gate;
use super::pacing::Pacing;
use super::patience::SharedPatience;
use super::rules::HostRules;
use super::write_queues::WriteQueues;
use super::writes::Writes;
use crate::config::{BaseUrl, Upstream};
use crate::policy::known_host::KnownHost;
use crate::policy::patience::Patience;
use crate::telemetry::Events;

pub type SharedHost = Arc<Mutex<KnownHost>>;

pub struct Destination {
    /// The intercepted host, for a destination behind the forward proxy.
    pub host: Option<BaseUrl>,
    pub rules: HostRules,
    pub gate: Gate,
    pub budget: Budget,
    pub pacing: Pacing,
    pub patience: SharedPatience,
    /// Whether the host's TLS can be read. Present if only `'*'` intercepts it: a host that the user named is always read.
    pub known: Option<SharedHost>,
    /// The order of saved writes, and of all others.
    pub queues: Arc<WriteQueues>,
    pub writes: Writes,
}

impl Destination {
    /// Starts the gate's probers on the current runtime.
    pub(super) fn new(
        upstream: &Arc<Upstream>,
        host: Option<BaseUrl>,
        is_private: bool,
        events: &Events,
    ) -> Self {
        let unnamed = host.as_ref().filter(|host| is_unnamed(upstream, host));
        let presets = upstream.per_host.as_ref();
        let is_claimed =
            (presets.zip(unnamed)).is_some_and(|(presets, host)| presets.is_claimed(host));
        let is_expected =
            unnamed.is_none() || is_claimed || (is_private && upstream.has_own_deadline);
        let rules = HostRules::new(upstream, host.as_ref());
        let config = rules.current();
        Self {
            gate: Gate::new(&config, urls(&config, host.as_ref()), !is_private, events),
            budget: Budget::default(),
            patience: SharedPatience::new(Patience::new(is_expected, is_private)),
            known: unnamed.map(|_| Arc::new(Mutex::new(KnownHost::new(is_claimed)))),
            queues: Arc::default(),
            writes: Writes::default(),
            pacing: Pacing::default(),
            rules,
            host,
        }
    }

    /// Takes up new settings, and keeps all that has been learned.
    pub(super) fn reconfigure(&self, upstream: &Arc<Upstream>, events: &Events) {
        self.rules.reconfigure(upstream, self.host.as_ref());
        self.wake(events);
    }

    /// Makes the gate anew from the present rules, and starts its probers.
    pub(super) fn wake(&self, events: &Events) {
        let config = self.rules.current();
        self.gate
            .reconfigure(&config, urls(&config, self.host.as_ref()), events);
    }

    /// Whether it was made for what `upstream` says of its host. A reload can name a host that only `'*'` had.
    pub(super) fn fits(&self, upstream: &Upstream) -> bool {
        let host = self.host.as_ref();
        self.known.is_some() == host.is_some_and(|host| is_unnamed(upstream, host))
    }

    /// The base URLs of its endpoints, under the settings that a request started with.
    pub fn urls<'a>(&'a self, config: &'a Upstream) -> &'a [BaseUrl] {
        urls(config, self.host.as_ref())
    }
}

fn urls<'a>(config: &'a Upstream, host: Option<&'a BaseUrl>) -> &'a [BaseUrl] {
    host.map_or(&config.urls, std::slice::from_ref)
}

fn is_unnamed(upstream: &Upstream, host: &BaseUrl) -> bool {
    !upstream.names_host(&host.host(), host.port())
}
