//! How spans reach the collector, and what happens when they cannot.

use std::sync::Mutex;
use std::sync::mpsc::channel;

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message as _;
use rustix::process::Signal;

use super::{Collector, EXPORTED, PARENT, healthy};
use crate::harness::{Abide, Reply, Sandbox, Upstream, binary, eventually, request};

const DROPPED: &str = "abide_spans_dropped_total";

#[test]
fn a_reload_turns_it_on_and_off_and_off_changes_no_header() {
    let (collector, upstream) = (Collector::start(), healthy());
    let abide = Abide::proxy(&upstream.url(), "");
    for (reloads, top) in [(1.0, collector.config("")), (2.0, "tracing: none".into())] {
        abide.call("GET", "/", &[PARENT], "");
        eventually("none is left", || {
            abide.metric(EXPORTED, &[]) == (reloads - 1.0) * 2.0
        });
        abide.sandbox.configure_api(&upstream.url(), "", &top);
        eventually("it reloads", || {
            abide.metric("abide_config_reloads_total", &[]) == reloads
        });
    }
    abide.call("GET", "/", &[PARENT], "");
    let unchanged: Vec<bool> = upstream
        .seen()
        .iter()
        .map(|sent| sent.head.contains(PARENT))
        .collect();
    assert_eq!(unchanged, [true, false, true]);
}

#[test]
fn spans_that_the_collector_does_not_take_are_counted() {
    let partial = ExportTraceServiceResponse {
        partial_success: Some(ExportTracePartialSuccess {
            rejected_spans: 1,
            error_message: String::new(),
        }),
    };
    let collector = Collector(Upstream::stopped(move |_, earlier| match earlier {
        0 => Reply::new(503, ""),
        _ => Reply::new(200, partial.encode_to_vec()),
    }));
    let upstream = healthy();
    let abide = Abide::proxy_with(&upstream.url(), "", &collector.config(""));
    let call_until = |dropped: f64| {
        assert_eq!(abide.get("/").attempts(), None);
        eventually("they are dropped", || abide.metric(DROPPED, &[]) >= dropped);
    };
    call_until(2.0);
    collector.0.up();
    call_until(4.0);
    call_until(5.0);
    eventually("all are counted", || {
        abide.metric(DROPPED, &[]) + abide.metric(EXPORTED, &[]) == 6.0
    });
    abide.await_log("spans are exported again");
    assert_eq!(abide.log().matches("cannot export spans").count(), 1);
}

#[test]
fn a_collector_that_hangs_holds_up_no_request_and_no_exit() {
    const REQUESTS: usize = 2_600;
    let (_never, released) = channel::<()>();
    let released = Mutex::new(released);
    let collector = Collector(Upstream::start(move |_, _| {
        _ = released.lock().unwrap().recv();
        Reply::close()
    }));
    let upstream = healthy();
    let mut abide = Abide::proxy_with(&upstream.url(), "", &collector.config(""));
    let mut client = abide.connect();
    for _ in 0..REQUESTS {
        assert_eq!(client.call(request("GET", "/", &[], "")).status, 200);
    }
    eventually("all are dropped", || {
        abide.metric(DROPPED, &[]) == (2 * REQUESTS) as f64
    });
    abide.get("/");
    abide.signal(Signal::TERM);
    assert!(abide.await_exit().success());
}

#[test]
fn the_last_spans_are_sent_before_an_exit() {
    let (collector, upstream) = (Collector::start(), healthy());
    let mut abide = Abide::proxy_with(&upstream.url(), "", &collector.config(""));
    abide.get("/");
    abide.signal(Signal::TERM);
    abide.await_exit();
    assert_eq!(collector.await_requests(1).len(), 2);

    let sandbox = Sandbox::new().env("API", upstream.url());
    let call = r#""$0" wait "$API/up" 2>/dev/null"#;
    let ran = sandbox.run(&[
        "run",
        "--env",
        "API",
        "--tracing",
        &collector.0.url(),
        "--",
        "sh",
        "-c",
        call,
        &binary(),
    ]);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
    assert!(collector.await_requests(2).len() >= 4);
}

#[test]
fn a_bad_setting_is_an_error_at_its_line() {
    let cases = [
        ("{}", "needs an `endpoint`"),
        ("{endpoint: '127.0.0.1:4318'}", "no scheme"),
        ("{endpoint: 'grpc://127.0.0.1:4318'}", "not supported"),
        ("{endpoint: 'http://127.0.0.1:99999'}", "port is invalid"),
        ("{endpoint: 'http://127.0.0.1:4318/?a=1'}", "query"),
        ("{endpoint: 'http://localhost:8080'}", "abide itself"),
        (
            "{endpoint: 'http://127.0.0.1:4318', sample: 10}",
            "from 0 to 1",
        ),
        (
            "{endpoint: 'http://127.0.0.1:4318', service_name: ' '}",
            "empty",
        ),
        ("{endpont: 'http://127.0.0.1:4318'}", "endpoint"),
    ];
    let sandbox = Sandbox::new();
    for (tracing, cause) in cases {
        sandbox.configure(&format!(
            "upstreams: {{api: {{url: 'http://127.0.0.1:1'}}}}\ntracing: {tracing}"
        ));
        let ran = sandbox.run(&["check"]);
        let is_named = ran.stderr.contains("abide.yaml:2:") && ran.stderr.contains(cause);
        assert!(ran.code == Some(2) && is_named, "{tracing}: {ran:?}");
    }
}
