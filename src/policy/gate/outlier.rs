//! Sets an endpoint aside when traffic shows that it does worse than its peers, although it is ready.
//!
//! - **In use.** An attempt that fails, gets a server error, or takes far longer than the peers' is a strike. Reads and
//!   writes are counted apart, since a replica may serve one and refuse the other. Enough strikes in a row set the
//!   endpoint aside, and so does silence.
//! - **Aside.** It gets no requests until its time is up, and then one trial. A good answer puts it back in use, and a
//!   strike doubles the time.
//!
//! "Enough" depends on the peers. If they never fail, two strikes are no accident. If they fail one request in ten, it
//! takes four. An endpoint is set aside only for a peer that is doing well, so the last one never is.

use std::time::{Duration, Instant};

const FIRST_TIME_ASIDE: Duration = Duration::from_secs(10);
const LONGEST_TIME_ASIDE: Duration = Duration::from_secs(120);
/// After so many good answers in a row, the next time aside is the shortest again.
const GOOD_RUN: u32 = 20;
const LEAST_STRIKES: u32 = 2;
/// A run of strikes is taken for chance if the peers' own failures would make it likelier than this.
const CHANCE: f64 = 1e-4;
/// An answer is slow if it takes so many times as long as the peers' usually do, and at least `LEAST_SLOW`.
const SLOW_FACTOR: u32 = 5;
const LEAST_SLOW: Duration = Duration::from_millis(500);
/// How much the latest attempt weighs in the running averages.
const WEIGHT: f64 = 1.0 / 32.0;
const SILENT: &str = "it does not answer";

/// How one attempt went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Showing {
    Good,
    Bad,
    /// Its client left, or another attempt answered first.
    Abandoned,
}

/// How the other endpoints in use are doing, each measure at its best.
#[derive(Debug, Clone, Copy)]
pub struct Peers {
    /// The fewest strikes for reads, and for writes.
    strikes: [u32; 2],
    bad_share: f64,
    latency: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Record {
    pub in_flight: usize,
    /// For reads, and for writes.
    strikes: [u32; 2],
    good_run: u32,
    bad_share: f64,
    latency: Option<Duration>,
    /// How many attempts it has been sent since it last answered, and when the first of them left.
    unanswered: Option<(u32, Instant)>,
    aside: Option<Aside>,
    next_time_aside: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
struct Aside {
    since: Instant,
    until: Instant,
    why: &'static str,
}

impl Peers {
    /// `None` if there are none.
    pub fn of<'r>(records: impl Iterator<Item = &'r Record>) -> Option<Self> {
        let each = records.map(|own| Self {
            strikes: own.strikes,
            bad_share: own.bad_share,
            latency: own.latency,
        });
        each.reduce(|a, b| Self {
            strikes: [0, 1].map(|kind| a.strikes[kind].min(b.strikes[kind])),
            bad_share: a.bad_share.min(b.bad_share),
            latency: a.latency.into_iter().chain(b.latency).min(),
        })
    }

    fn find_slow(&self, took: Duration) -> bool {
        (self.latency).is_some_and(|usual| took > LEAST_SLOW.max(usual * SLOW_FACTOR))
    }
}

impl Record {
    /// Why it is set aside, if it is.
    pub fn why_aside(&self) -> Option<&'static str> {
        Some(self.aside?.why)
    }

    pub fn is_silent(&self) -> bool {
        self.why_aside() == Some(SILENT)
    }

    pub fn is_due_for_trial(&self, now: Instant) -> bool {
        self.aside.is_some_and(|aside| aside.until <= now)
    }

    pub fn begin_attempt(&mut self, now: Instant) {
        self.in_flight += 1;
        self.unanswered.get_or_insert((0, now)).0 += 1;
        if self.is_due_for_trial(now)
            && let Some(aside) = self.aside
        {
            // The trial is taken to fail until it has succeeded, so there is one at a time.
            self.set_aside(aside.why, now);
        }
    }

    /// Sets it aside if it has left several attempts unanswered for long. One alone may be a long poll.
    pub fn check_silence(&mut self, peers: Peers, now: Instant) {
        let is_silent = |(count, since)| count >= LEAST_STRIKES && peers.find_slow(now - since);
        if self.aside.is_none() && self.unanswered.is_some_and(is_silent) {
            self.set_aside(SILENT, now);
        }
    }

    pub fn end_attempt(
        &mut self,
        showing: Showing,
        is_write: bool,
        began: Instant,
        peers: Option<Peers>,
        now: Instant,
    ) {
        self.in_flight -= 1;
        let took = now - began;
        let is_slow = peers.is_some_and(|peers| peers.find_slow(took));
        if showing != Showing::Abandoned || self.in_flight == 0 {
            self.unanswered = None;
        }
        if showing == Showing::Abandoned && !is_slow {
            return;
        }
        if showing == Showing::Good {
            let usual = self.latency.unwrap_or(took);
            self.latency = Some(usual.mul_f64(1.0 - WEIGHT) + took.mul_f64(WEIGHT));
        }
        let is_strike = showing == Showing::Bad || is_slow;
        self.bad_share += (f64::from(is_strike) - self.bad_share) * WEIGHT;
        let kind = usize::from(is_write);
        if !is_strike {
            return self.note_good(kind, began);
        }
        self.strikes[kind] += 1;
        self.good_run = 0;
        let stands_out = |peers: Peers| {
            let strikes = self.strikes[kind];
            let by_chance = peers.bad_share.powf(strikes.into());
            strikes >= LEAST_STRIKES && peers.strikes[kind] == 0 && by_chance < CHANCE
        };
        if self.aside.is_none() && peers.is_some_and(stands_out) {
            let why = match (is_slow, is_write) {
                (true, _) => "it is much slower than the others",
                (false, true) => "its writes keep failing",
                (false, false) => "its reads keep failing",
            };
            self.set_aside(why, now);
        }
    }

    fn note_good(&mut self, kind: usize, began: Instant) {
        self.strikes[kind] = 0;
        self.good_run = self.good_run.saturating_add(1);
        if self.good_run >= GOOD_RUN && self.strikes == [0, 0] {
            self.next_time_aside = None;
        }
        // An attempt that was already under way when it was set aside is no trial.
        self.aside.take_if(|aside| began >= aside.since);
    }

    fn set_aside(&mut self, why: &'static str, now: Instant) {
        let time = self.next_time_aside.unwrap_or(FIRST_TIME_ASIDE);
        self.next_time_aside = Some(LONGEST_TIME_ASIDE.min(time * 2));
        self.aside = Some(Aside {
            since: now,
            until: now + time,
            why,
        });
    }
}
