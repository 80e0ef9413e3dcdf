//! abide's own certificate authority: kept in `data_dir`, or made for one `abide run`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::IpAddr;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, PublicKeyData,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use time::{Duration, OffsetDateTime};

use crate::config::{CRYPTO, Config, ListenTls};
use crate::sys::files::{self, Readers};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

const CERTIFICATE: &str = "ca.pem";
const KEY: &str = "ca.key";
const MAX_CACHED: usize = 1024;
const LEAF_LIFE: Duration = Duration::days(30);

/// A certificate, and when it was made.
type Issued = (Arc<CertifiedKey>, OffsetDateTime);

#[derive(Debug)]
pub struct Authority {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
    issued: Mutex<HashMap<Vec<String>, Issued>>,
}

/// The name comes from the key, so that the key alone is enough to sign for a stored certificate. It must
/// never change: the certificates that users already trust carry it.
fn params(key: &KeyPair, life: Duration) -> CertificateParams {
    let mut params = dated(life);
    params.distinguished_name.push(
        DnType::CommonName,
        format!("abide local CA {:08x}", crc32fast::hash(key.der_bytes())),
    );
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn dated(life: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.not_before = now - Duration::days(1);
    params.not_after = now + life;
    params.distinguished_name = DistinguishedName::new();
    params
}

impl Authority {
    /// Loads the CA in `data_dir`, or makes one there.
    pub fn open(data_dir: &Path) -> Result<Self, BoxError> {
        let certificate_path = data_dir.join(CERTIFICATE);
        let key_path = data_dir.join(KEY);
        files::create_private_folder(data_dir)?;
        // Two processes that start together must end up with the same CA.
        let folder = File::open(data_dir)?;
        folder.lock()?;
        if !key_path.exists() {
            if certificate_path.exists() {
                return Err(format!(
                    "{CERTIFICATE} is there but {KEY} is not; restore the key, or remove both to start anew"
                )
                .into());
            }
            let pem = KeyPair::generate()?.serialize_pem();
            files::write_atomically(&key_path, pem.as_bytes(), Readers::Owner)?;
        }
        let key = KeyPair::from_pem(&fs::read_to_string(key_path)?)
            .map_err(|error| format!("{KEY} is damaged: {error}"))?;
        let params = params(&key, Duration::days(20 * 365));
        if !certificate_path.exists() {
            let pem = params.self_signed(&key)?.pem();
            files::write_atomically(&certificate_path, pem.as_bytes(), Readers::Everyone)?;
            folder.sync_all()?;
        }
        Ok(Self {
            pem: fs::read_to_string(certificate_path)?,
            issuer: Issuer::new(params, key),
            issued: Mutex::default(),
        })
    }

    /// A CA that lives in memory and can vouch only for the hosts that `config` needs, if it needs any.
    pub fn ephemeral(config: &Config) -> Result<Option<Self>, rcgen::Error> {
        let mut hosts: Vec<String> = Vec::new();
        for upstream in &config.upstreams {
            hosts.extend(
                upstream
                    .intercept
                    .iter()
                    .map(|pattern| pattern.domain().to_owned()),
            );
            if let (ListenTls::Auto | ListenTls::AutoFor(_), Some(listen)) =
                (&upstream.listen_tls, &upstream.listen)
            {
                hosts.extend(
                    LOOPBACK_NAMES
                        .map(String::from)
                        .into_iter()
                        .chain([listen.address.ip().to_string()]),
                );
            }
        }
        if hosts.is_empty() {
            return Ok(None);
        }
        let subtree = |host: String| match host.parse::<IpAddr>() {
            Ok(ip) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
                ip,
                if ip.is_ipv4() { 32 } else { 128 },
            )),
            Err(_) => GeneralSubtree::DnsName(host),
        };
        let mut permitted: Vec<GeneralSubtree> = hosts.into_iter().map(subtree).collect();
        // A kind of name that no constraint mentions is not constrained at all.
        let mut excluded = Vec::new();
        if !permitted
            .iter()
            .any(|subtree| matches!(subtree, GeneralSubtree::IpAddress(_)))
        {
            excluded.extend(
                [
                    CidrSubnet::from_v4_prefix([0; 4], 0),
                    CidrSubnet::from_v6_prefix([0; 16], 0),
                ]
                .map(GeneralSubtree::IpAddress),
            );
        }
        if !permitted
            .iter()
            .any(|subtree| matches!(subtree, GeneralSubtree::DnsName(_)))
        {
            permitted.push(GeneralSubtree::DnsName("invalid".into()));
        }
        let key = KeyPair::generate()?;
        let mut params = params(&key, Duration::days(365));
        let mut patterns = config.upstreams.iter().flat_map(|own| &own.intercept);
        if !patterns.any(|pattern| pattern.is_catch_all()) {
            params.name_constraints = Some(NameConstraints {
                permitted_subtrees: permitted,
                excluded_subtrees: excluded,
            });
        }
        Ok(Some(Self {
            pem: params.self_signed(&key)?.pem(),
            issuer: Issuer::new(params, key),
            issued: Mutex::default(),
        }))
    }

    pub fn certificate(&self, names: Vec<String>) -> Result<Arc<CertifiedKey>, BoxError> {
        let now = OffsetDateTime::now_utc();
        let mut issued = self.issued.lock();
        if let Some((certificate, _)) = issued
            .get(&names)
            .filter(|(_, at)| now - *at < LEAF_LIFE / 2)
        {
            return Ok(certificate.clone());
        }
        let mut params = dated(LEAF_LIFE);
        // No common name: some verifiers would hold it to the name constraints too.
        params
            .distinguished_name
            .push(DnType::OrganizationName, "abide");
        params.subject_alt_names = CertificateParams::new(names.clone())?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let certificate = Arc::new(CertifiedKey::from_der(
            chain,
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            &CRYPTO,
        )?);
        if issued.len() >= MAX_CACHED {
            issued.clear();
        }
        issued.insert(names, (certificate.clone(), now));
        Ok(certificate)
    }
}
