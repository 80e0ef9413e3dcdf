//! The TLS client: whom it trusts, and what it presents.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::roots::{self, Roots};
use crate::config::{CRYPTO, Tls};

/// Roots that can be chosen once, after a configuration is made.
pub type OnlyRoots = Arc<OnceLock<Arc<Roots>>>;

/// It may read the system's roots, and so blocks.
pub fn client_config(tls: &Tls, only_roots: OnlyRoots) -> Result<ClientConfig, Error> {
    let roots = match (tls.insecure, tls.ca.is_empty()) {
        (true, _) => None,
        (false, true) => Some(roots::system()),
        (false, false) => Some(Roots::new(tls.ca.clone())),
    };
    let algorithms = CRYPTO.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(CRYPTO.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            roots,
            only_roots,
            algorithms,
        }));
    Ok(match &tls.identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.0.clone())))
        }
        None => builder.with_no_client_auth(),
    })
}

#[derive(Debug)]
struct Verifier {
    /// `None` trusts anyone. A signature then proves nothing, and is not checked: reading the key for
    /// it would refuse an X.509 v1 certificate.
    roots: Option<Arc<Roots>>,
    only_roots: OnlyRoots,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let roots = self.only_roots.get().unwrap_or(roots);
            roots.verify(leaf, intermediates, now)?;
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.roots.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.roots.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
