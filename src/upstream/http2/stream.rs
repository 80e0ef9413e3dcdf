//! One request and its response on an HTTP/2 connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use http::uri::Authority;
use http::{Request, StatusCode, Uri, Version};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use super::connection::Http2;
use crate::body::{BodyError, Claim, Payload, Replay, Upload};
use crate::config::{BaseUrl, Timeouts};
use crate::message::{RequestHead, ResponseHead};
use crate::upstream::failure::{Failure, FailureKind};
use crate::upstream::response::{Breakdown, Response};
use crate::upstream::upload_task::{self, UploadTask};
use crate::wire::WriteError;

pub enum Http2Error {
    Failed(Failure),
    /// The server turned the request away unread, to have it over HTTP/1.1.
    WantsHttp1,
}

/// One of the streams that a connection allows, taken until it is dropped.
pub struct Stream {
    connection: Arc<Http2>,
    is_waiting: bool,
    /// The memory for its window, on a wide connection.
    _window: Option<Claim>,
}

impl Stream {
    pub fn reserve(connection: Arc<Http2>, window: Option<Claim>) -> Self {
        let mut state = connection.activity.state.lock();
        state.streams += 1;
        state.waiting += 1;
        state.unanswered_since.get_or_insert_with(Instant::now);
        drop(state);
        Self {
            connection,
            is_waiting: true,
            _window: window,
        }
    }

    /// Sends the request, and waits for the head of its response.
    pub async fn send(
        mut self,
        head: Box<RequestHead>,
        url: &BaseUrl,
        upload: &Upload,
        timeouts: &Timeouts,
        idempotent: bool,
    ) -> Result<Box<Response>, Http2Error> {
        let method = head.method.clone();
        let (mut arriving, mut task) = self.begin(*head, url, upload)?;
        // Silence may also be a busy server, or a PING stuck behind a large upload. So a request leaves only
        // a connection that was old when it came, and only if sending it again is cheap and safe.
        let is_reused = self.connection.activity.state.lock().has_answered;
        let leaves_if_silent = is_reused && idempotent && upload.last_moved().is_none();
        let mut timer = pin!(sleep(timeouts.response));
        let result = tokio::select! {
            biased;
            response = &mut arriving => response.map_err(|error| classify(&error)),
            failure = poll_fn(|cx| task.poll_failure(cx, timer.as_mut(), upload, timeouts.response)) => {
                Err(Http2Error::Failed(failure))
            }
            () = self.connection.activity.silent.cancelled(), if leaves_if_silent => {
                let text = "the HTTP/2 connection went silent, and did not answer a PING";
                Err(Http2Error::Failed(Failure::new(FailureKind::Closed, text)))
            }
        };
        let (head, body) = match result {
            Ok(response) => response.into_parts(),
            Err(error) => return Err(self.retire(error, upload)),
        };
        let head = ResponseHead::from(head);
        self.note_response(head.status);
        let has_body = head.allows_body(&method);
        let mut body = ResponseBody {
            remaining: head.fields.content_length().filter(|_| has_body),
            body,
            task,
            patience: upload_task::patience(head.status, timeouts),
            stream: Some(self),
        };
        if body.body.is_end_stream() {
            body.end();
        }
        Ok(Response::new(head, Payload::live(body)))
    }

    fn begin(
        &self,
        head: RequestHead,
        url: &BaseUrl,
        upload: &Upload,
    ) -> Result<(ResponseFuture, UploadTask), Http2Error> {
        let body = upload.replay();
        let request = to_http2(head, url, &body);
        let has_body = !body.is_end_stream();
        // An error here means that no frame was queued.
        let Ok((arriving, sink)) = self
            .connection
            .sender
            .clone()
            .send_request(request, !has_body)
        else {
            return Err(self.retire(Http2Error::Failed(Failure::stale()), upload));
        };
        if !has_body {
            return Ok((arriving, UploadTask::Sent));
        }
        Ok((
            arriving,
            UploadTask::start(send_body(ResetOnDrop(Some(sink)), body)),
        ))
    }

    /// A connection that has failed a request gets no more, unless the fault was the client's.
    fn retire(&self, error: Http2Error, upload: &Upload) -> Http2Error {
        self.connection.activity.state.lock().retired |= upload.failure().is_none();
        error
    }

    fn note_response(&mut self, status: StatusCode) {
        self.is_waiting = false;
        let mut state = self.connection.activity.state.lock();
        state.waiting -= 1;
        state.unanswered_since = None;
        state.pings = 0;
        state.has_answered = true;
        state.retired |= status == StatusCode::MISDIRECTED_REQUEST;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut state = self.connection.activity.state.lock();
        state.streams -= 1;
        state.waiting -= usize::from(self.is_waiting);
        state.last_used = Instant::now();
    }
}

