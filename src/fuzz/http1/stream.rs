//! A made-up peer, and just enough of a runtime to read from it.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use fastrand::Rng;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Far more than any input needs.
const MAX_POLLS: usize = 1 << 20;

pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    for _ in 0..MAX_POLLS {
        if let Poll::Ready(output) = future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            return output;
        }
    }
    panic!("the reader hangs");
}

/// Gives its bytes in pieces, with a wait before each, and then closes. It discards what is written.
pub struct Pieces {
    pub bytes: Bytes,
    /// Zero gives everything at once.
    longest: usize,
    rng: Rng,
    is_ready: bool,
    /// A response comes only after its request.
    pub awaits_write: bool,
}

impl Pieces {
    pub fn new(bytes: &[u8], split: u8) -> Self {
        Self {
            bytes: Bytes::copy_from_slice(bytes),
            longest: usize::from(split % 32),
            rng: Rng::with_seed(split.into()),
            is_ready: false,
            awaits_write: false,
        }
    }
}

impl AsyncRead for Pieces {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.is_ready = !self.is_ready;
        if !self.is_ready || self.awaits_write {
            return Poll::Pending;
        }
        let size = match self.longest {
            0 => usize::MAX,
            longest => self.rng.usize(1..=longest),
        };
        let size = size.min(self.bytes.len()).min(buffer.remaining());
        buffer.put_slice(&self.bytes[..size]);
        self.bytes.advance(size);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pieces {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.awaits_write = false;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
