//! Each signal reaches the command exactly once, and none ends abide.

use rustix::process::Signal;

use super::{Wrapped, accepting};
use crate::harness::{Sandbox, eventually};

/// Names each signal that it gets. It ends with its folder, even if it has left the group.
const COUNTER: &str = r#"for name in INT TERM USR1 QUIT; do trap "echo got $name" $name; done
export -p; echo all-printed; while [ -d tmp ]; do sleep 0.01; done"#;

fn received(run: &Wrapped) -> Vec<String> {
    run.stdout()
        .lines()
        .filter_map(|line| line.strip_prefix("got ").map(String::from))
        .collect()
}

/// abide takes signals in turn, so once a later SIGQUIT is through, a second copy of this one would be too. The
/// SIGQUIT may also overtake it.
#[track_caller]
fn assert_arrives_once(run: &Wrapped, name: &str, send: impl FnOnce()) {
    let before = received(run).len();
    send();
    run.signal(Signal::QUIT);
    eventually("both arrive", || {
        [name, "QUIT"]
            .iter()
            .all(|name| received(run)[before..].iter().any(|got| got == name))
    });
    let mut got = received(run).split_off(before);
    got.retain(|signal| signal != "QUIT");
    assert_eq!(got, [name]);
}

#[test]
fn a_signal_to_abide_or_to_its_group_reaches_the_command_once_and_the_proxy_outlives_it() {
    let upstream = accepting();
    let run = Wrapped::script(
        &Sandbox::new().env("API", upstream.url()),
        &["--env", "API"],
        COUNTER,
    );
    run.await_stdout("all-printed");
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM")].repeat(2) {
        assert_arrives_once(&run, name, || run.signal_group(signal));
        assert_arrives_once(&run, name, || run.signal(signal));
        assert_eq!(run.call("API", "UNLOCK", "/state").status, 200);
    }
}

#[test]
fn a_user_signal_is_passed_on_too() {
    let upstream = accepting();
    let run = Wrapped::script(
        &Sandbox::new().env("API", upstream.url()),
        &["--env", "API"],
        COUNTER,
    );
    run.await_stdout("all-printed");
    run.signal(Signal::USR1);
    run.await_stdout("got USR1");
    assert_eq!(run.call("API", "GET", "/").status, 200);
}

/// `timeout` does this, as does any shell with job control.
#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_reaches_a_command_that_has_made_a_group_of_its_own() {
    let sandbox = Sandbox::new().env("API", accepting().url());
    let run = Wrapped::spawn(
        &sandbox,
        sandbox.command(&["run", "--env", "API", "--", "setsid", "sh", "-c", COUNTER]),
    );
    run.await_stdout("all-printed");
    assert_arrives_once(&run, "INT", || run.signal_group(Signal::INT));
}

#[test]
fn a_command_that_dies_of_a_signal_gives_128_plus_its_number() {
    let sandbox = Sandbox::new().env("API", accepting().url());
    for (signal, to_group, code) in [
        (Signal::INT, true, 130),
        (Signal::INT, false, 130),
        (Signal::TERM, false, 143),
    ] {
        let mut run = Wrapped::start(&sandbox, &["--env", "API"]);
        if to_group {
            run.signal_group(signal)
        } else {
            run.signal(signal)
        }
        assert_eq!(run.await_exit(), code);
    }
}

/// Runs `abide run` in the place of a shell that has first run `setup`.
#[cfg(target_os = "linux")]
fn after(setup: &str) -> Wrapped {
    let sandbox = Sandbox::new().env("API", accepting().url());
    let mut command = sandbox.program("sh");
    let script = format!("{setup}\nexec \"$@\"");
    command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_abide")]);
    command.args(["run", "--env", "API", "--", "sh", "-c", COUNTER]);
    let run = Wrapped::spawn(&sandbox, command);
    run.await_stdout("all-printed");
    run
}

/// `nohup` ignores SIGHUP, and a script ignores SIGINT for what it starts with `&`.
#[cfg(target_os = "linux")]
#[test]
fn a_signal_that_was_ignored_stays_ignored_by_abide_and_the_command() {
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::USR1, "USR1"),
    ] {
        let run = after(&format!("trap '' {name}"));
        assert_arrives_once(&run, "TERM", || {
            run.signal_group(signal);
            run.signal(signal);
            run.signal(Signal::TERM);
        });
    }
}

/// As PID 1, abide inherits such children all the time.
#[cfg(target_os = "linux")]
#[test]
fn a_child_that_abide_did_not_start_is_reaped() {
    let run = after("while [ -d tmp ]; do sleep 0.01; done & echo orphan $!");
    let pid: i32 = run.await_stdout("orphan")["orphan ".len()..]
        .parse()
        .unwrap();
    let orphan = rustix::process::Pid::from_raw(pid).unwrap();
    rustix::process::kill_process(orphan, Signal::KILL).unwrap();
    let entry = format!("/proc/{pid}");
    eventually("it is reaped", || !std::fs::exists(&entry).unwrap());
    assert_arrives_once(&run, "TERM", || run.signal(Signal::TERM));
}
