//! Goes on with a download that breaks off, so that the client sees one unbroken response.
//!
//! The response's body asks the inner service for the rest. `policy::resume` says whether what
//! comes back is more of the same.

use std::cmp::Ordering;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Method;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower::service_fn;

use crate::body::{BodyError, Payload, Upload};
use crate::message::Fields;
use crate::policy::reason::Reason;
use crate::policy::resume::{Mismatch, Representation};
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::telemetry::{RequestEvent, Wait};

/// So many of the last bytes are kept, to be compared if the upstream sends them again.
const TAIL: usize = 64;

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| {
        let inner = inner.clone();
        inner
            .handle(request.clone())
            .map(move |mut result: Result<Answer, Problem>| {
                if let Ok(answer) = &mut result
                    && !answer.response.body.is_complete()
                {
                    make_resumable(inner, request, answer);
                }
                result
            })
    })
}

fn make_resumable(
    inner: impl ProxyService<Arc<Request>>,
    request: Arc<Request>,
    answer: &mut Answer,
) {
    let config = request.call.config();
    let is_wanted = config
        .route_key(&request.plan, |route| route.resume)
        .unwrap_or(config.resume);
    let is_download = request.call.head.method == Method::GET
        && request.plan.terms.idempotent
        && request.upload.is_empty();
    let response = &mut answer.response;
    if is_wanted
        && is_download
        && answer.gave_up.is_none()
        && !response.head.fields.is_event_stream()
        && let Some(representation) = Representation::of(&response.head)
    {
        let mut body = std::mem::take(&mut response.body);
        limit_silence(&mut body, &request);
        let download = Download {
            inner,
            request,
            representation,
            body,
            sent: 0,
            tail: Vec::new(),
            last_break: None,
        };
        response.body = Payload::live(Resumable::Passing(Box::new(download)));
    }
}

/// `timeouts.idle` applies to every body already. This is the limit for downloads alone.
fn limit_silence(body: &mut Payload, request: &Request) {
    let config = request.call.config();
    if let Some(limit) = config.download_idle
        && config
            .route_key(&request.plan, |route| route.timeouts.idle)
            .is_none()
    {
        body.limit_silence(limit);
    }
}

enum Resumable<S> {
    Passing(Box<Download<S>>),
    Resuming(BoxFuture<'static, Result<Box<Download<S>>, BodyError>>),
    Failed(BodyError),
}

struct Download<S> {
    inner: S,
    request: Arc<Request>,
    representation: Representation,
    body: Payload,
    /// How many bytes have been passed on.
    sent: u64,
    /// The last of them.
    tail: Vec<u8>,
    last_break: Option<Break>,
}

#[derive(Clone, Copy)]
struct Break {
    /// How many bytes had been passed on.
    offset: u64,
    /// When the first break at this offset came. The deadline runs from there.
    since: Instant,
    tries: u32,
}

/// Why one try at the rest came to nothing.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("it broke off again")]
    BrokeOff,
    #[error("{0}")]
    GaveUp(String),
}

impl<S: ProxyService<Arc<Request>>> Download<S> {
    fn remaining(&self) -> Option<u64> {
        Some(self.representation.length()?.saturating_sub(self.sent))
    }

    /// The next frame. The first response is passed on just as it is, until it breaks.
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        // A later response may stop short of the range that the client asked for, or go on beyond it.
        let wanted = self.remaining().filter(|_| self.last_break.is_some());
        if wanted == Some(0) {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        Poll::Ready(match frame.map(Frame::into_data) {
            Some(Ok(mut data)) => {
                data.truncate(wanted.unwrap_or(u64::MAX).min(data.len() as u64) as usize);
                self.note_sent(&data);
                Some(Ok(Frame::data(data)))
            }
            _ if wanted.is_some() => Some(Err(BodyError::Closed)),
            Some(Err(trailers)) => Some(Ok(trailers)),
            None => None,
        })
    }

