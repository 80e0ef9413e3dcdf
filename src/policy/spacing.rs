//! Keeps sends evenly apart.

use std::time::{Duration, Instant};

/// A timer is up to this late. Counting from when a send was due keeps that from lowering the rate.
pub const TIMER_SLACK: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub struct Spacing {
    last: Option<Instant>,
}

impl Spacing {
    /// When the next send may leave, at so many a second. `None` before the first.
    pub fn due(&self, rate: f64) -> Option<Instant> {
        Some(self.last? + Duration::from_secs_f64(1.0 / rate))
    }

    pub fn pass(&mut self, rate: f64, now: Instant) {
        let on_time = |due: Instant| due.max(now - TIMER_SLACK).min(now);
        self.last = Some(self.due(rate).map_or(now, on_time));
    }
}
