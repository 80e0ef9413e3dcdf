//! Exponential backoff with jitter.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Jitter {
    Equal,
    Full,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
    pub multiplier: f64,
    pub jitter: Jitter,
}

impl Backoff {
    /// The wait after `failures` failures in a row, for a `chance` between 0 and 1. Never above `max`.
    pub fn delay(&self, failures: u32, chance: f64) -> Duration {
        let growth = self
            .multiplier
            .powi(failures.saturating_sub(1).try_into().unwrap_or(i32::MAX));
        let ceiling = Duration::try_from_secs_f64(self.initial.as_secs_f64() * growth)
            .map_or(self.max, |delay| delay.min(self.max));
        let share = match self.jitter {
            Jitter::Equal => 0.5 + chance / 2.0,
            Jitter::Full => chance,
            Jitter::None => return ceiling,
        };
        ceiling.mul_f64(share).min(ceiling)
    }
}
