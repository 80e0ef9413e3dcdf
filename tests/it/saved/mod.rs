//! `outlive_client` and `abide undelivered`.

mod crash;
mod joining;
mod stored;
mod transports;
mod undelivered;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, mpsc};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::http2::{Server, fields};
use crate::harness::{Abide, Reply, Sandbox, Upstream, eventually, request};

const KEYS: &str = "deadline: 1h
retry: {backoff: {initial: 1ms, max: 5ms}, budget: none}
routes:
  - {name: hasty, request: {query: hasty}, deadline: 200ms}
  - {name: write, request: {method: POST, path: '^/state/'}, outlive_client: true, idempotent: true}";

fn accepting() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, ""))
}

fn configured(upstream: &Upstream, top: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.configure_api(&upstream.url(), KEYS, top);
    sandbox
}

fn paused(sandbox: &Sandbox) -> Abide {
    let abide = sandbox.serve();
    assert_eq!(abide.ask_admin("POST", "/upstreams/api/pause").status, 200);
    abide
}

fn resume(abide: &Abide) {
    assert_eq!(abide.ask_admin("POST", "/upstreams/api/resume").status, 200);
}

fn crash(mut abide: Abide) {
    abide.signal(Signal::KILL);
    abide.await_exit();
}

/// Leaves these targets and bodies undelivered, and returns the id of every saved write.
fn strand(sandbox: &Sandbox, writes: &[(&str, &str)]) -> Vec<String> {
    let abide = paused(sandbox);
    for (count, (target, body)) in (1..).zip(writes) {
        abide.begin("POST", target, body);
        abide.await_waiting(count);
    }
    crash(abide);
    listed(sandbox, "id")
}

/// One field of each saved write, oldest first.
pub fn listed(sandbox: &Sandbox, field: &str) -> Vec<String> {
    let ran = sandbox.run(&["undelivered", "list", "--json"]);
    let writes: Vec<Value> =
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    writes
        .iter()
        .map(|write| write[field].as_str().unwrap().to_owned())
        .collect()
}

fn shown(sandbox: &Sandbox, id: &str) -> Vec<u8> {
    let output = sandbox
        .command(&["undelivered", "show", id])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn file(sandbox: &Sandbox, id: &str) -> PathBuf {
    sandbox.path(&format!("data/undelivered/{id}.write"))
}

fn bodies(upstream: &Upstream) -> Vec<String> {
    upstream
        .seen()
        .iter()
        .map(|request| request.text())
        .collect()
}

#[test]
fn a_write_is_on_disk_without_credentials_while_it_waits_and_is_finished_without_its_client() {
    let upstream = Upstream::stopped(|_, _| Reply::new(200, ""));
    let sandbox = configured(&upstream, "");
    let (abide, headers) = (
        sandbox.serve(),
        [
            "Authorization: s3cret",
            "Cookie: s3cret",
            "Private-Token: s3cret",
        ],
    );
    let mut client = abide.connect();
    client.send(request("POST", "/state/a?ID=1", &headers, "serial 1"));
    abide.await_waiting(1);
    drop(client);

    assert_eq!(listed(&sandbox, "state"), ["in_flight"]);
    let path = file(&sandbox, &listed(&sandbox, "id")[0]);
    let text = fs::read_to_string(&path).unwrap();
    assert!(
        text.starts_with("abide-write 1\n")
            && text.contains("serial 1")
            && !text.contains("s3cret"),
        "{text}"
    );
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );

    upstream.up();
    eventually("the file is removed", || !path.exists());
    let [sent] = &upstream.seen()[..] else {
        panic!("{:?}", upstream.seen())
    };
    assert_eq!(
        (&*sent.target, &*sent.text()),
        ("/state/a?ID=1", "serial 1")
    );
    assert_eq!(sent.header("authorization"), Some("s3cret"));
}

#[test]
fn a_client_may_hang_up_right_behind_its_request() {
    let upstream = accepting();
    let abide = configured(&upstream, "").serve();
    let sizes = [1, 100, 70_000, 2 << 20].repeat(5);
    for (index, size) in sizes.iter().enumerate() {
        abide.begin("POST", &format!("/state/{index:02}"), "x".repeat(*size));
    }
    eventually("every write lands", || upstream.count("/") == sizes.len());
    let mut seen = upstream.seen();
    seen.sort_by(|a, b| a.target.cmp(&b.target));
    assert_eq!(
        seen.iter()
            .map(|request| request.body.len())
            .collect::<Vec<_>>(),
        sizes
    );
}

#[test]
fn half_an_upload_is_neither_saved_nor_sent_and_frees_its_path() {
    let upstream = accepting();
    let abide = configured(&upstream, "").serve();
    abide.connect().send(request(
        "POST",
        "/state/a",
        &["Content-Length: 100"],
        "half",
    ));
    assert_eq!(abide.post("/state/a", "whole").status, 200);
    assert_eq!(bodies(&upstream), ["whole"]);
    assert!(listed(&abide.sandbox, "id").is_empty());
}

