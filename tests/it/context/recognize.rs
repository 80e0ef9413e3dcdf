//! `recognize`.

use super::{QUICK, flaky, is_rescued};
use crate::explain::explain;
use crate::harness::{Abide, Sandbox, Upstream};

/// A preset that takes a 418 for transient, and any POST for idempotent.
fn configured(url: &str, signs: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "acme.yaml",
        format!(
            "recognize: {signs}
readiness: {{probes: {{path: /health}}}}
rules: {{name: acme-busy, response: {{status: 418}}}}
routes:
  - request: {{method: POST}}
    idempotent: true
    outlive_client: true
    confirm: {{probe: {{path: /confirm}}}}"
        ),
    );
    sandbox.configure_api(
        url,
        &format!("presets: [auto, ./acme.yaml]\nretry: {{{QUICK}}}"),
        "",
    );
    sandbox
}

fn serve(server: &Upstream, signs: &str) -> Abide {
    configured(&server.url(), signs).serve()
}

#[test]
fn a_sign_in_a_request_applies_at_once_and_lasts_but_brings_no_probe() {
    let server = flaky(&[], "");
    let abide = serve(&server, "{request: {headers: {X-Acme: '.+'}}}");
    assert!(!is_rescued(&abide, "POST /a?fail=418", &[]));
    assert!(is_rescued(&abide, "POST /b?fail=418", &["X-Acme: 1"]));
    assert!(is_rescued(&abide, "POST /c?fail=502", &[]));
    assert_eq!(server.count("GET"), 0);
    assert_eq!(server.seen().len(), 5);
}

#[test]
fn a_sign_in_an_errors_body_applies_to_that_very_exchange() {
    let server = flaky(&[], r#"{"kind": "Acme"}"#);
    let abide = serve(&server, "{response: {json: {$.kind: Acme}}}");
    assert!(is_rescued(&abide, "POST /a?fail=418", &[]));
    let other = flaky(&[], r#"{"kind": "Other"}"#);
    let abide = serve(&other, "{response: {json: {$.kind: Acme}}}");
    assert!(!is_rescued(&abide, "POST /a?fail=418", &[]));
}

#[test]
fn a_protocol_on_one_path_changes_nothing_on_the_others() {
    let server = flaky(&[], "");
    let abide = serve(&server, "{request: {path: '/acme$'}}");
    assert!(is_rescued(&abide, "POST /v1/acme?fail=502", &[]));
    assert!(!is_rescued(&abide, "POST /v1/charges?fail=502", &[]));
}

#[test]
fn a_host_that_a_preset_claims_is_not_guessed_at_and_explain_names_the_sign() {
    let signs = "{response: {headers: {Server: acme}}}";
    let response = "HTTP/1.1 418 Busy\r\nServer: acme";
    let report = explain(&configured("https://api.test", signs), &[], response);
    assert_eq!(report["rule"], "acme-busy");
    assert_eq!(report["recognized"][0], "./acme.yaml: recognize[0]");
    let claimed = explain(&configured("https://api.stripe.com", signs), &[], response);
    assert_eq!(claimed["action"], "pass");
}

#[test]
fn a_sign_that_is_costly_or_empty_is_refused_with_its_line() {
    for (signs, error) in [
        (
            "{request: {body: query}}",
            "cannot look at the request's body",
        ),
        ("{request: {method: GET}}", "would be seen on any host"),
    ] {
        let ran = configured("https://api.test", signs).run(&["check"]);
        assert_eq!(ran.code, Some(2));
        assert!(
            ran.stderr.contains(error) && ran.stderr.contains("acme.yaml:1"),
            "{ran:?}"
        );
    }
}
