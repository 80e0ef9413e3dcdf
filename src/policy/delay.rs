//! How long the server asked abide to wait.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderName, header};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::matcher::ResponseView;
use super::pattern::Pattern;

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
    Header(HeaderName, Format),
    /// The first group of the pattern, or the whole match if it has none.
    Body(Pattern, Format),
    Fixed(Duration),
}

impl Delay {
    pub fn is_in_body(&self) -> bool {
        matches!(self, Self::Body(..))
    }
}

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
    // Counting from the server's own clock makes skew between the two machines harmless.
    let date = response
        .headers
        .get(header::DATE)
        .and_then(|date| parse_date(date.to_str().ok()?));
    let read = |text: &[u8], format| {
        parse(
            std::str::from_utf8(text).ok()?,
            format,
            date.unwrap_or(clock),
        )
    };
    let standard = STANDARD
        .iter()
        .find_map(|(name, format)| read(response.headers.get(*name)?.as_bytes(), *format));
    standard.or_else(|| {
        delays.iter().find_map(|delay| match delay {
            Delay::Header(name, format) => read(response.headers.get(name)?.as_bytes(), *format),
            Delay::Body(pattern, format) => {
                let groups = pattern.regex().captures(&response.body.sample()?.bytes)?;
                let group = groups
                    .iter()
                    .skip(1)
                    .flatten()
                    .next()
                    .unwrap_or(groups.get_match());
                read(group.as_bytes(), *format)
            }
            Delay::Fixed(delay) => Some(*delay),
        })
    })
}

/// Reads a delay. A moment in the past is no delay; a negative or infinite amount is unreadable.
pub fn parse(text: &str, format: Format, now: SystemTime) -> Option<Duration> {
    // A delay cut from prose by `(\S+)` comes with the sentence's punctuation, or the JSON around it.
    let text = text.trim().trim_start_matches('"');
    let text = text
        .split('"')
        .next()
        .unwrap_or(text)
        .trim_end_matches(['.', ',', ';', ')']);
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
    let number = text
        .parse::<f64>()
        .ok()
        .filter(|_| text.bytes().all(|b| b.is_ascii_digit() || b == b'.'))?;
    Some(Duration::try_from_secs_f64(number * unit_seconds).unwrap_or(Duration::MAX))
}

/// Reads `200ms`, `1.5s`, `6m0s` or `14 seconds`. No months or years: `1M` must not pass for a minute.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.trim();
    let mut total = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at(
            tail.find(|c: char| !c.is_alphabetic())
                .unwrap_or(tail.len()),
        );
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
    httpdate::parse_http_date(text).ok().or_else(|| {
        OffsetDateTime::parse(text, &Rfc3339)
            .ok()
            .map(SystemTime::from)
    })
}
