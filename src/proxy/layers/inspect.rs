//! Reads as much of a response as the rules need in order to judge it, and no more.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http_body::Body;
use tokio::time::Instant;
use tower::service_fn;

use crate::body::{self, Prefix};
use crate::message::{Fields, ResponseHead};
use crate::policy::event_stream;
use crate::policy::judge::{self, Judgement, Missing};
use crate::policy::matcher::{Content, Opening, ResponseView, Sample};
use crate::proxy::answer::Judged;
use crate::proxy::request::{Dispatch, Request};
use crate::proxy::service::ProxyService;
use crate::upstream::{Failure, FailureKind, Response};

/// How long a head is kept back for its body to begin. A break in that time can still be retried.
const SHORT_WAIT: Duration = Duration::from_millis(250);
/// A body of a known length up to this is waited for whole.
const SHORT_BODY: u64 = 64 << 10;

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
                Box::pin(wait_for_body(&request, &mut response)).await?;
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
    let rules = request.call.config().rules_for(head.status);
    if rules.is_empty() {
        return Ok(Judgement::Final(None));
    }
    let response = ResponseView {
        opening,
        ..ResponseView::new(head, received)
    };
    let finding = judge::find(
        rules,
        &request.call.view(sent),
        request.plan.terms.idempotent,
        &response,
    )?;
    finding.into_judgement(&response, SystemTime::now)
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

/// A body that breaks before its head has gone out is a failed attempt, and no broken response.
async fn wait_for_body(request: &Request, response: &mut Response) -> Result<(), Failure> {
    let fields = &response.head.fields;
    let body = &mut response.body;
    let may_resend = request.plan.terms.idempotent && request.upload.is_replayable();
    if may_resend && !fields.is_event_stream() && !fields.is_grpc() {
        let until = Instant::now() + SHORT_WAIT;
        match body.size_hint().exact() {
            Some(..=SHORT_BODY) => {
                body.read_ahead(request.call.quota(), SHORT_BODY, until)
                    .await
            }
            _ => body.wait_for_start(until).await,
        }
    }
    match body.failure() {
        Some(_) => {
            let text = format!(
                "the upstream's {} response broke off",
                response.head.status.as_u16()
            );
            Err(Failure::new(FailureKind::Closed, text))
        }
        None => Ok(()),
    }
}
