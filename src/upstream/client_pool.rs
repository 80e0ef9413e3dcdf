//! The connections that belong to one client's connection. No other client uses them, and they close with it.
//!
//! Under `run` every client has its own, so that a server sees the connections that it would have seen without
//! abide. Under `serve` only a client that has logged in for the life of a connection does, as with NTLM.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::pool::{Connections, Pool};
use crate::wire::Connection;

/// One connection to the forward proxy can carry plain requests for any number of hosts.
const MAX_ENDPOINTS: usize = 8;
/// How long a new connection goes unanswered before idle ones are suspected of being in its way.
const SUSPECT_AFTER: Duration = Duration::from_millis(250);

/// The pools of the clients that send plain requests to the forward proxy.
static PLAIN: Mutex<Vec<Weak<ClientPool>>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct ClientPool {
    /// The one that was used last is at the end.
    endpoints: Mutex<Vec<(Arc<Pool>, Arc<Connections>)>>,
    is_plain: AtomicBool,
    has_login: AtomicBool,
}

impl ClientPool {
    /// The client has logged in for the life of a connection.
    pub fn note_login(&self) {
        self.has_login.store(true, Relaxed);
    }

    pub fn has_login(&self) -> bool {
        self.has_login.load(Relaxed)
    }

    /// The client sends plain requests to the forward proxy, so its connection is not to any one host.
    pub fn mark_plain(self: &Arc<Self>) {
        if !self.is_plain.swap(true, Relaxed) {
            let mut plain = PLAIN.lock();
            plain.retain(|pool| pool.strong_count() > 0);
            plain.push(Arc::downgrade(self));
        }
    }

    pub(super) fn is_plain(&self) -> bool {
        self.is_plain.load(Relaxed)
    }

    pub(super) fn connections(&self, pool: &Arc<Pool>) -> Arc<Connections> {
        let mut all = self.endpoints.lock();
        let is_same = |other: &Arc<Pool>| {
            Arc::ptr_eq(other, pool) || other.connector.is_like(&pool.connector)
        };
        match all.iter().rposition(|(other, _)| is_same(other)) {
            Some(index) => all[index..].rotate_left(1),
            None => {
                let excess = all.len().saturating_sub(MAX_ENDPOINTS - 1);
                all.drain(..excess);
                all.push((pool.clone(), Arc::new(Connections::of_client())));
            }
        }
        all[all.len() - 1].1.clone()
    }

    /// Resolves when the endpoint that was used last has closed the last of its connections.
    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        match self.endpoints.lock().last() {
            Some((_, connections)) => connections.poll_closed(cx),
            None => Poll::Pending,
        }
    }

    /// Whether the latest attempt's TLS ended without the closing alert.
    pub fn ended_without_alert(&self) -> bool {
        let all = self.endpoints.lock();
        all.last()
            .is_some_and(|(_, own)| own.http1.ended_without_alert.load(Relaxed))
    }

    /// The connection on which the latest attempt got something that abide cannot read. All of that is still unread.
    pub fn take_unreadable(&self) -> Option<Connection> {
        self.endpoints
            .lock()
            .last()?
            .1
            .http1
            .unreadable
            .lock()
            .take()
    }
}

/// Waits for the answer to a plain request on a new connection.
///
/// A tool pools its connections to a proxy without regard to the host. So it may ask a host on one of them and then on
/// another, where alone it would have reused its connection to that host. A server that serves one connection at a time
/// would keep the second waiting behind the idle first for ever. While no answer comes, such idle ones are closed.
pub(super) async fn clearing_the_way<T>(pool: &Pool, answer: impl Future<Output = T>) -> T {
    let mut answer = std::pin::pin!(answer);
    let mut pause = SUSPECT_AFTER;
    loop {
        tokio::select! {
            biased;
            answer = &mut answer => return answer,
            () = sleep(pause) => pause += pause / 4,
        }
        let plain: Vec<_> = PLAIN.lock().iter().filter_map(Weak::upgrade).collect();
        for client in plain.iter().filter(|client| !client.has_login()) {
            for (other, connections) in client.endpoints.lock().iter() {
                if other.connector.is_like(&pool.connector) {
                    connections.http1.close_all();
                }
            }
        }
    }
}
