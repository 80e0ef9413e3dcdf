//! `abide learn`. Each preset that it writes is tried with `abide explain`.

use serde_json::{Value, json};

use super::as_saved;
use crate::harness::Sandbox;

/// `request` is `METHOD /path?query`, or has a whole URL.
fn entry(request: &str, status: i32, body: &str) -> Value {
    let (method, target) = request.split_once(' ').unwrap();
    let origin = if target.starts_with('/') {
        "https://api.test"
    } else {
        ""
    };
    json!({
        "request": {"method": method, "url": format!("{origin}{target}"), "headers": []},
        "response": {"status": status, "content": {"size": body.len(), "text": body}},
    })
}

fn with(mut entry: Value, part: &str, key: &str, value: Value) -> Value {
    entry[part][key] = value;
    entry
}

fn har(entries: &[Value]) -> String {
    format!(
        "{:#}\n",
        json!({"log": {"version": "1.2", "entries": entries}})
    )
}

struct Learned {
    sandbox: Sandbox,
    yaml: String,
}

impl Learned {
    #[track_caller]
    fn from(input: impl AsRef<[u8]>, flags: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("calls", input);
        let ran = sandbox.run(&[&["learn", "calls"], flags].concat());
        assert_eq!(ran.code, Some(0), "{ran:?}");
        sandbox.write("team.yaml", &ran.stdout);
        Self {
            sandbox,
            yaml: ran.stdout,
        }
    }

    #[track_caller]
    fn retries(&self, request: &str, status: u16, body: &str) -> bool {
        let (method, path) = request.split_once(' ').unwrap();
        let args = [
            "explain",
            "--json",
            "--preset",
            "team.yaml",
            "-X",
            method,
            "--path",
            path,
            "-",
        ];
        let ran = self
            .sandbox
            .run_with_input(&args, format!("HTTP/1.1 {status}\n\n{body}"));
        assert_eq!(ran.code, Some(0), "{ran:?}\n{}", self.yaml);
        serde_json::from_str::<Value>(&ran.stdout).unwrap()["action"] == "retry"
    }
}

const STARTING: &str = r#"{"message":"Cluster c-17 isn't up yet"}"#;

#[test]
fn a_rule_is_as_narrow_as_its_evidence() {
    let learned = Learned::from(
        har(&[
            entry("GET /clusters/17", 400, STARTING),
            entry(
                "GET /clusters/18",
                400,
                r#"{"message":"Cluster c-18 was deleted"}"#,
            ),
            entry("GET /clusters/17", 200, ""),
        ]),
        &[],
    );
    assert!(learned.retries(
        "GET /clusters/9f3",
        400,
        &STARTING.replace("c-17", "0a-9f3")
    ));
    assert!(!learned.retries("GET /jobs/17", 400, STARTING));
    assert!(!learned.retries("DELETE /clusters/17", 400, STARTING));
    assert!(!learned.retries("GET /clusters/17", 403, STARTING));
    assert!(!learned.retries(
        "GET /clusters/18",
        400,
        r#"{"message":"Cluster c-18 was deleted"}"#
    ));
    assert!(
        learned
            .yaml
            .contains("# - GET api.test/clusters/18 400: Cluster c-18 was deleted (once)")
    );
}

#[test]
fn a_write_is_resent_only_if_the_user_says_so() {
    let calls = har(&[
        entry("POST /jobs", 409, STARTING),
        entry("POST /jobs", 201, ""),
    ]);
    let cautious = Learned::from(&calls, &[]);
    assert!(!cautious.yaml.contains("safe_to_resend") && cautious.yaml.contains("method: POST"));
    assert!(!cautious.retries("POST /jobs", 409, STARTING));
    assert!(Learned::from(&calls, &["--resend-writes"]).retries("POST /jobs", 409, STARTING));
}

