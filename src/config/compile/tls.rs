//! Certificates and keys. They are read while loading, so that a bad one is a configuration error and not a
//! failed request.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;

use crate::config::file;
use crate::config::file::values::{Either, Located, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::load::node::Origin;

/// The one TLS provider, on both sides.
pub static CRYPTO: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

/// TLS towards clients.
#[derive(Debug, Clone)]
pub enum ListenTls {
    None,
    Auto,
    /// Likewise, and a client must present this certificate, or like it none.
    AutoFor(Option<Identity>),
    Files(Identity),
}

impl ListenTls {
    pub(super) fn compile(
        written: Option<&Located<Either<file::ListenTlsMode, file::Identity>>>,
        inputs: &mut Inputs,
    ) -> Result<Self, Fault> {
        let Some(written) = written else {
            return Ok(Self::None);
        };
        let files = match &written.value {
            Either::Short(file::ListenTlsMode::None) => return Ok(Self::None),
            Either::Short(file::ListenTlsMode::Auto) => return Ok(Self::Auto),
            Either::Long(files) => files,
        };
        match identity(files.cert.as_ref(), files.key.as_ref(), inputs)? {
            Some(identity) => Ok(Self::Files(identity)),
            None => {
                Err(written
                    .fault("`listen_tls` needs `cert` and `key`\ngive both, or write `auto`"))
            }
        }
    }
}

/// TLS towards the upstream.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tls {
    /// Empty for the system's roots.
    pub ca: Vec<CertificateDer<'static>>,
    pub identity: Option<Identity>,
    pub server_name: Option<ServerName<'static>>,
    pub insecure: bool,
}

impl Tls {
    pub(super) fn compile(written: &file::Tls, inputs: &mut Inputs) -> Result<Self, Fault> {
        let ca = match &written.ca {
            Some(path) => certificates(path, inputs)?,
            None => Vec::new(),
        };
        Ok(Self {
            ca,
            identity: identity(written.cert.as_ref(), written.key.as_ref(), inputs)?,
            server_name: written.server_name.as_ref().map(server_name).transpose()?,
            insecure: written.insecure,
        })
    }
}

/// A certificate chain and its key.
#[derive(Debug, Clone)]
pub struct Identity(pub Arc<CertifiedKey>);

impl Identity {
    pub fn from_pem(cert: &[u8], key: &[u8]) -> Result<Self, String> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(cert).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        Self::new(chain.ok_or("it is not a PEM certificate")?, key)
            .map_err(|why| why.replace('\n', "; "))
    }

    /// A message's second line is its remedy.
    fn new(chain: Vec<CertificateDer<'static>>, key: &[u8]) -> Result<Self, &'static str> {
        let private = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "this file holds no private key\nit must be PEM, and not encrypted")?;
        let signer = CRYPTO.key_provider.load_private_key(private).map_err(
            |_| "this key cannot be used\nuse RSA of 2048 bits or more, ECDSA or Ed25519",
        )?;
        let certified = CertifiedKey::new(chain, signer);
        // Any other error only means that this side cannot read the certificate, as with X.509 v1. The peer may.
        if let Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) =
            certified.keys_match()
        {
            return Err(
                "this key does not match the certificate\ncheck that the two files are a pair",
            );
        }
        Ok(Self(Arc::new(certified)))
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

fn server_name(name: &Text) -> Result<ServerName<'static>, Fault> {
    ServerName::try_from(name.value.clone())
        .map_err(|_| name.fault("invalid server name\nwrite a host name, without a port"))
}

fn identity(
    cert: Option<&Text>,
    key: Option<&Text>,
    inputs: &mut Inputs,
) -> Result<Option<Identity>, Fault> {
    let (cert, key) = match (cert, key) {
        (Some(cert), Some(key)) => (cert, key),
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(alone.fault("`cert` and `key` go together\ngive both"));
        }
        (None, None) => return Ok(None),
    };
    let chain = certificates(cert, inputs)?;
    let identity = Identity::new(chain, &read(key, inputs)?).map_err(|why| key.fault(why))?;
    Ok(Some(identity))
}

fn certificates(path: &Text, inputs: &mut Inputs) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path, inputs)?).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| {
        path.fault(
            "this file holds no certificate\nit must be PEM, with a `BEGIN CERTIFICATE` line",
        )
    })
}

fn read(path: &Text, inputs: &mut Inputs) -> Result<Vec<u8>, Fault> {
    inputs.read(&path.value).map_err(|error| {
        let fault = path.fault(format!("cannot read this file: {error}"));
        match path.origin {
            Origin::Flag(_) => fault,
            _ => fault.help("paths are relative to the configuration file"),
        }
    })
}
