//! An HTTP/2 connection, and finding out that it has died without a word.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use h2::client::{Builder, SendRequest};
use h2::{Ping, PingPong};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::message::MAX_RESPONSE_HEAD;
use crate::upstream::failure::{Failure, FailureKind};
use crate::upstream::tls_failure;
use crate::wire::Connection;

pub const WIDE_WINDOW: u32 = 1 << 20;
const NARROW_WINDOW: u32 = 64 << 10;

/// One client that stops reading must not use up the window that all streams share.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// A PING is sent once a request has gone unanswered for this long, if one is still waiting.
const PING_AFTER: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A gRPC server closes the connection after more pings than this between two of its responses.
const MAX_PINGS: u32 = 2;

/// How far the upstream may send ahead on each stream. A client that stops reading makes abide keep
/// that much, so a stream on a wide connection has to claim its window first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    Wide,
    Narrow,
}

/// The connection closes once this and all its streams have been dropped.
pub struct Http2 {
    pub(super) sender: SendRequest<Bytes>,
    pub(super) activity: Arc<Activity>,
    pub window: Window,
}

/// What the connection's task and its streams both know.
pub(super) struct Activity {
    pub state: Mutex<Usage>,
    /// Cancelled when a PING has gone unanswered.
    pub silent: CancellationToken,
    /// Woken when the connection has ended.
    watcher: AtomicWaker,
}

pub(super) struct Usage {
    pub streams: usize,
    /// Those of the streams that have no response yet.
    pub waiting: usize,
    pub last_used: Instant,
    /// It takes no more requests.
    pub retired: bool,
    /// When the first request was sent since the upstream was last heard from.
    pub unanswered_since: Option<Instant>,
    pub has_answered: bool,
    /// Sent since the last response.
    pub pings: u32,
}

impl Http2 {
    /// Returns once the upstream's settings have come, which say how many streams it allows.
    pub async fn handshake(connection: Connection, window: Window) -> Result<Arc<Self>, Failure> {
        let failed = |error: Option<h2::Error>| {
            let failure = match error {
                Some(error) if error.is_library() => Failure::malformed("it is not valid HTTP/2"),
                _ => Failure::new(
                    FailureKind::Connect,
                    "the connection closed during the handshake",
                ),
            };
            tls_failure::after_handshake(&connection, failure)
        };
        let handshake = Builder::new()
            .enable_push(false)
            .initial_max_send_streams(0)
            .max_header_list_size(MAX_RESPONSE_HEAD as u32)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_window_size(match window {
                Window::Wide => WIDE_WINDOW,
                Window::Narrow => NARROW_WINDOW,
            })
            .handshake(connection.clone());
        let (sender, driver) = handshake.await.map_err(|error| failed(Some(error)))?;
        let activity = Arc::new(Activity::new());
        let (settled, settings) = oneshot::channel();
        tokio::spawn(drive(driver, activity.clone(), settled));
        if let Err(error) = settings.await.unwrap_or(Err(None)) {
            // A refusal may be waiting to be read, behind the write that failed.
            _ = timeout(Duration::ZERO, connection.fill()).await;
            return Err(failed(error));
        }
        Ok(Arc::new(Self {
            sender,
            activity,
            window,
        }))
    }

    pub fn has_room(&self) -> bool {
        let allowed = self.sender.current_max_send_streams();
        let state = self.activity.state.lock();
        !state.retired && state.streams < allowed
    }

    /// Whether it may still be given requests. The caller is woken when it ends.
    pub fn poll_is_open(&self, cx: &mut Context<'_>) -> bool {
        self.activity.watcher.register(cx.waker());
        !self.activity.state.lock().retired
    }

    /// Whether it may still be given requests, if it has been idle for less than `life`.
    pub fn is_wanted(&self, now: Instant, life: Duration) -> bool {
        let state = self.activity.state.lock();
        !state.retired && (state.streams > 0 || now - state.last_used < life)
    }
}

impl Activity {
    fn new() -> Self {
        Self {
            state: Mutex::new(Usage {
                streams: 0,
                waiting: 0,
                last_used: Instant::now(),
                retired: false,
                unanswered_since: None,
                has_answered: false,
                pings: 0,
            }),
            silent: CancellationToken::new(),
            watcher: AtomicWaker::new(),
        }
    }

    /// Counts a PING, if one is due.
    fn take_ping(&self) -> bool {
        let mut state = self.state.lock();
        let is_overdue = state
            .unanswered_since
            .is_some_and(|since| since.elapsed() >= PING_AFTER);
        let is_in_doubt = is_overdue && state.waiting > 0;
        // With no PING left, nothing can tell a slow server from a dead one.
        state.retired |= is_in_doubt && state.pings == MAX_PINGS;
        let is_due = is_in_doubt && state.pings < MAX_PINGS;
        state.pings += u32::from(is_due);
        is_due
    }
}

/// Moves the connection's bytes until it ends. `settled` is told of the upstream's first settings.
async fn drive(
    mut driver: h2::client::Connection<Connection>,
    activity: Arc<Activity>,
    settled: oneshot::Sender<Result<(), Option<h2::Error>>>,
) {
    let mut watching = pin!(watch_for_silence(driver.ping_pong(), &activity));
    let mut settled = Some(settled);
    let result = poll_fn(|cx| {
        _ = watching.as_mut().poll(cx);
        let result = Pin::new(&mut driver).poll(cx);
        if let Some(settled) = settled.take_if(|_| driver.max_concurrent_send_streams() > 0) {
            _ = settled.send(Ok(()));
        }
        result
    })
    .await;
    activity.state.lock().retired = true;
    activity.watcher.wake();
    if let Some(settled) = settled {
        _ = settled.send(Err(result.err()));
    }
}

/// Never resolves.
async fn watch_for_silence(pings: Option<PingPong>, activity: &Activity) {
    if let Some(mut pings) = pings {
        loop {
            sleep(CHECK_EVERY).await;
            if !activity.take_ping() {
                continue;
            }
            if timeout(PING_TIMEOUT, pings.ping(Ping::opaque()))
                .await
                .is_err()
            {
                break;
            }
            activity.state.lock().unanswered_since = None;
        }
        activity.state.lock().retired = true;
        activity.silent.cancel();
    }
    std::future::pending().await
}