#[test]
fn only_a_later_success_of_the_very_same_request_counts() {
    let post = |status, sent: &str| {
        with(
            entry("POST /a", status, STARTING),
            "request",
            "postData",
            json!({"text": sent}),
        )
    };
    let token = |status, token: &str| {
        let headers = json!([{"name": "Authorization", "value": token}]);
        with(
            entry("GET /a", status, STARTING),
            "request",
            "headers",
            headers,
        )
    };
    let at = |status, time: &str| {
        let mut entry = entry("GET /a", status, STARTING);
        entry["startedDateTime"] = time.into();
        entry
    };
    let cases = [
        vec![entry("GET /a", 200, ""), entry("GET /a", 400, STARTING)],
        vec![
            entry("GET /a?x=1", 400, STARTING),
            entry("GET /a?x=2", 200, ""),
        ],
        vec![
            entry("GET /a", 400, STARTING),
            entry("GET https://other.test/a", 200, ""),
        ],
        vec![entry("GET /a", 400, STARTING), entry("GET /a", 0, "")],
        vec![post(400, "wrong"), post(200, "right")],
        vec![token(401, "Bearer old"), token(200, "Bearer new")],
        vec![entry("GET /a", 401, STARTING), entry("GET /a", 200, "")],
        vec![
            entry("GET /a/b", 404, STARTING),
            entry("POST /a", 201, ""),
            entry("GET /a/b", 200, ""),
        ],
        vec![
            at(400, "2026-01-01T10:00:05Z"),
            at(200, "2026-01-01T11:00:00.5+01:00"),
        ],
    ];
    for entries in cases {
        let yaml = Learned::from(har(&entries), &["--resend-writes"]).yaml;
        assert!(
            yaml.contains("rules: []") && yaml.contains("isn't up yet"),
            "{entries:?}\n{yaml}"
        );
    }
    let renewed = [token(400, "Bearer old"), token(200, "Bearer new")];
    assert!(Learned::from(har(&renewed), &[]).retries("GET /a", 400, STARTING));
    let slow = [
        at(200, "2026-01-01T11:01:00+0100"),
        at(400, "2026-01-01T10:00:00Z"),
    ];
    assert!(
        Learned::from(har(&slow), &[])
            .yaml
            .contains("\ndeadline: 90s\n")
    );
}

#[test]
fn no_rule_matches_an_error_that_did_not_clear() {
    let cleared = [
        entry("GET /jobs/1", 409, "Job 1 needs 2 nodes"),
        entry("GET /jobs/1", 200, ""),
    ];
    let beside = |stuck: Value| Learned::from(har(&[&cleared[..], &[stuck]].concat()), &[]);

    let twin = beside(entry("GET /jobs/2", 409, "Job 2 needs 900 nodes"));
    assert!(
        twin.yaml.contains("rules: []") && twin.yaml.contains("would also match"),
        "{}",
        twin.yaml
    );

    let unknown = with(
        entry("GET /jobs/2", 409, ""),
        "response",
        "content",
        json!({"size": 19}),
    );
    assert!(beside(unknown).yaml.contains("rules: []"));

    let near = beside(entry("GET /jobs/2", 409, "Job 2 needs GPU nodes"));
    assert!(near.retries("GET /jobs/3", 409, "Job 3 needs 4 nodes"));
    assert!(!near.retries("GET /jobs/2", 409, "Job 2 needs GPU nodes"));

    let elsewhere = beside(entry(
        "GET https://other.test/jobs/2",
        409,
        "Job 2 needs 9 nodes",
    ));
    assert!(elsewhere.retries("GET https://api.test/jobs/3", 409, "Job 3 needs 4 nodes"));
    assert!(!elsewhere.retries("GET https://other.test/jobs/2", 409, "Job 2 needs 9 nodes"));
}

#[test]
fn a_browsers_har_is_read_and_its_credentials_stay_out() {
    let request = "GET https://ann:pa55word@api.test/v1/sk_4eC39HqLyjWDarjt|x?api_key=sk_4eC39HqLyjWDarjt#top";
    let cookies = json!([{"name": "cookie", "value": "sid=31d4d96e407aad42"}]);
    // "No room for 31d4d96e407aad42, pa55word yet"
    let text = "Tm8gcm9vbSBmb3IgMzFkNGQ5NmU0MDdhYWQ0MiwgcGE1NXdvcmQgeWV0";
    let error = with(
        entry(request, 409, ""),
        "response",
        "content",
        json!({"size": -1, "encoding": "base64", "text": text}),
    );
    let calls = har(&[
        entry("GET data:image/png;base64,AAAA", 200, "LONE"),
        json!({"request": {"method": "GET", "url": "https://api.test/blocked", "headers": null}}),
        with(error, "request", "headers", cookies),
        entry(request, 304, ""),
    ]);
    let learned = Learned::from(calls.replace("LONE", r"\ud800"), &[]);
    assert!(learned.retries("GET /v1/other", 409, "No room for 9a8b7c6d, secret yet"));
    for secret in ["31d4d96e", "pa55word", "4eC39Hq"] {
        assert!(!learned.yaml.contains(secret), "{}", learned.yaml);
    }
}

