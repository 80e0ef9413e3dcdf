//! `--report`, wherever it goes and however the run ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Reply, Sandbox, Upstream, binary};

#[test]
fn a_command_that_never_starts_leaves_no_earlier_report_standing() {
    let (down, sandbox) = (Upstream::stopped(|_, _| Reply::close()), Sandbox::new());
    let waiting = [
        "--upstream",
        &down.url(),
        "--wait",
        "--timeout",
        "10ms",
        "--",
        "true",
    ];
    for (rest, code) in [(&["--", "no-such-command"][..], 127), (&waiting, 1)] {
        sandbox.write("report.json", "old");
        let ran = sandbox.run(&[&["run", "--report", "report.json"], rest].concat());
        assert_eq!(ran.code, Some(code));
        let report = fs::read_to_string(sandbox.path("report.json")).unwrap();
        assert!(report.contains(r#""requests": 0"#), "{report}");
    }
}

#[test]
fn it_can_go_to_a_named_pipe() {
    let script = r#"mkfifo pipe; cat pipe & "$0" run --report pipe -- true; wait"#;
    let ran = Sandbox::new().run(&["run", "--", "sh", "-c", script, &binary()]);
    assert!(ran.stdout.contains(r#""requests": 0"#), "{ran:?}");
}

#[test]
fn it_never_overwrites_the_recording() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&["run", "--record", "a", "--report", "./a", "--", "true"]);
    assert!(
        ran.code == Some(2) && ran.stderr.contains("--record"),
        "{ran:?}"
    );
}

#[test]
fn an_empty_tmpdir_counts_as_unset() {
    let ran = Sandbox::new().env("TMPDIR", "").run(&["run", "--", "true"]);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
}

#[test]
fn only_its_owner_can_read_it_even_if_others_could_before() {
    let sandbox = Sandbox::new();
    sandbox.write("old.json", "");
    for name in ["new.json", "old.json"] {
        sandbox.run(&["run", "--report", name, "--", "true"]);
        let mode = sandbox.path(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}
