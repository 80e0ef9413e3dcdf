//! Blanks credentials where a response repeats them.
//!
//! A server may repeat a secret escaped for JSON, HTML or a URL, wrapped, or cut short. So both texts are reduced
//! to their letters and digits before they are compared, and any long enough piece of a secret counts.

use std::collections::HashSet;
use std::ops::Range;

use percent_encoding::percent_decode;

use super::credentials::{Credentials, MAX_SEARCHES, MIN_PIECE};
use super::names::looks_generated;
use super::paths;
use super::redacted::{BLANK, Redacted};
use super::scan::text::{self, Char};
use super::variables::IN_ENVIRONMENT;

impl Credentials {
    /// Blanks a path's own keys, and any secret that stands in it whole. It is quick enough for a request's thread.
    pub fn blank_path(&self, path: &str) -> Redacted {
        let keys = paths::keys(path).map(|key| key.range).collect();
        let path = String::from_utf8_lossy(&replace(path.as_bytes(), keys)).into_owned();
        let known = self.texts().take(MAX_SEARCHES);
        let known = known.chain(IN_ENVIRONMENT.iter().map(String::as_str));
        let blanked = known.fold(path, |path, secret| {
            if secret.len() < 8 {
                // A short one may be a part of any word, so it has to be a whole segment or value.
                let parts = path.split_inclusive(['/', '=', ';']);
                let blank = |part: &str| match part.strip_prefix(secret) {
                    Some(end @ ("" | "/" | ";")) => [BLANK, end].concat(),
                    _ => part.to_owned(),
                };
                return parts.map(blank).collect();
            }
            let decoded = percent_decode(path.as_bytes()).decode_utf8_lossy();
            if !path.contains(secret) && decoded.contains(secret) {
                return decoded.replace(secret, BLANK);
            }
            path.replace(secret, BLANK)
        });
        Redacted(blanked.into())
    }

    pub fn blank_text(&self, text: &str) -> Redacted {
        Redacted(String::from_utf8_lossy(&self.blank(text.as_bytes())).into())
    }

    pub fn blank(&self, text: &[u8]) -> Vec<u8> {
        let letters = letters(text);
        let mut found = self.find_pieces(&letters);
        found.extend(self.find_exact(text));
        found.extend(self.find_quotations(&letters));
        if self.is_partial {
            found.extend(generated_words(&letters));
        }
        replace(text, found)
    }

    fn find_quotations(&self, letters: &[Char]) -> Vec<Range<usize>> {
        let reduced = text::string(letters);
        let offsets: Vec<usize> = reduced.char_indices().map(|(offset, _)| offset).collect();
        let mut found = Vec::new();
        let quotations = self.quotations.iter().take(MAX_SEARCHES).map(Vec::as_slice);
        for quotation in quotations.chain(IN_ENVIRONMENT.iter().map(String::as_bytes)) {
            let quotation = text::string(&self::letters(quotation));
            let length = quotation.chars().count();
            for (offset, _) in reduced.match_indices(&quotation).filter(|_| length >= 2) {
                let start = offsets.partition_point(|earlier| *earlier < offset);
                let end = start + length;
                if is_boundary(letters, start) && is_boundary(letters, end) {
                    found.push(letters[start].wire.start..letters[end - 1].wire.end);
                }
            }
        }
        found
    }

    fn find_pieces(&self, letters: &[Char]) -> Vec<Range<usize>> {
        if self.secrets.is_empty() {
            return Vec::new();
        }
        let secrets: Vec<Vec<char>> = self
            .secrets
            .iter()
            .map(|secret| values(&self::letters(secret)))
            .collect();
        let (long, short): (Vec<_>, Vec<_>) =
            secrets.iter().partition(|secret| secret.len() >= MIN_PIECE);
        let pieces: HashSet<&[char]> = long
            .iter()
            .flat_map(|secret| secret.windows(MIN_PIECE))
            .collect();
        let short: HashSet<&[char]> = short.iter().map(|secret| secret.as_slice()).collect();

        let values = values(letters);
        let is_boundary = |at: usize| is_boundary(letters, at);
        let mut found = Vec::new();
        for start in 0..letters.len() {
            let ends = start + 2..=letters.len().min(start + MIN_PIECE);
            let matches = |end: &usize| match &values[start..*end] {
                piece if piece.len() == MIN_PIECE => pieces.contains(piece),
                piece => is_boundary(start) && is_boundary(*end) && short.contains(piece),
            };
            let longest = ends.rev().find(matches);
            found.extend(longest.map(|end| letters[start].wire.start..letters[end - 1].wire.end));
        }
        found
    }

    /// This takes in the punctuation at a secret's ends, and a short secret that runs into other text.
    fn find_exact(&self, text: &[u8]) -> Vec<Range<usize>> {
        let secrets = self.secrets.iter().map(Vec::as_slice);
        let exact = secrets
            .filter(|secret| secret.len() >= 8 || !secret.iter().all(u8::is_ascii_alphanumeric))
            .take(MAX_SEARCHES)
            .chain(IN_ENVIRONMENT.iter().map(String::as_bytes));
        let places = |secret| {
            let starts = memchr::memmem::find_iter(text, secret);
            starts.map(move |start| start..start + <[u8]>::len(secret))
        };
        exact.flat_map(places).collect()
    }
}

/// Puts one `BLANK` in the place of each range, or of several that touch.
fn replace(text: &[u8], mut ranges: Vec<Range<usize>>) -> Vec<u8> {
    ranges.sort_by_key(|range| range.start);
    let mut blanked = Vec::with_capacity(text.len());
    let mut done = None;
    for range in ranges {
        if done.is_none_or(|done| range.start > done) {
            blanked.extend(&text[done.unwrap_or(0)..range.start]);
            blanked.extend(BLANK.as_bytes());
        }
        done = done.max(Some(range.end));
    }
    blanked.extend(&text[done.unwrap_or(0)..]);
    blanked
}

fn generated_words(letters: &[Char]) -> impl Iterator<Item = Range<usize>> {
    let words = letters.chunk_by(|a, b| a.wire.end == b.wire.start);
    words
        .filter(|word| word.len() >= 6 && looks_generated(text::string(word).as_bytes()))
        .map(|word| word[0].wire.start..word[word.len() - 1].wire.end)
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
