//! A crowd of workers against made-up limits, on a made-up clock that ticks in milliseconds.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// Answers "is it accepted?" for a request at this millisecond.
type Limit = Box<dyn FnMut(u64) -> bool>;

/// As nginx's `limit_req` with `nodelay`.
fn leaky_bucket(per_second: f64, burst: f64) -> Limit {
    let (mut excess, mut last) = (0.0_f64, None);
    Box::new(move |now| {
        let drained = |last| (now - last) as f64 * per_second / 1000.0;
        let next = last.map_or(0.0, |last| (excess - drained(last) + 1.0).max(0.0));
        if next <= burst {
            (excess, last) = (next, Some(now));
        }
        next <= burst
    })
}

fn fixed_window(requests: u64, millis: u64) -> Limit {
    let (mut window, mut used) = (0, 0);
    Box::new(move |now| {
        used = if now / millis == window { used + 1 } else { 1 };
        window = now / millis;
        used <= requests
    })
}

fn noise(percent: u64, mut seed: u64) -> Limit {
    Box::new(move |_| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % 100 >= percent
    })
}

#[derive(Clone, Copy)]
struct Batch {
    requests: u64,
    workers: u64,
    /// How many milliseconds a success takes. A refusal takes two.
    latency: u64,
    advice: Advice,
}

const BATCH: Batch = Batch {
    requests: 1000,
    workers: 100,
    latency: 20,
    advice: Advice {
        pause: None,
        rate: None,
    },
};

enum Step {
    Arrives,
    Answered(Option<Turn>, bool),
}

/// Returns the calls for each success, and the seconds that the batch took.
fn run(batch: Batch, mut limit: Limit) -> (f64, f64) {
    let start = Instant::now() + Duration::from_secs(1);
    let mut pacer: Option<Pacer> = None;
    let mut line = BTreeSet::new();
    let mut agenda: BTreeMap<_, _> = (0..batch.workers)
        .map(|id| ((0, id), Step::Arrives))
        .collect();
    let (mut begun, mut done, mut calls) = (batch.workers, 0, 0);
    for tick in 0..10_000_000 {
        let now = start + Duration::from_millis(tick);
        while let Some(entry) = agenda.first_entry().filter(|entry| entry.key().0 <= tick) {
            match entry.remove_entry() {
                ((_, id), Step::Arrives) => _ = line.insert(id),
                ((_, id), Step::Answered(turn, false)) => {
                    match &mut pacer {
                        Some(pacer) => pacer.throttled(turn, batch.advice, now),
                        None => pacer = Some(Pacer::new(0.0, batch.advice, now)),
                    }
                    let wait = batch
                        .advice
                        .pause
                        .map_or(150, |pause| pause.as_millis() as u64);
                    agenda.insert((tick + wait, id), Step::Arrives);
                }
                (_, Step::Answered(_, true)) => {
                    if let Some(pacer) = &mut pacer {
                        pacer.accepted(Advice::default(), !line.is_empty(), now);
                    }
                    done += 1;
                    if begun < batch.requests {
                        line.insert(begun);
                        begun += 1;
                    }
                }
            }
        }
        while pacer.as_ref().is_none_or(|pacer| pacer.due() <= now)
            && let Some(id) = line.pop_first()
        {
            let turn = pacer.as_mut().map(|pacer| pacer.send(now));
            let is_accepted = limit(tick);
            let took = if is_accepted { batch.latency } else { 2 };
            agenda.insert((tick + took, id), Step::Answered(turn, is_accepted));
            calls += 1;
        }
        if done == batch.requests {
            return (f64::from(calls) / done as f64, tick as f64 / 1000.0);
        }
    }
    panic!("only {done} requests succeeded");
}

#[test]
fn a_crowd_finds_a_limit_with_few_wasted_calls_and_little_lost_time() {
    let second = Some(Duration::from_secs(1));
    for (pause, rate) in [(None, None), (second, None), (second, Some(25.0))] {
        for (burst, latency) in [(0.0, 5), (0.0, 500), (5.0, 20), (25.0, 20), (100.0, 1000)] {
            let advice = Advice { pause, rate };
            let batch = Batch {
                advice,
                latency,
                ..BATCH
            };
            let (calls, seconds) = run(batch, leaky_bucket(25.0, burst));
            assert!(
                calls < 1.2 && seconds < 40.0 * 1.15,
                "{advice:?} {burst}: {calls} {seconds}"
            );
        }
    }
}

