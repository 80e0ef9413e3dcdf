//! The JVM, which reads neither the proxy variables nor PEM. It gets system properties and a key store instead.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use aws_lc_rs::digest;
use ipnet::Ipv4Net;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::environment::{Environment, inherited};
use super::proxy::{ProxySettings, users_proxy};
use super::setting::{self, GLOBAL, Setting};
use super::trust::certificates::der_element;
use crate::policy::host;
use crate::sys::temp::Readers;

/// Every JVM reads this one, before its command line.
const TOOL_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
/// These outrank it, so a trust store that is named in one has to be replaced there.
const OTHER_OPTIONS: [&str; 5] = [
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
    "JAVA_OPTS",
    "MAVEN_OPTS",
    "GRADLE_OPTS",
];
const TRUST_STORE: &str = "javax.net.ssl.trustStore";
const STORE_PASSWORD: &str = "javax.net.ssl.trustStorePassword";
const STORE_TYPE: &str = "javax.net.ssl.trustStoreType";
const DEFAULT_PASSWORD: &str = "changeit";

/// Java 8 ignores the whole of a longer `JAVA_TOOL_OPTIONS`.
const MAX_OPTIONS_LENGTH: usize = 1023;
/// What abide adds to it at most, apart from the user's `NO_PROXY`.
const MAX_ADDED_LENGTH: usize = 560;

/// Maven 3.9 and Maven 4 otherwise ignore the proxy properties.
const MAVEN_PROPERTIES: [&str; 2] = [
    "aether.connector.http.useSystemProperties=true",
    "aether.transport.apache.useSystemProperties=true",
];
/// A proxy or a trust store in a place where abide cannot replace it.
const BEYOND_REACH: Setting = Setting {
    files: &[
        ".mvn/jvm.config",
        "~/.mavenrc",
        "gradle.properties",
        "$GRADLE_USER_HOME/gradle.properties",
        "~/.gradle/gradle.properties",
        "$JAVA_HOME/conf/net.properties",
    ],
    regex: r"^[^#]*?(socksProxyHost|https?\.proxyHost|javax\.net\.ssl\.trustStore)\s*=",
    ..GLOBAL
};

/// What the user's JVM trusts.
pub struct Jvm {
    /// From the trust stores that the user has named.
    pub roots: Vec<CertificateDer<'static>>,
    /// Whether those are all that it trusts.
    pub exclusive: bool,
    /// From the JDK's own `cacerts`.
    pub built_in: Vec<CertificateDer<'static>>,
}

impl Jvm {
    /// Fails, with the reason, if the JVM is better left alone.
    pub fn inspect() -> Result<Self, String> {
        if let Some(name) = own_way_out() {
            return Err(format!("it has its own `{name}`"));
        }
        let length = inherited(TOOL_OPTIONS).map_or(0, |options| options.len());
        if (MAX_OPTIONS_LENGTH - MAX_ADDED_LENGTH..=MAX_OPTIONS_LENGTH).contains(&length)
            && is_java_8()
        {
            return Err(format!("{TOOL_OPTIONS} has no room left for Java 8"));
        }
        let mut roots = Vec::new();
        for variable in [TOOL_OPTIONS].into_iter().chain(OTHER_OPTIONS) {
            // The JVM takes a store that does not exist for none.
            if let Some(path) = named_store(variable) {
                let certificates = read_store(&path, property(variable, STORE_PASSWORD));
                roots.extend(certificates.ok_or_else(|| {
                    format!("the trust store that {variable} names cannot be read")
                })?);
            }
        }
        let exclusive = named_store(TOOL_OPTIONS).is_some();
        let cacerts = cacerts().filter(|_| !exclusive);
        let content = cacerts.and_then(|path| setting::read(&path));
        Ok(Self {
            roots,
            exclusive,
            built_in: plain_certificates(&content.unwrap_or_default()),
        })
    }

