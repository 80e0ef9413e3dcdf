//! Where a message ends (RFC 9112, 6.3), and whether another may follow it.
//!
//! Finding a message's framing also tidies its head, so that the head names that framing and no other.

use http::{Method, Version};

use super::chunked::Syntax;
use crate::message::{Fields, RequestHead, ResponseHead};

/// No real body is this long, and hyper gives the very largest numbers a meaning of its own.
const MAX_LENGTH: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// So many bytes follow the head, perhaps none.
    Length(u64),
    Chunked(Syntax),
    UntilClose,
}

#[derive(Debug, thiserror::Error)]
pub enum FramingError {
    #[error("its Content-Length is invalid")]
    Length,
    #[error("its Transfer-Encoding is not `chunked`")]
    Coding,
    #[error("it has both Content-Length and Transfer-Encoding")]
    Both,
    #[error("HTTP/1.0 has no Transfer-Encoding")]
    Version,
}

#[inline]
pub fn of_request(head: &mut RequestHead) -> Result<Framing, FramingError> {
    let fields = &mut head.fields;
    if fields.contains("transfer-encoding") {
        return of_coded_request(head);
    }
    if !fields.contains("content-length") {
        return Ok(Framing::Length(0));
    }
    // The same line twice is harmless. Some SDKs add a length that their HTTP library adds again.
    let length = fields.content_length().or_else(|| {
        let length = unanimous(fields.get_all("content-length").map(Fields::number))?;
        fields.set("content-length", length.to_string());
        Some(length)
    });
    let length = length.filter(|length| *length < MAX_LENGTH);
    length.map(Framing::Length).ok_or(FramingError::Length)
}

/// The whole field must be the one word, since servers disagree about `,chunked` and `chunked, chunked`.
fn of_coded_request(head: &RequestHead) -> Result<Framing, FramingError> {
    let mut lines = head.fields.get_all("transfer-encoding");
    if head.version == Version::HTTP_10 {
        Err(FramingError::Version)
    } else if head.fields.contains("content-length") {
        Err(FramingError::Both)
    } else if lines.next().is_some_and(is_chunked) && lines.next().is_none() {
        Ok(Framing::Chunked(Syntax::Strict))
    } else {
        Err(FramingError::Coding)
    }
}

/// `method` is the request's. A head whose framing is in doubt gains `Connection: close`: if abide has
/// guessed wrongly, what is left of this body must not be taken for the next response.
#[inline]
pub fn of_response(head: &mut ResponseHead, method: &Method) -> Result<Framing, FramingError> {
    if !head.allows_body(method) {
        return Ok(Framing::Length(0));
    }
    if head.fields.contains("transfer-encoding") {
        return of_coded_response(head);
    }
    match head.fields.content_length() {
        Some(length) if length < MAX_LENGTH => Ok(Framing::Length(length)),
        None if !head.fields.contains("content-length") => Ok(Framing::UntilClose),
        _ => by_odd_length(&mut head.fields),
    }
}

fn of_coded_response(head: &mut ResponseHead) -> Result<Framing, FramingError> {
    let fields = &mut head.fields;
    let mut has_chunks = false;
    for coding in fields.items("transfer-encoding") {
        // abide does not pass on `TE: gzip`, and has no way to hand such a body to an HTTP/2 client.
        if !is_chunked(coding) && !coding.eq_ignore_ascii_case(b"identity") {
            return Err(FramingError::Coding);
        }
        has_chunks |= is_chunked(coding);
    }
    if !has_chunks || head.version == Version::HTTP_10 || fields.contains("content-length") {
        fields.remove("content-length");
        fields.append("connection", "close");
    }
    if !has_chunks {
        fields.remove("transfer-encoding");
        return Ok(Framing::UntilClose);
    }
    if !fields.get_all("transfer-encoding").eq([b"chunked"]) {
        fields.set("transfer-encoding", "chunked");
    }
    Ok(Framing::Chunked(Syntax::Lenient))
}

/// For a length like `5, 5`, `+5` or `5 bytes`. Lengths that differ are refused.
fn by_odd_length(fields: &mut Fields) -> Result<Framing, FramingError> {
    let leading_number = |item: &[u8]| {
        let item = item.strip_prefix(b"+").unwrap_or(item);
        let digits = item.iter().take_while(|byte| byte.is_ascii_digit()).count();
        Fields::number(&item[..digits]).filter(|length| *length < MAX_LENGTH)
    };
    let length = unanimous(fields.items("content-length").map(leading_number));
    let length = length.ok_or(FramingError::Length)?;
    fields.append("connection", "close");
    fields.set("content-length", length.to_string());
    Ok(Framing::Length(length))
}

/// The number that all of `numbers` are.
fn unanimous(mut numbers: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    let first = numbers.next()?;
    first.filter(|_| numbers.all(|number| number == first))
}

fn is_chunked(coding: &[u8]) -> bool {
    coding.eq_ignore_ascii_case(b"chunked")
}

/// Whether the sender of this head expects the connection to carry another message.
#[inline]
pub fn keeps_alive(version: Version, fields: &Fields) -> bool {
    let mut keeps = version == Version::HTTP_11;
    if !fields.contains("connection") {
        return keeps;
    }
    for option in fields.items("connection") {
        if option.eq_ignore_ascii_case(b"close") {
            return false;
        }
        keeps |= option.eq_ignore_ascii_case(b"keep-alive");
    }
    keeps
}
