//! Opens a connection to an endpoint, with TLS if its URL asks for it, and settles the version of HTTP.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::dial::{self, Dialed};
use super::failure::{Failure, FailureKind};
use super::tls::{self, OnlyRoots};
use super::tls_failure;
use crate::config::{BaseUrl, Tls};
use crate::sys::blocking;
use crate::wire::Connection;

/// The version of HTTP that a request must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HttpVersion {
    /// Whichever TLS negotiates.
    Any,
    Http1,
    Http2,
}

pub struct Connector {
    pub url: BaseUrl,
    pub tls: Tls,
    /// The one of the host's addresses that it connects to, if not any.
    pub address: Option<IpAddr>,
    /// Once set, these take the place of the roots that `tls` gives.
    pub only_roots: OnlyRoots,
    tls_config: OnceCell<Result<ClientConfig, rustls::Error>>,
}

impl Connector {
    pub fn new(url: BaseUrl, tls: Tls, address: Option<IpAddr>) -> Self {
        Self {
            url,
            tls,
            address,
            only_roots: Arc::default(),
            tls_config: OnceCell::new(),
        }
    }

    /// Whether the two make the same connections.
    pub fn is_like(&self, other: &Self) -> bool {
        self.url == other.url && self.address == other.address && self.tls == other.tls
    }

    /// The connection, and whether it is to speak HTTP/2.
    pub async fn connect(
        &self,
        version: HttpVersion,
        limit: Duration,
    ) -> Result<(Dialed, bool), Failure> {
        let must_be_http2 = version == HttpVersion::Http2;
        if !self.url.is_tls() {
            return Ok((
                dial::open(&self.url, self.address, must_be_http2, limit).await?,
                must_be_http2,
            ));
        }
        let name = self.server_name()?;
        let config = self.tls_config(version).await?;
        let mut dialed = dial::open(&self.url, self.address, true, limit).await?;
        let handshake = TlsConnector::from(config).connect(name, dialed.connection.for_tls());
        let stream = handshake
            .await
            .map_err(|error| tls_failure::in_handshake(&error))?;
        let is_http2 = must_be_http2 || stream.get_ref().1.alpn_protocol() == Some(b"h2");
        dialed.connection = Connection::layered(stream);
        Ok((dialed, is_http2))
    }

    pub fn server_name(&self) -> Result<ServerName<'static>, Failure> {
        match &self.tls.server_name {
            Some(name) => Ok(name.clone()),
            None => dial::server_name(&self.url),
        }
    }

    pub async fn tls_config(&self, version: HttpVersion) -> Result<Arc<ClientConfig>, Failure> {
        let build = || {
            let settings = self.tls.clone();
            let only_roots = self.only_roots.clone();
            blocking::SPOOL.run(move || tls::client_config(&settings, only_roots))
        };
        let config = self.tls_config.get_or_init(build).await.clone();
        let mut config =
            config.map_err(|error| Failure::new(FailureKind::Setup, error.to_string()))?;
        config.alpn_protocols = match version {
            HttpVersion::Any => vec![b"h2".into(), b"http/1.1".into()],
            HttpVersion::Http1 => vec![b"http/1.1".into()],
            HttpVersion::Http2 => vec![b"h2".into()],
        };
        Ok(Arc::new(config))
    }
}
