//! Splits a message into the words that stay the same and the values that change.

use std::ops::Range;

use super::vocabulary;
use crate::redact::BLANK;
use crate::redact::scan::text::{self, Char};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    /// A run of whitespace that is not escaped.
    Space,
    /// Any other single character.
    Mark,
    /// An id, a number or an address.
    Value,
    /// Values with spaces between them, such as a date.
    Values,
}

#[derive(Debug, Clone)]
pub struct Token {
    pub kind: Kind,
    pub text: String,
    pub wire: Range<usize>,
}

impl Token {
    pub fn is_value(&self) -> bool {
        matches!(self.kind, Kind::Value | Kind::Values)
    }

    fn is(&self, marks: &str) -> bool {
        self.kind == Kind::Mark && marks.contains(&self.text)
    }
}

const OPENING_QUOTES: &str = "'\"`‘“";
const CLOSING_QUOTES: &str = "'\"`’”";

/// `path` is that of the request which the message answers.
pub fn tokenize(chars: &[Char], path: &str) -> Vec<Token> {
    let mut tokens = scan(chars);
    for index in 0..tokens.len() {
        let is_word = tokens[index].kind == Kind::Word;
        if is_word && (is_name(&tokens, index) || is_named_in_path(&tokens, index, path)) {
            tokens[index].kind = Kind::Value;
        }
    }
    keep_codes(&mut tokens);
    // Twice, so that the weekday in `Sat, Dec 26` sees the month as a value.
    for index in (0..tokens.len()).chain((0..tokens.len()).rev()) {
        if tokens[index].kind == Kind::Word && is_part_of_value(&tokens, index) {
            tokens[index].kind = Kind::Value;
        }
    }
    merge_values(tokens)
}

/// How many of the words tell this error from another.
pub fn specific_words(tokens: &[Token]) -> usize {
    let words = tokens.iter().filter(|token| token.kind == Kind::Word);
    words
        .filter(|word| vocabulary::is_specific(&word.text))
        .count()
}

fn scan(mut chars: &[Char]) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(first) = chars.first() {
        let (kind, length) = next_token(chars);
        tokens.push(Token {
            kind,
            text: text::string(&chars[..length]),
            wire: first.wire.start..chars[length - 1].wire.end,
        });
        chars = &chars[length..];
    }
    tokens
}

fn next_token(chars: &[Char]) -> (Kind, usize) {
    let run = |holds: fn(&Char) -> bool| chars.iter().take_while(|c| holds(c)).count();
    let spaces = run(|c| c.value.is_ascii_whitespace() && c.wire.len() == 1);
    if spaces > 0 {
        return (Kind::Space, spaces);
    }
    let start = chars.iter().map(|c| c.value).take(BLANK.len());
    if start.eq(BLANK.chars()) {
        return (Kind::Values, BLANK.len());
    }
    let first = chars[0].value;
    if !first.is_ascii() && first.is_alphanumeric() {
        // Some scripts have no spaces, so a few letters count as a word.
        let letters = chars.iter().take(4);
        let letters = letters.take_while(|c| !c.value.is_ascii() && c.value.is_alphanumeric());
        return (Kind::Word, letters.count());
    }
    if !first.is_ascii_alphanumeric() && !"/_-+#~".contains(first) {
        return (Kind::Mark, 1);
    }
    let mut length = run(|c| c.value.is_ascii_alphanumeric() || "-_./:@+%~#$".contains(c.value));
    if text::string(&chars[..length]).contains("://") {
        length = run(|c| c.value.is_ascii_graphic() && !"\"'`<>()[]{},\\".contains(c.value));
    }
    let word = text::string(&chars[..length]);
    let word = label(&word).unwrap_or(&word).trim_end_matches(['.', ':']);
    if !word.contains(|c: char| c.is_ascii_alphanumeric()) {
        (Kind::Mark, word.len().max(1))
    } else if vocabulary::is_value(word) {
        (Kind::Value, word.len())
    } else {
        (Kind::Word, word.len())
    }
}

/// The word that leads `project:1234` or `FORBIDDEN/8/write`.
fn label(word: &str) -> Option<&str> {
    let end = word.find(|c: char| !c.is_ascii_alphabetic() && c != '_')?;
    let (label, rest) = word.split_at(end);
    let is_label = match rest.split_at(1) {
        (":", rest) => {
            let is_port = rest.trim_end_matches(['.', ':']).parse::<u16>().is_ok();
            let is_address = is_port || label == "arn" || rest.starts_with("//");
            !is_address || vocabulary::introduces_code(label)
        }
        ("/", _) => !label.contains(char::is_lowercase),
        _ => false,
    };
    (is_label && label.len() > 2).then_some(label)
}

/// The nearest word or value, if no more than a few marks and spaces lie between.
fn nearest<'a>(tokens: impl Iterator<Item = &'a Token>) -> Option<&'a Token> {
    tokens
        .take(4)
        .find(|token| !matches!(token.kind, Kind::Space | Kind::Mark))
}

