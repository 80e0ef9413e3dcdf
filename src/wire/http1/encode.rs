//! Writes heads and chunks.

use std::io::Write;

use http::Version;

use super::parse;
use crate::message::{Fields, RequestHead, ResponseHead};

const LINE_END: &[u8] = b"\r\n";

/// A peer that merges trailers into the head would take these for the message's own (RFC 9110, 6.5.1).
const NOT_IN_TRAILERS: [&str; 12] = [
    "authorization",
    "cache-control",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "host",
    "max-forwards",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
];

/// `origin` is empty, except for a proxy that takes absolute targets.
pub fn request(head: &RequestHead, origin: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(head.method.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(origin.as_bytes());
    if let Some(raw_end) = &head.raw_target_end
        && let Some(start) = head.target().strip_suffix(&parse::escape(raw_end))
    {
        out.extend_from_slice(&[start.as_bytes(), raw_end].concat());
    } else {
        out.extend_from_slice(head.target().as_bytes());
    }
    out.extend_from_slice(match head.version {
        Version::HTTP_10 => b" HTTP/1.0\r\n",
        _ => b" HTTP/1.1\r\n",
    });
    fields(&head.fields, out);
}

pub fn response(head: &ResponseHead, version: Version, out: &mut Vec<u8>) {
    out.extend_from_slice(match version {
        Version::HTTP_10 => b"HTTP/1.0 ",
        _ => b"HTTP/1.1 ",
    });
    out.extend_from_slice(head.status.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(head.reason());
    out.extend_from_slice(LINE_END);
    fields(&head.fields, out);
}

fn fields(fields: &Fields, out: &mut Vec<u8>) {
    fields.write_to(out);
    out.extend_from_slice(LINE_END);
}

/// What comes before a chunk of `size` bytes, which must not be zero.
pub fn chunk_start(size: usize, out: &mut Vec<u8>) {
    // Writing to a `Vec` cannot fail.
    _ = write!(out, "{size:X}\r\n");
}

pub fn chunk_end(out: &mut Vec<u8>) {
    out.extend_from_slice(LINE_END);
}

pub fn last_chunk(mut trailers: Fields, out: &mut Vec<u8>) {
    for name in NOT_IN_TRAILERS {
        trailers.remove(name);
    }
    out.extend_from_slice(b"0\r\n");
    fields(&trailers, out);
}
