//! Tells a destination's `Patience` how requests end, and asks it how long the next one may take.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use http::Method;

use super::answer::{Answer, Judged};
use super::request::Request;
use crate::policy::reason::Reason;
use crate::policy::retry::Next;
use crate::upstream::{Endpoint, Failure, proxy_env};

/// When the request's own tries at a connection end. `None` where the gate waits for the host.
pub fn host_limit(request: &Request, now: Instant) -> Option<Instant> {
    let patience = &request.call.target.patience;
    let limit = patience.if_limited(|patience| patience.host_limit(now));
    // The gate's prober would speak TLS and HTTP to a tunnel's host, which may know neither.
    let of_tunnel = || is_connect(request).then(|| request.deadline().into_std());
    let limit = limit.flatten().or_else(of_tunnel)?;
    let give_up_after = request.call.config().readiness.give_up_after;
    Some(give_up_after.map_or(limit, |after| limit.min(request.started.into_std() + after)))
}

fn is_connect(request: &Request) -> bool {
    request.call.head.method == Method::CONNECT
}

/// Whether the same request has been given up before, and has not succeeded since.
pub fn is_repeat(request: &Request, now: Instant) -> bool {
    let patience = &request.call.target.patience;
    patience.if_limited(|patience| {
        patience.has_failed_requests() && patience.is_repeat(digest(request), now)
    }) == Some(true)
}

/// Notes an attempt that shows the host to be there.
#[inline]
pub fn note_attempt(request: &Request, endpoint: &Endpoint, result: &Result<Judged, Failure>) {
    request.call.target.patience.if_limited(|patience| {
        if is_from_host(endpoint, result) {
            patience.note_answer();
        }
    });
}

/// A proxy in abide's environment that takes plain requests has its own ways to say that there is no such host.
fn is_from_host(endpoint: &Endpoint, result: &Result<Judged, Failure>) -> bool {
    let is_direct = !proxy_env::is_forwarded(&endpoint.url);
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

/// Notes how a request has ended, if it has. `reached` is how many of its attempts the upstream may have read.
#[inline]
pub fn note(request: &Request, next: &Next<Answer, Failure>, reached: u32) {
    match next {
        Next::Deliver(_) => {
            _ = (request.call.target.patience).if_limited(|patience| {
                if patience.has_failed_requests() {
                    patience.note_success(digest(request));
                }
            })
        }
        Next::GiveUp(reason, _) => note_give_up(request, *reason, reached),
        Next::Retry(_) => {}
    }
}

#[cold]
fn note_give_up(request: &Request, reason: Reason, reached: u32) {
    let target = &request.call.target;
    let now = tokio::time::Instant::now().into_std();
    // A CONNECT does not close the gate, so it shows an outage only if it has waited as long as a request would.
    let is_down = target.gate.is_disconnected()
        || (is_connect(request) && request.plan.terms.deadline >= target.config.deadline);
    (target.patience)
        .update(|own| own.note_give_up(reason, reached, is_down, || digest(request), now));
}

/// What a tool's own retries have in common. Most headers do not: they hold dates, signatures and counts of attempts.
fn digest(request: &Request) -> u64 {
    let head = &request.call.head;
    let mut hasher = DefaultHasher::new();
    (&head.method, head.target(), head.fields.get("x-amz-target")).hash(&mut hasher);
    (request.upload.spool().map(|body| body.digest())).hash(&mut hasher);
    hasher.finish()
}
