//! Flags over a file, and the defaults that they leave.

use crate::harness::{Abide, Reply, Sandbox, Upstream};

#[test]
fn a_second_abide_moves_its_admin_listener_and_says_where() {
    let upstream = Upstream::start(|_, _| Reply::new(200, "hello"));
    // An address of its own keeps port 9901 clear of every other test.
    let sandbox = Sandbox::new().env("ABIDE_BIND", "127.0.99.1");
    let args = ["serve", "--upstream", &upstream.url(), "--listen", "0"];
    let [first, second] = [(); 2].map(|()| Abide::spawn(&sandbox, sandbox.command(&args)));
    assert_ne!(first.admin, second.admin);
    assert_eq!(second.get("/").text(), "hello");
    assert_eq!(second.ask_admin("GET", "/healthz").status, 200);

    let taken = first.admin.to_string();
    let pinned = sandbox.run(&[&args[..], &["--admin", &taken]].concat());
    assert!(
        pinned.code == Some(1) && pinned.stderr.contains("already in use"),
        "{pinned:?}"
    );
}

#[test]
fn listen_over_a_file_that_intercepts_moves_the_forward_proxy() {
    let sandbox = Sandbox::new();
    sandbox.configure("upstreams: {cloud: {intercept: '*.example.test'}}");
    let abide = Abide::spawn(
        &sandbox,
        sandbox.command(&["serve", "--listen", "127.0.0.7:0"]),
    );
    assert!(
        abide
            .await_log("forward proxy listening")
            .contains("127.0.0.7:")
    );
}

#[test]
fn check_knows_which_methods_a_preset_makes_idempotent() {
    let warns = |keys: &str, method: &str| {
        let sandbox = Sandbox::new();
        let rule = format!("retry: {{rules: {{request: {{method: {method}}}}}}}");
        sandbox.configure_api("https://api.test", &format!("{keys}\n{rule}"), "");
        sandbox.run(&["check"]).stderr.contains("can never fire")
    };
    assert!(warns("", "PATCH"));
    assert!(!warns("presets: kubernetes", "PATCH"));
    assert!(!warns("presets: elasticsearch", "POST"));
    assert!(warns(
        "routes: {request: {method: POST}, idempotent: true}",
        "PATCH"
    ));
}

#[test]
fn via_can_be_left_out() {
    let upstream = Upstream::start(|_, _| Reply::new(200, ""));
    let abide = Abide::proxy(&upstream.url(), "request_headers: {remove: [Via]}");
    abide.get("/");
    assert_eq!(upstream.seen()[0].header("via"), None);
}

#[test]
fn the_databricks_example_takes_every_form_of_host_that_the_sdks_do() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/databricks.yaml");
    for (host, origin) in [
        ("dbc-1.example", "https://dbc-1.example"),
        (" dbc-1.example/ ", "https://dbc-1.example"),
        (
            "dbc-1.example:8443/login.html?next=http://x",
            "https://dbc-1.example:8443",
        ),
        (
            "https://dbc-1.example/?o=123#job/1",
            "https://dbc-1.example",
        ),
        ("https://dbc-1.example?o=123", "https://dbc-1.example"),
        ("http://[::1]:81/api/2.0", "http://[::1]:81"),
    ] {
        let ran = Sandbox::new()
            .env("DATABRICKS_HOST", host)
            .run(&["check", "-c", example]);
        assert!(
            ran.stdout.starts_with(&format!("databricks: {origin} (")),
            "{host}: {ran:?}"
        );
    }
}
