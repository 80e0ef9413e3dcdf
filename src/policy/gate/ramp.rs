//! Releases a backlog gently: a hundred requests a second at first, and all of it within a second.

use std::time::{Duration, Instant};

const LENGTH: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(5);
const FIRST_RATE: f64 = 100.0;

#[derive(Debug)]
pub struct Ramp {
    started: Instant,
    released: usize,
}

impl Ramp {
    pub fn new(now: Instant) -> Self {
        Self {
            started: now,
            released: 0,
        }
    }

    /// Counts one more release, if it is due. `waiting` is the length of the queue.
    pub fn admit(&mut self, now: Instant, waiting: usize) -> bool {
        let share = (now - self.started).div_duration_f64(LENGTH);
        let backlog = (self.released + waiting) as f64;
        let due = FIRST_RATE * share + backlog * share * share;
        let admitted = share >= 1.0 || self.released as f64 <= due;
        self.released += usize::from(admitted);
        admitted
    }

    pub fn is_over(&self, now: Instant) -> bool {
        now >= self.started + LENGTH
    }

    /// When more may be due.
    pub fn next_tick(&self, now: Instant) -> Instant {
        let ticks = (now - self.started).div_duration_f64(TICK) as u32;
        self.started + TICK * (ticks + 1)
    }
}
