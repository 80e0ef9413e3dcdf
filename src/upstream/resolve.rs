//! Looks up a host's addresses with the system's resolver.
//!
//! A lookup blocks a thread and cannot be cancelled. So connections to one name share the lookup that is running, and
//! a name whose server is silent takes one thread however many requests wait for it. No answer is kept.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hyper_util::client::legacy::connect::dns::Name;
use parking_lot::Mutex;

use crate::policy::host;
use crate::sys::blocking;

#[derive(Debug, Clone, thiserror::Error)]
#[error("the host name does not resolve (DNS)")]
pub struct DnsError(pub Arc<io::Error>);

type Addresses = Result<std::vec::IntoIter<SocketAddr>, DnsError>;

static RUNNING: Mutex<BTreeMap<String, Shared<BoxFuture<Addresses>>>> = Mutex::new(BTreeMap::new());

/// `localhost` is both loopback addresses, whatever the hosts file says (RFC 6761).
pub async fn resolve(name: Name) -> Addresses {
    if host::is_loopback(name.as_str()) {
        let both = vec![
            (Ipv4Addr::LOCALHOST, 0).into(),
            (Ipv6Addr::LOCALHOST, 0).into(),
        ];
        return Ok(both.into_iter());
    }
    share(name.as_str(), |name| (name, 0).to_socket_addrs()).await
}

async fn share(
    name: &str,
    look_up: impl FnOnce(&str) -> io::Result<std::vec::IntoIter<SocketAddr>> + Send + 'static,
) -> Addresses {
    let running = RUNNING.lock().get(name).cloned();
    if let Some(lookup) = running {
        return lookup.await;
    }
    let turn = blocking::DNS.turn().await;
    let name = name.to_owned();
    let lookup = (RUNNING.lock().entry(name.clone()))
        .or_insert_with(|| {
            let job = move || {
                let addresses = look_up(&name);
                RUNNING.lock().remove(&name);
                addresses.map_err(|error| DnsError(Arc::new(error)))
            };
            turn.run(job).boxed().shared()
        })
        .clone();
    lookup.await
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use futures_util::future::poll_immediate;

    use super::*;

    fn port(number: u16) -> io::Result<std::vec::IntoIter<SocketAddr>> {
        Ok(vec![(Ipv4Addr::LOCALHOST, number).into()].into_iter())
    }

    fn port_of(addresses: Addresses) -> u16 {
        addresses.unwrap().next().unwrap().port()
    }

    #[tokio::test]
    async fn a_slow_name_is_looked_up_once_and_holds_up_no_other() {
        let (release, released) = channel::<()>();
        let first = share("slow.test", move |_| {
            _ = released.recv();
            port(1)
        });
        // Its request gives up, and the lookup goes on.
        assert!(poll_immediate(first).await.is_none());
        let mut later = Vec::new();
        for _ in 0..100 {
            let mut waiting = Box::pin(share("slow.test", |_| port(2)));
            assert!(poll_immediate(&mut waiting).await.is_none());
            later.push(waiting);
        }

        assert_eq!(port_of(share("other.test", |_| port(3)).await), 3);

        drop(release);
        for waiting in later {
            assert_eq!(port_of(waiting.await), 1);
        }
        assert_eq!(port_of(share("slow.test", |_| port(4)).await), 4);
    }
}
