//! The `traceparent` and `tracestate` headers (W3C Trace Context).

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::SpanContext;
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::message::{Fields, RequestHead};

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// The flags that the standard defines. It has any other set to zero.
const SAMPLED: u8 = 0x01;
const RANDOM_TRACE_ID: u8 = 0x02;
/// Every span keeps a copy of it. This is the length that the standard asks everyone to accept.
const MAX_TRACESTATE: usize = 512;
/// Where a signature lists the headers that it covers: SigV4, and both forms of HTTP message signatures.
const SIGNATURES: [&str; 3] = ["authorization", "signature", "signature-input"];

/// The client's span. It is empty if the client named none, or none that is valid.
pub fn parent(fields: &Fields) -> Context {
    TraceContextPropagator::new().extract_with_context(&Context::new(), &Carrier(fields))
}

/// Makes `span` the parent of whatever the upstream does, unless that would break the client's signature.
pub fn inject(span: &SpanContext, continues_clients: bool, head: &mut RequestHead) {
    if signs_trace_context(head) {
        return;
    }
    // The span is sampled. The client's word that the trace's id is random is passed on, which the SDK would drop.
    let clients = head.fields.text(TRACEPARENT).filter(|_| continues_clients);
    let clients = clients.and_then(|value| u8::from_str_radix(value.split('-').nth(3)?, 16).ok());
    let flags = SAMPLED | (clients.unwrap_or(0) & RANDOM_TRACE_ID);
    let value = format!("00-{}-{}-{flags:02x}", span.trace_id(), span.span_id());
    head.fields.set(TRACEPARENT, value);
    if !continues_clients {
        head.fields.remove(TRACESTATE);
    }
}

fn signs_trace_context(head: &RequestHead) -> bool {
    let signatures = SIGNATURES.iter().flat_map(|name| head.fields.get_all(name));
    // A presigned URL has the list in its query.
    let mut lists = signatures.chain(head.uri.query().map(str::as_bytes));
    head.fields.contains(TRACEPARENT)
        && lists.any(|list| memchr::memmem::find(list, TRACEPARENT.as_bytes()).is_some())
}

struct Carrier<'a>(&'a Fields);

impl Extractor for Carrier<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.text(name)?;
        let is_usable = match name {
            // The propagator would pad an id that is too short.
            TRACEPARENT => {
                let lengths = value.split('-').map(str::len).take(4);
                lengths.eq([2, 32, 16, 2]) && self.0.get_all(name).count() == 1
            }
            _ => value.len() <= MAX_TRACESTATE,
        };
        is_usable.then_some(value)
    }

    fn keys(&self) -> Vec<&str> {
        let names = [TRACEPARENT, TRACESTATE].into_iter();
        names.filter(|name| self.0.contains(name)).collect()
    }
}
