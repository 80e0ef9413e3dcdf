//! The configuration as the user writes it. The comments here are the descriptions in the JSON Schema.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{
    Address, Count, Either, Entries, Located, OrNone, Period, Quorum, Size, Span, Status, Text,
    Verb, Workers,
};

/// A section: every key is optional, and an unknown one is an error.
macro_rules! sections {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $item
    )*};
}

/// A choice of words, the first marked one being the default.
macro_rules! words {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        $item
    )*};
}

sections! {
    /// The configuration of abide, an HTTP sidecar that adds retries and readiness gating to any tool.
    pub struct File {
        /// The services behind abide, by name. The name is the label in metrics and logs.
        pub upstreams: Option<Located<Entries<Upstream>>>,
        /// The listener for health, metrics and status, or `none`.
        pub admin: Option<OrNone<Admin>>,
        /// The listener for `HTTP_PROXY` and `HTTPS_PROXY`, through which `intercept` hosts are reached.
        pub forward_proxy: Option<OrNone<ForwardProxy>>,
        /// Bounds on what all upstreams together may hold.
        pub limits: Limits,
        /// What happens on SIGTERM or SIGINT.
        pub shutdown: Shutdown,
        /// What goes to stderr.
        pub log: Log,
        /// The folder for the local CA and saved writes, made only when needed. Default: `$XDG_STATE_HOME/abide`.
        pub data_dir: Option<Text>,
        /// Threads that serve requests, or `auto` for one per core. Default: 1.
        pub workers: Option<Workers>,
    }

    pub struct Upstream {
        /// The base URL, or a list of equivalent endpoints.
        pub url: Vec<Text>,
        /// Where clients connect. Required with several upstreams; port 0 picks one. Default: 127.0.0.1:8080.
        pub listen: Option<Located<Address>>,
        /// Serve TLS: `auto` (signed by abide's local CA), or `{cert, key}`. Default: none.
        pub listen_tls: Option<Located<Either<ListenTlsMode, Identity>>>,
        /// Instead of `url`: hosts reached through `forward_proxy`. `*` stands for one or more labels.
        pub intercept: Vec<Text>,
        /// The environment variables that `abide run` points at the listener.
        pub env: Vec<Text>,
        /// Send the client's Host header, not the upstream's. Default: false.
        pub preserve_host: bool,
        /// The HTTP version spoken to the upstream. Default: auto.
        pub protocol: Protocol,
        /// How the upstream's certificate is checked, and the certificate that abide presents.
        pub tls: Tls,
        /// Changes to the headers of every request and probe.
        pub request_headers: RequestHeaders,
        /// Response headers in which the upstream's URL becomes the listener's. Default: Location, Content-Location, Link.
        pub rewrite_urls: Option<Vec<Text>>,
        /// Built-in rule sets. See `abide presets`.
        pub presets: Vec<Text>,
        /// No attempt starts later than this after the end of the upload. Default: the preset's, or 25s.
        pub deadline: Option<Period>,
        /// Limits on each attempt.
        pub timeouts: Timeouts,
        /// The most attempts that may await a response head at once. Default: none.
        pub max_concurrent: Option<OrNone<Count>>,
        /// What is retried, and how.
        pub retry: Retry,
        /// How abide learns that the upstream is ready.
        pub readiness: Readiness,
        /// Settings for some requests. Every matching route applies; for each key, the first that sets it wins.
        pub routes: Vec<Located<Route>>,
    }

    pub struct Identity {
        /// A PEM file with the certificate, followed by its chain.
        pub cert: Option<Text>,
        /// A PEM file with the private key.
        pub key: Option<Text>,
    }

    pub struct Tls {
        /// A PEM file of certificates to trust, instead of the system's.
        pub ca: Option<Text>,
        /// A PEM file with abide's client certificate, followed by its chain.
        pub cert: Option<Text>,
        /// A PEM file with the client certificate's private key.
        pub key: Option<Text>,
        /// The name to ask for and to verify. Default: the URL's host.
        pub server_name: Option<Text>,
        /// Accept any certificate. Default: false.
        pub insecure: bool,
    }

    pub struct RequestHeaders {
        /// Headers to add, replacing the client's.
        pub set: Entries<Text>,
        /// Headers to drop.
        pub remove: Vec<Text>,
    }

    pub struct Timeouts {
        /// For DNS, TCP and TLS together. Default: 5s.
        pub connect: Option<OrNone<Period>>,
        /// From the end of the request to the response head. Default: 10m.
        pub response: Option<OrNone<Period>>,
        /// The longest silence within a response body or a tunnel. Default: none.
        pub idle: Option<OrNone<Period>>,
    }

    pub struct Retry {
        /// Body regexes for statuses of 400 and above that are handed over at once.
        pub permanent_errors: Vec<Text>,
        /// Rules, tried in order after `permanent_errors`. The first match decides.
        pub rules: Vec<Located<Rule>>,
        /// Body regexes for statuses of 400 and above that are retried, whatever the method.
        pub transient_errors: Vec<Text>,
        /// Names of preset or standard rules to switch off.
        pub disable_rules: Vec<Text>,
        /// The most sends of one request, counting the first. Default: none.
        pub max_attempts: Option<OrNone<Count>>,
        /// The wait between attempts.
        pub backoff: Backoff,
        /// Paces retries that do not help, or `none`.
        pub budget: Option<OrNone<Budget>>,
        /// How much of a response body rules may read.
        pub inspect: Inspect,
    }

    pub struct Backoff {
        /// The first wait. Default: 200ms.
        pub initial: Option<Located<Period>>,
        /// The longest wait. Default: 5s.
        pub max: Option<Period>,
        /// How much each wait grows. Default: 2.
        pub multiplier: Option<Located<f64>>,
        /// How much of each wait is left to chance. Default: equal.
        pub jitter: Jitter,
    }

    pub struct Budget {
        /// Retries that may start at once. Default: 100.
        pub burst: Option<Count>,
        /// Retries per second after that. Default: 10.
        pub per_second: Option<Located<f64>>,
    }

    pub struct Inspect {
        /// The most decoded bytes to read. Default: 256KiB.
        pub max: Option<OrNone<Size>>,
        /// The longest wait for them. Default: 2s.
        pub wait: Option<OrNone<Period>>,
    }

    pub struct Rule {
        /// The label in metrics and logs.
        pub name: Option<Text>,
        /// Which requests the rule is for. Default: all.
        pub request: RequestMatcher,
        /// Which responses the rule is for. Its status defaults to 400-599.
        pub response: ResponseMatcher,
        /// What to do on a match. Default: retry.
        pub action: Action,
        /// Retry even a request that is not idempotent. Default: false.
        pub safe_to_resend: bool,
        /// How long to retry from the rule's first match. Never beyond the request's deadline.
        pub deadline: Option<Period>,
        /// Where to find the server's delay, or a fixed one. The first that can be read is used.
        pub delay: Vec<Located<Either<Span, Delay>>>,
    }

    pub struct Delay {
        /// The response header that holds the delay.
        pub header: Option<Text>,
        /// A regex whose first group, in the response body, holds the delay.
        pub body: Option<Text>,
        /// How the delay is written. Default: seconds.
        pub format: DelayFormat,
    }

    /// Every part that is given must hold. A list means any of its items.
    pub struct RequestMatcher {
        /// HTTP methods.
        pub method: Vec<Verb>,
        /// A regex searched for in the client's path, without the query.
        pub path: Vec<Text>,
        /// A regex searched for in the query, without the `?`.
        pub query: Vec<Text>,
        /// Header names, and regexes that must match a whole value.
        pub headers: Entries<Vec<Text>>,
        /// A regex searched for in the body.
        pub body: Vec<Text>,
        /// Matchers that must fail.
        pub not: Vec<RequestMatcher>,
    }

    /// Every part that is given must hold. A list means any of its items.
    pub struct ResponseMatcher {
        /// Codes, classes such as `5xx`, or ranges such as `420-429`.
        pub status: Vec<Status>,
        /// Header names, and regexes that must match a whole value.
        pub headers: Entries<Vec<Text>>,
        /// A regex searched for in the decoded body.
        pub body: Vec<Text>,
        /// JSONPaths, and regexes that must match a whole selected value.
        pub json: Entries<Vec<Text>>,
        /// Matchers that must fail.
        pub not: Vec<ResponseMatcher>,
    }

    pub struct Readiness {
        /// Checks that must all pass. With probes the gate starts closed; without, it starts open.
        pub probes: Vec<Located<Probe>>,
        /// Consecutive passed rounds that make an endpoint ready. Default: 3.
        pub passes: Option<Count>,
        /// Consecutive failed rounds that end readiness. Default: 2.
        pub failures: Option<Count>,
        /// Between rounds while not ready. Default: 1s.
        pub interval: Option<Period>,
        /// Between rounds once ready. `none` stops probing until the gate closes. Default: 10s.
        pub ready_interval: Option<OrNone<Period>>,
        /// For each probe. Default: 5s.
        pub timeout: Option<Period>,
        /// Ready endpoints needed, or `all`. Above 1 needs probes. Default: 1.
        pub quorum: Option<Located<Quorum>>,
    }

    /// One of `path`, `url` and `tcp`.
    pub struct Probe {
        /// A path below the upstream's URL, asked with its `tls` and `request_headers`.
        pub path: Option<Text>,
        /// Any URL. It inherits no credentials.
        pub url: Option<Text>,
        /// Only connect to the endpoint.
        pub tcp: bool,
        /// The HTTP method. Default: GET.
        pub method: Option<Verb>,
        /// Headers to send.
        pub headers: Entries<Text>,
        /// A body to send.
        pub body: Option<Text>,
        /// A binary body to send.
        pub body_base64: Option<Text>,
        /// The response that passes. Its status defaults to 2xx.
        pub expect: Option<ResponseMatcher>,
        /// A response that waiting cannot cure.
        pub blocked_on: Option<ResponseMatcher>,
    }

    pub struct Route {
        /// The label in logs.
        pub name: Option<Text>,
        /// Which requests the route is for. Default: all.
        pub request: RequestMatcher,
        /// Replaces the upstream's deadline.
        pub deadline: Option<Period>,
        /// Replace the upstream's timeouts.
        pub timeouts: Timeouts,
        /// Whether running the request twice is harmless, whatever its method.
        pub idempotent: Option<bool>,
        /// Replaces `retry.max_attempts`.
        pub max_attempts: Option<OrNone<Count>>,
        /// `false` skips the gate.
        pub gate: Option<bool>,
        /// Forward the request body as it arrives. gRPC does by default.
        pub stream: Option<bool>,
        /// Save the write to disk, and finish it even if the client leaves.
        pub outlive_client: Option<bool>,
        /// Answer only once the change can be seen.
        pub confirm: Option<Located<Confirm>>,
    }

    pub struct Confirm {
        /// The responses to confirm. Its status defaults to 2xx.
        pub when: ResponseMatcher,
        /// The follow-up request. It may use `{{path}}`, `{{location}}`, `{{json:$.id}}` and the route's named groups.
        pub probe: Option<Located<Probe>>,
        /// Consecutive passes needed, on every ready endpoint. Default: 2.
        pub passes: Option<Count>,
        /// Between rounds. Default: 500ms.
        pub interval: Option<Period>,
        /// What the client gets if the change is never seen. Default: pass.
        pub unconfirmed: Unconfirmed,
    }

    pub struct Admin {
        /// Where it listens. Default: 127.0.0.1:9901.
        pub listen: Option<Located<OrNone<Address>>>,
        /// A bearer token for everything but health, readiness and metrics. Without one, only loopback may ask.
        pub token: Option<Text>,
    }

    pub struct ForwardProxy {
        /// Where it listens. Default: 127.0.0.1:8888.
        pub listen: Option<Located<Address>>,
    }

    pub struct Limits {
        /// Requests that may wait at once. Default: 10000.
        pub waiting: Option<OrNone<Count>>,
        /// A larger body is kept on disk. Default: 1MiB.
        pub body_memory: Option<OrNone<Size>>,
        /// A larger request body is sent once, and never retried. Default: 1GiB.
        pub body: Option<OrNone<Size>>,
        /// All bodies in memory together. Beyond it they go to disk. Default: 64MiB.
        pub total_memory: Option<OrNone<Size>>,
        /// All bodies on disk together, saved writes included. Default: 4GiB.
        pub total_disk: Option<OrNone<Size>>,
        /// How long a client may take over a request head, or pause within an upload. Default: 30s.
        pub stall: Option<OrNone<Period>>,
    }

    pub struct Shutdown {
        /// How long to keep accepting while /readyz already fails. Default: 0s.
        pub delay: Option<Span>,
        /// How long requests then have to finish. Default: 25s.
        pub grace: Option<OrNone<Span>>,
    }

    pub struct Log {
        /// The shape of a line. Default: text.
        pub format: LogFormat,
        /// The least severe lines to show. Default: info.
        pub level: Option<LogLevel>,
        /// Which requests get a line. Default: eventful.
        pub requests: Option<LogRequests>,
    }

    /// A built-in rule set.
    pub struct Preset {
        pub description: String,
        pub deadline: Option<Period>,
        pub rewrite_urls: Vec<Text>,
        pub rules: Vec<Located<Rule>>,
        pub routes: Vec<Located<Route>>,
    }
}

