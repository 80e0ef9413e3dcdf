//! The events, and how they reach their subscribers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::Serialize;
use tokio::time::Instant;

use super::exchange::Exchange;
use super::text::shortened;
use crate::body::BodyError;
use crate::config::BaseUrl;
use crate::message::ResponseHead;
use crate::policy::gate::Change;
use crate::policy::grpc;
use crate::policy::known_host::Unread;
use crate::policy::reason::Reason;
use crate::redact::GuardedHead;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Request(&'a RequestInfo<'a>, &'a RequestEvent<'a>),
    GateChanged {
        upstream: &'a str,
        change: &'a Change,
    },
    /// A preset's probe no longer counts, since it has only been denied.
    ProbeSetAside {
        upstream: &'a str,
        endpoint: &'a str,
        reason: &'a str,
    },
    /// Traffic is kept from an endpoint that does worse than its peers. Without a reason, it is back in use.
    EndpointSetAside {
        upstream: &'a str,
        endpoint: &'a str,
        reason: Option<&'a str>,
    },
    /// An attempt has ended at a gate with several endpoints. `url_index` is its URL's position in the configuration.
    EndpointAttempted {
        url_index: usize,
        has_failed: bool,
        took: Duration,
    },
    /// A round of the user's probes has ended.
    Probed {
        endpoint: &'a str,
        passed: bool,
    },
    /// The forward proxy passes a connection unread.
    Tunnelled {
        host: &'a BaseUrl,
        why: Unread,
    },
    /// A client of a host that `intercept` names has refused abide's certificate, or has left on seeing it.
    Refused {
        host: &'a BaseUrl,
        is_certain: bool,
    },
}

