//! Undoes `Content-Encoding` on a copy of a body's start, at a bounded cost.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use crate::message::Fields;
use crate::policy::matcher::Sample;

const MAX_CODINGS: usize = 4;

/// 32 MiB. RFC 9659 allows a sender 8.
const MAX_ZSTD_WINDOW_LOG: u32 = 25;

/// Up to `most` decoded bytes of `raw`, which is the whole body if `complete`.
pub fn decode(fields: &Fields, raw: Bytes, mut complete: bool, most: u64) -> Sample {
    let codings: Vec<Vec<u8>> = fields
        .items("content-encoding")
        .map(<[u8]>::to_ascii_lowercase)
        .filter(|coding| coding != b"identity")
        .collect();
    complete &= codings.len() <= MAX_CODINGS;
    let mut bytes = raw;
    for coding in codings.iter().rev().take(MAX_CODINGS) {
        let mut decoded = Vec::new();
        let result = decoder(coding, &bytes).and_then(|decoder| {
            decoder
                .take(most.saturating_add(1))
                .read_to_end(&mut decoded)
        });
        // Text under a wrong label, or already decoded by `curl --compressed`, is read as it is.
        if result.is_err() && std::str::from_utf8(&bytes).is_ok() {
            break;
        }
        complete &= result.is_ok() && decoded.len() as u64 <= most;
        bytes = decoded.into();
    }
    complete &= bytes.len() as u64 <= most;
    bytes.truncate(usize::try_from(most).unwrap_or(usize::MAX));
    Sample::new(bytes, complete)
}

fn decoder<'a>(coding: &[u8], bytes: &'a [u8]) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match (coding, bytes) {
        (b"gzip" | b"x-gzip", _) => Box::new(MultiGzDecoder::new(bytes)),
        // Servers disagree on whether "deflate" has a zlib header.
        (b"deflate", [a, b, ..]) if a & 0x0f == 8 && u16::from_be_bytes([*a, *b]) % 31 == 0 => {
            Box::new(ZlibDecoder::new(bytes))
        }
        (b"deflate", _) => Box::new(DeflateDecoder::new(bytes)),
        // 0x11 asks for a window of up to 1 GiB, which is no part of HTTP's brotli.
        (b"br", [first, ..]) if first & 0x7f != 0x11 => {
            Box::new(brotli_decompressor::Decompressor::new(bytes, 4096))
        }
        (b"zstd", _) => {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    })
}
