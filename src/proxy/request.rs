//! What the layers pass inward. Each stage knows a little more than the one before.

use std::sync::Arc;

use http::Extensions;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::arrival::Arrival;
use super::headers;
use super::upstream::Target;
use crate::body::{Payload, Prefix, Quota, Upload};
use crate::config::{self, Plan};
use crate::destination::Guess;
use crate::message::{Fields, RequestHead};
use crate::policy::matcher::{Content, RequestView};
use crate::policy::write_order::WriteId;
use crate::telemetry::traces::RequestTrace;
use crate::telemetry::{Event, RequestEvent, RequestInfo, Subscriber, Tally};
use crate::upstream::Endpoint;

/// What a client has asked for, and of whom.
pub struct Call {
    pub target: Arc<Target>,
    /// Present if a preset has been recognised for this request.
    pub guess: Option<Guess>,
    pub head: RequestHead,
    pub arrival: Arrival,
    /// When its head had been read.
    pub arrived: Instant,
    /// Where an outer layer leaves something for an inner one.
    pub extensions: Extensions,
    pub tally: Mutex<Tally>,
}

/// A call whose body may still be arriving.
pub struct Incoming {
    pub call: Arc<Call>,
    pub body: Payload,
}

/// A call whose body can be sent again, and whose routes are known.
pub struct Request {
    pub call: Arc<Call>,
    pub plan: Plan,
    pub upload: Upload,
    /// When its deadline began to run.
    pub started: Instant,
    /// Fields that are sent in place of the client's.
    pub overrides: Fields,
}

/// One try at a request, which has yet to pass the gate.
pub struct Attempt {
    pub request: Arc<Request>,
    /// Tells it from the request's other attempts.
    pub id: u32,
    /// It may not start later than this.
    pub deadline: Instant,
    /// How many earlier attempts the upstream may have read.
    pub earlier: u32,
    /// How often the request has closed the gate.
    pub holds: u32,
    /// The endpoint that has just failed it.
    pub avoid: Option<u64>,
    /// Present if the request replaces a resource.
    pub write: Option<WriteId>,
}

/// An attempt that has been given its endpoint.
#[derive(Clone)]
pub struct Dispatch {
    pub request: Arc<Request>,
    pub id: u32,
    pub earlier: u32,
    pub write: Option<WriteId>,
    pub began: Instant,
    pub endpoint: Arc<Endpoint>,
}

impl Call {
    pub fn new(target: Arc<Target>, mut head: RequestHead, arrival: Arrival) -> Self {
        headers::normalize(&mut head);
        let arrived = Instant::now();
        Self {
            guess: (target.rules).for_request(&RequestView::new(&head, Content::Unread)),
            target,
            head,
            arrival,
            extensions: Extensions::new(),
            tally: Mutex::new(Tally::new(arrived)),
            arrived,
        }
    }

    pub fn config(&self) -> &config::Upstream {
        let guessed = self.guess.as_ref().map(|guess| &guess.config);
        guessed.unwrap_or(&self.target.config)
    }

    pub fn quota(&self) -> &Arc<Quota> {
        &self.target.shared.quota
    }

    /// The request as matchers see it.
    pub fn view<'a>(&'a self, body: Content<'a>) -> RequestView<'a> {
        RequestView::new(&self.head, body)
    }

    /// Present if the request is traced.
    #[inline]
    pub fn trace(&self) -> Option<&RequestTrace> {
        self.extensions.get::<Arc<RequestTrace>>().map(Arc::as_ref)
    }

    /// Whether abide may hold or resend this request. Under `--observe` it only notes that `rule` would have.
    pub fn may_intervene(&self, rule: &str) -> bool {
        let observes = self.target.shared.observes;
        if observes {
            self.emit(RequestEvent::Observed { rule: &rule.into() });
        }
        !observes
    }

    /// Counts an event, and tells the subscribers unless it is routine. A trace is told of every one.
    #[inline]
    pub fn emit(&self, event: RequestEvent<'_>) {
        let mut tally = self.tally.lock();
        let is_notable = tally.add(&event);
        let trace = self.trace();
        if !is_notable && trace.is_none() {
            return;
        }
        let request = RequestInfo {
            upstream: &self.config().name,
            host: self.target.host.as_ref(),
            head: (&self.head).into(),
            counts: &tally.counts,
        };
        let event = Event::Request(&request, &event);
        if let Some(trace) = trace {
            trace.on(event);
        }
        if is_notable {
            self.target.events.publish(event);
        }
    }
}

impl Request {
    pub fn deadline(&self) -> Instant {
        self.started + self.plan.terms.deadline
    }

    /// The start of the body, for matchers. They never see one that is streamed.
    pub fn body_prefix(&self) -> Option<Prefix> {
        let most = self.call.config().request_sample_size();
        let is_streamed = self.plan.stream && !self.upload.is_whole();
        (!is_streamed).then(|| self.upload.prefix(&self.call.head.fields, most))
    }
}
