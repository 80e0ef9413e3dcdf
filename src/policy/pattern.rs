//! Regular expressions over bytes.

use std::sync::OnceLock;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

/// A regex, compiled when it is first needed.
#[derive(Debug, Clone)]
pub struct Pattern {
    source: String,
    shortcut: Shortcut,
    regex: OnceLock<Regex>,
}

/// What can be told without running the regex.
#[derive(Debug, Clone)]
enum Shortcut {
    /// The pattern is plain text, to be found anywhere.
    Contains(String),
    /// The pattern is plain text, and must be the whole value.
    Equals(String),
    /// Only a text that starts with this can match. It may be empty.
    Prefix(String),
}

impl Pattern {
    /// Matches anywhere in the text. Call [`Self::checked`] unless `source` is known to be valid.
    pub fn search(source: &str) -> Self {
        let shortcut = if is_literal(source) {
            Shortcut::Contains(source.to_owned())
        } else {
            let anchored = source.strip_prefix('^').unwrap_or_default();
            Shortcut::Prefix(literal_prefix(anchored))
        };
        Self {
            source: source.to_owned(),
            shortcut,
            regex: OnceLock::new(),
        }
    }

    /// Matches only the whole text, so that `0` does not match `4200`.
    pub fn whole(source: &str) -> Self {
        let shortcut = if is_literal(source) {
            Shortcut::Equals(source.to_owned())
        } else {
            Shortcut::Prefix(literal_prefix(source))
        };
        Self {
            source: format!(r"\A(?:{source})\z"),
            shortcut,
            regex: OnceLock::new(),
        }
    }

    /// Says what is wrong with the regex, if anything. The compiled one is not kept: it takes tens of KiB, and most
    /// rules never meet a response that needs it.
    pub fn checked(self) -> Result<Self, String> {
        compile(&self.source)?;
        Ok(self)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// As the user wrote it.
    pub fn written(&self) -> &str {
        let inner = self.source.strip_prefix(r"\A(?:");
        inner
            .and_then(|inner| inner.strip_suffix(r")\z"))
            .unwrap_or(&self.source)
    }

    pub fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            compile(&self.source).expect("only the presets go unchecked, and a test checks those")
        })
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        match &self.shortcut {
            Shortcut::Contains(literal) => memmem::find(text, literal.as_bytes()).is_some(),
            Shortcut::Equals(literal) => text == literal.as_bytes(),
            Shortcut::Prefix(prefix) => {
                // glibc's memcmp is slow on the dangling pointer of an empty string.
                (prefix.is_empty() || text.starts_with(prefix.as_bytes()))
                    && self.regex().is_match(text)
            }
        }
    }

    /// The first group that took part in the match, or the whole match if none did.
    pub fn extract<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        let groups = self.regex().captures(text)?;
        let first = groups.iter().skip(1).flatten().next();
        Some(first.unwrap_or(groups.get_match()).as_bytes())
    }
}

/// Many patterns, tried in one pass.
#[derive(Debug, Default)]
pub struct AnyOf {
    sources: Vec<String>,
    /// Absent if one of them needs Unicode.
    set: OnceLock<Option<RegexSet>>,
}

impl AnyOf {
    pub fn new<'p>(patterns: impl Iterator<Item = &'p Pattern>) -> Self {
        Self {
            sources: patterns.map(|pattern| pattern.source.clone()).collect(),
            set: OnceLock::new(),
        }
    }

    /// False only if none of the patterns matches.
    pub fn may_match(&self, text: &[u8]) -> bool {
        let set = self.set.get_or_init(|| {
            let set = RegexSetBuilder::new(&self.sources).unicode(false).build();
            set.ok()
                .filter(|_| self.sources.iter().all(|source| source.is_ascii()))
        });
        set.as_ref().is_none_or(|set| set.is_match(text))
    }
}

/// Whether any of the patterns matches.
pub fn any(patterns: &[Pattern], text: &[u8]) -> bool {
    patterns.iter().any(|pattern| pattern.is_match(text))
}

fn compile(source: &str) -> Result<Regex, String> {
    // Without Unicode, `\xff` is a byte and `.` crosses binary data. A pattern that needs it gets it.
    let build = |unicode| RegexBuilder::new(source).unicode(unicode).build();
    let regex = if source.is_ascii() {
        build(false).or_else(|_| build(true))
    } else {
        build(true)
    };
    regex.map_err(|error| {
        // The earlier lines repeat the pattern, which may hold an expanded secret.
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default();
        cause.trim_start_matches("error: ").to_owned()
    })
}

fn is_literal(source: &str) -> bool {
    source.chars().all(stands_for_itself)
}

fn stands_for_itself(c: char) -> bool {
    c.is_ascii_alphanumeric() || " /_-:=,'\"".contains(c)
}

/// The plain text with which every match of an anchored regex starts.
fn literal_prefix(source: &str) -> String {
    if source.contains('|') {
        return String::new();
    }
    let mut prefix = String::new();
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        if stands_for_itself(c) {
            prefix.push(c);
        } else if c == '\\' && chars.next() == Some('.') {
            prefix.push('.');
        } else {
            break;
        }
    }
    // A `?` or a `*` may follow the last character.
    prefix.pop();
    prefix
}
