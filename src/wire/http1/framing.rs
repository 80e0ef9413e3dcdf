//! Where a message ends, and whether another may follow it.

use http::{Method, Version};

use crate::message::{Fields, RequestHead, ResponseHead};

/// No real body is this long, and hyper gives the very largest numbers a meaning of its own.
const MAX_LENGTH: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// So many bytes follow the head, perhaps none.
    Length(u64),
    Chunked,
    /// Anything else, valid or not. hyper reads it.
    Unusual,
}

/// A chunked request counts as unusual: it is rare, and it is where requests get smuggled.
pub fn of_request(head: &RequestHead) -> Framing {
    if head.fields.contains("transfer-encoding") {
        Framing::Unusual
    } else if head.fields.contains("content-length") {
        by_length(&head.fields)
    } else {
        Framing::Length(0)
    }
}

pub fn of_response(head: &ResponseHead, method: &Method) -> Framing {
    if !head.allows_body(method) {
        return Framing::Length(0);
    }
    let mut codings = head.fields.get_all("transfer-encoding");
    let Some(coding) = codings.next() else {
        return by_length(&head.fields);
    };
    let is_plainly_chunked = coding.eq_ignore_ascii_case(b"chunked")
        && codings.next().is_none()
        && head.version == Version::HTTP_11
        && !head.fields.contains("content-length");
    if is_plainly_chunked {
        Framing::Chunked
    } else {
        Framing::Unusual
    }
}

fn by_length(fields: &Fields) -> Framing {
    match fields.content_length() {
        Some(length) if length < MAX_LENGTH => Framing::Length(length),
        _ => Framing::Unusual,
    }
}

/// Whether the sender of this head expects the connection to carry another message.
pub fn keeps_alive(version: Version, fields: &Fields) -> bool {
    let mut keeps = version == Version::HTTP_11;
    for option in fields.items("connection") {
        if option.eq_ignore_ascii_case(b"close") {
            return false;
        }
        keeps |= option.eq_ignore_ascii_case(b"keep-alive");
    }
    keeps
}
