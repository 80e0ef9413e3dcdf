//! Gives abide's HTTP/1 reader and hyper the same bytes, and compares what each makes of them.
//!
//! Where both accept a message, they must read it alike. Where only one does, the reason must be a known one.
//! abide accepts many responses that hyper refuses, so hyper must also read what abide would pass on.
//!
//! The first byte of an input chooses requests or responses, and the second how the rest is split.

#[cfg(test)]
mod generated;
mod reference;
mod stream;

use std::future::poll_fn;

use http::{HeaderMap, Method, Version, header};
use http_body_util::BodyExt;

use self::stream::{Pieces, block_on};
use crate::body::Payload;
use crate::message::{Fields, MAX_REQUEST_HEAD, ResponseHead};
use crate::wire::http1::encode;
use crate::wire::{self, Connection, HeadReader};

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
    let is_request = kind % 4 < 2;
    if let Some(reference) = &reference
        && has_odd_coding(reference, bytes, is_request)
        && (own.is_none() || !is_request)
    {
        return None;
    }
    let (mut own, mut reference) = match (own, reference) {
        (Some(own), Some(reference)) => (own, reference),
        (None, None) => return None,
        (None, Some(reference)) => panic!("only hyper accepts {reference:?}"),
        (Some(own), None) => {
            let is_on_purpose = !is_request || has_raw_target(bytes);
            assert!(is_on_purpose, "only abide accepts {own:?}");
            return None;
        }
    };
    // Each tidies these in its own way. `finish` has checked abide's length against the body.
    for name in ["content-length", "transfer-encoding", "connection"] {
        own.fields.remove(name);
        reference.fields.remove(name);
    }
    assert_eq!(own, reference);
    Some(own.rest)
}

/// Whether a message has a Transfer-Encoding that is not plainly `chunked`, or a length beside it. abide
/// refuses such a request, and reads such a response as curl does.
fn has_odd_coding(message: &Message, bytes: &[u8], is_request: bool) -> bool {
    let codings = Vec::from_iter(message.fields.get_all(header::TRANSFER_ENCODING));
    let head = bytes[..bytes.len() - message.rest].to_ascii_lowercase();
    match codings[..] {
        [] => false,
        [only] if only.as_bytes().eq_ignore_ascii_case(b"chunked") => {
            is_request && memchr::memmem::find(&head, b"\ncontent-length:").is_some()
        }
        _ => true,
    }
}

/// Whether the request line has a byte that a target should have had percent-encoded.
fn has_raw_target(bytes: &[u8]) -> bool {
    let mut line = bytes
        .trim_ascii_start()
        .iter()
        .take_while(|byte| **byte != b'\n');
    line.any(|byte| !byte.is_ascii() || b"\"<>`".contains(byte))
}

/// Writes a response as abide would pass it on, and has hyper read that.
fn assert_unambiguous(head: &ResponseHead, message: &Message) {
    let mut out = Vec::new();
    encode::response(head, Version::HTTP_11, &mut out);
    let is_chunked = head.fields.contains("transfer-encoding");
    assert!(!is_chunked || !head.fields.contains("content-length"));
    if !is_chunked {
        out.extend_from_slice(&message.body);
    } else if !message.body.is_empty() {
        encode::chunk_start(message.body.len(), &mut out);
        out.extend_from_slice(&message.body);
        encode::chunk_end(&mut out);
    }
    if is_chunked {
        encode::last_chunk(Fields::from(&message.trailers), &mut out);
    }
    let read = reference::response(&out, Method::GET).expect("hyper refuses what is passed on");
    assert_eq!(
        (&read.fields, &read.body, read.rest),
        (&message.fields, &message.body, 0)
    );
}

async fn read_request(connection: &Connection) -> Option<Message> {
    let mut reader = HeadReader::default();
    let (mut head, length) = poll_fn(|cx| reader.poll_request(connection, cx, MAX_REQUEST_HEAD))
        .await
        .ok()?;
    let body = wire::take_request(connection, &mut head, length).ok()?;
    let start_line = format!("{} {} {:?}", head.method, head.uri, head.version);
    finish(connection, start_line, &head.fields, body, true).await
}

async fn read_response(connection: &Connection, method: &Method) -> Option<Message> {
    let mut reader = HeadReader::default();
    let (mut head, length) = poll_fn(|cx| reader.poll_response(connection, cx))
        .await
        .ok()?;
    let body = wire::take_response(connection, &mut head, length, method).ok()?;
    let start_line = format!("{} {:?}", head.status.as_str(), head.version);
    let has_body = head.allows_body(method);
    let message = finish(connection, start_line, &head.fields, body.into(), has_body).await?;
    if has_body {
        assert_unambiguous(&head, &message);
    }
    Some(message)
}

async fn finish(
    connection: &Connection,
    start_line: String,
    fields: &Fields,
    body: Payload,
    has_body: bool,
) -> Option<Message> {
    let collected = body.collect().await.ok()?;
    let trailers = collected.trailers().cloned().unwrap_or_default();
    let body = Vec::from(collected.to_bytes());
    if has_body && fields.contains("content-length") {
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
