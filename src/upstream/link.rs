//! A connection that is made before any request, to find out whether a host can be read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustls::SignatureScheme;
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsConnector;

use super::client_pool::ClientPool;
use super::dial::{self, Dialed};
use super::endpoint::Endpoint;
use super::failure::Failure;
use super::roots::Roots;
use super::tls_failure;
use crate::body::Quota;
use crate::message::RequestHead;
use crate::wire::Connection;

/// Dropping it closes the connection.
pub struct Link {
    dialed: Dialed,
    /// The protocol that the host has agreed to, if any.
    pub alpn: Option<Vec<u8>>,
}

/// What a TLS handshake has shown.
pub enum Handshake {
    /// With the host's certificate chain.
    Verified(Link, Vec<CertificateDer<'static>>),
    /// The host asks for a certificate that abide does not have.
    WantsClientCertificate,
}

impl Link {
    pub fn connection(&self) -> &Connection {
        &self.dialed.connection
    }
}

impl Endpoint {
    /// A stream to the host and port, without TLS.
    pub async fn dial(&self, limit: Duration) -> Result<Link, Failure> {
        Ok(Link {
            dialed: dial::within(limit, dial::open(&self.url, self.address, true, limit)).await?,
            alpn: None,
        })
    }

    /// Makes the TLS handshake on `link`. Without `alpn` it offers what a request would.
    pub async fn handshake(
        &self,
        mut link: Link,
        alpn: Option<&[Vec<u8>]>,
        limit: Duration,
    ) -> Result<Handshake, Failure> {
        let connector = &self.pool.connector;
        let version = self.version_for(&RequestHead::default());
        let mut config = Arc::unwrap_or_clone(connector.tls_config(version).await?);
        if let Some(alpn) = alpn {
            config.alpn_protocols = alpn.to_vec();
        }
        // A resumed session shows neither the certificate nor the request for one.
        config.resumption = Resumption::disabled();
        let request = Arc::new(CertificateRequest::default());
        if connector.tls.identity.is_none() {
            config.client_auth_cert_resolver = request.clone();
        }

        let tls = TlsConnector::from(Arc::new(config));
        let connecting = tls.connect(connector.server_name()?, link.dialed.connection.for_tls());
        let result = dial::within(limit, async {
            let connected = connecting.await;
            connected.map_err(|error| tls_failure::in_handshake(&error))
        });
        let result = result.await;
        if request.0.load(Relaxed) {
            return Ok(Handshake::WantsClientCertificate);
        }
        let stream = result?;
        let (_, session) = stream.get_ref();
        let chain = session.peer_certificates().unwrap_or_default().to_vec();
        link.alpn = session.alpn_protocol().map(<[u8]>::to_vec);
        link.dialed.connection = Connection::layered(stream);
        Ok(Handshake::Verified(link, chain))
    }

    /// Keeps `link` for the next request, so that looking at a host costs it no connection.
    pub async fn adopt(&self, link: Link, client_pool: Option<&ClientPool>, quota: &Arc<Quota>) {
        let own = client_pool.map(|own| own.connections(&self.pool));
        let connections = own.as_deref().unwrap_or_else(|| self.pool.local());
        let is_http2 = link.alpn.is_some_and(|alpn| alpn == b"h2");
        connections.adopt(link.dialed, is_http2, quota).await;
    }

    /// From now on only `roots` verify the host. Returns false if others were chosen first.
    pub fn restrict_roots(&self, roots: &Arc<Roots>) -> bool {
        let chosen = &self.pool.connector.only_roots;
        Arc::ptr_eq(chosen.get_or_init(|| roots.clone()), roots)
    }
}

/// Presents no certificate, and notes whether one was asked for.
#[derive(Debug, Default)]
struct CertificateRequest(AtomicBool);

impl ResolvesClientCert for CertificateRequest {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.store(true, Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
