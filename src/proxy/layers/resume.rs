//! Goes on with a download that breaks off, so that the client sees one unbroken response.
//!
//! The response's body asks the inner service for the rest. `policy::resume` says whether what
//! comes back is more of the same.
//!
//! A download is `Passing` while it has a body to read, `Resuming` while it looks for another, and `Failed`
//! for good once none can be found. No byte of a later body is passed on until its head has been accepted
//! and the bytes that it repeats have been found the same. A body that is only silent is kept meanwhile,
//! and whichever of the two has a new byte first goes on.

use std::cmp::Ordering;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Method;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tower::service_fn;

use crate::body::{BodyError, Payload, Upload};
use crate::config::FOREVER;
use crate::message::Fields;
use crate::policy::reason::Reason;
use crate::policy::resume::{Checksum, Mismatch, Representation, Trail};
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::telemetry::{RequestEvent, Wait};

/// An upstream that has so often failed to send as much as the overlap is asked for a short one.
const MAX_BREAKS_IN_OVERLAP: u32 = 2;

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| {
        let inner = inner.clone();
        inner
            .handle(request.clone())
            .map(move |mut result: Result<Answer, Problem>| {
                if let Ok(answer) = &mut result
                    && !answer.response.body.is_complete()
                {
                    let max_silence = max_silence(&request);
                    make_resumable(inner, request, answer, max_silence);
                }
                result
            })
    })
}

/// Where the user has set `timeouts.idle`, a silent body breaks by itself.
fn max_silence(request: &Request) -> Option<Duration> {
    let config = request.call.config();
    let user_limit = config.route_key(&request.plan, |route| route.timeouts.idle);
    config.download_idle.filter(|_| user_limit.is_none())
}

pub(super) fn make_resumable(
    inner: impl ProxyService<Arc<Request>>,
    request: Arc<Request>,
    answer: &mut Answer,
    max_silence: Option<Duration>,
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
        let download = Download {
            max_silence,
            silence: None,
            inner,
            request,
            representation,
            body: std::mem::take(&mut response.body),
            trail: Trail::default(),
            is_spliced: false,
            last_break: None,
            breaks_in_overlap: 0,
        };
        response.body = Payload::live(Resumable::Passing(Box::new(download)));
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
    /// What has been passed on.
    trail: Trail,
    /// Whether `body` is a later response than the one whose head the client has.
    is_spliced: bool,
    last_break: Option<Break>,
    breaks_in_overlap: u32,
    /// After this long without a byte, the rest is asked for.
    max_silence: Option<Duration>,
    /// Runs from when `body` was first found to have nothing.
    silence: Option<Pin<Box<Sleep>>>,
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
    #[error("the rest is silent too")]
    Silent,
    #[error("{0}")]
    GaveUp(String),
}

impl<S: ProxyService<Arc<Request>>> Download<S> {
    fn sent(&self) -> u64 {
        self.trail.sent.length
    }

    fn remaining(&self) -> Option<u64> {
        Some(self.representation.length()?.saturating_sub(self.sent()))
    }

    /// The next frame. The first response is passed on just as it is, until it breaks.
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        // A later response may stop short of the range that the client asked for, or go on beyond it.
        let wanted = self.remaining().filter(|_| self.is_spliced);
        if wanted == Some(0) {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        self.silence = None;
        Poll::Ready(match frame.map(Frame::into_data) {
            Some(Ok(mut data)) => {
                data.truncate(wanted.unwrap_or(u64::MAX).min(data.len() as u64) as usize);
                self.trail.add(&data);
                Some(Ok(Frame::data(data)))
            }
            _ if wanted.is_some() => Some(Err(BodyError::Closed)),
            Some(Err(trailers)) => Some(Ok(trailers)),
            None => None,
        })
    }

    /// Whether `frame` would complete a spliced body that the server's own checksum shows to be wrong.
    fn ends_wrongly(&self, frame: Option<&Frame<Bytes>>) -> bool {
        self.is_spliced
            && (self.remaining() == Some(0) || frame.is_none_or(Frame::is_trailers))
            && self.representation.contradicts(self.trail.sent)
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(limit) = self.max_silence else {
            return Poll::Pending;
        };
        let timer = self.silence.get_or_insert_with(|| Box::pin(sleep(limit)));
        timer.as_mut().poll(cx)
    }

    /// Replaces the broken body with the rest of it, or else fails with the error that broke it.
    async fn resume(mut self: Box<Self>, error: BodyError) -> Result<Box<Self>, BodyError> {
        (self.body, self.silence) = (Payload::default(), None);
        let length = self.representation.length();
        match length.map(|length| length.cmp(&self.sent())) {
            // The body has outrun its head, so nothing is known of where it ends.
            Some(Ordering::Less) => return Err(error),
            // Only the mark of its end was lost.
            Some(Ordering::Equal) => return Ok(self),
            Some(Ordering::Greater) | None => {}
        }
        if !self.request.call.may_intervene("resume") {
            return Err(error);
        }
        if let Err(setback) = self.find_rest().await {
            self.report(&setback);
            return Err(error);
        }
        Ok(self)
    }

