//! The `{{...}}` templates of a `confirm` probe, and how a value is escaped for the place where it lands.

use std::fmt::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use serde_json_path::JsonPath;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Debug, Clone, PartialEq)]
pub enum Variable {
    Path,
    Location,
    Json(JsonPath),
    Group(String),
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path => f.write_str("{{path}}"),
            Self::Location => f.write_str("{{location}}"),
            Self::Json(path) => write!(f, "{{{{json:{path}}}}}"),
            Self::Group(name) => write!(f, "{{{{{name}}}}}"),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Value {
    /// Part of a URL, already percent-encoded.
    Encoded(String),
    Plain(Vec<u8>),
}

/// Where a value lands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Url,
    Form,
    /// Inside a JSON or JSONPath string.
    Quoted,
    Regex,
    /// In an error's code or message.
    Phrase,
    Raw,
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Variable(Variable),
}

#[derive(Debug, Clone)]
pub struct Template(Vec<Part>);

impl Template {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some(found) = text.find("{{") {
            // In `{{{name}}` the first brace is text.
            let start = found + text[found..].bytes().take_while(|&b| b == b'{').count() - 2;
            let (name, rest) = text[start + 2..]
                .split_once("}}")
                .ok_or("`{{` is never closed")?;
            let variable = match name.trim() {
                "path" => Variable::Path,
                "location" => Variable::Location,
                name => match name.strip_prefix("json:") {
                    Some(path) => Variable::Json(
                        JsonPath::parse(path.trim())
                            .map_err(|error| format!("invalid JSONPath: {}", error.message()))?,
                    ),
                    None => Variable::Group(name.to_owned()),
                },
            };
            parts.extend([
                Part::Text(text[..start].to_owned()),
                Part::Variable(variable),
            ]);
            text = rest;
        }
        parts.push(Part::Text(text.to_owned()));
        Ok(Self(parts))
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable(variable) => Some(variable),
            Part::Text(_) => None,
        })
    }

    pub fn fill(
        &self,
        place: Place,
        lookup: &dyn Fn(&Variable) -> Result<Value, String>,
    ) -> Result<Vec<u8>, String> {
        let mut filled = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled.extend_from_slice(text.as_bytes()),
                Part::Variable(variable) => {
                    let in_query = place == Place::Url && filled.contains(&b'?');
                    let escaped = lookup(variable).and_then(|value| {
                        escape(value, if in_query { Place::Form } else { place })
                    });
                    filled.extend(escaped.map_err(|why| format!("cannot fill {variable}: {why}"))?);
                }
            }
        }
        Ok(filled)
    }
}

fn escape(value: Value, place: Place) -> Result<Vec<u8>, String> {
    let plain = match value {
        Value::Encoded(text) if place == Place::Url => return Ok(text.into_bytes()),
        Value::Encoded(text) => percent_decode(text.as_bytes()).collect(),
        Value::Plain(bytes) => bytes,
    };
    let mut text = String::new();
    match place {
        // A phrase has no way to escape its wildcard, and an empty value would be found anywhere.
        Place::Phrase if plain.is_empty() || plain.contains(&b'*') => {
            return Err("it is empty or holds a `*`".into());
        }
        Place::Raw | Place::Phrase => return Ok(plain),
        // Some servers decode `%2F` before they resolve `..`, so encoding alone is not enough.
        Place::Url if plain.is_empty() || has_dot_segment(&plain) => {
            return Err("it is not a usable path segment".into());
        }
        Place::Url | Place::Form => text.extend(percent_encode(&plain, RESERVED)),
        Place::Quoted => {
            for c in std::str::from_utf8(&plain)
                .map_err(|_| "it is not text")?
                .chars()
            {
                match c {
                    '"' | '\'' | '\\' | '\0'..'\x20' => _ = write!(text, "\\u{:04x}", u32::from(c)),
                    _ => text.push(c),
                }
            }
        }
        Place::Regex => {
            text.push_str("(?-u:");
            for byte in plain.iter() {
                _ = write!(text, "\\x{byte:02x}");
            }
            text.push(')');
        }
    }
    Ok(text.into_bytes())
}

/// Whether a server could read part of this path as `.` or `..`, however it is spelled.
pub fn has_dot_segment(path: &[u8]) -> bool {
    let decoded: Vec<u8> = percent_decode(path).collect();
    decoded
        .split(|byte| b"/\\;".contains(byte))
        .any(|segment| segment == b"." || segment == b"..")
}
