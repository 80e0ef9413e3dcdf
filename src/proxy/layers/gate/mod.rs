//! Holds an attempt until the upstream is ready, and tells the gate what the attempt showed.

mod race;

use std::pin::pin;

use tokio::time::Instant;
use tower::service_fn;

use crate::destination::Permit;
use crate::policy::gate::{Evidence, Rank, Wish};
use crate::policy::judge::Judgement;
use crate::policy::readiness::State;
use crate::policy::reason::Reason;
use crate::policy::retry::Fault;
use crate::proxy::answer::{Attempted, Interrupted, Judged};
use crate::proxy::request::{Attempt, Dispatch, Request};
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::proxy::{give_up, outage};
use crate::telemetry::{Event, Wait, human};
use crate::upstream::Failure;

pub fn layer(
    inner: impl ProxyService<Dispatch, Result<Judged, Failure>, Interrupted>,
) -> impl ProxyService<Attempt, Attempted, Interrupted> {
    service_fn(move |attempt: Attempt| {
        let inner = inner.clone();
        async move {
            let permit = match admit_at_once(&attempt) {
                Some(permit) => permit,
                None => Box::pin(hold(&attempt))
                    .await
                    .map_err(Interrupted::Unsent)?,
            };
            // Boxed, so that a request which is held or between attempts does not keep room for it.
            let send = |permit, extra| Box::pin(send(&inner, &attempt, permit, extra));
            if race::is_needed(&attempt.request, &permit) {
                return Box::pin(race::run(&attempt, permit, send)).await;
            }
            send(permit, 0).await
        }
    })
}

/// `extra` is 1 for an attempt that `race` adds, and otherwise 0.
#[inline]
async fn send(
    inner: &impl ProxyService<Dispatch, Result<Judged, Failure>, Interrupted>,
    attempt: &Attempt,
    mut permit: Permit<'_>,
    extra: u32,
) -> Result<Attempted, Interrupted> {
    let request = &attempt.request;
    let began = Instant::now();
    let dispatch = Dispatch {
        request: request.clone(),
        id: attempt.id + extra,
        earlier: attempt.earlier + extra,
        write: attempt.write,
        began,
        endpoint: permit.endpoint().clone(),
    };
    let result = inner.handle(dispatch).await?;
    outage::note_attempt(request, permit.endpoint(), &result);
    let evidence = evidence(request, &result);
    if let Some(url_index) = permit.url_index() {
        request
            .call
            .target
            .events
            .publish(Event::EndpointAttempted {
                url_index,
                has_failed: !matches!(evidence, Evidence::Answered),
                took: began.elapsed(),
            });
    }
    permit.report(evidence);
    Ok(Attempted {
        endpoint: permit.endpoint().clone(),
        endpoint_id: permit.endpoint_id(),
        began,
        result,
    })
}

fn wish(attempt: &Attempt) -> Wish {
    Wish {
        avoid: attempt.avoid,
        is_write: !attempt.request.call.head.method.is_safe(),
    }
}

fn admit_at_once(attempt: &Attempt) -> Option<Permit<'_>> {
    let gate = &attempt.request.call.target.gate;
    if attempt.request.plan.terms.gated {
        if let Some(permit) = gate.try_permit(wish(attempt)) {
            return Some(permit);
        }
        let is_held = !gate.is_disconnected() || is_waited_for(&attempt.request);
        if is_held && attempt.request.call.may_intervene("held") {
            return None;
        }
    }
    Some(gate.bypass(attempt.avoid))
}

/// Whether the gate waits for this host. If not, a request that cannot connect tries again by itself.
fn is_waited_for(request: &Request) -> bool {
    outage::host_limit(request, Instant::now().into_std()).is_none()
}

async fn hold(attempt: &Attempt) -> Result<Permit<'_>, Reason> {
    let request = &attempt.request;
    let gate = &request.call.target.gate;
    if gate.rejects_requests() {
        return Err(Reason::Blocked);
    }
    let waiting = match gate.state() {
        State::Ready => Waiting::begin(&request.call, Wait::Queued)?,
        State::Waiting | State::Paused | State::Blocked => {
            Waiting::begin(&request.call, Wait::Held(&gate.status().cause()))?
        }
    };
    let rank = Rank {
        holds: attempt.holds,
        arrived: Instant::into_std(request.started),
    };
    let permit = waiting
        .until(attempt.deadline, pin!(gate.permit(rank, wish(attempt))))
        .await;
    permit
        .map_err(|reason| give_up::blame_gate(request, reason))?
        .map_err(|_| Reason::Blocked)
}

fn evidence(request: &Request, result: &Result<Judged, Failure>) -> Evidence {
    match result {
        Ok(Judged {
            judgement: Judgement::Transient(transient),
            ..
        }) => {
            let Some(rule) = &transient.hold else {
                // Throttling is about the caller, and would be the same at any endpoint.
                return if transient.is_throttling {
                    Evidence::Answered
                } else {
                    Evidence::ServerError
                };
            };
            let asked = transient
                .server_delay
                .map(|delay| format!(" and asked for {}", human(delay)));
            let why = format!(
                "a response matched the hold rule `{rule}`{}",
                asked.unwrap_or_default()
            );
            Evidence::Hold(why, transient.server_delay)
        }
        Ok(judged) if judged.response.head.status.is_server_error() => Evidence::ServerError,
        Ok(_) => Evidence::Answered,
        Err(failure) => match failure.fault() {
            Fault::Unreachable if is_waited_for(request) => {
                Evidence::Unreachable(failure.text.clone())
            }
            Fault::Unreachable => Evidence::None,
            Fault::Misconfigured => {
                if let Some(known) = &request.call.target.known {
                    known.lock().doubt_verdict();
                }
                Evidence::BadHandshake(failure.text.clone())
            }
            Fault::NotSent | Fault::MaybeSent | Fault::Malformed => Evidence::Unanswered,
        },
    }
}
