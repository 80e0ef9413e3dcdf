//! What `abide run` says of errors.

use super::{echoing, failing_run};
use crate::harness::{Conn, Reply, Sandbox, Upstream, request};
use crate::run::Wrapped;

/// The flag in the summary, as a shell splits it.
fn pasted(sandbox: &Sandbox, run: &Wrapped) -> Vec<String> {
    let line = run.await_stderr("--rule '");
    let words = format!("printf '%s\\n' {}", &line[line.find("--rule '").unwrap()..]);
    let split = sandbox.program("sh").args(["-c", &words]).output().unwrap();
    String::from_utf8(split.stdout)
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_suggested_flag_retries_its_error_when_it_is_pasted_into_a_shell() {
    for (body, expected) in [
        (
            r#"{"error":"Shard @ is moving"}"#,
            "message: shard * is moving}",
        ),
        (
            r#"{"code":"Busy","message":"Bad Request"}"#,
            "code: Busy, message: bad request}",
        ),
        (
            "It's $(touch run) `touch run` ${HOME} \"busy\" \u{1b}[2J\u{202e} with job @; wait!\n",
            "message:",
        ),
        (
            "<h1>Oops</h1><p>Node <b>@</b> is draining: wait, please...</p>",
            "message: \"",
        ),
        (
            r#"{"message":"It isn't up","retryable":true,"id":@}"#,
            "body: \"",
        ),
        ("", "{status: 409}"),
    ] {
        let upstream = Upstream::start(move |_, earlier| match earlier {
            0 | 1 => Reply::new(409, body.replace('@', &earlier.to_string())),
            _ => Reply::new(200, ""),
        });
        let sandbox = Sandbox::new();
        let mut run = failing_run(&sandbox, &upstream, &[]);
        assert_eq!(run.call("API", "GET", "/jobs").status, 409);
        assert_eq!(run.finish(), 3);
        let said = run.stderr();
        assert!(
            !said.contains(['\u{1b}', '\u{202e}']) && !said.contains("safe_to_resend"),
            "{said}"
        );
        let flag = pasted(&sandbox, &run);
        assert!(
            flag[1].starts_with("{request: {method: GET, host: 127.0.0.1}, response: {status: 409"),
            "{said}"
        );
        assert!(
            flag[1].contains(expected) && !sandbox.path("run").exists(),
            "{said}"
        );
        let taught = failing_run(&sandbox, &upstream, &[&flag[0], &flag[1]]);
        assert_eq!(taught.call("API", "GET", "/jobs").status, 200, "{said}");
    }
}

#[test]
fn a_pasted_flag_repeats_no_write_until_it_is_told_that_this_is_safe() {
    let upstream = Upstream::start(|_, earlier| {
        Reply::new(if earlier < 3 { 500 } else { 201 }, "Shard 7 is moving")
    });
    let sandbox = Sandbox::new();
    let mut run = failing_run(&sandbox, &upstream, &[]);
    run.call("API", "POST", "/jobs");
    run.finish();
    assert!(run.stderr().contains("add `safe_to_resend: true`"));
    let rule = &pasted(&sandbox, &run)[1];
    let as_it_is = failing_run(&sandbox, &upstream, &["--rule", rule]);
    assert_eq!(
        (
            as_it_is.call("API", "POST", "/jobs").status,
            upstream.count("/")
        ),
        (500, 2)
    );
    let vouched = rule.replacen('{', "{safe_to_resend: true, ", 1);
    let vouched = failing_run(&sandbox, &upstream, &["--rule", &vouched]);
    assert_eq!(vouched.call("API", "POST", "/jobs").status, 201);
}

#[test]
fn no_rule_is_offered_for_a_404_that_the_tool_answered_by_creating() {
    let upstream = Upstream::start(|request, _| {
        Reply::new(
            if request.method == "GET" { 404 } else { 201 },
            "No such thing",
        )
    });
    for (calls, is_offered) in [
        ("GET /things/a,PUT /things/a", false),
        ("GET /things/a,POST /things", false),
        ("GET /things/get?id=a,POST /things/create", false),
        ("GET /things/a,POST /others", true),
        ("GET /things/a,PUT /things/b", true),
        ("GET /things/a,DELETE /things/a", true),
        ("POST /others/1,GET /others/1/parts/2/x", true),
    ] {
        let mut run = failing_run(&Sandbox::new(), &upstream, &[]);
        for (method, target) in calls.split(',').filter_map(|call| call.split_once(' ')) {
            run.call("API", method, target);
        }
        run.finish();
        assert_eq!(run.stderr().contains("--rule"), is_offered, "{calls}");
    }
}

#[test]
fn only_the_last_unmatched_errors_of_a_failed_command_are_listed() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/matched" => Reply::new(503, "Come back later"),
        path => Reply::new(400, format!("The {} is stuck", &path[1..])),
    });
    let sandbox = Sandbox::new();
    let mut run = failing_run(&sandbox, &upstream, &["--report", "report.json"]);
    for name in ["ant", "bee", "cat", "dog", "eel", "fox", "matched"] {
        run.call("API", "POST", &format!("/{name}"));
    }
    run.finish();
    let said = run.stderr();
    assert_eq!(said.matches("--rule '").count(), 5, "{said}");
    assert!(said.find("The fox").unwrap() < said.find("The bee").unwrap());
    assert!(
        !said.contains("The ant") && said.contains("1 earlier"),
        "{said}"
    );
    let report = std::fs::read(sandbox.path("report.json")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(report["errors"].as_array().unwrap().len(), 7);

    let mut coped = Wrapped::start(&sandbox, &["--upstream", &upstream.url(), "--env", "API"]);
    coped.call("API", "GET", "/ant");
    assert_eq!((coped.finish(), coped.stderr()), (0, String::new()));
}

#[test]
fn a_retry_that_ends_in_an_error_is_not_called_recovered() {
    let upstream = Upstream::start(|_, earlier| Reply::new([503, 404][earlier], "No such job"));
    let mut run = failing_run(&Sandbox::new(), &upstream, &[]);
    assert_eq!(run.call("API", "GET", "/").status, 404);
    run.finish();
    let said = run.stderr();
    assert!(
        said.contains("1 then got an error") && !said.contains("recovered"),
        "{said}"
    );
}

#[test]
fn verbose_tells_of_every_request_and_of_no_credential() {
    let upstream = echoing();
    let mut run = failing_run(&Sandbox::new(), &upstream, &["-v"]);
    let mut conn = Conn::open(run.address("API"));
    for n in 0..100 {
        let status = format!("X-Status: {}", [200, 400][n % 2]);
        let headers = [&*status, "Authorization: Bearer hidden-1"];
        conn.call(request(
            "GET",
            &format!("/item/{n}?key=hidden-2"),
            &headers,
            "",
        ));
    }
    run.await_stderr("path=/item/0 ");
    run.finish();
    let said = run.stderr();
    for n in 0..100 {
        assert!(said.contains(&format!("path=/item/{n} ")), "{said}");
    }
    assert!(said.contains("Cannot serve /item/99"), "{said}");
    assert!(!said.contains("hidden"), "{said}");
}
