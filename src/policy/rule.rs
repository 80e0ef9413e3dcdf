//! Rules, and which of them speaks for a response.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, header};

use super::delay::Delay;
use super::matcher::{Content, RequestMatcher, RequestView, ResponseMatcher, ResponseView};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Retry,
    Pass,
    Hold,
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub name: Arc<str>,
    pub request: RequestMatcher,
    pub response: ResponseMatcher,
    pub action: Action,
    pub safe_to_resend: bool,
    pub deadline: Option<Duration>,
    pub max_attempts: Option<u32>,
    pub delays: Vec<Delay>,
}

impl Rule {
    pub fn new(
        name: &str,
        response: ResponseMatcher,
        action: Action,
        safe_to_resend: bool,
    ) -> Self {
        let request = RequestMatcher::default();
        Self {
            name: name.into(),
            request,
            response,
            action,
            safe_to_resend,
            deadline: None,
            max_attempts: None,
            delays: Vec::new(),
        }
    }

    /// The rules that come last in every list.
    pub fn standard() -> [Self; 2] {
        [
            Self::new(
                "throttled",
                ResponseMatcher::with_statuses([429..=429]),
                Action::Retry,
                true,
            ),
            Self::new(
                "unavailable",
                ResponseMatcher::with_statuses([408..=408, 502..=504]),
                Action::Retry,
                false,
            ),
        ]
    }
}

/// What the rules say of one response.
#[derive(Debug, Clone, Copy)]
pub enum Finding<'r> {
    /// A rule could match, and only the body can tell.
    NeedsBody,
    Unmatched,
    Permanent(&'r Rule),
    /// `rule` may resend this request. `refused` is the first earlier match that may not.
    Transient {
        rule: &'r Rule,
        refused: Option<&'r Rule>,
    },
    /// This rule matched first, and no matching rule may resend this request.
    Unsafe(&'r Rule),
}

/// Tries the rules in order. A match that may not resend this request falls through to the later ones.
pub fn classify<'r>(
    rules: &'r [Rule],
    request: &RequestView<'_>,
    idempotent: bool,
    response: &ResponseView<'_>,
) -> Finding<'r> {
    let mut refused = None;
    for rule in rules {
        // The status is the cheapest test, and it rules out nearly everything for a healthy response.
        if !rule.response.allows_status(response.status.as_u16()) {
            continue;
        }
        // The response goes first: comparing a code is cheaper than compiling a request's regexes.
        let matched = rule.response.matches(response);
        if matched == Some(false) || rule.request.matches(request) != Some(true) {
            continue;
        }
        match matched {
            None if matches!(response.body, Content::Unread) => return Finding::NeedsBody,
            None | Some(false) => {}
            Some(true) if rule.action == Action::Pass => {
                return refused.map_or(Finding::Permanent(rule), Finding::Unsafe);
            }
            Some(true) if idempotent || rule.safe_to_resend => {
                return Finding::Transient { rule, refused };
            }
            Some(true) => refused = refused.or(Some(rule)),
        }
    }
    refused.map_or(Finding::Unmatched, Finding::Unsafe)
}

/// Whether running the request twice is the same as running it once.
pub fn is_idempotent(request: &RequestView<'_>) -> bool {
    let has = |name: &header::HeaderName| request.headers.contains_key(name);
    // A conditional write that did land fails its own condition the second time, and reports a false conflict.
    let conditional = || {
        has(&header::IF_MATCH) || has(&header::IF_NONE_MATCH) || has(&header::IF_UNMODIFIED_SINCE)
    };
    match *request.method {
        Method::GET | Method::HEAD | Method::OPTIONS | Method::TRACE => true,
        Method::PUT | Method::DELETE if !conditional() => true,
        _ => request
            .headers
            .get("idempotency-key")
            .is_some_and(|key| !key.is_empty()),
    }
}
