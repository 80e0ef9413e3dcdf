//! Whether a request is sent again, when, and what its client is told if it is not.
//!
//! The machine sees one request's attempts, one after another. After each it delivers the response, pauses before
//! another attempt, or gives up. It keeps three of the promises:
//!
//! - A request that may have run is resent only if that is allowed.
//! - No attempt starts after the deadline.
//! - Giving up tells the truth. The client gets the last response, unless a later attempt may have run. And once a write
//!   may have run, a 4xx to its repeat is never passed on: "not found" or "already exists" may well be the first
//!   attempt's own doing, so the client gets that attempt's failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::grpc::Pushback;
use super::judge::{Judgement, Transient};
use super::reason::Reason;

/// The names under which retries without a response are logged and counted.
pub const NOT_SENT: &str = "not_sent";
pub const NO_RESPONSE: &str = "no_response";

/// The bounds of the interval at which a request tries to connect, where the gate does not do that for it.
const SHORTEST_POLL: Duration = Duration::from_millis(200);
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// A last try starts this long before its deadline, so that a late timer does not lose it.
const LAST_TRY_MARGIN: Duration = Duration::from_millis(100);

/// What applies to one request, once its routes have had their say.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub backoff: Backoff,
    pub deadline: Duration,
    pub max_attempts: Option<u32>,
    pub idempotent: bool,
    /// Whether the request waits at the gate.
    pub gated: bool,
    /// How many endpoints its upstream has.
    pub endpoints: usize,
}

/// What an attempt without a response proves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// No connection could be made.
    Unreachable,
    /// The request was turned away unread.
    NotSent,
    /// A certificate or a setting is wrong for this endpoint. Nothing was sent.
    Misconfigured,
    /// The request may have run.
    MaybeSent,
    /// The reply was not HTTP, and the request may have run.
    Malformed,
}

/// What has just happened. `R` is a response and `F` a failure; the machine only keeps them.
#[derive(Debug)]
pub enum Event<R, F> {
    Response(R, Judgement),
    /// A response with a status of 4xx.
    Rejection(R, Judgement),
    Failure(F, Fault),
    /// A wait, or an attempt that had sent nothing, was ended from outside.
    Interrupted(Reason),
    /// An attempt was ended from outside after its request had gone out.
    Abandoned(F, Reason),
}

/// What the machine cannot find out for itself.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub now: Instant,
    /// A random number between 0 and 1.
    pub chance: f64,
    /// Whether the request's body can still be sent again.
    pub replayable: bool,
    /// Present for a host that the gate does not wait for. The request then keeps trying to connect, until this time.
    pub host_limit: Option<Instant>,
    /// Whether the same request has been given up before, and has not succeeded since.
    pub is_repeat: bool,
    pub is_write: bool,
    /// For a body that goes out as it arrives: when its latest byte came. The deadline runs from there.
    pub uploaded: Option<Instant>,
}

#[derive(Debug)]
pub enum Next<R, F> {
    Deliver(R),
    Retry(Pause),
    GiveUp(Reason, Tell<R, F>),
}

/// The wait before the next attempt.
#[derive(Debug, Clone)]
pub struct Pause {
    pub delay: Duration,
    /// No attempt may start after this. It is the request's deadline, or its rule's if that is sooner.
    pub deadline: Instant,
    /// Whether the retry needs a token from the budget.
    pub paced: bool,
    /// Whether the upstream has throttled the request, so that a learned rate paces its retry.
    pub is_throttled: bool,
    /// Whether it is a wait for the host to accept a connection.
    pub is_poll: bool,
    /// The rule that asked for the retry, or `NOT_SENT` or `NO_RESPONSE`.
    pub rule: Arc<str>,
}

/// What is true of a request that has been given up.
#[derive(Debug)]
pub enum Tell<R, F> {
    /// The last response. No later attempt can have run.
    Response(R),
    Failure(F),
    /// Nothing that happened upstream explains it as well as the reason does.
    Reason,
}

