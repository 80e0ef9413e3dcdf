//! Ends an HTTP/2 connection whose client stops in the middle of a frame. hyper would wait for ever.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use crate::wire::Connection;

const PREFACE_LENGTH: usize = 24;
const FRAME_HEADER: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub struct StallLimit {
    connection: Connection,
    limit: Duration,
    frames: Frames,
    /// Runs from when the unfinished frame first kept the reader waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

/// Follows where frames begin and end (RFC 9113, 4.1).
struct Frames {
    header: [u8; FRAME_HEADER],
    header_read: usize,
    payload_left: usize,
    /// A client owes a first frame, its SETTINGS, after the preface.
    has_begun: bool,
}

impl Frames {
    /// Returns whether the bytes made progress: they finished a frame or a block of headers, or were data.
    fn follow(&mut self, mut bytes: &[u8]) -> bool {
        let mut has_progressed = false;
        while !bytes.is_empty() {
            let taken;
            if self.payload_left > 0 {
                taken = self.payload_left.min(bytes.len());
                self.payload_left -= taken;
                has_progressed |= self.header[3] == DATA;
            } else {
                taken = (FRAME_HEADER - self.header_read).min(bytes.len());
                self.header[self.header_read..][..taken].copy_from_slice(&bytes[..taken]);
                self.header_read += taken;
            }
            if self.header_read == FRAME_HEADER {
                self.has_begun = true;
                self.header_read = 0;
                self.payload_left =
                    u32::from_be_bytes([0, self.header[0], self.header[1], self.header[2]])
                        as usize;
            }
            bytes = &bytes[taken..];
            has_progressed |= self.is_at_rest();
        }
        has_progressed
    }

    fn is_at_rest(&self) -> bool {
        let awaits_continuation =
            matches!(self.header[3], HEADERS | CONTINUATION) && self.header[4] & END_HEADERS == 0;
        self.has_begun && self.header_read == 0 && self.payload_left == 0 && !awaits_continuation
    }
}

impl StallLimit {
    /// The connection must be at its preface.
    pub fn new(connection: Connection, limit: Duration) -> Self {
        let frames = Frames {
            header: [0; FRAME_HEADER],
            header_read: 0,
            payload_left: PREFACE_LENGTH,
            has_begun: false,
        };
        Self {
            connection,
            limit,
            frames,
            timer: None,
        }
    }
}

impl AsyncRead for StallLimit {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = buffer.filled().len();
        if Pin::new(&mut this.connection)
            .poll_read(cx, buffer)?
            .is_ready()
        {
            if this.frames.follow(&buffer.filled()[before..]) {
                this.timer = None;
            }
            return Poll::Ready(Ok(()));
        }
        if this.frames.is_at_rest() {
            return Poll::Pending;
        }
        ready!(
            this.timer
                .get_or_insert_with(|| Box::pin(sleep(this.limit)))
                .as_mut()
                .poll(cx)
        );
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for StallLimit {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(cx)
    }
}
