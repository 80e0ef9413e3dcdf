//! A socket that is given the closed port that it dials as its own connects to itself. That is not an upstream.

use std::process::Output;

use crate::harness::{Sandbox, binary};

const CLOSED: &str = "http://127.0.0.1:40000";

/// Leaves the kernel only the closed port to give to a socket that connects.
const NARROW: &str = "echo 40000 40000 > /proc/sys/net/ipv4/ip_local_port_range";

/// Runs `script` in a network namespace of its own, with abide as `$0`. `None` where that is not allowed.
fn isolated(sandbox: &Sandbox, script: &str) -> Option<Output> {
    let run = |script: &str| {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && {script}");
        let mut command = sandbox.program("unshare");
        command.args(["--map-root-user", "--net", "bash", "-c", &script, &binary()]);
        command.output().ok()
    };
    if !run(NARROW).is_some_and(|output| output.status.success()) {
        eprintln!("skipped: it needs `unshare`, `ip` and user namespaces");
        return None;
    }
    run(script)
}

#[test]
fn wait_does_not_take_a_connection_to_itself_for_ready() {
    for keys in ["", "readiness: {probes: {tcp: true}, passes: 1}"] {
        let sandbox = Sandbox::new();
        sandbox.configure_api(CLOSED, keys, "");
        let script = format!("{NARROW} && exec \"$0\" wait --timeout 1s");
        if let Some(output) = isolated(&sandbox, &script) {
            assert_eq!(output.status.code(), Some(1), "{output:?}");
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(said.contains("not ready"), "{said}");
        }
    }
}

#[test]
fn a_write_is_not_sent_on_a_connection_to_itself() {
    let sandbox = Sandbox::new();
    // The client connects while there are ports to spare.
    let client = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/8080
{NARROW}
printf 'POST / HTTP/1.0\r\nContent-Length: 0\r\n\r\n' >&3
cat <&3"
    );
    sandbox.write("client", client);
    let flags = format!("--upstream {CLOSED} --listen 127.0.0.1:8080 --env API --deadline 500ms");
    if let Some(output) = isolated(&sandbox, &format!("exec \"$0\" run {flags} -- bash client")) {
        // Had it been sent, it would have come back as its own response, and been in doubt.
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.stdout.is_empty() && said.contains("connection refused"),
            "{output:?}"
        );
    }
}
