//! OpenTelemetry's own environment variables, and its trace flags.

use rustix::process::Signal;

use super::{Collector, PARENT, healthy, value};
use crate::harness::{Message, Sandbox};

/// Serves one request, and returns it as the upstream saw it. Afterwards the collector has all that it will get.
fn serve_one(variables: &[(&str, &str)], tracing: &str, headers: &[&str]) -> Message {
    let upstream = healthy();
    let sandbox = variables
        .iter()
        .fold(Sandbox::new(), |all, (name, value)| all.env(name, value));
    sandbox.configure_api(&upstream.url(), "", tracing);
    let mut abide = sandbox.serve();
    abide.call("GET", "/", headers, "");
    abide.signal(Signal::TERM);
    abide.await_exit();
    upstream.seen().remove(0)
}

#[test]
fn variables_fill_in_what_the_file_leaves_out() {
    let variables = [
        ("OTEL_SERVICE_NAME", "edge"),
        (
            "OTEL_RESOURCE_ATTRIBUTES",
            "service.name=other, team = data%20eng",
        ),
        (
            "OTEL_EXPORTER_OTLP_HEADERS",
            "authorization=Basic%20YTpi==,x-tier=1",
        ),
    ];
    for (keys, name, tier) in [
        ("", "'edge'", "1"),
        (", service_name: own, headers: {X-Tier: '2'}", "'own'", "2"),
    ] {
        let collector = Collector::start();
        serve_one(&variables, &collector.config(keys), &[]);
        let resource = collector.batches().remove(0).resource.unwrap().attributes;
        assert_eq!(
            [value(&resource, "service.name"), value(&resource, "team")],
            [name, "'data eng'"]
        );
        let sent = &collector.0.seen()[0];
        assert_eq!(
            (sent.header("authorization"), sent.all("x-tier")),
            (Some("Basic YTpi=="), vec![tier])
        );
    }
}

#[test]
fn a_variable_can_name_the_collector_and_its_token_goes_to_no_other() {
    let collector = Collector::start();
    let (url, token) = (collector.0.url(), ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=1"));
    let base = format!("{url}/otlp");
    serve_one(
        &[("OTEL_EXPORTER_OTLP_ENDPOINT", &base), token],
        "tracing: {}",
        &[],
    );
    serve_one(
        &[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &base)],
        "tracing: {}",
        &[],
    );
    serve_one(
        &[("OTEL_EXPORTER_OTLP_ENDPOINT", "https://other.test"), token],
        &collector.config(""),
        &[],
    );
    let seen = collector.0.seen();
    let sent: Vec<_> = seen
        .iter()
        .map(|sent| (&*sent.target, sent.header("x-key")))
        .collect();
    assert_eq!(
        sent,
        [
            ("/otlp/v1/traces", Some("1")),
            ("/otlp", None),
            ("/v1/traces", None)
        ]
    );
}

#[test]
fn variables_switch_it_off_or_choose_the_sampler() {
    for (variable, is_traced) in [
        (("OTEL_SDK_DISABLED", "TRUE"), false),
        (("OTEL_SDK_DISABLED", "1"), true),
        (("OTEL_TRACES_EXPORTER", "none"), false),
        (("OTEL_TRACES_SAMPLER", "always_off"), false),
        (("OTEL_TRACES_SAMPLER", "parentbased_always_off"), true),
    ] {
        let collector = Collector::start();
        let sent = serve_one(&[variable], &collector.config(""), &[PARENT]);
        assert_eq!(
            [!collector.spans().is_empty(), !sent.head.contains(PARENT)],
            [is_traced; 2],
            "{variable:?}"
        );
    }
}

#[test]
fn the_flags_that_the_standard_defines_are_passed_on() {
    let collector = Collector::start();
    for (given, sent) in [("03", "-03"), ("ff", "-03"), ("09", "-01")] {
        let parent = format!("{}{given}", PARENT.strip_suffix("01").unwrap());
        let seen = serve_one(&[], &collector.config(""), &[&parent]);
        assert!(
            seen.header("traceparent").unwrap().ends_with(sent),
            "{seen:?}"
        );
    }
}
