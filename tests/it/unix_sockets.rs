//! `unix:` addresses, for upstreams and for listeners.

use std::fs;
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use rustix::process::Signal;

use crate::harness::frames::{self, END_HEADERS, END_STREAM, HEADERS};
use crate::harness::{
    Abide, Conn, Message, PATIENCE, Reply, Sandbox, Upstream, eventually, request,
};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const BOTH: &str = "upstreams:\n  api: {url: 'unix:up.sock', listen: 'unix:in.sock'}";

fn over(stream: UnixStream) -> Conn<UnixStream> {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    Conn(BufReader::new(stream))
}

fn connect(path: impl AsRef<Path>) -> Conn<UnixStream> {
    over(UnixStream::connect(path).unwrap())
}

/// Answers each request on a connection of its own, and ends after the last reply.
fn upstream_at(path: impl AsRef<Path>, replies: &[&'static str]) -> Receiver<Message> {
    let listener = UnixListener::bind(path).unwrap();
    let (seen, requests) = channel();
    let mut replies = replies.to_vec();
    thread::spawn(move || {
        while !replies.is_empty() {
            let mut conn = over(listener.accept().unwrap().0);
            if let Ok(request) = conn.read() {
                _ = seen.send(request);
                conn.send(
                    replies
                        .remove(0)
                        .replacen("\r\n", "\r\nConnection: close\r\n", 1),
                );
            }
        }
    });
    requests
}

fn serving(yaml: &str) -> Abide {
    let sandbox = Sandbox::new();
    sandbox.configure(yaml);
    sandbox.serve()
}

#[test]
fn a_write_waits_for_a_missing_socket_file_and_is_sent_once() {
    let abide = serving(&format!("{BOTH}\nworkers: 2"));
    let mut client = connect(abide.sandbox.path("in.sock"));
    client.send(request("POST", "/jobs?a=1", &["Host: docker"], "work"));
    abide.await_waiting(1);
    abide.await_log("the socket file does not exist");

    let seen = upstream_at(abide.sandbox.path("up.sock"), &[OK]);

    assert_eq!(client.read().unwrap().text(), "ok");
    let seen: Vec<Message> = seen.iter().collect();
    assert_eq!(seen.len(), 1);
    assert_eq!((&*seen[0].target, &*seen[0].text()), ("/jobs?a=1", "work"));
    assert_eq!(seen[0].header("host"), Some("localhost"));
    let status = abide.status();
    assert_eq!(status["listen"], "unix:in.sock");
    assert_eq!(status["endpoints"][0]["url"], "unix:up.sock");
}

#[test]
fn rules_probes_base_paths_and_links_work_and_no_proxy_is_used() {
    let proxy = Upstream::start(|_, _| Reply::new(500, ""));
    let sandbox = Sandbox::new().env("HTTP_PROXY", proxy.url());
    let busy = "HTTP/1.1 400 No\r\nContent-Length: 4\r\n\r\nbusy";
    let made =
        "HTTP/1.1 201 Made\r\nLocation: http://localhost/v1/jobs/7\r\nContent-Length: 0\r\n\r\n";
    let seen = upstream_at(sandbox.path("up.sock"), &[OK, busy, made]);
    let keys = "retry: {transient_errors: [busy]}\n\
                readiness: {probes: [{path: /ping}], passes: 1, ready_interval: 1h}";
    let url = format!("unix://{}:/v1", sandbox.path("up.sock").display());
    sandbox.configure_api(&url, keys, "");
    let abide = sandbox.serve();

    let answer = abide.call("POST", "/jobs", &["Host: me:1"], "work");

    assert_eq!((answer.status, answer.attempts()), (201, Some(2)));
    assert_eq!(answer.header("location"), Some("http://me:1/jobs/7"));
    let targets: Vec<String> = seen.iter().map(|request| request.target).collect();
    assert_eq!(targets, ["/v1/ping", "/v1/jobs", "/v1/jobs"]);
    assert_eq!(proxy.seen(), []);
}

#[test]
fn a_write_that_may_have_run_is_not_resent() {
    let abide = serving(BOTH);
    let seen = upstream_at(abide.sandbox.path("up.sock"), &["", OK]);
    let answer = connect(abide.sandbox.path("in.sock")).call(request("POST", "/", &[], "work"));
    assert_eq!(answer.status, 502);
    assert_eq!(seen.try_iter().count(), 1);
}

#[test]
fn two_sockets_are_two_endpoints() {
    let abide = Abide::proxy("['unix:a.sock', 'unix:b.sock']", "readiness: {quorum: 1}");
    let _seen = upstream_at(abide.sandbox.path("b.sock"), &[OK, OK]);
    assert_eq!([abide.get("/").status, abide.get("/").status], [200; 2]);
}

#[test]
fn a_socket_of_the_wrong_kind_is_not_waited_for() {
    let abide = Abide::proxy("unix:up.sock", "deadline: 1h");
    let _socket = UnixDatagram::bind(abide.sandbox.path("up.sock")).unwrap();
    let answer = abide.get("/");
    assert!(answer.text().contains("not a stream socket"), "{answer:?}");
}

#[test]
fn a_client_that_leaves_takes_its_request_with_it() {
    let abide = serving(BOTH);
    let mut client = connect(abide.sandbox.path("in.sock"));
    client.send(request("POST", "/", &[], "work"));
    abide.await_waiting(1);
    // Bytes that abide has not read must not hide the close.
    client.send(request("GET", "/next", &[], ""));
    drop(client);
    abide.await_waiting(0);
    eventually("it is counted", || {
        abide.metric("abide_requests_total", &["cancelled"]) >= 1.0
    });
}

#[test]
fn large_bodies_and_upgrades_pass_on_one_connection() {
    let abide = serving(BOTH);
    let listener = UnixListener::bind(abide.sandbox.path("up.sock")).unwrap();
    let server = thread::spawn(move || {
        let mut conn = over(listener.accept().unwrap().0);
        let body = conn.read().unwrap().body;
        conn.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
            body.len()
        ));
        conn.send(body);
        conn.read().unwrap();
        conn.send("HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n");
        let mut input = String::new();
        conn.0.read_to_string(&mut input).unwrap();
        conn.send(input.to_uppercase());
    });
    let mut client = connect(abide.sandbox.path("in.sock"));
    let body: Vec<u8> = (0..3_000_000_u32)
        .map(|index| (index % 251) as u8)
        .collect();
    assert!(client.call(request("PUT", "/", &[], &body)).body == body);

    // As `docker exec` does: the end of the input is a half-close.
    client.send(request(
        "POST",
        "/exec",
        &["Connection: Upgrade", "Upgrade: tcp"],
        "",
    ));
    assert_eq!(client.read_head().unwrap().status, 101);
    client.stream().write_all(b"input").unwrap();
    client.stream().shutdown(std::net::Shutdown::Write).unwrap();
    let mut output = String::new();
    client.0.read_to_string(&mut output).unwrap();
    assert_eq!(output, "INPUT");
    server.join().unwrap();
}

