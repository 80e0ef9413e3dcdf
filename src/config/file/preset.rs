//! A preset's file.

use super::readiness::Readiness;
use super::route::Route;
use super::rule::{RequestMatcher, ResponseMatcher, Rule};
use super::values::{Entries, Located, Period, Text, Tree};

sections! {
    /// A built-in rule set.
    pub struct Preset {
        pub description: String,
        /// The service's hosts, as patterns like those of `intercept`.
        pub hosts: Vec<Text>,
        /// Hosts that are not the service's own, although `hosts` or `recognize` would take them for it.
        pub except_hosts: Vec<Text>,
        /// Requests that the service only passes on. Its routes and its rules that retry skip them.
        pub except: Vec<RequestMatcher>,
        /// The signs by which `auto` knows the service on a host that no preset claims. One is enough.
        pub recognize: Vec<Located<Sign>>,
        /// The variables that hold the service's address.
        pub env: Vec<AddressVariable>,
        /// How to ask the service whether it is ready.
        pub readiness: Readiness,
        pub deadline: Option<Period>,
        /// How long the service's clients wait for an answer. A longer `deadline` gets a warning.
        pub client_timeout: Option<Period>,
        /// Members for abide's own JSON errors. They may use `{{message}}` and `{{status}}`.
        pub error_members: Entries<Tree>,
        pub rewrite_urls: Vec<Text>,
        pub rules: Vec<Located<Rule>>,
        pub routes: Vec<Located<Route>>,
    }

    /// Both matchers must hold.
    pub struct Sign {
        /// It cannot look at the body.
        pub request: RequestMatcher,
        /// If it looks at the body, its status defaults to 400-599.
        pub response: Option<ResponseMatcher>,
        /// What the preset then applies to. Default: `request` if the sign has a `path`, or else `host`.
        pub scope: Option<Scope>,
    }

    /// A variable that holds a service's address, and how the service's tools read it.
    pub struct AddressVariable {
        pub name: Option<Text>,
        /// The scheme of a value that has none. Default: https.
        pub scheme: Option<Text>,
        /// Whether the value is a comma-separated list.
        pub list: bool,
        /// Whether the value's path is not the service's root, so that probes do not go below it.
        pub ignore_path: bool,
        /// Whether the service has only the value's path, and what lies below it, on a host that others share.
        pub only_path: bool,
        /// The variable that names the file of the server's CA.
        pub ca: Option<Text>,
        /// The variable that names the file of the client's certificate.
        pub cert: Option<Text>,
        /// The variable that names the file of the client's key.
        pub key: Option<Text>,
    }
}

words! {
    pub enum Scope {
        /// This exchange, and later ones with the same host.
        #[default]
        Host,
        /// This exchange alone.
        Request,
    }
}
