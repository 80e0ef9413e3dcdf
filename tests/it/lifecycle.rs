//! Starting, reloading and shutting down.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::gate::{in_lock_step, switchable};
use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, eventually, request};

fn named(name: &'static str) -> Upstream {
    Upstream::start(move |_, _| Reply::new(200, name))
}

/// Rewrites the configuration, and waits until it is in effect.
fn reconfigure(abide: &Abide, url: &str, keys: &str, top: &str) {
    reload_after(abide, || abide.sandbox.configure_api(url, keys, top));
}

fn reload_after(abide: &Abide, change: impl FnOnce()) {
    let before = abide.metric("abide_config_reloads_total", &[]);
    change();
    eventually("a reload", || {
        abide.metric("abide_config_reloads_total", &[]) > before
    });
}

#[test]
fn an_idle_abide_stops_at_once_on_either_signal() {
    for signal in [Signal::TERM, Signal::INT] {
        let upstream = named("");
        let mut abide = Abide::proxy_with(
            &upstream.url(),
            "",
            "shutdown: {grace: 1h}\nlimits: {stall: 1h}",
        );
        let (_silent, mut kept_alive) = (abide.connect(), abide.connect());
        kept_alive.call(request("GET", "/", &[], ""));
        abide.signal(signal);
        assert_eq!(abide.await_exit().code(), Some(0));
    }
}

#[test]
fn during_the_delay_readyz_fails_and_requests_are_served_until_a_second_signal() {
    let upstream = named("");
    let mut abide = Abide::proxy_with(&upstream.url(), "", "shutdown: {delay: 1h}");
    abide.signal(Signal::TERM);
    eventually("/readyz fails", || {
        abide.ask_admin("GET", "/readyz").status == 503
    });
    assert_eq!(
        (
            abide.ask_admin("GET", "/healthz").status,
            abide.get("/").status
        ),
        (200, 200)
    );
    abide.signal(Signal::TERM);
    assert_eq!(abide.await_exit().code(), Some(0));
}

#[test]
fn draining_refuses_new_connections_and_still_retries_what_it_has() {
    let (upstream, answer) = in_lock_step();
    let mut abide = Abide::proxy_with(
        &upstream.url(),
        "retry: {backoff: {initial: 1ms}}",
        "shutdown: {grace: 1h}",
    );
    let mut client = abide.begin("GET", "/", "");
    eventually("it is sent", || upstream.count("/") == 1);
    abide.signal(Signal::TERM);
    eventually("the listener closes", || {
        TcpStream::connect(abide.address).is_err()
    });
    [503, 200]
        .into_iter()
        .for_each(|status| answer.send(status).unwrap());
    let response = client.read().unwrap();
    assert_eq!(
        (
            response.status,
            response.attempts(),
            response.header("connection")
        ),
        (200, Some(2), Some("close"))
    );
    assert_eq!(abide.await_exit().code(), Some(0));
}

#[test]
fn when_the_grace_ends_every_request_is_told_the_truth() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/stream" => {
            Reply::Raw(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n".to_vec())
        }
        "/retried" => Reply::with(429, &["Retry-After: 600"], "later"),
        _ => Reply::hang(),
    });
    let mut abide = Abide::proxy_with(&upstream.url(), "deadline: 1h", "shutdown: {grace: 300ms}");
    let [mut stream, mut retried, mut running] =
        ["/stream", "/retried", "/running"].map(|to| abide.begin("POST", to, ""));
    let mut streamed = stream.read_head().unwrap();
    eventually("all are sent", || upstream.count("/") == 3);
    abide.ask_admin("POST", "/upstreams/api/pause");
    let mut held = abide.begin("POST", "/held", "");
    abide.await_waiting(2);

    let started = Instant::now();
    abide.signal(Signal::TERM);
    for (client, status) in [(&mut held, 503), (&mut retried, 429), (&mut running, 502)] {
        let response = client.read().unwrap();
        assert_eq!(
            (response.status, response.gave_up()),
            (status, Some("shutdown"))
        );
    }
    assert!(started.elapsed() >= Duration::from_millis(300));
    assert!(
        stream.read_body(&mut streamed).is_err(),
        "a stream that was cut must not end cleanly"
    );
    assert_eq!(
        (abide.await_exit().code(), upstream.count("/")),
        (Some(0), 3)
    );
}

