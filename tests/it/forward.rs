//! The forward proxy, under `serve` and `run`. Names under `.localhost` are loopback without DNS.

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

use crate::harness::tls::{Ca, TlsConn, TlsFront, handshake};
use crate::harness::{Abide, Conn, Message, Reply, Sandbox, Upstream, request};
use crate::run::Wrapped;
use crate::saved::listed;

const CA_VARIABLES: [&str; 4] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

/// An HTTPS server whose first answer is a 429, so that a 200 shows that abide read the exchange.
struct Site {
    ca: Ca,
    front: TlsFront,
    backend: Upstream,
}

impl Site {
    fn start(name: &str) -> Self {
        let (ca, backend) = (Ca::new(), throttled_once());
        Self {
            front: TlsFront::start(ca.issue(&[name]).server(), backend.address),
            ca,
            backend,
        }
    }

    fn at(&self, name: &str) -> String {
        format!("{name}:{}", self.front.address.port())
    }

    /// One in which the user has named this site's CA in `variable`.
    fn sandbox(&self, variable: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        let roots = sandbox.write("roots.pem", &self.ca.pem);
        sandbox.env(variable, roots.display())
    }
}

fn throttled_once() -> Upstream {
    Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 429 } else { 200 }, ""))
}

/// `keys` go in the map of an upstream named `cloud`.
fn serve(sandbox: &Sandbox, listen: &str, keys: &str) -> Abide {
    let upstream = format!("{{deadline: 1h, retry: {{backoff: {{initial: 1ms}}}}, {keys}}}");
    sandbox.configure(&format!(
        "upstreams: {{cloud: {upstream}}}\nforward_proxy: {{listen: '{listen}'}}"
    ));
    sandbox.serve()
}

fn local_ca(abide: &Abide) -> String {
    fs::read_to_string(abide.sandbox.path("data/ca.pem")).unwrap()
}

fn connect(proxy: SocketAddr, authority: &str) -> (u16, Conn) {
    let mut conn = Conn::open(proxy);
    conn.send(request(
        "CONNECT",
        authority,
        &[&format!("Host: {authority}")],
        "",
    ));
    (conn.read_head().unwrap().status, conn)
}

fn open_tls(proxy: SocketAddr, authority: &str, trusted: &str) -> io::Result<TlsConn> {
    let (status, conn) = connect(proxy, authority);
    assert_eq!(status, 200);
    handshake(conn, authority.split(':').next().unwrap(), trusted)
}

fn get_https(proxy: SocketAddr, authority: &str, trusted: &str) -> Message {
    open_tls(proxy, authority, trusted).unwrap().call(request(
        "GET",
        "/",
        &[&format!("Host: {authority}")],
        "",
    ))
}

fn plain(method: &str, authority: &str, body: &str) -> Vec<u8> {
    let headers = [
        &format!("Host: {authority}"),
        "Proxy-Authorization: Basic bWU6cHc=",
        "Proxy-Connection: keep-alive",
    ];
    request(method, &format!("http://{authority}/a?b"), &headers, body)
}

fn named(name: &str, upstream: &Upstream) -> String {
    format!("{name}:{}", upstream.address.port())
}

#[test]
fn an_intercepted_host_is_retried_with_what_a_signature_covers_unchanged() {
    let site = Site::start("bucket.s3.cloud.localhost");
    let abide = serve(
        &site.sandbox("SSL_CERT_FILE"),
        "0",
        "intercept: '*.cloud.localhost'",
    );
    let authority = site.at("bucket.s3.cloud.localhost");
    let headers = [
        &format!("Host: {authority}"),
        "Authorization: AWS4 signed",
        "Accept-Encoding: identity",
    ];
    let mut client = open_tls(abide.address, &authority, &local_ca(&abide)).unwrap();
    let response = client.call(request("PUT", "/a//b%2F?part=1", &headers, "bytes"));
    assert_eq!((response.status, response.attempts()), (200, Some(2)));
    for sent in site.backend.seen() {
        assert_eq!((&*sent.target, &*sent.text()), ("/a//b%2F?part=1", "bytes"));
        assert!(
            headers.iter().all(|header| sent.head.contains(header)),
            "{}",
            sent.head
        );
    }
    assert_eq!(
        site.front.names()[0].as_deref(),
        Some("bucket.s3.cloud.localhost")
    );
}

#[test]
fn the_real_certificate_is_still_verified() {
    let site = Site::start("api.cloud.localhost");
    let stranger = Site::start("api.cloud.localhost");
    let abide = serve(
        &site.sandbox("SSL_CERT_FILE"),
        "0",
        "intercept: '*.cloud.localhost'",
    );
    for authority in [
        stranger.at("api.cloud.localhost"),
        site.at("misnamed.cloud.localhost"),
    ] {
        let response = get_https(abide.address, &authority, &local_ca(&abide));
        assert!(
            response.status == 502 && response.text().contains("certificate"),
            "{}",
            response.text()
        );
    }
    assert_eq!(site.backend.count("/") + stranger.backend.count("/"), 0);
    assert_eq!(
        get_https(
            abide.address,
            &site.at("api.cloud.localhost"),
            &local_ca(&abide)
        )
        .status,
        200
    );
}

