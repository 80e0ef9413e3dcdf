//! Workers against three endpoints of which some are sick, on a made-up clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::super::tests::UNPROBED;
use super::super::{Evidence, GateState, Listing, Settings, Wish};

/// For an endpoint, a request's number and the milliseconds so far: how many milliseconds its attempt takes, and what it shows.
type Behaviour = fn(usize, u64, u64) -> (u64, Evidence);

const HEALTHY: (u64, Evidence) = (20, Evidence::Answered);

fn is_write(number: u64) -> bool {
    number % 2 == 1
}

/// Returns how many attempts each endpoint was given, and how many of them all went badly.
fn run(requests: u64, workers: u64, max_concurrent: usize, behave: Behaviour) -> ([u64; 3], u64) {
    let settings = Settings {
        max_concurrent,
        ..UNPROBED
    };
    let listing = |handle| {
        (
            Listing {
                handle,
                url_index: handle,
                ..Listing::default()
            },
            None,
        )
    };
    let mut gate = GateState::<usize, ()>::new(settings);
    gate.configure(settings, (0..3).map(listing).collect());
    let start = Instant::now();
    gate.advance(start);
    let mut under_way = BTreeMap::new();
    let (mut given, mut bad, mut sent, mut millis) = ([0; 3], 0, 0, 0);
    loop {
        let now = start + Duration::from_millis(millis);
        while sent < requests && (under_way.len() as u64) < workers {
            let wish = Wish {
                avoid: None,
                is_write: is_write(sent),
            };
            let Some(grant) = gate.try_grant(wish, || now) else {
                break;
            };
            let (took, evidence) = behave(grant.endpoint, sent, millis);
            given[grant.endpoint] += 1;
            bad += u64::from(took > 1000 || !matches!(evidence, Evidence::Answered));
            under_way.insert((millis + took, sent), (grant, evidence));
            sent += 1;
        }
        let Some(((at, _), (grant, evidence))) = under_way.pop_first() else {
            return (given, bad);
        };
        millis = at;
        gate.give_back(&grant, evidence, || {
            (start + Duration::from_millis(at), 0.0)
        });
    }
}

#[test]
fn a_sick_endpoint_costs_few_requests_whatever_ails_it() {
    let ailments: [Behaviour; 4] = [
        |endpoint, _, _| {
            if endpoint == 1 {
                (1, Evidence::ServerError)
            } else {
                HEALTHY
            }
        },
        |endpoint, number, _| {
            if endpoint == 1 && is_write(number) {
                (1, Evidence::ServerError)
            } else {
                HEALTHY
            }
        },
        |endpoint, _, _| {
            if endpoint == 1 {
                (3000, Evidence::Answered)
            } else {
                HEALTHY
            }
        },
        |endpoint, _, _| {
            if endpoint == 1 {
                (2000, Evidence::None)
            } else {
                HEALTHY
            }
        },
    ];
    for (index, ailment) in ailments.into_iter().enumerate() {
        for workers in [1, 4, 10] {
            let (_, bad) = run(300, workers, usize::MAX, ailment);
            assert!(bad <= 6, "ailment {index}, {workers} workers: {bad}");
        }
    }
}

#[test]
fn an_endpoint_that_has_recovered_gets_its_share_again() {
    let (given, bad) = run(3000, 1, usize::MAX, |endpoint, _, millis| {
        if endpoint == 0 && millis < 5000 {
            (1, Evidence::ServerError)
        } else {
            HEALTHY
        }
    });
    assert!(bad <= 3 && given[0] > 800, "{given:?} {bad}");
}

#[test]
fn failures_that_every_endpoint_has_do_not_drive_traffic_to_one() {
    let behaviours: [Behaviour; 2] = [
        |_, _, _| (20, Evidence::ServerError),
        |_, number, _| {
            if (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % 10 == 0 {
                (20, Evidence::ServerError)
            } else {
                HEALTHY
            }
        },
    ];
    for behaviour in behaviours {
        let (given, _) = run(30_000, 5, usize::MAX, behaviour);
        assert!(given.iter().all(|own| *own > 8000), "{given:?}");
    }
}

#[test]
fn a_silent_endpoint_cannot_fill_max_concurrent() {
    let (given, _) = run(50_000, 10, 4, |endpoint, _, _| {
        if endpoint == 2 {
            (1 << 30, Evidence::None)
        } else {
            HEALTHY
        }
    });
    assert!(given[2] <= 2, "{given:?}");
}
