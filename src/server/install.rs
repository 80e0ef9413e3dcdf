//! Puts a configuration into effect: each upstream, and the listener in front of it.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use rustls::ServerConfig;
use rustls::server::NoClientAuth;
use rustls::server::danger::ClientCertVerifier;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::error::StartError;
use super::inbound::{Handler, Registry, SameIdentity};
use super::listener::{self, Bound, Listener};
use super::reverse::ReverseProxy;
use super::state::{BoundUpstream, ServerState};
use super::tls;
use super::workers::Workers;
use crate::config::{self, Config, Listen, ListenTls};
use crate::proxy::Upstream;

/// Opens the listeners that carry traffic.
pub struct Installer {
    pub state: Arc<ServerState>,
    pub workers: Workers,
    /// The connections and tunnels, which a shutdown drains.
    pub connections: TaskTracker,
    /// Closes every listener.
    pub closing: CancellationToken,
}

/// A listener for which nothing can fail any more.
struct Prepared {
    socket: Socket,
    tls: Option<Arc<ServerConfig>>,
}

enum Socket {
    Kept(Arc<ReverseProxy>),
    New(Listen, Bound),
}

impl Installer {
    pub fn listen(&self, mut bound: Bound, handler: Arc<dyn Handler>, closing: CancellationToken) {
        bound.remove_file_on(&closing);
        let registry = Registry::new(self.connections.clone());
        let quota = self.state.shared.quota.clone();
        self.workers.listen(
            bound,
            Listener {
                handler,
                registry,
                quota,
                closing,
                is_admin: false,
            },
        );
    }

    /// Everything that can fail comes first, so that a failure changes nothing.
    pub fn install(&self, config: &Config) -> Result<(), StartError> {
        let old = self.state.upstreams();
        let previous = |name: &str| old.iter().find(|bound| bound.name() == name);
        let still_listens = |name: &str| {
            config
                .upstreams
                .iter()
                .any(|new| &*new.name == name && new.listen.is_some())
        };
        let gone = old.iter().filter(|bound| !still_listens(bound.name()));
        let mut orphans: Vec<Arc<ReverseProxy>> =
            gone.filter_map(|bound| bound.listener.clone()).collect();

        let mut prepared = Vec::new();
        for upstream in &config.upstreams {
            let own = previous(&upstream.name).and_then(|bound| bound.listener.clone());
            prepared.push(self.prepare(upstream, own, &mut orphans)?);
        }

        let shared = &self.state.shared;
        shared.quota.set_limits(config.limits);
        shared.traces.configure(config.tracing.as_ref());
        let mut upstreams = Vec::new();
        for (settings, prepared) in config.upstreams.iter().zip(prepared) {
            let upstream = Upstream::new(
                settings.clone(),
                shared,
                previous(&settings.name).map(|bound| &*bound.upstream),
            );
            let listener = prepared.and_then(|prepared| self.open(prepared, &upstream));
            upstreams.push(BoundUpstream { upstream, listener });
        }
        self.state.upstreams.store(Arc::new(upstreams));
        self.state
            .loading
            .lock()
            .upstream_flags
            .clone_from(&config.upstream_flags);
        for orphan in orphans {
            orphan.closing.cancel();
        }
        if let Some(admin) = &config.admin {
            self.state.admin_token.lock().clone_from(&admin.token);
        }
        Ok(())
    }

    /// `own` is the upstream's present listener. `None` for one that is reached through the forward proxy.
    fn prepare(
        &self,
        upstream: &config::Upstream,
        own: Option<Arc<ReverseProxy>>,
        orphans: &mut Vec<Arc<ReverseProxy>>,
    ) -> Result<Option<Prepared>, StartError> {
        let Some(listen) = &upstream.listen else {
            self.state.authority()?;
            return Ok(None);
        };
        // A renamed upstream takes over the listener of its old name.
        let adopt = || {
            orphans
                .extract_if(.., |orphan| orphan.configured == *listen)
                .next()
        };
        let socket = match own.or_else(adopt) {
            Some(kept) => Socket::Kept(kept),
            None => Socket::New(
                listen.clone(),
                listener::bind(
                    &format!("upstream `{}`", upstream.name),
                    listen,
                    self.state.shared.mirrors,
                )?,
            ),
        };
        let automatic = |clients: Arc<dyn ClientCertVerifier>| {
            tls::for_listener(self.state.authority()?, listen.address.ip(), clients)
        };
        let tls = match &upstream.listen_tls {
            ListenTls::None => None,
            ListenTls::Auto => Some(automatic(Arc::new(NoClientAuth))?),
            ListenTls::AutoFor(identity) => {
                Some(automatic(Arc::new(SameIdentity(identity.clone())))?)
            }
            ListenTls::Files(identity) => Some(tls::with_identity(identity)?),
        };
        Ok(Some(Prepared { socket, tls }))
    }

    fn open(
        &self,
        Prepared { socket, tls }: Prepared,
        upstream: &Upstream,
    ) -> Option<Arc<ReverseProxy>> {
        let config = &upstream.config;
        let target = upstream.target(None).ok()?;
        match socket {
            Socket::Kept(listener) => {
                if Some(&listener.configured) != config.listen.as_ref() {
                    warn!(
                        upstream = &*config.name,
                        key = "listen",
                        "this change needs a restart; the old value stays in effect"
                    );
                }
                listener.target.store(target);
                listener.tls.store(tls);
                Some(listener)
            }
            Socket::New(configured, bound) => {
                let urls: Vec<String> = config.urls.iter().map(ToString::to_string).collect();
                info!(upstream = &*config.name, address = %bound.address, url = urls.join(","), "listening");
                let listener = Arc::new(ReverseProxy {
                    configured,
                    address: bound.address.clone(),
                    target: ArcSwap::new(target),
                    tls: ArcSwapOption::new(tls),
                    closing: self.closing.child_token(),
                });
                self.listen(bound, listener.clone(), listener.closing.clone());
                Some(listener)
            }
        }
    }
}