#[test]
fn plain_http_is_intercepted_in_absolute_form_and_inside_connect() {
    let abide = serve(&Sandbox::new(), "0", "intercept: '*.cloud.localhost'");
    for tunnelled in [false, true] {
        let upstream = throttled_once();
        let authority = named("api.cloud.localhost", &upstream);
        let response = match tunnelled {
            true => connect(abide.address, &authority).1.call(request(
                "GET",
                "/a?b",
                &[&format!("Host: {authority}")],
                "",
            )),
            false => abide.connect().call(plain("GET", &authority, "")),
        };
        assert_eq!((response.status, response.attempts()), (200, Some(2)));
        let sent = &upstream.seen()[1];
        assert_eq!(
            (&*sent.target, sent.header("host")),
            ("/a?b", Some(&*authority))
        );
        assert!(
            !sent.head.to_lowercase().contains("proxy-"),
            "{}",
            sent.head
        );
    }
}

#[test]
fn other_hosts_pass_untouched() {
    let abide = serve(&Sandbox::new(), "0", "intercept: '*.cloud.localhost'");
    for name in [
        "cloud.localhost",
        "notcloud.localhost",
        "api.cloud.localhost.localhost",
    ] {
        let site = Site::start(name);
        assert_eq!(
            get_https(abide.address, &site.at(name), &site.ca.pem).status,
            429,
            "{name}"
        );
    }
    let upstream = throttled_once();
    let response =
        abide
            .connect()
            .call(plain("POST", &named("other.localhost", &upstream), "bytes"));
    assert_eq!(
        (response.status, &*upstream.seen()[0].text()),
        (429, "bytes")
    );
    assert_eq!(upstream.seen()[0].header("proxy-authorization"), None);
    upstream.down();
    assert_eq!(
        connect(abide.address, &named("other.localhost", &upstream)).0,
        502
    );
    assert_eq!(abide.metric("abide_requests_total", &[]), 0.0);
}

#[test]
fn off_loopback_only_intercepted_hosts_are_served() {
    let upstream = throttled_once();
    let abide = serve(
        &Sandbox::new(),
        "0.0.0.0:0",
        "intercept: '*.cloud.localhost'",
    );
    let (proxy, other) = (
        (Ipv4Addr::LOCALHOST, abide.address.port()).into(),
        named("other.localhost", &upstream),
    );
    assert_eq!(
        (
            connect(proxy, &other).0,
            Conn::open(proxy).call(plain("GET", &other, "")).status
        ),
        (403, 403)
    );
    assert_eq!(upstream.count("/"), 0);
    assert_eq!(
        Conn::open(proxy)
            .call(plain("GET", &named("api.cloud.localhost", &upstream), ""))
            .status,
        200
    );
}

#[test]
fn a_request_inside_a_tunnel_cannot_name_another_destination() {
    let (upstream, other) = (throttled_once(), throttled_once());
    let abide = serve(&Sandbox::new(), "0", "intercept: '*.cloud.localhost'");
    let (_, mut tunnel) = connect(abide.address, &named("api.cloud.localhost", &upstream));
    tunnel.call(plain("GET", &other.address.to_string(), ""));
    assert_eq!((upstream.count("/a"), other.count("")), (2, 0));
}

#[test]
fn one_bad_host_holds_only_its_own_requests_and_no_host_becomes_a_label() {
    let (bad, good) = (
        Upstream::stopped(|_, _| Reply::new(200, "")),
        throttled_once(),
    );
    let abide = serve(&Sandbox::new(), "0", "intercept: '*.cloud.localhost'");
    let mut held = abide.connect();
    held.send(plain(
        "POST",
        &named("zebra.cloud.localhost", &bad),
        "bytes",
    ));
    abide.await_waiting(1);
    for name in ["yak.cloud.localhost", "zebra.cloud.localhost"] {
        assert_eq!(
            abide
                .connect()
                .call(plain("GET", &named(name, &good), ""))
                .status,
            200
        );
    }
    let metrics = abide.ask_admin("GET", "/metrics").text();
    assert!(
        !metrics.contains("zebra") && !metrics.contains("yak"),
        "{metrics}"
    );
    bad.up();
    assert_eq!(held.read().unwrap().status, 200);
}

