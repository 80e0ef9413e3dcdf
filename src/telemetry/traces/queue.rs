//! The spans that have ended and are not yet exported.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::Notify;
use tokio::time::timeout;

const MAX_QUEUED_SPANS: usize = 4096;
const BATCH_SIZE: usize = 512;
/// How long a span waits for a batch to fill.
const BATCH_DELAY: Duration = Duration::from_millis(500);

/// Adding never waits: a span that finds the queue full is dropped and counted. The SDK's own batch processor
/// would take a thread, and does not tell how many it drops.
#[derive(Debug, Clone)]
pub struct SpanQueue(Arc<Queue>);

#[derive(Debug)]
struct Queue {
    spans: Mutex<Vec<SpanData>>,
    grown: Notify,
    dropped: IntCounter,
}

impl SpanQueue {
    pub(super) fn new(dropped: IntCounter) -> Self {
        Self(Arc::new(Queue {
            spans: Mutex::default(),
            grown: Notify::new(),
            dropped,
        }))
    }

    /// Resolves once a batch is full, or a span has waited long enough. Only one task may wait here.
    pub async fn until_due(&self) {
        self.until_holds(1).await;
        _ = timeout(BATCH_DELAY, self.until_holds(BATCH_SIZE)).await;
    }

    async fn until_holds(&self, count: usize) {
        while self.0.spans.lock().len() < count {
            self.0.grown.notified().await;
        }
    }

    /// Empties the queue.
    pub fn take(&self) -> Vec<SpanData> {
        std::mem::take(&mut self.0.spans.lock())
    }
}

impl SpanProcessor for SpanQueue {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        let mut spans = self.0.spans.lock();
        if spans.len() == MAX_QUEUED_SPANS {
            return self.0.dropped.inc();
        }
        spans.push(span);
        if matches!(spans.len(), 1 | BATCH_SIZE) {
            self.0.grown.notify_one();
        }
    }

    /// The exporter flushes, since that has to wait for the network.
    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    /// The queue outlives the provider, which a reload replaces.
    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
