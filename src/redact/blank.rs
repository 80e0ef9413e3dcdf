//! Blanks credentials where a response repeats them.
//!
//! A server may repeat a secret escaped for JSON, HTML or a URL, wrapped, or cut short. So both texts are reduced
//! to their letters and digits before they are compared, and any long enough piece of a secret counts.

use std::collections::HashSet;
use std::ops::Range;

use percent_encoding::percent_decode;

use super::{BLANK, Credentials, MAX_SEARCHES, PIECE};
use crate::learn::text::{self, Char};

impl Credentials {
    /// Blanks only a secret that stands there whole. It is quick enough for a request's own thread.
    pub fn blank_whole(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= 8);
        let secrets = secrets
            .take(MAX_SEARCHES)
            .filter_map(|secret| str::from_utf8(secret).ok());
        secrets.fold(text.to_owned(), |text, secret| {
            let decoded = percent_decode(text.as_bytes()).decode_utf8_lossy();
            if !text.contains(secret) && decoded.contains(secret) {
                return decoded.replace(secret, BLANK);
            }
            text.replace(secret, BLANK)
        })
    }

    pub fn blank_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.blank(text.as_bytes())).into_owned()
    }

    pub fn blank(&self, text: &[u8]) -> Vec<u8> {
        let mut found = self.find_secrets(text);
        found.extend(self.find_quotations(text));
        found.sort_by_key(|range| range.start);
        let mut blanked = Vec::with_capacity(text.len());
        let mut done = None;
        for range in found {
            if done.is_none_or(|done| range.start > done) {
                blanked.extend(&text[done.unwrap_or(0)..range.start]);
                blanked.extend(BLANK.as_bytes());
            }
            done = done.max(Some(range.end));
        }
        blanked.extend(&text[done.unwrap_or(0)..]);
        blanked
    }

    fn find_quotations(&self, text: &[u8]) -> Vec<Range<usize>> {
        if self.quotations.is_empty() {
            return Vec::new();
        }
        let letters = letters(text);
        let reduced = text::string(&letters);
        let offsets: Vec<usize> = reduced.char_indices().map(|(offset, _)| offset).collect();
        let mut found = Vec::new();
        for quotation in self.quotations.iter().take(MAX_SEARCHES) {
            let quotation = text::string(&self::letters(quotation));
            let length = quotation.chars().count();
            for (offset, _) in reduced.match_indices(&quotation).filter(|_| length >= 2) {
                let start = offsets.partition_point(|earlier| *earlier < offset);
                let end = start + length;
                if is_boundary(&letters, start) && is_boundary(&letters, end) {
                    found.push(letters[start].wire.start..letters[end - 1].wire.end);
                }
            }
        }
        found
    }

    fn find_secrets(&self, text: &[u8]) -> Vec<Range<usize>> {
        if self.secrets.is_empty() {
            return Vec::new();
        }
        let secrets: Vec<Vec<char>> = self
            .secrets
            .iter()
            .map(|secret| values(&letters(secret)))
            .collect();
        let (long, short): (Vec<_>, Vec<_>) =
            secrets.iter().partition(|secret| secret.len() >= PIECE);
        let pieces: HashSet<&[char]> = long
            .iter()
            .flat_map(|secret| secret.windows(PIECE))
            .collect();
        let short: HashSet<&[char]> = short.iter().map(|secret| secret.as_slice()).collect();

        let letters = letters(text);
        let values = values(&letters);
        let is_boundary = |at: usize| is_boundary(&letters, at);
        let mut found = Vec::new();
        for start in 0..letters.len() {
            let ends = start + 2..=letters.len().min(start + PIECE);
            let matches = |end: &usize| match &values[start..*end] {
                piece if piece.len() == PIECE => pieces.contains(piece),
                piece => is_boundary(start) && is_boundary(*end) && short.contains(piece),
            };
            let longest = ends.rev().find(matches);
            found.extend(longest.map(|end| letters[start].wire.start..letters[end - 1].wire.end));
        }
        // This takes in the punctuation at a secret's ends, and a short secret that runs into other text.
        let exact = self
            .secrets
            .iter()
            .filter(|secret| secret.len() >= 8 || !secret.iter().all(u8::is_ascii_alphanumeric));
        for secret in exact.take(MAX_SEARCHES) {
            let starts = memchr::memmem::find_iter(text, secret);
            found.extend(starts.map(|start| start..start + secret.len()));
        }
        found
    }
}

/// The letters and digits of a text, with every kind of escape undone.
fn letters(text: &[u8]) -> Vec<Char> {
    let escapes = [text::backslash, text::entity, text::percent];
    let mut chars = text::decode(text, 0..text.len(), &escapes);
    chars.retain(|c| c.value.is_alphanumeric());
    chars
}

/// Whether a word starts or ends before the letter `at`.
fn is_boundary(letters: &[Char], at: usize) -> bool {
    at == 0 || at == letters.len() || letters[at - 1].wire.end < letters[at].wire.start
}

fn values(chars: &[Char]) -> Vec<char> {
    chars.iter().map(|c| c.value.to_ascii_lowercase()).collect()
}
