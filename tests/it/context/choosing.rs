//! Which requests a preset applies to, and what `auto` takes for idempotent.

use super::{QUICK, flaky, is_rescued};
use crate::explain::explain;
use crate::harness::{Abide, Sandbox};

#[test]
fn under_auto_a_put_or_delete_is_resent_only_where_a_route_says_so() {
    let server = flaky(&[], "");
    let routes = "routes: {request: {path: ^/objects/}, idempotent_methods: true}";
    let auto = Abide::proxy(
        &server.url(),
        &format!("presets: auto\nretry: {{{QUICK}}}\n{routes}"),
    );
    let plain = Abide::proxy(&server.url(), &format!("retry: {{{QUICK}}}"));
    for method in ["PUT", "DELETE"] {
        assert!(!is_rescued(&auto, &format!("{method} /a?fail=503"), &[]));
        assert!(is_rescued(
            &auto,
            &format!("{method} /objects/a?fail=503"),
            &[]
        ));
        assert!(!is_rescued(
            &auto,
            &format!("{method} /objects/b?fail=503"),
            &["If-Match: x"]
        ));
        assert!(is_rescued(&plain, &format!("{method} /b?fail=503"), &[]));
    }
}

#[test]
fn explain_gives_an_intercepted_host_its_own_presets() {
    let throttled = "HTTP/1.1 400 Bad Request\r\n\r\n{\"__type\": \"ThrottlingException\"}";
    let action = |url| {
        let args = [
            "--intercept",
            "*",
            "--preset",
            "auto",
            "-X",
            "POST",
            "--path",
            url,
        ];
        explain(&Sandbox::new(), &args, throttled)["action"].clone()
    };
    assert_eq!(action("https://sqs.us-east-1.amazonaws.com/"), "retry");
    assert_eq!(action("https://api.test/"), "pass");
}

#[test]
fn a_preset_keeps_to_its_own_hosts_and_paths() {
    let sandbox = Sandbox::new().env("ACME_URL", "https://shared.test/state/prod");
    sandbox.write(
        "acme.yaml",
        "hosts: '*.acme.test'
except_hosts: '*.customers.acme.test'
except: {path: ^/proxy/}
recognize: {request: {headers: {X-Acme: '.+'}}}
env: {name: ACME_URL, only_path: true}
rules: {name: acme-busy, response: {status: 418}}",
    );
    for (url, action) in [
        ("https://api.acme.test/a", "retry"),
        ("https://api.acme.test/proxy/a", "pass"),
        ("https://bob.customers.acme.test/a", "pass"),
        ("https://shared.test/state/prod/lock", "retry"),
        ("https://shared.test/state/production", "pass"),
    ] {
        let args = [
            "--intercept",
            "*",
            "--preset",
            "auto,./acme.yaml",
            "--path",
            url,
        ];
        assert_eq!(
            explain(&sandbox, &args, "HTTP/1.1 418 Busy")["action"],
            action,
            "{url}"
        );
    }
}

#[test]
fn a_plain_host_name_covers_that_domain_and_no_other() {
    for (host, action) in [
        ("api.test", "retry"),
        ("eu.api.test", "retry"),
        ("myapi.test", "pass"),
        ("api.test.evil.test", "pass"),
    ] {
        let rule = "{request: {host: api.test}, response: {status: 418}}";
        let args = [
            "--intercept",
            "*",
            "--rule",
            rule,
            "--path",
            &format!("https://{host}/"),
        ];
        assert_eq!(
            explain(&Sandbox::new(), &args, "HTTP/1.1 418 Busy")["action"],
            action,
            "{host}"
        );
    }
}

#[test]
fn a_client_that_states_its_timeout_is_answered_before_it() {
    let sandbox = Sandbox::new();
    for header in ["x-stainless-read-timeout: 10.0", "X-Stainless-Timeout: 10"] {
        let report = explain(
            &sandbox,
            &["-H", header],
            "HTTP/1.1 503 Busy\r\nRetry-After: 9",
        );
        assert_eq!(report["gave_up"], "retry_after", "{header}");
    }
    let unlimited = ["-H", "x-stainless-timeout: NOT_GIVEN"];
    assert_eq!(
        explain(&sandbox, &unlimited, "HTTP/1.1 503 Busy\r\nRetry-After: 9")["action"],
        "retry"
    );
}

#[test]
fn a_bad_key_is_an_error_with_its_line() {
    for (keys, error) in [
        ("rate: 20", "expected a rate"),
        ("rate: 0/s", "out of range"),
        ("rate: inf/m", "out of range"),
        ("hedge: 0s", "above zero"),
        ("fallback: {tls: {insecure: true}}", "has no `url`"),
        ("fallback: {url: 'https://api.test'}", "listed twice"),
        (
            "retry: {rules: {after_write: {unseen: 1s}}}",
            "needs `within`",
        ),
        (
            "retry: {rules: {after_write: {within: 1m, unseen: 6s}}}",
            "at most 5s",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.configure_api("https://api.test", keys, "");
        let ran = sandbox.run(&["check"]);
        assert_eq!(ran.code, Some(2), "{keys}");
        assert!(
            ran.stderr.contains(error) && ran.stderr.contains("abide.yaml:5"),
            "{ran:?}"
        );
    }
}

#[test]
fn check_tells_rules_apart_by_every_part() {
    let warnings = |first: &str, second: &str| {
        let sandbox = Sandbox::new();
        sandbox.configure_api(
            "https://api.test",
            &format!("retry: {{rules: [{{{first}}}, {{{second}}}]}}"),
            "",
        );
        sandbox
            .run(&["check"])
            .stderr
            .matches("can never fire")
            .count()
    };
    assert_eq!(
        warnings("response: {first_event: a}", "response: {first_event: b}"),
        0
    );
    assert_eq!(
        warnings("response: {grpc_status: 8}", "response: {grpc_status: 14}"),
        0
    );
    assert_eq!(warnings("after_write: 1m", "response: {status: 404}"), 0);
    assert_eq!(
        warnings(
            "response: {grpc_status: [8, 14]}",
            "response: {grpc_status: 14}"
        ),
        1
    );
}

#[test]
fn confirm_fills_a_template_inside_not() {
    let server =
        crate::harness::Upstream::start(|_, _| crate::harness::Reply::new(200, "still here: web"));
    let route = "{request: {method: DELETE, path: '/(?<name>.+)'}, deadline: 50ms, \
        confirm: {passes: 1, interval: 10ms, probe: {path: /, expect: {not: {message: '{{name}}'}}}}}";
    let abide = Abide::proxy(&server.url(), &format!("routes: {route}"));
    assert_eq!(
        abide.call("DELETE", "/web", &[], "").gave_up(),
        Some("unconfirmed")
    );
}
