//! What `abide run` says of errors.

use super::{echoing, failing_run};
use crate::harness::{Conn, Reply, Sandbox, Upstream, request};
use crate::run::Wrapped;

#[test]
fn the_suggested_flag_works_when_it_is_pasted_into_a_shell() {
    let words = "It's $(touch run) `touch run` \"busy\" \u{1b}[2J\u{202e} with job";
    let upstream = Upstream::start(move |_, earlier| match earlier {
        0 | 1 => Reply::new(409, format!("{words} {earlier}; wait!\n")),
        _ => Reply::new(201, ""),
    });
    let sandbox = Sandbox::new();
    let mut run = failing_run(&sandbox, &upstream, &[]);
    assert_eq!(run.call("API", "POST", "/jobs").status, 409);
    assert_eq!(run.finish(), 3);
    let said = run.stderr();
    assert!(said.contains("POST 127.0.0.1/jobs") && said.contains("run twice"));
    assert!(!said.contains(['\u{1b}', '\u{202e}']), "{said}");

    let line = run.await_stderr("--retry-on '");
    let flag = &line[line.find("--retry-on '").unwrap()..];
    let words = format!("printf '%s\\n' {flag}");
    let split = sandbox.program("sh").args(["-c", &words]).output().unwrap();
    let split = String::from_utf8(split.stdout).unwrap();
    assert!(!sandbox.path("run").exists());
    let taught = failing_run(&sandbox, &upstream, &split.lines().collect::<Vec<_>>());
    assert_eq!(taught.call("API", "POST", "/jobs").status, 201);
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
    assert_eq!(said.matches("--retry-on '").count(), 5, "{said}");
    assert!(said.find("The bee").unwrap() < said.find("The fox").unwrap());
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
