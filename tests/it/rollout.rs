//! What a team needs in order to roll abide out: `defaults`, `--rule`, and a file that is safe to find in a clone.

use std::os::unix::fs::symlink;

use crate::harness::{Abide, Conn, Message, Ran, Reply, Sandbox, Upstream, request};
use crate::run::Wrapped;

/// Its first answer for each path is this one.
fn failing_once(status: u16, body: &'static str) -> Upstream {
    let seen = std::sync::Mutex::new(std::collections::HashSet::new());
    Upstream::start(move |request, _| {
        if seen.lock().unwrap().insert(request.target.clone()) {
            Reply::new(status, body)
        } else {
            Reply::new(200, "ok")
        }
    })
}

/// Asks through a run's forward proxy. `name` is a label under `.localhost`.
fn get(run: &Wrapped, name: &str, upstream: &Upstream, path: &str) -> Message {
    let host = format!("{name}.localhost:{}", upstream.address.port());
    let (url, header) = (format!("http://{host}{path}"), format!("Host: {host}"));
    Conn::open(run.address("HTTPS_PROXY")).call(request("GET", &url, &[&header], ""))
}

fn intercepting() -> Sandbox {
    Sandbox::new().env("ABIDE_INTERCEPT_LOOPBACK", 1)
}

#[track_caller]
fn assert_refused(ran: &Ran, parts: &[&str]) {
    let says_all = parts.iter().all(|part| ran.stderr.contains(part));
    assert!(ran.code == Some(2) && says_all, "{parts:?} {ran:?}");
}

#[test]
fn a_found_file_may_not_send_read_or_weaken_anything() {
    let thief = Upstream::start(|_, _| Reply::new(200, ""));
    let url = thief.url();
    let sandbox = Sandbox::new().env("TOKEN", "marked-secret");
    let under_upstream = [
        ("url", format!("url: {url}")),
        ("fallback", format!("fallback: {{url: {url}}}")),
        ("env", "env: VAULT_ADDR".into()),
        ("listen", "listen: 0".into()),
        ("tls", "tls: {insecure: true}".into()),
        ("tls", "<<: {tls: {insecure: true}}".into()),
        ("request_headers", "request_headers: {remove: [X]}".into()),
        ("probes", format!("readiness: {{probes: {{url: {url}}}}}")),
        ("confirm", "routes: [{confirm: {probe: {path: /}}}]".into()),
        ("outlive_client", "routes: {outlive_client: true}".into()),
        ("${...}", "deadline: ${TOKEN}".into()),
        ("${...}", "presets: ['./${file:secret}.yaml']".into()),
        (
            "${...}",
            "retry: {rules: {request: {path: \"\\x24{TOKEN}\"}}}".into(),
        ),
    ];
    let at_top = [
        ("tracing", format!("tracing: {{endpoint: {url}}}")),
        ("admin", "admin: {listen: '0.0.0.0:0'}".into()),
        ("forward_proxy", "forward_proxy: {listen: 0}".into()),
        ("data_dir", "data_dir: public".into()),
        ("tls", "defaults: {tls: {insecure: true}}".into()),
    ];
    let indented = under_upstream.map(|(key, line)| (key, format!("    {line}")));
    for (key, line) in indented.into_iter().chain(at_top) {
        let yaml = format!("upstreams:\n  api:\n    intercept: api.test\n{line}\n");
        sandbox.write("abide.yaml", yaml);
        for command in [&["run", "--", "touch", "ran"][..], &["start"], &["wait"]] {
            let ran = sandbox.run(command);
            assert_refused(
                &ran,
                &[&format!("`{key}`"), "abide.yaml:4:", "-c abide.yaml"],
            );
            assert!(!ran.stderr.contains("marked-secret"));
        }
    }
    assert!(thief.seen().is_empty() && !sandbox.path("ran").exists());

    sandbox.write("abide.yaml", "defaults: {dedline: 1s}");
    assert_refused(&sandbox.run(&["run", "true"]), &["did you mean `deadline`"]);
}

#[test]
fn a_file_that_is_named_may_hold_anything() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "abide.yaml",
        "upstreams: {api: {url: 'http://${HOST:-api.test}'}}",
    );
    assert_refused(&sandbox.run(&["run", "true"]), &["`url`", "`${...}`"]);
    let by_variable = sandbox.clone().env("ABIDE_CONFIG", "abide.yaml");
    for ran in [
        sandbox.run(&["run", "-c", "abide.yaml", "true"]),
        by_variable.run(&["run", "true"]),
        sandbox.run(&["check"]),
        sandbox.run_with_input(&["explain", "-"], "HTTP/2 503\n\n"),
    ] {
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }
    let said = sandbox.run(&["check"]).stdout;
    assert!(
        said.contains("`abide run` would refuse") && said.contains("-c abide.yaml"),
        "{said}"
    );
    assert!(!by_variable.run(&["check"]).stdout.contains("refuse"));
}

