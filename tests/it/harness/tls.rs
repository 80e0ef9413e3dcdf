//! Certificates made on the spot, and both ends of TLS.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned,
    SupportedProtocolVersion,
};
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;

use super::{Conn, Upstream};

pub type TlsConn = Conn<StreamOwned<ClientConnection, TcpStream>>;

pub struct Ca {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

/// Every certificate gets a subject of its own, so that no two are taken for each other.
fn params(names: &[&str], is_ca: bool) -> CertificateParams {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let mut params =
        CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(
        DnType::CommonName,
        format!("test {}", SERIAL.fetch_add(1, Relaxed)),
    );
    if is_ca {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    params
}

impl Ca {
    pub fn new() -> Self {
        let (params, key) = (params(&[], true), KeyPair::generate().unwrap());
        Self {
            pem: params.self_signed(&key).unwrap().pem(),
            issuer: Issuer::new(params, key),
        }
    }

    pub fn issue(&self, names: &[&str]) -> Identity {
        self.issue_for_years(names, 2000, 4000)
    }

    pub fn issue_for_years(&self, names: &[&str], from: i32, until: i32) -> Identity {
        let (mut params, key) = (params(names, false), KeyPair::generate().unwrap());
        (params.not_before, params.not_after) = (
            rcgen::date_time_ymd(from, 1, 1),
            rcgen::date_time_ymd(until, 1, 1),
        );
        Identity {
            cert: params.signed_by(&key, &self.issuer).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}

impl Identity {
    /// With `is_ca`, it is what `openssl req -x509` makes.
    pub fn self_signed(names: &[&str], is_ca: bool) -> Self {
        let key = KeyPair::generate().unwrap();
        Self {
            cert: params(names, is_ca).self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    pub fn server(&self) -> ServerConfig {
        self.server_with(rustls::ALL_VERSIONS, None)
    }

    /// With `clients`, it demands a certificate from that CA.
    pub fn server_with(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        clients: Option<&Ca>,
    ) -> ServerConfig {
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
            WebPkiClientVerifier::builder_with_provider(roots(&ca.pem).into(), provider())
                .build()
                .unwrap()
        });
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(versions)
            .unwrap()
            .with_client_cert_verifier(verifier);
        builder
            .with_single_cert(certificates(&self.cert), key)
            .unwrap()
    }
}

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .map(Result::unwrap)
        .collect()
}

fn roots(pem: &str) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(pem));
    roots
}

pub fn client_config(ca_pem: &str, alpn: &[&str]) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut config = builder
        .with_root_certificates(roots(ca_pem))
        .with_no_client_auth();
    config.alpn_protocols = alpn
        .iter()
        .map(|protocol| protocol.as_bytes().to_vec())
        .collect();
    Arc::new(config)
}

/// Completes a handshake on `conn`, which may be a tunnel, trusting only `ca_pem`.
pub fn handshake(conn: Conn, name: &str, ca_pem: &str) -> io::Result<TlsConn> {
    handshake_as(conn, name, ca_pem, None)
}

/// The same, with a client certificate for a server that asks for one.
pub fn handshake_as(
    conn: Conn,
    name: &str,
    ca_pem: &str,
    identity: Option<&Identity>,
) -> io::Result<TlsConn> {
    let mut config = Arc::unwrap_or_clone(client_config(ca_pem, &["http/1.1"]));
    if let Some(identity) = identity {
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
        let pair = CertifiedKey::from_der(certificates(&identity.cert), key, &provider());
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair.unwrap()));
    }
    let mut stream = conn.0.into_inner();
    let name = name.to_owned().try_into().unwrap();
    let mut session = ClientConnection::new(Arc::new(config), name).unwrap();
    while session.is_handshaking() {
        session.complete_io(&mut stream)?;
    }
    Ok(Conn(io::BufReader::new(StreamOwned::new(session, stream))))
}

/// Takes TLS off and hands the bytes to a plain upstream, so that any test upstream can be an HTTPS one.
pub struct TlsFront {
    pub address: SocketAddr,
    names: Arc<Mutex<Vec<Option<String>>>>,
    _listener: Upstream,
}

impl TlsFront {
    pub fn start(config: ServerConfig, backend: SocketAddr) -> Self {
        Self::by_protocol(config, backend, backend)
    }

    pub fn by_protocol(config: ServerConfig, http1: SocketAddr, http2: SocketAddr) -> Self {
        let (acceptor, names) = (
            TlsAcceptor::from(Arc::new(config)),
            Arc::new(Mutex::new(Vec::new())),
        );
        let record = names.clone();
        let listener = Upstream::raw(move |conn| {
            _ = with_tokio(conn, async |stream| {
                let mut stream = match acceptor.accept(stream).into_fallible().await {
                    Ok(stream) => stream,
                    // Closing with bytes unread would reset the connection, and could destroy the alert.
                    Err((_, mut stream)) => {
                        stream.shutdown().await?;
                        return tokio::io::copy(&mut stream, &mut tokio::io::sink())
                            .await
                            .map(drop);
                    }
                };
                record
                    .lock()
                    .unwrap()
                    .push(stream.get_ref().1.server_name().map(String::from));
                let backend = if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                    http2
                } else {
                    http1
                };
                let mut backend = tokio::net::TcpStream::connect(backend).await?;
                backend.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut stream, &mut backend)
                    .await
                    .map(drop)
            });
        });
        Self {
            address: listener.address,
            names,
            _listener: listener,
        }
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.address.port())
    }

    /// The server name (SNI) of each completed handshake.
    pub fn names(&self) -> Vec<Option<String>> {
        self.names.lock().unwrap().clone()
    }
}

/// Serves an unread connection with async code, on this thread.
pub fn with_tokio<T>(conn: Conn, serve: impl AsyncFnOnce(tokio::net::TcpStream) -> T) -> T {
    let stream = conn.0.into_inner();
    stream.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async { serve(tokio::net::TcpStream::from_std(stream).unwrap()).await })
}
