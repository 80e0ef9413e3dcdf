//! The Prometheus metrics. Label values come from the configuration or from fixed sets, never from traffic.

use std::time::Duration;

use http::StatusCode;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder,
};
use serde::Serialize;

use crate::config::Upstream;
use crate::policy::decision::{NO_RESPONSE, NOT_SENT};
use crate::policy::reason::Reason;
use crate::policy::rule::Action;

const SECONDS: [f64; 14] = [
    0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0,
];
const ATTEMPTS: [f64; 9] = [1.0, 2.0, 3.0, 4.0, 5.0, 10.0, 20.0, 50.0, 100.0];

/// How a request ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Direct,
    Recovered,
    GaveUp,
    Cancelled,
}

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    responses: IntCounterVec,
    retries: IntCounterVec,
    give_ups: IntCounterVec,
    confirmations: IntCounterVec,
    duration: HistogramVec,
    wait: HistogramVec,
    attempts: HistogramVec,
    waiting: IntGaugeVec,
    probes: IntCounterVec,
    pub upstream_ready: IntGaugeVec,
    pub upstream_state: IntGaugeVec,
    pub endpoint_ready: IntGaugeVec,
    pub buffered: IntGaugeVec,
    pub undelivered: IntGauge,
    pub reloads: IntCounter,
    pub reload_ok: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            collector: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            collector.and_then(|collector| {
                registry
                    .register(Box::new(collector.clone()))
                    .map(|()| collector)
            })
        }
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name, help, labels: &[&str]| {
            add(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let histogram = |name, help, buckets: &[f64]| {
            add(
                &registry,
                HistogramVec::new(
                    HistogramOpts::new(name, help).buckets(buckets.to_vec()),
                    &["upstream"],
                ),
            )
        };
        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        gauge("abide_build_info", "Always 1.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);

        let metrics = Self {
            requests: counter(
                "abide_requests_total",
                "Requests, by how they ended.",
                &["upstream", "outcome"],
            )?,
            responses: counter(
                "abide_responses_total",
                "Responses to clients, by status class.",
                &["upstream", "class"],
            )?,
            retries: counter(
                "abide_retries_total",
                "Retries, by the rule that asked for them.",
                &["upstream", "rule"],
            )?,
            give_ups: counter(
                "abide_give_ups_total",
                "Requests given up, by reason.",
                &["upstream", "reason"],
            )?,
            confirmations: counter(
                "abide_confirmations_total",
                "Writes on confirm routes.",
                &["upstream", "result"],
            )?,
            duration: histogram(
                "abide_request_duration_seconds",
                "From the end of the upload to the response head.",
                &SECONDS,
            )?,
            wait: histogram(
                "abide_wait_seconds",
                "Time that a request spent held or between attempts.",
                &SECONDS,
            )?,
            attempts: histogram("abide_attempts", "Sends per request.", &ATTEMPTS)?,
            waiting: gauge(
                "abide_waiting_requests",
                "Requests that are held or between attempts.",
                &["upstream"],
            )?,
            probes: counter(
                "abide_probes_total",
                "Rounds of probes, by result.",
                &["upstream", "endpoint", "result"],
            )?,
            upstream_ready: gauge(
                "abide_upstream_ready",
                "1 if the gate is open.",
                &["upstream"],
            )?,
            upstream_state: gauge(
                "abide_upstream_state",
                "1 for the gate's present state.",
                &["upstream", "state"],
            )?,
            endpoint_ready: gauge(
                "abide_endpoint_ready",
                "1 if the endpoint is ready.",
                &["upstream", "endpoint"],
            )?,
            buffered: gauge(
                "abide_buffered_bytes",
                "Bytes of bodies that are being kept.",
                &["place"],
            )?,
            undelivered: add(
                &registry,
                IntGauge::new(
                    "abide_undelivered_writes",
                    "Saved writes that nothing is delivering.",
                ),
            )?,
            reloads: add(
                &registry,
                IntCounter::new(
                    "abide_config_reloads_total",
                    "Configuration reloads that took effect.",
                ),
            )?,
            reload_ok: add(
                &registry,
                IntGauge::new(
                    "abide_config_last_reload_successful",
                    "0 while a bad file is being ignored.",
                ),
            )?,
            registry,
        };
        metrics.reload_ok.set(1);
        Ok(metrics)
    }

    /// Resolves an upstream's series once, which also starts each at zero.
    pub fn upstream(&self, config: &Upstream) -> UpstreamMetrics {
        let name = &*config.name;
        let retrying = config
            .rules
            .iter()
            .filter(|rule| rule.action != Action::Pass)
            .map(|rule| &*rule.name);
        for rule in retrying.chain([NOT_SENT, NO_RESPONSE]) {
            self.retries.with_label_values(&[name, rule]);
        }
        let series =
            |counters: &IntCounterVec, label: &str| counters.with_label_values(&[name, label]);
        UpstreamMetrics {
            requests: ["direct", "recovered", "gave_up", "cancelled"]
                .map(|outcome| series(&self.requests, outcome)),
            responses: ["1xx", "2xx", "3xx", "4xx", "5xx"]
                .map(|class| series(&self.responses, class)),
            give_ups: Reason::ALL.map(|reason| series(&self.give_ups, reason.as_str())),
            confirmations: ["unconfirmed", "confirmed"]
                .map(|result| series(&self.confirmations, result)),
            duration: self.duration.with_label_values(&[name]),
            wait: self.wait.with_label_values(&[name]),
            attempts: self.attempts.with_label_values(&[name]),
            waiting: self.waiting.with_label_values(&[name]),
        }
    }

    pub fn count_retry(&self, upstream: &str, rule: &str) {
        self.retries.with_label_values(&[upstream, rule]).inc();
    }

    pub fn probes(&self, upstream: &str, endpoint: &str) -> ProbeCounters {
        ProbeCounters(
            ["fail", "pass"]
                .map(|result| self.probes.with_label_values(&[upstream, endpoint, result])),
        )
    }

    pub fn render(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .unwrap_or_default()
    }
}

pub struct ProbeCounters([IntCounter; 2]);

impl ProbeCounters {
    pub fn count(&self, passed: bool) {
        self.0[usize::from(passed)].inc();
    }
}

pub struct UpstreamMetrics {
    requests: [IntCounter; 4],
    responses: [IntCounter; 5],
    give_ups: [IntCounter; Reason::ALL.len()],
    confirmations: [IntCounter; 2],
    duration: Histogram,
    wait: Histogram,
    attempts: Histogram,
    pub waiting: IntGauge,
}

impl UpstreamMetrics {
    pub fn count_request(
        &self,
        outcome: Outcome,
        status: Option<StatusCode>,
        attempts: u32,
        took: Duration,
        waited: Duration,
    ) {
        self.requests[outcome as usize].inc();
        if let Some(status) = status {
            self.responses[usize::from(status.as_u16() / 100).min(5) - 1].inc();
        }
        self.duration.observe(took.as_secs_f64());
        self.wait.observe(waited.as_secs_f64());
        self.attempts.observe(attempts.into());
    }

    pub fn count_give_up(&self, reason: Reason) {
        self.give_ups[reason as usize].inc();
    }

    pub fn count_confirmation(&self, confirmed: bool) {
        self.confirmations[usize::from(confirmed)].inc();
    }

    pub fn total_requests(&self) -> u64 {
        self.requests.iter().map(IntCounter::get).sum()
    }
}
