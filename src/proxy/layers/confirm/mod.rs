//! Answers a write only once a follow-up probe has seen its effect. The write itself is never repeated.

mod variables;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all};
use http::StatusCode;
use tokio::time::{Instant, sleep};
use tower::service_fn;

use self::variables::Variables;
use crate::body;
use crate::config::{Confirm, HttpProbe, Route};
use crate::destination::probe::{self, Miss};
use crate::message::Fields;
use crate::policy::gate::{Rank, Wish};
use crate::policy::matcher::{Content, ResponseView};
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;
use crate::proxy::service::ProxyService;
use crate::proxy::wait::Waiting;
use crate::redact::is_credential;
use crate::telemetry::{RequestEvent, Wait};
use crate::upstream::Endpoint;

/// How long the write's response may take to arrive whole, when the probe needs something from it.
const MIN_BODY_WAIT: Duration = Duration::from_secs(10);

pub fn layer(inner: impl ProxyService<Arc<Request>>) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| {
        if confirming_route(&request).is_none() || !request.call.may_intervene("confirm") {
            return Either::Left(inner.handle(request));
        }
        Either::Right(write_and_confirm(inner.clone(), request).boxed())
    })
}

fn confirming_route(request: &Request) -> Option<(&Route, &Confirm)> {
    let mut routes = request.call.config().routes_of(&request.plan);
    routes.find_map(|route| Some((route, route.confirm.as_ref()?)))
}

async fn write_and_confirm(
    inner: impl ProxyService<Arc<Request>>,
    request: Arc<Request>,
) -> Result<Answer, Problem> {
    let mut answer = inner.handle(request.clone()).await?;
    let Some((route, confirm)) = confirming_route(&request).filter(|_| answer.gave_up.is_none())
    else {
        return Ok(answer);
    };
    let seen = match make_probe(&request, confirm, &mut answer).await {
        None => return Ok(answer),
        Some(Ok(probe)) => {
            Watch {
                request: &request,
                confirm,
                probe,
                written: &answer.endpoint,
            }
            .run()
            .await
        }
        Some(Err(why)) => Err(why),
    };
    request.call.emit(RequestEvent::Confirmed(seen.is_ok()));
    let Err(why) = seen else {
        return Ok(answer);
    };
    let status = answer.response.head.status.as_u16();
    let cause = format!(
        "the write was answered {status}, but route `{}` could not confirm it: {why}",
        route.name
    );
    if confirm.fail {
        return Err(Problem::new(
            StatusCode::GATEWAY_TIMEOUT,
            "proxy_internal_response",
            cause,
        )
        .giving_up(Reason::Unconfirmed));
    }
    answer.gave_up = Some(Reason::Unconfirmed);
    answer.cause = Some(cause.into());
    Ok(answer)
}

/// The probe for this write, or why it cannot be made. `None` if `when` rules the response out.
async fn make_probe(
    request: &Arc<Request>,
    confirm: &Confirm,
    answer: &mut Answer,
) -> Option<Result<HttpProbe, String>> {
    let response = &mut answer.response;
    if confirm.when.matches(&response.view(Content::Unread)) == Some(false) {
        return None;
    }
    let mut inspect = request.call.config().inspect;
    inspect.wait = inspect.wait.max(MIN_BODY_WAIT);
    let received = response
        .body
        .inspect(&response.head.fields, request.call.quota(), inspect)
        .await;
    let (route, _) = confirming_route(request)?;
    let sent = request.body_prefix().filter(|_| route.request.reads_body());

    let request = request.clone();
    let head = response.head.clone();
    let endpoint = answer.endpoint.clone();
    body::search([sent, received], move |[sent, received]| {
        let (route, confirm) = confirming_route(&request)?;
        let variables = Variables {
            route,
            target: &request.call.target,
            endpoint: &endpoint,
            request: request.call.view(sent.as_ref().into()),
            response: ResponseView::new(&head, received.as_ref().into()),
        };
        match confirm.when.matches(&variables.response) {
            Some(true) => Some(confirm.probe(&|variable| variables.lookup(variable))),
            Some(false) => None,
            None => Some(Err(
                "too little of the response could be read to judge `when`".into(),
            )),
        }
    })
    .await
}

