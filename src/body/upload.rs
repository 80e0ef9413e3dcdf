//! A request body, and a `Replay` of it for each attempt.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tower_http::timeout::TimeoutError;

use super::spool::{Cursor, Spool, SpoolError, Spooler};
use super::{BoxError, Claim, Quota, Resource, Source, decode};
use crate::policy::matcher::Sample;

/// A body below this size is on the wire at once, so its progress is not worth tracking.
const TRACKED_SIZE: u64 = 256 << 10;
/// What it costs to remember a chunk, beyond its bytes.
const CHUNK_OVERHEAD: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("the request body stalled for longer than limits.stall")]
    Stalled,
    #[error("the request body is malformed, or ended early")]
    Broken,
    #[error("cannot buffer the request body: {0}")]
    NoRoom(#[from] SpoolError),
}

/// A spooled start, and for a streamed or oversized body a rest that is still arriving.
#[derive(Default)]
pub struct Upload {
    spool: Option<Arc<Spool>>,
    trailers: Option<Box<HeaderMap>>,
    live: Option<Arc<Mutex<Live>>>,
    moved: Option<Arc<Mutex<Instant>>>,
    replays: AtomicU32,
}

impl Upload {
    pub fn from_spool(spool: Spool) -> Self {
        let moved = (spool.len() >= TRACKED_SIZE).then(|| Arc::new(Mutex::new(Instant::now())));
        Self {
            spool: (spool.len() > 0).then(|| Arc::new(spool)),
            trailers: None,
            live: None,
            moved,
            replays: AtomicU32::new(0),
        }
    }

    /// Reads the whole body, unless it is larger than `limits.body`. Even then it reads a `sample` of that many bytes.
    pub async fn buffer(
        mut body: Incoming,
        quota: &Arc<Quota>,
        sample: u64,
    ) -> Result<Self, UploadError> {
        let (limits, expected) = (quota.limits(), body.size_hint().exact());
        let oversized = |spool, body| Self::live(spool, body, Some(limits.stall), None);
        let most = if expected > Some(limits.body) {
            sample.min(limits.body)
        } else {
            limits.body
        };
        if most == 0 && expected > Some(0) {
            return Ok(oversized(Spool::default(), body));
        }
        let (mut spooler, mut trailers) = (Spooler::new(quota, expected), None);
        while !body.is_end_stream()
            && let Some(frame) = timeout(limits.stall, body.frame())
                .await
                .map_err(|_| UploadError::Stalled)?
        {
            match frame.map_err(|_| UploadError::Broken)?.into_data() {
                Ok(chunk) => spooler.push(chunk).await?,
                Err(frame) => trailers = frame.into_trailers().ok().map(Box::new),
            }
            if spooler.len() > most {
                return Ok(oversized(spooler.finish(), body));
            }
        }
        spooler.flush().await?;
        let mut upload = Self::from_spool(spooler.finish());
        upload.trailers = trailers;
        Ok(upload)
    }

    /// Forwards the body as it arrives. It can be sent again for as long as it fits in `limits.body_memory`.
    pub fn stream(body: Incoming, quota: &Arc<Quota>) -> Self {
        Self::live(
            Spool::default(),
            body,
            None,
            Some(quota.claim(Resource::Memory)),
        )
    }

    fn live(
        spool: Spool,
        body: Incoming,
        stall: Option<Duration>,
        recording: Option<Claim>,
    ) -> Self {
        let source = Source::new(body, stall);
        let live = Live {
            source,
            recorded: Vec::new(),
            recording,
            end: None,
            lost: false,
            attempt: 0,
            waker: None,
        };
        let mut upload = Self::from_spool(spool);
        upload.live = Some(Arc::new(Mutex::new(live)));
        upload.moved = Some(Arc::new(Mutex::new(Instant::now())));
        upload
    }

    /// Whether all of the body has been read from the client.
    pub fn is_whole(&self) -> bool {
        self.live.is_none()
    }

    pub fn has_streamed_to_its_end(&self) -> bool {
        self.live
            .as_ref()
            .map(|live| live.lock())
            .is_some_and(|live| {
                live.source.is_end_stream() || matches!(live.end, Some(End::Clean(_)))
            })
    }

    pub fn is_empty(&self) -> bool {
        self.spool.is_none() && self.trailers.is_none() && self.live.is_none()
    }

    pub fn spool(&self) -> Option<&Arc<Spool>> {
        self.spool.as_ref()
    }

