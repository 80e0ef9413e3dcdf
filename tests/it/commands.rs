//! `wait`, `status`, `pause`, `resume`, `check`, `completions`, `demo` and `--help`.

use std::io::{BufRead, BufReader};
use std::sync::atomic::Ordering::SeqCst;

use serde_json::Value;

use crate::gate::{in_lock_step, probing, switchable};
use crate::harness::{Abide, Ran, Reply, Sandbox, Upstream};

#[track_caller]
fn assert_ran(ran: &Ran, code: i32, parts: &[&str]) {
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert!(
        ran.code == Some(code) && parts.iter().all(|part| said.contains(part)),
        "{:?}\n{said}",
        ran.code
    );
}

fn ask(abide: &Abide, args: &[&str]) -> Ran {
    abide
        .sandbox
        .run(&[args, &["--admin", &abide.admin.to_string()]].concat())
}

#[test]
fn wait_shows_progress_in_plain_lines_and_opens_no_listener() {
    let ((upstream, answer), sandbox) = (in_lock_step(), Sandbox::new());
    // Both addresses are taken, so opening either would fail.
    let [listen, admin] = [(); 2].map(|()| switchable(200).0);
    sandbox.configure(&format!(
        "upstreams:\n  api:\n    url: {}\n    listen: {}
    readiness: {{probes: {{path: /health}}, interval: 1ms, timeout: 1h}}\nadmin: {{listen: '{}'}}",
        upstream.url(),
        listen.address,
        admin.address
    ));
    let mut child = sandbox
        .command(&["wait", "--timeout", "1m"])
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    for (status, shown) in [
        (503, "api is waiting: GET /health answered 503"),
        (
            200,
            "api is waiting: 1 of 3 passes; last failure: GET /health answered 503",
        ),
        (
            200,
            "api is waiting: 2 of 3 passes; last failure: GET /health answered 503",
        ),
        (200, "api is ready: probes pass"),
    ] {
        answer.send(status).unwrap();
        assert!(
            lines.any(|line| line.ends_with(shown) && !line.contains('\u{1b}')),
            "{shown}"
        );
    }
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(0), 0));
}

#[test]
fn wait_needs_every_upstream_to_accept_a_connection() {
    let ((well, _), late, sandbox) = (
        switchable(200),
        Upstream::stopped(|_, _| Reply::close()),
        Sandbox::new(),
    );
    sandbox.configure(&format!(
        "upstreams:\n  well:\n    url: {}\n  late:\n    url: {}",
        well.url(),
        late.url()
    ));
    assert_ran(
        &sandbox.run(&["wait", "--timeout", "500ms"]),
        1,
        &["late is waiting", "is not ready after 500ms"],
    );
    late.up();
    assert_ran(
        &sandbox.run(&["wait", "--timeout", "1m"]),
        0,
        &["well is ready", "late is ready"],
    );
    assert_ran(&sandbox.run(&["wait", "--timeout", "30"]), 2, &["unit"]);
}

#[test]
fn wait_gives_up_at_once_on_a_blocked_upstream() {
    let ((upstream, _), sandbox) = (switchable(401), Sandbox::new());
    let keys = "readiness: {probes: {path: /health, blocked_on: {status: 401}}, interval: 1ms}";
    sandbox.configure_api(&upstream.url(), keys, "");
    assert_ran(
        &sandbox.run(&["wait", "--timeout", "1m"]),
        1,
        &["waiting cannot help", "answered 401"],
    );
}

#[test]
fn status_exits_0_only_when_all_is_ready() {
    let (upstream, health) = switchable(503);
    let abide = Abide::proxy(&upstream.url(), &probing(""));
    abide.await_log("upstream is waiting");
    assert_ran(
        &ask(&abide, &["status"]),
        1,
        &["api", "waiting", &upstream.url(), "answered 503"],
    );
    assert_ran(&ask(&abide, &["status", "--health"]), 0, &["ok"]);
    let ran = ask(&abide, &["status", "--json"]);
    let json: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        (ran.code, &json["upstreams"][0]["state"]),
        (Some(1), &"waiting".into())
    );
    health.store(200, SeqCst);
    abide.await_state("ready");
    assert_ran(&ask(&abide, &["status"]), 0, &["ready"]);
}

