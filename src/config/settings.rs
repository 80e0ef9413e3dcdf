//! The configuration, compiled: checked, with defaults filled in and presets folded in.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, header};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::CertifiedKey;

use super::{BaseUrl, Confirm, Diagnostic, LogFormat, LogLevel, LogRequests, Protocol};
use crate::policy::backoff::Backoff;
use crate::policy::budget::Rate;
use crate::policy::decision::Terms;
use crate::policy::host::HostPattern;
use crate::policy::matcher::{RequestMatcher, RequestView, ResponseMatcher};
use crate::policy::readiness::Thresholds;
use crate::policy::rule::{self, Rule};

/// The one TLS provider, on both sides.
pub static CRYPTO: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

pub const MAX_TARGET: usize = 60 << 10;
/// The most header lines in one message, in either direction.
pub const MAX_HEADERS: usize = 500;

#[derive(Debug)]
pub struct Config {
    pub upstreams: Vec<Arc<Upstream>>,
    pub admin: Option<Admin>,
    pub forward_proxy: Option<Listen>,
    pub limits: Limits,
    pub shutdown: Shutdown,
    pub log: Log,
    pub data_dir: PathBuf,
    pub workers: usize,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct Admin {
    pub listen: Listen,
    pub token: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listen {
    pub address: SocketAddr,
    /// Whether a free port may stand in if this one is taken.
    pub movable: bool,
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

#[derive(Debug, Clone, Copy)]
pub struct Shutdown {
    pub delay: Duration,
    pub grace: Duration,
}

#[derive(Debug, Clone, Copy)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
    pub requests: LogRequests,
}

#[derive(Debug)]
pub struct Upstream {
    pub name: Arc<str>,
    /// Empty exactly when `intercept` is not.
    pub urls: Vec<BaseUrl>,
    pub intercept: Vec<HostPattern>,
    /// Absent with `intercept`.
    pub listen: Option<Listen>,
    pub listen_tls: ListenTls,
    pub env: Vec<String>,
    pub transport: Arc<Transport>,
    pub rewrite_urls: Vec<HeaderName>,
    pub deadline: Duration,
    pub timeouts: Timeouts,
    pub max_concurrent: usize,
    pub rules: Vec<Rule>,
    pub max_attempts: Option<u32>,
    pub backoff: Backoff,
    pub budget: Option<Rate>,
    pub inspect: Inspect,
    pub readiness: Readiness,
    pub routes: Vec<Route>,
    /// The request matchers, of rules and routes, that look at the body.
    pub body_readers: Vec<RequestMatcher>,
}

#[derive(Debug, Clone)]
pub enum ListenTls {
    None,
    Auto,
    Files(Identity),
}

/// A certificate chain and its key.
#[derive(Debug, Clone)]
pub struct Identity(pub Arc<CertifiedKey>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

/// How an endpoint is spoken to.
#[derive(Debug, Default)]
pub struct Transport {
    pub protocol: Protocol,
    pub tls: Tls,
    pub preserve_host: bool,
    pub set_headers: HeaderMap,
    pub remove_headers: Vec<HeaderName>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tls {
    /// Empty for the system's roots.
    pub ca: Vec<CertificateDer<'static>>,
    pub identity: Option<Identity>,
    pub server_name: Option<ServerName<'static>>,
    pub insecure: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub connect: Duration,
    pub response: Duration,
    pub idle: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub struct Inspect {
    pub max: u64,
    pub wait: Duration,
}

#[derive(Debug)]
pub struct Readiness {
    pub probes: Vec<Probe>,
    pub thresholds: Thresholds,
    pub interval: Duration,
    pub ready_interval: Option<Duration>,
    pub timeout: Duration,
    pub quorum: usize,
}

#[derive(Debug)]
pub enum Probe {
    Tcp,
    Http(Box<HttpProbe>),
}

#[derive(Debug)]
pub struct HttpProbe {
    /// Names the probe in reasons, with no query and nothing expanded.
    pub label: String,
    /// Another server than the endpoint.
    pub origin: Option<BaseUrl>,
    pub method: Method,
    pub target: http::Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub expect: ResponseMatcher,
    pub blocked_on: Option<ResponseMatcher>,
}

/// `None` leaves a key to the later routes, and then to the upstream.
#[derive(Debug)]
pub struct Route {
    pub name: String,
    pub request: RequestMatcher,
    pub deadline: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    pub response_timeout: Option<Duration>,
    pub idle_timeout: Option<Option<Duration>>,
    pub idempotent: Option<bool>,
    pub max_attempts: Option<Option<u32>>,
    pub gate: Option<bool>,
    pub stream: Option<bool>,
    pub outlive_client: Option<bool>,
    pub confirm: Option<Confirm>,
}

/// Everything that applies to one request.
#[derive(Debug, Clone, Copy)]
pub struct Plan<'a> {
    pub terms: Terms<'a>,
    pub timeouts: Timeouts,
    pub gate: bool,
    pub stream: bool,
    pub outlive_client: bool,
    /// The route whose `confirm` applies.
    pub confirm: Option<&'a Route>,
}

impl Upstream {
    pub fn plan(&self, request: &RequestView<'_>) -> Plan<'_> {
        let routes: Vec<&Route> = self
            .routes
            .iter()
            .filter(|route| route.request.matches(request) == Some(true))
            .collect();
        macro_rules! first {
            ($key:ident) => {
                routes.iter().find_map(|route| route.$key)
            };
        }
        let outlive_client = first!(outlive_client).unwrap_or(false);
        Plan {
            terms: Terms {
                rules: &self.rules,
                backoff: self.backoff,
                deadline: first!(deadline).unwrap_or(self.deadline),
                max_attempts: first!(max_attempts).unwrap_or(self.max_attempts),
                idempotent: first!(idempotent).unwrap_or_else(|| rule::is_idempotent(request)),
            },
            timeouts: Timeouts {
                connect: first!(connect_timeout).unwrap_or(self.timeouts.connect),
                response: first!(response_timeout).unwrap_or(self.timeouts.response),
                idle: first!(idle_timeout).unwrap_or(self.timeouts.idle),
            },
            gate: first!(gate).unwrap_or(true),
            // Only a whole body can be saved.
            stream: !outlive_client
                && first!(stream).map_or_else(
                    || is_grpc(request.headers),
                    |stream| stream && !self.may_save(request),
                ),
            outlive_client,
            confirm: routes.iter().copied().find(|route| route.confirm.is_some()),
        }
    }

    /// Whether an `outlive_client` route matches, or could once the body is read.
    pub fn may_save(&self, request: &RequestView<'_>) -> bool {
        let verdict = |route: &Route| match (route.outlive_client?, route.request.matches(request))
        {
            (outlive, Some(true)) | (outlive @ true, None) => Some(outlive),
            _ => None,
        };
        self.routes.iter().find_map(verdict).unwrap_or(false)
    }

    /// Whether any rule or route that could match this request looks at its body.
    pub fn reads_request_body(&self, request: &RequestView<'_>) -> bool {
        self.body_readers
            .iter()
            .any(|matcher| matcher.matches(request) != Some(false))
    }

    /// As much as may be in memory anyway, so that a route can see all of any ordinary request.
    pub fn request_sample_size(&self) -> u64 {
        self.inspect.max.max(1 << 20)
    }

    /// Whether a client that reaches the listener acts with credentials that are not its own.
    pub fn lends_credentials(&self) -> bool {
        self.transport.tls.identity.is_some()
            || self.transport.set_headers.keys().any(is_credential)
            || self.urls.iter().any(|url| url.basic_auth.is_some())
    }
}

/// gRPC proper. gRPC-Web is ordinary HTTP.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| !rest.starts_with(b"-"))
}

/// Judged by name, and generously: vendors invent their own.
pub fn is_credential(name: &HeaderName) -> bool {
    const WORDS: [&str; 10] = [
        "authoriz",
        "cookie",
        "token",
        "secret",
        "passw",
        "credential",
        "signature",
        "session",
        "jwt",
        "assertion",
    ];
    let name = name.as_str();
    WORDS.iter().any(|word| name.contains(word))
        || (name.contains("auth") && !name.contains("author"))
        || (name.ends_with("key") && !name.ends_with("idempotency-key"))
}
