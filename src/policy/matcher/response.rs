//! Which responses a rule, a probe or a sign is for.

use std::fmt;
use std::ops::RangeInclusive;

use super::common::{HeaderTest, JsonTest, all, field_matches, found_in, header_matches, search};
use crate::policy::grpc;
use crate::policy::pattern::{self, Pattern};
use crate::policy::phrase::{Code, Phrase};
use crate::policy::view::{Content, Opening, ResponseView};

/// Every part that is given must hold. Within a part, any item may.
#[derive(Debug, Clone, Default)]
pub struct ResponseMatcher {
    pub statuses: Vec<RangeInclusive<u16>>,
    pub reason: Vec<Pattern>,
    pub headers: Vec<HeaderTest>,
    pub codes: Vec<Code>,
    pub message: Vec<Phrase>,
    /// Codes, each with the phrases of which its message must hold one. No phrase means any message.
    pub errors: Vec<(Code, Vec<Phrase>)>,
    pub body: Vec<Pattern>,
    pub json: Vec<JsonTest>,
    pub first_event: Vec<Pattern>,
    pub grpc_statuses: Vec<u8>,
    pub not: Vec<ResponseMatcher>,
}

/// One condition of a matcher. It is shown as the reason why a response does not match, and quotes nothing of that
/// response, which may hold secrets.
#[derive(Debug, Clone, Copy)]
pub enum Part<'m> {
    Status(&'m [RangeInclusive<u16>]),
    Reason(&'m [Pattern]),
    Header(&'m HeaderTest),
    FirstEvent(&'m [Pattern]),
    GrpcStatus(&'m [u8]),
    Code(&'m [Code]),
    Errors(&'m [(Code, Vec<Phrase>)]),
    Message(&'m [Phrase]),
    Body(&'m [Pattern]),
    Json(&'m JsonTest),
    Not(&'m ResponseMatcher),
}

/// What a matcher found in a response.
pub struct Found {
    /// The matcher's own pattern, code or phrase.
    pub pattern: String,
    /// The response's text that it matched.
    pub text: String,
}

impl ResponseMatcher {
    pub fn with_statuses(statuses: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        Self {
            statuses: statuses.into_iter().collect(),
            ..Self::default()
        }
    }

    /// The parts that are given, the cheapest first.
    fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        fn given<'m, T>(items: &'m [T], part: fn(&'m [T]) -> Part<'m>) -> Option<Part<'m>> {
            (!items.is_empty()).then(|| part(items))
        }
        let Self {
            statuses,
            reason,
            headers,
            codes,
            message,
            errors,
            body,
            json,
            first_event,
            grpc_statuses,
            not,
        } = self;
        (given(statuses, Part::Status).into_iter())
            .chain(given(reason, Part::Reason))
            .chain(headers.iter().map(Part::Header))
            .chain(given(first_event, Part::FirstEvent))
            .chain(given(grpc_statuses, Part::GrpcStatus))
            .chain(given(codes, Part::Code))
            .chain(given(errors, Part::Errors))
            .chain(given(message, Part::Message))
            .chain(given(body, Part::Body))
            .chain(json.iter().map(Part::Json))
            .chain(not.iter().map(Part::Not))
    }

    pub fn allows_status(&self, status: u16) -> bool {
        self.statuses.is_empty() || self.statuses.iter().any(|range| range.contains(&status))
    }

    pub fn matches(&self, response: &ResponseView<'_>) -> Option<bool> {
        all(self.parts(), |part| part.holds(response))
    }

    /// Whether it has no part, and so matches any response.
    pub fn is_empty(&self) -> bool {
        self.parts().next().is_none()
    }

    /// Whether it looks beyond the response's head.
    pub fn reads_body(&self) -> bool {
        self.parts().any(|part| match part {
            Part::Status(_) | Part::Reason(_) | Part::Header(_) => false,
            Part::Not(not) => not.reads_body(),
            _ => true,
        })
    }

    /// Whether reading how the stream begins would tell more.
    pub fn awaits_opening(&self, response: &ResponseView<'_>) -> bool {
        self.parts().any(|part| match part {
            Part::FirstEvent(_) | Part::GrpcStatus(_) => part.holds(response).is_none(),
            Part::Not(not) => not.awaits_opening(response),
            _ => false,
        })
    }

    /// The most telling thing that any part finds in a response, whether or not the other parts hold.
    pub fn found(&self, response: &ResponseView<'_>) -> Option<Found> {
        let find = |is_wanted: fn(&Part<'_>) -> bool| {
            let wanted = self.parts().filter(is_wanted);
            wanted.filter_map(|part| part.find(response))
        };
        let code_and_phrase = || {
            find(|part| matches!(part, Part::Code(_) | Part::Message(_)))
                .reduce(|code, phrase| Found::literal(format!("{}: {}", code.text, phrase.text)))
        };
        (find(|part| matches!(part, Part::Errors(_))).next())
            .or_else(code_and_phrase)
            .or_else(|| find(|part| matches!(part, Part::Body(_) | Part::Json(_))).next())
            .or_else(|| find(|_| true).next())
    }

    /// Which of the matcher's own patterns, codes or phrases is found in a response.
    pub fn matched_pattern(&self, response: &ResponseView<'_>) -> Option<String> {
        Some(self.found(response)?.pattern)
    }

    /// The first part that does not hold, for a response that does not match.
    pub fn shortfall(&self, response: &ResponseView<'_>) -> Part<'_> {
        let failed = self.parts().find(|part| part.holds(response) != Some(true));
        failed.unwrap_or(Part::Not(self))
    }
}

impl Found {
    fn literal(text: String) -> Self {
        Self {
            pattern: text.clone(),
            text,
        }
    }

    fn by(patterns: &[Pattern], text: &[u8]) -> Option<Self> {
        let pattern = patterns.iter().find(|pattern| pattern.is_match(text))?;
        Some(Self {
            pattern: pattern.written().to_owned(),
            text: String::from_utf8_lossy(pattern.regex().find(text)?.as_bytes()).into_owned(),
        })
    }
}

impl Part<'_> {
    fn holds(self, response: &ResponseView<'_>) -> Option<bool> {
        let body = response.body;
        match self {
            Self::Status(ranges) => {
                let status = response.status.as_u16();
                Some(ranges.iter().any(|range| range.contains(&status)))
            }
            Self::Reason(patterns) => Some(pattern::any(patterns, response.reason)),
            Self::Header(test) => Some(header_matches(test, response.headers)),
            Self::FirstEvent(patterns) => match response.opening {
                Opening::Unread if response.headers.is_event_stream() => None,
                Opening::Event(event) => Some(pattern::any(patterns, event)),
                _ => Some(false),
            },
            Self::GrpcStatus(wanted) => {
                match (grpc::status(response.grpc_metadata()), response.opening) {
                    (Some(status), _) => Some(wanted.contains(&status)),
                    (None, Opening::Unread) if response.headers.is_grpc() => None,
                    (None, _) => Some(false),
                }
            }
            Self::Code(_) | Self::Errors(_) | Self::Message(_) => {
                found_in(body, self.find(response).is_some())
            }
            Self::Body(patterns) => search(patterns, body),
            Self::Json(test) => field_matches(test, body),
            Self::Not(not) => Some(!not.matches(response)?),
        }
    }

    fn find(self, response: &ResponseView<'_>) -> Option<Found> {
        let body = response.body;
        match self {
            Self::Status(_) | Self::GrpcStatus(_) | Self::Not(_) => None,
            Self::Reason(patterns) => Found::by(patterns, response.reason),
            Self::Header((name, patterns)) => {
                let mut values = response.headers.get_all(name.as_str());
                let found = values.find_map(|value| Found::by(patterns, value))?;
                Some(Found {
                    pattern: format!("{name}: {}", found.pattern),
                    text: format!("{name}: {}", found.text),
                })
            }
            Self::FirstEvent(patterns) => match response.opening {
                Opening::Event(event) => Found::by(patterns, event),
                // Of a recorded stream, only the body is kept.
                _ => Found::by(patterns, &body.sample()?.bytes),
            },
            Self::Code(codes) => {
                let given = response.codes();
                let code = codes.iter().find_map(|code| first_code(code, &given))?;
                Some(Found::literal(code.to_owned()))
            }
            Self::Errors(errors) => {
                let given = response.codes();
                errors.iter().find_map(|(code, phrases)| {
                    let code = first_code(code, &given)?;
                    Some(Found::literal(match phrases[..] {
                        [] => code.to_owned(),
                        _ => format!("{code}: {}", first_phrase(phrases, body)?),
                    }))
                })
            }
            Self::Message(phrases) => Some(Found::literal(first_phrase(phrases, body)?.to_owned())),
            Self::Body(patterns) => Found::by(patterns, &body.sample()?.bytes),
            Self::Json((path, patterns)) => {
                let mut values = body.sample()?.select(path);
                let found = values.find_map(|text| Found::by(patterns, text.as_bytes()))?;
                Some(Found {
                    pattern: format!("{path}: {}", found.pattern),
                    text: format!("{path} = {}", found.text),
                })
            }
        }
    }
}

impl fmt::Display for Part<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Status(_) => "the status does not match",
            Self::Reason(_) => "the status line's phrase does not match",
            Self::Header((name, _)) => return write!(f, "header {name} does not match"),
            Self::FirstEvent(_) => "the first event does not match",
            Self::GrpcStatus(_) => "the gRPC status does not match",
            Self::Code(_) => "the error code does not match",
            Self::Errors(_) => "the error is not among `errors`",
            Self::Message(_) => "the message does not match",
            Self::Body(_) => "the body does not match",
            Self::Json((path, _)) => return write!(f, "JSON field {path} does not match"),
            Self::Not(_) => "`not` rules it out",
        })
    }
}

fn first_code<'g>(code: &Code, given: &[&'g str]) -> Option<&'g str> {
    given.iter().copied().find(|given| code.matches(given))
}

fn first_phrase<'p>(phrases: &'p [Phrase], body: Content<'_>) -> Option<&'p str> {
    let message = &body.sample()?.envelope().message;
    let found = phrases.iter().find(|phrase| phrase.is_in(message));
    found.map(Phrase::as_str)
}
