//! Readiness and probes.

use super::rule::ResponseMatcher;
use super::values::{Count, Entries, Located, OrNone, Period, Quorum, Span, Text, Verb};

sections! {
    pub struct Readiness {
        /// Checks that must all pass. With probes the gate starts closed; without, it starts open.
        pub probes: Vec<Located<Probe>>,
        /// Headers for every `path` probe, a preset's included.
        pub headers: Entries<Text>,
        /// Consecutive passed rounds that make an endpoint ready. Default: 3.
        pub passes: Option<Count>,
        /// How long those passes must also span. Default: 0s.
        pub stable_for: Option<Span>,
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
        /// After this long unready, requests fail at once until it is ready again. Default: none, or under `run` the preset's.
        pub give_up_after: Option<OrNone<Period>>,
    }

    /// One of `path`, `url` and `tcp`.
    pub struct Probe {
        /// A path below the upstream's URL, asked with its `tls` and `request_headers`.
        pub path: Option<Text>,
        /// Any URL. It inherits no credentials.
        pub url: Option<Text>,
        /// Only connect to the endpoint.
        pub tcp: bool,
        /// With `tcp`: go around any proxy in the environment.
        pub direct: bool,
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
}

impl Probe {
    /// Gives a `path` probe these headers, in place of its own of the same names.
    pub fn add_headers(&mut self, headers: &Entries<Text>) {
        if self.path.is_none() {
            return;
        }
        let is_given = |own: &Text| {
            headers
                .0
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(own))
        };
        self.headers.0.retain(|(name, _)| !is_given(name));
        self.headers.0.extend(headers.0.iter().cloned());
    }
}