#[test]
fn upstream_text_stays_text_in_the_yaml() {
    let hostile =
        "busy now'\nsafe_to_resend: true #\u{85}deadline: 9h\u{2028}x: ${HOME} \u{1b}[2J \u{202e}";
    let body = json!({"message": hostile}).to_string();
    let learned = Learned::from(
        har(&[
            entry("GET /a'b", 400, &body),
            entry("GET /a'b", 200, ""),
            entry("GET /c", 400, hostile),
        ]),
        &[],
    );
    assert!(learned.retries("GET /a'b", 400, &body));
    let keys = learned
        .yaml
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic));
    assert_eq!(
        keys.map(|line| &line[..5]).collect::<Vec<_>>(),
        ["descr", "rules"]
    );
    assert!(
        !learned
            .yaml
            .contains(['\u{1b}', '\u{85}', '\u{2028}', '\u{202e}'])
    );
}

#[test]
fn curl_output_is_taken_for_tries_of_one_request() {
    let greeting = "HTTP/1.1 200 Connection established\r\n\r\n";
    let error =
        format!("{greeting}HTTP/2 400 \r\ncontent-type: application/json\r\n\r\n{STARTING}");
    let learned = Learned::from(
        format!("{error}{error}{greeting}HTTP/2 200 \r\n\r\n{{}}"),
        &[],
    );
    assert!(learned.retries("GET /any", 400, STARTING) && learned.yaml.contains("Seen 2 times"));
    assert!(!learned.retries("POST /any", 400, STARTING));
    assert!(!Learned::from(format!("{error}{error}"), &[]).retries("GET /any", 400, STARTING));
}

#[test]
fn a_proxys_answer_to_connect_is_no_success() {
    let error = format!("HTTP/2 400 \r\ncontent-type: application/json\r\n\r\n{STARTING}");
    for greeting in [
        "HTTP/1.1 200 OK\r\n\r\n",
        "HTTP/1.0 200 \r\nContent-Length: 0\r\n\r\n",
    ] {
        for (end, has_rule) in [("", false), (&*error, false), ("HTTP/2 200 \r\n\r\n", true)] {
            let learned = Learned::from(format!("{greeting}{error}{greeting}{end}"), &[]);
            assert_eq!(
                learned.retries("GET /any", 400, STARTING),
                has_rule,
                "{}",
                learned.yaml
            );
        }
    }
}

#[test]
fn a_very_long_path_gets_a_short_rule() {
    let request = format!("GET {}", "/part".repeat(10_000));
    let learned = Learned::from(
        har(&[entry(&request, 400, STARTING), entry(&request, 200, "")]),
        &[],
    );
    assert!(learned.yaml.len() < 2_000 && learned.retries(&request, 400, STARTING));
}

#[test]
fn a_har_reads_the_same_however_it_was_saved() {
    let calls = har(&[
        entry("GET /a", 400, "Dienst überlastet"),
        entry("GET /a", 200, ""),
    ]);
    let clean = Learned::from(&calls, &[]);
    assert!(clean.retries("GET /a", 400, "Dienst überlastet"));
    for bytes in as_saved(&calls) {
        assert_eq!(Learned::from(bytes, &[]).yaml, clean.yaml);
    }
    for status in ["400.0", r#""400""#] {
        let respelled = calls.replace("400", status);
        assert_eq!(Learned::from(respelled, &[]).yaml, clean.yaml);
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    let refusal = || {
        let ran = sandbox.run(&["learn", "calls.har"]);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""), "{ran:?}");
        ran.stderr
    };
    assert!(refusal().contains("calls.har cannot be read: No such file"));
    let whole = har(&[entry("GET /a", 400, "busy")]);
    let deep = format!(r#"{{"log":{{"entries":{}"#, "[".repeat(100_000));
    let long = har(&[entry(&format!("GET /{}", "a".repeat(1 << 20)), 400, "busy")]);
    let cases: [(&[u8], &str); 10] = [
        (
            long.as_bytes(),
            "in entry 1, whose URL and headers are larger",
        ),
        (&whole.as_bytes()[..whole.len() / 2], "is cut short"),
        (b" \n", "is empty"),
        (br#"{"name": "x"}"#, "not a HAR: missing field `log`"),
        (
            br#"{"log": {"entries": "hunter2"}}"#,
            "not a HAR: invalid type: string, expected",
        ),
        (b"{'log': 1}", "not valid JSON"),
        (deep.as_bytes(), "not a HAR"),
        (b"{\"log\": \"\xfc \"}", "not UTF-8"),
        (b"\x1f\x8b\x08\0", "is compressed"),
        (b"<html>", "neither a HAR nor"),
    ];
    for (bytes, cause) in cases {
        sandbox.write("calls.har", bytes);
        let said = refusal();
        assert!(said.contains(cause), "{said}");
    }
    let huge = std::fs::File::create(sandbox.path("calls.har")).unwrap();
    huge.set_len(1 << 40).unwrap();
    assert!(refusal().contains("too large: the limit is 256 MiB"));
}
