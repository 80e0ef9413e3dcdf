//! The rules, routes and settings that apply to one destination.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::config::{BaseUrl, Upstream};

pub struct HostRules(ArcSwap<Upstream>);

impl HostRules {
    /// `host` is present if the upstream intercepts.
    pub fn new(upstream: &Arc<Upstream>, host: Option<&BaseUrl>) -> Self {
        Self(ArcSwap::new(resolve(upstream, host)))
    }

    pub fn reconfigure(&self, upstream: &Arc<Upstream>, host: Option<&BaseUrl>) {
        self.0.store(resolve(upstream, host));
    }

    /// The upstream's settings, with this host's presets.
    pub fn current(&self) -> Arc<Upstream> {
        self.0.load_full()
    }
}

fn resolve(upstream: &Arc<Upstream>, host: Option<&BaseUrl>) -> Arc<Upstream> {
    let own =
        (upstream.per_host.as_ref().zip(host)).and_then(|(presets, host)| presets.settings(host));
    own.unwrap_or_else(|| upstream.clone())
}
