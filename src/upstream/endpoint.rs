//! One address of an upstream, and sending one request to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use tokio::time::timeout;

use super::connector::{Connector, HttpVersion};
use super::failure::{Failure, FailureKind};
use super::http2::Http2Error;
use super::pool::{Channel, Pool};
use super::response::Response;
use super::{dial, tls_failure};
use crate::body::{Quota, Upload};
use crate::config::{BaseUrl, Protocol, Timeouts, Transport};
use crate::message::RequestHead;

/// TLS 1.3 refuses a client certificate only after the handshake. This is how long that may take.
const LATE_ALERT: Duration = Duration::from_millis(500);

pub struct Endpoint {
    pub url: BaseUrl,
    pub transport: Arc<Transport>,
    pub(super) pool: Arc<Pool>,
    /// The server offers HTTP/2, but has refused a request for using it.
    http1_only: AtomicBool,
}

/// How one request is to be sent.
#[derive(Clone, Copy)]
pub struct SendOptions<'a> {
    pub version: HttpVersion,
    pub timeouts: &'a Timeouts,
    pub idempotent: bool,
    /// Present if the request may use pooled connections, whose memory is counted against it. A probe
    /// does without them, so that it also proves that a connection can be made.
    pub pooled: Option<&'a Arc<Quota>>,
}

impl Endpoint {
    /// Takes over the connections of `previous`, if they were made in the same way.
    pub fn new(url: BaseUrl, transport: Arc<Transport>, previous: Option<&Self>) -> Self {
        let is_alike = |old: &&Self| {
            old.pool.connector.tls == transport.tls && old.transport.protocol == transport.protocol
        };
        let pool = match previous.filter(is_alike) {
            Some(previous) => previous.pool.clone(),
            None => Arc::new(Pool::new(Connector::new(
                url.clone(),
                transport.tls.clone(),
            ))),
        };
        Self {
            url,
            transport,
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

    /// Sends the request that `head` makes, once, and waits for the head of the response. It goes out
    /// again only if a pooled connection has provably not served it. Dropping the future abandons it.
    pub async fn send(
        &self,
        head: impl Fn() -> RequestHead,
        upload: &Upload,
        options: SendOptions<'_>,
    ) -> Result<Box<Response>, Failure> {
        let mut may_reuse = true;
        loop {
            let quota = options.pooled.filter(|_| may_reuse);
            let reused =
                quota.and_then(|quota| self.pool.reuse(options.version, options.idempotent, quota));
            let is_reused = reused.is_some();
            let channel = match reused {
                Some(channel) => channel,
                None => Box::pin(self.connect(options, may_reuse)).await?,
            };
            let head = Box::new(head());
            let mut result = match channel {
                Channel::Http1(connection) => {
                    let idle = options.pooled.map(|_| &self.pool.local().http1);
                    connection
                        .send(head, &self.url, upload, options.timeouts, idle)
                        .await
                }
                Channel::Http2(stream) => {
                    let sending = stream.send(
                        head,
                        &self.url,
                        upload,
                        options.timeouts,
                        options.idempotent,
                    );
                    Box::pin(sending)
                        .await
                        .map_err(|error| self.http2_failure(error, options.version))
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
                    if let Some(limit) = options.timeouts.idle {
                        response.body.limit_silence(limit);
                    }
                    return result;
                }
                Err(_) => return result,
            }
        }
    }

    async fn connect(&self, options: SendOptions<'_>, may_share: bool) -> Result<Channel, Failure> {
        let limit = options.timeouts.connect;
        match options.pooled {
            Some(quota) if may_share => self.pool.connect(options.version, limit, quota).await,
            quota => dial::within(limit, self.pool.open(options.version, limit, quota)).await,
        }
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