    /// Asks for the rest of a silent body. It may only be slow, so this never fails the download.
    async fn race_silent_body(mut self: Box<Self>) -> Result<Box<Self>, BodyError> {
        let mut silent = std::mem::take(&mut self.body);
        self.silence = None;
        let may_ask = self.remaining() != Some(0) && self.request.call.may_intervene("resume");
        tokio::select! {
            biased;
            () = silent.wait_for_start(Instant::now() + FOREVER) => {}
            Ok(()) = self.find_rest(), if may_ask => return Ok(self),
        }
        (self.body, self.last_break) = (silent, None);
        Ok(self)
    }

    fn report(&self, setback: &Setback) {
        let why = &setback.to_string();
        self.request.call.emit(RequestEvent::ResumeFailed { why });
    }

    async fn find_rest(&mut self) -> Result<(), Setback> {
        let mut asks_for_range = true;
        loop {
            let since = self.pause().await?;
            match self.ask(since, asks_for_range).await {
                Err(Setback::Silent) => {}
                Err(Setback::Mismatch(Mismatch::Short)) => self.breaks_in_overlap += 1,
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
        let offset = self.sent();
        let Some(last) = self
            .last_break
            .as_mut()
            .filter(|last| last.offset == offset)
        else {
            let first = Break {
                offset,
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
        let overlap = if self.breaks_in_overlap < MAX_BREAKS_IN_OVERLAP {
            self.trail.overlap
        } else {
            self.trail.short_overlap
        };
        let request = Request {
            call: self.request.call.clone(),
            plan: self.request.plan.clone(),
            upload: Upload::default(),
            started: since,
            overrides: if asks_for_range {
                self.representation.range_request(overlap.length)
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
        let (head, mut body) = (answer.response.head, answer.response.body);
        // What a response tells of the length is believed only once its bytes have passed the check.
        let mut representation = self.representation.clone();
        let offset = self.sent();
        let repeated = representation.continue_with(&head, offset)?;
        if repeated < offset - overlap.length {
            return Err(Mismatch::Range.into());
        }
        let limit = self.max_silence.unwrap_or(FOREVER);
        let mut checksum = self.trail.earliest_within(repeated);
        let comparable = offset - checksum.length;
        skip(
            &mut body,
            repeated - comparable,
            &mut Checksum::default(),
            limit,
        )
        .await?;
        skip(&mut body, comparable, &mut checksum, limit).await?;
        if checksum != self.trail.sent {
            return Err(Mismatch::Changed.into());
        }
        body.wait_for_start(Instant::now() + limit).await;
        let has_ended =
            body.is_complete() && representation.length().is_none_or(|all| all == offset);
        if body.in_hand() == 0 && !has_ended {
            return Err(if body.is_live() {
                Setback::Silent
            } else {
                Mismatch::Short.into()
            });
        }
        (self.representation, self.body, self.is_spliced) = (representation, body, true);
        self.request.call.emit(RequestEvent::Resumed { offset });
        Ok(())
    }
}

/// Takes `count` bytes off the front of `body`, and adds them to `checksum`.
async fn skip(
    body: &mut Payload,
    mut count: u64,
    checksum: &mut Checksum,
    max_silence: Duration,
) -> Result<(), Mismatch> {
    while count > 0 {
        let frame = timeout(max_silence, body.frame()).await.ok().flatten();
        let data = frame.and_then(|frame| frame.ok()?.into_data().ok());
        let mut data = data.ok_or(Mismatch::Short)?;
        let repeated = data.split_to(count.min(data.len() as u64) as usize);
        checksum.add(&repeated);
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
                    let error = match download.poll_frame(cx) {
                        Poll::Ready(Some(Err(error))) => Some(error),
                        Poll::Ready(frame)
                            if download.ends_wrongly(frame.iter().flatten().next()) =>
                        {
                            download.report(&Mismatch::Changed.into());
                            *this = Self::Failed(BodyError::Malformed);
                            continue;
                        }
                        Poll::Pending if download.poll_silence(cx).is_ready() => None,
                        polled => return polled,
                    };
                    let failed = Self::Failed(BodyError::Closed);
                    if let Self::Passing(download) = std::mem::replace(this, failed) {
                        *this = Self::Resuming(match error {
                            Some(error) => download.resume(error).boxed(),
                            None => download.race_silent_body().boxed(),
                        });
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
        download.remaining() == Some(0) && (download.is_spliced || download.body.is_end_stream())
    }
}
