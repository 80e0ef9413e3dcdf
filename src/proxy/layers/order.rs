//! Holds a request behind the saved writes to its path, so that it neither overtakes one nor misses its effect.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Either;
use tower::service_fn;

use super::detach::Detached;
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::give_up;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::proxy::write_queues::QueueSlot;
use crate::telemetry::Wait;

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| {
        let call = &request.call;
        let own_slot = match Detached::of(call) {
            Some(detached) if detached.slot.may_go() => return Either::Left(inner.handle(request)),
            Some(_) => None,
            None => match call
                .target
                .queues
                .follow(|| call.target.queue_key(call.head.uri.path()))
            {
                None => return Either::Left(inner.handle(request)),
                slot => slot,
            },
        };
        Either::Right(run(inner.clone(), request, own_slot).boxed())
    })
}

/// A detached request has had its slot since it arrived. Any other brings `own_slot`.
async fn run(
    inner: impl ProxyService<Arc<Request>>,
    request: Arc<Request>,
    own_slot: Option<QueueSlot>,
) -> Result<Answer, Problem> {
    if let Some(slot) = own_slot
        .as_ref()
        .or(Detached::of(&request.call).map(|detached| &detached.slot))
    {
        wait_for_turn(&request, slot)
            .await
            .map_err(|reason| give_up::unsent(&request, give_up::blame_gate(&request, reason)))?;
    }
    inner.handle(request).await
}

async fn wait_for_turn(request: &Request, slot: &QueueSlot) -> Result<(), Reason> {
    let waiting = Waiting::begin(
        &request.call,
        Wait::HeldUngated("behind a saved write to the same path"),
    )?;
    waiting.until(request.deadline(), pin!(slot.turn())).await
}
