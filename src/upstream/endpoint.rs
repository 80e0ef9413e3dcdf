//! One address of an upstream, and sending one request to it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{StatusCode, Version};
use tokio::time::timeout;

use super::client_pool::{ClientPool, clearing_the_way};
use super::connector::{Connector, HttpVersion};
use super::failure::{Failure, FailureKind};
use super::http2::Http2Error;
use super::pool::{Channel, Connections, Pool};
use super::response::Response;
use super::upload_task::GoAhead;
use super::{dial, tls_failure};
use crate::body::{Quota, Upload};
use crate::config::{BaseUrl, Protocol, Timeouts, Transport};
use crate::message::RequestHead;

/// TLS 1.3 refuses a client certificate only after the handshake. This is how long that may take.
const LATE_ALERT: Duration = Duration::from_millis(500);

pub struct Endpoint {
    pub url: BaseUrl,
    pub transport: Arc<Transport>,
    /// Present if it stands for just one of the host's addresses.
    pub address: Option<IpAddr>,
    pub(super) pool: Arc<Pool>,
    /// The server offers HTTP/2, but has refused a request for using it.
    http1_only: AtomicBool,
}

/// How a client's request is to be sent.
#[derive(Clone, Copy)]
pub struct Forwarding<'a> {
    pub version: HttpVersion,
    pub timeouts: &'a Timeouts,
    pub idempotent: bool,
    /// False if it must have a new connection.
    pub may_reuse: bool,
    /// What the memory of pooled connections is counted against.
    pub quota: &'a Arc<Quota>,
    /// Present if the client does not share the endpoint's connections.
    pub client_pool: Option<&'a ClientPool>,
    pub go_ahead: Option<&'a GoAhead>,
}

impl Endpoint {
    /// Takes over the connections of `previous`, if they were made in the same way.
    pub fn new(url: BaseUrl, transport: Arc<Transport>, previous: Option<&Self>) -> Self {
        Self::at(url, transport, None, previous)
    }

    /// Likewise for one of the host's addresses.
    pub fn pinned(
        url: BaseUrl,
        transport: Arc<Transport>,
        address: IpAddr,
        previous: Option<&Self>,
    ) -> Self {
        Self::at(url, transport, Some(address), previous)
    }

    fn at(
        url: BaseUrl,
        transport: Arc<Transport>,
        address: Option<IpAddr>,
        previous: Option<&Self>,
    ) -> Self {
        let is_alike = |old: &&Self| {
            old.address == address
                && old.pool.connector.tls == transport.tls
                && old.transport.protocol == transport.protocol
        };
        let pool = match previous.filter(is_alike) {
            Some(previous) => previous.pool.clone(),
            None => Arc::new(Pool::new(Connector::new(
                url.clone(),
                transport.tls.clone(),
                address,
            ))),
        };
        Self {
            url,
            transport,
            address,
            pool,
            http1_only: AtomicBool::new(false),
        }
    }

    /// The version of HTTP that a request is sent with.
    pub fn version_for(&self, head: &RequestHead) -> HttpVersion {
        match self.transport.protocol {
            _ if head.wants_upgrade() => HttpVersion::Http1,
            Protocol::Http1 => HttpVersion::Http1,
            Protocol::Http2 => HttpVersion::Http2,
            Protocol::Auto if self.url.is_tls() && !self.http1_only.load(Relaxed) => {
                HttpVersion::Any
            }
            Protocol::Auto if head.fields.is_grpc() => HttpVersion::Http2,
            Protocol::Auto => HttpVersion::Http1,
        }
    }

    /// Likewise under `run`: the version that the client speaks, unless `protocol` names one. `client_is_tls` says
    /// whether the client has negotiated HTTP/2, and so would have settled for less, or has simply begun with it.
    pub fn mirrored_version(&self, head: &RequestHead, client_is_tls: bool) -> HttpVersion {
        match self.transport.protocol {
            Protocol::Auto if head.version != Version::HTTP_2 => HttpVersion::Http1,
            Protocol::Auto if !client_is_tls && !self.url.is_tls() => HttpVersion::Http2,
            _ => self.version_for(head),
        }
    }

    /// Turns a request head into this endpoint's: base path, Host and `request_headers`.
    pub fn address(&self, head: &mut RequestHead) {
        // `MAX_TARGET` and the bound on a base path keep the sum within what a `Uri` holds.
        if !self.url.path.is_empty()
            && head.target() != "*"
            && let Ok(uri) = format!("{}{}", self.url.path, head.target()).parse()
        {
            head.uri = uri;
        }
        let fields = &mut head.fields;
        for name in &self.transport.remove_headers {
            fields.remove(name.as_str());
        }
        if !self.transport.preserve_host || !fields.contains("host") {
            fields.set("host", self.url.authority.as_str());
        }
        if let Some(credentials) = &self.url.basic_auth
            && !fields.contains("authorization")
        {
            fields.append("authorization", credentials);
        }
        for (name, value) in &self.transport.set_headers {
            fields.set(name.as_str(), value);
        }
    }

