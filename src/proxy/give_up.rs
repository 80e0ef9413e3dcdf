//! Puts into words why a request was given up without a response.

use http::StatusCode;

use super::problem::Problem;
use super::request::Request;
use crate::policy::readiness::State;
use crate::policy::reason::Reason;
use crate::upstream::Failure;

/// A wait that runs out while the gate is closed has failed because of the gate.
pub fn blame_gate(request: &Request, reason: Reason) -> Reason {
    let is_closed = || request.plan.terms.gated && request.call.target.gate.state() != State::Ready;
    match reason {
        Reason::Deadline if is_closed() => Reason::NotReady,
        reason => reason,
    }
}

/// For a request whose last attempt got no response.
pub fn failed(failure: &Failure, reason: Reason) -> Problem {
    let mut problem = Problem::from(failure).giving_up(reason);
    // This host is unproven or waited out. A 503 would make the tool's own retries wait for it too.
    if reason == Reason::NotReady {
        problem.status = StatusCode::BAD_GATEWAY;
    }
    problem
}

/// For a request of which no attempt can have run.
pub fn unsent(request: &Request, reason: Reason) -> Problem {
    let name = &request.call.config().name;
    let gate = request.call.target.gate.status();
    let problem = match reason {
        Reason::Blocked => {
            // A gate that has given up is still waiting.
            let state = if gate.state == State::Waiting {
                "not ready"
            } else {
                "blocked"
            };
            let message = format!("upstream {name} is {state}: {}", gate.cause());
            Problem::new(StatusCode::BAD_GATEWAY, "destination_unavailable", message)
        }
        Reason::NotReady => {
            let message = format!(
                "upstream {name} is not ready ({}): {}",
                gate.state,
                gate.cause()
            );
            Problem::unavailable("destination_unavailable", message)
        }
        Reason::Overloaded => Problem::overloaded(request.call.quota()),
        Reason::Shutdown => Problem::shutting_down(),
        _ => {
            let message = format!(
                "the request was still queued for upstream {name}, behind max_concurrent, rate or a saved write"
            );
            Problem::unavailable("connection_limit_reached", message)
        }
    };
    problem.giving_up(reason)
}