#[test]
fn requests_to_the_same_path_queue_behind_a_write_and_others_do_not() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let upstream = Upstream::start(move |_, earlier| {
        if earlier > 0 {
            return Reply::new(200, "");
        }
        _ = released.lock().unwrap().recv();
        Reply::new(503, "")
    });
    let abide = configured(&upstream, "").serve();
    abide.begin("POST", "/state/a?ID=1", "first");
    eventually("the first write is sent", || upstream.count("/") == 1);
    let mut clients = Vec::new();
    for (method, target, body) in [
        ("POST", "/state/a?ID=2", "second"),
        ("GET", "/state/a", "read"),
        ("UNLOCK", "/state/a", "unlock"),
    ] {
        clients.push(abide.begin(method, target, body));
        abide.await_waiting(clients.len() as u64);
    }
    assert_eq!(abide.post("/state/b", "elsewhere").status, 200);
    drop(release);
    assert!(
        clients
            .iter_mut()
            .all(|client| client.read().unwrap().status == 200)
    );
    let mut sent = bodies(&upstream);
    // Only writes hold others up, so these two are released together.
    sent[4..].sort();
    assert_eq!(
        sent,
        ["first", "elsewhere", "first", "second", "read", "unlock"]
    );
}

#[test]
fn a_read_that_runs_out_of_time_behind_a_write_is_never_sent() {
    let upstream = Upstream::start(|_, _| Reply::hang());
    let abide = configured(&upstream, "").serve();
    abide.begin("POST", "/state/a", "new");
    eventually("the write is sent", || upstream.count("/") == 1);
    let read = abide.get("/state/a?hasty");
    assert_eq!(
        (read.status, read.gave_up(), upstream.count("/")),
        (503, Some("deadline"), 1)
    );
    assert!(read.text().contains("saved write"), "{}", read.text());
}

#[test]
fn other_requests_still_die_with_their_client_and_touch_no_disk() {
    let upstream = accepting();
    let sandbox = Sandbox::new();
    sandbox.configure_api(
        &upstream.url(),
        "deadline: 1h\nroutes: {request: {body: lineage}, outlive_client: true}",
        "",
    );
    let abide = paused(&sandbox);
    let client = abide.begin("POST", "/state/a", "a lock");
    abide.await_waiting(1);
    drop(client);
    abide.await_waiting(0);
    resume(&abide);
    assert_eq!(abide.get("/state/a").status, 200);
    assert_eq!(bodies(&upstream), [""]);
    assert!(!sandbox.path("data").exists());
}

#[test]
fn a_write_whose_client_was_told_the_outcome_is_removed() {
    let upstream = Upstream::start(|request, _| Reply::new(request.text().parse().unwrap(), ""));
    let abide = configured(&upstream, "").serve();
    for (target, status) in [
        ("/state/a", 200),
        ("/state/a", 403),
        ("/state/a?hasty", 503),
    ] {
        assert_eq!(abide.post(target, status.to_string()).status, status);
        assert!(listed(&abide.sandbox, "id").is_empty(), "{status}");
    }
}

#[test]
fn a_write_that_is_cut_short_stays_whole_is_announced_and_is_never_resent_unasked() {
    let body: Vec<u8> = (0..=255).cycle().take(1 << 20 | 1).collect();
    for cause in ["refusal", "deadline", "shutdown", "kill"] {
        let upstream = Upstream::start(|request, _| {
            Reply::new(if request.method == "GET" { 200 } else { 403 }, "")
        });
        let sandbox = configured(&upstream, "shutdown: {grace: 0s}");
        let mut abide = paused(&sandbox);
        let mut client = abide.begin(
            "POST",
            if cause == "deadline" {
                "/state/a?hasty"
            } else {
                "/state/a"
            },
            &body,
        );
        match cause {
            "deadline" => drop(client),
            "refusal" => {
                abide.await_waiting(1);
                // Once abide has closed its side, it knows that the client has left.
                client.stream().shutdown(std::net::Shutdown::Write).unwrap();
                assert!(client.read().is_err());
                resume(&abide);
            }
            "shutdown" => {
                abide.await_waiting(1);
                abide.signal(Signal::TERM);
                assert_eq!(client.read().unwrap().gave_up(), Some("shutdown"));
                assert!(abide.await_exit().success());
            }
            _ => {
                abide.await_waiting(1);
                abide.signal(Signal::KILL);
            }
        }
        if cause != "kill" {
            abide.await_log("a write was not delivered");
        }
        drop(abide);

        let next = sandbox.serve();
        next.await_log("saved writes that were never delivered");
        assert_eq!(next.metric("abide_undelivered_writes", &[]), 1.0, "{cause}");
        assert_eq!(next.get("/state/a").status, 200);
        assert_eq!(
            upstream.count("/"),
            1 + usize::from(cause == "refusal"),
            "{cause}"
        );
        assert_eq!(listed(&sandbox, "state"), ["undelivered"], "{cause}");
        assert!(
            shown(&sandbox, &listed(&sandbox, "id")[0]) == body,
            "{cause}"
        );
    }
}

