//! Learns how fast one caller may send to a host that has throttled it.
//!
//! A pacer exists from the first throttled response until the caller has been left in peace for a while. Requests leave
//! evenly spaced at its rate, and the rate follows the answers, much as TCP's window follows losses:
//!
//! - **Ramping.** Nothing is known of the limit, so each accepted request raises the rate a lot.
//! - **Creeping.** The rate has been cut. It grows very slowly at first, since the limit is probably just above it, and
//!   then ever faster, since the limit may have been lifted.
//!
//! A cut is sized by how many requests passed before the throttled one. If a limit of 25 a second is sent 30 a second,
//! it passes five and refuses the sixth, so five sixths of the rate is right. Requests that were already under way at a
//! cut say nothing about the new rate, and cause no further cut. A limit that counts by the second refuses all of a
//! second's last requests, so refusals in a row never cut the rate below what has lately been accepted.
//!
//! Some servers refuse a share of all requests, however slowly they come, and cuts would then never end. So if the rate
//! has fallen by a third and refusals go on, the cuts are undone. That share of refusals is called noise, and from then on
//! only a larger share cuts the rate. Noise can also hold the rate level at a low value, just as a real limit would. So
//! now and then the pacer checks: it ramps again, and stops only when the share of refusals has grown with the rate.

mod advice;
mod scope;

use std::time::{Duration, Instant};

pub use self::advice::Advice;
pub use self::scope::Scope;
use super::spacing::{Spacing, TIMER_SLACK};

/// The bounds of the rate, in requests a second.
const SLOWEST: f64 = 0.2;
const FASTEST: f64 = 1e6;
/// The least rate to begin with.
const FIRST_RATE: f64 = 10.0;
/// What a cut leaves of the rate.
const DEEPEST_CUT: f64 = 0.6;
const MILDEST_CUT: f64 = 0.93;
/// About how many seconds the rate of accepted requests is averaged over.
const AVERAGED_OVER: f64 = 0.5;
/// A pacer ends after this long without throttling.
const PEACE: Duration = Duration::from_secs(30);
/// `Retry-After` counts whole seconds, so a delay up to this says no more than "soon".
const SOON: Duration = Duration::from_secs(1);
/// So many cuts in a row with nothing accepted between them mean that the caller is shut out for now, at any rate.
const CUTS_WHEN_SHUT_OUT: u32 = 3;
/// A series of cuts is checked for noise once it is this long, and is forgotten when it is four times as long.
const LEAST_CUTS: u32 = 4;
/// No larger share of refusals is taken for noise.
const MOST_NOISE: f64 = 0.65;
/// When the limit is checked, counted in cuts. Against a real limit, each check wastes a few calls.
const FIRST_CHECK: u64 = 6;
const CUTS_BETWEEN_CHECKS: u64 = 48;

/// Names one paced attempt.
#[derive(Debug, Clone, Copy)]
pub struct Turn(u64);

#[derive(Debug)]
pub struct Pacer {
    rate: f64,
    growth: Growth,
    /// The rate that last passed a run of requests, if any has.
    known_good: Option<f64>,
    spacing: Spacing,
    /// Whether the caller sends as fast as the rate allows. Only then does an accepted request show that it may grow.
    is_pressed: bool,
    paused_until: Instant,
    last_throttled: Instant,
    sent: u64,
    /// How many had been sent at the last cut.
    sent_at_cut: u64,
    last_cut: Instant,
    /// The cuts in a row before which nothing was accepted.
    empty_runs: u32,
    /// The other cuts, in all.
    cuts: u64,
    /// The share of refusals that ends the check. It is zero between checks.
    check_ends_at: f64,
    fall: Option<Fall>,
    /// The recent share of throttled answers, and the share that is taken for noise.
    throttled_share: f64,
    noise: f64,
    /// How many requests a second had lately been accepted, at `last_accepted`.
    accepted_rate: f64,
    last_accepted: Instant,
}

#[derive(Debug, Clone, Copy)]
enum Growth {
    Ramping {
        up_to: f64,
    },
    /// `calm` is roughly the seconds of sending since the cut.
    Creeping {
        calm: f64,
    },
}

/// A series of cuts.
#[derive(Debug, Clone, Copy)]
struct Fall {
    from: f64,
    cuts: u32,
    accepted: u64,
    /// The highest rate at which requests passed between two of them.
    best_passed: f64,
}

impl Pacer {
    /// `recent_rate` is how many requests a second the host was accepting just before.
    pub fn new(recent_rate: f64, advice: Advice, now: Instant) -> Self {
        let mut pacer = Self {
            rate: recent_rate.clamp(FIRST_RATE, FASTEST),
            growth: Growth::Ramping { up_to: FASTEST },
            known_good: None,
            spacing: Spacing::default(),
            is_pressed: true,
            paused_until: now + advice.pause.unwrap_or_default(),
            last_throttled: now,
            sent: 0,
            sent_at_cut: 0,
            last_cut: now,
            empty_runs: 0,
            cuts: 0,
            check_ends_at: 0.0,
            fall: None,
            throttled_share: 0.0,
            noise: 0.0,
            accepted_rate: 0.0,
            last_accepted: now,
        };
        pacer.spacing.pass(pacer.rate, now);
        if let Some(limit) = advice.rate {
            pacer.creep_from(limit * MILDEST_CUT);
        }
        pacer
    }

    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn paused_until(&self) -> Instant {
        self.paused_until
    }

    /// A request that did not wait for the pause has been accepted, so the pause was not meant for all.
    pub fn end_pause(&mut self, now: Instant) {
        self.paused_until = self.paused_until.min(now);
    }

    /// When the next request may leave.
    pub fn due(&self) -> Instant {
        let spaced = self.spacing.due(self.rate);
        spaced.map_or(self.paused_until, |due| due.max(self.paused_until))
    }

