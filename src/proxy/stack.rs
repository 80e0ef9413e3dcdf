//! The layers that a request passes through, outermost first.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::ServiceBuilder;

use super::answer::Answer;
use super::arrival::Arrival;
use super::layers::{
    attempt, buffer, capture, confirm, detach, gate, inspect, observe, order, overtaken, pace,
    redirect, respond, resume, retry, save, send, trace,
};
use super::problem::Problem;
use super::request::{Call, Request};
use super::service::ProxyService;
use super::upstream::Target;
use crate::body::Payload;
use crate::message::RequestHead;
use crate::upstream::Response;

/// Answers a request. Dropping the future abandons it, unless it is a saved write.
pub fn handle(
    target: Arc<Target>,
    head: RequestHead,
    body: Payload,
    arrival: Arrival,
) -> impl Future<Output = Result<Box<Response>, Infallible>> + Send + 'static {
    stack().handle((Call::new(target, head, arrival), body))
}

/// The layers hold no state, so building the stack costs nothing.
fn stack() -> impl ProxyService<(Call, Payload), Box<Response>, Infallible> {
    let request = ServiceBuilder::new()
        .layer_fn(respond::layer)
        .layer_fn(observe::layer)
        .layer_fn(buffer::layer)
        .layer_fn(capture::layer)
        .layer_fn(confirm::layer)
        .layer_fn(save::layer)
        .layer_fn(order::layer)
        .layer_fn(resume::layer)
        .service_fn(attempts);
    trace::layer(detach::layer(request))
}

/// Most of a request's state is in this future. Unboxed, each outer layer would copy it. The box also hides its type,
/// which doubles in size with each layer, and would otherwise take the compiler minutes.
fn attempts(request: Arc<Request>) -> BoxFuture<'static, Result<Answer, Problem>> {
    let attempts = ServiceBuilder::new()
        .layer_fn(retry::layer)
        // From here on, once for each attempt.
        .layer_fn(pace::layer)
        .layer_fn(gate::layer)
        .layer_fn(overtaken::layer)
        .layer_fn(attempt::layer)
        .layer_fn(redirect::layer)
        .layer_fn(inspect::layer)
        .service(send::service());
    attempts.handle(request).boxed()
}
