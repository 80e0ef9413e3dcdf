//! A preset in a file of the user's.

use rustix::process::Signal;

use super::as_saved;
use crate::harness::{Reply, Sandbox, Upstream, eventually};

const PRESET: &str =
    "description: Ours\nrules:\n  - name: warming\n    response: {body: 'wärming'}\n";

fn rule(sandbox: &Sandbox, args: &[&str]) -> String {
    let args = [&["explain", "--json", "-"], args].concat();
    let ran = sandbox.run_with_input(&args, "HTTP/1.1 400\n\nwärming up");
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    report["rule"].as_str().unwrap_or("none").into()
}

#[test]
fn a_flag_is_relative_to_the_shell_and_a_key_to_its_file() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("etc")).unwrap();
    sandbox.write("team.yaml", PRESET);
    sandbox.write(
        "etc/team.yaml",
        PRESET.replace("name: warming", "name: beside"),
    );
    sandbox.write("etc/plain.yaml", "upstreams: {api: {url: 'http://a.test'}}");
    sandbox.write(
        "etc/with.yaml",
        "upstreams: {api: {url: 'http://a.test', presets: [vault, team.yaml]}}",
    );
    assert_eq!(rule(&sandbox, &["--preset", "team.yaml"]), "warming");
    assert_eq!(
        rule(
            &sandbox,
            &["-c", "etc/plain.yaml", "--preset", "./team.yaml"]
        ),
        "warming"
    );
    assert_eq!(rule(&sandbox, &["-c", "etc/with.yaml"]), "beside");
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    for bytes in as_saved(PRESET) {
        sandbox.write("team", bytes);
        assert_eq!(rule(&sandbox, &["--preset", "./team"]), "warming");
    }
}

#[test]
fn a_fault_names_the_file_and_its_line() {
    let sandbox = Sandbox::new();
    for (content, expected) in [
        (
            Some(PRESET.replace("wärming", "(")),
            "team.yaml:4:22: invalid regex",
        ),
        (
            Some(PRESET.replace("response", "respnse")),
            "team.yaml:4:5: unknown key",
        ),
        (Some("upstreams: {}".into()), "team.yaml:1:1: unknown key"),
        (Some(String::new()), "team.yaml is empty"),
        (None, "cannot read team.yaml: No such file"),
    ] {
        match content {
            Some(content) => _ = sandbox.write("team.yaml", content),
            None => std::fs::remove_file(sandbox.path("team.yaml")).unwrap(),
        }
        let ran = sandbox.run(&[
            "check",
            "--upstream",
            "http://a.test",
            "--preset",
            "team.yaml",
        ]);
        assert!(
            ran.code == Some(2) && ran.stderr.contains(expected),
            "{ran:?}"
        );
    }
}

#[test]
fn a_reload_reads_it_again() {
    let upstream = Upstream::start(|_, _| Reply::new(400, "wärming"));
    let sandbox = Sandbox::new();
    sandbox.write("team.yaml", "rules: []");
    sandbox.configure_api(
        &upstream.url(),
        "presets: [team.yaml]\nretry: {max_attempts: 2}",
        "",
    );
    let abide = sandbox.serve();
    assert_eq!(abide.get("/").attempts(), None);
    sandbox.write("team.yaml", PRESET);
    abide.signal(Signal::HUP);
    eventually("the new rule retries", || {
        abide.get("/").attempts() == Some(2)
    });
}
