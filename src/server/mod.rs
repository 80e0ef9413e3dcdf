//! The running process: its listeners, its workers, and its life cycle.
//!
//! The caller's runtime carries the probes, the admin listener and reloads. Traffic has threads of its own, so
//! that however busy they are, abide can still say how it is.

mod admin;
mod authority;
mod connection;
mod dormant;
mod entrance;
mod forward;
mod listener;
mod reload;
mod scan;
mod sites;
mod status;
mod tls;
mod wire;
mod workers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::authority::Authority;
use self::entrance::Entrance;
pub use self::reload::Watcher;
pub use self::sites::Site;
pub use self::status::{SavedWrite, Status, saved_writes};
use self::workers::Workers;
use crate::config::Config;
use crate::proxy::Shared;
use crate::upstream::egress;

/// How long the last answers have to reach their clients, once the grace is over.
const LAST_WORDS: Duration = Duration::from_secs(1);
const HOUSEKEEPING: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{owner} cannot listen on {address}: {}", listener::explain(.error))]
    Listen {
        owner: String,
        address: SocketAddr,
        error: io::Error,
    },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
    #[error("cannot set up the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

pub struct Server {
    pub shared: Arc<Shared>,
    pub admin: Option<SocketAddr>,
    pub forward_proxy: Option<SocketAddr>,
    /// The latest host that the forward proxy passed through without intercepting it.
    pub last_tunnelled: Mutex<Option<String>>,
    /// As it was at the start: the keys that need a restart are still these.
    first_config: Arc<Config>,
    config: ArcSwap<Config>,
    /// A reload cannot close the admin listener, so one that drops it leaves it its last token.
    admin_token: Mutex<Option<String>>,
    sites: ArcSwap<Vec<Site>>,
    authority: Mutex<Option<Arc<Authority>>>,
    workers: Arc<Workers>,
    /// `/readyz` fails from here on.
    stopping: AtomicBool,
    /// No more connections, and no more requests on the open ones.
    closing: CancellationToken,
}

impl Server {
    /// Binds every listener, or none. Without an `authority`, the CA in `data_dir` is used if one is needed.
    pub fn start(
        config: Config,
        authority: Option<Arc<Authority>>,
    ) -> Result<Arc<Self>, StartError> {
        let config = Arc::new(config);
        let admin = config
            .admin
            .as_ref()
            .map(|admin| listener::bind("the admin listener", admin.listen))
            .transpose()?;
        let forward = config
            .forward_proxy
            .map(|listen| listener::bind("the forward proxy", listen))
            .transpose()?;
        let server = Arc::new(Self {
            shared: Shared::new(&config)?,
            admin: admin.as_ref().map(|bound| bound.address),
            forward_proxy: forward.as_ref().map(|bound| bound.address),
            last_tunnelled: Mutex::default(),
            first_config: config.clone(),
            config: ArcSwap::new(config.clone()),
            admin_token: Mutex::default(),
            sites: ArcSwap::default(),
            authority: Mutex::new(authority),
            workers: Workers::start(config.workers)?,
            stopping: AtomicBool::new(false),
            closing: CancellationToken::new(),
        });
        server
            .forward_proxy
            .inspect(|address| egress::never_through(*address));
        server.install(config)?;
        if let Some(bound) = forward {
            info!(address = %bound.address, "forward proxy listening");
            server.workers.accept(
                bound,
                Entrance::Forward(server.clone()),
                server.closing.clone(),
            );
        }
        if let Some(bound) = admin {
            info!(address = %bound.address, "admin listening");
            tokio::spawn(listener::accept_here(
                bound,
                Entrance::Admin(server.clone()),
            ));
        }
        tokio::spawn(server.clone().keep_house());
        Ok(server)
    }

    pub fn sites(&self) -> Arc<Vec<Site>> {
        self.sites.load_full()
    }

    fn authority(&self) -> Result<Arc<Authority>, StartError> {
        let mut slot = self.authority.lock();
        if let Some(authority) = &*slot {
            return Ok(authority.clone());
        }
        let data_dir = &self.first_config.data_dir;
        let authority = Authority::open(data_dir)
            .map_err(|error| StartError::Tls(format!("the local CA in data_dir: {error}")))?;
        info!(
            file = "ca.pem in data_dir",
            "clients must trust the local CA"
        );
        Ok(slot.insert(Arc::new(authority)).clone())
    }

    /// How many saved writes nothing is delivering.
    pub async fn count_undelivered(&self) -> usize {
        let saved = self.shared.saved.clone();
        let listings = spawn_blocking(move || saved.survey())
            .await
            .ok()
            .and_then(Result::ok);
        listings.map_or(0, |listings| {
            listings.iter().filter(|listing| !listing.in_flight).count()
        })
    }

    async fn keep_house(self: Arc<Self>) {
        if let count @ 1.. = self.count_undelivered().await {
            warn!(
                count,
                "there are saved writes that were never delivered; see `abide undelivered list`"
            );
        }
        loop {
            sleep(HOUSEKEEPING).await;
            self.sites()
                .iter()
                .for_each(|site| site.service.forget_unused_hosts());
            let saved = self.shared.saved.clone();
            _ = spawn_blocking(move || saved.store.tidy().and_then(|()| saved.survey())).await;
        }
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
    }

    /// Stops accepting, and waits for every connection and saved write to end.
    pub async fn drain(&self) {
        self.closing.cancel();
        self.shared.connections.close();
        self.shared.connections.wait().await;
        self.deliveries_done().await;
    }

    pub async fn deliveries_done(&self) {
        self.shared.deliveries.close();
        self.shared.deliveries.wait().await;
    }

    /// Ends every wait now.
    pub async fn expire(&self) {
        self.shared.expired.cancel();
        _ = timeout(LAST_WORDS, self.drain()).await;
    }
}
