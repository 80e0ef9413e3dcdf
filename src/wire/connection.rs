//! A byte stream, and the bytes that have been read from it but not yet used.
//!
//! A connection owns no read buffer. It borrows its thread's while bytes are moving, so one that
//! waits costs almost nothing.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::either::Either;
use tokio_util::io::poll_read_buf;

use super::socket::Socket;
use super::tls_records::RecordCounter;
use crate::sys;

const READ_BUFFER_SIZE: usize = sys::socket::SEGMENT;
/// After a read of this size, the next one goes straight into memory of its own.
const LARGE_READ: usize = 8 << 10;

thread_local! {
    static READ_BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BUFFER_SIZE].into());
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// Clones share the stream, so that one task can read a body while another writes.
#[derive(Clone)]
pub struct Connection(Arc<Mutex<Stream>>);

/// What the clones of a `Connection` share.
pub struct Stream {
    /// Plain TCP, the common case, is not boxed.
    io: Either<Socket, Box<dyn Duplex>>,
    pub unread: BytesMut,
    /// How many bytes the latest read brought.
    last_read: usize,
    /// An interim response, to be written when the body that it asks for is first wanted.
    pub interim: &'static [u8],
    body: BodyState,
    body_watcher: Option<Waker>,
    /// h2 keeps only the text of an I/O error, so a failure of TLS is remembered here.
    pub tls_error: Option<Box<rustls::Error>>,
    /// Present if the bytes are TLS records, which a connection on top of this one decrypts.
    records: Option<RecordCounter>,
    /// How the first read that failed did so.
    read_error: Option<ErrorKind>,
}

/// How far the body of the latest incoming message has been read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyState {
    /// The next bytes are a new message.
    Complete,
    Reading,
    /// Its reader has gone, so the connection can carry no other message.
    Abandoned,
}

impl Connection {
    pub fn plain(socket: Socket) -> Self {
        Self::new(Either::Left(socket))
    }

    /// Over TLS, or inside a tunnel.
    pub fn layered(stream: impl Duplex + 'static) -> Self {
        Self::new(Either::Right(Box::new(stream)))
    }

    fn new(io: Either<Socket, Box<dyn Duplex>>) -> Self {
        Self(Arc::new(Mutex::new(Stream {
            io,
            unread: BytesMut::new(),
            last_read: 0,
            interim: b"",
            body: BodyState::Complete,
            body_watcher: None,
            tls_error: None,
            records: None,
            read_error: None,
        })))
    }

    /// For a connection on which a TLS handshake is about to begin. A close in the middle of a record is
    /// then an error, and not the end of the stream.
    pub fn for_tls(self) -> Self {
        self.lock().records = Some(RecordCounter::default());
        self
    }

    /// Makes closing a plain connection reset it. Over TLS it does nothing: there the peer
    /// learns of the failure by getting no closing alert.
    pub fn reset_on_close(&self) {
        if let Either::Left(socket) = &self.lock().io {
            sys::socket::reset_on_close(socket.stream(), true);
        }
    }

    /// No guard may be kept across an `await`.
    pub fn lock(&self) -> MutexGuard<'_, Stream> {
        self.0.lock()
    }

    /// Adds to the unread bytes, and returns how many came. Zero is the end of the stream.
    pub fn fill(&self) -> impl Future<Output = io::Result<usize>> {
        std::future::poll_fn(|cx| self.lock().poll_fill(cx))
    }
}

