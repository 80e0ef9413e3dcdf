//! Under `run` a client gets a rescue, or what it would have got alone.

mod bodies;
mod connections;
mod failures;

use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener};
use std::{fs, thread};

use crate::harness::tls::Ca;
use crate::harness::{Conn, Reply, Sandbox, Upstream, request};
use crate::run::Wrapped;

/// A bare run, for which the tests' servers count as hosts like any other.
struct Run(Wrapped);

impl Run {
    fn bare() -> Self {
        Self::start(&Sandbox::new(), &[])
    }

    fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        Self(Wrapped::start(sandbox, flags))
    }

    fn trusting(ca: &Ca, flags: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        let roots = sandbox.write("roots.pem", &ca.pem);
        Self::start(&sandbox.env("SSL_CERT_FILE", roots.display()), flags)
    }

    fn roots(&self) -> String {
        fs::read_to_string(self.0.variable("SSL_CERT_FILE").unwrap()).unwrap()
    }

    fn proxy(&self) -> Conn {
        Conn::open(self.0.address("HTTP_PROXY"))
    }

    /// The inside of a CONNECT to a server on loopback.
    fn connect(&self, server: SocketAddr) -> Conn {
        let mut conn = self.proxy();
        conn.send(request(
            "CONNECT",
            &format!("localhost:{}", server.port()),
            &[],
            "",
        ));
        let head = conn.read_head().unwrap().head;
        assert!(
            head.starts_with("HTTP/1.1 200 Connection established\r\n"),
            "{head}"
        );
        conn
    }

    /// What abide printed.
    fn finish(mut self) -> String {
        assert_eq!(self.0.finish(), 0);
        self.0.stderr()
    }
}

/// All that is left on a connection, and how that ended.
fn rest(conn: &mut Conn<impl Read>) -> (String, Result<(), io::ErrorKind>) {
    let mut bytes = Vec::new();
    let end = conn.0.read_to_end(&mut bytes);
    (
        String::from_utf8_lossy(&bytes).into(),
        end.map(drop).map_err(|error| error.kind()),
    )
}

#[test]
fn the_heads_pass_as_they_were_written() {
    const RESPONSE: &str = "HTTP/1.1 200 Fine\r\nkeep-alive: timeout=60\r\nCONNECTION: Keep-Alive\r\nContent-Length: 0\r\n\r\n";
    let upstream = Upstream::start(|_, _| Reply::Raw(RESPONSE.into()));
    let run = Run::bare();
    let headers = ["Connection: keep-alive, TE", "TE: gzip", "x-lower: 1"];
    let sent = request("GET", "/a", &headers, "");
    assert_eq!(run.connect(upstream.address).call(&sent).head, RESPONSE);
    assert_eq!(upstream.seen()[0].head.as_bytes(), sent);

    let url = format!("{}/a", upstream.url());
    let to_proxy = [&headers[..], &["Proxy-Connection: Keep-Alive"]].concat();
    assert_eq!(
        run.proxy().call(request("GET", &url, &to_proxy, "")).head,
        RESPONSE
    );
    assert_eq!(upstream.seen()[1].head.as_bytes(), sent);
    assert_eq!(run.finish(), "");
}

#[test]
fn a_server_on_any_loopback_address_is_left_alone_unless_it_is_named() {
    let sparing = || Sandbox::new().env("ABIDE_INTERCEPT_LOOPBACK", "");
    let failing_once =
        || Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 503 } else { 200 }, ""));
    let status = |run: &Run, host: &str, port: u16| {
        run.proxy()
            .call(request("GET", &format!("http://{host}:{port}/"), &[], ""))
            .status
    };

    let run = Run::start(&sparing(), &[]);
    // The last is a name to abide, and 127.0.0.1 to the system's resolver.
    for host in ["127.0.0.1", "0.0.0.0", "api.localhost", "127.1"] {
        assert_eq!(
            status(&run, host, failing_once().address.port()),
            503,
            "{host}"
        );
    }
    // macOS has only the first address of the range.
    if let Ok(listener) = TcpListener::bind("127.0.0.2:0") {
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            let mut conn = Conn::tcp(listener.accept().unwrap().0);
            conn.read().unwrap();
            conn.send("HTTP/1.1 503 Meant\r\nContent-Length: 0\r\n\r\n");
        });
        assert_eq!(status(&run, "127.0.0.2", port), 503);
    }
    let server = failing_once();
    assert_eq!(
        run.connect(server.address)
            .call(request("GET", "/", &[], ""))
            .status,
        503
    );
    assert_eq!(run.finish(), "");

    let server = failing_once();
    let run = Run::start(&sparing().env("VAULT_ADDR", server.url()), &[]);
    assert_eq!(status(&run, "127.0.0.1", server.address.port()), 200);
    let run = Run::start(
        &sparing(),
        &["--intercept", "*", "--intercept", "api.localhost"],
    );
    assert_eq!(
        status(&run, "api.localhost", failing_once().address.port()),
        200
    );
}
