//! Turns an answer or a problem into the response that the client is given.

use std::convert::Infallible;

use futures_util::FutureExt;
use tower::service_fn;

use crate::message::Fields;
use crate::policy::reason::Reason;
use crate::proxy::answer::Answer;
use crate::proxy::problem::Problem;
use crate::proxy::request::{Call, Incoming};
use crate::proxy::service::ProxyService;
use crate::proxy::{headers, rewrite};
use crate::upstream::Response;

pub fn layer(
    inner: impl ProxyService<Incoming>,
) -> impl ProxyService<Incoming, Box<Response>, Infallible> {
    service_fn(move |incoming: Incoming| {
        let call = incoming.call.clone();
        inner
            .handle(incoming)
            .map(move |result| Ok(respond(&call, result)))
    })
}

fn respond(call: &Call, result: Result<Answer, Problem>) -> Box<Response> {
    let (gave_up, mut response) = match result {
        Ok(answer) => (answer.gave_up, relay(call, answer)),
        Err(problem)
            if call.arrival.mirrors
                && let Some(mut cut) = problem.breakdown.take_cut() =>
        {
            headers::relay(&mut cut.head, call.head.version, true);
            (problem.gave_up, cut)
        }
        Err(problem) if call.head.fields.is_grpc() => {
            (problem.gave_up, problem.into_grpc_response())
        }
        Err(problem) => (
            problem.gave_up,
            problem.into_response_with(&call.config().error_members),
        ),
    };
    add_own_fields(call, gave_up, &mut response.head.fields);
    response
}

fn relay(call: &Call, answer: Answer) -> Box<Response> {
    let mut response = answer.response;
    let fields = &mut response.head.fields;
    let names = &call.config().rewrite_urls;
    // A client of the forward proxy comes back through it by itself.
    if call.target.host.is_none() && names.iter().any(|name| fields.contains(name.as_str())) {
        let own = rewrite::own_urls(call.target.urls(), &answer.endpoint, &call.head.fields);
        rewrite::urls(fields, names, &own, &listener_origin(call));
    }
    headers::relay(&mut response.head, call.head.version, call.arrival.mirrors);
    response
}

/// The origin by which the client knows abide.
fn listener_origin(call: &Call) -> String {
    let scheme = if call.arrival.is_tls { "https" } else { "http" };
    match &call.arrival.address {
        Some(address) => format!("{scheme}://{address}"),
        None => {
            // A client of a Unix socket may have named no host.
            let host = call
                .head
                .fields
                .text("host")
                .filter(|host| !host.is_empty());
            format!("{scheme}://{}", host.unwrap_or("localhost"))
        }
    }
}

/// A request that abide had nothing to do for gets none.
fn add_own_fields(call: &Call, gave_up: Option<Reason>, fields: &mut Fields) {
    let counts = &call.tally.lock().counts;
    if counts.interventions == 0 && counts.waited.is_zero() && gave_up.is_none() {
        return;
    }
    fields.set("abide-attempts", counts.attempts.to_string());
    fields.set("abide-waited-ms", counts.waited.as_millis().to_string());
    if let Some(reason) = gave_up {
        fields.set("abide-gave-up", reason.as_str());
    }
}
