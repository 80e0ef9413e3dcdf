//! Why an attempt got no response, and above all whether the request may have run.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use super::response::{Breakdown, Response};
use crate::policy::retry::Fault;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The name did not resolve. Nothing was sent.
    Dns,
    /// No connection could be made. Nothing was sent.
    Connect,
    /// Turned away unread, by the server or for want of a socket. It says nothing of the endpoint's health.
    Refused,
    /// The connection was already closing. Nothing ran.
    Stale,
    /// One side did not accept the other's certificate. Nothing ran, and waiting cannot help.
    Certificate,
    /// The two sides have no TLS in common. Nothing ran, and waiting cannot help.
    Tls,
    /// Some other setting is wrong, such as a proxy's. Nothing ran, and waiting cannot help.
    Setup,
    /// The connection ended after the request began. It may have run.
    Closed,
    /// No response in time. It may have run.
    Timeout,
    /// The reply was not HTTP. It may have run.
    Malformed,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    pub kind: FailureKind,
    /// Holds none of the peer's own bytes.
    pub text: String,
    pub breakdown: Breakdown,
}

impl Failure {
    pub fn new(kind: FailureKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            text: text.into(),
            breakdown: Breakdown::Reset,
        }
    }

    #[must_use]
    pub fn shown_as(self, breakdown: Breakdown) -> Self {
        Self { breakdown, ..self }
    }

    /// For a response whose body has broken off before its head was passed on.
    pub fn cut(response: Box<Response>) -> Self {
        let status = response.head.status.as_u16();
        let text = format!("the upstream's {status} response broke off");
        let response = Breakdown::Cut(Arc::new(Some(response).into()));
        Self::new(FailureKind::Closed, text).shown_as(response)
    }

    pub fn closed() -> Self {
        Self::new(
            FailureKind::Closed,
            "the upstream closed the connection without a response",
        )
    }

    pub fn stale() -> Self {
        Self::new(
            FailureKind::Stale,
            "the upstream closed the connection before the request",
        )
    }

    pub fn timeout() -> Self {
        Self::new(FailureKind::Timeout, "no response within timeouts.response")
    }

    pub fn malformed(why: impl Display) -> Self {
        Self::new(
            FailureKind::Malformed,
            format!("the upstream's response is malformed: {why}"),
        )
    }

    /// What it proves.
    pub fn fault(&self) -> Fault {
        match self.kind {
            FailureKind::Dns | FailureKind::Connect => Fault::Unreachable,
            FailureKind::Refused | FailureKind::Stale => Fault::NotSent,
            FailureKind::Certificate | FailureKind::Tls | FailureKind::Setup => {
                Fault::Misconfigured
            }
            FailureKind::Closed | FailureKind::Timeout => Fault::MaybeSent,
            FailureKind::Malformed => Fault::Malformed,
        }
    }

    pub fn may_have_run(&self) -> bool {
        self.fault().may_have_run()
    }

    /// Whether only a person can put it right.
    pub fn is_misconfiguration(&self) -> bool {
        self.fault() == Fault::Misconfigured
    }
}

/// The first of an error and its causes that has this type.
pub(super) fn find_cause<'a, T: Error + 'static>(
    error: &'a (dyn Error + 'static),
) -> Option<&'a T> {
    // `io::Error::source` skips the error that it wraps, so that is looked into.
    let cause_of = |error: &&'a (dyn Error + 'static)| match error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::get_ref)
    {
        Some(inner) => Some(inner as &(dyn Error + 'static)),
        None => (*error).source(),
    };
    std::iter::successors(Some(error), cause_of).find_map(|cause| cause.downcast_ref())
}
