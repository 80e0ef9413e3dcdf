//! A client's resend of a saved write joins the delivery that is still going on, and is not sent a second time.
//!
//! An SDK that times out leaves, and sends its write again. abide has kept the first, so without this the upstream
//! would get both. Two requests are one write only if the client says so with a key, and if their caller, target and
//! body are the same. The table holds an entry from before the write is saved until its outcome is known. Whoever finds
//! an entry waits in it, and is given that outcome.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::body::Payload;
use crate::learn::fingerprint::BodyDigest;
use crate::proxy::answer::Answer;
use crate::proxy::layers::detach::Detached;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;
use crate::proxy::wait::Waiting;
use crate::redact;
use crate::sys::blocking;
use crate::telemetry::Wait;
use crate::upstream::Response;

/// The headers by which a client says that two requests are one.
const KEYS: [&str; 2] = ["idempotency-key", "amz-sdk-invocation-id"];

type Outcome = Result<Answer, Problem>;

/// The resends that wait, by their write's digest. `limits.waiting` bounds them, and the saved writes the entries.
static DELIVERIES: Mutex<BTreeMap<Vec<u8>, Vec<oneshot::Sender<Outcome>>>> =
    Mutex::new(BTreeMap::new());

pub enum Arrival {
    /// Nobody is delivering this write.
    First(Delivery),
    Resend(oneshot::Receiver<Outcome>),
}

/// A write's entry in the table, which goes with it. A write without a key has none.
pub struct Delivery(Option<Vec<u8>>);

pub async fn arrive(request: &Arc<Request>) -> Arrival {
    let Some(digest) = digest(request).await else {
        return Arrival::First(Delivery(None));
    };
    let mut deliveries = DELIVERIES.lock();
    let Some(resends) = deliveries.get_mut(&digest) else {
        deliveries.insert(digest.clone(), Vec::new());
        return Arrival::First(Delivery(Some(digest)));
    };
    let (sender, outcome) = oneshot::channel();
    resends.retain(|resend| !resend.is_closed());
    resends.push(sender);
    Arrival::Resend(outcome)
}

async fn digest(request: &Request) -> Option<Vec<u8>> {
    let call = &request.call;
    let key = KEYS.iter().find_map(|name| call.head.fields.get(name));
    let key = key.filter(|key| !key.is_empty())?;
    let host = call.target.host.as_ref().map(ToString::to_string);
    let caller: Vec<&[u8]> = redact::caller(&call.head).collect();
    let (upstream, method, target) = (&call.config().name, &call.head.method, call.head.target());
    let mut digest = BodyDigest::default();
    writeln!(
        digest,
        "{:?}",
        (upstream, host, method, target, key, caller)
    )
    .ok()?;
    let body = request.upload.spool().cloned().unwrap_or_default();
    let finish = move || body.write_to(&mut digest).ok().map(|()| digest.finish());
    blocking::SPOOL.run(finish).await
}

/// Waits for the outcome of the write that this request repeats.
pub async fn wait(
    request: &Request,
    detached: &Detached,
    outcome: oneshot::Receiver<Outcome>,
) -> Outcome {
    detached.slot.leave();
    let unfinished = |reason| in_doubt("the same write is still being delivered").giving_up(reason);
    let why = Wait::HeldUngated("the same write is being delivered");
    let waiting = Waiting::begin(&request.call, why).map_err(unfinished)?;
    tokio::select! {
        biased;
        () = detached.client_gone.cancelled() => Err(Problem::client_left("the client left")),
        outcome = waiting.until(request.deadline(), outcome) => {
            outcome.map_err(unfinished)?.unwrap_or_else(|_| Err(in_doubt("the same write was abandoned")))
        }
    }
}

fn in_doubt(what: &str) -> Problem {
    let message = format!("{what}; it may have run");
    let mut problem = Problem::new(
        StatusCode::GATEWAY_TIMEOUT,
        "http_response_timeout",
        message,
    );
    problem.in_doubt = true;
    problem
}

impl Delivery {
    /// Gives each resend that still waits a copy of the outcome, and returns whether there was one. A body that is too
    /// large to copy goes to the latest resend, if the first client `has_left`.
    pub async fn share(mut self, request: &Request, outcome: &mut Outcome, has_left: bool) -> bool {
        let mut resends = self.close();
        resends.retain(|resend| !resend.is_closed());
        let call = &request.call;
        let (mut is_told, mut is_body_taken) = (false, false);
        let inspect = call.config().inspect;
        for resend in resends.into_iter().rev() {
            let answer = match outcome {
                Ok(answer) => answer,
                Err(problem) => {
                    is_told |= resend.send(Err(problem.clone())).is_ok();
                    continue;
                }
            };
            let Response { head, body, .. } = &mut *answer.response;
            body.read_ahead(call.quota(), inspect.max, Instant::now() + inspect.wait)
                .await;
            let body = match body.copy_start(usize::MAX) {
                (bytes, true) if body.trailers().is_none() && !is_body_taken => {
                    Payload::whole(bytes)
                }
                _ if has_left && !is_body_taken => {
                    is_body_taken = true;
                    std::mem::take(body)
                }
                _ => {
                    _ = resend.send(Err(in_doubt(
                        "another client has the answer to the same write",
                    )));
                    continue;
                }
            };
            let copy = Answer {
                rule: answer.rule.clone(),
                gave_up: answer.gave_up,
                in_doubt: answer.in_doubt,
                ..Answer::new(Response::new(head.clone(), body), answer.endpoint.clone())
            };
            is_told |= resend.send(Ok(copy)).is_ok();
        }
        is_told
    }

    fn close(&mut self) -> Vec<oneshot::Sender<Outcome>> {
        let entry = self
            .0
            .take()
            .and_then(|digest| DELIVERIES.lock().remove(&digest));
        entry.unwrap_or_default()
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.close();
    }
}
