//! The request matcher and the response matcher.
//!
//! A match has three results, because a body may be unread or cut short: `Some(true)`, `Some(false)`, and
//! `None` for "the part of the body that would tell is not here". Only `Some(true)` ever fires a rule.

use std::ops::RangeInclusive;

use http::{HeaderName, Method};
use serde_json_path::JsonPath;

use super::grpc;
use super::pattern::{self, Pattern};
use super::phrase::{Code, Phrase};
pub use super::view::{Content, Opening, RequestView, ResponseView, Sample};
use crate::message::Fields;

/// Every part that is given must hold. Within a part, any item may.
#[derive(Debug, Clone, Default)]
pub struct RequestMatcher {
    pub methods: Vec<Method>,
    pub host: Vec<Pattern>,
    pub path: Vec<Pattern>,
    pub query: Vec<Pattern>,
    pub headers: Vec<(HeaderName, Vec<Pattern>)>,
    pub body: Vec<Pattern>,
    pub json: Vec<(JsonPath, Vec<Pattern>)>,
    pub not: Vec<RequestMatcher>,
}

impl RequestMatcher {
    pub fn matches(&self, request: &RequestView<'_>) -> Option<bool> {
        if !self.matches_head(request) {
            return Some(false);
        }
        let not_excluded = || all(&self.not, |not| Some(!not.matches(request)?));
        let body = and(not_excluded(), || search(&self.body, request.body));
        and(body, || {
            all(&self.json, |field| field_matches(field, request.body))
        })
    }

    fn matches_head(&self, request: &RequestView<'_>) -> bool {
        (self.methods.is_empty() || self.methods.contains(request.method))
            && allows(&self.path, request.path.as_bytes())
            && allows(&self.query, request.query.as_bytes())
            && failed_header(&self.headers, request.headers).is_none()
            && self.allows_host(request)
    }

    fn allows_host(&self, request: &RequestView<'_>) -> bool {
        let is_wanted = |host: String| pattern::any(&self.host, host.as_bytes());
        self.host.is_empty() || request.host().is_some_and(is_wanted)
    }

    /// Makes `host` hold for every request if it holds for the host in the upstream's URL.
    ///
    /// The clients of such an upstream ask for abide's own address, which says nothing.
    pub fn assume_host(&mut self, host: &str) {
        if pattern::any(&self.host, host.as_bytes()) {
            self.host.clear();
        }
        for not in &mut self.not {
            not.assume_host(host);
        }
    }

    pub fn reads_body(&self) -> bool {
        !self.body.is_empty() || !self.json.is_empty() || self.not.iter().any(Self::reads_body)
    }

    /// The patterns that can capture a named group.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let headers = self.headers.iter().flat_map(|(_, patterns)| patterns);
        self.path
            .iter()
            .chain(&self.query)
            .chain(headers)
            .chain(&self.body)
    }
}

/// Every part that is given must hold. Within a part, any item may.
#[derive(Debug, Clone, Default)]
pub struct ResponseMatcher {
    pub statuses: Vec<RangeInclusive<u16>>,
    pub reason: Vec<Pattern>,
    pub headers: Vec<(HeaderName, Vec<Pattern>)>,
    pub codes: Vec<Code>,
    pub message: Vec<Phrase>,
    /// Codes, each with the phrases of which its message must hold one. No phrase means any message.
    pub errors: Vec<(Code, Vec<Phrase>)>,
    pub body: Vec<Pattern>,
    pub json: Vec<(JsonPath, Vec<Pattern>)>,
    pub first_event: Vec<Pattern>,
    pub grpc_statuses: Vec<u8>,
    pub not: Vec<ResponseMatcher>,
}