/// Whether the words around it show that a word is what someone called a thing.
fn is_name(tokens: &[Token], index: usize) -> bool {
    let word = tokens[index].text.as_str();
    let before = &tokens[..index];
    let after = &tokens[index + 1..];
    let Some(previous) = nearest(before.iter().rev()) else {
        return false;
    };
    let next = nearest(after.iter()).map_or("", |next| next.text.as_str());
    let is_compound = word.contains(['-', '_', '/']);
    let is_assigned = before.iter().rev().take(2).any(|token| token.is(":="));
    if vocabulary::introduces_id(&previous.text) && (is_assigned || is_compound) {
        return true;
    }
    if word.contains(char::is_uppercase)
        || !word.is_ascii()
        || vocabulary::marks_state(&previous.text)
        || vocabulary::is_state(word)
    {
        return false;
    }
    let is_of_resource = vocabulary::is_resource(&previous.text);
    match (before, after) {
        // A quote after a quote is JSON's, and not the message's.
        ([.., noun, space, open], [close, ..]) if open.is(OPENING_QUOTES) => {
            let is_named = noun.kind == Kind::Word && space.kind == Kind::Space;
            let names_state = matches!(next, "state" | "status" | "phase" | "mode");
            is_named && close.is(CLOSING_QUOTES) && !names_state
        }
        ([.., open], [close, ..]) if open.is("[(") && close.is("])") => {
            is_of_resource || word.contains('-')
        }
        _ => {
            let is_subject =
                vocabulary::is_specific(&previous.text) && vocabulary::follows_name(next);
            is_compound && (is_of_resource || is_subject)
        }
    }
}

/// `users` in `Table users is locked`, if the path has `tables/users`.
fn is_named_in_path(tokens: &[Token], index: usize, path: &str) -> bool {
    let word = tokens[index].text.as_str();
    let segments = path.split('/');
    let mut pairs = segments.clone().zip(segments.skip(1));
    let Some((collection, _)) = pairs.find(|(_, name)| *name == word) else {
        return false;
    };
    let Some(noun) = nearest(tokens[..index].iter().rev()) else {
        return false;
    };
    // The stem of `policy` and of `index` is in their plurals too.
    let noun = noun.text.to_lowercase();
    let stem = noun.trim_end_matches('y').trim_end_matches("ex");
    stem.len() >= 3 && collection.to_lowercase().contains(stem) && !vocabulary::is_state(word)
}

/// In `returned status 503` the number is the message. In `Error 409: it is in use` the words are.
fn keep_codes(tokens: &mut [Token]) {
    let has_words = specific_words(tokens) > 0;
    for index in 0..tokens.len() {
        let code = tokens[index].text.as_str();
        let digits = code.trim_start_matches(|c: char| c.is_ascii_uppercase() || c == '-');
        let is_short_number = digits.len() <= 7 && digits.parse::<u32>().is_ok();
        if tokens[index].kind != Kind::Value || !is_short_number {
            continue;
        }
        let is_introduced = nearest(tokens[..index].iter().rev())
            .is_some_and(|previous| vocabulary::introduces_code(&previous.text));
        let after = &tokens[index + 1..];
        let runs_on = matches!(after, [space, word, ..]
            if space.kind == Kind::Space && word.text.starts_with(char::is_lowercase));
        let is_explained = !runs_on && specific_words(after) > 0;
        let has_prefix = digits.len() < code.len();
        if is_introduced && !is_explained || has_prefix && !has_words {
            tokens[index].kind = Kind::Word;
        }
    }
}

fn is_part_of_value(tokens: &[Token], index: usize) -> bool {
    let neighbours = [
        nearest(tokens[..index].iter().rev().take(3)),
        nearest(tokens[index + 1..].iter().take(3)),
    ];
    neighbours.into_iter().flatten().any(Token::is_value)
        && vocabulary::goes_with_number(&tokens[index].text)
}

/// Makes one token of `[1, 2, 3]`, of `2026-01-01 10:00:00 UTC`, and of base64 with its padding.
fn merge_values(tokens: Vec<Token>) -> Vec<Token> {
    let is_glue =
        |token: &Token| token.kind == Kind::Mark || token.text.trim_matches(' ').is_empty();
    let mut merged: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let reach = match token.kind {
            Kind::Value | Kind::Values => 4,
            _ if token.is("=") => 1,
            _ => 0,
        };
        let glue = merged
            .iter()
            .rev()
            .take(reach)
            .position(|token| !is_glue(token));
        let first = glue.map(|glue| merged.len() - 1 - glue);
        let Some(first) = first.filter(|first| merged[*first].is_value()) else {
            merged.push(token);
            continue;
        };
        let has_spaces = merged[first..]
            .iter()
            .chain([&token])
            .any(|token| token.kind == Kind::Values || token.text.contains(char::is_whitespace));
        merged.truncate(first + 1);
        merged[first].wire.end = token.wire.end;
        if has_spaces {
            merged[first].kind = Kind::Values;
        }
    }
    merged
}
