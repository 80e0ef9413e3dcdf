//! gRPC's status codes, and the metadata by which it governs retries (gRFC A6).

use std::time::Duration;

use crate::message::Fields;

/// The status codes, in order from 0.
const STATUS_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub const RESOURCE_EXHAUSTED: u8 = 8;

/// A timeout has eight digits at most.
const MAX_TIMEOUT: u128 = 99_999_999;

/// What `grpc-retry-pushback-ms` asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pushback {
    /// Wait exactly this long, and start the backoff afresh.
    Wait(Duration),
    DoNotRetry,
}

/// A status code, from its name in any case or from its number.
pub fn status_code(text: &str) -> Option<u8> {
    let by_name = STATUS_NAMES
        .iter()
        .position(|name| name.eq_ignore_ascii_case(text));
    let code = by_name.or(text.parse().ok())?;
    (code < STATUS_NAMES.len()).then_some(code as u8)
}

pub fn status_name(code: u8) -> Option<&'static str> {
    STATUS_NAMES.get(usize::from(code)).copied()
}

pub fn status_names() -> impl Iterator<Item = &'static str> {
    STATUS_NAMES.into_iter()
}

pub fn status(metadata: &Fields) -> Option<u8> {
    metadata.text("grpc-status")?.parse().ok()
}

/// A value that is negative or unreadable means that the call must not be retried.
pub fn pushback(metadata: &Fields) -> Option<Pushback> {
    let value = metadata.get("grpc-retry-pushback-ms")?;
    Some(match String::from_utf8_lossy(value).parse::<u32>() {
        Ok(millis) => Pushback::Wait(Duration::from_millis(millis.into())),
        Err(_) => Pushback::DoNotRetry,
    })
}

/// How long the client will wait for the whole call, over all its attempts.
pub fn timeout(metadata: &Fields) -> Option<Duration> {
    let value = metadata.text("grpc-timeout")?;
    let (amount, unit) = value.split_at_checked(value.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}

/// A value for `grpc-timeout`.
pub fn format_timeout(left: Duration) -> String {
    match left.as_millis().max(1) {
        millis @ ..=MAX_TIMEOUT => format!("{millis}m"),
        millis => format!("{}S", (millis / 1000).min(MAX_TIMEOUT)),
    }
}
