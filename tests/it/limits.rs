//! Past a limit on memory a request is refused at once. Near the limit on descriptors, idle connections give way.

use crate::grpc::GRPC;
use crate::harness::origin::Version;
use crate::harness::rig::{HTTP1, HTTP2, Pending, Rig, TRANSPORTS, Transport};
use crate::harness::{Abide, Conn, Message, Reply, Sandbox, Upstream, eventually, request};

const SMALL_TOTALS: &str = "limits: {total_memory: 1MiB, total_disk: 1MiB}";

fn overloaded(abide: &Abide) -> usize {
    abide.metric("abide_give_ups_total", &[r#"reason="overloaded""#]) as usize
}

/// Adds requests behind a closed gate until one is refused, and returns that answer. The others must then succeed.
#[track_caller]
fn fill_until_refused(rig: &Rig, begin: impl Fn() -> Pending) -> Message {
    rig.pause();
    let mut held = Vec::new();
    let refusal = loop {
        assert!(held.len() < 64, "none was refused");
        let mut client = begin();
        eventually("it is held or refused", || {
            overloaded(&rig.abide) > 0 || rig.abide.status()["waiting"] == held.len() + 1
        });
        if overloaded(&rig.abide) > 0 {
            break client.read();
        }
        held.push(client);
    };
    assert!(!held.is_empty(), "the first was refused");
    rig.unpause();
    for _ in &held {
        rig.origin.next().answer(200, "ok");
    }
    for mut client in held {
        assert_eq!(client.read().text(), "ok");
    }
    assert!(rig.origin.try_next().is_none(), "the refused one was sent");
    refusal
}

#[track_caller]
fn assert_refused(response: &Message, limit: &str) {
    assert_eq!(
        (response.status, response.gave_up()),
        (503, Some("overloaded"))
    );
    assert!(response.header("retry-after").is_some());
    assert!(response.text().contains(limit), "{}", response.text());
}

#[test]
fn a_body_past_the_totals_is_refused_and_the_limit_is_named() {
    let body = "x".repeat(300_000);
    for transport in TRANSPORTS {
        let rig = Rig::with(transport, "deadline: 1h", SMALL_TOTALS);
        let refusal = fill_until_refused(&rig, || rig.begin("POST", "/", &[], &body));
        assert_refused(&refusal, "limits.total_");
    }
}

#[test]
fn a_request_past_the_limit_on_waiting_is_refused_and_the_limit_is_named() {
    for transport in TRANSPORTS {
        let rig = Rig::with(transport, "deadline: 1h", "limits: {waiting: 3}");
        assert_refused(&fill_until_refused(&rig, || rig.get("/")), "limits.waiting");
    }
}

#[test]
fn large_heads_count_toward_total_memory() {
    let token = format!("x-token: {}", "x".repeat(50_000));
    for transport in [HTTP1, HTTP2] {
        let rig = Rig::with(transport, "deadline: 1h", SMALL_TOTALS);
        let refusal = fill_until_refused(&rig, || rig.begin("GET", "/", &[&token], ""));
        assert_refused(&refusal, "limits.total_memory");
    }
}

#[test]
fn a_held_grpc_call_may_send_only_64_kib_ahead() {
    const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
    let rig = Rig::with(HTTP2, "deadline: 1h", SMALL_TOTALS);
    let mut raw = rig.abide.connect();
    raw.start_http2_client();
    let settings = raw.read_frame().unwrap().payload;
    let window = settings
        .chunks(6)
        .find_map(|setting| setting.strip_prefix(&INITIAL_WINDOW_SIZE));
    assert_eq!(window, Some(&(64u32 << 10).to_be_bytes()[..]));

    rig.pause();
    let body = "x".repeat(240_000);
    let mut call = rig.begin("POST", "/Store/Put", &GRPC, &body);
    rig.abide.await_waiting(1);
    assert_eq!(rig.abide.metric("abide_buffered_bytes", &[]), 0.0);
    rig.unpause();
    assert!(rig.origin.next().answer(200, "").body == body.as_bytes());
    assert_eq!(call.read().status, 200);
}

#[test]
fn errors_that_are_kept_through_a_wait_stay_within_the_totals() {
    let error = "x".repeat(900 << 10);
    let expected = error.clone();
    let upstream = Upstream::start(move |_, _| Reply::with(503, &["Retry-After: 1"], &error));
    let keys = "deadline: 1h\nretry: {max_attempts: 2}";
    let abide = Abide::proxy_with(&upstream.url(), keys, SMALL_TOTALS);
    let clients: Vec<_> = (0..8).map(|_| abide.begin("GET", "/", "")).collect();
    eventually("each has been sent", || upstream.count("/") >= 8);
    assert!(abide.metric("abide_buffered_bytes", &[]) <= f64::from(2 << 20));
    for mut client in clients {
        let response = client.read().unwrap();
        assert!(response.text() == expected || response.text().contains("limits.total_"));
    }
}

/// Well above the limit of 96 that these tests set.
const CROWD: usize = 130;

fn with_few_descriptors(sandbox: &Sandbox) -> Abide {
    sandbox.serve_after("ulimit -n 96")
}

#[test]
fn idle_clients_give_way_to_new_ones_on_every_listener() {
    let transports = [
        HTTP1,
        HTTP2,
        HTTP1.tls(),
        HTTP1.forward(),
        Transport::plain(Version::Http2, Version::Http1)
            .tls()
            .forward(),
    ];
    for transport in transports {
        let rig = Rig::launch(transport, "deadline: 1h", "", with_few_descriptors);
        let mut idle = Vec::new();
        for _ in 0..CROWD {
            let mut client = rig.get("/");
            rig.origin.next().answer(200, "ok");
            assert_eq!(client.read().text(), "ok");
            idle.push(client);
        }
        assert_eq!(rig.abide.ask_admin("GET", "/healthz").status, 200);
    }
}

#[test]
fn idle_clients_of_the_admin_listener_give_way_but_a_request_in_progress_does_not() {
    let rig = Rig::launch(HTTP1, "deadline: 1h", "", with_few_descriptors);
    let mut oldest = rig.begin("POST", "/", &[], "spec");
    let unanswered = rig.origin.next();
    let mut idle = Vec::new();
    for _ in 0..CROWD {
        let mut scraper = Conn::open(rig.abide.admin);
        assert_eq!(
            scraper.call(request("GET", "/healthz", &[], "")).status,
            200
        );
        idle.push(scraper);
    }
    let mut newest = rig.get("/");
    rig.origin.next().answer(200, "new");
    assert_eq!(newest.read().text(), "new");
    unanswered.answer(200, "old");
    assert_eq!(oldest.read().text(), "old");
}

#[test]
fn idle_connections_to_other_hosts_give_way_to_a_new_host() {
    let upstream = Upstream::start(|_, _| Reply::new(200, "ok"));
    let sandbox = Sandbox::new();
    // The deadline is shorter than the life of an idle connection, so waiting for one to expire does not pass.
    sandbox.configure(
        "upstreams: {api: {intercept: '*.localhost', deadline: 10s}}\nforward_proxy: {listen: 0}",
    );
    let abide = with_few_descriptors(&sandbox);
    for host in 0..CROWD {
        let url = format!("http://host{host}.localhost:{}/", upstream.address.port());
        assert_eq!(abide.get(&url).text(), "ok", "{url}");
    }
}

#[test]
fn an_error_that_there_is_no_room_to_keep_is_handed_over_at_once() {
    let padding = format!("X-Padding: {}", "x".repeat(30_000));
    let upstream = Upstream::start(move |request, _| match request.target.as_str() {
        "/head" => Reply::with(503, &[&padding], "busy"),
        _ => Reply::new(503, "x".repeat(30_000)),
    });
    let limits = "limits: {total_memory: 16KiB, total_disk: 16KiB}";
    let abide = Abide::proxy_with(&upstream.url(), "deadline: 1h", limits);
    for (target, length) in [("/head", 4), ("/body", 30_000)] {
        let response = abide.get(target);
        assert_eq!((response.status, response.body.len()), (503, length));
        assert_eq!(response.gave_up(), Some("overloaded"));
    }
}
