//! The fault run: seeded traffic meets an upstream that fails in every way, over every protocol and through every
//! listener, while clients leave, endpoints restart, the configuration is reloaded and abide itself is replaced. Both
//! ends keep a ledger, and the checker compares the two.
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
mod dice;
mod doctored;
mod download;
mod endpoint;
mod ledger;
mod path;
mod proxy;
mod run;
mod script;
mod summary;
mod wire;

use std::mem::discriminant;

use serde_json::{Value, json};

use self::check::{Breach, check, source, was_asked_again};
use self::ledger::Call;
use self::path::{Entrance, Protocol};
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
    let succeeded: Vec<&Call> = ledger
        .calls
        .iter()
        .filter(|call| call.reply().is_some_and(|reply| reply.status == 200))
        .collect();
    let count = succeeded.len();
    assert!(count > requests / 10, "only {count} requests succeeded");
    let some = |wanted: &dyn Fn(&Call) -> bool| succeeded.iter().any(|call| wanted(call));
    for protocol in Protocol::ALL {
        assert!(some(&|call| call.path.front == protocol), "from {protocol}");
        assert!(some(&|call| call.path.back == protocol), "to {protocol}");
    }
    for entrance in [Entrance::Intercepted(0), Entrance::Tunnel(0)] {
        let entered = |call: &Call| discriminant(&call.path.entrance) == discriminant(&entrance);
        assert!(some(&entered), "{entrance:?}");
    }
    assert!(some(&|call| call.saved), "no saved write succeeded");
    let was_resumed = |call: &Call| {
        let attempts = ledger.attempts_of(call.id);
        let whole = call.reply().filter(|reply| reply.whole);
        let head = whole.and_then(|reply| source(reply, attempts));
        head.is_some_and(|head| was_asked_again(call, head, attempts))
    };
    assert!(some(&was_resumed), "no download was resumed to its end");
}

#[track_caller]
fn assert_caught(breach: Breach, mut route: Value) {
    route["name"] = "sabotage".into();
    let run = Run {
        seed: 1,
        requests: 600,
        watch_memory: false,
        sabotage: Some(route),
    };
    let (ledger, _abide) = run.perform();
    let breaches: Vec<Breach> = check(&ledger).iter().map(|found| found.breach).collect();
    assert!(breaches.contains(&breach), "{breaches:?}");
}

#[test]
fn the_checker_catches_a_route_that_resends_posts() {
    let route = json!({"request": {"method": "POST"}, "idempotent": true});
    assert_caught(Breach::RanTwice, route);
}

#[test]
fn the_checker_catches_a_route_that_outlives_its_clients() {
    let route = json!({"request": {"path": "^/buffered/patient/"}, "outlive_client": true});
    assert_caught(Breach::Zombie, route);
}

#[test]
fn the_checker_catches_a_route_that_saves_nothing() {
    let route = json!({"request": {"path": "^/saved/"}, "outlive_client": false});
    assert_caught(Breach::LostWrite, route);
}
