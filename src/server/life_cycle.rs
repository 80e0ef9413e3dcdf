//! Starting, housekeeping and shutting down.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::admin::Admin;
use super::error::StartError;
use super::forward::ForwardProxy;
use super::inbound::Registry;
use super::install::Installer;
use super::listener::{self, Bound, Listener};
use super::port_forward::PortForward;
use super::span_export::SpanExporter;
use super::state::{Loading, ServerState};
use super::workers::Workers;
use crate::config::{BaseUrl, Config, Listen, ListenAddress, Purpose};
use crate::proxy::Shared;
use crate::store::Authority;
use crate::sys::blocking;
use crate::sys::signals;
use crate::telemetry::Subscriber;
use crate::upstream::proxy_env;

/// How long the last answers have to reach their clients, once the grace is over.
const LAST_ANSWERS: Duration = Duration::from_secs(1);
const HOUSEKEEPING: Duration = Duration::from_secs(10);

/// A running abide. It dereferences to the `ServerState` that its listeners share.
pub struct Server {
    installer: Installer,
    /// As it was at the start. The keys that need a restart are still these.
    pub(super) first_config: Arc<Config>,
    config: ArcSwap<Config>,
    span_exporter: Arc<SpanExporter>,
    admin_closing: CancellationToken,
}

impl Deref for Server {
    type Target = ServerState;

    fn deref(&self) -> &ServerState {
        &self.installer.state
    }
}

impl Server {
    /// Binds every listener, or none. Without an `authority`, the CA in `data_dir` is used if one is needed.
    pub fn start(
        config: Config,
        authority: Option<Arc<Authority>>,
    ) -> Result<Arc<Self>, StartError> {
        Self::start_with(config, authority, Vec::new())
    }

    /// The `subscribers` are told of every upstream's events, beside the usual ones.
    pub fn start_with(
        config: Config,
        authority: Option<Arc<Authority>>,
        subscribers: Vec<Arc<dyn Subscriber>>,
    ) -> Result<Arc<Self>, StartError> {
        signals::survive_file_size_limit()?;
        let is_private = config.purpose == Purpose::Private;
        let admin = config
            .admin
            .as_ref()
            .map(|admin| listener::bind("the admin listener", &admin.listen, is_private))
            .transpose()?;
        let forward = config
            .forward_proxy
            .as_ref()
            .map(|listen| listener::bind("the forward proxy", listen, is_private))
            .transpose()?;
        let state = Arc::new(ServerState {
            shared: Shared::new(&config, subscribers)?,
            admin: admin.as_ref().map(|bound| bound.address.clone()),
            forward_proxy: forward.as_ref().and_then(|bound| bound.address.tcp()),
            scoped_authorities: Default::default(),
            admin_token: Mutex::default(),
            upstreams: ArcSwap::default(),
            authority: Mutex::new(authority),
            data_dir: config.data_dir.clone(),
            loading: Mutex::new(Loading {
                file: config.file.clone(),
                ..Loading::default()
            }),
            survey: Mutex::default(),
            stopping: AtomicBool::new(false),
        });
        if let Some(address) = state.forward_proxy {
            proxy_env::never_through(address);
        }
        let installer = Installer {
            state: state.clone(),
            workers: Workers::start(config.workers)?,
            connections: TaskTracker::new(),
            closing: CancellationToken::new(),
        };
        installer.install(&config)?;
        if let Some(bound) = forward {
            info!(address = %bound.address, "forward proxy listening");
            installer.listen(
                bound,
                Arc::new(ForwardProxy(state.clone())),
                installer.closing.clone(),
            );
        }
        let admin_closing = CancellationToken::new();
        if let Some(bound) = admin {
            start_admin(bound, &state, admin_closing.clone());
        }
        tokio::spawn(state.shared.errors.clone().keep_reading());
        let span_exporter = SpanExporter::start(state.shared.clone());
        tokio::spawn(keep_house(state));
        let config = Arc::new(config);
        Ok(Arc::new(Self {
            installer,
            first_config: config.clone(),
            config: ArcSwap::new(config),
            span_exporter,
            admin_closing,
        }))
    }

