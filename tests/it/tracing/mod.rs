//! Spans, as a collector decodes them with OpenTelemetry's protobuf definitions.

mod export;
mod variables;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message as _;

use crate::harness::rig::{Rig, TRANSPORTS};
use crate::harness::{Abide, Reply, Sandbox, Upstream, eventually};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CLIENT: &str = "00f067aa0ba902b7";
const PARENT: &str = "Traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const EXPORTED: &str = "abide_spans_exported_total";

struct Collector(Upstream);

impl Collector {
    fn start() -> Self {
        Self(Upstream::start(|_, _| Reply::new(200, "")))
    }

    /// `more` is further keys, each after a comma.
    fn config(&self, more: &str) -> String {
        format!("tracing: {{endpoint: '{}'{more}}}", self.0.url())
    }

    fn batches(&self) -> Vec<ResourceSpans> {
        let requests = self.0.seen().into_iter();
        let decode = |body: &[u8]| ExportTraceServiceRequest::decode(body).unwrap();
        requests
            .flat_map(|request| decode(&request.body).resource_spans)
            .collect()
    }

    /// In the order in which they ended.
    fn spans(&self) -> Vec<Span> {
        let scopes = self
            .batches()
            .into_iter()
            .flat_map(|batch| batch.scope_spans);
        scopes.flat_map(|scope| scope.spans).collect()
    }

    /// The spans, once so many requests' have come.
    fn await_requests(&self, count: usize) -> Vec<Span> {
        eventually("the spans arrive", || {
            of_kind(&self.spans(), SpanKind::Server).len() >= count
        });
        self.spans()
    }
}

fn of_kind(spans: &[Span], kind: SpanKind) -> Vec<&Span> {
    spans.iter().filter(|span| span.kind() == kind).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A string is given in quotes, and an absent attribute as nothing.
fn value(attributes: &[KeyValue], key: &str) -> String {
    let found: Vec<_> = attributes
        .iter()
        .filter(|attribute| attribute.key == key)
        .collect();
    assert!(found.len() <= 1, "{key} is there twice");
    match found.first().and_then(|found| found.value.clone()?.value) {
        Some(Value::StringValue(text)) => format!("'{text}'"),
        Some(Value::IntValue(number)) => number.to_string(),
        other => other.map_or(String::new(), |other| format!("{other:?}")),
    }
}

#[track_caller]
fn assert_has(span: &Span, expected: &[(&str, &str)]) {
    for (key, expected) in expected {
        assert_eq!(
            value(&span.attributes, key),
            *expected,
            "{key} of {span:#?}"
        );
    }
}

fn is_error(span: &Span) -> bool {
    span.status
        .as_ref()
        .is_some_and(|status| status.code() == StatusCode::Error)
}

fn healthy() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

#[test]
fn a_retried_request_is_one_tree_and_each_attempt_is_the_upstreams_parent() {
    for transport in TRANSPORTS {
        let collector = Collector::start();
        let rig = Rig::with(
            transport,
            "retry: {transient_errors: [busy]}",
            &collector.config(""),
        );

        let mut pending = rig.begin("POST", "/jobs", &[PARENT, "Tracestate: a=1"], "work");
        let sent = [(400, "busy"), (201, "made")]
            .map(|(status, body)| rig.origin.next().answer(status, body));
        assert_eq!(pending.read().status, 201);

        let spans = collector.await_requests(1);
        let [first, wait, second, request] = &spans[..] else {
            panic!("{spans:#?}");
        };
        assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE));
        assert_eq!((request.kind(), &*request.name), (SpanKind::Server, "POST"));
        assert_eq!(
            (&*hex(&request.parent_span_id), &*request.trace_state),
            (CLIENT, "a=1")
        );
        let mut clock = request.start_time_unix_nano;
        for child in [first, wait, second] {
            assert_eq!(child.parent_span_id, request.span_id);
            assert!(clock <= child.start_time_unix_nano);
            clock = child.end_time_unix_nano;
        }
        assert!(clock <= request.end_time_unix_nano);
        for (attempt, sent) in [first, second].into_iter().zip(&sent) {
            assert_eq!(attempt.kind(), SpanKind::Client);
            assert_eq!(
                sent.all("traceparent"),
                [format!("00-{TRACE}-{}-01", hex(&attempt.span_id))]
            );
            assert_eq!(sent.header("tracestate"), Some("a=1"));
            assert!(value(&attempt.attributes, "url.full").ends_with("/jobs'"));
        }
        let (status, resends) = ("http.response.status_code", "http.request.resend_count");
        let rule = ("abide.rule", "'transient_errors[0]'");
        assert_has(
            first,
            &[
                (status, "400"),
                (resends, ""),
                ("error.type", "'400'"),
                rule,
            ],
        );
        assert_has(wait, &[rule]);
        assert_has(
            second,
            &[
                (status, "201"),
                (resends, "1"),
                ("http.request.method", "'POST'"),
            ],
        );
        assert_has(
            request,
            &[
                (status, "201"),
                ("url.path", "'/jobs'"),
                ("abide.outcome", "'recovered'"),
            ],
        );
        assert_eq!(
            spans.iter().map(is_error).collect::<Vec<_>>(),
            [true, false, false, false]
        );
    }
}

