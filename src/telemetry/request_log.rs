//! The subscriber that writes log lines.
//!
//! An eventful request gets two: one when it first has to wait, and one when it ends.

use tracing::{debug, info, warn};

use super::event::{Ending, Event, Got, Outcome, RequestEvent, RequestInfo, Subscriber, Wait};
use super::log;
use super::text::{human, shortened};
use crate::config::LogRequests;
use crate::policy::gate::Change;
use crate::policy::known_host::Unread;
use crate::policy::readiness::State;
use crate::policy::reason::Reason;

pub struct RequestLog;

/// Logs with the fields that name a request. The query is left out, as it may hold a secret.
macro_rules! tell {
    ($level:ident, $request:expr, $($fields:tt)*) => {
        $level!(
            target: log::REQUEST,
            upstream = &**$request.upstream,
            host = $request.host.map(|url| url.authority.as_str()),
            method = shortened($request.head.method.as_str()),
            path = $request.path(),
            $($fields)*
        )
    };
}

impl Subscriber for RequestLog {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Request(request, RequestEvent::LeftUndelivered { id }) => {
                tell!(
                    warn,
                    request,
                    id,
                    "a write was not delivered; it is saved for `abide undelivered`"
                );
            }
            Event::Request(request, event) => match log::requests() {
                LogRequests::None => {}
                LogRequests::Eventful if request.counts.id.is_none() => {}
                wanted => log_request(request, event, wanted),
            },
            Event::GateChanged { upstream, change } => log_change(upstream, change),
            Event::Tunnelled { host, why } if why != Unread::NotIntercepted => {
                let host = host.authority.as_str();
                info!(target: log::REQUEST, host, reason = %why, "tunnelled");
            }
            Event::EndpointSetAside {
                upstream,
                endpoint,
                reason,
            } => match reason {
                Some(reason) => {
                    warn!(target: log::GATE, upstream, endpoint, reason, "endpoint is set aside")
                }
                None => info!(target: log::GATE, upstream, endpoint, "endpoint is back in use"),
            },
            Event::ProbeSetAside {
                upstream,
                endpoint,
                reason,
            } => {
                warn!(target: log::GATE, upstream, endpoint, reason, "a preset's probe is set aside");
            }
            _ => {}
        }
    }
}

fn log_request(request: &RequestInfo<'_>, event: &RequestEvent<'_>, wanted: LogRequests) {
    let is_first = request.counts.interventions == 1;
    let follows_failed_connect = request.counts.interventions == 2 && request.counts.attempts == 0;
    match *event {
        // A failed connection has no delay of its own: the gate takes over, and says so.
        RequestEvent::Retrying {
            endpoint,
            got,
            rule,
            delay,
        } if !delay.is_zero() || matches!(got, Got::Response(_)) => {
            let rule = &**rule;
            let got = got.to_string();
            let attempt = request.counts.attempts;
            let wait = human(delay);
            // An intercepted host is named already.
            let endpoint = request.host.is_none().then(|| endpoint.to_string());
            if is_first {
                tell!(
                    info, request, rule, got, attempt, wait, endpoint, "retrying"
                );
            } else {
                tell!(
                    debug, request, rule, got, attempt, wait, endpoint, "retrying"
                );
            }
        }
        RequestEvent::WaitBegan(
            Wait::Held(reason) | Wait::HeldUngated(reason) | Wait::Paced(reason),
        ) if is_first || follows_failed_connect => {
            tell!(info, request, reason, "holding")
        }
        RequestEvent::Finished(ending) => {
            let is_eventful = request.counts.interventions > 0 || ending.outcome == Outcome::GaveUp;
            if is_eventful || wanted == LogRequests::All {
                log_ending(request, ending);
            }
        }
        RequestEvent::Observed { rule } => {
            tell!(info, request, rule = &**rule, "would have held or retried")
        }
        RequestEvent::Resumed { offset } => {
            tell!(info, request, offset, "resumed a response that broke off")
        }
        RequestEvent::ResumeFailed { why } => tell!(warn, request, cause = why, "cannot resume"),
        RequestEvent::BrokeOff(error) => {
            tell!(warn, request, cause = %error, "the response broke off")
        }
        _ => {}
    }
}

fn log_ending(request: &RequestInfo<'_>, ending: Ending<'_>) {
    let status = ending.status.map(|status| status.as_u16());
    let rule = request.counts.rule.as_deref();
    let attempts = request.counts.attempts;
    let waited = human(request.counts.waited);
    let confirmed = request.counts.confirmed.then_some("yes");
    match ending.outcome {
        Outcome::Direct => tell!(
            info,
            request,
            status,
            took = human(ending.took),
            confirmed,
            "passed"
        ),
        Outcome::Recovered => tell!(
            info,
            request,
            rule,
            status,
            attempts,
            waited,
            confirmed,
            "recovered"
        ),
        Outcome::Failed => tell!(
            info,
            request,
            rule,
            status,
            attempts,
            waited,
            "failed with an error that is not retried"
        ),
        Outcome::Cancelled => tell!(
            info,
            request,
            rule,
            attempts,
            waited,
            "cancelled: the client left"
        ),
        Outcome::GaveUp => {
            let reason = ending.gave_up.map(Reason::as_str);
            let hint = ending.gave_up.map(Reason::remedy);
            let cause = ending.cause;
            tell!(
                warn, request, reason, rule, status, attempts, waited, cause, hint, "gave up"
            );
        }
    }
}

fn log_change(upstream: &str, change: &Change) {
    let Change { state, reason, .. } = change;
    let endpoint = change.endpoint.as_deref();
    // Each kind of line is rationed on its own, so each has its own statement.
    match (change.of_gate, state) {
        (true, State::Ready | State::Paused) => {
            info!(target: log::GATE, upstream, endpoint, reason, "upstream is {state}")
        }
        (true, _) => warn!(target: log::GATE, upstream, endpoint, reason, "upstream is {state}"),
        (false, State::Ready) => {
            info!(target: log::GATE, upstream, endpoint, reason, "endpoint is {state}")
        }
        (false, _) => warn!(target: log::GATE, upstream, endpoint, reason, "endpoint is {state}"),
    }
}
