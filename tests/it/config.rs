//! Files as people save them, and the errors that they get.

use crate::harness::{Abide, Ran, Reply, Sandbox, Upstream};

/// Three lines. `check` and `explain` never connect to it.
const HEAD: &str = "upstreams:\n  api:\n    url: https://api.test\n";

fn check(yaml: impl AsRef<[u8]>) -> Ran {
    let sandbox = Sandbox::new().env("SECRET", "hunter2");
    sandbox.write("abide.yaml", yaml);
    sandbox.run(&["check"])
}

#[track_caller]
fn assert_refused(yaml: &str, line: usize, column: usize, said: &str) {
    let Ran {
        code,
        stdout,
        stderr,
    } = check(yaml);
    let source = yaml.lines().nth(line - 1).unwrap_or_default().trim();
    for part in [
        &format!("--> abide.yaml:{line}:{column}\n"),
        source,
        said,
        "help: ",
    ] {
        assert!(stderr.contains(part), "no {part:?} in\n{stderr}");
    }
    assert_eq!((code, &*stdout), (Some(2), ""), "{yaml}");
}

#[test]
fn a_mistake_in_the_file_as_a_whole_is_placed_and_named() {
    for (yaml, line, column, said) in [
        ("", 1, 1, "empty"),
        ("# to do\n---\n", 1, 1, "empty"),
        ("upstream: {}", 1, 1, "did you mean `upstreams`?"),
        ("upstreams:\n\tapi:\n", 2, 1, "tab"),
        (
            "upstreams:\n  api:\n    url:\u{a0}https://api.test\n    deadline: 1s",
            4,
            13,
            "non-breaking space",
        ),
        ("upstreams:\n  api:\n    deadline: 1s", 2, 3, "no `url`"),
        ("upstreams:\n  api:\n    url: api.test", 3, 10, "no scheme"),
        (
            "upstreams:\n  api:\n    url: localhost:9200",
            3,
            10,
            "no scheme",
        ),
        (
            "upstreams:\n  api:\n    url: https://api.test:99999",
            3,
            10,
            "port",
        ),
        (
            "upstreams:\n  api:\n    url: http://localhost:8080",
            3,
            10,
            "abide itself",
        ),
        (
            "upstreams:\n  api:\n    url: http://127.0.0.1:9901",
            3,
            10,
            "abide itself",
        ),
        (
            &format!("{HEAD}  other:\n    url: https://other.test"),
            2,
            3,
            "its own `listen`",
        ),
        (
            &format!("{HEAD}  api:\n    url: https://other.test"),
            4,
            3,
            "duplicate key `api`",
        ),
        (
            &format!("{HEAD}---\n{HEAD}"),
            5,
            1,
            "more than one document",
        ),
        (
            &format!("{HEAD}limits: {{body: 100}}"),
            4,
            16,
            "needs a unit",
        ),
    ] {
        assert_refused(yaml, line, column, said);
    }
}

/// Each case is one line under the upstream, with `§` where the error must point.
#[track_caller]
fn assert_keys_refused(cases: &[(&str, &str)]) {
    for (marked, said) in cases {
        let column = 5 + marked.chars().position(|c| c == '§').unwrap();
        assert_refused(
            &format!("{HEAD}    {}\n", marked.replace('§', "")),
            4,
            column,
            said,
        );
    }
}

#[test]
fn a_wrong_key_or_value_is_placed_and_named() {
    assert_keys_refused(&[
        ("§url: https://other.test", "duplicate key `url`"),
        ("§dedline: 1s", "did you mean `deadline`?"),
        ("§x-note: only at the top", "unknown key"),
        ("§transient_errors: busy", "belongs under `retry`"),
        ("deadline: §30", "needs a unit"),
        ("deadline: §none", "finite"),
        ("deadline: §-1s", "expected a duration"),
        ("deadline: §${UNSET}", "UNSET is not set"),
        ("listen: §70000", "65535"),
        (
            "request_headers: {set: {X-Team: §'data\u{a0}eng'}}",
            "non-breaking space",
        ),
        ("listen: §9901", "both listen on port 9901"),
        ("presets: [aws, §databrick]", "did you mean `databricks`?"),
        ("retry: {max_attempts: §0}", "above zero"),
        (
            "retry: {disable_rules: §throtled}",
            "did you mean `throttled`?",
        ),
        (
            "retry: {backoff: {initial: §2s, max: 1s}}",
            "longer than `max`",
        ),
        ("retry: {transient_errors: ['é', §'a(b']}", "invalid regex"),
        ("retry: {transient_errors: §''}", "matches everything"),
        ("retry: {rules: {action: §retyr}}", "did you mean `retry`?"),
        (
            "retry: {rules: {response: {status: §500-400}}}",
            "invalid status",
        ),
        (
            "retry: {rules: {response: {status: [400, §6xx]}}}",
            "invalid status",
        ),
        (
            "retry: {rules: {response: {json: {§error.code: x}}}}",
            "JSONPath",
        ),
        (
            "retry: {rules: [{name: a}, {name: §a}]}",
            "duplicate rule name",
        ),
        (
            "readiness: {quorum: §2, probes: {tcp: true}}",
            "never be met",
        ),
        ("readiness: {probes: §{method: GET}}", "exactly one of"),
    ]);
}