#[test]
fn pause_holds_requests_and_tells_why_until_resume() {
    let (upstream, _) = switchable(200);
    let abide = Abide::proxy(
        &upstream.url(),
        "deadline: 1h\nroutes: {request: {path: hasty}, deadline: 10ms}",
    );
    let reason = "failing over: a+b & 100% café";
    assert_ran(
        &ask(&abide, &["pause", "api", "--reason", reason]),
        0,
        &["api is paused", reason],
    );
    assert_ran(&ask(&abide, &["status"]), 1, &["paused", reason]);
    assert!(abide.get("/hasty").text().contains(reason));
    let mut held = abide.begin("POST", "/", "");
    abide.await_waiting(1);
    assert_ran(&ask(&abide, &["resume", "api"]), 0, &["api is ready"]);
    assert_eq!(held.read().unwrap().status, 200);
    assert_ran(&ask(&abide, &["resume", "api"]), 0, &["api is ready"]);
    assert_ran(
        &ask(&abide, &["pause", "apo"]),
        1,
        &["unknown upstream `apo`", "api"],
    );
}

#[test]
fn a_wrong_admin_address_is_explained() {
    let other = Upstream::stopped(|_, _| Reply::new(200, "{}"));
    let (address, sandbox) = (other.address.to_string(), Sandbox::new());
    let both = |said: &str| {
        for command in [&["status"][..], &["pause", "api"]] {
            assert_ran(
                &sandbox.run(&[command, &["--admin", &address]].concat()),
                1,
                &[&address, said],
            );
        }
    };
    both("is abide running");
    other.up();
    both("not abide's admin listener");
}

#[test]
fn the_admin_token_comes_from_the_environment_or_the_file() {
    let (upstream, _) = switchable(200);
    let abide = Abide::proxy_with(&upstream.url(), "", "admin: {listen: 0, token: sesame}");
    let (admin, sandbox) = (abide.admin.to_string(), Sandbox::new());
    assert_ran(
        &sandbox.run(&["status", "--admin", &admin]),
        1,
        &["ABIDE_ADMIN_TOKEN"],
    );
    assert_ran(
        &sandbox
            .clone()
            .env("ABIDE_ADMIN_TOKEN", "sesame")
            .run(&["status", "--admin", &admin]),
        0,
        &["ready"],
    );
    sandbox.configure_api(
        &upstream.url(),
        "",
        &format!("admin: {{listen: '{admin}', token: sesame}}"),
    );
    assert_ran(&sandbox.run(&["status"]), 0, &["ready"]);
}

#[test]
fn status_needs_only_the_admin_section_of_the_file() {
    let (upstream, _) = switchable(200);
    let (abide, sandbox) = (Abide::proxy(&upstream.url(), ""), Sandbox::new());
    for keys in [
        "request_headers: {set: {X-Key: '${ONLY_THE_SERVICE_HAS_IT}'}}",
        "dedline: 1s",
    ] {
        sandbox.configure_api(
            &upstream.url(),
            keys,
            &format!("admin: {{listen: '{}'}}", abide.admin),
        );
        assert_ran(&sandbox.run(&["status"]), 0, &["ready"]);
    }
}

#[test]
fn check_sums_the_file_up_and_uses_no_network() {
    let ((upstream, _), sandbox) = (switchable(200), Sandbox::new());
    sandbox.configure_api(&upstream.url(), &probing(""), "");
    let ran = sandbox.run(&["check"]);
    assert_ran(
        &ran,
        0,
        &[&format!(
            "api: {} (2 rules, 0 routes, 1 probe)",
            upstream.url()
        )],
    );
    assert_eq!(
        (
            &*ran.stderr,
            upstream.count("/"),
            sandbox.path("data").exists()
        ),
        ("", 0, false)
    );
}

