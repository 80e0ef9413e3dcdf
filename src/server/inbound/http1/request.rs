//! Reads an HTTP/1 request off a client's connection.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::StatusCode;
use tokio::time::sleep;

use crate::body::Payload;
use crate::http1::framing::{self, Framing};
use crate::http1::parse::{self, ParseError};
use crate::message::RequestHead;
use crate::net::{BodyReader, Connection, Decoder};
use crate::proxy::Problem;
use crate::server::inbound::client::Client;

/// Why there is no request.
pub enum Refusal {
    /// The client has closed or stalled, or the connection is no longer wanted.
    Gone,
    Invalid(Box<Problem>),
}

/// Waits for a head, and leaves its bytes unread. Returns how many they are.
///
/// A head is timed from its first byte, so that an idle connection is not closed just as it is reused.
pub async fn read_head(client: &Client) -> Result<(Box<RequestHead>, usize), Refusal> {
    let mut parsed_up_to = 0;
    let mut closing = pin!(client.registration.time_to_close());
    let mut stalled = None;
    poll_fn(|cx| {
        if let Poll::Ready(head) = poll_head(&client.connection, cx, &mut parsed_up_to) {
            return Poll::Ready(head);
        }
        if parsed_up_to == 0 {
            ready!(closing.as_mut().poll(cx));
        } else {
            ready!(
                stalled
                    .get_or_insert_with(|| Box::pin(sleep(client.stall)))
                    .as_mut()
                    .poll(cx)
            );
        }
        Poll::Ready(Err(Refusal::Gone))
    })
    .await
}

fn poll_head(
    connection: &Connection,
    cx: &mut Context<'_>,
    parsed_up_to: &mut usize,
) -> Poll<Result<(Box<RequestHead>, usize), Refusal>> {
    let mut state = connection.lock();
    loop {
        // Some clients send an empty line after a body (RFC 9112, 2.2).
        let blank = state
            .unread
            .iter()
            .take_while(|byte| b"\r\n".contains(byte))
            .count();
        state.unread.advance(blank);
        if parse::is_worth_parsing(&state.unread, *parsed_up_to)
            && let Some((head, length)) = parse::request(&state.unread)?
        {
            return Poll::Ready(Ok((Box::new(head), length)));
        }
        *parsed_up_to = state.unread.len();
        if !matches!(ready!(state.poll_fill(cx)), Ok(1..)) {
            return Poll::Ready(Err(Refusal::Gone));
        }
    }
}

/// Takes the head off the connection, and returns the body that follows it.
pub async fn read_body(
    connection: &Connection,
    head: &mut RequestHead,
    head_length: usize,
) -> Result<Payload, Refusal> {
    let framing = Decoder::chosen().apply(framing::of_request(head));
    if let Some(bytes) = BodyReader::whole(connection, head_length, framing) {
        return Ok(Payload::whole(bytes));
    }
    let reader = Box::pin(BodyReader::open(connection, head_length, framing, None)).await;
    let reader = reader.map_err(|error| invalid(StatusCode::BAD_REQUEST, error))?;
    // hyper accepts a length that is repeated. The upstream is given only the one that the body is read by.
    if framing == Framing::Unusual
        && head.fields.contains("content-length")
        && head.fields.content_length().is_none()
        && let Some(length) = reader.remaining()
    {
        head.fields.set("content-length", length.to_string());
    }
    Ok(Payload::live(reader))
}

fn invalid(status: StatusCode, why: impl std::fmt::Display) -> Refusal {
    Refusal::Invalid(Box::new(Problem::new(
        status,
        "http_request_error",
        format!("the request is malformed: {why}"),
    )))
}

impl From<ParseError> for Refusal {
    fn from(error: ParseError) -> Self {
        match error {
            ParseError::TooLarge => invalid(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, error),
            ParseError::Target | ParseError::Syntax(_) => invalid(StatusCode::BAD_REQUEST, error),
        }
    }
}
