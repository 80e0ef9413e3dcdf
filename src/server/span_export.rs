//! Sends spans to the collector, as OTLP over HTTP. It runs beside the probes, so no request waits for it.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http_body_util::{BodyExt, Limited};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::trace::SpanData;
use prost::Message;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::body::{Spool, Upload};
use crate::config::Timeouts;
use crate::message::RequestHead;
use crate::proxy::Shared;
use crate::telemetry::traces::Tracer;
use crate::upstream::Endpoint;

/// How much longer abide may take to exit because of a slow collector.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
const MAX_RESPONSE: usize = 64 << 10;

pub struct SpanExporter {
    shared: Arc<Shared>,
    /// Locked for as long as an export takes.
    collector: Mutex<Option<Collector>>,
}

struct Collector {
    tracer: Arc<Tracer>,
    endpoint: Endpoint,
    is_failing: bool,
}

impl SpanExporter {
    /// Exports on the current runtime from now on. While there are no spans, it never wakes.
    pub fn start(shared: Arc<Shared>) -> Arc<Self> {
        let exporter = Arc::new(Self {
            shared,
            collector: Mutex::new(None),
        });
        let running = exporter.clone();
        tokio::spawn(async move {
            loop {
                running.shared.traces.queue.until_due().await;
                Box::pin(running.export()).await;
            }
        });
        exporter
    }

    /// Sends what is left, before an exit.
    pub async fn flush(&self) {
        _ = timeout(FLUSH_LIMIT, Box::pin(self.export())).await;
    }

    /// A batch is tried once. Keeping it for a retry would only push newer spans out of the queue.
    async fn export(&self) {
        let mut slot = self.collector.lock().await;
        let Shared {
            traces, metrics, ..
        } = &*self.shared;
        let spans = traces.queue.take();
        let count = spans.len() as u64;
        let Some(tracer) = traces.tracer().filter(|_| count > 0) else {
            return metrics.spans_dropped.inc_by(count);
        };
        slot.take_if(|collector| !Arc::ptr_eq(&collector.tracer, &tracer));
        let collector = slot.get_or_insert_with(|| Collector::new(tracer));

        let result = timeout(collector.tracer.config.timeout, collector.send(spans)).await;
        let result = result.unwrap_or_else(|_| Err("it gave no answer in time".into()));
        let dropped = result
            .as_ref()
            .map_or(count, |rejected| count.min(*rejected));
        metrics.spans_dropped.inc_by(dropped);
        metrics.spans_exported.inc_by(count - dropped);
        collector.log_change(result.err());
    }
}

impl Collector {
    fn new(tracer: Arc<Tracer>) -> Self {
        let config = &tracer.config;
        Self {
            endpoint: Endpoint::new(config.collector.clone(), config.transport.clone(), None),
            tracer,
            is_failing: false,
        }
    }

    /// Returns how many of the spans the collector rejected, or why it took none.
    async fn send(&self, spans: Vec<SpanData>) -> Result<u64, String> {
        let resource = (&self.tracer.resource).into();
        let resource_spans = group_spans_by_resource_and_scope(spans, &resource);
        let body = ExportTraceServiceRequest { resource_spans }.encode_to_vec();
        let upload = Upload::from_spool(Spool::from_bytes(body.into()));

        let config = &self.tracer.config;
        let mut head = RequestHead::new(Method::POST, config.target.clone());
        head.fields.set("content-type", "application/x-protobuf");
        head.fields
            .set("user-agent", concat!("abide/", env!("CARGO_PKG_VERSION")));
        self.endpoint.address(&mut head);
        let timeouts = Timeouts {
            connect: config.timeout.saturating_mul(2),
            response: config.timeout.saturating_mul(2),
            idle: None,
        };
        let sent = self.endpoint.send_once(head, &upload, &timeouts).await;
        let response = sent.map_err(|failure| failure.text)?;
        if !response.head.status.is_success() {
            return Err(format!("it answered {}", response.head.status));
        }
        let body = Limited::new(response.body, MAX_RESPONSE).collect().await;
        let answer = body
            .ok()
            .and_then(|body| ExportTraceServiceResponse::decode(body.to_bytes()).ok());
        let partial = answer.and_then(|answer| answer.partial_success);
        Ok(partial.map_or(0, |partial| partial.rejected_spans.max(0) as u64))
    }

    fn log_change(&mut self, failure: Option<String>) {
        let collector = &self.endpoint.url;
        match &failure {
            Some(reason) if !self.is_failing => {
                warn!(%collector, reason, "cannot export spans; they are dropped")
            }
            None if self.is_failing => info!(%collector, "spans are exported again"),
            _ => {}
        }
        self.is_failing = failure.is_some();
    }
}
