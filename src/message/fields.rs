//! Header fields, kept as HTTP/1 lines in their own order and spelling.

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};

const SEPARATOR: &[u8] = b": ";
const LINE_END: &[u8] = b"\r\n";

/// Room for the fields that a proxy adds, so that adding them does not move the rest.
const SPARE_BYTES: usize = 96;
const SPARE_LINES: usize = 2;

/// A list of fields. A head has few, so a search costs less than building a map would.
///
/// Names are compared without regard to case. Callers pass only names and values that a parser has
/// accepted or that abide has made, so neither holds a line break.
#[derive(Clone, Default)]
pub struct Fields {
    /// Every line that was ever added. One that was removed stays here, but leaves `lines`.
    bytes: Vec<u8>,
    lines: Vec<Line>,
    /// The `name_bit` of each name. It rules out most searches for a field that is absent.
    name_bits: u64,
}

/// Where one `Name: value\r\n` lies in the bytes.
#[derive(Clone, Copy)]
struct Line {
    start: u32,
    name_end: u32,
    end: u32,
}

impl Line {
    fn name(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.name_end as usize]
    }

    fn value(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.name_end as usize + SEPARATOR.len()..self.end as usize - LINE_END.len()]
    }

    #[inline(always)]
    fn is_named(self, name: &str, bytes: &[u8]) -> bool {
        (self.name_end - self.start) as usize == name.len()
            && same_name(self.name(bytes), name.as_bytes())
    }
}

/// Compares two names of the same length. Most are spelled `Like-This` or `like-this`, so the
/// comparison has to fold case, and it does so for eight bytes at a time.
#[inline(never)]
fn same_name(one: &[u8], other: &[u8]) -> bool {
    // Of the bytes that a name may hold, this bit also turns `^` into `~`. No header that matters has either.
    let fold = |word: &[u8; 8]| u64::from_ne_bytes(*word) | 0x2020_2020_2020_2020;
    let (Some(last), Some(other_last)) = (one.last_chunk(), other.last_chunk()) else {
        return one.iter().zip(other).all(|(a, b)| (a ^ b) & !0x20 == 0);
    };
    let mut words = one.as_chunks().0.iter().zip(other.as_chunks().0);
    fold(last) == fold(other_last) && words.all(|(word, other_word)| fold(word) == fold(other_word))
}

/// One of 64 bits, by a name's length and its first letter.
#[inline(always)]
fn name_bit(name: &[u8]) -> u64 {
    let letter = name.first().map_or(0, |first| usize::from(first & 0x1f));
    1 << ((name.len() * 7 + letter) % 64)
}

