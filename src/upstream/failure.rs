//! Why an attempt got no response, and above all whether the request may have run.

use std::error::Error;
use std::io::{self, ErrorKind};

use rustls::CertificateError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The name did not resolve. Nothing was sent.
    Dns,
    /// No connection could be made. Nothing was sent.
    Connect,
    /// Turned away unread, by the server or for want of a socket. It says nothing of the endpoint's health.
    Refused,
    /// The connection was already closing. Nothing ran.
    Stale,
    /// A certificate, or a TLS or proxy setting, is wrong. Nothing ran, and waiting cannot help.
    Setup,
    /// The connection ended after the request began. It may have run.
    Closed,
    /// No response in time. It may have run.
    Timeout,
    /// The reply was not HTTP. It may have run.
    Malformed,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    pub kind: FailureKind,
    /// Holds none of the peer's own bytes.
    pub text: String,
}

impl Failure {
    pub fn new(kind: FailureKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            text: text.into(),
        }
    }

    pub fn may_have_run(&self) -> bool {
        matches!(
            self.kind,
            FailureKind::Closed | FailureKind::Timeout | FailureKind::Malformed
        )
    }

    pub fn is_unreachable(&self) -> bool {
        matches!(self.kind, FailureKind::Dns | FailureKind::Connect)
    }

    pub fn is_permanent(&self) -> bool {
        matches!(self.kind, FailureKind::Setup | FailureKind::Malformed)
    }

    /// An error from before the request was begun.
    pub(super) fn connecting(error: &(dyn Error + 'static)) -> Self {
        const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];
        let io = find::<io::Error>(error);
        if let Some(failure) = tls_failure(error) {
            failure
        } else if io
            .and_then(io::Error::raw_os_error)
            .is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code))
        {
            Self::new(FailureKind::Refused, "abide is out of file descriptors")
        } else if chain(error).any(|cause| cause.to_string().starts_with("dns error")) {
            Self::new(FailureKind::Dns, "the host name does not resolve (DNS)")
        } else {
            let text = match io.map(io::Error::kind) {
                Some(ErrorKind::TimedOut) => "no connection within timeouts.connect".into(),
                Some(ErrorKind::UnexpectedEof) => {
                    "the connection closed during the handshake".into()
                }
                Some(kind) => kind.to_string(),
                None => chain(error)
                    .last()
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            };
            Self::new(FailureKind::Connect, text)
        }
    }

    /// An error with which hyper returned the request unsent.
    pub(super) fn handed_back(error: &hyper::Error) -> Self {
        tls_failure(error).unwrap_or_else(Self::stale)
    }

    fn stale() -> Self {
        Self::new(
            FailureKind::Stale,
            "the upstream closed the connection before the request",
        )
    }

    /// An error from after the request was handed to a connection. In doubt, it may have run.
    pub(super) fn sending(error: &hyper::Error) -> Self {
        let h2 = find::<h2::Error>(error).filter(|error| error.is_remote());
        let reason = h2.and_then(h2::Error::reason);
        if let Some(failure) = tls_failure(error) {
            failure
        } else if reason == Some(h2::Reason::REFUSED_STREAM) && h2.is_some_and(h2::Error::is_reset)
        {
            Self::new(FailureKind::Refused, "the upstream refused the stream")
        } else if reason == Some(h2::Reason::NO_ERROR) && h2.is_some_and(h2::Error::is_go_away) {
            // Only the streams beyond a clean GOAWAY's last one fail with it.
            Self::stale()
        } else if error.is_parse() {
            Self::new(
                FailureKind::Malformed,
                format!("the upstream's response is malformed: {error}"),
            )
        } else if find::<h2::Error>(error)
            .is_some_and(|error| error.is_library() && error.is_go_away())
        {
            Self::new(
                FailureKind::Malformed,
                "the upstream's response is malformed: it is not valid HTTP/2",
            )
        } else {
            Self::new(
                FailureKind::Closed,
                "the upstream closed the connection without a response",
            )
        }
    }
}

/// TLS 1.3 reports a refused client certificate only at the first read, so this is asked after sending too.
pub(super) fn tls_failure(error: &(dyn Error + 'static)) -> Option<Failure> {
    const CLIENT_REFUSED: [&str; 7] = [
        "CertificateRequired",
        "BadCertificate",
        "UnknownCA",
        "CertificateExpired",
        "CertificateUnknown",
        "CertificateRevoked",
        "UnsupportedCertificate",
    ];
    // h2 keeps only the text of an I/O error.
    let alert = chain(error).find_map(|cause| {
        Some(
            cause
                .to_string()
                .strip_prefix("received fatal alert: ")?
                .to_owned(),
        )
    });
    let text = match (alert, find::<rustls::Error>(error)) {
        (Some(alert), _) if CLIENT_REFUSED.contains(&alert.as_str()) => {
            format!(
                "the upstream wants a client certificate that it trusts ({alert}); check `tls.cert` and `tls.key`"
            )
        }
        (_, Some(rustls::Error::InvalidCertificate(problem))) => {
            format!("the upstream's certificate {}", describe(problem))
        }
        _ => return None,
    };
    Some(Failure::new(FailureKind::Setup, text))
}

/// An error from the TLS handshake itself.
pub(super) fn handshake(error: &io::Error) -> Failure {
    use rustls::AlertDescription::{
        HandshakeFailure, InsufficientSecurity, NoApplicationProtocol, ProtocolVersion,
    };
    let text = match find::<rustls::Error>(error) {
        Some(rustls::Error::InvalidMessage(_)) => {
            "the upstream does not speak TLS on this port; try `http://`".into()
        }
        Some(
            why @ (rustls::Error::PeerIncompatible(_)
            | rustls::Error::AlertReceived(
                HandshakeFailure | InsufficientSecurity | NoApplicationProtocol | ProtocolVersion,
            )),
        ) => {
            format!(
                "the TLS handshake failed ({why}); the upstream may want a client certificate, or another protocol"
            )
        }
        _ => return Failure::connecting(error),
    };
    Failure::new(FailureKind::Setup, text)
}

/// Whether an HTTP/2 server turned the request away unread, to have it over HTTP/1.1.
pub(super) fn asks_for_http1(error: &hyper::Error) -> bool {
    find::<h2::Error>(error).is_some_and(|error| {
        error.is_remote() && error.reason() == Some(h2::Reason::HTTP_1_1_REQUIRED)
    })
}

pub(super) fn is_abrupt_close(error: &(dyn Error + 'static)) -> bool {
    find::<io::Error>(error).is_some_and(|error| error.kind() == ErrorKind::UnexpectedEof)
}

fn describe(problem: &CertificateError) -> String {
    use CertificateError::*;
    match problem {
        UnknownIssuer | BadSignature => {
            "is signed by an unknown issuer; set `tls.ca` to its CA".into()
        }
        Expired | ExpiredContext { .. } => "has expired".into(),
        NotValidYet | NotValidYetContext { .. } => {
            "is not valid yet; check this machine's clock".into()
        }
        NotValidForNameContext { expected, .. } => {
            format!(
                "is not valid for the name {}; set `tls.server_name` to one that it has",
                expected.to_str()
            )
        }
        other if super::tls::is_ca_as_leaf(other) => {
            "is self-signed, by an unknown issuer; set `tls.ca` to it".into()
        }
        other => format!("is invalid: {other}"),
    }
}

/// The error and its causes. `io::Error::source` skips the error that it wraps, so that is looked into.
fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| {
        match error
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
        {
            Some(inner) => Some(inner),
            None => (*error).source(),
        }
    })
}

fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    chain(error).find_map(|cause| cause.downcast_ref())
}
