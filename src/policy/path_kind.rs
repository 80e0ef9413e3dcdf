//! Groups requests by the handler that probably serves them, so that one failing handler does not hold up the others.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::message::RequestHead;

/// A digest of the method, and of the path without its ids.
pub fn path_kind(head: &RequestHead) -> u64 {
    /// A segment this long with a digit in it is an id throughout, as a UUID is.
    const LONG_ID: usize = 16;
    let mut hasher = DefaultHasher::new();
    (&head.method, head.fields.get("x-amz-target")).hash(&mut hasher);
    for segment in head.uri.path().split('/') {
        let words = segment.split(|c: char| c.is_ascii_digit());
        if segment.len() < LONG_ID || words.clone().count() == 1 {
            words.for_each(|word| hasher.write(word.as_bytes()));
        }
        hasher.write_u8(b'/');
    }
    hasher.finish()
}