#[test]
fn check_warns_of_a_rule_that_can_never_fire_and_of_no_other() {
    for (retry, warning) in [
        (
            "permanent_errors: busy, transient_errors: too busy",
            Some("`permanent_errors[0]` comes first"),
        ),
        (
            "rules: [{name: all, response: {status: 5xx}}, {response: {status: 503}}]",
            Some("`all` comes first"),
        ),
        (
            "rules: {request: {method: POST}, response: {status: 409}}",
            Some("safe_to_resend"),
        ),
        ("rules: {request: {path: ^api/}}", Some("starts with `/`")),
        (
            "rules: {response: {status: 503, not: {status: 5xx}}}",
            Some("`not`"),
        ),
        (
            "rules: {response: {status: 409}, delay: 60s}",
            Some("past the deadline"),
        ),
        ("rules: {response: {status: 409}, delay: 20s}", None),
        ("permanent_errors: too busy, transient_errors: busy", None),
        (
            "rules: [{response: {status: 5xx}}, {response: {status: 503}, safe_to_resend: true}]",
            None,
        ),
        (
            "rules: [{request: {path: ^/a}, action: pass}, {request: {path: ^/b}}]",
            None,
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.configure_api("https://api.test", &format!("retry: {{{retry}}}"), "");
        let ran = sandbox.run(&["check"]);
        match warning {
            Some(warning) => assert_ran(
                &ran,
                0,
                &["warning: ", "can never fire", "abide.yaml:5:", warning],
            ),
            None => assert_eq!((ran.code, &*ran.stderr), (Some(0), "")),
        }
    }
}

#[test]
fn check_warns_of_credentials_lent_to_the_network() {
    let sandbox = Sandbox::new();
    sandbox
        .configure("upstreams: {api: {url: 'https://me:word@api.test', listen: '0.0.0.0:8080'}}");
    assert_ran(
        &sandbox.run(&["check"]),
        0,
        &["warning: ", "not on loopback"],
    );
}

#[test]
fn every_help_has_an_example() {
    let (sandbox, mut pending, mut seen) = (Sandbox::new(), vec![Vec::<String>::new()], 0);
    while let Some(command) = pending.pop() {
        let ran = sandbox.run(
            &command
                .iter()
                .map(String::as_str)
                .chain(["--help"])
                .collect::<Vec<_>>(),
        );
        let examples = ran
            .stdout
            .split_once("\nExample")
            .unwrap_or_else(|| panic!("{command:?} has none"))
            .1;
        assert!(
            ran.code == Some(0) && examples.contains(&format!("abide {}", command.join(" "))),
            "{ran:?}"
        );
        let listed = ran
            .stdout
            .lines()
            .skip_while(|line| *line != "Commands:")
            .take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        pending.extend(names.map(|name| [&command[..], &[name.to_owned()]].concat()));
        seen += 1;
    }
    assert!(seen >= 18, "only {seen} commands were found");
}

#[test]
fn bad_usage_exits_2() {
    for args in [
        &["serv"][..],
        &["pause"],
        &["explain"],
        &["check", "--nope"],
        &["completions", "nope"],
    ] {
        assert_ran(&Sandbox::new().run(args), 2, &["error: "]);
    }
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_ran(
            &Sandbox::new().run(&["completions", shell]),
            0,
            &["undelivered", "retry-on"],
        );
    }
}

#[test]
fn the_demo_tells_the_whole_story() {
    let ran = Sandbox::new().run(&["demo"]);
    let mut rest = &*ran.stdout;
    for part in [
        "Without abide",
        "transient_errors:",
        "UnknownWorkerEnvironmentException",
        "does not have any associated worker environments",
        "-> 200",
        "The workspace has 1 cluster.",
        "-> 400",
        "abide_requests_total",
    ] {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("no {part:?} in its place: {ran:?}"))
            .1;
    }
    assert_eq!(ran.code, Some(0));
}

#[test]
fn a_listen_flag_outranks_none_in_the_file() {
    let sandbox = Sandbox::new();
    sandbox.configure("upstreams: {api: {presets: aws}}\nforward_proxy: none");
    let ran = sandbox.run(&[
        "check",
        "-c",
        "abide.yaml",
        "--intercept",
        "*.cloud.test",
        "--listen",
        "8899",
    ]);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
}

#[test]
fn a_slash_in_a_password_is_not_taken_for_the_end_of_the_host() {
    for (url, secret, code) in [
        ("${P}@api.test", "s3cret/x", 2),
        ("me:${P}@api.test", "4821/x", 2),
        ("api.test/users/${P}", "me@s3cret.test", 0),
    ] {
        let sandbox = Sandbox::new().env("P", secret);
        sandbox.configure(&format!("upstreams: {{api: {{url: 'https://{url}'}}}}"));
        let ran = sandbox.run(&["check"]);
        let said = format!("{}{}", ran.stdout, ran.stderr);
        assert_eq!(
            (ran.code, said.contains("%2F")),
            (Some(code), code == 2),
            "{said}"
        );
        assert!(!said.contains("s3cret") && !said.contains("4821"), "{said}");
    }
}
