//! Decodes the chunked transfer coding (RFC 9112, 7.1).
//!
//! The decoder goes round `SizeLine`, `Data` and `DataEnd` once for each chunk. A size of zero leads to
//! `Trailers`, which ends the body. It takes a line off its input only when the line is whole, and data as
//! soon as there is any, so the result does not depend on how the bytes were split. It never takes a byte
//! beyond the end of the body.

use bytes::{Buf, Bytes, BytesMut};
use http::HeaderMap;
use memchr::memchr;

use super::{lenient, parse};

const MAX_SIZE_LINE: usize = 16 << 10;
const MAX_TRAILERS: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its chunked encoding is malformed")]
pub struct Malformed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Every line ends in CRLF, and only an extension may follow a size.
    Strict,
    /// A line may end in a bare LF, and any remark may follow a size.
    Lenient,
}

pub struct Decoder {
    syntax: Syntax,
    next: Part,
}

#[derive(Clone, Copy)]
enum Part {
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
    pub fn new(syntax: Syntax) -> Self {
        let next = Part::SizeLine;
        Self { syntax, next }
    }

    /// Takes the next piece off the front of `input`. `None` means that more bytes are needed.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Piece>, Malformed> {
        while !input.is_empty() {
            match self.next {
                Part::SizeLine => match take_size(input, self.syntax)? {
                    Some(0) => self.next = Part::Trailers,
                    Some(size) => self.next = Part::Data(size),
                    None => break,
                },
                Part::Data(left) => {
                    let data = input.split_to(left.min(input.len() as u64) as usize);
                    self.next = match left - data.len() as u64 {
                        0 => Part::DataEnd,
                        left => Part::Data(left),
                    };
                    return Ok(Some(Piece::Data(data.freeze())));
                }
                Part::DataEnd => {
                    let (length, next) = match (&input[..], self.syntax) {
                        ([b'\r'], _) => break,
                        ([b'\r', b'\n', ..], _) => (2, Part::SizeLine),
                        ([b'\n', ..], Syntax::Lenient) => (1, Part::SizeLine),
                        ([b'\r', ..], Syntax::Lenient) => (1, Part::DataEnd),
                        _ => return Err(Malformed),
                    };
                    input.advance(length);
                    self.next = next;
                }
                Part::Trailers => return take_end(input, self.syntax),
            }
        }
        Ok(None)
    }
}

/// Reads `1f;extension\r\n`.
fn take_size(input: &mut BytesMut, syntax: Syntax) -> Result<Option<u64>, Malformed> {
    let Some(end) = memchr(b'\n', &input[..input.len().min(MAX_SIZE_LINE)]) else {
        return wait_for_more(input, MAX_SIZE_LINE);
    };
    let digits = input.iter().take_while(|byte| byte.is_ascii_hexdigit());
    let (digits, rest) = input[..end].split_at(digits.count());
    let is_valid = match syntax {
        Syntax::Strict => rest.strip_suffix(b"\r").is_some_and(|rest| {
            let after_padding = rest.iter().find(|byte| !b" \t".contains(byte));
            matches!(after_padding, None | Some(b';')) && !rest.contains(&b'\r')
        }),
        // Taking `0x1f` for a zero would end the body cleanly, with its data missing.
        Syntax::Lenient => !rest.first().is_some_and(u8::is_ascii_alphabetic),
    };
    let digits = std::str::from_utf8(digits).ok().filter(|_| is_valid);
    let size = u64::from_str_radix(digits.ok_or(Malformed)?, 16).map_err(|_| Malformed)?;
    input.advance(end + 1);
    Ok(Some(size))
}

/// Reads the trailers and the empty line after them.
fn take_end(input: &mut BytesMut, syntax: Syntax) -> Result<Option<Piece>, Malformed> {
    if input.starts_with(b"\r\n") {
        input.advance(2);
        return Ok(Some(Piece::End(None)));
    }
    let block = &input[..input.len().min(MAX_TRAILERS)];
    let parsed = match syntax {
        Syntax::Strict => parse::trailers(block),
        Syntax::Lenient => lenient::fields(block),
    };
    let Some((trailers, length)) = parsed.map_err(|_| Malformed)? else {
        return wait_for_more(input, MAX_TRAILERS);
    };
    input.advance(length);
    let trailers = Some(trailers.to_trailers()).filter(|map| !map.is_empty());
    Ok(Some(Piece::End(trailers)))
}

fn wait_for_more<T>(input: &[u8], limit: usize) -> Result<Option<T>, Malformed> {
    if input.len() < limit {
        Ok(None)
    } else {
        Err(Malformed)
    }
}
