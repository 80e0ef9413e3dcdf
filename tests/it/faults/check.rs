//! The checker. It knows the promises and the ledger, and nothing of how abide was configured to treat POSTs.

use std::io::ErrorKind;
use std::time::Duration;

use super::ledger::{Attempt, Author, Call, Ledger, Outcome, Reply};
use super::proxy::TIMEOUT;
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
    /// A saved write whose client left was neither accepted by the upstream nor left on disk.
    LostWrite,
    /// What is on disk is damaged, is not what the client sent, or was delivered and answered.
    WrongOnDisk,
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
            was_lost(ledger, call, attempts).then_some(Breach::LostWrite),
            is_wrong_on_disk(ledger, call).then_some(Breach::WrongOnDisk),
            match &call.outcome {
                Outcome::Answered(reply) => judge_reply(ledger, call, reply, attempts),
                Outcome::Unanswered(_) => {
                    excuse(ledger, call).is_none().then_some(Breach::Unanswered)
                }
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
        (!ledger.is_at_rest()).then_some(Breach::NotAtRest),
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

/// A write is saved before it is first sent, so any attempt shows that abide had it whole.
fn was_lost(ledger: &Ledger, call: &Call, attempts: &[Attempt]) -> bool {
    call.saved
        && call.conduct == Conduct::HangsUp
        && !attempts.is_empty()
        && !attempts.iter().any(Attempt::was_accepted)
        && !ledger.undelivered.contains_key(&call.id)
}

fn is_wrong_on_disk(ledger: &Ledger, call: &Call) -> bool {
    let Some(body) = ledger.undelivered.get(&call.id) else {
        return false;
    };
    let succeeded = call
        .reply()
        .is_some_and(|reply| reply.status == 200 && reply.whole);
    *body != Some(call.body)
        || call.conduct == Conduct::QuitsUploading
        || succeeded && !ledger.outlasted_a_grace(call)
}

/// Why a client may rightly have seen its connection or stream end before any response.
pub fn excuse(ledger: &Ledger, call: &Call) -> Option<&'static str> {
    if matches!(call.outcome, Outcome::Unanswered(ErrorKind::TimedOut)) {
        return None;
    }
    let attempts = ledger.attempts_of(call.id);
    if ledger.outlasted_a_grace(call) {
        return Some("a shutdown's grace ran out");
    }
    if attempts.is_empty() && ledger.met_a_shutdown(call) {
        return Some("sent on a connection that a shutdown was closing; nothing ran");
    }
    if call.path.is_tunnel() {
        let failed = |attempt: &Attempt| attempt.response.is_none() || attempt.fault.cuts_body();
        let was_down = ledger.downtimes.iter().any(|span| span.overlaps(call));
        return (was_down || attempts.iter().any(failed))
            .then_some("the upstream failed in a tunnel");
    }
    // The reset of a stream discards a head that has not been written yet.
    let broke_off = |attempt| may_break_off(ledger, call, attempt);
    (call.path.front.http2 && attempts.iter().any(broke_off))
        .then_some("an HTTP/2 stream was reset for a response that broke off")
}

fn may_break_off(ledger: &Ledger, call: &Call, attempt: &Attempt) -> bool {
    // Closing with the request unread is a reset, and a slow machine can run into the idle timeout.
    attempt.response.is_some()
        && (attempt.fault.cuts_body()
            || !attempt.fault.reads_body()
            || call.ended - call.began >= TIMEOUT
            || ledger.met_a_stop(call))
}

/// The attempt whose head the client got.
pub fn source<'a>(reply: &Reply, attempts: &'a [Attempt]) -> Option<&'a Attempt> {
    attempts
        .iter()
        .find(|attempt| reply.author == Author::Upstream(attempt.serial))
}

/// Whether abide may have gone on with this response's body from a later attempt.
pub fn was_asked_again(call: &Call, source: &Attempt, attempts: &[Attempt]) -> bool {
    call.kind == Kind::Download && attempts.iter().any(|later| later.serial > source.serial)
}

fn judge_reply(
    ledger: &Ledger,
    call: &Call,
    reply: &Reply,
    attempts: &[Attempt],
) -> Option<Breach> {
    if reply.author == Author::Abide {
        return match reply.status {
            _ if !reply.whole && !ledger.outlasted_a_grace(call) => Some(Breach::BrokenForNoReason),
            503 => attempts
                .iter()
                .any(Attempt::ran)
                .then_some(Breach::FalseAllClear),
            502 | 504 => None,
            _ => Some(Breach::Unanswered),
        };
    }
    let Some(source) = source(reply, attempts) else {
        return Some(Breach::AlteredResponse);
    };
    // However many attempts the bytes came from, they must be those that belong to this head.
    let Some((_, sent)) = source
        .response
        .as_ref()
        .filter(|(status, sent)| *status == reply.status && reply.body.begins(sent))
    else {
        return Some(Breach::AlteredResponse);
    };
    if reply.whole {
        // `Content-Range` says where a 206 ends, even if its framing does not.
        let never_ended = source.fault.cuts_body()
            && reply.status != 206
            && !was_asked_again(call, source, attempts);
        return (never_ended || reply.body.length < sent.len())
            .then_some(Breach::TruncatedButLooksWhole);
    }
    let excused = may_break_off(ledger, call, source) || ledger.outlasted_a_grace(call);
    (!excused).then_some(Breach::BrokenForNoReason)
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
    if call.saved {
        return None;
    }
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
