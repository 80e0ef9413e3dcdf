//! Facts about HTTP heads that the settings and the proxy share.

use http::{HeaderMap, HeaderName, header};

/// The longest request target, in bytes.
pub const MAX_TARGET: usize = 60 << 10;
/// The most header lines in one message, in either direction.
pub const MAX_HEADERS: usize = 500;

/// Whether a message is gRPC. gRPC-Web does not count, since it is ordinary HTTP.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| !rest.starts_with(b"-"))
}

/// Whether a header may hold a secret. It errs towards yes, because vendors invent their own names.
pub fn is_credential(name: &HeaderName) -> bool {
    const WORDS: [&str; 10] = [
        "authoriz",
        "cookie",
        "token",
        "secret",
        "passw",
        "credential",
        "signature",
        "session",
        "jwt",
        "assertion",
    ];
    let name = name.as_str();
    WORDS.iter().any(|word| name.contains(word))
        || (name.contains("auth") && !name.contains("author"))
        || (name.ends_with("key") && !name.ends_with("idempotency-key"))
}
