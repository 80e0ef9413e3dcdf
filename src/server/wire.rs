//! A client's bytes on their way to hyper, and the little that abide needs to see of them for itself.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::either::Either;

use super::scan::{Scan, Sighting};
use crate::proxy::Client;
use crate::upstream::poll_send;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// Plain TCP, the common case, is not boxed.
pub type Stream = Either<Socket, Box<dyn Duplex>>;

/// Reads and writes a TCP stream that requests also watch for the client's departure.
pub struct Socket(pub Arc<Client>);

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let stream = &self.0.stream;
        loop {
            ready!(stream.poll_read_ready(cx))?;
            let before = buf.filled().len();
            // A read that does not fill the buffer has emptied the socket. Saying so saves the next system call.
            let result = stream.try_io(Interest::READABLE, || match stream.try_read_buf(buf)? {
                1.. if buf.remaining() > 0 => Err(ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            });
            match result {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && buf.filled().len() == before => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                _ => return Poll::Ready(Ok(())),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        poll_send(&self.0.stream, cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll_send(&self.0.stream, cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&self.0.stream).shutdown(Shutdown::Write))
    }
}

/// What the connection's task can see of its wire.
#[derive(Default)]
pub struct Tap {
    /// Present while the next bytes are known to be a request head.
    scan: Mutex<Option<Scan>>,
    moved: AtomicBool,
    read_blocked: AtomicBool,
    write_blocked: AtomicBool,
}

impl Tap {
    pub fn expect_head(&self) {
        *self.scan.lock() = Some(Scan::default());
    }

    pub fn head_arrived(&self) -> Sighting {
        self.scan
            .lock()
            .take()
            .map(|scan| scan.sighting())
            .unwrap_or_default()
    }

    /// Whether hyper is waiting for bytes, and so would see the connection close.
    pub fn is_watched(&self) -> bool {
        self.read_blocked.load(Relaxed)
    }

    /// Whether any bytes have moved since this was last asked.
    pub fn take_moved(&self) -> bool {
        self.moved.swap(false, Relaxed)
    }

    pub fn is_write_blocked(&self) -> bool {
        self.write_blocked.load(Relaxed)
    }
}

/// Times a request head from its first byte. hyper's own timer would cost every request a timer, and would
/// also close idle connections just as clients reuse them.
pub struct Wire {
    stream: Stream,
    /// The first bytes, which were read to tell the protocol.
    opening: Vec<u8>,
    pub tap: Arc<Tap>,
    stall: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Tls,
    Http1,
    Http2,
}

impl Wire {
    pub fn new(stream: Stream, stall: Duration) -> Self {
        Self {
            stream,
            opening: Vec::new(),
            tap: Arc::default(),
            stall,
            stalled: None,
        }
    }

    /// Reads just enough to tell what the client speaks.
    pub async fn sniff(&mut self) -> io::Result<Opening> {
        const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
        self.opening.reserve_exact(PREFACE.len());
        while self.opening.len() < PREFACE.len() && PREFACE.starts_with(&self.opening) {
            if self.stream.read_buf(&mut self.opening).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(match &self.opening[..] {
            [0x16, ..] => Opening::Tls,
            opening if opening.starts_with(PREFACE) => Opening::Http2,
            _ => Opening::Http1,
        })
    }

    fn wrote(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.tap.write_blocked.store(result.is_pending(), Relaxed);
        if result.is_ready() {
            self.tap.moved.store(true, Relaxed);
        }
        result
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buf.filled().len());
        let replayed = this.opening.len().min(buf.remaining());
        if replayed > 0 {
            buf.put_slice(&this.opening[..replayed]);
            this.opening = this.opening.split_off(replayed);
        }
        if buf.remaining() > 0
            && Pin::new(&mut this.stream).poll_read(cx, buf)?.is_pending()
            && replayed == 0
        {
            this.tap.read_blocked.store(true, Relaxed);
            if !this.tap.scan.lock().is_some_and(|scan| scan.is_mid_head()) {
                this.stalled = None;
                return Poll::Pending;
            }
            ready!(
                this.stalled
                    .get_or_insert_with(|| Box::pin(sleep(this.stall)))
                    .as_mut()
                    .poll(cx)
            );
            return Poll::Ready(Err(ErrorKind::TimedOut.into()));
        }
        this.tap.read_blocked.store(false, Relaxed);
        this.tap.moved.store(true, Relaxed);
        let mut scan = this.tap.scan.lock();
        if let Some(scan) = &mut *scan {
            scan.feed(&buf.filled()[before..]);
        }
        if scan.is_none_or(|scan| !scan.is_mid_head()) {
            this.stalled = None;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.wrote(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.wrote(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
