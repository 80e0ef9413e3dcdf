//! One address of an upstream, and sending one request to it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery};
use http::{Request, Response, Uri, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout};
use tokio_util::either::Either;

use super::connect::Connector;
use super::failure::{asks_for_http1, tls_failure};
use super::pool::{Http1, Pool, ResponseBody, Sender};
use super::{Answer, Failure, FailureKind, Need};
use crate::body::{Download, Replay, Upload};
use crate::config::{BaseUrl, Protocol, Timeouts, Transport};

const LATE_ALERT: Duration = Duration::from_millis(500);

pub struct Endpoint {
    pub url: BaseUrl,
    pub transport: Arc<Transport>,
    host: Option<HeaderValue>,
    pool: Arc<Pool>,
    /// The server offers HTTP/2, but has refused a request for using it.
    http1_only: AtomicBool,
}

/// How one request is to be sent.
#[derive(Debug, Clone, Copy)]
pub struct Manner {
    pub need: Need,
    pub idempotent: bool,
    /// A probe does without the pool, so that it also proves that a connection can be made.
    pub pooled: bool,
    pub timeouts: Timeouts,
}

impl Endpoint {
    /// Takes over the connections of `previous`, if they were made in the same way.
    pub fn new(url: BaseUrl, transport: Arc<Transport>, previous: Option<&Self>) -> Self {
        let same = |old: &&Self| {
            old.pool.connector.tls == transport.tls && old.transport.protocol == transport.protocol
        };
        let pool = match previous.filter(same) {
            Some(previous) => previous.pool.clone(),
            None => Arc::new(Pool::new(Connector::new(
                url.clone(),
                transport.tls.clone(),
            ))),
        };
        Self {
            host: HeaderValue::from_str(url.authority.as_str()).ok(),
            url,
            transport,
            pool,
            http1_only: false.into(),
        }
    }

    /// The version for a request that is an upgrade, a gRPC call, or neither.
    pub fn need(&self, upgrade: bool, grpc: bool) -> Need {
        match self.transport.protocol {
            _ if upgrade => Need::Http1,
            Protocol::Http1 => Need::Http1,
            Protocol::Http2 => Need::Http2,
            Protocol::Auto if self.url.is_tls() && !self.http1_only.load(Relaxed) => Need::Any,
            Protocol::Auto if grpc => Need::Http2,
            Protocol::Auto => Need::Http1,
        }
    }

    /// Turns a client's request head into this endpoint's: base path, Host and `request_headers`.
    pub fn address(&self, head: &mut Parts) {
        if !self.url.path.is_empty() && head.uri.path() != "*" {
            // `MAX_TARGET` and the bound on a base path keep the sum within what a `Uri` holds.
            let target = head.uri.path_and_query().map_or("/", PathAndQuery::as_str);
            head.uri = format!("{}{target}", self.url.path)
                .parse()
                .unwrap_or_else(|_| head.uri.clone());
        }
        let headers = &mut head.headers;
        if !self.transport.remove_headers.is_empty() {
            *headers = filtered(headers, |name| {
                !self.transport.remove_headers.contains(name)
            });
        }
        if let Some(host) = self
            .host
            .as_ref()
            .filter(|_| !(self.transport.preserve_host && headers.contains_key(header::HOST)))
        {
            headers.insert(header::HOST, host.clone());
        }
        if let Some(credentials) = &self.url.basic_auth {
            headers
                .entry(header::AUTHORIZATION)
                .or_insert_with(|| credentials.clone());
        }
        for (name, value) in &self.transport.set_headers {
            headers.insert(name, value.clone());
        }
    }

    /// Connects, with TLS if the URL asks for it, and hangs up. TLS 1.3 refuses a client certificate only after the
    /// handshake, which a `wary` knock waits a moment for.
    pub async fn knock(&self, limit: Duration, wary: bool) -> Result<(), Failure> {
        let mut link = self
            .pool
            .connector
            .connect(self.need(false, false), limit)
            .await?;
        if wary && let Ok(Err(error)) = timeout(LATE_ALERT, link.stream.read_u8()).await {
            return tls_failure(&error).map_or(Ok(()), Err);
        }
        Ok(())
    }

