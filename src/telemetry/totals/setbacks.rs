//! The failures that reached a client, and that nothing has made good since.
//!
//! A failure is made good when the tool makes the same call again and gets a final answer, whatever that is. For a
//! download that broke off, any such call for the same path will do, since a watch goes on with another query. For a
//! host that could not be reached, any answer from that host will.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use tokio::time::Instant;

use crate::config::{BaseUrl, FOREVER};
use crate::policy::reason::Reason;
use crate::telemetry::event::{Outcome, RequestEvent, RequestInfo};
use crate::telemetry::text::human;

/// Beyond this the oldest is forgotten.
const MAX_SETBACKS: usize = 256;

#[derive(Debug, Clone)]
pub struct Setback {
    pub upstream: Arc<str>,
    /// Present if the request came through the forward proxy.
    pub host: Option<BaseUrl>,
    /// Such as `GET example.com/a`.
    request: String,
    pub what: Mishap,
    /// Whether the same call may well succeed later.
    pub is_transient: bool,
    /// The end of the delay that the server asked for.
    pub not_before: Option<Instant>,
    pub at: SystemTime,
    remedy: Remedy,
}

#[derive(Debug, Clone)]
pub enum Mishap {
    /// The client was given the upstream's own error.
    Response(StatusCode),
    /// There was no response to give, or no whole one. This is why.
    Failure(String),
    /// The client left after this long, while abide was trying.
    Abandoned(Duration),
}

/// Which later request to the same host makes a failure good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Remedy {
    Any,
    SameResource(u64),
    SameCall(u64),
}

impl Setback {
    /// `None` unless the event is a failure that the client sees.
    pub fn of(request: &RequestInfo<'_>, event: &RequestEvent<'_>) -> Option<Self> {
        let (what, is_transient) = match event {
            RequestEvent::BrokeOff(error) => {
                let cause = format!("its response broke off: {error}");
                (Mishap::Failure(cause), true)
            }
            RequestEvent::Finished(ending) => match ending.outcome {
                // Tools cancel healthy requests all the time, such as a watch that has seen enough.
                Outcome::Cancelled if request.counts.interventions > 0 => {
                    (Mishap::Abandoned(ending.took), true)
                }
                Outcome::GaveUp => {
                    let cause = ending.cause.map(|cause| Mishap::Failure(cause.into()));
                    let is_transient = match ending.gave_up {
                        None | Some(Reason::Shutdown) => false,
                        Some(Reason::Blocked) => ending.is_host_down,
                        Some(_) => true,
                    };
                    (cause.or(ending.status.map(Mishap::Response))?, is_transient)
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(Self {
            upstream: request.upstream.clone(),
            host: request.host.cloned(),
            request: name(request),
            what,
            is_transient,
            not_before: (request.counts.server_delay)
                .map(|delay| Instant::now() + delay.min(FOREVER)),
            at: SystemTime::now(),
            remedy: match event {
                _ if request.head.method == Method::CONNECT => Remedy::Any,
                RequestEvent::BrokeOff(_) => Remedy::SameResource(request.head.resource()),
                _ => Remedy::SameCall(request.head.call()),
            },
        })
    }

    /// The cause, if the tool cannot have been told it.
    pub fn unseen_cause(&self) -> Option<&str> {
        match &self.what {
            Mishap::Failure(cause) => Some(cause),
            Mishap::Response(_) | Mishap::Abandoned(_) => None,
        }
    }

    fn is_at_host_of(&self, request: &RequestInfo<'_>) -> bool {
        match (&self.host, request.host) {
            (Some(own), Some(other)) => is_same_server(own, other),
            (own, other) => own.is_none() && other.is_none() && self.upstream == *request.upstream,
        }
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let request = &self.request;
        match &self.what {
            Mishap::Response(status) => write!(f, "{request} got {}", status.as_u16()),
            Mishap::Failure(cause) => write!(f, "{request} failed: {cause}"),
            Mishap::Abandoned(after) => write!(f, "{request} lost its client at {}", human(*after)),
        }
    }
}

/// A CONNECT does not say whether TLS will follow, so the scheme is left out.
fn is_same_server(a: &BaseUrl, b: &BaseUrl) -> bool {
    a.port() == b.port() && a.host() == b.host()
}

/// How a line on stderr names a request.
pub fn name(request: &RequestInfo<'_>) -> String {
    match (request.head.method, request.host) {
        (&Method::CONNECT, Some(url)) => format!("a connection to {}", url.authority),
        (method, Some(url)) => format!("{method} {}{}", url.host(), request.path()),
        (method, None) => format!("{method} {}", request.path()),
    }
}

/// Oldest first.
#[derive(Debug, Clone, Default)]
pub struct Setbacks(pub Vec<Setback>);

impl Setbacks {
    pub(super) fn on(&mut self, request: &RequestInfo<'_>, event: &RequestEvent<'_>) {
        if let Some(new) = Setback::of(request, event) {
            let is_same = |old: &Setback| old.remedy == new.remedy && old.is_at_host_of(request);
            self.0.retain(|old| !is_same(old));
            if self.0.len() == MAX_SETBACKS {
                self.0.remove(0);
            }
            self.0.push(new);
        } else if let RequestEvent::Finished(ending) = event
            && ending.status.is_some()
            && !self.0.is_empty()
        {
            let remedies = [
                Remedy::Any,
                Remedy::SameResource(request.head.resource()),
                Remedy::SameCall(request.head.call()),
            ];
            (self.0).retain(|old| !(remedies.contains(&old.remedy) && old.is_at_host_of(request)));
        }
    }

    /// A tunnel to this host has been opened, whose answers abide will not see.
    pub(super) fn on_tunnel(&mut self, host: &BaseUrl) {
        let is_there =
            |old: &Setback| (old.host.as_ref()).is_some_and(|own| is_same_server(own, host));
        self.0
            .retain(|old| !(old.remedy == Remedy::Any && is_there(old)));
    }

    pub fn transient(&self) -> impl DoubleEndedIterator<Item = &Setback> {
        self.0.iter().filter(|setback| setback.is_transient)
    }
}