words! {
    pub enum ListenTlsMode {
        /// Plain HTTP.
        #[default]
        None,
        /// A certificate from the local CA in `data_dir`.
        Auto,
    }

    pub enum Protocol {
        /// What TLS negotiates. Without TLS, HTTP/2 for gRPC and HTTP/1.1 for the rest.
        #[default]
        Auto,
        /// Always HTTP/1.1.
        Http1,
        /// HTTP/2, except for upgrades.
        Http2,
    }

    pub enum Jitter {
        /// Between half of the wait and all of it.
        #[default]
        Equal,
        /// Between nothing and all of the wait.
        Full,
        /// Exactly the wait.
        None,
    }

    pub enum Action {
        /// Send the request again.
        #[default]
        Retry,
        /// Hand the response over at once.
        Pass,
        /// Retry, and close the gate for everyone.
        Hold,
    }

    pub enum DelayFormat {
        /// Seconds to wait, fractions allowed.
        #[default]
        Seconds,
        /// Milliseconds to wait.
        Milliseconds,
        /// Such as `1m30s`.
        Duration,
        /// A moment, in seconds since 1970.
        Epoch,
        /// A moment, as an HTTP date or in RFC 3339.
        Date,
    }

    pub enum Unconfirmed {
        /// The write's own response, marked with `Abide-Gave-Up: unconfirmed`.
        #[default]
        Pass,
        /// A 504.
        Fail,
    }

    pub enum LogFormat {
        #[default]
        Text,
        Json,
    }

    pub enum LogLevel {
        Error,
        #[serde(alias = "warning")]
        Warn,
        #[default]
        Info,
        #[serde(alias = "trace")]
        Debug,
    }

    pub enum LogRequests {
        /// Those that were retried, held or given up.
        #[default]
        Eventful,
        /// Every request.
        All,
        /// No request.
        None,
    }
}
