//! `abide run --record`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::Value;

use super::{as_saved, echoing, failing_run};
use crate::harness::{Conn, Reply, Sandbox, Upstream, eventually, request};
use crate::run::Wrapped;

const RECORD: [&str; 2] = ["--record", "calls.har"];

#[track_caller]
fn entries(sandbox: &Sandbox) -> Vec<Value> {
    let har: Value = serde_json::from_slice(&fs::read(sandbox.path("calls.har")).unwrap()).unwrap();
    assert_eq!(har["log"]["version"], "1.2");
    har["log"]["entries"].as_array().unwrap().clone()
}

fn post(run: &Wrapped, target: &str, body: impl AsRef<[u8]>) -> u16 {
    let mut conn = Conn::open(run.address("API"));
    conn.call(request("POST", target, &[], body)).status
}

#[test]
fn two_runs_teach_a_preset_that_rides_the_error_out() {
    let is_down = Arc::new(AtomicBool::new(true));
    let fails_next = is_down.clone();
    let upstream = Upstream::start(move |request, earlier| {
        if request.body.ends_with(b"wrong") || request.target.ends_with("wrong") {
            Reply::new(409, "That name is taken")
        } else if fails_next.swap(false, Relaxed) {
            Reply::new(409, format!("Shard {earlier} is moving"))
        } else {
            Reply::new(201, "")
        }
    });
    let sandbox = Sandbox::new();
    // Large enough to be kept on disk, and different only at its end.
    let large = |end: &str| "x".repeat(3 << 20) + end;
    for status in [409, 201] {
        let mut run = failing_run(&sandbox, &upstream, &RECORD);
        assert_eq!(post(&run, "/jobs?a=right", large("wrong")), 409);
        assert_eq!(post(&run, "/jobs?a=wrong", large("right")), 409);
        assert_eq!(post(&run, "/jobs?a=right", large("right")), status);
        assert_eq!(run.finish(), 3);
    }
    assert_eq!(entries(&sandbox).len(), 6);

    let learned = sandbox.run(&["learn", "calls.har", "--resend-writes"]);
    assert!(learned.stderr.contains("1 rule from 5"), "{learned:?}");
    sandbox.write("team.yaml", learned.stdout);
    is_down.store(true, Relaxed);
    let run = failing_run(&sandbox, &upstream, &["--preset", "./team.yaml"]);
    assert_eq!(post(&run, "/jobs", "other"), 201);
    assert_eq!(run.call("API", "POST", "/jobs?a=wrong").attempts(), None);
}

#[test]
fn it_is_private_and_holds_no_credential_query_value_or_request_body() {
    let (upstream, sandbox) = (echoing(), Sandbox::new());
    let mut run = failing_run(&sandbox, &upstream, &RECORD);
    for status in ["X-Status: 400", "X-Status: 200"] {
        let headers = [
            status,
            "Authorization: Bearer hidden-1",
            "Cookie: sid=hidden-2",
            "X-Api-Key: hidden-3",
            "Referer: http://a.test/?a=hidden",
        ];
        let target = "/a/hidden-1?note=hidden&sig=hidden-4&hidden-5";
        let sent = request("POST", target, &headers, r#"{"note": "hidden away"}"#);
        Conn::open(run.address("API")).call(sent);
    }
    run.finish();
    let text = fs::read_to_string(sandbox.path("calls.har")).unwrap();
    assert!(!text.contains("hidden"), "{text}");
    let mode = fs::metadata(sandbox.path("calls.har"))
        .unwrap()
        .permissions();
    assert_eq!(mode.mode() & 0o777, 0o600);

    let [error, success] = entries(&sandbox).try_into().unwrap();
    let words = error["response"]["content"]["text"].as_str().unwrap();
    assert!(words.contains("Cannot serve"));
    assert_eq!(success["response"]["content"].get("text"), None);
    assert_eq!(error["_digest"], success["_digest"]);
}

#[test]
fn webhooks_are_told_apart_though_their_keys_are_in_no_output() {
    let upstream = Upstream::start(|_, earlier| Reply::new([200, 409, 200][earlier], "Not yet"));
    let sandbox = Sandbox::new();
    let mut run = failing_run(&sandbox, &upstream, &["-v", "--record", "calls.har"]);
    for key in ["1", "1", "2"] {
        post(&run, &format!("/hooks/hiddenB3dE5fG7hJ9kL1mN{key}"), "");
    }
    run.finish();
    let recorded = fs::read_to_string(sandbox.path("calls.har")).unwrap();
    assert!(!(recorded + &run.stderr()).contains("hidden"));
    let learned = sandbox.run(&["learn", "calls.har"]);
    assert!(
        learned.stderr.contains("0 rules from 1 error"),
        "{learned:?}"
    );
}

#[test]
fn another_key_gives_other_digests_and_learn_says_so() {
    let (upstream, sandbox) = (echoing(), Sandbox::new());
    for folder in ["one", "two"] {
        let elsewhere = sandbox.path(folder);
        let sandbox = sandbox.clone().env("XDG_STATE_HOME", elsewhere.display());
        let mut run = failing_run(&sandbox, &upstream, &RECORD);
        post(&run, "/a?pin=1234", "");
        run.finish();
    }
    let [first, second] = entries(&sandbox).try_into().unwrap();
    assert_ne!(first["_digest"]["request"], second["_digest"]["request"]);
    let said = sandbox.run(&["learn", "calls.har"]).stderr;
    assert!(said.contains("different keys"), "{said}");
}

#[test]
fn a_kill_at_any_moment_leaves_it_whole() {
    let upstream = Upstream::start(|_, _| Reply::new(400, "word ".repeat(2_000)));
    let sandbox = Sandbox::new();
    let mut kept = Vec::new();
    for round in 0..8 {
        let run = failing_run(&sandbox, &upstream, &RECORD);
        // Traffic goes on until the file is being replaced, or just has been.
        let size = || fs::metadata(sandbox.path("calls.har")).unwrap().len();
        let before = size();
        eventually("abide writes while the command runs", || {
            post(&run, "/a", "");
            size() != before || round % 2 == 1 && sandbox.path("calls.har.partial").exists()
        });
        run.signal_group(Signal::KILL);
        drop(run);
        let now = entries(&sandbox);
        assert!(now.starts_with(&kept) || size() > 5 << 20);
        kept = now;
    }
    sandbox.write("calls.har.partial", "{");
    failing_run(&sandbox, &upstream, &RECORD).finish();
    assert!(!kept.is_empty() && entries(&sandbox) == kept);
    assert!(!sandbox.path("calls.har.partial").exists());
}

#[test]
fn runs_at_the_same_time_lose_nothing_of_each_other() {
    let (upstream, sandbox) = (echoing(), Sandbox::new());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut run = failing_run(&sandbox, &upstream, &RECORD);
                for _ in 0..25 {
                    post(&run, "/a", "");
                }
                run.finish();
            });
        }
    });
    let entries = entries(&sandbox);
    assert_eq!(entries.len(), 100);
    let key = &entries[0]["_digest"]["key"];
    assert!(entries.iter().all(|entry| entry["_digest"]["key"] == *key));
}

