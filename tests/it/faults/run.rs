//! One run: abide between the clients and two endpoints, and the disturbances that come on top of the faults.

use std::fs;
use std::io::ErrorKind;
use std::mem::{replace, take};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use super::client::{self, Connections};
use super::endpoint::{Endpoint, Service};
use super::ledger::{Call, Ledger, Outcome, Shutdown, Span};
use super::proxy::{self, Configuration, Listeners};
use super::script::Script;
use crate::harness::tls::Ca;
use crate::harness::{Abide, PATIENCE, Sandbox, eventually};

const CLIENTS: usize = 64;
/// A broken abide could make each client wait out its patience again and again.
const MOST_TIMEOUTS: usize = 20;
/// Longer than the run waits for a process to exit, so a request that never ends fails the test.
const LONG_GRACE: Duration = PATIENCE.saturating_mul(2);
/// `shutdown.grace`, for each SIGTERM in turn.
const GRACES: [Duration; 3] = [LONG_GRACE, Duration::from_millis(10), LONG_GRACE];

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
    pub sabotage: Option<Value>,
}

impl Run {
    /// abide is returned so that a failing test prints its log.
    pub fn perform(&self) -> (Ledger, Abide) {
        let service = Service::new(Script::new(self.seed, self.requests));
        let ca = Ca::new();
        let identity = ca.issue(&[
            "127.0.0.1",
            "localhost",
            "http1.localhost",
            "http2.localhost",
        ]);
        let endpoints = [(); 2].map(|()| Endpoint::start(&service, &identity));
        let configuration = Configuration {
            endpoints: endpoints.each_ref().map(Endpoint::address),
            variant: 0,
            grace: LONG_GRACE,
            sabotage: self.sabotage.clone(),
        };
        let sandbox = Sandbox::new();
        sandbox.write("roots.pem", &ca.pem);
        configuration.write(&sandbox);
        let abide = sandbox.serve();
        let mut ledger = Ledger::default();
        ledger.before.descriptors = proxy::descriptors(&abide);
        let roots = fs::read_to_string(sandbox.path("data/ca.pem")).unwrap() + &ca.pem;
        let connections = Connections::new(Listeners::of(&abide), configuration.endpoints, &roots);
        let mut stage = Stage {
            run: self,
            abide,
            configuration,
            endpoints,
            ledger,
            dice: Rng::with_seed(self.seed),
        };

        stage.ledger.calls = stage.drive(&service.script, &connections);
        drop(connections);
        if self.sabotage.is_none() {
            // The last reload may have been of a bad file, and the commands below read it.
            stage.configuration.write(&sandbox);
            eventually("saved writes are finished", || {
                !proxy::is_delivering(&sandbox)
            });
            stage.await_rest();
        }
        stage.ledger.undelivered = proxy::undelivered(&sandbox);

        drop(stage.endpoints);
        let mut ledger = stage.ledger;
        ledger.crashes = take(&mut service.crashes.lock().unwrap());
        ledger.attempts = take(&mut service.attempts.lock().unwrap());
        ledger
            .attempts
            .sort_by_key(|attempt| (attempt.id, attempt.arrived));
        ledger.calls.sort_by_key(|call| call.id);
        (ledger, stage.abide)
    }
}

struct Stage<'a> {
    run: &'a Run,
    abide: Abide,
    configuration: Configuration,
    endpoints: [Endpoint; 2],
    ledger: Ledger,
    dice: Rng,
}

