//! Regular expressions over bytes.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

/// A regex. Several in a list mean any of them.
#[derive(Debug, Clone)]
pub struct Pattern {
    source: String,
    /// What any match starts with. It rules most paths out without the regex.
    prefix: String,
    regex: OnceLock<Regex>,
}

impl Pattern {
    /// Matches anywhere in the text. It is compiled when first needed, so only a checked one may be used.
    pub fn search(source: &str) -> Self {
        Self {
            source: source.to_owned(),
            prefix: literal_prefix(source),
            regex: OnceLock::new(),
        }
    }

    /// Matches only the whole text, so that `0` does not match `4200`.
    pub fn whole(source: &str) -> Self {
        Self::search(&format!(r"\A(?:{source})\z"))
    }

    /// Compiles it now.
    pub fn checked(self) -> Result<Self, String> {
        Ok(Self {
            regex: compile(&self.source)?.into(),
            ..self
        })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            compile(&self.source).expect("only the presets go unchecked, and a test checks those")
        })
    }
}

fn compile(source: &str) -> Result<Regex, String> {
    // Without Unicode, `\xff` is a byte and `.` crosses binary data. A pattern that needs it gets it.
    let build = |unicode| RegexBuilder::new(source).unicode(unicode).build();
    let regex = if source.is_ascii() {
        build(false).or_else(|_| build(true))
    } else {
        build(true)
    };
    // The error's earlier lines repeat the pattern, which may hold an expanded secret.
    regex.map_err(|error| {
        error
            .to_string()
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("error: ")
            .to_owned()
    })
}

/// The plain text after a leading `^`, less its last character, to which a `?` or a `*` could apply.
fn literal_prefix(source: &str) -> String {
    let anchored = source
        .strip_prefix('^')
        .filter(|_| !source.contains('|'))
        .unwrap_or_default();
    let (mut prefix, mut rest) = (String::new(), anchored);
    while let Some(tail) = rest
        .strip_prefix(|c: char| c.is_ascii_alphanumeric() || "/_-".contains(c))
        .or(rest.strip_prefix(r"\."))
    {
        prefix.extend(rest[..rest.len() - tail.len()].chars().last());
        rest = tail;
    }
    prefix.pop();
    prefix
}

/// Whether any of the patterns matches.
pub fn any(patterns: &[Pattern], text: &[u8]) -> bool {
    patterns.iter().any(|pattern| {
        text.starts_with(pattern.prefix.as_bytes()) && pattern.regex().is_match(text)
    })
}
