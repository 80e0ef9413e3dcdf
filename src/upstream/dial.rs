//! Opens a byte stream to a host: directly, or through the proxy in abide's environment.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use http::{StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_socks::tcp::Socks5Stream;
use tower::ServiceExt;

use super::failure::{Failure, FailureKind, find_cause};
use super::proxy_env::{self, Proxy, ProxyKind};
use super::resolve::{DnsError, resolve};
use super::{tls, tls_failure};
use crate::config::{BaseUrl, FOREVER, Tls};
use crate::sys::blocking;
use crate::sys::stream::Stream;
use crate::sys::{self, descriptors, socket_file};
use crate::wire::http1::parse;
use crate::wire::{Connection, Socket};

pub(super) struct Dialed {
    pub connection: Connection,
    /// The socket under it.
    pub socket: Socket,
    /// Present if the peer is a proxy that takes plain requests.
    pub forwarder: Option<&'static Proxy>,
}

/// A stream to the URL's host and port, without TLS.
pub async fn dial(url: &BaseUrl, limit: Duration) -> Result<Connection, Failure> {
    Ok(within(limit, open(url, None, true, limit))
        .await?
        .connection)
}

/// Only connects, and goes around any proxy.
pub async fn dial_directly(url: &BaseUrl, limit: Duration) -> Result<(), Failure> {
    within(limit, open_directly(url, None, limit))
        .await
        .map(drop)
}

/// Whether a connection to the URL's host and port fails outright. Silence proves nothing, and nor does a name that
/// does not resolve here or a host that is behind a proxy.
pub async fn refuses_connections(url: &BaseUrl, limit: Duration) -> bool {
    if !proxy_env::is_direct(url) {
        return false;
    }
    // The outer limit comes first, so that a timeout is not taken for a failure.
    let connected = timeout(limit, tcp(url, None, FOREVER)).await;
    matches!(connected, Ok(Err(failure)) if failure.kind == FailureKind::Connect)
}

pub(super) async fn within<T>(
    limit: Duration,
    connecting: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(limit, connecting)
        .await
        .unwrap_or_else(|_| Err(timed_out()))
}

fn timed_out() -> Failure {
    Failure::new(
        FailureKind::Connect,
        "no connection within timeouts.connect",
    )
}

/// Unless a tunnel is needed, an HTTP proxy gets requests as they are. Many allow CONNECT only to port 443.
pub(super) async fn open(
    url: &BaseUrl,
    pinned: Option<IpAddr>,
    needs_tunnel: bool,
    limit: Duration,
) -> Result<Dialed, Failure> {
    let proxy = match url.socket {
        Some(_) => None,
        None => proxy_env::proxy_for(url)?,
    };
    let Some(proxy) = proxy else {
        return open_directly(url, pinned, limit).await;
    };
    let through_proxy = async {
        let mut dialed = tcp(&proxy.url, None, limit).await?;
        if proxy.url.is_tls() {
            dialed.connection = secure(dialed.connection, &proxy.url).await?;
        }
        match proxy.kind {
            ProxyKind::Socks5 => socks(&dialed.connection, proxy, url).await?,
            ProxyKind::Http if needs_tunnel => connect(&mut dialed.connection, proxy, url).await?,
            ProxyKind::Http => dialed.forwarder = Some(proxy),
        }
        Ok(dialed)
    };
    through_proxy.await.map_err(|failure: Failure| {
        Failure::new(
            failure.kind,
            format!("through the proxy in abide's environment: {failure}"),
        )
    })
}

async fn open_directly(
    url: &BaseUrl,
    pinned: Option<IpAddr>,
    limit: Duration,
) -> Result<Dialed, Failure> {
    match &url.socket {
        Some(socket) => unix(socket.path()).await,
        None => tcp(url, pinned, limit).await,
    }
}

async fn tcp(url: &BaseUrl, pinned: Option<IpAddr>, limit: Duration) -> Result<Dialed, Failure> {
    let descriptor = descriptors::for_upstream();
    // It resolves anew for each connection, and tries every address, racing IPv6 against IPv4.
    let mut connector =
        HttpConnector::new_with_resolver(tower::service_fn(move |name| resolve(name, pinned)));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(limit));
    connector.set_keepalive(Some(sys::socket::KEEP_ALIVE));
    let uri = Uri::builder()
        .scheme(url.scheme.clone())
        .authority(url.authority.clone())
        .path_and_query("/");
    let connected = connector.oneshot(uri.build().unwrap_or_default()).await;
    let stream = connected.map_err(|error| tcp_failure(&error))?.into_inner();
    // Towards a closed port in the range of local ones, a socket may be given that very port.
    let is_own_peer = stream.local_addr().ok() == stream.peer_addr().ok();
    let stream = Stream::Tcp(stream);
    if is_own_peer {
        sys::socket::reset_on_close(&stream, true);
        return Err(tcp_failure(&io::Error::from(ErrorKind::ConnectionRefused)));
    }
    Ok(direct(Socket::new(stream, descriptor)))
}

async fn unix(path: &Path) -> Result<Dialed, Failure> {
    let descriptor = descriptors::for_upstream();
    let stream = socket_file::connect(path).await.map_err(unix_failure)?;
    Ok(direct(Socket::new(stream, descriptor)))
}