impl Fields {
    #[inline]
    pub fn with_capacity(lines: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes + SPARE_BYTES),
            lines: Vec::with_capacity(lines + SPARE_LINES),
            name_bits: 0,
        }
    }

    /// The fields that a parser has found in `block`, given as slices of it. The block is copied once, and
    /// only a line that is not plainly `Name: value\r\n` is written anew.
    #[inline]
    pub fn from_block<'b>(
        block: &'b [u8],
        parsed: impl ExactSizeIterator<Item = (&'b [u8], &'b [u8])>,
    ) -> Self {
        let mut fields = Self::with_capacity(parsed.len(), block.len());
        fields.bytes.extend_from_slice(block);
        let offset = |part: &[u8]| part.as_ptr().addr().wrapping_sub(block.as_ptr().addr());
        for (name, value) in parsed {
            let name_end = offset(name) + name.len();
            let value_end = name_end + SEPARATOR.len() + value.len();
            let is_plain = offset(value) == name_end + SEPARATOR.len()
                && block[name_end..].starts_with(SEPARATOR)
                && block[value_end..].starts_with(LINE_END);
            if is_plain {
                fields.lines.push(Line {
                    start: offset(name) as u32,
                    name_end: name_end as u32,
                    end: (value_end + LINE_END.len()) as u32,
                });
                fields.name_bits |= name_bit(name);
            } else {
                fields.push(name, value);
            }
        }
        fields
    }

    /// A copy with room for a few more fields.
    pub fn copy_for_editing(&self) -> Self {
        let mut copy = Self::with_capacity(self.lines.len(), self.bytes.len());
        copy.bytes.extend_from_slice(&self.bytes);
        copy.lines.extend_from_slice(&self.lines);
        copy.name_bits = self.name_bits;
        copy
    }

    /// The memory that the fields take.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.lines.len() * size_of::<Line>()
    }

    /// Names and values, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let split = |line: &Line| (line.name(&self.bytes), line.value(&self.bytes));
        self.lines.iter().map(split)
    }

    #[inline]
    fn candidates(&self, name: &str) -> &[Line] {
        if self.name_bits & name_bit(name.as_bytes()) == 0 {
            return &[];
        }
        &self.lines
    }

    /// The value of each line with this name.
    #[inline]
    pub fn get_all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.candidates(name)
            .iter()
            .filter(|line| line.is_named(name, &self.bytes))
            .map(|line| line.value(&self.bytes))
    }

    /// The value of the first line with this name.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.get_all(name).next()
    }

    /// The first value, if it is UTF-8.
    #[inline]
    pub fn text(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.get(name)?).ok()
    }

    #[inline]
    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The items of a comma-separated field, over all its lines.
    #[inline]
    pub fn items<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.get_all(name)
            .flat_map(|value| value.split(|byte| *byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|item| !item.is_empty())
    }

    /// Whether `item` is one of a comma-separated field's items, in any case.
    #[inline]
    pub fn lists(&self, name: &str, item: &str) -> bool {
        self.contains(name)
            && self
                .items(name)
                .any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
    }

    /// Adds a line, with the name spelled as it is given.
    #[inline]
    pub fn push(&mut self, name: &[u8], value: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name);
        let line = self.finish_line(start, value);
        self.lines.push(line);
        self.name_bits |= name_bit(name);
    }

    /// Adds a line, with the name spelled `Like-This`. Some HTTP/1 peers know no other spelling.
    pub fn append(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let start = self.bytes.len();
        self.push(name.as_bytes(), value.as_ref());
        let mut starts_word = true;
        for byte in &mut self.bytes[start..start + name.len()] {
            if starts_word {
                byte.make_ascii_uppercase();
            }
            starts_word = *byte == b'-';
        }
    }

    /// Gives the field this one value. A field that was there keeps its place and its spelling.
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let is_named = |line: &Line| line.is_named(name, &self.bytes);
        let Some(first) = self.candidates(name).iter().position(is_named) else {
            return self.append(name, value);
        };
        self.replace_value(first, value.as_ref());
        let is_named = |line: &mut Line| line.is_named(name, &self.bytes);
        self.lines.extract_if(first + 1.., is_named).for_each(drop);
    }

    /// Replaces each value for which `edit` gives a new one.
    pub fn edit(&mut self, name: &str, edit: impl Fn(&[u8]) -> Option<Vec<u8>>) {
        for index in 0..self.candidates(name).len() {
            let line = self.lines[index];
            if line.is_named(name, &self.bytes)
                && let Some(value) = edit(line.value(&self.bytes))
            {
                self.replace_value(index, &value);
            }
        }
    }

    fn replace_value(&mut self, index: usize, value: &[u8]) {
        let old = self.lines[index];
        let start = self.bytes.len();
        self.bytes
            .extend_from_within(old.start as usize..old.name_end as usize);
        self.lines[index] = self.finish_line(start, value);
    }

    /// Completes the line whose name has been written from `start` on.
    #[inline]
    fn finish_line(&mut self, start: usize, value: &[u8]) -> Line {
        debug_assert!(!value.contains(&b'\r') && !value.contains(&b'\n'));
        let name_end = self.bytes.len();
        self.bytes.extend_from_slice(SEPARATOR);
        self.bytes.extend_from_slice(value);
        self.bytes.extend_from_slice(LINE_END);
        Line {
            start: start as u32,
            name_end: name_end as u32,
            end: self.bytes.len() as u32,
        }
    }

    #[inline]
    pub fn remove(&mut self, name: &str) {
        if self.contains(name) {
            self.lines.retain(|line| !line.is_named(name, &self.bytes));
        }
    }

    /// Keeps the lines whose names `keep` allows.
    pub fn retain(&mut self, keep: impl Fn(&[u8]) -> bool) {
        self.lines.retain(|line| keep(line.name(&self.bytes)));
    }

    /// Writes the lines as HTTP/1 has them.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        for run in self.lines.chunk_by(|line, next| line.end == next.start) {
            out.extend_from_slice(
                &self.bytes[run[0].start as usize..run[run.len() - 1].end as usize],
            );
        }
    }

    /// The fields as hyper and h2 take them.
    pub fn to_map(&self) -> HeaderMap {
        let mut map = HeaderMap::with_capacity(self.lines.len());
        for (name, value) in self.iter() {
            // These accept all that httparse does.
            if let Ok(name) = HeaderName::from_bytes(name)
                && let Ok(value) = HeaderValue::from_bytes(value)
            {
                map.append(name, value);
            }
        }
        map
    }

    /// Trailers as a body carries them. A `HeaderMap` forgets how names were spelled, and `curl -i` prints them
    /// with the body. So a value's one spare bit, `sensitive`, notes a name that came in lower case.
    pub fn to_trailers(&self) -> HeaderMap {
        let mut map = self.to_map();
        for (name, value) in &mut map {
            value.set_sensitive(self.iter().any(|(own, _)| own == name.as_str().as_bytes()));
        }
        map
    }

    pub fn from_trailers(map: &HeaderMap) -> Self {
        let mut fields = Self::default();
        for (name, value) in map {
            if value.is_sensitive() {
                fields.push(name.as_ref(), value.as_bytes());
            } else {
                fields.append(name.as_str(), value);
            }
        }
        fields
    }

    /// gRPC proper. gRPC-Web is ordinary HTTP.
    #[inline]
    pub fn is_grpc(&self) -> bool {
        self.get("content-type")
            .and_then(|value| value.strip_prefix(b"application/grpc"))
            .is_some_and(|rest| !rest.starts_with(b"-"))
    }

    /// Whether the body is a stream of server-sent events.
    pub fn is_event_stream(&self) -> bool {
        const MEDIA_TYPE: &[u8] = b"text/event-stream";
        self.get("content-type")
            .and_then(|value| value.get(..MEDIA_TYPE.len()))
            .is_some_and(|name| name.eq_ignore_ascii_case(MEDIA_TYPE))
    }

    /// The Content-Length, if there is just one and it is a plain number.
    #[inline]
    pub fn content_length(&self) -> Option<u64> {
        let mut values = self.get_all("content-length");
        Self::number(values.next()?).filter(|_| values.next().is_none())
    }

    /// A value that is nothing but decimal digits.
    pub fn number(digits: &[u8]) -> Option<u64> {
        digits.first()?;
        digits.iter().try_fold(0u64, |number, digit| {
            let digit = char::from(*digit).to_digit(10)?;
            number.checked_mul(10)?.checked_add(digit.into())
        })
    }
}