#[test]
fn a_healthy_request_starts_a_trace_and_stays_invisible() {
    let (collector, upstream) = (Collector::start(), healthy());
    let endpoint = format!("{}/otlp/v1/traces", collector.0.url());
    let top =
        format!("tracing: {{endpoint: '{endpoint}', headers: {{X-Key: k}}, service_name: edge}}");
    let abide = Abide::proxy_with(&upstream.url(), "", &top);

    assert_eq!(
        abide.call("PURGE", "/a", &["Host: api:81"], "").attempts(),
        None
    );

    let spans = collector.await_requests(1);
    let [attempt, request] = &spans[..] else {
        panic!("{spans:#?}");
    };
    assert_eq!((&*request.name, request.parent_span_id.len()), ("HTTP", 0));
    assert_has(
        request,
        &[
            ("http.request.method", "'_OTHER'"),
            ("http.request.method_original", "'PURGE'"),
            ("server.address", "'api'"),
            ("server.port", "81"),
            ("url.scheme", "'http'"),
            ("abide.upstream", "'api'"),
        ],
    );
    assert_has(
        attempt,
        &[("server.port", &upstream.address.port().to_string())],
    );
    let export = &collector.0.seen()[0];
    assert_eq!(
        (&*export.method, &*export.target),
        ("POST", "/otlp/v1/traces")
    );
    assert_eq!(
        export.header("content-type"),
        Some("application/x-protobuf")
    );
    assert_eq!(export.header("x-key"), Some("k"));
    let resource = collector.batches()[0].resource.clone().unwrap();
    assert_eq!(value(&resource.attributes, "service.name"), "'edge'");
    eventually("they are counted", || abide.metric(EXPORTED, &[]) == 2.0);
    assert!(!abide.log().contains("PURGE"));
}

#[test]
fn no_query_body_or_credential_enters_a_span() {
    let collector = Collector::start();
    let upstream = Upstream::start(|request, earlier| match earlier {
        0 => Reply::new(503, "SECRET"),
        _ if request.target.contains("/ready") => Reply::new(200, ""),
        _ => Reply::with(500, &["Set-Cookie: SECRET"], "SECRET"),
    });
    let sandbox = Sandbox::new().env(
        "URL",
        format!("http://me:SECRET@{}/SECRET", upstream.address),
    );
    let keys = "readiness: {probes: [{path: '/ready?key=SECRET'}], passes: 2}\n\
                retry: {transient_errors: [CRET], max_attempts: 2}";
    sandbox.configure_api("${URL}", keys, &collector.config(""));
    let abide = sandbox.serve();

    abide.call(
        "POST",
        "/a?key=SECRET",
        &["Authorization: SECRET", "Cookie: SECRET"],
        "SECRET",
    );

    let spans = collector.await_requests(1);
    let request = spans.last().unwrap();
    assert_has(
        request,
        &[("abide.outcome", "'gave_up'"), ("error.type", "'500'")],
    );
    for export in collector.0.seen() {
        assert!(!export.text().contains("SECRET"), "{spans:#?}");
    }
}

#[test]
fn a_held_request_whose_client_leaves_ends_its_spans() {
    let collector = Collector::start();
    let abide = Abide::proxy_with("unix:up.sock", "", &collector.config(""));
    let client = abide.begin("GET", "/", "");
    abide.await_state("waiting");
    abide.await_waiting(1);
    drop(client);

    let spans = collector.await_requests(1);
    let (failed, request) = (&spans[0], spans.last().unwrap());
    assert_has(
        failed,
        &[
            ("error.type", "'no_response'"),
            ("server.address", "'up.sock'"),
        ],
    );
    assert_eq!(
        failed.status.as_ref().unwrap().message,
        "the socket file does not exist"
    );
    assert!(
        spans.iter().any(|span| span.name == "wait held"),
        "{spans:#?}"
    );
    assert_has(
        request,
        &[
            ("abide.outcome", "'cancelled'"),
            ("http.response.status_code", ""),
        ],
    );
}

