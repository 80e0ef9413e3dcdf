//! Under `run`, ends a client's exchange or connection as the upstream's ended.

use std::future::poll_fn;
use std::time::Duration;

use futures_util::FutureExt;
use h2::Reason;
use tokio::time::sleep;

use super::client::Client;
use super::handler::Takeover;
use super::tunnel;
use crate::upstream::Breakdown;

/// How long a client's idle connection outlives the upstream's. A request within this time gets a new one.
const OUTLIVES_UPSTREAM: Duration = Duration::from_secs(2);

/// For an HTTP/1 client.
pub fn takeover(how: Breakdown) -> Takeover {
    Box::new(|client| {
        async move {
            match (how, client.pool().take_unreadable()) {
                (Breakdown::Unreadable, Some(upstream)) => {
                    tunnel::downstream(&client, &upstream).await
                }
                (Breakdown::Close, _) => client.shut_down().await,
                _ => client.reset_on_close(true),
            }
        }
        .boxed()
    })
}

/// The code with which an HTTP/2 client's stream is reset. A connection that was lost takes the client's with it.
pub fn reset_stream(client: &Client, how: &Breakdown) -> Reason {
    match how {
        Breakdown::StreamReset(reason) => *reason,
        _ => {
            client.registration.ask_to_close();
            Reason::INTERNAL_ERROR
        }
    }
}

/// Has the client's connection closed whenever the upstream has closed its own. Never resolves.
pub async fn follow_upstream(client: &Client) {
    loop {
        poll_fn(|cx| client.pool().poll_closed(cx)).await;
        sleep(OUTLIVES_UPSTREAM).await;
        if client.registration.has_been_idle_for(OUTLIVES_UPSTREAM) {
            client.registration.ask_to_close();
        }
    }
}
