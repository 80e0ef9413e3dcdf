//! A response body: read ahead for rules or to be kept through a retry, then relayed byte for byte.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::spool::{Cursor, Spool, Spooler};
use super::{BoxError, Quota, decode};
use crate::config::Inspect;
use crate::policy::matcher::Sample;

/// What follows the part that has been read.
enum Rest<B> {
    Live(B),
    Trailers(Box<HeaderMap>),
    Broken(BoxError),
    Nothing,
}

pub struct Download<B> {
    read: Option<Box<Spooler>>,
    rest: Rest<B>,
}

impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Download<B> {
    pub fn new(body: B) -> Self {
        Self {
            read: None,
            rest: Rest::Live(body),
        }
    }

    /// Reads until more than `most` bytes are in hand, or `until`, or there is no room. The rest stays on the wire.
    pub async fn read_ahead(&mut self, quota: &Arc<Quota>, most: u64, until: Instant) {
        let read = self
            .read
            .get_or_insert_with(|| Box::new(Spooler::new(quota, None)));
        while let Rest::Live(body) = &mut self.rest
            && read.len() <= most
            && let Ok(frame) = timeout_at(until, body.frame()).await
        {
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(chunk))) => {
                    if read.push(chunk).await.is_err() {
                        return;
                    }
                }
                Some(Ok(Err(frame))) => {
                    self.rest = Rest::Trailers(Box::new(frame.into_trailers().unwrap_or_default()))
                }
                Some(Err(error)) => self.rest = Rest::Broken(error),
                None => self.rest = Rest::Nothing,
            }
        }
        // If there is no room, the last few bytes stay in memory.
        _ = read.flush().await;
    }

    /// The decoded start of the body, or `None` for an event stream, which is never held up.
    pub async fn inspect(
        &mut self,
        headers: &HeaderMap,
        quota: &Arc<Quota>,
        inspect: Inspect,
    ) -> Option<Sample> {
        if is_event_stream(headers) {
            return None;
        }
        self.read_ahead(quota, inspect.max, Instant::now() + inspect.wait)
            .await;
        let read = self.read.as_ref()?;
        let raw = read.prefix(inspect.max.saturating_add(1)).await.ok()?;
        let complete = matches!(self.rest, Rest::Nothing | Rest::Trailers(_))
            && raw.len() as u64 == read.len();
        Some(decode(headers, raw, complete, inspect.max))
    }

    /// Why the body ended early, if it did so while being read ahead.
    pub fn failure(&self) -> Option<&BoxError> {
        match &self.rest {
            Rest::Broken(error) => Some(error),
            _ => None,
        }
    }

    /// Present if the body was read ahead as far as these.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        match &self.rest {
            Rest::Trailers(trailers) => Some(trailers),
            _ => None,
        }
    }

    pub fn into_relay(self) -> Relay<B> {
        Relay {
            read: self.read.map(|read| Cursor::new(Arc::new(read.finish()))),
            rest: self.rest,
        }
    }
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().get(..17));
    media_type.is_some_and(|name| name.eq_ignore_ascii_case(b"text/event-stream"))
}

/// What the client receives: the part that was read ahead, and then the rest as it comes.
pub struct Relay<B> {
    read: Option<Cursor>,
    rest: Rest<B>,
}

impl<B> From<Bytes> for Relay<B> {
    fn from(bytes: Bytes) -> Self {
        Self {
            read: Some(Cursor::new(Arc::new(Spool::from_bytes(bytes)))),
            rest: Rest::Nothing,
        }
    }
}

impl<B> Relay<B> {
    fn unsent(&self) -> u64 {
        self.read.as_ref().map_or(0, Cursor::remaining)
    }
}

impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Body for Relay<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if let Some(cursor) = this.read.as_mut().filter(|cursor| cursor.remaining() > 0) {
            return Poll::Ready(Some(Ok(Frame::data(ready!(cursor.poll_chunk(cx))?))));
        }
        let mut flushed = this.read.take().is_none();
        if let Rest::Live(body) = &mut this.rest {
            match ready!(Pin::new(body).poll_frame(cx)) {
                Some(Err(error)) => (this.rest, flushed) = (Rest::Broken(error), false),
                frame => return Poll::Ready(frame),
            }
        }
        if !flushed && matches!(this.rest, Rest::Broken(_)) {
            // hyper discards what it has buffered when a body fails. Yielding once lets that go out first.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(match std::mem::replace(&mut this.rest, Rest::Nothing) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
            Rest::Broken(error) => Some(Err(error)),
            Rest::Live(_) | Rest::Nothing => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.unsent() == 0
            && match &self.rest {
                Rest::Live(body) => body.is_end_stream(),
                Rest::Nothing => true,
                Rest::Trailers(_) | Rest::Broken(_) => false,
            }
    }

    /// Unknown, so that the headers alone decide the framing, as they did for the upstream.
    fn size_hint(&self) -> SizeHint {
        SizeHint::default()
    }
}
