//! A bare run: every host is intercepted, and a tool that worked alone still works. The hosts are names under
//! `.localhost`, or names that a stand-in for a corporate proxy leads to loopback.

mod tunnelled;

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, Once, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Wrapped, accepting};
use crate::harness::tls::{Ca, TlsConn, TlsFront, handshake};
use crate::harness::{Conn, Message, Reply, Sandbox, Upstream, request};

const HOST: &str = "api.localhost";

struct Run {
    wrapped: Wrapped,
    sandbox: Sandbox,
}

impl Run {
    fn start(sandbox: Sandbox, flags: &[&str]) -> Self {
        let flags = [&["--report", "report.json"], flags].concat();
        Self {
            wrapped: Wrapped::start(&sandbox, &flags),
            sandbox,
        }
    }

    fn trusting(ca: &Ca) -> Self {
        Self::start(trusting(ca), &[])
    }

    fn bundle(&self, variable: &str) -> String {
        fs::read_to_string(self.wrapped.variable(variable).unwrap()).unwrap()
    }

    fn proxy(&self) -> Conn {
        Conn::open(self.wrapped.address("HTTPS_PROXY"))
    }

    fn ask_to_connect(&self, host: &str, port: u16) -> Conn {
        let authority = format!("{host}:{port}");
        let mut conn = self.proxy();
        let headers = [&*format!("Host: {authority}")];
        conn.send(request("CONNECT", &authority, &headers, ""));
        conn
    }

    fn connect(&self, host: &str, port: u16) -> Conn {
        let mut conn = self.ask_to_connect(host, port);
        assert_eq!(conn.read_head().unwrap().status, 200);
        conn
    }

    /// As a tool that uses `SSL_CERT_FILE` would.
    fn open(&self, host: &str, port: u16) -> io::Result<TlsConn> {
        handshake(
            self.connect(host, port),
            host,
            &self.bundle("SSL_CERT_FILE"),
        )
    }

    fn get_plain(&self, host: &str, port: u16) -> Message {
        let url = format!("http://{host}:{port}/");
        self.proxy().call(request("GET", &url, &[], ""))
    }

    /// The summary and the report.
    fn finish(mut self) -> (String, Value) {
        assert_eq!(self.wrapped.finish(), 0);
        let report = fs::read(self.sandbox.path("report.json")).unwrap();
        let report = serde_json::from_slice(&report).unwrap();
        (self.wrapped.stderr(), report)
    }

    #[track_caller]
    fn assert_tunnelled(self, because: &str) {
        let (summary, report) = self.finish();
        assert_eq!(summary, "");
        let why = report["hosts"][0]["unread_because"].as_str().unwrap();
        assert!(why.contains(because), "{why}");
        assert_eq!(report["hosts"][0]["host"], HOST);
        assert_eq!(report["hosts"][0]["tunnelled"], true);
    }
}

fn trusting(ca: &Ca) -> Sandbox {
    let sandbox = Sandbox::new();
    let roots = sandbox.write("roots.pem", &ca.pem);
    sandbox.env("SSL_CERT_FILE", roots.display())
}

fn get(conn: io::Result<TlsConn>) -> Message {
    conn.unwrap().call(request("GET", "/", &[], ""))
}

/// A 200 shows that abide read the exchange, and a 503 that it did not.
fn failing_once() -> Upstream {
    Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 503 } else { 200 }, ""))
}

fn front(ca: &Ca, backend: &Upstream) -> (TlsFront, u16) {
    let front = TlsFront::start(ca.issue(&[HOST]).server(), backend.address);
    let port = front.address.port();
    (front, port)
}

#[test]
fn a_verified_host_is_read_over_the_connection_that_verified_it() {
    let (ca, backend) = (Ca::new(), failing_once());
    let (front, port) = front(&ca, &backend);
    let run = Run::trusting(&ca);
    assert_eq!(get(run.open(HOST, port)).attempts(), Some(2));
    assert_eq!(get(run.open(HOST, port)).status, 200);
    assert_eq!(front.names().len(), 2, "one for each client");

    let (summary, report) = run.finish();
    assert!(
        summary.contains("abide: api.localhost: recovered 1 of 2 requests"),
        "{summary}"
    );
    let keys = ["requests", "recovered", "gave_up"];
    assert_eq!(json!(keys.map(|key| &report[key])), json!([2, 1, 0]));
    let keys = ["host", "requests", "tunnelled"];
    let host = keys.map(|key| &report["hosts"][0][key]);
    assert_eq!(json!(host), json!([HOST, 2, false]));
}

