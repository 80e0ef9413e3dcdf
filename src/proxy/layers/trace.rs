//! Starts a request's trace, if tracing is on. The trace lives as long as the call, and is told of all its events.

use std::convert::Infallible;
use std::sync::Arc;

use tower::service_fn;

use crate::body::Payload;
use crate::proxy::request::Call;
use crate::proxy::service::ProxyService;
use crate::telemetry::traces::{RequestTrace, Tracer};
use crate::upstream::Response;

pub fn layer(
    inner: impl ProxyService<(Call, Payload), Box<Response>, Infallible>,
) -> impl ProxyService<(Call, Payload), Box<Response>, Infallible> {
    service_fn(move |mut request: (Call, Payload)| {
        if let Some(tracer) = request.0.target.shared.traces.tracer() {
            begin(&mut request.0, tracer);
        }
        inner.handle(request)
    })
}

#[cold]
fn begin(call: &mut Call, tracer: Arc<Tracer>) {
    let upstream = &call.config().name;
    if let Some(trace) = RequestTrace::begin(tracer, upstream, &call.head, call.arrival.is_tls) {
        call.extensions.insert(Arc::new(trace));
    }
}
