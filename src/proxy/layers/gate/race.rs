//! Watches an attempt that is under way, and gives a read a second chance beside it or after it.
//!
//! A read can be sent twice at no risk. It is, once, if it has had no answer for `hedge`, if its endpoint has gone bad
//! while it waits, or if it gets a 500 and there is another endpoint. The first attempt goes on meanwhile, since it may
//! be a healthy long poll. The first good answer wins, and the other attempt is dropped.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use http::StatusCode;
use tokio::time::{Instant, sleep, sleep_until};

use crate::destination::Permit;
use crate::policy::gate::Wish;
use crate::proxy::answer::{Attempted, Interrupted};
use crate::proxy::layers::attempt::report_dropped;
use crate::proxy::request::{Attempt, Request};
use crate::telemetry::{Got, RequestEvent};

/// The names under which these second attempts are logged and counted.
const HEDGE: &str = "hedge";
const OTHER_ENDPOINT: &str = "other_endpoint";
/// How often a read that is stuck on a bad endpoint asks again for a second attempt.
const ASK_EVERY: Duration = Duration::from_millis(250);
/// Under `run`, an attempt that has had no answer for this long is named.
const SLOW: Duration = Duration::from_secs(30);

type AttemptResult = Result<Attempted, Interrupted>;

#[inline]
pub fn is_needed(request: &Request, permit: &Permit<'_>) -> bool {
    let may_repeat = request.plan.hedge.is_some() || permit.url_index().is_some();
    request.call.target.shared.mirrors || (may_repeat && is_read(request))
}

fn is_read(request: &Request) -> bool {
    let head = &request.call.head;
    head.method.is_safe()
        && request.plan.terms.idempotent
        && request.upload.is_whole()
        && !head.wants_upgrade()
}

/// `send` makes an attempt with a permit, and takes 0 for the first attempt or 1 for the second.
pub async fn run<'a, F: Future<Output = AttemptResult> + Unpin>(
    attempt: &'a Attempt,
    permit: Permit<'a>,
    send: impl Fn(Permit<'a>, u32) -> F,
) -> AttemptResult {
    let request = &attempt.request;
    let racing = pin!(race(attempt, permit, send));
    match select(racing, pin!(name_if_slow(request))).await {
        Either::Left((result, _)) => result,
        Either::Right(((), racing)) => racing.await,
    }
}

async fn name_if_slow(request: &Request) {
    if !request.call.target.shared.mirrors {
        return;
    }
    let began = Instant::now();
    // An upload that is still under way is not waiting for an answer yet.
    let due = || match request.upload.is_arriving() {
        true => Instant::now() + SLOW,
        false => request.upload.last_moved().unwrap_or(began).max(began) + SLOW,
    };
    while Instant::now() < due() {
        sleep_until(due()).await;
    }
    request.call.emit(RequestEvent::Slow(SLOW));
}

async fn race<'a, F: Future<Output = AttemptResult> + Unpin>(
    attempt: &'a Attempt,
    permit: Permit<'a>,
    send: impl Fn(Permit<'a>, u32) -> F,
) -> AttemptResult {
    let request = &attempt.request;
    if !is_read(request) {
        return send(permit, 0).await;
    }
    let (endpoint, endpoint_id) = (permit.endpoint().clone(), permit.endpoint_id());
    let has_peers = permit.url_index().is_some();
    let began = Instant::now();
    let mut first = send(permit, 0);
    let hedge = async {
        sleep(request.plan.hedge?).await;
        second_permit(attempt, endpoint_id, HEDGE)
    };
    let (second, is_hedge) = tokio::select! {
        biased;
        result = &mut first => {
            let Some(second) = has_peers.then(|| after_500(attempt, &result)).flatten() else {
                return result;
            };
            return send(second, 1).await.map(|second| better(second, result));
        }
        Some(second) = hedge, if request.plan.hedge.is_some() => (second, true),
        Some(second) = once_gone_bad(attempt, endpoint_id), if has_peers => {
            request.call.emit(RequestEvent::Retrying {
                endpoint: &endpoint.url,
                got: Got::Failure("its endpoint stopped answering"),
                rule: &OTHER_ENDPOINT.into(),
                delay: Duration::ZERO,
            });
            (second, false)
        }
    };

    let hedged = Instant::now();
    let (result, won) = match select(first, send(second, 1)).await {
        Either::Left((result, second)) if !is_good(&result) => {
            let second = second.await;
            let won = is_good(&second);
            (second.map(|second| better(second, result)), won)
        }
        // A bad endpoint may never answer, so only a hedge that has failed falls back on the first attempt.
        Either::Right((result, first)) if is_hedge && !is_good(&result) => {
            (first.await.map(|first| better(first, result)), false)
        }
        Either::Left((result, _)) => {
            report_dropped(
                request,
                attempt.id + 1,
                hedged,
                "the first attempt answered",
            );
            (result, false)
        }
        Either::Right((result, _)) => {
            report_dropped(
                request,
                attempt.id,
                began,
                "a second attempt answered first",
            );
            (result, true)
        }
    };
    if is_hedge {
        request.call.emit(RequestEvent::Hedged { won });
    }
    result
}

