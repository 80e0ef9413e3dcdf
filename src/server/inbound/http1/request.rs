//! Waits for an HTTP/1 client's next request.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};

use http::StatusCode;
use tokio::time::sleep;

use crate::message::{MAX_REQUEST_HEAD, RequestHead};
use crate::proxy::Problem;
use crate::server::inbound::client::Client;
use crate::wire::http1::parse::ParseError;
use crate::wire::{FramingError, HeadError, HeadReader};

/// Under `run` the upstream is to judge a head's size. Few accept more than this, which is Go's limit.
const MAX_MIRRORED_HEAD: usize = 1 << 20;

/// Why there is no request.
pub enum Refusal {
    /// The client has closed or stalled, or the connection is no longer wanted.
    Gone,
    Invalid(Box<Problem>),
}

/// Waits for a head, and leaves its bytes unread. Returns how many they are.
///
/// A head is timed from its first byte, so that an idle connection is not closed just as it is reused.
pub async fn read_head(client: &Client) -> Result<(RequestHead, usize), Refusal> {
    let mut reader = HeadReader::default();
    let mut closing = pin!(client.registration.time_to_close());
    let mut stalled = None;
    let max_length = if client.mirrors {
        MAX_MIRRORED_HEAD
    } else {
        MAX_REQUEST_HEAD
    };
    poll_fn(|cx| {
        if let Poll::Ready(head) = reader.poll_request(&client.connection, cx, max_length) {
            return Poll::Ready(head.map_err(Refusal::from));
        }
        if reader.has_begun() {
            ready!(
                stalled
                    .get_or_insert_with(|| Box::pin(sleep(client.stall)))
                    .as_mut()
                    .poll(cx)
            );
        } else {
            ready!(closing.as_mut().poll(cx));
        }
        Poll::Ready(Err(Refusal::Gone))
    })
    .await
}

fn invalid(status: StatusCode, why: impl Display) -> Refusal {
    let message = format!("the request is malformed: {why}");
    Refusal::Invalid(Box::new(Problem::new(
        status,
        "http_request_error",
        message,
    )))
}

impl From<HeadError> for Refusal {
    fn from(error: HeadError) -> Self {
        match error {
            HeadError::Closed => Self::Gone,
            HeadError::Malformed(why @ ParseError::TooLarge) => {
                invalid(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, why)
            }
            HeadError::Malformed(why) => invalid(StatusCode::BAD_REQUEST, why),
        }
    }
}

impl From<FramingError> for Refusal {
    fn from(error: FramingError) -> Self {
        invalid(StatusCode::BAD_REQUEST, error)
    }
}
