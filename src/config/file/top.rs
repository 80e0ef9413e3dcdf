//! The top level of the file.

use super::upstream::{Tls, Upstream};
use super::values::{Address, Count, Entries, Located, OrNone, Period, Size, Span, Text, Workers};

sections! {
    /// The configuration of abide, an HTTP sidecar that adds retries and readiness gating to any tool.
    pub struct File {
        /// An upstream's keys, for every upstream. With them, `abide run` also intercepts every other host.
        pub defaults: Upstream,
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
        /// OpenTelemetry spans for requests, attempts and waits. Default: none.
        pub tracing: Option<OrNone<Located<Tracing>>>,
        /// The folder for the local CA and saved writes, made only when needed. Default: `$XDG_STATE_HOME/abide`.
        pub data_dir: Option<Text>,
        /// Threads that serve requests, or `auto` for one per core. Default: 1.
        pub workers: Option<Workers>,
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
        /// How long a client may take over a request head, or pause within an upload. Default: 30s, or none under `run`.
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
        /// Whether the words of upstreams' errors are kept, for the status page, the log and `run`. Default: true.
        pub errors: Option<bool>,
    }

    pub struct Tracing {
        /// The base URL or `unix:PATH` of a collector that takes OTLP over HTTP.
        pub endpoint: Option<Text>,
        /// Headers to send to the collector.
        pub headers: Entries<Text>,
        /// How the collector's certificate is checked, and the certificate that abide presents.
        pub tls: Tls,
        /// The `service.name` of the spans. Default: abide.
        pub service_name: Option<Text>,
        /// The share that is traced of requests without a `traceparent`. Default: 1.
        pub sample: Option<Located<f64>>,
    }
}

words! {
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
