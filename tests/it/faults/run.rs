//! One run: abide between the clients and two endpoints, and the disturbances that come on top of the faults.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use super::client::Client;
use super::endpoint::{Endpoint, Service};
use super::ledger::{Call, Holdings, Ledger, Outcome, Span};
use super::script::Script;
use crate::harness::{Abide, PATIENCE, Sandbox, eventually};

const CLIENTS: usize = 64;
/// `timeouts.response` and `timeouts.idle`, for every request but the patient ones.
pub const TIMEOUT: Duration = Duration::from_millis(400);
/// A broken abide could make each client wait out its patience again and again.
const MOST_UNANSWERED: usize = 20;

#[derive(Clone, Copy)]
enum Disturbance {
    Reload,
    BadReload,
    Restart(usize),
    Outage,
}

/// Shuffled and dealt again and again, so that even the short form has them all.
const DECK: [Disturbance; 10] = {
    use Disturbance::*;
    [
        Reload,
        Reload,
        Reload,
        Reload,
        BadReload,
        Restart(0),
        Restart(0),
        Restart(1),
        Restart(1),
        Outage,
    ]
};

pub struct Run {
    pub seed: u64,
    pub requests: usize,
    pub watch_memory: bool,
    /// A route that breaks a promise. Such a run has no disturbances, and does not wait for abide to come to rest.
    pub sabotage: Option<&'static str>,
}

impl Run {
    /// abide is returned so that a failing test prints its log.
    pub fn perform(&self) -> (Ledger, Abide) {
        let service = Service::new(Script::new(self.seed, self.requests));
        let endpoints = [Endpoint::start(&service), Endpoint::start(&service)];
        let sandbox = Sandbox::new();
        sandbox.configure(&self.configuration(&endpoints, 0));
        let abide = sandbox.serve();
        let ledger = Ledger {
            before: Holdings {
                descriptors: descriptors(&abide),
                ..Holdings::default()
            },
            ..Ledger::default()
        };
        let mut stage = Stage {
            run: self,
            abide: &abide,
            endpoints,
            ledger,
            dice: Rng::with_seed(self.seed),
        };

        let (next, unanswered) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let progress = || {
            if unanswered.load(Relaxed) < MOST_UNANSWERED {
                next.load(Relaxed)
            } else {
                usize::MAX
            }
        };
        let work = || {
            let mut client = Client::new(&service.script, abide.address);
            let ids = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            let calls = ids
                .take_while(|id| *id < self.requests && progress() != usize::MAX)
                .map(|id| client.call(id));
            let count = |call: &Call| {
                unanswered.fetch_add(
                    matches!(call.outcome, Outcome::Unanswered(_)).into(),
                    Relaxed,
                );
            };
            calls.inspect(count).collect::<Vec<_>>()
        };
        stage.ledger.calls = thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(work)).collect();
            if self.sabotage.is_none() {
                stage.disturb(progress, || {
                    clients.iter().all(|client| client.is_finished())
                });
            }
            clients
                .into_iter()
                .flat_map(|client| client.join().unwrap())
                .collect()
        });
        if self.sabotage.is_none() {
            stage.await_rest();
        }

        let Stage {
            mut ledger,
            endpoints,
            ..
        } = stage;
        drop(endpoints);
        ledger.attempts = std::mem::take(&mut service.attempts.lock().unwrap());
        ledger
            .attempts
            .sort_by_key(|attempt| (attempt.id, attempt.arrived));
        ledger.calls.sort_by_key(|call| call.id);
        (ledger, abide)
    }

    /// Each bit of `variant` changes one setting. None of them changes what may be resent.
    fn configuration(&self, endpoints: &[Endpoint; 2], variant: u8) -> String {
        let either = |bit: u8, off: &'static str, on: &'static str| {
            if variant >> bit & 1 == 0 { off } else { on }
        };
        let [first, second] = [0, 1].map(|at| endpoints[at ^ usize::from(variant & 1)].address());
        let max_attempts = either(1, "4", "6");
        let max_concurrent = either(2, "none", "32");
        let probes = either(3, "[]", "[{path: /health}]");
        let body_memory = either(4, "16KiB", "32KiB");
        let total_memory = either(5, "64MiB", "128KiB");
        let deadline = either(6, "10s", "1s");
        let sabotage = self
            .sabotage
            .map(|route| format!("- {route}"))
            .unwrap_or_default();
        format!(
            "
upstreams:
  api:
    url: ['http://{first}', 'http://{second}']
    listen: 0
    deadline: {deadline}
    timeouts: {{response: {TIMEOUT:?}, idle: {TIMEOUT:?}}}
    max_concurrent: {max_concurrent}
    retry:
      transient_errors: still warming up
      rules: [{{name: locked, response: {{status: 423}}, action: hold, safe_to_resend: true}}]
      max_attempts: {max_attempts}
      backoff: {{initial: 1ms, max: 8ms}}
      budget: {{burst: 200, per_second: 2000}}
    readiness: {{probes: {probes}, passes: 1, interval: 20ms}}
    routes:
      {sabotage}
      - {{name: streamed, request: {{path: ^/streamed/}}, stream: true}}
      - {{name: patient, request: {{path: /patient/}}, deadline: 1h, timeouts: {{response: 1h}}, max_attempts: 1000000}}
limits: {{body_memory: {body_memory}, total_memory: {total_memory}}}
workers: 2"
        )
    }
}

