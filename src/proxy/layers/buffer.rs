//! Takes the request's body in, so that it can be sent again, and settles which routes apply.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Either;
use http_body::Body;
use tokio::time::Instant;
use tower::service_fn;
use tracing::warn;

use super::detach::Detached;
use crate::body::{self, Payload, Prefix, Upload};
use crate::config::Plan;
use crate::message::Fields;
use crate::policy::matcher::Content;
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::{Call, Incoming, Request};
use crate::proxy::service::ProxyService;
use crate::redact::GuardedHead;
use crate::telemetry::{RequestEvent, log, shortened};

/// How long the start of a body is waited for, if routes look at it and it is not to be buffered.
const SAMPLE_WAIT: Duration = Duration::from_millis(250);

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Incoming> {
    service_fn(move |Incoming { call, body }| {
        let plan = call.config().plan(&call.view(Content::Unread));
        let upload = if plan.stream && !body.is_end_stream() {
            Upload::stream(body, call.quota())
        } else if !routes_need_body(&call)
            && let Some(whole) = Upload::keep_whole(&body, call.quota())
        {
            whole
        } else if goes_out_as_it_arrives(&call, &body) {
            return Either::Right(pass_on(inner.clone(), call, body, plan).boxed());
        } else {
            return Either::Right(receive(inner.clone(), call, body, plan).boxed());
        };
        Either::Left(inner.handle(request(call, plan, upload, None)))
    })
}

fn routes_need_body(call: &Call) -> bool {
    call.config().routes_need_body(&call.view(Content::Unread))
}

/// The deadline of a body that had to be `received` runs from its end.
fn request(call: Arc<Call>, plan: Plan, upload: Upload, received: Option<Instant>) -> Arc<Request> {
    let started = received.unwrap_or(call.arrived);
    Arc::new(Request {
        call,
        plan,
        upload,
        started,
        overrides: Fields::default(),
    })
}

/// For a body that is still arriving, is too large for memory, or has to be searched.
async fn receive(
    inner: impl ProxyService<Arc<Request>>,
    call: Arc<Call>,
    body: Payload,
    mut plan: Plan,
) -> Result<Answer, Problem> {
    call.arrival
        .go_ahead
        .as_deref()
        .inspect(|go_ahead| go_ahead.give());
    let upload = read(&call, body).await?;
    let received = Instant::now();
    call.emit(RequestEvent::Received);
    if routes_need_body(&call) {
        let prefix = upload.prefix(&call.head.fields, call.config().request_sample_size());
        plan = replan(&call, prefix).await?;
    }
    inner
        .handle(request(call, plan, upload, Some(received)))
        .await
}

/// Under `run` only a small body of a known length is waited for. Any other may depend on what the upstream answers.
fn goes_out_as_it_arrives(call: &Call, body: &Payload) -> bool {
    if !call.arrival.mirrors || !body.is_live() || Detached::of(call).is_some() {
        return false;
    }
    let length = body.size_hint().exact();
    let is_small = length.is_some_and(|length| length <= call.quota().limits().body_memory);
    !is_small || (call.arrival.go_ahead.is_some() && !routes_need_body(call))
}

async fn pass_on(
    inner: impl ProxyService<Arc<Request>>,
    call: Arc<Call>,
    mut body: Payload,
    mut plan: Plan,
) -> Result<Answer, Problem> {
    if routes_need_body(&call) {
        let most = call.config().request_sample_size();
        body.read_ahead(call.quota(), most, Instant::now() + SAMPLE_WAIT)
            .await;
        plan = replan(&call, body.prefix(&call.head.fields, most)).await?;
        // The part that has yet to come might match a route that forbids a resend.
        plan.terms.idempotent &= body.is_complete() || body.in_hand() >= most;
    }
    let upload = Upload::stream_and_keep(body, call.quota());
    inner.handle(request(call, plan, upload, None)).await
}

/// Without its routes, a write might go unsaved, or be resent although a route forbids that.
async fn replan(call: &Arc<Call>, body: Prefix) -> Result<Plan, Problem> {
    let call = call.clone();
    let plan = move |[sample]: [Option<_>; 1]| {
        Some(call.config().plan(&call.view(Content::Read(&sample?))))
    };
    body::search([Some(body)], plan).await.ok_or_else(|| {
        let message = "cannot search the request body for the routes that match; nothing was sent";
        Problem::unavailable("proxy_internal_error", message).giving_up(Reason::Overloaded)
    })
}

async fn read(call: &Call, body: Payload) -> Result<Upload, Problem> {
    let config = call.config();
    // Of a body that is too large to keep, the matchers still see the start.
    let is_oversized = body.size_hint().exact() > Some(call.quota().limits().body);
    let needs_sample = is_oversized && config.reads_request_body(&call.view(Content::Unread));
    let sample_size = if needs_sample {
        config.request_sample_size()
    } else {
        0
    };
    let result = tokio::select! {
        biased;
        upload = Upload::buffer(body, call.quota(), sample_size) => upload.map_err(Problem::from),
        () = call.target.shared.grace_over.cancelled() => Err(Problem::shutting_down().giving_up(Reason::Shutdown)),
    };
    if result.is_err() && Detached::of(call).is_some() {
        let head = GuardedHead::from(&call.head);
        let path = head.path();
        let path = shortened(&path);
        warn!(target: log::REQUEST, upstream = &*config.name, path, "a write did not arrive whole, so it was neither saved nor sent");
    }
    result
}
