//! Reads an HTTP/1 message off a connection: its head, and then its body in the framing that the head gives.

use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::Method;

use super::connection::{Connection, State};
use super::reader::{BodyReader, Decoder, FramingError};
use crate::body::Payload;
use crate::message::{RequestHead, ResponseHead};
use crate::wire::http1::framing::{self, Framing};
use crate::wire::http1::parse::{self, ParseError};

/// Enough for a heartbeat every second for hours. An endless stream of them would never let a timeout fire.
const MAX_INTERIM_RESPONSES: u32 = 1 << 16;

#[derive(Debug)]
pub enum HeadError {
    Closed,
    Malformed(ParseError),
}

/// Waits for one head. It leaves the head's bytes unread, since hyper may have to see them.
#[derive(Default)]
pub struct HeadReader {
    parsed_up_to: usize,
    interim_responses: u32,
}

/// A head, and how many bytes it takes.
type Polled<H> = Poll<Result<(H, usize), HeadError>>;

impl HeadReader {
    /// Whether any of the head has come.
    pub fn has_begun(&self) -> bool {
        self.parsed_up_to > 0
    }

    #[inline]
    pub fn poll_request(
        &mut self,
        connection: &Connection,
        cx: &mut Context<'_>,
    ) -> Polled<RequestHead> {
        let mut state = connection.lock();
        loop {
            // Some clients send an empty line after a body (RFC 9112, 2.2).
            while let Some(rest) = state
                .unread
                .strip_prefix(b"\r\n")
                .or(state.unread.strip_prefix(b"\n"))
            {
                let blank = state.unread.len() - rest.len();
                state.unread.advance(blank);
                self.parsed_up_to = 0;
            }
            if parse::is_worth_parsing(&state.unread, self.parsed_up_to)
                && let Some(parsed) = parse::request(&state.unread).map_err(HeadError::Malformed)?
            {
                return Poll::Ready(Ok(parsed));
            }
            ready!(self.poll_more(&mut state, cx))?;
        }
    }

    /// Reads as far as the final head. Interim responses are dropped, since several SDKs take a 102 for success.
    #[inline]
    pub fn poll_response(
        &mut self,
        connection: &Connection,
        cx: &mut Context<'_>,
    ) -> Polled<ResponseHead> {
        let mut state = connection.lock();
        loop {
            if parse::is_worth_parsing(&state.unread, self.parsed_up_to)
                && let Some((head, length)) =
                    parse::response(&state.unread).map_err(HeadError::Malformed)?
            {
                if !matches!(head.status.as_u16(), 100 | 102..200) {
                    return Poll::Ready(Ok((head, length)));
                }
                self.interim_responses += 1;
                if self.interim_responses > MAX_INTERIM_RESPONSES {
                    return Poll::Ready(Err(HeadError::Malformed(ParseError::TooLarge)));
                }
                state.unread.advance(length);
                self.parsed_up_to = 0;
            } else {
                ready!(self.poll_more(&mut state, cx))?;
            }
        }
    }

    #[inline]
    fn poll_more(
        &mut self,
        state: &mut State,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), HeadError>> {
        self.parsed_up_to = state.unread.len();
        match ready!(state.poll_fill(cx)) {
            Ok(1..) => Poll::Ready(Ok(())),
            Ok(0) | Err(_) => Poll::Ready(Err(HeadError::Closed)),
        }
    }
}

/// Takes a request's head off the connection, and returns the body that follows it.
#[inline]
pub async fn request_body(
    connection: &Connection,
    head: &mut RequestHead,
    head_length: usize,
) -> Result<Payload, FramingError> {
    let framing = Decoder::chosen().apply(framing::of_request(head));
    if let Some(bytes) = BodyReader::whole(connection, head_length, framing) {
        return Ok(Payload::whole(bytes));
    }
    let reader = Box::pin(BodyReader::open(connection, head_length, framing, None)).await?;
    // hyper accepts a length that is repeated. The upstream is given only the one that the body is read by.
    if head.fields.contains("content-length")
        && head.fields.content_length().is_none()
        && let Some(length) = reader.remaining()
    {
        head.fields.set("content-length", length.to_string());
    }
    Ok(Payload::live(reader))
}

#[inline]
pub fn response_framing(head: &ResponseHead, method: &Method) -> Framing {
    Decoder::chosen().apply(framing::of_response(head, method))
}

/// Takes the head of a response to `method` off the connection, and returns the body that is still arriving.
pub async fn response_body(
    connection: &Connection,
    head: &mut ResponseHead,
    head_length: usize,
    method: &Method,
) -> Result<BodyReader, FramingError> {
    let framing = response_framing(head, method);
    let has_body = head.allows_body(method);
    let fields = &mut head.fields;
    let is_known = |coding: &[u8]| {
        coding.eq_ignore_ascii_case(b"chunked") || coding.eq_ignore_ascii_case(b"identity")
    };
    if has_body && !fields.get_all("transfer-encoding").all(is_known) {
        return Err(FramingError::UnknownCoding);
    }
    let reader = BodyReader::open(connection, head_length, framing, Some(method)).await?;
    // From here on, the only length in the head is the one that the body is read by.
    match reader.remaining() {
        _ if !has_body => {}
        Some(length) if fields.content_length().is_none() => {
            fields.set("content-length", length.to_string())
        }
        Some(_) => {}
        None => fields.remove("content-length"),
    }
    Ok(reader)
}
