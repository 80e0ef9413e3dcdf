//! Has hyper read one HTTP/1 message whose framing is not plainly ordinary.
//!
//! hyper is shown the connection from the start of the message. What it writes is discarded, and
//! what it reads beyond the message is put back.

use std::convert::Infallible;
use std::future::{Pending, pending, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http::{Method, Request, Response};
use http_body::{Body, Frame};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper::{client, server};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::Connection;
use crate::message::{MAX_FIELDS, MAX_REQUEST_HEAD, MAX_RESPONSE_HEAD};

/// Room for hyper's buffer beyond the largest head.
const SLACK: usize = 8 << 10;

/// A body as hyper reads it.
pub struct HyperReader {
    body: Incoming,
    driver: Driver,
}

/// hyper's side of the connection. The body moves only while this is polled.
struct Driver {
    role: Role,
    finished: bool,
}

enum Role {
    Server(server::conn::http1::Connection<TokioIo<ReadOnly>, TakeBody>),
    Client(client::conn::http1::Connection<TokioIo<ReadOnly>, Empty<Bytes>>),
}

impl HyperReader {
    /// For the request at the front of the connection. `None` if hyper refuses its head.
    pub async fn request(connection: &Connection) -> Option<Self> {
        let service = TakeBody::default();
        let server = server::conn::http1::Builder::new()
            .half_close(true)
            .header_read_timeout(None)
            .max_headers(MAX_FIELDS)
            .max_header_size(MAX_REQUEST_HEAD)
            .max_buf_size(MAX_REQUEST_HEAD + SLACK)
            .serve_connection(ReadOnly::new(connection, true), service.clone());
        let mut driver = Driver::new(Role::Server(server));
        let body = poll_fn(|cx| {
            driver.poll(cx);
            match service.0.lock().take() {
                None if !driver.finished => Poll::Pending,
                body => Poll::Ready(body),
            }
        });
        let body = body.await?;
        Some(Self { body, driver })
    }

    /// For the response to `method` at the front of the connection. `None` if hyper refuses its head.
    pub async fn response(connection: &Connection, method: &Method) -> Option<Self> {
        let handshake = client::conn::http1::Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_headers(MAX_FIELDS)
            .max_header_size(MAX_RESPONSE_HEAD)
            .max_buf_size(MAX_RESPONSE_HEAD + SLACK)
            .handshake(ReadOnly::new(connection, false));
        let (mut sender, client) = handshake.await.ok()?;
        let mut driver = Driver::new(Role::Client(client));
        // hyper reads a response only after a request. This one goes nowhere.
        let request = Request::builder().method(method).body(Empty::new()).ok()?;
        let mut response = pin!(sender.send_request(request));
        let response = poll_fn(|cx| {
            driver.poll(cx);
            match response.as_mut().poll(cx) {
                Poll::Pending if driver.finished => Poll::Ready(None),
                response => response.map(Result::ok),
            }
        });
        let body = response.await?.into_body();
        Some(Self { body, driver })
    }

    /// How much of the body is left, if its head said.
    pub fn remaining(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        // The first poll tells the driver that a frame is wanted.
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            return Poll::Ready(frame);
        }
        self.driver.poll(cx);
        Pin::new(&mut self.body).poll_frame(cx)
    }

    /// Puts back what hyper has read beyond the end of the message.
    pub fn finish(self, connection: &Connection) {
        let surplus = match self.driver.role {
            Role::Server(server) => server.into_parts().read_buf,
            Role::Client(client) => client.into_parts().read_buf,
        };
        let mut state = connection.lock();
        let mut unread = BytesMut::from(&surplus[..]);
        unread.extend_from_slice(&state.unread);
        state.unread = unread;
    }
}

impl Driver {
    fn new(role: Role) -> Self {
        Self {
            role,
            finished: false,
        }
    }

    /// An error reaches the body too, so only the end is noted here.
    fn poll(&mut self, cx: &mut Context<'_>) {
        self.finished = self.finished
            || match &mut self.role {
                Role::Server(server) => server.poll_without_shutdown(cx).is_ready(),
                Role::Client(client) => client.poll_without_shutdown(cx).is_ready(),
            };
    }
}

/// Keeps a request's body, and never answers.
#[derive(Clone, Default)]
struct TakeBody(Arc<Mutex<Option<Incoming>>>);

impl hyper::service::Service<Request<Incoming>> for TakeBody {
    type Response = Response<Empty<Bytes>>;
    type Error = Infallible;
    type Future = Pending<Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        *self.0.lock() = Some(request.into_body());
        pending()
    }
}

struct ReadOnly {
    connection: Connection,
    /// hyper's client takes bytes that come before its request for an error.
    readable: bool,
}

impl ReadOnly {
    fn new(connection: &Connection, readable: bool) -> TokioIo<Self> {
        TokioIo::new(Self {
            connection: connection.clone(),
            readable,
        })
    }
}

impl AsyncRead for ReadOnly {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.readable {
            return Poll::Pending;
        }
        Pin::new(&mut self.connection).poll_read(cx, buffer)
    }
}

impl AsyncWrite for ReadOnly {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !self.readable {
            self.readable = true;
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
