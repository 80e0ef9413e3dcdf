//! The TLS server: which certificate a client is shown.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, NoClientAuth, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::error::StartError;
use crate::config::{CRYPTO, Identity};
use crate::store::{Authority, LOOPBACK_NAMES};

/// The best first.
pub const ALPN: [&[u8]; 3] = [b"h2", b"http/1.1", b"http/1.0"];

pub fn with_identity(identity: &Identity) -> Result<Arc<ServerConfig>, StartError> {
    let certificate = SingleCertAndKey::from(identity.0.clone());
    config(Arc::new(certificate), Arc::new(NoClientAuth))
}

/// Valid for loopback, for the listener's address, and for whatever name the client knows it by.
pub fn for_listener(
    authority: Arc<Authority>,
    address: IpAddr,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>, StartError> {
    let mut names = LOOPBACK_NAMES.map(String::from).to_vec();
    names.extend(
        Some(address.to_string()).filter(|own| !address.is_unspecified() && !names.contains(own)),
    );
    let issuing = Issuing {
        authority,
        names,
        as_asked: true,
    };
    config(Arc::new(issuing), clients)
}

/// With `alpn`, those are the only protocols that it agrees to.
pub fn for_host(
    authority: Arc<Authority>,
    host: String,
    alpn: Option<&[Vec<u8>]>,
) -> Result<Arc<ServerConfig>, StartError> {
    let issuing = Issuing {
        authority,
        names: vec![host],
        as_asked: false,
    };
    let mut config = config(Arc::new(issuing), Arc::new(NoClientAuth))?;
    if let Some(alpn) = alpn {
        Arc::make_mut(&mut config).alpn_protocols = alpn.to_vec();
    }
    Ok(config)
}

fn config(
    resolver: Arc<dyn ResolvesServerCert>,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>, StartError> {
    let builder =
        ServerConfig::builder_with_provider(CRYPTO.clone()).with_safe_default_protocol_versions();
    let mut config = builder
        .map_err(|error| StartError::Tls(error.to_string()))?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(resolver);
    config.alpn_protocols = ALPN.map(<[u8]>::to_vec).into();
    Ok(Arc::new(config))
}

#[derive(Debug)]
struct Issuing {
    authority: Arc<Authority>,
    names: Vec<String>,
    as_asked: bool,
}

impl ResolvesServerCert for Issuing {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let asked = hello
            .server_name()
            .filter(|name| self.as_asked && !self.names.iter().any(|own| own == name));
        self.authority
            .certificate(
                self.names
                    .iter()
                    .cloned()
                    .chain(asked.map(String::from))
                    .collect(),
            )
            .ok()
    }
}
