//! The commands that work on what was left behind.

use std::fs;

use super::{KEYS, accepting, bodies, configured, crash, file, listed, paused, strand};
use crate::harness::tls::{Ca, TlsFront};
use crate::harness::{Abide, Ran, Reply, Sandbox, Upstream, request};

#[track_caller]
fn assert_fails(ran: &Ran, text: &str) {
    assert!(
        ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.contains(text),
        "{ran:?}"
    );
}

#[test]
fn resend_keeps_a_write_until_the_upstream_accepts_it() {
    let upstream = Upstream::stopped(|request, _| {
        Reply::new(
            if request.header("authorization").is_some() {
                200
            } else {
                401
            },
            "",
        )
    });
    let sandbox = configured(&upstream, "");
    let id = &strand(&sandbox, &[("/state/a?ID=s3cret", "state")])[0];
    let table = sandbox.run(&["undelivered", "list"]).stdout;
    assert!(
        table.contains(id) && table.contains("/state/a") && !table.contains("s3cret"),
        "{table}"
    );

    assert_fails(&sandbox.run(&["undelivered", "resend", id]), "still saved");
    upstream.up();
    assert_fails(&sandbox.run(&["undelivered", "resend", id]), "--header");
    assert_eq!(
        sandbox
            .run(&["undelivered", "resend", id, "--header", "no colon"])
            .code,
        Some(2)
    );
    assert_eq!(
        sandbox
            .run(&[
                "undelivered",
                "resend",
                id,
                "--header",
                "Authorization: Bearer t"
            ])
            .code,
        Some(0)
    );
    assert_eq!(bodies(&upstream), ["state", "state"]);
    assert_eq!(upstream.count("/state/a?ID=s3cret"), 2);
    assert_eq!(
        sandbox.run(&["undelivered", "list"]).stdout,
        "no saved writes\n"
    );
}

#[test]
fn a_replaced_write_is_resent_only_by_force() {
    for later in ["saved", "resent", "proxied"] {
        let upstream = accepting();
        let sandbox = configured(&upstream, "");
        let old = &strand(
            &sandbox,
            &[("/state/a?ID=1", "old"), ("/state/b", "unrelated")],
        )[0];
        if later == "proxied" {
            assert_eq!(sandbox.serve().post("/state/a?ID=2", "new").status, 200);
        } else {
            let new = &strand(&sandbox, &[("/state/a?ID=2", "new")])[2];
            assert!(
                later == "saved" || sandbox.run(&["undelivered", "resend", new]).code == Some(0)
            );
        }
        assert_eq!(
            listed(&sandbox, "state")[..2],
            ["replaced", "undelivered"],
            "{later}"
        );
        assert_fails(&sandbox.run(&["undelivered", "resend", old]), "--force");
        assert_eq!(upstream.count("/state/a?ID=1"), 0, "{later}");
        assert_eq!(
            sandbox.run(&["undelivered", "resend", old, "--force"]).code,
            Some(0)
        );
        assert_eq!(upstream.count("/state/a?ID=1"), 1, "{later}");
    }
}

#[test]
fn a_later_write_that_was_refused_replaces_nothing() {
    let upstream = Upstream::start(|_, _| Reply::new(403, ""));
    let sandbox = configured(&upstream, "");
    strand(&sandbox, &[("/state/a", "old")]);
    assert_eq!(sandbox.serve().post("/state/a", "new").status, 403);
    assert_eq!(listed(&sandbox, "state"), ["undelivered"]);
}

#[test]
fn a_request_outside_the_route_replaces_a_write_only_if_it_changes_the_resource() {
    let upstream = Upstream::start(|request, _| Reply::new(request.text().parse().unwrap(), ""));
    for (method, target, status, state) in [
        ("DELETE", "/state/a", "204", "replaced"),
        ("PUT", "/state/a?ID=2", "200", "replaced"),
        ("POST", "/state/a", "303", "replaced"),
        ("PUT", "/state/a", "403", "undelivered"),
        ("DELETE", "/state/a/lock", "200", "undelivered"),
        ("UNLOCK", "/state/a", "200", "undelivered"),
    ] {
        let sandbox = configured(&upstream, "");
        strand(&sandbox, &[("/state/a", "old")]);
        sandbox.serve().call(method, target, &[], status);
        assert_eq!(
            listed(&sandbox, "state"),
            [state],
            "{method} {target} {status}"
        );
    }
}

