//! Copies bytes both ways, after an upgrade or a CONNECT.

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::try_join;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep_until};

use super::client::Client;
use crate::config::FOREVER;
use crate::wire::Connection;

/// The most that is taken from one side before it is written to the other.
const MAX_CHUNK: usize = 32 << 10;

/// Runs until both sides have closed, one fails, or nothing has moved for `idle`. A failure resets both.
pub async fn run(client: Client, upstream: Connection, idle: Option<Duration>) {
    let _busy = client.registration.begin_request();
    let moved = Mutex::new(Instant::now());
    client.reset_on_close(true);
    let up = async {
        pump(&client.connection, &upstream, &moved).await?;
        upstream.clone().shutdown().await
    };
    let down = async {
        pump(&upstream, &client.connection, &moved).await?;
        end_like(&client, &upstream).await?;
        client.reset_on_close(false);
        Ok(())
    };
    let silence = async {
        let limit = || *moved.lock() + idle.unwrap_or(FOREVER);
        while Instant::now() < limit() {
            sleep_until(limit()).await;
        }
        client.reset_on_close(false);
    };
    tokio::select! {
        result = try_join(up, down) => if result.is_err() {
            upstream.reset_on_close();
        },
        () = silence => {}
    }
}

/// Gives the client what the upstream sends, and the upstream nothing: a client that goes on has had its response, and
/// its next request may be for another host.
pub async fn downstream(client: &Client, upstream: &Connection) {
    let _busy = client.registration.begin_request();
    let moved = Mutex::new(Instant::now());
    tokio::select! {
        biased;
        result = pump(upstream, &client.connection, &moved).and_then(|()| end_like(client, upstream)) => client.reset_on_close(result.is_err()),
        _ = client.connection.fill() => {}
    }
}

/// A mirror leaves out the closing alert of TLS if the upstream did, since some clients take that for a failure.
async fn end_like(client: &Client, upstream: &Connection) -> io::Result<()> {
    if client.mirrors && client.owns_socket && upstream.lock().ended_without_alert() {
        return client.socket.stream().shut_down_writing();
    }
    client.connection.clone().shutdown().await
}

/// Copies until `from` ends.
async fn pump(from: &Connection, to: &Connection, moved: &Mutex<Instant>) -> io::Result<()> {
    let mut to = to.clone();
    loop {
        let chunk = poll_fn(|cx| from.lock().poll_take(cx, MAX_CHUNK)).await?;
        if chunk.is_empty() {
            return Ok(());
        }
        *moved.lock() = Instant::now();
        to.write_all(&chunk).await?;
        to.flush().await?;
    }
}
