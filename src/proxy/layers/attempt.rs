//! Counts an attempt, and ends it if abide shuts down or the client's own body breaks.

use tokio::time::Instant;
use tower::service_fn;

use crate::policy::judge::Judgement;
use crate::policy::reason::Reason;
use crate::proxy::answer::{Interrupted, Judged};
use crate::proxy::request::{Dispatch, Request};
use crate::proxy::service::ProxyService;
use crate::telemetry::{Got, RequestEvent};
use crate::upstream::{Failure, FailureKind};

const SHUT_DOWN: &str = "abide shut down before the response came";

pub fn layer(
    inner: impl ProxyService<Dispatch, Judged, Failure>,
) -> impl ProxyService<Dispatch, Result<Judged, Failure>, Interrupted> {
    service_fn(move |dispatch: Dispatch| {
        let inner = inner.clone();
        async move {
            let request = dispatch.request.clone();
            let began = Instant::now();
            let replays = request.upload.replays();
            request.call.emit(RequestEvent::AttemptBegan);
            let result = tokio::select! {
                biased;
                result = inner.handle(dispatch) => result,
                () = request.call.target.shared.grace_over.cancelled() => {
                    return Err(abandon(&request, began, request.upload.replays() > replays));
                }
            };
            report(&request, began, &result);
            match (result, request.upload.failure()) {
                (Err(_), Some(error)) => Err(Interrupted::Refused(error.into())),
                (result, _) => Ok(result),
            }
        }
    })
}

fn report(request: &Request, began: Instant, result: &Result<Judged, Failure>) {
    request.call.emit(match result {
        Ok(Judged {
            response,
            judgement,
        }) => RequestEvent::Attempted {
            began,
            got: Got::Response(&response.head),
            transient: match judgement {
                Judgement::Transient(transient) => Some(&transient.rule),
                Judgement::Final(_) => None,
            },
            counts: true,
        },
        Err(failure) => RequestEvent::Attempted {
            began,
            got: Got::Failure(&failure.text),
            transient: None,
            counts: failure.fault().is_attempt(&request.plan.terms),
        },
    });
}

fn abandon(request: &Request, began: Instant, was_sent: bool) -> Interrupted {
    request.call.emit(RequestEvent::Attempted {
        began,
        got: Got::Failure(SHUT_DOWN),
        transient: None,
        counts: was_sent,
    });
    if was_sent {
        Interrupted::Abandoned(
            Failure::new(FailureKind::Closed, SHUT_DOWN),
            Reason::Shutdown,
        )
    } else {
        Interrupted::Unsent(Reason::Shutdown)
    }
}
