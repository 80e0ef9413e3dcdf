//! Admits a client only if it presents the certificate that abide presents to the upstream. Where abide has no
//! certificate, the client must have none either.
//!
//! Any other client would act under an identity that it did not choose.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme, crypto,
};

use crate::config::{CRYPTO, Identity};

const OTHER_IDENTITY: Error =
    Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

#[derive(Debug)]
pub struct SameIdentity(pub Option<Identity>);

/// Whether a handshake failed because of `SameIdentity`.
pub fn is_other_identity(error: &Error) -> bool {
    *error == OTHER_IDENTITY || *error == Error::NoCertificatesPresented
}

impl ClientCertVerifier for SameIdentity {
    fn client_auth_mandatory(&self) -> bool {
        self.0.is_some()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match &self.0 {
            Some(own) if own.0.cert.first() == Some(leaf) => Ok(ClientCertVerified::assertion()),
            _ => Err(OTHER_IDENTITY),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &CRYPTO.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    /// It goes by abide's copy of the key, since rustls cannot read the one in an X.509 v1 certificate.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.0.as_ref().and_then(|own| own.0.key.public_key());
        let key = key.ok_or(OTHER_IDENTITY)?;
        let algorithms = &CRYPTO.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        CRYPTO.signature_verification_algorithms.supported_schemes()
    }
}