impl Stage<'_> {
    /// Makes every request, and disturbs them meanwhile.
    fn drive(&mut self, script: &Script, connections: &Connections) -> Vec<Call> {
        let requests = self.run.requests;
        let next = AtomicUsize::new(0);
        let timeouts = AtomicUsize::new(0);
        let work = || {
            let mut calls = Vec::new();
            while timeouts.load(Relaxed) < MOST_TIMEOUTS {
                let id = next.fetch_add(1, Relaxed);
                if id >= requests {
                    break;
                }
                let call = client::call(script, connections, id);
                if let Outcome::Unanswered(ErrorKind::TimedOut) = call.outcome {
                    timeouts.fetch_add(1, Relaxed);
                }
                calls.push(call);
            }
            calls
        };
        thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(work)).collect();
            // Paced by the count of requests begun, so that a slow machine gets the same disturbances as a fast one.
            let reach = |due| loop {
                if next.load(Relaxed) >= due {
                    return true;
                }
                if clients.iter().all(|client| client.is_finished()) {
                    return false;
                }
                sleep(Duration::from_millis(5));
            };
            if self.run.sabotage.is_none() {
                self.disturb(connections, reach);
            }
            clients
                .into_iter()
                .flat_map(|client| client.join().unwrap())
                .collect()
        })
    }

    /// `reach` waits until so many requests have begun. It is false if they never will.
    fn disturb(&mut self, connections: &Connections, reach: impl Fn(usize) -> bool) {
        let requests = self.run.requests;
        let step = (requests / (DECK.len() + 1)).clamp(1, 5_000);
        let mut deck = Vec::new();
        for due in (step..requests).step_by(step) {
            if !reach(due) {
                return;
            }
            // One process serves the rest of the run, so that a leak has time to show.
            if due < requests / 3 {
                self.replace_abide(connections);
            } else if self.run.watch_memory {
                let resident = self.abide.metric("process_resident_memory_bytes", &[]);
                self.ledger.memory.push(resident as u64);
            }
            if deck.is_empty() {
                deck = DECK.to_vec();
            }
            match deck.swap_remove(self.dice.usize(..deck.len())) {
                Disturbance::Reload => self.reload(),
                Disturbance::BadReload => self.reload_a_bad_file(),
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
        self.configuration.variant = self.dice.u8(..);
        self.configuration.write(&self.abide.sandbox);
        self.abide.signal(Signal::HUP);
        eventually("abide reloads", || {
            self.abide.metric("abide_config_reloads_total", &[]) > before
        });
        self.ledger.reloads += 1;
    }

    fn reload_a_bad_file(&mut self) {
        self.abide.sandbox.configure("upstreams: nonsense");
        self.abide.signal(Signal::HUP);
        eventually("abide refuses the file", || {
            self.abide
                .metric("abide_config_last_reload_successful", &[])
                == 0.0
        });
    }

    /// Starts another process on the same `data_dir`, and sends this one SIGTERM.
    fn replace_abide(&mut self, connections: &Connections) {
        let grace = GRACES[self.ledger.shutdowns.len() % GRACES.len()];
        self.configuration.grace = grace;
        self.reload();
        let new = self.abide.sandbox.serve();
        connections.move_to(Listeners::of(&new));

        let mut old = replace(&mut self.abide, new);
        let signalled = Instant::now();
        old.signal(Signal::TERM);
        let status = old.await_exit();
        assert!(status.success(), "after SIGTERM: {status}");
        connections.forget_drained();
        self.ledger.shutdowns.push(Shutdown {
            span: Span::since(signalled),
            grace,
        });
    }

    /// Returns when all of these endpoints were down.
    fn restart(&mut self, which: &[usize]) -> Span {
        let stopping = Instant::now();
        which.iter().for_each(|&at| self.endpoints[at].down());
        let stop = Span::since(stopping);
        self.ledger.stops.push(stop);
        sleep(Duration::from_millis(self.dice.u64(10..100)));
        let down = Span::since(stop.to);
        which.iter().for_each(|&at| self.endpoints[at].up());
        self.ledger.downtimes.push(Span::since(stopping));
        down
    }

    /// The endpoints go down for good, since abide rightly keeps idle connections to them. That cannot end a
    /// patient request, so one that outlived its client still shows.
    fn await_rest(&mut self) {
        let from = Instant::now();
        self.endpoints.iter_mut().for_each(Endpoint::down);
        loop {
            self.ledger.after = proxy::holdings(&self.abide);
            if self.ledger.is_at_rest() || from.elapsed() > PATIENCE {
                self.ledger.open_files = proxy::open_files(&self.abide);
                return;
            }
            sleep(Duration::from_millis(200));
        }
    }
}
