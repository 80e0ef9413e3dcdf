//! A client's connection, and what is known of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::registry::Registration;
use crate::message::RequestHead;
use crate::proxy::Arrival;
use crate::sys;
use crate::wire::{Connection, Socket};

const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_MOST: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    pub connection: Connection,
    /// The socket under it.
    pub socket: Socket,
    /// False inside an HTTP/2 stream, whose socket carries other requests too.
    pub owns_socket: bool,
    pub is_tls: bool,
    /// How long the client may take over a head or a handshake that it has begun.
    pub stall: Duration,
    pub registration: Arc<Registration>,
}

impl Client {
    pub fn new(socket: Socket, stall: Duration, registration: Arc<Registration>) -> Self {
        Self {
            connection: Connection::plain(socket.clone()),
            socket,
            owns_socket: true,
            is_tls: false,
            stall,
            registration,
        }
    }

    /// What the proxy needs in order to name the listener that this request came to.
    pub fn arrival(&self, head: &RequestHead) -> Arrival {
        let names_host = head.fields.get("host").is_some_and(|host| !host.is_empty())
            || head.uri.authority().is_some();
        let address = if names_host {
            None
        } else {
            self.socket.stream().local_addr()
        };
        Arrival {
            is_tls: self.is_tls,
            address: address.map(Box::new),
        }
    }

    /// While this is on, closing the connection resets it, even if abide is killed. Many clients take a
    /// plain close in the middle of a body for its end.
    pub fn reset_on_close(&self, on: bool) {
        if self.owns_socket {
            sys::socket::reset_on_close(self.socket.stream(), on);
        }
    }

    /// Says that nothing more will be written.
    pub async fn shut_down(&self) {
        _ = timeout(LINGER_SILENCE, self.connection.clone().shutdown()).await;
    }

    /// Closes once the client has. Closing with bytes unread resets the connection, which can destroy an
    /// answer that the client has yet to read.
    pub async fn linger(&self) {
        self.shut_down().await;
        let discard = async {
            while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, self.connection.fill()).await {
                self.connection.lock().unread.clear();
            }
        };
        _ = timeout(LINGER_MOST, discard).await;
    }
}