#[test]
fn it_is_added_to_however_it_was_saved_and_through_a_link() {
    let (upstream, sandbox) = (echoing(), Sandbox::new());
    let record = || {
        let mut run = failing_run(&sandbox, &upstream, &RECORD);
        post(&run, "/a", "");
        run.finish();
    };
    symlink("real.har", sandbox.path("calls.har")).unwrap();
    record();
    let first = entries(&sandbox);
    let har: Value = serde_json::from_slice(&fs::read(sandbox.path("real.har")).unwrap()).unwrap();
    for bytes in as_saved(&format!("{har:#}")) {
        sandbox.write("real.har", bytes);
        record();
        let now = entries(&sandbox);
        assert!(now.len() == 2 && now.starts_with(&first));
    }
    assert!(sandbox.path("calls.har").is_symlink());
}

#[test]
fn a_file_that_cannot_be_added_to_is_left_alone_and_nothing_runs() {
    let sandbox = Sandbox::new();
    let refusal = |name: &str| {
        let ran = sandbox.run(&["run", "--record", name, "--", "echo", "started"]);
        assert_eq!((ran.code, &*ran.stdout), (Some(2), ""), "{ran:?}");
        ran.stderr
    };
    for (content, cause) in [
        (
            r#"{"log":{"entries":[{"request":"#,
            "calls.har is cut short",
        ),
        (r#"{"name":"app"}"#, "not a HAR"),
        ("my notes", "not a HAR"),
    ] {
        let path = sandbox.write("calls.har", content);
        assert!(refusal("calls.har").contains(cause));
        assert_eq!(fs::read_to_string(path).unwrap(), content);
    }
    let huge = fs::File::create(sandbox.path("calls.har")).unwrap();
    huge.set_len(1 << 40).unwrap();
    assert!(refusal("calls.har").contains("too large to add to"));
    assert!(refusal("tmp").contains("not a regular file"));
    assert!(refusal("no/such.har").contains("No such file"));
}

#[test]
fn a_recording_that_fails_later_is_told_of_and_costs_no_request() {
    let (upstream, sandbox) = (echoing(), Sandbox::new());
    let mut run = failing_run(&sandbox, &upstream, &RECORD);
    sandbox.write("calls.har", "my notes");
    assert_eq!(post(&run, "/a", ""), 400);
    assert_eq!(run.finish(), 3);
    assert!(run.stderr().contains("1 call was not recorded"));
    assert_eq!(fs::read(sandbox.path("calls.har")).unwrap(), b"my notes");
}

#[test]
fn a_run_starts_while_another_is_writing_and_neither_loses_a_call() {
    let (upstream, sandbox) = (echoing(), Sandbox::new());
    let mut first = failing_run(&sandbox, &upstream, &RECORD);
    let writer = fs::File::open(sandbox.path("calls.har")).unwrap();
    writer.lock().unwrap();
    let mut others = [(); 3].map(|()| failing_run(&sandbox, &upstream, &RECORD));
    for run in others.iter().chain([&first]) {
        post(run, "/jobs", "");
    }
    drop(writer);
    for run in others.iter_mut().chain([&mut first]) {
        assert_eq!(run.finish(), 3);
    }
    assert_eq!(entries(&sandbox).len(), 4);
}
