//! The host's side of one CONNECT under `'*'`: reaching it, and verifying it.

use std::sync::Arc;

use tokio::time::Instant;

use crate::config::BaseUrl;
use crate::destination::SharedHost;
use crate::message::RequestHead;
use crate::policy::known_host::{Unread, Verdict};
use crate::policy::patience::UNPROVEN_WAIT;
use crate::proxy::{Problem, Reaching, Target};
use crate::server::authorities::{self, ScopedAuthority};
use crate::server::state::ServerState;
use crate::store::Authority;
use crate::telemetry::Event;
use crate::telemetry::totals::LEAST_SILENCE;
use crate::upstream::roots::Roots;
use crate::upstream::{Endpoint, Failure, FailureKind, Handshake, Link};

pub struct Connect {
    pub state: Arc<ServerState>,
    pub known: SharedHost,
    pub url: BaseUrl,
    target: Arc<Target>,
    pub endpoint: Arc<Endpoint>,
    head: RequestHead,
    started: Instant,
}

pub enum Checked {
    /// With the index of the CA that may vouch for it, and the connection if it was verified just now.
    Readable(usize, Option<Link>),
    Unreadable(Unread),
}

impl Connect {
    pub fn new(
        state: Arc<ServerState>,
        target: Arc<Target>,
        known: SharedHost,
        head: RequestHead,
    ) -> Self {
        let endpoint = target.gate.bypass(None).endpoint().clone();
        Self {
            state,
            known,
            url: endpoint.url.clone(),
            target,
            endpoint,
            head,
            started: Instant::now(),
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.known.lock().verdict(Instant::now().into_std())
    }

    pub fn decide(&self, verdict: Verdict) {
        self.known.lock().decide(verdict, Instant::now().into_std());
        self.note_answer();
    }

    pub fn note_answer(&self) {
        self.target.patience.note_answer();
    }

    pub fn tell_tunnelled(&self, why: Unread) {
        let host = &self.url;
        self.state.shared.publish(Event::Tunnelled { host, why });
    }

    /// Connects. A host that is down is waited for as it would be for a request.
    pub async fn dial(&self) -> Result<Link, Problem> {
        match self.first_try(self.dial_once()).await {
            Ok(link) => Ok(link),
            Err(failure) => self.dial_again(failure).await,
        }
    }

    /// `None` for a host that is down, but is expected to be readable. Its requests are then held at the gate,
    /// since a tool waits longer for a response than for a connection.
    pub async fn dial_unless_held(&self) -> Result<Option<Link>, Problem> {
        match self.first_try(self.dial_once()).await {
            Ok(link) => Ok(Some(link)),
            Err(failure) if !failure.is_misconfiguration() && self.presumed().is_some() => Ok(None),
            Err(failure) => self.dial_again(failure).await.map(Some),
        }
    }

    /// A CONNECT counts as a request once it has failed, or if its client leaves after a long wait for this try.
    async fn first_try<T>(&self, trying: impl Future<Output = T>) -> T {
        struct Unanswered<'a>(&'a Connect);
        impl Drop for Unanswered<'_> {
            fn drop(&mut self) {
                let Connect {
                    target,
                    head,
                    started,
                    ..
                } = self.0;
                if started.elapsed() >= LEAST_SILENCE {
                    drop(Reaching::new(target, head, *started, LEAST_SILENCE));
                }
            }
        }
        let unanswered = Unanswered(self);
        let result = trying.await;
        std::mem::forget(unanswered);
        result
    }

    async fn dial_once(&self) -> Result<Link, Failure> {
        self.endpoint
            .dial(self.target.config.timeouts.connect)
            .await
    }

    async fn dial_again(&self, failure: Failure) -> Result<Link, Problem> {
        let deadline = self.target.config.deadline;
        let mut reaching = Reaching::new(&self.target, &self.head, self.started, deadline);
        let result = reaching.retry(failure, || self.dial_once()).await;
        result.map_err(|(_, problem)| reaching.give_up(problem))
    }

    /// Finds out whether the host can be read. `link` is absent if the host is down, or if its verdict is fresh and
    /// its requests will use the pool. Without `alpn`, abide offers what it would for a request of its own.
    pub async fn check(&self, link: Option<Link>, alpn: Option<&[Vec<u8>]>) -> Checked {
        if link.is_none()
            && let Some(Verdict::Read(authority)) = self.verdict()
        {
            return Checked::Readable(authority, None);
        }
        let mut result = self.first_try(self.handshake(link, alpn)).await;
        if let Err(failure) = &result
            && !failure.is_misconfiguration()
        {
            if let Some(authority) = self.presumed() {
                return Checked::Readable(authority, None);
            }
            // The client's own handshake may do better, so this wait is short.
            let limit = self.target.config.deadline.min(UNPROVEN_WAIT);
            let mut reaching = Reaching::new(&self.target, &self.head, self.started, limit);
            let retried = reaching.retry(failure.clone(), || self.handshake(None, alpn));
            result = retried.await.map_err(|(failure, _)| failure);
            reaching.hand_over();
        }
        let why = match result {
            Ok(Handshake::Verified(link, _)) if self.scoped().is_empty() => {
                return Checked::Readable(0, Some(link));
            }
            Ok(Handshake::Verified(link, chain)) => {
                match authorities::choose(self.scoped(), &chain) {
                    Some(authority) => return Checked::Readable(authority, Some(link)),
                    None => Unread::Unverified,
                }
            }
            Ok(Handshake::WantsClientCertificate) => Unread::ClientCertificate,
            Err(failure) if failure.kind == FailureKind::Certificate => Unread::Unverified,
            Err(failure) if failure.is_misconfiguration() => Unread::OtherTls,
            // The host may only be in trouble, so the next connection looks again.
            Err(_) => return Checked::Unreadable(Unread::NoHandshake),
        };
        self.decide(Verdict::Tunnel(why));
        Checked::Unreadable(why)
    }

    /// Without a `link` it makes one.
    pub async fn handshake(
        &self,
        link: Option<Link>,
        alpn: Option<&[Vec<u8>]>,
    ) -> Result<Handshake, Failure> {
        let link = match link {
            Some(link) => link,
            None => self.dial_once().await?,
        };
        let limit = self.target.config.timeouts.connect;
        self.endpoint.handshake(link, alpn, limit).await
    }

    /// The CA with this index, and the roots to which that binds the host's connections.
    pub fn authority(&self, index: usize) -> Option<(Arc<Authority>, Option<Arc<Roots>>)> {
        let Some(ScopedAuthority {
            authority, roots, ..
        }) = self.scoped().get(index)
        else {
            return Some((self.state.authority().ok()?, None));
        };
        let is_bound = self.endpoint.restrict_roots(roots);
        is_bound.then(|| (authority.clone(), Some(roots.clone())))
    }

    fn presumed(&self) -> Option<usize> {
        let usual = authorities::usual(self.scoped());
        self.known.lock().presumed_authority(usual)
    }

    /// Empty where one CA serves: all tools trust the same roots, or the upstream's `tls` says what to trust.
    fn scoped(&self) -> &[ScopedAuthority] {
        let tls = &self.endpoint.transport.tls;
        match self.state.scoped_authorities.get() {
            Some(scoped) if tls.ca.is_empty() && !tls.insecure => scoped,
            _ => &[],
        }
    }
}
