//! Tracing as it is configured now.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};
use opentelemetry_semantic_conventions::resource::SERVICE_VERSION;

use super::queue::SpanQueue;
use crate::config::Tracing;
use crate::telemetry::metrics::Metrics;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Traces {
    /// Whether there is a `tracer`. Every request asks, and this is cheaper to read.
    is_on: AtomicBool,
    tracer: ArcSwapOption<Tracer>,
    pub queue: SpanQueue,
}

pub struct Tracer {
    pub config: Arc<Tracing>,
    /// What the spans say of the process that made them.
    pub resource: Resource,
    pub(super) sdk: SdkTracer,
}

impl Traces {
    /// Off until it is configured.
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            is_on: AtomicBool::new(false),
            tracer: ArcSwapOption::empty(),
            queue: SpanQueue::new(metrics.spans_dropped.clone()),
        }
    }

    pub fn configure(&self, config: Option<&Arc<Tracing>>) {
        let config = config.filter(|config| !config.is_disabled);
        let tracer = config.map(|config| Arc::new(Tracer::new(config, &self.queue)));
        self.tracer.store(tracer);
        self.is_on.store(config.is_some(), Relaxed);
    }

    #[inline]
    pub fn tracer(&self) -> Option<Arc<Tracer>> {
        if self.is_on.load(Relaxed) {
            self.tracer.load_full()
        } else {
            None
        }
    }
}

impl Tracer {
    fn new(config: &Arc<Tracing>, queue: &SpanQueue) -> Self {
        let attributes = config.resource.iter().cloned();
        let resource = Resource::builder_empty()
            .with_detector(Box::new(TelemetryResourceDetector))
            .with_attribute(KeyValue::new(SERVICE_VERSION, VERSION))
            .with_attributes(attributes.map(|(key, value)| KeyValue::new(key, value)))
            .build();
        let mut sampler = Sampler::TraceIdRatioBased(config.sample);
        if config.follows_parent {
            sampler = Sampler::ParentBased(Box::new(sampler));
        }
        let provider = SdkTracerProvider::builder()
            .with_sampler(sampler)
            .with_span_processor(queue.clone())
            .build();
        let scope = InstrumentationScope::builder("abide").with_version(VERSION);
        Self {
            config: config.clone(),
            resource,
            sdk: provider.tracer_with_scope(scope.build()),
        }
    }
}
