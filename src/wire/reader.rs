//! Takes the body of an HTTP/1 message off its connection.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::Method;
use http_body::{Body, Frame, SizeHint};

use super::connection::{BodyState, Connection};
use super::hyper_reader::HyperReader;
use crate::body::BodyError;
use crate::sys::socket::SEGMENT;
use crate::wire::http1::chunked::{self, Piece};
use crate::wire::http1::framing::Framing;

/// The most that one read takes. It is all that a peer who stops reading makes abide keep.
const MAX_CHUNK: u64 = 2 * SEGMENT as u64;

static FROM_ENVIRONMENT: LazyLock<Decoder> =
    LazyLock::new(|| match std::env::var("ABIDE_HTTP1").as_deref() {
        Ok("hyper") => Decoder::Hyper,
        _ => Decoder::Own,
    });

/// Who reads the ordinary messages. hyper reads the rest in any case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decoder {
    Own,
    Hyper,
}

impl Decoder {
    /// `ABIDE_HTTP1=hyper` leaves every message to hyper, so that the two can be compared.
    pub fn chosen() -> Self {
        *FROM_ENVIRONMENT
    }

    /// The framing to read a message with.
    pub fn apply(self, framing: Framing) -> Framing {
        match self {
            Self::Own => framing,
            Self::Hyper => Framing::Unusual,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FramingError {
    #[error("its Content-Length or Transfer-Encoding is invalid")]
    Invalid,
    #[error("its Transfer-Encoding is not `chunked`")]
    UnknownCoding,
}

/// A body that is still arriving. Dropping it before its end leaves the connection unusable.
pub struct BodyReader {
    connection: Connection,
    state: State,
}

enum State {
    Length(u64),
    Chunked(chunked::Decoder),
    Hyper(Box<HyperReader>),
    Ended,
}

impl BodyReader {
    /// Takes a head and its body off the connection, if the body is sized and has all arrived.
    pub fn whole(connection: &Connection, head_length: usize, framing: Framing) -> Option<Bytes> {
        let Framing::Length(length) = framing else {
            return None;
        };
        let mut state = connection.lock();
        if ((state.unread.len() - head_length) as u64) < length {
            return None;
        }
        state.unread.advance(head_length);
        if length == 0 {
            return Some(Bytes::new());
        }
        Some(state.take_unread(length as usize))
    }

    /// For the message whose head is the first `head_length` unread bytes. It is a response if
    /// `request_method` is given.
    pub async fn open(
        connection: &Connection,
        head_length: usize,
        framing: Framing,
        request_method: Option<&Method>,
    ) -> Result<Self, FramingError> {
        let state = match framing {
            Framing::Length(length) => State::Length(length),
            Framing::Chunked => State::Chunked(chunked::Decoder::default()),
            Framing::Unusual => {
                let reader = match request_method {
                    Some(method) => Box::pin(HyperReader::response(connection, method)).await,
                    None => Box::pin(HyperReader::request(connection)).await,
                };
                State::Hyper(Box::new(reader.ok_or(FramingError::Invalid)?))
            }
        };
        if framing != Framing::Unusual {
            connection.lock().unread.advance(head_length);
        }
        connection.lock().set_body(BodyState::Reading);
        let mut reader = Self {
            connection: connection.clone(),
            state,
        };
        if reader.remaining() == Some(0) {
            reader.end();
        }
        Ok(reader)
    }

    /// How much of the body is left, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        match &self.state {
            State::Length(left) => Some(*left),
            State::Chunked(_) => None,
            State::Hyper(reader) => reader.remaining(),
            State::Ended => Some(0),
        }
    }

    fn end(&mut self) {
        match std::mem::replace(&mut self.state, State::Ended) {
            State::Ended => return,
            State::Hyper(reader) => reader.finish(&self.connection),
            State::Length(_) | State::Chunked(_) => {}
        }
        self.connection.lock().set_body(BodyState::Complete);
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        if self.is_end_stream() {
            return Poll::Ready(Ok(None));
        }
        let mut connection = self.connection.lock();
        ready!(connection.poll_interim(cx))?;
        let frame = match &mut self.state {
            State::Length(left) => {
                let data = ready!(connection.poll_take(cx, MAX_CHUNK.min(*left) as usize))?;
                if data.is_empty() {
                    return Poll::Ready(Err(BodyError::Closed));
                }
                *left -= data.len() as u64;
                Some(Frame::data(data))
            }
            State::Chunked(decoder) => loop {
                let piece = decoder.decode(&mut connection.unread);
                match piece.map_err(|_| BodyError::Malformed)? {
                    Some(Piece::Data(data)) => break Some(Frame::data(data)),
                    Some(Piece::End(trailers)) => break trailers.map(Frame::trailers),
                    None if ready!(connection.poll_fill(cx))? == 0 => {
                        return Poll::Ready(Err(BodyError::Closed));
                    }
                    None => {}
                }
            },
            State::Hyper(reader) => {
                // hyper takes the lock for itself.
                drop(connection);
                ready!(reader.poll_frame(cx)).transpose()?
            }
            State::Ended => None,
        };
        Poll::Ready(Ok(frame))
    }
}

impl Body for BodyReader {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(self.poll_next(cx))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.remaining() == Some(0) {
            self.end();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining()
            .map(SizeHint::with_exact)
            .unwrap_or_default()
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        if !self.is_end_stream() {
            self.connection.lock().set_body(BodyState::Abandoned);
        }
    }
}
