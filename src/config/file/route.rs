//! Routes.

use super::readiness::Probe;
use super::rule::{RequestMatcher, ResponseMatcher};
use super::values::{Count, Located, OrNone, Period, Text};

sections! {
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
        /// Whether a PUT or DELETE without a condition is idempotent. Default: true, unless the presets include `auto`.
        pub idempotent_methods: Option<bool>,
        /// Replaces the upstream's `hedge`.
        pub hedge: Option<OrNone<Period>>,
        /// Replaces `retry.max_attempts`.
        pub max_attempts: Option<OrNone<Count>>,
        /// `false` skips the gate.
        pub gate: Option<bool>,
        /// Forward the request body as it arrives. gRPC does by default.
        pub stream: Option<bool>,
        /// Replaces the upstream's `resume`.
        pub resume: Option<bool>,
        /// Save the write to disk, and finish it even if the client leaves.
        pub outlive_client: Option<bool>,
        /// Retry a 307 or 308 whose target refuses connections. Default: false.
        pub check_redirects: Option<bool>,
        /// Answer only once the change can be seen.
        pub confirm: Option<Located<Confirm>>,
    }

    pub struct Timeouts {
        /// For DNS, TCP and TLS together. Default: 5s, or 30s with `intercept: '*'`.
        pub connect: Option<OrNone<Period>>,
        /// From the end of the request to the response head. Default: 10m.
        pub response: Option<OrNone<Period>>,
        /// The longest silence within a response body or a tunnel. Default: none.
        pub idle: Option<OrNone<Period>>,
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
}

words! {
    pub enum Unconfirmed {
        /// The write's own response, marked with `Abide-Gave-Up: unconfirmed`.
        #[default]
        Pass,
        /// A 504.
        Fail,
    }
}
