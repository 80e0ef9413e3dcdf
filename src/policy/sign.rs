//! The signs by which a service is known on a host that no preset claims.

use std::sync::Arc;

use super::matcher::{RequestMatcher, ResponseMatcher};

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
    pub in_response: Vec<Arc<Sign>>,
}

impl FromIterator<Arc<Sign>> for Signs {
    fn from_iter<I: IntoIterator<Item = Arc<Sign>>>(signs: I) -> Self {
        let (in_request, in_response) =
            signs.into_iter().partition(|sign| sign.response.is_empty());
        Self {
            in_request,
            in_response,
        }
    }
}