#[test]
fn resend_keeps_a_write_that_was_refused_inside_a_200() {
    let upstream = Upstream::start(|_, earlier| match earlier {
        0 => Reply::new(200, "denied"),
        1 => Reply::with(
            200,
            &["Content-Type: application/grpc", "grpc-status: 14"],
            "",
        ),
        _ => Reply::new(200, "fine"),
    });
    let sandbox = configured(&upstream, "");
    let id = &strand(&sandbox, &[("/state/a", "state")])[0];
    sandbox.configure_api(
        &upstream.url(),
        "retry: {rules: {name: denial, response: {status: 200, body: denied}}}",
        "",
    );
    assert_fails(
        &sandbox.run(&["undelivered", "resend", id]),
        "rule `denial`",
    );
    assert_fails(&sandbox.run(&["undelivered", "resend", id]), "grpc-status");
    assert_eq!(sandbox.run(&["undelivered", "resend", id]).code, Some(0));
}

#[test]
fn resend_trusts_the_ca_that_run_would() {
    let (ca, backend) = (Ca::new(), accepting());
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), backend.address);
    let sandbox = Sandbox::new().env("REQUESTS_CA_BUNDLE", "bundle.pem");
    sandbox.write("bundle.pem", &ca.pem);
    sandbox.configure_api(&front.url(), KEYS, "");
    let id = &strand(&sandbox, &[("/state/a", "state")])[0];
    assert_eq!(sandbox.run(&["undelivered", "resend", id]).code, Some(0));
    assert_eq!(bodies(&backend), ["state"]);
}

#[test]
fn a_write_goes_to_another_server_only_by_force() {
    let (first, second) = (accepting(), accepting());
    let sandbox = configured(&first, "");
    let id = &strand(&sandbox, &[("/state/a", "state")])[0];
    sandbox.configure_api(&second.url(), KEYS, "");
    assert_fails(
        &sandbox.run(&["undelivered", "resend", id]),
        "points elsewhere",
    );
    assert_eq!(
        sandbox.run(&["undelivered", "resend", id, "--force"]).code,
        Some(0)
    );
    assert_eq!((first.count("/"), second.count("/")), (0, 1));
}

