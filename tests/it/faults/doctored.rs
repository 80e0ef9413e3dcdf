//! Every check can fail: a clean ledger is doctored in one way at a time.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::check::{Breach, check};
use super::download::RangeHandling;
use super::ledger::{Attempt, Author, Call, Digest, Ledger, Outcome, Reply, Shutdown, Span};
use super::path::{Entrance, Path};
use super::script::{Conduct, Fault, Kind};

const MS: Duration = Duration::from_millis(1);

/// A POST that is throttled at 1 ms, runs at 60 ms and is answered at 100 ms.
fn answered() -> Ledger {
    let began = Instant::now();
    let body = Digest::of(b"request");
    let attempt = |serial, at: u32, fault, status| Attempt {
        id: 0,
        serial,
        arrived: began + at * MS,
        body: Some(body),
        fault,
        resume: None,
        response: Some((status, Bytes::from("response"))),
    };
    let outcome = Outcome::Answered(Reply {
        status: 200,
        author: Author::Upstream(1),
        body: Digest::of(b"response"),
        whole: true,
    });
    let call = Call {
        id: 0,
        kind: Kind::Post,
        conduct: Conduct::Stays,
        path: Path::default(),
        saved: false,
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
    call.conduct = Conduct::HangsUp;
    call.outcome = Outcome::SeenToLeave;
    call.ended = call.began + at * MS;
    ledger.attempts[1].fault = Fault::Throttled(1);
}

/// It is a saved write instead, whose client leaves before the upstream has accepted it.
fn abandon(ledger: &mut Ledger) {
    leave(ledger, 50);
    ledger.calls[0].saved = true;
}

fn keep_on_disk(ledger: &mut Ledger, body: &[u8]) {
    ledger.undelivered.insert(0, Some(Digest::of(body)));
}

/// It is a download instead, whose response breaks off and is asked for again.
fn resume(ledger: &mut Ledger) {
    ledger.calls[0].kind = Kind::Download;
    ledger.attempts[1].fault = Fault::Truncated;
    ledger.attempts.push(Attempt {
        serial: 2,
        fault: Fault::None,
        resume: Some(RangeHandling::Honours),
        response: Some((206, Bytes::from("onse"))),
        ..ledger.attempts[1].clone()
    });
}

fn break_off(ledger: &mut Ledger, after: &[u8]) {
    reply(ledger).body = Digest::of(after);
    reply(ledger).whole = false;
}

fn lose_answer(ledger: &mut Ledger, how: ErrorKind) {
    ledger.calls[0].outcome = Outcome::Unanswered(how);
}

fn shut_down(ledger: &mut Ledger, grace: u32) {
    ledger.shutdowns.push(Shutdown {
        span: whole_call(ledger),
        grace: grace * MS,
    });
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
            reply(ledger).body = Digest::of(b"responsE")
        }),
        (Breach::AlteredResponse, |ledger| reply(ledger).status = 201),
        (Breach::AlteredResponse, |ledger| {
            reply(ledger).author = Author::Upstream(7)
        }),
        (Breach::TruncatedButLooksWhole, |ledger| {
            reply(ledger).body = Digest::of(b"resp")
        }),
        (Breach::TruncatedButLooksWhole, |ledger| {
            ledger.attempts[1].fault = Fault::Truncated
        }),
        (Breach::BrokenForNoReason, |ledger| {
            break_off(ledger, b"resp")
        }),
        (Breach::FalseAllClear, |ledger| {
            *reply(ledger) = Reply {
                status: 503,
                author: Author::Abide,
                body: Digest::of(b"problem"),
                whole: true,
            }
        }),
        (Breach::Unanswered, |ledger| {
            ledger.calls[0].outcome = Outcome::Unanswered(ErrorKind::UnexpectedEof)
        }),
        (Breach::AlteredResponse, |ledger| {
            resume(ledger);
            reply(ledger).body = Digest::of(b"respresponse");
        }),
        (Breach::AlteredResponse, |ledger| {
            resume(ledger);
            break_off(ledger, b"respON");
        }),
        (Breach::TruncatedButLooksWhole, |ledger| {
            resume(ledger);
            reply(ledger).body = Digest::of(b"respon");
        }),
        (Breach::TruncatedButLooksWhole, |ledger| {
            resume(ledger);
            ledger.attempts.pop();
        }),
        (Breach::BrokenForNoReason, |ledger| {
            shut_down(ledger, 200);
            break_off(ledger, b"resp");
        }),
        (Breach::BrokenForNoReason, |ledger| {
            ledger.crashes.push(whole_call(ledger));
            break_off(ledger, b"resp");
        }),
        (Breach::Unanswered, |ledger| {
            shut_down(ledger, 200);
            lose_answer(ledger, ErrorKind::UnexpectedEof);
        }),
        (Breach::Unanswered, |ledger| {
            shut_down(ledger, 10);
            lose_answer(ledger, ErrorKind::TimedOut);
        }),
        (Breach::Unanswered, |ledger| {
            ledger.calls[0].path.front.http2 = true;
            lose_answer(ledger, ErrorKind::Interrupted);
        }),
        (Breach::Unanswered, |ledger| {
            ledger.calls[0].path.entrance = Entrance::Tunnel(0);
            lose_answer(ledger, ErrorKind::UnexpectedEof);
        }),
        (Breach::LostWrite, abandon),
        (Breach::WrongOnDisk, |ledger| {
            abandon(ledger);
            keep_on_disk(ledger, b"reques");
        }),
        (Breach::WrongOnDisk, |ledger| {
            keep_on_disk(ledger, b"request")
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
        |ledger| {
            ledger.calls[0].kind = Kind::KeyedPost;
            ledger.attempts[0].fault = Fault::Reset;
        },
        |ledger| {
            ledger.attempts[1].fault = Fault::Truncated;
            break_off(ledger, b"resp");
        },
        resume,
        |ledger| {
            resume(ledger);
            break_off(ledger, b"respon");
        },
        |ledger| {
            abandon(ledger);
            keep_on_disk(ledger, b"request");
        },
        |ledger| {
            abandon(ledger);
            ledger.attempts[1].fault = Fault::None;
        },
        |ledger| {
            shut_down(ledger, 10);
            break_off(ledger, b"resp");
        },
        |ledger| {
            shut_down(ledger, 200);
            lose_answer(ledger, ErrorKind::UnexpectedEof);
            ledger.attempts.clear();
        },
        |ledger| {
            ledger.calls[0].path.back.http2 = true;
            ledger.crashes.push(whole_call(ledger));
            break_off(ledger, b"resp");
        },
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
