//! `--kubeconfig`. The test plays kubectl; tests/tools has the real one.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use base64::prelude::*;
use serde_json::{Value, json};

use super::Wrapped;
use crate::harness::tls::{Ca, Identity, TlsFront, handshake_as};
use crate::harness::{Conn, Message, Reply, Sandbox, Upstream, eventually, request};

/// An API server whose first answer is a 429.
struct Cluster {
    ca: Ca,
    front: TlsFront,
    backend: Upstream,
}

impl Cluster {
    /// With `clients`, it demands a certificate from that CA.
    fn start(clients: Option<&Ca>) -> Self {
        let ca = Ca::new();
        let backend =
            Upstream::start(|_, earlier| Reply::new(if earlier == 0 { 429 } else { 200 }, ""));
        let config = ca
            .issue(&["kubernetes"])
            .server_with(rustls::ALL_VERSIONS, clients);
        Self {
            front: TlsFront::start(config, backend.address),
            ca,
            backend,
        }
    }

    fn entry(&self, name: &str) -> Value {
        json!({"name": name, "cluster": {
            "server": format!("{}/k8s", self.front.url()),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.ca.pem),
            "tls-server-name": "kubernetes",
        }})
    }
}

fn context(name: &str, cluster: &str, user: &str) -> Value {
    json!({"name": name, "context": {"cluster": cluster, "user": user, "namespace": "web"}})
}

fn read(path: impl AsRef<Path>) -> Value {
    serde_yaml::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

/// The files in the command's `KUBECONFIG`, merged.
fn copy_of(run: &Wrapped) -> Value {
    let list = run.variable("KUBECONFIG").unwrap();
    let mut files = list.split(':').map(read);
    let mut merged = files.next().unwrap();
    for later in files {
        for key in ["clusters", "users", "contexts"] {
            let entries = later[key].as_array().into_iter().flatten().cloned();
            merged[key].as_array_mut().unwrap().extend(entries);
        }
    }
    merged
}

fn edit(path: impl AsRef<Path>, change: impl FnOnce(&mut Value)) {
    let mut config = read(&path);
    change(&mut config);
    fs::write(path, config.to_string()).unwrap();
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn named<'a>(config: &'a Value, kind: &str, name: &str) -> &'a Value {
    let mut entries = config[format!("{kind}s")].as_array().unwrap().iter();
    &entries.find(|entry| entry["name"] == name).unwrap()[kind]
}

fn get(config: &Value, context: &str, identity: Option<&Identity>) -> io::Result<Message> {
    let cluster = named(config, "context", context)["cluster"]
        .as_str()
        .unwrap();
    let cluster = named(config, "cluster", cluster);
    assert_eq!(cluster.get("tls-server-name"), None);
    let ca = BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap());
    let ca = String::from_utf8(ca.unwrap()).unwrap();
    let address = cluster["server"].as_str().unwrap()["https://".len()..].parse();
    let mut conn = handshake_as(Conn::open(address.unwrap()), "127.0.0.1", &ca, identity)?;
    io::Write::write_all(
        conn.stream(),
        &request("GET", "/api", &["Authorization: Bearer t"], ""),
    )?;
    conn.read()
}