#[test]
fn a_write_to_an_intercepted_host_is_saved_and_resent_to_that_host() {
    let (down, up) = (
        Upstream::stopped(|_, _| Reply::new(200, "")),
        throttled_once(),
    );
    let sandbox = Sandbox::new();
    let abide = serve(
        &sandbox,
        "0",
        "intercept: '*.cloud.localhost', routes: {outlive_client: true}",
    );
    abide
        .connect()
        .send(plain("POST", &named("one.cloud.localhost", &down), "state"));
    abide.await_waiting(1);
    // The same path on another host neither queues behind it nor replaces it.
    assert_eq!(
        abide
            .connect()
            .call(plain("POST", &named("two.cloud.localhost", &up), "other"))
            .status,
        200
    );
    drop(abide);
    down.up();
    let ran = sandbox.run(&["undelivered", "resend", &listed(&sandbox, "id")[0]]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_eq!(
        (&*down.seen()[0].target, &*down.seen()[0].text()),
        ("/a?b", "state")
    );
}

/// Tunnels every CONNECT to `to`, whatever it names, and answers plain requests itself with a 203.
fn corporate_proxy(to: SocketAddr) -> Upstream {
    Upstream::start(move |request, _| {
        if request.header("proxy-authorization") != Some("Basic Y29ycDpwdw==") {
            return Reply::new(407, "");
        }
        if request.method != "CONNECT" {
            return Reply::new(203, "");
        }
        Reply::script(move |client| {
            let mut server = Conn::open(to);
            let (mut from, mut back) = (
                server.stream().try_clone().unwrap(),
                client.stream().try_clone().unwrap(),
            );
            _ = back.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            std::thread::spawn(move || io::copy(&mut from, &mut back));
            _ = io::copy(&mut client.0, server.stream());
        })
    })
}

#[test]
fn a_corporate_proxy_is_still_the_way_out() {
    let site = Site::start("*.corp.invalid");
    let corporate = corporate_proxy(site.front.address);
    let url = format!("http://corp:pw@{}", corporate.address);
    let sandbox = site
        .sandbox("SSL_CERT_FILE")
        .env("HTTPS_PROXY", &url)
        .env("http_proxy", &url);
    let run = Wrapped::start(&sandbox, &["--intercept", "api.corp.invalid"]);
    let (proxy, bundle) = (run.address("HTTPS_PROXY"), bundle(&run));

    assert_eq!(
        get_https(proxy, "api.corp.invalid:443", &bundle).attempts(),
        Some(2)
    );
    assert_eq!(
        get_https(proxy, "other.corp.invalid:443", &site.ca.pem).status,
        200
    );
    for host in ["api.corp.invalid", "other.corp.invalid"] {
        assert_eq!(Conn::open(proxy).call(plain("GET", host, "")).status, 203);
    }
    let mut asked: Vec<String> = corporate
        .seen()
        .into_iter()
        .map(|request| request.target)
        .collect();
    asked.dedup();
    let plain = [
        "http://api.corp.invalid/a?b",
        "http://other.corp.invalid/a?b",
    ];
    assert_eq!(
        asked,
        [["api.corp.invalid:443", "other.corp.invalid:443"], plain].concat()
    );
    assert!(
        site.backend
            .seen()
            .iter()
            .all(|request| request.header("proxy-authorization").is_none())
    );
}

#[test]
fn a_wrong_password_for_the_corporate_proxy_is_not_waited_on() {
    let corporate = corporate_proxy(throttled_once().address);
    let sandbox = Sandbox::new().env(
        "HTTPS_PROXY",
        format!("http://corp:s3cret@{}", corporate.address),
    );
    let abide = serve(&sandbox, "0", "intercept: api.corp.invalid");
    let response = get_https(abide.address, "api.corp.invalid:443", &local_ca(&abide));
    assert!(
        response.status == 502 && response.text().contains("proxy"),
        "{}",
        response.text()
    );
    assert!(!(response.text() + &abide.log()).contains("s3cret"));
}

#[test]
fn abide_never_loops_into_itself() {
    // Bound but not listening, it keeps the port for abide.
    let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    reservation
        .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())
        .unwrap();
    reservation.set_reuse_address(true).unwrap();
    let own = reservation.local_addr().unwrap().as_socket().unwrap();
    let url = format!("http://localhost:{}", own.port());
    let sandbox = Sandbox::new()
        .env("HTTP_PROXY", &url)
        .env("HTTPS_PROXY", &url);
    let abide = serve(&sandbox, &own.to_string(), "intercept: '*.cloud.localhost'");

    for host in [
        "127.0.0.1",
        "localhost",
        "api.cloud.localhost",
        "[::ffff:127.0.0.1]",
    ] {
        let authority = format!("{host}:{}", own.port());
        assert_eq!(connect(own, &authority).0, 508, "{host}");
        assert_eq!(
            abide.connect().call(plain("GET", &authority, "")).status,
            508,
            "{host}"
        );
    }
    // Too long a label to be looked up. Only going direct can find that out.
    let response = abide
        .connect()
        .call(plain("GET", &format!("{}.invalid", "a".repeat(64)), ""));
    assert_eq!(
        (response.status, response.header("proxy-status")),
        (502, Some("abide; error=dns_error"))
    );
    assert!(abide.get("/").text().contains("HTTPS_PROXY"));
}