#[test]
fn a_port_in_use_is_named() {
    let (taken, upstream, sandbox) = (named(""), named(""), Sandbox::new());
    let (address, url) = (taken.address.to_string(), upstream.url());
    for (listen, admin, owner) in [
        (&*address, "0", "upstream `default`"),
        ("0", &*address, "the admin listener"),
    ] {
        let ran = sandbox.run(&[
            "serve",
            "--upstream",
            &url,
            "--listen",
            listen,
            "--admin",
            admin,
        ]);
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert!(
            [owner, &address, "in use"]
                .iter()
                .all(|part| ran.stderr.contains(part)),
            "{ran:?}"
        );
    }
}

#[test]
fn a_reload_keeps_connections_a_pause_and_held_requests() {
    let (old, new) = (named("old"), named("new"));
    let abide = Abide::proxy(&old.url(), "deadline: 1h");
    let mut kept_alive = abide.connect();
    assert_eq!(kept_alive.call(request("GET", "/", &[], "")).text(), "old");
    abide.ask_admin("POST", "/upstreams/api/pause?reason=moving");
    let mut held = abide.begin("POST", "/", "");
    abide.await_waiting(1);
    reconfigure(&abide, &new.url(), "deadline: 2h", "");
    let status = abide.status();
    assert!(
        status["state"] == "paused" && status["reason"] == "moving" && status["waiting"] == 1,
        "{status}"
    );
    abide.ask_admin("POST", "/upstreams/api/resume");
    assert_eq!(held.read().unwrap().text(), "new");
    assert_eq!(kept_alive.call(request("GET", "/", &[], "")).text(), "new");
    assert!(
        !abide
            .ask_admin("GET", "/metrics")
            .text()
            .contains(&format!("\"{}\"", old.url()))
    );
}

#[test]
fn a_reload_resets_no_gate_but_a_new_endpoint_must_earn_its_passes() {
    let ((upstream, _), (added, _)) = (switchable(200), switchable(200));
    let abide = Abide::proxy(
        &upstream.url(),
        "readiness: {probes: {path: /health}, interval: 10ms}",
    );
    abide.await_state("ready");
    let both = format!("['{}', '{}']", added.url(), upstream.url());
    reconfigure(
        &abide,
        &both,
        "readiness: {probes: {path: /health}, interval: 1h}",
        "",
    );
    let status = abide.status();
    assert!(
        status["state"] == "ready" && status["endpoints"][0]["state"] == "waiting",
        "{status}"
    );
    assert_eq!(
        (abide.get("/work").attempts(), added.count("/work")),
        (None, 0)
    );
}

#[test]
fn a_fallback_that_a_reload_promotes_serves_as_the_primary() {
    let (dead, standby) = (named("dead"), named("standby"));
    dead.down();
    let keys = format!("fallback: {{url: '{}'}}", standby.url());
    let abide = Abide::proxy(&dead.url(), &keys);
    assert_eq!(abide.get("/").text(), "standby");
    reconfigure(&abide, &standby.url(), "", "");
    assert_eq!(abide.get("/").text(), "standby");
}

#[test]
fn removing_a_wrong_probe_releases_what_it_held() {
    let (upstream, _) = switchable(404);
    let abide = Abide::proxy(
        &upstream.url(),
        "deadline: 1h\nreadiness: {probes: {path: /health}}",
    );
    let mut held = abide.begin("POST", "/", "");
    abide.await_waiting(1);
    abide.sandbox.configure_api(&upstream.url(), "", "");
    assert_eq!(held.read().unwrap().status, 200);
}

