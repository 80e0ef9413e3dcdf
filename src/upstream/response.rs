//! A response from an upstream.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::body::{Payload, Quota};
use crate::config::Inspect;
use crate::message::{Fields, ResponseHead};
use crate::policy::grpc;
use crate::policy::matcher::{Content, ResponseView};
use crate::wire::Connection;

pub struct Response {
    pub head: ResponseHead,
    pub body: Payload,
    /// Present after a 101.
    pub upgraded: Option<Box<Upgraded>>,
}

/// A connection that now speaks another protocol.
pub struct Upgraded {
    pub connection: Connection,
    /// The longest that it may be silent.
    pub idle: Option<Duration>,
}

impl Response {
    pub fn new(head: ResponseHead, body: Payload) -> Box<Self> {
        Box::new(Self {
            head,
            body,
            upgraded: None,
        })
    }

    /// The response as matchers see it.
    pub fn view<'a>(&'a self, body: Content<'a>) -> ResponseView<'a> {
        ResponseView::new(&self.head, body)
    }

    /// Whether the status says so. That of a gRPC call comes last, and is waited for.
    pub async fn is_success(&mut self, quota: &Arc<Quota>, inspect: Inspect) -> bool {
        if !self.head.status.is_success() || !self.head.fields.is_grpc() {
            return self.head.status.is_success();
        }
        let until = Instant::now() + inspect.wait;
        self.body.read_ahead(quota, inspect.max, until).await;
        let trailers = self.body.trailers().map(Fields::from);
        grpc::status(trailers.as_ref().unwrap_or(&self.head.fields)) == Some(0)
    }
}
