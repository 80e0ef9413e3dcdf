//! A response's head, and its body as far as it has been read.

use std::sync::Arc;

use http::response::Parts;
use tokio::time::Instant;

use super::ResponseBody;
use crate::body::{Download, Quota};
use crate::config::{Inspect, is_grpc};

pub struct Answer {
    pub head: Parts,
    pub body: Download<ResponseBody>,
}

impl Answer {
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