/// What has happened to a request. If all goes well, only `Finished` is published.
pub enum RequestEvent<'a> {
    /// Its body has arrived, which starts its deadline.
    Received,
    /// The id tells the attempts of one request apart, since two may be under way at once.
    AttemptBegan {
        id: u32,
    },
    Attempted {
        id: u32,
        began: Instant,
        got: Got<'a>,
        /// The rule that found the response transient.
        transient: Option<&'a Arc<str>>,
        /// The delay that such a response asked for.
        server_delay: Option<Duration>,
        /// False if nothing was sent and the gate takes over.
        counts: bool,
    },
    /// It will be sent again. A response has by now been read as far as it will be.
    Retrying {
        /// The one that has just failed it.
        endpoint: &'a BaseUrl,
        got: Got<'a>,
        rule: &'a Arc<str>,
        delay: Duration,
    },
    /// Under `--observe`: it would have been held or sent again, by this rule.
    Observed {
        rule: &'a Arc<str>,
    },
    /// A race between an attempt and its hedge has ended.
    Hedged {
        won: bool,
    },
    /// An attempt has had no answer for this long. It is published once, and only under `run`.
    Slow(Duration),
    WaitBegan(Wait<'a>),
    WaitEnded,
    /// An error's words are in hand, or `--record` wants a success. It may come before `Finished` or after it.
    Copied(&'a Arc<Exchange>),
    /// Whether a `confirm` probe saw the write.
    Confirmed(bool),
    /// Its saved write stays on disk, and nobody has been told.
    LeftUndelivered {
        id: &'a str,
    },
    /// The head of the answer is on its way, or the client has left. The events below come later.
    Finished(Ending<'a>),
    /// The response's body broke off after so many bytes, and has gone on.
    Resumed {
        offset: u64,
    },
    ResumeFailed {
        why: &'a str,
    },
    /// The client's response was cut short.
    BrokeOff(BodyError),
    /// The client left a response whose body had been silent for this long. It is published only under `run`.
    Stalled(Duration),
}

/// What an attempt got.
#[derive(Clone, Copy)]
pub enum Got<'a> {
    Response(&'a ResponseHead),
    Failure(&'a str),
}

/// What a request is waiting for.
#[derive(Debug, Clone, Copy)]
pub enum Wait<'a> {
    /// The pause before a retry, and a token from the budget.
    Backoff,
    /// An upstream that is not ready. The text says why.
    Held(&'a str),
    /// Likewise, but not at a gate: an earlier saved write, or a host that has never answered.
    HeldUngated(&'a str),
    /// Its turn in the line of a caller that has been throttled. The text gives the rate.
    Paced(&'a str),
    /// Its turn at an open gate.
    Queued,
    /// Its write to become visible.
    Confirm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitCause {
    /// The request's latest rule.
    Rule,
    Other(&'static str),
}

impl WaitCause {
    pub const OTHERS: [&str; 4] = ["held", "paced", "queued", "confirm"];
}

impl Wait<'_> {
    pub fn cause(self) -> WaitCause {
        let [held, paced, queued, confirm] = WaitCause::OTHERS.map(WaitCause::Other);
        match self {
            Self::Backoff => WaitCause::Rule,
            Self::Held(_) | Self::HeldUngated(_) => held,
            Self::Paced(_) => paced,
            Self::Queued => queued,
            Self::Confirm => confirm,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Ending<'a> {
    pub outcome: Outcome,
    /// Absent if the client left.
    pub status: Option<StatusCode>,
    pub gave_up: Option<Reason>,
    /// With `Blocked`: the gate has given up on a host that is down, rather than met a fault that waiting cannot mend.
    pub is_host_down: bool,
    /// abide's own account of what went wrong.
    pub cause: Option<&'a str>,
    /// From the end of the upload.
    pub took: Duration,
}

/// How a request ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It was neither held nor retried, whatever its status.
    Direct,
    Recovered,
    /// It was held or retried, and then got an error that no rule retries.
    Failed,
    GaveUp,
    Cancelled,
}

/// The request that an event is about, with the event already counted.
pub struct RequestInfo<'a> {
    pub upstream: &'a Arc<str>,
    /// Present if the request came through the forward proxy.
    pub host: Option<&'a BaseUrl>,
    pub head: GuardedHead<'a>,
    pub counts: &'a Counts,
}

impl RequestInfo<'_> {
    /// As much of the path as is worth showing, without its secrets.
    pub fn path(&self) -> String {
        shortened(&self.head.path()).to_owned()
    }
}

/// The sum of one request's events so far.
#[derive(Debug, Clone)]
pub struct Counts {
    /// Given to a request once something out of the ordinary has happened to it.
    pub id: Option<u64>,
    /// The end of the upload.
    pub started: Instant,
    pub attempts: u32,
    /// How often it has been held or retried.
    pub interventions: u32,
    /// The length of the waits that have ended.
    pub waited: Duration,
    /// The latest of them: what it counts under in the metrics, and its length.
    pub last_wait: Option<(WaitCause, Duration)>,
    /// The latest rule to have asked for a retry.
    pub rule: Option<Arc<str>>,
    /// The delay that the latest attempt's response asked for.
    pub server_delay: Option<Duration>,
    pub confirmed: bool,
    /// The digest of its body. It is taken only under `run`, of a request that failed or may repeat one that did.
    pub body: u64,
    /// The status that the client was given, and how long that took.
    pub answered: Option<(StatusCode, Duration)>,
}

/// It is called on the request's own thread, perhaps under a gate's lock, so it must not block.
pub trait Subscriber: Send + Sync {
    fn on(&self, event: Event<'_>);

    /// Whether a success is to be `Copied` too, which costs every request a little.
    fn wants_every_exchange(&self) -> bool {
        false
    }
}

/// The subscribers to one upstream's events.
#[derive(Clone)]
pub struct Events {
    subscribers: Arc<[Arc<dyn Subscriber>]>,
    wants_every_exchange: bool,
}

impl Events {
    pub fn new(subscribers: impl IntoIterator<Item = Arc<dyn Subscriber>>) -> Self {
        let subscribers: Arc<[_]> = subscribers.into_iter().collect();
        Self {
            wants_every_exchange: subscribers.iter().any(|one| one.wants_every_exchange()),
            subscribers,
        }
    }

    pub fn wants_every_exchange(&self) -> bool {
        self.wants_every_exchange
    }

    pub fn publish(&self, event: Event<'_>) {
        for subscriber in self.subscribers.iter() {
            subscriber.on(event);
        }
    }
}

impl Outcome {
    pub const ALL: [Self; 5] = [
        Self::Direct,
        Self::Recovered,
        Self::Failed,
        Self::GaveUp,
        Self::Cancelled,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Recovered => "recovered",
            Self::Failed => "failed",
            Self::GaveUp => "gave_up",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Got<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Response(head) => {
                let failed = grpc::status(&head.fields).filter(|code| *code != 0);
                let name = failed.and_then(grpc::status_name);
                f.write_str(name.unwrap_or(head.status.as_str()))
            }
            Self::Failure(text) => f.write_str(text),
        }
    }
}