impl From<&HeaderMap> for Fields {
    fn from(map: &HeaderMap) -> Self {
        let line_size = |(name, value): (&HeaderName, &HeaderValue)| {
            name.as_str().len() + SEPARATOR.len() + value.len() + LINE_END.len()
        };
        let mut fields = Self::with_capacity(map.len(), map.iter().map(line_size).sum());
        for (name, value) in map {
            fields.append(name.as_str(), value);
        }
        fields
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Fields {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut fields = Self::default();
        for (name, value) in pairs {
            fields.append(name, value);
        }
        fields
    }
}

/// Shows the names alone, since a value may be a secret.
impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.iter().map(|(name, _)| String::from_utf8_lossy(name));
        f.debug_list().entries(names).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_keep_order_and_spelling() {
        let mut fields = Fields::default();
        for (name, value) in [("hOST", "a"), ("x-a", "1"), ("Host", "b"), ("X-B", "2")] {
            fields.push(name.as_bytes(), value.as_bytes());
        }
        fields.set("host", "c");
        fields.set("x-new-one", "3");
        fields.remove("x-b");
        fields.edit("x-a", |value| Some([value, b"0"].concat()));
        let mut out = Vec::new();
        fields.write_to(&mut out);
        assert_eq!(out, b"hOST: c\r\nx-a: 10\r\nX-New-One: 3\r\n");
    }

    #[test]
    fn only_one_plain_number_is_a_length() {
        let length = |values: &[&str]| {
            let lines = values.iter().map(|value| ("content-length", *value));
            Fields::from_iter(lines).content_length()
        };
        assert_eq!(length(&["012"]), Some(12));
        for odd in [
            &["+1"][..],
            &[""],
            &["1, 1"],
            &["1", "1"],
            &["99999999999999999999"],
        ] {
            assert_eq!(length(odd), None, "{odd:?}");
        }
    }
}
