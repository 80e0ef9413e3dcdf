//! Opens a connection: DNS, TCP, a corporate proxy's tunnel, and TLS.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderValue;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tower::ServiceExt;

use super::failure::{self, Failure, FailureKind};
use super::socket::Socket;
use super::{Need, egress, tls};
use crate::config::{BaseUrl, Tls};
use crate::policy::host;

pub struct Connector {
    pub url: BaseUrl,
    pub tls: Tls,
    tls_config: OnceLock<Result<ClientConfig, rustls::Error>>,
}

pub type Stream = Either<Socket, Box<TlsStream<Socket>>>;

pub struct Link {
    pub stream: Stream,
    pub http2: bool,
    /// Present if the peer is a proxy that takes plain requests, with the credentials that it wants.
    pub proxy: Option<Option<HeaderValue>>,
}

impl Connector {
    pub fn new(url: BaseUrl, tls: Tls) -> Self {
        Self {
            url,
            tls,
            tls_config: OnceLock::new(),
        }
    }

    pub async fn connect(&self, need: Need, limit: Duration) -> Result<Link, Failure> {
        within(limit, self.open(need, limit)).await
    }

    async fn open(&self, need: Need, limit: Duration) -> Result<Link, Failure> {
        if !self.url.is_tls() {
            let http2 = need == Need::Http2;
            // Many proxies allow CONNECT only to port 443, so plain HTTP/1 is given to them as it is.
            let (stream, proxy) = tcp(&self.url, http2, limit).await?;
            return Ok(Link {
                stream: Either::Left(Socket::new(stream)),
                http2,
                proxy,
            });
        }
        let name = match &self.tls.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(self.url.host()).map_err(|_| {
                Failure::new(
                    FailureKind::Setup,
                    "the host is not a name that a certificate can have",
                )
            })?,
        };
        let (stream, _) = tcp(&self.url, true, limit).await?;
        let config = self
            .tls_config
            .get_or_init(|| tls::client_config(&self.tls))
            .clone();
        let mut config =
            config.map_err(|error| Failure::new(FailureKind::Setup, error.to_string()))?;
        config.alpn_protocols = match need {
            Need::Any => vec![b"h2".into(), b"http/1.1".into()],
            Need::Http1 => vec![b"http/1.1".into()],
            Need::Http2 => vec![b"h2".into()],
        };
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, Socket::new(stream));
        let stream = handshake
            .await
            .map_err(|error| failure::handshake(&error))?;
        let http2 = need == Need::Http2 || stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Link {
            stream: Either::Right(Box::new(stream)),
            http2,
            proxy: None,
        })
    }
}

/// A bare TCP connection to the URL's host and port, tunnelled through a corporate proxy if there is one.
pub async fn dial(url: &BaseUrl, limit: Duration) -> Result<TcpStream, Failure> {
    Ok(within(limit, tcp(url, true, limit)).await?.0)
}

async fn within<T>(
    limit: Duration,
    connect: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(limit, connect).await.unwrap_or_else(|_| {
        Err(Failure::connecting(&io::Error::from(
            io::ErrorKind::TimedOut,
        )))
    })
}

async fn tcp(
    url: &BaseUrl,
    tunnel: bool,
    limit: Duration,
) -> Result<(TcpStream, Option<Option<HeaderValue>>), Failure> {
    // It resolves anew for each connection, and tries every address, racing IPv6 against IPv4.
    let mut connector = HttpConnector::new_with_resolver(tower::service_fn(resolve));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(limit));
    connector.set_keepalive(Some(Duration::from_secs(60)));

    let Some(proxy) = egress::proxy_for(url) else {
        let stream = connector
            .oneshot(egress::origin_uri(url))
            .await
            .map_err(|error| Failure::connecting(&error))?;
        return Ok((stream.into_inner(), None));
    };
    if proxy.uri().scheme_str() != Some("http") {
        return Err(Failure::new(
            FailureKind::Setup,
            "the proxy in abide's environment must be an http:// one",
        ));
    }
    let blame_proxy = |failure: Failure| Failure {
        text: format!("through the proxy in abide's environment: {failure}"),
        ..failure
    };
    let credentials = proxy.basic_auth().cloned();
    if !tunnel {
        let stream = connector
            .oneshot(proxy.uri().clone())
            .await
            .map_err(|error| blame_proxy(Failure::connecting(&error)))?;
        return Ok((stream.into_inner(), Some(credentials)));
    }
    let tunnel = credentials.into_iter().fold(
        Tunnel::new(proxy.uri().clone(), connector),
        Tunnel::with_auth,
    );
    let stream = tunnel
        .oneshot(egress::origin_uri(url))
        .await
        .map_err(|error| {
            let failure = blame_proxy(Failure::connecting(&error));
            // As with a certificate, waiting does not cure a wrong password.
            if failure.text.contains("authorization") {
                Failure {
                    kind: FailureKind::Setup,
                    ..failure
                }
            } else {
                failure
            }
        })?;
    Ok((stream.into_inner(), None))
}

/// `localhost` is both loopback addresses, whatever the hosts file says (RFC 6761).
async fn resolve(name: Name) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    let addresses: Vec<SocketAddr> = if host::is_loopback(name.as_str()) {
        vec![
            (Ipv4Addr::LOCALHOST, 0).into(),
            (Ipv6Addr::LOCALHOST, 0).into(),
        ]
    } else {
        tokio::net::lookup_host((name.as_str(), 0)).await?.collect()
    };
    Ok(addresses.into_iter())
}