    pub fn is_over(&self, now: Instant) -> bool {
        now >= self.paused_until.max(self.last_throttled) + PEACE
    }

    pub fn send(&mut self, now: Instant) -> Turn {
        let gap = Duration::from_secs_f64(1.0 / self.rate);
        self.is_pressed = now < self.due() + gap + TIMER_SLACK;
        self.spacing.pass(self.rate, now);
        self.sent += 1;
        Turn(self.sent - 1)
    }

    /// An attempt was not throttled. `is_crowded` says that requests are waiting.
    pub fn accepted(&mut self, advice: Advice, is_crowded: bool, now: Instant) {
        self.note_answer(false);
        self.accepted_rate = self.accepted_rate(now) + 1.0 / AVERAGED_OVER;
        self.last_accepted = now;
        self.pause(advice.pause.filter(|pause| *pause > SOON), now);
        if !self.is_pressed {
            return;
        }
        match self.growth {
            Growth::Ramping { up_to } => {
                // Overshooting costs a lone client one call, and a crowd one call each.
                let step = match is_crowded || self.check_ends_at > 0.0 {
                    true => self.rate.min(1.0),
                    false => self.rate,
                };
                self.rate += step;
                if self.rate >= up_to {
                    self.creep_from(up_to);
                }
            }
            Growth::Creeping { calm } => {
                let passed = (1.0 / self.rate).clamp(0.04, 0.2);
                let gain_per_second = (0.02 * (calm / 2.0).exp2()).min(1.0);
                self.rate = (self.rate * (1.0 + gain_per_second * passed)).min(FASTEST);
                self.growth = Growth::Creeping {
                    calm: calm + passed,
                };
            }
        }
    }

    /// An attempt was throttled. It has no `turn` if it did not leave at the pacer's rate.
    pub fn throttled(&mut self, turn: Option<Turn>, advice: Advice, now: Instant) {
        self.note_answer(true);
        self.last_throttled = now;
        let run = turn.and_then(|turn| turn.0.checked_sub(self.sent_at_cut));
        // A short delay pauses the whole line only after two refusals in a row. One shows only that the rate is high.
        let stops_all = |pause: &Duration| *pause > SOON || (run == Some(0) && self.empty_runs > 0);
        self.pause(advice.pause.filter(stops_all), now);
        if let Some(run) = run
            && self.throttled_share > self.noise.max(self.check_ends_at)
        {
            self.cut(run, now);
        }
    }

    fn note_answer(&mut self, is_throttled: bool) {
        self.throttled_share += (f64::from(is_throttled) - self.throttled_share) / 32.0;
    }

    fn accepted_rate(&self, now: Instant) -> f64 {
        self.accepted_rate * (-(now - self.last_accepted).as_secs_f64() / AVERAGED_OVER).exp()
    }

    fn pause(&mut self, pause: Option<Duration>, now: Instant) {
        if let Some(pause) = pause {
            self.paused_until = self.paused_until.max(now + pause);
        }
    }

    /// `run` is how many requests passed between the last cut and the throttled one.
    fn cut(&mut self, run: u64, now: Instant) {
        self.sent_at_cut = self.sent;
        self.check_ends_at = 0.0;
        self.empty_runs = if run == 0 { self.empty_runs + 1 } else { 0 };
        let took = now - std::mem::replace(&mut self.last_cut, now);
        let before = self.rate;
        let passed_share = run as f64 / (run + 1) as f64;
        let floor = match run {
            0 => self.accepted_rate(now).min(before * MILDEST_CUT),
            _ => 0.0,
        };
        self.creep_from(floor.max(before * passed_share.clamp(DEEPEST_CUT, MILDEST_CUT)));
        if run > 0 {
            self.known_good = Some(self.rate);
            self.watch_fall(before, run, took);
            self.cuts += 1;
            if self.cuts % CUTS_BETWEEN_CHECKS == FIRST_CHECK {
                self.check_ends_at = (self.throttled_share * 2.0 + 0.02).min(MOST_NOISE);
                self.growth = Growth::Ramping { up_to: FASTEST };
            }
        } else if self.empty_runs >= CUTS_WHEN_SHUT_OUT {
            let up_to = self.known_good.unwrap_or(FASTEST);
            self.growth = Growth::Ramping { up_to };
            self.fall = None;
        }
    }

    /// Undoes a series of cuts that has only let less through. A real limit passes as much as before.
    fn watch_fall(&mut self, rate: f64, run: u64, took: Duration) {
        self.fall
            .take_if(|fall| rate >= fall.from || fall.cuts >= 4 * LEAST_CUTS);
        // The first run is left out, since it may have lived on a burst that the limit allows.
        let Some(fall) = &mut self.fall else {
            self.fall = Some(Fall {
                from: rate,
                cuts: 0,
                accepted: 0,
                best_passed: 0.0,
            });
            return;
        };
        fall.cuts += 1;
        fall.accepted += run;
        fall.best_passed = fall
            .best_passed
            .max(rate.min(run as f64 / took.as_secs_f64()));
        if fall.cuts >= LEAST_CUTS && rate < fall.best_passed * 2.0 / 3.0 {
            let share = f64::from(fall.cuts) / (f64::from(fall.cuts) + fall.accepted as f64);
            self.noise = (self.noise.max(share) * 2.0 + 0.05).min(MOST_NOISE);
            self.rate = fall.from;
            self.growth = Growth::Ramping { up_to: FASTEST };
            self.fall = None;
        }
    }

    fn creep_from(&mut self, rate: f64) {
        self.rate = rate.clamp(SLOWEST, FASTEST);
        self.growth = Growth::Creeping { calm: 0.0 };
    }
}

#[cfg(test)]
mod tests;
