//! Keeps the wait short for a host under `'*'` that no preset claims and that has never answered.
//!
//! It lies inside the gate and does that waiting itself, so a failed connect never closes the gate. A later
//! request then gets its one try at once.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::time::Instant;
use tower::service_fn;

use crate::policy::judge::Judgement;
use crate::policy::known_host::PATIENCE;
use crate::policy::reason::Reason;
use crate::policy::retry::Fault;
use crate::proxy::answer::{Interrupted, Judged};
use crate::proxy::known_hosts::SharedHost;
use crate::proxy::reach;
use crate::proxy::request::Dispatch;
use crate::proxy::service::ProxyService;
use crate::upstream::{Failure, proxy_env};

type AttemptResult = Result<Judged, Failure>;

pub fn layer(
    inner: impl ProxyService<Dispatch, AttemptResult, Interrupted>,
) -> impl ProxyService<Dispatch, AttemptResult, Interrupted> {
    service_fn(
        move |dispatch: Dispatch| match dispatch.request.call.target.known.clone() {
            None => Either::Left(inner.handle(dispatch)),
            Some(host) => Either::Right(attempt(inner.clone(), dispatch, host).boxed()),
        },
    )
}

async fn attempt(
    inner: impl ProxyService<Dispatch, AttemptResult, Interrupted>,
    dispatch: Dispatch,
    host: SharedHost,
) -> Result<AttemptResult, Interrupted> {
    let request = &dispatch.request;
    loop {
        let began = Instant::now();
        let result = inner.handle(dispatch.clone()).await?;
        if result.as_ref().is_err_and(Failure::is_misconfiguration) {
            host.lock().doubt_verdict();
            return Ok(result);
        }
        if host.lock().is_proven() || is_from_host(&dispatch, &result) {
            host.lock().note_answer();
            return Ok(result);
        }

        let ends = Instant::from(host.lock().patience_ends(began.into_std()));
        // The retry layer's pauses double, so beyond half of the time its next one would overshoot.
        let is_late = Instant::now() + PATIENCE / 2 >= ends;
        let refuse = |failure, reason| Interrupted::Refused(reach::unreachable(failure, reason));
        match result {
            Err(failure) if failure.fault() == Fault::Unreachable => {
                let paused = reach::pause(&request.call, &failure, ends.min(request.deadline()));
                paused.await.map_err(|reason| refuse(&failure, reason))?;
            }
            Err(failure) if is_late => return Err(refuse(&failure, Reason::Deadline)),
            Ok(mut judged) if is_late => {
                if let Judgement::Transient(transient) = &mut judged.judgement {
                    // With no time left, the retry layer hands the response over.
                    transient.deadline = Some(Duration::ZERO);
                }
                return Ok(Ok(judged));
            }
            result => return Ok(result),
        }
    }
}

/// A proxy in abide's environment that takes plain requests has its own ways to say that there is no such host.
fn is_from_host(dispatch: &Dispatch, result: &AttemptResult) -> bool {
    let is_direct = !proxy_env::is_forwarded(&dispatch.endpoint.url);
    let head = match result {
        Ok(judged) => &judged.response.head,
        Err(failure) => return is_direct && failure.may_have_run(),
    };
    let is_marked = ["x-squid-error", "proxy-status"].map(|name| head.fields.contains(name));
    match head.status.as_u16() {
        502 | 504 => is_direct,
        503 => is_direct || !is_marked.contains(&true),
        _ => true,
    }
}
