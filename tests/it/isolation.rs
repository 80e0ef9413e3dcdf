//! One request's trouble stays its own: nothing is left behind, serialised or spun on its account.

use std::sync::{Arc, Barrier, Mutex, mpsc};

use rustix::process::Signal;

use crate::harness::{Abide, Reply, Upstream, eventually};

#[test]
fn an_upload_that_the_upstream_stops_reading_frees_its_spool() {
    for (early_answer, keys, status) in [
        ("", "timeouts: {response: 100ms}", 504),
        ("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n", "", 413),
    ] {
        let (_finish, finished) = mpsc::channel::<()>();
        let finished = Mutex::new(finished);
        let upstream = Upstream::raw(move |mut conn| {
            conn.read_head().unwrap();
            conn.send(early_answer);
            _ = finished.lock().unwrap().recv();
        });
        let abide = Abide::proxy(&upstream.url(), keys);
        assert_eq!(abide.post("/", vec![0; 24 << 20]).status, status);
        eventually("the spool is freed", || {
            abide.metric("abide_buffered_bytes", &[]) == 0.0
        });
    }
}

#[test]
fn requests_that_are_not_saved_do_not_wait_for_each_other() {
    // The upstream answers the three reads only once it has them all.
    for behind_a_write in [false, true] {
        let together = Arc::new(Barrier::new(3));
        let upstream = Upstream::stopped(move |request, _| {
            if request.body == b"query" {
                together.wait();
            }
            Reply::new(200, "")
        });
        let abide = Abide::proxy(
            &upstream.url(),
            "deadline: 1h\nroutes: {request: {body: mutation}, outlive_client: true}",
        );
        let mut clients = Vec::new();
        for body in ["mutation", "query", "query", "query"]
            .into_iter()
            .skip(usize::from(!behind_a_write))
        {
            clients.push(abide.begin("POST", "/graphql", body));
            abide.await_waiting(clients.len() as u64);
        }
        upstream.up();
        assert!(
            clients
                .iter_mut()
                .all(|client| client.read().unwrap().status == 200)
        );
        assert_eq!(upstream.seen()[0].body == b"mutation", behind_a_write);
    }
}

#[test]
fn a_probe_that_passes_while_connections_fail_does_not_make_retries_spin() {
    let upstream = Upstream::raw(drop);
    let keys = "deadline: 500ms\nreadiness: {passes: 1, interval: 1h, probes: {tcp: true}}";
    let abide = Abide::proxy(&format!("https://{}", upstream.address), keys);
    abide.await_state("ready");
    assert_eq!(abide.get("/").gave_up(), Some("not_ready"));
    assert!(abide.metric("abide_retries_total", &[]) <= 1.0);
}

#[test]
fn without_probes_an_endpoint_that_cannot_do_tls_leaves_the_rotation() {
    let plain = Upstream::raw(|mut conn| {
        conn.send("HTTP/1.1 400 Not TLS\r\n\r\n");
        _ = conn.read();
    });
    let good = Upstream::start(|_, _| Reply::new(200, ""));
    let abide = Abide::proxy(&format!("[https://{}, {}]", plain.address, good.url()), "");
    assert!((0..8).all(|_| abide.get("/").status == 200));
    eventually("it is blocked", || {
        abide.status()["endpoints"][0]["state"] == "blocked"
    });
}

#[test]
fn an_idle_timeout_does_not_cost_the_connection() {
    let upstream = Upstream::raw(|mut conn| {
        for served in 0..10 {
            if conn.read().is_ok() {
                conn.send(format!(
                    "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{served}"
                ));
            }
        }
    });
    let abide = Abide::proxy(&upstream.url(), "timeouts: {idle: 1h}");
    assert_eq!(
        (0..3).map(|_| abide.get("/").text()).collect::<String>(),
        "012"
    );
}

#[test]
fn a_shutdown_during_the_handshake_says_that_nothing_was_sent() {
    let (arrived, connections) = mpsc::channel();
    let upstream = Upstream::raw(move |mut conn| {
        // Until its hello, abide may be busy loading the system's roots.
        std::io::BufRead::fill_buf(&mut conn.0).unwrap();
        arrived.send(()).unwrap();
        _ = std::io::copy(conn.stream(), &mut std::io::sink());
    });
    let abide = Abide::proxy_with(
        &format!("https://{}", upstream.address),
        "timeouts: {connect: 1h}",
        "shutdown: {grace: 0s}",
    );
    let mut client = abide.begin("POST", "/", "x");
    connections.recv().unwrap();
    abide.signal(Signal::TERM);
    let response = client.read().unwrap();
    assert_eq!(
        (response.status, response.gave_up(), response.attempts()),
        (503, Some("shutdown"), Some(0))
    );
}

#[test]
fn a_target_cannot_outgrow_its_base_path() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let abide = Abide::proxy(&format!("{}/{}", upstream.url(), "b".repeat(100)), "");
    assert_eq!(
        abide.get(&format!("/admin?{}", "q".repeat(65_460))).status,
        414
    );
    assert!(upstream.seen().is_empty());
}

#[test]
fn a_value_from_the_query_stays_in_its_segment_of_a_confirming_probe() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let route = "routes: {request: {query: 'id=(?<id>[^&]+)'}, confirm: {passes: 1, probe: {path: '/things/{{id}}/state'}}}";
    let abide = Abide::proxy(&upstream.url(), route);
    assert_eq!(abide.post("/delete?id=a/b?c+d", "").gave_up(), None);
    assert_eq!(upstream.seen()[1].target, "/things/a%2Fb%3Fc%20d/state");
}
