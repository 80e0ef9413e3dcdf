//! The connections that belong to one client's connection. No other client uses them, and they close with it.
//!
//! Under `run` every client has its own, so that a server sees the connections that it would have seen without
//! abide. Under `serve` only a client that has logged in for the life of a connection does, as with NTLM.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::pool::{Connections, Pool};
use crate::wire::Connection;

/// One connection to the forward proxy can carry plain requests for any number of hosts.
const MAX_ENDPOINTS: usize = 8;

/// By endpoint, with the one that was used last at the end.
#[derive(Default)]
pub struct ClientPool(Mutex<Vec<(Arc<Pool>, Arc<Connections>)>>);

impl ClientPool {
    pub(super) fn connections(&self, pool: &Arc<Pool>) -> Arc<Connections> {
        let mut all = self.0.lock();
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
        match self.0.lock().last() {
            Some((_, connections)) => connections.poll_closed(cx),
            None => Poll::Pending,
        }
    }

    /// Whether the latest attempt's TLS ended without the closing alert.
    pub fn ended_without_alert(&self) -> bool {
        let all = self.0.lock();
        all.last()
            .is_some_and(|(_, own)| own.http1.ended_without_alert.load(Relaxed))
    }

    /// The connection on which the latest attempt got something that abide cannot read. All of that is still unread.
    pub fn take_unreadable(&self) -> Option<Connection> {
        self.0.lock().last()?.1.http1.unreadable.lock().take()
    }
}