fn direct(socket: Socket) -> Dialed {
    Dialed {
        connection: Connection::plain(socket.clone()),
        socket,
        forwarder: None,
    }
}

fn unix_failure(error: io::Error) -> Failure {
    let wrong = |text| Failure::new(FailureKind::Setup, text);
    match error.kind() {
        ErrorKind::NotFound => Failure::new(FailureKind::Connect, "the socket file does not exist"),
        ErrorKind::PermissionDenied => wrong("abide's user has no permission to use the socket"),
        ErrorKind::NotADirectory => wrong("a part of the socket's path is not a folder"),
        ErrorKind::Unsupported => wrong("the socket is not a stream socket"),
        _ => tcp_failure(&error),
    }
}

fn tcp_failure(error: &(dyn std::error::Error + 'static)) -> Failure {
    let dns_error = find_cause::<DnsError>(error);
    let io_error = dns_error.map_or_else(|| find_cause::<io::Error>(error), |dns| Some(&*dns.0));
    if io_error.is_some_and(descriptors::are_exhausted) {
        descriptors::announce_shortage();
        return Failure::new(FailureKind::Refused, "abide is out of file descriptors");
    }
    if let Some(dns_error) = dns_error {
        return Failure::new(FailureKind::Dns, dns_error.to_string());
    }
    match io_error.map(io::Error::kind) {
        Some(ErrorKind::TimedOut) => timed_out(),
        Some(kind) => Failure::new(FailureKind::Connect, kind.to_string()),
        None => Failure::new(FailureKind::Connect, error.to_string()),
    }
}

pub(super) fn server_name(url: &BaseUrl) -> Result<ServerName<'static>, Failure> {
    ServerName::try_from(url.host()).map_err(|_| {
        Failure::new(
            FailureKind::Certificate,
            "the host is not a name that a certificate can have",
        )
    })
}

/// TLS to a proxy, which is verified against the system's roots.
async fn secure(connection: Connection, proxy: &BaseUrl) -> Result<Connection, Failure> {
    let config = blocking::SPOOL
        .run(|| tls::client_config(&Tls::default(), Arc::default()))
        .await;
    let config = config.map_err(|error| Failure::new(FailureKind::Setup, error.to_string()))?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(server_name(proxy)?, connection);
    let stream = handshake
        .await
        .map_err(|error| tls_failure::in_handshake(&error))?;
    Ok(Connection::layered(stream))
}

/// Asks an HTTP proxy for a tunnel. hyper-util's `Tunnel` does not tell which status refused one.
async fn connect(connection: &mut Connection, proxy: &Proxy, url: &BaseUrl) -> Result<(), Failure> {
    let closed = || {
        Failure::new(
            FailureKind::Connect,
            "it closed the connection without answering CONNECT",
        )
    };
    let target = format!("{}:{}", url.authority.host(), url.port());
    let credentials = proxy
        .authorization()
        .map(|value| format!("Proxy-Authorization: {value}\r\n"));
    let request = format!(
        "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
        credentials.unwrap_or_default()
    );
    connection
        .write_all(request.as_bytes())
        .await
        .map_err(|_| closed())?;
    connection.flush().await.map_err(|_| closed())?;
    let status = loop {
        if !matches!(connection.fill().await, Ok(1..)) {
            return Err(closed());
        }
        let unread = &mut connection.lock().unread;
        let parsed = parse::response(unread);
        let parsed =
            parsed.map_err(|_| Failure::new(FailureKind::Setup, "it does not speak HTTP"))?;
        if let Some((head, length)) = parsed {
            unread.advance(length);
            break head.status;
        }
    };
    let answered = format!("it answered CONNECT with {status}");
    match status {
        _ if status.is_success() => Ok(()),
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => Err(Failure::new(
            FailureKind::Setup,
            format!("{answered}; check the user and password for proxy authorization"),
        )),
        // These say that the proxy or the host is in trouble. The others say that it is not allowed.
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
            Err(Failure::new(FailureKind::Connect, answered))
        }
        _ if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => {
            Err(Failure::new(FailureKind::Connect, answered))
        }
        _ => Err(Failure::new(FailureKind::Setup, answered)),
    }
}

async fn socks(connection: &Connection, proxy: &Proxy, url: &BaseUrl) -> Result<(), Failure> {
    use tokio_socks::Error::{
        ConnectionRefused, GeneralSocksServerFailure, HostUnreachable, Io, NetworkUnreachable,
        TtlExpired,
    };
    let name = url.host();
    let target = (name.as_str(), url.port());
    let stream = connection.clone();
    let connected = match &proxy.credentials {
        Some((user, password)) => {
            Socks5Stream::connect_with_password_and_socket(stream, target, user, password).await
        }
        None => Socks5Stream::connect_with_socket(stream, target).await,
    };
    connected.map(drop).map_err(|error| {
        let kind = match error {
            Io(_)
            | ConnectionRefused
            | GeneralSocksServerFailure
            | HostUnreachable
            | NetworkUnreachable
            | TtlExpired => FailureKind::Connect,
            _ => FailureKind::Setup,
        };
        Failure::new(kind, format!("SOCKS: {error}"))
    })
}
