//! What really happened to one request, and whether that kept the promises. It asks `policy` nothing.

use std::time::{Duration, Instant};

use super::scenario::{LONGEST_ATTEMPT, Meaning, Response};
use super::store::Operation;
use crate::policy::reason::Reason;
use crate::policy::retry::{Fault, Next, Tell, Terms};

/// Delays pass through floating point.
const ROUNDING: Duration = Duration::from_micros(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    Invisible,
    NeverTwice,
    NeverStuck,
    NeverZombie,
    Truth,
}

pub type Checked = Result<(), (Promise, &'static str)>;

pub fn check(holds: bool, promise: Promise, otherwise: &'static str) -> Checked {
    if holds {
        Ok(())
    } else {
        Err((promise, otherwise))
    }
}

pub struct Ledger {
    pub terms: Terms,
    pub replayable: bool,
    pub operation: Operation,
    /// Whether the upstream has carried it out.
    pub has_run: bool,
    /// The attempts at a write that a client might suspect of having run: each one's response, or `None`.
    doubts: Vec<Option<Response>>,
    deadline: Instant,
    sends: u32,
    /// The sends that were more than a refused connection.
    attempts: u32,
    may_have_run: bool,
    /// The server has asked for no attempt before this.
    not_before: Instant,
    /// The last attempt that reached the upstream: its response, or `None` if it got none.
    last_reached: Option<Option<Response>>,
    /// A response that has to be delivered at once.
    final_response: Option<Response>,
}

impl Ledger {
    pub fn new(terms: Terms, operation: Operation, replayable: bool, now: Instant) -> Self {
        Self {
            terms,
            replayable,
            operation,
            has_run: false,
            doubts: Vec::new(),
            deadline: now + terms.deadline,
            sends: 0,
            attempts: 0,
            may_have_run: false,
            not_before: now,
            last_reached: None,
            final_response: None,
        }
    }

    pub fn sends(&self) -> u32 {
        self.sends
    }

    pub fn send(&mut self, now: Instant) -> Checked {
        check(
            self.terms.idempotent || !self.may_have_run,
            Promise::NeverTwice,
            "a write that may have run was resent",
        )?;
        check(
            self.replayable || self.sends == 0,
            Promise::NeverTwice,
            "a body that was not kept was resent",
        )?;
        check(
            now <= self.deadline,
            Promise::NeverStuck,
            "an attempt began after the deadline",
        )?;
        let is_allowed = self
            .terms
            .max_attempts
            .is_none_or(|most| self.attempts < most);
        check(
            is_allowed,
            Promise::NeverStuck,
            "there were more attempts than allowed",
        )?;
        check(
            now + ROUNDING >= self.not_before,
            Promise::NeverTwice,
            "a request was resent before the server's delay was over",
        )?;
        self.sends += 1;
        Ok(())
    }

    pub fn responded(&mut self, response: Response, meaning: Meaning, now: Instant) {
        self.attempts += 1;
        self.may_have_run |= meaning != Meaning::SafeToResend;
        self.not_before = now + response.retry_after.unwrap_or_default();
        self.last_reached = Some(Some(response));
        let may_mislead = response.is_rejection() && !self.doubts.is_empty();
        self.final_response = (meaning == Meaning::Final && !may_mislead).then_some(response);
        if self.operation != Operation::Read && !response.is_rejection() {
            self.doubts.push(Some(response));
        }
    }

    pub fn failed(&mut self, fault: Fault) {
        self.attempts += u32::from(fault != Fault::Unreachable);
        if matches!(fault, Fault::MaybeSent | Fault::Malformed) {
            self.may_have_run = true;
            self.last_reached = Some(None);
            self.doubts
                .extend((self.operation != Operation::Read).then_some(None));
        }
    }

    /// Checks what the retry machine has decided.
    pub fn decided(&self, next: &Next<Response, Fault>, now: Instant) -> Checked {
        if let Next::Deliver(told) | Next::GiveUp(_, Tell::Response(told)) = next {
            let denies_write =
                self.has_run && self.operation != Operation::Read && told.is_rejection();
            check(
                !denies_write,
                Promise::Truth,
                "a client was told that its write was refused, and it has run",
            )?;
        }
        if let Some(response) = self.final_response {
            let is_delivered = matches!(next, Next::Deliver(delivered) if *delivered == response);
            let promise = if response.status == 200 {
                Promise::Invisible
            } else {
                Promise::NeverStuck
            };
            return check(
                is_delivered,
                promise,
                "a final response was not handed over at once",
            );
        }
        check(
            now <= self.deadline + LONGEST_ATTEMPT,
            Promise::NeverStuck,
            "a request outlasted its deadline",
        )?;
        match next {
            Next::Deliver(told) if told.is_rejection() && !self.doubts.is_empty() => Ok(()),
            Next::Deliver(_) => Err((Promise::Truth, "a transient error was passed on as final")),
            Next::Retry(pause) => check(
                now + pause.delay < self.deadline,
                Promise::NeverStuck,
                "a pause ends after the deadline",
            ),
            Next::GiveUp(reason, tell) => self.gave_up(*reason, tell),
        }
    }

    fn gave_up(&self, reason: Reason, tell: &Tell<Response, Fault>) -> Checked {
        let is_true = match (self.last_reached, tell) {
            (Some(Some(last)), Tell::Response(told)) => {
                last == *told || (last.is_rejection() && self.doubts.contains(&Some(*told)))
            }
            (Some(Some(last)), Tell::Failure(fault)) => {
                last.is_rejection() && self.doubts.contains(&None) && fault.may_have_run()
            }
            (Some(None), Tell::Failure(fault)) => {
                matches!(fault, Fault::MaybeSent | Fault::Malformed)
            }
            (None, Tell::Failure(fault)) => !matches!(fault, Fault::MaybeSent | Fault::Malformed),
            (None, Tell::Reason) => true,
            _ => false,
        };
        check(
            is_true,
            Promise::Truth,
            "the client was not told how the last attempt to reach the upstream ended",
        )?;
        let says_unsent = reason == Reason::NotReady;
        check(
            !says_unsent || self.last_reached.is_none(),
            Promise::Truth,
            "the client was told that nothing was sent",
        )
    }
}