    /// The decoded start of the body, for the matchers that look at it.
    pub async fn sample(&self, headers: &HeaderMap, most: u64) -> io::Result<Sample> {
        let raw = match &self.spool {
            Some(spool) => spool.prefix(most.saturating_add(1)).await?,
            None => Bytes::new(),
        };
        Ok(decode(headers, raw, self.is_whole(), most))
    }

    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_deref()
    }

    /// When an attempt last took bytes from a large or streamed body.
    pub fn last_moved(&self) -> Option<Instant> {
        self.moved.as_ref().map(|moved| *moved.lock())
    }

    pub fn is_replayable(&self) -> bool {
        self.live.as_ref().is_none_or(|live| !live.lock().lost)
    }

    /// What went wrong on the client's side of a body that is still arriving.
    pub fn failure(&self) -> Option<UploadError> {
        match self.live.as_ref()?.lock().end {
            Some(End::Stalled) => Some(UploadError::Stalled),
            Some(End::Broken) => Some(UploadError::Broken),
            Some(End::Clean(_)) | None => None,
        }
    }

    /// Cuts the last attempt off, so that it takes no more of a body that is still arriving.
    pub fn withdraw(&self) {
        if let Some(live) = &self.live {
            let mut live = live.lock();
            live.attempt += 1;
            live.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// How often it has been handed to a connection.
    pub fn replays(&self) -> u32 {
        self.replays.load(Relaxed)
    }

    pub fn replay(&self) -> Replay {
        self.replays.fetch_add(1, Relaxed);
        self.withdraw();
        Replay {
            cursor: self.spool.clone().map(Cursor::new),
            trailers: self.trailers.clone(),
            live: self.live.as_ref().map(|live| Follower {
                live: live.clone(),
                attempt: live.lock().attempt,
                next: 0,
            }),
            moved: self.moved.clone(),
        }
    }
}

/// There will be no further attempt, so a stream that goes on need not be recorded.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(live) = &self.live {
            live.lock().recording = None;
        }
    }
}

struct Live {
    source: Source,
    recorded: Vec<Bytes>,
    recording: Option<Claim>,
    end: Option<End>,
    /// Whether an attempt has taken bytes that were not recorded.
    lost: bool,
    /// The one attempt that may read.
    attempt: u32,
    waker: Option<Waker>,
}

enum End {
    Clean(Option<HeaderMap>),
    Stalled,
    Broken,
}

impl Live {
    fn record(&mut self, chunk: &[u8]) {
        let cost = chunk.len() as u64 + CHUNK_OVERHEAD;
        let fits = |claim: &mut Claim| {
            claim.amount() + cost <= claim.quota().limits().body_memory && claim.grow(cost)
        };
        if self.recording.as_mut().is_some_and(fits) {
            self.recorded.push(Bytes::copy_from_slice(chunk));
        } else {
            (self.recorded, self.recording, self.lost) = (Vec::new(), None, true);
        }
    }
}

/// One attempt's place in a live body.
struct Follower {
    live: Arc<Mutex<Live>>,
    attempt: u32,
    next: usize,
}

impl Follower {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut live = self.live.lock();
        if live.attempt != self.attempt {
            return Poll::Ready(Some(Err("the attempt was abandoned".into())));
        }
        if let Some(chunk) = live.recorded.get(self.next) {
            self.next += 1;
            return Poll::Ready(Some(Ok(Frame::data(chunk.clone()))));
        }
        if live.end.is_none() {
            live.waker = Some(cx.waker().clone());
            live.end = Some(
                match ready!(Pin::new(&mut live.source).poll_frame(cx))
                    .map(|frame| frame.map(Frame::into_data))
                {
                    Some(Ok(Ok(chunk))) => {
                        live.record(&chunk);
                        self.next += 1;
                        return Poll::Ready(Some(Ok(Frame::data(chunk))));
                    }
                    Some(Ok(Err(frame))) => End::Clean(frame.into_trailers().ok()),
                    Some(Err(error)) if error.is::<TimeoutError>() => End::Stalled,
                    Some(Err(_)) => End::Broken,
                    None => End::Clean(None),
                },
            );
        }
        Poll::Ready(match &live.end {
            Some(End::Clean(trailers)) => trailers
                .clone()
                .map(|trailers| Ok(Frame::trailers(trailers))),
            _ => Some(Err(UploadError::Broken.into())),
        })
    }
}

/// The body of one attempt.
pub struct Replay {
    cursor: Option<Cursor>,
    trailers: Option<Box<HeaderMap>>,
    live: Option<Follower>,
    moved: Option<Arc<Mutex<Instant>>>,
}

impl Replay {
    /// hyper drops the framing of a body that is over before it begins. This gives it an end to write.
    pub fn keep_chunked(&mut self) {
        if self.is_end_stream() {
            self.trailers = Some(Box::default());
        }
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if let Some(follower) = &this.live {
            // An oversized body gets one send, even if the answer comes before its first byte.
            let mut live = follower.live.lock();
            live.lost |= live.recording.is_none();
        }
        let frame = match (
            this.cursor.as_mut().filter(|cursor| cursor.remaining() > 0),
            &mut this.live,
        ) {
            (Some(cursor), _) => Some(Ok(Frame::data(ready!(cursor.poll_chunk(cx))?))),
            (None, Some(follower)) => ready!(follower.poll(cx)),
            (None, None) => this
                .trailers
                .take()
                .map(|trailers| Ok(Frame::trailers(*trailers))),
        };
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            this.live = None;
        }
        if let Some(moved) = &this.moved {
            *moved.lock() = Instant::now();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.live, &self.trailers) {
            (None, None) => SizeHint::with_exact(self.cursor.as_ref().map_or(0, Cursor::remaining)),
            _ => SizeHint::default(),
        }
    }
}
