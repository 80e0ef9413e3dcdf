//! The innermost service: one request to one endpoint.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower::service_fn;

use crate::body::{Payload, Quota, Upload};
use crate::config::{BaseUrl, Timeouts};
use crate::message::{Fields, RequestHead};
use crate::policy::grpc;
use crate::proxy::arrival::Arrival;
use crate::proxy::headers;
use crate::proxy::request::{Dispatch, Request};
use crate::proxy::service::ProxyService;
use crate::upstream::{Endpoint, Failure, Forwarding, HttpVersion, Response};

/// A first attempt that begins sooner than this carries the client's `grpc-timeout` as it was written.
const NOTICEABLE_WAIT: Duration = Duration::from_millis(50);

pub fn service() -> impl ProxyService<Dispatch, Box<Response>, Failure> {
    service_fn(|dispatch: Dispatch| async move {
        let request = &dispatch.request;
        if let Some(trace) = request.call.trace() {
            trace.locate(dispatch.id, &dispatch.endpoint.url);
        }
        let (call, plan) = (&request.call, &request.plan);
        let how = forwarding(
            &dispatch.endpoint,
            &call.head,
            &call.arrival,
            &plan.timeouts,
            call.quota(),
        );
        let how = Forwarding {
            idempotent: plan.terms.idempotent,
            // An odd id is a hedge's. The client's one connection may be what holds its twin up.
            may_reuse: !(call.arrival.mirrors && dispatch.id % 2 == 1),
            ..how
        };
        let head = || head(&dispatch, how.version);
        dispatch.endpoint.forward(head, &request.upload, how).await
    })
}

impl Arrival {
    /// Sends a request for a host that no upstream has. It skips the layers above: no gate, no rules, no second try.
    pub async fn send_untouched(
        self,
        url: BaseUrl,
        mut head: RequestHead,
        body: Payload,
        timeouts: &Timeouts,
        quota: Arc<Quota>,
    ) -> Result<Box<Response>, Failure> {
        let endpoint = Endpoint::new(url, Arc::default(), None);
        let upload = Upload::stream(body, &quota);
        let how = forwarding(&endpoint, &head, &self, timeouts, &quota);
        headers::normalize(&mut head);
        let outgoing = || outgoing(&head, &upload, &self, how.version);
        let mut response = endpoint.forward(outgoing, &upload, how).await?;
        headers::relay(&mut response.head, head.version, self.mirrors);
        Ok(response)
    }
}

fn forwarding<'a>(
    endpoint: &Endpoint,
    head: &RequestHead,
    arrival: &'a Arrival,
    timeouts: &'a Timeouts,
    quota: &'a Arc<Quota>,
) -> Forwarding<'a> {
    Forwarding {
        version: if arrival.mirrors {
            endpoint.mirrored_version(head, arrival.is_tls)
        } else {
            endpoint.version_for(head)
        },
        timeouts,
        idempotent: false,
        may_reuse: true,
        quota,
        client_pool: arrival.pool.as_deref(),
        go_ahead: arrival.go_ahead.as_deref(),
    }
}

fn outgoing(
    head: &RequestHead,
    upload: &Upload,
    arrival: &Arrival,
    version: HttpVersion,
) -> RequestHead {
    if arrival.mirrors {
        headers::mirror(head, upload, version == HttpVersion::Http1)
    } else {
        headers::forward(head, upload)
    }
}

fn head(
    Dispatch {
        request,
        earlier,
        endpoint,
        id,
        began,
        ..
    }: &Dispatch,
    version: HttpVersion,
) -> RequestHead {
    let mut head = outgoing(
        &request.call.head,
        &request.upload,
        &request.call.arrival,
        version,
    );
    for (name, value) in request.overrides.iter() {
        head.fields.set(&String::from_utf8_lossy(name), value);
    }
    if head.fields.is_grpc() {
        update_grpc_metadata(request, *earlier, *began, &mut head.fields);
    }
    if let Some(trace) = request.call.trace() {
        trace.inject(*id, &mut head);
    }
    endpoint.address(&mut head);
    head
}

/// Tells the server how much of the client's timeout is left, and how often the call has been tried (gRFC A6).
fn update_grpc_metadata(request: &Request, earlier: u32, began: Instant, fields: &mut Fields) {
    let has_waited = earlier > 0 || began - request.started >= NOTICEABLE_WAIT;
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
