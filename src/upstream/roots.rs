//! The certificates that are trusted.

use std::sync::{Arc, OnceLock};

use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};

use crate::config::CRYPTO;

static SYSTEM: OnceLock<Arc<Roots>> = OnceLock::new();

/// From `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the system's store. Read when first needed.
pub fn system() -> Arc<Roots> {
    let load = || Roots::new(rustls_native_certs::load_native_certs().certs);
    SYSTEM.get_or_init(load).clone()
}

/// Trusts these instead. It must come before the first connection.
pub fn replace_system(certificates: Vec<CertificateDer<'static>>) {
    _ = SYSTEM.set(Roots::new(certificates));
}

#[derive(Debug)]
pub struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    store: RootCertStore,
}

impl Roots {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Arc::new(Self {
            certificates,
            store,
        })
    }

    /// rustls' own check of a chain, plus what curl and Go accept: a certificate that is itself a trusted root.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let algorithms = CRYPTO.signature_verification_algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.store,
            intermediates,
            now,
            algorithms,
        ) {
            Err(Error::InvalidCertificate(problem))
                if (is_ca_as_leaf(&problem) || problem == CertificateError::UnknownIssuer)
                    && self.certificates.contains(leaf) =>
            {
                Ok(())
            }
            result => result,
        }
    }
}

/// What `openssl req -x509` makes. It is reported only after the dates were found good.
pub(super) fn is_ca_as_leaf(problem: &CertificateError) -> bool {
    let CertificateError::Other(other) = problem else {
        return false;
    };
    other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}
