//! Tells what a client speaks from its first bytes, and takes TLS off.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{error, warn};

use super::client::Client;
use super::client_auth::is_other_identity;
use crate::telemetry::log;
use crate::wire::Connection;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http2,
    /// Or anything else, which will then fail to parse.
    Http1,
}

/// Reads just enough to tell, and leaves it unread. `None` if the client says nothing in time.
pub async fn sniff(client: &Client) -> Option<Protocol> {
    let read = async {
        loop {
            if let Some(protocol) = recognize(&client.connection.lock().unread) {
                return Some(protocol);
            }
            if client.connection.fill().await.ok()? == 0 {
                return None;
            }
        }
    };
    tokio::select! {
        biased;
        protocol = timeout(client.stall, read) => protocol.ok()?,
        () = client.registration.time_to_close() => None,
    }
}

fn recognize(start: &[u8]) -> Option<Protocol> {
    match start {
        [TLS_HANDSHAKE, ..] => Some(Protocol::Tls),
        _ if start.starts_with(HTTP2_PREFACE) => Some(Protocol::Http2),
        _ if HTTP2_PREFACE.starts_with(start) => None,
        _ => Some(Protocol::Http1),
    }
}

/// Makes the handshake. The client's connection is then the one inside TLS.
pub async fn accept_tls(client: &mut Client, config: Arc<ServerConfig>) -> io::Result<()> {
    let handshake = TlsAcceptor::from(config).accept(client.connection.clone());
    match timeout(client.stall, handshake).await? {
        Ok(stream) => {
            client.connection = Connection::layered(stream);
            client.is_tls = true;
            Ok(())
        }
        Err(error) => {
            log_failure(&error);
            Err(error)
        }
    }
}

fn log_failure(error: &io::Error) {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    if cause.is_some_and(is_other_identity) {
        error!(
            target: log::REQUEST,
            "a client was refused, since it is not its context's user; under --kubeconfig, choose the user and \
             the cluster with --context"
        );
    } else {
        warn!(target: log::REQUEST, %error, "a client's TLS handshake failed; does it trust abide's certificate?");
    }
}
