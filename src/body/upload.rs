//! A request body, and a `Replay` of it for each attempt.

use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::error::BodyError;
use super::live::{LiveBody, LiveReader};
use super::payload::Payload;
use super::prefix::Prefix;
use super::quota::{Quota, Resource};
use super::recording::Recording;
use super::spool::{Cursor, Spool};
use super::spooler::{SpoolError, Spooler};
use crate::message::Fields;

/// A body below this size is on the wire at once, so its progress is not worth tracking.
const TRACKED_SIZE: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("the request body stalled for longer than limits.stall")]
    Stalled,
    #[error("the request body is malformed, or ended early")]
    Broken,
    #[error("cannot buffer the request body: {0}")]
    NoRoom(#[from] SpoolError),
}

impl From<BodyError> for UploadError {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Silent => Self::Stalled,
            _ => Self::Broken,
        }
    }
}

/// A spooled start, and for a streamed or oversized body a rest that is still arriving.
#[derive(Default)]
pub struct Upload {
    spool: Option<Arc<Spool>>,
    trailers: Option<Box<HeaderMap>>,
    live: Option<LiveBody>,
    /// Present if the live part is the whole body and stands in for a buffered one. It is filled when that has all
    /// arrived and someone wants to read it.
    arrived: Option<Box<OnceLock<Arc<Spool>>>>,
    /// When an attempt last took bytes. Only large and streamed bodies have it.
    last_moved: Option<Arc<Mutex<Instant>>>,
    replays: AtomicU32,
}

impl Upload {
    pub fn from_spool(spool: Spool) -> Self {
        Self::new(spool, None)
    }

    fn new(spool: Spool, live: Option<LiveBody>) -> Self {
        let is_tracked = live.is_some() || spool.len() >= TRACKED_SIZE;
        Self {
            spool: (spool.len() > 0).then(|| Arc::new(spool)),
            trailers: None,
            live,
            arrived: None,
            last_moved: is_tracked.then(|| Arc::new(Mutex::new(Instant::now()))),
            replays: AtomicU32::new(0),
        }
    }

    /// Keeps a body that came in one piece just as it is, if it may stay in memory.
    pub fn keep_whole(body: &Payload, quota: &Arc<Quota>) -> Option<Self> {
        let bytes = body.as_whole()?;
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let limits = quota.limits();
        let size = bytes.len() as u64;
        if size > limits.body_memory.min(limits.body) {
            return None;
        }
        let claim = quota.try_claim(Resource::Memory, size)?;
        Some(Self::from_spool(Spool::new(
            None,
            bytes.clone(),
            Some(claim),
        )))
    }

    /// Reads the whole body, unless it is larger than `limits.body`. Even then it reads the first
    /// `sample_size` bytes, for the matchers.
    pub async fn buffer(
        mut body: Payload,
        quota: &Arc<Quota>,
        sample_size: u64,
    ) -> Result<Self, UploadError> {
        let limits = quota.limits();
        let expected = body.size_hint().exact();
        body.limit_silence(limits.stall);
        let mut most = limits.body;
        if expected > Some(limits.body) {
            most = most.min(sample_size);
            if most == 0 {
                return Ok(Self::new(Spool::default(), Some(LiveBody::new(body, None))));
            }
        }
        let mut spooler = Spooler::new(quota, expected);
        let mut trailers = None;
        while let Some(frame) = spooler.pace(body.frame()).await {
            match frame?.into_data() {
                Ok(chunk) => spooler.push(chunk).await?,
                Err(frame) => trailers = frame.into_trailers().ok().map(Box::new),
            }
            if spooler.len() > most {
                return Ok(Self::new(spooler.finish(), Some(LiveBody::new(body, None))));
            }
        }
        spooler.flush().await?;
        let mut upload = Self::from_spool(spooler.finish());
        upload.trailers = trailers;
        Ok(upload)
    }

    /// Forwards the body as it arrives. It can be sent again while it fits `limits.body_memory`.
    pub fn stream(body: Payload, quota: &Arc<Quota>) -> Self {
        if body.is_end_stream() {
            return Self::default();
        }
        let live = LiveBody::new(body, Some(Recording::new(quota, false)));
        Self::new(Spool::default(), Some(live))
    }

    /// Forwards the body as it arrives, and keeps as much of it as `buffer` would.
    pub fn stream_and_keep(body: Payload, quota: &Arc<Quota>) -> Self {
        let may_fit = body.size_hint().lower() <= quota.limits().body;
        let live = LiveBody::new(body, Some(Recording::new(quota, may_fit)));
        let mut upload = Self::new(Spool::default(), Some(live));
        upload.arrived = Some(Box::default());
        upload
    }

