use super::*;

#[test]
fn an_observer_holds_and_resends_nothing_and_says_what_it_would_have_done() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/busy" => Reply::with(429, &["Retry-After: 100"], "busy"),
        _ => Reply::new(503, "down"),
    });
    let sandbox = Sandbox::new();
    sandbox.configure_api(
        &upstream.url(),
        "deadline: 1h\nreadiness: {probes: {path: /health}}",
        "",
    );
    let abide = Abide::spawn(&sandbox, sandbox.command(&["serve", "--observe"]));
    for (target, text) in [("/busy", "busy"), ("/down", "down")] {
        let response = abide.get(target);
        assert_eq!(
            (
                &*response.text(),
                response.attempts(),
                upstream.count(target)
            ),
            (text, None, 1)
        );
    }
    for (rule, count) in [
        ("held", 2.0),
        ("throttled", 1.0),
        ("paced", 1.0),
        ("unavailable", 1.0),
    ] {
        let label = format!(r#"rule="{rule}""#);
        assert_eq!(
            abide.metric("abide_observed_total", &[&label]),
            count,
            "{rule}"
        );
    }
    upstream.down();
    assert!(abide.get("/").status >= 502);
}
