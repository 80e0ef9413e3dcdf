//! The subscriber that counts one upstream's events in the metrics.

use std::sync::Arc;

use prometheus::{CounterVec, Histogram, IntCounter, IntCounterVec, IntGauge};

use super::event::{Ending, Event, Outcome, RequestEvent, RequestInfo, Subscriber, WaitCause};
use super::metrics::Metrics;
use crate::config::{BaseUrl, Upstream};
use crate::policy::reason::Reason;
use crate::policy::retry::{NO_RESPONSE, NOT_SENT};
use crate::policy::rule::Action;

/// The series are looked up once, which also starts each at zero.
pub struct UpstreamMetrics {
    name: Arc<str>,
    requests: [IntCounter; Outcome::ALL.len()],
    responses: [IntCounter; 5],
    give_ups: [IntCounter; Reason::ALL.len()],
    confirmations: [IntCounter; 2],
    resumes: IntCounter,
    broken: IntCounter,
    duration: Histogram,
    wait: Histogram,
    attempts: Histogram,
    waiting: IntGauge,
    retries: IntCounterVec,
    probes: IntCounterVec,
    waited: CounterVec,
    hedges: [IntCounter; 2],
    observed: IntCounterVec,
    /// One for each URL, if there are several. Intercepted hosts come from traffic, so they have none.
    endpoints: Vec<EndpointMetrics>,
}

const RESULTS: [&str; 2] = ["ok", "failed"];

struct EndpointMetrics {
    label: String,
    /// Those that were answered well, and those that failed.
    attempts: [IntCounter; 2],
    duration: Histogram,
}

/// How `urls`, and then the fallback's, are named in logs, status and metrics.
pub fn endpoint_labels(urls: &[BaseUrl], config: &Upstream) -> Vec<String> {
    let standby = config.fallback.iter().flat_map(|fallback| &fallback.urls);
    let mut labels = Vec::new();
    for url in urls.iter().chain(standby) {
        // URLs that differ only in a secret path look the same.
        let label = url.to_string();
        labels.push(match labels.contains(&label) {
            true => format!("{label} #{}", labels.len() + 1),
            false => label,
        });
    }
    labels
}

impl UpstreamMetrics {
    pub fn new(metrics: &Metrics, config: &Upstream) -> Self {
        let name = &*config.name;
        let retrying = config
            .rules
            .iter()
            .filter(|rule| rule.action != Action::Pass);
        for rule in retrying
            .map(|rule| &*rule.name)
            .chain([NOT_SENT, NO_RESPONSE])
        {
            metrics.retries.with_label_values(&[name, rule]);
            metrics.waited.with_label_values(&[name, rule]);
        }
        for cause in WaitCause::OTHERS {
            metrics.waited.with_label_values(&[name, cause]);
        }
        let labels = Some(endpoint_labels(&config.urls, config)).filter(|all| all.len() > 1);
        let series =
            |counters: &IntCounterVec, label: &str| counters.with_label_values(&[name, label]);
        let endpoint = |label: &String| EndpointMetrics {
            label: label.clone(),
            attempts: RESULTS.map(|result| {
                metrics
                    .endpoint_attempts
                    .with_label_values(&[name, label, result])
            }),
            duration: metrics.endpoint_duration.with_label_values(&[name, label]),
        };
        Self {
            name: config.name.clone(),
            requests: Outcome::ALL.map(|outcome| series(&metrics.requests, outcome.as_str())),
            responses: ["1xx", "2xx", "3xx", "4xx", "5xx"]
                .map(|class| series(&metrics.responses, class)),
            give_ups: Reason::ALL.map(|reason| series(&metrics.give_ups, reason.as_str())),
            confirmations: ["unconfirmed", "confirmed"]
                .map(|result| series(&metrics.confirmations, result)),
            resumes: metrics.resumes.with_label_values(&[name]),
            broken: metrics.broken.with_label_values(&[name]),
            duration: metrics.duration.with_label_values(&[name]),
            wait: metrics.wait.with_label_values(&[name]),
            attempts: metrics.attempts.with_label_values(&[name]),
            waiting: metrics.waiting.with_label_values(&[name]),
            retries: metrics.retries.clone(),
            probes: metrics.probes.clone(),
            waited: metrics.waited.clone(),
            hedges: ["lost", "won"].map(|result| series(&metrics.hedges, result)),
            observed: metrics.observed.clone(),
            endpoints: labels.iter().flatten().map(endpoint).collect(),
        }
    }

