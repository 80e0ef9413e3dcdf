//! A stream that several owners can read, write and watch.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use crate::sys::descriptors::Permit;
use crate::sys::stream::Stream;

/// The stream closes when its last clone is dropped.
#[derive(Clone)]
pub struct Socket(Arc<Counted>);

struct Counted {
    stream: Stream,
    _descriptor: Permit,
}

impl Socket {
    pub fn new(stream: Stream, descriptor: Permit) -> Self {
        Self(Arc::new(Counted {
            stream,
            _descriptor: descriptor,
        }))
    }

    /// Whether the runtime has heard of bytes or a close that have not been read.
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.stream().try_io(Interest::READABLE, || Ok(())).is_ok()
    }

    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let stream = self.stream();
        let before = buffer.filled().len();
        loop {
            ready!(stream.poll_read_ready(cx))?;
            // A read that leaves room has emptied the socket. Telling the runtime so, with
            // `WouldBlock`, saves the system call that would find it out.
            let result = stream.try_io(Interest::READABLE, || match stream.receive(buffer)? {
                1.. if buffer.remaining() > 0 => Err(ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            });
            match result {
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                Err(_) if buffer.filled().len() == before => {}
                _ => return Poll::Ready(Ok(())),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let stream = self.stream();
        let send = || stream.send(slices);
        // There is nearly always room, so the runtime is asked only once there has proved to be none.
        let mut result = send();
        while matches!(&result, Err(error) if error.kind() == ErrorKind::WouldBlock) {
            ready!(stream.poll_write_ready(cx))?;
            result = stream.try_io(Interest::WRITABLE, send);
        }
        Poll::Ready(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream().shut_down_writing())
    }
}
