//! The whole configuration, and the sections that belong to no upstream.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use etcetera::base_strategy::{BaseStrategy, Xdg};

use super::listeners::{Admin, Listen, Listeners, Purpose};
use super::tracing::Tracing;
use super::upstream::Upstream;
use super::{added, auto};
use crate::config::added::Added;
use crate::config::file::values::{FOREVER, OrNone, Text, Workers};
use crate::config::file::{self, File, LogFormat, LogLevel, LogRequests};
use crate::config::load::diagnostic::{Diagnostic, Fault};
use crate::config::load::inputs::Inputs;
use crate::config::load::node::Origin;

#[derive(Debug)]
pub struct Config {
    pub purpose: Purpose,
    /// The file that it was read from.
    pub file: Option<PathBuf>,
    /// Whether nothing named an upstream, so that this is a bare run with the file's `defaults`.
    pub is_bare: bool,
    /// The values of `--upstream`, as typed. They may hold a password.
    pub upstream_flags: Vec<String>,
    /// `--observe`: nothing is held or resent, and abide only says what it would have done.
    pub observe: bool,
    pub upstreams: Vec<Arc<Upstream>>,
    pub admin: Option<Admin>,
    pub forward_proxy: Option<Listen>,
    pub limits: Limits,
    pub shutdown: Shutdown,
    pub log: Log,
    pub tracing: Option<Arc<Tracing>>,
    pub data_dir: PathBuf,
    pub workers: usize,
    pub warnings: Vec<Diagnostic>,
}

impl Config {
    pub(in crate::config) fn compile(
        file: File,
        added: &Added,
        purpose: Purpose,
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<Self, Fault> {
        const NO_UPSTREAM: &str =
            "there is no upstream\nadd `upstreams:`, a name under that, and a `url:`";
        let mut declared = match file.upstreams {
            Some(declared) if !declared.0.is_empty() => declared.value.0,
            _ => return Err(Fault::from_lines(NO_UPSTREAM).at(Origin::Node(0))),
        };
        let first_added = declared.len();
        added::extend(&mut declared, added)?;
        // These have the rest of `defaults` from the upstream whose policy they copy.
        for (_, upstream) in declared.iter_mut().skip(first_added) {
            upstream.request_headers = file.defaults.request_headers.clone();
        }
        if purpose == Purpose::Private {
            added::limit_silent_downloads(&mut declared);
        }

        let mut listeners = Listeners::new(purpose);
        let admin = listeners.admin(file.admin, inputs)?;
        let intercepted = declared
            .iter()
            .find_map(|(_, written)| written.intercept.first());
        let forward_proxy = listeners.forward_proxy(file.forward_proxy, intercepted)?;

        let listening = declared
            .iter()
            .filter(|(_, written)| written.intercept.is_empty());
        let several_listen = listening.count() > 1;
        let mut upstreams = Vec::new();
        for (position, (name, written)) in declared.iter().enumerate() {
            let mut upstream = auto::compile(name, written, purpose, inputs, warnings)?;
            // An upstream in the file must not get the user's certificate by taking an added one's name.
            if position >= first_added {
                added::set_tls(&mut upstream, added);
            }
            if upstream.intercept.is_empty() {
                let listen = listeners.upstream(name, written, several_listen, inputs)?;
                upstream.listen = Some(listen);
            }
            let listen = upstream.listen.as_ref().or(forward_proxy.as_ref());
            let exposed = listen.is_some_and(|listen| !listen.address.ip().is_loopback());
            if exposed && upstream.lends_credentials() {
                warnings.push(name.fault(
                    "this upstream adds credentials, and its listener is not on loopback\n\
                     anyone who can connect acts with them; listen on 127.0.0.1",
                ));
            }
            if exposed && upstream.urls.iter().any(|url| url.socket.is_some()) {
                warnings.push(name.fault(
                    "this upstream is a Unix socket, and its listener is not on loopback\n\
                     anyone who can connect uses the socket as abide's user; listen on a `unix:` path",
                ));
            }
            upstreams.push(Arc::new(upstream));
        }
        for (upstream, (_, written)) in upstreams.iter().zip(&declared) {
            for (url, text) in upstream.urls.iter().zip(&written.url) {
                listeners.refuse_loop(url, text)?;
            }
        }
        let tracing = match file.tracing {
            Some(OrNone(Some(written))) => {
                Some(Tracing::compile(&written, &listeners, inputs, warnings)?)
            }
            _ => None,
        };
        warnings.append(&mut listeners.warnings);

        Ok(Self {
            purpose,
            file: None,
            is_bare: false,
            upstream_flags: Vec::new(),
            observe: false,
            upstreams,
            admin,
            forward_proxy,
            limits: Limits::compile(&file.limits, purpose),
            shutdown: Shutdown::compile(&file.shutdown),
            log: Log::compile(&file.log, purpose),
            tracing: tracing.map(Arc::new),
            data_dir: data_dir(file.data_dir, inputs),
            workers: workers(file.workers),
            warnings: Vec::new(),
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub waiting: usize,
    pub body_memory: u64,
    pub body: u64,
    pub total_memory: u64,
    pub total_disk: u64,
    pub stall: Duration,
}

impl Limits {
    fn compile(written: &file::Limits, purpose: Purpose) -> Self {
        // Under `run` a tool gets no time limit that it did not have.
        let default_stall = match purpose {
            Purpose::Private => FOREVER,
            _ => Duration::from_secs(30),
        };
        Self {
            waiting: written.waiting.map_or(10_000, OrNone::count_or_max),
            body_memory: written.body_memory.map_or(1 << 20, OrNone::bytes_or_max),
            body: written.body.map_or(1 << 30, OrNone::bytes_or_max),
            total_memory: written.total_memory.map_or(64 << 20, OrNone::bytes_or_max),
            total_disk: written.total_disk.map_or(4 << 30, OrNone::bytes_or_max),
            stall: written.stall.map_or(default_stall, OrNone::or_forever),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Shutdown {
    pub delay: Duration,
    pub grace: Duration,
}

impl Shutdown {
    fn compile(written: &file::Shutdown) -> Self {
        Self {
            delay: written.delay.map_or(Duration::ZERO, |delay| delay.0),
            grace: match written.grace {
                None => Duration::from_secs(25),
                Some(OrNone(None)) => FOREVER,
                Some(OrNone(Some(grace))) => grace.0,
            },
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
    pub requests: LogRequests,
    pub errors: bool,
}

impl Log {
    fn compile(written: &file::Log, purpose: Purpose) -> Self {
        // A private proxy shares its terminal with a tool, and prints its own summary instead of a log.
        let default_level = if purpose == Purpose::Private && written.requests.is_none() {
            LogLevel::Error
        } else {
            LogLevel::Info
        };
        Self {
            format: written.format,
            level: written.level.unwrap_or(default_level),
            requests: written.requests.unwrap_or_default(),
            errors: written.errors.unwrap_or(true),
        }
    }
}

pub fn data_dir(written: Option<Text>, inputs: &Inputs) -> PathBuf {
    if let Some(path) = written {
        return inputs.resolve(&path.value);
    }
    // Read here because etcetera ignores the variable when it is relative, or when the user has no home.
    let named = env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty());
    let state = match named {
        Some(path) => Some(path.into()),
        None => Xdg::new().ok().and_then(|folders| folders.state_dir()),
    };
    state.unwrap_or(".local/state".into()).join("abide")
}

fn workers(written: Option<Workers>) -> usize {
    match written {
        None => 1,
        Some(Workers(Some(count))) => count as usize,
        Some(Workers(None)) => std::thread::available_parallelism().map_or(1, usize::from),
    }
}