#[test]
fn limits_of_any_size_and_kind_are_found() {
    for (name, limit, workers, ideal) in [
        ("slow", leaky_bucket(0.5, 0.0), 10, 2000.0),
        ("two", leaky_bucket(2.0, 2.0), 10, 500.0),
        ("fast", leaky_bucket(200.0, 10.0), 100, 5.0),
        ("lone", leaky_bucket(10.0, 10.0), 1, 100.0),
        ("window", fixed_window(25, 1000), 100, 40.0),
        ("long window", fixed_window(100, 10_000), 50, 100.0),
    ] {
        let (calls, seconds) = run(Batch { workers, ..BATCH }, limit);
        assert!(
            calls < 1.3 && seconds < ideal * 1.5,
            "{name}: {calls} {seconds}"
        );
    }
}

#[test]
fn a_limit_that_counts_by_the_second_is_used_nearly_in_full() {
    for per_second in [10, 25, 60] {
        let batch = Batch {
            requests: 30 * per_second,
            workers: 30,
            ..BATCH
        };
        let (calls, seconds) = run(batch, fixed_window(per_second, 1000));
        assert!(
            calls < 1.3 && seconds < 30.0 * 1.2,
            "{per_second}: {calls} {seconds}"
        );
    }
}

#[test]
fn throttling_that_ignores_the_rate_does_not_slow_a_crowd_for_long() {
    for percent in [1, 3, 10, 30] {
        for seed in 0..5 {
            let batch = Batch {
                requests: 5000,
                ..BATCH
            };
            let (_, seconds) = run(batch, noise(percent, seed));
            assert!(seconds < 20.0, "{percent}% with seed {seed}: {seconds}");
        }
    }
}

#[test]
fn throttling_that_ignores_the_rate_never_holds_it_low() {
    for percent in [2, 3, 30, 40] {
        for seed in 0..100 {
            let batch = Batch {
                requests: 2000,
                workers: 16,
                ..BATCH
            };
            let (_, seconds) = run(batch, noise(percent, seed));
            assert!(seconds < 60.0, "{percent}% with seed {seed}: {seconds}");
        }
    }
}

#[test]
fn the_rate_grows_back_once_the_limit_is_lifted() {
    for (per_second, lifted_at) in [(5.0, 20_000), (0.001, 10_000)] {
        let mut limit = leaky_bucket(per_second, 0.0);
        let (_, seconds) = run(BATCH, Box::new(move |now| now > lifted_at || limit(now)));
        assert!(
            seconds < lifted_at as f64 / 1000.0 + 20.0,
            "{per_second}: {seconds}"
        );
    }
}

#[test]
fn a_pacer_ends_although_accepted_requests_keep_coming() {
    let start = Instant::now() + Duration::from_secs(1);
    let mut pacer = Pacer::new(0.0, Advice::default(), start);
    for second in 1..=PEACE.as_secs() {
        let now = start + Duration::from_secs(second);
        pacer.send(now);
        pacer.accepted(Advice::default(), false, now);
        assert_eq!(pacer.is_over(now), second == PEACE.as_secs());
    }
}

#[test]
fn a_line_narrows_to_the_paths_that_are_refused_unless_there_are_many() {
    let mut scope = Scope::new(0);
    for kind in 1..20 {
        scope.throttled(0, false);
        scope.throttled(0, true);
        assert!(scope.covers(kind));
        scope.throttled(0, true);
        assert_eq!(scope.covers(kind), kind > 8, "{kind}");
        assert!(scope.covers(kind - 1));
        scope.throttled(kind, false);
    }
}

#[test]
fn each_form_of_the_rate_limit_headers_is_read() {
    let clock = std::time::UNIX_EPOCH + Duration::from_secs(2_000_000_000);
    for (headers, pause, rate) in [
        (
            "RateLimit-Remaining: 0|RateLimit-Reset: 7|RateLimit-Policy: 5000;w=3600, 50;w=2",
            Some(7),
            Some(25.0),
        ),
        ("RateLimit: limit=100, remaining=0, reset=7", Some(7), None),
        (
            r#"RateLimit: "a";r=0;t=7|RateLimit-Policy: "a";q=120;w=60"#,
            Some(7),
            Some(2.0),
        ),
        (
            r#"RateLimit-Policy: "a";q=9;qu="content-bytes";w=1"#,
            None,
            None,
        ),
        (
            r#"RateLimit: "a";r=3;t=7|RateLimit-Policy: "a";q=9;w=1"#,
            None,
            None,
        ),
        ("RateLimit-Policy: 1000;w=3600", None, None),
        (
            "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 2000000007",
            Some(7),
            None,
        ),
        (
            "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 999999999|RateLimit-Policy: 0;w=0",
            Some(3600),
            None,
        ),
    ] {
        let fields = headers
            .split('|')
            .map(|line| line.split_once(": ").unwrap())
            .collect();
        let pause = pause.map(Duration::from_secs);
        assert_eq!(
            Advice::read(&fields, None, clock),
            Advice { pause, rate },
            "{headers}"
        );
    }
}