    /// Sends the request once. Dropping the future abandons it.
    pub async fn send(
        &self,
        head: impl Fn() -> Parts,
        upload: &Upload,
        manner: Manner,
    ) -> Result<Box<Answer>, Failure> {
        loop {
            let mut since = Instant::now();
            let reused = manner
                .pooled
                .then(|| self.pool.reuse(manner.need, manner.idempotent, since))
                .flatten();
            let fresh = reused.is_none();
            let mut lease = match reused {
                Some(lease) => lease,
                None => {
                    Box::pin(
                        self.pool
                            .open(manner.need, manner.timeouts.connect, manner.pooled),
                    )
                    .await?
                }
            };
            let mut sending = pin!(self.begin(&mut lease.sender, head(), upload.replay()));
            if fresh {
                since = Instant::now();
            }
            let failure = loop {
                lease.timer.as_mut().reset(since + manner.timeouts.response);
                tokio::select! {
                    biased;
                    sent = &mut sending => match sent {
                        Ok(response) => {
                            let (head, body) = response.into_parts();
                            let body = Download::new(ResponseBody::new(body, lease, &head, manner.timeouts));
                            return Ok(Box::new(Answer { head, body }));
                        }
                        Err(error) if error.message().is_some() => break Failure::handed_back(error.error()),
                        Err(error) if asks_for_http1(error.error()) => break self.fall_back(manner.need),
                        Err(error) => break Failure::sending(error.error()),
                    },
                    () = &mut lease.timer => {}
                }
                // The clock runs from the end of the upload, or from when the upstream stopped reading it.
                match upload.last_moved().filter(|moved| *moved > since) {
                    Some(moved) => since = moved,
                    None => {
                        break Failure::new(
                            FailureKind::Timeout,
                            "no response within timeouts.response",
                        );
                    }
                }
            };
            lease.retire();
            // The pool may hold connections that have just closed. Each turn of the loop uses one up.
            if fresh || failure.kind != FailureKind::Stale || !upload.is_replayable() {
                return Err(failure);
            }
        }
    }

    fn fall_back(&self, need: Need) -> Failure {
        if need == Need::Http2 {
            return Failure::new(
                FailureKind::Setup,
                "the upstream requires HTTP/1.1; set `protocol: http1`",
            );
        }
        self.http1_only.store(true, Relaxed);
        Failure::new(FailureKind::Refused, "the upstream requires HTTP/1.1")
    }

    /// Fits the request to the connection's version, and hands it over.
    fn begin(
        &self,
        sender: &mut Sender,
        mut head: Parts,
        mut body: Replay,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Replay>>>> + use<>
    {
        match sender {
            Sender::Http1(Http1 { sender, proxy, .. }) => {
                if head.headers.contains_key(header::TRANSFER_ENCODING) {
                    body.keep_chunked();
                } else if body.size_hint().exact().is_none()
                    && !head.headers.contains_key(header::CONTENT_LENGTH)
                {
                    // Left to itself, hyper would drop the body of a GET of unknown length.
                    head.headers.insert(
                        header::TRANSFER_ENCODING,
                        HeaderValue::from_static("chunked"),
                    );
                }
                if let Some(credentials) = proxy {
                    head.uri = self.absolute(self.url.authority.clone(), &head.uri);
                    credentials
                        .clone()
                        .map(|value| head.headers.insert(header::PROXY_AUTHORIZATION, value));
                }
                head.version = Version::HTTP_11;
                Either::Left(sender.try_send_request(Request::from_parts(head, body)))
            }
            Sender::Http2(sender, _) => {
                let host = head
                    .headers
                    .remove(header::HOST)
                    .and_then(|host| Authority::try_from(host.as_bytes()).ok());
                head.headers.remove(header::TRANSFER_ENCODING);
                head.uri = self.absolute(
                    host.unwrap_or_else(|| self.url.authority.clone()),
                    &head.uri,
                );
                head.version = Version::HTTP_2;
                // Boxed, since every waiting request carries the larger of the two.
                Either::Right(Box::pin(
                    sender.try_send_request(Request::from_parts(head, body)),
                ))
            }
        }
    }

    fn absolute(&self, authority: Authority, target: &Uri) -> Uri {
        let mut parts = target.clone().into_parts();
        (parts.scheme, parts.authority) = (Some(self.url.scheme.clone()), Some(authority));
        Uri::from_parts(parts).unwrap_or_else(|_| target.clone())
    }
}

/// The headers that `keep` allows, with room for two more. Removing the others in place would shuffle them.
pub fn filtered(headers: &HeaderMap, keep: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let mut kept = HeaderMap::with_capacity(headers.keys_len() + 2);
    for (name, value) in headers.iter().filter(|(name, _)| keep(name)) {
        kept.append(name, value.clone());
    }
    kept
}
