//! Gives abide's HTTP/1 reader and hyper the same bytes, and compares what each makes of them.
//!
//! The first byte of an input chooses requests or responses, and the second how the rest is split.

#[cfg(test)]
mod generated;
mod reference;
mod stream;

use std::future::poll_fn;

use http::{HeaderMap, Method, header};
use http_body::Body;
use http_body_util::BodyExt;

use self::stream::{Pieces, block_on};
use crate::body::Payload;
use crate::message::Fields;
use crate::wire::{self, BodyReader, Connection, HeadReader};

/// A message that was read to its end.
#[derive(Debug, PartialEq)]
struct Message {
    start_line: String,
    fields: HeaderMap,
    body: Vec<u8>,
    trailers: HeaderMap,
    /// How many bytes follow it.
    rest: usize,
}

/// Returns how many messages the two agreed on.
pub fn compare(input: &[u8]) -> usize {
    let [kind, split, bytes @ ..] = input else {
        return 0;
    };
    let mut bytes = bytes;
    let mut agreed = 0;
    while let Some(rest) = compare_first(*kind, *split, bytes) {
        bytes = &bytes[bytes.len() - rest..];
        agreed += 1;
    }
    agreed
}

/// Compares the first message. Returns how many bytes follow it, if both accept it.
fn compare_first(kind: u8, split: u8, bytes: &[u8]) -> Option<usize> {
    let read = |split| {
        let connection = Connection::layered(Pieces::new(bytes, split));
        match kind % 4 {
            0 | 1 => block_on(read_request(&connection)),
            2 => block_on(read_response(&connection, &Method::GET)),
            _ => block_on(read_response(&connection, &Method::HEAD)),
        }
    };
    let own = read(split);
    assert_eq!(own, read(0), "splitting the bytes has changed the result");
    let reference = match kind % 4 {
        0 | 1 => reference::request(bytes),
        2 => reference::response(bytes, Method::GET),
        _ => reference::response(bytes, Method::HEAD),
    };
    let (mut own, mut reference) = match (own, reference) {
        (Some(own), Some(reference)) => (own, reference),
        (None, None) => return None,
        (None, Some(reference)) => {
            assert!(
                is_refused_on_purpose(kind, &reference),
                "only hyper accepts {reference:?}"
            );
            return None;
        }
        (Some(own), None) => {
            assert!(
                is_accepted_on_purpose(kind, &own),
                "only abide accepts {own:?}"
            );
            return None;
        }
    };
    // Each tidies the length in its own way. `finish` has checked abide's against the body.
    own.fields.remove(header::CONTENT_LENGTH);
    reference.fields.remove(header::CONTENT_LENGTH);
    assert_eq!(own, reference);
    Some(own.rest)
}

/// abide cannot pass on a response in a transfer coding that it does not know.
fn is_refused_on_purpose(kind: u8, message: &Message) -> bool {
    let mut codings = message.fields.get_all(header::TRANSFER_ENCODING).iter();
    kind % 4 == 2 && codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
}

/// A response that cannot have a body ends with its head, whatever its framing says (RFC 9112, 6.3).
fn is_accepted_on_purpose(kind: u8, message: &Message) -> bool {
    let has_no_body = kind % 4 == 3
        || ["101", "204", "304"]
            .iter()
            .any(|status| message.start_line.starts_with(status));
    kind % 4 >= 2 && has_no_body
}

async fn read_request(connection: &Connection) -> Option<Message> {
    let mut reader = HeadReader::default();
    let (mut head, length) = poll_fn(|cx| reader.poll_request(connection, cx))
        .await
        .ok()?;
    let body = wire::request_body(connection, &mut head, length)
        .await
        .ok()?;
    let start_line = format!("{} {} {:?}", head.method, head.uri, head.version);
    finish(connection, start_line, &head.fields, body, true).await
}

async fn read_response(connection: &Connection, method: &Method) -> Option<Message> {
    let mut reader = HeadReader::default();
    let (mut head, length) = poll_fn(|cx| reader.poll_response(connection, cx))
        .await
        .ok()?;
    let body = match BodyReader::whole(connection, length, wire::response_framing(&head, method)) {
        Some(bytes) => Payload::whole(bytes),
        None => Payload::live(
            wire::response_body(connection, &mut head, length, method)
                .await
                .ok()?,
        ),
    };
    let start_line = format!("{} {:?}", head.status.as_str(), head.version);
    finish(
        connection,
        start_line,
        &head.fields,
        body,
        head.allows_body(method),
    )
    .await
}

async fn finish(
    connection: &Connection,
    start_line: String,
    fields: &Fields,
    body: impl Body,
    has_body: bool,
) -> Option<Message> {
    let collected = body.collect().await.ok()?;
    let trailers = collected.trailers().cloned().unwrap_or_default();
    let body = Vec::from(collected.to_bytes());
    // A request with both is refused before it is forwarded.
    if has_body && fields.contains("content-length") && !fields.contains("transfer-encoding") {
        assert_eq!(
            fields.content_length(),
            Some(body.len() as u64),
            "the length that is forwarded is not the body's"
        );
    }
    while connection.fill().await.ok()? > 0 {}
    let rest = connection.lock().unread.len();
    Some(Message {
        start_line,
        fields: fields.to_map(),
        body,
        trailers,
        rest,
    })
}
