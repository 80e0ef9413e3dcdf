//! The built-in rule sets, against the cases in tests/fixtures.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use base64::prelude::*;
use serde::Deserialize;

use crate::explain::explain;
use crate::harness::{Abide, Reply, Sandbox, Upstream, eventually, request};

const CORPUS: &str = include_str!("../fixtures/error-corpus.jsonl");
const CAPTURED: &str = include_str!("../fixtures/captured.jsonl");
const LONG_TAIL: &str = include_str!("../fixtures/long-tail.jsonl");
const SAMPLES: &str = concat!(
    include_str!("../fixtures/first-sample.jsonl"),
    include_str!("../fixtures/second-sample.jsonl"),
);
const PRESET_CASES: &str = concat!(
    include_str!("../fixtures/cluster-cases.jsonl"),
    include_str!("../fixtures/preset-cases.jsonl"),
    include_str!("../fixtures/service-cases.jsonl"),
    include_str!("../fixtures/cloud-cases.jsonl"),
    include_str!("../fixtures/auto-cases.jsonl"),
);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    id: String,
    preset: String,
    host: String,
    method: String,
    path: String,
    request_headers: BTreeMap<String, String>,
    request_body: String,
    request_body_base64: String,
    status: u16,
    reason: Option<String>,
    headers: BTreeMap<String, String>,
    body: String,
    body_base64: String,
    verdict: String,
    rule: Option<String>,
    kind: String,
    before: Option<Box<Case>>,
}

impl Case {
    /// The path, or the whole URL if the host matters.
    fn target(&self) -> String {
        match self.host.as_str() {
            "" => self.path.clone(),
            host => format!("https://{host}{}", self.path),
        }
    }

    fn header_flags(&self, flag: &str) -> impl Iterator<Item = String> {
        let headers = self.request_headers.iter();
        headers.map(move |(name, value)| format!("{flag}={name}: {value}"))
    }

    fn body(&self) -> Vec<u8> {
        [
            self.body.as_bytes(),
            &BASE64_STANDARD.decode(&self.body_base64).unwrap(),
        ]
        .concat()
    }

    fn request_body(&self) -> Vec<u8> {
        let binary = BASE64_STANDARD.decode(&self.request_body_base64).unwrap();
        [self.request_body.as_bytes(), &binary].concat()
    }

    fn response(&self) -> Vec<u8> {
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let (status, body) = (self.status, self.body());
        let reason = self.reason.as_deref().unwrap_or("Test");
        [
            format!(
                "HTTP/1.1 {status} {reason}\r\n{headers}Content-Length: {}\r\n\r\n",
                body.len()
            )
            .into_bytes(),
            body,
        ]
        .concat()
    }
}

fn cases(lines: &str) -> Vec<Case> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn explain_case(sandbox: &Sandbox, case: &Case) -> serde_json::Value {
    sandbox.write("request-body", case.request_body());
    let mut flags = vec![
        format!("--preset={}", case.preset),
        // A verdict says nothing about the wait, so any wait must fit.
        "--deadline=24h".to_owned(),
        format!("--method={}", case.method),
        format!("--path={}", case.target()),
        "--data-file=request-body".to_owned(),
    ];
    flags.extend(case.header_flags("--header"));
    if case.preset == "auto" {
        flags.push("--intercept=*".to_owned());
    }
    if let Some(before) = &case.before {
        sandbox.write("earlier-response", before.response());
        flags.extend([
            format!("--after={} {}", before.method, before.target()),
            format!("--after-data={}", before.request_body),
            "--after-response=earlier-response".to_owned(),
        ]);
        flags.extend(before.header_flags("--after-header"));
    }
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    explain(sandbox, &flags, case.response())
}

