//! The certificates that are trusted.

use std::sync::{Arc, OnceLock};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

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
    pub(super) store: RootCertStore,
}

impl Roots {
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Arc::new(Self {
            certificates,
            store,
        })
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }
}