/// One request's attempts so far.
#[derive(Debug)]
pub struct Retry<R, F> {
    started: Instant,
    attempts: u32,
    /// The attempts that the backoff has grown over.
    failures: u32,
    /// The attempts that the upstream may have read.
    reached: u32,
    holds: u32,
    malformed: u32,
    /// How many endpoints have proved to be set up wrongly since the last response.
    misconfigured: u32,
    in_doubt: bool,
    /// Whether the request has been trying to connect by itself.
    has_polled: bool,
    /// When each rule that has its own deadline first matched.
    first_matches: Vec<(Arc<str>, Instant)>,
    /// The last response, unless a later attempt may have run.
    response: Option<R>,
    /// What that response proves about a write.
    response_shows: Shows,
    /// The response before that one, if it left a write in doubt. The client gets it in place of a misleading 4xx.
    doubtful: Option<R>,
    /// Whether an attempt at a write may have run.
    may_have_written: bool,
    /// The last failure that may have run, or else the last failure.
    failure: Option<(F, Fault)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Shows {
    Nothing,
    MayHaveWritten,
    /// It is a 4xx that an earlier attempt may have caused.
    Misleading,
}

impl Fault {
    pub fn may_have_run(self) -> bool {
        matches!(self, Self::MaybeSent | Self::Malformed)
    }

    /// Whether it counts as an attempt. The gate waits for a connection, so failing to get one does not.
    pub fn is_attempt(self, terms: &Terms) -> bool {
        self != Self::Unreachable || !terms.gated
    }
}

impl<R, F> Retry<R, F> {
    /// `started` is when the request's deadline begins to run.
    pub fn new(started: Instant) -> Self {
        Self {
            started,
            attempts: 0,
            failures: 0,
            reached: 0,
            holds: 0,
            malformed: 0,
            misconfigured: 0,
            in_doubt: false,
            has_polled: false,
            first_matches: Vec::new(),
            response: None,
            response_shows: Shows::Nothing,
            doubtful: None,
            may_have_written: false,
            failure: None,
        }
    }

    /// How often this request has closed the gate.
    pub fn holds(&self) -> u32 {
        self.holds
    }

    /// How many attempts the upstream may have read.
    pub fn reached(&self) -> u32 {
        self.reached
    }

    /// Whether any attempt may have run and not been answered.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// The response that would be returned if the request were given up now.
    pub fn kept_response(&mut self) -> Option<&mut R> {
        self.response.as_mut()
    }

    /// What to do next. `moment` is asked only if something went wrong.
    pub fn on(
        &mut self,
        event: Event<R, F>,
        terms: &Terms,
        moment: impl FnOnce() -> Moment,
    ) -> Next<R, F> {
        let is_rejection = matches!(event, Event::Rejection(..));
        let decision = match event {
            Event::Rejection(response, Judgement::Final(_)) if self.may_have_written => {
                self.keep(response, Shows::Misleading);
                Err(Reason::InDoubt)
            }
            Event::Response(response, judgement) | Event::Rejection(response, judgement) => {
                let Judgement::Transient(transient) = judgement else {
                    return Next::Deliver(response);
                };
                let moment = moment();
                let shows = match is_rejection {
                    true if self.may_have_written => Shows::Misleading,
                    false if moment.is_write && !transient.proves_no_effect => {
                        Shows::MayHaveWritten
                    }
                    _ => Shows::Nothing,
                };
                self.keep(response, shows);
                self.after_response(&transient, terms, moment)
            }
            Event::Failure(failure, fault) => {
                let moment = moment();
                self.may_have_written |= moment.is_write && fault.may_have_run();
                self.remember(failure, fault);
                self.after_failure(fault, terms, moment)
            }
            Event::Interrupted(reason) => Err(reason),
            Event::Abandoned(failure, reason) => {
                self.remember(failure, Fault::MaybeSent);
                Err(reason)
            }
        };
        match decision {
            Ok(pause) => Next::Retry(pause),
            Err(reason) => self.give_up(reason),
        }
    }

