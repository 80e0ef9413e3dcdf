//! `confirm`: a write is answered only once a follow-up probe has seen its effect.

mod late;

use serde_json::json;

use crate::harness::{Abide, Message, Reply, Upstream, eventually};

/// One route for every POST and DELETE. `confirm` is the inside of its `confirm` map.
fn keys(deadline: &str, confirm: &str) -> String {
    format!(
        "deadline: {deadline}\nroutes:\n  - name: write\n    request: {{method: [POST, DELETE]}}\n    confirm: {{interval: 1ms, {confirm}}}"
    )
}

fn confirming(url: &str, deadline: &str, confirm: &str) -> Abide {
    Abide::proxy_with(
        url,
        &keys(deadline, confirm),
        "log: {format: json, requests: all}",
    )
}

fn is_probe(request: &Message) -> bool {
    request
        .header("user-agent")
        .is_some_and(|agent| agent.starts_with("abide/"))
}

fn probes(upstream: &Upstream) -> Vec<Message> {
    upstream.seen().into_iter().filter(is_probe).collect()
}

fn writes(upstream: &Upstream) -> usize {
    upstream
        .seen()
        .iter()
        .filter(|request| !is_probe(request))
        .count()
}

/// How many writes were confirmed, and how many were not.
fn counted(abide: &Abide) -> [f64; 2] {
    [r#"result="confirmed""#, r#"result="unconfirmed""#]
        .map(|label| abide.metric("abide_confirmations_total", &[label]))
}

#[test]
fn a_delete_is_answered_once_reads_give_404_several_times_in_a_row() {
    let upstream = Upstream::start(|_, earlier| {
        Reply::new([200, 200, 404, 404, 200, 404, 404, 404][earlier], "own")
    });
    let abide = confirming(
        &format!("{}/v1", upstream.url()),
        "1h",
        "passes: 3, probe: {path: '{{path}}', expect: {status: 404}}",
    );
    let headers = ["Authorization: Bearer t", "X-Api-Key: k", "If-Match: \"1\""];
    let response = abide.call("DELETE", "/things/a%2Fb?force=1", &headers, "");
    assert_eq!(
        (response.status, &*response.text(), response.gave_up()),
        (200, "own", None)
    );
    assert_eq!((writes(&upstream), probes(&upstream).len()), (1, 7));
    for probe in probes(&upstream) {
        assert_eq!(
            (&*probe.method, &*probe.target),
            ("GET", "/v1/things/a%2Fb")
        );
        let carried = ["authorization", "x-api-key", "if-match"].map(|name| probe.header(name));
        assert_eq!(carried, [Some("Bearer t"), Some("k"), None]);
    }
    assert_eq!(counted(&abide), [1.0, 0.0]);
    abide.await_log(r#""confirmed":"yes""#);
}

#[test]
fn a_create_is_answered_once_its_id_can_be_read_on_every_endpoint() {
    let replica = |misses: usize| {
        Upstream::start(move |request, earlier| match is_probe(request) {
            true => Reply::new(if earlier < misses { 404 } else { 200 }, ""),
            false => Reply::new(201, r#"{"id": 9007199254740993}"#),
        })
    };
    let (prompt, lagging) = (replica(0), replica(5));
    let urls = format!("[{}, {}]", prompt.url(), lagging.url());
    let abide = confirming(&urls, "1h", "probe: {path: '/things/{{json:$.id}}'}");
    let response = abide.post("/things", "spec");
    assert_eq!((response.status, response.gave_up()), (201, None));
    assert_eq!(response.json()["id"], 9007199254740993_u64);
    assert_eq!(
        (lagging.count("/"), writes(&prompt) + writes(&lagging)),
        (7, 1)
    );
    assert_eq!(
        prompt.count("/things/9007199254740993"),
        probes(&lagging).len()
    );
}

#[test]
fn a_job_is_followed_until_it_completes_or_fails() {
    const JOB: &str = "when: {status: 202}, probe: {path: '{{location}}', \
        expect: {json: {'$.state': COMPLETE}}, blocked_on: {json: {'$.state': FAILED}}}";
    for (end, gave_up, asked) in [("COMPLETE", None, 4), ("FAILED", Some("unconfirmed"), 3)] {
        let upstream = Upstream::start(move |request, earlier| match earlier {
            0 => Reply::with(
                202,
                &[&format!(
                    "Location: http://{}/v3/jobs/1",
                    request.header("host").unwrap()
                )],
                "",
            ),
            1 | 2 => Reply::new(200, r#"{"state": "PROCESSING"}"#),
            _ => Reply::new(200, json!({"state": end}).to_string()),
        });
        let abide = confirming(&upstream.url(), "1h", JOB);
        let response = abide.call("DELETE", "/v3/apps/1", &[], "");
        assert_eq!((response.status, response.gave_up()), (202, gave_up));
        assert_eq!(
            response.header("location"),
            Some("http://localhost/v3/jobs/1")
        );
        assert_eq!(
            (writes(&upstream), upstream.count("/v3/jobs/1")),
            (1, asked)
        );
    }
}

#[test]
fn an_unconfirmed_write_is_never_repeated_and_never_called_confirmed() {
    for (choice, status, text) in [
        ("pass", 201, r#"{"id": "a"}"#),
        ("fail", 504, "was answered 201"),
    ] {
        let upstream = Upstream::start(|request, _| {
            Reply::new(if is_probe(request) { 503 } else { 201 }, r#"{"id": "a"}"#)
        });
        let abide = confirming(
            &upstream.url(),
            "200ms",
            &format!("unconfirmed: {choice}, probe: {{path: /a}}"),
        );
        let response = abide.call("POST", "/things", &["Idempotency-Key: 1"], "spec");
        assert_eq!(
            (response.status, response.gave_up(), writes(&upstream)),
            (status, Some("unconfirmed"), 1)
        );
        assert!(
            response.text().contains(text) && response.header("retry-after").is_none(),
            "{response:?}"
        );
        assert_eq!(counted(&abide), [0.0, 1.0]);
        assert_eq!(
            abide.metric("abide_requests_total", &[r#"outcome="gave_up""#]),
            1.0
        );
        assert!(
            !abide
                .await_log("could not confirm")
                .contains(r#""confirmed""#)
        );
    }
}

#[test]
fn only_the_responses_that_when_names_are_confirmed() {
    let upstream = Upstream::start(|request, _| {
        Reply::new(request.target[1..].parse().unwrap(), &request.body)
    });
    let abide = confirming(
        &upstream.url(),
        "1h",
        "when: {body: queued}, probe: {path: /404}",
    );
    for (status, body) in [(409, "queued"), (200, "done")] {
        let response = abide.post(&format!("/{status}"), body);
        assert_eq!(
            (response.status, &*response.text(), response.gave_up()),
            (status, body, None)
        );
    }
    assert_eq!((probes(&upstream).len(), counted(&abide)), (0, [0.0, 0.0]));
}

#[test]
fn probing_stops_when_the_client_leaves() {
    let upstream =
        Upstream::start(|request, _| Reply::new(if is_probe(request) { 404 } else { 200 }, ""));
    let abide = confirming(&upstream.url(), "1h", "probe: {path: /a}");
    let client = abide.begin("POST", "/things", "spec");
    abide.await_waiting(1);
    drop(client);
    abide.await_waiting(0);
    abide.await_log("cancelled");
    assert_eq!((writes(&upstream), counted(&abide)[0]), (1, 0.0));
}

#[test]
fn a_saved_write_that_is_accepted_but_unconfirmed_is_not_kept_for_resending() {
    let upstream =
        Upstream::start(|request, _| Reply::new(if is_probe(request) { 404 } else { 200 }, ""));
    let abide = Abide::proxy(
        &upstream.url(),
        &(keys("1h", "probe: {path: /a}") + "\n    outlive_client: true"),
    );
    let _client = abide.begin("POST", "/things", "spec");
    eventually("it is probed", || upstream.count("/a") > 0);
    assert!(crate::saved::listed(&abide.sandbox, "id").is_empty());
    assert_eq!(writes(&upstream), 1);
}

#[test]
fn a_template_that_cannot_be_filled_is_reported_at_once() {
    let upstream = Upstream::start(|request, _| Reply::new(201, &request.body));
    for (path, bodies) in [
        (
            "/things/{{json:$.id}}",
            &[
                "",
                "<html>",
                "{}",
                r#"{"id": null}"#,
                r#"{"id": {}}"#,
                r#"{"id": ""}"#,
                r#"{"id": 123456789012345678901}"#,
            ][..],
        ),
        ("{{location}}", &["{}"]),
    ] {
        let abide = confirming(&upstream.url(), "1h", &format!("probe: {{path: '{path}'}}"));
        for body in bodies {
            let response = abide.post("/things", body);
            assert_eq!(
                (response.status, &*response.text(), response.gave_up()),
                (201, *body, Some("unconfirmed"))
            );
        }
        abide.await_log(&format!(
            "cannot fill {}",
            path.trim_start_matches("/things/")
        ));
    }
    assert!(probes(&upstream).is_empty());
}

/// Makes a write whose response is to hold `text`, and returns the target that was probed, if any.
fn probed_after(abide: &Abide, upstream: &Upstream, text: &str) -> Option<String> {
    let before = probes(upstream).len();
    let response = abide.post("/things/new", text);
    let target = probes(upstream)
        .get(before)
        .map(|probe| probe.target.clone());
    assert_eq!(
        (response.status, response.gave_up()),
        (201, target.is_none().then_some("unconfirmed")),
        "{text}"
    );
    target
}

#[test]
fn an_id_cannot_leave_its_path_segment() {
    let upstream =
        Upstream::start(|request, _| Reply::new(201, json!({"id": request.text()}).to_string()));
    let abide = confirming(
        &upstream.url(),
        "1h",
        "passes: 1, probe: {path: '/things/{{json:$.id}}/state'}",
    );
    for (id, segment) in [
        ("a/b", Some("a%2Fb")),
        ("a?b#c", Some("a%3Fb%23c")),
        ("//other", Some("%2F%2Fother")),
        ("a b\r\nHost: other", Some("a%20b%0D%0AHost%3A%20other")),
        ("{{path}}${HOME}", Some("%7B%7Bpath%7D%7D%24%7BHOME%7D")),
        ("{6B29-CA47}", Some("%7B6B29-CA47%7D")),
        ("é", Some("%C3%A9")),
        (".", None),
        ("..", None),
        ("../admin", None),
        ("..\\admin", None),
        ("..;/admin", None),
        ("%2e%2E%2fadmin", None),
    ] {
        assert_eq!(
            probed_after(&abide, &upstream, id),
            segment.map(|segment| format!("/things/{segment}/state"))
        );
    }
}

#[test]
fn a_location_cannot_leave_the_upstream_or_its_base_path() {
    let other = Upstream::start(|_, _| Reply::new(200, ""));
    let upstream = Upstream::start(|request, _| {
        Reply::with(201, &[&format!("Location: {}", request.text())], "")
    });
    let abide = confirming(
        &format!("{}/v1", upstream.url()),
        "1h",
        "passes: 1, probe: {path: '{{location}}'}",
    );
    for (location, target) in [
        (
            "http://OWN/v1/jobs/1?view=full#top",
            Some("/v1/jobs/1?view=full"),
        ),
        ("//OWN/v1/jobs/1", Some("/v1/jobs/1")),
        ("/v1/jobs/1", Some("/v1/jobs/1")),
        ("7", Some("/v1/things/7")),
        ("./7", Some("/v1/things/7")),
        ("?job=1", Some("/v1/things/new?job=1")),
        ("/v1/jobs/café 2%2B", Some("/v1/jobs/caf%C3%A9%202%2B")),
        ("http://OTHER/v1/jobs/1", None),
        ("//OTHER/v1/jobs/1", None),
        ("http://OWN@OTHER/v1/jobs/1", None),
        ("https://OWN/v1/jobs/1", None),
        ("http://OWN/v1//OTHER/jobs", None),
        ("/admin", None),
        ("/v1-admin/jobs", None),
        ("/v1/../admin", None),
        ("/v1/%2e%2e/admin", None),
        ("/v1/jobs/..%2f..%2fadmin", None),
        ("/v1/..\\admin", None),
        ("../../admin", None),
    ] {
        let location = location
            .replace("OWN", &upstream.address.to_string())
            .replace("OTHER", &other.address.to_string());
        assert_eq!(
            probed_after(&abide, &upstream, &location).as_deref(),
            target,
            "{location}"
        );
    }
    assert!(other.seen().is_empty());
}

#[test]
fn a_probe_follows_no_redirect() {
    let other = Upstream::start(|_, _| Reply::new(200, ""));
    let location = format!("Location: {}/a", other.url());
    let upstream = Upstream::start(move |_, earlier| {
        Reply::with(
            if matches!(earlier, 1 | 2) { 307 } else { 200 },
            &[&location],
            "",
        )
    });
    let abide = confirming(&upstream.url(), "1h", "passes: 1, probe: {path: /a}");
    assert_eq!(abide.post("/things", "spec").gave_up(), None);
    assert_eq!((upstream.count("/a"), other.count("/")), (3, 0));
}

#[test]
fn a_value_is_escaped_for_a_query_a_json_body_and_a_regex() {
    const ID: &str = r#".*&admin=1", "admin": "1"#;
    let upstream = Upstream::start(|_, earlier| {
        // The first probe's answer would pass if the id were read as a regex.
        Reply::new(
            200,
            json!({"id": if earlier == 1 { ID.replace(".*", "other") } else { ID.into() }})
                .to_string(),
        )
    });
    let probe = r#"passes: 1, probe: {method: POST, path: '/find?id={{json:$.id}}', body: '{"id": "{{json:$.id}}"}',
        expect: {json: {'$.id': '{{json:$.id}}'}}}"#;
    let abide = confirming(&upstream.url(), "1h", probe);
    assert_eq!(abide.post("/things", "spec").gave_up(), None);
    let [_, probe] = &probes(&upstream)[..] else {
        panic!("{:?}", upstream.seen())
    };
    assert_eq!(
        probe.target,
        "/find?id=.%2A%26admin%3D1%22%2C%20%22admin%22%3A%20%221"
    );
    assert_eq!(probe.json(), json!({"id": ID}));
}

#[test]
fn named_groups_come_from_any_part_of_the_request() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let keys = r#"routes:
  - request: {path: '^/(?<a>[^/]+)/new', query: 'zone=(?<b>\w+)', headers: {X-Team: '(?<c>.+)'}, body: 'name=(?<d>.+)'}
    confirm: {passes: 1, probe: {path: '/{{a}}/{{b}}/{{c}}/{{d}}'}}"#;
    let abide = Abide::proxy(&upstream.url(), keys);
    assert_eq!(
        abide
            .call("POST", "/x%20y/new?zone=eu", &["X-Team: a/b"], b"name=\xff")
            .gave_up(),
        None
    );
    assert_eq!(probes(&upstream)[0].target, "/x%20y/eu/a%2Fb/%FF");
}

#[test]
fn a_server_that_a_reload_brought_in_cannot_confirm_a_write_to_the_old_one() {
    let (old, new) = (
        Upstream::start(|_, _| Reply::new(200, "")),
        Upstream::start(|_, _| Reply::new(404, "")),
    );
    let confirm = "probe: {path: '{{path}}', expect: {status: 404}}";
    let abide = confirming(&old.url(), "1h", confirm);
    let _client = abide.begin("DELETE", "/things/1", "");
    eventually("it is probed", || !probes(&old).is_empty());
    abide
        .sandbox
        .configure_api(&new.url(), &keys("1h", confirm), "");
    abide.await_log("reloaded");
    let before = probes(&old).len();
    eventually("the old server is still asked", || {
        probes(&old).len() > before + 3
    });
    assert_eq!((new.count("/"), counted(&abide)), (0, [0.0, 0.0]));
}

#[test]
fn a_write_that_skips_the_gate_is_confirmed_while_it_is_closed() {
    let upstream = Upstream::start(|request, _| {
        Reply::new(
            if request.target == "/health" {
                503
            } else {
                200
            },
            "",
        )
    });
    let keys = format!(
        "{}\n    gate: false\nreadiness: {{probes: {{path: /health}}}}",
        keys("1h", "probe: {path: /a}")
    );
    let response = Abide::proxy(&upstream.url(), &keys).post("/unseal", "");
    assert_eq!((response.status, response.gave_up()), (200, None));
}

#[test]
fn probes_keep_to_max_concurrent() {
    let (upstream, answer) = crate::gate::in_lock_step();
    let keys = format!(
        "{}\nmax_concurrent: 1\nreadiness: {{timeout: 1h}}",
        keys("1h", "passes: 1, probe: {path: /a}")
    );
    let abide = Abide::proxy(&upstream.url(), &keys);
    let mut write = abide.begin("POST", "/things", "");
    answer.send(201).unwrap();
    eventually("it is probed", || upstream.count("/a") == 1);
    let mut read = abide.begin("GET", "/other", "");
    abide.await_waiting(2);
    assert_eq!(upstream.count("/other"), 0);
    (0..2).for_each(|_| answer.send(200).unwrap());
    assert_eq!(
        (write.read().unwrap().gave_up(), read.read().unwrap().status),
        (None, 200)
    );
}

#[test]
fn a_probe_that_is_told_to_wait_past_the_deadline_gives_up_at_once() {
    let upstream = Upstream::start(|request, _| {
        Reply::with(
            if is_probe(request) { 429 } else { 201 },
            &["Retry-After: 3600"],
            "",
        )
    });
    let abide = confirming(&upstream.url(), "30m", "probe: {path: /a}");
    assert_eq!(
        (abide.post("/things", "").gave_up(), probes(&upstream).len()),
        (Some("unconfirmed"), 1)
    );
}

#[test]
fn probes_that_keep_the_upstream_busy_starve_no_request() {
    let upstream = Upstream::start(|request, _| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        Reply::new(if is_probe(request) { 404 } else { 200 }, "")
    });
    let abide = Abide::proxy(
        &upstream.url(),
        &format!("{}\nmax_concurrent: 1", keys("1h", "probe: {path: /a}")),
    );
    let _writes: Vec<_> = (0..4).map(|_| abide.begin("POST", "/things", "")).collect();
    eventually("all are being confirmed", || {
        writes(&upstream) == 4 && probes(&upstream).len() > 4
    });
    assert_eq!(abide.get("/other").status, 200);
}
