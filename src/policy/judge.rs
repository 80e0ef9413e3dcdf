//! What the rules make of one response.
//!
//! Judging starts with only the two heads. If a rule cannot be decided without more, [`find_after`] names the
//! [`Missing`] part, and the caller gets that part and asks again. So a body is read only when it could change the
//! verdict: a rule for `status: 400, code: Busy` costs a 200 nothing, and asks for the body of a 400.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::context::{Recalled, Support};
use super::delay::{self, Delay};
use super::grpc::{self, Pushback};
use super::matcher::{RequestMatcher, ResponseMatcher};
use super::rule::{Action, Rule};
use super::view::{RequestView, ResponseView};

/// Something that has to be read before a rule can be ruled in or out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    RequestBody,
    ResponseBody,
    /// A stream's first event, or a gRPC status that comes before any message.
    Opening,
    /// What is remembered of earlier writes to the things that this exchange names.
    Writes,
}

/// Which rule decides what becomes of a response.
#[derive(Debug, Clone, Copy)]
pub enum Finding<'r> {
    Unmatched,
    Permanent(&'r Rule),
    /// `rule` may resend this request. `refused` is the first earlier match that may not.
    Transient {
        rule: &'r Rule,
        refused: Option<&'r Rule>,
        /// The rule's own deadline, which is shorter if it waits for a write that abide did not see.
        deadline: Option<Duration>,
    },
    /// This rule matched first, and no matching rule may resend this request.
    Unsafe(&'r Rule),
}

/// A finding, with all that the retry machine needs to know of it.
#[derive(Debug, Clone)]
pub enum Judgement {
    /// The response goes to the client. A `pass` rule may have said so.
    Final(Option<Arc<str>>),
    Transient(Box<Transient>),
}

#[derive(Debug, Clone, Default)]
pub struct Transient {
    pub rule: Arc<str>,
    pub may_resend: bool,
    /// Whether the rule takes this response for proof that the request did not run.
    pub proves_no_effect: bool,
    /// The match that closes the gate, whether or not it may resend this request.
    pub hold: Option<Arc<str>>,
    /// Whether the server asks this caller to slow down.
    pub is_throttling: bool,
    pub server_delay: Option<Duration>,
    pub pushback: Option<Pushback>,
    /// The rule's own limits.
    pub deadline: Option<Duration>,
    pub max_attempts: Option<u32>,
}

impl Judgement {
    pub fn rule(&self) -> Option<&Arc<str>> {
        match self {
            Self::Final(rule) => rule.as_ref(),
            Self::Transient(transient) => Some(&transient.rule),
        }
    }
}

/// As [`find_after`], for an exchange that follows no write.
pub fn find<'r>(
    rules: impl IntoIterator<Item = &'r Rule>,
    request: &RequestView<'_>,
    idempotent: bool,
    response: &ResponseView<'_>,
) -> Result<Finding<'r>, Missing> {
    find_after(
        Some(&Recalled::default()),
        rules,
        request,
        idempotent,
        response,
    )
}

/// Tries the rules in order. A match that may not resend this request falls through to the later ones.
///
/// `recalled` is what earlier writes have to do with this exchange, or `None` if that has not been looked up.
pub fn find_after<'r>(
    recalled: Option<&Recalled>,
    rules: impl IntoIterator<Item = &'r Rule>,
    request: &RequestView<'_>,
    idempotent: bool,
    response: &ResponseView<'_>,
) -> Result<Finding<'r>, Missing> {
    let mut refused = None;
    for rule in rules {
        if !applies(&rule.request, &rule.response, request, response)? {
            continue;
        }
        let mut deadline = rule.deadline;
        if let Some(after) = &rule.after {
            match after.support(recalled.ok_or(Missing::Writes)?) {
                None => continue,
                Some(Support::Unseen(most)) => deadline = Some(deadline.unwrap_or(most).min(most)),
                Some(Support::Write(_) | Support::Delete) => {}
            }
        }
        if rule.action == Action::Pass {
            return Ok(refused.map_or(Finding::Permanent(rule), Finding::Unsafe));
        }
        if idempotent || rule.safe_to_resend {
            return Ok(Finding::Transient {
                rule,
                refused,
                deadline,
            });
        }
        refused = refused.or(Some(rule));
    }
    Ok(refused.map_or(Finding::Unmatched, Finding::Unsafe))
}

/// Whether both matchers hold. A part that can never be read does not hold.
#[inline]
pub fn applies(
    wanted_request: &RequestMatcher,
    wanted_response: &ResponseMatcher,
    request: &RequestView<'_>,
    response: &ResponseView<'_>,
) -> Result<bool, Missing> {
    // The status is the cheapest test, and it rules out nearly everything for a healthy response.
    if !wanted_response.allows_status(response.status.as_u16()) {
        return Ok(false);
    }
    // The response goes first: comparing a code is cheaper than compiling a request's regexes.
    let response_holds = wanted_response.matches(response);
    if response_holds == Some(false) {
        return Ok(false);
    }
    match wanted_request.matches(request) {
        Some(true) => {}
        None if request.body.is_unread() => return Err(Missing::RequestBody),
        None | Some(false) => return Ok(false),
    }
    match response_holds {
        None if wanted_response.awaits_opening(response) => Err(Missing::Opening),
        None if response.body.is_unread() => Err(Missing::ResponseBody),
        holds => Ok(holds == Some(true)),
    }
}

impl Finding<'_> {
    /// Adds what the response says of when to try again. `clock` is asked only for a transient one.
    pub fn into_judgement(
        self,
        response: &ResponseView<'_>,
        clock: impl FnOnce() -> SystemTime,
    ) -> Result<Judgement, Missing> {
        let (rule, refused, may_resend, deadline) = match self {
            Self::Unmatched => return Ok(Judgement::Final(None)),
            Self::Permanent(rule) => return Ok(Judgement::Final(Some(rule.name.clone()))),
            Self::Transient {
                rule,
                refused,
                deadline,
            } => (rule, refused, true, deadline),
            Self::Unsafe(rule) => (rule, None, false, rule.deadline),
        };
        // What the first match says of the server holds even if a later one has to allow the resend.
        let matches = || refused.into_iter().chain([rule]);
        let reads_body = matches()
            .flat_map(|rule| &rule.delays)
            .any(Delay::is_in_body);
        if may_resend && reads_body && response.body.is_unread() {
            return Err(Missing::ResponseBody);
        }
        let clock = clock();
        let hold = matches().find(|rule| rule.action == Action::Hold);
        Ok(Judgement::Transient(Box::new(Transient {
            rule: rule.name.clone(),
            may_resend,
            proves_no_effect: rule.safe_to_resend,
            hold: hold.map(|rule| rule.name.clone()),
            is_throttling: matches()
                .find_map(|rule| rule.throttling)
                .unwrap_or_else(|| response.has_throttling_status()),
            server_delay: matches()
                .find_map(|rule| delay::server_delay(&rule.delays, response, clock)),
            pushback: grpc::pushback(response.grpc_metadata()),
            deadline,
            max_attempts: rule.max_attempts,
        })))
    }
}
