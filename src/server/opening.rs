//! Tells from the first bytes inside a CONNECT whether abide can read what follows. The bytes stay unread.

use std::future::pending;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rustls::server::{Acceptor, ClientHello};
use rustls::{SignatureAlgorithm, SignatureScheme};
use tokio::time::sleep;

use crate::config::{CRYPTO, Protocol};
use crate::policy::host;
use crate::policy::known_host::Unread;
use crate::server::inbound::Client;
use crate::server::tls::ALPN;
use crate::upstream::{Endpoint, Link};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const MAX_OPENING: usize = 128 << 10;
/// A client of another protocol may send what could begin a request, and then wait for an answer.
const REST_OF_LINE: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    Http,
    Tls(Hello),
    Other(Unread),
    /// The client has closed its connection.
    Closed,
    /// It was idle until abide closed it.
    Idle,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Hello {
    name: Option<String>,
    /// The versions of HTTP that the client offers, the newest first. It need not offer any.
    pub alpn: Vec<Vec<u8>>,
    /// A hash of what it offers, which tells one tool's TLS from another's.
    pub fingerprint: u64,
}

impl Hello {
    pub fn is_for(&self, host: &str) -> bool {
        let name = self.name.as_deref();
        name.is_none_or(|name| host::normalize(name) == host::normalize(host))
    }
}

/// Whether the client and the host settle the version of HTTP between them, as they would without abide.
pub fn is_end_to_end(client: &Client, endpoint: &Endpoint) -> bool {
    client.mirrors && endpoint.transport.protocol == Protocol::Auto
}

/// Waits for either side to speak. `link` is dropped if the host gives up on it meanwhile.
pub async fn read(client: &Client, link: &mut Option<Link>) -> Opening {
    loop {
        let patience = {
            let unread = &client.connection.lock().unread;
            match (recognize(unread), &unread[..]) {
                (Some(opening), _) => return opening,
                (None, []) => None,
                (None, [0x16, 3, ..]) => Some(client.stall),
                (None, _) => Some(REST_OF_LINE),
            }
        };
        tokio::select! {
            biased;
            read = client.connection.fill() => match (read, patience) {
                (Ok(1..), _) => {}
                (Ok(0), Some(_)) => return Opening::Other(Unread::NotHttp),
                _ => return Opening::Closed,
            },
            greets = host_greets(link.as_ref()) => {
                if greets {
                    return Opening::Other(Unread::NotHttp);
                }
                *link = None;
            }
            () = sleep(patience.unwrap_or_default()), if patience.is_some() => {
                return Opening::Other(Unread::NotHttp);
            }
            () = client.registration.time_to_close() => return Opening::Idle,
        }
    }
}

/// Whether the host speaks first. If not, it has closed the connection, perhaps with a 408.
async fn host_greets(link: Option<&Link>) -> bool {
    let Some(link) = link else {
        return pending().await;
    };
    let connection = link.connection();
    if connection.lock().unread.is_empty() {
        _ = connection.fill().await;
    }
    // An HTTP/2 server may send its SETTINGS before the client's preface, which is then worth waiting for.
    let is_settings = matches!(
        connection.lock().unread[..],
        [0, _, _, 4, 0, 0, 0, 0, 0, ..]
    );
    if is_settings {
        return pending().await;
    }
    let unread = &connection.lock().unread;
    !unread.is_empty() && !unread.starts_with(b"HTTP/")
}

/// `None` if it takes more bytes to tell.
fn recognize(start: &[u8]) -> Option<Opening> {
    let other = Some(Opening::Other(Unread::NotHttp));
    match start {
        _ if start.len() > MAX_OPENING => return other,
        [0x16] => return None,
        [0x16, 3, ..] => return recognize_tls(start),
        _ if start.starts_with(HTTP2_PREFACE) => return Some(Opening::Http),
        _ if HTTP2_PREFACE.starts_with(start) => return None,
        _ => {}
    }
    let mut request = httparse::Request::new(&mut []);
    match request.parse(start) {
        _ if request.version.is_some() => Some(Opening::Http),
        Ok(_) => None,
        Err(_) => other,
    }
}

fn recognize_tls(mut start: &[u8]) -> Option<Opening> {
    let mut acceptor = Acceptor::default();
    while !start.is_empty() {
        let read = acceptor.read_tls(&mut start);
        match (read, acceptor.accept()) {
            (Ok(_), Ok(None)) => {}
            (Ok(_), Ok(Some(accepted))) => return Some(describe(&accepted.client_hello())),
            _ => return Some(Opening::Other(Unread::OtherTls)),
        }
    }
    None
}

fn describe(hello: &ClientHello<'_>) -> Opening {
    let offered: Vec<&[u8]> = hello.alpn().into_iter().flatten().collect();
    let alpn = ALPN.into_iter().filter(|own| offered.contains(own));
    let alpn: Vec<Vec<u8>> = alpn.map(<[u8]>::to_vec).collect();
    if alpn.is_empty() && !offered.is_empty() {
        return Opening::Other(Unread::NotHttp);
    }
    // abide's certificates have P-256 keys.
    let mut suites = CRYPTO.cipher_suites.iter();
    let shares_suite = suites.any(|own| {
        own.usable_for_signature_algorithm(SignatureAlgorithm::ECDSA)
            && hello.cipher_suites().contains(&own.suite())
    });
    let schemes = hello.signature_schemes();
    if !shares_suite || !schemes.contains(&SignatureScheme::ECDSA_NISTP256_SHA256) {
        return Opening::Other(Unread::OtherTls);
    }
    let mut hasher = DefaultHasher::new();
    // Some clients add a made-up suite at random (RFC 8701). It has no name.
    let suites = hello
        .cipher_suites()
        .iter()
        .filter_map(|suite| suite.as_str());
    let schemes = schemes.iter().filter_map(|scheme| scheme.as_str());
    suites
        .chain(schemes)
        .for_each(|name| name.hash(&mut hasher));
    alpn.hash(&mut hasher);
    Opening::Tls(Hello {
        name: hello.server_name().map(str::to_owned),
        alpn,
        fingerprint: hasher.finish(),
    })
}

#[test]
fn no_part_of_a_request_is_taken_for_another_protocol() {
    for request in [
        &b"M-SEARCH /a?b HTTP/1.1\r\nHost: a\r\n\r\n"[..],
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ] {
        for length in 0..request.len() {
            let opening = recognize(&request[..length]);
            assert!(matches!(opening, None | Some(Opening::Http)), "{length}");
        }
        assert_eq!(recognize(request), Some(Opening::Http));
    }
}
