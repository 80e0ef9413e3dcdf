//! The inside of a CONNECT that abide reads.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Scheme;
use http::{Method, StatusCode};
use rustls::AlertDescription;
use tokio::time::Instant;

use super::inbound::{self, Client, Handler, Protocol, Reply, Replying};
use super::lending;
use super::opening::{self, Opening};
use super::reverse::refuse_connect;
use super::state::ServerState;
use super::tls;
use crate::body::Payload;
use crate::config::BaseUrl;
use crate::message::{RequestHead, ResponseHead};
use crate::proxy::{Problem, Target};
use crate::store::Authority;
use crate::telemetry::Event;
use crate::upstream::roots::Roots;
use crate::upstream::{Endpoint, Handshake, Link, Response};

/// A client that checks the certificate after the handshake leaves within this time.
const CHECKS_WITHIN: Duration = Duration::from_secs(2);

pub struct Intercepted {
    state: Arc<ServerState>,
    url: BaseUrl,
    /// The roots that the client's certificate stands for, if only some may verify the host.
    roots: Option<Arc<Roots>>,
}

/// Whether a client that sent no request has refused abide's certificate.
#[derive(PartialEq, Eq)]
pub enum Objection {
    None,
    /// It finished its handshake, and left at once.
    LeftUnused,
    /// It hung up in its handshake.
    Possible,
    Certain,
}

impl Intercepted {
    pub fn new(state: Arc<ServerState>, url: BaseUrl, roots: Option<Arc<Roots>>) -> Self {
        Self { state, url, roots }
    }

    /// Runs until the connection has ended. `None` if the client never spoke. A `link` that has been made already
    /// serves the first request.
    pub async fn serve(self, client: &Client, link: Option<Link>) -> Option<()> {
        let protocol = inbound::sniff(client).await?;
        if let Some((mut link, endpoint)) = link.zip(self.endpoint()) {
            if protocol == Protocol::Http2 && opening::is_end_to_end(client, &endpoint) {
                link.alpn = Some(b"h2".into());
            }
            let pool = client.mirrors.then(|| &**client.pool());
            let adopting = endpoint.adopt(link, pool, &self.state.shared.quota);
            Box::pin(client.unless_departed(adopting)).await?;
        }
        let handler: Arc<dyn Handler> = Arc::new(self);
        inbound::speak(client, protocol, &handler).await;
        Some(())
    }

    fn endpoint(&self) -> Option<Arc<Endpoint>> {
        Some(self.target().ok()?.gate.bypass(None).endpoint().clone())
    }

    /// Under `run`, offers the host what the client offers abide. It tries once, since the gate does the waiting.
    async fn negotiate(&self, client: &Client) -> Option<Link> {
        let endpoint = self
            .endpoint()
            .filter(|endpoint| opening::is_end_to_end(client, endpoint))?;
        let Opening::Tls(hello) = opening::read(client, &mut None).await else {
            return None;
        };
        let limit = self.target().ok()?.config.timeouts.connect;
        let connecting = async {
            endpoint
                .handshake(endpoint.dial(limit).await?, Some(&hello.alpn), limit)
                .await
        };
        match client.unless_departed(connecting).await? {
            Ok(Handshake::Verified(link, _)) => Some(link),
            _ => None,
        }
    }

    /// Asked for each request, since a reload may have changed who intercepts what.
    fn target(&self) -> Result<Arc<Target>, Problem> {
        let upstream = self.state.intercepting(&self.url);
        let target = upstream
            .ok_or_else(not_intercepted)?
            .target(Some(&self.url))?;
        if let Some(roots) = &self.roots
            && !target.gate.bypass(None).endpoint().restrict_roots(roots)
        {
            let message = "the host's certificate now has another CA; connect again";
            let status = StatusCode::BAD_GATEWAY;
            return Err(Problem::new(status, "tls_certificate_error", message));
        }
        Ok(target)
    }
}

impl Handler for Intercepted {
    fn handle(&self, head: RequestHead, body: Payload, client: &Client) -> Replying {
        if head.method == Method::CONNECT {
            return refuse_connect();
        }
        let admit = |target: Arc<Target>| {
            let is_on_loopback = self.state.forwards_on_loopback();
            lending::admit_site(&target.config, target.urls(), &head, is_on_loopback)
                .map(|()| target)
        };
        let target = match self.target().and_then(admit) {
            Ok(target) => target,
            Err(problem) => return Reply::at_once(problem),
        };
        if let Some(known) = &target.known {
            known.lock().note_request();
        }
        Reply::from_proxy(target, head, body, client)
    }
}

impl Objection {
    /// For a client that closes its connection unused, after a handshake that ended at `accepted`.
    pub fn on_leaving(accepted: Instant) -> Self {
        if accepted.elapsed() < CHECKS_WITHIN {
            Self::LeftUnused
        } else {
            Self::None
        }
    }
}

/// For a host that an `intercept` list names. Some clients use CONNECT for plain HTTP too, so the first bytes
/// decide the scheme.
pub async fn read_named(
    state: Arc<ServerState>,
    mut url: BaseUrl,
    mut client: Client,
) -> Option<()> {
    if inbound::sniff(&client).await? != Protocol::Tls {
        url.scheme = Scheme::HTTP;
        return Intercepted::new(state, url, None)
            .serve(&client, None)
            .await;
    }
    let handler = Intercepted::new(state.clone(), url.clone(), None);
    let link = Box::pin(handler.negotiate(&client)).await;
    let objection = match accept(&mut client, state.authority().ok()?, &url, link.as_ref()).await {
        Err(objection) => objection,
        Ok(()) => {
            let accepted = Instant::now();
            if inbound::sniff(&client).await.is_some() {
                return handler.serve(&client, link).await;
            }
            Objection::on_leaving(accepted)
        }
    };
    if objection != Objection::None {
        let is_certain = objection == Objection::Certain;
        let host = &url;
        state.shared.publish(Event::Refused { host, is_certain });
    }
    None
}

/// Makes the handshake with the client, as the host. It agrees to the protocol that the host did on `agreed`.
pub async fn accept(
    client: &mut Client,
    authority: Arc<Authority>,
    url: &BaseUrl,
    agreed: Option<&Link>,
) -> Result<(), Objection> {
    use AlertDescription::{CloseNotify, UserCanceled};
    let alpn = agreed.map(|link| link.alpn.as_slice());
    let config = tls::for_host(authority, url.host(), alpn).map_err(|_| Objection::None)?;
    let Err(error) = Box::pin(inbound::accept_tls(client, config)).await else {
        return Ok(());
    };
    Err(
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::AlertReceived(CloseNotify | UserCanceled)) => Objection::Possible,
            Some(_) => Objection::Certain,
            None if error.kind() == ErrorKind::TimedOut => Objection::None,
            None => Objection::Possible,
        },
    )
}

/// Scripts that read curl's headers know a proxy's answer by this phrase.
pub fn established() -> Box<Response> {
    let mut head = ResponseHead::new(StatusCode::OK);
    head.unusual_reason = Some(b"Connection established"[..].into());
    Response::new(head, Payload::default())
}

pub fn not_intercepted() -> Problem {
    let message = "this host is in no `intercept` list, and other hosts are passed through only by a listener on loopback";
    Problem::new(StatusCode::FORBIDDEN, "http_request_denied", message)
}
