//! Old certificates and TLS alerts: what works, and what the error says when it cannot.

use std::io::Read;
use std::sync::Arc;

use rcgen::{KeyPair, PublicKeyData, SigningKey};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};

use crate::harness::tls::{Ca, Identity, TlsFront};
use crate::harness::{Abide, Reply, Sandbox, Upstream};

fn ok() -> Upstream {
    Upstream::start(|_, _| Reply::new(200, "ok"))
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = match content.len() {
        short @ 0..128 => vec![short as u8],
        medium @ 128..256 => vec![0x81, medium as u8],
        long => vec![0x82, (long >> 8) as u8, long as u8],
    };
    [vec![tag], length, content].concat()
}

/// A server with a self-signed X.509 v1 certificate, as appliances have. rcgen makes only v3.
fn version_1_server(protocol: &'static SupportedProtocolVersion) -> ServerConfig {
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let key = KeyPair::generate().unwrap();
    let ecdsa_with_sha256 = sequence(&[&der(6, &[b"\x2a\x86\x48\xce\x3d\x04\x03\x02"])]);
    let common_name = sequence(&[&der(6, &[b"\x55\x04\x03"]), &der(12, &[b"localhost"])]);
    let name = sequence(&[&der(0x31, &[&common_name])]);
    let validity = sequence(&[
        &der(23, &[b"000101000000Z"]),
        &der(24, &[b"40000101000000Z"]),
    ]);
    let signed = sequence(&[
        &der(2, &[&[1]]),
        &ecdsa_with_sha256,
        &name,
        &validity,
        &name,
        &key.subject_public_key_info(),
    ]);
    let signature = der(3, &[&[0], &key.sign(&signed).unwrap()]);
    let certificate = sequence(&[&signed, &ecdsa_with_sha256, &signature]);

    let provider = aws_lc_rs::default_provider();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let key = provider.key_provider.load_private_key(key.into()).unwrap();
    let resolver = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.into()], key));
    ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[protocol])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(resolver))
}

#[test]
fn insecure_accepts_a_version_1_certificate_and_nothing_else_does() {
    let backend = ok();
    for protocol in [&TLS12, &TLS13] {
        let front = TlsFront::start(version_1_server(protocol), backend.address);
        let trusting = Abide::proxy(&front.url(), "tls: {insecure: true}");
        assert_eq!(trusting.get("/").text(), "ok", "{protocol:?}");
        let refused = Abide::proxy(&front.url(), "deadline: 1h").get("/");
        assert_eq!((refused.status, refused.gave_up()), (502, Some("blocked")));
    }
}

#[test]
fn a_certificate_without_a_subject_alternative_name_is_called_that() {
    let (ca, backend) = (Ca::new(), ok());
    let self_signed = Identity::self_signed(&[], false);
    let named = regex::Regex::new("SAN|(?i)subject ?alt").unwrap();
    for (identity, trusted) in [
        (ca.issue(&[]), ca.pem),
        (self_signed.clone(), self_signed.cert),
    ] {
        let front = TlsFront::start(identity.server(), backend.address);
        let sandbox = Sandbox::new();
        sandbox.write("ca.pem", trusted);
        sandbox.configure_api(&front.url(), "deadline: 1h\ntls: {ca: ca.pem}", "");
        let response = sandbox.serve().get("/");
        let text = response.text();
        assert_eq!(response.status, 502);
        assert!(named.is_match(&text), "{text}");
        assert!(!text.contains("server_name"), "no name can match: {text}");
    }
}

#[test]
fn an_alert_that_is_not_about_a_certificate_is_named_as_what_it_is() {
    for (code, name) in [
        (47, "illegal.?parameter"),
        (70, "protocol.?version"),
        (71, "insufficient.?security"),
        (80, "internal.?error"),
        (112, "unrecogni[sz]ed.?name"),
        (120, "no.?application.?protocol"),
    ] {
        let upstream = Upstream::raw(move |mut conn| {
            _ = conn.0.read(&mut [0]);
            conn.send([21, 3, 3, 0, 2, 2, code]);
            _ = conn.0.read_to_end(&mut Vec::new());
        });
        let url = format!("https://{}", upstream.address);
        let response = Abide::proxy(&url, "deadline: 1s\ntls: {insecure: true}").post("/", "spec");
        let said = format!(
            "{} {}",
            response.header("proxy-status").unwrap(),
            response.text()
        );
        let named = regex::Regex::new(&format!("(?i){name}")).unwrap();
        assert!(named.is_match(&said), "{said}");
        assert!(!said.contains("certificate"), "{said}");
    }
}