fn bundle(run: &Wrapped) -> String {
    fs::read_to_string(run.variable("SSL_CERT_FILE").unwrap()).unwrap()
}

#[test]
fn a_command_gets_the_proxy_and_a_bundle_with_its_own_roots_and_nothing_is_left_behind() {
    for variable in ["SSL_CERT_FILE", "AWS_CA_BUNDLE"] {
        let site = Site::start("*.cloud.localhost");
        let sandbox = site.sandbox(variable);
        let mut run = Wrapped::start(&sandbox, &["--intercept", "api.cloud.localhost"]);
        let proxy = run.address("HTTPS_PROXY");
        let bundle = fs::read_to_string(run.variable(variable).unwrap()).unwrap();
        assert!(
            ["HTTP_PROXY", "http_proxy", "https_proxy"]
                .iter()
                .all(|name| run.address(name) == proxy)
        );
        assert!(CA_VARIABLES.iter().all(|name| run.variable(name).is_some()));
        assert_eq!(
            get_https(proxy, &site.at("api.cloud.localhost"), &bundle).attempts(),
            Some(2)
        );
        assert_eq!(
            get_https(proxy, &site.at("tunnelled.cloud.localhost"), &bundle).status,
            200
        );

        let files = |folder: &str| fs::read_dir(sandbox.path(folder)).unwrap().count();
        assert!(!bundle.contains("PRIVATE KEY"), "the key is only in memory");
        assert_eq!(run.finish(), 0);
        assert_eq!((files("tmp"), files("")), (0, 2), "only tmp and roots.pem");
        assert_eq!(
            fs::read_to_string(sandbox.path("roots.pem")).unwrap(),
            site.ca.pem
        );
    }
}

#[test]
fn a_command_that_cannot_start_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .run(&[
                "run",
                "--intercept",
                "api.localhost",
                "--",
                "no-such-command"
            ])
            .code,
        Some(127)
    );
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn the_ca_of_a_run_is_its_own_and_cannot_vouch_for_other_hosts() {
    let (upstream, sandbox) = (throttled_once(), Sandbox::new());
    let configure = |hosts| {
        sandbox.configure(&format!(
            "upstreams: {{cloud: {{intercept: {hosts}}}}}\nlog: {{level: info}}"
        ))
    };
    configure("'*.cloud.localhost'");
    let (run, other_run) = (Wrapped::start(&sandbox, &[]), Wrapped::start(&sandbox, &[]));
    let (proxy, inside) = (
        run.address("HTTPS_PROXY"),
        named("a.b.cloud.localhost", &upstream),
    );
    assert!(open_tls(proxy, &inside, &bundle(&run)).is_ok());
    assert!(open_tls(proxy, &inside, &bundle(&other_run)).is_err());

    // A reload makes the same CA sign for hosts that it was not made for.
    configure("[bank.localhost, 127.0.0.1]");
    run.await_stderr("reloaded");
    for host in ["bank.localhost", "127.0.0.1"] {
        let error = open_tls(proxy, &named(host, &upstream), &bundle(&run))
            .err()
            .unwrap();
        assert!(
            error.to_string().contains("NameConstraintViolation"),
            "{host}: {error}"
        );
    }
}

#[test]
fn no_proxy_keeps_the_users_entries_except_those_that_lead_around_abide() {
    for (theirs, ours) in [
        ("", "localhost,127.0.0.1,::1"),
        (
            "corp.invalid, .cloud.invalid,s3.cloud.invalid:443,invalid",
            "corp.invalid,localhost,127.0.0.1,::1",
        ),
        ("*", "localhost,127.0.0.1,::1"),
    ] {
        let run = Wrapped::start(
            &Sandbox::new().env("no_proxy", theirs),
            &["--intercept", "*.cloud.invalid"],
        );
        assert_eq!(
            ["NO_PROXY", "no_proxy"].map(|name| run.variable(name).unwrap()),
            [ours; 2]
        );
    }
}

#[test]
fn a_run_that_only_tunnelled_names_the_host() {
    let upstream = throttled_once();
    let mut run = Wrapped::start(&Sandbox::new(), &["--intercept", "api.localhost"]);
    Conn::open(run.address("HTTP_PROXY")).call(plain(
        "GET",
        &named("other.localhost", &upstream),
        "",
    ));
    assert_eq!(run.finish(), 0);
    run.await_stderr("it reached other.localhost, which is not intercepted");
}
