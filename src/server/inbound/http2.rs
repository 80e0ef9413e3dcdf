//! A client's HTTP/2 connection, which hyper serves.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use h2::Reason;
use http::{Method, Request};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};

use super::breakdown;
use super::client::Client;
use super::handler::{Handler, Reply, Takeover};
use super::registry::Busy;
use super::stalled_frames::StallLimit;
use super::vet::{vet, vet_for_mirror};
use crate::body::{BodyError, Payload};
use crate::message::{Fields, MAX_REQUEST_HEAD, RequestHead};
use crate::upstream::Response;
use crate::wire::Connection;

const MAX_STREAMS: u32 = 1024;
/// What a client may send ahead on a stream that is held, and what is queued for one that it does not read.
const STREAM_WINDOW: u32 = 64 << 10;
/// Under `run` the only client is the user's own tool, whose uploads are not to be slowed.
const MIRRORED_STREAM_WINDOW: u32 = 1 << 20;
/// hyper reads one piece ahead of the window. With whole chunks, a client that stops reading would hold two.
const MAX_PIECE: usize = 16 << 10;
/// A peer that ignores even a GOAWAY is found out by a PING.
const PING_EVERY: Duration = Duration::from_secs(900);

pub async fn serve(client: &Client, handler: &Arc<dyn Handler>) {
    let service = service_fn(|request| answer(client, &**handler, request));
    let stream = TokioIo::new(StallLimit::new(client.connection.clone(), client.stall));
    let window = if client.mirrors {
        MIRRORED_STREAM_WINDOW
    } else {
        STREAM_WINDOW
    };
    let mut connection = pin!(
        Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .keep_alive_interval((!client.mirrors).then_some(PING_EVERY))
            .max_concurrent_streams(MAX_STREAMS)
            // gRPC clients cancel calls by the dozen. A stream that is reset before it is read costs no work.
            .max_pending_accept_reset_streams(4 * MAX_STREAMS as usize)
            .max_header_list_size(MAX_REQUEST_HEAD as u32)
            .max_send_buf_size(STREAM_WINDOW as usize)
            .initial_stream_window_size(window)
            // A held stream is not read, so the streams together must never fill the connection's window.
            .initial_connection_window_size(MAX_STREAMS * window)
            .serve_connection(stream, service)
    );
    let result = tokio::select! {
        biased;
        result = connection.as_mut() => result,
        () = poll_fn(|cx| client.registration.poll_closing(cx)) => {
            connection.as_mut().graceful_shutdown();
            // hyper waits for the client to answer a PING, which one that reads only during a call never does.
            tokio::select! {
                result = connection => result,
                () = client.registration.fall_idle() => Ok(()),
            }
        }
    };
    if result.is_ok() {
        client.linger().await;
    }
}

fn answer(
    client: &Client,
    handler: &dyn Handler,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<http::Response<Outgoing>, h2::Error>> + use<> {
    let busy = client.registration.begin_request();
    let upgrade = (request.method() == Method::CONNECT)
        .then(|| Box::new((hyper::upgrade::on(&mut request), client.clone())));
    let (parts, body) = request.into_parts();
    let mut head = RequestHead::from(parts);
    let method = head.method.clone();
    let refusal = if client.mirrors {
        vet_for_mirror(&head)
    } else {
        vet(&mut head)
    };
    let replying = match refusal {
        Some(response) => Reply::at_once(response),
        None => handler.handle(head, Payload::live(body.map_err(BodyError::from)), client),
    };
    let mirrored = client.mirrors.then(|| Box::new(client.clone()));
    async move {
        let Reply {
            mut response,
            takeover,
        } = replying.await;
        match (&mirrored, &response.in_place_of) {
            (Some(client), Some(how)) => return Err(breakdown::reset_stream(client, how).into()),
            (Some(_), None) => {}
            (None, _) => add_date(&mut response.head.fields),
        }
        let (Some(takeover), Some(upgrade)) = (takeover, upgrade) else {
            return Ok(to_http2(*response, &method, Some(busy)));
        };
        let (upgrade, outer) = *upgrade;
        let tasks = outer.registration.registry.tasks.clone();
        tasks.spawn(take_over(upgrade, outer, takeover, busy));
        Ok(to_http2(*response, &method, None))
    }
}

/// The stream of a CONNECT becomes a connection of its own.
async fn take_over(upgrade: OnUpgrade, outer: Client, takeover: Takeover, _busy: Busy) {
    if let Ok(stream) = upgrade.await {
        let connection = Connection::layered(TokioIo::new(stream));
        let registration = outer.registration.registry.register();
        takeover(Client {
            connection,
            registration,
            owns_socket: false,
            peer: Arc::default(),
            ..outer
        })
        .await;
    }
}

/// A gRPC head gets none. It may be the call's trailers, where a date would show as metadata.
fn add_date(fields: &mut Fields) {
    if !fields.contains("date") && !fields.is_grpc() {
        fields.append("date", httpdate::fmt_http_date(SystemTime::now()));
    }
}

fn to_http2(
    Response {
        mut head, mut body, ..
    }: Response,
    method: &Method,
    busy: Option<Busy>,
) -> http::Response<Outgoing> {
    if !head.allows_body(method) {
        body = Payload::default();
    }
    for name in ["connection", "transfer-encoding", "upgrade"] {
        head.fields.remove(name);
    }
    let mut response = http::Response::new(Outgoing {
        body,
        is_grpc: head.fields.is_grpc(),
        busy: busy.map(Arc::new),
    });
    *response.status_mut() = head.status;
    *response.headers_mut() = head.fields.to_map();
    response
}

/// A response's body. Its connection is not idle until its last chunk has been written.
struct Outgoing {
    body: Payload,
    is_grpc: bool,
    busy: Option<Arc<Busy>>,
}

impl Outgoing {
    /// The code with which the client's stream is reset when the body breaks off.
    fn reset_for(&self, error: BodyError) -> Reason {
        match error {
            // These would tell the client that all went well, or that nothing ran.
            BodyError::Reset(Reason::NO_ERROR | Reason::REFUSED_STREAM) => Reason::INTERNAL_ERROR,
            // A gRPC client derives the call's status from the code.
            BodyError::Reset(reason) if self.is_grpc => reason,
            _ => Reason::INTERNAL_ERROR,
        }
    }
}

struct Chunk {
    bytes: Bytes,
    _busy: Option<Arc<Busy>>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

impl Body for Outgoing {
    type Data = Chunk;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, h2::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        let frame = frame.map_err(|error| self.reset_for(error).into());
        frame.map_ok(|frame| {
            frame.map_data(|mut bytes| {
                if bytes.len() > MAX_PIECE {
                    self.body.put_back(bytes.split_off(MAX_PIECE));
                }
                Chunk {
                    bytes,
                    _busy: self.busy.clone(),
                }
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    /// Unknown, so that hyper adds no length that the upstream did not give.
    fn size_hint(&self) -> SizeHint {
        SizeHint::default()
    }
}
