//! HTTP/2 frames by hand, for what a library would not send or would not show.

use std::io::{self, Read, Write};

use super::Conn;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;

pub const ACK: u8 = 1;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

/// `GET http://localhost/`, in HPACK.
pub const GET: &[u8] = b"\x82\x86\x84\x01\x09localhost";
/// `:status: 200`, in HPACK.
pub const OK: &[u8] = b"\x88";

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A request or a response that is only a head.
pub fn whole_head(stream: u32, block: &[u8]) -> Vec<u8> {
    frame(HEADERS, END_STREAM | END_HEADERS, stream, block)
}

impl Frame {
    /// What a live peer sends back for it, if anything.
    pub fn acknowledgement(&self) -> Vec<u8> {
        match (self.kind, self.flags) {
            (SETTINGS, 0) => frame(SETTINGS, ACK, 0, &[]),
            (PING, 0) => frame(PING, ACK, 0, &self.payload),
            _ => Vec::new(),
        }
    }
}

impl<S: Read + Write> Conn<S> {
    pub fn start_http2_client(&mut self) {
        self.send([PREFACE, &frame(SETTINGS, 0, 0, &[])].concat());
    }

    pub fn start_http2_server(&mut self) -> io::Result<()> {
        self.0.read_exact(&mut [0; PREFACE.len()])?;
        self.stream().write_all(&frame(SETTINGS, 0, 0, &[]))
    }

    pub fn read_frame(&mut self) -> io::Result<Frame> {
        let mut head = [0; 9];
        self.0.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.0.read_exact(&mut payload)?;
        Ok(Frame {
            kind: head[3],
            flags: head[4],
            stream: u32::from_be_bytes([head[5], head[6], head[7], head[8]]),
            payload,
        })
    }

    /// The next frame, after acknowledging it as a live peer does.
    pub fn next_frame(&mut self) -> io::Result<Frame> {
        let frame = self.read_frame()?;
        self.stream().write_all(&frame.acknowledgement())?;
        Ok(frame)
    }
}
