//! The connection that a request came on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

#[derive(Debug, thiserror::Error)]
#[error("the client left")]
pub struct Departed;

pub struct Client {
    pub stream: TcpStream,
    pub tls: bool,
    body_read: AtomicBool,
    /// Its share of the file descriptors.
    _permit: OwnedSemaphorePermit,
}

impl Client {
    pub fn new(stream: TcpStream, tls: bool, permit: OwnedSemaphorePermit) -> Self {
        Self {
            stream,
            tls,
            body_read: AtomicBool::new(true),
            _permit: permit,
        }
    }

    /// Resolves when the client hangs up. hyper cannot see that behind an unread upload or a pipelined request.
    pub async fn departed(&self) -> Departed {
        // Priority interest wakes on the peer's FIN or RST, and unlike read interest not on pending data.
        #[cfg(target_os = "linux")]
        if self
            .stream
            .ready(tokio::io::Interest::PRIORITY)
            .await
            .is_ok_and(|ready| ready.is_read_closed())
        {
            return Departed;
        }
        std::future::pending().await
    }

    /// While this is on, closing the connection resets it, even if abide is killed. It is for bytes that have no
    /// framing, where a plain close would say that they are complete.
    pub fn reset_on_close(&self, on: bool) {
        _ = SockRef::from(&self.stream).set_linger(on.then_some(Duration::ZERO));
    }

    /// Whether the latest request's body has been taken off the wire, so that what follows is the next head.
    pub fn is_body_read(&self) -> bool {
        self.body_read.load(Relaxed)
    }

    pub fn set_body_read(&self, read: bool) {
        self.body_read.store(read, Relaxed);
    }
}
