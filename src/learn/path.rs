//! A request's path without its ids.

use super::render::escape;
use super::vocabulary;
use crate::redact::BLANK;

const ANY_SEGMENT: &str = "[^/]+";
/// These keep a regex small, whatever the path. A longer segment is an id, and any further ones are left open.
const MAX_SEGMENTS: usize = 32;
const MAX_NAME: usize = 100;

/// A regex for this path with any ids.
pub fn regex(path: &str) -> String {
    let segment = |segment: &str| {
        // Google's APIs put a verb after the id, as in `jobs/7:cancel`.
        let is_verb = |verb: &str| !verb.is_empty() && !vocabulary::is_value(verb);
        match segment.rsplit_once(':') {
            _ if segment.len() > MAX_NAME => ANY_SEGMENT.into(),
            Some((name, verb)) if is_id(name) && is_verb(verb) => {
                format!("{ANY_SEGMENT}:{}", escape(verb))
            }
            _ if is_id(segment) => ANY_SEGMENT.into(),
            _ => escape(segment),
        }
    };
    let mut rest = path.split('/');
    let segments: Vec<String> = rest.by_ref().take(MAX_SEGMENTS).map(segment).collect();
    let end = if rest.next().is_some() { '/' } else { '$' };
    format!("^{}{end}", segments.join("/"))
}

/// The places where a write may make what a 404 said was `missing`: its own path, its collection's, and one above that
/// (`/releases` for `/releases/tags/v1`).
pub fn places_of_creation(missing: &str) -> impl Iterator<Item = &str> {
    let own = missing.trim_end_matches('/');
    let parent = |path| str::rsplit_once(path, '/').map(|(parent, _)| parent);
    let above = parent(own).and_then(parent).filter(|path| !path.is_empty());
    [Some(own), parent(own), above].into_iter().flatten()
}

/// The place that a write adds to. For `/jobs/create`, that is `/jobs`.
pub fn place_written(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    match path.rsplit_once('/') {
        Some((place, verb)) if verb.starts_with("create") || verb.starts_with("upload") => place,
        _ => path,
    }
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
