//! Reads a head with httparse. A response that it refuses gets a second reading from `lenient`.

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Uri, Version};
use httparse::{Header, ParserConfig, Status};
use percent_encoding::{AsciiSet, percent_encode};

use super::lenient;
use crate::message::{
    Fields, MAX_FIELDS, MAX_REQUEST_HEAD, MAX_RESPONSE_HEAD, RequestHead, ResponseHead,
};

/// `Uri` refuses these, yet curl sends them as they were typed, and servers accept them.
const UNESCAPED_BY_CLIENTS: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("its head is too large, or has too many fields")]
    TooLarge,
    #[error("its target is invalid")]
    Target,
    #[error("{0}")]
    Syntax(httparse::Error),
}

impl From<httparse::Error> for ParseError {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooLarge,
            other => Self::Syntax(other),
        }
    }
}

/// A head and how many bytes it took, or `None` if it has not all arrived.
pub type Parsed<H> = Result<Option<(H, usize)>, ParseError>;

#[inline]
pub fn request(bytes: &[u8], limit: usize) -> Parsed<RequestHead> {
    let parsed = plain_request(bytes).or_else(|error| request_with_raw_target(bytes, error));
    within(limit, parsed?, bytes)
}

fn plain_request(bytes: &[u8]) -> Parsed<RequestHead> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Request::new(&mut []);
    let Status::Complete(length) = parsed.parse_with_uninit_headers(bytes, &mut headers)? else {
        return Ok(None);
    };
    let target = parsed.path.unwrap_or_default();
    if target.len() > MAX_REQUEST_HEAD {
        return Err(ParseError::TooLarge);
    }
    let method = Method::from_bytes(parsed.method.unwrap_or_default().as_bytes());
    let head = RequestHead {
        method: method.map_err(|_| httparse::Error::Token)?,
        uri: Uri::try_from(target).map_err(|_| ParseError::Target)?,
        raw_target_end: None,
        version: version(parsed.version),
        fields: fields(parsed.headers, &bytes[..length]),
    };
    Ok(Some((head, length)))
}

/// Reads a request again with its target percent-encoded, in case that is all that was wrong with it.
#[cold]
fn request_with_raw_target(bytes: &[u8], error: ParseError) -> Parsed<RequestHead> {
    let parts: Vec<&[u8]> = bytes.splitn(3, |byte| *byte == b' ').collect();
    let [method, target, rest] = parts[..] else {
        return Err(error);
    };
    let escaped = escape(target);
    let parsed = plain_request(&[method, escaped.as_bytes(), rest].join(&b' '))?;
    let same = target
        .iter()
        .zip(escaped.bytes())
        .take_while(|(raw, kept)| *raw == kept);
    let raw_end = &target[same.count()..];
    Ok(parsed.map(|(mut head, length)| {
        head.raw_target_end = Some(raw_end.into());
        (head, length + target.len() - escaped.len())
    }))
}

pub(super) fn escape(target: &[u8]) -> String {
    percent_encode(target, UNESCAPED_BY_CLIENTS).to_string()
}

#[inline]
pub fn response(bytes: &[u8]) -> Parsed<ResponseHead> {
    let parsed = plain_response(bytes).or_else(|_| lenient::response(bytes));
    within(MAX_RESPONSE_HEAD, parsed?, bytes)
}

fn plain_response(bytes: &[u8]) -> Result<Option<(ResponseHead, usize)>, httparse::Error> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Response::new(&mut []);
    let config = ParserConfig::default();
    let status = config.parse_response_with_uninit_headers(&mut parsed, bytes, &mut headers)?;
    let Status::Complete(length) = status else {
        return Ok(None);
    };
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default());
    let mut head = ResponseHead::new(status.map_err(|_| httparse::Error::Status)?);
    match parsed.reason.unwrap_or_default() {
        // httparse gives a phrase that is not ASCII as empty.
        "" if !bytes[..length].is_ascii() => return lenient::response(bytes),
        reason => head.set_reason(reason.as_bytes()),
    }
    head.version = version(parsed.version);
    head.fields = fields(parsed.headers, &bytes[..length]);
    Ok(Some((head, length)))
}

/// A request's trailers and how many bytes they take, or `None` if they have not all arrived.
pub(super) fn trailers(bytes: &[u8]) -> Result<Option<(Fields, usize)>, httparse::Error> {
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_FIELDS];
    let Status::Complete((length, headers)) = httparse::parse_headers(bytes, &mut headers)? else {
        return Ok(None);
    };
    // httparse takes a bare LF for the end of a line. A proxy in front of abide may not have.
    let mut lines = bytes[..length].split_inclusive(|byte| *byte == b'\n');
    if !lines.all(|line| line.ends_with(b"\r\n")) {
        return Err(httparse::Error::NewLine);
    }
    Ok(Some((fields(headers, &bytes[..length]), length)))
}

/// Refuses a head that is longer than `limit`, or that will be once it has all arrived.
#[inline]
fn within<H>(limit: usize, parsed: Option<(H, usize)>, bytes: &[u8]) -> Parsed<H> {
    if parsed.as_ref().map_or(bytes.len(), |(_, length)| *length) > limit {
        return Err(ParseError::TooLarge);
    }
    Ok(parsed)
}

fn version(minor: Option<u8>) -> Version {
    match minor {
        Some(0) => Version::HTTP_10,
        _ => Version::HTTP_11,
    }
}

#[inline]
fn fields<'b>(headers: &[Header<'b>], head: &'b [u8]) -> Fields {
    let start = headers.first().map_or(head.len(), |first| {
        first.name.as_ptr().addr() - head.as_ptr().addr()
    });
    Fields::from_block(
        &head[start..],
        headers
            .iter()
            .map(|header| (header.name.as_bytes(), header.value)),
    )
}

/// Whether parsing again could have a new result, given how many of `bytes` were there last time.
/// It keeps a head that trickles in from being parsed once for each byte.
pub fn is_worth_parsing(bytes: &[u8], seen_before: usize) -> bool {
    let new = &bytes[seen_before..];
    !new.is_empty() && (seen_before == 0 || bytes.len() > MAX_REQUEST_HEAD || new.contains(&b'\n'))
}
