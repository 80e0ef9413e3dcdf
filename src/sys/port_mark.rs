//! Lets one abide tell that a TCP port on this machine is another's private listener.
//!
//! A connection that one run's proxy makes to another run's listener comes from their common user, whoever asked for
//! it. So each private listener also holds the UDP port of the same number. That mark needs no file, every process can
//! see it, and it ends with its holder.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, UdpSocket};

/// The mark lasts until this is dropped.
pub struct PortMark {
    _socket: UdpSocket,
}

pub fn mark(port: u16) -> io::Result<PortMark> {
    UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).map(|_socket| PortMark { _socket })
}

pub fn is_marked(port: u16) -> bool {
    mark(port).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}
