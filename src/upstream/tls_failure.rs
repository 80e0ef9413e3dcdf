//! Says what a TLS error means, and what to do about it.

use std::io;

use rustls::{AlertDescription, CertificateError, Error};

use super::failure::{Failure, FailureKind, find_cause};
use super::roots::is_ca_as_leaf;
use crate::wire::Connection;

/// For an error from the handshake.
pub fn in_handshake(error: &io::Error) -> Failure {
    let Some(tls_error) = find_cause::<Error>(error) else {
        let text = match error.kind() {
            io::ErrorKind::UnexpectedEof => "the connection closed during the handshake".into(),
            kind => kind.to_string(),
        };
        return Failure::new(FailureKind::Connect, text);
    };
    if let Some(failure) = about_certificates(tls_error) {
        return failure;
    }
    let failed = format!("the TLS handshake failed ({tls_error})");
    match tls_error {
        Error::InvalidMessage(_) => Failure::new(
            FailureKind::Tls,
            "the upstream does not speak TLS on this port; try `http://`",
        ),
        // TLS 1.2 has no better alert for a client that has presented nothing.
        Error::AlertReceived(AlertDescription::HandshakeFailure) => Failure::new(
            FailureKind::Tls,
            format!("{failed}; the upstream may want other ciphers, or `tls.cert` and `tls.key`"),
        ),
        Error::PeerIncompatible(_)
        | Error::AlertReceived(
            AlertDescription::InsufficientSecurity
            | AlertDescription::NoApplicationProtocol
            | AlertDescription::ProtocolVersion,
        ) => Failure::new(
            FailureKind::Tls,
            format!("{failed}; the upstream wants another protocol"),
        ),
        _ => Failure::new(FailureKind::Connect, failed),
    }
}

/// Puts the cause in place of `failure`, if the connection ended on an error of TLS. TLS 1.3 refuses
/// a client's certificate only at the first read, and then nothing has run.
pub fn after_handshake(connection: &Connection, failure: Failure) -> Failure {
    match &connection.lock().tls_error {
        Some(error) => about_certificates(error)
            .unwrap_or_else(|| Failure::new(failure.kind, format!("{failure} (TLS: {error})"))),
        None => failure,
    }
}

fn about_certificates(error: &Error) -> Option<Failure> {
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateRevoked,
        CertificateUnknown, UnknownCA, UnsupportedCertificate,
    };
    let text = match error {
        Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateRevoked
            | CertificateUnknown
            | UnknownCA
            | UnsupportedCertificate),
        ) => format!(
            "the upstream wants a client certificate that it trusts ({alert:?}); \
             check `tls.cert` and `tls.key`"
        ),
        Error::InvalidCertificate(problem) => {
            format!("the upstream's certificate {}", describe(problem))
        }
        _ => return None,
    };
    Some(Failure::new(FailureKind::Certificate, text))
}

fn describe(problem: &CertificateError) -> String {
    use CertificateError::{
        BadSignature, Expired, ExpiredContext, NotValidForNameContext, NotValidYet,
        NotValidYetContext, UnknownIssuer,
    };
    match problem {
        UnknownIssuer | BadSignature => {
            "is signed by an unknown issuer; set `tls.ca` to its CA".into()
        }
        Expired | ExpiredContext { .. } => "has expired".into(),
        NotValidYet | NotValidYetContext { .. } => {
            "is not valid yet; check this machine's clock".into()
        }
        NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "has no subject alternative name (SAN), and its common name does not count; \
             reissue it with one"
                .into()
        }
        NotValidForNameContext { expected, .. } => format!(
            "is not valid for the name {}; set `tls.server_name` to one that it has",
            expected.to_str()
        ),
        _ if is_ca_as_leaf(problem) => {
            "is self-signed, by an unknown issuer; set `tls.ca` to it".into()
        }
        CertificateError::Other(other)
            if other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) =>
        {
            "is X.509 version 1, which has no subject alternative name (SAN); \
             reissue it as version 3, or set `tls.insecure`"
                .into()
        }
        _ => format!("is invalid: {problem}"),
    }
}
