//! The subscriber that turns one request's events into spans.

use std::sync::Arc;

use http::{Method, StatusCode};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanKind, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::Span;
use opentelemetry_semantic_conventions::trace::{
    ERROR_TYPE, HTTP_REQUEST_RESEND_COUNT, HTTP_RESPONSE_STATUS_CODE,
};
use parking_lot::Mutex;

use super::attributes::{self, text};
use super::propagation;
use super::tracer::Tracer;
use crate::config::BaseUrl;
use crate::message::RequestHead;
use crate::redact::{GuardedHead, Redacted};
use crate::telemetry::event::{Ending, Event, Got, RequestEvent, RequestInfo, Subscriber, Wait};

const RULE: &str = "abide.rule";

/// It is told of every event of its request, routine or not. Dropping it ends the spans that are still open, so the
/// request's span lasts until the response's body has ended.
pub struct RequestTrace {
    tracer: Arc<Tracer>,
    path: Redacted,
    /// The request's span, as the parent of the others.
    parent: Context,
    continues_clients: bool,
    spans: Mutex<Spans>,
}

/// Fields drop in order, so children end before their parent.
struct Spans {
    /// Those in progress, by their ids. A hedged request has two.
    attempts: Vec<(u32, Span)>,
    wait: Option<Span>,
    request: Span,
    /// Unlike `Counts::attempts`, it includes those that found nobody listening.
    begun: i64,
}

impl RequestTrace {
    /// `None` for a request that is not sampled.
    pub fn begin(
        tracer: Arc<Tracer>,
        upstream: &str,
        head: &RequestHead,
        is_tls: bool,
    ) -> Option<Self> {
        let clients = propagation::parent(&head.fields);
        let mut request = SpanBuilder::from_name(attributes::span_name(&head.method))
            .with_kind(SpanKind::Server)
            .start_with_context(&tracer.sdk, &clients);
        if !request.is_recording() {
            return None;
        }
        let path = GuardedHead::from(head).path();
        request.set_attributes(attributes::of_request(head, &path, is_tls));
        request.set_attribute(text("abide.upstream", upstream));
        Some(Self {
            tracer,
            path,
            parent: local_parent(&request),
            continues_clients: clients.has_active_span(),
            spans: Mutex::new(Spans {
                attempts: Vec::new(),
                wait: None,
                request,
                begun: 0,
            }),
        })
    }

    /// Notes where an attempt goes.
    pub fn locate(&self, attempt: u32, endpoint: &BaseUrl) {
        self.with_attempt(attempt, |span| {
            span.set_attributes(attributes::of_endpoint(endpoint, &self.path));
        });
    }

    /// Gives an attempt's outgoing head the `traceparent` that names its span.
    pub fn inject(&self, attempt: u32, head: &mut RequestHead) {
        self.with_attempt(attempt, |span| {
            propagation::inject(span.span_context(), self.continues_clients, head);
        });
    }

    fn with_attempt(&self, id: u32, work: impl FnOnce(&mut Span)) {
        let attempts = &mut self.spans.lock().attempts;
        if let Some((_, span)) = attempts.iter_mut().find(|(own, _)| *own == id) {
            work(span);
        }
    }

    fn child(&self, name: &'static str, kind: SpanKind, attributes: Vec<KeyValue>) -> Span {
        SpanBuilder::from_name(name)
            .with_kind(kind)
            .with_attributes(attributes)
            .start_with_context(&self.tracer.sdk, &self.parent)
    }

    fn begin_attempt(&self, method: &Method, earlier: i64) -> Span {
        let mut all = attributes::of_method(method);
        if earlier > 0 {
            all.push(KeyValue::new(HTTP_REQUEST_RESEND_COUNT, earlier));
        }
        self.child(attributes::span_name(method), SpanKind::Client, all)
    }

