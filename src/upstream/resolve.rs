//! Looks up a host's addresses with the system's resolver.
//!
//! A lookup blocks a thread and cannot be cancelled. So connections to one name share the lookup that is running, and
//! a name whose server is silent takes one thread however many requests wait for it. No address is kept.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hyper_util::client::legacy::connect::dns::Name;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::proxy_env;
use crate::config::BaseUrl;
use crate::policy::host;
use crate::sys::blocking;

#[derive(Debug, Clone, thiserror::Error)]
#[error("the host name does not resolve (DNS)")]
pub struct DnsError(pub Arc<io::Error>);

type Addresses = Result<std::vec::IntoIter<SocketAddr>, DnsError>;

static RUNNING: Mutex<BTreeMap<String, Shared<BoxFuture<Addresses>>>> = Mutex::new(BTreeMap::new());

/// Each name that has been asked about, and whether it resolves to loopback.
static LOOPBACK_NAMES: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
const MAX_NAMES: usize = 4096;
/// A name for loopback is nearly always in the hosts file, and so is found well within this time.
const HOSTS_FILE_WAIT: Duration = Duration::from_secs(2);

/// The addresses to try. With one that is `pinned`, only those of the other family follow it, in case this machine has
/// no route for its own.
pub async fn resolve(name: Name, pinned: Option<IpAddr>) -> Addresses {
    let all = every_address(name.as_str()).await;
    let Some(pinned) = pinned else { return all };
    let mut chosen = vec![(pinned, 0).into()];
    chosen.extend(
        all.into_iter()
            .flatten()
            .filter(|other| other.is_ipv4() != pinned.is_ipv4()),
    );
    Ok(chosen.into_iter())
}

/// The addresses among which requests for `url` can be balanced. `None` if abide looks up no name for it, or that
/// fails.
pub async fn addresses(url: &BaseUrl) -> Option<Vec<IpAddr>> {
    let name = url.host();
    if name.parse::<IpAddr>().is_ok() || host::is_loopback(&name) || !proxy_env::is_direct(url) {
        return None;
    }
    Some(
        every_address(&name)
            .await
            .ok()?
            .map(|address| address.ip())
            .collect(),
    )
}

/// `localhost` is both loopback addresses, whatever the hosts file says (RFC 6761).
async fn every_address(name: &str) -> Addresses {
    if host::is_loopback(name) {
        let both = vec![
            (Ipv4Addr::LOCALHOST, 0).into(),
            (Ipv6Addr::LOCALHOST, 0).into(),
        ];
        return Ok(both.into_iter());
    }
    share(name, |name| (name, 0).to_socket_addrs()).await
}

/// Whether a host is this machine's loopback, if that is known without a lookup.
pub fn is_known_loopback(name: &str) -> Option<bool> {
    match name.parse() {
        Ok(address) => Some(leads_to_loopback(address)),
        Err(_) if host::is_loopback(name) => Some(true),
        Err(_) => LOOPBACK_NAMES.lock().get(name).copied(),
    }
}

/// Finds that out. A name that does not resolve is not loopback.
pub async fn resolves_to_loopback(name: &str) -> bool {
    // The lookup goes on, and the connection that follows shares it.
    let Ok(addresses) = timeout(HOSTS_FILE_WAIT, every_address(name)).await else {
        return false;
    };
    let is_loopback = addresses.is_ok_and(|mut all| all.all(|own| leads_to_loopback(own.ip())));
    let mut names = LOOPBACK_NAMES.lock();
    if names.len() >= MAX_NAMES {
        names.clear();
    }
    names.insert(name.to_owned(), is_loopback);
    is_loopback
}

/// A connection to 0.0.0.0 or `::` arrives there too.
fn leads_to_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.to_canonical().is_unspecified()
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
