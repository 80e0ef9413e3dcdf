//! Decodes the chunked transfer coding (RFC 9112, 7.1).

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::{memchr, memmem};

use crate::message::MAX_FIELDS;

const MAX_SIZE_LINE: usize = 16 << 10;
const MAX_TRAILERS: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its chunked encoding is malformed")]
pub struct Malformed;

#[derive(Debug, Clone, Copy, Default)]
pub enum Decoder {
    #[default]
    SizeLine,
    /// So many bytes of a chunk are still to come.
    Data(u64),
    /// The line break after a chunk.
    DataEnd,
    Trailers,
}

#[derive(Debug)]
pub enum Piece {
    Data(Bytes),
    /// The end of the body, and its trailers if it has any.
    End(Option<HeaderMap>),
}

impl Decoder {
    /// Takes the next piece off the front of `input`. `None` means that more bytes are needed.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Piece>, Malformed> {
        while !input.is_empty() {
            match *self {
                Self::SizeLine => match take_size(input)? {
                    Some(0) => *self = Self::Trailers,
                    Some(size) => *self = Self::Data(size),
                    None => break,
                },
                Self::Data(left) => {
                    let data = input.split_to(left.min(input.len() as u64) as usize);
                    *self = match left - data.len() as u64 {
                        0 => Self::DataEnd,
                        left => Self::Data(left),
                    };
                    return Ok(Some(Piece::Data(data.freeze())));
                }
                Self::DataEnd => match input[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        input.advance(2);
                        *self = Self::SizeLine;
                    }
                    _ => return Err(Malformed),
                },
                Self::Trailers => return take_end(input),
            }
        }
        Ok(None)
    }
}

/// Reads `1f;extension\r\n`.
fn take_size(input: &mut BytesMut) -> Result<Option<u64>, Malformed> {
    let Some(end) = memchr(b'\n', &input[..input.len().min(MAX_SIZE_LINE)]) else {
        return wait_for_more(input, MAX_SIZE_LINE);
    };
    let line = input[..end].strip_suffix(b"\r").ok_or(Malformed)?;
    let digits = line.iter().take_while(|byte| byte.is_ascii_hexdigit());
    let (digits, rest) = line.split_at(digits.count());
    let after_padding = rest.iter().find(|byte| !b" \t".contains(byte));
    if !matches!(after_padding, None | Some(b';')) || rest.contains(&b'\r') {
        return Err(Malformed);
    }
    let digits = std::str::from_utf8(digits).map_err(|_| Malformed)?;
    let size = u64::from_str_radix(digits, 16).map_err(|_| Malformed)?;
    input.advance(end + 1);
    Ok(Some(size))
}

/// Reads the trailers and the empty line after them.
fn take_end(input: &mut BytesMut) -> Result<Option<Piece>, Malformed> {
    if input.starts_with(b"\r\n") {
        input.advance(2);
        return Ok(Some(Piece::End(None)));
    }
    let Some(last_line) = memmem::find(&input[..input.len().min(MAX_TRAILERS)], b"\r\n\r\n") else {
        return wait_for_more(input, MAX_TRAILERS);
    };
    let block = input.split_to(last_line + 4);
    // httparse would take a bare LF for the end of a line, and hyper does not.
    let mut lines = block.split_inclusive(|byte| *byte == b'\n');
    if !lines.all(|line| line.ends_with(b"\r\n")) {
        return Err(Malformed);
    }
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_FIELDS];
    let headers = match httparse::parse_headers(&block, &mut headers) {
        Ok(httparse::Status::Complete((length, headers))) if length == block.len() => headers,
        _ => return Err(Malformed),
    };
    let mut trailers = HeaderMap::new();
    for header in headers {
        let name = HeaderName::try_from(header.name).map_err(|_| Malformed)?;
        let value = HeaderValue::from_bytes(header.value).map_err(|_| Malformed)?;
        trailers.append(name, value);
    }
    Ok(Some(Piece::End(Some(trailers))))
}

fn wait_for_more<T>(input: &[u8], limit: usize) -> Result<Option<T>, Malformed> {
    if input.len() < limit {
        Ok(None)
    } else {
        Err(Malformed)
    }
}
