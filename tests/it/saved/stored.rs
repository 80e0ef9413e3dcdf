//! What release 0.1 left on disk, which every later release must open. Never adapt these to a change.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, PublicKeyData,
};

use super::{accepting, file, listed, shown};
use crate::harness::tls::{Ca, handshake};
use crate::harness::{Sandbox, request};

#[test]
fn a_format_1_write_is_listed_shown_and_resent() {
    const ID: &str = "06475ef6574bb05eed-45ecda15";
    const BODY: &[u8] = b"{\"serial\": 7}\r\n\x00\xff\ncrc32 00000000\n";
    // The file names its server, so the stand-in takes the place of a proxy on the way there.
    let proxy = accepting();
    let sandbox = Sandbox::new().env("HTTP_PROXY", proxy.url());
    sandbox.configure("upstreams: {state: {url: 'http://state.invalid/base'}}");
    fs::create_dir_all(sandbox.path("data/undelivered")).unwrap();
    fs::write(
        file(&sandbox, ID),
        include_bytes!("../../fixtures/stored/06475ef6574bb05eed-45ecda15.write"),
    )
    .unwrap();

    for (field, value) in [
        ("id", ID),
        ("state", "undelivered"),
        ("saved_at", "2026-01-02T03:04:05.678Z"),
        ("upstream", "state"),
        ("path", "/state/prod"),
    ] {
        assert_eq!(listed(&sandbox, field), [value]);
    }
    assert_eq!(shown(&sandbox, ID), BODY);

    let mark = file(&sandbox, ID).with_extension("replaced");
    fs::write(&mark, "").unwrap();
    assert_eq!(listed(&sandbox, "state"), ["replaced"]);
    fs::remove_file(mark).unwrap();

    let ran = sandbox.run(&["undelivered", "resend", ID]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let sent = &proxy.seen()[0];
    assert_eq!(
        (&*sent.method, &*sent.target),
        ("POST", "http://state.invalid/base/state/prod?ID=lock-1")
    );
    assert_eq!((sent.header("x-note"), &*sent.body), (Some("café"), BODY));
}

#[test]
fn a_configuration_with_every_key_is_valid() {
    let (sandbox, ca) = (Sandbox::new(), Ca::new());
    let identity = ca.issue(&["localhost"]);
    sandbox.write(
        "abide.yaml",
        include_str!("../../fixtures/stored/every-key.yaml"),
    );
    for (name, text) in [
        ("ca.pem", &*ca.pem),
        ("cert.pem", &identity.cert),
        ("key.pem", &identity.key),
        ("token", "t"),
    ] {
        sandbox.write(name, text);
    }
    let ran = sandbox.run(&["check"]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[test]
fn a_local_ca_that_clients_already_trust_goes_on_signing() {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.distinguished_name = DistinguishedName::new();
    // The sum is over the public key's uncompressed point.
    let name = format!("abide local CA {:08x}", crc32fast::hash(key.der_bytes()));
    params.distinguished_name.push(DnType::CommonName, name);
    let certificate = params.self_signed(&key).unwrap().pem();

    let (upstream, sandbox) = (accepting(), Sandbox::new());
    sandbox.configure_api(&upstream.url(), "listen_tls: auto", "");
    fs::create_dir(sandbox.path("data")).unwrap();
    assert!(key.serialize_pem().contains("BEGIN PRIVATE KEY"), "PKCS#8");
    sandbox.write("data/ca.key", key.serialize_pem());
    sandbox.write("data/ca.pem", &certificate);

    let abide = sandbox.serve();
    for name in ["localhost", "127.0.0.1"] {
        let mut client = handshake(abide.connect(), name, &certificate).unwrap();
        assert_eq!(client.call(request("GET", "/", &[], "")).status, 200);
    }
    assert_eq!(
        fs::read_to_string(sandbox.path("data/ca.pem")).unwrap(),
        certificate
    );
}
