//! The failures that reached a client, and that nothing has made good since.
//!
//! A failure is made good when the tool makes the same call again and gets a final answer, whatever that is. For a
//! download that broke off or stalled, any call for the same path will do, since a watch goes on with another query.
//! For a host that could not be reached, any answer from that host will.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use tokio::time::Instant;

use crate::config::{BaseUrl, FOREVER};
use crate::policy::reason::Reason;
use crate::redact::GuardedHead;
use crate::telemetry::event::{Ending, Outcome, RequestEvent, RequestInfo};
use crate::telemetry::exchange::Role;
use crate::telemetry::text::human;

/// Beyond this the oldest is forgotten.
const MAX_SETBACKS: usize = 256;
/// A client that leaves an unanswered request sooner than this has changed its mind, and has not timed out.
pub const LEAST_SILENCE: Duration = Duration::from_secs(1);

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
    /// When it happened. For a silence, when that began.
    pub at: SystemTime,
    /// Whether any request has succeeded since, which suggests that the command can do without this one.
    pub is_outlived: bool,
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
    /// The client left after hearing nothing for this long. The server may hang, or this may be a long poll.
    Silence(Duration),
}

/// Which later request makes a failure good: one to this server, as `server_of` gives it, that is like this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Remedy(u64, Likeness);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Likeness {
    Any,
    SameResource(u64),
    SameCall { head: u64, body: u64 },
}

impl Remedy {
    fn of(request: &RequestInfo<'_>, likeness: Likeness) -> Self {
        Self(server_of(request.host.ok_or(&**request.upstream)), likeness)
    }

    fn same_resource(request: &RequestInfo<'_>) -> Self {
        Self::of(request, Likeness::SameResource(request.head.resource()))
    }

    fn same_call(request: &RequestInfo<'_>, body: u64) -> Self {
        let head = request.head.call();
        Self::of(request, Likeness::SameCall { head, body })
    }
}

/// Identifies an intercepted host, or else an upstream by its name. A CONNECT does not say whether TLS will follow,
/// so the scheme is left out.
fn server_of(host: Result<&BaseUrl, &str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    host.map(|url| (url.host(), url.port())).hash(&mut hasher);
    hasher.finish()
}

impl Mishap {
    /// With whether it is transient. `None` unless the event is a failure that the client sees.
    fn of(request: &RequestInfo<'_>, event: &RequestEvent<'_>) -> Option<(Self, bool)> {
        let silence = |length: Duration| {
            let is_timeout = length >= LEAST_SILENCE && !request.head.asks_to_wait();
            is_timeout.then_some((Self::Silence(length), true))
        };
        let ending = match event {
            RequestEvent::BrokeOff(error) => {
                let cause = format!("its response broke off: {error}");
                return Some((Self::Failure(cause), true));
            }
            RequestEvent::Stalled(length) => return silence(*length),
            RequestEvent::Finished(ending) => ending,
            _ => return None,
        };
        let counts = request.counts;
        let was_trying = counts.interventions > 0 || request.head.method == Method::CONNECT;
        match ending.outcome {
            Outcome::Cancelled if was_trying => Some((Self::Abandoned(ending.took), true)),
            Outcome::Cancelled if counts.attempts > 0 => silence(ending.took),
            // Under `--observe`, a response that a rule finds transient goes straight to the client.
            Outcome::Direct if counts.attempts == 1 && counts.rule.is_some() => {
                Some((Self::Response(ending.status?), true))
            }
            Outcome::GaveUp => {
                let cause = ending.cause.map(|cause| Self::Failure(cause.into()));
                let is_transient = match ending.gave_up {
                    None | Some(Reason::Shutdown) => false,
                    Some(Reason::Blocked) => ending.is_host_down,
                    Some(_) => true,
                };
                Some((cause.or(ending.status.map(Self::Response))?, is_transient))
            }
            _ => None,
        }
    }
}

impl Setback {
    /// `None` unless the event is a failure that the client sees.
    pub fn of(request: &RequestInfo<'_>, event: &RequestEvent<'_>) -> Option<Self> {
        let (what, is_transient) = Mishap::of(request, event)?;
        Some(Self {
            upstream: request.upstream.clone(),
            host: request.host.cloned(),
            request: name(request),
            is_transient,
            not_before: (request.counts.server_delay)
                .map(|delay| Instant::now() + delay.min(FOREVER)),
            at: match what {
                Mishap::Silence(length) => SystemTime::now() - length,
                _ => SystemTime::now(),
            },
            what,
            is_outlived: false,
            remedy: match event {
                _ if request.head.method == Method::CONNECT => Remedy::of(request, Likeness::Any),
                RequestEvent::Finished(_) => Remedy::same_call(request, request.counts.body),
                _ => Remedy::same_resource(request),
            },
        })
    }