#[test]
fn the_remedy_for_a_yaml_trap_is_the_quoting() {
    assert_keys_refused(&[
        (r#"retry: {transient_errors: "§\d+"}"#, "use single quotes"),
        (
            r#"retry: {transient_errors: §"\bbusy\b"}"#,
            "use single quotes",
        ),
        (
            "request_headers: {set: {X-Key: $§{T}}}",
            "use single quotes",
        ),
        (
            "retry: {rules: {response: {json: {$.a§[0]: x}}}}",
            "use single quotes",
        ),
    ]);
    for item in ["Error: busy", "[0-9]", "{busy}"] {
        assert_refused(
            &format!("{HEAD}    retry:\n      transient_errors:\n        - {item}"),
            6,
            11,
            "single quotes",
        );
    }
}

#[test]
fn an_empty_matcher_part_is_refused() {
    // Taken as absent, it would have every POST resent on any error.
    for part in ["body: #503 busy", "body: []", "status:", "json:"] {
        let rule = format!("safe_to_resend: true\n        response:\n          {part}");
        let ran = check(format!("{HEAD}    retry:\n      rules:\n        {rule}\n"));
        assert!(
            ran.code == Some(2) && ran.stderr.contains("abide.yaml:8:"),
            "{part}: {ran:?}"
        );
    }
}

#[test]
fn a_huge_file_or_a_runaway_alias_is_refused() {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    for (yaml, said) in [
        (format!("{HEAD}#{}", "x".repeat(1 << 20)), "1 MiB"),
        (
            format!(
                "x-0: &a0 lol\n{}{HEAD}",
                (1..30).map(level).collect::<String>()
            ),
            "aliases",
        ),
        (format!("x-loop: &a [*a]\n{HEAD}"), "aliases"),
        (format!("x-deep: {}", "[".repeat(500_000)), "too deeply"),
    ] {
        let ran = check(yaml);
        assert!(ran.code == Some(2) && ran.stderr.contains(said), "{ran:?}");
    }
}

#[test]
fn an_error_shows_no_secret() {
    for line in [
        "deadline: ${SECRET}",
        "presets: ${SECRET}",
        "protocol: ${SECRET}",
        "tls: {ca: '${SECRET}'}",
        "retry: {transient_errors: '(${SECRET}'}",
        "retry: {rules: {name: '${SECRET}'}}",
        "readiness: {probes: {url: 'ftp://user:hunter2@api.test'}}",
        "request_headers: {sett: {Authorization: Bearer hunter2}}",
    ] {
        let ran = check(format!("{HEAD}    {line}"));
        assert!(
            ran.code == Some(2) && !ran.stderr.contains("hunter2"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let plain = format!(
        "{HEAD}    retry:
      max_attempts: 5
      backoff: {{initial: 1500ms, jitter: none}}
      rules:
        - name: café
          request: {{method: [POST]}}
          response: {{status: [400], body: ['occupé']}}
          safe_to_resend: true
"
    );
    let crlf = plain.replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{crlf}")
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    let anchors = "x-wait: &wait {initial: 9s, jitter: none}\nx-post: &post [POST]\n";
    let texts = [
        format!("\u{feff}{plain}"),
        crlf.clone(),
        format!("---\n{plain}...\n"),
        format!("%YAML 1.2\n---\n{plain}---\n"),
        format!(
            "{anchors}{}",
            plain
                .replace("jitter: none", "<<: *wait")
                .replace("[POST]", "*post")
        ),
        plain
            .replace(": 5", ": '5'")
            .replace("[400]", "[\"400\"]")
            .replace("true", "'true'"),
        plain.replace(['[', ']'], "").trim_end().to_owned(),
        plain
            .replace("POST", "post")
            .replace("1500ms", "1.5s")
            .replace("api.test", "api.test/"),
        plain
            .replace("1500ms", "'${UNSET:-1500ms}'")
            .replace(": 5", ": ${FIVE}"),
    ];
    let sandbox = Sandbox::new().env("FIVE", 5);
    let meaning = |file: &[u8]| {
        sandbox.write("abide.yaml", file);
        let ran = sandbox.run_with_input(&["explain", "-X", "POST", "-"], "HTTP/2 400\n\noccupé");
        ran.stdout + &ran.stderr + &sandbox.run(&["check"]).stdout
    };
    let expected = meaning(plain.as_bytes());
    assert!(
        ["retry", "café", "1.5s", "https://api.test ("]
            .iter()
            .all(|part| expected.contains(part)),
        "{expected}"
    );
    for file in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        assert_eq!(
            meaning(&file),
            expected,
            "{}",
            String::from_utf8_lossy(&file)
        );
    }
}

#[test]
fn an_error_keeps_its_place_in_any_encoding() {
    let yaml = format!("\u{feff}{HEAD}    deadline: 30\n").replace('\n', "\r\n");
    for file in [
        yaml.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        yaml.into_bytes(),
    ] {
        assert!(check(file).stderr.contains("abide.yaml:4:15\n"));
    }
    let unmarked: Vec<u8> = HEAD.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(check(unmarked).stderr.contains("save it as UTF-8"));
    let latin1 = check([HEAD.as_bytes(), b"# caf\xe9"].concat()).stderr;
    assert!(
        latin1.contains("abide.yaml:4:6\n") && latin1.contains("UTF-8"),
        "{latin1}"
    );
}

#[test]
fn a_bare_port_means_loopback() {
    let (upstream, sandbox) = (Upstream::start(|_, _| Reply::new(200, "")), Sandbox::new());
    for listen in ["0", "'0'", ":0", "localhost:0", "127.0.0.1:0"] {
        sandbox.configure(&format!(
            "upstreams:\n  api:\n    url: {}\n    listen: {listen}",
            upstream.url()
        ));
        let abide = sandbox.serve();
        assert_eq!(
            (&*abide.address.ip().to_string(), abide.get("/").status),
            ("127.0.0.1", 200),
            "{listen}"
        );
    }
}

#[test]
fn only_braced_references_in_values_are_expanded_and_only_once() {
    let upstream = Upstream::start(|request, _| Reply::new(400, &request.body));
    let sandbox = Sandbox::new().env("ODD", "a: #b ${OTHER}").env("EMPTY", "");
    let keys = "# ${UNSET}
retry: {transient_errors: ['^busy$', 'a$1'], max_attempts: 1}
request_headers:
  set:
    A: ${ODD}
    B: $${UNSET} $ODD
    C: ${UNSET:-x}${EMPTY:-y}${EMPTY}
    D: 1.10
    E: no";
    sandbox.configure_api(&upstream.url(), keys, "");
    let abide = sandbox.serve();
    assert_eq!(
        ["busy", "not busy"].map(|body| abide.post("/", body).gave_up().is_some()),
        [true, false]
    );
    let seen = &upstream.seen()[0];
    let values = ["a", "b", "c", "d", "e"].map(|name| seen.header(name).unwrap());
    assert_eq!(
        values,
        ["a: #b ${OTHER}", "${UNSET} $ODD", "xy", "1.10", "no"]
    );
}

#[test]
fn the_flag_comes_before_the_variable_and_paths_are_relative_to_the_file() {
    let sandbox = Sandbox::new();
    let missing = sandbox.run(&["serve"]);
    assert!(
        missing.code == Some(2) && missing.stderr.contains("--upstream"),
        "{missing:?}"
    );
    std::fs::create_dir(sandbox.path("etc")).unwrap();
    sandbox.write("etc/host", "flag\n");
    for (file, host) in [
        ("abide.yaml", "here"),
        ("env.yaml", "variable"),
        ("etc/abide.yaml", "${file:host}"),
    ] {
        sandbox.write(file, HEAD.replace("api.test", &format!("{host}.test")));
    }
    let with_variable = sandbox.clone().env("ABIDE_CONFIG", "env.yaml");
    assert!(sandbox.run(&["check"]).stdout.contains("here.test"));
    assert!(
        with_variable
            .run(&["check"])
            .stdout
            .contains("variable.test")
    );
    assert!(
        with_variable
            .run(&["check", "-c", "etc/abide.yaml"])
            .stdout
            .contains("flag.test")
    );
}

#[test]
fn flags_do_without_a_file() {
    let upstream = Upstream::start(|_, earlier| {
        if earlier == 3 {
            Reply::new(400, "busy")
        } else {
            Reply::new(200, "")
        }
    });
    let (sandbox, url) = (Sandbox::new(), upstream.url());
    let line = format!(
        "serve --upstream {url} --listen 0 --admin 0 --retry-on bus+y --probe /up --deadline 1h"
    );
    let abide = Abide::spawn(
        &sandbox,
        sandbox.command(&line.split(' ').collect::<Vec<_>>()),
    );
    let response = abide.post("/jobs", "");
    assert_eq!(
        (response.status, response.attempts(), upstream.count("/up")),
        (200, Some(2), 3)
    );
}

#[test]
fn an_error_in_a_flag_names_the_flag() {
    for (flag, value) in [
        ("--upstream", "b.test"),
        ("--deadline", "5"),
        ("--retry-on", "("),
        ("--preset", "nope"),
    ] {
        let ran = Sandbox::new().run(&["check", "--upstream", "https://api.test", flag, value]);
        assert!(
            ran.code == Some(2) && ran.stderr.starts_with(&format!("error: {flag}: ")),
            "{ran:?}"
        );
    }
}
