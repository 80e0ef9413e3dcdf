//! Serves a new connection in whichever protocol it speaks.

use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use super::client::Client;
use super::handler::Handler;
use super::protocol::{Protocol, accept_tls, sniff};
use super::{breakdown, http1, http2};

/// Serves a client of `run`, whose connection also ends with the upstream's.
pub async fn mirror(mut client: Client, handler: Arc<dyn Handler>) {
    client.mirrors = true;
    tokio::select! {
        biased;
        () = serve(client.clone(), handler) => {}
        () = breakdown::follow_upstream(&client) => {}
    }
}

/// Runs until the connection has ended.
pub async fn serve(mut client: Client, handler: Arc<dyn Handler>) {
    if let Some(takeover) = handler.take_over(&client) {
        return takeover(client).await;
    }
    if let Some(protocol) = Box::pin(open(&mut client, &*handler)).await {
        speak(&client, protocol, &handler).await;
    }
}

/// Serves a connection that has been sniffed, and whose TLS has been taken off.
pub async fn speak(client: &Client, protocol: Protocol, handler: &Arc<dyn Handler>) {
    match protocol {
        Protocol::Http2 => Box::pin(http2::serve(client, handler)).await,
        Protocol::Http1 | Protocol::Tls => http1::serve(client, &**handler).await,
    }
}

async fn open(client: &mut Client, handler: &dyn Handler) -> Option<Protocol> {
    match (sniff(client).await?, handler.tls()) {
        (Protocol::Tls, Some(config)) => match accept_tls(client, config).await {
            Ok(()) => return sniff(client).await,
            Err(_) => client.linger().await,
        },
        (Protocol::Tls, None) => refuse(client, "").await,
        (_, Some(_)) => refuse(client, "abide: this listener speaks TLS; use https://\n").await,
        (protocol, None) => return Some(protocol),
    }
    None
}

async fn refuse(client: &Client, text: &str) {
    let answer = format!(
        "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}",
        text.len()
    );
    _ = client.connection.clone().write_all(answer.as_bytes()).await;
    client.linger().await;
}
