//! A client's connection, and what is known of it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::registry::Registration;
use crate::message::RequestHead;
use crate::proxy::Arrival;
use crate::sys;
use crate::upstream::{ClientPool, GoAhead};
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
    /// Whether it is shown the upstream as it is, with no answers of abide's own. That is so under `run`.
    pub mirrors: bool,
    pub(super) peer: Arc<Peer>,
}

/// What is found out or made for a connection when one of its requests first needs it.
#[derive(Default)]
pub(super) struct Peer {
    is_users_own: OnceLock<bool>,
    pool: OnceLock<Arc<ClientPool>>,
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
            mirrors: false,
            peer: Arc::default(),
        }
    }

    /// Whether it runs as abide's own user, or as root.
    pub fn is_users_own(&self) -> bool {
        let look_up = || sys::peer::is_own_user(self.socket.stream());
        *self.peer.is_users_own.get_or_init(look_up)
    }

    /// The upstream connections that are this client's alone.
    pub fn pool(&self) -> &Arc<ClientPool> {
        self.peer.pool.get_or_init(Arc::default)
    }

    /// What the proxy needs to know of the connection, for this request.
    pub fn arrival(&self, head: &RequestHead) -> Arrival {
        let names_host = head.fields.get("host").is_some_and(|host| !host.is_empty())
            || head.uri.authority().is_some();
        let address = if names_host {
            None
        } else {
            self.socket.stream().local_addr()
        };
        if logs_in_for_connection(head) {
            self.pool().note_login();
        }
        let has_own_pool =
            self.mirrors || self.peer.pool.get().is_some_and(|pool| pool.has_login());
        let may_expect = self.mirrors && head.fields.contains("expect");
        Arrival {
            is_tls: self.is_tls,
            address: address.map(Box::new),
            mirrors: self.mirrors,
            pool: has_own_pool.then(|| self.pool().clone()),
            go_ahead: may_expect
                .then(|| GoAhead::hold_back(&self.connection))
                .flatten(),
        }
    }

    /// `None` if the connection ends before the work does. What the client sends meanwhile stays unread.
    pub async fn unless_departed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        const MAX_UNREAD: usize = 256 << 10;
        let _busy = self.registration.begin_request();
        let departure = async {
            while self.connection.lock().unread.len() < MAX_UNREAD {
                if !matches!(self.connection.fill().await, Ok(1..)) {
                    return;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            () = departure => None,
        }
    }

    /// While this is on, closing the connection resets it, even if abide is killed. Many clients take a
    /// plain close in the middle of a body for its end.
    pub fn reset_on_close(&self, on: bool) {
        if self.owns_socket {
            sys::socket::reset_on_close(self.socket.stream(), on);
        }
    }

    /// Says that nothing more will be written. A mirror leaves out the closing alert of TLS if the upstream did.
    pub async fn shut_down(&self) {
        if self.mirrors && self.owns_socket && self.pool().ended_without_alert() {
            _ = self.socket.stream().shut_down_writing();
            return;
        }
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

/// After these logins, a server takes every later request on the connection for the same user's (RFC 4559).
fn logs_in_for_connection(head: &RequestHead) -> bool {
    head.fields.get_all("authorization").any(|value| {
        ["ntlm ", "negotiate ", "kerberos "].iter().any(|scheme| {
            (value.get(..scheme.len()))
                .is_some_and(|own| own.eq_ignore_ascii_case(scheme.as_bytes()))
        })
    })
}