/// Checks each verdict, and returns the rules that decided.
fn explain_all(cases: &[Case]) -> BTreeSet<String> {
    let (sandbox, mut rules, mut wrong) = (Sandbox::new(), BTreeSet::new(), Vec::new());
    for case in cases {
        let report = explain_case(&sandbox, case);
        let is_right = report["action"] == case.verdict
            && (case.rule.as_ref()).is_none_or(|rule| report["rule"] == **rule);
        wrong.extend((!is_right).then(|| format!("{}: {report}", case.id)));
        rules.extend(report["rule"].as_str().map(str::to_owned));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    rules
}

/// What `abide presets` lists: each name, with the YAML that it prints.
fn listed() -> Vec<(String, String)> {
    let sandbox = Sandbox::new();
    let print = |line: &str| {
        let name = line.split(' ').next().unwrap();
        (name.to_owned(), sandbox.run(&["presets", name]).stdout)
    };
    sandbox
        .run(&["presets"])
        .stdout
        .lines()
        .map(print)
        .collect()
}

#[test]
fn explain_gives_the_corpus_its_verdicts() {
    let corpus = cases(CORPUS);
    assert_eq!(corpus.len(), 107);
    explain_all(&corpus);
}

#[test]
fn explain_gives_the_responses_of_real_servers_their_verdicts() {
    let captured = cases(CAPTURED);
    assert_eq!(captured.len(), 52);
    explain_all(&captured);
}

#[test]
fn explain_gives_the_long_tail_its_verdicts() {
    let long_tail = cases(LONG_TAIL);
    assert_eq!(long_tail.len(), 70);
    explain_all(&long_tail);
}

#[test]
fn of_the_errors_that_users_reported_only_the_known_few_are_misjudged() {
    let (sandbox, mut misjudged) = (Sandbox::new(), Vec::new());
    for case in cases(SAMPLES) {
        if explain_case(&sandbox, &case)["action"] != case.verdict {
            misjudged.push(format!("{}: {}", case.kind, case.id));
        }
    }
    misjudged.sort();
    // The permanent ones read like transient ones, and are retried for four seconds. The POST to a
    // model may have been billed. The rest are a read's "not found", without the write before it.
    let known = [
        "permanent: aws-option-group-in-use",
        "permanent: kubernetes-webhook-certificate",
        "permanent: kubernetes-webhook-gone",
        "transient: aws-converse-500",
        "transient: aws-new-resource",
        "transient: aws-new-vpc",
        "transient: azure-new-group",
        "transient: digitalocean-new-droplet",
    ];
    assert_eq!(misjudged, known);
}

#[test]
fn explain_gives_the_preset_cases_their_verdicts_and_every_rule_decides_one() {
    let decisive = explain_all(&cases(PRESET_CASES));
    let mut untried = Vec::new();
    for (_, yaml) in listed() {
        let preset: serde_yaml::Value = serde_yaml::from_str(&yaml).unwrap();
        for rule in preset["rules"].as_sequence().into_iter().flatten() {
            // The second of a pair only ends the search. The first is the one that is reported.
            let name = rule["name"].as_str().unwrap().trim_end_matches("-once");
            untried.extend((!decisive.contains(name)).then(|| name.to_owned()));
        }
    }
    assert!(untried.is_empty(), "no case for {untried:?}");
}

#[test]
fn the_live_proxy_gives_the_corpus_its_verdicts() {
    let responses: BTreeMap<String, Vec<u8>> = cases(CORPUS)
        .iter()
        .map(|case| (case.id.clone(), case.response()))
        .collect();
    // Each response is given once, so each case counts one retry at most.
    let responses = Mutex::new(responses);
    let upstream = Upstream::start(move |request, _| {
        responses
            .lock()
            .unwrap()
            .remove(request.header("x-case").unwrap())
            .map_or(Reply::hang(), Reply::Raw)
    });
    let mut corpus = cases(CORPUS);
    corpus.sort_by(|a, b| a.preset.cmp(&b.preset));
    for group in corpus.chunk_by(|a, b| a.preset == b.preset) {
        let keys = format!("presets: {}\ndeadline: 24h", group[0].preset);
        let abide = Abide::proxy(&upstream.url(), &keys);
        let retries = || abide.metric("abide_retries_total", &[]);
        for case in group {
            let (before, mut client) = (retries(), abide.connect());
            let request = request(
                &case.method,
                &case.path,
                &[&format!("X-Case: {}", case.id)],
                "",
            );
            if case.verdict == "retry" {
                client.send(request);
                eventually(&format!("{} is retried", case.id), || {
                    retries() == before + 1.0
                });
            } else {
                let response = client.call(request);
                assert_eq!(
                    (response.status, response.body, retries()),
                    (case.status, case.body(), before),
                    "{}",
                    case.id
                );
            }
        }
    }
}

#[test]
fn presets_lists_and_prints_every_file_in_the_folder() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config/presets")).unwrap();
    let files = folder.map(|entry| entry.unwrap().path()).map(|path| {
        (
            path.file_stem().unwrap().to_str().unwrap().to_owned(),
            std::fs::read_to_string(&path).unwrap(),
        )
    });
    let listed = BTreeMap::from_iter(listed());
    assert_eq!(listed, files.collect());
    for (name, yaml) in listed {
        assert!(
            yaml.contains("\ndeadline: ") == (name != "general")
                && yaml.contains("# Source")
                && !yaml.contains("action: hold"),
            "{name}"
        );
    }
    let unknown = Sandbox::new().run(&["presets", "kubernets"]);
    assert!(
        unknown.code == Some(2) && unknown.stderr.contains("did you mean `kubernetes`?"),
        "{unknown:?}"
    );
}

#[test]
fn a_preset_sets_the_deadline_unless_the_user_does() {
    // The preset's is two minutes, and the default 25 seconds.
    let (sandbox, preset) = (Sandbox::new(), ["--preset", "cruise-control"]);
    let action =
        |args: &[&str]| explain(&sandbox, args, "HTTP/2 429\nRetry-After: 60\n\n")["action"].take();
    let actions = [
        action(&[]),
        action(&preset),
        action(&[&preset[..], &["--deadline", "30s"]].concat()),
    ];
    assert_eq!(actions, ["pass", "retry", "pass"]);
}
