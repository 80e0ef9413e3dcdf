//! The tests that both matchers make, and their three-valued logic.

use http::HeaderName;
use serde_json_path::JsonPath;

use crate::message::Fields;
use crate::policy::pattern::{self, Pattern};
use crate::policy::view::Content;

/// A header, and the patterns of which one must match one of its values.
pub type HeaderTest = (HeaderName, Vec<Pattern>);
/// A JSONPath, and the patterns of which one must match one of the values that it selects.
pub type JsonTest = (JsonPath, Vec<Pattern>);

/// Whether the part is not given, or one of its patterns matches.
pub fn allows(patterns: &[Pattern], text: &[u8]) -> bool {
    patterns.is_empty() || pattern::any(patterns, text)
}

pub fn header_matches((name, patterns): &HeaderTest, headers: &Fields) -> bool {
    let mut values = headers.get_all(name.as_str());
    values.any(|value| pattern::any(patterns, value))
}

pub fn search(patterns: &[Pattern], body: Content<'_>) -> Option<bool> {
    if patterns.is_empty() {
        return Some(true);
    }
    found_in(body, pattern::any(patterns, &body.sample()?.bytes))
}

pub fn field_matches((path, patterns): &JsonTest, body: Content<'_>) -> Option<bool> {
    let mut values = body.whole()?.select(path);
    Some(values.any(|text| pattern::any(patterns, text.as_bytes())))
}

/// The result of a search. Only a whole body proves that something is absent.
pub fn found_in(body: Content<'_>, found: bool) -> Option<bool> {
    (found || body.whole().is_some()).then_some(found)
}

/// Three-valued "and": a false part outweighs an unknown one, and spares the work of the next.
pub fn and(first: Option<bool>, second: impl FnOnce() -> Option<bool>) -> Option<bool> {
    if first == Some(false) {
        return first;
    }
    match second() {
        Some(true) => first,
        false_or_unknown => false_or_unknown,
    }
}

pub fn all<T>(
    items: impl IntoIterator<Item = T>,
    test: impl Fn(T) -> Option<bool>,
) -> Option<bool> {
    let mut holds = Some(true);
    for item in items {
        holds = and(holds, || test(item));
        if holds == Some(false) {
            break;
        }
    }
    holds
}
