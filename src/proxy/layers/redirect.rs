//! Retries a redirect to a server that refuses connections, as a standby gives while its leader is dead.
//!
//! abide only connects to the target. It sends nothing there, and follows no redirect.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Either;
use http::StatusCode;
use tower::service_fn;

use crate::config::BaseUrl;
use crate::message::ResponseHead;
use crate::policy::host;
use crate::policy::judge::{Judgement, Transient};
use crate::proxy::answer::Judged;
use crate::proxy::request::Dispatch;
use crate::proxy::service::ProxyService;
use crate::upstream::{self, Failure};

/// The name under which these retries are logged and counted.
const RULE: &str = "dead_redirect";
/// A target that is silent for this long is left for the client to try.
const CONNECT_LIMIT: Duration = Duration::from_secs(1);

pub fn layer(
    inner: impl ProxyService<Dispatch, Judged, Failure>,
) -> impl ProxyService<Dispatch, Judged, Failure> {
    service_fn(move |dispatch: Dispatch| {
        let request = &dispatch.request;
        let config = request.call.config();
        if config.route_key(&request.plan, |route| route.check_redirects) != Some(true) {
            return Either::Left(inner.handle(dispatch));
        }
        Either::Right(send_and_check(inner.clone(), dispatch).boxed())
    })
}

async fn send_and_check(
    inner: impl ProxyService<Dispatch, Judged, Failure>,
    dispatch: Dispatch,
) -> Result<Judged, Failure> {
    let mut judged = inner.handle(dispatch).await?;
    if is_unmatched_redirect(&judged)
        && let Some(target) = target(&judged.response.head)
        && Box::pin(upstream::refuses_connections(&target, CONNECT_LIMIT)).await
    {
        judged.judgement = Judgement::Transient(Box::new(Transient {
            rule: RULE.into(),
            may_resend: true,
            ..Transient::default()
        }));
    }
    Ok(judged)
}

/// These two ask for the same request elsewhere, so they say that it has not run.
fn is_unmatched_redirect(judged: &Judged) -> bool {
    let status = judged.response.head.status;
    matches!(
        status,
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
    ) && judged.judgement.rule().is_none()
}

/// The server that a redirect names. A relative one names the server that has just answered.
fn target(head: &ResponseHead) -> Option<BaseUrl> {
    let (origin, _) = BaseUrl::split(head.fields.text("location")?).ok()?;
    (!host::is_instance_local(&origin.host())).then_some(origin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_absolute_location_of_an_ordinary_host_is_checked() {
        let target_of = |location: &str| {
            let mut head = ResponseHead::new(StatusCode::TEMPORARY_REDIRECT);
            head.fields.append("location", location);
            target(&head).map(|url| url.to_string())
        };
        assert_eq!(
            target_of("https://vault-1.invalid:8200/v1/a?b#c").as_deref(),
            Some("https://vault-1.invalid:8200")
        );
        for unchecked in ["/v1/a", "", "ftp://a.invalid/", "http://[fe80::1]/"] {
            assert_eq!(target_of(unchecked), None, "{unchecked}");
        }
    }
}
