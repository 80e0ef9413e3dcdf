//! Reads a response as `curl -i` prints it.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use crate::config::from_utf16;

pub struct Transcript {
    pub status: StatusCode,
    pub reason: Vec<u8>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The last response in the input. Before it curl prints each 100, proxy greeting and followed redirect.
pub fn parse(input: &[u8]) -> Result<Transcript, String> {
    // PowerShell's `>` writes UTF-16.
    let recoded = from_utf16(input).and_then(Result::ok);
    let input = recoded.as_deref().map_or(input, str::as_bytes);
    let mut rest = input
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(input)
        .trim_ascii_start();
    if rest.is_empty() {
        return Err("the input is empty; `curl -s` prints nothing when it cannot connect".into());
    }
    loop {
        let greeting = take_line(&mut &*rest)
            .to_ascii_lowercase()
            .ends_with(b"connection established");
        let reason = reason(take_line(&mut &*rest));
        let (status, headers) = head(&mut rest)?;
        let has_body = [header::CONTENT_TYPE, header::TRANSFER_ENCODING]
            .iter()
            .any(|name| headers.contains_key(name))
            || headers
                .get(header::CONTENT_LENGTH)
                .is_some_and(|length| length != "0");
        let interim = status.is_informational()
            || status.is_redirection()
            || matches!(status.as_u16(), 401 | 407)
            || !has_body;
        if !((interim || greeting)
            && status_line(take_line(&mut rest.trim_ascii_start())).is_some())
        {
            return Ok(Transcript {
                status,
                reason,
                body: body(rest, &headers),
                headers,
            });
        }
        rest = rest.trim_ascii_start();
    }
}

fn head(rest: &mut &[u8]) -> Result<(StatusCode, HeaderMap), String> {
    let status = status_line(take_line(rest)).ok_or(
        "the input does not start with a status line such as `HTTP/1.1 503`; capture the response with `curl -si`",
    )?;
    let mut headers = HeaderMap::new();
    loop {
        let before = *rest;
        let line = take_line(rest);
        if line.is_empty() {
            return Ok((status, headers));
        }
        let colon = line.iter().position(|byte| *byte == b':');
        let name = colon.and_then(|colon| HeaderName::from_bytes(line[..colon].trim_ascii()).ok());
        match name.zip(
            colon.and_then(|colon| HeaderValue::from_bytes(line[colon + 1..].trim_ascii()).ok()),
        ) {
            Some((name, value)) => {
                _ = headers
                    .try_append(name, value)
                    .map_err(|_| "the response has too many headers")?
            }
            // The rest of a folded header.
            None if line[0].is_ascii_whitespace() => {}
            // Typed by hand, without the blank line.
            None => {
                *rest = before;
                return Ok((status, headers));
            }
        }
    }
}

/// Drops the line break that an editor adds, where Content-Length shows that it is not the body's.
fn body(rest: &[u8], headers: &HeaderMap) -> Bytes {
    let length = headers
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse().ok());
    let exact = length
        .and_then(|length| rest.split_at_checked(length))
        .filter(|(_, extra)| extra.trim_ascii().is_empty());
    Bytes::copy_from_slice(exact.map_or(rest, |(body, _)| body))
}

fn status_line(line: &[u8]) -> Option<StatusCode> {
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    words
        .next()?
        .get(..5)
        .filter(|name| name.eq_ignore_ascii_case(b"HTTP/"))?;
    StatusCode::from_bytes(words.next()?).ok()
}

/// What follows the version and the code in a status line.
fn reason(line: &[u8]) -> Vec<u8> {
    let phrase = line.splitn(3, |byte| *byte == b' ').nth(2);
    phrase.unwrap_or_default().trim_ascii().to_vec()
}

/// A line, however it ends, without its ending.
fn take_line<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (line, tail) = rest.split_at(
        rest.iter()
            .position(|byte| b"\r\n".contains(byte))
            .unwrap_or(rest.len()),
    );
    *rest = [&b"\r\r\n"[..], b"\r\n", b"\n", b"\r"]
        .iter()
        .find_map(|ending| tail.strip_prefix(*ending))
        .unwrap_or(tail);
    line.trim_ascii_end()
}
