//! Walks the keys and values of a body in JSON, XML or form encoding.
//!
//! A parser would refuse a body that is cut short, and would build a tree for each successful write. These walks
//! check nothing and decode no escapes: a name that they miss only costs a retry.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Values that are nested deeper than this are skipped.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// The keys of the objects or elements around it, outermost first. A JSON document's own is empty.
    pub parents: &'a [&'a str],
    pub key: &'a str,
    pub value: &'a str,
}

/// A form's first key is no longer than this.
const MAX_FIRST_KEY: usize = 256;

#[derive(Clone, Copy)]
enum Format {
    Json,
    Xml,
    Form,
}

/// The format, and the body from its first token on. It is told from the body itself, since clients often mislabel it.
fn sniff(body: &[u8]) -> Option<(Format, &[u8])> {
    let body = (body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).trim_ascii();
    let mut key = body
        .iter()
        .take(MAX_FIRST_KEY)
        .take_while(|byte| byte.is_ascii_graphic());
    let format = match body.first()? {
        b'{' | b'[' => Format::Json,
        b'<' => Format::Xml,
        _ if key.any(|byte| *byte == b'=') && !body.contains(&b'\n') => Format::Form,
        _ => return None,
    };
    Some((format, body))
}

/// Whether a walk could find anything in this body.
pub fn has_fields(body: &[u8]) -> bool {
    sniff(body).is_some()
}

pub fn walk(body: &[u8], visit: &mut dyn FnMut(Field<'_>)) {
    let Some((format, body)) = sniff(body) else {
        return;
    };
    // A body that is cut short may end inside a character.
    let valid = str::from_utf8(body).or_else(|error| str::from_utf8(&body[..error.valid_up_to()]));
    let text = valid.unwrap_or_default();
    match format {
        Format::Json => walk_json(text, visit),
        Format::Xml => walk_xml(text, visit),
        Format::Form => walk_form(text, visit),
    }
}

/// Also for a URL's query.
pub fn walk_form(text: &str, visit: &mut dyn FnMut(Field<'_>)) {
    for pair in text.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let spaced = if value.contains('+') {
            Cow::Owned(value.replace('+', " "))
        } else {
            Cow::Borrowed(value)
        };
        visit(Field {
            parents: &[],
            key: &decode(key),
            value: &decode(&spaced),
        });
    }
}

pub fn decode(text: &str) -> Cow<'_, str> {
    if !text.contains('%') {
        return text.into();
    }
    percent_decode_str(text).decode_utf8_lossy()
}

/// The items of a list have the list's key.
fn walk_json(mut rest: &str, visit: &mut dyn FnMut(Field<'_>)) {
    let mut parents = Vec::with_capacity(8);
    let mut key = "";
    while let Some(first) = rest.bytes().next().filter(|_| parents.len() <= MAX_DEPTH) {
        let value;
        match first {
            b'"' => {
                let Some(end) = string_end(rest.as_bytes()) else {
                    return;
                };
                (value, rest) = (&rest[1..end], rest[end + 1..].trim_ascii_start());
            }
            _ if first.is_ascii_alphanumeric() => {
                let end = rest
                    .bytes()
                    .position(|byte| !byte.is_ascii_alphanumeric() && byte != b'.');
                let Some(end) = end else { return };
                (value, rest) = rest.split_at(end);
            }
            _ => {
                match first {
                    b'{' => parents.push(key),
                    b'}' => key = parents.pop().unwrap_or_default(),
                    _ => {}
                }
                rest = &rest[rest.ceil_char_boundary(1)..];
                continue;
            }
        }
        if rest.starts_with(':') {
            key = value;
        } else if value != "null" {
            visit(Field {
                parents: &parents,
                key,
                value,
            });
        }
    }
}

/// The position of the quote that closes the string at the start of `text`.
fn string_end(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

fn walk_xml(text: &str, visit: &mut dyn FnMut(Field<'_>)) {
    let mut open = Vec::with_capacity(8);
    let mut value = "";
    for (tag, after) in text.split('<').filter_map(|piece| piece.split_once('>')) {
        if tag.starts_with('/') {
            if let Some(key) = open.pop().filter(|_| !value.is_empty()) {
                visit(Field {
                    parents: &open,
                    key,
                    value,
                });
            }
        } else if open.len() > MAX_DEPTH {
            return;
        } else if !tag.starts_with(['?', '!']) && !tag.ends_with('/') {
            open.push(tag.split_ascii_whitespace().next().unwrap_or_default());
        }
        value = after.trim_ascii();
    }
}
