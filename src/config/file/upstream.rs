//! An upstream, and how it is reached.

use super::readiness::Readiness;
use super::route::{Route, Timeouts};
use super::rule::Rule;
use super::values::{Address, Count, Either, Entries, Located, OrNone, Period, Size, Text};

sections! {
    pub struct Upstream {
        /// The base URL or `unix:PATH`, or a list of equivalent endpoints.
        pub url: Vec<Text>,
        /// Takes the requests while no endpoint of `url` is ready. Default: none.
        pub fallback: Option<Located<Fallback>>,
        /// Where clients connect: a port or `unix:PATH`. Required with several upstreams; port 0 picks one. Default: 127.0.0.1:8080.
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
        /// Go on with a download that breaks off. Default: true.
        pub resume: Option<bool>,
        /// The silence that counts as a break in a download that can be resumed. Only `run` sets it.
        #[serde(skip)]
        pub download_idle: Option<std::time::Duration>,
        /// Built-in rule sets (see `abide presets`), or files: a name with a slash, or ending in `.yaml`.
        pub presets: Vec<Text>,
        /// No attempt starts later than this after the end of the upload. Default: the preset's, or 25s.
        pub deadline: Option<Located<Period>>,
        /// Limits on each attempt.
        pub timeouts: Timeouts,
        /// The most attempts that may await a response head at once. Default: none.
        pub max_concurrent: Option<OrNone<Count>>,
        /// The most requests to send, as in `20/s`, `100/m` or `5000/h`. Default: none.
        pub rate: Option<Text>,
        /// A read with no response after this long is sent once more, and the first good answer wins. Default: none.
        pub hedge: Option<OrNone<Period>>,
        /// What is retried, and how.
        pub retry: Retry,
        /// How abide learns that the upstream is ready.
        pub readiness: Readiness,
        /// Settings for some requests. Every matching route applies; for each key, the first that sets it wins.
        pub routes: Vec<Located<Route>>,
    }

    pub struct Fallback {
        /// The standby's base URL, or a list of equivalent ones.
        pub url: Vec<Text>,
        /// As the upstream's `tls`, which the standby does not get.
        pub tls: Tls,
        /// As the upstream's `request_headers`, which the standby does not get.
        pub request_headers: RequestHeaders,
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
        /// Paces retries that do not help, or `none`. Default: it follows the traffic.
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
}

impl Upstream {
    pub fn intercepts_all(&self) -> bool {
        self.intercept.iter().any(|pattern| pattern.trim() == "*")
    }
}
