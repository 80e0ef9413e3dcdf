//! Counts an attempt, and ends it if abide shuts down or the client's own body breaks.

use tokio::time::Instant;
use tower::service_fn;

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
            let (id, began) = (dispatch.id, dispatch.began);
            let replays = request.upload.replays();
            request.call.emit(RequestEvent::AttemptBegan { id });
            let result = tokio::select! {
                biased;
                result = inner.handle(dispatch) => result,
                () = request.call.target.shared.grace_over.cancelled() => {
                    return Err(abandon(&request, id, began, request.upload.replays() > replays));
                }
            };
            report(&request, id, began, &result);
            match (result, request.upload.failure()) {
                (Err(_), Some(error)) => Err(Interrupted::Refused(error.into())),
                (result, _) => Ok(result),
            }
        }
    })
}

fn report(request: &Request, id: u32, began: Instant, result: &Result<Judged, Failure>) {
    let (got, transient, counts) = match result {
        Ok(judged) => (
            Got::Response(&judged.response.head),
            judged.transient(),
            true,
        ),
        Err(failure) => {
            let counts = failure.fault().is_attempt(&request.plan.terms);
            (Got::Failure(&failure.text), None, counts)
        }
    };
    request.call.emit(RequestEvent::Attempted {
        id,
        began,
        got,
        transient: transient.map(|transient| &transient.rule),
        server_delay: transient.and_then(|transient| transient.server_delay),
        counts,
    });
}

/// For an attempt that abide itself has ended.
pub fn report_dropped(request: &Request, id: u32, began: Instant, why: &str) {
    report_ended(request, id, began, why, true);
}

fn report_ended(request: &Request, id: u32, began: Instant, why: &str, was_sent: bool) {
    request.call.emit(RequestEvent::Attempted {
        id,
        began,
        got: Got::Failure(why),
        transient: None,
        server_delay: None,
        counts: was_sent,
    });
}

fn abandon(request: &Request, id: u32, began: Instant, was_sent: bool) -> Interrupted {
    report_ended(request, id, began, SHUT_DOWN, was_sent);
    if was_sent {
        Interrupted::Abandoned(
            Failure::new(FailureKind::Closed, SHUT_DOWN),
            Reason::Shutdown,
        )
    } else {
        Interrupted::Unsent(Reason::Shutdown)
    }
}
