//! Under `run`, an outage is paid for once.

use super::*;

/// Runs a shell script bare, with `$URL` set, and returns its report.
fn run(upstream: &Upstream, flags: &[&str], script: &str) -> serde_json::Value {
    let sandbox = Sandbox::new().env("URL", upstream.url());
    let script = format!(
        r#"get() {{ curl -s -o /dev/null --noproxy '' -x "$http_proxy" "$@"; }}; {script}; true"#
    );
    let args = [
        &["run", "--report", "report.json"],
        flags,
        &["--", "sh", "-c", &script],
    ]
    .concat();
    let ran = sandbox.run(&args);
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    serde_json::from_slice(&std::fs::read(sandbox.path("report.json")).unwrap()).unwrap()
}

#[test]
fn the_repeats_of_a_request_that_was_given_up_get_one_attempt_until_one_succeeds() {
    let upstream = Upstream::start(|request, _| match request.header("x-answer") {
        Some(status) => Reply::new(status.parse().unwrap(), ""),
        None => Reply::new(503, ""),
    });
    let script =
        "get $URL/a; get $URL/a; get $URL/a; get $URL/b; get -H 'x-answer: 200' $URL/a; get $URL/a";
    let report = run(
        &upstream,
        &["--rule", "{response: {status: 503}, max_attempts: 3}"],
        script,
    );
    assert_eq!(
        [upstream.count("/a"), upstream.count("/b")],
        [3 + 1 + 1 + 1 + 3, 3]
    );
    assert_eq!(report["hosts"][0]["give_ups"]["outage"], 2);
}

#[test]
fn a_host_that_has_been_waited_out_is_not_waited_for_again() {
    let upstream = Upstream::stopped(|_, _| Reply::new(200, ""));
    for get in ["get", "get -p"] {
        let script = format!("for path in a b c d e; do {get} $URL/$path; done");
        let report = run(&upstream, &["--deadline", "1s"], &script);
        assert_eq!(report["gave_up"], 5, "{report}");
        assert_eq!(report["hosts"][0]["retries"]["not_sent"], 1, "{report}");
    }
}
