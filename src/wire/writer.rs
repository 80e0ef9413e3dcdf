//! Writes an HTTP/1 message to a connection.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::connection::Connection;
use crate::body::BodyError;
use crate::message::Fields;
use crate::wire::http1::encode;

/// Data is copied in behind what is waiting to be written, up to this much. Copying more would cost
/// more than it saves.
const MAX_GATHERED: usize = 4 << 10;

thread_local! {
    static WRITE_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// How the head says that its body is framed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Length(u64),
    Chunked { trailers: bool },
    UntilClose,
}

#[derive(Debug)]
pub enum WriteError {
    /// The body broke off, or was not as long as its head said.
    Body,
    /// The peer has gone, or has stopped reading.
    Peer,
}

impl From<io::Error> for WriteError {
    fn from(_: io::Error) -> Self {
        Self::Peer
    }
}

/// What a peer has not yet taken of a message.
pub struct Unwritten {
    head: Vec<u8>,
    body: Bytes,
}

/// Lets the other tasks that are ready on this thread run first. Awaited before a write, it makes a busy worker prepare
/// many messages and then write them one after another. The processor's caches then hold one kind of work at a time,
/// and a peer is woken once for several messages, which saves 2% to 10% of the CPU, by machine. An idle worker goes
/// on at once.
pub fn join_batch() -> impl Future<Output = ()> {
    // tokio's `yield_now` would wait for a poll of the sockets, which is a system call.
    let mut has_yielded = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Writes a message that is all at hand, without waiting. Nearly always the socket has room for it.
#[inline]
pub fn write_at_once(
    connection: &Connection,
    encode_head: impl FnOnce(&mut Vec<u8>),
    body: &Bytes,
) -> Result<Option<Unwritten>, WriteError> {
    WRITE_BUFFER.with_borrow_mut(|out| {
        out.clear();
        encode_head(out);
        let mut rest = &body[..];
        if rest.len() <= MAX_GATHERED {
            out.extend_from_slice(std::mem::take(&mut rest));
        }
        let mut parts = [&out[..], rest];
        let sent = connection
            .lock()
            .poll_send(&mut Context::from_waker(Waker::noop()), &mut parts)?;
        Ok(sent.is_pending().then(|| Unwritten {
            head: parts[0].to_vec(),
            body: body.slice_ref(parts[1]),
        }))
    })
}

impl Unwritten {
    /// Fails if the peer takes longer than `max_stall` to accept it.
    pub async fn finish(
        mut self,
        connection: Connection,
        max_stall: Option<Duration>,
    ) -> Result<(), WriteError> {
        Ok(flush(&connection, &mut self.head, &self.body, max_stall).await?)
    }
}

/// Writes the encoded head in `out`, and then the body as it comes. Whatever is at hand goes out
/// before any wait. It fails if the peer takes longer than `max_stall` to accept a piece.
pub async fn write_message<B>(
    connection: &Connection,
    mut out: Vec<u8>,
    body: &mut B,
    mut encoding: Encoding,
    max_stall: Option<Duration>,
) -> Result<(), WriteError>
where
    B: Body<Data = Bytes, Error = BodyError> + Unpin,
{
    let mut trailers = None;
    let mut is_broken = false;
    while encoding != Encoding::Length(0) {
        let at_hand = poll_fn(|cx| Poll::Ready(Pin::new(&mut *body).poll_frame(cx))).await;
        let frame = match at_hand {
            Poll::Ready(frame) => frame,
            Poll::Pending => {
                flush(connection, &mut out, b"", max_stall).await?;
                body.frame().await
            }
        };
        let data = match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => data,
            Some(Ok(Err(frame))) => {
                trailers = frame.trailers_ref().map(Fields::from_trailers);
                break;
            }
            Some(Err(_)) => {
                is_broken = true;
                break;
            }
            None => break,
        };
        match &mut encoding {
            _ if data.is_empty() => continue,
            Encoding::Length(left) if *left < data.len() as u64 => break,
            Encoding::Length(left) => *left -= data.len() as u64,
            Encoding::Chunked { .. } => encode::chunk_start(data.len(), &mut out),
            Encoding::UntilClose => {}
        }
        let is_chunked = matches!(encoding, Encoding::Chunked { .. });
        if data.len() <= MAX_GATHERED && out.len() <= 4 * MAX_GATHERED {
            out.extend_from_slice(&data);
        } else {
            flush(connection, &mut out, &data, max_stall).await?;
        }
        if is_chunked {
            encode::chunk_end(&mut out);
        }
    }
    match encoding {
        _ if is_broken => {}
        Encoding::Length(1..) => is_broken = true,
        Encoding::Chunked { trailers: wanted } => {
            let trailers = trailers.filter(|_| wanted);
            encode::last_chunk(trailers.unwrap_or_default(), &mut out);
        }
        Encoding::Length(0) | Encoding::UntilClose => {}
    }
    flush(connection, &mut out, b"", max_stall).await?;
    if is_broken {
        Err(WriteError::Body)
    } else {
        Ok(())
    }
}

/// Writes `out` and then `data`, and leaves `out` empty.
async fn flush(
    connection: &Connection,
    out: &mut Vec<u8>,
    data: &[u8],
    max_stall: Option<Duration>,
) -> io::Result<()> {
    let mut parts = [&out[..], data];
    let at_once = poll_fn(|cx| Poll::Ready(connection.lock().poll_send(cx, &mut parts))).await;
    match at_once {
        Poll::Ready(result) => result?,
        Poll::Pending => {
            let rest = poll_fn(|cx| connection.lock().poll_send(cx, &mut parts));
            Box::pin(timeout(max_stall.unwrap_or(Duration::MAX), rest)).await??;
        }
    }
    *out = Vec::new();
    Ok(())
}
