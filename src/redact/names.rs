//! Which headers, parameters and fields hold a credential.

use super::scan::{fields, words};

/// A credential's name holds one of these,
pub(super) const PARTS: &str = "auth token secret passw passphrase passcode credential signature session cookie \
    apikey accesskey jwt assertion";
/// or ends with one of these.
pub(super) const ENDINGS: &str = "otp key sig pwd pass csrf xsrf";

/// Whether a header, query parameter or field of this name holds a credential. It errs towards yes, because vendors
/// invent their own names.
pub fn is_credential(name: &str) -> bool {
    is_credential_bytes(name.as_bytes())
}

pub(super) fn is_credential_bytes(name: &[u8]) -> bool {
    let name = fields::simplify(name);
    // `max_tokens` is a count, and an author is not an authorization.
    let mut name = name.trim_end_matches("tokens").to_owned();
    if !name.contains("authoriz") {
        name = name.replace("author", "");
    }
    !name.contains("idempotency")
        && (has_any(&name, PARTS) || ENDINGS.split(' ').any(|ending| name.ends_with(ending)))
}

/// Whether this value of a field is a secret, going by the field's name.
pub(super) fn is_secret_field(name: &[u8], value: &[u8]) -> bool {
    match &*name.to_ascii_lowercase() {
        // These are nearly always the name of something.
        b"key" | b"code" => looks_secret(value),
        _ => is_credential_bytes(name) && !matches!(value, b"true" | b"false" | b"null"),
    }
}

/// Headers that describe the message hold digests and ids, which look like keys and are not.
pub(super) fn is_key_by_its_look(name: &str, value: &[u8]) -> bool {
    const DESCRIPTIVE: &str = "accept content- if- idempotency digest checksum hash md5 sha1 sha256 etag trace \
        baggage b3 -date time host user-agent x-amz-target soapaction";
    let name = name.to_ascii_lowercase();
    looks_secret(value) && !name.ends_with("-id") && !has_any(&name, DESCRIPTIVE)
}

/// Whether it could be a key, whatever it is called.
pub(super) fn looks_secret(value: &[u8]) -> bool {
    let mut runs = value.split(|byte| !byte.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= 16 && looks_generated(run))
}

pub(super) fn looks_generated(word: &[u8]) -> bool {
    word.iter().any(u8::is_ascii_digit) && word.iter().any(u8::is_ascii_alphabetic)
        || words::is_random(&String::from_utf8_lossy(word))
}

pub(super) fn has_any(name: &str, parts: &str) -> bool {
    parts.split_whitespace().any(|part| name.contains(part))
}

/// The `name=value` pairs of a query or a form, still percent-encoded.
pub fn pairs(query: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let pairs = query.split(|byte| *byte == b'&');
    pairs.filter(|pair| !pair.is_empty()).map(split_pair)
}

/// What has no `=` is taken for a value.
pub(super) fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memchr(b'=', pair) {
        Some(at) => (&pair[..at], &pair[at + 1..]),
        None => (b"", pair),
    }
}