#[test]
fn a_run_in_which_nothing_happened_prints_nothing_and_leaves_no_file() {
    let upstream = accepting();
    let sandbox = Sandbox::new().env("GITHUB_STEP_SUMMARY", "summary.md");
    for requests in [0, 1] {
        let mut run = Wrapped::start(&sandbox, &[]);
        for _ in 0..requests {
            let url = format!("{}/", upstream.url());
            assert_eq!(run.call("HTTP_PROXY", "GET", &url).status, 200);
        }
        assert_eq!((run.finish(), &*run.stderr()), (0, ""));
        let files = |folder| fs::read_dir(sandbox.path(folder)).unwrap().count();
        assert_eq!((files("tmp"), files("")), (0, 1));
    }
}

#[test]
fn an_unknown_host_is_not_waited_for_until_the_deadline() {
    let down = Upstream::stopped(|_, _| Reply::new(200, ""));
    let port = down.address.port();
    let run = Run::start(Sandbox::new(), &[]);
    let asked = Instant::now();
    let mut tunnel = run.ask_to_connect(HOST, port);
    let mut plain = run.proxy();
    plain.send(request("GET", &format!("http://{HOST}:{port}/"), &[], ""));
    assert!(plain.read().is_err());
    assert_eq!(tunnel.read_head().unwrap().status, 502);

    assert!(asked.elapsed() < Duration::from_secs(20));

    // Nothing is held against it.
    down.up();
    assert_eq!(run.get_plain(HOST, port).status, 200);
    let (summary, report) = run.finish();
    assert_eq!(report["gave_up"], 2);
    assert!(summary.contains("last failure"), "{summary}");
}

#[test]
fn an_unknown_host_whose_first_connection_breaks_is_tried_again() {
    let (ca, backend) = (Ca::new(), failing_once());
    let (front, _) = front(&ca, &backend);
    let (to, first) = (front.address, Once::new());
    let server = Upstream::raw(move |mut conn| {
        let mut is_first = false;
        first.call_once(|| is_first = true);
        if !is_first {
            relay(&mut conn, to);
        }
    });
    let run = Run::trusting(&ca);
    assert_eq!(get(run.open(HOST, server.address.port())).status, 200);
}

#[test]
fn a_host_that_has_answered_or_is_claimed_gets_the_whole_deadline() {
    let (ca, known, backend) = (Ca::new(), accepting(), accepting());
    let front = TlsFront::start(ca.issue(&["vault.invalid"]).server(), backend.address);
    let corporate = corporate_proxy(front.address);
    corporate.down();
    let sandbox = trusting(&ca)
        .env("HTTPS_PROXY", corporate.url())
        .env("OPENAI_BASE_URL", "https://impostor.invalid")
        .env("VAULT_ADDR", "https://vault.invalid");
    let run = Run::start(sandbox, &[]);
    assert_eq!(run.get_plain(HOST, known.address.port()).status, 200);
    known.down();

    let mut to_known = run.proxy();
    let url = format!("http://{HOST}:{}/", known.address.port());
    to_known.send(request("GET", &url, &[], ""));
    let mut to_claimed = ["vault.invalid", "impostor.invalid"].map(|host| {
        let mut conn = run.open(host, 443).unwrap();
        conn.send(request("GET", &format!("/{host}"), &[], ""));
        conn
    });
    // Asked for after the others, an unknown host is given up when they would have been.
    let mut unknown = run.ask_to_connect("typo.invalid", 443);
    assert_eq!(unknown.read_head().unwrap().status, 502);

    known.up();
    assert_eq!(to_known.read().unwrap().status, 200);
    // What then answers is verified all the same.
    corporate.up();
    assert_eq!(to_claimed[0].read().unwrap().status, 200);
    assert!(to_claimed[1].read().is_err());
    assert_eq!(backend.count("/impostor"), 0);
}

fn relay(client: &mut Conn, to: SocketAddr) {
    let mut server = Conn::open(to);
    let mut from = server.stream().try_clone().unwrap();
    let mut back = client.stream().try_clone().unwrap();
    thread::spawn(move || {
        _ = io::copy(&mut from, &mut back);
        _ = back.shutdown(std::net::Shutdown::Both);
    });
    _ = io::copy(&mut client.0, server.stream());
}

