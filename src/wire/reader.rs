//! Takes the body of an HTTP/1 message off its connection.
//!
//! A reader knows what is left of the body: a number of bytes, some chunks, all that comes before the close,
//! or nothing. While anything is left, the connection's `BodyState` is `Reading`. It becomes `Complete` when
//! the last byte has been taken, and `Abandoned` if the reader is dropped first.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use tokio::task::coop;

use super::connection::{BodyState, Connection};
use super::http1::chunked::{self, Piece};
use super::http1::framing::Framing;
use crate::body::BodyError;
use crate::sys::socket::LARGEST_READ;

/// A body that is still arriving. Dropping it before its end leaves the connection unusable.
pub struct BodyReader {
    connection: Connection,
    left: Left,
}

enum Left {
    Bytes(u64),
    Chunks(chunked::Decoder),
    UntilClose,
    Nothing,
}

impl BodyReader {
    /// Takes a head and its body off the connection, if the body is sized and has all arrived.
    pub(super) fn whole(
        connection: &Connection,
        head_length: usize,
        framing: Framing,
    ) -> Option<Bytes> {
        let Framing::Length(length) = framing else {
            return None;
        };
        let mut stream = connection.lock();
        if ((stream.unread.len() - head_length) as u64) < length {
            return None;
        }
        stream.unread.advance(head_length);
        if length == 0 {
            return Some(Bytes::new());
        }
        Some(stream.take_unread(length as usize))
    }

    /// For the message whose head is the first `head_length` unread bytes, if `whole` could not take it.
    pub(super) fn new(connection: &Connection, head_length: usize, framing: Framing) -> Self {
        let mut stream = connection.lock();
        stream.unread.advance(head_length);
        stream.set_body(BodyState::Reading);
        Self {
            connection: connection.clone(),
            left: match framing {
                Framing::Length(length) => Left::Bytes(length),
                Framing::Chunked(syntax) => Left::Chunks(chunked::Decoder::new(syntax)),
                Framing::UntilClose => Left::UntilClose,
            },
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        let mut stream = self.connection.lock();
        ready!(stream.poll_interim(cx))?;
        let frame = match &mut self.left {
            Left::Bytes(left) => {
                let data = ready!(stream.poll_take(cx, LARGEST_READ.min(*left) as usize))?;
                if data.is_empty() {
                    return Poll::Ready(Err(BodyError::Closed));
                }
                *left -= data.len() as u64;
                Some(Frame::data(data))
            }
            Left::Chunks(decoder) => loop {
                // One read can bring ten thousand chunks. Counting each against the task's turn lets
                // the other connections of this thread run in between.
                let turn = ready!(coop::poll_proceed(cx));
                let piece = decoder.decode(&mut stream.unread);
                let Some(piece) = piece.map_err(|_| BodyError::Malformed)? else {
                    drop(turn);
                    match ready!(stream.poll_fill(cx))? {
                        0 => return Poll::Ready(Err(BodyError::Closed)),
                        _ => continue,
                    }
                };
                turn.made_progress();
                break match piece {
                    Piece::Data(data) => Some(Frame::data(data)),
                    Piece::End(trailers) => trailers.map(Frame::trailers),
                };
            },
            Left::UntilClose => {
                if stream.unread.is_empty() {
                    ready!(stream.poll_fill(cx))?;
                }
                let data = stream.take_unread(usize::MAX);
                (!data.is_empty()).then(|| Frame::data(data))
            }
            Left::Nothing => None,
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
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let frame = ready!(self.poll_next(cx))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || matches!(self.left, Left::Bytes(0)) {
            self.left = Left::Nothing;
            self.connection.lock().set_body(BodyState::Complete);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.left, Left::Nothing)
    }

    fn size_hint(&self) -> SizeHint {
        match self.left {
            Left::Bytes(left) => SizeHint::with_exact(left),
            Left::Chunks(_) | Left::UntilClose => SizeHint::default(),
            Left::Nothing => SizeHint::with_exact(0),
        }
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        if !self.is_end_stream() {
            self.connection.lock().set_body(BodyState::Abandoned);
        }
    }
}

#[tokio::test]
async fn a_body_in_one_byte_chunks_lets_other_tasks_run() {
    use http_body_util::BodyExt;

    let connection = Connection::layered(tokio::io::empty());
    connection.lock().unread = b"1\r\nx\r\n".repeat(10_000)[..].into();
    let mut body = BodyReader::new(&connection, 0, Framing::Chunked(chunked::Syntax::Strict));
    let other = tokio::spawn(async {});
    for _ in 0..1_000 {
        body.frame().await.unwrap().unwrap();
    }
    assert!(other.is_finished());
}
