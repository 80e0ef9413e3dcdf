//! A request's path without its ids.

use super::render::escape;
use super::vocabulary;
use crate::redact::BLANK;

const ANY_SEGMENT: &str = "[^/]+";

/// A regex for this path with any ids.
pub fn regex(path: &str) -> String {
    let segment = |segment: &str| {
        // Google's APIs put a verb after the id, as in `jobs/7:cancel`.
        let is_verb = |verb: &str| !verb.is_empty() && !vocabulary::is_value(verb);
        match segment.rsplit_once(':') {
            Some((name, verb)) if is_id(name) && is_verb(verb) => {
                format!("{ANY_SEGMENT}:{}", escape(verb))
            }
            _ if is_id(segment) => ANY_SEGMENT.into(),
            _ => escape(segment),
        }
    };
    let segments: Vec<String> = path.split('/').map(segment).collect();
    format!("^{}$", segments.join("/"))
}

fn is_id(segment: &str) -> bool {
    segment.contains(BLANK) || vocabulary::is_value(segment) && !is_version(segment)
}

/// `v1`, `v2beta1` or `2.0`.
fn is_version(segment: &str) -> bool {
    match segment.as_bytes() {
        [b'v', b'0'..=b'9', rest @ ..] => rest.len() <= 1 || !rest[1].is_ascii_digit(),
        [b'0'..=b'9', b'.', b'0'..=b'9'] => true,
        _ => false,
    }
}
