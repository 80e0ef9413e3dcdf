//! Waiting for a host to accept a connection, where the gate does not do it: for a CONNECT, and for a host that
//! may not exist.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, sleep_until};

use super::arrival::Arrival;
use super::problem::Problem;
use super::request::Call;
use super::upstream::Target;
use super::wait::Waiting;
use crate::config::FOREVER;
use crate::message::RequestHead;
use crate::policy::reason::Reason;
use crate::policy::retry::NOT_SENT;
use crate::telemetry::{Ending, Got, Outcome, RequestEvent, Wait};
use crate::upstream::Failure;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Waits before the next try at a connection. It fails if `ends` has passed, or waiting cannot help.
pub(super) async fn pause(call: &Call, failure: &Failure, ends: Instant) -> Result<(), Reason> {
    let now = Instant::now();
    if failure.is_misconfiguration() {
        return Err(Reason::Blocked);
    }
    if now >= ends {
        return Err(Reason::NotReady);
    }
    let counts = call.tally.lock().counts.clone();
    if counts.interventions == 0 {
        call.emit(RequestEvent::Retrying {
            got: Got::Failure(&failure.text),
            rule: &NOT_SENT.into(),
            delay: Duration::ZERO,
        });
    }
    let delay = (counts.waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    let waiting = Waiting::begin(call, Wait::HeldUngated(&failure.text))?;
    let rest = pin!(sleep_until(ends.min(now + delay)));
    waiting.until(now + FOREVER, rest).await
}

/// It is a 502 without `Retry-After`, since a 503 would make the tool's own retries wait for a mistyped name.
pub(super) fn unreachable(failure: &Failure, reason: Reason) -> Problem {
    Problem {
        status: StatusCode::BAD_GATEWAY,
        ..Problem::from(failure).giving_up(reason)
    }
}

/// A CONNECT that has failed to reach its host. From here on it counts as a request, and dropping it counts as
/// its client leaving.
pub struct Reaching(Option<Call>);

impl Reaching {
    pub fn new(target: &Arc<Target>, head: &RequestHead) -> Self {
        let call = Call::new(target.clone(), head.clone(), Arrival::default());
        Self(Some(call))
    }

    /// Goes on trying until `ends`. `failure` is that of the first try.
    pub async fn retry<T, F: Future<Output = Result<T, Failure>>>(
        &mut self,
        mut failure: Failure,
        ends: Instant,
        connect: impl Fn() -> F,
    ) -> Result<T, (Failure, Reason)> {
        while let Some(call) = &self.0 {
            if let Err(reason) = pause(call, &failure, ends).await {
                return Err((failure, reason));
            }
            match connect().await {
                Ok(connected) => {
                    self.finish(Outcome::Recovered, Some(StatusCode::OK), None);
                    return Ok(connected);
                }
                Err(next) => failure = next,
            }
        }
        Err((failure, Reason::Attempts))
    }

    pub fn give_up(mut self, failure: &Failure, reason: Reason) -> Problem {
        let problem = unreachable(failure, reason);
        self.finish(Outcome::GaveUp, Some(problem.status), Some(&problem));
        problem
    }

    /// The client is left to try for itself, through a tunnel.
    pub fn hand_over(mut self) {
        self.finish(Outcome::Direct, Some(StatusCode::OK), None);
    }

    fn finish(&mut self, outcome: Outcome, status: Option<StatusCode>, problem: Option<&Problem>) {
        let Some(call) = self.0.take() else { return };
        let took = call.tally.lock().counts.started.elapsed();
        call.emit(RequestEvent::Finished(Ending {
            outcome,
            status,
            gave_up: problem.and_then(|problem| problem.gave_up),
            cause: problem.map(|problem| &*problem.message),
            took,
        }));
    }
}

impl Drop for Reaching {
    fn drop(&mut self) {
        self.finish(Outcome::Cancelled, None, None);
    }
}
