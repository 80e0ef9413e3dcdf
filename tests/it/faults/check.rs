//! The checker. It knows the promises and the ledger, and nothing of how abide was configured to treat POSTs.

use std::time::Duration;

use super::ledger::{Attempt, Author, Call, Ledger, Outcome, Reply};
use super::run::TIMEOUT;
use super::script::{Conduct, Fault, Kind};

/// How much the resident memory may rise: this many bytes, and a tenth.
const MEMORY_NOISE: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Breach {
    RanTwice,
    AlteredRequest,
    AlteredResponse,
    TruncatedButLooksWhole,
    /// A response broke off although the upstream sent all of it.
    BrokenForNoReason,
    /// abide's own 503 invites a resend, and the request had run.
    FalseAllClear,
    Zombie,
    Unanswered,
    NotAtRest,
    MemoryGrew,
}

pub struct Finding {
    pub breach: Breach,
    pub request: Option<usize>,
}

pub fn check(ledger: &Ledger) -> Vec<Finding> {
    let mut findings = Vec::new();
    for call in &ledger.calls {
        let attempts = ledger.attempts_of(call.id);
        let breaches = [
            ran_twice(call, attempts).then_some(Breach::RanTwice),
            was_altered(call, attempts).then_some(Breach::AlteredRequest),
            match &call.outcome {
                Outcome::Answered(reply) => judge_reply(ledger, call, reply, attempts),
                Outcome::Unanswered(_) => Some(Breach::Unanswered),
                Outcome::SeenToLeave => attempts_allowed(ledger, call)
                    .filter(|most| attempts.len() > *most)
                    .map(|_| Breach::Zombie),
                Outcome::Left => None,
            },
        ];
        findings.extend(breaches.into_iter().flatten().map(|breach| Finding {
            breach,
            request: Some(call.id),
        }));
    }
    let grew = ledger
        .memory_trend()
        .is_some_and(|(early, late)| late > early + early / 10 + MEMORY_NOISE);
    let breaches = [
        (ledger.after != ledger.before).then_some(Breach::NotAtRest),
        grew.then_some(Breach::MemoryGrew),
    ];
    findings.extend(breaches.into_iter().flatten().map(|breach| Finding {
        breach,
        request: None,
    }));
    findings
}

fn ran_twice(call: &Call, attempts: &[Attempt]) -> bool {
    call.kind == Kind::Post && attempts.iter().filter(|attempt| attempt.ran()).count() > 1
}

/// An upload that its client gave up must never look whole either.
fn was_altered(call: &Call, attempts: &[Attempt]) -> bool {
    let mut bodies = attempts.iter().filter_map(|attempt| attempt.body);
    bodies.any(|body| body != call.body || call.conduct == Conduct::QuitsUploading)
}

fn judge_reply(
    ledger: &Ledger,
    call: &Call,
    reply: &Reply,
    attempts: &[Attempt],
) -> Option<Breach> {
    if reply.author == Author::Abide {
        return match reply.status {
            _ if reply.body.is_none() => Some(Breach::BrokenForNoReason),
            503 => attempts
                .iter()
                .any(Attempt::ran)
                .then_some(Breach::FalseAllClear),
            502 | 504 => None,
            _ => Some(Breach::Unanswered),
        };
    }
    let source = attempts
        .iter()
        .find(|attempt| reply.author == Author::Upstream(attempt.serial));
    let Some((fault, (status, sent))) =
        source.and_then(|attempt| Some((attempt.fault, attempt.response?)))
    else {
        return Some(Breach::AlteredResponse);
    };
    let cut = matches!(
        fault,
        Fault::Truncated | Fault::TruncatedError | Fault::StalledBody
    );
    match reply.body {
        _ if reply.status != status => Some(Breach::AlteredResponse),
        Some(body) if cut || body.is_shorter_than(sent) => Some(Breach::TruncatedButLooksWhole),
        Some(body) => (body != sent).then_some(Breach::AlteredResponse),
        // Closing with the request unread is a reset, and a slow machine can run into the idle timeout.
        None if cut
            || !fault.reads_body()
            || ledger.met_a_stop(call)
            || call.ended - call.began >= TIMEOUT =>
        {
            None
        }
        None => Some(Breach::BrokenForNoReason),
    }
}

/// The most attempts that can have begun before abide closed the connection of a client that hung up.
///
/// When an attempt arrives says little, since one that began in time may arrive at any later moment. So this
/// argues from causes. The request has no timeout, and so its next attempt cannot begin until the upstream has
/// answered the last, and the delay in that answer has passed. If that moment is after the close, any further
/// attempt began after the close. A slow machine can let one more attempt through, but never accuses falsely.
///
/// `None` if the ledger sets no bound, as when a stopping endpoint may have ended an attempt early.
pub fn attempts_allowed(ledger: &Ledger, call: &Call) -> Option<usize> {
    if ledger
        .outages
        .iter()
        .any(|outage| outage.from <= call.began && call.ended <= outage.to)
    {
        return Some(0);
    }
    if ledger.met_a_stop(call) {
        return None;
    }
    let outlasts_client = |attempt: &Attempt| match attempt.fault {
        Fault::Throttled(delay) => {
            attempt.arrived + Duration::from_millis(delay.into()) > call.ended
        }
        _ => true,
    };
    let attempts = ledger.attempts_of(call.id);
    Some(
        attempts
            .iter()
            .position(outlasts_client)
            .unwrap_or(attempts.len())
            + 1,
    )
}
