//! Plain text in which `*` stands for any text: how rules name error codes and messages.

use memchr::memmem;

/// An error code, which must be the whole of the response's, in the same case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code {
    start: String,
    /// What follows the `*`, if there is one.
    end: Option<String>,
}

impl Code {
    /// `None` if the text has more than one `*`.
    pub fn new(text: &str) -> Option<Self> {
        let mut pieces = text.split('*').map(str::to_owned);
        let code = Self {
            start: pieces.next()?,
            end: pieces.next(),
        };
        pieces.next().is_none().then_some(code)
    }

    pub fn matches(&self, code: &str) -> bool {
        match &self.end {
            None => code == self.start,
            Some(end) => code
                .strip_prefix(&self.start)
                .is_some_and(|rest| rest.ends_with(end)),
        }
    }
}

/// Words to find in an error's message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Phrase(String);

impl Phrase {
    pub fn new(text: &str) -> Self {
        Self(fold(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `message` must have been through [`fold`].
    pub fn is_in(&self, message: &str) -> bool {
        let mut rest = message.as_bytes();
        for piece in self.0.split('*') {
            match memmem::find(rest, piece.as_bytes()) {
                Some(start) => rest = &rest[start + piece.len()..],
                None => return false,
            }
        }
        true
    }
}

/// Evens out what varies between two spellings of a message: case, white space and curly quotes.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '‘' | '’' => folded.push('\''),
            '“' | '”' => folded.push('"'),
            _ if c.is_whitespace() && folded.ends_with(' ') => {}
            _ if c.is_whitespace() => folded.push(' '),
            _ if c.is_ascii() => folded.push(c.to_ascii_lowercase()),
            _ => folded.extend(c.to_lowercase()),
        }
    }
    folded
}
