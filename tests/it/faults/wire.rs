//! What both ends need to speak HTTP/1, with or without TLS.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::DerefMut;
use std::time::Duration;

use rustls::{ConnectionCommon, SideData, StreamOwned};
use socket2::SockRef;

pub const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

pub trait Stream: Read + Write + Send {
    fn socket(&self) -> &TcpStream;

    /// Tells the peer that a close which follows is meant.
    fn close_notify(&mut self) -> io::Result<()>;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }

    fn close_notify(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<C, S> Stream for StreamOwned<C, TcpStream>
where
    C: DerefMut<Target = ConnectionCommon<S>> + Send,
    S: SideData,
{
    fn socket(&self) -> &TcpStream {
        &self.sock
    }

    fn close_notify(&mut self) -> io::Result<()> {
        self.conn.send_close_notify();
        self.flush()
    }
}

pub fn reset_on_close(socket: &TcpStream) -> io::Result<()> {
    SockRef::from(socket).set_linger(Some(Duration::ZERO))
}

/// The body in chunks, without the empty one that ends it.
pub fn chunks(body: &[u8]) -> Vec<u8> {
    let framed =
        |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    body.chunks(5_000).map(framed).collect::<Vec<_>>().concat()
}
