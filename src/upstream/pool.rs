//! Idle connections to one endpoint. Each worker has its own, so a request never crosses threads.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Version, header, response};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::task::AbortHandle;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::connect::{Connector, Stream};
use super::failure::{self, Failure};
use crate::body::{BoxError, Replay, Source};
use crate::config::Timeouts;

const MAX_IDLE: usize = 512;
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// A server may close an idle connection just as a request is written, and then nobody knows whether it ran.
/// Below the shortest common keep-alive (gunicorn's 2 s), it will not.
const IDLE_LIFE_FOR_WRITES: Duration = Duration::from_millis(1_800);
/// How long an upload may go on after the upstream has refused it.
const REFUSED_UPLOAD: Duration = Duration::from_millis(250);
const MAX_RESPONSE_HEAD: usize = 256 << 10;

/// The HTTP version that a request must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Any,
    Http1,
    Http2,
}

/// Shared with the task that drives it, to ask how many streams the peer allows. Beyond that task's and the
/// shelf's, each clone is a lease, and so an open stream.
type Streams = Arc<Mutex<http2::Connection<TokioIo<Stream>, Replay, TokioExecutor>>>;

pub enum Sender {
    Http1(Http1),
    Http2(http2::SendRequest<Replay>, Streams),
}

pub struct Http1 {
    pub sender: http1::SendRequest<Replay>,
    /// Present if the peer is a proxy that takes plain requests, with the credentials that it wants.
    pub proxy: Option<Option<HeaderValue>>,
    driver: Option<AbortHandle>,
}

/// Left to itself, the connection's task would stay blocked on a peer that has stopped reading, and keep the body.
impl Drop for Http1 {
    fn drop(&mut self) {
        self.driver.iter().for_each(AbortHandle::abort);
    }
}

#[derive(Default)]
struct Shelf {
    /// The last one in is the first one out, so that few connections stay warm and the rest expire.
    http1: Vec<(Box<Lease>, Instant)>,
    http2: Vec<(http2::SendRequest<Replay>, Streams, Instant)>,
}

pub struct Pool {
    pub connector: Connector,
    shelves: ThreadLocal<Arc<Mutex<Shelf>>>,
}

impl Pool {
    pub fn new(connector: Connector) -> Self {
        Self {
            connector,
            shelves: ThreadLocal::new(),
        }
    }

    fn shelf(&self) -> &Arc<Mutex<Shelf>> {
        self.shelves.get_or(|| {
            let shelf = Arc::default();
            tokio::spawn(sweep(Arc::downgrade(&shelf)));
            shelf
        })
    }

    pub fn reuse(&self, need: Need, idempotent: bool, now: Instant) -> Option<Box<Lease>> {
        let home = self.shelf();
        let mut shelf = home.lock();
        if need != Need::Http1 {
            // HTTP/2 says goodbye with GOAWAY, which tells which requests were not read.
            let open = shelf.http2.iter_mut().find(|(sender, streams, _)| {
                !sender.is_closed()
                    && Arc::strong_count(streams).saturating_sub(2)
                        < streams.lock().current_max_send_streams()
            });
            if let Some((sender, streams, used)) = open {
                *used = now;
                return Some(Lease::new(
                    Sender::Http2(sender.clone(), streams.clone()),
                    Some(home.clone()),
                ));
            }
        }
        let life = if idempotent {
            IDLE_LIFE
        } else {
            IDLE_LIFE_FOR_WRITES
        };
        while need != Need::Http2
            && let Some((mut lease, _)) = shelf.http1.pop_if(|(_, since)| now - *since < life)
        {
            if lease.http1().is_some_and(|sender| sender.is_ready()) {
                lease.home = Some(home.clone());
                return Some(lease);
            }
        }
        None
    }

