//! The real binary, a scriptable upstream and a raw client, all on real sockets.
//!
//! Tests wait for conditions and never for time to pass, so that a slow machine makes them slow and not wrong.

mod abide;
pub mod frames;
pub mod http2;
mod message;
pub mod origin;
pub mod rig;
pub mod tls;
mod upstream;

use std::time::{Duration, Instant};

pub use self::abide::{Abide, Ran, Sandbox, binary};
pub use self::message::{Conn, Message, request};
pub use self::upstream::{Reply, Upstream};

/// Longer than anything should take. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` holds.
#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    let started = Instant::now();
    while !check() {
        assert!(started.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