struct Stage<'a> {
    run: &'a Run,
    abide: &'a Abide,
    endpoints: [Endpoint; 2],
    ledger: Ledger,
    dice: Rng,
}

impl Stage<'_> {
    /// Paced by the count of requests begun, so that a slow machine gets the same disturbances as a fast one.
    fn disturb(&mut self, progress: impl Fn() -> usize, finished: impl Fn() -> bool) {
        let (mut deck, step) = (
            Vec::new(),
            (self.run.requests / (DECK.len() + 1)).clamp(1, 5_000),
        );
        for due in (step..self.run.requests).step_by(step) {
            while progress() < due && !finished() {
                sleep(Duration::from_millis(2));
            }
            if finished() {
                return;
            }
            if self.run.watch_memory {
                self.ledger
                    .memory
                    .push(self.abide.metric("process_resident_memory_bytes", &[]) as u64);
            }
            if deck.is_empty() {
                deck = DECK.to_vec();
            }
            match deck.swap_remove(self.dice.usize(..deck.len())) {
                Disturbance::Reload => self.reload(),
                Disturbance::BadReload => self.install("upstreams: nonsense", 0.0),
                Disturbance::Restart(which) => _ = self.restart(&[which]),
                Disturbance::Outage => {
                    let outage = self.restart(&[0, 1]);
                    self.ledger.outages.push(outage);
                }
            }
        }
    }

    fn reload(&mut self) {
        let before = self.abide.metric("abide_config_reloads_total", &[]);
        let configuration = self.run.configuration(&self.endpoints, self.dice.u8(..));
        self.install(&configuration, 1.0);
        eventually("abide reloads", || {
            self.abide.metric("abide_config_reloads_total", &[]) > before
        });
        self.ledger.reloads += 1;
    }

    fn install(&self, configuration: &str, successful: f64) {
        self.abide.sandbox.configure(configuration);
        self.abide.signal(Signal::HUP);
        eventually("abide reads the file", || {
            self.abide
                .metric("abide_config_last_reload_successful", &[])
                == successful
        });
    }

    /// Returns when all of these endpoints were down.
    fn restart(&mut self, which: &[usize]) -> Span {
        let stopping = Instant::now();
        which.iter().for_each(|&at| self.endpoints[at].down());
        let stopped = Instant::now();
        self.ledger.stops.push(Span {
            from: stopping,
            to: stopped,
        });
        sleep(Duration::from_millis(self.dice.u64(10..100)));
        let down = Span {
            from: stopped,
            to: Instant::now(),
        };
        which.iter().for_each(|&at| self.endpoints[at].up());
        down
    }

    /// The endpoints go down for good, since abide rightly keeps idle connections to them. That cannot end a
    /// patient request, so one that outlived its client still shows.
    fn await_rest(&mut self) {
        let from = Instant::now();
        self.endpoints.iter_mut().for_each(Endpoint::down);
        self.ledger.stops.push(Span {
            from,
            to: Instant::now(),
        });
        loop {
            self.ledger.after = holdings(self.abide);
            if self.ledger.after == self.ledger.before || from.elapsed() > PATIENCE {
                return;
            }
            sleep(Duration::from_millis(50));
        }
    }
}

/// Spool files have no name, so one that is left open shows only here.
fn descriptors(abide: &Abide) -> usize {
    fs::read_dir(format!("/proc/{}/fd", abide.pid()))
        .unwrap()
        .count()
}

fn holdings(abide: &Abide) -> Holdings {
    let gauge = |name, labels: &[&str]| abide.metric(name, labels) as i64;
    Holdings {
        // Counted first, before asking for the gauges opens a connection.
        descriptors: descriptors(abide),
        spool_files: fs::read_dir(abide.sandbox.path("tmp")).unwrap().count(),
        waiting: gauge("abide_waiting_requests", &[]),
        memory_bytes: gauge("abide_buffered_bytes", &[r#"place="memory""#]),
        disk_bytes: gauge("abide_buffered_bytes", &[r#"place="disk""#]),
    }
}
