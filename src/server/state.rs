//! What the listeners, the admin routes and the commands all see of a running abide.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::Serialize;
use tracing::info;

use super::authorities::ScopedAuthority;
use super::error::StartError;
use super::lending;
use super::reverse::ReverseProxy;
use crate::config::BaseUrl;
use crate::config::ListenAddress;
use crate::policy::host;
use crate::proxy::{Shared, Upstream};
use crate::store::{Authority, Survey};
use crate::sys::blocking;

pub struct ServerState {
    pub shared: Arc<Shared>,
    pub admin: Option<ListenAddress>,
    pub forward_proxy: Option<SocketAddr>,
    /// Set once, before any client comes, where the tools of a run trust different roots.
    pub scoped_authorities: OnceLock<Vec<ScopedAuthority>>,
    /// A reload cannot close the admin listener, so one that drops it leaves it its last token.
    pub(super) admin_token: Mutex<Option<String>>,
    pub(super) upstreams: ArcSwap<Vec<BoundUpstream>>,
    pub(super) authority: Mutex<Option<Arc<Authority>>>,
    pub(super) data_dir: PathBuf,
    pub(super) loading: Mutex<Loading>,
    pub(super) survey: Mutex<Survey>,
    /// `/readyz` fails from here on.
    pub(super) stopping: AtomicBool,
}

/// How the configuration in force stands to its file.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Loading {
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// The URLs that `--upstream` gave.
    #[serde(skip)]
    pub upstream_flags: Vec<String>,
    pub reload_error: Option<String>,
    /// The keys whose change has not taken effect.
    pub needs_restart: Vec<String>,
}

/// An upstream, and the listener in front of it.
pub struct BoundUpstream {
    pub upstream: Arc<Upstream>,
    /// Absent for an upstream that is reached through the forward proxy.
    pub(super) listener: Option<Arc<ReverseProxy>>,
}

impl BoundUpstream {
    pub fn name(&self) -> &str {
        &self.upstream.config.name
    }

    pub fn address(&self) -> Option<&ListenAddress> {
        self.listener.as_ref().map(|listener| &listener.address)
    }
}

impl ServerState {
    pub fn upstreams(&self) -> Arc<Vec<BoundUpstream>> {
        self.upstreams.load_full()
    }

    /// What goes before the `@` in the forward proxy's URL, if that proxy has something to lend. With it, a step that
    /// runs as another user and keeps its environment still gets through.
    pub fn proxy_user_info(&self) -> Option<String> {
        let upstreams = self.upstreams();
        let intercepting = upstreams.iter().filter(|own| own.address().is_none());
        lending::user_info(intercepting.map(|own| &*own.upstream.config))
    }

    pub(super) fn forwards_on_loopback(&self) -> bool {
        self.forward_proxy.is_some_and(|own| own.ip().is_loopback())
    }

    /// The first upstream whose `intercept` list names this host, or else the first that has `'*'`.
    pub(super) fn intercepting(&self, url: &BaseUrl) -> Option<Arc<Upstream>> {
        let name = url.host();
        let bound = self.upstreams.load();
        let upstreams = || bound.iter().map(|bound| &bound.upstream);
        if let Some(named) = upstreams().find(|own| own.config.names_host(&name, url.port())) {
            return Some(named.clone());
        }
        let any = upstreams().find(|own| own.config.intercepts_all());
        any.filter(|_| !host::is_instance_local(&name)).cloned()
    }

    /// The CA that was given at the start, or else the one in `data_dir`, which is made when first needed.
    pub(super) fn authority(&self) -> Result<Arc<Authority>, StartError> {
        let mut slot = self.authority.lock();
        if let Some(authority) = &*slot {
            return Ok(authority.clone());
        }
        let authority = Authority::open(&self.data_dir)
            .map_err(|error| StartError::Tls(format!("the local CA in data_dir: {error}")))?;
        info!(
            file = "ca.pem in data_dir",
            "clients must trust the local CA"
        );
        Ok(slot.insert(Arc::new(authority)).clone())
    }

    /// How many saved writes nothing is delivering.
    pub async fn count_undelivered(&self) -> usize {
        let store = self.shared.store.clone();
        blocking::SPOOL
            .run(move || store.count_undelivered())
            .await
            .unwrap_or(0)
    }
}
