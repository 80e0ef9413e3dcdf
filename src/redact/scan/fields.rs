//! Finds the pieces of text in a body, and where each lies.
//!
//! These are scanners and not parsers: the body may be cut short, and a regex has to match its very bytes.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::text::{self, Char, Escape};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Xml,
    Html,
    Text,
    /// Such as protobuf.
    Binary,
}

/// A JSON value, an element's text, or a stretch of plain text.
#[derive(Debug, Clone)]
pub struct Field {
    pub format: Format,
    /// Of its key or element, as lower-case letters and digits.
    pub name: String,
    pub depth: usize,
    /// Where its key or opening tag starts.
    pub label: usize,
    pub value: Range<usize>,
    /// Whether it is a JSON string. In broken JSON, the quotes beside a bare word are those of its neighbours.
    pub is_quoted: bool,
}

impl Field {
    pub fn unnamed(format: Format, value: Range<usize>) -> Self {
        Self {
            format,
            name: String::new(),
            depth: 0,
            label: value.start,
            value,
            is_quoted: false,
        }
    }

    pub fn chars(&self, body: &[u8]) -> Vec<Char> {
        let escapes: &[Escape] = match self.format {
            Format::Json => &[text::backslash],
            Format::Xml => &[text::entity],
            Format::Html => &[text::entity, text::tag],
            Format::Text | Format::Binary => &[],
        };
        text::decode(body, self.value.clone(), escapes)
    }
}

pub fn compile(source: &str) -> Regex {
    Regex::new(source).expect("a constant, which the tests use")
}

/// The format is read off the bytes, because error pages often have the wrong `Content-Type`.
pub fn split(body: &[u8]) -> Vec<Field> {
    static JSON: LazyLock<Regex> =
        LazyLock::new(|| compile(r#"(?-u)\A([\[{\s]*[\[{]\s*"|"([^"\\]|\\.)*"\z)"#));
    static HTML: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?i-u)<(!doctype html|html|head|h1|p|pre|div|br)[\s>/]"));
    let whole = plain(body);
    let content = &body[whole.value.clone()];
    if JSON.is_match(content) {
        json(body)
    } else if content.starts_with(b"<") && HTML.is_match(content) {
        markup(body, Format::Html)
    } else if content.starts_with(b"<") {
        markup(body, Format::Xml)
    } else if content.iter().any(|byte| is_binary(*byte)) {
        binary(body)
    } else {
        vec![whole]
    }
}

/// The whole body as one piece of text.
pub fn plain(body: &[u8]) -> Field {
    let mark = if body.starts_with(b"\xef\xbb\xbf") {
        3
    } else {
        0
    };
    Field::unnamed(Format::Text, trim(body, mark..body.len()))
}

fn trim(body: &[u8], range: Range<usize>) -> Range<usize> {
    let start = range.end - body[range.clone()].trim_ascii_start().len();
    start..start + body[range].trim_ascii().len()
}

/// Text may hold the escape character, for colours.
fn is_binary(byte: u8) -> bool {
    byte < b' ' && !byte.is_ascii_whitespace() && byte != 0x1b
}

pub fn simplify(name: &[u8]) -> String {
    let letters = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    letters
        .take(64)
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}

fn json(body: &[u8]) -> Vec<Field> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| compile(r#"(?s-u)"([^"\\]|\\.)*("(\s*:)?)?|[\[\]{}]|[\w.+-]+"#));
    let mut fields = Vec::new();
    // The items of an array go by the array's name, and an object's `value` by the object's.
    let mut enclosing: Vec<String> = Vec::new();
    let mut key: Option<(usize, String)> = None;
    for token in TOKEN.find_iter(body) {
        let value = match token.as_bytes() {
            [b'"', name @ .., b':'] if name.trim_ascii_end().ends_with(b"\"") => {
                key = Some((token.start(), simplify(name)));
                continue;
            }
            b"]" | b"}" => {
                enclosing.pop();
                continue;
            }
            b"[" | b"{" => None,
            [b'"', .., b'"'] => Some(token.start() + 1..token.end() - 1),
            [b'"', ..] => Some(token.start() + 1..token.end()),
            _ => Some(token.range()),
        };
        let (label, name) = key.take().unwrap_or((token.start(), String::new()));
        let name = match (name.as_str(), enclosing.last()) {
            ("" | "value", Some(outer)) if !outer.is_empty() => outer.clone(),
            _ => name,
        };
        match value {
            None => enclosing.push(name),
            Some(value) if value.is_empty() || token.as_bytes() == b"null" => {}
            Some(value) => fields.push(Field {
                format: Format::Json,
                name,
                depth: enclosing.len(),
                label,
                is_quoted: value.start > token.start(),
                value,
            }),
        }
    }
    fields
}

fn markup(body: &[u8], format: Format) -> Vec<Field> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let unread = ["script", "style", "svg", "nav", "footer", "address"]
            .map(|name| format!(r"<{name}[\s>].*?(</{name}>|\z)"))
            .join("|");
        compile(&format!(
            r"(?is-u){unread}|<!--.*?(-->|\z)|<!\[CDATA\[|\]\]>|<[/!?a-z][^>]*(>|\z)"
        ))
    });
    const INLINE: [&str; 9] = ["a", "b", "code", "em", "i", "span", "strong", "tt", "u"];

    let mut fields = Vec::new();
    let mut open = Field::unnamed(format, 0..0);
    let mut close = |open: &Field, end: usize| {
        let value = trim(body, open.value.start..end);
        if !value.is_empty() {
            fields.push(Field {
                value,
                ..open.clone()
            });
        }
    };
    for tag in TAG.find_iter(body) {
        let bytes = tag.as_bytes();
        let qualified = bytes.split(u8::is_ascii_whitespace).next().unwrap_or(bytes);
        let local = qualified.rsplit(|byte| *byte == b':').next();
        let name = simplify(local.unwrap_or(qualified));
        if format == Format::Html && INLINE.contains(&name.as_str()) {
            continue;
        }
        close(&open, tag.start());
        open.value = tag.end()..tag.end();
        match bytes {
            [b'<', b'/', ..] => {
                open.depth = open.depth.saturating_sub(1);
                open.name.clear();
            }
            [b'<', b'!' | b'?', ..] | [.., b'/', b'>'] | b"]]>" | b"<br>" => {}
            _ => {
                open.depth += 1;
                open.name = name;
                open.label = tag.start();
            }
        }
    }
    close(&open, body.len());
    fields
}

/// The runs of printable ASCII.
fn binary(body: &[u8]) -> Vec<Field> {
    static RUN: LazyLock<Regex> = LazyLock::new(|| compile(r"(?-u)[ -~]{4,}"));
    let field = |run: regex::bytes::Match<'_>| {
        // Protobuf puts a string's length before it and a tag after it, and either may be printable.
        let prefixed = (1..=2).find_map(|skip| {
            let length = usize::from(run.as_bytes()[skip - 1]);
            let start = run.start() + skip;
            (start + length..=start + length + 2)
                .contains(&run.end())
                .then_some(start..start + length)
        });
        Field::unnamed(Format::Binary, prefixed.unwrap_or(run.range()))
    };
    RUN.find_iter(body).map(field).collect()
}
