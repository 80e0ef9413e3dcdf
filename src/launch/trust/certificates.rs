//! Reads the certificates that tools trust, in each form that one of them accepts.

use std::fs;
use std::path::Path;

use base64::prelude::*;
use rustls::pki_types::CertificateDer;

use crate::launch::environment::inherited;
use crate::launch::setting;

pub type Certificate = CertificateDer<'static>;

/// Those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else of the system's store.
pub fn default_roots() -> Vec<Certificate> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    // That reader skips some of OpenSSL's forms.
    let file = inherited("SSL_CERT_FILE").map(|path| certificates_in(Path::new(&path)));
    let mut skipped = file.unwrap_or_default();
    skipped.retain(|root| !roots.contains(root));
    roots.extend(skipped);
    roots
}

/// The certificates in a PEM file, or in a folder of them. What cannot be read is left out.
pub fn certificates_in(path: &Path) -> Vec<Certificate> {
    if path.is_dir() {
        return rustls_native_certs::load_certs_from_paths(None, Some(path)).certs;
    }
    certificates_from(&setting::read(path).unwrap_or_default())
}

/// In a value of a tool's setting, which npm allows to be PEM on one line.
pub fn certificates_named(source: &str) -> Vec<Certificate> {
    if source.contains("-----BEGIN") {
        return certificates_from(source.replace(r"\n", "\n").as_bytes());
    }
    setting::expand(source).map_or(Vec::new(), |path| certificates_in(&path))
}

/// A block that cannot be read does not hide those after it.
pub fn certificates_from(pem: &[u8]) -> Vec<Certificate> {
    let decode = |block: &str| {
        let (label, rest) = block.split_once("-----")?;
        let base64: String = rest.split_once("-----END")?.0.split_whitespace().collect();
        let der = BASE64_STANDARD.decode(base64).ok()?;
        match label {
            "CERTIFICATE" | "X509 CERTIFICATE" => Some(der.into()),
            "TRUSTED CERTIFICATE" => trusted_for_servers(&der),
            _ => None,
        }
    };
    let text = String::from_utf8_lossy(pem);
    text.split("-----BEGIN ")
        .skip(1)
        .filter_map(decode)
        .collect()
}

/// OpenSSL's form: the certificate, and then the purposes for which it is trusted and those for which it is not.
fn trusted_for_servers(der: &[u8]) -> Option<Certificate> {
    const SERVER_AUTH: &[u8] = b"\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01";
    const ANY_PURPOSE: &[u8] = b"\x06\x04\x55\x1d\x25\x00";
    const TRUSTED: u8 = 0x30;
    const REJECTED: u8 = 0xa0;
    let (_, _, purposes) = der_element(der)?;
    let mut lists = der_element(purposes).map_or(&[][..], |(_, content, _)| content);
    while let Some((tag, list, rest)) = der_element(lists) {
        let has = |purpose| memchr::memmem::find(list, purpose).is_some();
        match (tag, has(SERVER_AUTH) || has(ANY_PURPOSE)) {
            (TRUSTED, false) | (REJECTED, true) => return None,
            _ => lists = rest,
        }
    }
    Some(der[..der.len() - purposes.len()].to_vec().into())
}

/// The tag and the content of the first element, and what follows it.
pub fn der_element(der: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (tag, length, rest) = match der {
        [tag, length @ ..=0x7f, rest @ ..] | [tag, 0x81, length, rest @ ..] => {
            (tag, u16::from(*length), rest)
        }
        [tag, 0x82, high, low, rest @ ..] => (tag, u16::from_be_bytes([*high, *low]), rest),
        _ => return None,
    };
    let (content, rest) = rest.split_at_checked(length.into())?;
    Some((*tag, content, rest))
}

/// Whether the system's CAs are in a folder under their digests, where libcurl finds them.
pub fn has_system_folder() -> bool {
    let mut entries = fs::read_dir("/etc/ssl/certs")
        .into_iter()
        .flatten()
        .flatten();
    entries.any(|entry| entry.path().extension().is_some_and(|own| own == "0"))
}

/// The system's store, where `SSL_CERT_FILE` or `SSL_CERT_DIR` keeps abide from using it.
pub fn hidden_system_roots() -> Vec<Certificate> {
    if inherited("SSL_CERT_FILE")
        .or(inherited("SSL_CERT_DIR"))
        .is_none()
    {
        return Vec::new();
    }
    let folders = openssl_probe::candidate_cert_dirs();
    folders.flat_map(certificates_in).collect()
}

pub fn to_pem(certificates: &[Certificate]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let encode =
        |der: &Certificate| pem::encode_config(&pem::Pem::new("CERTIFICATE", &**der), config);
    certificates.iter().map(encode).collect()
}
