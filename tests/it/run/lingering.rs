//! The address and the files outlive the summary, for as long as a process has them, and no longer.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use rustix::process::Signal;

use super::background::shell;
use super::{Wrapped, accepting};
use crate::harness::{Conn, Sandbox, eventually, request};

/// Lives until the file `go` appears, or the sandbox goes.
const DAEMON: &str = "while [ -d tmp ] && [ ! -e go ]; do sleep 0.05; done";
const SHOW: &str = r#"echo "$HTTP_PROXY $ABIDE_CA""#;

struct Given {
    proxy: SocketAddr,
    bundle: PathBuf,
}

impl Given {
    fn parse(shown: &str) -> Self {
        let (url, bundle) = shown.trim().split_once(' ').unwrap();
        Self {
            proxy: url["http://".len()..].parse().unwrap(),
            bundle: bundle.into(),
        }
    }

    #[track_caller]
    fn assert_valid(&self) {
        let upstream = accepting();
        let url = format!("{}/", upstream.url());
        let response = Conn::open(self.proxy).call(request("GET", &url, &[], ""));
        assert_eq!(response.status, 200);
        assert!(fs::read_to_string(&self.bundle).is_ok());
    }

    fn is_gone(&self) -> bool {
        !self.bundle.parent().unwrap().exists()
    }

    /// The proxy has looked for holders several times by then.
    #[track_caller]
    fn assert_lasts_until_go(&self, sandbox: &Sandbox) {
        std::thread::sleep(std::time::Duration::from_millis(400));
        self.assert_valid();
        sandbox.write("go", "");
        eventually("the files are gone", || self.is_gone());
        eventually("the port is free", || {
            TcpStream::connect(self.proxy).is_err()
        });
    }
}

#[test]
fn a_run_that_leaves_no_process_leaves_nothing() {
    let ran = Sandbox::new().run(&["run", "--", "sh", "-c", SHOW]);
    assert!(Given::parse(&ran.stdout).is_gone());
}

/// The test reads the output to its end, which it would never see if the proxy held a copy of descriptor 1, 2 or 7.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs setsid")]
fn a_daemon_keeps_its_proxy_however_it_has_detached() {
    for detach in ["", "setsid -f", "setsid -f env -i PATH=/usr/bin:/bin"] {
        let sandbox = Sandbox::new().env("DAEMON", DAEMON);
        let step = format!(r#"{SHOW} >&7; {detach} sh -c "$DAEMON" <&- >&- 2>&- 7>&- & exit 3"#);
        let ran = shell(&sandbox, &format!("abide run -- sh -c '{step}' 7>&1"));
        assert_eq!((ran.code, &*ran.stderr), (Some(3), ""));
        Given::parse(&ran.stdout).assert_lasts_until_go(&sandbox);
    }
}

#[test]
fn the_shell_that_ran_stop_keeps_its_proxy_and_so_does_what_it_leaves_behind() {
    let (detached, start) = ("<&- >&- 2>&- &", r#"eval "$(abide start)""#);
    for script in [
        format!("({start}; {SHOW}; abide stop; exec >&- 2>&-; {DAEMON}) &"),
        format!("{start}; {SHOW}; ({DAEMON}) {detached} abide stop"),
        format!(r#"{start}; {SHOW}; (sh -c '{DAEMON}' {detached}); eval "$(abide stop --unset)""#),
    ] {
        let sandbox = Sandbox::new();
        let ran = shell(&sandbox, &script);
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
        Given::parse(&ran.stdout).assert_lasts_until_go(&sandbox);
    }
}

#[test]
fn a_shell_that_has_dropped_the_variables_keeps_no_proxy() {
    for way_out in [r#"eval "$(abide stop --unset)""#, r#"exec "$0" stop"#] {
        let script = format!(
            r#"eval "$(abide start)"; {SHOW}; bundle=$ABIDE_CA; {way_out}
            while [ -e "$bundle" ] && [ $((n += 1)) -lt 400 ]; do sleep 0.05; done; [ ! -e "$bundle" ]"#
        );
        let ran = shell(&Sandbox::new(), &script);
        assert_eq!(ran.code, Some(0), "{ran:?}");
        eventually("it is gone", || Given::parse(&ran.stdout).is_gone());
    }
}

#[test]
fn what_a_killed_run_leaves_is_removed_by_the_next_and_a_living_runs_files_are_not() {
    let sandbox = Sandbox::new();
    let script = format!("{SHOW}; read line");
    let [killed, living] = [(); 2].map(|()| Wrapped::script(&sandbox, &[], &script));
    let [left, used] = [&killed, &living].map(|run| Given::parse(&run.await_stdout("http")));
    killed.signal_group(Signal::KILL);
    eventually("a later run has removed it", || {
        sandbox.run(&["run", "--", "true"]);
        left.is_gone()
    });
    used.assert_valid();
}

#[test]
fn a_command_keeps_its_proxy_when_abide_is_killed() {
    let sandbox = Sandbox::new();
    let run = Wrapped::script(&sandbox, &[], &format!("{SHOW}; {DAEMON}"));
    let given = Given::parse(&run.await_stdout("http"));
    run.signal(Signal::KILL);
    given.assert_lasts_until_go(&sandbox);
}

#[test]
fn a_command_may_empty_tmpdir() {
    let script = r#"rm -r "$TMPDIR"; grep -q CERTIFICATE "$ABIDE_CA""#;
    let ran = Sandbox::new().run(&["run", "--", "sh", "-c", script]);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
}
