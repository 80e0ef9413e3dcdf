//! A gate's work in the background: it runs a prober for each endpoint, and follows the addresses of each name.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::driver::Driver;
use super::endpoints::{self, Source};
use super::prober::Prober;
use crate::config::Upstream;
use crate::telemetry::Events;
use crate::upstream;

const LOOK_UP_EVERY: Duration = Duration::from_secs(4);
/// A name that nobody has used for this long is no longer looked up. Its several endpoints become one again, which
/// resolves the name for each connection.
const UNUSED_LIFE: Duration = Duration::from_secs(20);
const MAX_ADDRESSES: usize = 16;

pub struct Upkeep {
    pub driver: Arc<Driver>,
    pub config: Arc<Upstream>,
    pub events: Events,
    pub sources: Vec<Source>,
    /// False under `run`, where a client's connection goes wherever the client's own would have.
    pub follows_names: bool,
}

impl Upkeep {
    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let mut _probers = self.start_probers();
        if !self.follows_names {
            return std::future::pending().await;
        }
        let (mut granted, mut last_used) = (None, Instant::now());
        loop {
            let has_probes = !self.config.readiness.probes.is_empty();
            let (count, is_awaited) =
                (self.driver).with(|state| (state.granted, state.is_awaited()));
            if granted.replace(count) != Some(count) || is_awaited || has_probes {
                last_used = Instant::now();
            }
            let is_used = last_used.elapsed() < UNUSED_LIFE;
            if Box::pin(self.follow_names(is_used)).await {
                _probers = self.start_probers();
            }
            sleep(LOOK_UP_EVERY).await;
        }
    }

    fn start_probers(&self) -> JoinSet<()> {
        let probers: Vec<Prober> = self.driver.with(|state| {
            let all = state.endpoints().iter();
            all.map(|own| Prober::new(&self.driver, own, &self.config, &self.events))
                .collect()
        });
        probers.into_iter().map(Prober::run).collect()
    }

    /// Returns whether the gate has been given other endpoints.
    async fn follow_names(&mut self, is_used: bool) -> bool {
        let look_up = async |source: &Source| match is_used {
            true => timeout(LOOK_UP_EVERY, upstream::addresses(&source.url))
                .await
                .ok()?,
            false => (source.addresses.len() > 1).then(Vec::new),
        };
        let found = join_all(self.sources.iter().map(look_up).collect::<Vec<_>>()).await;
        let mut has_changed = Vec::new();
        for (source, found) in self.sources.iter_mut().zip(found) {
            // A lookup that fails says nothing about the servers.
            let found = found.map_or_else(|| source.addresses.clone(), of_first_family);
            let old = std::mem::replace(&mut source.addresses, found);
            let (before, after) = (old.len(), source.addresses.len());
            has_changed
                .push(old != source.addresses && (before.max(after) > 1 || before.min(after) == 1));
        }
        let any = has_changed.contains(&true);
        if any {
            (self.driver).update(|state| {
                endpoints::configure(state, &self.config, &self.sources, |index| {
                    has_changed[index]
                });
            });
        }
        any
    }
}

/// The resolver puts the family that this machine can reach first. The other leads to the same servers.
fn of_first_family(mut addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let family = addresses.first().map(IpAddr::is_ipv4);
    addresses.retain(|address| Some(address.is_ipv4()) == family);
    addresses.sort();
    addresses.dedup();
    addresses.truncate(MAX_ADDRESSES);
    addresses
}