impl Stream {
    /// Adds to the unread bytes, and returns how many came. Zero is the end of the stream.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.free_spent_buffer();
        let count =
            if self.last_read >= LARGE_READ && self.unread.is_empty() && !self.is_known_silent() {
                ready!(self.poll_read_directly(cx))?
            } else {
                ready!(self.poll_read_through_buffer(cx))?
            };
        self.last_read = count;
        Poll::Ready(Ok(count))
    }

    /// A peer that has sent a large message tends to send another like it. Reading that into memory of
    /// its own saves a copy.
    fn poll_read_directly(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut bytes =
            BytesMut::with_capacity(READ_BUFFER_SIZE.min(self.last_read + self.last_read / 16));
        let result = ready!(poll_read_buf(Pin::new(&mut self.io), cx, &mut bytes));
        self.note_end(result.map(drop))?;
        let is_wasteful = bytes.len() < bytes.capacity() / 4 * 3;
        self.unread = if is_wasteful { bytes[..].into() } else { bytes };
        Poll::Ready(Ok(self.unread.len()))
    }

    fn poll_read_through_buffer(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        READ_BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            let result = ready!(Pin::new(&mut self.io).poll_read(cx, &mut buffer));
            self.note_end(result)?;
            if self.unread.is_empty() {
                self.unread = buffer.filled().into();
            } else {
                self.unread.extend_from_slice(buffer.filled());
            }
            Poll::Ready(Ok(buffer.filled().len()))
        })
    }

    /// Whether it is certain, without a system call, that nothing has arrived since the last read. The
    /// task that made that read is then still registered to be woken.
    #[inline]
    pub fn is_known_silent(&self) -> bool {
        match &self.io {
            Either::Left(socket) => !socket.is_readable(),
            Either::Right(_) => false,
        }
    }

    /// Up to `most` bytes. An empty result is the end of the stream.
    pub fn poll_take(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<io::Result<Bytes>> {
        if self.unread.is_empty() && most >= READ_BUFFER_SIZE {
            // A large body is read straight into memory of its own, which saves a copy.
            let mut chunk = Vec::with_capacity(most);
            let result = ready!(poll_read_buf(Pin::new(&mut self.io), cx, &mut chunk));
            self.note_end(result.map(drop))?;
            return Poll::Ready(Ok(chunk.into()));
        }
        if self.unread.is_empty() {
            ready!(self.poll_fill(cx))?;
        }
        Poll::Ready(Ok(self.take_unread(most)))
    }

    /// Up to `most` of the bytes that have already been read.
    pub fn take_unread(&mut self, most: usize) -> Bytes {
        if most >= self.unread.len() {
            return std::mem::take(&mut self.unread).freeze();
        }
        let taken = Bytes::copy_from_slice(&self.unread[..most]);
        self.unread.advance(most);
        taken
    }

    pub fn free_spent_buffer(&mut self) {
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
    }

    /// Takes TLS that ends without its closing alert as an ordinary end, since many peers do that.
    fn note_end(&mut self, result: io::Result<()>) -> io::Result<()> {
        let Err(error) = result else {
            return Ok(());
        };
        if let Some(tls_error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
            self.tls_error = Some(Box::new(rustls::Error::clone(tls_error)));
        }
        self.read_error.get_or_insert(error.kind());
        match error.kind() {
            ErrorKind::UnexpectedEof => Ok(()),
            _ => Err(error),
        }
    }

    /// Whether a read has failed, as after a reset or a close inside a TLS record, and not merely ended.
    pub fn was_reset(&self) -> bool {
        self.read_error.is_some() && !self.ended_without_alert()
    }

    /// Whether TLS has ended between two records, but without its closing alert.
    pub fn ended_without_alert(&self) -> bool {
        self.read_error == Some(ErrorKind::UnexpectedEof)
    }

    pub fn body(&self) -> BodyState {
        self.body
    }

    pub fn set_body(&mut self, state: BodyState) {
        self.body = state;
        if let Some(watcher) = self.body_watcher.take() {
            watcher.wake();
        }
    }

    /// Resolves once nobody is reading a body any more.
    pub fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<BodyState> {
        if self.body != BodyState::Reading {
            return Poll::Ready(self.body);
        }
        self.body_watcher = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Writes and flushes `parts`, and takes what has been written off their fronts.
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        parts: &mut [&[u8]; 2],
    ) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(&mut self.io);
        loop {
            let written = match *parts {
                [[], []] => return stream.poll_flush(cx),
                [only, []] | [[], only] => stream.as_mut().poll_write(cx, only),
                _ => stream
                    .as_mut()
                    .poll_write_vectored(cx, &parts.map(IoSlice::new)),
            };
            let mut written = ready!(written)?;
            if written == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            for part in parts.iter_mut() {
                let done = written.min(part.len());
                *part = &part[done..];
                written -= done;
            }
        }
    }

    /// Writes the interim response, if one is owed.
    pub fn poll_interim(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.interim.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let mut parts = [self.interim, b""];
        let result = self.poll_send(cx, &mut parts);
        self.interim = parts[0];
        result
    }
}

/// The unread bytes come first.
impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut stream = self.lock();
        let (before, has_room) = (buffer.filled().len(), buffer.remaining() > 0);
        if stream.unread.is_empty() {
            let result = ready!(Pin::new(&mut stream.io).poll_read(cx, buffer));
            stream.note_end(result)?;
        } else {
            let count = stream.unread.len().min(buffer.remaining());
            buffer.put_slice(&stream.unread[..count]);
            stream.unread.advance(count);
            stream.free_spent_buffer();
        }
        if let Some(records) = &mut stream.records {
            let new = &buffer.filled()[before..];
            records.advance(new);
            if new.is_empty() && has_room && records.is_inside_record() {
                return Poll::Ready(Err(ErrorKind::ConnectionAborted.into()));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.lock().io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.lock().io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.lock().io).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.lock().io).poll_shutdown(cx)
    }
}
