//! Watches one endpoint, on its own, so that a dead or hanging one delays no other.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use http::HeaderMap;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::Core;
use super::member::Member;
use super::probe::{self, Miss};
use crate::config::{Probe, Transport, Upstream};
use crate::policy::readiness::Round;
use crate::telemetry::{Metrics, ProbeCounters};
use crate::upstream::{self, Endpoint};

const KNOCK_EVERY: Duration = Duration::from_millis(200);
/// With nobody waiting, only every so many ticks knock.
const IDLE_TICKS: u32 = 5;
/// Knocks overlap, since one that meets silence lasts the whole connect timeout.
const MAX_KNOCKS: usize = 32;

pub struct Prober {
    member: u64,
    endpoint: Arc<Endpoint>,
    closed: Arc<Notify>,
    config: Arc<Upstream>,
    /// Absent without probes, which also keeps intercepted hosts out of the labels.
    counters: Option<ProbeCounters>,
}

impl Prober {
    pub fn new(member: &Member, config: &Arc<Upstream>, metrics: &Metrics) -> Self {
        let counters = (!config.readiness.probes.is_empty())
            .then(|| metrics.probes(&config.name, &member.label));
        Self {
            member: member.id,
            endpoint: member.endpoint.clone(),
            closed: member.closed.clone(),
            config: config.clone(),
            counters,
        }
    }

    pub(super) async fn run(self, core: Arc<Core>) {
        match &self.counters {
            Some(counters) => self.probe(&core, counters).await,
            None => loop {
                self.reconnect(&core).await;
                self.closed.notified().await;
            },
        }
    }

    async fn probe(&self, core: &Core, counters: &ProbeCounters) {
        let readiness = &self.config.readiness;
        // A reload starts a new prober, and must not hurry a run of passes.
        let earning = |member: &mut Member| {
            member
                .last_round
                .filter(|_| !member.is_ready() && member.health.passes > 0)
        };
        let last_pass = core.keeper.lock().member(self.member).and_then(earning);
        if let Some(last_pass) = last_pass {
            sleep(readiness.interval.saturating_sub(last_pass.elapsed())).await;
        }
        loop {
            let standing = core
                .keeper
                .lock()
                .member(self.member)
                .map(|member| (member.epoch, member.owes_handshake));
            let Some((epoch, owes_handshake)) = standing else {
                return;
            };
            let mut misses = join_all(readiness.probes.iter().map(|probe| self.check(probe))).await;
            if owes_handshake {
                misses.push(
                    self.endpoint
                        .knock(readiness.timeout, true)
                        .await
                        .map_err(Miss::from),
                );
            }
            let miss = Miss::worst(misses);
            let round = match &miss {
                None => Round::Passed,
                Some(miss) if miss.blocking => Round::Blocking,
                Some(_) => Round::Failed,
            };
            counters.count(round == Round::Passed);
            let settled = core.update(|keeper| {
                let member = keeper
                    .member(self.member)
                    .filter(|member| member.epoch == epoch || round != Round::Passed)?;
                member.record_round(round, miss.map(|miss| miss.text), &self.config);
                (member.is_ready() && round == Round::Passed).then_some(member.epoch)
            });
            let Some(epoch) = settled else {
                sleep(readiness.interval).await;
                continue;
            };
            let closes = async {
                while core
                    .keeper
                    .lock()
                    .member(self.member)
                    .is_some_and(|member| member.epoch == epoch)
                {
                    self.closed.notified().await;
                }
            };
            // A probe that passes while traffic fails must not reopen the gate as fast as it closes.
            let rested = sleep(readiness.interval);
            if timeout(readiness.ready_interval.unwrap_or(Duration::MAX), closes)
                .await
                .is_ok()
            {
                rested.await;
            }
        }
    }

    async fn check(&self, probe: &Probe) -> Result<(), Miss> {
        let (limit, inspect) = (self.config.readiness.timeout, self.config.inspect);
        match probe {
            Probe::Tcp => Ok(upstream::dial(&self.endpoint.url, limit).await.map(drop)?),
            Probe::Http(probe) => {
                // Another server is trusted as the upstream is, but is shown none of the upstream's credentials.
                let other = probe.origin.clone().map(|origin| {
                    let mut transport = Transport::default();
                    (transport.tls.ca, transport.tls.insecure) = (
                        self.config.transport.tls.ca.clone(),
                        self.config.transport.tls.insecure,
                    );
                    Endpoint::new(origin, Arc::new(transport), None)
                });
                probe::http(
                    probe,
                    other.as_ref().unwrap_or(&self.endpoint),
                    &HeaderMap::new(),
                    inspect,
                    limit,
                )
                .await
            }
        }
    }

    /// Without probes, an endpoint that could not be reached is ready again as soon as it can be.
    async fn reconnect(&self, core: &Core) {
        let mut ticks = interval(KNOCK_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The first tick is at once, and a request has only just failed.
        ticks.tick().await;
        let (mut knocks, mut skipped) = (FuturesUnordered::new(), IDLE_TICKS);
        while core
            .keeper
            .lock()
            .member(self.member)
            .is_some_and(|member| member.is_disconnected())
        {
            tokio::select! {
                _ = ticks.tick() => {
                    skipped += 1;
                    if knocks.len() < MAX_KNOCKS && (skipped >= IDLE_TICKS || core.keeper.lock().is_awaited()) {
                        let wary = core.keeper.lock().member(self.member).is_some_and(|member| member.owes_handshake);
                        knocks.push(self.endpoint.knock(self.config.timeouts.connect, wary));
                        skipped = 0;
                    }
                }
                Some(result) = knocks.next() => core.update(|keeper| {
                    let Some(member) = keeper.member(self.member).filter(|member| member.is_disconnected()) else { return };
                    match result {
                        Ok(()) => member.open(),
                        Err(failure) => {
                            let round = if failure.is_permanent() { Round::Blocking } else { Round::Failed };
                            member.record_round(round, Some(failure.text), &self.config);
                        }
                    }
                }),
            }
        }
    }
}
