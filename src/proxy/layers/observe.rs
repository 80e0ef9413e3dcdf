//! Tells the subscribers how a request ends, and whether its response then breaks off.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;
use tower::service_fn;

use crate::body::{BodyError, Payload};
use crate::policy::readiness::State;
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::{Call, Incoming};
use crate::proxy::service::ProxyService;
use crate::telemetry::{Ending, Outcome, RequestEvent};

pub fn layer(inner: impl ProxyService<Incoming>) -> impl ProxyService<Incoming> {
    service_fn(move |incoming: Incoming| {
        let unfinished = Unfinished(Some(incoming.call.clone()));
        inner
            .handle(incoming)
            .map(move |result| unfinished.finish(result))
    })
}

/// A request that is dropped before it has finished is one whose client has left.
struct Unfinished(Option<Arc<Call>>);

impl Unfinished {
    fn finish(mut self, mut result: Result<Answer, Problem>) -> Result<Answer, Problem> {
        // The drop reports it as cancelled.
        if result.as_ref().is_err_and(|problem| problem.client_gone) {
            return result;
        }
        let Some(call) = self.0.take() else {
            return result;
        };
        match &mut result {
            Err(problem) => emit_ending(
                &call,
                Some(problem.status),
                problem.gave_up,
                Some(&problem.message),
            ),
            Ok(answer) => {
                emit_ending(
                    &call,
                    Some(answer.response.head.status),
                    answer.gave_up,
                    answer.cause.as_deref(),
                );
                let body = &mut answer.response.body;
                if !body.is_complete() {
                    *body = Payload::live(Watched {
                        body: std::mem::take(body),
                        may_stall: call.target.shared.mirrors
                            && !answer.response.head.fields.is_event_stream(),
                        silent_since: None,
                        call,
                    });
                }
            }
        }
        result
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(call) = &self.0 {
            emit_ending(call, None, None, None);
        }
    }
}

fn emit_ending(
    call: &Call,
    status: Option<StatusCode>,
    gave_up: Option<Reason>,
    cause: Option<&str>,
) {
    let tally = call.tally.lock();
    let outcome = match status {
        None => Outcome::Cancelled,
        Some(_) if gave_up.is_some() || cause.is_some() => Outcome::GaveUp,
        Some(status) => tally.outcome(status),
    };
    let took = tally.counts.started.elapsed();
    drop(tally);
    call.emit(RequestEvent::Finished(Ending {
        outcome,
        status,
        gave_up,
        is_host_down: gave_up == Some(Reason::Blocked)
            && call.target.gate.state() == State::Waiting,
        cause,
        took,
    }));
}

/// A body whose breaking off is an event, and so is a client that leaves while it waits for more.
struct Watched {
    body: Payload,
    call: Arc<Call>,
    may_stall: bool,
    silent_since: Option<Instant>,
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Some(since) = self.silent_since {
            self.call.emit(RequestEvent::Stalled(since.elapsed()));
        }
    }
}

impl Body for Watched {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            if self.may_stall {
                self.silent_since.get_or_insert_with(Instant::now);
            }
            return Poll::Pending;
        };
        self.silent_since = None;
        // An attempt is withdrawn when the client's own upload breaks.
        if let Some(Err(error)) = frame
            && error != BodyError::Withdrawn
        {
            self.call.emit(RequestEvent::BrokeOff(error));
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
