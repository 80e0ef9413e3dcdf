//! The part of a request body that is still arriving while attempts are made.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use parking_lot::Mutex;

use super::error::BodyError;
use super::payload::Payload;
use super::quota::Claim;

/// What it costs to remember a chunk, beyond its bytes.
const CHUNK_OVERHEAD: u64 = 64;

/// One attempt at a time reads it. What has been read is recorded for the next, while that fits.
#[derive(Clone)]
pub struct LiveBody(Arc<Mutex<State>>);

struct State {
    source: Payload,
    recorded: Vec<Bytes>,
    /// Present while chunks are being recorded.
    recording: Option<Claim>,
    /// The trailers, or why the client's body broke off.
    end: Option<Result<Option<HeaderMap>, BodyError>>,
    /// Whether an attempt has taken bytes that were not recorded.
    lost: bool,
    /// The one attempt that may read.
    attempt: u32,
    reader: Option<Waker>,
}

/// One attempt's place in a live body.
pub struct LiveReader {
    body: LiveBody,
    attempt: u32,
    next_chunk: usize,
}

impl LiveBody {
    /// Without a claim to record into, the body can be sent only once.
    pub fn new(source: Payload, recording: Option<Claim>) -> Self {
        Self(Arc::new(Mutex::new(State {
            source,
            recorded: Vec::new(),
            recording,
            end: None,
            lost: false,
            attempt: 0,
            reader: None,
        })))
    }

    pub fn is_replayable(&self) -> bool {
        !self.0.lock().lost
    }

    /// What went wrong on the client's side.
    pub fn failure(&self) -> Option<BodyError> {
        self.0.lock().end.as_ref()?.as_ref().err().copied()
    }

    pub fn stop_recording(&self) {
        let mut state = self.0.lock();
        state.lost = true;
        state.recording.take_if(|claim| claim.amount() == 0);
    }

    /// Cuts the latest attempt off, so that it takes no more.
    pub fn withdraw(&self) {
        let mut state = self.0.lock();
        state.attempt += 1;
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
    }

    /// A reader from the start, in place of any earlier one.
    pub fn reader(&self) -> LiveReader {
        self.withdraw();
        LiveReader {
            body: self.clone(),
            attempt: self.0.lock().attempt,
            next_chunk: 0,
        }
    }
}

impl State {
    fn record(&mut self, chunk: &[u8]) {
        let cost = chunk.len() as u64 + CHUNK_OVERHEAD;
        let fits = |claim: &mut Claim| {
            claim.amount() + cost <= claim.quota().limits().body_memory && claim.grow(cost)
        };
        if !self.lost && self.recording.as_mut().is_some_and(fits) {
            // A copy, since the chunk may keep a whole read buffer alive.
            self.recorded.push(Bytes::copy_from_slice(chunk));
        } else {
            self.recorded = Vec::new();
            self.recording = None;
            self.lost = true;
        }
    }
}

impl LiveReader {
    /// Notes that the attempt has begun to send. A body that is not recorded gets one send, even if
    /// the answer comes before its first live byte.
    pub fn begin(&self) {
        let mut state = self.body.0.lock();
        state.lost |= state.recording.is_none();
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let mut state = self.body.0.lock();
        if state.attempt != self.attempt {
            return Poll::Ready(Some(Err(BodyError::Withdrawn)));
        }
        if let Some(chunk) = state.recorded.get(self.next_chunk) {
            self.next_chunk += 1;
            return Poll::Ready(Some(Ok(Frame::data(chunk.clone()))));
        }
        let end = match state.end.clone() {
            Some(end) => end,
            None => {
                state.reader = Some(cx.waker().clone());
                let frame = ready!(Pin::new(&mut state.source).poll_frame(cx));
                match frame.map(|frame| frame.map(Frame::into_data)) {
                    Some(Ok(Ok(chunk))) => {
                        state.record(&chunk);
                        self.next_chunk += 1;
                        return Poll::Ready(Some(Ok(Frame::data(chunk))));
                    }
                    Some(Ok(Err(frame))) => Ok(frame.into_trailers().ok()),
                    Some(Err(error)) => Err(error),
                    None => Ok(None),
                }
            }
        };
        state.end = Some(end.clone());
        Poll::Ready(
            end.map(|trailers| trailers.map(Frame::trailers))
                .transpose(),
        )
    }
}
