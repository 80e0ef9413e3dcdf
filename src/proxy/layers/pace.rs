//! Makes an attempt wait its turn once its caller has been throttled, and tells the pacer how each one fared.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::time::Instant;
use tower::service_fn;

use crate::destination::{Line, Passage};
use crate::policy::pacing::Advice;
use crate::policy::reason::Reason;
use crate::proxy::answer::{Attempted, Interrupted, Judged};
use crate::proxy::request::{Attempt, Request};
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::telemetry::Wait;

/// A request that has never been sent leaves the line this long before its deadline, and is sent anyway. The rate is
/// only a guess, so the upstream has the last word.
const LAST_CALL: Duration = Duration::from_millis(100);

type AttemptResult = Result<Attempted, Interrupted>;

pub fn layer(
    inner: impl ProxyService<Attempt, Attempted, Interrupted>,
) -> impl ProxyService<Attempt, Attempted, Interrupted> {
    service_fn(move |attempt: Attempt| {
        let request = attempt.request.clone();
        match request.call.target.pacing.line(&request.call.head) {
            None => Either::Left(
                (inner.handle(attempt))
                    .inspect(move |result| learn(&request, Passage::Unpaced, result)),
            ),
            Some(line) => Either::Right(paced(inner.clone(), attempt, line).boxed()),
        }
    })
}

async fn paced(
    inner: impl ProxyService<Attempt, Attempted, Interrupted>,
    attempt: Attempt,
    line: Arc<Line>,
) -> AttemptResult {
    let request = attempt.request.clone();
    let passage = wait(&attempt, &line).await.map_err(Interrupted::Unsent)?;
    let skips_pause = line.paused_until() > Instant::now();
    let result = inner.handle(attempt).await;
    if skips_pause
        && judged(&result).is_some_and(|judged| judged.transient().is_none())
        && let Some(line) = request.call.target.pacing.line(&request.call.head)
    {
        line.change(|pacer, _| pacer.end_pause(Instant::now().into_std()));
    }
    learn(&request, passage, &result);
    result
}

async fn wait(attempt: &Attempt, line: &Line) -> Result<Passage, Reason> {
    let request = &attempt.request;
    // Whoever asks for no holding or for no retries wants the upstream's answer now, whatever it is.
    if !request.plan.terms.gated || request.plan.terms.max_attempts == Some(1) {
        return Ok(Passage::Unpaced);
    }
    if let Some(passage) = line.try_leave(request.started) {
        return Ok(passage);
    }
    if !request.call.may_intervene("paced") {
        return Ok(Passage::Unpaced);
    }
    let is_first = attempt.earlier == 0;
    let limit = attempt.deadline - LAST_CALL;
    let waited = if line.paused_until() < limit {
        let why = format!(
            "the upstream is throttling, so requests leave at {:.1} a second",
            line.rate()
        );
        let waiting = Waiting::begin(&request.call, Wait::Paced(&why))?;
        let turn = pin!(line.wait(&request.call.head, request.started));
        waiting.until(limit, turn).await
    } else {
        Err(Reason::RetryAfter)
    };
    match waited {
        Err(Reason::Deadline | Reason::RetryAfter) if is_first => Ok(Passage::Unpaced),
        waited => waited,
    }
}

fn judged(result: &AttemptResult) -> Option<&Judged> {
    result.as_ref().ok()?.result.as_ref().ok()
}

#[inline]
fn learn(request: &Request, passage: Passage, result: &AttemptResult) {
    let (Ok(attempted), Some(judged)) = (result, judged(result)) else {
        return;
    };
    let call = &request.call;
    let pacing = &call.target.pacing;
    let advice = |delay| Advice::read(&judged.response.head.fields, delay, SystemTime::now());
    if let Some(transient) = judged.transient().filter(|own| own.is_throttling) {
        return pacing.throttled(
            &call.head,
            request.started,
            passage,
            advice(transient.server_delay),
        );
    }
    pacing.count_accepted(attempted.began);
    // The line may have begun while this attempt was under way.
    if let Some(line) = pacing.line(&call.head) {
        let now = Instant::now().into_std();
        line.change(|pacer, is_crowded| pacer.accepted(advice(None), is_crowded, now));
    }
}