#[test]
fn each_context_of_a_list_of_files_keeps_its_own_identity() {
    let (staff, strangers) = (Ca::new(), Ca::new());
    let (alice, mallory) = (staff.issue(&["alice"]), strangers.issue(&["mallory"]));
    let (strict, open) = (Cluster::start(Some(&staff)), Cluster::start(None));
    let sandbox = Sandbox::new().env("KUBECONFIG", "first:missing:more/second");
    let first = json!({
        "current-context": "alice",
        "clusters": [strict.entry("strict")],
        "users": [{"name": "mallory", "user": {
            "client-certificate-data": BASE64_STANDARD.encode(&mallory.cert),
            "client-key-data": BASE64_STANDARD.encode(&mallory.key),
        }}],
        "contexts": [context("mallory", "strict", "mallory"), context("alice", "strict", "alice")],
    });
    let second = json!({
        "current-context": "token",
        "clusters": [open.entry("strict"), open.entry("open")],
        "users": [
            {"name": "alice", "user": {"client-certificate": "alice.crt", "client-key": "alice.key"}},
            {"name": "robot", "user": {"token": "t"}},
            {"name": "gone", "user": {"client-certificate": "gone.crt", "client-key": "gone.key"}},
        ],
        "contexts": [context("token", "open", "robot"), context("stale", "open", "gone")],
    });
    let first = format!(
        "\u{feff}{}",
        serde_yaml::to_string(&first).unwrap().replace('\n', "\r\n")
    );
    sandbox.write("first", &first);
    fs::create_dir(sandbox.path("more")).unwrap();
    sandbox.write("more/second", second.to_string());
    sandbox.write("more/alice.crt", &alice.cert);
    sandbox.write("more/alice.key", &alice.key);

    let mut run = Wrapped::start(&sandbox, &["--kubeconfig"]);
    run.await_stderr("context `stale` goes around abide: cannot read its `client-certificate`");
    let list = run.variable("KUBECONFIG").unwrap();
    let [path, missing, _] = list.split(':').collect::<Vec<_>>()[..] else {
        panic!("{list}");
    };
    assert_eq!(mode(path), 0o600);
    assert!(!fs::exists(missing).unwrap());
    let copy = copy_of(&run);
    assert_eq!(copy["current-context"], "alice");
    assert_eq!(named(&copy, "context", "alice")["namespace"], "web");
    assert!(
        fs::exists(
            named(&copy, "user", "alice")["client-key"]
                .as_str()
                .unwrap()
        )
        .unwrap()
    );

    assert_eq!(
        get(&copy, "alice", Some(&alice)).unwrap().attempts(),
        Some(2)
    );
    assert!(!get(&copy, "mallory", Some(&mallory)).is_ok_and(|response| response.status < 500));
    // As with `kubectl --user`, which must not act as the context's own user.
    for (context, other) in [
        ("alice", Some(&mallory)),
        ("alice", None),
        ("token", Some(&alice)),
    ] {
        assert!(get(&copy, context, other).is_err());
    }
    run.await_stderr("choose the user and the cluster with --context");
    assert_eq!(strict.backend.count("/k8s/api"), 2);
    assert_eq!(get(&copy, "token", None).unwrap().attempts(), Some(2));
    assert_eq!(
        open.backend.seen()[1].header("authorization"),
        Some("Bearer t")
    );

    assert_eq!(run.finish(), 0);
    assert!(!fs::exists(path).unwrap());
    assert_eq!(fs::read_to_string(sandbox.path("first")).unwrap(), first);
}

