//! Sends a request while its response is awaited, since a server may answer before it has read it all.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::failure::Failure;
use crate::body::Upload;
use crate::config::Timeouts;
use crate::wire::{Connection, WriteError};

/// How long an upload may go on after the upstream has refused it.
const MAX_REFUSED_UPLOAD: Duration = Duration::from_millis(250);

/// The `100 Continue` that a client is waiting for. It is held back until the upstream has sent its own, so that
/// nothing is uploaded to a server that refuses the request.
pub struct GoAhead(Mutex<Option<(Connection, &'static [u8])>>);

impl GoAhead {
    /// Takes over the interim response that `client` is owed, if there is one.
    pub fn hold_back(client: &Connection) -> Option<Box<Self>> {
        let interim = std::mem::take(&mut client.lock().interim);
        (!interim.is_empty()).then(|| Box::new(Self(Some((client.clone(), interim)).into())))
    }

    /// Only the first call sends it.
    pub fn give(&self) {
        if let Some((client, interim)) = self.0.lock().take() {
            let mut client = client.lock();
            client.interim = interim;
            // The reader of the body writes whatever the socket has no room for now.
            _ = client.poll_interim(&mut Context::from_waker(Waker::noop()));
        }
    }
}

/// Dropping it stops the upload.
pub enum UploadTask {
    Running(AbortOnDropHandle<Result<(), WriteError>>),
    Sent,
    /// The upstream stopped reading. Its answer may still be on the way.
    Unread,
    /// The client's body broke off, so no answer will come.
    Broken,
}

impl UploadTask {
    /// Most requests fit the socket's buffer and are sent here. Only the others get a task.
    pub fn start(sending: impl Future<Output = Result<(), WriteError>> + Send + 'static) -> Self {
        let mut sending = Box::pin(sending);
        // A task is polled as soon as it is spawned, and leaves its own waker then.
        match sending
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(result) => Self::ended(result),
            Poll::Pending => Self::Running(AbortOnDropHandle::new(tokio::spawn(sending))),
        }
    }

    pub fn ended(result: Result<(), WriteError>) -> Self {
        match result {
            Ok(()) => Self::Sent,
            Err(WriteError::Peer) => Self::Unread,
            Err(WriteError::Body) => Self::Broken,
        }
    }

    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Self::Running(task) = self {
            *self = ready!(Pin::new(task).poll(cx)).map_or(Self::Broken, Self::ended);
        }
        Poll::Ready(())
    }

    /// Whether the client's body has broken off. The caller is woken if that changes.
    pub fn poll_is_broken(&mut self, cx: &mut Context<'_>) -> bool {
        _ = self.poll_end(cx);
        matches!(self, Self::Broken)
    }

    /// Resolves if no response is to be waited for any longer. `timer` is set for `timeout` from the
    /// start, and is moved on for as long as the upstream keeps taking the body.
    pub fn poll_failure(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
        upload: &Upload,
        timeout: Duration,
    ) -> Poll<Failure> {
        if self.poll_is_broken(cx) {
            return Poll::Ready(Failure::closed());
        }
        loop {
            ready!(timer.as_mut().poll(cx));
            match upload.last_moved().map(|moved| moved + timeout) {
                Some(later) if later > Instant::now() => timer.as_mut().reset(later),
                _ => return Poll::Ready(Failure::timeout()),
            }
        }
    }

    /// Lets an upload that its response has overtaken go on for `patience`. Returns whether it was all sent.
    pub async fn finish(mut self, patience: Duration) -> bool {
        _ = timeout(patience, poll_fn(|cx| self.poll_end(cx))).await;
        matches!(self, Self::Sent)
    }
}

/// How long an upload may go on after a response with this status has ended.
pub fn patience(status: StatusCode, timeouts: &Timeouts) -> Duration {
    if status.is_success() {
        timeouts.response
    } else {
        MAX_REFUSED_UPLOAD
    }
}