#[test]
fn http2_works_on_both_sides() {
    let next_head = |conn: &mut Conn<UnixStream>| loop {
        let frame = conn.next_frame().unwrap();
        if frame.kind == HEADERS {
            return frame;
        }
    };
    let abide = serving(&BOTH.replace("}", ", protocol: http2}"));
    let listener = UnixListener::bind(abide.sandbox.path("up.sock")).unwrap();
    let mut client = connect(abide.sandbox.path("in.sock"));
    client.start_http2_client();
    client.send(frames::frame(
        HEADERS,
        END_HEADERS | END_STREAM,
        1,
        frames::GET,
    ));

    let mut server = over(listener.accept().unwrap().0);
    server.start_http2_server().unwrap();
    let asked = next_head(&mut server);
    server.send(frames::whole_head(asked.stream, frames::OK));

    assert!(next_head(&mut client).payload.starts_with(frames::OK));
}

#[test]
fn the_file_is_private_whatever_the_umask_and_is_removed_at_the_end() {
    let sandbox = Sandbox::new();
    sandbox.configure(BOTH);
    let mut abide = sandbox.serve_after("umask 0");
    let mode = fs::metadata(sandbox.path("in.sock"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    abide.signal(Signal::TERM);
    assert!(abide.await_exit().success());
    assert!(!sandbox.path("in.sock").exists());
}

#[test]
fn a_stale_socket_is_replaced_and_a_live_one_is_not() {
    let mut killed = serving(BOTH);
    let sandbox = killed.sandbox.clone();
    killed.signal(Signal::KILL);
    killed.await_exit();
    assert!(sandbox.path("in.sock").exists());
    let _live = sandbox.serve();

    let second = sandbox.run(&["serve"]);

    assert_eq!(second.code, Some(1));
    assert!(
        second
            .stderr
            .contains("unix:in.sock: the path is already in use"),
        "{second:?}"
    );
    let _seen = upstream_at(sandbox.path("up.sock"), &[OK]);
    assert_eq!(
        connect(sandbox.path("in.sock"))
            .call(request("GET", "/", &[], ""))
            .status,
        200
    );
}

#[test]
fn no_other_file_is_ever_removed() {
    let sandbox = Sandbox::new();
    sandbox.write("notes", "mine");
    let _datagrams = UnixDatagram::bind(sandbox.path("datagrams")).unwrap();
    drop(UnixListener::bind(sandbox.path("stale")).unwrap());
    symlink("stale", sandbox.path("link")).unwrap();
    symlink("nowhere", sandbox.path("dangling")).unwrap();
    for name in ["notes", "tmp", "datagrams", "link", "dangling"] {
        let listen = format!("unix:{name}");
        let ran = sandbox.run(&[
            "serve",
            "--upstream",
            "unix:up",
            "--admin",
            "none",
            "--listen",
            &listen,
        ]);
        assert!(matches!(ran.code, Some(1 | 2)), "{name}: {ran:?}");
        assert!(fs::symlink_metadata(sandbox.path(name)).is_ok(), "{name}");
    }

    let mut abide = serving(BOTH);
    let replaced = abide.sandbox.write("in.sock", "mine");
    abide.signal(Signal::TERM);
    abide.await_exit();
    assert_eq!(fs::read_to_string(replaced).unwrap(), "mine");
}

#[test]
fn a_reload_keeps_one_socket_and_adds_and_removes_another() {
    let abide = serving(BOTH);
    let sandbox = &abide.sandbox;
    sandbox.configure(&format!(
        "{BOTH}\n  more: {{url: 'unix:up.sock', listen: 'unix:more.sock'}}"
    ));
    eventually("it is added", || sandbox.path("more.sock").exists());
    sandbox.configure(BOTH);
    eventually("it is removed", || !sandbox.path("more.sock").exists());
    let _seen = upstream_at(sandbox.path("up.sock"), &[OK]);
    assert_eq!(
        connect(sandbox.path("in.sock"))
            .call(request("GET", "/", &[], ""))
            .status,
        200
    );
    assert!(!abide.log().contains("needs a restart"));
}

#[test]
fn the_admin_listener_can_be_a_socket_beside_the_file() {
    let sandbox = Sandbox::new();
    let yaml =
        "upstreams: {api: {url: 'unix:up.sock', listen: 0}}\nadmin: {listen: 'unix:admin.sock'}";
    sandbox.write("tmp/abide.yaml", yaml);
    let mut abide = Abide::spawn(
        &sandbox,
        sandbox.command(&["serve", "-c", "tmp/abide.yaml"]),
    );

    let paused = sandbox.run(&["pause", "api", "-c", "tmp/abide.yaml"]);
    let status = sandbox.run(&["status", "--admin", "unix:tmp/admin.sock"]);

    assert_eq!(paused.code, Some(0), "{paused:?}");
    assert!(status.stdout.contains("paused"), "{status:?}");
    abide.signal(Signal::TERM);
    abide.await_exit();
    assert!(!sandbox.path("tmp/admin.sock").exists());
}

#[test]
fn run_gives_a_variable_that_holds_a_socket_a_socket() {
    let sandbox = Sandbox::new();
    let first = format!("unix://{}", sandbox.path("a.sock").display());
    let sandbox = sandbox.env("A", first).env("B", "unix:b.sock");
    let seen = ["a.sock", "b.sock"].map(|name| upstream_at(sandbox.path(name), &[OK]));
    let sandbox = sandbox.env("TMPDIR", "long".repeat(30));
    let script = r#"echo "$A"; echo "$B"; read -r done"#;
    let args = ["run", "--env", "A", "--env", "B", "--", "sh", "-c", script];
    let mut child = sandbox.command(&args).spawn().unwrap();

    let printed = std::io::BufRead::lines(BufReader::new(child.stdout.take().unwrap()));
    let mut paths = Vec::new();
    for (seen, value) in seen.iter().zip(printed) {
        let value = value.unwrap();
        let path = value.strip_prefix("unix://").unwrap();
        paths.push(path.to_owned());
        assert_eq!(connect(path).call(request("GET", "/", &[], "")).status, 200);
        assert_eq!(seen.iter().count(), 1);
    }

    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(child.wait().unwrap().success());
    assert!(!paths.iter().any(|path| Path::new(path).exists()));
}

#[test]
fn wait_takes_a_socket_or_a_path_on_one() {
    let sandbox = Sandbox::new();
    let missing = sandbox.run(&["wait", "unix:up.sock", "--timeout", "200ms"]);
    assert_eq!(missing.code, Some(1), "{missing:?}");
    let seen = upstream_at(sandbox.path("up.sock"), &[OK; 100]);
    for target in ["unix:up.sock", "unix:up.sock:/_ping"] {
        let ran = sandbox.run(&["wait", target]);
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }
    assert_eq!(seen.recv().unwrap().target, "/_ping");
}

#[test]
fn a_bad_path_is_an_error_at_its_line() {
    let long = format!("unix:/{}", "x".repeat(200));
    let either = [
        ("unix:", "must name a file"),
        ("unix://", "must name a file"),
        ("unix:/run/", "must name a file"),
        ("unix:@name", "abstract"),
        ("unix:~/a.sock", "`~`"),
        (r"unix:a\0b", "control character"),
        (&long, "too long"),
        ("unix:tmp", "a folder"),
        ("unix:abide.yaml", "not a socket"),
    ];
    let mut cases = vec![
        ("unix:here/in.sock", "unix:./in.sock", 3, "would loop"),
        ("unix:up.sock:/v1?a", "0", 3, "query"),
        ("unix:up.sock", "unix:admin.sock", 4, "both listen on unix:"),
    ];
    for (path, cause) in either {
        cases.extend([(path, "0", 3, cause), ("unix:up.sock", path, 4, cause)]);
    }
    let sandbox = Sandbox::new();
    symlink(".", sandbox.path("here")).unwrap();
    for (url, listen, line, cause) in cases {
        sandbox.configure(&format!(
            "upstreams:\n  api:\n    url: \"{url}\"\n    listen: \"{listen}\"\nadmin: {{listen: 'unix:admin.sock'}}"
        ));
        let ran = sandbox.run(&["check"]);
        let is_named =
            ran.stderr.contains(&format!("abide.yaml:{line}:")) && ran.stderr.contains(cause);
        assert!(ran.code == Some(2) && is_named, "{url} {listen}: {ran:?}");
    }
    let forward = sandbox.run(&["check", "--intercept", "a.test", "--listen", "unix:in.sock"]);
    assert!(
        forward.stderr.contains("forward proxy cannot"),
        "{forward:?}"
    );
}

#[test]
fn a_missing_folder_is_a_warning_to_check_and_an_error_to_serve() {
    let sandbox = Sandbox::new();
    sandbox.configure(&BOTH.replace("in.sock", "none/in.sock"));
    for (command, code) in [("check", 0), ("serve", 2)] {
        let ran = sandbox.run(&[command]);
        let is_named =
            ran.stderr.contains("abide.yaml:2") && ran.stderr.contains("folder does not exist");
        assert!(ran.code == Some(code) && is_named, "{ran:?}");
    }
}

#[test]
fn a_socket_that_is_opened_to_the_network_gets_a_warning() {
    let ran = Sandbox::new().run(&[
        "check",
        "--upstream",
        "unix:up.sock",
        "--listen",
        "0.0.0.0:8080",
    ]);
    assert!(
        ran.stderr.contains("its listener is not on loopback"),
        "{ran:?}"
    );
}
