//! `kill -9` at random moments. Set `ABIDE_TEST_SEED` to try other moments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{configured, crash, listed, paused, resume, shown};
use crate::harness::{Reply, Upstream, eventually};

const WRITES: usize = 200;
const PER_LIFE: usize = 10;
const PATHS: usize = 3;

fn body(serial: usize) -> Vec<u8> {
    format!("{serial:03} ")
        .repeat(1 + serial * 7919 % 5000)
        .into_bytes()
}

/// Panics unless the body is whole.
fn serial_of(bytes: &[u8]) -> usize {
    let serial = String::from_utf8_lossy(&bytes[..3]).parse().unwrap();
    assert!(bytes == body(serial), "write {serial} is not whole");
    serial
}

#[derive(Default)]
struct Backend {
    /// Earlier writes come from a process that is dead, and a slow thread here must not apply them late.
    first_alive: usize,
    applied: Vec<usize>,
}

#[test]
fn no_write_is_lost_or_reordered_by_a_crash() {
    let seed = std::env::var("ABIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, faults) = (
        fastrand::Rng::with_seed(seed),
        Mutex::new(fastrand::Rng::with_seed(!seed)),
    );
    let backend = Arc::new(Mutex::new(Backend::default()));
    let state = backend.clone();
    let upstream = Upstream::start(move |request, _| {
        let (serial, mut state) = (serial_of(&request.body), state.lock().unwrap());
        let fault = faults.lock().unwrap().u8(..6);
        if request.header("x-resent").is_none() && (serial < state.first_alive || fault < 2) {
            return if fault == 0 {
                Reply::close()
            } else {
                Reply::new(503, "")
            };
        }
        state.applied.push(serial);
        Reply::new(200, "")
    });
    let sandbox = configured(&upstream, "");

    let mut promised = BTreeSet::new();
    for first in (0..WRITES).step_by(PER_LIFE) {
        let abide = paused(&sandbox);
        let send = |serial: usize| {
            drop(abide.begin("POST", &format!("/state/{}", serial % PATHS), body(serial)))
        };
        let racing = first + PER_LIFE - PATHS;
        for (count, serial) in (1..).zip(first..racing) {
            send(serial);
            abide.await_waiting(count);
            promised.insert(serial);
        }
        resume(&abide);
        // The moment is measured in progress, so that a slow machine is not always killed at the start.
        let await_applied = |count: usize| {
            let applied = || {
                backend
                    .lock()
                    .unwrap()
                    .applied
                    .iter()
                    .filter(|serial| **serial >= first)
                    .count()
            };
            eventually("writes land", || applied() >= count);
        };
        await_applied(random.usize(..=racing - first));
        // One more for each path, so that the kill can also fall while a file is being written.
        (racing..first + PER_LIFE).for_each(send);
        if random.bool() {
            await_applied(random.usize(PER_LIFE / 2..=PER_LIFE));
        }
        std::thread::sleep(Duration::from_micros(1 << random.u32(6..14)));
        crash(abide);
        backend.lock().unwrap().first_alive = first + PER_LIFE;
    }
    promised.extend(
        upstream
            .seen()
            .iter()
            .map(|request| serial_of(&request.body)),
    );

    let left: BTreeMap<usize, String> = listed(&sandbox, "id")
        .into_iter()
        .map(|id| (serial_of(&shown(&sandbox, &id)), id))
        .collect();
    let delivered = backend.lock().unwrap().applied.clone();
    let lost: Vec<_> = promised
        .iter()
        .filter(|n| !delivered.contains(n) && !left.contains_key(n))
        .collect();
    assert!(lost.is_empty(), "lost {lost:?}");

    // Resending everything, in the worst order, must still leave the newest write on each path.
    for id in left.values().rev() {
        let ran = sandbox.run(&["undelivered", "resend", id, "--header", "X-Resent: yes"]);
        assert!(
            ran.code == Some(0) || ran.stderr.contains("has replaced this one"),
            "{ran:?}"
        );
    }
    let applied = backend.lock().unwrap().applied.clone();
    for path in 0..PATHS {
        let landed: Vec<_> = applied
            .iter()
            .filter(|serial| *serial % PATHS == path)
            .collect();
        assert!(landed.is_sorted(), "out of order: {landed:?}");
        assert!(
            landed.last().copied() >= promised.iter().rfind(|serial| *serial % PATHS == path),
            "{landed:?}"
        );
    }
    println!(
        "seed {seed}: {} promised, {} delivered, {} left",
        promised.len(),
        delivered.len(),
        left.len()
    );
}