/// The rounds of probes that follow one write.
struct Watch<'a> {
    request: &'a Request,
    confirm: &'a Confirm,
    probe: HttpProbe,
    written: &'a Arc<Endpoint>,
}

impl Watch<'_> {
    /// The error says why the write was not seen.
    async fn run(&self) -> Result<(), String> {
        let call = &self.request.call;
        let waiting = Waiting::begin(call, Wait::Confirm)
            .map_err(|_| Problem::overloaded(call.quota()).message)?;
        let mut latest = "the gate let no probe through in time".to_owned();
        let result = waiting
            .until(self.time_limit(), pin!(self.run_rounds(&mut latest)))
            .await;
        match result {
            Ok(seen) => seen,
            Err(Reason::Shutdown) => Err("abide is shutting down".into()),
            Err(_) => Err(latest),
        }
    }

    /// The request's deadline. A slow write that has used it up still gets one unbroken run of passes.
    fn time_limit(&self) -> Instant {
        let run_ends = Instant::now() + self.confirm.interval * self.confirm.passes;
        if run_ends <= self.request.deadline() {
            return self.request.deadline();
        }
        run_ends + self.request.call.config().readiness.timeout
    }

    /// `latest` is kept up to date with why the write has not been seen yet.
    async fn run_rounds(&self, latest: &mut String) -> Result<(), String> {
        let mut passes = 0;
        loop {
            let mut pause = self.confirm.interval;
            match self.run_round().await? {
                None if passes + 1 >= self.confirm.passes => return Ok(()),
                None => {
                    passes += 1;
                    *latest = format!("only {passes} of {} passes", self.confirm.passes);
                }
                Some(miss) => {
                    let left = self.request.deadline() - Instant::now();
                    if miss.blocking || left.is_zero() {
                        return Err(miss.text);
                    }
                    if miss.delay > Some(left) {
                        return Err(format!(
                            "{}, and asks for a wait that is past the deadline",
                            miss.text
                        ));
                    }
                    passes = 0;
                    pause = pause.max(miss.delay.unwrap_or_default()).min(left);
                    *latest = miss.text;
                }
            }
            sleep(pause).await;
        }
    }

    async fn run_round(&self) -> Result<Option<Miss>, &'static str> {
        let config = self.request.call.config();
        let gate = &self.request.call.target.gate;
        // Each round waits at the gate as a new request does. While no endpoint is ready it stays out, because the
        // gate then admits one request at a time as a trial, and a probe's result would not open it.
        let mut _permit = None;
        if self.request.plan.terms.gated && !gate.ready_endpoints().is_empty() {
            let rank = Rank {
                holds: 0,
                arrived: Instant::now().into_std(),
            };
            _permit = Some(
                gate.permit(rank, Wish::default())
                    .await
                    .map_err(|_| "the upstream is blocked")?,
            );
        }
        let endpoints = self.endpoints_to_ask();
        if endpoints.is_empty() {
            return Ok(Some(Miss {
                blocking: false,
                text: "no endpoint is ready".into(),
                status: None,
                delay: None,
            }));
        }
        let inherited = inherited_fields(&self.request.call.head.fields);
        let ask = |endpoint| {
            probe::http(
                &self.probe,
                endpoint,
                &inherited,
                config.inspect,
                config.readiness.timeout,
            )
        };
        Ok(Miss::worst(
            join_all(
                endpoints
                    .iter()
                    .map(Arc::as_ref)
                    .map(ask)
                    .collect::<Vec<_>>(),
            )
            .await,
        ))
    }

    /// The endpoints that must show the write.
    fn endpoints_to_ask(&self) -> Vec<Arc<Endpoint>> {
        let gate = &self.request.call.target.gate;
        let ready = gate.ready_endpoints();
        // A reload may have brought in other servers, which never saw the write and would call anything deleted.
        let has_moved = !gate.has_endpoint(&self.written.url);
        if has_moved || (ready.is_empty() && !self.request.plan.terms.gated) {
            return vec![self.written.clone()];
        }
        ready
    }
}

/// The client's Host and credentials, which the probe carries too.
fn inherited_fields(client: &Fields) -> Fields {
    let mut fields = client.clone();
    fields.retain(|name| {
        name.eq_ignore_ascii_case(b"host") || is_credential(&String::from_utf8_lossy(name))
    });
    fields.remove("proxy-authorization");
    fields
}
