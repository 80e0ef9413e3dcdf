//! `outlive_client`: a write is on disk before it is first sent, and stays there until it has been
//! delivered or its client has been told that it was not.

mod join;

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Either;
use http::{Method, StatusCode};
use tower::service_fn;
use tracing::error;

use self::join::Arrival;
use super::detach::Detached;
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::headers;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;
use crate::proxy::service::ProxyService;
use crate::store::{Head, SavedWrite};
use crate::sys::blocking;
use crate::sys::descriptors::{self, Permit};
use crate::telemetry::{RequestEvent, log};

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| {
        if Detached::of(&request.call).is_none() && !may_replace_saved(&request) {
            return Either::Left(inner.handle(request));
        }
        Either::Right(run(inner.clone(), request).boxed())
    })
}

async fn run(
    inner: impl ProxyService<Arc<Request>>,
    request: Arc<Request>,
) -> Result<Answer, Problem> {
    let is_saved = request
        .call
        .config()
        .route_key(&request.plan, |route| route.outlive_client)
        == Some(true);
    let answer = match Detached::of(&request.call) {
        Some(detached) if is_saved => return save_and_deliver(inner, &request, detached).await,
        // Whether to save depended on the body, and the body matched no such route.
        Some(detached) => {
            detached.slot.demote();
            tokio::select! {
                biased;
                () = detached.client_gone.cancelled() => Err(Problem::client_left("the client left")),
                result = inner.handle(request.clone()) => result,
            }
        }
        None => inner.handle(request.clone()).await,
    }?;
    if may_replace_saved(&request) && answer.response.head.status.is_success() {
        mark_replaced(&request).await;
    }
    Ok(answer)
}

async fn save_and_deliver(
    inner: impl ProxyService<Arc<Request>>,
    request: &Arc<Request>,
    detached: &Detached,
) -> Result<Answer, Problem> {
    let call = &request.call;
    if !request.upload.is_whole() {
        let message =
            "the write is larger than limits.body, so it cannot be saved; nothing was sent";
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "proxy_internal_response",
            message,
        )
        .giving_up(Reason::BodyTooLarge));
    }
    let delivery = match join::arrive(request).await {
        Arrival::First(delivery) => delivery,
        Arrival::Resend(outcome) => return join::wait(request, detached, outcome).await,
    };
    let (write, head, _descriptors) = match save(request, &detached.id).await {
        Ok(saved) => saved,
        Err(error) => {
            let message = format!("cannot save the write in data_dir: {error}; nothing was sent");
            let problem = Problem::unavailable("proxy_internal_error", message);
            let mut result = Err(problem.giving_up(Reason::Overloaded));
            delivery.share(request, &mut result, false).await;
            return result;
        }
    };

    let mut result = inner.handle(request.clone()).await;

    let is_accepted = match &mut result {
        Ok(answer) if answer.gave_up.is_none() => {
            answer
                .response
                .is_success(call.quota(), call.config().inspect)
                .await
        }
        _ => false,
    };
    let (gave_up, is_in_doubt) = match &result {
        Ok(answer) => {
            let status = answer.response.head.status;
            (
                answer.gave_up,
                answer.in_doubt || status.is_redirection() || status.is_server_error(),
            )
        }
        Err(problem) => (problem.gave_up, problem.in_doubt),
    };
    let has_left = || detached.client_gone.is_cancelled();
    let is_shared = delivery.share(request, &mut result, has_left()).await;
    // An answer that races the end of the process cannot be counted on to arrive.
    let is_told = (is_shared || !has_left()) && gave_up != Some(Reason::Shutdown);
    let cause = (!is_accepted && !is_told).then(|| why_undelivered(&result));
    let settle = move || {
        // If the mark cannot be made, this file stays: a later saved write protects as well.
        if is_accepted || is_in_doubt {
            write.supersede_earlier(&head)?;
        }
        match cause {
            Some(cause) => write.leave(&cause),
            None => write.remove(),
        }
    };
    if let Err(error) = blocking::STORE.run(settle).await {
        error!(target: log::REQUEST, id = detached.id, %error, "cannot update a saved write");
    }
    if !is_accepted && !is_told {
        call.emit(RequestEvent::LeftUndelivered { id: &detached.id });
    }
    result
}

fn why_undelivered(result: &Result<Answer, Problem>) -> String {
    let (what, gave_up, is_in_doubt) = match result {
        Ok(answer) => {
            let status = answer.response.head.status.as_u16();
            (
                format!("the upstream answered {status}"),
                answer.gave_up,
                answer.in_doubt,
            )
        }
        Err(problem) => (problem.message.clone(), problem.gave_up, problem.in_doubt),
    };
    let doubt = if is_in_doubt { "; it may have run" } else { "" };
    match gave_up {
        Some(reason) => format!("gave up ({}): {what}{doubt}", reason.as_str()),
        None => format!("{what} after the client had left{doubt}"),
    }
}

async fn save(request: &Request, id: &str) -> io::Result<(SavedWrite, Head, Permit)> {
    let call = &request.call;
    let body = request.upload.spool().cloned().unwrap_or_default();
    let head = Head::new(
        &call.config().name,
        call.target.urls(),
        &headers::forward(&call.head, &request.upload),
        body.len(),
    );
    let store = call.target.shared.store.clone();
    let id = id.to_owned();
    let save = move || {
        // A body that is in a file has taken the descriptors for both.
        let descriptors = match body.in_memory() {
            Some(_) => descriptors::for_files()?,
            None => Permit::default(),
        };
        Ok((store.save(&id, &head, &body)?, head, descriptors))
    };
    blocking::STORE.run(save).await
}

/// Whether this request, though not saved itself, may change a resource that a saved write is meant for.
fn may_replace_saved(request: &Request) -> bool {
    let mut routes = request.call.config().routes.iter();
    matches!(
        request.call.head.method,
        Method::PUT | Method::PATCH | Method::DELETE
    ) && routes.any(|route| route.written.outlive_client == Some(true))
}

async fn mark_replaced(request: &Request) {
    let call = &request.call;
    let store = call.target.shared.store.clone();
    let head = Head::new(&call.config().name, call.target.urls(), &call.head, 0);
    // It nearly always finds nothing to write, so it does not queue behind the writes that are being saved.
    if let Err(error) = blocking::SPOOL
        .run(move || store.supersede_undelivered(&head))
        .await
    {
        error!(target: log::REQUEST, %error, "cannot mark the saved writes that a request has replaced");
    }
}
