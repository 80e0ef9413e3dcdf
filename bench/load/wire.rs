//! Just enough HTTP/1.1: messages framed by Content-Length, with bodies cut from one repeating pattern.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

/// A prime, so that a dropped or doubled buffer shifts the pattern.
const PERIOD: usize = 251;
pub const CHUNK: usize = 256 * 1024;
static PATTERN: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..CHUNK + PERIOD).map(|at| (at % PERIOD) as u8).collect());

fn pattern(offset: usize, length: usize) -> &'static [u8] {
    &PATTERN[offset % PERIOD..][..length.min(CHUNK)]
}

/// One end of a connection. It never has more than one message under way in each direction.
pub struct Wire {
    socket: TcpStream,
    incoming: Incoming,
    unsent_head: Vec<u8>,
    sent: usize,
    to_send: usize,
}

#[derive(Default)]
struct Incoming {
    head: Vec<u8>,
    /// Known once the head is whole.
    length: Option<usize>,
    received: usize,
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        Self {
            socket,
            incoming: Incoming::default(),
            unsent_head: Vec::new(),
            sent: 0,
            to_send: 0,
        }
    }

    /// Begins to send `head`, and after it `length` bytes of the pattern.
    pub fn send(&mut self, head: &[u8], length: usize) -> io::Result<()> {
        self.unsent_head.extend_from_slice(head);
        (self.sent, self.to_send) = (0, length);
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while !self.unsent_head.is_empty() || self.sent < self.to_send {
            let body = pattern(self.sent, self.to_send - self.sent);
            let written = match self
                .socket
                .write_vectored(&[IoSlice::new(&self.unsent_head), IoSlice::new(body)])
            {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                result => result?,
            };
            let of_head = written.min(self.unsent_head.len());
            self.unsent_head.drain(..of_head);
            self.sent += written - of_head;
        }
        Ok(())
    }

    /// Reads what has arrived. Once a message is whole, returns its head and the length of its body.
    pub fn receive(&mut self, buffer: &mut [u8; CHUNK]) -> io::Result<Option<(&[u8], usize)>> {
        loop {
            let count = match self.socket.read(buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                result => result?,
            };
            self.incoming.absorb(&buffer[..count]);
            if self.incoming.length == Some(self.incoming.received) {
                return Ok(Some((&self.incoming.head, self.incoming.received)));
            }
        }
    }
}

impl Incoming {
    fn absorb(&mut self, mut bytes: &[u8]) {
        if self.length == Some(self.received) {
            self.head.clear();
            (self.length, self.received) = (None, 0);
        }
        while self.length.is_none() {
            let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
                return self.head.extend_from_slice(bytes);
            };
            self.head.extend_from_slice(&bytes[..=end]);
            bytes = &bytes[end + 1..];
            if self.head.ends_with(b"\r\n\r\n") {
                self.length = Some(content_length(&self.head));
            }
        }
        let fits = self.length >= Some(self.received + bytes.len());
        assert!(
            fits && bytes == pattern(self.received, bytes.len()),
            "wrong body after {}",
            self.head.escape_ascii()
        );
        self.received += bytes.len();
    }
}

/// Spells a head's field names as Node.js and Rust programs do.
pub fn lower_names(head: &mut [u8]) {
    for line in head.split_mut(|&byte| byte == b'\n').skip(1) {
        let colon = line.iter().position(|&byte| byte == b':');
        line[..colon.unwrap_or(0)].make_ascii_lowercase();
    }
}

fn content_length(head: &[u8]) -> usize {
    let value = head.split(|&byte| byte == b'\n').find_map(|line| {
        let (name, value) = line.split_at_checked("content-length:".len())?;
        name.eq_ignore_ascii_case(b"content-length:")
            .then_some(value)
    });
    value.map_or(0, |value| {
        crate::number(str::from_utf8(value.trim_ascii()).unwrap())
    })
}