    /// A new connection, which joins the pool afterwards only if `keep`.
    pub async fn open(
        &self,
        need: Need,
        limit: Duration,
        keep: bool,
    ) -> Result<Box<Lease>, Failure> {
        let link = self.connector.connect(need, limit).await?;
        let (io, home) = (
            TokioIo::new(link.stream),
            keep.then(|| self.shelf().clone()),
        );
        let failed = |error: hyper::Error| Failure::connecting(&error);
        if !link.http2 {
            let (sender, connection) = http1::Builder::new()
                .preserve_header_case(true)
                .title_case_headers(true)
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .max_headers(crate::config::MAX_HEADERS)
                .max_header_size(MAX_RESPONSE_HEAD)
                .handshake(io)
                .await
                .map_err(failed)?;
            let driver = Some(tokio::spawn(connection.with_upgrades()).abort_handle());
            return Ok(Lease::new(
                Sender::Http1(Http1 {
                    sender,
                    proxy: link.proxy,
                    driver,
                }),
                home,
            ));
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            // Until the peer has said how many it allows.
            .initial_max_send_streams(1)
            .max_header_list_size(MAX_RESPONSE_HEAD as u32)
            // One client that stops reading must not use up the window that all streams share.
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(1 << 30)
            .handshake(io)
            .await
            .map_err(failed)?;
        let streams = Streams::new(Mutex::new(connection));
        let driven = streams.clone();
        tokio::spawn(std::future::poll_fn(move |cx| {
            Pin::new(&mut *driven.lock()).poll(cx)
        }));
        if let Some(home) = &home {
            home.lock()
                .http2
                .push((sender.clone(), streams.clone(), Instant::now()));
        }
        Ok(Lease::new(Sender::Http2(sender, streams), home))
    }
}

async fn sweep(shelf: Weak<Mutex<Shelf>>) {
    loop {
        sleep(IDLE_LIFE / 6).await;
        let Some(shelf) = shelf.upgrade() else { return };
        let mut shelf = shelf.lock();
        shelf.http1.retain(|(_, since)| since.elapsed() < IDLE_LIFE);
        shelf
            .http2
            .retain(|(sender, _, used)| !sender.is_closed() && used.elapsed() < IDLE_LIFE);
    }
}

/// The use of a connection for one request. Dropping an HTTP/1 lease closes its connection.
pub struct Lease {
    pub sender: Sender,
    /// For the response timeout. It stays with the connection, since moving a timer costs less than setting one.
    pub timer: Pin<Box<Sleep>>,
    home: Option<Arc<Mutex<Shelf>>>,
}

impl Lease {
    fn new(sender: Sender, home: Option<Arc<Mutex<Shelf>>>) -> Box<Self> {
        Box::new(Self {
            sender,
            timer: Box::pin(sleep(Duration::ZERO)),
            home,
        })
    }

    fn http1(&mut self) -> Option<&mut http1::SendRequest<Replay>> {
        match &mut self.sender {
            Sender::Http1(connection) => Some(&mut connection.sender),
            Sender::Http2(..) => None,
        }
    }

    /// The response was read to its end. An upload that it overtook has `patience` to finish.
    fn give_back(mut self: Box<Self>, patience: Duration) {
        let (Some(home), Some(sender)) = (self.home.take(), self.http1()) else {
            return;
        };
        let shelve = move |lease| {
            let mut shelf = home.lock();
            if shelf.http1.len() < MAX_IDLE {
                shelf.http1.push((lease, Instant::now()));
            }
        };
        if sender.is_ready() {
            shelve(self);
        } else if !sender.is_closed() {
            tokio::spawn(async move {
                if let Some(sender) = self.http1()
                    && let Ok(Ok(())) = timeout(patience, sender.ready()).await
                {
                    shelve(self);
                }
            });
        }
    }

    /// The connection failed a request, so it gets no more.
    pub fn retire(&self) {
        if let (Sender::Http2(_, streams), Some(home)) = (&self.sender, &self.home) {
            home.lock()
                .http2
                .retain(|(_, other, _)| !Arc::ptr_eq(streams, other));
        }
    }
}

/// A response body that gives its connection back when it ends.
pub struct ResponseBody {
    source: Source,
    lease: Option<Box<Lease>>,
    /// Only the end of the connection marks the end of the body.
    unframed: bool,
    patience: Duration,
}

impl ResponseBody {
    pub(super) fn new(
        body: Incoming,
        mut lease: Box<Lease>,
        head: &response::Parts,
        timeouts: Timeouts,
    ) -> Self {
        if let (Sender::Http1(connection), StatusCode::SWITCHING_PROTOCOLS) =
            (&mut lease.sender, head.status)
        {
            // The task still has to hand the connection over to the tunnel.
            connection.driver = None;
        }
        let patience = if head.status.is_success() {
            timeouts.response
        } else {
            REFUSED_UPLOAD
        };
        let source = Source::new(body, timeouts.idle);
        let framed = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
            .iter()
            .any(|name| head.headers.contains_key(name));
        let mut body = Self {
            source,
            lease: Some(lease),
            patience,
            unframed: !framed && head.version < Version::HTTP_2,
        };
        body.give_back_if(body.source.is_end_stream());
        body
    }

    fn give_back_if(&mut self, ended: bool) {
        if let Some(lease) = self.lease.take_if(|_| ended) {
            lease.give_back(self.patience);
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        // hyper does not poll again after the last bytes of a sized body, nor after trailers.
        let ended = match &frame {
            Some(Ok(frame)) => frame.is_trailers() || self.source.size_hint().exact() == Some(0),
            // Many TLS servers close without saying so first, and their clients let them.
            Some(Err(error)) if self.unframed && failure::is_abrupt_close(&**error) => {
                return Poll::Ready(None);
            }
            Some(Err(_)) => false,
            None => true,
        };
        self.give_back_if(ended);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}