    /// Connects, with TLS if the URL asks for it, and hangs up. With `await_alert` it first waits a
    /// moment, in case the server refuses abide's certificate.
    pub async fn check_connection(
        &self,
        limit: Duration,
        await_alert: bool,
    ) -> Result<(), Failure> {
        let version = self.version_for(&RequestHead::default());
        let (link, _) = dial::within(limit, self.pool.connector.connect(version, limit)).await?;
        if await_alert && let Ok(Err(_)) = timeout(LATE_ALERT, link.connection.fill()).await {
            let failure = tls_failure::after_handshake(&link.connection, Failure::closed());
            if failure.is_misconfiguration() {
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Sends a request of abide's own, on a connection that is made for it. So a probe also proves that one can be
    /// made, and takes nothing from the limits that clients share. The head must have been through `address`.
    pub async fn send_once(
        &self,
        head: RequestHead,
        upload: &Upload,
        timeouts: &Timeouts,
    ) -> Result<Box<Response>, Failure> {
        let (version, limit) = (self.version_for(&head), timeouts.connect);
        let head = Box::new(head);
        let mut response = match dial::within(limit, self.pool.open(version, limit, None)).await? {
            Channel::Http1(connection) => {
                connection
                    .send(head, &self.url, upload, timeouts, None, None)
                    .await?
            }
            Channel::Http2(stream) => {
                let result = stream.send(head, &self.url, upload, timeouts, false).await;
                result.map_err(|error| self.http2_failure(error, version))?
            }
        };
        limit_silence(&mut response, timeouts);
        Ok(response)
    }

    /// Sends the request that `head` makes, once, and waits for the head of the response. It goes out
    /// again only if a pooled connection has provably not served it. Dropping the future abandons it.
    pub async fn forward(
        &self,
        head: impl Fn() -> RequestHead,
        upload: &Upload,
        how: Forwarding<'_>,
    ) -> Result<Box<Response>, Failure> {
        let own = how.client_pool.map(|own| own.connections(&self.pool));
        let connections = own.as_deref().unwrap_or_else(|| self.pool.local());
        let mut may_reuse = how.may_reuse;
        loop {
            let reused = may_reuse
                .then(|| connections.reuse(how.version, how.idempotent, how.quota))
                .flatten();
            let is_reused = reused.is_some();
            let channel = match reused {
                Some(channel) => channel,
                None => Box::pin(self.connect(connections, &how, may_reuse)).await?,
            };
            let head = Box::new(head());
            let mut result = match channel {
                Channel::Http1(connection) => {
                    let idle = Some(&connections.http1);
                    let sending =
                        connection.send(head, &self.url, upload, how.timeouts, idle, how.go_ahead);
                    if !is_reused && how.client_pool.is_some_and(ClientPool::is_plain) {
                        Box::pin(clearing_the_way(&self.pool, sending)).await
                    } else {
                        sending.await
                    }
                }
                Channel::Http2(stream) => {
                    how.go_ahead.inspect(|go_ahead| go_ahead.give());
                    let sending =
                        stream.send(head, &self.url, upload, how.timeouts, how.idempotent);
                    Box::pin(sending)
                        .await
                        .map_err(|error| self.http2_failure(error, how.version))
                }
            };
            let may_repeat = || is_reused && upload.is_replayable();
            match &mut result {
                // The pool may hold connections that have just closed. Each turn uses one up.
                Err(failure) if failure.kind == FailureKind::Stale && may_repeat() => {}
                // The connection leads to the wrong server (RFC 9110, 15.5.20).
                Ok(response)
                    if response.head.status == StatusCode::MISDIRECTED_REQUEST && may_repeat() =>
                {
                    may_reuse = false;
                }
                Ok(response) => {
                    limit_silence(response, how.timeouts);
                    return result;
                }
                Err(_) => return result,
            }
        }
    }

    async fn connect(
        &self,
        connections: &Connections,
        how: &Forwarding<'_>,
        may_share: bool,
    ) -> Result<Channel, Failure> {
        let limit = how.timeouts.connect;
        if may_share {
            return self
                .pool
                .connect(connections, how.version, limit, how.quota)
                .await;
        }
        let home = Some((connections, how.quota));
        dial::within(limit, self.pool.open(how.version, limit, home)).await
    }

    fn http2_failure(&self, error: Http2Error, version: HttpVersion) -> Failure {
        match error {
            Http2Error::Failed(failure) => failure,
            Http2Error::WantsHttp1 if version == HttpVersion::Http2 => Failure::new(
                FailureKind::Setup,
                "the upstream requires HTTP/1.1; set `protocol: http1`",
            ),
            Http2Error::WantsHttp1 => {
                self.http1_only.store(true, Relaxed);
                Failure::new(FailureKind::Refused, "the upstream requires HTTP/1.1")
            }
        }
    }
}

fn limit_silence(response: &mut Response, timeouts: &Timeouts) {
    if let Some(limit) = timeouts.idle {
        response.body.limit_silence(limit);
    }
}
