//! One request and its response on an HTTP/1 connection, and the connections that are idle.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::StatusCode;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};

use super::dial::Dialed;
use super::failure::{Failure, FailureKind};
use super::response::{Breakdown, Response, Upgraded};
use super::tls_failure;
use super::upload_task::{self, GoAhead, UploadTask};
use crate::body::{BodyError, Payload, Upload};
use crate::config::{BaseUrl, FOREVER, Timeouts};
use crate::message::{Fields, RequestHead, ResponseHead};
use crate::sys;
use crate::wire::http1::{encode, framing};
use crate::wire::{self, BodyReader, Connection, Encoding, HeadError, HeadReader, Incoming};

const MAX_IDLE: usize = 512;
pub const IDLE_LIFE: Duration = Duration::from_secs(30);

/// A server may close an idle connection just as a request is written, and then nobody knows whether
/// it ran. Below the shortest common keep-alive (gunicorn's 2 s), it will not.
const IDLE_LIFE_FOR_WRITES: Duration = Duration::from_millis(1_800);

/// After this long unused, a write first asks the system whether its connection is still open.
const CHECK_AFTER: Duration = Duration::from_millis(10);

/// The share of a server's announced keep-alive that is used, since its clock started first.
const KEEP_ALIVE_SHARE: f64 = 0.75;

/// Dropping it closes the connection.
pub struct Http1 {
    link: Dialed,
    /// For the response timeout. It stays with the connection, since moving a timer costs less than
    /// setting one.
    timer: Pin<Box<Sleep>>,
    /// When it last joined the pool, or left it.
    since: Instant,
    /// How long the server lets it stay idle.
    life: Duration,
}

/// The last one in is the first one out, so that few connections stay warm and the rest expire.
#[derive(Default)]
pub struct IdleConnections {
    #[expect(
        clippy::vec_box,
        reason = "a connection moves between the pool and requests as a pointer"
    )]
    idle: Mutex<Vec<Box<Http1>>>,
    /// Whether they are one client's, who then decides how long they are kept.
    is_clients: bool,
    /// Kept for that client until the next attempt, since it may understand what abide does not.
    pub unreadable: Mutex<Option<Connection>>,
    /// Whether the latest attempt's TLS ended without the closing alert. Some clients take that for an error.
    pub ended_without_alert: AtomicBool,
}

impl IdleConnections {
    pub fn of_client() -> Self {
        Self {
            is_clients: true,
            ..Self::default()
        }
    }

    pub fn take(&self, idempotent: bool, now: Instant) -> Option<Box<Http1>> {
        let most = if self.is_clients {
            self.unreadable.lock().take();
            self.ended_without_alert.store(false, Relaxed);
            FOREVER
        } else if idempotent {
            IDLE_LIFE
        } else {
            IDLE_LIFE_FOR_WRITES
        };
        let mut idle = self.idle.lock();
        while let Some(mut connection) = idle.pop_if(|connection| now - connection.since < most) {
            let is_trusted = idempotent || now - connection.since < CHECK_AFTER;
            if connection.is_usable(now)
                && (is_trusted || sys::socket::is_quiet(connection.link.socket.stream()))
            {
                connection.since = now;
                return Some(connection);
            }
        }
        None
    }

    pub fn put(&self, mut connection: Box<Http1>) {
        connection.since = Instant::now();
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
    }

    pub fn close_expired(&self, now: Instant) {
        let is_fresh = |connection: &Http1| now - connection.since < IDLE_LIFE;
        self.idle
            .lock()
            .retain(|connection| is_fresh(connection) && connection.is_usable(now));
    }

    /// Drops the connections that the server has closed, and resolves if those were the last.
    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut idle = self.idle.lock();
        let had_any = !idle.is_empty();
        idle.retain(|connection| connection.link.connection.lock().poll_fill(cx).is_pending());
        if had_any && idle.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    fn note_end(&self, connection: &Connection) {
        if self.is_clients && connection.lock().ended_without_alert() {
            self.ended_without_alert.store(true, Relaxed);
        }
    }

    pub fn close_all(&self) {
        self.idle.lock().clear();
    }
}

impl Http1 {
    pub fn new(link: Dialed) -> Box<Self> {
        Box::new(Self {
            link,
            timer: Box::pin(sleep(Duration::ZERO)),
            since: Instant::now(),
            life: FOREVER,
        })
    }