#[test]
fn a_long_hold_ends_on_resume_or_when_its_rule_is_removed() {
    let upstream = Upstream::start(|_, _| Reply::with(503, &["Retry-After: 3000"], ""));
    let abide = Abide::proxy(&upstream.url(), "retry: {rules: {action: hold}}");
    let resume = || _ = abide.ask_admin("POST", "/upstreams/api/resume");
    let remove = || reconfigure(&abide, &upstream.url(), "", "");
    for (how, end) in [("resume", &resume as &dyn Fn()), ("reload", &remove)] {
        assert_eq!(abide.get("/").gave_up(), Some("retry_after"));
        assert_eq!(abide.status()["state"], "waiting");
        end();
        assert_eq!(abide.status()["state"], "ready", "{how}");
    }
}

#[test]
fn an_admin_listener_that_awaits_a_restart_to_close_keeps_its_token() {
    let upstream = named("");
    let abide = Abide::proxy_with(&upstream.url(), "", "admin: {listen: 0, token: sesame}");
    reconfigure(
        &abide,
        &upstream.url(),
        "",
        "admin: {listen: 0, token: rotated}",
    );
    reconfigure(&abide, &upstream.url(), "", "admin: none");
    assert_eq!(abide.ask_admin("POST", "/upstreams/api/pause").status, 401);
    for (token, status) in [("sesame", 401), ("rotated", 200)] {
        let ask = request(
            "GET",
            "/status",
            &[&format!("Authorization: Bearer {token}")],
            "",
        );
        assert_eq!(Conn::open(abide.admin).call(ask).status, status);
    }
}

