//! Holds an attempt until the upstream is ready, and tells the gate what the attempt showed.

use std::pin::pin;

use tokio::time::Instant;
use tower::service_fn;

use crate::destination::Permit;
use crate::policy::gate::{Evidence, Rank};
use crate::policy::judge::Judgement;
use crate::policy::readiness::State;
use crate::policy::reason::Reason;
use crate::policy::retry::Fault;
use crate::proxy::answer::{Attempted, Interrupted, Judged};
use crate::proxy::request::{Attempt, Dispatch, Request};
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::proxy::{give_up, outage};
use crate::telemetry::{Wait, human};
use crate::upstream::Failure;

pub fn layer(
    inner: impl ProxyService<Dispatch, Result<Judged, Failure>, Interrupted>,
) -> impl ProxyService<Attempt, Attempted, Interrupted> {
    service_fn(move |attempt: Attempt| {
        let inner = inner.clone();
        async move {
            let mut permit = match admit_at_once(&attempt) {
                Some(permit) => permit,
                None => Box::pin(hold(&attempt))
                    .await
                    .map_err(Interrupted::Unsent)?,
            };
            let dispatch = Dispatch {
                request: attempt.request.clone(),
                id: attempt.id,
                earlier: attempt.earlier,
                endpoint: permit.endpoint().clone(),
            };
            let result = inner.handle(dispatch).await?;
            outage::note_attempt(&attempt.request, permit.endpoint(), &result);
            permit.report(evidence(&attempt.request, &result));
            Ok(Attempted {
                endpoint: permit.endpoint().clone(),
                endpoint_id: permit.endpoint_id(),
                result,
            })
        }
    })
}

fn admit_at_once(attempt: &Attempt) -> Option<Permit<'_>> {
    let gate = &attempt.request.call.target.gate;
    if attempt.request.plan.terms.gated {
        let permit = gate.try_permit(attempt.avoid);
        if permit.is_some() || !gate.is_disconnected() || is_waited_for(&attempt.request) {
            return permit;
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
        .until(attempt.deadline, pin!(gate.permit(rank, attempt.avoid)))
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
                return Evidence::Answered;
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
