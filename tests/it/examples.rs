//! The service examples in `config/`, as they are, each in front of a stand-in for its service.

use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::tls::{Ca, TlsFront, handshake};
use crate::harness::{Abide, Conn, Reply, Sandbox, Upstream, eventually, request};
use crate::run::Wrapped;

fn example(name: &str) -> String {
    format!("{}/config/{name}.yaml", env!("CARGO_MANIFEST_DIR"))
}

fn serve(name: &str, sandbox: Sandbox) -> Abide {
    let sandbox = sandbox.env("ABIDE_LISTEN", "127.0.0.1:0");
    Abide::spawn(
        &sandbox,
        sandbox.command(&["serve", "-c", &example(name), "--admin", "127.0.0.1:0"]),
    )
}

/// Each variable names a file with that content.
fn with_files(files: &[(&str, &str)]) -> Sandbox {
    files
        .iter()
        .fold(Sandbox::new(), |sandbox, (name, content)| {
            let path = sandbox.write(name, content);
            sandbox.env(name, path.display())
        })
}

/// A value that a stand-in and its test both hold.
fn shared<T: Default>() -> (Arc<T>, Arc<T>) {
    let value = Arc::<T>::default();
    (value.clone(), value)
}

#[test]
fn every_example_passes_check_with_nothing_set_but_its_certificates() {
    let ca = Ca::new();
    let client = ca.issue(&["client"]);
    for (name, files) in [
        ("databricks", &[][..]),
        ("cruise-control", &[]),
        ("terraform-state", &[]),
        ("juju", &[("JUJU_CA", &*ca.pem)]),
        (
            "diego",
            &[
                ("BBS_CA", &*ca.pem),
                ("BBS_CERT", &client.cert),
                ("BBS_KEY", &client.key),
            ],
        ),
    ] {
        let ran = with_files(files).run(&["check", "-c", &example(name)]);
        assert!(
            ran.code == Some(0) && !ran.stderr.contains("warning"),
            "{name}: {ran:?}"
        );
        let text = std::fs::read_to_string(example(name)).unwrap();
        assert!(
            text.starts_with("# yaml-language-server: $schema=abide.schema.json\n"),
            "{name}"
        );
    }
}

