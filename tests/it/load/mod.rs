//! How abide treats an upstream that is struggling. The figures are in the benchmark: these tests check what is
//! sent where, and in which order.

mod budget;
mod endpoints;
mod hedging;
mod observe;
mod outages;
mod pacing;
mod writes;

use crate::harness::{Abide, Reply, Sandbox, Upstream};

const QUICK: &str = "deadline: 1h\nretry: {backoff: {initial: 1ms, max: 1ms}}";

fn healthy() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

/// `keys` are more of the upstream's, in YAML's flow style.
fn serve_all(endpoints: &[&Upstream], keys: &str) -> Abide {
    let urls: Vec<String> = endpoints.iter().map(|own| own.url()).collect();
    let sandbox = Sandbox::new();
    sandbox.configure(&format!(
        "upstreams: {{api: {{url: {urls:?}, listen: 0, {keys}}}}}"
    ));
    sandbox.serve()
}
