//! A preset's file.

use super::readiness::Readiness;
use super::route::Route;
use super::rule::Rule;
use super::values::{Entries, Located, Period, Text, Tree};

sections! {
    /// A built-in rule set.
    pub struct Preset {
        pub description: String,
        /// The service's hosts, as patterns like those of `intercept`.
        pub hosts: Vec<Text>,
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

    /// A variable that holds a service's address, and how the service's tools read it.
    pub struct AddressVariable {
        pub name: Option<Text>,
        /// The scheme of a value that has none. Default: https.
        pub scheme: Option<Text>,
        /// Whether the value is a comma-separated list.
        pub list: bool,
        /// Whether the value's path is not the service's root, so that probes do not go below it.
        pub ignore_path: bool,
        /// The variable that names the file of the server's CA.
        pub ca: Option<Text>,
        /// The variable that names the file of the client's certificate.
        pub cert: Option<Text>,
        /// The variable that names the file of the client's key.
        pub key: Option<Text>,
    }
}
