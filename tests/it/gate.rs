//! Probes, endpoints, the four states, and the line of held requests.

use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::harness::{Abide, Conn, PATIENCE, Reply, Upstream, eventually};

/// Probes `/health` often. `more` goes into the readiness section.
pub fn probing(more: &str) -> String {
    format!(
        "deadline: 1h\nreadiness: {{probes: {{path: /health}}, interval: 10ms, ready_interval: 10ms, {more}}}\n"
    )
}

/// An upstream whose `/health` answers with a status that the test can change. All else gets 200.
pub fn switchable(status: u16) -> (Upstream, Arc<AtomicU16>) {
    let health = Arc::new(AtomicU16::new(status));
    let current = health.clone();
    let status = move |target: &str| {
        if target == "/health" {
            current.load(SeqCst)
        } else {
            200
        }
    };
    (
        Upstream::start(move |request, _| Reply::new(status(&request.target), "")),
        health,
    )
}

/// An upstream that answers each request with the next status that the test sends.
pub fn in_lock_step() -> (Upstream, mpsc::Sender<u16>) {
    let (answer, answers) = mpsc::channel();
    let answers = Mutex::new(answers);
    (
        Upstream::start(move |_, _| {
            answers
                .lock()
                .unwrap()
                .recv()
                .map_or(Reply::close(), |s| Reply::new(s, ""))
        }),
        answer,
    )
}

fn urls(upstreams: &[&Upstream]) -> String {
    format!(
        "{:?}",
        upstreams
            .iter()
            .map(|upstream| upstream.url())
            .collect::<Vec<_>>()
    )
}

fn await_endpoints(abide: &Abide, states: &[&str]) {
    eventually(&format!("the endpoints are {states:?}"), || {
        abide.status()["endpoints"]
            .as_array()
            .unwrap()
            .iter()
            .map(|endpoint| &endpoint["state"])
            .eq(states)
    });
}

/// Holds requests for `/0`, `/1` and so on, in that order.
fn line_up(abide: &Abide, count: u64) -> Vec<Conn> {
    let hold = |index| {
        let client = abide.begin("POST", &format!("/{index}"), "");
        abide.await_waiting(index + 1);
        client
    };
    (0..count).map(hold).collect()
}

fn all_succeed(clients: Vec<Conn>) {
    clients
        .into_iter()
        .for_each(|mut client| assert_eq!(client.read().unwrap().status, 200));
}

