//! Every check can fail: a clean ledger is doctored in one way at a time.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::check::{Breach, check};
use super::ledger::{Attempt, Author, Call, Digest, Ledger, Outcome, Reply, Span};
use super::script::{Conduct, Fault, Kind};

const MS: Duration = Duration::from_millis(1);

/// A POST that is throttled at 1 ms, runs at 60 ms and is answered at 100 ms.
fn answered() -> Ledger {
    let (began, body, response) = (
        Instant::now(),
        Digest::of(b"request"),
        Digest::of(b"response"),
    );
    let attempt = |serial, at: u32, fault, status| Attempt {
        id: 0,
        serial,
        arrived: began + at * MS,
        body: Some(body),
        fault,
        response: Some((status, response)),
    };
    let outcome = Outcome::Answered(Reply {
        status: 200,
        author: Author::Upstream(1),
        body: Some(response),
    });
    let call = Call {
        id: 0,
        kind: Kind::Post,
        conduct: Conduct::Stays,
        body,
        began,
        ended: began + 100 * MS,
        outcome,
    };
    Ledger {
        calls: vec![call],
        attempts: vec![
            attempt(0, 1, Fault::Throttled(50), 429),
            attempt(1, 60, Fault::None, 200),
        ],
        memory: vec![20 << 20; 8],
        ..Ledger::default()
    }
}

fn reply(ledger: &mut Ledger) -> &mut Reply {
    let Outcome::Answered(reply) = &mut ledger.calls[0].outcome else {
        unreachable!()
    };
    reply
}

/// The client is seen to leave at this time instead, and the second attempt is throttled too.
fn leave(ledger: &mut Ledger, at: u32) {
    let call = &mut ledger.calls[0];
    (call.conduct, call.outcome, call.ended) =
        (Conduct::HangsUp, Outcome::SeenToLeave, call.began + at * MS);
    ledger.attempts[1].fault = Fault::Throttled(1);
}

fn whole_call(ledger: &Ledger) -> Span {
    Span {
        from: ledger.calls[0].began,
        to: ledger.calls[0].ended,
    }
}

fn breaches_after(doctor: fn(&mut Ledger)) -> Vec<Breach> {
    let mut ledger = answered();
    doctor(&mut ledger);
    check(&ledger)
        .into_iter()
        .map(|finding| finding.breach)
        .collect()
}

#[test]
fn each_doctored_ledger_is_caught_for_the_right_reason() {
    type Case = (Breach, fn(&mut Ledger));
    let cases: &[Case] = &[
        (Breach::RanTwice, |ledger| {
            ledger.attempts[0].fault = Fault::Reset
        }),
        (Breach::RanTwice, |ledger| {
            ledger.attempts[0].fault = Fault::Unavailable
        }),
        (Breach::AlteredRequest, |ledger| {
            ledger.attempts[1].body = Some(Digest::of(b"requesT"))
        }),
        (Breach::AlteredRequest, |ledger| {
            ledger.calls[0].conduct = Conduct::QuitsUploading
        }),
        (Breach::AlteredResponse, |ledger| {
            reply(ledger).body = Some(Digest::of(b"responsE"))
        }),
        (Breach::AlteredResponse, |ledger| reply(ledger).status = 201),
        (Breach::AlteredResponse, |ledger| {
            reply(ledger).author = Author::Upstream(7)
        }),
        (Breach::TruncatedButLooksWhole, |ledger| {
            reply(ledger).body = Some(Digest::of(b"resp"))
        }),
        (Breach::TruncatedButLooksWhole, |ledger| {
            ledger.attempts[1].fault = Fault::Truncated
        }),
        (Breach::BrokenForNoReason, |ledger| {
            reply(ledger).body = None
        }),
        (Breach::FalseAllClear, |ledger| {
            *reply(ledger) = Reply {
                status: 503,
                author: Author::Abide,
                body: Some(Digest::of(b"problem")),
            }
        }),
        (Breach::Unanswered, |ledger| {
            ledger.calls[0].outcome = Outcome::Unanswered(ErrorKind::UnexpectedEof)
        }),
        (Breach::Zombie, |ledger| leave(ledger, 50)),
        (Breach::Zombie, |ledger| {
            leave(ledger, 55);
            ledger.attempts[0].fault = Fault::Stall;
        }),
        (Breach::Zombie, |ledger| {
            leave(ledger, 55);
            ledger.attempts.push(Attempt {
                arrived: ledger.calls[0].began + 70 * MS,
                ..ledger.attempts[1].clone()
            });
        }),
        (Breach::Zombie, |ledger| {
            leave(ledger, 55);
            ledger.attempts.remove(0);
            ledger.outages.push(whole_call(ledger));
        }),
        (Breach::NotAtRest, |ledger| ledger.after.waiting += 1),
        (Breach::NotAtRest, |ledger| ledger.after.memory_bytes += 1),
        (Breach::NotAtRest, |ledger| ledger.after.disk_bytes -= 1),
        (Breach::NotAtRest, |ledger| ledger.after.descriptors += 1),
        (Breach::NotAtRest, |ledger| ledger.after.spool_files += 1),
        (Breach::MemoryGrew, |ledger| {
            ledger.memory = (20..28).map(|mebibytes| mebibytes << 20).collect()
        }),
    ];
    for (at, (breach, doctor)) in cases.iter().enumerate() {
        assert_eq!(breaches_after(*doctor), [*breach], "case {at}");
    }
}

#[test]
fn innocent_ledgers_are_not_accused() {
    let cases: &[fn(&mut Ledger)] = &[
        |_| {},
        |ledger| (ledger.calls[0].kind, ledger.attempts[0].fault) = (Kind::KeyedPost, Fault::Reset),
        |ledger| (ledger.attempts[1].fault, reply(ledger).body) = (Fault::Truncated, None),
        // The second attempt arrives after the close, but may have begun before it.
        |ledger| leave(ledger, 55),
        // The answer that asked for a delay may have been lost.
        |ledger| {
            leave(ledger, 50);
            ledger.stops.push(whole_call(ledger));
        },
    ];
    for (at, doctor) in cases.iter().enumerate() {
        assert_eq!(breaches_after(*doctor), [], "case {at}");
    }
}
