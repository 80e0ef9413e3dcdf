//! `abide start` and `abide stop`.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use super::{SAVING, accepting};
use crate::harness::{Conn, Ran, Reply, Sandbox, Upstream, eventually, request};
use crate::saved::listed;

/// A sandbox with the variables of a started proxy. Dropping it stops that proxy, and gives up the variables.
struct Started {
    sandbox: Sandbox,
    variables: Vec<(String, String)>,
}

impl Started {
    fn in_shell(sandbox: &Sandbox, flags: &str) -> Self {
        let ran = shell(sandbox, &format!(r#"eval "$(abide start {flags})"; env"#));
        assert_eq!(ran.stderr, "");
        Self::with(sandbox, &ran.stdout)
    }

    /// `lines` are `NAME=value`. The last for a name counts.
    fn with(sandbox: &Sandbox, lines: &str) -> Self {
        let pairs = lines.lines().filter_map(|line| line.split_once('='));
        let variables: Vec<_> = pairs.map(|(a, b)| (a.to_owned(), b.to_owned())).collect();
        let add = |sandbox: Sandbox, (name, value): &(String, String)| sandbox.env(name, value);
        Self {
            sandbox: variables.iter().fold(sandbox.clone(), add),
            variables,
        }
    }

    fn variable(&self, name: &str) -> &str {
        let found = self.variables.iter().rfind(|(own, _)| own == name);
        &found.expect(name).1
    }

    fn address(&self, name: &str) -> SocketAddr {
        let authority = self.variable(name).split('/').nth(2);
        let address = authority.and_then(|authority| authority.rsplit('@').next());
        address.unwrap().parse().unwrap()
    }

    fn stop(&self) -> Ran {
        self.sandbox.run(&["stop"])
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.sandbox.run(&["stop", "--unset"]);
    }
}

pub fn shell(sandbox: &Sandbox, script: &str) -> Ran {
    let binary = sandbox.command(&[]).get_program().to_owned();
    let script = format!("abide() {{ \"$0\" \"$@\"; }}\n{script}");
    let mut command = sandbox.program("sh");
    let output = command.args(["-ec", &script]).arg(binary).output().unwrap();
    Ran {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn failing_once() -> Upstream {
    Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 503 } else { 200 }, ""))
}

#[test]
fn the_proxy_serves_until_stop_which_sums_up_and_the_rest_goes_once_the_variables_have() {
    let upstream = failing_once();
    let sandbox = Sandbox::new().env("VAULT_ADDR", upstream.url());
    let started = Started::in_shell(&sandbox, "--report report.json");
    let listener = started.address("VAULT_ADDR");
    let response = Conn::open(listener).call(request("GET", "/a", &[], ""));
    assert_eq!(response.attempts(), Some(2));

    let stopped = started.stop();
    assert_eq!((stopped.code, &*stopped.stdout), (Some(0), ""));
    assert!(
        stopped.stderr.contains("127.0.0.1: recovered 1 of 1"),
        "{stopped:?}"
    );
    let report = fs::read(sandbox.path("report.json")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(report["recovered"], 1);

    let again = started.stop();
    assert!(
        again.code == Some(1) && again.stderr.contains("not running any more"),
        "{again:?}"
    );
    let folder = Path::new(started.variable("ABIDE_CA")).parent();
    let folder = folder.unwrap().to_owned();
    assert!(folder.exists() && TcpStream::connect(listener).is_ok());
    drop(started);
    eventually("the files are gone", || !folder.exists());
}

#[test]
fn stop_finishes_a_saved_write() {
    let upstream = Upstream::stopped(|_, _| Reply::new(200, ""));
    let sandbox = Sandbox::new();
    sandbox.configure_api(&upstream.url(), SAVING, "");
    let ran = shell(&sandbox, r#"eval "$(abide start)"; env"#);
    let started = Started::with(&sandbox, &ran.stdout);
    let admin: SocketAddr = ran.stderr.split('/').nth(2).unwrap().parse().unwrap();
    let listener = started.address("API");
    Conn::open(listener).send(request("POST", "/state", &[], "state"));
    eventually("the write is saved", || listed(&sandbox, "id").len() == 1);

    let mut stop = started.sandbox.command(&["stop"]).spawn().unwrap();
    eventually("it is stopping", || TcpStream::connect(admin).is_err());
    upstream.up();
    assert!(stop.wait().unwrap().success());
    assert_eq!(upstream.count("/state"), 1);
    assert!(listed(&sandbox, "id").is_empty());
}

#[test]
fn unset_puts_back_every_variable_but_one_that_the_user_has_since_changed() {
    let awkward = "-Dnote='it is $(echo no) `echo`' -Dline=a\n-Db=\\";
    let sandbox = Sandbox::new()
        .env("JAVA_TOOL_OPTIONS", awkward)
        .env("VAULT_ADDR", accepting().url());
    let ran = shell(
        &sandbox,
        r#"before=$(VAULT_ADDR=changed env | sort)
        eval "$(abide start)"
        printf %s "$JAVA_TOOL_OPTIONS"
        VAULT_ADDR=changed
        eval "$(abide stop --unset)"
        test "$before" = "$(env | sort)""#,
    );
    assert!(
        ran.code == Some(0) && ran.stdout.starts_with(awkward) && ran.stderr.is_empty(),
        "{ran:?}"
    );
}

#[test]
fn a_second_start_is_refused_until_the_first_is_stopped_and_then_does_not_lead_to_it() {
    let upstream = accepting();
    let sandbox = Sandbox::new().env("API", upstream.url());
    let first = Started::in_shell(&sandbox, "--env API");
    let refused = first.sandbox.run(&["start"]);
    assert!(
        refused.code == Some(2) && refused.stderr.contains("already running"),
        "{refused:?}"
    );

    assert_eq!(first.stop().code, Some(0));
    let second = Started::in_shell(&first.sandbox, "--env API");
    let response = Conn::open(second.address("API")).call(request("GET", "/a", &[], ""));
    assert_eq!(response.status, 200);

    let (in_first, listener) = (first.sandbox.clone(), first.address("API"));
    drop(first);
    eventually("the first ends", || TcpStream::connect(listener).is_err());
    let stale = in_first.run(&["run", "--", "true"]);
    assert!(stale.stderr.contains("has ended"), "{stale:?}");
}

#[test]
fn on_github_the_variables_go_to_later_steps_and_stop_takes_the_proxy_out_of_them() {
    let upstream = failing_once();
    let sandbox = Sandbox::new().env("VAULT_ADDR", upstream.url());
    let corporate = accepting();
    let users_proxy = format!("http://me:s3cret-word@{}", corporate.address);
    let path = sandbox.write("env", "EARLIER=step\n");
    let roots = sandbox.write("roots.pem", crate::harness::tls::Ca::new().pem);
    let sandbox = sandbox
        .env("GITHUB_ENV", path.display())
        .env("HTTP_PROXY", &users_proxy)
        .env("NO_PROXY", "127.0.0.1")
        .env("SSL_CERT_FILE", roots.display());
    let ran = sandbox.run(&["start", "--format", "github"]);
    let step = Started::with(&sandbox, &fs::read_to_string(&path).unwrap());
    assert!(
        ran.code == Some(0) && ran.stdout.contains("::add-mask::s3cret-word\n"),
        "{ran:?}"
    );
    assert_eq!(step.variable("EARLIER"), "step");
    Conn::open(step.address("VAULT_ADDR")).call(request("GET", "/a", &[], ""));

    let stopping = step.sandbox.clone().env("GITHUB_STEP_SUMMARY", "table.md");
    assert_eq!(stopping.run(&["stop"]).code, Some(0));
    let table = fs::read_to_string(sandbox.path("table.md")).unwrap();
    assert!(table.contains("| 127.0.0.1 | 1 | 1 | 0 |"), "{table}");
    let later = Started::with(&sandbox, &fs::read_to_string(&path).unwrap());
    assert_eq!(later.variable("HTTPS_PROXY"), "");
    for name in ["HTTP_PROXY", "http_proxy"] {
        assert_eq!(later.variable(name), users_proxy);
    }
    assert_eq!(later.address("VAULT_ADDR"), upstream.address);
    assert_eq!(later.variable("SSL_CERT_FILE"), roots.to_str().unwrap());
    let bundle = fs::read_to_string(later.variable("AWS_CA_BUNDLE")).unwrap();
    assert!(bundle.contains(&fs::read_to_string(roots).unwrap()));

    // The bundle outlasts the proxy, and a later run.
    let (proxy, bundle) = (
        step.address("HTTPS_PROXY"),
        Path::new(later.variable("AWS_CA_BUNDLE")),
    );
    drop(step);
    eventually("the proxy ends", || TcpStream::connect(proxy).is_err());
    sandbox.run(&["run", "--", "true"]);
    assert!(bundle.exists());
    fs::remove_dir_all(bundle.parent().unwrap()).unwrap();
}

#[test]
fn bad_input_is_named_and_starts_nothing() {
    let sandbox = Sandbox::new();
    let github = ["start", "--format", "github"];
    for (variable, args, said) in [
        (("A", ""), &["stop"][..], "nothing was started"),
        (("ABIDE_CONTROL", "junk"), &["stop"], "ABIDE_CONTROL"),
        (("A", ""), &github, "needs GITHUB_ENV"),
        (("GITHUB_ENV", "no/such"), &github, "GITHUB_ENV, no/such"),
        (("A", ""), &["start", "--preset", "vualt"], "vault"),
        (("A", ""), &["start", "--report", "no/such"], "no/such"),
        (("A", ""), &["start", "--rerun", "5m"], "abide run --rerun"),
        (("A", ""), &["run", "--rerun", "soon", "true"], "--rerun"),
        (
            ("A;b", "http://localhost:1"),
            &["start", "--env", "A;b"],
            "A;b",
        ),
    ] {
        let ran = sandbox.clone().env(variable.0, variable.1).run(args);
        assert!(
            ran.code == Some(2) && ran.stdout.is_empty() && ran.stderr.contains(said),
            "{args:?}: {ran:?}"
        );
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs /dev/full")]
fn a_proxy_whose_variables_could_not_be_delivered_is_stopped() {
    let sandbox = Sandbox::new().env("GITHUB_ENV", "/dev/full");
    let ran = sandbox.run(&["start", "--format", "github", "--report", "report.json"]);
    assert!(
        ran.code == Some(1) && ran.stderr.contains("GITHUB_ENV"),
        "{ran:?}"
    );
    assert!(sandbox.path("report.json").exists());
}

#[test]
fn the_proxy_keeps_none_of_its_callers_descriptors() {
    let sandbox = Sandbox::new();
    // Reading ends only once every copy of descriptor 7 is closed.
    let ran = shell(&sandbox, r#"eval "$(abide start 7>&1)"; env"#);
    assert_eq!(Started::with(&sandbox, &ran.stdout).stop().code, Some(0));
}

#[test]
fn the_proxy_ends_if_start_is_killed_while_it_waits() {
    let (starting, sandbox) = (Upstream::start(|_, _| Reply::new(503, "")), Sandbox::new());
    let args = [
        "start",
        "--upstream",
        &starting.url(),
        "--probe",
        "/up",
        "--wait",
    ];
    let mut start = sandbox.command(&args).spawn().unwrap();
    eventually("it probes", || starting.count("/up") > 0);
    start.kill().unwrap();
    // The proxy shares its stderr, which therefore ends when both have.
    let said = start.wait_with_output().unwrap().stderr;
    assert!(!String::from_utf8_lossy(&said).contains("not ready after"));
}