    /// Removes the series of the endpoints that `next` no longer has.
    pub fn hand_over(&self, next: &Self, metrics: &Metrics) {
        let stays = |label: &str| next.endpoints.iter().any(|own| own.label == label);
        for label in self
            .endpoints
            .iter()
            .map(|own| &*own.label)
            .filter(|own| !stays(own))
        {
            _ = metrics
                .endpoint_duration
                .remove_label_values(&[&*self.name, label]);
            for result in RESULTS {
                _ = metrics
                    .endpoint_attempts
                    .remove_label_values(&[&*self.name, label, result]);
            }
        }
    }

    /// How many requests are waiting now.
    pub fn waiting(&self) -> i64 {
        self.waiting.get()
    }

    fn count_ending(&self, request: &RequestInfo<'_>, ending: &Ending<'_>) {
        self.requests[ending.outcome as usize].inc();
        if let Some(status) = ending.status {
            self.responses[usize::from(status.as_u16() / 100).min(5) - 1].inc();
        }
        if let Some(reason) = ending.gave_up {
            self.give_ups[reason as usize].inc();
        }
        self.duration.observe(ending.took.as_secs_f64());
        self.wait.observe(request.counts.waited.as_secs_f64());
        self.attempts.observe(request.counts.attempts.into());
    }

    fn count_wait(&self, request: &RequestInfo<'_>) {
        self.waiting.dec();
        if let Some((cause, length)) = request.counts.last_wait {
            let label = match cause {
                WaitCause::Rule => request.counts.rule.as_deref().unwrap_or("resume"),
                WaitCause::Other(label) => label,
            };
            (self.waited.with_label_values(&[&*self.name, label])).inc_by(length.as_secs_f64());
        }
    }

    fn count_probe(&self, endpoint: &str, passed: bool) {
        for (result, happened) in [("pass", passed), ("fail", !passed)] {
            self.probes
                .with_label_values(&[&*self.name, endpoint, result])
                .inc_by(happened.into());
        }
    }
}

impl Subscriber for UpstreamMetrics {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Request(request, event) => match event {
                RequestEvent::Finished(ending) => self.count_ending(request, ending),
                RequestEvent::Retrying { rule, .. } => {
                    self.retries.with_label_values(&[&*self.name, rule]).inc()
                }
                RequestEvent::WaitBegan(_) => self.waiting.inc(),
                RequestEvent::WaitEnded => self.count_wait(request),
                RequestEvent::Hedged { won } => self.hedges[usize::from(*won)].inc(),
                RequestEvent::Observed { rule } => {
                    self.observed.with_label_values(&[&*self.name, rule]).inc()
                }
                RequestEvent::Confirmed(seen) => self.confirmations[usize::from(*seen)].inc(),
                RequestEvent::Resumed { .. } => self.resumes.inc(),
                RequestEvent::BrokeOff(_) => self.broken.inc(),
                _ => {}
            },
            Event::EndpointAttempted {
                url_index,
                has_failed,
                took,
            } => {
                if let Some(endpoint) = self.endpoints.get(url_index) {
                    endpoint.attempts[usize::from(has_failed)].inc();
                    endpoint.duration.observe(took.as_secs_f64());
                }
            }
            Event::Probed { endpoint, passed } => self.count_probe(endpoint, passed),
            _ => {}
        }
    }
}
