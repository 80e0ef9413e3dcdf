//! Holds a request behind the saved writes to its path, so that it neither overtakes one nor misses its effect.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Either;
use tower::service_fn;

use super::detach::Detached;
use crate::destination::QueueSlot;
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::give_up;
use crate::proxy::problem::Problem;
use crate::proxy::request::{Call, Request};
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::telemetry::Wait;

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| match turn_of(&request.call) {
        Turn::Now => Either::Left(inner.handle(request)),
        turn => Either::Right(run(inner.clone(), request, turn).boxed()),
    })
}

enum Turn {
    Now,
    /// A saved write, which has had its slot since it arrived.
    Saved(Arc<Detached>),
    /// Any other request. It keeps its slot until it has been answered.
    Behind(QueueSlot),
}

#[inline]
fn turn_of(call: &Call) -> Turn {
    let key = || call.head.uri.path().to_owned();
    match call.extensions.get::<Arc<Detached>>() {
        Some(detached) if detached.slot.may_go() => Turn::Now,
        Some(detached) => Turn::Saved(detached.clone()),
        None => call
            .target
            .queues
            .follow(key)
            .map_or(Turn::Now, Turn::Behind),
    }
}

async fn run(
    inner: impl ProxyService<Arc<Request>>,
    request: Arc<Request>,
    turn: Turn,
) -> Result<Answer, Problem> {
    let waited = match &turn {
        Turn::Now => Ok(()),
        Turn::Saved(detached) => wait_for_turn(&request, &detached.slot).await,
        Turn::Behind(slot) => wait_for_turn(&request, slot).await,
    };
    waited.map_err(|reason| give_up::unsent(&request, give_up::blame_gate(&request, reason)))?;
    inner.handle(request).await
}

async fn wait_for_turn(request: &Request, slot: &QueueSlot) -> Result<(), Reason> {
    let waiting = Waiting::begin(
        &request.call,
        Wait::HeldUngated("behind a saved write to the same path"),
    )?;
    waiting.until(request.deadline(), pin!(slot.turn())).await
}
