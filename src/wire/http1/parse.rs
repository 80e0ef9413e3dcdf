//! Reads a head with httparse.

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Uri, Version};
use httparse::{Header, ParserConfig, Status};

use crate::message::{
    Fields, MAX_FIELDS, MAX_REQUEST_HEAD, MAX_RESPONSE_HEAD, RequestHead, ResponseHead,
};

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

pub fn request(bytes: &[u8]) -> Parsed<RequestHead> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Request::new(&mut []);
    let status = parsed.parse_with_uninit_headers(bytes, &mut headers)?;
    let Some(length) = within(MAX_REQUEST_HEAD, status, bytes)? else {
        return Ok(None);
    };
    let method = Method::from_bytes(parsed.method.unwrap_or_default().as_bytes());
    let head = RequestHead {
        method: method.map_err(|_| httparse::Error::Token)?,
        uri: Uri::try_from(parsed.path.unwrap_or_default()).map_err(|_| ParseError::Target)?,
        version: version(parsed.version),
        fields: fields(parsed.headers, &bytes[..length]),
    };
    Ok(Some((head, length)))
}

/// A response may have spaces before a colon, and folded lines. Both are mended (RFC 9112, 5).
pub fn response(bytes: &[u8]) -> Parsed<ResponseHead> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Response::new(&mut []);
    let status = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut parsed, bytes, &mut headers)?;
    let Some(length) = within(MAX_RESPONSE_HEAD, status, bytes)? else {
        return Ok(None);
    };
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default());
    let status = status.map_err(|_| httparse::Error::Status)?;
    let reason = match parsed.reason.unwrap_or_default() {
        "" => raw_reason(bytes),
        ascii => ascii.as_bytes(),
    };
    let head = ResponseHead {
        status,
        unusual_reason: (status.canonical_reason().map(str::as_bytes) != Some(reason))
            .then(|| reason.into()),
        version: version(parsed.version),
        fields: if has_folds(&bytes[..length]) {
            unfolded_fields(parsed.headers, length)
        } else {
            fields(parsed.headers, &bytes[..length])
        },
    };
    Ok(Some((head, length)))
}

/// httparse accepts a phrase that is not ASCII, but gives it as empty.
fn raw_reason(head: &[u8]) -> &[u8] {
    let mut lines = head.trim_ascii_start().split(|byte| b"\r\n".contains(byte));
    let phrase = lines
        .next()
        .and_then(|line| line.get("HTTP/1.1 200 ".len()..));
    phrase.unwrap_or_default()
}

/// The length of a complete head.
fn within(limit: usize, status: Status<usize>, bytes: &[u8]) -> Result<Option<usize>, ParseError> {
    match status {
        Status::Complete(length) if length <= limit => Ok(Some(length)),
        Status::Partial if bytes.len() <= limit => Ok(None),
        Status::Complete(_) | Status::Partial => Err(ParseError::TooLarge),
    }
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

/// Whether any line continues the one before it.
fn has_folds(head: &[u8]) -> bool {
    let pairs = head.iter().zip(&head[1..]);
    // Without an early exit, the compiler compares many bytes at a time.
    pairs.fold(false, |found, (last, next)| {
        found | (*last == b'\n') & ((*next == b' ') | (*next == b'\t'))
    })
}

fn unfolded_fields(headers: &[Header<'_>], head_length: usize) -> Fields {
    let mut fields = Fields::with_capacity(headers.len(), head_length);
    for header in headers {
        let lines = header.value.split(|byte| *byte == b'\n');
        let lines: Vec<&[u8]> = lines.map(<[u8]>::trim_ascii).collect();
        fields.push(header.name.as_bytes(), lines.join(&b' ').trim_ascii());
    }
    fields
}

/// Whether parsing again could have a new result, given how many of `bytes` were there last time.
/// It keeps a head that trickles in from being parsed once for each byte.
pub fn is_worth_parsing(bytes: &[u8], seen_before: usize) -> bool {
    let new = &bytes[seen_before..];
    !new.is_empty() && (seen_before == 0 || bytes.len() > MAX_REQUEST_HEAD || new.contains(&b'\n'))
}
