//! Judging by context: what earlier writes made, and the signs of a service on an unknown host.

mod after_write;
mod choosing;
mod recognize;

use crate::harness::{Abide, Reply, Upstream};

const QUICK: &str = "backoff: {initial: 1ms, max: 2ms}";

/// Fails every other request with the status that ends its query, as in `/a?fail=500`, and answers the rest with 200.
fn flaky(headers: &'static [&'static str], body: &'static str) -> Upstream {
    let last_failed = std::sync::Mutex::new(None);
    Upstream::start(move |request, _| {
        let status = request
            .target
            .split_once("fail=")
            .map(|(_, rest)| rest[..3].parse().unwrap());
        let mut last_failed = last_failed.lock().unwrap();
        match status.filter(|_| last_failed.take().as_ref() != Some(&request.target)) {
            Some(status) => {
                *last_failed = Some(request.target.clone());
                Reply::with(status, headers, body)
            }
            None => Reply::new(200, "{}"),
        }
    })
}

/// Whether abide got over the first failure of a request to a [`flaky`] server.
fn is_rescued(abide: &Abide, line: &str, headers: &[&str]) -> bool {
    let (method, target) = line.split_once(' ').unwrap();
    abide.call(method, target, headers, "").status == 200
}
