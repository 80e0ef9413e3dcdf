//! The proxy that abide's own environment names for a URL.
//!
//! The variables mean what they mean to Go's `httpproxy`, with `ALL_PROXY` as a fallback. hyper-util's
//! reader of them ignores a port in `NO_PROXY`, and goes direct when it cannot parse a proxy's URL.

use std::net::{IpAddr, SocketAddr};
use std::sync::{LazyLock, OnceLock};

use base64::prelude::*;
use http::uri::{Authority, Scheme};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::failure::{Failure, FailureKind};
use crate::config::BaseUrl;
use crate::policy::host;

static ENVIRONMENT: LazyLock<Environment> =
    LazyLock::new(|| Environment::read(|name| std::env::var(name).ok()));
static OWN_PROXY: OnceLock<SocketAddr> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ProxyKind {
    Http,
    /// It is given names to resolve, for `socks5://` as for `socks5h://`.
    Socks5,
}

#[derive(Debug, Clone)]
pub(super) struct Proxy {
    pub kind: ProxyKind,
    /// Its scheme is `https` if the proxy itself is spoken to over TLS.
    pub url: BaseUrl,
    /// A user name and a password.
    pub credentials: Option<(String, String)>,
}

struct Environment {
    http: Option<Result<Proxy, Failure>>,
    https: Option<Result<Proxy, Failure>>,
    no_proxy: String,
}

/// A shell that points its tools at abide's forward proxy may have passed the same variables to abide.
pub fn never_through(own_proxy: SocketAddr) {
    OWN_PROXY.get_or_init(|| own_proxy);
}

/// The proxy through which `url` is reached, if any. Loopback never needs one.
pub(super) fn proxy_for(url: &BaseUrl) -> Result<Option<&'static Proxy>, Failure> {
    let is_own = |proxy: &&Proxy| OWN_PROXY.get().is_some_and(|own| proxy.url.reaches(*own));
    Ok(ENVIRONMENT.proxy_for(url)?.filter(|proxy| !is_own(proxy)))
}

/// Whether requests for `url` are handed to a proxy as they are, so that a response may be that proxy's own.
pub fn is_forwarded(url: &BaseUrl) -> bool {
    let proxy = proxy_for(url).ok().flatten();
    !url.is_tls() && proxy.is_some_and(|proxy| matches!(proxy.kind, ProxyKind::Http))
}

/// Whether `url` is reached without a proxy.
pub fn is_direct(url: &BaseUrl) -> bool {
    matches!(proxy_for(url), Ok(None))
}

/// Whether any proxy in abide's environment has a password.
pub fn has_password() -> bool {
    let mut proxies = [&ENVIRONMENT.http, &ENVIRONMENT.https]
        .into_iter()
        .flatten()
        .flatten();
    proxies.any(|proxy| proxy.credentials.is_some())
}

/// Whether such a password may be spent on reaching this host. Inside a CONNECT, either scheme may follow.
pub fn needs_password(url: &BaseUrl) -> bool {
    has_password() && url.socket.is_none() && !ENVIRONMENT.exempts(url)
}

impl Environment {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| {
            [name.to_owned(), name.to_lowercase()]
                .into_iter()
                .find_map(|name| {
                    Some((
                        variable(&name).filter(|value| !value.trim().is_empty())?,
                        name,
                    ))
                })
        };
        let proxy = |name: &str| {
            let (value, name) = either_case(name).or_else(|| either_case("ALL_PROXY"))?;
            let blame = |why| {
                Failure::new(
                    FailureKind::Setup,
                    format!("{name} in abide's environment {why}"),
                )
            };
            Some(Proxy::parse(value.trim()).map_err(blame))
        };
        Self {
            http: proxy("HTTP_PROXY"),
            https: proxy("HTTPS_PROXY"),
            no_proxy: either_case("NO_PROXY").unwrap_or_default().0.to_lowercase(),
        }
    }

    fn exempts(&self, url: &BaseUrl) -> bool {
        let name = url.host();
        let mut exceptions = self.no_proxy.split(',').map(str::trim);
        host::is_loopback(&name) || exceptions.any(|entry| covers(entry, &name, url.port()))
    }

    fn proxy_for(&self, url: &BaseUrl) -> Result<Option<&Proxy>, Failure> {
        if self.exempts(url) {
            return Ok(None);
        }
        let proxy = if url.is_tls() {
            &self.https
        } else {
            &self.http
        };
        proxy
            .as_ref()
            .map(|proxy| proxy.as_ref().map_err(Failure::clone))
            .transpose()
    }
}

