//! A rule, and the ones that every upstream has.

use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::context::After;
use super::delay::Delay;
use super::matcher::{RequestMatcher, RequestView, ResponseMatcher};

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
    /// Present if the rule holds only soon after a write.
    pub after: Option<After>,
    pub action: Action,
    pub safe_to_resend: bool,
    /// Whether a match means "slow down". If the rule does not say, the response's status does.
    pub throttling: Option<bool>,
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
            after: None,
            action,
            safe_to_resend,
            throttling: None,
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

/// Whether running the request twice is the same as running it once.
///
/// RFC 9110 promises that of a PUT and a DELETE, but many APIs create with a PUT. `trusts_method` says whether
/// this one is known to keep the promise.
pub fn is_idempotent(request: &RequestView<'_>, trusts_method: bool) -> bool {
    let has = |name| request.headers.contains(name);
    // A conditional write that did land fails its own condition the second time, and reports a false conflict.
    let is_conditional = || has("if-match") || has("if-none-match") || has("if-unmodified-since");
    let has_key = || {
        request
            .headers
            .get("idempotency-key")
            .is_some_and(|key| !key.is_empty())
    };
    match *request.method {
        Method::GET | Method::HEAD | Method::OPTIONS | Method::TRACE => true,
        Method::PUT | Method::DELETE if trusts_method && !is_conditional() => true,
        _ => has_key(),
    }
}
