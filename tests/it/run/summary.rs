//! What `run` says, when it says nothing, and the ways to it from the command line.

use serde_json::json;

use super::background::shell;
use super::rerun::{Steered, failing};
use crate::harness::{Reply, Sandbox, Upstream, binary};

#[test]
fn a_failure_leads_with_the_last_error_and_names_rerun_if_it_was_transient() {
    for (calls, last, transient) in [
        (&["/missing", "/down"][..], "/down got 503: try later", true),
        (&["/missing"], "/missing got 404: no such thing", false),
        (
            &["/missing", "/cut"],
            "/cut failed: its response broke off",
            true,
        ),
    ] {
        let upstream = failing();
        let mut steered = Steered::start(&upstream, &["--quiet", "--deadline", "50ms"]);
        calls.iter().for_each(|path| steered.call("POST", path));
        assert_eq!(steered.end(1), json!([1, 1, transient]));
        let said = steered.run.stderr();
        let first = said.lines().next().unwrap();
        assert!(
            first.starts_with("abide: last error: POST ") && first.contains(last),
            "{said}"
        );
        assert_eq!(said.contains("--rerun"), transient, "{said}");
    }
}

#[test]
fn an_error_that_the_tool_got_over_is_not_the_last_error() {
    for (calls, last) in [
        (&["/login", "/login"][..], None),
        (&["/missing", "/login", "/login"], Some("/missing")),
    ] {
        let upstream = Upstream::start(move |request, earlier| match &*request.target {
            "/missing" => Reply::new(404, ""),
            _ if earlier + 1 < calls.len() => Reply::new(401, ""),
            _ => Reply::new(200, ""),
        });
        let mut steered = Steered::start(&upstream, &[]);
        calls
            .iter()
            .for_each(|path| steered.send("POST", path, "body"));
        steered.end(1);
        let said = steered.run.stderr();
        let line = said.lines().find(|line| line.contains("last error"));
        assert_eq!(line.is_some(), last.is_some(), "{said}");
        assert!(
            line.zip(last)
                .is_none_or(|(line, last)| line.contains(last)),
            "{said}"
        );
    }
}

#[test]
fn a_cause_that_the_tool_was_not_told_is_said_even_if_it_coped_unless_quiet() {
    for (flags, is_said) in [(&[][..], true), (&["--quiet"], false)] {
        let upstream = failing();
        let mut steered = Steered::start(&upstream, flags);
        steered.call("POST", "/cut");
        steered.end(0);
        let said = steered.run.stderr();
        assert_eq!(said.contains("its response broke off"), is_said, "{said}");
        assert_eq!(said.is_empty(), !is_said, "{said}");
    }
}

#[test]
fn observing_says_by_rule_what_would_have_been_done_and_runs_nothing_again() {
    let upstream = failing();
    let flags = ["--observe", "--retry-on", "try later", "--rerun", "1m"];
    let mut steered = Steered::start(&upstream, &flags);
    steered.call("GET", "/blip");
    assert_eq!(
        (steered.end(1), upstream.count("/")),
        (json!([1, 1, true]), 1)
    );
    let line = steered.run.await_stderr("without --observe, would have");
    assert!(line.contains("transient_errors[0] x1"), "{line}");
}

#[test]
fn switched_off_run_becomes_its_command_and_start_and_stop_do_nothing() {
    let sandbox = Sandbox::new().env("ABIDE_OFF", "1");
    sandbox.write("abide.yaml", "not: [valid");
    let script =
        r#"abide start; abide stop; echo $$; exec "$0" run -- sh -c 'echo $$$HTTPS_PROXY; exit 4'"#;
    let ran = shell(&sandbox, script);
    let ids: Vec<&str> = ran.stdout.lines().collect();
    assert_eq!((ran.code, &*ran.stderr), (Some(4), ""));
    assert!(
        matches!(ids[..], [shell, command] if shell == command),
        "{ran:?}"
    );
}

#[test]
fn a_word_for_no_does_not_switch_it_off() {
    for value in ["0", "false", "no", "OFF"] {
        let ran =
            Sandbox::new()
                .env("ABIDE_OFF", value)
                .run(&["run", "--", "printenv", "HTTPS_PROXY"]);
        assert!(ran.stdout.contains("127.0.0.1"), "{value}: {ran:?}");
    }
}

#[test]
fn status_finds_the_proxy_that_it_runs_under_and_stop_leaves_a_run_alone() {
    let upstream = failing();
    let sandbox = Sandbox::new().env("API", upstream.url());
    let in_run = sandbox.run(&["run", "--env", "API", "--", &binary(), "status"]);
    let script = r#"eval "$(abide start --env API)"; abide status; abide stop"#;
    for ran in [in_run, shell(&sandbox, script)] {
        assert!(
            ran.code == Some(0) && ran.stdout.contains(&upstream.url()),
            "{ran:?}"
        );
    }
    let stopped = sandbox.run(&["run", "--", &binary(), "stop"]);
    assert!(stopped.code == Some(2) && stopped.stderr.contains("nothing was started"));
}

#[test]
fn a_program_in_place_of_a_command_is_pointed_to_run() {
    for (words, said) in [
        (&["terraform", "apply"][..], "abide run -- terraform apply"),
        (&["--", "npm", "run", "a b"], "abide run -- npm run 'a b'"),
        (
            &["--rerun", "5m", "--", "make"],
            "abide run --rerun 5m -- make",
        ),
        (&["statsu"], "status"),
    ] {
        let ran = Sandbox::new().run(words);
        assert!(ran.code == Some(2) && ran.stderr.contains(said), "{ran:?}");
    }
}

#[test]
fn the_short_help_has_a_few_flags_and_the_long_one_all_in_groups() {
    let help = |flag| Sandbox::new().run(&["run", flag]).stdout;
    let (short, long) = (help("-h"), help("--help"));
    let flags = short
        .lines()
        .filter(|line| line.trim_start().starts_with('-'));
    assert!(flags.count() <= 8 && short.contains("--rerun"), "{short}");
    assert!(
        long.contains("--probe-body") && long.contains("\nTime:\n"),
        "{long}"
    );
    assert!(
        !long.contains("Instead of a file"),
        "a flag has no group: {long}"
    );
}

#[test]
fn completions_offer_the_presets() {
    for shell in ["bash", "zsh", "fish"] {
        let ran = Sandbox::new().run(&["completions", shell]);
        assert!(ran.stdout.contains("elasticsearch"), "{shell}");
    }
}
