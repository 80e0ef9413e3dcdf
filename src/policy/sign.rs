//! The signs by which a service is known on a host that no preset claims.

use std::sync::Arc;

use super::matcher::{RequestMatcher, ResponseMatcher};
use super::pattern::AnyOf;

#[derive(Debug, Clone)]
pub struct Sign {
    /// Such as `vault: recognize[0]`.
    pub name: String,
    /// One bit, which stands for the sign's preset among those of its upstream.
    pub preset: u64,
    /// It never reads the body.
    pub request: RequestMatcher,
    /// It matches anything if the request is enough.
    pub response: ResponseMatcher,
    /// Whether it speaks for the whole host, and not only for this exchange.
    pub is_lasting: bool,
}

/// The signs to look for on one host.
#[derive(Debug, Default)]
pub struct Signs {
    pub in_request: Vec<Arc<Sign>>,
    /// Those in a request that can be skipped unless `any_path` matches. That spares most requests a score of regexes.
    pub on_paths: Vec<Arc<Sign>>,
    pub any_path: Arc<AnyOf>,
    pub in_response: Vec<Arc<Sign>>,
}

impl Signs {
    /// If the sign has a path, `any_path` must have it too.
    pub fn add(&mut self, sign: Arc<Sign>) {
        match (sign.response.is_empty(), sign.request.path.is_empty()) {
            (false, _) => self.in_response.push(sign),
            (true, false) => self.on_paths.push(sign),
            (true, true) => self.in_request.push(sign),
        }
    }

    /// Those that a request with this path may show by itself.
    pub fn for_path(&self, path: &str) -> impl Iterator<Item = &Arc<Sign>> {
        let may_match = !self.on_paths.is_empty() && self.any_path.may_match(path.as_bytes());
        self.in_request
            .iter()
            .chain(if may_match { &self.on_paths[..] } else { &[] })
    }
}
