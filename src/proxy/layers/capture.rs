//! Copies the start of an error's body as it passes, and tells the subscribers of the exchange.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tower::service_fn;

use crate::body::{BodyError, Payload};
use crate::learn::MAX_BODY;
use crate::policy::grpc;
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::{Call, Request};
use crate::proxy::service::ProxyService;
use crate::redact::Sealed;
use crate::telemetry::{Exchange, RequestEvent, Role, log};

/// How long an error's words are awaited once its client has left, as `curl --fail` does at the head.
const MAX_READ_AFTER_CLIENT: Duration = Duration::from_millis(250);

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| {
        let answering = inner.handle(request.clone());
        let sent = Sent {
            request,
            was_answered: false,
        };
        answering.map(move |result| sent.finish(result))
    })
}

/// Notes the digest of a request's body, however the request ends, if `run` has to tell it from another like it.
struct Sent {
    request: Arc<Request>,
    was_answered: bool,
}

impl Sent {
    fn finish(mut self, mut result: Result<Answer, Problem>) -> Result<Answer, Problem> {
        if let Ok(answer) = &mut result {
            let request = &self.request;
            let is_recorded = request.call.target.events.wants_every_exchange();
            let is_error = is_error(answer);
            if is_error && (is_recorded || log::errors()) {
                copy_error(request, answer);
            } else if is_recorded {
                publish(&request.call, exchange(request, answer, Role::Success));
            }
            self.was_answered = !is_error && answer.gave_up.is_none();
        }
        result
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        let Request { call, upload, .. } = &*self.request;
        let shared = &call.target.shared;
        if shared.mirrors
            && !upload.is_empty()
            && (!self.was_answered || shared.totals.awaits((&call.head).into()))
        {
            call.tally.lock().counts.body = upload.spool().map_or(0, |body| body.digest());
        }
    }
}

/// Some services report an error with a 200, which only a rule can tell.
#[inline]
fn is_error(answer: &Answer) -> bool {
    let head = &answer.response.head;
    head.status.as_u16() >= 400
        || answer.gave_up.is_some() && answer.rule.is_some()
        || grpc::status(&head.fields).is_some_and(|status| status != 0)
}

#[cold]
fn copy_error(request: &Request, answer: &mut Answer) {
    let mut exchange = exchange(request, answer, Role::Error);
    let body = &mut answer.response.body;
    (exchange.body, exchange.is_whole) = body.copy_start(MAX_BODY);
    if exchange.is_whole || exchange.body.len() == MAX_BODY {
        return publish(&request.call, exchange);
    }
    exchange.body.clear();
    *body = Payload::live(Copying {
        body: std::mem::take(body),
        call: request.call.clone(),
        exchange: Some(exchange),
        has_client: true,
    });
}

/// For a response that is about to be retried, and has been read as far as it will be.
pub fn copy_retried(request: &Request, answer: &Answer) {
    if log::errors() {
        let mut exchange = exchange(request, answer, Role::Retried);
        (exchange.body, exchange.is_whole) = answer.response.body.copy_start(MAX_BODY);
        publish(&request.call, exchange);
    }
}

fn exchange(request: &Request, answer: &Answer, role: Role) -> Box<Exchange> {
    let took = request.started.elapsed();
    let sent = request.upload.start().map(|spool| spool.without_claims());
    let guessed = request.call.guess.as_ref().map(|guess| &guess.config);
    let is_missing = role == Role::Error && answer.response.head.status == 404;
    Box::new(Exchange {
        role,
        config: guessed.unwrap_or(&request.call.target.config).clone(),
        url: answer.endpoint.url.clone(),
        started: SystemTime::now() - took,
        took,
        request: Sealed::new(request.call.head.clone()),
        idempotent: request.plan.terms.idempotent,
        sent: sent.unwrap_or_default(),
        is_sent_whole: request.upload.is_whole(),
        response: answer.response.head.clone(),
        body: Vec::new(),
        is_whole: false,
        rule: answer.rule.clone(),
        quote: Arc::default(),
        created: (is_missing && request.call.target.shared.mirrors).then(Arc::default),
    })
}

fn publish(call: &Call, exchange: Box<Exchange>) {
    call.emit(RequestEvent::Copied(&exchange.into()));
}

/// A body that is copied until it ends, breaks, or has given enough.
struct Copying {
    body: Payload,
    call: Arc<Call>,
    exchange: Option<Box<Exchange>>,
    has_client: bool,
}

impl Copying {
    fn finish(&mut self, is_whole: bool) {
        if let Some(mut exchange) = self.exchange.take() {
            exchange.is_whole = is_whole;
            publish(&self.call, exchange);
        }
    }

    fn copy(&mut self, data: &[u8]) {
        let Some(exchange) = &mut self.exchange else {
            return;
        };
        let room = MAX_BODY - exchange.body.len();
        exchange.body.extend(&data[..data.len().min(room)]);
        // Before the last bytes leave, so that a client which has them all finds its error listed.
        if data.len() > room || self.body.is_end_stream() {
            self.finish(data.len() <= room);
        }
    }
}

impl Body for Copying {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match frame
            .as_ref()
            .map(|frame| frame.as_ref().map(Frame::data_ref))
        {
            Some(Ok(Some(data))) => self.copy(data),
            Some(Ok(None)) | None => self.finish(true),
            Some(Err(_)) => self.finish(false),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        if self.has_client
            && self.exchange.is_some()
            && let Ok(runtime) = Handle::try_current()
        {
            let mut rest = Self {
                body: std::mem::take(&mut self.body),
                call: self.call.clone(),
                exchange: self.exchange.take(),
                has_client: false,
            };
            let read =
                async move { while rest.exchange.is_some() && rest.frame().await.is_some() {} };
            let shared = &self.call.target.shared;
            shared.detached.spawn_on(
                async { timeout(MAX_READ_AFTER_CLIENT, read).await },
                &runtime,
            );
        }
        self.finish(false);
    }
}
