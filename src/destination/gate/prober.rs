//! Watches one endpoint, on its own, so that a dead or hanging one delays no other.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};

use super::driver::{Driver, EndpointState};
use super::endpoints;
use crate::config::{BaseUrl, HttpProbe, PresetProbe, Probe, Transport, Upstream};
use crate::destination::probe::{self, Miss};
use crate::message::Fields;
use crate::policy::gate::{ProbeResult, Settings};
use crate::policy::readiness::Round;
use crate::redact::is_credential;
use crate::telemetry::{Event, Events};
use crate::upstream::{self, Endpoint, Failure};

const CONNECT_EVERY: Duration = Duration::from_millis(200);
/// With nobody waiting, only one tick in so many tries to connect.
const IDLE_TICKS: u32 = 5;
/// The tries overlap, since one that meets silence lasts the whole connect timeout.
const MAX_CONNECTS: usize = 32;

pub struct Prober {
    driver: Arc<Driver>,
    id: u64,
    label: String,
    endpoint: Arc<Endpoint>,
    config: Arc<Upstream>,
    settings: Settings,
    is_fallback: bool,
    events: Events,
}

impl Prober {
    pub fn new(
        driver: &Arc<Driver>,
        endpoint: &EndpointState,
        config: &Arc<Upstream>,
        events: &Events,
    ) -> Self {
        Self {
            driver: driver.clone(),
            id: endpoint.id,
            label: endpoint.listing.label.clone(),
            endpoint: endpoint.listing.handle.clone(),
            config: config.clone(),
            settings: endpoints::settings(config),
            is_fallback: endpoint.listing.is_fallback,
            events: events.clone(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(self) {
        if !self.config.readiness.probes.is_empty() {
            return Box::pin(self.probe()).await;
        }
        loop {
            self.driver
                .until(self.id, EndpointState::is_disconnected)
                .await;
            // A command that waits is not here because a connection has failed.
            let is_verifying = self.read(|own| own.is_verifying) == Some(true);
            if !is_verifying || !self.has_preset_probes() {
                Box::pin(self.reconnect()).await;
            }
            if self.has_preset_probes() {
                Box::pin(self.probe_until_ready()).await;
            }
        }
    }

    /// Reads the endpoint's state. `None` once a reload has removed it.
    fn read<T>(&self, look: impl FnOnce(&EndpointState) -> T) -> Option<T> {
        self.driver
            .with(|state| Some(look(state.endpoint(self.id)?)))
    }

    async fn probe(&self) {
        let readiness = &self.config.readiness;
        // A reload starts a new prober, and must not hurry a run of passes.
        let last_pass = self.read(|own| {
            own.last_round
                .filter(|_| !own.is_ready() && own.health.passes > 0)
        });
        if let Some(last_pass) = last_pass.flatten() {
            sleep_until((last_pass + readiness.interval).into()).await;
        }
        while let Some((epoch, needs_handshake)) = self.read(|own| (own.epoch, own.needs_handshake))
        {
            let miss = self.run_round(needs_handshake).await;
            // A probe that passes while traffic fails must not reopen the gate as fast as it closes.
            let rested = sleep(readiness.interval);
            if self.record(miss, epoch) {
                let closes = self.driver.until(self.id, |own| own.epoch != epoch);
                if timeout(readiness.ready_interval.unwrap_or(Duration::MAX), closes)
                    .await
                    .is_err()
                {
                    continue;
                }
            }
            rested.await;
        }
    }

    async fn run_round(&self, needs_handshake: bool) -> Option<Miss> {
        let readiness = &self.config.readiness;
        let mut results = join_all(readiness.probes.iter().map(|probe| self.check(probe))).await;
        if needs_handshake {
            let handshake = self
                .endpoint
                .check_connection(readiness.timeout, true)
                .await;
            results.push(handshake.map_err(Miss::from));
        }
        Miss::worst(results)
    }

    /// Records a round that began in `epoch`. Returns whether it passed and the endpoint is ready.
    fn record(&self, miss: Option<Miss>, epoch: u64) -> bool {
        let round = match &miss {
            None => Round::Passed,
            Some(miss) if miss.blocking => Round::Blocking,
            Some(_) => Round::Failed,
        };
        let passed = round == Round::Passed;
        self.events.publish(Event::Probed {
            endpoint: &self.label,
            passed,
        });
        self.driver.update(|state| {
            // A pass says nothing if traffic has closed the endpoint since the round began.
            let Some(own) = state
                .endpoint(self.id)
                .filter(|own| own.epoch == epoch || !passed)
            else {
                return false;
            };
            own.record_round(
                round,
                miss.map(|miss| miss.text),
                &self.settings,
                Instant::now().into_std(),
            );
            passed && own.is_ready()
        })
    }

    fn preset_probes(&self) -> impl Iterator<Item = &PresetProbe> {
        self.config.readiness.preset_probes.at(&self.endpoint.url)
    }

    fn has_preset_probes(&self) -> bool {
        self.preset_probes().next().is_some()
    }

    /// A preset's probes run only while the endpoint is closed.
    async fn probe_until_ready(&self) {
        let epoch_if_closed = |own: &EndpointState| own.is_disconnected().then_some(own.epoch);
        while let Some(epoch) = self.read(epoch_if_closed).flatten() {
            let checks = self.preset_probes().map(|probe| self.check_preset(probe));
            let results = join_all(checks).await;
            if self.record_preset_round(&results, epoch) {
                return;
            }
            sleep(self.config.readiness.interval).await;
        }
    }

    async fn check_preset(&self, probe: &PresetProbe) -> ProbeResult {
        let miss = self.check(&probe.probe).await.err();
        ProbeResult {
            status: miss.as_ref().and_then(|miss| miss.status),
            blocking: miss.as_ref().is_some_and(|miss| miss.blocking),
            failure: miss.map(|miss| miss.text),
            has_credential: probe.has_credential,
        }
    }

    /// Records a round that began in `epoch`. Returns whether the endpoint is ready.
    fn record_preset_round(&self, results: &[ProbeResult], epoch: u64) -> bool {
        self.driver.update(|state| {
            let is_current = |own: &&mut EndpointState| own.is_disconnected() && own.epoch == epoch;
            let Some(own) = state.endpoint(self.id).filter(is_current) else {
                return false;
            };
            let now = Instant::now().into_std();
            for reason in own.record_preset_round(results, &self.settings, now) {
                self.events.publish(Event::ProbeSetAside {
                    upstream: &self.config.name,
                    endpoint: &self.label,
                    reason: &reason,
                });
            }
            own.is_ready()
        })
    }

    async fn check(&self, probe: &Probe) -> Result<(), Miss> {
        let limit = self.config.readiness.timeout;
        match probe {
            Probe::Tcp => Ok(upstream::dial(&self.endpoint.url, limit).await.map(drop)?),
            Probe::DirectTcp => Ok(upstream::dial_directly(&self.endpoint.url, limit).await?),
            // A `url` probe speaks for the primary, and so would keep the fallback closed with it.
            Probe::Http(probe) if self.is_fallback && probe.origin.is_some() => {
                Ok(self.endpoint.check_connection(limit, false).await?)
            }
            Probe::Http(probe) => {
                let stripped = self.is_fallback.then(|| without_credentials(probe));
                let probe = stripped.as_ref().unwrap_or(probe);
                let other = probe.origin.clone().map(|origin| self.other_server(origin));
                let endpoint = other.as_ref().unwrap_or(&self.endpoint);
                probe::http(
                    probe,
                    endpoint,
                    &Fields::default(),
                    self.config.inspect,
                    limit,
                )
                .await
            }
        }
    }

    /// Another server is trusted as the upstream is, but is shown none of the upstream's credentials.
    fn other_server(&self, origin: BaseUrl) -> Endpoint {
        let mut transport = Transport::default();
        transport.tls.ca = self.config.transport.tls.ca.clone();
        transport.tls.insecure = self.config.transport.tls.insecure;
        Endpoint::new(origin, Arc::new(transport), None)
    }

    /// Returns once the endpoint can be reached again. That makes it ready, unless a preset's probes have a say.
    async fn reconnect(&self) {
        // A request has only just failed to connect, so the first try waits too.
        let mut ticks = interval_at(Instant::now() + CONNECT_EVERY, CONNECT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut connects = FuturesUnordered::new();
        let mut skipped = IDLE_TICKS;
        while self.read(EndpointState::is_disconnected) == Some(true) {
            tokio::select! {
                _ = ticks.tick() => {
                    skipped += 1;
                    let is_due = skipped >= IDLE_TICKS || self.driver.with(|state| state.is_awaited());
                    if is_due && connects.len() < MAX_CONNECTS {
                        let await_alert = self.read(|own| own.needs_handshake) == Some(true);
                        connects.push(self.endpoint.check_connection(self.config.timeouts.connect, await_alert));
                        skipped = 0;
                    }
                }
                Some(result) = connects.next() => {
                    if result.is_ok() && self.has_preset_probes() {
                        return;
                    }
                    self.record_connect(result);
                }
            }
        }
    }

    fn record_connect(&self, result: Result<(), Failure>) {
        self.driver.update(|state| {
            let Some(own) = state.endpoint(self.id).filter(|own| own.is_disconnected()) else {
                return;
            };
            let Err(failure) = result else {
                return own.open();
            };
            let round = if failure.is_misconfiguration() {
                Round::Blocking
            } else {
                Round::Failed
            };
            own.record_round(
                round,
                Some(failure.text),
                &self.settings,
                Instant::now().into_std(),
            );
        });
    }
}

/// The fallback may belong to someone else, so it is shown none of the primary's credentials.
fn without_credentials(probe: &HttpProbe) -> HttpProbe {
    let mut stripped = probe.clone();
    for name in probe
        .headers
        .keys()
        .filter(|name| is_credential(name.as_str()))
    {
        stripped.headers.remove(name);
    }
    stripped
}
