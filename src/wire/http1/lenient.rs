//! Reads the response heads and trailers that httparse refuses but curl accepts, and mends them.

use http::{HeaderName, StatusCode, Version};
use httparse::Error;
use memchr::memchr;

use crate::message::{Fields, ResponseHead};

/// Few servers send a hundred. The bound keeps the work on one head small.
const MAX_LINES: usize = 5_000;

/// A head and how many bytes it takes, or `None` if it has not all arrived.
pub fn response(bytes: &[u8]) -> Result<Option<(ResponseHead, usize)>, Error> {
    let text = bytes.trim_ascii_start();
    // A server of another protocol may send no line break, and wait for an answer to its greeting.
    let start = &text[..text.len().min(b"HTTP/".len())];
    if !start.eq_ignore_ascii_case(&b"HTTP/"[..start.len()]) {
        return Err(Error::Version);
    }
    let Some((line, rest)) = split_line(text) else {
        return Ok(None);
    };
    let mut head = status_line(&line[start.len()..])?;
    Ok(fields(rest)?.map(|(fields, length)| {
        head.fields = fields;
        (head, bytes.len() - rest.len() + length)
    }))
}

/// Reads what follows `HTTP/`. Any number of blanks may come before the code, and none need follow it.
fn status_line(line: &[u8]) -> Result<ResponseHead, Error> {
    let (version, rest) = line.split_at(memchr(b' ', line).ok_or(Error::Version)?);
    let version = match version {
        b"1.0" => Version::HTTP_10,
        // A script that replays what `curl -i` printed sends `HTTP/2 200` over HTTP/1.
        b"1.1" | b"2" | b"2.0" => Version::HTTP_11,
        _ => return Err(Error::Version),
    };
    let rest = rest.trim_ascii_start();
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
    let (code, reason) = rest.split_at(digits.count());
    let mut head = ResponseHead::new(StatusCode::from_bytes(code).map_err(|_| Error::Status)?);
    head.version = version;
    head.set_reason(&printable(reason)?);
    Ok(head)
}

/// The fields up to an empty line and how many bytes they take, or `None` if that line has not arrived.
///
/// ```text
/// Server : old\n          Server: old\r\n
/// X-Long: one\n      ->   X-Long: one two\r\n
/// \t two\n
/// not a name: x\n         (left out: no client could ask for it, and some would refuse the head)
/// ```
pub fn fields(bytes: &[u8]) -> Result<Option<(Fields, usize)>, Error> {
    let mut lines = Vec::new();
    let mut rest = bytes;
    loop {
        match split_line(rest) {
            None => return Ok(None),
            Some(([], after)) => return Ok(Some((mend(&lines)?, bytes.len() - after.len()))),
            Some(_) if lines.len() == MAX_LINES => return Err(Error::TooManyHeaders),
            Some((line, after)) => {
                lines.push(line);
                rest = after;
            }
        }
    }
}

fn mend(lines: &[&[u8]]) -> Result<Fields, Error> {
    let mut fields = Fields::default();
    for field in lines.chunk_by(|_, next| matches!(next[0], b' ' | b'\t')) {
        let colon = memchr(b':', field[0]).ok_or(Error::HeaderName)?;
        let name = field[0][..colon].trim_ascii_end();
        let mut parts = vec![field[0][colon + 1..].trim_ascii()];
        parts.extend(field[1..].iter().map(|line| line.trim_ascii()));
        let value = printable(&parts.join(&b' '))?;
        if HeaderName::from_bytes(name).is_ok() {
            fields.push(name, &value);
        }
    }
    Ok(fields)
}

/// The first line without its line break, and what follows it.
fn split_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = memchr(b'\n', bytes)?;
    let returns = bytes[..end].iter().rev().take_while(|byte| **byte == b'\r');
    Some((&bytes[..end - returns.count()], &bytes[end + 1..]))
}

/// Turns control characters into spaces (RFC 9110, 5.5), and trims the result. curl too refuses a NUL.
fn printable(text: &[u8]) -> Result<Vec<u8>, Error> {
    let mend = |byte: &u8| match byte {
        0 => Err(Error::HeaderValue),
        _ if byte.is_ascii_control() && *byte != b'\t' => Ok(b' '),
        _ => Ok(*byte),
    };
    let mended: Vec<u8> = text.iter().map(mend).collect::<Result<_, _>>()?;
    Ok(mended.trim_ascii().to_vec())
}