fn to_http2(mut head: RequestHead, url: &BaseUrl, body: &Replay) -> Request<()> {
    let host = head
        .fields
        .get("host")
        .and_then(|host| Authority::try_from(host).ok());
    head.fields.remove("host");
    head.fields.remove("transfer-encoding");
    if let Some(length @ 1..) = body.size_hint().exact()
        && !head.fields.contains("content-length")
    {
        head.fields.append("content-length", length.to_string());
    }
    let mut uri = head.uri.into_parts();
    uri.scheme = Some(url.scheme.clone());
    uri.authority = Some(host.unwrap_or_else(|| url.authority.clone()));
    let mut request = Request::new(());
    *request.method_mut() = head.method;
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    *request.version_mut() = Version::HTTP_2;
    *request.headers_mut() = head.fields.to_map();
    request
}

/// Only `REFUSED_STREAM` and a stream beyond a clean GOAWAY prove that nothing ran.
fn classify(error: &h2::Error) -> Http2Error {
    let from_peer = error.reason().filter(|_| error.is_remote());
    Http2Error::Failed(match from_peer {
        Some(Reason::HTTP_1_1_REQUIRED) => return Http2Error::WantsHttp1,
        Some(Reason::REFUSED_STREAM) if error.is_reset() => {
            Failure::new(FailureKind::Refused, "the upstream refused the stream")
        }
        Some(Reason::NO_ERROR) if error.is_go_away() => Failure::stale(),
        _ if error.is_library() && error.is_go_away() => {
            Failure::malformed("it is not valid HTTP/2")
        }
        Some(reason) if error.is_reset() => {
            Failure::closed().shown_as(Breakdown::StreamReset(reason))
        }
        _ => Failure::closed(),
    })
}

/// Left to itself, h2 would keep the stream until the upstream had read what is queued on it.
struct ResetOnDrop(Option<SendStream<Bytes>>);

impl Drop for ResetOnDrop {
    fn drop(&mut self) {
        if let Some(sink) = &mut self.0 {
            sink.send_reset(Reason::CANCEL);
        }
    }
}

async fn send_body(mut guard: ResetOnDrop, mut body: Replay) -> Result<(), WriteError> {
    let Some(sink) = &mut guard.0 else {
        return Ok(());
    };
    let mut trailers = None;
    let mut has_ended = false;
    while !has_ended && let Some(frame) = body.frame().await {
        match frame.map_err(|_| WriteError::Body)?.into_data() {
            Ok(data) => {
                has_ended = body.is_end_stream();
                send_data(sink, data, has_ended)
                    .await
                    .ok_or(WriteError::Peer)?;
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    }
    let ended = match trailers {
        _ if has_ended => Ok(()),
        Some(trailers) => sink.send_trailers(trailers),
        None => sink.send_data(Bytes::new(), true),
    };
    guard.0 = None;
    ended.map_err(|_| WriteError::Peer)
}

/// Queues no more than the upstream's window has room for. `None` if the stream has been reset.
async fn send_data(sink: &mut SendStream<Bytes>, mut data: Bytes, is_last: bool) -> Option<()> {
    while !data.is_empty() {
        sink.reserve_capacity(data.len());
        while sink.capacity() == 0 {
            poll_fn(|cx| sink.poll_capacity(cx)).await?.ok()?;
        }
        let piece = data.split_to(sink.capacity().min(data.len()));
        sink.send_data(piece, is_last && data.is_empty()).ok()?;
    }
    Some(())
}

struct ResponseBody {
    body: RecvStream,
    remaining: Option<u64>,
    task: UploadTask,
    patience: Duration,
    /// Absent once the response has ended.
    stream: Option<Stream>,
}

impl ResponseBody {
    /// An upload that the response has overtaken keeps the stream for a while.
    fn end(&mut self) {
        let stream = self.stream.take();
        let task = std::mem::replace(&mut self.task, UploadTask::Sent);
        if let UploadTask::Running(_) = task {
            let patience = self.patience;
            tokio::spawn(async move {
                task.finish(patience).await;
                drop(stream);
            });
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        if let Some(data) = ready!(self.body.poll_data(cx)?) {
            _ = self.body.flow_control().release_capacity(data.len());
            self.remaining = self
                .remaining
                .map(|left| left.saturating_sub(data.len() as u64));
            if self.body.is_end_stream() {
                self.end();
            }
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let trailers = ready!(self.body.poll_trailers(cx))?;
        self.end();
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
