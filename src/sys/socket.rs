//! Socket options, and what the system can tell of a connection without reading from it.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::Interest;

use super::stream::Stream;

pub(super) const BACKLOG: i32 = 16_384;

/// Just under the most that the system sends as one segment. Each write of a round 64 KiB, or a multiple of it, would
/// end in a second segment of a few bytes, which costs nearly as much.
pub const SEGMENT: usize = 65_000;

/// The most of a body that is read at once. It is all that a peer who stops reading makes abide keep.
pub const LARGEST_READ: u64 = 2 * SEGMENT as u64;

/// How long a connection is silent before the system checks on its peer.
pub const KEEP_ALIVE: Duration = Duration::from_secs(60);

pub fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted connections inherit these two.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// While this is on, closing the connection resets it, even if abide is killed. A Unix socket has no reset.
pub fn reset_on_close(stream: &Stream, on: bool) {
    _ = SockRef::from(stream).set_linger(on.then_some(Duration::ZERO));
}

/// Asks the system itself whether the connection is open with nothing to read. The runtime learns
/// of a close only on its next turn.
pub fn is_quiet(stream: &Stream) -> bool {
    let peeked = SockRef::from(stream).peek(&mut [MaybeUninit::uninit()]);
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Resolves when the peer has closed or reset the connection, even behind bytes that are unread.
#[cfg(target_os = "linux")]
pub async fn peer_closed(stream: &Stream) {
    // Priority interest wakes on a FIN or an RST, and unlike read interest not on pending data.
    let ready = stream.ready(Interest::PRIORITY).await;
    if !ready.is_ok_and(|ready| ready.is_read_closed()) {
        std::future::pending().await
    }
}

/// Resolves when the peer has closed or reset the connection, even behind bytes that are unread.
#[cfg(not(target_os = "linux"))]
pub async fn peer_closed(stream: &Stream) {
    // Pending data keeps the stream ready, so this has to look again from time to time.
    while let Ok(ready) = stream.ready(Interest::READABLE).await
        && !ready.is_read_closed()
    {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
