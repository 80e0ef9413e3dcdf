//! What hyper alone makes of the first message in some bytes. It shares no code with abide's reader.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::TokioIo;

use super::Message;
use super::stream::{Pieces, block_on};
use crate::message::MAX_FIELDS;

pub fn request(bytes: &[u8]) -> Option<Message> {
    let arrived = RefCell::new(None);
    let service = service_fn(|request| {
        arrived.replace(Some(request));
        pending::<Result<Response<Empty<Bytes>>, Infallible>>()
    });
    let mut connection = server::conn::http1::Builder::new()
        .half_close(true)
        .header_read_timeout(None)
        .max_headers(MAX_FIELDS)
        .serve_connection(TokioIo::new(Pieces::new(bytes, 0)), service);
    let mut driver = Driver::new(|cx| connection.poll_without_shutdown(cx).is_ready());
    let request = driver.run(poll_fn(|_| {
        arrived.take().map_or(Poll::Pending, Poll::Ready)
    }))?;
    let (head, body) = request.into_parts();
    let mut message = driver.read(
        format!("{} {} {:?}", head.method, head.uri, head.version),
        head.headers,
        body,
    )?;
    let parts = connection.into_parts();
    message.rest = parts.read_buf.len() + parts.io.inner().bytes.len();
    Some(message)
}

pub fn response(bytes: &[u8], method: Method) -> Option<Message> {
    let mut stream = Pieces::new(bytes, 0);
    stream.awaits_write = true;
    let handshake = client::conn::http1::Builder::new()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .max_headers(MAX_FIELDS)
        .handshake(TokioIo::new(stream));
    let (mut sender, mut connection) = block_on(handshake).ok()?;
    let mut driver = Driver::new(|cx| connection.poll_without_shutdown(cx).is_ready());
    let request = Request::builder()
        .method(method)
        .body(Empty::<Bytes>::new())
        .ok()?;
    let (head, body) = driver.run(sender.send_request(request))?.ok()?.into_parts();
    let mut message = driver.read(
        format!("{} {:?}", head.status.as_str(), head.version),
        head.headers,
        body,
    )?;
    let parts = connection.into_parts();
    message.rest = parts.read_buf.len() + parts.io.inner().bytes.len();
    Some(message)
}

/// Polls hyper's connection, which moves the bytes, beside whatever is being waited for.
struct Driver<P> {
    /// Returns whether the connection has ended.
    poll: P,
    has_ended: bool,
}

impl<P: FnMut(&mut Context<'_>) -> bool> Driver<P> {
    fn new(poll: P) -> Self {
        Self {
            poll,
            has_ended: false,
        }
    }

    /// `None` if the connection ends first.
    fn run<F: Future>(&mut self, future: F) -> Option<F::Output> {
        let mut future = pin!(future);
        block_on(poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Pending if self.has_ended => Poll::Ready(None),
            Poll::Pending => {
                self.has_ended = (self.poll)(cx);
                Poll::Pending
            }
            Poll::Ready(output) => Poll::Ready(Some(output)),
        }))
    }

    fn read(&mut self, start_line: String, fields: HeaderMap, body: Incoming) -> Option<Message> {
        let collected = self.run(body.collect())?.ok()?;
        let trailers = collected.trailers().cloned().unwrap_or_default();
        Some(Message {
            start_line,
            fields,
            body: collected.to_bytes().into(),
            trailers,
            rest: 0,
        })
    }
}
