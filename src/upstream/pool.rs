//! The connections to one endpoint. Each worker has its own, so a request never crosses threads. A client with a
//! `ClientPool` has a set of its own instead.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connector::{Connector, HttpVersion};
use super::dial::{self, Dialed};
use super::failure::Failure;
use super::http1::{Http1, IDLE_LIFE, IdleConnections};
use super::http2::{Http2, Stream, WIDE_WINDOW, Window};
use crate::body::{Claim, Quota, Resource};
use crate::sys::descriptors;

const SWEEP_EVERY: Duration = Duration::from_secs(2);

/// How often a request waits for another's new connection before it makes its own.
const MAX_SHARED_CONNECTS: usize = 3;

/// A connection on which one request may be sent.
pub enum Channel {
    Http1(Box<Http1>),
    Http2(Box<Stream>),
}

pub struct Pool {
    pub connector: Connector,
    local: ThreadLocal<Arc<Connections>>,
    /// Whether the last new connection that could have been HTTP/2 was HTTP/1, or failed.
    sharing_is_futile: AtomicBool,
}

/// The open connections of one worker, or of one client.
#[derive(Default)]
pub struct Connections {
    pub http1: Arc<IdleConnections>,
    http2: Mutex<Vec<Arc<Http2>>>,
    /// Cancelled when the connection that is being made, which may be HTTP/2, is there or has failed.
    connecting: Mutex<Option<CancellationToken>>,
}

impl Pool {
    pub fn new(connector: Connector) -> Self {
        Self {
            connector,
            local: ThreadLocal::new(),
            sharing_is_futile: AtomicBool::new(false),
        }
    }

    /// The current worker's connections.
    pub fn local(&self) -> &Connections {
        self.local.get_or(|| {
            let local = Arc::default();
            tokio::spawn(sweep(Arc::downgrade(&local)));
            local
        })
    }

    /// A new connection for `local`. Requests that come while an HTTP/2 one is being made share it.
    pub async fn connect(
        &self,
        local: &Connections,
        version: HttpVersion,
        limit: Duration,
        quota: &Arc<Quota>,
    ) -> Result<Channel, Failure> {
        // A connection that got a GOAWAY stays open while it is listed, and a server may take one at a time.
        (local.http2.lock()).retain(|own| own.is_wanted(Instant::now(), Duration::MAX));
        let connecting = async {
            let mut _turn = None;
            for _ in 0..MAX_SHARED_CONNECTS {
                if version == HttpVersion::Http1 || self.sharing_is_futile.load(Relaxed) {
                    break;
                }
                match local.take_turn() {
                    Ok(turn) => {
                        _turn = Some(turn);
                        break;
                    }
                    Err(other) => other.cancelled().await,
                }
                if let Some(stream) = local.reserve_stream(quota) {
                    return Ok(Channel::Http2(stream));
                }
            }
            let opened = self.open(version, limit, Some((local, quota))).await;
            if version != HttpVersion::Http1 {
                self.sharing_is_futile
                    .store(!matches!(opened, Ok(Channel::Http2(_))), Relaxed);
            }
            opened
        };
        dial::within(limit, connecting).await
    }

    /// A new connection. If it is HTTP/2 it joins `home`, so that other requests may use it too.
    pub async fn open(
        &self,
        version: HttpVersion,
        limit: Duration,
        home: Option<(&Connections, &Arc<Quota>)>,
    ) -> Result<Channel, Failure> {
        match self.connector.connect(version, limit).await? {
            (link, true) => open_http2(link, home).await,
            (link, false) => Ok(Channel::Http1(Http1::new(link))),
        }
    }
}

async fn open_http2(
    link: Dialed,
    home: Option<(&Connections, &Arc<Quota>)>,
) -> Result<Channel, Failure> {
    let claim = home.and_then(|(_, quota)| claim_window(quota));
    let window = if claim.is_some() {
        Window::Wide
    } else {
        Window::Narrow
    };
    let connection = Http2::handshake(link.connection, window).await?;
    if let Some((connections, _)) = home {
        connections.http2.lock().push(connection.clone());
    }
    Ok(Channel::Http2(Box::new(Stream::reserve(connection, claim))))
}

fn claim_window(quota: &Arc<Quota>) -> Option<Claim> {
    quota.try_claim(Resource::Window, WIDE_WINDOW.into())
}

impl Connections {
    /// Nothing sweeps these. They stay for as long as both the client and the upstream keep theirs.
    pub fn of_client() -> Self {
        Self {
            http1: Arc::new(IdleConnections::of_client()),
            ..Self::default()
        }
    }

    /// A connection that is open already.
    pub fn reuse(
        &self,
        version: HttpVersion,
        idempotent: bool,
        quota: &Arc<Quota>,
    ) -> Option<Channel> {
        if version != HttpVersion::Http1
            && let Some(stream) = self.reserve_stream(quota)
        {
            return Some(Channel::Http2(stream));
        }
        if version == HttpVersion::Http2 {
            return None;
        }
        self.http1
            .take(idempotent, Instant::now())
            .map(Channel::Http1)
    }

    /// Takes in a connection that nothing has been sent on.
    pub async fn adopt(&self, link: Dialed, is_http2: bool, quota: &Arc<Quota>) {
        if is_http2 {
            _ = open_http2(link, Some((self, quota))).await;
        } else {
            self.http1.put(Http1::new(link));
        }
    }

    /// Drops the connections that the upstream has closed, and resolves if those were the last.
    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut http2 = self.http2.lock();
        let had_http2 = !http2.is_empty();
        http2.retain(|connection| connection.poll_is_open(cx));
        if had_http2 && http2.is_empty() {
            return Poll::Ready(());
        }
        self.http1.poll_closed(cx)
    }

    fn reserve_stream(&self, quota: &Arc<Quota>) -> Option<Box<Stream>> {
        let connections = self.http2.lock();
        let with_room = |window| {
            let mut connections = connections.iter();
            connections.find(|connection| connection.window == window && connection.has_room())
        };
        let wide =
            with_room(Window::Wide).and_then(|wide| Some((wide, Some(claim_window(quota)?))));
        let (connection, claim) = wide.or_else(|| Some((with_room(Window::Narrow)?, None)))?;
        Some(Box::new(Stream::reserve(connection.clone(), claim)))
    }

    /// The turn to connect, which ends on drop, or else what to wait for.
    fn take_turn(&self) -> Result<DropGuard, CancellationToken> {
        let mut connecting = self.connecting.lock();
        match &*connecting {
            Some(other) if !other.is_cancelled() => Err(other.clone()),
            _ => Ok(connecting
                .insert(CancellationToken::new())
                .clone()
                .drop_guard()),
        }
    }
}

/// Closes the connections that have been idle for too long, and in a shortage all that are idle.
async fn sweep(local: Weak<Connections>) {
    loop {
        let is_shortage = timeout(SWEEP_EVERY, descriptors::shortage()).await.is_ok();
        let Some(local) = local.upgrade() else {
            return;
        };
        let now = Instant::now();
        let mut life = IDLE_LIFE;
        if is_shortage {
            local.http1.close_all();
            life = Duration::ZERO;
        }
        local.http1.close_expired(now);
        local
            .http2
            .lock()
            .retain(|connection| connection.is_wanted(now, life));
    }
}