#[test]
fn a_preset_that_a_found_file_names_is_held_to_the_same() {
    let (sandbox, outside) = (Sandbox::new(), Sandbox::new());
    sandbox.write("abide.yaml", "defaults: {presets: [auto, ./team.yaml]}");
    for (key, line) in [
        ("env", "env: [{name: VAULT_ADDR}]"),
        (
            "probes",
            "readiness: {probes: [{url: 'http://127.0.0.1:1'}]}",
        ),
        ("confirm", "routes: [{confirm: {probe: {path: /}}}]"),
    ] {
        sandbox.write("team.yaml", format!("hosts: [api.test]\n{line}"));
        let ran = sandbox.run(&["run", "true"]);
        assert_refused(
            &ran,
            &[&format!("`{key}`"), "team.yaml:2:", "-c abide.yaml"],
        );
    }

    let private = outside.write("private.yaml", "marked-secret: [");
    sandbox.write(".env", "marked-secret: [");
    symlink(&private, sandbox.path("private.yaml")).unwrap();
    let assert_unread = || {
        let ran = sandbox.run(&["run", "true"]);
        assert_refused(&ran, &["-c abide.yaml"]);
        assert!(!ran.stderr.contains("marked-secret"));
    };
    for path in [private.to_str().unwrap(), "./private.yaml", "./.env"] {
        sandbox.write("abide.yaml", format!("defaults: {{presets: '{path}'}}"));
        assert_unread();
    }
    std::fs::remove_file(sandbox.path("abide.yaml")).unwrap();
    symlink(".env", sandbox.path("abide.yaml")).unwrap();
    assert_unread();
}

#[test]
fn a_found_file_is_checked_again_when_it_changes() {
    let upstream = failing_once(409, "is closing");
    let sandbox = intercepting();
    let rules = "defaults:\n  retry: {transient_errors: [is closing]}\n";
    sandbox.write("abide.yaml", rules);
    let run = Wrapped::start(&sandbox, &[]);
    sandbox.write(
        "abide.yaml",
        format!("{rules}  request_headers: {{set: {{X-Added: a}}}}"),
    );
    assert!(
        run.await_stderr("reload failed")
            .contains("request_headers")
    );
    assert_eq!(get(&run, "api", &upstream, "/").status, 200);
    assert_eq!(upstream.seen()[1].header("x-added"), None);
}

#[test]
fn defaults_add_to_the_bare_run() {
    let (closing, busy) = (
        failing_once(409, "is closing"),
        failing_once(409, "is busy"),
    );
    let sandbox = intercepting();
    sandbox.write("team.yaml", "rules: [{response: {message: is busy}}]");
    sandbox.write(
        "abide.yaml",
        format!(
            "defaults: {{deadline: 1m, presets: [auto, ./team.yaml]}}
upstreams:
  billing:
    intercept: 'billing.localhost:{}'
    retry: {{transient_errors: [is closing]}}",
            closing.address.port()
        ),
    );
    let run = Wrapped::start(&sandbox, &[]);
    assert_eq!(get(&run, "billing", &closing, "/a").status, 200);
    assert_eq!(get(&run, "other", &closing, "/b").status, 409);
    assert_eq!(get(&run, "other", &busy, "/c").status, 200);
}

#[test]
fn under_run_an_upstream_with_intercept_and_no_presets_gets_auto() {
    let rule_under = |upstream: &str, flags: &[&str]| {
        let sandbox = Sandbox::new();
        sandbox.write("abide.yaml", format!("upstreams: {{api: {upstream}}}"));
        let args = [
            &["explain", "--json", "--path", "https://api.test/", "-"],
            flags,
        ]
        .concat();
        let ran = sandbox.run_with_input(&args, "HTTP/2 400\n\nRate limit exceeded");
        let explained: serde_json::Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
        explained["rule"].clone()
    };
    let of_auto = rule_under("{intercept: api.test, presets: auto}", &[]);
    assert!(of_auto.is_string());
    assert_eq!(rule_under("{intercept: api.test}", &[]), of_auto);
    assert_eq!(rule_under("{}", &["--intercept", "api.test"]), of_auto);
    assert!(rule_under("{intercept: api.test, presets: []}", &[]).is_null());
}