    fn note_sent(&mut self, data: &[u8]) {
        self.sent += data.len() as u64;
        self.tail
            .extend_from_slice(&data[data.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }

    /// Replaces the broken body with the rest of it, or else fails with the error that broke it.
    async fn resume(mut self: Box<Self>, error: BodyError) -> Result<Box<Self>, BodyError> {
        self.body = Payload::default();
        match self
            .representation
            .length()
            .map(|length| length.cmp(&self.sent))
        {
            // The body has outrun its head, so nothing is known of where it ends.
            Some(Ordering::Less) => return Err(error),
            // Only the mark of its end was lost.
            Some(Ordering::Equal) => return Ok(self),
            Some(Ordering::Greater) | None => {}
        }
        match self.find_rest().await {
            Ok(()) => {
                self.request
                    .call
                    .emit(RequestEvent::Resumed { offset: self.sent });
                Ok(self)
            }
            Err(setback) => {
                self.request.call.emit(RequestEvent::ResumeFailed {
                    why: &setback.to_string(),
                });
                Err(error)
            }
        }
    }

    async fn find_rest(&mut self) -> Result<(), Setback> {
        let mut asks_for_range = true;
        loop {
            let since = self.pause().await?;
            match self.ask(since, asks_for_range).await {
                Err(Setback::BrokeOff) => {}
                // A server may refuse a range, or sign it, and still send the same whole again.
                Err(Setback::Mismatch(mismatch))
                    if asks_for_range && mismatch != Mismatch::Changed =>
                {
                    asks_for_range = false
                }
                result => return result,
            }
        }
    }

    /// Backs off if no bytes have come since the last try. Returns when this break's deadline began.
    async fn pause(&mut self) -> Result<Instant, Setback> {
        let Some(last) = self
            .last_break
            .as_mut()
            .filter(|last| last.offset == self.sent)
        else {
            let first = Break {
                offset: self.sent,
                since: Instant::now(),
                tries: 1,
            };
            return Ok(self.last_break.insert(first).since);
        };
        let terms = &self.request.plan.terms;
        let delay = terms.backoff.delay(last.tries, fastrand::f64());
        if last.since.elapsed() + delay >= terms.deadline
            || terms.max_attempts.is_some_and(|most| last.tries >= most)
        {
            return Err(Setback::GaveUp(
                "the upstream keeps breaking off at the same byte".into(),
            ));
        }
        last.tries += 1;
        let stopped =
            |reason: Reason| Setback::GaveUp(format!("its wait was ended ({})", reason.as_str()));
        let waiting = Waiting::begin(&self.request.call, Wait::Backoff).map_err(stopped)?;
        let paused = waiting
            .until(last.since + terms.deadline, pin!(sleep(delay)))
            .await;
        paused.map_err(stopped)?;
        Ok(last.since)
    }

    async fn ask(&mut self, since: Instant, asks_for_range: bool) -> Result<(), Setback> {
        let overlap = if self.representation.is_encoded_on_the_fly() {
            self.tail.len() as u64
        } else {
            0
        };
        let request = Request {
            call: self.request.call.clone(),
            plan: self.request.plan.clone(),
            upload: Upload::default(),
            started: since,
            overrides: if asks_for_range {
                self.representation.range_request(self.sent - overlap)
            } else {
                Fields::default()
            },
        };
        let answer = self
            .inner
            .handle(Arc::new(request))
            .await
            .map_err(|problem| Setback::GaveUp(problem.message))?;
        // Such an answer is no refusal of the range. Asking for the whole would ignore the server's delay.
        if let Some(reason) = answer.gave_up {
            let status = answer.response.head.status.as_u16();
            let why = format!(
                "the request for the rest got {status} ({})",
                reason.as_str()
            );
            return Err(Setback::GaveUp(why));
        }
        let mut response = answer.response;
        limit_silence(&mut response.body, &self.request);
        // What a response tells of the length is believed only once its bytes have passed the check.
        let mut representation = self.representation.clone();
        let repeated = representation.continue_with(&response.head, self.sent)?;
        if repeated < overlap {
            return Err(Mismatch::Range.into());
        }
        skip(&mut response.body, repeated, &self.tail).await?;
        self.representation = representation;
        self.body = response.body;
        Ok(())
    }
}

/// Takes off the front of `body` the `count` bytes that the client has already. They must end as `tail` does.
async fn skip(body: &mut Payload, mut count: u64, tail: &[u8]) -> Result<(), Setback> {
    while count > 0 {
        let Some(Ok(Ok(mut data))) = body.frame().await.map(|frame| frame.map(Frame::into_data))
        else {
            return Err(Setback::BrokeOff);
        };
        let mut repeated = data.split_to(count.min(data.len() as u64) as usize);
        let before_tail = count
            .saturating_sub(tail.len() as u64)
            .min(repeated.len() as u64);
        repeated.advance(before_tail as usize);
        count -= before_tail;
        if !repeated.is_empty() && !tail[tail.len() - count as usize..].starts_with(&repeated) {
            return Err(Mismatch::Changed.into());
        }
        count -= repeated.len() as u64;
        body.put_back(data);
    }
    Ok(())
}

impl<S: ProxyService<Arc<Request>>> Body for Resumable<S> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        loop {
            match this {
                Self::Passing(download) => {
                    let frame = ready!(download.poll_frame(cx));
                    let Some(Err(error)) = frame else {
                        return Poll::Ready(frame);
                    };
                    if let Self::Passing(download) = std::mem::replace(this, Self::Failed(error)) {
                        *this = Self::Resuming(download.resume(error).boxed());
                    }
                }
                Self::Resuming(resuming) => {
                    *this = ready!(resuming.poll_unpin(cx)).map_or_else(Self::Failed, Self::Passing)
                }
                Self::Failed(error) => return Poll::Ready(Some(Err(*error))),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let Self::Passing(download) = self else {
            return false;
        };
        download.remaining() == Some(0)
            && (download.last_break.is_some() || download.body.is_end_stream())
    }
}
