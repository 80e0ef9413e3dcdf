//! Writes tokens and bytes as a regex or a phrase.
//!
//! The regex holds no quote `'`, no `${` and nothing unprintable, so it is safe between single quotes in a shell
//! and in YAML.

use std::fmt::Write;

use super::tokens::{Kind, Token};
use crate::policy::phrase::fold;
use crate::redact::scan::text::TAG;

pub struct Renderer<'a> {
    body: &'a [u8],
    /// One regex cannot hold both Unicode characters and bytes that are not UTF-8.
    is_utf8: bool,
}

impl<'a> Renderer<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self {
            body,
            is_utf8: str::from_utf8(body).is_ok(),
        }
    }

    pub fn tokens(&self, tokens: &[Token]) -> String {
        let token = |token: &Token| {
            let wire = &self.body[token.wire.clone()];
            match token.kind {
                // Two values that only a tag parts are one, and the tag may hold spaces.
                Kind::Value if wire.iter().any(u8::is_ascii_whitespace) => ".+?".into(),
                Kind::Value => r"\S+".into(),
                Kind::Values if is_amount(wire) => r"\d.*?".into(),
                Kind::Values => ".+?".into(),
                Kind::Space if wire != b" " => r"\s+".into(),
                Kind::Mark if token.text.starts_with(TAG) && wire[0] == b'<' => "<[^>]*>".into(),
                Kind::Word | Kind::Space | Kind::Mark => self.literal(wire),
            }
        };
        tokens.iter().map(token).collect()
    }

    pub fn literal(&self, bytes: &[u8]) -> String {
        let mut regex = String::new();
        if self.is_utf8 {
            let valid = bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
            for c in valid {
                push_char(&mut regex, c);
            }
            return regex;
        }
        for byte in bytes {
            if byte.is_ascii() {
                push_char(&mut regex, char::from(*byte));
            } else {
                _ = write!(regex, r"\x{byte:02x}");
            }
        }
        regex
    }
}

/// The excerpts as one phrase, in lower case. A `*` stands for each value, for each gap between excerpts, and for
/// each character that a shell or YAML could take for something else.
pub fn phrase<'t>(excerpts: impl Iterator<Item = &'t [Token]>) -> String {
    let mut text = String::new();
    for excerpt in excerpts {
        text.extend(
            excerpt
                .iter()
                .map(|token| if token.is_value() { "*" } else { &token.text }),
        );
        text.push('*');
    }
    let is_special = |c: char| !c.is_alphanumeric() && !" -_.,:/=".contains(c);
    let folded = fold(&text);
    // A piece of nothing but punctuation goes with the `*` beside it, and so does a `.`, or `.*` would look like a regex.
    let pieces = folded
        .split(is_special)
        .map(|piece| piece.trim_end_matches('.'));
    let pieces: Vec<&str> = pieces
        .filter(|piece| piece.contains(char::is_alphanumeric))
        .collect();
    pieces
        .join("*")
        .trim_matches(|c: char| !c.is_alphanumeric())
        .to_owned()
}

/// A number and its unit, such as `2 minutes`. Its wildcard must not match just any words.
fn is_amount(wire: &[u8]) -> bool {
    let text = String::from_utf8_lossy(wire);
    text.split_once(' ').is_some_and(|(number, unit)| {
        number.chars().all(|c| c.is_ascii_digit() || c == '.')
            && unit.chars().all(char::is_alphabetic)
    })
}

/// A regex for exactly this text.
pub fn escape(text: &str) -> String {
    Renderer::new(b"").literal(text.as_bytes())
}

fn push_char(regex: &mut String, c: char) {
    let code = u32::from(c);
    _ = match c {
        '\\' | '.' | '+' | '*' | '?' | '(' | ')' | '|' | '[' | ']' | '{' | '}' | '^' | '$' => {
            write!(regex, r"\{c}")
        }
        '\'' | '\0'..='\x1f' | '\x7f' => write!(regex, r"\x{code:02x}"),
        _ if c.is_ascii() || is_visible(c) => write!(regex, "{c}"),
        '\0'..='\u{ffff}' => write!(regex, r"\u{code:04x}"),
        _ => write!(regex, r"\U{code:08x}"),
    };
}

/// Whether it shows as itself, and does nothing to the text around it.
pub fn is_visible(c: char) -> bool {
    c.is_ascii_graphic() || c.is_alphanumeric() || c.escape_debug().len() == 1
}
