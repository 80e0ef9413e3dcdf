//! A connection and a listening socket, over TCP or a Unix socket.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll};

use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags};
use socket2::{SockRef, Socket};
use tokio::io::{Interest, ReadBuf, Ready};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

/// Its methods are those that tokio's two streams have in common.
pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

macro_rules! delegate {
    ($self:ident.$($call:tt)*) => {
        match $self {
            Self::Tcp(stream) => stream.$($call)*,
            Self::Unix(stream) => stream.$($call)*,
        }
    };
}

impl Stream {
    #[inline]
    pub fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_read_ready(cx))
    }

    #[inline]
    pub fn poll_write_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_write_ready(cx))
    }

    #[inline]
    pub fn try_io<T>(
        &self,
        interest: Interest,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        delegate!(self.try_io(interest, call))
    }

    /// Asks the system whatever the runtime believes.
    ///
    /// The socket calls are cheaper than `write` and `writev`. rustix makes them without the C library, whose
    /// bookkeeping for cancelled threads shows in a profile.
    #[inline]
    pub fn send(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::empty();
        Ok(match slices {
            [only] => net::send(self, only, flags)?,
            _ => net::sendmsg(self, slices, &mut SendAncillaryBuffer::default(), flags)?,
        })
    }

    /// Likewise, unless the buffer would first have to be zeroed.
    #[inline]
    pub fn receive(&self, buffer: &mut ReadBuf<'_>) -> io::Result<usize> {
        if buffer.initialized().len() < buffer.capacity() {
            return delegate!(self.try_read_buf(buffer));
        }
        let (count, _) = net::recv(self, buffer.initialize_unfilled(), RecvFlags::empty())?;
        buffer.advance(count);
        Ok(count)
    }

    pub fn shut_down_writing(&self) -> io::Result<()> {
        SockRef::from(self).shutdown(Shutdown::Write)
    }

    pub async fn ready(&self, interest: Interest) -> io::Result<Ready> {
        delegate!(self.ready(interest).await)
    }

    /// A Unix socket has none.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(stream) => stream.local_addr().ok(),
            Self::Unix(_) => None,
        }
    }

    /// Whether the peer came over loopback or through a socket file.
    pub fn has_local_peer(&self) -> bool {
        match self {
            Self::Tcp(stream) => {
                let peer = stream.peer_addr();
                peer.is_ok_and(|peer| peer.ip().to_canonical().is_loopback())
            }
            Self::Unix(_) => true,
        }
    }

    /// Leaves the runtime that it was made on.
    pub fn move_to_current_runtime(self) -> io::Result<Self> {
        Ok(match self {
            Self::Tcp(stream) => Self::Tcp(TcpStream::from_std(stream.into_std()?)?),
            Self::Unix(stream) => Self::Unix(UnixStream::from_std(stream.into_std()?)?),
        })
    }
}

impl AsFd for Stream {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        delegate!(self.as_fd())
    }
}

pub enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    /// Registers a listening socket with the current runtime.
    pub fn new(socket: Socket) -> io::Result<Self> {
        if socket.local_addr()?.is_unix() {
            return Ok(Self::Unix(UnixListener::from_std(socket.into())?));
        }
        Ok(Self::Tcp(TcpListener::from_std(socket.into())?))
    }

    /// A connection that is waiting already. It asks the kernel, since the runtime may not have heard of it yet.
    pub fn try_accept(&self) -> io::Result<Stream> {
        let listening = match self {
            Self::Tcp(listener) => SockRef::from(listener),
            Self::Unix(listener) => SockRef::from(listener),
        };
        let (socket, _) = listening.accept()?;
        socket.set_nonblocking(true)?;
        Ok(match self {
            Self::Tcp(_) => Stream::Tcp(TcpStream::from_std(socket.into())?),
            Self::Unix(_) => Stream::Unix(UnixStream::from_std(socket.into())?),
        })
    }

    /// Cancelling loses no connection.
    pub async fn accept(&self) -> io::Result<Stream> {
        Ok(match self {
            Self::Tcp(listener) => Stream::Tcp(listener.accept().await?.0),
            Self::Unix(listener) => Stream::Unix(listener.accept().await?.0),
        })
    }
}