/// Leads every CONNECT to `to`, whatever it names. It answers 502 if that is down, and to any plain request.
fn corporate_proxy(to: SocketAddr) -> Upstream {
    Upstream::start(move |request, _| {
        if request.method != "CONNECT" || std::net::TcpStream::connect(to).is_err() {
            return Reply::new(502, "no such host");
        }
        Reply::script(move |client| {
            client.send("HTTP/1.1 200 OK\r\n\r\n");
            relay(client, to);
        })
    })
}

#[test]
fn a_corporate_proxys_own_error_is_no_answer_from_the_host() {
    let corporate = corporate_proxy(accepting().address);
    let sandbox = Sandbox::new().env("HTTP_PROXY", corporate.url());
    let run = Run::start(sandbox, &[]);
    assert_eq!(run.get_plain("typo.invalid", 80).text(), "no such host");
}

#[test]
fn each_host_gets_the_presets_that_claim_it() {
    let backend = Upstream::start(|_, earlier| match earlier {
        0 | 2 => Reply::new(412, r#"{"errors":["required index state not present"]}"#),
        _ => Reply::new(200, ""),
    });
    let ca = Ca::new();
    let front = TlsFront::start(ca.issue(&["*.corp.invalid"]).server(), backend.address);
    let corporate = corporate_proxy(front.address);
    let sandbox = trusting(&ca)
        .env("HTTPS_PROXY", corporate.url())
        .env("VAULT_ADDR", "https://vault.corp.invalid");
    let run = Run::start(sandbox, &[]);
    assert_eq!(get(run.open("vault.corp.invalid", 443)).status, 200);
    assert_eq!(get(run.open("other.corp.invalid", 443)).status, 412);
}

#[test]
fn waits_that_overlap_are_counted_once() {
    let upstream = Upstream::start(|_, earlier| match earlier {
        0..20 => Reply::with(429, &["Retry-After: 1"], ""),
        _ => Reply::new(200, ""),
    });
    let started = Instant::now();
    let run = Run::start(Sandbox::new(), &["--deadline", "1h"]);
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| run.get_plain(HOST, upstream.address.port()));
        }
    });
    let waited = run.finish().1["waited_ms"].as_u64().unwrap();
    let waited = Duration::from_millis(waited);
    assert!((Duration::from_millis(900)..started.elapsed()).contains(&waited));
}

/// It takes the 30 s that it is about.
#[test]
fn silence_is_a_break_only_in_a_download_that_can_be_resumed() {
    const BEGUN: &str = "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n";
    let download = Upstream::start(|_, earlier| match earlier {
        0 => Reply::Raw(format!("{BEGUN}ETag: \"a\"\r\n\r\nhello").into()),
        _ => Reply::with(200, &["ETag: \"a\""], "helloworld"),
    });
    let (go_on, gone_on) = mpsc::channel::<()>();
    let gone_on = Mutex::new(Some(gone_on));
    let stream = Upstream::start(move |_, _| {
        let gone_on = gone_on.lock().unwrap().take().unwrap();
        Reply::script(move |conn| {
            conn.send(format!("{BEGUN}\r\nhello"));
            _ = gone_on.recv();
            conn.send("again");
        })
    });
    let run = Run::start(Sandbox::new(), &[]);
    let mut watcher = run.proxy();
    watcher.send(request("GET", &format!("{}/", stream.url()), &[], ""));
    let mut watched = watcher.read_head().unwrap();

    let response = run.get_plain(HOST, download.address.port());
    assert_eq!(response.text(), "helloworld");
    drop(go_on);
    watcher.read_body(&mut watched).unwrap();
    assert_eq!(watched.text(), "helloagain");
    assert!(run.finish().0.contains("resumed 1 broken download"));
}

#[test]
fn a_plain_request_keeps_the_host_that_the_tool_chose() {
    let backend = accepting();
    let run = Run::start(Sandbox::new(), &[]);
    let url = format!("http://{HOST}:{}/a", backend.address.port());
    run.proxy()
        .call(request("GET", &url, &["Host: site.example"], ""));
    assert_eq!(backend.seen()[0].header("host"), Some("site.example"));
}
