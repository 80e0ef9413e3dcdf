//! Takes the request's body in, so that it can be sent again, and settles which routes apply.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Either;
use http_body::Body;
use tower::service_fn;
use tracing::warn;

use super::detach::Detached;
use crate::body::{self, Payload, Upload};
use crate::config::Plan;
use crate::message::Fields;
use crate::policy::matcher::Content;
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::{Call, Incoming, Request};
use crate::proxy::service::ProxyService;
use crate::telemetry::{RequestEvent, log, shortened};

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Incoming> {
    service_fn(move |Incoming { call, body }| {
        let plan = call.config().plan(&call.view(Content::Unread));
        let upload = if plan.stream && !body.is_end_stream() {
            Upload::stream(body, call.quota())
        } else if !routes_need_body(&call)
            && let Some(whole) = Upload::keep_whole(&body, call.quota())
        {
            whole
        } else {
            return Either::Right(receive(inner.clone(), call, body, plan).boxed());
        };
        Either::Left(inner.handle(request(call, plan, upload)))
    })
}

fn routes_need_body(call: &Call) -> bool {
    call.config().routes_need_body(&call.view(Content::Unread))
}

fn request(call: Arc<Call>, plan: Plan, upload: Upload) -> Arc<Request> {
    let started = call.tally.lock().counts.started;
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
    let upload = read(&call, body).await?;
    call.emit(RequestEvent::Received);
    if routes_need_body(&call) {
        let prefix = upload.prefix(&call.head.fields, call.config().request_sample_size());
        let call = call.clone();
        let replan = move |[sample]: [Option<_>; 1]| {
            Some(call.config().plan(&call.view(Content::Read(&sample?))))
        };
        // Without its routes, a write might go unsaved, or be resent although a route forbids that.
        plan = body::search([Some(prefix)], replan).await.ok_or_else(|| {
            let message =
                "cannot search the request body for the routes that match; nothing was sent";
            Problem::unavailable("proxy_internal_error", message).giving_up(Reason::Overloaded)
        })?;
    }
    inner.handle(request(call, plan, upload)).await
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
        let path = shortened(call.head.uri.path());
        warn!(target: log::REQUEST, upstream = &*config.name, path, "a write did not arrive whole, so it was neither saved nor sent");
    }
    result
}
