//! Text with its escapes undone, in which each character remembers its bytes on the wire.

use std::ops::Range;

/// Stands for an inline HTML tag.
pub const TAG: char = '\u{fffc}';

#[derive(Debug, Clone)]
pub struct Char {
    pub value: char,
    pub wire: Range<usize>,
}

/// Reads one escape from the start of the bytes: its character and its length.
pub type Escape = fn(&[u8]) -> Option<(char, usize)>;

pub fn decode(body: &[u8], range: Range<usize>, escapes: &[Escape]) -> Vec<Char> {
    let mut chars = Vec::with_capacity(range.len());
    let mut at = range.start;
    while at < range.end {
        let rest = &body[at..range.end];
        let (value, length) = escapes
            .iter()
            .find_map(|escape| escape(rest))
            .or_else(|| utf8(rest))
            // Latin-1 is HTTP's old default.
            .unwrap_or((char::from(rest[0]), 1));
        chars.push(Char {
            value,
            wire: at..at + length,
        });
        at += length;
    }
    chars
}

pub fn string(chars: &[Char]) -> String {
    chars.iter().map(|c| c.value).collect()
}

fn utf8(bytes: &[u8]) -> Option<(char, usize)> {
    let start = &bytes[..bytes.len().min(4)];
    let first = start.utf8_chunks().next()?.valid().chars().next()?;
    Some((first, first.len_utf8()))
}

/// JSON's `\n` or `\u0027`.
pub fn backslash(bytes: &[u8]) -> Option<(char, usize)> {
    let value = match bytes.strip_prefix(b"\\")?.first()? {
        b'u' => {
            let unit = |at: usize| {
                let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
                u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
            };
            let units = [0, 6].into_iter().map_while(unit);
            let value = char::decode_utf16(units).next()?.ok()?;
            return Some((value, 6 * value.len_utf16()));
        }
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        _ => return None,
    };
    Some((value, 2))
}

/// XML's `&quot;` or `&#39;`, and the few of HTML's that error pages use.
pub fn entity(bytes: &[u8]) -> Option<(char, usize)> {
    let rest = bytes.strip_prefix(b"&")?;
    let length = rest.iter().take(10).position(|byte| *byte == b';')?;
    let value = match str::from_utf8(&rest[..length]).ok()? {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        "nbsp" => '\u{a0}',
        "lsquo" => '‘',
        "rsquo" => '’',
        "ndash" => '–',
        "mdash" => '—',
        "hellip" => '…',
        name => {
            let number = name.strip_prefix('#')?;
            let code = match number.strip_prefix(['x', 'X']) {
                Some(hex) => u32::from_str_radix(hex, 16),
                None => number.parse(),
            };
            char::from_u32(code.ok()?)?
        }
    };
    Some((value, length + 2))
}

/// A URL's `%2F` or `%C3%A9`.
pub fn percent(bytes: &[u8]) -> Option<(char, usize)> {
    let byte = |at: usize| {
        let digits = bytes.get(at..at + 3)?.strip_prefix(b"%")?;
        u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let decoded: Vec<u8> = [0, 3, 6, 9].into_iter().map_while(byte).collect();
    utf8(&decoded).map(|(value, length)| (value, 3 * length))
}

/// `<b>` or `</a>`.
pub fn tag(bytes: &[u8]) -> Option<(char, usize)> {
    let rest = bytes.strip_prefix(b"<")?;
    let first = rest.first()?;
    if !first.is_ascii_alphabetic() && *first != b'/' {
        return None;
    }
    let length = memchr::memchr2(b'<', b'>', rest)?;
    (rest[length] == b'>').then_some((TAG, length + 2))
}
