//! The part of a request body that is still arriving while attempts are made.
//!
//! One attempt at a time reads it. Each first reads the recording of what earlier attempts took, and then goes on
//! with the client's own bytes. Once an attempt has taken bytes that were not recorded, the body is lost: no other
//! attempt can send it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::error::BodyError;
use super::payload::Payload;
use super::recording::Recording;
use super::spool::{Cursor, Spool};

#[derive(Clone)]
pub struct LiveBody(Arc<Mutex<Progress>>);

struct Progress {
    source: Payload,
    /// Absent if there never was one, or the body is lost.
    recording: Option<Recording>,
    is_lost: bool,
    /// When the latest bytes came from the client.
    last_received: Option<Instant>,
    /// The trailers, or why the client's body broke off.
    end: Option<Result<Option<HeaderMap>, BodyError>>,
    /// The one attempt that may read.
    attempt: u32,
    reader: Option<Waker>,
}

/// One attempt's place in a live body.
pub struct LiveReader {
    body: LiveBody,
    attempt: u32,
    /// In what earlier attempts took.
    earlier: Option<Cursor>,
}

impl LiveBody {
    /// Without a recording, the body can be sent only once.
    pub fn new(source: Payload, recording: Option<Recording>) -> Self {
        Self(Arc::new(Mutex::new(Progress {
            source,
            recording,
            is_lost: false,
            last_received: None,
            end: None,
            attempt: 0,
            reader: None,
        })))
    }

    pub fn is_replayable(&self) -> bool {
        !self.0.lock().is_lost
    }

    /// Whether the client has sent all of it.
    pub fn has_arrived(&self) -> bool {
        let progress = self.0.lock();
        progress.source.is_end_stream() || matches!(progress.end, Some(Ok(_)))
    }

    pub fn last_received(&self) -> Option<Instant> {
        self.0.lock().last_received
    }

    /// What attempts have taken so far, unless the body is lost.
    pub fn recorded(&self) -> Option<Spool> {
        self.0.lock().recording.as_ref().map(Recording::to_spool)
    }

    /// What went wrong on the client's side.
    pub fn failure(&self) -> Option<BodyError> {
        self.0.lock().end.as_ref()?.as_ref().err().copied()
    }

    pub fn stop_recording(&self) {
        self.0.lock().recording = None;
    }

    /// Cuts the latest attempt off, so that it takes no more.
    pub fn withdraw(&self) {
        let mut progress = self.0.lock();
        progress.attempt += 1;
        if let Some(reader) = progress.reader.take() {
            reader.wake();
        }
    }

    /// A reader from the start, in place of any earlier one.
    pub fn reader(&self) -> LiveReader {
        self.withdraw();
        let earlier = self.recorded().filter(|spool| spool.len() > 0);
        LiveReader {
            body: self.clone(),
            attempt: self.0.lock().attempt,
            earlier: earlier.map(|spool| Cursor::new(Arc::new(spool))),
        }
    }
}

impl Progress {
    fn poll_source(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(recording) = &mut self.recording {
            ready!(recording.poll_ready(cx));
        }
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        if let Some(chunk) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            self.last_received = Some(Instant::now());
            self.recording.take_if(|recording| !recording.add(chunk));
            self.is_lost |= self.recording.is_none();
        }
        Poll::Ready(frame)
    }
}

impl LiveReader {
    /// Notes that the attempt has begun to send. A body that is not recorded gets one send, even if
    /// the answer comes before its first live byte.
    pub fn begin(&self) {
        let mut progress = self.body.0.lock();
        progress.is_lost |= progress.recording.is_none();
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let mut progress = self.body.0.lock();
        if progress.attempt != self.attempt {
            return Poll::Ready(Some(Err(BodyError::Withdrawn)));
        }
        self.earlier.take_if(|cursor| cursor.remaining() == 0);
        if let Some(cursor) = &mut self.earlier {
            return cursor
                .poll_chunk(cx)
                .map(|chunk| Some(chunk.map(Frame::data)));
        }
        let end = match progress.end.clone() {
            Some(end) => end,
            None => {
                progress.reader = Some(cx.waker().clone());
                match ready!(progress.poll_source(cx)) {
                    Some(Ok(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                    Some(Ok(frame)) => Ok(frame.into_trailers().ok()),
                    Some(Err(error)) => Err(error),
                    None => Ok(None),
                }
            }
        };
        progress.end = Some(end.clone());
        Poll::Ready(
            end.map(|trailers| trailers.map(Frame::trailers))
                .transpose(),
        )
    }
}
