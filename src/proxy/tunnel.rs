//! Copies bytes both ways, after an upgrade or a CONNECT.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::try_join;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};
use tokio::time::{Instant, sleep_until};
use tokio_util::io::InspectReader;

use super::{Client, Shared};
use crate::config::FOREVER;

const BUFFER: usize = 16 << 10;

/// Runs until both sides have closed, one fails, or nothing has moved for `idle`. A failure resets `connection`, which
/// is absent if the tunnel does not have it to itself.
pub fn spawn<U>(
    shared: &Shared,
    client: OnUpgrade,
    connection: Option<Arc<Client>>,
    upstream: impl Future<Output = Option<U>> + Send + 'static,
    idle: Option<Duration>,
) where
    U: AsyncRead + AsyncWrite + Unpin + Send,
{
    shared.connections.spawn(async move {
        let (Ok(client), Some(upstream)) = (client.await, upstream.await) else {
            return;
        };
        let reset_on_close = |on| {
            connection
                .iter()
                .for_each(|connection| connection.reset_on_close(on))
        };
        reset_on_close(true);
        let moved = Mutex::new(Instant::now());
        let touch = |_: &[u8]| *moved.lock() = Instant::now();
        let ((from_client, to_client), (from_upstream, to_upstream)) =
            (split(TokioIo::new(client)), split(upstream));
        let up = pump(InspectReader::new(from_client, touch), to_upstream);
        let down = pump(InspectReader::new(from_upstream, touch), to_client)
            .inspect_ok(|()| reset_on_close(false));
        let silence = async {
            let limit = || *moved.lock() + idle.unwrap_or(FOREVER);
            while Instant::now() < limit() {
                sleep_until(limit()).await;
            }
        };
        let failure = tokio::select! {
            pumped = try_join(up, down) => pumped.err(),
            () = silence => None,
        };
        // Many TLS servers close without saying so first, and their clients let them.
        if failure.is_none_or(|error| error.kind() == ErrorKind::UnexpectedEof) {
            reset_on_close(false);
        }
    });
}

async fn pump(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    copy_buf(&mut BufReader::with_capacity(BUFFER, from), &mut to).await?;
    to.shutdown().await
}
