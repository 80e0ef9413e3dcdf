//! The certificates that are trusted.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Where tools look for their CA bundle.
pub const CA_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
];

static WITH_VARIABLES: AtomicBool = AtomicBool::new(false);

static SYSTEM: LazyLock<Arc<Roots>> = LazyLock::new(|| {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    let mut files: Vec<_> = CA_VARIABLES
        .iter()
        .filter(|_| WITH_VARIABLES.load(Relaxed))
        .filter_map(std::env::var_os)
        .collect();
    files.dedup();
    certificates.extend(
        files
            .iter()
            .flat_map(CertificateDer::pem_file_iter)
            .flat_map(|file| file.map_while(Result::ok)),
    );
    certificates.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
    certificates.dedup();
    Roots::new(certificates)
});

/// From `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the system's store. Read when first needed.
pub fn system() -> Arc<Roots> {
    SYSTEM.clone()
}

/// Around a tool, abide verifies servers in the tool's place, so it trusts what the tool was told to.
pub fn trust_ca_variables() {
    WITH_VARIABLES.store(true, Relaxed);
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
