//! A TCP connection to an upstream that may answer before it has read the request.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// Holds a write error back until everything that the peer sent has been read.
///
/// A server that answers 413 and closes makes the rest of the upload fail. Reported at once, that error would
/// replace the answer, which is waiting in the receive buffer.
pub struct Socket {
    stream: TcpStream,
    write_error: Option<io::ErrorKind>,
    read_ended: bool,
    writer: Option<Waker>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            write_error: None,
            read_ended: false,
            writer: None,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        if buf.filled().len() == before {
            self.read_ended = true;
            self.writer.take().into_iter().for_each(Waker::wake);
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let kind = match self.write_error {
            Some(kind) => kind,
            None => match ready!(poll_send(&self.stream, cx, bufs)) {
                Ok(written) => return Poll::Ready(Ok(written)),
                Err(error) => *self.write_error.insert(error.kind()),
            },
        };
        if self.read_ended {
            return Poll::Ready(Err(kind.into()));
        }
        self.writer = Some(cx.waker().clone());
        Poll::Pending
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.write_error.is_some() {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Writes with the socket calls, which are cheaper than `writev`, and with the simplest one that will do.
pub fn poll_send(
    stream: &TcpStream,
    cx: &mut Context<'_>,
    bufs: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    const GATHER: usize = 2048;
    let socket = SockRef::from(stream);
    let send = || match bufs {
        [only] => socket.send(only),
        [head, body] if head.len() + body.len() <= GATHER => {
            let (mut both, end) = ([0; GATHER], head.len() + body.len());
            both[..head.len()].copy_from_slice(head);
            both[head.len()..end].copy_from_slice(body);
            socket.send(&both[..end])
        }
        _ => socket.send_vectored(bufs),
    };
    // There is nearly always room, so the runtime is asked only once there has proved to be none.
    let mut result = send();
    while result
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    {
        ready!(stream.poll_write_ready(cx))?;
        result = stream.try_io(Interest::WRITABLE, send);
    }
    Poll::Ready(result)
}
