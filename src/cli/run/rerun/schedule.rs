//! When the next run may start. It has no clock of its own.
//!
//! The limit is counted from the first failure, so that a command that works for an hour and then fails is given as
//! long as one that fails at once. No run starts after it.

use std::time::Duration;

use tokio::time::Instant;

pub const FIRST_PAUSE: Duration = Duration::from_secs(2);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Schedule {
    pub limit: Duration,
    ends: Option<Instant>,
    pause: Duration,
}

/// The times between which the next run may start.
#[derive(Debug, PartialEq, Eq)]
pub struct Window {
    pub opens: Instant,
    pub closes: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoTime {
    Spent,
    /// The server asked for this long, which is more than is left.
    ServerDelay(Duration),
}

impl Schedule {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            ends: None,
            pause: FIRST_PAUSE,
        }
    }

    /// A run has just failed. `not_before` is the end of the longest delay that a server asked for.
    pub fn after_failure(
        &mut self,
        now: Instant,
        not_before: Option<Instant>,
    ) -> Result<Window, NoTime> {
        let closes = *self.ends.get_or_insert(now + self.limit);
        let rested = now + self.pause;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        let opens = not_before.map_or(rested, |asked| asked.max(rested));
        if rested > closes {
            Err(NoTime::Spent)
        } else if opens > closes {
            Err(NoTime::ServerDelay(opens - now))
        } else {
            Ok(Window { opens, closes })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn pauses_double_up_to_a_minute_and_no_run_starts_after_the_limit() {
        let (mut schedule, mut now) = (Schedule::new(seconds(240)), Instant::now());
        let mut pauses = Vec::new();
        while let Ok(window) = schedule.after_failure(now, None) {
            pauses.push((window.opens - now).as_secs());
            now = window.opens + seconds(5);
        }
        assert_eq!(pauses, [2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn a_servers_delay_lengthens_a_pause_and_one_that_does_not_fit_ends_it_at_once() {
        let now = Instant::now();
        let pause = |asked| {
            let window = Schedule::new(seconds(600)).after_failure(now, Some(now + seconds(asked)));
            window.map(|window| (window.opens - now).as_secs())
        };
        assert_eq!((pause(1), pause(600)), (Ok(2), Ok(600)));
        assert_eq!(pause(601), Err(NoTime::ServerDelay(seconds(601))));
    }
}