    /// Whether it is young enough, and the server has neither closed it nor sent anything unasked.
    fn is_usable(&self, now: Instant) -> bool {
        let mut state = self.link.connection.lock();
        now - self.since < self.life
            && state.unread.is_empty()
            && (state.is_known_silent()
                || state
                    .poll_fill(&mut Context::from_waker(Waker::noop()))
                    .is_pending())
    }

    /// Sends the request, and waits for the head of its response. Once that has been read to its
    /// end, the connection joins `pool`.
    pub async fn send(
        mut self: Box<Self>,
        head: Box<RequestHead>,
        url: &BaseUrl,
        upload: &Upload,
        timeouts: &Timeouts,
        pool: Option<&Arc<IdleConnections>>,
        go_ahead: Option<&GoAhead>,
    ) -> Result<Box<Response>, Failure> {
        let method = head.method.clone();
        let wants_upgrade = head.fields.contains("upgrade");
        let may_persist = framing::keeps_alive(head.version, &head.fields);
        self.timer.as_mut().reset(self.since + timeouts.response);
        wire::join_batch().await;
        let mut task = self.write_request(*head, url, upload);
        let mut reader = HeadReader::default();
        let response = poll_fn(|cx| {
            match reader.poll_response(&self.link.connection, cx) {
                Poll::Ready(Ok((head, length))) => {
                    return Poll::Ready(Ok((Response::new(head, Payload::default()), length)));
                }
                Poll::Ready(Err(HeadError::Closed)) => return Poll::Ready(Err(Failure::closed())),
                Poll::Ready(Err(HeadError::Malformed(why))) => {
                    return Poll::Ready(Err(Failure::malformed(why)));
                }
                Poll::Pending => {}
            }
            if let Some(go_ahead) = go_ahead.filter(|_| reader.has_continued()) {
                go_ahead.give();
            }
            task.poll_failure(cx, self.timer.as_mut(), upload, timeouts.response)
                .map(Err)
        });
        let (mut response, head_length) = match response.await {
            Ok(response) => response,
            Err(failure) => return Err(self.fail(failure, pool)),
        };
        if response.head.status == StatusCode::SWITCHING_PROTOCOLS {
            if !wants_upgrade {
                return Err(self.fail(Failure::malformed("it switches protocols unasked"), pool));
            }
            self.link.connection.lock().unread.advance(head_length);
            response.upgraded = Some(Box::new(Upgraded {
                connection: self.link.connection,
                idle: timeouts.idle,
            }));
            return Ok(response);
        }
        let body = wire::take_response(
            &self.link.connection,
            &mut response.head,
            head_length,
            &method,
        );
        let body = body.map_err(|why| self.fail(Failure::malformed(why), pool))?;
        self.life = idle_life(&response.head);
        let lease = Lease {
            is_reusable: may_persist && !self.life.is_zero(),
            pool: pool.cloned(),
            connection: self,
            task,
            patience: upload_task::patience(response.head.status, timeouts),
        };
        response.body = match body {
            Incoming::Arriving(reader) if !reader.is_end_stream() => {
                let lease = Some(lease);
                Payload::live(ResponseBody { reader, lease })
            }
            whole => {
                lease.give_back();
                whole.into()
            }
        };
        Ok(response)
    }

    /// Adds how the connection ended. A client's own `pool` keeps what came in place of a response.
    fn fail(&self, failure: Failure, pool: Option<&Arc<IdleConnections>>) -> Failure {
        let connection = &self.link.connection;
        let failure = tls_failure::after_handshake(connection, failure);
        pool.inspect(|pool| pool.note_end(connection));
        let state = connection.lock();
        let breakdown = match (failure.kind, pool.filter(|pool| pool.is_clients)) {
            _ if state.was_reset() => Breakdown::Reset,
            (FailureKind::Closed | FailureKind::Malformed, Some(pool))
                if !state.unread.is_empty() =>
            {
                *pool.unreadable.lock() = Some(connection.clone());
                Breakdown::Unreadable
            }
            (FailureKind::Closed, _) => Breakdown::Close,
            _ => Breakdown::Reset,
        };
        failure.shown_as(breakdown)
    }

