//! A token bucket. It rations log lines in an outage.

use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub burst: u32,
    pub per_second: f64,
}

/// Counts what has been spent, so that it starts full and the rate can change under it.
#[derive(Debug, Default)]
pub struct Bucket {
    spent: f64,
    updated: Option<Instant>,
}

impl Bucket {
    /// Takes a token, or says how long until there is one.
    pub fn take(&mut self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let elapsed = self
            .updated
            .replace(now)
            .map_or(Duration::ZERO, |then| now.saturating_duration_since(then));
        let burst = f64::from(rate.burst);
        self.spent = (self.spent.min(burst) - elapsed.as_secs_f64() * rate.per_second).max(0.0);
        let missing = self.spent + 1.0 - burst;
        if missing > 0.0 {
            return Err(
                Duration::try_from_secs_f64(missing / rate.per_second).unwrap_or(Duration::MAX)
            );
        }
        self.spent += 1.0;
        Ok(())
    }
}
