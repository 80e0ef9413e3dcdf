//! Puts a configuration into effect: an upstream's service, and the listener in front of it.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use rustls::ServerConfig;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::entrance::Entrance;
use super::listener::{self, Bound};
use super::{Server, StartError, tls};
use crate::config::{Config, Listen, ListenTls, Upstream};
use crate::proxy::Service;

pub struct Site {
    pub service: Arc<Service>,
    /// Absent for an upstream that is reached through the forward proxy.
    door: Option<Arc<Door>>,
}

/// A listener. It outlives reloads, and each request finds the newest service behind it.
pub struct Door {
    configured: Listen,
    address: SocketAddr,
    pub service: ArcSwap<Service>,
    pub tls: ArcSwapOption<ServerConfig>,
    pub closing: CancellationToken,
}

enum Opening {
    Kept(Arc<Door>),
    New(Listen, Bound),
}

impl Site {
    pub fn address(&self) -> Option<SocketAddr> {
        self.door.as_ref().map(|door| door.address)
    }
}

impl Server {
    /// Everything that can fail comes first, so that a failure changes nothing.
    pub(super) fn install(&self, config: Arc<Config>) -> Result<(), StartError> {
        let old = self.sites();
        let previous = |upstream: &Upstream| {
            old.iter()
                .find(|site| site.service.config.name == upstream.name)
        };
        let stays = |site: &&Site| {
            config
                .upstreams
                .iter()
                .any(|new| new.name == site.service.config.name && new.listen.is_some())
        };
        let mut orphans: Vec<Arc<Door>> = old
            .iter()
            .filter(|site| !stays(site))
            .filter_map(|site| site.door.clone())
            .collect();

        let mut openings = Vec::new();
        for upstream in &config.upstreams {
            let Some(listen) = upstream.listen else {
                self.authority()?;
                openings.push(None);
                continue;
            };
            // A renamed upstream takes over the listener of its old name.
            let adopt = || {
                orphans
                    .iter()
                    .position(|door| door.configured == listen)
                    .map(|index| orphans.swap_remove(index))
            };
            let opening = match previous(upstream)
                .and_then(|site| site.door.clone())
                .or_else(adopt)
            {
                Some(door) => Opening::Kept(door),
                None => Opening::New(
                    listen,
                    listener::bind(&format!("upstream `{}`", upstream.name), listen)?,
                ),
            };
            let tls = match &upstream.listen_tls {
                ListenTls::None => None,
                ListenTls::Auto => Some(tls::for_listener(self.authority()?, listen.address.ip())?),
                ListenTls::Files(identity) => Some(tls::with_identity(identity)?),
            };
            openings.push(Some((opening, tls)));
        }

        self.shared.quota.set_limits(config.limits);
        let sites = config
            .upstreams
            .iter()
            .zip(openings)
            .map(|(upstream, opening)| {
                let service = Service::new(
                    upstream.clone(),
                    &self.shared,
                    previous(upstream).map(|site| &*site.service),
                );
                let door = opening.map(|(opening, tls)| self.open(opening, &service, tls));
                Site { service, door }
            });
        self.sites.store(Arc::new(sites.collect()));
        orphans.iter().for_each(|door| door.closing.cancel());
        config
            .admin
            .iter()
            .for_each(|admin| self.admin_token.lock().clone_from(&admin.token));
        self.config.store(config);
        Ok(())
    }

    fn open(
        &self,
        opening: Opening,
        service: &Arc<Service>,
        tls: Option<Arc<ServerConfig>>,
    ) -> Arc<Door> {
        let upstream = &*service.config.name;
        match opening {
            Opening::Kept(door) => {
                if Some(door.configured) != service.config.listen {
                    warn!(
                        upstream,
                        key = "listen",
                        "this change needs a restart; the old value stays in effect"
                    );
                }
                door.service.store(service.clone());
                door.tls.store(tls);
                door
            }
            Opening::New(configured, bound) => {
                let urls: Vec<String> = service
                    .config
                    .urls
                    .iter()
                    .map(ToString::to_string)
                    .collect();
                info!(upstream, address = %bound.address, url = urls.join(","), "listening");
                let (service, closing) =
                    (ArcSwap::new(service.clone()), self.closing.child_token());
                let door = Arc::new(Door {
                    configured,
                    address: bound.address,
                    service,
                    tls: ArcSwapOption::new(tls),
                    closing,
                });
                self.workers.accept(
                    bound,
                    Entrance::Upstream(door.clone()),
                    door.closing.clone(),
                );
                door
            }
        }
    }
}