    fn keep(&mut self, response: R, shows: Shows) {
        let previous = self.response.replace(response);
        if std::mem::replace(&mut self.response_shows, shows) == Shows::MayHaveWritten {
            self.doubtful = previous;
        }
        self.may_have_written |= shows == Shows::MayHaveWritten;
    }

    fn remember(&mut self, failure: F, fault: Fault) {
        if fault.may_have_run() {
            self.reached += 1;
            self.in_doubt = true;
            self.response = None;
            self.doubtful = None;
        }
        if fault.may_have_run() || !self.in_doubt {
            self.failure = Some((failure, fault));
        }
    }

    fn after_response(
        &mut self,
        transient: &Transient,
        terms: &Terms,
        moment: Moment,
    ) -> Result<Pause, Reason> {
        self.misconfigured = 0;
        self.attempts += 1;
        self.reached += 1;
        self.failures += 1;
        self.holds += u32::from(transient.hold.is_some());
        self.check_resend(transient.may_resend, transient.max_attempts, terms, moment)?;
        let mut deadline = self.deadline(terms, moment);
        let mut longest_backoff = Duration::MAX;
        if let Some(own) = transient.deadline {
            let ends = self.first_match(&transient.rule, moment.now) + own;
            deadline = deadline.min(ends);
            // A rule's time can be so short that one backoff would skip half of it. So it ends with a last try.
            let last_try = ends.saturating_duration_since(moment.now + LAST_TRY_MARGIN);
            if last_try > LAST_TRY_MARGIN {
                longest_backoff = last_try;
            }
        }
        let (asked, delay) = match transient.pushback {
            Some(Pushback::DoNotRetry) => return Err(Reason::RetryAfter),
            Some(Pushback::Wait(delay)) => {
                self.failures = 0;
                (delay, delay)
            }
            None => {
                let asked = transient.server_delay.unwrap_or_default();
                let backoff = terms.backoff.delay(self.failures, moment.chance);
                (asked, asked.max(backoff.min(longest_backoff)))
            }
        };
        let left = deadline.saturating_duration_since(moment.now);
        if asked >= left && !left.is_zero() {
            return Err(Reason::RetryAfter);
        }
        if delay >= left {
            return Err(Reason::Deadline);
        }
        Ok(Pause {
            delay,
            deadline,
            // While the gate paces a request, the budget need not.
            paced: transient.hold.is_none() || !terms.gated,
            is_throttled: transient.is_throttling,
            is_poll: false,
            rule: transient.rule.clone(),
        })
    }

    fn after_failure(
        &mut self,
        fault: Fault,
        terms: &Terms,
        moment: Moment,
    ) -> Result<Pause, Reason> {
        let deadline = self.deadline(terms, moment);
        let left = deadline.saturating_duration_since(moment.now);
        if fault == Fault::Unreachable && moment.host_limit.is_some() {
            return self.poll(deadline, moment);
        }
        let is_attempt = fault.is_attempt(terms);
        self.attempts += u32::from(is_attempt);
        self.failures += u32::from(is_attempt);
        let delay = match fault {
            // The gate has closed, and does the waiting.
            Fault::Unreachable if terms.gated && left.is_zero() => return Err(Reason::NotReady),
            Fault::Unreachable if terms.gated => Duration::ZERO,
            // Waiting cannot help, but another endpoint may be set up rightly.
            Fault::Misconfigured => {
                self.misconfigured += 1;
                if self.misconfigured as usize >= terms.endpoints {
                    return Err(Reason::Blocked);
                }
                Duration::ZERO
            }
            // Retry one malformed response. A second means that the server does not speak HTTP.
            Fault::Malformed if self.malformed > 0 => return Err(Reason::Blocked),
            _ => terms.backoff.delay(self.failures, moment.chance),
        };
        self.malformed += u32::from(fault == Fault::Malformed);
        let may_resend = terms.idempotent || !fault.may_have_run();
        self.check_resend(may_resend, None, terms, moment)?;
        if delay >= left {
            return Err(Reason::Deadline);
        }
        Ok(Pause {
            delay,
            deadline,
            paced: !delay.is_zero(),
            is_throttled: false,
            is_poll: false,
            rule: if fault.may_have_run() {
                NO_RESPONSE
            } else {
                NOT_SENT
            }
            .into(),
        })
    }

