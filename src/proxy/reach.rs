//! Waits for a host to accept a CONNECT's connection, by the same loop of attempts as a request.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::answer::{Attempted, Judged};
use super::arrival::Arrival;
use super::layers::retry;
use super::problem::Problem;
use super::request::{Call, Request};
use super::upstream::Target;
use crate::body::{Payload, Upload};
use crate::message::{Fields, RequestHead, ResponseHead};
use crate::policy::judge::Judgement;
use crate::policy::matcher::Content;
use crate::telemetry::{Ending, Outcome, RequestEvent};
use crate::upstream::{Failure, Response};

/// A CONNECT that has failed to reach its host. From here on it counts as a request, and dropping it counts as
/// its client leaving.
pub struct Reaching {
    request: Arc<Request>,
    is_finished: bool,
}

impl Reaching {
    /// It tries until `deadline` after `started`, or less if the host is unproven or has been waited out.
    pub fn new(
        target: &Arc<Target>,
        head: &RequestHead,
        started: Instant,
        deadline: Duration,
    ) -> Self {
        let call = Arc::new(Call::new(target.clone(), head.clone(), Arrival::default()));
        let mut plan = call.config().plan(&call.view(Content::Opaque));
        plan.terms.deadline = deadline;
        plan.terms.max_attempts = None;
        plan.terms.idempotent = true;
        plan.terms.gated = true;
        let request = Request {
            call,
            plan,
            upload: Upload::default(),
            started,
            overrides: Fields::default(),
        };
        Self {
            request: Arc::new(request),
            is_finished: false,
        }
    }

    /// `failure` is that of the first try. The error has the last one's.
    pub async fn retry<T, F: Future<Output = Result<T, Failure>>>(
        &mut self,
        failure: Failure,
        connect: impl Fn() -> F,
    ) -> Result<T, (Failure, Problem)> {
        let latest = Mutex::new(Err(failure));
        let target = &self.request.call.target;
        let mut is_first = true;
        let attempt = |_| {
            let connecting = (!std::mem::take(&mut is_first)).then(&connect);
            let latest = &latest;
            async move {
                if let Some(connecting) = connecting {
                    let result = connecting.await;
                    *latest.lock() = result;
                }
                let result = latest
                    .lock()
                    .as_ref()
                    .map(|_| connected())
                    .map_err(Clone::clone);
                let permit = target.gate.bypass(None);
                Ok(Attempted {
                    endpoint: permit.endpoint().clone(),
                    endpoint_id: permit.endpoint_id(),
                    began: Instant::now(),
                    result,
                })
            }
        };
        let ended = retry::run(&self.request, attempt).await;
        match (latest.into_inner(), ended) {
            (Ok(connection), _) => {
                self.finish(Outcome::Recovered, Some(StatusCode::OK), None);
                Ok(connection)
            }
            (Err(failure), ended) => {
                let problem = Problem {
                    // A 503 would make the tool's own retries wait for a mistyped name.
                    status: StatusCode::BAD_GATEWAY,
                    gave_up: ended.err().and_then(|problem| problem.gave_up),
                    ..Problem::from(&failure)
                };
                Err((failure, problem))
            }
        }
    }

    pub fn give_up(mut self, problem: Problem) -> Problem {
        self.finish(Outcome::GaveUp, Some(problem.status), Some(&problem));
        problem
    }

    /// The client is left to try for itself, through a tunnel.
    pub fn hand_over(mut self) {
        self.finish(Outcome::Direct, Some(StatusCode::OK), None);
    }

    fn finish(&mut self, outcome: Outcome, status: Option<StatusCode>, problem: Option<&Problem>) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        self.request.call.emit(RequestEvent::Finished(Ending {
            outcome,
            status,
            gave_up: problem.and_then(|problem| problem.gave_up),
            is_host_down: false,
            cause: problem.map(|problem| &*problem.message),
            took: self.request.started.elapsed(),
        }));
    }
}

impl Drop for Reaching {
    fn drop(&mut self) {
        self.finish(Outcome::Cancelled, None, None);
    }
}

/// To the loop of attempts, a connection is the 200 that the CONNECT is about to get.
fn connected() -> Judged {
    Judged {
        response: Response::new(ResponseHead::new(StatusCode::OK), Payload::default()),
        judgement: Judgement::Final(None),
    }
}