    fn begin_wait(&self, wait: Wait<'_>, request: &RequestInfo<'_>) -> Span {
        let (name, why) = match wait {
            Wait::Backoff => {
                let rule = request.counts.rule.as_ref();
                ("wait backoff", rule.map(|rule| text(RULE, rule)))
            }
            Wait::Held(cause) | Wait::HeldUngated(cause) => {
                ("wait held", Some(text("abide.reason", cause)))
            }
            Wait::Paced(cause) => ("wait paced", Some(text("abide.reason", cause))),
            Wait::Queued => ("wait queued", None),
            Wait::Confirm => ("wait confirm", None),
        };
        self.child(name, SpanKind::Internal, Vec::from_iter(why))
    }
}

impl Subscriber for RequestTrace {
    fn on(&self, event: Event<'_>) {
        let Event::Request(request, event) = event else {
            return;
        };
        let spans = &mut *self.spans.lock();
        match *event {
            RequestEvent::AttemptBegan { id } => {
                let attempt = self.begin_attempt(request.head.method, spans.begun);
                spans.attempts.push((id, attempt));
                spans.begun += 1;
            }
            RequestEvent::Attempted {
                id, got, transient, ..
            } => {
                for (_, attempt) in spans.attempts.extract_if(.., |(own, _)| *own == id) {
                    end_attempt(attempt, got, transient);
                }
            }
            // An attempt that is still open has lost a race, or its client has left.
            RequestEvent::Retrying { .. } => spans.attempts.clear(),
            RequestEvent::WaitBegan(wait) => spans.wait = Some(self.begin_wait(wait, request)),
            RequestEvent::WaitEnded => spans.wait = None,
            RequestEvent::Confirmed(seen) => {
                let confirmed = KeyValue::new("abide.confirmed", seen);
                spans.request.set_attribute(confirmed);
            }
            RequestEvent::Finished(ending) => {
                spans.attempts.clear();
                note_ending(&mut spans.request, ending);
            }
            RequestEvent::Resumed { offset } => {
                let offset = KeyValue::new("abide.offset", offset as i64);
                spans.request.add_event("abide.resumed", vec![offset]);
            }
            RequestEvent::BrokeOff(error) => {
                let answered = request.counts.answered;
                // A span may not have `error.type` twice.
                if !answered.is_some_and(|(status, _)| status.is_server_error()) {
                    fail(&mut spans.request, "broke_off", error.to_string());
                }
            }
            _ => {}
        }
    }
}

fn local_parent(span: &Span) -> Context {
    // Despite its name, this keeps the context as it is, local.
    Context::new().with_remote_span_context(span.span_context().clone())
}

fn end_attempt(mut attempt: Span, got: Got<'_>, transient: Option<&Arc<str>>) {
    attempt.set_attributes(transient.map(|rule| text(RULE, rule)));
    match got {
        Got::Response(head) => {
            attempt.set_attribute(status_code(head.status));
            attempt.set_attribute(attributes::protocol_version(head.version));
            if head.status.as_u16() >= 400 {
                fail(&mut attempt, head.status.as_str(), String::new());
            }
        }
        Got::Failure(why) => fail(&mut attempt, "no_response", why.to_owned()),
    }
}

/// To a server's span, a 4xx is the client's error and not its own.
fn note_ending(request: &mut Span, ending: Ending<'_>) {
    request.set_attribute(KeyValue::new("abide.outcome", ending.outcome.as_str()));
    request.set_attributes(ending.status.map(status_code));
    if let Some(reason) = ending.gave_up {
        request.set_attribute(KeyValue::new("abide.gave_up", reason.as_str()));
    }
    if let Some(status) = ending.status.filter(StatusCode::is_server_error) {
        fail(request, status.as_str(), String::new());
    }
}

fn status_code(status: StatusCode) -> KeyValue {
    KeyValue::new(HTTP_RESPONSE_STATUS_CODE, i64::from(status.as_u16()))
}

fn fail(span: &mut Span, kind: &str, description: String) {
    span.set_attribute(text(ERROR_TYPE, kind));
    span.set_status(Status::error(description));
}
