//! A loopback port that refuses connections, and that no other program can take.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpSocket;

/// A connected socket holds the port. With one that is only bound, macOS would ignore connections, not refuse them.
pub struct ClosedPort {
    pub address: SocketAddr,
    _holder: Socket,
    _peer: TcpListener,
}

impl ClosedPort {
    pub fn reserve() -> io::Result<Self> {
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let peer = TcpListener::bind(any_port)?;
        let holder = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        holder.bind(&any_port.into())?;
        // Only after binding, or the system could hand out a port that is already shared.
        holder.set_reuse_port(true)?;
        holder.connect(&peer.local_addr()?.into())?;
        Ok(Self {
            address: holder.local_addr()?.as_socket().unwrap_or(any_port),
            _holder: holder,
            _peer: peer,
        })
    }

    pub fn listen(&self) -> io::Result<tokio::net::TcpListener> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseport(true)?;
        socket.bind(self.address)?;
        socket.listen(128)
    }
}
