//! Clients against made-up servers, on a made-up clock that ticks in milliseconds.

use std::collections::{BTreeMap, VecDeque};

use super::*;

const DEADLINE: u64 = 25_000;

/// For an attempt at this millisecond: how many milliseconds its answer takes, and whether it is a success.
type Server = Box<dyn FnMut(u64) -> (u64, bool)>;

/// Works through a queue, also on requests that its gateway has given up after a second. It stalls for 5 s once.
fn queueing(per_second: u64) -> Server {
    let mut free_at = 0;
    Box::new(move |now| {
        let begins = now.max(free_at);
        let cost = 1000 / per_second
            * if (20_000..25_000).contains(&begins) {
                2
            } else {
                1
            };
        free_at = begins + cost;
        ((free_at - now).min(1000), free_at - now <= 1000)
    })
}

/// Each request that it works on slows all later ones. It is ten times slower for 5 s once.
fn thrashing() -> Server {
    let mut busy_until = Vec::new();
    Box::new(move |now| {
        busy_until.retain(|end| *end > now);
        let base = if (20_000..25_000).contains(&now) {
            1500
        } else {
            100
        };
        let took = base + 25 * busy_until.len() as u64;
        busy_until.push(now + took);
        (took.min(2000), took <= 2000)
    })
}

fn down_until(millis: u64) -> Server {
    Box::new(move |now| (20, now >= millis))
}

/// Fails this many requests in a hundred, at random.
fn flapping(percent: u8, latency: u64, seed: u64) -> Server {
    let mut rng = fastrand::Rng::with_seed(seed);
    Box::new(move |_| (latency, rng.u8(..100) >= percent))
}

#[derive(Clone, Copy)]
struct Request {
    arrived: u64,
    attempts: u32,
}

#[derive(Debug, Default)]
struct Totals {
    successes: usize,
    retries: usize,
    refused_at_once: usize,
    last_success: u64,
}

enum Step {
    Arrives,
    Answered(u64, bool),
    BackedOff,
}

fn run(arrivals: &[u64], mut server: Server, has_retries: bool) -> Totals {
    let start = Instant::now();
    let millis = Duration::from_millis;
    let mut allowance = Allowance::adaptive(PER_PATH, None, start);
    let mut totals = Totals::default();
    let mut line: VecDeque<(usize, Request)> = VecDeque::new();
    let mut agenda = BTreeMap::new();
    for (id, &arrived) in arrivals.iter().enumerate() {
        let request = Request {
            arrived,
            attempts: 1,
        };
        agenda.insert((arrived, id), (request, Step::Arrives));
    }
    let mut tick = 0;
    while !agenda.is_empty() || !line.is_empty() {
        let now = start + millis(tick);
        let mut sent = Vec::new();
        while let Some(entry) = agenda.first_entry().filter(|entry| entry.key().0 <= tick) {
            let ((_, id), (request, step)) = entry.remove_entry();
            let left = millis((request.arrived + DEADLINE).saturating_sub(tick));
            match step {
                Step::Arrives => sent.push((id, request)),
                Step::Answered(took, is_success) => {
                    match (request.attempts, is_success) {
                        (1, _) => allowance.end_first_attempt(!is_success, millis(took), now),
                        (attempts, true) => {
                            allowance.end_retry(Retried::Recovered(millis(took), attempts - 1), now)
                        }
                        (_, false) => allowance.end_retry(Retried::Failed(millis(took)), now),
                    }
                    let backoff = (150 << (request.attempts - 1).min(9)).min(3750);
                    if is_success {
                        totals.successes += 1;
                        totals.last_success = tick;
                    } else if request.attempts == 1
                        && allowance.is_hopeless(left, millis(DEADLINE / 3), now)
                    {
                        totals.refused_at_once += 1;
                    } else if has_retries && millis(backoff) < left {
                        agenda.insert((tick + backoff, id), (request, Step::BackedOff));
                    }
                }
                Step::BackedOff => {
                    allowance.join_line();
                    line.push_back((id, request));
                }
            }
        }
        while let Some(&(id, request)) = line.front() {
            if tick <= request.arrived + DEADLINE {
                if allowance.start_retry(now).is_err() {
                    break;
                }
                totals.retries += 1;
                sent.push((
                    id,
                    Request {
                        attempts: request.attempts + 1,
                        ..request
                    },
                ));
            }
            line.pop_front();
            allowance.leave_line();
        }
        for (id, request) in sent {
            let (took, is_success) = server(tick);
            agenda.insert(
                (tick + took, id),
                (request, Step::Answered(took, is_success)),
            );
        }
        tick += 1;
    }
    totals
}

fn stream(per_second: u64, seconds: u64) -> Vec<u64> {
    (0..per_second * seconds)
        .map(|n| n * 1000 / per_second)
        .collect()
}

#[test]
fn retries_never_keep_a_server_overloaded() {
    let arrivals = stream(32, 120);
    let servers: [fn() -> Server; 4] =
        [|| queueing(35), || queueing(40), || queueing(50), thrashing];
    for (index, server) in servers.into_iter().enumerate() {
        let alone = run(&arrivals, server(), false);
        let retried = run(&arrivals, server(), true);
        assert!(
            retried.successes >= alone.successes,
            "{index}: {alone:?} {retried:?}"
        );
    }
}

#[test]
fn ten_clients_are_retried_as_often_as_their_backoff_allows() {
    let alone = run(&[0], down_until(u64::MAX), true);
    let together = run(&[0; 10], down_until(u64::MAX), true);
    assert_eq!(together.retries, 10 * alone.retries);
}

#[test]
fn a_crowd_is_rescued_soon_after_an_outage_and_adds_little_during_it() {
    for arrivals in [vec![0; 5000], stream(200, 5)] {
        let totals = run(&arrivals, down_until(5000), true);
        assert_eq!(totals.successes, arrivals.len());
        assert!(totals.last_success < 7000, "{totals:?}");
        assert!(totals.retries < arrivals.len() + 60, "{totals:?}");
    }
}

#[test]
fn a_stream_to_a_server_that_is_always_slow_is_rescued_after_an_outage() {
    for latency in [250, 800] {
        let arrivals = stream(20, 60);
        let server = Box::new(move |now| (latency, !(5000..9000).contains(&now)));
        assert_eq!(run(&arrivals, server, true).successes, arrivals.len());
    }
}

#[test]
fn a_stream_to_a_dead_path_comes_to_get_its_errors_at_once() {
    let totals = run(&stream(20, 120), down_until(u64::MAX), true);
    assert!(
        totals.refused_at_once > 2000 && totals.retries < 240,
        "{totals:?}"
    );
}

#[test]
fn a_crowd_is_rescued_from_a_server_that_fails_at_random() {
    for seed in 0..8 {
        for (percent, latency) in [(20, 20), (50, 20), (20, 400), (50, 400)] {
            for arrivals in [vec![0; 200], stream(100, 20)] {
                let totals = run(&arrivals, flapping(percent, latency, seed), true);
                assert!(
                    totals.successes * 100 >= arrivals.len() * 98,
                    "{percent}% in {latency} ms, seed {seed}: {totals:?}"
                );
            }
        }
    }
}

#[test]
fn a_request_that_recovers_leaves_the_budget_as_it_found_it() {
    let now = Instant::now();
    let mut allowance = Allowance::adaptive(PER_PATH, None, now);
    allowance.end_first_attempt(true, Duration::ZERO, now);
    allowance.start_retry(now).unwrap();
    allowance.end_retry(Retried::Recovered(Duration::ZERO, 1), now);
    assert!(allowance.is_at_rest(now));
}
