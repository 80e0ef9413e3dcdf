//! The hosts that have been asked for under `'*'`. What is learned of one outlasts its gate.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::{self, BaseUrl};
use crate::policy::known_host::KnownHost;

const MAX_HOSTS: usize = 4096;

pub type SharedHost = Arc<Mutex<KnownHost>>;

/// By name and port, with when each was last asked for.
#[derive(Default)]
pub struct KnownHosts(Mutex<HashMap<(String, u16), (SharedHost, Instant)>>);

impl KnownHosts {
    /// `None` for a host that the upstream names, since the user has then chosen to have it read.
    pub fn get(&self, url: &BaseUrl, config: &config::Upstream) -> Option<SharedHost> {
        let key = (url.host(), url.port());
        if config.names_host(&key.0, key.1) {
            return None;
        }
        let mut hosts = self.0.lock();
        if hosts.len() >= MAX_HOSTS && !hosts.contains_key(&key) {
            let (oldest, _) = hosts.iter().min_by_key(|(_, (_, used))| *used)?;
            let oldest = oldest.clone();
            hosts.remove(&oldest);
        }
        let (host, used) = hosts.entry(key).or_insert_with(|| {
            let presets = config.per_host.as_ref();
            let is_claimed = presets.is_some_and(|presets| presets.is_claimed(url));
            let host = KnownHost::new(is_claimed);
            (Arc::new(Mutex::new(host)), Instant::now())
        });
        *used = Instant::now();
        Some(host.clone())
    }
}
