//! Runs the real rules, retry machine and gate together on a made-up clock, and checks the promises.
//!
//! `scenario` makes up settings, requests and upstreams from a seed. `world` drives the machines as the
//! proxy's layers do. `store` is what the upstream holds. `ledger` knows what really happened to each request, and
//! is the judge. Half of the worlds are a bare run's, with an unproven host and a memory of outages.

mod ledger;
mod scenario;
mod store;
mod world;

use self::ledger::Promise;
use self::world::{Sabotage, Summary, World};

const REQUESTS_PER_SEED: u64 = 5_000;

/// Stops at the first broken promise.
fn simulate(
    requests: u64,
    sabotage: Option<Sabotage>,
) -> Result<Summary, (u64, Promise, &'static str)> {
    let mut summary = Summary::default();
    for seed in 0..requests.div_ceil(REQUESTS_PER_SEED) {
        let mut world = World::new(seed, sabotage, &mut summary);
        world
            .run(REQUESTS_PER_SEED)
            .map_err(|(promise, what)| (seed, promise, what))?;
    }
    Ok(summary)
}

/// `ABIDE_SIMULATE` sets the number of requests.
#[test]
fn every_request_is_kept_the_five_promises() {
    let requests = std::env::var("ABIDE_SIMULATE").map_or(100_000, |count| count.parse().unwrap());
    let summary = simulate(requests, None).unwrap();
    println!("{summary:#?}");
    assert!(summary.values().sum::<u64>() >= requests);
    // A simulation that never reaches an ending proves nothing about it.
    let endings = [
        "direct",
        "recovered",
        "cancelled",
        "deadline",
        "attempts",
        "retry_after",
        "not_idempotent",
        "body_too_large",
        "not_ready",
        "blocked",
        "outage",
        "superseded",
        "in_doubt",
    ];
    for ending in endings {
        assert!(summary.get(ending) > Some(&20), "{ending}: {summary:?}");
    }
}

#[test]
fn a_promise_that_is_broken_on_purpose_is_caught() {
    for (sabotage, promise) in [
        (Sabotage::RetrySuccess, Promise::Invisible),
        (Sabotage::CallEverythingIdempotent, Promise::NeverTwice),
        (Sabotage::ExtendDeadline, Promise::NeverStuck),
        (Sabotage::LeaveInQueue, Promise::NeverZombie),
        (Sabotage::ForgetDoubt, Promise::Truth),
        (Sabotage::CallWritesReads, Promise::Truth),
        (Sabotage::IgnoreLaterWrites, Promise::NeverTwice),
        (Sabotage::ForgetHostLimit, Promise::NeverStuck),
    ] {
        let (_, broken, what) = simulate(100_000, Some(sabotage)).unwrap_err();
        assert_eq!(broken, promise, "{sabotage:?}: {what}");
    }
}
