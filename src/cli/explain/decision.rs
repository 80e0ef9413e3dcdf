//! Asks the proxy's own rules and retry machine about a first attempt.

use std::time::{Duration, Instant, SystemTime};

use crate::config::Upstream;
use crate::policy::context::Recalled;
use crate::policy::grpc::Pushback;
use crate::policy::judge::{self, Finding, Judgement};
use crate::policy::matcher::{RequestView, ResponseView};
use crate::policy::reason::Reason;
use crate::policy::retry::{Event, Moment, Next, Retry, Terms};
use crate::policy::rule::Rule;

pub struct Decision<'r> {
    pub settings: &'r Upstream,
    pub recalled: &'r Recalled,
    pub terms: Terms,
    /// The rule that decided.
    pub rule: Option<&'r Rule>,
    pub server_delay: Option<Duration>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Pass,
    GiveUp(Reason),
    Retry {
        /// Whether it closes the gate too.
        holds: bool,
        /// The shortest and the longest that the first wait can be.
        wait: [Duration; 2],
        deadline: Duration,
    },
}

impl<'r> Decision<'r> {
    /// The views must have nothing unread.
    pub fn new(
        settings: &'r Upstream,
        recalled: &'r Recalled,
        request: &RequestView<'_>,
        response: &ResponseView<'_>,
        replayable: bool,
    ) -> Self {
        let (rules, terms) = (&settings.rules[..], settings.plan(request).terms);
        let finding = judge::find_after(Some(recalled), rules, request, terms.idempotent, response)
            .unwrap_or(Finding::Unmatched);
        let rule = match finding {
            Finding::Unmatched => None,
            Finding::Permanent(rule) | Finding::Unsafe(rule) | Finding::Transient { rule, .. } => {
                Some(rule)
            }
        };
        let mut decision = Self {
            settings,
            recalled,
            terms,
            rule,
            server_delay: None,
            verdict: Verdict::Pass,
        };
        let Ok(Judgement::Transient(transient)) = finding.into_judgement(response, SystemTime::now)
        else {
            return decision;
        };
        let now = Instant::now();
        let next = |chance| {
            let event = Event::<(), ()>::Response((), Judgement::Transient(transient.clone()));
            Retry::new(now).on(event, &terms, || Moment {
                now,
                chance,
                replayable,
                host_limit: None,
                is_repeat: false,
                uploaded: None,
                is_write: false,
            })
        };
        decision.server_delay = match transient.pushback {
            Some(Pushback::Wait(delay)) => Some(delay),
            Some(Pushback::DoNotRetry) => None,
            None => transient.server_delay,
        };
        decision.verdict = match next(0.0) {
            Next::Deliver(()) => Verdict::Pass,
            Next::GiveUp(reason, _) => Verdict::GiveUp(reason),
            Next::Retry(shortest) => {
                let longest = match next(1.0) {
                    Next::Retry(longest) => longest.delay,
                    _ => shortest.delay,
                };
                Verdict::Retry {
                    holds: transient.hold.is_some(),
                    wait: [shortest.delay, longest],
                    deadline: shortest.deadline - now,
                }
            }
        };
        decision
    }
}
