//! The variables that lead the command to abide, and make it trust abide's certificates.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};

use base64::prelude::*;
use tempfile::NamedTempFile;

use crate::cli::{Error, Result};
use crate::config::{BaseUrl, ListenTls};
use crate::policy::host::HostPattern;
use crate::server::{Authority, Server, Site};
use crate::upstream::roots::{self, CA_VARIABLES};

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(Default)]
pub struct Environment {
    variables: BTreeMap<String, OsString>,
    /// Removed on drop.
    _bundle: Option<NamedTempFile>,
}

/// The URL in a variable. Databricks' own tools take a bare host name.
fn url_in(name: &str) -> Option<String> {
    let value = env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())?;
    Some(if value.contains("://") {
        value
    } else {
        format!("https://{value}")
    })
}

pub fn origin_in(name: &str) -> std::result::Result<String, String> {
    let url = url_in(name).ok_or_else(|| {
        format!("{name} is not set, so there is no upstream; set it, or give --upstream")
    })?;
    let (origin, _) = BaseUrl::split(&url)
        .map_err(|why| format!("{name} does not hold a URL: {}", why.replace('\n', "; ")))?;
    Ok(origin.to_string())
}

impl Environment {
    pub fn new(server: &Server, asked: &[String], authority: Option<&Authority>) -> Result<Self> {
        let (mut this, sites) = (Self::default(), server.sites());
        let listening: Vec<&Site> = sites
            .iter()
            .filter(|site| site.address().is_some())
            .collect();
        for site in &listening {
            site.service
                .config
                .env
                .iter()
                .for_each(|name| this.point(name, site));
        }
        for name in asked {
            let site = match listening[..] {
                _ if name.is_empty() || name.contains('=') => {
                    return Err(Error::Usage(
                        "--env takes a variable's name, without a value".into(),
                    ));
                }
                [only] => Some(only),
                _ => listening
                    .iter()
                    .copied()
                    .find(|site| under(name, site).is_some()),
            };
            this.point(
                name,
                site.ok_or_else(|| {
                    Error::Usage(format!(
                        "--env {name}: its value is under no upstream's `url`"
                    ))
                })?,
            );
        }

        let patterns: Vec<&HostPattern> = sites
            .iter()
            .flat_map(|site| &site.service.config.intercept)
            .collect();
        if let Some(address) = server.forward_proxy {
            let proxy = format!("http://{}", reachable(address));
            ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
                .iter()
                .for_each(|name| this.set(name, &proxy));
            this.set("NODE_USE_ENV_PROXY", "1");
        }
        let proxied = |name: &str| {
            env::var_os(name)
                .or(env::var_os(name.to_lowercase()))
                .is_some()
        };
        if server.forward_proxy.is_some()
            || ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]
                .into_iter()
                .any(proxied)
        {
            let exempt = exemptions(&patterns);
            ["NO_PROXY", "no_proxy"]
                .iter()
                .for_each(|name| this.set(name, &exempt));
        }
        roots::trust_ca_variables();
        if let Some(authority) = authority {
            let bundle = bundle(authority).map_err(|error| {
                Error::Failed(format!("cannot write the CA bundle to TMPDIR: {error}"))
            })?;
            CA_VARIABLES
                .iter()
                .for_each(|name| this.set(name, bundle.path()));
            this._bundle = Some(bundle);
        }
        Ok(this)
    }

    pub fn variables(&self) -> &BTreeMap<String, OsString> {
        &self.variables
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    fn point(&mut self, name: &str, site: &Site) {
        let scheme = if matches!(site.service.config.listen_tls, ListenTls::None) {
            "http"
        } else {
            "https"
        };
        let (credentials, rest) = under(name, site).unwrap_or_default();
        if let Some(address) = site.address().map(reachable) {
            self.set(name, format!("{scheme}://{credentials}{address}{rest}"));
        }
    }
}

/// If the variable holds a URL under the upstream's: its `user:password@`, and what follows the upstream's URL.
fn under(name: &str, site: &Site) -> Option<(String, String)> {
    let value = url_in(name)?;
    let rest = site
        .service
        .config
        .urls
        .iter()
        .find_map(|url| url.relative(&value))?;
    let authority = value.split_once("://")?.1.split(['/', '?', '#']).next()?;
    Some((
        authority
            .rfind('@')
            .map_or("", |at| &authority[..=at])
            .to_owned(),
        rest.to_owned(),
    ))
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, address.port()).into()
    } else {
        address
    }
}

/// The user's `NO_PROXY` and loopback, less whatever would lead an intercepted host around abide.
fn exemptions(patterns: &[&HostPattern]) -> String {
    let user = ["NO_PROXY", "no_proxy"]
        .map(|name| env::var(name).unwrap_or_default())
        .join(",");
    let overlaps = |entry: &str, pattern: &&HostPattern| {
        let host = entry
            .rsplit_once(':')
            .filter(|(host, _)| !host.contains(':'))
            .map_or(entry, |(host, _)| host);
        let (entry, domain) = (
            format!(".{}", host.trim_start_matches(['*', '.']).to_lowercase()),
            format!(".{}", pattern.domain()),
        );
        entry == "." || entry.ends_with(&domain) || domain.ends_with(&entry)
    };
    let mut kept: Vec<&str> = Vec::new();
    for entry in user
        .split([',', ' '])
        .filter(|entry| !entry.is_empty())
        .chain(LOOPBACK)
    {
        if !kept.contains(&entry) && !patterns.iter().any(|pattern| overlaps(entry, pattern)) {
            kept.push(entry);
        }
    }
    // Most tools honour `*` only on its own.
    if kept.contains(&"*") {
        "*".into()
    } else {
        kept.join(",")
    }
}

/// Most CA variables replace a tool's trust store, so the bundle holds the user's roots as well.
fn bundle(authority: &Authority) -> std::io::Result<NamedTempFile> {
    let mut text = authority.pem.clone();
    for certificate in roots::system().certificates() {
        let encoded = BASE64_STANDARD.encode(certificate);
        let lines: Vec<_> = encoded
            .as_bytes()
            .chunks(64)
            .map(String::from_utf8_lossy)
            .collect();
        text += &format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        );
    }
    let mut file = tempfile::Builder::new()
        .prefix("abide-ca-")
        .suffix(".pem")
        .tempfile()?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}
