//! How long the server asked abide to wait.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderName;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::pattern::Pattern;
use super::view::ResponseView;

/// How a delay is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Seconds,
    Milliseconds,
    Duration,
    Epoch,
    Date,
}

/// One place where a rule finds its delay.
#[derive(Debug, Clone)]
pub enum Delay {
    /// The header's value, or the part of it that the pattern extracts.
    Header(HeaderName, Option<Pattern>, Format),
    /// The part of the body that the pattern extracts.
    Body(Pattern, Format),
    Fixed(Duration),
}

impl Delay {
    pub fn is_in_body(&self) -> bool {
        matches!(self, Self::Body(..))
    }

    fn read(&self, response: &ResponseView<'_>, now: SystemTime) -> Option<Duration> {
        match self {
            Self::Header(name, None, format) => response
                .headers
                .get_all(name.as_str())
                .find_map(|value| parse_bytes(value, *format, now)),
            Self::Header(name, Some(pattern), format) => response
                .headers
                .get_all(name.as_str())
                .find_map(|value| parse_bytes(pattern.extract(value)?, *format, now)),
            Self::Body(pattern, format) => {
                let text = pattern.extract(&response.body.sample()?.bytes)?;
                parse_bytes(text, *format, now)
            }
            Self::Fixed(delay) => Some(*delay),
        }
    }
}

/// The headers that hold a delay in any response, in the order in which they are tried.
const STANDARD: [(&str, Format); 5] = [
    ("retry-after-ms", Format::Milliseconds),
    ("x-ms-retry-after-ms", Format::Milliseconds),
    ("retry-after", Format::Seconds),
    ("retry-after", Format::Date),
    ("retry-after", Format::Duration),
];

/// The first delay that can be read: from the standard headers, then from the rule's own `delays`.
pub fn server_delay(
    delays: &[Delay],
    response: &ResponseView<'_>,
    clock: SystemTime,
) -> Option<Duration> {
    let first_value = |name| response.headers.get(name);
    // Counting from the server's own clock makes skew between the two machines harmless.
    let date = first_value("date").and_then(|date| parse_date(str::from_utf8(date).ok()?));
    let now = date.unwrap_or(clock);
    let standard = STANDARD
        .into_iter()
        .find_map(|(name, format)| parse_bytes(first_value(name)?, format, now));
    standard.or_else(|| delays.iter().find_map(|delay| delay.read(response, now)))
}

fn parse_bytes(text: &[u8], format: Format, now: SystemTime) -> Option<Duration> {
    parse(str::from_utf8(text).ok()?, format, now)
}

/// Reads a delay. A moment in the past is no delay; a negative or infinite amount is unreadable.
pub fn parse(text: &str, format: Format, now: SystemTime) -> Option<Duration> {
    // A delay cut from prose by `(\S+)` comes with the sentence's punctuation, or the JSON around it.
    let text = text.trim().trim_start_matches('"');
    let text = text.split('"').next().unwrap_or(text);
    let text = text.trim_end_matches(['.', ',', ';', ')']);
    match format {
        Format::Seconds => amount(text, 1.0),
        Format::Milliseconds => amount(text, 1e-3),
        Format::Duration => parse_duration(text),
        Format::Epoch => {
            Some(amount(text, 1.0)?.saturating_sub(now.duration_since(UNIX_EPOCH).ok()?))
        }
        Format::Date => Some(parse_date(text)?.duration_since(now).unwrap_or_default()),
    }
}

fn amount(text: &str, unit_seconds: f64) -> Option<Duration> {
    // `f64` would also take a sign, an exponent, `inf` and `NaN`.
    if !text.chars().all(is_numeric) {
        return None;
    }
    let number: f64 = text.parse().ok()?;
    Some(Duration::try_from_secs_f64(number * unit_seconds).unwrap_or(Duration::MAX))
}

fn is_numeric(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// Reads `200ms`, `1.5s`, `6m0s` or `14 seconds`. No months or years: `1M` must not pass for a minute.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.trim();
    let mut total = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let tail = tail.trim_start();
        let unit_length = tail.find(|c: char| !c.is_alphabetic());
        let (unit, tail) = tail.split_at(unit_length.unwrap_or(tail.len()));
        let unit_seconds = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86400.0,
            _ => return None,
        };
        total = Some(amount(number, unit_seconds)?.saturating_add(total.unwrap_or_default()));
        rest = tail.trim_start();
    }
    total
}

fn parse_date(text: &str) -> Option<SystemTime> {
    let rfc_3339 = || OffsetDateTime::parse(text, &Rfc3339).ok().map(Into::into);
    httpdate::parse_http_date(text).ok().or_else(rfc_3339)
}
