//! Reads an HTTP/1 message off a connection: its head, and then its body in the framing that the head gives.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{Method, StatusCode};

use super::connection::{Connection, Stream};
use super::http1::framing::{self, Framing, FramingError};
use super::http1::parse::{self, ParseError};
use super::reader::BodyReader;
use crate::body::Payload;
use crate::message::{RequestHead, ResponseHead};

/// Enough for a heartbeat every second for hours. An endless stream of them would never let a timeout fire.
const MAX_INTERIM_RESPONSES: u32 = 1 << 16;

#[derive(Debug)]
pub enum HeadError {
    Closed,
    Malformed(ParseError),
}

/// Waits for one head. It leaves the head's bytes unread until its framing too has proved valid.
#[derive(Default)]
pub struct HeadReader {
    parsed_up_to: usize,
    interim_responses: u32,
    has_continued: bool,
}

/// A head, and how many bytes it takes.
type Polled<H> = Poll<Result<(H, usize), HeadError>>;

impl HeadReader {
    /// Whether any of the head has come.
    pub fn has_begun(&self) -> bool {
        self.parsed_up_to > 0
    }

    /// Whether a 100 has come before the final response.
    pub fn has_continued(&self) -> bool {
        self.has_continued
    }

    #[inline]
    pub fn poll_request(
        &mut self,
        connection: &Connection,
        cx: &mut Context<'_>,
        max_length: usize,
    ) -> Polled<RequestHead> {
        let mut stream = connection.lock();
        loop {
            // Some clients send an empty line after a body (RFC 9112, 2.2).
            while let Some(rest) = stream
                .unread
                .strip_prefix(b"\r\n")
                .or(stream.unread.strip_prefix(b"\n"))
            {
                let blank = stream.unread.len() - rest.len();
                stream.unread.advance(blank);
                self.parsed_up_to = 0;
            }
            if parse::is_worth_parsing(&stream.unread, self.parsed_up_to)
                && let Some(parsed) =
                    parse::request(&stream.unread, max_length).map_err(HeadError::Malformed)?
            {
                return Poll::Ready(Ok(parsed));
            }
            ready!(self.poll_more(&mut stream, cx))?;
        }
    }

    /// Reads as far as the final head. Interim responses are dropped, since several SDKs take a 102 for success.
    #[inline]
    pub fn poll_response(
        &mut self,
        connection: &Connection,
        cx: &mut Context<'_>,
    ) -> Polled<ResponseHead> {
        let mut stream = connection.lock();
        loop {
            if parse::is_worth_parsing(&stream.unread, self.parsed_up_to)
                && let Some((head, length)) =
                    parse::response(&stream.unread).map_err(HeadError::Malformed)?
            {
                if !matches!(head.status.as_u16(), 100 | 102..200) {
                    return Poll::Ready(Ok((head, length)));
                }
                self.has_continued |= head.status == StatusCode::CONTINUE;
                self.interim_responses += 1;
                if self.interim_responses > MAX_INTERIM_RESPONSES {
                    return Poll::Ready(Err(HeadError::Malformed(ParseError::TooLarge)));
                }
                stream.unread.advance(length);
                self.parsed_up_to = 0;
            } else {
                ready!(self.poll_more(&mut stream, cx))?;
            }
        }
    }

    #[inline]
    fn poll_more(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), HeadError>> {
        self.parsed_up_to = stream.unread.len();
        match ready!(stream.poll_fill(cx)) {
            Ok(1..) => Poll::Ready(Ok(())),
            Ok(0) | Err(_) => Poll::Ready(Err(HeadError::Closed)),
        }
    }
}

/// The body that follows a head.
pub enum Incoming {
    Whole(Bytes),
    Arriving(BodyReader),
}

impl Incoming {
    #[inline]
    fn take(connection: &Connection, head_length: usize, framing: Framing) -> Self {
        match BodyReader::whole(connection, head_length, framing) {
            Some(bytes) => Self::Whole(bytes),
            None => Self::Arriving(BodyReader::new(connection, head_length, framing)),
        }
    }
}

impl From<Incoming> for Payload {
    #[inline]
    fn from(body: Incoming) -> Self {
        match body {
            Incoming::Whole(bytes) => Self::whole(bytes),
            Incoming::Arriving(reader) => Self::live(reader),
        }
    }
}

/// Takes a request's head off the connection, and returns the body that follows it.
#[inline]
pub fn take_request(
    connection: &Connection,
    head: &mut RequestHead,
    head_length: usize,
) -> Result<Payload, FramingError> {
    Ok(Incoming::take(connection, head_length, framing::of_request(head)?).into())
}

/// The same for a response to `method`. After an error, all of the response is still unread.
#[inline]
pub fn take_response(
    connection: &Connection,
    head: &mut ResponseHead,
    head_length: usize,
    method: &Method,
) -> Result<Incoming, FramingError> {
    let framing = framing::of_response(head, method)?;
    Ok(Incoming::take(connection, head_length, framing))
}