impl Proxy {
    /// The user information is taken as it is typed, since people leave a `\` or an `@` unescaped.
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let (kind, scheme) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (ProxyKind::Http, Scheme::HTTP),
            "https" => (ProxyKind::Http, Scheme::HTTPS),
            "socks5" | "socks5h" => (ProxyKind::Socks5, Scheme::HTTP),
            _ => return Err("must start with http://, https://, socks5:// or socks5h://"),
        };
        let (user_info, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let mut address = address.split('/').next().unwrap_or_default().to_owned();
        let parse = |address: &str| {
            address
                .parse::<Authority>()
                .map_err(|_| "is not a valid URL")
        };
        let written = parse(&address)?;
        if written.port().is_none() && written.host() != address {
            return Err("has an invalid port");
        }
        if written.port().is_none() && kind == ProxyKind::Socks5 {
            address += ":1080";
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        Ok(Self {
            kind,
            url: BaseUrl::origin(scheme, parse(&address)?),
            credentials: (!user_info.is_empty()).then(|| (decode(user), decode(password))),
        })
    }

    /// The value for `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<String> {
        let (user, password) = self.credentials.as_ref()?;
        Some(format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{password}"))
        ))
    }
}

/// Whether one entry of `NO_PROXY` covers a host and port.
fn covers(entry: &str, name: &str, port: u16) -> bool {
    let address = name
        .parse::<IpAddr>()
        .ok()
        .map(|address| address.to_canonical());
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let pattern = match entry.rsplit_once(':') {
        // The colons of a bare IPv6 address do not start a port.
        Some((host, own_port)) if !host.contains(':') || host.ends_with(']') => {
            if !own_port.is_empty() && own_port.parse() != Ok(port) {
                return false;
            }
            host
        }
        _ => entry,
    };
    let pattern = host::normalize(pattern);
    if let Ok(own_address) = pattern.parse::<IpAddr>() {
        return address == Some(own_address.to_canonical());
    }
    // A leading dot covers only the names below the domain.
    let is_below = |domain: &str| {
        name.strip_suffix(domain)
            .is_some_and(|start| start.ends_with('.'))
    };
    match pattern.strip_prefix("*.").or(pattern.strip_prefix('.')) {
        _ if address.is_some() || pattern.is_empty() => false,
        Some(domain) => is_below(domain),
        None => name == pattern || is_below(&pattern),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_means_to_go() {
        for (entry, host, covered) in [
            ("a.test", "a.test", true),
            ("a.test", "b.a.test", true),
            ("a.test", "ba.test", false),
            (".a.test", "a.test", false),
            ("*.a.test", "b.a.test", true),
            ("a.test:443", "a.test", true),
            ("a.test:80", "a.test", false),
            ("10.0.0.0/8", "10.1.2.3", true),
            ("10.0.0.1:443", "10.0.0.1", true),
            ("0.1", "10.0.0.1", false),
            ("fd00::1", "fd00::1", true),
            ("[fd00::1]:80", "fd00::1", false),
            ("", "a.test", false),
            ("*", "a.test", true),
        ] {
            assert_eq!(covers(entry, host, 443), covered, "{entry} on {host}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_read_is_an_error_and_not_a_way_around() {
        let url = BaseUrl::parse("http://a.test").unwrap();
        let environment = |value: &str| {
            Environment::read(|name| (name == "http_proxy").then(|| value.to_owned()))
        };
        for bad in ["ftp://proxy", "http://proxy:port", "http://a b"] {
            assert!(environment(bad).proxy_for(&url).is_err(), "{bad}");
        }
        let environment = environment(r"CORP\me:p@ss%21@proxy:3128/");
        let proxy = environment.proxy_for(&url).unwrap().unwrap();
        assert_eq!(proxy.url.to_string(), "http://proxy:3128");
        assert_eq!(proxy.credentials, Some((r"CORP\me".into(), "p@ss!".into())));
    }
}
