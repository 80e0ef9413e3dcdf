//! Turns a file's bytes into text, however it was saved.

use std::string::FromUtf16Error;

use super::diagnostic::{Diagnostic, Fault};

/// `None` if the bytes do not begin as UTF-16 does, with a byte order mark or without.
pub fn from_utf16(bytes: &[u8]) -> Option<Result<String, FromUtf16Error>> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let (pairs, _) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    Some(String::from_utf16(&units))
}

/// UTF-8 or UTF-16, with any line ending.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String, Diagnostic> {
    let text = match from_utf16(bytes) {
        Some(text) => text.map_err(|_| 0),
        None => std::str::from_utf8(bytes)
            .map(str::to_owned)
            .map_err(|error| error.valid_up_to()),
    };
    let text = text.map_err(|valid| {
        let fault = Fault::new("the file is not valid UTF-8 or UTF-16").help("save it as UTF-8");
        let source = String::from_utf8_lossy(bytes);
        Diagnostic::at(fault, name, &source, position(&source[..valid]))
    })?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// The line and column at which `before` ends.
fn position(before: &str) -> (usize, usize) {
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}