#[test]
fn databricks_creates_one_cluster_in_a_workspace_that_is_still_provisioning() {
    let creates = AtomicUsize::new(0);
    let workspace = Upstream::start(move |request, _| {
        let error = |status, code, message| {
            Reply::new(
                status,
                json!({"error_code": code, "message": message}).to_string(),
            )
        };
        match &*request.target {
            "/.well-known/databricks-config" => Reply::new(200, "{}"),
            _ if request.header("authorization") != Some("Bearer dapi1") => {
                error(401, "UNAUTHENTICATED", "no token")
            }
            "/api/2.0/clusters/list-node-types" => Reply::new(200, r#"{"node_types": []}"#),
            "/api/2.1/clusters/create" if creates.fetch_add(1, SeqCst) == 0 => error(
                400,
                "BAD_REQUEST",
                "Current organization 1 does not have any associated worker environments",
            ),
            "/api/2.1/clusters/create" => Reply::new(200, r#"{"cluster_id": "c1"}"#),
            _ => error(504, "DEADLINE_EXCEEDED", "Timed out after 60s"),
        }
    });
    let sandbox = Sandbox::new()
        .env("DATABRICKS_HOST", workspace.url())
        .env("DATABRICKS_TOKEN", "dapi1");
    let sandbox = sandbox.env("ABIDE_LISTEN", "127.0.0.1:0");
    let mut run = Wrapped::start(&sandbox, &["-c", &example("databricks"), "--wait"]);
    assert!(workspace.count("/api/2.0/clusters/list-node-types") >= 5);

    let post = |target| {
        Conn::open(run.address("DATABRICKS_HOST")).call(request(
            "POST",
            target,
            &["Authorization: Bearer dapi1"],
            "{}",
        ))
    };
    let created = post("/api/2.1/clusters/create");
    assert_eq!(
        (&created.json()["cluster_id"], created.attempts()),
        (&json!("c1"), Some(2))
    );
    assert_eq!(
        (
            post("/api/2.1/jobs/create").status,
            workspace.count("/api/2.1/jobs/create")
        ),
        (504, 1)
    );
    assert_eq!(
        run.call("DATABRICKS_HOST", "GET", "/api/2.1/clusters/list")
            .status,
        401,
        "the probe's token is not lent"
    );
    assert_eq!(run.finish(), 0);
    run.await_stderr("databricks-worker-environment x1");
}

#[test]
fn cruise_control_rebalances_once_it_has_metrics_and_hands_over_what_is_permanent() {
    const WINDOWS: &str =
        "com.linkedin.cruisecontrol.exception.NotEnoughValidWindowsException: There is no window";
    let ((ready, is_ready), rebalances) = (shared::<AtomicBool>(), AtomicUsize::new(0));
    let server = Upstream::start(move |request, _| {
        let failure = |cause: &str| {
            let message = format!("Error processing POST request '/rebalance' due to: '{cause}'.");
            Reply::new(
                500,
                json!({"errorMessage": message, "version": 1})
                    .to_string()
                    .replace('\'', r"\u0027"),
            )
        };
        match request
            .target
            .trim_start_matches("/kafkacruisecontrol/")
            .split('?')
            .next()
            .unwrap()
        {
            "state" => {
                // A goal that cannot be met keeps `isProposalReady` false for good.
                let analyzer = json!({"isProposalReady": false});
                let windows = u8::from(is_ready.load(SeqCst));
                let monitor = json!({"state": "SAMPLING", "numMonitoredWindows": windows});
                Reply::new(
                    200,
                    json!({"MonitorState": monitor, "AnalyzerState": analyzer}).to_string(),
                )
            }
            "remove_broker" => {
                failure("java.lang.IllegalArgumentException: Broker 14 does not exist.")
            }
            _ if request.header("user-task-id").is_some()
                || rebalances.fetch_add(1, SeqCst) == 0 =>
            {
                failure(WINDOWS)
            }
            _ => Reply::with(
                202,
                &["User-Task-ID: t1"],
                r#"{"version": 1, "progress": []}"#,
            ),
        }
    });
    let abide = serve(
        "cruise-control",
        Sandbox::new().env("CRUISE_CONTROL_URL", server.url()),
    );
    let target = "/kafkacruisecontrol/rebalance?json=true";
    let mut rebalance = abide.begin("POST", target, "");
    abide.await_waiting(1);
    eventually("the body fails the probe", || {
        abide.status().to_string().contains("`not` rules it out")
    });
    assert_eq!(abide.get("/kafkacruisecontrol/state?json=true").status, 200);
    let failed_task = abide.call("POST", target, &["User-Task-ID: t0"], "");
    assert_eq!((failed_task.status, server.count(target)), (500, 1));

    ready.store(true, SeqCst);
    let started = rebalance.read().unwrap();
    assert_eq!(
        (
            started.status,
            started.header("user-task-id"),
            started.attempts()
        ),
        (202, Some("t1"), Some(2))
    );
    let refused = abide.post(
        "/kafkacruisecontrol/remove_broker?brokerid=14&json=true",
        "",
    );
    assert_eq!(
        (
            refused.status,
            server.count("/kafkacruisecontrol/remove_broker")
        ),
        (500, 1)
    );
}

/// A length-delimited protobuf field.
fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let length = value.as_ref().len();
    let varint = if length < 128 {
        vec![length as u8]
    } else {
        vec![length as u8 | 0x80, (length >> 7) as u8]
    };
    [&[number << 3 | 2], &varint[..], value.as_ref()].concat()
}

/// An ActualLRPKey as field 1, which is a whole retire request. An index of 0 is left out.
fn lrp_key(guid: &str, index: u8) -> Vec<u8> {
    let index = if index == 0 {
        vec![]
    } else {
        vec![0x10, index]
    };
    field(1, [field(1, guid), index, field(3, "cf-apps")].concat())
}

fn bbs_error(kind: u8) -> Reply {
    Reply::new(
        200,
        field(1, [vec![0x08, kind], field(2, "failed")].concat()),
    )
}

#[test]
fn diego_answers_a_retire_once_that_instance_has_left_the_list() {
    const GUID: &str = "0b5c2f0e-6f1d-4c58-9a53-1d0c7c1e2a11-7e9d1c52-3b44-4f0a-8d26-5a6b7c8d9e0f";
    const DEADLOCK: u8 = 28;
    const NOT_FOUND: u8 = 13;
    let instances = Mutex::new([0, 1, 10].map(|index| lrp_key(GUID, index)).to_vec());
    // The instance that is stopping, and the lists that have been asked for since.
    let (stopping, retires) = (Mutex::new((Vec::new(), 0)), AtomicUsize::new(0));
    let bbs = Upstream::start(move |request, _| {
        let (mut instances, mut stopping) = (instances.lock().unwrap(), stopping.lock().unwrap());
        match (&*request.method, &*request.target) {
            _ if request.header("content-type") != Some("application/x-protobuf") => {
                Reply::new(415, "")
            }
            ("POST", "/v1/ping") => Reply::new(200, [0x08, 0x01]),
            ("POST", "/v1/actual_lrps/retire") if retires.fetch_add(1, SeqCst) == 0 => {
                bbs_error(DEADLOCK)
            }
            ("POST", "/v1/actual_lrps/retire") if !instances.contains(&request.body) => {
                bbs_error(NOT_FOUND)
            }
            ("POST", "/v1/actual_lrps/retire") => {
                *stopping = (request.body.clone(), 0);
                Reply::new(200, "")
            }
            ("POST", "/v1/actual_lrps/list") if request.body == field(3, GUID) => {
                stopping.1 += 1;
                match stopping.1 {
                    1 => {}
                    2 => return bbs_error(DEADLOCK),
                    _ => instances.retain(|key| *key != stopping.0),
                }
                let record = |key: &Vec<u8>| field(2, [key.clone(), field(6, "RUNNING")].concat());
                Reply::new(200, instances.iter().flat_map(record).collect::<Vec<u8>>())
            }
            _ => Reply::new(404, ""),
        }
    });
    let ca = Ca::new();
    let front = TlsFront::start(
        ca.issue(&["localhost"])
            .server_with(rustls::ALL_VERSIONS, Some(&ca)),
        bbs.address,
    );
    let client = ca.issue(&["client"]);
    let sandbox = with_files(&[
        ("BBS_CA", &ca.pem),
        ("BBS_CERT", &client.cert),
        ("BBS_KEY", &client.key),
    ]);
    let abide = serve("diego", sandbox.env("BBS_URL", front.url()));
    abide.await_state("ready");

    let retire = |index| {
        let before = bbs.count("/v1/actual_lrps/list");
        let headers = ["Content-Type: application/x-protobuf"];
        let response = abide.call(
            "POST",
            "/v1/actual_lrps/retire",
            &headers,
            lrp_key(GUID, index),
        );
        assert_eq!(
            (response.status, response.gave_up()),
            (200, None),
            "{}",
            response.text()
        );
        (
            response.body.get(3).copied(),
            bbs.count("/v1/actual_lrps/list") - before,
        )
    };
    // Still listed, an error, and then gone twice, while the other instances stay.
    assert_eq!([retire(1), retire(0)], [(None, 4); 2]);
    assert_eq!(retire(1), (Some(NOT_FOUND), 0));
    assert_eq!(bbs.count("/v1/actual_lrps/retire"), 4);
}

#[test]
fn juju_holds_a_websocket_handshake_until_two_of_three_controllers_run() {
    const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
    let (ca, handshakes) = (Ca::new(), Arc::new(AtomicUsize::new(0)));
    let controllers = [true, false, false].map(|at_first| {
        let ((running, is_running), handshakes) = (shared::<AtomicBool>(), handshakes.clone());
        running.store(at_first, SeqCst);
        let backend = Upstream::start(move |request, _| match (&*request.target, is_running.load(SeqCst)) {
            ("/health", true) => Reply::new(200, "running\n"),
            ("/health", false) => Reply::new(503, "stopping\n"),
            _ if handshakes.fetch_add(1, SeqCst) == 0 => Reply::new(503, "apiserver shutdown in progress\n"),
            _ => Reply::script(|conn| {
                conn.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n");
                conn.send(format!("Sec-WebSocket-Accept: {ACCEPT}\r\n\r\n"));
                let mut frame = [0; 8];
                conn.0.read_exact(&mut frame).unwrap();
                conn.send([0x81, 2, frame[6] ^ frame[2], frame[7] ^ frame[3]]);
            }),
        });
        (TlsFront::start(ca.issue(&["juju-apiserver"]).server(), backend.address), backend, running)
    });
    let sandbox = (1..).zip(&controllers).fold(
        with_files(&[("JUJU_CA", &ca.pem)]),
        |sandbox, (number, controller)| {
            sandbox.env(&format!("JUJU_{number}"), controller.0.address)
        },
    );
    let abide = serve("juju", sandbox);
    let local_ca =
        std::fs::read_to_string(abide.sandbox.path(".local/state/abide/ca.pem")).unwrap();
    let mut client = handshake(abide.connect(), "localhost", &local_ca).unwrap();
    let key = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
    client.send(request(
        "GET",
        "/api",
        &[
            "Connection: Upgrade",
            "Upgrade: websocket",
            "Sec-WebSocket-Version: 13",
            key,
        ],
        "",
    ));
    abide.await_waiting(1);
    eventually("one controller is ready", || {
        abide.status()["endpoints"][0]["state"] == "ready"
    });
    assert_eq!(
        (&abide.status()["state"], handshakes.load(SeqCst)),
        (&json!("waiting"), 0)
    );

    controllers[2].2.store(true, SeqCst);
    let response = client.read_head().unwrap();
    assert_eq!(
        (response.status, response.header("sec-websocket-accept")),
        (101, Some(ACCEPT))
    );
    client.send([0x81, 0x82, 1, 2, 3, 4, b'{' ^ 1, b'}' ^ 2]);
    let mut frame = [0; 4];
    client.0.read_exact(&mut frame).unwrap();
    assert_eq!(&frame, b"\x81\x02{}");
    assert_eq!(
        controllers
            .each_ref()
            .map(|controller| controller.1.count("/api")),
        [1, 0, 1]
    );
}

#[test]
fn terraform_state_is_saved_through_an_outage_after_terraform_has_died() {
    const LOCK: &str = r#"{"ID":"l1","Operation":"OperationTypeApply"}"#;
    const STATE: &str = r#"{"version": 4, "serial": 2, "lineage": "a1", "resources": []}"#;
    let ((state, stored), locked, writes) = (
        shared::<Mutex<String>>(),
        AtomicBool::new(false),
        AtomicUsize::new(0),
    );
    let backend = Upstream::start(
        move |request, _| match (&*request.method, &*request.target) {
            ("GET", "/state/prod") => Reply::new(404, ""),
            ("POST", "/state/prod/lock") if locked.swap(true, SeqCst) => Reply::new(409, LOCK),
            ("POST", "/state/prod/lock") => Reply::new(200, ""),
            ("POST", "/state/prod?ID=l1") if writes.fetch_add(1, SeqCst) == 0 => {
                Reply::new(502, "")
            }
            ("POST", "/state/prod?ID=l1") => {
                *stored.lock().unwrap() = request.text();
                Reply::new(200, "")
            }
            _ => Reply::new(400, ""),
        },
    );
    let sandbox = Sandbox::new()
        .env("STATE_URL", backend.url())
        .env("ABIDE_LISTEN", "127.0.0.1:0");
    let sandbox = sandbox.env("TF_HTTP_ADDRESS", format!("{}/state/prod", backend.url()));
    let script = "export -p; echo all-printed; read line; kill -KILL $$";
    let mut run = Wrapped::script(&sandbox, &["-c", &example("terraform-state")], script);
    run.await_stdout("all-printed");
    let address = run.address("TF_HTTP_ADDRESS");
    assert_eq!(
        run.variable("TF_HTTP_ADDRESS"),
        Some(format!("http://{address}/state/prod"))
    );

    let lock = || {
        Conn::open(address)
            .call(request("POST", "/state/prod/lock", &[], LOCK))
            .status
    };
    assert_eq!(
        [
            lock(),
            lock(),
            run.call("TF_HTTP_ADDRESS", "GET", "/state/prod").status
        ],
        [200, 409, 404]
    );
    assert!(!sandbox.path(".local").exists(), "a lock is never saved");

    backend.down();
    Conn::open(address).send(request("POST", "/state/prod?ID=l1", &[], STATE));
    run.await_stderr("POST /state/prod is");
    run.let_go();
    run.await_stderr("finishing 1 saved write");
    backend.up();
    assert_eq!(
        (run.await_exit(), state.lock().unwrap().as_str()),
        (137, STATE)
    );
    assert!(crate::saved::listed(&sandbox, "id").is_empty());
}
