//! The Prometheus metrics. Label values come from the configuration or from fixed sets, never from traffic.

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, Result, TextEncoder,
};

const SECONDS: [f64; 14] = [
    0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0,
];
const ATTEMPTS: [f64; 9] = [1.0, 2.0, 3.0, 4.0, 5.0, 10.0, 20.0, 50.0, 100.0];

/// `UpstreamMetrics` counts events in the first group. The server sets the second from its state.
pub struct Metrics {
    registry: Registry,

    pub(super) requests: IntCounterVec,
    pub(super) responses: IntCounterVec,
    pub(super) retries: IntCounterVec,
    pub(super) give_ups: IntCounterVec,
    pub(super) confirmations: IntCounterVec,
    pub(super) resumes: IntCounterVec,
    pub(super) broken: IntCounterVec,
    pub(super) duration: HistogramVec,
    pub(super) wait: HistogramVec,
    pub(super) attempts: HistogramVec,
    pub(super) waiting: IntGaugeVec,
    pub(super) probes: IntCounterVec,
    pub(super) waited: CounterVec,
    pub(super) hedges: IntCounterVec,
    pub(super) observed: IntCounterVec,
    pub(super) endpoint_attempts: IntCounterVec,
    pub(super) endpoint_duration: HistogramVec,

    pub upstream_ready: IntGaugeVec,
    pub upstream_state: IntGaugeVec,
    pub endpoint_ready: IntGaugeVec,
    pub endpoint_set_aside: IntGaugeVec,
    pub paced_rate: GaugeVec,
    pub buffered: IntGaugeVec,
    pub undelivered: IntGauge,
    pub reloads: IntCounter,
    pub reload_ok: IntGauge,
    pub spans_exported: IntCounter,
    pub spans_dropped: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            add(
                &registry,
                IntCounterVec::new(Opts::new(name, help), labels)?,
            )
        };
        let gauge = |name, help, labels: &[&str]| {
            add(&registry, IntGaugeVec::new(Opts::new(name, help), labels)?)
        };
        let single_counter = |name, help| add(&registry, IntCounter::new(name, help)?);
        let single_gauge = |name, help| add(&registry, IntGauge::new(name, help)?);
        let labelled_histogram = |name, help, buckets: &[f64], labels: &[&str]| {
            let options = HistogramOpts::new(name, help).buckets(buckets.to_vec());
            add(&registry, HistogramVec::new(options, labels)?)
        };
        let histogram =
            |name, help, buckets| labelled_histogram(name, help, buckets, &["upstream"]);

        crate::sys::usage::register(&registry)?;
        let build = gauge("abide_build_info", "Always 1.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);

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
            resumes: counter(
                "abide_resumes_total",
                "Breaks in a response that abide mended.",
                &["upstream"],
            )?,
            broken: counter(
                "abide_broken_responses_total",
                "Responses that were cut short after their head.",
                &["upstream"],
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
            waited: add(
                &registry,
                CounterVec::new(
                    Opts::new(
                        "abide_waited_seconds_total",
                        "Time that requests spent waiting, by the rule or other cause.",
                    ),
                    &["upstream", "rule"],
                )?,
            )?,
            hedges: counter(
                "abide_hedges_total",
                "Hedges, by whether they won.",
                &["upstream", "result"],
            )?,
            observed: counter(
                "abide_observed_total",
                "Under --observe: what would have been held or retried, by rule.",
                &["upstream", "rule"],
            )?,
            endpoint_attempts: counter(
                "abide_endpoint_attempts_total",
                "Attempts at each of several endpoints, by result.",
                &["upstream", "endpoint", "result"],
            )?,
            endpoint_duration: labelled_histogram(
                "abide_endpoint_duration_seconds",
                "From the start of such an attempt to its response head.",
                &SECONDS,
                &["upstream", "endpoint"],
            )?,
            endpoint_set_aside: gauge(
                "abide_endpoint_set_aside",
                "1 if traffic is kept from the endpoint, or from one of its addresses.",
                &["upstream", "endpoint"],
            )?,
            paced_rate: add(
                &registry,
                GaugeVec::new(
                    Opts::new(
                        "abide_paced_rate",
                        "The learned rate of the caller that is slowed most, in requests a second.",
                    ),
                    &["upstream"],
                )?,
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
            undelivered: single_gauge(
                "abide_undelivered_writes",
                "Saved writes that nothing is delivering.",
            )?,
            reloads: single_counter(
                "abide_config_reloads_total",
                "Configuration reloads that took effect.",
            )?,
            reload_ok: single_gauge(
                "abide_config_last_reload_successful",
                "0 while a bad file is being ignored.",
            )?,
            spans_exported: single_counter(
                "abide_spans_exported_total",
                "Spans that the collector took.",
            )?,
            spans_dropped: single_counter(
                "abide_spans_dropped_total",
                "Spans that the collector did not take, or that found the queue full.",
            )?,
            registry,
        };
        metrics.reload_ok.set(1);
        Ok(metrics)
    }

    /// The text that `GET /metrics` returns.
    pub fn render(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .unwrap_or_default()
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