    /// Fits the head to HTTP/1 and to this connection, and starts to write it and its body.
    fn write_request(&self, mut head: RequestHead, url: &BaseUrl, upload: &Upload) -> UploadTask {
        let connection = &self.link.connection;
        let mut origin = String::new();
        if let Some(proxy) = self.link.forwarder {
            origin = format!("{}://{}", url.scheme, url.authority);
            if let Some(credentials) = proxy.authorization() {
                head.fields.set("proxy-authorization", credentials);
            }
        }
        if !head.fields.contains("transfer-encoding")
            && let Some(body) = upload.replay_whole()
        {
            state_length(&mut head.fields, body.len() as u64);
            return match wire::write_at_once(
                connection,
                |out| encode::request(&head, &origin, out),
                body,
            ) {
                Ok(Some(unwritten)) => {
                    UploadTask::start(unwritten.finish(connection.clone(), None))
                }
                result => UploadTask::ended(result.map(drop)),
            };
        }
        let mut body = upload.replay();
        let encoding = frame_request(&mut head.fields, body.size_hint().exact());
        let mut out = Vec::new();
        encode::request(&head, &origin, &mut out);
        let connection = connection.clone();
        UploadTask::start(async move {
            wire::write_message(&connection, out, &mut body, encoding, None).await
        })
    }
}

/// Makes the head agree with a body of this length. An empty body needs no field.
fn state_length(fields: &mut Fields, length: u64) {
    let is_stated = match fields.content_length() {
        Some(stated) => stated == length,
        None => length == 0 && !fields.contains("content-length"),
    };
    if !is_stated {
        fields.set("content-length", length.to_string());
    }
}

/// Keeps the framing that the client chose, unless the body needs chunks.
fn frame_request(fields: &mut Fields, length: Option<u64>) -> Encoding {
    const CHUNKED: Encoding = Encoding::Chunked { trailers: true };
    if fields.contains("transfer-encoding") {
        return CHUNKED;
    }
    match length.or(fields.content_length()) {
        Some(length) => {
            state_length(fields, length);
            Encoding::Length(length)
        }
        None => {
            fields.remove("content-length");
            fields.append("transfer-encoding", "chunked");
            CHUNKED
        }
    }
}

/// How long the connection may be idle after this response. Zero if it must not be used again.
fn idle_life(head: &ResponseHead) -> Duration {
    let fields = &head.fields;
    let is_misdirected = head.status == StatusCode::MISDIRECTED_REQUEST;
    if is_misdirected || !framing::keeps_alive(head.version, fields) {
        return Duration::ZERO;
    }
    if !fields.contains("keep-alive") {
        return FOREVER;
    }
    let announced = fields.items("keep-alive").find_map(|item| {
        let (name, seconds) = std::str::from_utf8(item).ok()?.split_once('=')?;
        let seconds: u32 = seconds.trim().trim_matches('"').parse().ok()?;
        name.trim()
            .eq_ignore_ascii_case("timeout")
            .then_some(seconds)
    });
    announced.map_or(FOREVER, |seconds| {
        Duration::from_secs_f64(f64::from(seconds) * KEEP_ALIVE_SHARE)
    })
}

/// A connection whose response is being read.
struct Lease {
    connection: Box<Http1>,
    task: UploadTask,
    patience: Duration,
    is_reusable: bool,
    pool: Option<Arc<IdleConnections>>,
}

impl Lease {
    /// The response has been read to its end.
    fn give_back(self) {
        self.connection.link.connection.lock().free_spent_buffer();
        match (&self.task, self.pool.filter(|_| self.is_reusable)) {
            (UploadTask::Sent, Some(pool)) => pool.put(self.connection),
            (UploadTask::Running(_), pool) => {
                tokio::spawn(async move {
                    if self.task.finish(self.patience).await
                        && let Some(pool) = pool
                    {
                        pool.put(self.connection);
                    }
                });
            }
            _ => {}
        }
    }
}

/// A body that gives its connection back when it ends.
struct ResponseBody {
    reader: BodyReader,
    lease: Option<Lease>,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = Pin::new(&mut self.reader).poll_frame(cx);
        if let (Poll::Ready(None | Some(Err(_))), Some(lease)) = (&frame, &self.lease)
            && let Some(pool) = &lease.pool
        {
            pool.note_end(&lease.connection.link.connection);
        }
        if self.reader.is_end_stream()
            && let Some(lease) = self.lease.take()
        {
            lease.give_back();
        }
        if frame.is_pending()
            && self
                .lease
                .as_mut()
                .is_some_and(|lease| lease.task.poll_is_broken(cx))
        {
            return Poll::Ready(Some(Err(BodyError::Withdrawn)));
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.reader.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.reader.size_hint()
    }
}
