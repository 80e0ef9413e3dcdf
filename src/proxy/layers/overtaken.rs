//! Stops a write that a later one has overtaken while it waited. For a saved write, that may be in another process.

use std::future::ready;

use futures_util::future::Either;
use http::{Method, StatusCode};
use tower::service_fn;

use super::detach::Detached;
use crate::policy::reason::Reason;
use crate::proxy::answer::{Interrupted, Judged};
use crate::proxy::problem::Problem;
use crate::proxy::request::Dispatch;
use crate::proxy::service::ProxyService;
use crate::upstream::Failure;

pub fn layer(
    inner: impl ProxyService<Dispatch, Result<Judged, Failure>, Interrupted>,
) -> impl ProxyService<Dispatch, Result<Judged, Failure>, Interrupted> {
    service_fn(move |dispatch: Dispatch| {
        let call = &dispatch.request.call;
        let is_resend = dispatch.earlier > 0;
        if (dispatch.write).is_some_and(|write| !call.target.writes.may_send(write, is_resend)) {
            return Either::Right(ready(Err(Interrupted::Unsent(Reason::Superseded))));
        }
        if call.head.method == Method::POST && !is_resend {
            call.target.writes.post(&call.head);
        }
        if !Detached::of(call)
            .is_some_and(|detached| call.target.shared.store.is_overtaken(&detached.id))
        {
            return Either::Left(inner.handle(dispatch));
        }
        let message =
            "a later write to this path has been delivered, so this one was not sent over it";
        let problem = Problem::new(StatusCode::CONFLICT, "proxy_internal_response", message);
        Either::Right(ready(Err(Interrupted::Refused(problem))))
    })
}
