//! A response's head, and its body as far as it has been read.

use std::sync::Arc;

use http::Version;
use http::response::Parts;
use hyper::ext::ReasonPhrase;
use tokio::time::Instant;

use super::ResponseBody;
use crate::body::{Download, Quota};
use crate::config::{Inspect, is_grpc};
use crate::policy::matcher::{Content, ResponseView};

pub struct Answer {
    pub head: Parts,
    pub body: Download<ResponseBody>,
}

impl Answer {
    /// The response as matchers see it.
    pub fn view<'a>(&'a self, body: Content<'a>) -> ResponseView<'a> {
        let head = &self.head;
        // hyper keeps the phrase only if it is not the usual one.
        let reason = match head.extensions.get::<ReasonPhrase>() {
            Some(phrase) => phrase.as_bytes(),
            None if head.version == Version::HTTP_2 => b"",
            None => head.status.canonical_reason().unwrap_or("").as_bytes(),
        };
        ResponseView {
            status: head.status,
            reason,
            headers: &head.headers,
            body,
        }
    }

    /// Whether the status says so. That of a gRPC call comes last, and is waited for.
    pub async fn is_success(&mut self, quota: &Arc<Quota>, inspect: Inspect) -> bool {
        if !self.head.status.is_success() || !is_grpc(&self.head.headers) {
            return self.head.status.is_success();
        }
        self.body
            .read_ahead(quota, inspect.max, Instant::now() + inspect.wait)
            .await;
        self.body
            .trailers()
            .unwrap_or(&self.head.headers)
            .get("grpc-status")
            .is_some_and(|status| status == "0")
    }
}