#[test]
fn a_write_that_cannot_be_saved_is_refused_before_anything_is_sent() {
    for (top, status, cause) in [
        ("data_dir: abide.yaml/data", 503, "data_dir"),
        ("limits: {total_disk: 1KiB}", 503, "limits.total_disk"),
        ("limits: {body: 1KiB}", 413, "limits.body"),
    ] {
        let upstream = accepting();
        let abide = configured(&upstream, top).serve();
        let response = abide.post("/state/a", "x".repeat(2000));
        assert_eq!((response.status, upstream.count("/")), (status, 0), "{top}");
        assert!(
            response.text().contains(cause) && response.text().contains("nothing was sent"),
            "{}",
            response.text()
        );
    }
}

#[test]
fn writes_left_by_another_process_count_toward_total_disk_until_they_are_discarded() {
    let (upstream, body) = (accepting(), "x".repeat(6000));
    let sandbox = configured(&upstream, "limits: {total_disk: 10KiB}");
    let ids = strand(&sandbox, &[("/state/a", &body)]);
    let abide = sandbox.serve();
    assert_eq!(abide.post("/state/b", &body).gave_up(), Some("overloaded"));
    assert_eq!(
        sandbox.run(&["undelivered", "discard", &ids[0]]).code,
        Some(0)
    );
    assert_eq!(abide.post("/state/b", &body).status, 200);
}

#[test]
fn two_processes_share_a_data_dir_and_the_older_write_yields() {
    let upstream = accepting();
    let sandbox = configured(&upstream, "");
    let slow = paused(&sandbox);
    let mut old = slow.begin("POST", "/state/a", "old");
    let mut unrelated = slow.begin("POST", "/state/b", "unrelated");
    slow.await_waiting(2);

    let fast = sandbox.serve();
    assert_eq!(fast.metric("abide_undelivered_writes", &[]), 0.0);
    for action in ["resend", "discard"] {
        let ran = sandbox.run(&["undelivered", action, &listed(&sandbox, "id")[0]]);
        assert!(
            ran.code == Some(1) && ran.stderr.contains("still delivering"),
            "{ran:?}"
        );
    }
    assert_eq!(fast.post("/state/a", "new").status, 200);
    resume(&slow);
    assert_eq!(
        (old.read().unwrap().status, unrelated.read().unwrap().status),
        (409, 200)
    );
    assert_eq!(bodies(&upstream), ["new", "unrelated"]);
    assert!(listed(&sandbox, "id").is_empty());
}

#[test]
fn a_later_write_keeps_its_place_across_a_reload() {
    let upstream = accepting();
    let sandbox = configured(&upstream, "");
    let abide = paused(&sandbox);
    abide.begin("POST", "/state/a", "old");
    abide.await_waiting(1);
    sandbox.configure_api(&upstream.url(), &format!("{KEYS}\n  - {{gate: false}}"), "");
    abide.signal(Signal::HUP);
    abide.await_log("reloaded");
    let mut new = abide.begin("POST", "/state/a", "new");
    abide.await_waiting(2);
    resume(&abide);
    assert_eq!(new.read().unwrap().status, 200);
    assert_eq!(bodies(&upstream), ["old", "new"]);
}

#[test]
fn a_route_that_needs_the_body_is_not_escaped_by_streaming_or_by_size() {
    let (upstream, sandbox) = (accepting(), Sandbox::new());
    let routes =
        "deadline: 1h\nroutes: [{stream: true}, {request: {body: lineage}, outlive_client: true}]";
    sandbox.configure_api(&upstream.url(), routes, "limits: {body: 1KiB}");
    assert_eq!(strand(&sandbox, &[("/state/a", "lineage")]).len(), 1);
    let abide = sandbox.serve();
    assert_eq!(
        (
            abide.post("/state/b", "lineage".repeat(200)).status,
            upstream.count("/")
        ),
        (413, 0)
    );
    let other = "an artifact".repeat(10_000);
    assert_eq!(
        (abide.post("/files", &other).status, bodies(&upstream)),
        (200, vec![other])
    );
}

#[test]
fn a_grpc_call_without_a_client_stays_unless_its_status_is_ok() {
    let (server, grpc) = (Server::start(), "content-type: application/grpc");
    let abide = Abide::proxy(
        &server.url(),
        "routes: {outlive_client: true}\nretry: {inspect: {wait: 1h}}",
    );
    for status in ["0", "14"] {
        let mut client = abide.connect();
        client.send(request("POST", "/Store/Put", &[grpc], status));
        let mut served = server.next();
        client.stream().shutdown(std::net::Shutdown::Write).unwrap();
        assert!(client.read().is_err());
        let mut body = served.head(200, &[grpc], false);
        body.send_trailers(fields(&[&format!("grpc-status: {status}")]))
            .unwrap();
    }
    abide.await_log("a write was not delivered");
    let [id] = &listed(&abide.sandbox, "id")[..] else {
        panic!("one write must be left")
    };
    assert_eq!(shown(&abide.sandbox, id), b"14");
}