#[test]
fn a_stream_that_breaks_off_is_an_error_of_its_request() {
    let collector = Collector::start();
    let rig = Rig::with(TRANSPORTS[0], "", &collector.config(""));
    let mut pending = rig.get("/events");
    let mut exchange = rig.origin.next();
    exchange.head(200, &["Content-Type: text/event-stream"]);
    exchange.data("data: 1\n\n");
    pending.await_bytes(9);
    exchange.reset();

    let spans = collector.await_requests(1);
    assert_has(
        spans.last().unwrap(),
        &[
            ("http.response.status_code", "200"),
            ("error.type", "'broke_off'"),
        ],
    );
}

#[test]
fn the_clients_choice_of_sampling_is_kept() {
    let (collector, upstream) = (Collector::start(), healthy());
    let abide = Abide::proxy_with(&upstream.url(), "", &collector.config(", sample: 0"));
    let unsampled = format!("00-{TRACE}-{CLIENT}-00");
    abide.call(
        "GET",
        "/unsampled",
        &[&format!("traceparent: {unsampled}")],
        "",
    );
    abide.get("/root");
    abide.call("GET", "/sampled", &[PARENT], "");

    let spans = collector.await_requests(1);
    assert_eq!(spans.len(), 2);
    assert_has(&spans[1], &[("url.path", "'/sampled'")]);
    let seen = upstream.seen();
    assert_eq!(seen[0].header("traceparent"), Some(&*unsampled));
    assert_eq!(seen[1].header("traceparent"), None);
}

#[test]
fn an_invalid_traceparent_starts_a_new_trace() {
    let (collector, upstream) = (Collector::start(), healthy());
    let abide = Abide::proxy_with(&upstream.url(), "", &collector.config(""));
    let zeros = format!("traceparent: 00-{:032}-{CLIENT}-01", 0);
    let cases: [&[&str]; 4] = [
        &["traceparent: 00-abc-def-01"],
        &["traceparent: é"],
        &[&zeros],
        &[PARENT, PARENT],
    ];
    for headers in cases {
        abide.call("GET", "/", &[headers, &["tracestate: a=1"]].concat(), "");
    }

    let spans = collector.await_requests(cases.len());
    assert!(
        of_kind(&spans, SpanKind::Server)
            .iter()
            .all(|span| span.parent_span_id.is_empty())
    );
    for (sent, attempt) in upstream
        .seen()
        .iter()
        .zip(of_kind(&spans, SpanKind::Client))
    {
        let expected = format!("00-{}-{}-01", hex(&attempt.trace_id), hex(&attempt.span_id));
        assert_eq!(
            (sent.all("traceparent"), sent.header("tracestate")),
            (vec![&*expected], None)
        );
    }
}

#[test]
fn a_traceparent_that_the_client_has_signed_is_left_alone() {
    let (collector, upstream) = (Collector::start(), healthy());
    let abide = Abide::proxy_with(&upstream.url(), "", &collector.config(""));
    let signed = "Authorization: AWS4-HMAC-SHA256 SignedHeaders=host;traceparent, Signature=00";
    abide.call("GET", "/", &[PARENT, signed], "");
    abide.call(
        "GET",
        "/?X-Amz-SignedHeaders=host%3Btraceparent",
        &[PARENT],
        "",
    );
    assert!(
        upstream
            .seen()
            .iter()
            .all(|sent| sent.head.contains(PARENT))
    );
    assert_eq!(collector.await_requests(2).len(), 4);
}

#[test]
fn a_hedge_and_its_twin_each_have_a_span_that_their_traceparent_names() {
    let collector = Collector::start();
    let rig = Rig::with(TRANSPORTS[0], "hedge: 20ms", &collector.config(""));
    let mut pending = rig.get("/slow");
    let slow = rig.origin.next();
    let hedge = rig.origin.next().answer(200, "");
    assert_eq!(pending.read().status, 200);

    let spans = collector.await_requests(1);
    let attempts = of_kind(&spans, SpanKind::Client);
    assert_eq!(attempts.len(), 2);
    for (sent, status) in [(&slow.request, ""), (&hedge, "200")] {
        let parent = sent.header("traceparent").unwrap();
        let own = attempts
            .iter()
            .find(|span| parent.contains(&hex(&span.span_id)));
        assert_has(own.unwrap(), &[("http.response.status_code", status)]);
    }
}
