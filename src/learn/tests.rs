use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regex::bytes::{Captures, Regex};
use serde_json::Value;

use super::{Description, path};
use crate::policy::pattern::Pattern;

fn describe(body: impl AsRef<[u8]>) -> Description {
    Description::of(body.as_ref(), true)
}

#[track_caller]
fn matches(regex: &str, body: impl AsRef<[u8]>) -> bool {
    let pattern = Pattern::search(regex).checked().expect(regex);
    pattern.regex().is_match(body.as_ref())
}

#[test]
fn the_message_is_found_in_any_envelope() {
    let cases: [(&[u8], &str); 14] = [
        (br#"{"error":{"code":"Busy","message":"It isn\u0027t \"up\" yet"}}"#, r#"It isn't "up" yet"#),
        (br#"{"errors":["2 errors:\n\t* denied\n"]}"#, "2 errors: * denied"),
        (br#"{"title":"Conflict","detail":"The index is being rebuilt"}"#, "The index is being rebuilt"),
        (br#"{"message":"Validation Failed","errors":[{"message":"name is taken"}]}"#, "Validation Failed: name is taken"),
        (br#"{"ok":false,"fehler":"Dienst wird neu gestartet"}"#, "Dienst wird neu gestartet"),
        (br#"{"error":{"code":"Busy"}}"#, "Busy"),
        (b"\xef\xbb\xbf<?xml version='1.0'?><E><Code>X</Code><Message>a &lt; b holds</Message></E>", "a < b holds"),
        (b"<s:Envelope><s:Fault><faultstring><![CDATA[Node is draining]]></faultstring></s:Fault></s:Envelope>", "Node is draining"),
        (b"<html><style>p {color: dark red}</style><nav>Home of us</nav><h1>Error</h1><p>Shard <b>7</b> is\n  moving</p>", "Shard 7 is moving"),
        (b"<html><head><title>502 Bad Gateway</title></head><body><h1>502 Bad Gateway</h1><hr>nginx</body>", "502 Bad Gateway"),
        (b"java.io.IOException: Disk is busy\n\tat a.B.c(B.java:1)\n", "java.io.IOException: Disk is busy"),
        (b"Traceback (most recent call last):\n  File \"a.py\"\nOSError: pool is empty\n", "OSError: pool is empty"),
        (b"\n&\x08\x1c\x12\"the request failed due to deadlock", "the request failed due to deadlock"),
        (b"Dienst \xfcberlastet", "Dienst überlastet"),
    ];
    for (body, message) in cases {
        let description = describe(body);
        assert_eq!(description.message, message);
        assert!(matches(&description.regex, body), "{description:?}");
    }
}

/// Each case is an error, the same error again, and another that is nearly it.
#[test]
fn a_suggestion_knows_its_error_again_and_not_a_near_miss() {
    let cases = [
        [
            "Job 7 failed after 2 minutes",
            "Job 8 failed after 1 hour",
            "Job 3 failed after validation: bad input",
        ],
        [
            "Cluster 0101-ab is Pending",
            "Cluster 9f3 is Pending",
            "Cluster 0101-ab is Terminated",
        ],
        [
            "Table 'users' is locked",
            "Table 'order_lines' is locked",
            "Table 'users' is locked for good",
        ],
        [
            "Job is in state 'pending'",
            "Job is in state 'pending'",
            "Job is in state 'lost'",
        ],
        [
            "Volume prod-eu is attaching",
            "Volume vol-0a1b is attaching",
            "Volume prod-eu is deleted",
        ],
        [
            "Locked until Sat, 26 Dec 2026 06:30:58 GMT by a backup",
            "Locked until Mon, 4 Jan 2027 11:00:00 GMT by a backup",
            "Locked until further notice by an admin",
        ],
        [
            "Retry in 1 second, warming up",
            "Retry in 2.5 minutes, warming up",
            "Do not retry, shutting down",
        ],
        [
            "dial tcp 10.0.0.1:80: connection refused",
            "dial tcp [fe80::1]:8080: connection refused",
            "dial tcp 10.0.0.1:80: no such host",
        ],
        [
            "No route to db.prod.internal yet",
            "No route to 10.1.2.3 yet",
            "No route to db.prod.internal ever",
        ],
        [
            "Backend returned status 503",
            "Backend returned status 503",
            "Backend returned status 404",
        ],
        [
            "Request failed: ORA-12516",
            "Request failed: ORA-12516",
            "Request failed: ORA-00942",
        ],
        [
            "Limit 'Reads per minute' hit by a@b.io",
            "Limit 'Reads per minute' hit by carol@example.com",
            "Limit 'Reads per day' hit by a@b.io",
        ],
        [
            "Run run-AbCdEfGhIj holds the lock",
            "Run run-x7 holds the lock",
            "Run run-AbCdEfGhIj lost the lock",
        ],
        [
            "Brokers [1, 2, 3] are catching up",
            "Brokers [10, 11] are catching up",
            "Brokers [1, 2, 3] are unknown",
        ],
        ["集群123正在启动", "集群9正在启动", "集群123不存在"],
        ["Overloaded", "Overloaded", "Not Overloaded"],
        [
            "a+b (c*) [d] {e} $x ^y | z? is busy",
            "a+b (c*) [d] {e} $x ^y | z? is busy",
            "aab c d e is busy",
        ],
    ];
    let envelopes: [fn(&str) -> String; 5] = [
        |text| format!("{text}\n"),
        |text| {
            format!(
                r#"{{"code":"E","message":"{}"}}"#,
                text.replace('\'', r"\u0027")
            )
        },
        |text| format!("{{\n  \"errors\": [\n    \"{text}\"\n  ]\n}}"),
        |text| {
            format!(
                "<Error><Message>{}</Message></Error>",
                text.replace('\'', "&apos;")
            )
        },
        |text| {
            format!(
                "<html><h1>Error</h1>\n<p>\n{}\n</p></html>",
                text.replace('\'', "&#39;")
            )
        },
    ];
    for case in cases {
        for envelope in envelopes {
            let [error, again, other] = case.map(envelope);
            let regex = describe(&error).regex;
            let found = [&error, &again, &other].map(|body| matches(&regex, body));
            assert_eq!(found, [true, true, false], "{regex} from {error}");
        }
    }
}

#[test]
fn a_plain_word_is_a_name_if_the_path_says_so() {
    for (path, error, is_name) in [
        ("/v1/tables/users/rows", "Table users is locked", true),
        ("/indices/users", "index [users] is closed", true),
        ("/policies/users", "The policy users was just changed", true),
        ("/v1/users", "Table users is locked", false),
        ("/groups/users", "Too many users are signed in", false),
    ] {
        let regex = Description::in_answer_to(path, error.as_bytes(), true).regex;
        let other = error.replace("users", "Orders");
        assert_eq!(matches(&regex, other), is_name, "{regex}");
    }
}

#[test]
fn a_vague_message_is_told_apart_by_its_code() {
    for (template, transient, permanent) in [
        (
            r#"{"code": "@", "message": "Bad Request"}"#,
            "ResourceBusy",
            "BadName",
        ),
        (r#"{"message":"Request failed","code":@}"#, "1205", "12050"),
        (
            r#"{"message":"The ledger could not take this entry","retryable":@}"#,
            "true",
            "false",
        ),
        (
            "<E><Code>@</Code>\n<Message>Conflict</Message></E>",
            "Locked",
            "LockedForGood",
        ),
        (r#"{"healthy":@}"#, "false", "null"),
    ] {
        let [own, other] = [transient, permanent].map(|code| template.replace('@', code));
        let regex = describe(&own).regex;
        assert!(matches(&regex, &own) && !matches(&regex, &other), "{regex}");
    }
}

#[test]
fn a_path_loses_its_ids_and_keeps_its_version() {
    for (given, regex) in [
        ("/api/2.0/jobs/17/runs", r"^/api/2\.0/jobs/[^/]+/runs$"),
        ("/v1beta1/ops/9f3a:cancel", "^/v1beta1/ops/[^/]+:cancel$"),
        ("/users/a@b.io/", "^/users/[^/]+/$"),
    ] {
        assert_eq!(path::regex(given), regex);
    }
}

fn any_body() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &str = "{|}|[|]|\"|\":\"|\",\"|{\"message\":\"|\"code\":|\"}|\\|\\n|\\u0027|\\ud83d|<|>|<p>|</p>|<b>|\
        <Message>|</Message>|<Code>|&#39;|&| | | |\n|\t|'|=|:|/|.|-|busy|not ready|is|Error|id|7|1.5s|Dec|é|服务|\u{202e}|\
        \u{a0}|\u{fffc}|\u{1b}|\0|${|[redacted]|http://a|\n\tat x";
    let pieces: Vec<&[u8]> = PIECES
        .split('|')
        .map(str::as_bytes)
        .chain([&b"\xff"[..], b"\xc3"])
        .collect();
    prop::collection::vec(prop::sample::select(pieces), 0..24).prop_map(|pieces| pieces.concat())
}

/// JSON that has lost some of its commas, colons and quotes.
fn broken_json() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &str = r#""message":|"code":|"error"|"Busy"|"shard is moving"|"Bad Request"|locked|12|"|,|:| |{|}"#;
    let pieces: Vec<&str> = PIECES.split('|').collect();
    prop::collection::vec(prop::sample::select(pieces), 0..10)
        .prop_map(|pieces| format!(r#"{{"a":1,{}"#, pieces.concat()).into())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_suggestion_matches_its_own_body_and_is_safe_to_quote(body in prop_oneof![any_body(), broken_json()], complete: bool) {
        let regex = Description::of(&body, complete).regex;
        prop_assert!(!regex.is_empty() && matches(&regex, &body), "{regex} on {}", body.escape_ascii());
        let is_safe = |c: char| c != '\'' && (super::render::is_visible(c));
        prop_assert!(regex.chars().all(is_safe) && !regex.contains("${"), "{regex}");
    }
}

struct Case {
    id: String,
    is_transient: bool,
    body: Vec<u8>,
}

/// The corpora's errors, by service. The other fixtures were written to fit rules, and are left out.
fn corpus() -> BTreeMap<String, Vec<Case>> {
    let mut services: BTreeMap<String, Vec<Case>> = BTreeMap::new();
    for name in ["error-corpus", "captured"] {
        let path = format!("{}/tests/fixtures/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
        for line in fs::read_to_string(path).unwrap().lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            if case["status"].as_u64().unwrap() < 400 {
                continue;
            }
            let body = match case["body_base64"].as_str() {
                Some(text) => base64::engine::general_purpose::STANDARD
                    .decode(text)
                    .unwrap(),
                None => case["body"].as_str().unwrap_or_default().into(),
            };
            let service = case["preset"].as_str().unwrap();
            services.entry(service.into()).or_default().push(Case {
                id: case["id"].as_str().unwrap().into(),
                is_transient: case["verdict"] == "retry",
                body,
            });
        }
    }
    services
}

/// Replaces every UUID and every number, except in an escape, a tag's name or a code's value.
fn with_other_ids(body: &[u8]) -> Vec<u8> {
    let ids = r#"(?-u)(\\u\w{4}|</?h\d|"(?:\w*[cC]ode|\w*type)": ?("[^"]*"|\d+))|([\da-f]{8}-[\da-f-]{27})|\d+"#;
    let other = |found: &Captures<'_>| match (found.get(1), found.get(3)) {
        (Some(_), _) => found[0].to_vec(),
        (_, Some(_)) => b"f81d4fae-7dec-11d0-a765-00a0c91e6bf6".to_vec(),
        _ => [b"8", &found[0], b"3"].concat(),
    };
    Regex::new(ids)
        .unwrap()
        .replace_all(body, other)
        .into_owned()
}

/// `cargo test --lib corpora -- --nocapture` prints the figures that the manual gives.
#[test]
fn suggestions_hold_on_the_corpora() {
    let paths = Regex::new(r" /\S+").unwrap();
    let words = |case: &Case| {
        let message = describe(&case.body).message;
        paths.replace_all(message.as_bytes(), b"").into_owned()
    };
    let (mut transient, mut missed, mut too_wide, mut twins) = (0, Vec::new(), Vec::new(), 0);
    for cases in corpus().values() {
        for case in cases.iter().filter(|case| case.is_transient) {
            transient += 1;
            let description = describe(&case.body);
            let again = with_other_ids(&case.body);
            if !matches(&description.regex, &case.body) || !matches(&description.regex, &again) {
                missed.push((case.id.clone(), description.regex.clone()));
            }
            let permanent = cases.iter().filter(|other| !other.is_transient);
            let matched: Vec<&Case> = permanent
                .filter(|other| matches(&description.regex, &other.body))
                .collect();
            // The same answer to a write that may have run. No regex can tell the two apart.
            let (same, different): (Vec<&Case>, _) = matched
                .iter()
                .partition(|other| words(other) == words(case));
            twins += usize::from(!same.is_empty());
            if let Some(other) = different.first() {
                too_wide.push(format!(
                    "{} matches {}: {}",
                    case.id, other.id, description.regex
                ));
            }
        }
    }
    println!(
        "{transient} transient errors; {} missed with other ids",
        missed.len()
    );
    println!("{} match a permanent error: {too_wide:#?}", too_wide.len());
    println!(
        "{twins} have the very words of an answer that is not retried, because of its request"
    );
    assert!(transient > 80);
    assert_eq!(missed, []);
    assert!(too_wide.len() * 50 <= transient);
}

#[test]
fn a_body_that_was_never_seen_suggests_nothing_that_matches_another() {
    assert!(!matches(
        &Description::of(b"", false).regex,
        "the card was charged"
    ));
}

#[test]
fn a_reason_that_is_a_constant_joins_even_a_telling_message() {
    let body = |reason| {
        format!(r#"{{"message":"The volume cannot be attached to this node","reason":"{reason}"}}"#)
    };
    let regex = describe(body("RESOURCE_BUSY")).regex;
    assert!(matches(&regex, body("RESOURCE_BUSY")) && !matches(&regex, body("RESOURCE_DELETED")));
}