    /// The live part, if it stands in for a buffered body.
    fn kept(&self) -> Option<&LiveBody> {
        self.live.as_ref().filter(|_| self.arrived.is_some())
    }

    /// When the latest bytes of a body from `stream_and_keep` came. Its deadline runs from there.
    pub fn last_received(&self) -> Option<Instant> {
        self.kept()?.last_received()
    }

    /// Whether all of the body has been read from the client, and kept.
    pub fn is_whole(&self) -> bool {
        let is_all_kept = |live: &LiveBody| live.has_arrived() && live.is_replayable();
        self.live.is_none() || self.kept().is_some_and(is_all_kept)
    }

    /// Whether the client has more of it to send.
    pub fn is_arriving(&self) -> bool {
        self.live.as_ref().is_some_and(|live| !live.has_arrived())
    }

    pub fn is_empty(&self) -> bool {
        self.spool.is_none() && self.trailers.is_none() && self.live.is_none()
    }

    pub fn spool(&self) -> Option<&Arc<Spool>> {
        match (&self.arrived, &self.live) {
            (Some(arrived), Some(live)) if self.is_whole() => {
                Some(arrived.get_or_init(|| Arc::new(live.recorded().unwrap_or_default())))
            }
            _ => self.spool.as_ref(),
        }
    }

    /// The start of the body, for the matchers that look at it.
    pub fn prefix(&self, fields: &Fields, most: u64) -> Prefix {
        let is_whole = self.is_whole();
        Prefix::new(self.start().into_iter().collect(), is_whole, fields, most)
    }

    /// As much of the body's start as is kept, whether or not the rest has come.
    pub fn start(&self) -> Option<Arc<Spool>> {
        let so_far = || Some(Arc::new(self.kept()?.recorded()?));
        self.spool().cloned().or_else(so_far)
    }

    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_deref()
    }

    /// When an attempt last took bytes from a large or streamed body.
    pub fn last_moved(&self) -> Option<Instant> {
        self.last_moved.as_ref().map(|moved| *moved.lock())
    }

    pub fn is_replayable(&self) -> bool {
        self.live.as_ref().is_none_or(LiveBody::is_replayable)
    }

    /// What went wrong on the client's side of a body that is still arriving.
    pub fn failure(&self) -> Option<UploadError> {
        Some(self.live.as_ref()?.failure()?.into())
    }

    /// Cuts the latest attempt off, so that it takes no more of a body that is still arriving.
    pub fn withdraw(&self) {
        if let Some(live) = &self.live {
            live.withdraw();
        }
    }

    /// How often it has been handed to a connection.
    pub fn replays(&self) -> u32 {
        self.replays.load(Relaxed)
    }

    /// In place of a replay, for a body that is small and in memory.
    pub fn replay_whole(&self) -> Option<&Bytes> {
        static EMPTY: Bytes = Bytes::new();
        let is_plain = self.last_moved.is_none() && self.trailers.is_none();
        let bytes = self
            .spool
            .as_ref()
            .map_or(Some(&EMPTY), |spool| spool.in_memory());
        let bytes = bytes.filter(|_| is_plain)?;
        self.replays.fetch_add(1, Relaxed);
        Some(bytes)
    }

    pub fn replay(&self) -> Replay {
        self.replays.fetch_add(1, Relaxed);
        Replay {
            cursor: self.spool.clone().map(Cursor::new),
            trailers: self.trailers.clone(),
            live: self.live.as_ref().map(LiveBody::reader),
            last_moved: self.last_moved.clone(),
        }
    }
}

/// There will be no further attempt, so a stream that goes on need not be recorded.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(live) = &self.live {
            live.stop_recording();
        }
    }
}

/// The body of one attempt.
pub struct Replay {
    cursor: Option<Cursor>,
    trailers: Option<Box<HeaderMap>>,
    live: Option<LiveReader>,
    last_moved: Option<Arc<Mutex<Instant>>>,
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        if let Some(live) = &this.live {
            live.begin();
        }
        let spooled = this.cursor.as_mut().filter(|cursor| cursor.remaining() > 0);
        let frame = match (spooled, &mut this.live) {
            (Some(cursor), _) => Some(ready!(cursor.poll_chunk(cx)).map(Frame::data)),
            (None, Some(live)) => ready!(live.poll_frame(cx)),
            (None, None) => this.trailers.take().map(|map| Ok(Frame::trailers(*map))),
        };
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            this.live = None;
        }
        if let Some(moved) = &this.last_moved {
            *moved.lock() = Instant::now();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    /// Unknown for a body with trailers, which only chunks can carry.
    fn size_hint(&self) -> SizeHint {
        match (&self.live, &self.trailers) {
            (None, None) => SizeHint::with_exact(self.cursor.as_ref().map_or(0, Cursor::remaining)),
            _ => SizeHint::default(),
        }
    }
}
