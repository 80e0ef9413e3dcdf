//! A body as it arrives from a peer, with an optional bound on its silences.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tower_http::timeout::TimeoutBody;

use super::BoxError;

pub enum Source {
    Untimed(Incoming),
    /// With the bytes left of a sized body, which `TimeoutBody` does not tell.
    Timed(Pin<Box<TimeoutBody<Incoming>>>, Option<u64>),
}

impl Source {
    pub fn new(incoming: Incoming, idle: Option<Duration>) -> Self {
        match idle.filter(|_| !incoming.is_end_stream()) {
            Some(idle) => {
                let left = incoming.size_hint().exact();
                Self::Timed(Box::pin(TimeoutBody::new(idle, incoming)), left)
            }
            None => Self::Untimed(incoming),
        }
    }
}

impl Body for Source {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Untimed(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Timed(body, left) => {
                let frame = ready!(body.as_mut().poll_frame(cx));
                let size = frame
                    .as_ref()
                    .and_then(|frame| frame.as_ref().ok()?.data_ref())
                    .map_or(0, Bytes::len);
                *left = left.map(|left| left.saturating_sub(size as u64));
                Poll::Ready(frame)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Untimed(body) if body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Untimed(body) => body.size_hint(),
            Self::Timed(_, left) => left.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}
