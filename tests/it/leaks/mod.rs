//! Plants a secret in every place where a user can put one, and searches everything that abide writes.

mod plants;

use std::fs;

use rustix::process::Signal;

use self::plants::Plants;
use crate::harness::{Conn, Reply, Sandbox, Upstream, eventually};
use crate::run::Wrapped;
use crate::saved::listed;

const QUICK: &str =
    "retry: {backoff: {initial: 1ms, max: 1ms}, budget: none, transient_errors: [put off]}";

/// An upstream to which abide adds a credential in each way that it can, and a collector for its spans.
fn configure(plants: &Plants, upstream: &Upstream, keys: &str) -> (Sandbox, Upstream) {
    let (sandbox, collector) = (
        plants.sandbox(),
        Upstream::start(|_, _| Reply::new(200, "")),
    );
    let url = format!(
        "http://ann:{}@{}/${{BASE}}",
        plants.get("url password"),
        upstream.address
    );
    let keys = format!(
        "{QUICK}\nrequest_headers: {{set: {{x-one: '${{TEAM}}', x-two: '${{file:token.input}}'}}}}\n{keys}"
    );
    let top = format!(
        "log: {{format: json, level: debug, requests: all}}\ntracing: {{endpoint: '{}', headers: {{x-key: {}}}}}",
        collector.url(),
        plants.get("collector token")
    );
    sandbox.configure_api(&url, &keys, &top);
    (sandbox, collector)
}

fn spans(collector: &Upstream) -> Vec<u8> {
    collector
        .seen()
        .into_iter()
        .flat_map(|batch| batch.body)
        .collect()
}

#[test]
fn the_search_finds_every_secret_where_it_was_planted() {
    let plants = Plants::new();
    let upstream = plants.gossip();
    for request in plants.requests("") {
        let answer = Conn::open(upstream.address).call(request);
        assert_eq!(plants.found_in(&answer.body).len(), 1, "{}", answer.text());
    }
}

#[test]
fn serve_shows_no_secret_in_its_log_spans_or_admin_routes() {
    let plants = Plants::new();
    let upstream = plants.gossip();
    let (sandbox, collector) = configure(&plants, &upstream, "");
    let mut abide = sandbox.serve();
    for request in plants.requests("") {
        assert_eq!(abide.connect().call(request).status, 400);
        // One at a time, so that each error is read and none only counted.
        abide.ask_admin("GET", "/status");
    }
    for (route, proof) in [
        ("/status", "The late json was refused"),
        ("/activity", "The webhook was put off"),
        ("/metrics", "abide_requests_total"),
        ("/readyz", ""),
        ("/", "<script"),
    ] {
        plants.assert_clean(route, abide.ask_admin("GET", route).body, proof);
    }
    abide.signal(Signal::TERM);
    abide.await_exit();
    plants.assert_clean("the log", abide.log(), "/hooks/[redacted]");
    plants.assert_clean("the spans", spans(&collector), "/hooks/[redacted]");
    let checked = sandbox.run(&["check"]);
    plants.assert_clean("check", checked.stdout + &checked.stderr, "api");
    plants.assert_files_clean(&sandbox.path(""));
}

#[test]
fn a_saved_write_keeps_only_the_secrets_of_its_target_and_body_and_shows_none() {
    let plants = Plants::new();
    let upstream = plants.gossip();
    let keys = "deadline: 1h\nroutes: {request: {method: POST}, outlive_client: true}";
    let (sandbox, _collector) = configure(&plants, &upstream, keys);
    let mut abide = sandbox.serve();
    abide.ask_admin("POST", "/upstreams/api/pause");
    let requests = plants.requests("");
    for request in &requests {
        abide.connect().send(request);
    }
    eventually("all are saved", || {
        listed(&sandbox, "id").len() == requests.len()
    });
    abide.signal(Signal::KILL);
    abide.await_exit();
    plants.assert_clean("the log", abide.log(), "holding");

    let not_needed =
        plants.without(|[_, target, _, body]| target.contains('@') || body.contains('@'));
    not_needed.assert_files_clean(&sandbox.path(""));
    let page = sandbox.serve().ask_admin("GET", "/activity").body;
    plants.assert_clean("the page", page, "/hooks/[redacted]");
    for flags in [&[][..], &["--json"]] {
        let ran = sandbox.run(&[&["undelivered", "list"], flags].concat());
        plants.assert_clean("the list", ran.stdout + &ran.stderr, "/t/[redacted]/");
    }
    let writes = listed(&sandbox, "id")
        .into_iter()
        .zip(listed(&sandbox, "path"));
    for (id, _) in writes.filter(|(_, path)| path.starts_with("/hooks/")) {
        let ran = sandbox.run(&["undelivered", "resend", &id]);
        plants.assert_clean(
            "resend",
            ran.stdout + &ran.stderr,
            "The webhook was put off",
        );
    }
    assert_eq!(upstream.count("/"), 1);
    assert!(upstream.seen()[0].target.ends_with(plants.get("webhook")));
}