#[test]
fn a_torn_file_is_reported_and_never_sent() {
    let upstream = accepting();
    let sandbox = configured(&upstream, "");
    let id = &strand(&sandbox, &[("/state/a", "the whole state")])[0];
    let whole = fs::read_to_string(file(&sandbox, id)).unwrap();
    let cut = |before: &str| whole[..whole.find(before).unwrap()].to_owned();
    for (content, problem) in [
        (String::new(), "torn"),
        (cut("\"method\""), "torn"),
        (cut("whole state"), "cut short"),
        (cut("crc32"), "checksum"),
        (whole.replace("whole state", "wrong state"), "checksum"),
        (whole.replace("/state/a", "/state/b"), "checksum"),
        (
            whole.replace(
                "\"body_length\":15",
                &format!("\"body_length\":{}", u64::MAX),
            ),
            "cut short",
        ),
        (format!("{whole}more"), "checksum"),
        (
            whole.replace("abide-write 1", "abide-write 2"),
            "newer format",
        ),
    ] {
        fs::write(file(&sandbox, id), &content).unwrap();
        assert_eq!(listed(&sandbox, "state"), ["damaged"], "{content}");
        assert_fails(&sandbox.run(&["undelivered", "show", id]), problem);
        assert_fails(
            &sandbox.run(&["undelivered", "resend", id, "--force"]),
            problem,
        );
    }
    assert_eq!(sandbox.serve().post("/state/a", "later").status, 200);
    assert_eq!(bodies(&upstream), ["later"]);
    assert_eq!(sandbox.run(&["undelivered", "discard", id]).code, Some(0));
    assert_eq!(
        fs::read_dir(sandbox.path("data/undelivered"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn an_id_names_nothing_outside_the_folder() {
    let sandbox = configured(&accepting(), "");
    fs::create_dir_all(sandbox.path("data/undelivered")).unwrap();
    let outside = sandbox.write("data/other.write", "");
    for action in ["show", "resend", "discard"] {
        for id in ["missing", "../other"] {
            assert_fails(&sandbox.run(&["undelivered", action, id]), "no saved write");
        }
    }
    assert!(outside.exists());
}

#[test]
fn listing_needs_no_configuration_and_makes_no_folder() {
    let sandbox = Sandbox::new();
    assert!(listed(&sandbox, "id").is_empty());
    assert!(!sandbox.path(".local").exists());
}

#[test]
fn the_older_write_is_the_replaced_one_though_the_clock_has_gone_back() {
    let upstream = accepting();
    let sandbox = configured(&upstream, "");
    let id = &strand(&sandbox, &[("/state/a", "old")])[0];
    let old = format!("07{}", &id[2..]);
    fs::rename(file(&sandbox, id), file(&sandbox, &old)).unwrap();
    let new = &strand(&sandbox, &[("/state/a", "new")])[0];
    assert_eq!(listed(&sandbox, "state"), ["undelivered", "replaced"]);
    assert_fails(&sandbox.run(&["undelivered", "resend", &old]), "--force");
    assert_eq!(sandbox.run(&["undelivered", "resend", new]).code, Some(0));
    assert_eq!(bodies(&upstream), ["new"]);
}

#[test]
fn a_header_that_only_looked_like_a_key_must_be_given_again() {
    let upstream = accepting();
    let sandbox = configured(&upstream, "");
    let abide = paused(&sandbox);
    let kept = [
        "If-Match: 9aa3d95b3bc440fa88ea",
        "Idempotency-Key: 9aa3d95b3bc440fa88ea",
    ];
    let headers = [kept[0], kept[1], "X-Revision: 12eaa44561619aa3d95b"];
    abide
        .connect()
        .send(request("POST", "/state/a", &headers, "state"));
    abide.await_waiting(1);
    crash(abide);
    let id = &listed(&sandbox, "id")[0];
    assert_fails(&sandbox.run(&["undelivered", "resend", id]), "x-revision");
    assert_eq!(
        sandbox
            .run(&["undelivered", "resend", id, "-H", headers[2]])
            .code,
        Some(0)
    );
    let [sent] = &upstream.seen()[..] else {
        panic!("{:?}", upstream.seen())
    };
    assert!(
        headers.iter().all(|header| sent.head.contains(header)),
        "{sent:?}"
    );
}

#[test]
fn the_pages_command_delivers_a_write_whose_upstream_came_from_a_flag() {
    let (in_file, in_flag) = (accepting(), accepting());
    let sandbox = configured(&in_file, "");
    let url = format!("{}/base", in_flag.url());
    let serve = || {
        Abide::spawn(
            &sandbox,
            sandbox.command(&["serve", "-c", "abide.yaml", "--upstream", &url]),
        )
    };
    let abide = serve();
    abide.ask_admin("POST", "/upstreams/api/pause");
    abide.begin("POST", "/state/a", "state");
    abide.await_waiting(1);
    crash(abide);
    let page = serve().ask_admin("GET", "/activity").json();
    let line = page["saved_writes"]["listed"][0]["commands"][0]["line"]
        .as_str()
        .unwrap();
    let words = shlex::split(line).unwrap();
    let words: Vec<&str> = words.iter().skip(1).map(String::as_str).collect();
    assert_eq!(sandbox.run(&words).code, Some(0), "{line}");
    assert_eq!((in_file.count("/"), in_flag.count("/base/state/a")), (0, 1));
}

#[test]
fn a_write_to_an_intercepted_host_is_judged_by_that_hosts_presets() {
    let upstream = Upstream::start(|_, earlier| Reply::new(200, ["busy", "done"][earlier]));
    let sandbox = Sandbox::new();
    sandbox.write(
        "team.yaml",
        "hosts: [localhost]\nrules: {name: busy, response: {status: 200, body: busy}}",
    );
    sandbox.configure(
        "upstreams: {api: {intercept: localhost, presets: [auto, ./team.yaml], deadline: 1h,
  routes: {request: {method: POST}, outlive_client: true}}}
forward_proxy: {listen: 0}",
    );
    let url = format!("http://localhost:{}/state/a", upstream.address.port());
    let id = &strand(&sandbox, &[(&url, "state")])[0];
    assert_fails(&sandbox.run(&["undelivered", "resend", id]), "busy`");
    assert_eq!(sandbox.run(&["undelivered", "resend", id]).code, Some(0));
}
