//! `abide wait`, `run --wait`, a preset's probes, and what ends a wait.

mod outages;
mod presets;
mod targets;

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use crate::harness::{Ran, Reply, Upstream};

#[track_caller]
fn assert_ran(ran: &Ran, code: i32, parts: &[&str]) {
    let says_all = parts.iter().all(|part| ran.stderr.contains(part));
    assert!(ran.code == Some(code) && says_all, "{ran:#?}");
}

/// A server whose paths under `prefix` answer with a status that the test can change. All else gets 200.
fn with_health_at(prefix: &'static str, status: u16) -> (Upstream, Arc<AtomicU16>) {
    let health = Arc::new(AtomicU16::new(status));
    let current = health.clone();
    let upstream = Upstream::start(move |request, _| {
        if request.target.starts_with(prefix) {
            Reply::new(current.load(SeqCst), "{}")
        } else {
            Reply::new(200, "served")
        }
    });
    (upstream, health)
}