/// A permit for another endpoint, once this one is unready or silent. `None` if the deadline passes first.
async fn once_gone_bad<'a>(attempt: &'a Attempt, endpoint_id: u64) -> Option<Permit<'a>> {
    let call = &attempt.request.call;
    loop {
        call.target.gate.until_worth_leaving(endpoint_id).await;
        let permit = second_permit(attempt, endpoint_id, OTHER_ENDPOINT);
        if permit.is_some() || Instant::now() >= attempt.deadline || call.target.shared.observes {
            return permit;
        }
        sleep(ASK_EVERY).await;
    }
}

/// A permit for another endpoint, if the attempt got a 500 that no rule speaks for.
fn after_500<'a>(attempt: &'a Attempt, result: &AttemptResult) -> Option<Permit<'a>> {
    let attempted = result.as_ref().ok()?;
    let judged = attempted.result.as_ref().ok()?;
    let call = &attempt.request.call;
    let is_unexplained = judged.response.head.status == StatusCode::INTERNAL_SERVER_ERROR
        && judged.judgement.rule().is_none();
    if !is_unexplained || !call.target.gate.has_alternative_to(attempted.endpoint_id) {
        return None;
    }
    let permit = second_permit(attempt, attempted.endpoint_id, OTHER_ENDPOINT)?;
    call.emit(RequestEvent::Retrying {
        endpoint: &attempted.endpoint.url,
        got: Got::Response(&judged.response.head),
        rule: &OTHER_ENDPOINT.into(),
        delay: Duration::ZERO,
    });
    Some(permit)
}

/// An extra attempt never waits: not for the budget, not for the gate, and not in a throttled caller's line.
fn second_permit<'a>(attempt: &'a Attempt, avoid: u64, rule: &str) -> Option<Permit<'a>> {
    let Request { call, plan, .. } = &*attempt.request;
    let target = &call.target;
    let is_allowed = Instant::now() < attempt.deadline
        && (plan.terms.max_attempts).is_none_or(|most| attempt.earlier + 2 <= most)
        && target.pacing.line(&call.head).is_none()
        && call.may_intervene(rule)
        && (target.budget.account(call.config().budget, &call.head))
            .is_none_or(|own| own.try_spend());
    let wish = Wish {
        avoid: Some(avoid),
        is_write: false,
    };
    is_allowed.then(|| target.gate.try_permit(wish))?
}

fn is_good(result: &AttemptResult) -> bool {
    let judged = result
        .as_ref()
        .ok()
        .and_then(|own| own.result.as_ref().ok());
    judged
        .is_some_and(|own| own.transient().is_none() && !own.response.head.status.is_server_error())
}

/// The attempt that ended later, unless only the earlier one has a response.
fn better(later: Attempted, earlier: AttemptResult) -> Attempted {
    match earlier {
        Ok(earlier) if later.result.is_err() && earlier.result.is_ok() => earlier,
        _ => later,
    }
}