    pub fn export(
        &self,
        trusted: &[CertificateDer<'_>],
        proxy: &ProxySettings,
        environment: &mut Environment,
    ) -> io::Result<()> {
        // No password is added, since it would also apply to a store that the command line names.
        let password = property(TOOL_OPTIONS, STORE_PASSWORD);
        let password = password.as_deref().unwrap_or(DEFAULT_PASSWORD);
        let content = key_store(trusted, password);
        let readers = match password {
            DEFAULT_PASSWORD => Readers::Anyone,
            _ => Readers::Owner,
        };
        let store = environment.write("truststore.jks", &content, readers)?;

        for variable in [TOOL_OPTIONS].into_iter().chain(OTHER_OPTIONS) {
            let mut properties = Vec::new();
            if variable == TOOL_OPTIONS {
                properties.extend(proxy_properties(proxy));
            } else if property(variable, TRUST_STORE).is_none() {
                continue;
            } else if property(variable, STORE_PASSWORD).is_some() {
                properties.push(format!("{STORE_PASSWORD}={password}"));
            }
            properties.push(format!("{TRUST_STORE}={}", store.display()));
            if property(variable, STORE_TYPE).is_some() {
                properties.push(format!("{STORE_TYPE}=JKS"));
            }
            let mut options = Vec::from_iter(inherited(variable));
            options.extend(properties.iter().map(|property| option(property)));
            let mut options = options.join(" ");
            if variable == TOOL_OPTIONS && proxy.address.is_some() {
                options += &exemptions(proxy, MAX_OPTIONS_LENGTH.saturating_sub(options.len()));
            }
            environment.set(variable, options);
        }
        Ok(())
    }
}

/// A property that gives the JVM another way out than abide's. abide's own properties would outrank a SOCKS
/// proxy, and would hide an HTTP proxy that the environment does not name too.
fn own_way_out() -> Option<String> {
    let is_shared = |host: &str| users_proxy("https").is_some_and(|url| url.contains(host));
    let line = setting::statements().join("\n");
    let names = ["socksProxyHost", "https.proxyHost", "http.proxyHost"];
    let in_variables = |name: &&str| {
        let mut others = OTHER_OPTIONS.into_iter();
        others.any(|variable| property(variable, name).is_some())
            || property(TOOL_OPTIONS, name)
                .is_some_and(|host| *name == names[0] || !is_shared(&host))
    };
    let mut in_command = names.into_iter().chain([TRUST_STORE]);
    let in_command = in_command.find(|name| line.contains(&format!("-D{name}=")));
    let found = names.into_iter().find(in_variables).or(in_command);
    found
        .map(str::to_owned)
        .or_else(|| Some(BEYOND_REACH.values().pop()?.0))
}

/// The option that leads hosts around abide, with as many of them as fit in `room`. The rest go to abide, which
/// honours `NO_PROXY` too. Loopback and the metadata services are always listed.
fn exemptions(proxy: &ProxySettings, room: usize) -> String {
    let is_vital =
        |entry: &&String| host::is_loopback(entry) || host::METADATA.contains(&entry.as_str());
    let (vital, others): (Vec<_>, Vec<_>) = proxy.exempt.iter().partition(is_vital);
    let mut patterns = Vec::from_iter(property(TOOL_OPTIONS, "http.nonProxyHosts"));
    patterns.extend(vital.into_iter().flat_map(|entry| host_patterns(entry)));
    let required = patterns.len();
    patterns.extend(others.into_iter().flat_map(|entry| host_patterns(entry)));
    loop {
        let written = format!(
            " {}",
            option(&format!("http.nonProxyHosts={}", patterns.join("|")))
        );
        if written.len() <= room || patterns.len() == required {
            return written;
        }
        patterns.pop();
    }
}

fn option(property: &str) -> String {
    if property.contains(char::is_whitespace) {
        format!("\"-D{property}\"")
    } else {
        format!("-D{property}")
    }
}

/// The last value that a variable of JVM options gives a system property.
fn property(variable: &str, name: &str) -> Option<String> {
    let words = shlex::split(&inherited(variable)?)?;
    let prefix = format!("-D{name}=");
    let mut values = words.iter().filter_map(|word| word.strip_prefix(&prefix));
    values.next_back().map(str::to_owned)
}

fn named_store(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(property(variable, TRUST_STORE)?);
    path.exists().then_some(path)
}

fn proxy_properties(proxy: &ProxySettings) -> Vec<String> {
    let Some(address) = proxy.address else {
        return Vec::new();
    };
    let mut properties = Vec::new();
    for scheme in ["http", "https"] {
        properties.push(format!("{scheme}.proxyHost={}", address.ip()));
        properties.push(format!("{scheme}.proxyPort={}", address.port()));
    }
    properties.extend(MAVEN_PROPERTIES.map(String::from));
    properties
}

/// An entry of `NO_PROXY` as the JVM writes it. What it cannot express goes to abide, which honours the entry.
fn host_patterns(entry: &str) -> Vec<String> {
    if let Ok(range) = entry.parse::<Ipv4Net>() {
        let octets = range.addr().octets().map(|octet| octet.to_string());
        return match range.prefix_len() {
            bits @ (8 | 16 | 24) => vec![octets[..bits as usize / 8].join(".") + ".*"],
            _ => Vec::new(),
        };
    }
    match entry.parse() {
        Ok(std::net::IpAddr::V4(address)) => vec![address.to_string()],
        Ok(std::net::IpAddr::V6(address)) => vec![format!("[{address}]")],
        Err(_) if entry.contains([':', '/', '"', '\'']) => Vec::new(),
        Err(_) => {
            let name = entry.trim_start_matches(['*', '.']);
            vec![name.to_owned(), format!("*.{name}")]
        }
    }
}

fn java_home() -> Option<PathBuf> {
    if let Some(home) = inherited("JAVA_HOME") {
        return Some(home.into());
    }
    let java = setting::on_path("java")?.canonicalize().ok()?;
    Some(java.parent()?.parent()?.to_owned())
}

/// Later versions have modules.
fn is_java_8() -> bool {
    java_home().is_some_and(|home| !home.join("lib/modules").exists())
}

fn cacerts() -> Option<PathBuf> {
    let home = java_home()?;
    let places = [
        "lib/security/jssecacerts",
        "lib/security/cacerts",
        "jre/lib/security/cacerts",
    ];
    let mut paths = places.into_iter().map(|place| home.join(place));
    paths.find(|path| path.exists())
}

fn read_store(path: &Path, password: Option<String>) -> Option<Vec<CertificateDer<'static>>> {
    let plain = plain_certificates(&setting::read(path)?);
    if !plain.is_empty() {
        return Some(plain);
    }
    // A PKCS #12 store with a password is encrypted, in any of several ways. The JDK knows them all.
    let listing = Command::new(java_home()?.join("bin/keytool"))
        .args([
            "-list",
            "-rfc",
            "-storepass:env",
            "STORE_PASSWORD",
            "-keystore",
        ])
        .arg(path)
        .env("STORE_PASSWORD", password?)
        .env_remove(TOOL_OPTIONS)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let certificates = CertificateDer::pem_slice_iter(&listing.stdout).map_while(Result::ok);
    listing.status.success().then(|| certificates.collect())
}

