//! Reads as much of a response as the rules need in order to judge it, and no more.

mod writes;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http_body::Body;
use tokio::time::Instant;
use tower::service_fn;

use crate::body::{self, Prefix};
use crate::message::{Fields, ResponseHead};
use crate::policy::context::Recalled;
use crate::policy::event_stream;
use crate::policy::judge::{self, Judgement, Missing};
use crate::policy::matcher::{Content, Opening, ResponseView, Sample};
use crate::proxy::answer::Judged;
use crate::proxy::request::{Dispatch, Request};
use crate::proxy::service::ProxyService;
use crate::upstream::{Failure, Response};

/// How long a head is kept back for its body to begin. A break in that time can still be retried.
const MAX_HEAD_DELAY: Duration = Duration::from_millis(250);
/// A body of a known length up to this is waited for whole.
const MAX_AWAITED_BYTES: u64 = 64 << 10;

pub fn layer(
    inner: impl ProxyService<Dispatch, Box<Response>, Failure>,
) -> impl ProxyService<Dispatch, Judged, Failure> {
    service_fn(move |dispatch: Dispatch| {
        let inner = inner.clone();
        async move {
            let request = dispatch.request.clone();
            let mut response = inner.handle(dispatch).await?;
            let judgement = match judge(
                &request,
                &response.head,
                [Content::Unread; 2],
                Opening::Unread,
            ) {
                Ok(judgement) => judgement,
                Err(missing) => Box::pin(read_and_judge(&request, &mut response, missing)).await,
            };
            if judgement.rule().is_none() && !response.body.is_complete() {
                Box::pin(wait_for_body(&request, &mut response)).await;
                // Its head has not gone out yet, so this is still only a failed attempt.
                if response.body.failure().is_some() {
                    return Err(Failure::cut(response));
                }
            }
            let call = &request.call;
            if response.head.status.is_success()
                && judgement.rule().is_none()
                && call.target.shared.writes.wants(&call.head.method)
            {
                if call.head.method.is_safe() {
                    writes::note_read(call, &response.head);
                } else if !writes::is_opaque_post(&request, &response) {
                    Box::pin(writes::note_write(&request, &mut response)).await;
                }
            }
            Ok(Judged {
                response,
                judgement,
            })
        }
    })
}

/// The bodies are the request's and the response's.
fn judge(
    request: &Request,
    head: &ResponseHead,
    [sent, received]: [Content<'_>; 2],
    opening: Opening<'_>,
) -> Result<Judgement, Missing> {
    let call = &request.call;
    let asked = call.view(sent);
    let response = ResponseView {
        opening,
        ..ResponseView::new(head, received)
    };
    let guess = (call.target.rules).for_response(call.guess.as_ref(), &asked, &response)?;
    let config = guess.as_ref().map_or(call.config(), |guess| &guess.config);
    let rules = config.rules_for(head.status);
    if rules.is_empty() {
        return Ok(Judgement::Final(None));
    }
    // The response has brought a preset whose routes the request's plan knows nothing of.
    let idempotent = match guess {
        None => request.plan.terms.idempotent,
        Some(_) if sent.is_unread() && config.routes_need_body(&asked) => {
            return Err(Missing::RequestBody);
        }
        Some(_) => config.plan(&asked).terms.idempotent,
    };
    let find = |recalled: Option<&Recalled>| {
        judge::find_after(recalled, rules, &asked, idempotent, &response)
    };
    let writes = &call.target.shared.writes;
    let finding = match find(None) {
        Err(Missing::Writes) if !writes.is_fresh() => find(Some(&Recalled::default())),
        Err(Missing::Writes) if sent.is_unread() => Err(Missing::RequestBody),
        Err(Missing::Writes) if received.is_unread() => Err(Missing::ResponseBody),
        Err(Missing::Writes) => find(Some(&writes.recall(&asked, &response))),
        other => other,
    };
    finding?.into_judgement(&response, SystemTime::now)
}

/// How a stream began, once that has been read.
#[derive(Clone)]
enum Start {
    Plain,
    Event(Vec<u8>),
    Trailers(Fields),
}

/// Reads one missing part after another. Each is read once, and what cannot be read matches no rule.
async fn read_and_judge(
    request: &Arc<Request>,
    response: &mut Response,
    mut missing: Missing,
) -> Judgement {
    let mut bodies: [Option<Option<Prefix>>; 2] = [None, None];
    let mut start = None;
    loop {
        match missing {
            Missing::RequestBody => bodies[0] = Some(request.body_prefix()),
            Missing::ResponseBody => {
                let inspect = request.call.config().inspect;
                bodies[1] = Some(
                    response
                        .body
                        .inspect(&response.head.fields, request.call.quota(), inspect)
                        .await,
                );
            }
            Missing::Writes => unreachable!("`judge` looks them up itself"),
            Missing::Opening => start = Some(read_start(request, response).await),
        }
        let were_read = bodies.each_ref().map(Option::is_some);
        let request = request.clone();
        let head = response.head.clone();
        let start = start.clone();
        let look = move |samples: [Option<Sample>; 2]| {
            let content = |index: usize| {
                if were_read[index] {
                    samples[index].as_ref().into()
                } else {
                    Content::Unread
                }
            };
            let opening = match &start {
                None => Opening::Unread,
                Some(Start::Plain) => Opening::Plain,
                Some(Start::Event(event)) => Opening::Event(event),
                Some(Start::Trailers(trailers)) => Opening::Trailers(trailers),
            };
            judge(&request, &head, [content(0), content(1)], opening)
        };
        match body::search(bodies.clone().map(Option::flatten), look).await {
            Ok(judgement) => return judgement,
            Err(next) => missing = next,
        }
    }
}

/// Waits for a stream's first event, or for a gRPC call's first message or its trailers.
async fn read_start(request: &Request, response: &mut Response) -> Start {
    let inspect = request.call.config().inspect;
    let until = Instant::now() + inspect.wait;
    let body = &mut response.body;
    body.wait_for_start(until).await;
    if !response.head.fields.is_event_stream() {
        return match body.trailers() {
            Some(trailers) if body.in_hand() == 0 => Start::Trailers(trailers.into()),
            _ => Start::Plain,
        };
    }
    loop {
        let prefix = body.prefix(&response.head.fields, inspect.max);
        if let Some(event) = body::search([Some(prefix)], |[sample]| {
            event_stream::first_event(&sample?.bytes)
        })
        .await
        {
            return Start::Event(event);
        }
        let searched = body.in_hand();
        if searched < inspect.max && Instant::now() < until {
            body.read_ahead(request.call.quota(), searched, until).await;
        }
        if body.in_hand() == searched {
            return Start::Plain;
        }
    }
}

/// Keeps a head back for a moment, if a break in the body could be mended by sending the request again.
async fn wait_for_body(request: &Request, response: &mut Response) {
    let fields = &response.head.fields;
    let body = &mut response.body;
    let may_resend = request.plan.terms.idempotent && request.upload.is_replayable();
    if may_resend && !fields.is_event_stream() && !fields.is_grpc() {
        let until = Instant::now() + MAX_HEAD_DELAY;
        match body.size_hint().exact() {
            Some(..=MAX_AWAITED_BYTES) => {
                body.read_ahead(request.call.quota(), MAX_AWAITED_BYTES, until)
                    .await
            }
            _ => body.wait_for_start(until).await,
        }
    }
}
