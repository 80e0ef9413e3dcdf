//! `abide explain`: what it reads, what it says, and the rule that it offers.

use serde_json::{Value, json};

use crate::harness::Sandbox;

#[track_caller]
pub fn explain(sandbox: &Sandbox, args: &[&str], response: impl AsRef<[u8]>) -> Value {
    let ran = sandbox.run_with_input(&[&["explain", "--json", "-"], args].concat(), response);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

fn configured(keys: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.configure_api("https://api.test", keys, "");
    sandbox
}

#[test]
fn it_reads_whatever_curl_prints() {
    let sandbox = configured(
        "retry: {rules: {name: busy, response: {status: 409, headers: {A: b}, json: {$.c: é}}}}",
    );
    let plain = "HTTP/1.1 409 Conflict\r\nA: b\r\n\r\n{\"c\": \"é\"}";
    let texts = [
        plain.to_owned(),
        plain.replace("\r\n", "\n") + "\n",
        plain
            .replace("HTTP/1.1 409 Conflict", "HTTP/2 409 ")
            .replace("A:", "a:"),
        plain.replace(
            "A: b",
            "A: b\r\nContent-Encoding: gzip\r\nContent-Length: 3\r\nTransfer-Encoding: chunked",
        ),
        plain.replace("\r\n\r\n", "\n"),
        plain.replace("\r\n", "\r\r\n"),
        plain.replace("A: b", "Folded: one\r\n two\r\n  A : b"),
        format!("\u{feff}\n{plain}"),
        format!("HTTP/1.1 100 Continue\r\n\r\n{plain}"),
        format!("HTTP/1.1 200 Connection established\r\n\r\n{plain}"),
        format!("HTTP/1.1 302 Found\r\nLocation: /b\r\nContent-Length: 40\r\n\r\n{plain}"),
    ];
    let (head, body) = plain.split_once("\r\n\r\n").unwrap();
    let encoded = [
        format!("{head}\r\nContent-Encoding: zstd\r\n\r\n").into_bytes(),
        zstd::encode_all(body.as_bytes(), 0).unwrap(),
    ];
    let utf16 = format!("\u{feff}{plain}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for input in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([encoded.concat(), utf16])
    {
        let report = explain(&sandbox, &[], &input);
        assert!(
            report["action"] == "retry" && report["rule"] == "busy",
            "{}",
            String::from_utf8_lossy(&input)
        );
    }
    let quoting = explain(
        &sandbox,
        &[],
        format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n{plain}"),
    );
    assert_eq!(
        json!([quoting["action"], quoting["rule"]]),
        json!(["pass", null])
    );
}

#[test]
fn it_shows_the_verdict_the_rule_the_text_and_the_wait() {
    let sandbox = configured(r"retry: {transient_errors: 'worker \d+ is busy'}");
    sandbox.write(
        "response.txt",
        "HTTP/1.1 400 Bad Request\nRetry-After: 3\n\nSorry, worker 7 is busy.",
    );
    let ran = sandbox.run(&["explain", "--method", "post", "response.txt"]);
    let lines: Vec<String> = ran
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    for line in [
        "verdict: retry",
        "rule: transient_errors[0]",
        "matched: worker 7 is busy",
        "wait: 3.0s",
    ] {
        assert!(
            lines.iter().any(|own| own == line),
            "no {line:?} in {ran:?}"
        );
    }
}

#[test]
fn it_decides_as_the_proxy_does() {
    let sandbox = configured(
        "retry: {permanent_errors: fatal, rules: {name: sealed, response: {body: sealed}, action: hold}}
routes: [{request: {query: dry}, idempotent: true}, {request: {body: ^once}, max_attempts: 1}]",
    );
    for (args, response, expected) in [
        (
            &[][..],
            "503\n\nfatal",
            json!(["pass", "permanent_errors[0]", null]),
        ),
        (&[], "503\n\nsealed", json!(["hold", "sealed", null])),
        (
            &[],
            "429\nRetry-After: 3600\n\n",
            json!(["pass", "throttled", "retry_after"]),
        ),
        (
            &["-X", "POST"],
            "503\n\n",
            json!(["pass", "unavailable", "not_idempotent"]),
        ),
        (
            &["-X", "POST", "-H", "Idempotency-Key: 1"],
            "503\n\n",
            json!(["retry", "unavailable", null]),
        ),
        (
            &["-X", "POST", "--path", "/jobs?dry"],
            "503\n\n",
            json!(["retry", "unavailable", null]),
        ),
        (
            &["--data", "once"],
            "503\n\n",
            json!(["pass", "unavailable", "attempts"]),
        ),
        (&[], "200\n\nsealed", json!(["pass", null, null])),
    ] {
        let report = explain(&sandbox, args, format!("HTTP/2 {response}"));
        assert_eq!(
            json!([report["action"], report["rule"], report["gave_up"]]),
            expected,
            "{args:?} {response}"
        );
    }
}

#[test]
fn it_names_near_misses() {
    for (rules, response, why) in [
        (
            "{response: {body: busy}}, {safe_to_resend: true}",
            "400\n\nbusy",
            "POST is not safe to resend",
        ),
        (
            "{response: {status: 409, body: busy}}",
            "400\n\nbusy",
            "found `busy`, but the status does not match",
        ),
        (
            "{response: {body: busy, not: {body: quota}}}",
            "400\n\nbusy quota",
            "`not` rules it out",
        ),
        (
            "{response: {body: busy, headers: {A: b}}}",
            "400\nA: bb\n\nbusy",
            "header a does not match",
        ),
        (
            "{request: {path: ^/jobs}, response: {body: busy}}",
            "400\n\nbusy",
            "the request does not",
        ),
    ] {
        let sandbox = configured(&format!("retry: {{rules: [{rules}]}}"));
        let report = explain(&sandbox, &["-X", "POST"], format!("HTTP/2 {response}"));
        let miss = &report["near_misses"][0];
        assert!(
            miss["rule"] == "rules[0]" && miss["why"].as_str().unwrap().contains(why),
            "{report}"
        );
    }
}

#[test]
fn the_suggested_rule_matches_its_error_and_not_a_sibling() {
    // Each body has `@` where one error differs from another.
    for (body, error) in [
        ("@", "it's busy (code 7) ${HOME} #1: [a]"),
        (
            r#"{"error_code": "BAD_REQUEST", "message": "@"}"#,
            r#"Worker \"w-123\" isn\u0027t ready yet"#,
        ),
        (r#"{"error": {"code": "@"}}"#, "Busy.Now"),
        (r#"{"error_description": "@"}"#, "busy"),
        (r#"{"message": "@"}"#, "服务繁忙"),
        (
            r#"<?xml version="1.0"?><Error><Code>@</Code></Error>"#,
            "SlowDown",
        ),
        (
            "<html><style>p {font-family: Helvetica Neue Light}</style><p>@</p></html>",
            "Too busy",
        ),
    ] {
        let [own, sibling] =
            [error, "Denied"].map(|text| format!("HTTP/2 400\n\n{}", body.replace('@', text)));
        let printed = Sandbox::new()
            .run_with_input(&["explain", "-"], &own)
            .stdout;
        let pasted = configured(&format!(
            "retry: {{rules: [{}]}}",
            printed
                .split("--rule '")
                .nth(1)
                .unwrap()
                .trim_end()
                .trim_end_matches('\'')
        ));
        assert_eq!(pasted.run(&["check"]).stderr, "");
        let actions =
            [own, sibling].map(|response| explain(&pasted, &[], response)["action"].take());
        assert_eq!(actions, ["retry", "pass"], "{printed}");
    }
    assert_eq!(
        explain(&Sandbox::new(), &[], "HTTP/2 200\n\nall is well")["suggested_rule"],
        Value::Null
    );
}

#[test]
fn several_upstreams_need_a_name_and_bad_input_is_explained() {
    let sandbox = Sandbox::new();
    sandbox
        .configure("upstreams: {a: {url: 'https://a.test'}, b: {url: 'https://b.test', retry: {transient_errors: x}}}");
    let actions = ["a", "b"]
        .map(|name| explain(&sandbox, &["--name", name], "HTTP/2 400\n\nx")["action"].take());
    assert_eq!(actions, ["pass", "retry"]);
    for (args, input, said) in [
        (&["-"][..], "HTTP/2 400", "--name with one of: a, b"),
        (&["--name", "c", "-"], "HTTP/2 400", "unknown upstream `c`"),
        (
            &["--name", "a", "-"],
            r#"{"error": "only a body"}"#,
            "curl -si",
        ),
        (&["--name", "a", "-"], "", "curl"),
        (&["--name", "a", "absent.txt"], "", "cannot read absent.txt"),
    ] {
        let ran = sandbox.run_with_input(&[&["explain"], args].concat(), input);
        assert!(ran.code == Some(2) && ran.stderr.contains(said), "{ran:?}");
    }
}

#[test]
fn it_sees_no_more_of_a_streamed_body_than_the_proxy_does() {
    let sandbox = Sandbox::new();
    let keys = "routes: {request: {path: ^/stream}, stream: true}
retry: {rules: {request: {body: again}, response: {status: 409}, safe_to_resend: true}}";
    sandbox.configure_api(
        "https://api.test",
        keys,
        "limits: {body_memory: 8B, body: 16B}",
    );
    let grpc = "Content-Type: application/grpc";
    for (path, header, data, status, expected) in [
        ("/whole", "A: b", "again", 409, json!(["retry", null])),
        ("/stream", "A: b", "again", 409, json!(["pass", null])),
        ("/whole", grpc, "again", 409, json!(["pass", null])),
        ("/stream", "A: b", "short", 429, json!(["retry", null])),
        (
            "/whole",
            "A: b",
            "twelve bytes",
            429,
            json!(["retry", null]),
        ),
        (
            "/stream",
            "A: b",
            "twelve bytes",
            429,
            json!(["pass", "body_too_large"]),
        ),
        (
            "/whole",
            "A: b",
            "more than sixteen bytes",
            429,
            json!(["pass", "body_too_large"]),
        ),
    ] {
        let args = ["-X", "POST", "--path", path, "-H", header, "--data", data];
        let report = explain(&sandbox, &args, format!("HTTP/2 {status}\n\n"));
        assert_eq!(
            json!([report["action"], report["gave_up"]]),
            expected,
            "{args:?}"
        );
    }
}
