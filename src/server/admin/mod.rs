//! The admin listener: health, metrics, status, and pausing by hand.
//!
//! hyper serves its connections. A request passes through tower-http's layers, one of which asks `access`, and
//! then reaches `routes`.

mod access;
mod activity;
mod answers;
mod routes;
mod saved_writes;

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Empty};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tower::{ServiceBuilder, ServiceExt};
use tower_http::body::Limited;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::TimeoutLayer;
use tower_http::validate_request::ValidateRequestHeaderLayer;

use super::inbound::{Client, Handler, Protocol, Reply, Replying, Takeover, sniff};
use super::state::ServerState;
use crate::body::Payload;
use crate::message::RequestHead;
use crate::proxy::Problem;

const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const MAX_HEAD_TIME: Duration = Duration::from_secs(300);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// No route reads a body. A small one is tolerated, since some clients send `{}` with every POST.
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_ANSWER_TIME: Duration = Duration::from_secs(30);

pub struct Admin(pub Arc<ServerState>);

impl Handler for Admin {
    fn take_over(&self, _: &Client) -> Option<Takeover> {
        let state = self.0.clone();
        let serve = |client: Client| async move {
            if let Some(protocol) = sniff(&client).await {
                serve(state, client, protocol).await;
            }
        };
        Some(Box::new(|client| serve(client).boxed()))
    }

    /// Never called, since every connection is taken over.
    fn handle(&self, _: RequestHead, _: Payload, _: &Client) -> Replying {
        Reply::at_once(Problem::bad_request("this is the admin listener"))
    }
}

fn serve(state: Arc<ServerState>, client: Client, protocol: Protocol) -> BoxFuture<'static, ()> {
    let (guarded, asking) = (state.clone(), client.clone());
    let admit = move |request: &mut Request<()>| {
        let head = RequestHead::from(request.clone().into_parts().0);
        access::refuse(&guarded, &asking, &head).map_or(Ok(()), Err)
    };
    let route = move |request: Request<()>| {
        let state = state.clone();
        async move { Ok::<_, Infallible>(routes::route(&state, request.method(), request.uri()).await) }
    };
    let set =
        |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    let layers = ServiceBuilder::new()
        .layer(set(CACHE_CONTROL, "no-store"))
        .layer(set(X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(set(CONTENT_SECURITY_POLICY, PAGE_POLICY))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .layer(RequestBodyLimitLayer::new(MAX_BODY_BYTES))
        .map_request(|request: Request<Limited<Incoming>>| request.map(drop))
        .layer(TimeoutLayer::with_status_code(
            StatusCode::SERVICE_UNAVAILABLE,
            MAX_ANSWER_TIME,
        ))
        .layer(ValidateRequestHeaderLayer::custom(admit))
        .service_fn(route);
    let registration = client.registration.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        // A connection counts as idle, and may be closed to make room, only between requests.
        let busy = registration.begin_request();
        // hyper leaves out the body of an answer to HEAD only over HTTP/1.
        let omits_body = protocol == Protocol::Http2 && request.method() == Method::HEAD;
        let finish = move |Ok::<Response<_>, Infallible>(answer)| {
            drop(busy);
            Ok::<_, Infallible>(answer.map(|body| match omits_body {
                true => Either::Left(Empty::new()),
                false => Either::Right(body),
            }))
        };
        layers.clone().oneshot(request).map(finish).boxed()
    });

    let io = TokioIo::new(client.connection.clone());
    if protocol == Protocol::Http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .serve_connection(io, service);
        until_closed(client, connection, |own| own.graceful_shutdown())
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(client.stall.min(MAX_HEAD_TIME))
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(true)
            .serve_connection(io, service);
        until_closed(client, connection, |own| own.graceful_shutdown())
    }
}

/// Drives a connection. Once the listener wants it closed, an answer that is under way gets a bounded time to finish.
fn until_closed<C>(
    client: Client,
    connection: C,
    shut_down: fn(Pin<&mut C>),
) -> BoxFuture<'static, ()>
where
    C: Future<Output = hyper::Result<()>> + Send + 'static,
{
    Box::pin(async move {
        let mut connection = pin!(connection);
        tokio::select! {
            _ = &mut connection => return,
            () = client.registration.time_to_close() => shut_down(connection.as_mut()),
        }
        tokio::select! {
            _ = connection => {}
            () = client.registration.fall_idle() => {}
        }
    })
}
