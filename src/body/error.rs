//! Why a body ended early.

use std::io::{self, ErrorKind};

/// It holds none of the peer's own bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error("the connection or stream ended")]
    Closed,
    #[error("the connection was reset")]
    Aborted,
    #[error("the stream was reset ({0:?})")]
    Reset(h2::Reason),
    #[error("its framing is malformed")]
    Malformed,
    #[error("nothing arrived for too long")]
    Silent,
    #[error("its temporary file cannot be read: {0}")]
    Disk(ErrorKind),
    #[error("the attempt was abandoned")]
    Withdrawn,
}

impl From<io::Error> for BodyError {
    fn from(_: io::Error) -> Self {
        Self::Aborted
    }
}

impl From<hyper::Error> for BodyError {
    fn from(_: hyper::Error) -> Self {
        Self::Closed
    }
}

impl From<h2::Error> for BodyError {
    fn from(error: h2::Error) -> Self {
        let reason = error
            .reason()
            .filter(|_| error.is_reset() && error.is_remote());
        reason.map_or(Self::Closed, Self::Reset)
    }
}
