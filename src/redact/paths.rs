//! Finds the keys in a path.
//!
//! A key and an id look alike, so what comes before a segment decides how little it takes:
//!
//! | Before it | It is a key if | Examples |
//! |---|---|---|
//! | A word that announces one | it is not made of plain words | `/hooks/KEY`, `/t/KEY/`, `/bot123:KEY` |
//! | Nothing, or only a version | it looks generated | `/KEY/simple`, `/v3/KEY`, `/api/KEY/lights` |
//! | A collection | never: it is an id | `/payments/ID`, `/blobs/sha256:ID` |
//! | Any other word | it looks generated, and is no digest, UUID or file | `/download/KEY` |

use std::ops::Range;

use super::names::{is_credential, looks_generated, looks_secret};
use super::scan::words::among;

pub(super) struct Key {
    pub range: Range<usize>,
    /// Whether a word or its place says so. If not, it may as well be an id.
    pub is_announced: bool,
}

pub(super) fn keys(path: &str) -> impl Iterator<Item = Key> {
    let (mut start, mut previous) = (0, "");
    // The key of a webhook may come several segments after the word, as in `/services/T01/B02/KEY`.
    let mut is_hinted = false;
    path.split(['/', ':', ';', '=']).filter_map(move |segment| {
        let range = start..start + segment.len();
        start = range.end + 1;
        let before = std::mem::replace(&mut previous, segment);
        is_hinted |= is_hook(before) || among("token tokens", before);
        is_hinted |= path.starts_with("/services/T") && before.starts_with('B');
        // Telegram's token follows `bot` and a number.
        is_hinted |= before
            .strip_prefix("bot")
            .is_some_and(|id| id.parse::<u64>().is_ok());
        if segment.len() < 6 {
            return None;
        }
        let is_announced = before == "t"
            || announces_key(before) && !is_plain(segment)
            || is_hinted && (looks_like_key(segment) || is_code(segment, 6))
            || is_root(before) && (looks_like_key(segment) || is_code(segment, 12));
        let is_key = is_announced
            || !is_collection(before) && looks_like_key(segment) && !is_ordinary_id(segment);
        is_key.then_some(Key {
            range,
            is_announced,
        })
    })
}

/// A word with a dot is a host or a gRPC service, such as `auth.v1.Tokens`.
fn announces_key(word: &str) -> bool {
    let is_singular = !word.ends_with('s') || word == "tokens";
    !word.contains('.') && (is_hook(word) || is_singular && is_credential(word))
}

fn is_hook(word: &str) -> bool {
    word.trim_end_matches('s').ends_with("hook") || word.starts_with("webhook")
}

/// At least so many letters and digits in a row, which are no word: in capitals, or with several digits.
fn is_code(segment: &str, least: usize) -> bool {
    let is_word =
        segment.contains(char::is_lowercase) && segment.matches(char::is_numeric).count() < 2;
    segment.len() >= least
        && segment.chars().all(char::is_alphanumeric)
        && segment.contains(char::is_alphabetic)
        && !is_word
}

fn is_root(word: &str) -> bool {
    matches!(word.as_bytes(), [] | b"api" | [b'v', b'0'..=b'9', ..])
}

/// What follows `keys` or `secrets` may be a secret's name, or the secret.
fn is_collection(word: &str) -> bool {
    let one = word
        .strip_suffix('s')
        .filter(|one| one.chars().all(char::is_alphabetic));
    one.is_some_and(|one| !is_credential(one)) || among("id commit sha1 sha256 sha512", word)
}

/// Lower-case words, such as `lookup-self`, or a number.
fn is_plain(segment: &str) -> bool {
    segment.split(['-', '_', '.']).all(|word| {
        word.len() < 16 && !word.contains(char::is_uppercase) && !looks_generated(word.as_bytes())
    }) && !segment.contains(char::is_numeric)
        || segment.parse::<u64>().is_ok()
}

fn looks_like_key(segment: &str) -> bool {
    let has = |class: fn(char) -> bool| segment.contains(class);
    // In base64url, dashes can cut a key into runs that are too short to look generated.
    let is_base64 = has(char::is_uppercase) && has(char::is_lowercase) && has(char::is_numeric);
    looks_secret(segment.as_bytes()) && segment.parse::<u64>().is_err()
        || is_uuid(segment)
        || segment.len() >= 20 && is_base64 && !segment.contains('.')
}

fn is_uuid(segment: &str) -> bool {
    let groups = segment.rsplit('-').map(str::len).take(5);
    groups.eq([12, 4, 4, 4, 8])
}

/// A UUID, a digest, a file that is named after one, or a name such as `ListObjectsV2Request`.
fn is_ordinary_id(segment: &str) -> bool {
    let stem = segment.split('.').next().unwrap_or(segment);
    let is_digest = stem.len() >= 40 && stem.bytes().all(|byte| byte.is_ascii_hexdigit());
    let lower_case = segment.matches(char::is_lowercase).count();
    let is_name = lower_case * 3 >= segment.len() * 2
        && segment.contains(char::is_uppercase)
        && segment.matches(char::is_numeric).count() <= 2
        && !super::scan::words::is_random(segment);
    is_uuid(stem) || is_digest || is_name
}