    pub(super) fn install(&self, config: Arc<Config>) -> Result<(), StartError> {
        self.installer.install(&config)?;
        self.config.store(config);
        Ok(())
    }

    /// Opens a port that stands for a host on loopback, if a preset in effect claims that host.
    pub fn forward_port(&self, url: &BaseUrl) -> Option<SocketAddr> {
        let upstream = self.intercepting(url)?;
        let presets = upstream.config.per_host.as_ref()?;
        presets.is_claimed(url).then_some(())?;
        // On the host's own address, its certificate stays valid for a client that is tunnelled.
        let ip: IpAddr = url.host().parse().unwrap_or(Ipv4Addr::LOCALHOST.into());
        let listen = Listen {
            address: ListenAddress::Tcp((ip, 0).into()),
            movable: false,
        };
        let bound = listener::bind("a forwarded port", &listen, true).ok()?;
        let address = bound.address.tcp();
        let handler = PortForward {
            proxy: ForwardProxy(self.installer.state.clone()),
            target: url.authority.as_str().parse().ok()?,
        };
        let closing = self.installer.closing.clone();
        self.installer.listen(bound, Arc::new(handler), closing);
        address
    }

    pub fn is_observing(&self) -> bool {
        self.config.load().observe
    }

    /// How many clients are connected to the listeners that carry traffic.
    pub fn connections(&self) -> usize {
        self.installer.connections.len()
    }

    /// Fails `/readyz`, keeps accepting for the delay, drains for the grace, and answers what is left.
    pub async fn shut_down(&self) {
        let shutdown = self.config.load().shutdown;
        self.stopping.store(true, Relaxed);
        sleep(shutdown.delay).await;
        if timeout(shutdown.grace, self.drain()).await.is_err() {
            warn!("the grace period is over; answering what is still waiting");
            self.expire().await;
        }
        self.flush_spans().await;
    }

    /// Frees the admin listener's address, while the others go on.
    pub fn close_admin(&self) {
        self.admin_closing.cancel();
    }

    /// Sends the last spans to the collector, or gives up on them soon.
    pub async fn flush_spans(&self) {
        self.span_exporter.flush().await;
    }

    /// Stops accepting, and waits for every connection and saved write to end.
    pub async fn drain(&self) {
        self.installer.closing.cancel();
        self.installer.workers.listeners_closed().await;
        self.installer.connections.close();
        self.installer.connections.wait().await;
        self.deliveries_done().await;
    }

    pub async fn deliveries_done(&self) {
        self.shared.detached.close();
        self.shared.detached.wait().await;
    }

    /// Ends every wait now.
    pub async fn expire(&self) {
        self.shared.grace_over.cancel();
        _ = timeout(LAST_ANSWERS, self.drain()).await;
    }
}

/// The admin listener runs on the caller's runtime, and answers to the very end.
fn start_admin(bound: Bound, state: &Arc<ServerState>, closing: CancellationToken) {
    info!(address = %bound.address, "admin listening");
    let listener = Listener {
        handler: Arc::new(Admin(state.clone())),
        registry: Registry::new(TaskTracker::new()),
        quota: state.shared.quota.clone(),
        closing,
        is_admin: true,
    };
    tokio::spawn(listener.run(bound, Listener::serve));
}

async fn keep_house(state: Arc<ServerState>) {
    if let count @ 1.. = state.count_undelivered().await {
        warn!(
            count,
            "there are saved writes that were never delivered; see `abide undelivered list`"
        );
    }
    loop {
        sleep(HOUSEKEEPING).await;
        for bound in state.upstreams().iter() {
            bound.upstream.destinations.rest_unused();
        }
        let store = state.shared.store.clone();
        _ = blocking::STORE.run(move || store.tidy()).await;
    }
}