#[test]
fn only_consecutive_rounds_open_or_close_the_gate() {
    let (upstream, answer) = in_lock_step();
    let abide = Abide::proxy(
        &upstream.url(),
        &probing("passes: 3, failures: 2, timeout: 1h"),
    );
    let opening = [200, 503, 200, 503, 200, 200].map(|status| (status, "waiting"));
    let closing = [
        (200, "ready"),
        (503, "ready"),
        (200, "ready"),
        (503, "ready"),
        (503, "waiting"),
        (200, "waiting"),
    ];
    for (round, (status, state)) in opening.into_iter().chain(closing).enumerate() {
        answer.send(status).unwrap();
        eventually("the next round starts", || {
            upstream.count("/health") == round + 2
        });
        assert_eq!(abide.status()["state"], state, "round {round}");
    }
    assert_eq!(
        abide.metric("abide_probes_total", &[r#"result="pass""#]),
        7.0
    );
    assert_eq!(
        abide.metric("abide_probes_total", &[r#"result="fail""#]),
        5.0
    );
}

#[test]
fn a_request_is_held_until_probes_pass_and_being_held_is_no_attempt() {
    let (upstream, health) = switchable(503);
    let abide = Abide::proxy(&upstream.url(), &(probing("") + "retry: {max_attempts: 1}"));
    for _ in 0..2 {
        let mut client = line_up(&abide, 1).remove(0);
        health.store(200, SeqCst);
        let response = client.read().unwrap();
        assert_eq!(
            (response.status, response.attempts(), response.gave_up()),
            (200, Some(1), None)
        );
        assert!(response.header("abide-waited-ms").is_some());
        health.store(503, SeqCst);
        abide.await_state("waiting");
    }
    assert_eq!(upstream.count("/0"), 2);
}

#[test]
fn a_request_held_to_its_deadline_is_told_of_the_last_probe() {
    let (upstream, _) = switchable(500);
    let abide = Abide::proxy(
        &upstream.url(),
        &(probing("") + "routes: {deadline: 100ms}"),
    );
    abide.await_log("upstream is waiting");
    let response = abide.post("/jobs", "");
    assert_eq!(
        (response.status, response.gave_up(), response.attempts()),
        (503, Some("not_ready"), Some(0))
    );
    assert!(response.header("retry-after").is_some() && response.header("proxy-status").is_some());
    assert!(
        response.json()["message"]
            .as_str()
            .unwrap()
            .contains("GET /health answered 500"),
        "{response:?}"
    );
    assert_eq!(upstream.count("/jobs"), 0);
}

#[test]
fn every_probe_must_pass_and_a_200_can_be_judged_by_a_json_field() {
    let (upstream_state, other) = (
        Arc::new(Mutex::new("LOADING")),
        Upstream::stopped(|_, _| Reply::new(204, "")),
    );
    let state = upstream_state.clone();
    let upstream = Upstream::start(move |_, _| {
        Reply::new(200, format!(r#"{{"state": "{}"}}"#, state.lock().unwrap()))
    });
    let keys = format!(
        "readiness:
  interval: 10ms
  probes:
    - tcp: true
    - {{path: /state, expect: {{json: {{$.state: RUNNING}}}}}}
    - url: {}/ready",
        other.url()
    );
    let abide = Abide::proxy(&upstream.url(), &keys);
    let blames = |text: &str| {
        eventually(text, || {
            abide.status()["reason"].as_str().unwrap().contains(text)
        })
    };
    blames("JSON field $.state does not match");
    *upstream_state.lock().unwrap() = "RUNNING";
    blames("refused");
    assert_eq!(abide.status()["state"], "waiting");
    other.up();
    abide.await_state("ready");
}

#[test]
fn a_path_probe_carries_the_upstreams_credentials_and_a_url_probe_does_not() {
    let [upstream, other] = [(); 2].map(|()| switchable(200).0);
    let keys = format!(
        "request_headers: {{set: {{Authorization: Bearer own}}}}
readiness:
  passes: 1
  probes:
    - {{path: '/ping?deep=1', method: post, headers: {{X-Probe: one}}, body_base64: AP8=}}
    - {{url: '{}/ready', method: PUT, body: text}}",
        other.url()
    );
    Abide::proxy(&format!("{}/base/", upstream.url()), &keys).await_state("ready");
    let (own, foreign) = (&upstream.seen()[0], &other.seen()[0]);
    assert_eq!(
        (&*own.method, &*own.target, &*own.body),
        ("POST", "/base/ping?deep=1", &[0, 255][..])
    );
    assert_eq!(
        (own.header("authorization"), own.header("x-probe")),
        (Some("Bearer own"), Some("one"))
    );
    assert_eq!(
        (
            &*foreign.target,
            &*foreign.text(),
            foreign.header("authorization")
        ),
        ("/ready", "text", None)
    );
}

#[test]
fn a_probe_that_gets_no_answer_fails_at_its_timeout() {
    let upstream = Upstream::start(|_, _| Reply::hang());
    let abide = Abide::proxy(&upstream.url(), &probing("timeout: 50ms"));
    eventually("the reason is the timeout", || {
        abide.status()["reason"]
            .as_str()
            .unwrap()
            .contains("timeout")
    });
    assert_eq!(abide.status()["state"], "waiting");
}

#[test]
fn requests_rotate_over_ready_endpoints_and_dead_ones_hide_nobody() {
    let (hanging, dead) = (
        Upstream::start(|_, _| Reply::hang()),
        Upstream::stopped(|_, _| Reply::close()),
    );
    let [first, second] = [(); 2].map(|()| switchable(200).0);
    let abide = Abide::proxy(
        &urls(&[&hanging, &first, &dead, &second]),
        &probing("timeout: 1h"),
    );
    await_endpoints(&abide, &["waiting", "ready", "waiting", "ready"]);
    (0..6).for_each(|_| assert_eq!(abide.get("/work").status, 200));
    assert_eq!(
        [&hanging, &first, &second].map(|upstream| upstream.count("/work")),
        [0, 3, 3]
    );
    assert_eq!(abide.status()["reason"], "2 of 4 endpoints ready");
    assert_eq!(abide.metric("abide_endpoint_ready", &[]), 2.0);
}

#[test]
fn a_retry_goes_to_another_endpoint() {
    let (failing, well) = (
        Upstream::start(|_, _| Reply::new(503, "")),
        switchable(200).0,
    );
    let abide = Abide::proxy(
        &urls(&[&failing, &well]),
        "retry: {max_attempts: 2, backoff: {initial: 20ms}}",
    );
    all_succeed((0..20).map(|_| abide.begin("GET", "/", "")).collect());
    assert!(failing.count("/") > 0);
}

#[test]
fn without_probes_a_dead_endpoint_is_skipped_and_rejoins() {
    let (fickle, well) = (
        Upstream::stopped(|_, _| Reply::new(200, "")),
        switchable(200).0,
    );
    let abide = Abide::proxy(&urls(&[&fickle, &well]), "retry: {max_attempts: 1}");
    (0..4).for_each(|_| assert_eq!(abide.post("/", "").status, 200));
    await_endpoints(&abide, &["waiting", "ready"]);
    fickle.up();
    eventually("it serves again", || {
        abide.get("/").status == 200 && fickle.count("/") > 0
    });
}

#[test]
fn requests_are_held_below_the_quorum() {
    for (quorum, needed) in [("2", 2), ("all", 3)] {
        let members = [(); 3].map(|()| Upstream::stopped(|_, _| Reply::new(200, "")));
        let abide = Abide::proxy(
            &urls(&members.each_ref()),
            &probing(&format!("quorum: {quorum}")),
        );
        members[..needed - 1].iter().for_each(Upstream::up);
        let tally = format!("{} of 3 endpoints ready, {needed} needed", needed - 1);
        for _ in 0..2 {
            eventually(&tally, || abide.status()["reason"] == *tally);
            let clients = line_up(&abide, 1);
            members[needed - 1].up();
            all_succeed(clients);
            members[needed - 1].down();
        }
        assert_eq!(
            members
                .iter()
                .map(|member| member.count("/0"))
                .sum::<usize>(),
            2
        );
    }
}

const BLOCKING: &str = "readiness:\n  probes: {path: /health, blocked_on: {status: 401}}\n  interval: 10ms\n  ready_interval: 10ms\n";

#[test]
fn a_blocked_gate_refuses_held_and_new_requests_and_recovers_by_itself() {
    let (upstream, health) = switchable(503);
    let abide = Abide::proxy(&upstream.url(), &format!("{BLOCKING}deadline: 1h"));
    let mut held = line_up(&abide, 1).remove(0);
    health.store(401, SeqCst);
    for response in [held.read().unwrap(), abide.post("/0", "")] {
        assert_eq!(
            (
                response.status,
                response.gave_up(),
                response.header("retry-after")
            ),
            (502, Some("blocked"), None)
        );
        assert!(response.text().contains("answered 401"), "{response:?}");
    }
    assert_eq!(
        (&abide.status()["state"], upstream.count("/0")),
        (&"blocked".into(), 0)
    );
    health.store(200, SeqCst);
    abide.await_state("ready");
    assert_eq!(abide.post("/0", "").status, 200);
}

#[test]
fn an_upstream_is_blocked_only_when_its_quorum_is_out_of_reach() {
    let [(first, _), (second, health), (third, _)] = [401, 503, 200].map(switchable);
    let abide = Abide::proxy(
        &urls(&[&first, &second, &third]),
        &format!("{BLOCKING}  quorum: 2"),
    );
    for (status, endpoint) in [(503, "waiting"), (401, "blocked"), (200, "ready")] {
        health.store(status, SeqCst);
        await_endpoints(&abide, &["blocked", endpoint, "ready"]);
        assert_eq!(abide.status()["state"], endpoint);
    }
}

#[test]
fn a_pause_outranks_probes_which_go_on_beneath_it() {
    let (upstream, health) = switchable(401);
    let abide = Abide::proxy(&upstream.url(), &format!("{BLOCKING}deadline: 1h"));
    abide.await_state("blocked");
    abide.ask_admin("POST", "/upstreams/api/pause");
    let clients = line_up(&abide, 2);
    health.store(200, SeqCst);
    await_endpoints(&abide, &["ready"]);
    assert_eq!(
        (&abide.status()["state"], upstream.count("/0")),
        (&"paused".into(), 0)
    );
    abide.ask_admin("POST", "/upstreams/api/resume");
    all_succeed(clients);
}

#[test]
fn a_connect_failure_makes_a_probed_endpoint_earn_its_passes_again() {
    let (upstream, _) = switchable(200);
    let keys =
        "deadline: 1h\nreadiness: {probes: {path: /health}, interval: 10ms, ready_interval: none}";
    let abide = Abide::proxy(&upstream.url(), keys);
    abide.await_state("ready");
    upstream.down();
    let clients = line_up(&abide, 1);
    abide.await_state("waiting");
    upstream.up();
    all_succeed(clients);
    let targets: Vec<String> = upstream
        .seen()
        .into_iter()
        .map(|request| request.target)
        .collect();
    assert_eq!(targets, [&["/health"; 6][..], &["/0"]].concat());
}

const HOLD: &str = "deadline: 1h
retry:
  backoff: {initial: 5ms, max: 5ms}
  rules: {name: upgrade, response: {status: 503}, action: hold, safe_to_resend: true}
";

#[test]
fn after_a_hold_requests_take_turns_until_one_gets_another_answer() {
    let (upstream, answer) = in_lock_step();
    let abide = Abide::proxy(&upstream.url(), HOLD);
    let mut clients = vec![abide.begin("POST", "/", "")];
    let mut sent = 1;
    let mut fail_once = || {
        answer.send(503).unwrap();
        sent += 1;
        eventually("the next try", || upstream.count("/") >= sent);
        sent
    };
    // So short a hold can run out before its only request is back in line.
    eventually("the first turn", || {
        fail_once();
        abide.status()["state"] == "waiting"
    });
    clients.extend(line_up(&abide, 5));
    assert!(
        abide.status()["reason"]
            .as_str()
            .unwrap()
            .contains("`upgrade`")
    );
    for _ in 0..4 {
        let sent = fail_once();
        abide.await_waiting(5);
        assert_eq!(upstream.count("/"), sent);
    }
    answer.send(404).unwrap();
    eventually("the rest are sent together", || {
        upstream.count("/") == sent + 5
    });
    (0..5).for_each(|_| answer.send(200).unwrap());
    let attempts: u32 = clients
        .iter_mut()
        .map(|client| client.read().unwrap().attempts().unwrap())
        .sum();
    assert_eq!(attempts as usize, sent + 5);
}

#[test]
fn a_request_that_always_closes_the_gate_starves_nobody() {
    for readiness in ["", "readiness: {probes: {path: /health}, interval: 10ms}"] {
        let upstream = Upstream::start(|request, _| {
            Reply::new(if request.target == "/bad" { 503 } else { 200 }, "")
        });
        let abide = Abide::proxy(&upstream.url(), &format!("{HOLD}{readiness}"));
        let _bad = abide.begin("POST", "/bad", "");
        eventually("it has failed twice", || upstream.count("/bad") > 2);
        all_succeed((0..10).map(|_| abide.begin("POST", "/good", "")).collect());
        assert_eq!(upstream.count("/good"), 10);
    }
}

#[test]
fn a_holds_delay_binds_everyone() {
    let upstream = Upstream::start(|_, earlier| match earlier {
        0 => Reply::with(503, &["Retry-After: 0.4"], ""),
        _ => Reply::new(200, ""),
    });
    let abide = Abide::proxy(&upstream.url(), &format!("{HOLD}  max_attempts: 1"));
    let started = Instant::now();
    assert_eq!(abide.post("/", "").gave_up(), Some("attempts"));
    assert_eq!(abide.post("/", "").status, 200);
    assert!(started.elapsed() >= Duration::from_millis(400));
}

#[test]
fn a_hold_and_its_delay_count_when_only_a_later_rule_may_resend() {
    let upstream = Upstream::start(|_, _| Reply::new(429, "wait 1800s"));
    let rule = "{name: busy, response: {status: 429}, action: hold, delay: {body: 'wait (.*)', format: duration}}";
    let abide = Abide::proxy(
        &upstream.url(),
        &format!("deadline: 1h\nretry: {{rules: {rule}}}"),
    );
    let _first = abide.begin("POST", "/", "");
    abide.await_state("waiting");
    assert!(
        abide.status()["reason"]
            .as_str()
            .unwrap()
            .contains("`busy` and asked for 30m")
    );
    let _second = abide.begin("POST", "/", "");
    abide.await_waiting(2);
    assert_eq!(upstream.count("/"), 1);
}

#[test]
fn a_hold_runs_out_with_nobody_waiting() {
    let upstream = Upstream::start(|_, _| Reply::with(503, &["Retry-After: 0.2"], ""));
    let abide = Abide::proxy(&upstream.url(), &format!("{HOLD}  max_attempts: 1"));
    abide.get("/");
    abide.await_log("upstream is waiting");
    abide.await_state("ready");
    assert_eq!(upstream.count("/"), 1);
}

#[test]
fn held_requests_leave_oldest_first() {
    let (upstream, _) = switchable(200);
    let abide = Abide::proxy(&upstream.url(), "deadline: 1h\nmax_concurrent: 1");
    abide.ask_admin("POST", "/upstreams/api/pause");
    let clients = line_up(&abide, 12);
    abide.ask_admin("POST", "/upstreams/api/resume");
    all_succeed(clients);
    let order: Vec<u32> = upstream
        .seen()
        .iter()
        .map(|request| request.target[1..].parse().unwrap())
        .collect();
    assert_eq!(order, Vec::from_iter(0..12));
}

#[test]
fn a_backlog_stays_under_max_concurrent() {
    let (busy, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let (peak, started) = (most.clone(), Instant::now());
    let upstream = Upstream::stopped(move |_, _| {
        peak.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        // The first answers wait for the limit to be reached, so that it is really put to the test.
        while peak.load(SeqCst) < 20 && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
        std::thread::sleep(Duration::from_millis(20));
        Reply::new(
            if busy.fetch_sub(1, SeqCst) > 20 {
                500
            } else {
                200
            },
            "",
        )
    });
    let abide = Abide::proxy(&upstream.url(), "deadline: 1h\nmax_concurrent: 20");
    let clients = (0..300).map(|_| abide.begin("POST", "/", "")).collect();
    abide.await_waiting(300);
    upstream.up();
    all_succeed(clients);
    assert_eq!((most.load(SeqCst), upstream.count("/")), (20, 300));
}

#[test]
fn a_full_line_refuses_at_once_and_a_client_that_leaves_frees_its_place() {
    let (upstream, health) = switchable(503);
    let abide = Abide::proxy_with(&upstream.url(), &probing(""), "limits: {waiting: 2}");
    let mut clients = line_up(&abide, 2);
    let refused = abide.post("/refused", "");
    assert_eq!(
        (refused.status, refused.gave_up()),
        (503, Some("overloaded"))
    );
    assert!(refused.text().contains("limits.waiting") && refused.header("retry-after").is_some());
    clients.remove(0);
    abide.await_waiting(1);
    clients.push(abide.begin("POST", "/late", ""));
    abide.await_waiting(2);
    health.store(200, SeqCst);
    all_succeed(clients);
    assert_eq!(
        ["/0", "/1", "/refused", "/late"].map(|path| upstream.count(path)),
        [0, 1, 0, 1]
    );
}