#[test]
fn run_shows_no_secret_in_its_summary_report_recording_or_files() {
    for is_bare in [false, true] {
        let plants = Plants::new();
        let upstream = plants.gossip();
        let (sandbox, _collector) = configure(&plants, &upstream, "env: API");
        let sandbox = if is_bare { plants.sandbox() } else { sandbox };
        let sandbox = sandbox.env("GITHUB_STEP_SUMMARY", "step.md");
        let flags = ["-v", "--report", "report.json", "--record", "calls.har"];
        let script = "export -p; echo all-printed; read line; exit 3";
        let mut run = Wrapped::script(&sandbox, &flags, script);
        run.await_stdout("all-printed");
        let (address, origin) = match run.variable("http_proxy").filter(|_| is_bare) {
            Some(proxy) => (
                proxy.rsplit(['/', '@']).next().unwrap().parse().unwrap(),
                upstream.url(),
            ),
            None => (run.address("API"), String::new()),
        };
        for request in plants.requests(&origin) {
            Conn::open(address).call(request);
        }
        plants.assert_files_clean(&sandbox.path(""));
        assert_eq!(run.finish(), 3);
        plants.assert_clean("stderr", run.stderr(), "/v3/[redacted]");
        for (file, proof) in [
            ("report.json", "/v3/[redacted]"),
            ("calls.har", "The xml was"),
            ("step.md", "|"),
        ] {
            plants.assert_clean(file, fs::read(sandbox.path(file)).unwrap(), proof);
        }
        let learned = sandbox.run(&["learn", "calls.har"]);
        plants.assert_clean("learn", learned.stdout, "The conda was");
        plants.assert_files_clean(&sandbox.path(""));
    }
}

#[test]
fn wait_shows_no_key_of_a_services_address() {
    let plants = Plants::new();
    let upstream = plants.gossip();
    let (password, key) = (plants.get("url password"), plants.get("service path"));
    let url = format!("http://ann:{password}@{}/tenants/{key}", upstream.address);
    let named = plants.sandbox().env("PROMETHEUS_URL", &url);
    let typed = format!(
        "http://ann:{password}@{}/v3/{key}?token={}",
        upstream.address,
        plants.get("query")
    );
    for (sandbox, target) in [(named, None), (plants.sandbox(), Some(&*typed))] {
        let args: Vec<&str> = ["wait", "--timeout", "1s"]
            .into_iter()
            .chain(target)
            .collect();
        let ran = sandbox.run(&args);
        assert_eq!(ran.code, Some(1), "{ran:?}");
        plants.assert_clean("wait", ran.stdout + &ran.stderr, "ready");
    }
}

#[test]
fn every_secret_in_github_env_has_been_masked() {
    let plants = Plants::new();
    let upstream = plants.gossip();
    let (password, key) = (plants.get("url password"), plants.get("service path"));
    let url = format!("http://ann:{password}@{}/{key}", upstream.address);
    let sandbox = plants
        .sandbox()
        .env("PROMETHEUS_URL", url)
        .env("GITHUB_ENV", "env");
    let started = sandbox.run(&["start", "--format", "github"]);
    let written = fs::read_to_string(sandbox.path("env")).unwrap();
    let variables = written.lines().filter_map(|line| line.split_once('='));
    let step = variables.fold(sandbox.clone(), |step, (name, value)| step.env(name, value));
    let stopped = step.run(&["stop"]);
    assert_eq!(
        (started.code, stopped.code),
        (Some(0), Some(0)),
        "{started:?} {stopped:?}"
    );

    let said = started.stdout + &stopped.stdout;
    let masks = said
        .lines()
        .filter_map(|line| line.strip_prefix("::add-mask::"));
    let written = fs::read_to_string(sandbox.path("env")).unwrap();
    let printed = masks.fold(written, |text, mask| text.replace(mask, "***"));
    plants.assert_clean("$GITHUB_ENV", printed, "HTTPS_PROXY");
    plants.assert_clean("stderr", started.stderr + &stopped.stderr, "");
}

#[test]
fn a_configuration_error_quotes_its_line_without_the_secret() {
    let plants = Plants::new();
    for line in [
        "url: 'ftp://ann:#@a.test'",
        "url: 'ftp://a.test/v3/#'",
        "request_headers: {sett: {X-Db-Pwd: #}}",
        "request_headers: {sett: {Authorization: 'Bearer #'}}",
    ] {
        let sandbox = Sandbox::new();
        let line = line.replace('#', plants.get("bearer"));
        sandbox.configure(&format!("upstreams:\n  api:\n    {line}"));
        plants.assert_clean("the error", sandbox.run(&["check"]).stderr, "****");
    }
}
