//! Reads a response as `curl -i` prints it.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderName, StatusCode};

use crate::config::from_utf16;
use crate::message::{Fields, MAX_FIELDS};

const NO_STATUS_LINE: &str = "the input does not start with a status line such as `HTTP/1.1 503`; \
                              capture the response with `curl -si`";

pub struct Transcript {
    pub status: StatusCode,
    /// The status line's phrase, which HTTP/2 does not have.
    pub reason: Vec<u8>,
    pub headers: Fields,
    pub body: Bytes,
}

/// The last response in the input. Before it, curl prints the head of each 100, proxy greeting, followed
/// redirect and answered challenge.
pub fn parse(input: &[u8]) -> Result<Transcript, String> {
    let input = to_utf8(input);
    let without_bom = input.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&input);
    let mut rest = without_bom.trim_ascii_start();
    if rest.is_empty() {
        return Err("the input is empty; `curl -s` prints nothing when it cannot connect".into());
    }
    loop {
        let mut response = parse_head(&take_head(&mut rest)?)?;
        let next = rest.trim_ascii_start();
        let (next_line, _) = split_line(next);
        if !may_be_interim(&response) || status_line(next_line).is_none() {
            response.body = body(rest, &response.headers);
            return Ok(response);
        }
        rest = next;
    }
}

/// PowerShell's `>` writes UTF-16.
fn to_utf8(input: &[u8]) -> Cow<'_, [u8]> {
    match from_utf16(input) {
        Some(Ok(text)) => text.into_bytes().into(),
        _ => input.into(),
    }
}

/// Takes a head off `rest`, in the form that httparse reads: HTTP/1.1, with plain line endings.
fn take_head(rest: &mut &[u8]) -> Result<Vec<u8>, String> {
    let (line, tail) = split_line(rest);
    let mut head = status_line(line).ok_or(NO_STATUS_LINE)?;
    *rest = tail;
    loop {
        head.push(b'\n');
        let (line, tail) = split_line(rest);
        if line.is_empty() {
            *rest = tail;
            break;
        }
        // A response that was typed by hand may lack the blank line before its body.
        let Some(line) = header_line(line) else { break };
        head.extend(line);
        *rest = tail;
    }
    head.push(b'\n');
    Ok(head)
}

/// The line with HTTP/1.1 as its version, if it is a status line.
fn status_line(line: &[u8]) -> Option<Vec<u8>> {
    let (version, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    let rest = rest.trim_ascii_start();
    let is_http = version.get(..5)?.eq_ignore_ascii_case(b"HTTP/");
    let has_code = StatusCode::from_bytes(rest.get(..3)?).is_ok();
    (is_http && has_code).then(|| [b"HTTP/1.1 ", rest].concat())
}

/// The line, if it is a header or continues one. A header that was pasted with an indent loses it.
fn header_line(line: &[u8]) -> Option<&[u8]> {
    let colon = line.iter().position(|byte| *byte == b':');
    let name = line[..colon.unwrap_or(0)].trim_ascii();
    if HeaderName::from_bytes(name).is_ok() {
        Some(line.trim_ascii_start())
    } else {
        line[0].is_ascii_whitespace().then_some(line)
    }
}

fn parse_head(head: &[u8]) -> Result<Transcript, String> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let mut parsed = httparse::Response::new(&mut fields);
    httparse::ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response(&mut parsed, head)
        .map_err(|error| format!("cannot read the response's head: {error}"))?;
    let mut headers = Fields::default();
    for field in parsed.headers.iter() {
        headers.push(field.name.as_bytes(), field.value);
    }
    Ok(Transcript {
        status: StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(|_| NO_STATUS_LINE)?,
        reason: parsed.reason.unwrap_or_default().trim().into(),
        headers,
        body: Bytes::new(),
    })
}

/// Whether curl may have printed this head without a body. If not, a status line after it is part of its body.
fn may_be_interim(response: &Transcript) -> bool {
    let headers = &response.headers;
    let has_body = headers.contains("content-type")
        || headers.contains("transfer-encoding")
        || content_length(headers).is_some_and(|length| length > 0);
    !has_body
        || matches!(response.status.as_u16(), 100..=199 | 300..=399 | 401 | 407)
        || response
            .reason
            .eq_ignore_ascii_case(b"connection established")
}

/// Drops the line break that an editor adds, where Content-Length shows that it is not the body's.
fn body(rest: &[u8], headers: &Fields) -> Bytes {
    match content_length(headers).and_then(|length| rest.split_at_checked(length)) {
        Some((body, extra)) if extra.trim_ascii().is_empty() => Bytes::copy_from_slice(body),
        _ => Bytes::copy_from_slice(rest),
    }
}

fn content_length(headers: &Fields) -> Option<usize> {
    headers.content_length()?.try_into().ok()
}

/// The first line without its ending, whichever kind that is, and what follows it.
fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    const ENDINGS: [&[u8]; 4] = [b"\r\r\n", b"\r\n", b"\n", b"\r"];
    let end = memchr::memchr2(b'\r', b'\n', text).unwrap_or(text.len());
    let (line, tail) = text.split_at(end);
    let rest = ENDINGS.iter().find_map(|ending| tail.strip_prefix(*ending));
    (line.trim_ascii_end(), rest.unwrap_or(tail))
}