    fn deadline(&self, terms: &Terms, moment: Moment) -> Instant {
        let own = moment.uploaded.unwrap_or(self.started) + terms.deadline;
        moment.host_limit.map_or(own, |limit| limit.min(own))
    }

    /// Tries to connect again soon, less often as the wait goes on, and a last time just before `deadline`.
    fn poll(&mut self, deadline: Instant, moment: Moment) -> Result<Pause, Reason> {
        self.has_polled = true;
        let last_try = (deadline - LAST_TRY_MARGIN).saturating_duration_since(moment.now);
        if last_try.is_zero() {
            return Err(Reason::NotReady);
        }
        if !moment.replayable {
            return Err(Reason::BodyTooLarge);
        }
        let interval = ((moment.now - self.started) / 10).clamp(SHORTEST_POLL, LONGEST_POLL);
        Ok(Pause {
            delay: interval.min(last_try),
            deadline,
            paced: false,
            is_throttled: false,
            is_poll: true,
            rule: NOT_SENT.into(),
        })
    }

    fn check_resend(
        &self,
        may_resend: bool,
        rule_max_attempts: Option<u32>,
        terms: &Terms,
        moment: Moment,
    ) -> Result<(), Reason> {
        let mut limits = [terms.max_attempts, rule_max_attempts]
            .into_iter()
            .flatten();
        if !may_resend {
            Err(Reason::NotIdempotent)
        } else if !moment.replayable {
            Err(Reason::BodyTooLarge)
        } else if moment.is_repeat {
            Err(Reason::Outage)
        } else if limits.any(|most| self.attempts >= most) {
            Err(Reason::Attempts)
        } else {
            Ok(())
        }
    }

    /// When a rule's own clock started, which is now if it has not matched before.
    fn first_match(&mut self, rule: &Arc<str>, now: Instant) -> Instant {
        if let Some((_, at)) = self.first_matches.iter().find(|(name, _)| name == rule) {
            return *at;
        }
        self.first_matches.push((rule.clone(), now));
        now
    }

    fn give_up(&mut self, reason: Reason) -> Next<R, F> {
        // `NotReady` tells the client that nothing was sent.
        let was_sent = self.response.is_some() || self.in_doubt;
        let reason = match reason {
            Reason::NotReady if was_sent => Reason::Deadline,
            reason => reason,
        };
        let explains_itself = match reason {
            // A request that polled left the gate open, so only its own failure says why it could not connect.
            Reason::NotReady => !self.has_polled,
            reason => matches!(
                reason,
                Reason::Blocked | Reason::Overloaded | Reason::Shutdown
            ),
        };
        let response = match self.response_shows {
            Shows::Misleading => self.doubtful.take(),
            Shows::Nothing | Shows::MayHaveWritten => self.response.take(),
        };
        let tell = match (response, self.failure.take()) {
            (Some(response), _) => Tell::Response(response),
            (None, Some((failure, Fault::Misconfigured))) => Tell::Failure(failure),
            (None, Some((failure, _))) if self.in_doubt || !explains_itself => {
                Tell::Failure(failure)
            }
            (None, _) => Tell::Reason,
        };
        Next::GiveUp(reason, tell)
    }
}