/// A JKS store, and a PKCS #12 store without a password, hold each certificate as it is. So this looks for them,
/// rather than parse the two formats.
fn plain_certificates(mut store: &[u8]) -> Vec<CertificateDer<'static>> {
    let mut found = Vec::new();
    // A certificate is a DER sequence with a length of two bytes.
    while let Some(start) = memchr::memmem::find(store, &[0x30, 0x82]) {
        store = &store[start..];
        let length = der_element(store).map_or(0, |(_, _, rest)| store.len() - rest.len());
        let candidate = CertificateDer::from(&store[..length]);
        if webpki::anchor_from_trusted_cert(&candidate).is_ok() {
            found.push(candidate.into_owned());
            store = &store[length..];
        } else {
            store = &store[2..];
        }
    }
    found
}

/// A JKS store of trusted certificates. Every JVM reads this format, even without its password.
fn key_store(certificates: &[CertificateDer<'_>], password: &str) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let mut store = Vec::new();
    for word in [MAGIC, VERSION, certificates.len() as u32] {
        store.extend(word.to_be_bytes());
    }
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let creation_time = 0u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{index}")));
        store.extend(creation_time.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    let mut checksum = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    for unit in password.encode_utf16() {
        checksum.update(&unit.to_be_bytes());
    }
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&store);
    store.extend(checksum.finish().as_ref());
    store
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_gives_back_its_certificates_and_a_cut_one_those_that_are_whole() {
        let issue = |name: &str| {
            let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
            made.cert.der().clone()
        };
        let certificates = [issue("one"), issue("two")];
        let store = key_store(&certificates, DEFAULT_PASSWORD);
        assert_eq!(plain_certificates(&store), certificates);
        for length in 0..store.len() {
            assert!(certificates.starts_with(&plain_certificates(&store[..length])));
        }
    }

    #[test]
    fn no_proxy_entries_become_the_jvms_patterns() {
        for (entry, patterns) in [
            (".corp.example", "corp.example|*.corp.example"),
            ("10.1.0.0/16", "10.1.*"),
            ("10.1.0.0/17", ""),
            ("::1", "[::1]"),
            ("host:8080", ""),
        ] {
            assert_eq!(host_patterns(entry).join("|"), patterns);
        }
    }
}
