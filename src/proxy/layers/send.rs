//! The innermost service: one request to one endpoint.

use tokio::time::Instant;
use tower::service_fn;

use crate::message::{Fields, RequestHead};
use crate::policy::grpc;
use crate::proxy::headers;
use crate::proxy::request::{Dispatch, Request};
use crate::proxy::service::ProxyService;
use crate::upstream::{Failure, Response, SendOptions};

pub fn service() -> impl ProxyService<Dispatch, Box<Response>, Failure> {
    service_fn(|dispatch: Dispatch| async move {
        let request = &dispatch.request;
        if let Some(trace) = request.call.trace() {
            trace.note_endpoint(&dispatch.endpoint.url, request.call.head.uri.path());
        }
        let options = SendOptions {
            version: dispatch.endpoint.version_for(&request.call.head),
            timeouts: &request.plan.timeouts,
            idempotent: request.plan.terms.idempotent,
            pooled: Some(request.call.quota()),
        };
        dispatch
            .endpoint
            .send(|| head(&dispatch), &request.upload, options)
            .await
    })
}

fn head(
    Dispatch {
        request,
        earlier,
        endpoint,
        ..
    }: &Dispatch,
) -> RequestHead {
    let mut head = headers::forward(&request.call.head, &request.upload);
    for (name, value) in request.overrides.iter() {
        head.fields.set(&String::from_utf8_lossy(name), value);
    }
    if head.fields.is_grpc() {
        update_grpc_metadata(request, *earlier, &mut head.fields);
    }
    if let Some(trace) = request.call.trace() {
        trace.propagate(&mut head);
    }
    endpoint.address(&mut head);
    head
}

/// Tells the server how much of the client's timeout is left, and how often the call has been tried (gRFC A6).
fn update_grpc_metadata(request: &Request, earlier: u32, fields: &mut Fields) {
    let has_waited = !request.call.tally.lock().counts.waited.is_zero();
    if has_waited && let Some(timeout) = grpc::timeout(fields) {
        fields.set(
            "grpc-timeout",
            grpc::format_timeout(request.started + timeout - Instant::now()),
        );
    }
    if earlier > 0 {
        let of_client: u32 = fields
            .text("grpc-previous-rpc-attempts")
            .and_then(|count| count.parse().ok())
            .unwrap_or(0);
        fields.set(
            "grpc-previous-rpc-attempts",
            of_client.saturating_add(earlier).to_string(),
        );
    }
}
