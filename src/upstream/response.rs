//! A response from an upstream.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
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
    /// Present if abide has made this response up, for want of the upstream's. Under `run` it is not sent.
    pub in_place_of: Option<Breakdown>,
}

/// How an exchange ended without a usable response. Under `run`, the client's exchange ends in the same way.
#[derive(Clone, Default)]
pub enum Breakdown {
    /// The connection was reset, or there never was one.
    #[default]
    Reset,
    /// It was closed in an orderly way.
    Close,
    /// An HTTP/2 stream was reset with this code.
    StreamReset(h2::Reason),
    /// The response began and broke off. It is here until someone takes it.
    Cut(Arc<Mutex<Option<Box<Response>>>>),
    /// What came is no HTTP that abide can read. It waits, unread, in the `ClientPool`.
    Unreadable,
}

impl Breakdown {
    pub fn take_cut(&self) -> Option<Box<Response>> {
        match self {
            Self::Cut(response) => response.lock().take(),
            _ => None,
        }
    }
}

impl fmt::Debug for Breakdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        std::mem::discriminant(self).fmt(f)
    }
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
            in_place_of: None,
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
