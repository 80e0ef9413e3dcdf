//! The one decision: what to do after an attempt.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::backoff::Backoff;
use super::delay::{self, Delay};
use super::matcher::{Content, RequestView, ResponseView};
use super::reason::Reason;
use super::rule::{self, Action, Finding, Rule};

/// The names under which retries without a response are logged and counted.
pub const NOT_SENT: &str = "not_sent";
pub const NO_RESPONSE: &str = "no_response";

/// What applies to one request, once its routes have had their say.
#[derive(Debug, Clone, Copy)]
pub struct Terms<'r> {
    pub rules: &'r [Rule],
    pub backoff: Backoff,
    pub deadline: Duration,
    pub max_attempts: Option<u32>,
    pub idempotent: bool,
}

/// How far a request has come. Times count from the end of its upload.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    pub attempts: u32,
    pub elapsed: Duration,
    /// Whether the body can be sent again.
    pub replayable: bool,
    /// When each rule that has its own deadline first matched.
    pub first_matches: Vec<(Arc<str>, Duration)>,
}

impl Progress {
    fn first_match(&self, rule: &Rule) -> Option<Duration> {
        self.first_matches
            .iter()
            .find(|(name, _)| *name == rule.name)
            .map(|(_, at)| *at)
    }

    /// Starts the rule's own clock, if it has one.
    pub fn note_match(&mut self, rule: &Rule) {
        if rule.deadline.is_some() && self.first_match(rule).is_none() {
            self.first_matches.push((rule.name.clone(), self.elapsed));
        }
    }
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy)]
pub enum Outcome<'a> {
    Response(ResponseView<'a>),
    /// No connection could be made, and the gate now waits for one. This was not an attempt.
    Unreachable,
    /// Provably, nothing ran.
    NotSent,
    /// The request may have run.
    MaybeSent,
    /// Trying again cannot help, as with a certificate that fails verification.
    Hopeless,
}

/// The clock and the dice.
#[derive(Debug, Clone, Copy)]
pub struct World {
    pub clock: SystemTime,
    /// Between 0 and 1.
    pub chance: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Read the response's body, and ask again.
    Inspect,
    Pass,
    /// Wait at least `wait`, and start no attempt once `deadline` has elapsed.
    Retry {
        wait: Duration,
        deadline: Duration,
    },
    GiveUp(Reason),
}

#[derive(Debug, Clone, Copy)]
pub struct Decision<'r> {
    pub verdict: Verdict,
    pub rule: Option<&'r Rule>,
    /// The match that closes the gate, whether or not it may resend this request.
    pub hold: Option<&'r Rule>,
    pub server_delay: Option<Duration>,
}

/// `world` is called only if there is a wait to work out.
pub fn decide<'r>(
    terms: &Terms<'r>,
    request: &RequestView<'_>,
    progress: &Progress,
    outcome: &Outcome<'_>,
    world: impl FnOnce() -> World,
) -> Decision<'r> {
    let at_once = |verdict, rule| Decision {
        verdict,
        rule,
        hold: None,
        server_delay: None,
    };
    let (refused, rule, resendable) = match outcome {
        Outcome::Response(response) => {
            match rule::classify(terms.rules, request, terms.idempotent, response) {
                Finding::NeedsBody => return at_once(Verdict::Inspect, None),
                Finding::Unmatched => return at_once(Verdict::Pass, None),
                Finding::Permanent(rule) => return at_once(Verdict::Pass, Some(rule)),
                Finding::Transient { rule, refused }
                    if refused
                        .into_iter()
                        .chain([rule])
                        .flat_map(|rule| &rule.delays)
                        .any(Delay::is_in_body)
                        && matches!(response.body, Content::Unread) =>
                {
                    return at_once(Verdict::Inspect, None);
                }
                Finding::Transient { rule, refused } => (refused, Some(rule), true),
                Finding::Unsafe(rule) => (None, Some(rule), false),
            }
        }
        Outcome::Hopeless => return at_once(Verdict::GiveUp(Reason::Blocked), None),
        Outcome::Unreachable if progress.elapsed >= terms.deadline => {
            return at_once(Verdict::GiveUp(Reason::NotReady), None);
        }
        Outcome::Unreachable if progress.replayable => {
            return at_once(
                Verdict::Retry {
                    wait: Duration::ZERO,
                    deadline: terms.deadline,
                },
                None,
            );
        }
        Outcome::Unreachable | Outcome::NotSent => (None, None, true),
        Outcome::MaybeSent => (None, None, terms.idempotent),
    };

    let world = world();
    // What the first match says of the server holds even if a later one has to allow the resend.
    let matches = || refused.into_iter().chain(rule);
    let hold = matches().find(|rule| rule.action == Action::Hold);
    let server_delay = match outcome {
        Outcome::Response(response) => {
            matches().find_map(|rule| delay::server_delay(&rule.delays, response, world.clock))
        }
        _ => None,
    };
    let rule_deadline = rule.and_then(|rule| {
        Some(
            progress
                .first_match(rule)
                .unwrap_or(progress.elapsed)
                .saturating_add(rule.deadline?),
        )
    });
    let deadline = rule_deadline.map_or(terms.deadline, |own| own.min(terms.deadline));
    let left = deadline.saturating_sub(progress.elapsed);
    let wait = terms
        .backoff
        .delay(progress.attempts, world.chance)
        .max(server_delay.unwrap_or_default());

    let verdict = if !resendable {
        Verdict::GiveUp(Reason::NotIdempotent)
    } else if !progress.replayable {
        Verdict::GiveUp(Reason::BodyTooLarge)
    } else if [terms.max_attempts, rule.and_then(|rule| rule.max_attempts)]
        .into_iter()
        .flatten()
        .any(|max| progress.attempts >= max)
    {
        Verdict::GiveUp(Reason::Attempts)
    } else if wait < left {
        Verdict::Retry { wait, deadline }
    } else if !left.is_zero() && server_delay.is_some_and(|delay| delay >= left) {
        Verdict::GiveUp(Reason::RetryAfter)
    } else {
        Verdict::GiveUp(Reason::Deadline)
    };
    Decision {
        verdict,
        rule,
        hold,
        server_delay,
    }
}
