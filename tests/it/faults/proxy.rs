//! abide as the run sees it: its configuration, its listeners, and what it holds.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::ledger::{Digest, Holdings};
use super::path::{Entrance, Path, Protocol, intercepted_host, upstream_name};
use super::script::{TRANSIENT_ERROR, id_in};
use crate::harness::{Abide, Sandbox};

/// `timeouts.response` and `timeouts.idle`, for every request but the patient ones.
pub const TIMEOUT: Duration = Duration::from_millis(400);

pub struct Configuration {
    pub endpoints: [SocketAddr; 2],
    /// Each bit changes one setting. None of them changes what may be resent.
    pub variant: u8,
    pub grace: Duration,
    /// A route that breaks a promise.
    pub sabotage: Option<Value>,
}

impl Configuration {
    pub fn write(&self, sandbox: &Sandbox) {
        let mut upstreams = serde_json::Map::new();
        for back in Protocol::ALL {
            for tls in [false, true] {
                upstreams.insert(upstream_name(tls, back), self.listening(tls, back));
            }
            let mut intercepting = self.upstream(back);
            intercepting["intercept"] = intercepted_host(back).into();
            upstreams.insert(format!("intercepted-{}", back.version()), intercepting);
        }
        let limits = json!({
            "body_memory": self.either(4, "16KiB", "32KiB"),
            "total_memory": self.either(5, "64MiB", "128KiB"),
        });
        sandbox.configure(&format!(
            "upstreams: {}
limits: {limits}
forward_proxy: {{listen: 0}}
shutdown: {{grace: {:?}}}
workers: 2",
            Value::Object(upstreams),
            self.grace
        ));
    }

    fn listening(&self, tls: bool, back: Protocol) -> Value {
        let [first, second] = self
            .endpoints
            .map(|address| format!("{}://{address}", back.scheme()));
        let mut upstream = self.upstream(back);
        upstream["url"] = self.either(0, json!([first, second]), json!([second, first]));
        upstream["listen"] = 0.into();
        upstream["listen_tls"] = if tls { "auto" } else { "none" }.into();
        upstream["readiness"] = json!({
            "probes": self.either(3, json!([]), json!([{"path": "/health"}])),
            "passes": 1,
            "interval": "20ms",
        });
        upstream
    }

    /// The keys that every upstream has.
    fn upstream(&self, back: Protocol) -> Value {
        let timeout = format!("{TIMEOUT:?}");
        let mut routes = Vec::from_iter(self.sabotage.clone());
        routes.extend([
            json!({"name": "streamed", "request": {"path": "^/streamed/"}, "stream": true}),
            json!({"name": "saved", "request": {"path": "^/saved/"}, "outlive_client": true}),
            json!({
                "name": "patient",
                "request": {"path": "/patient/"},
                "deadline": "1h",
                "timeouts": {"response": "1h"},
                "max_attempts": 1_000_000,
            }),
        ]);
        json!({
            "protocol": back.version(),
            "tls": {"ca": "roots.pem"},
            "deadline": self.either(6, "10s", "1s"),
            "timeouts": {"response": timeout, "idle": timeout},
            "max_concurrent": self.either(2, json!("none"), json!(16)),
            "retry": {
                "transient_errors": TRANSIENT_ERROR,
                "rules": [{"name": "locked", "response": {"status": 423}, "action": "hold", "safe_to_resend": true}],
                "max_attempts": self.either(1, 4, 6),
                "backoff": {"initial": "1ms", "max": "8ms"},
                "budget": {"burst": 200, "per_second": 2000},
            },
            "routes": routes,
        })
    }

    fn either<T>(&self, bit: u8, off: T, on: T) -> T {
        if self.variant >> bit & 1 == 0 {
            off
        } else {
            on
        }
    }
}

/// Where one process listens.
pub struct Listeners {
    by_upstream: HashMap<String, SocketAddr>,
    forward_proxy: SocketAddr,
}

impl Listeners {
    pub fn of(abide: &Abide) -> Self {
        let status = abide.ask_admin("GET", "/status").json();
        let upstreams = status["upstreams"].as_array().unwrap().iter();
        let listener = |upstream: &Value| {
            let address = upstream["listen"].as_str()?.parse().unwrap();
            Some((upstream["name"].as_str()?.to_owned(), address))
        };
        let line: Value =
            serde_json::from_str(&abide.await_log("forward proxy listening")).unwrap();
        Self {
            by_upstream: upstreams.filter_map(listener).collect(),
            forward_proxy: line["address"].as_str().unwrap().parse().unwrap(),
        }
    }

    pub fn address(&self, path: Path) -> SocketAddr {
        match path.entrance {
            Entrance::Listener => self.by_upstream[&upstream_name(path.front.tls, path.back)],
            Entrance::Intercepted(_) | Entrance::Tunnel(_) => self.forward_proxy,
        }
    }
}

/// Spool files have no name, so one that is left open shows only here.
pub fn descriptors(abide: &Abide) -> usize {
    fs::read_dir(format!("/proc/{}/fd", abide.pid()))
        .unwrap()
        .count()
}

/// What each descriptor is, with the addresses and the state of a TCP socket as the kernel lists them.
pub fn open_files(abide: &Abide) -> Vec<String> {
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    let describe = |entry: io::Result<DirEntry>| {
        let file = fs::read_link(entry.ok()?.path())
            .ok()?
            .display()
            .to_string();
        let socket = sockets
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .find(|fields| file == format!("socket:[{}]", fields[9]));
        Some(socket.map_or(file, |fields| fields[1..5].join(" ")))
    };
    let entries = fs::read_dir(format!("/proc/{}/fd", abide.pid())).unwrap();
    entries.filter_map(describe).collect()
}

pub fn holdings(abide: &Abide) -> Holdings {
    let gauge = |name, labels: &[&str]| abide.metric(name, labels) as i64;
    Holdings {
        // Counted first, before asking for the gauges opens a connection.
        descriptors: descriptors(abide),
        spool_files: fs::read_dir(abide.sandbox.path("tmp")).unwrap().count(),
        waiting: gauge("abide_waiting_requests", &[]),
        memory_bytes: gauge("abide_buffered_bytes", &[r#"place="memory""#]),
        disk_bytes: gauge("abide_buffered_bytes", &[r#"place="disk""#]),
    }
}

fn saved_writes(sandbox: &Sandbox) -> Vec<Value> {
    let ran = sandbox.run(&["undelivered", "list", "--json"]);
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

pub fn is_delivering(sandbox: &Sandbox) -> bool {
    let writes = saved_writes(sandbox);
    writes.iter().any(|write| write["state"] == "in_flight")
}

/// The body of each saved write, as its user would recover it.
pub fn undelivered(sandbox: &Sandbox) -> HashMap<usize, Option<Digest>> {
    let recover = |write: Value| {
        let id = write["path"].as_str().and_then(id_in);
        let mut show = sandbox.command(&["undelivered", "show", write["id"].as_str().unwrap()]);
        let shown = show.output().unwrap();
        let body = shown.status.success().then(|| Digest::of(&shown.stdout));
        (id.unwrap_or_else(|| panic!("unreadable: {write}")), body)
    };
    saved_writes(sandbox).into_iter().map(recover).collect()
}
