//! The layers that a request passes through, outermost first.

use std::convert::Infallible;
use std::sync::Arc;

use tower::ServiceBuilder;

use super::arrival::Arrival;
use super::layers::{
    attempt, buffer, capture, confirm, detach, gate, inspect, observe, order, overtaken, redirect,
    respond, resume, retry, save, send, trace,
};
use super::request::Call;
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
        .layer_fn(retry::layer)
        // From here on, once for each attempt.
        .layer_fn(gate::layer)
        .layer_fn(overtaken::layer)
        .layer_fn(attempt::layer)
        .layer_fn(redirect::layer)
        .layer_fn(inspect::layer)
        .service(send::service());
    trace::layer(detach::layer(request))
}
