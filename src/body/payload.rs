//! A body on its way through abide. Part of it can be read ahead, and all of it is still passed on
//! byte for byte.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::time::{Instant, timeout_at};

use super::error::BodyError;
use super::idle::IdleLimit;
use super::prefix::Prefix;
use super::quota::Quota;
use super::spool::{Cursor, Spool};
use super::spooler::Spooler;
use crate::config::Inspect;
use crate::message::Fields;

/// The three parts follow one another.
#[derive(Default)]
pub struct Payload {
    /// What was read ahead. It is counted against the limits.
    spooled: VecDeque<Cursor>,
    /// One read's worth. An ordinary small body is all here.
    next: Bytes,
    rest: Rest,
}

#[derive(Default)]
enum Rest {
    Live(UnsyncBoxBody<Bytes, BodyError>),
    Trailers(Box<HeaderMap>),
    Broken(BodyError),
    #[default]
    Nothing,
}

impl Payload {
    /// A body that has all arrived.
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self {
            next: bytes.into(),
            ..Self::default()
        }
    }

    /// A body that is still arriving.
    pub fn live(body: impl Body<Data = Bytes, Error = BodyError> + Send + 'static) -> Self {
        if body.is_end_stream() {
            return Self::default();
        }
        Self {
            rest: Rest::Live(body.boxed_unsync()),
            ..Self::default()
        }
    }

    /// Returns the end of the frame that has just been taken.
    pub fn put_back(&mut self, data: Bytes) {
        if data.is_empty() {
            return;
        }
        match self.spooled.front() {
            Some(_) => self
                .spooled
                .push_front(Cursor::new(Arc::new(Spool::from_bytes(data)))),
            None => self.next = data,
        }
    }

    /// Fails the body if it is ever silent for this long.
    pub fn limit_silence(&mut self, limit: Duration) {
        self.rest = match std::mem::take(&mut self.rest) {
            Rest::Live(body) => Rest::Live(IdleLimit::new(body, limit).boxed_unsync()),
            other => other,
        };
    }

    /// Whether it has arrived to its proper end.
    pub fn is_complete(&self) -> bool {
        matches!(self.rest, Rest::Nothing | Rest::Trailers(_))
    }

    /// Whether more may still arrive.
    pub fn is_live(&self) -> bool {
        matches!(self.rest, Rest::Live(_))
    }

    /// Why it ended early, if it did so while being read ahead.
    pub fn failure(&self) -> Option<BodyError> {
        match self.rest {
            Rest::Broken(error) => Some(error),
            _ => None,
        }
    }

    /// Present if it was read ahead as far as these.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        match &self.rest {
            Rest::Trailers(trailers) => Some(trailers),
            _ => None,
        }
    }

    /// How many bytes have arrived and not been passed on.
    pub fn in_hand(&self) -> u64 {
        self.spooled.iter().map(Cursor::remaining).sum::<u64>() + self.next.len() as u64
    }

    /// The whole body, if it came in one piece with nothing after it.
    pub fn as_whole(&self) -> Option<&Bytes> {
        (self.spooled.is_empty() && matches!(self.rest, Rest::Nothing)).then_some(&self.next)
    }

    /// Up to `most` bytes from the start, as far as they are in memory, and whether they are the whole body.
    pub fn copy_start(&self, most: usize) -> (Vec<u8>, bool) {
        let spooled = self.spooled.iter().map(|cursor| cursor.spool().in_memory());
        let mut copy = Vec::new();
        for piece in spooled.chain([Some(&self.next)]).map_while(|piece| piece) {
            copy.extend(&piece[..piece.len().min(most - copy.len())]);
        }
        let is_whole = self.is_complete() && copy.len() as u64 == self.in_hand();
        (copy, is_whole)
    }

    /// Waits until `next` holds something, the body has ended, or it is `until`. Cancel safe.
    async fn fill_next(&mut self, until: Instant) {
        while self.next.is_empty() && self.is_live() {
            let arrival = std::future::poll_fn(|cx| self.poll_rest(cx));
            if timeout_at(until, arrival).await.is_err() {
                return;
            }
        }
    }

    /// Moves the next frame that arrives into `next`, or into `rest` if it ends the body.
    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Rest::Live(body) = &mut self.rest else {
            return Poll::Ready(());
        };
        match ready!(Pin::new(&mut *body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                self.next = data;
                if body.is_end_stream() {
                    self.rest = Rest::Nothing;
                }
            }
            Some(Ok(Err(frame))) => {
                self.rest = Rest::Trailers(Box::new(frame.into_trailers().unwrap_or_default()));
            }
            Some(Err(error)) => self.rest = Rest::Broken(error),
            None => self.rest = Rest::Nothing,
        }
        Poll::Ready(())
    }

    /// Waits for a first byte or for the end, but no later than `until`.
    pub async fn wait_for_start(&mut self, until: Instant) {
        if self.spooled.is_empty() {
            self.fill_next(until).await;
        }
    }

    /// Reads until more than `most` bytes are in hand, or it is `until`, or there is no room. The
    /// rest stays on the wire. Not cancel safe.
    pub async fn read_ahead(&mut self, quota: &Arc<Quota>, most: u64, until: Instant) {
        let earlier = self.in_hand() - self.next.len() as u64;
        let mut spooler = Spooler::new(
            quota,
            self.size_hint()
                .exact()
                .map(|all| all - earlier)
                .filter(|left| *left <= most),
        );
        loop {
            if earlier + spooler.len() <= most {
                spooler.pace(self.fill_next(until)).await;
            }
            if self.next.is_empty() || spooler.push(std::mem::take(&mut self.next)).await.is_err() {
                break;
            }
        }
        // If there is no room, the last chunk stays in memory.
        _ = spooler.flush().await;
        if spooler.len() > 0 {
            self.spooled.reserve_exact(1);
            self.spooled
                .push_back(Cursor::new(Arc::new(spooler.finish())));
        }
    }

    /// How many of the bytes in hand are in memory without being counted, for want of room.
    pub fn uncounted(&self) -> u64 {
        self.spooled
            .iter()
            .map(|cursor| cursor.spool().uncounted())
            .sum::<u64>()
            + self.next.len() as u64
    }

    /// What is in hand, for a search. `fields` are those of the body's message.
    pub fn prefix(&self, fields: &Fields, most: u64) -> Prefix {
        let spooled = self.spooled.iter().map(|cursor| cursor.spool().clone());
        let next = (!self.next.is_empty()).then(|| Arc::new(Spool::from_bytes(self.next.clone())));
        Prefix::new(
            spooled.chain(next).collect(),
            self.is_complete(),
            fields,
            most,
        )
    }

    /// Reads ahead for a search. An event stream gives `None`, since it is never held up.
    pub async fn inspect(
        &mut self,
        fields: &Fields,
        quota: &Arc<Quota>,
        inspect: Inspect,
    ) -> Option<Prefix> {
        if fields.is_event_stream() {
            return None;
        }
        self.read_ahead(quota, inspect.max, Instant::now() + inspect.wait)
            .await;
        Some(self.prefix(fields, inspect.max))
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        while let Some(cursor) = self.spooled.front_mut() {
            if cursor.remaining() > 0 {
                return cursor
                    .poll_chunk(cx)
                    .map(|chunk| Some(chunk.map(Frame::data)));
            }
            self.spooled.pop_front();
        }
        while self.next.is_empty() && self.is_live() {
            ready!(self.poll_rest(cx));
        }
        if !self.next.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.next)))));
        }
        if let Some(error) = self.failure() {
            return Poll::Ready(Some(Err(error)));
        }
        Poll::Ready(match std::mem::take(&mut self.rest) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
            _ => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.rest, Rest::Nothing) && self.in_hand() == 0
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Live(body) => body.size_hint().exact(),
            Rest::Nothing | Rest::Trailers(_) => Some(0),
            Rest::Broken(_) => None,
        };
        rest.map(|rest| SizeHint::with_exact(self.in_hand() + rest))
            .unwrap_or_default()
    }
}