    /// The cause, if the tool cannot have been told it.
    pub fn unseen_cause(&self) -> Option<&str> {
        match &self.what {
            Mishap::Failure(cause) => Some(cause),
            _ => None,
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
            Mishap::Silence(length) => write!(
                f,
                "{request} was silent for {}, and its client left",
                human(*length)
            ),
        }
    }
}

/// How a line on stderr names a request.
pub fn name(request: &RequestInfo<'_>) -> String {
    match (request.head.method, request.host) {
        (&Method::CONNECT, Some(url)) => format!("a connection to {}", url.authority),
        (method, Some(url)) => format!("{method} {}{}", url.host(), request.path()),
        (method, None) => format!("{method} {}", request.path()),
    }
}

/// Both lists have the oldest first.
#[derive(Debug, Clone, Default)]
pub struct Setbacks {
    failures: VecDeque<Setback>,
    /// Every error response, transient or not. They are kept apart, so that a run of 404s pushes out no failure.
    errors: VecDeque<GivenError>,
}

#[derive(Debug, Clone)]
struct GivenError {
    remedy: Remedy,
    /// The time that its row in the table of errors has.
    at: SystemTime,
    noted: Instant,
}

impl Setbacks {
    pub(super) fn on(&mut self, request: &RequestInfo<'_>, event: &RequestEvent<'_>) {
        if let Some(new) = Setback::of(request, event) {
            self.failures.retain(|old| old.remedy != new.remedy);
            return push(&mut self.failures, new);
        }
        match event {
            RequestEvent::Copied(exchange) if exchange.role == Role::Error => {
                let error = GivenError {
                    remedy: Remedy::same_call(request, exchange.sent.digest()),
                    at: exchange.started + exchange.took,
                    noted: Instant::now(),
                };
                push(&mut self.errors, error);
            }
            RequestEvent::Finished(Ending {
                status: Some(status),
                ..
            }) if !self.is_empty() => self.on_answer(request, *status),
            _ => {}
        }
    }

    fn on_answer(&mut self, request: &RequestInfo<'_>, status: StatusCode) {
        let call = Remedy::same_call(request, request.counts.body);
        let remedies = [
            Remedy::of(request, Likeness::Any),
            Remedy::same_resource(request),
            call,
        ];
        self.failures.retain(|old| !remedies.contains(&old.remedy));
        for old in &mut self.failures {
            old.is_outlived |= status.as_u16() < 400;
        }
        // The request's own error may have been noted already.
        (self.errors).retain(|old| old.remedy != call || old.noted >= request.counts.started);
    }

    /// A tunnel to this host has been opened, whose answers abide will not see.
    pub(super) fn on_tunnel(&mut self, host: &BaseUrl) {
        let reached = Remedy(server_of(Ok(host)), Likeness::Any);
        self.failures.retain(|old| old.remedy != reached);
    }

    pub(super) fn awaits(&self, request: GuardedHead<'_>) -> bool {
        if self.is_empty() {
            return false;
        }
        let call = request.call();
        let failures = self.failures.iter().map(|old| old.remedy);
        let mut remedies = failures.chain(self.errors.iter().map(|old| old.remedy));
        remedies.any(|old| matches!(old.1, Likeness::SameCall { head, .. } if head == call))
    }

    fn is_empty(&self) -> bool {
        self.failures.is_empty() && self.errors.is_empty()
    }

    pub fn latest(&self) -> Option<&Setback> {
        self.failures.iter().max_by_key(|setback| setback.at)
    }

    pub fn transient(&self) -> impl Iterator<Item = &Setback> {
        self.failures.iter().filter(|setback| setback.is_transient)
    }

    /// Whether the error response of this millisecond is one that the tool did not get over.
    pub fn has_error_at(&self, millisecond: SystemTime) -> bool {
        let mut offsets = self
            .errors
            .iter()
            .map(|error| error.at.duration_since(millisecond));
        offsets.any(|offset| offset.is_ok_and(|offset| offset.as_millis() == 0))
    }
}

fn push<T>(list: &mut VecDeque<T>, new: T) {
    if list.len() == MAX_SETBACKS {
        list.pop_front();
    }
    list.push_back(new);
}
