//! Notices an HTTP/1 client that hangs up while its request is being answered.
//!
//! With nothing unread, a pending read finds the close. While a body or a further request is in the way, reading
//! would take bytes that belong to someone else, so the watch asks the system whether a close lies behind them.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::server::inbound::client::Client;
use crate::sys;
use crate::wire::BodyState;

/// After a close, the reader of an upload has this long to reach its end, so that a malformed one gets its 400.
const UPLOAD_GRACE: Duration = Duration::from_millis(50);

/// Runs `work`, unless the client leaves first. The departure is checked first, so that nothing is sent
/// for a client that has gone.
pub fn unless_departed<'a, F: Future>(
    client: &'a Client,
    mut work: Pin<&'a mut F>,
) -> impl Future<Output = Option<F::Output>> {
    let mut watch = Watch {
        client,
        is_reading: false,
        behind_bytes: None,
    };
    poll_fn(move |cx| {
        if watch.poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        let output = work.as_mut().poll(cx);
        // The work may have read the body to its end, which leaves the reading to the watch.
        if output.is_pending() && watch.behind_bytes.is_some() && watch.poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        output.map(Some)
    })
}

struct Watch<'a> {
    client: &'a Client,
    /// Whether a read is waiting to wake the task.
    is_reading: bool,
    /// Resolves at a close that lies behind unread bytes.
    behind_bytes: Option<BoxFuture<'a, ()>>,
}

impl Watch<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let client = self.client;
        let mut state = client.connection.lock();
        if self.is_reading && state.is_known_silent() {
            return Poll::Pending;
        }
        self.is_reading = false;
        if state.body() == BodyState::Complete && state.unread.is_empty() {
            match state.poll_fill(cx) {
                Poll::Pending => {
                    self.is_reading = true;
                    self.behind_bytes = None;
                    return Poll::Pending;
                }
                Poll::Ready(Ok(0) | Err(_)) => return Poll::Ready(()),
                // The client has sent its next request already.
                Poll::Ready(Ok(_)) => {}
            }
        }
        drop(state);
        self.behind_bytes
            .get_or_insert_with(|| closed_behind_bytes(client).boxed())
            .poll_unpin(cx)
    }
}

async fn closed_behind_bytes(client: &Client) {
    sys::socket::peer_closed(client.socket.stream()).await;
    if client.connection.lock().body() == BodyState::Reading {
        sleep(UPLOAD_GRACE).await;
    }
}