#[test]
fn sighup_reloads_and_drops_no_request() {
    let upstream = named("");
    let abide = Abide::proxy(&upstream.url(), "");
    for reloads in 1..=10 {
        abide.signal(Signal::HUP);
        eventually("a reload", || {
            assert_eq!(abide.post("/", "body").status, 200);
            abide.metric("abide_config_reloads_total", &[]) == f64::from(reloads)
        });
    }
    assert_eq!(
        abide.metric("abide_requests_total", &[r#"outcome="direct""#]),
        upstream.count("/") as f64
    );
}

#[test]
fn a_configmap_swap_reloads_and_a_bad_file_leaves_the_old_one() {
    let (old, new, sandbox) = (named("old"), named("new"), Sandbox::new());
    let swap = |version: &str, url: &str| {
        fs::create_dir(sandbox.path(version)).unwrap();
        let yaml =
            format!("upstreams:\n  api:\n    url: {url}\n    listen: 0\nadmin: {{listen: 0}}");
        sandbox.write(&format!("{version}/abide.yaml"), yaml);
        symlink(version, sandbox.path("..data_tmp")).unwrap();
        fs::rename(sandbox.path("..data_tmp"), sandbox.path("..data")).unwrap();
    };
    swap("..1", &old.url());
    symlink("..data/abide.yaml", sandbox.path("abide.yaml")).unwrap();
    let abide = sandbox.serve();
    swap("..2", "no-scheme");
    assert!(
        abide
            .await_log("reload failed")
            .contains("abide.yaml:3:10: the URL has no scheme")
    );
    assert_eq!(
        (
            &*abide.get("/").text(),
            abide.metric("abide_config_last_reload_successful", &[])
        ),
        ("old", 0.0)
    );
    reload_after(&abide, || swap("..3", &new.url()));
    assert_eq!(
        (
            &*abide.get("/").text(),
            abide.metric("abide_config_last_reload_successful", &[])
        ),
        ("new", 1.0)
    );
    assert_eq!(abide.log().matches("reload failed").count(), 1);
}

#[test]
fn a_file_that_is_deleted_and_comes_back_is_reloaded() {
    let (old, new) = (named("old"), named("new"));
    let abide = Abide::proxy(&old.url(), "");
    fs::remove_file(abide.sandbox.path("abide.yaml")).unwrap();
    assert!(
        abide
            .await_log("reload failed")
            .contains("cannot read abide.yaml")
    );
    assert_eq!(abide.get("/").text(), "old");
    reconfigure(&abide, &new.url(), "", "");
    assert_eq!(abide.get("/").text(), "new");
}

#[test]
fn a_rotated_secret_file_is_read_again() {
    let (upstream, sandbox) = (
        Upstream::start(|seen, _| Reply::new(200, seen.header("x-key").unwrap())),
        Sandbox::new(),
    );
    sandbox.write("key", "first\n");
    sandbox.configure_api(
        &upstream.url(),
        "request_headers: {set: {X-Key: '${file:key}'}}",
        "",
    );
    let abide = sandbox.serve();
    assert_eq!(abide.get("/").text(), "first");
    reload_after(&abide, || _ = sandbox.write("key", "second\r\n"));
    assert_eq!(abide.get("/").text(), "second");

    sandbox.write("key", "");
    abide.await_log("has become empty");
    assert_eq!(abide.get("/").text(), "second");
    reload_after(&abide, || _ = sandbox.write("key", "third"));

    sandbox.configure("upstreams: [");
    eventually("the reload fails", || {
        abide.metric("abide_config_last_reload_successful", &[]) == 0.0
    });
    for key in ["fourth", "fifth"] {
        sandbox.write("key", key);
        eventually("the old configuration uses the new key", || {
            abide.get("/").text() == key
        });
    }
    assert_eq!(
        abide.metric("abide_config_last_reload_successful", &[]),
        0.0
    );
}

#[test]
fn reloads_do_not_hurry_a_run_of_passes() {
    let upstream = named("");
    let abide = Abide::proxy(
        &upstream.url(),
        "readiness: {probes: {path: /health}, passes: 2, interval: 1h}",
    );
    eventually("the first pass", || {
        abide.status()["endpoints"][0]["passes"] == 1
    });
    (0..4).for_each(|_| reload_after(&abide, || abide.signal(Signal::HUP)));
    assert_eq!(
        (upstream.count("/health"), abide.status()["state"].as_str()),
        (1, Some("waiting"))
    );
}

#[test]
fn a_change_that_needs_a_restart_says_so_and_the_rest_applies() {
    let (old, new, spare) = (
        named("old"),
        named("new"),
        Upstream::stopped(|_, _| Reply::close()),
    );
    let abide = Abide::proxy(&old.url(), "");
    let yaml = format!(
        "upstreams: {{api: {{url: '{}', listen: '{}'}}}}",
        new.url(),
        spare.address
    );
    abide.sandbox.configure(&format!(
        "{yaml}\nworkers: 2\ndata_dir: elsewhere\nadmin: none"
    ));
    abide.await_log("configuration reloaded");
    for key in ["listen", "workers", "data_dir", "admin.listen"] {
        assert!(
            abide
                .await_log(&format!(r#""key":"{key}""#))
                .contains("needs a restart")
        );
    }
    assert_eq!(
        (
            &*abide.get("/").text(),
            abide.ask_admin("GET", "/healthz").status
        ),
        ("new", 200)
    );
}

#[test]
fn upstreams_come_and_go_and_a_removed_one_finishes_its_requests() {
    let ((slow, answer), other) = (in_lock_step(), named("other"));
    let abide = Abide::proxy(&slow.url(), "");
    let mut running = abide.begin("POST", "/", "");
    eventually("it is sent", || slow.count("/") == 1);
    let entry = |name: &str, url: String| format!("\n  {name}: {{url: '{url}', listen: 0}}");
    let second = entry("second", other.url());
    reload_after(&abide, || {
        abide
            .sandbox
            .configure(&format!("upstreams:{second}{}", entry("api", slow.url())))
    });
    let address = abide.status()["listen"].as_str().unwrap().parse().unwrap();
    reload_after(&abide, || {
        abide.sandbox.configure(&format!("upstreams:{second}"))
    });
    assert_eq!(
        Conn::open(address)
            .call(request("GET", "/", &[], ""))
            .text(),
        "other"
    );
    answer.send(201).unwrap();
    let response = running.read().unwrap();
    assert_eq!(
        (response.status, response.header("connection")),
        (201, Some("close"))
    );
    assert_eq!(abide.ask_admin("GET", "/readyz").text(), "second: ready\n");
}