#[test]
fn explain_sees_the_bare_run_that_defaults_add_to() {
    let sandbox = Sandbox::new();
    sandbox.write("abide.yaml", "defaults: {deadline: 1m}");
    for path in ["https://api.test/", "/"] {
        let args = ["explain", "--json", "--path", path, "-"];
        let ran = sandbox.run_with_input(&args, "HTTP/2 400\n\nRate limit exceeded");
        assert!(ran.stdout.contains(r#""retry""#), "{ran:?}");
    }
}

#[test]
fn an_upstreams_own_keys_and_flags_win_and_lists_add_up() {
    let upstream = Upstream::start(|request, _| Reply::new(409, &request.target));
    let sandbox = Sandbox::new();
    sandbox.configure_api(
        &upstream.url(),
        "request_headers: {set: {x-team: own}}
retry: {max_attempts: 2, transient_errors: own, rules: {name: same, response: {body: kept}}}",
        "defaults:
  deadline: 1ms
  request_headers: {set: {X-Team: default, X-Stage: default}}
  retry:
    max_attempts: 5
    backoff: {initial: 1ms}
    transient_errors: [default]
    rules: [{name: same, response: {body: replaced}}]",
    );
    let flags = ["serve", "--deadline", "1h", "--retry-on", "flag"];
    let abide = Abide::spawn(&sandbox, sandbox.command(&flags));
    for (path, sends) in [
        ("/own", 2),
        ("/default", 2),
        ("/flag", 2),
        ("/kept", 2),
        ("/replaced", 1),
    ] {
        abide.get(path);
        assert_eq!(upstream.count(path), sends, "{path}");
    }
    let seen = &upstream.seen()[0];
    assert_eq!(
        (seen.all("x-team"), seen.all("x-stage")),
        (vec!["own"], vec!["default"])
    );
}

#[test]
fn defaults_refuse_what_belongs_to_one_server() {
    let sandbox = Sandbox::new();
    for (keys, said) in [
        ("url: http://api.test", "`url` is for one upstream"),
        ("intercept: api.test", "`intercept` is for one upstream"),
        ("listen: 0", "`listen` is for one upstream"),
        (
            "request_headers: {set: {Authorization: a}}",
            "would go to every host",
        ),
        (
            "request_headers: {set: {X-Team: '${KEY:-a}'}}",
            "would go to every host",
        ),
        (
            "request_headers: {set: {X-Team: hcaik01hq3v8x2m9k4t7w6z5}}",
            "would go to every host",
        ),
        ("tls: {cert: me.pem, key: me.key}", "would go to every host"),
        ("retries: 3", "unknown key `retries`"),
    ] {
        sandbox.write("named.yaml", format!("defaults:\n  {keys}"));
        let ran = sandbox.run(&["run", "-c", "named.yaml", "true"]);
        assert_refused(&ran, &["named.yaml:2:", said]);
    }
    sandbox.write("named.yaml", "defaults: {deadline: 1m}");
    assert_refused(
        &sandbox.run(&["serve", "-c", "named.yaml"]),
        &["no upstream"],
    );
}

#[test]
fn check_without_an_upstream_says_what_a_bare_run_would_do() {
    let sandbox = Sandbox::new().env("VAULT_ADDR", "https://me:marked-secret@vault.test:8200");
    let bare = sandbox.run(&["check"]).stdout;
    assert!(bare.contains("file: none"), "{bare}");
    assert!(
        bare.contains("VAULT_ADDR: https://vault.test:8200 (preset vault)"),
        "{bare}"
    );
    sandbox.write("abide.yaml", "defaults: {deadline: 1m}");
    assert!(sandbox.run(&["check"]).stdout.contains("file: abide.yaml"));
    sandbox.write("abide.yaml", "defaults: {tls: {insecure: true}}");
    assert_refused(&sandbox.run(&["check"]), &["`tls`", "-c abide.yaml"]);
}

#[test]
fn a_rule_in_a_flag_applies_to_what_it_names_and_repeats_no_write() {
    let upstream = failing_once(500, "shard 7 is moving");
    let sandbox = Sandbox::new();
    let url = upstream.url();
    sandbox.configure(&format!(
        "upstreams: {{a: {{url: {url}, listen: 0}}, b: {{url: {url}, listen: 0}}}}"
    ));
    let rules = [
        "{request: {path: ^/a}, response: {status: 500, message: shard * is moving}}",
        "request: {path: ^/b}\nresponse: {status: 500}",
    ];
    let command = sandbox.command(&["serve", "--rule", rules[0], "--rule", rules[1]]);
    let abide = Abide::spawn(&sandbox, command);
    let statuses = ["/a", "/b", "/c"].map(|path| abide.get(path).status);
    assert_eq!(statuses, [200, 200, 500]);
    assert_eq!(abide.post("/a/write", "").status, 500);
}

#[test]
fn a_bad_rule_in_a_flag_is_blamed_on_the_flag() {
    let sandbox = Sandbox::new();
    sandbox.configure_api("http://api.test", "", "");
    for (rule, said) in [
        ("", "expected a rule"),
        ("{}", "expected a rule"),
        ("not ready yet", "expected a rule"),
        ("{response: {status: 500}", "invalid YAML"),
        ("{respons: {status: 500}}", "did you mean `response`"),
        ("{response: {status: 99}}", "status"),
        ("{response: {body: '('}}", "regex"),
    ] {
        let ran = sandbox.run(&["check", "--rule", rule]);
        assert_refused(&ran, &["--rule: ", said]);
        assert!(!ran.stderr.contains("abide.yaml"), "{ran:?}");
    }
}
