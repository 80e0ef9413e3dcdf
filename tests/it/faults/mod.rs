//! The fault run: seeded traffic meets an upstream that fails in every way, while clients leave, endpoints restart
//! and the configuration is reloaded. Both ends keep a ledger, and the checker compares the two.
//!
//! The short form runs with the other tests. The long form also requires memory to stay flat:
//!
//! ```sh
//! cargo build --release
//! export ABIDE_BIN=$PWD/target/release/abide ABIDE_FAULT_REQUESTS=1000000 ABIDE_FAULT_SEED=7
//! cargo test --test it faults::promises -- --nocapture
//! ```
//!
//! The seed fixes every request, and the fault that each of its attempts meets. It does not fix their interleaving,
//! so no check may depend on that.
#![cfg(target_os = "linux")]

mod check;
mod client;
mod doctored;
mod endpoint;
mod ledger;
mod run;
mod script;
mod summary;

use self::check::{Breach, check};
use self::run::Run;

/// From this many requests on, memory must be flat. In a shorter run, pools and heaps are still filling.
const LONG_FORM: usize = 50_000;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| {
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number"))
    })
}

#[test]
fn promises_hold_under_faults() {
    let requests = variable("ABIDE_FAULT_REQUESTS").unwrap_or(2_000) as usize;
    let run = Run {
        seed: variable("ABIDE_FAULT_SEED").unwrap_or(1),
        requests,
        watch_memory: requests >= LONG_FORM,
        sabotage: None,
    };
    let (ledger, _abide) = run.perform();
    summary::print(&run, &ledger);
    let findings = check(&ledger);
    println!("breaches: {}", findings.len());
    assert!(
        findings.is_empty(),
        "{}",
        summary::explain(&findings, &ledger)
    );

    // A run in which little got through would keep every promise too.
    let succeeded = ledger
        .calls
        .iter()
        .filter(|call| call.reply().is_some_and(|reply| reply.status == 200))
        .count();
    assert!(
        succeeded > run.requests / 10,
        "only {succeeded} requests succeeded"
    );
}

fn breaches_with(route: &'static str) -> Vec<Breach> {
    let (ledger, _) = Run {
        seed: 1,
        requests: 600,
        watch_memory: false,
        sabotage: Some(route),
    }
    .perform();
    check(&ledger)
        .into_iter()
        .map(|finding| finding.breach)
        .collect()
}

#[test]
fn the_checker_catches_a_route_that_resends_posts() {
    let breaches = breaches_with("{name: sabotage, request: {method: POST}, idempotent: true}");
    assert!(breaches.contains(&Breach::RanTwice), "{breaches:?}");
}

#[test]
fn the_checker_catches_a_route_that_outlives_its_clients() {
    let breaches = breaches_with(
        "{name: sabotage, request: {path: '^/buffered/patient/'}, outlive_client: true}",
    );
    assert!(breaches.contains(&Breach::Zombie), "{breaches:?}");
}