impl ResponseMatcher {
    pub fn with_statuses(statuses: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        Self {
            statuses: statuses.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn allows_status(&self, status: u16) -> bool {
        self.statuses.is_empty() || self.statuses.iter().any(|range| range.contains(&status))
    }

    pub fn matches(&self, response: &ResponseView<'_>) -> Option<bool> {
        let head = self.allows_status(response.status.as_u16())
            && allows(&self.reason, response.reason)
            && failed_header(&self.headers, response.headers).is_none();
        let body = response.body;
        let mut holds = Some(head);
        holds = and(holds, || self.first_event_matches(response));
        holds = and(holds, || self.grpc_status_matches(response));
        holds = and(holds, || self.code_matches(response));
        holds = and(holds, || self.errors_match(response));
        holds = and(holds, || message_matches(&self.message, body));
        holds = and(holds, || search(&self.body, body));
        holds = and(holds, || {
            all(&self.json, |field| field_matches(field, body))
        });
        and(holds, || {
            all(&self.not, |not| Some(!not.matches(response)?))
        })
    }

    /// Whether reading how the stream begins would tell more.
    pub fn awaits_opening(&self, response: &ResponseView<'_>) -> bool {
        self.first_event_matches(response).is_none()
            || self.grpc_status_matches(response).is_none()
            || self.not.iter().any(|not| not.awaits_opening(response))
    }

    fn first_event_matches(&self, response: &ResponseView<'_>) -> Option<bool> {
        match response.opening {
            _ if self.first_event.is_empty() => Some(true),
            Opening::Unread if response.headers.is_event_stream() => None,
            Opening::Event(event) => Some(pattern::any(&self.first_event, event)),
            _ => Some(false),
        }
    }

    fn grpc_status_matches(&self, response: &ResponseView<'_>) -> Option<bool> {
        if self.grpc_statuses.is_empty() {
            return Some(true);
        }
        match (grpc::status(response.grpc_metadata()), response.opening) {
            (Some(status), _) => Some(self.grpc_statuses.contains(&status)),
            (None, Opening::Unread) if response.headers.is_grpc() => None,
            (None, _) => Some(false),
        }
    }

    fn code_matches(&self, response: &ResponseView<'_>) -> Option<bool> {
        if self.codes.is_empty() {
            return Some(true);
        }
        let given = response.codes();
        let found = self.codes.iter().any(|code| is_among(code, &given));
        found_in(response.body, found)
    }

    fn errors_match(&self, response: &ResponseView<'_>) -> Option<bool> {
        if self.errors.is_empty() {
            return Some(true);
        }
        let given = response.codes();
        let found = self.errors.iter().any(|(code, phrases)| {
            is_among(code, &given) && message_matches(phrases, response.body) == Some(true)
        });
        found_in(response.body, found)
    }

    /// The code and the phrase that this matcher finds in a response, as far as it names them.
    pub fn found_error(&self, response: &ResponseView<'_>) -> Option<String> {
        let given = response.codes();
        let code_in = |code: &Code| given.iter().copied().find(|given| code.matches(given));
        let phrase_in = |phrases| first_phrase(phrases, response.body).map(Phrase::as_str);
        let in_table = self.errors.iter().find_map(|(code, phrases)| {
            let code = code_in(code)?;
            if phrases.is_empty() {
                return Some(code.to_owned());
            }
            Some(format!("{code}: {}", phrase_in(phrases)?))
        });
        let code = self.codes.iter().find_map(code_in);
        in_table.or_else(|| match (code, phrase_in(&self.message)) {
            (Some(code), Some(phrase)) => Some(format!("{code}: {phrase}")),
            (code, phrase) => code.or(phrase).map(str::to_owned),
        })
    }

    /// Which of the matcher's own patterns, codes or phrases is found in a response.
    pub fn matched_pattern(&self, response: &ResponseView<'_>) -> Option<String> {
        let first = |patterns: &[Pattern], text: &[u8]| {
            let found = patterns.iter().find(|pattern| pattern.is_match(text))?;
            Some(found.written().to_owned())
        };
        let sample = response.body.sample();
        let in_json = |(path, patterns): &(JsonPath, Vec<Pattern>)| {
            let found = sample?
                .select(path)
                .find_map(|text| first(patterns, text.as_bytes()))?;
            Some(format!("{path}: {found}"))
        };
        let in_header = |(name, patterns): &(HeaderName, Vec<Pattern>)| {
            let found = response
                .headers
                .get_all(name.as_str())
                .find_map(|value| first(patterns, value))?;
            Some(format!("{name}: {found}"))
        };
        self.found_error(response)
            .or_else(|| first(&self.body, &sample?.bytes))
            .or_else(|| self.json.iter().find_map(in_json))
            .or_else(|| first(&self.first_event, &sample?.bytes))
            .or_else(|| first(&self.reason, response.reason))
            .or_else(|| self.headers.iter().find_map(in_header))
    }

    /// Names the first part that does not hold. It quotes nothing of the response, which may hold secrets.
    pub fn shortfall(&self, response: &ResponseView<'_>) -> Shortfall<'_> {
        let body = response.body;
        let mut fields = self.json.iter();
        if !self.allows_status(response.status.as_u16()) {
            Shortfall::Status
        } else if !allows(&self.reason, response.reason) {
            Shortfall::Reason
        } else if let Some(name) = failed_header(&self.headers, response.headers) {
            Shortfall::Header(name)
        } else if self.first_event_matches(response) != Some(true) {
            Shortfall::FirstEvent
        } else if self.grpc_status_matches(response) != Some(true) {
            Shortfall::GrpcStatus
        } else if self.code_matches(response) != Some(true) {
            Shortfall::Code
        } else if self.errors_match(response) != Some(true) {
            Shortfall::Errors
        } else if message_matches(&self.message, body) != Some(true) {
            Shortfall::Message
        } else if search(&self.body, body) != Some(true) {
            Shortfall::Body
        } else if let Some((path, _)) = fields.find(|f| field_matches(f, body) != Some(true)) {
            Shortfall::Json(path)
        } else {
            Shortfall::Not
        }
    }
}

/// The part of a response matcher that failed.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Shortfall<'a> {
    #[error("the status does not match")]
    Status,
    #[error("the status line's phrase does not match")]
    Reason,
    #[error("header {0} does not match")]
    Header(&'a HeaderName),
    #[error("the first event does not match")]
    FirstEvent,
    #[error("the gRPC status does not match")]
    GrpcStatus,
    #[error("the error code does not match")]
    Code,
    #[error("the error is not among `errors`")]
    Errors,
    #[error("the message does not match")]
    Message,
    #[error("the body does not match")]
    Body,
    #[error("JSON field {0} does not match")]
    Json(&'a JsonPath),
    #[error("`not` rules it out")]
    Not,
}

/// Whether the part is not given, or one of its patterns matches.
fn allows(patterns: &[Pattern], text: &[u8]) -> bool {
    patterns.is_empty() || pattern::any(patterns, text)
}

/// The first of the wanted headers that has no matching value.
fn failed_header<'w>(
    wanted: &'w [(HeaderName, Vec<Pattern>)],
    headers: &Fields,
) -> Option<&'w HeaderName> {
    let (name, _) = wanted.iter().find(|(name, patterns)| {
        !headers
            .get_all(name.as_str())
            .any(|value| pattern::any(patterns, value))
    })?;
    Some(name)
}

fn is_among(code: &Code, given: &[&str]) -> bool {
    given.iter().any(|given| code.matches(given))
}

fn first_phrase<'p>(phrases: &'p [Phrase], body: Content<'_>) -> Option<&'p Phrase> {
    let message = &body.sample()?.envelope().message;
    phrases.iter().find(|phrase| phrase.is_in(message))
}

fn message_matches(phrases: &[Phrase], body: Content<'_>) -> Option<bool> {
    if phrases.is_empty() {
        return Some(true);
    }
    found_in(body, first_phrase(phrases, body).is_some())
}

fn search(patterns: &[Pattern], body: Content<'_>) -> Option<bool> {
    if patterns.is_empty() {
        return Some(true);
    }
    found_in(body, pattern::any(patterns, &body.sample()?.bytes))
}

fn field_matches((path, patterns): &(JsonPath, Vec<Pattern>), body: Content<'_>) -> Option<bool> {
    let mut values = body.whole()?.select(path);
    Some(values.any(|text| pattern::any(patterns, text.as_bytes())))
}

/// The result of a search. Only a whole body proves that something is absent.
fn found_in(body: Content<'_>, found: bool) -> Option<bool> {
    (found || body.whole().is_some()).then_some(found)
}

/// Three-valued "and": a false part outweighs an unknown one, and spares the work of the next.
fn and(first: Option<bool>, second: impl FnOnce() -> Option<bool>) -> Option<bool> {
    if first == Some(false) {
        return first;
    }
    match second() {
        Some(true) => first,
        false_or_unknown => false_or_unknown,
    }
}

fn all<T>(items: &[T], test: impl Fn(&T) -> Option<bool>) -> Option<bool> {
    let mut holds = Some(true);
    for item in items {
        holds = and(holds, || test(item));
    }
    holds
}