#[test]
fn a_certificate_from_an_exec_plugin_is_presented_to_the_cluster() {
    let staff = Ca::new();
    let (alice, cluster) = (staff.issue(&["alice"]), Cluster::start(Some(&staff)));
    let sandbox = Sandbox::new().env("KUBECONFIG", "config");
    let credential =
        json!({"status": {"clientCertificateData": alice.cert, "clientKeyData": alice.key}});
    sandbox.write("credential", credential.to_string());
    let script = r#"cat credential; echo "$KUBERNETES_EXEC_INFO" >&2"#;
    let config = json!({
        "clusters": [cluster.entry("c")],
        "users": [{"name": "u", "user": {"exec": {"command": "sh", "args": ["-c", script], "env": null}}}],
        "contexts": [context("x", "c", "u")],
    });
    sandbox.write("config", config.to_string());
    let run = Wrapped::start(&sandbox, &["--kubeconfig"]);
    let copy = copy_of(&run);

    let exec = &named(&copy, "user", "u")["exec"];
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let variables = exec["env"].as_array().unwrap().iter();
    let info = json!({"spec": {"cluster": named(&copy, "cluster", "c")}});
    let output = sandbox
        .program(&text(&exec["command"]))
        .args(exec["args"].as_array().unwrap().iter().map(text))
        .envs(variables.map(|entry| (text(&entry["name"]), text(&entry["value"]))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .output()
        .unwrap();
    assert_eq!(
        output.stdout,
        credential.to_string().as_bytes(),
        "{output:?}"
    );
    let told: Value = serde_json::from_slice(&output.stderr).unwrap();
    assert_eq!(told["spec"]["cluster"], cluster.entry("c")["cluster"]);
    assert_eq!(get(&copy, "x", Some(&alice)).unwrap().status, 200);
}

#[test]
fn a_kubeconfig_that_cannot_be_used_is_left_to_the_command_with_a_note() {
    let current = |cluster: &str| {
        format!(
            "current-context: x\ncontexts: [{{name: x, context: {{cluster: c}}}}]\nclusters: [{{name: c, cluster: {{{cluster}}}}}]"
        )
    };
    for (content, said) in [
        (None, "there is no context in config"),
        (Some(String::new()), "there is no context in config"),
        (
            Some("clusters: [\n".into()),
            "config is not a valid kubeconfig: ",
        ),
        (Some("users: s3cret".into()), "it needs the lists"),
        (Some(current("")), "has no `server`"),
        (
            Some(current("server: 'https://a b'")),
            "its `server`: invalid URL",
        ),
        (
            Some(current("server: a, certificate-authority-data: '%'")),
            "is not base64",
        ),
        (
            Some(current("server: a, certificate-authority: gone.pem")),
            "gone.pem",
        ),
        (
            Some(current("server: a, certificate-authority: config")),
            "no PEM certificate",
        ),
    ] {
        let sandbox = Sandbox::new().env("KUBECONFIG", "config");
        if let Some(content) = content {
            sandbox.write("config", content);
        }
        let ran = sandbox.run(&["run", "--kubeconfig", "--", "printenv", "KUBECONFIG"]);
        assert_eq!((ran.code, &*ran.stdout), (Some(0), "config\n"), "{ran:?}");
        assert!(
            ran.stderr.contains(said) && !ran.stderr.contains("s3cret"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_later_document_is_ignored_and_a_repeated_key_wins_as_with_kubectl() {
    let sandbox = Sandbox::new().env("KUBECONFIG", "config");
    sandbox.write(
        "config",
        "current-context: gone
contexts: [{name: x, context: {cluster: c}}]
clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]
current-context: x
---
",
    );
    let run = Wrapped::start(&sandbox, &["--kubeconfig"]);
    assert_eq!(copy_of(&run)["current-context"], "x");
    let ran = sandbox.run(&["run", "--kubeconfig", "config", "--", "true"]);
    assert!(
        ran.code == Some(2) && ran.stderr.contains("KUBECONFIG=config"),
        "{ran:?}"
    );
}

/// One cluster, which a user with a token and a user with an exec plugin reach.
fn two_contexts(cluster: &Cluster) -> Value {
    json!({
        "current-context": "prod",
        "clusters": [cluster.entry("c")],
        "users": [
            {"name": "u", "user": {"token": "a", "tokenFile": "relative"}},
            {"name": "plugin", "user": {"exec": {"command": "./login", "args": ["old"]}}},
        ],
        "contexts": [context("prod", "c", "u"), context("staging", "c", "plugin")],
    })
}

#[test]
fn the_commands_changes_reach_the_users_file_and_nothing_of_abides_does() {
    let cluster = Cluster::start(None);
    let sandbox = Sandbox::new().env("KUBECONFIG", "link");
    let original = sandbox.write("config", two_contexts(&cluster).to_string());
    fs::set_permissions(&original, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&original, sandbox.path("link")).unwrap();
    let mut run = Wrapped::start(&sandbox, &["--kubeconfig"]);

    let change = |config: &mut Value| {
        config["current-context"] = "no".into();
        config["contexts"][1]["name"] = "no".into();
        config["contexts"].as_array_mut().unwrap().remove(0);
        config["users"][0]["user"]["token"] = "renewed".into();
        config["users"][1]["user"]["exec"]["args"] = json!(["new"]);
        let mut twin = config["clusters"][0].clone();
        twin["name"] = "twin".into();
        config["clusters"].as_array_mut().unwrap().push(twin);
    };
    edit(run.variable("KUBECONFIG").unwrap(), change);
    assert_eq!(run.finish(), 0);

    let mut expected = two_contexts(&cluster);
    change(&mut expected);
    assert_eq!(read(&original), expected);
    // kubectl would take a bare `no` for false.
    assert!(fs::read_to_string(&original).unwrap().contains("\"no\""));
    assert_eq!(mode(&original), 0o640);
    assert!(sandbox.path("link").is_symlink());
}

#[test]
fn a_change_waits_for_kubectls_lock_and_keeps_what_its_holder_wrote() {
    let cluster = Cluster::start(None);
    let sandbox = Sandbox::new().env("KUBECONFIG", "config");
    let original = sandbox.write("config", two_contexts(&cluster).to_string());
    let run = Wrapped::start(&sandbox, &["--kubeconfig"]);

    let lock = sandbox.write("config.lock", "");
    let mut theirs = read(&original);
    edit(run.variable("KUBECONFIG").unwrap(), |copy| {
        copy["current-context"] = "staging".into();
    });
    // This takes a retry's pause, in which a write that ignored the lock would be made, and then be lost.
    assert_eq!(get(&copy_of(&run), "prod", None).unwrap().status, 200);
    theirs["users"][0]["user"]["token"] = "theirs".into();
    fs::write(&original, theirs.to_string()).unwrap();
    fs::remove_file(lock).unwrap();

    // The command is still running, so this would also have survived a `kill -9`.
    eventually("both files have both changes", || {
        [read(&original), copy_of(&run)].iter().all(|config| {
            config["current-context"] == "staging"
                && config["users"][0]["user"]["token"] == "theirs"
        })
    });
}

#[test]
fn a_file_that_is_fetched_meanwhile_replaces_the_copy_and_its_route() {
    let (old, new) = (Cluster::start(None), Cluster::start(None));
    let sandbox = Sandbox::new().env("KUBECONFIG", "config");
    sandbox.write("config", two_contexts(&old).to_string());
    let mut run = Wrapped::start(&sandbox, &["--kubeconfig"]);

    let fetched = two_contexts(&new).to_string();
    let original = sandbox.write("config", &fetched);
    eventually("the copy leads to the new cluster", || {
        copy_of(&run)["clusters"] == json!([new.entry("c")])
    });
    assert_eq!(run.finish(), 0);
    assert_eq!(fs::read_to_string(original).unwrap(), fetched);
}

#[test]
fn a_script_with_kubectls_own_tls_flags_keeps_the_users_file() {
    let cluster = Cluster::start(None);
    for (call, gets_copy) in [
        (
            "kubectl get pods \\\n  --certificate-authority=ca.pem",
            false,
        ),
        ("kubectl --user bob get pods", false),
        ("helm list --kube-insecure-skip-tls-verify", false),
        ("kubectl config set-cluster c --server=a", true),
        ("kubectl get pods | curl --user me", true),
    ] {
        let sandbox = Sandbox::new().env("KUBECONFIG", "config");
        sandbox.write("config", two_contexts(&cluster).to_string());
        sandbox.write("job.sh", format!("exec printenv KUBECONFIG\n{call}"));
        let ran = sandbox.run(&["run", "--kubeconfig", "--", "sh", "job.sh"]);
        assert_eq!(ran.stdout != "config\n", gets_copy, "{call}: {ran:?}");
    }
}

#[test]
fn yes_and_no_are_booleans_as_they_are_to_kubectl() {
    let cluster = Cluster::start(None);
    let sandbox = Sandbox::new().env("KUBECONFIG", "config");
    sandbox.write(
        "config",
        format!(
            "contexts: [{{name: x, context: {{cluster: c, user: u}}}}]
clusters: [{{name: c, cluster: {{server: '{}', insecure-skip-tls-verify: yes}}}}]
users: [{{name: u, user: {{exec: {{command: login, provideClusterInfo: No}}}}}}]",
            cluster.front.url()
        ),
    );
    let copy = copy_of(&Wrapped::start(&sandbox, &["--kubeconfig"]));
    assert_eq!(
        named(&copy, "cluster", "c")["insecure-skip-tls-verify"],
        true
    );
    assert_eq!(
        named(&copy, "user", "u")["exec"]["provideClusterInfo"],
        false
    );
}
