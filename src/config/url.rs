//! An upstream's base URL.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use base64::prelude::*;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::address::{ListenAddress, SocketPath};
use crate::policy::host;
use crate::redact::{self, Redacted};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseUrl {
    pub scheme: Scheme,
    /// Without user information.
    pub authority: Authority,
    /// Without a trailing slash, so it may be empty.
    pub path: String,
    /// Made from the URL's user information.
    pub basic_auth: Option<HeaderValue>,
    /// Whether the path came from an expansion, and must not be shown.
    pub secret_path: bool,
    /// Where connections go instead of to the host, which is then `localhost`.
    pub socket: Option<SocketPath>,
}

impl BaseUrl {
    /// Splits a URL into its origin, and its path and query. A message's second line is its remedy.
    pub fn split(text: &str) -> Result<(Self, String), &'static str> {
        let text = text.trim();
        let Some((scheme, _)) = text.split_once("://") else {
            return Err("the URL has no scheme\nstart it with `https://` or `http://`");
        };
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "http" => Scheme::HTTP,
            "https" => Scheme::HTTPS,
            _ => {
                return Err(
                    "the URL's scheme is not supported\nuse `https://` or `http://`, for WebSocket and gRPC too",
                );
            }
        };
        const INVALID: &str = "invalid URL\nwrite `https://host[:port][/base]`, with no spaces";
        let uri: Uri = text.parse().map_err(|_| INVALID)?;
        let full = uri.authority().ok_or(INVALID)?.as_str();
        let (userinfo, authority) = full
            .rsplit_once('@')
            .map_or((None, full), |(user, rest)| (Some(user), rest));
        let authority: Authority = authority.parse().map_err(|_| INVALID)?;
        if authority.host().is_empty() {
            return Err(INVALID);
        }
        if authority.as_str() != authority.host()
            && authority.port_u16().is_none_or(|port| port == 0)
        {
            return Err("the URL's port is invalid\nwrite a number from 1 to 65535");
        }
        let basic_auth = userinfo.and_then(|userinfo| {
            let mut pair: Vec<u8> = percent_decode_str(userinfo).collect();
            if !userinfo.contains(':') {
                pair.push(b':');
            }
            HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair))).ok()
        });
        let target = uri.query().map_or_else(
            || uri.path().to_owned(),
            |query| format!("{}?{query}", uri.path()),
        );
        Ok((
            Self {
                basic_auth,
                ..Self::origin(scheme, authority)
            },
            target,
        ))
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (origin, target) = Self::split(text)?;
        if target.contains('?') || text.contains('#') {
            return Err(
                "a base URL cannot have a query or a fragment\nremove everything from the `?` or `#`",
            );
        }
        // A `/` in a password ends the host early, and the start of the secret would be looked up and logged.
        let bare_host = !origin.host().contains(['.', ':']) && !host::is_loopback(&origin.host());
        if bare_host
            && target
                .split_once('@')
                .is_some_and(|(before, _)| !before.ends_with('/'))
        {
            return Err(
                "the URL has an `@` after a `/`\nin a user name or password, write `/` as `%2F`; in a path, `@` as `%40`",
            );
        }
        if target.len() > 2048 {
            return Err("the base path is too long\nthe most is 2048 bytes");
        }
        Ok(Self {
            path: target.trim_end_matches('/').to_owned(),
            ..origin
        })
    }

    /// Also reads `unix:PATH[:/BASE]`. It is for the user's own text: no client or upstream may name a socket.
    pub fn parse_endpoint(text: &str) -> Result<Self, &'static str> {
        let Some(rest) = SocketPath::strip_scheme(text) else {
            return Self::parse(text);
        };
        let (path, base) = rest.split_once(":/").unwrap_or((rest, ""));
        Ok(Self {
            socket: Some(SocketPath::parse(path)?),
            ..Self::parse(&format!("http://localhost/{base}"))?
        })
    }

    pub fn origin(scheme: Scheme, authority: Authority) -> Self {
        Self {
            scheme,
            authority,
            path: String::new(),
            basic_auth: None,
            secret_path: false,
            socket: None,
        }
    }

    /// The base path without its keys, or nothing of it if it came from an expansion.
    pub fn shown_path(&self) -> Redacted {
        redact::path(if self.secret_path { "" } else { &self.path })
    }

    pub fn is_tls(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    pub fn host(&self) -> String {
        host::normalize(self.authority.host())
    }

    pub fn port(&self) -> u16 {
        self.authority
            .port_u16()
            .unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    pub fn same_origin(&self, other: &Self) -> bool {
        self.is_named_alike(other) && self.socket == other.socket
    }

    /// A server on a Unix socket calls itself by its Host header.
    fn is_named_alike(&self, other: &Self) -> bool {
        (&self.scheme, self.host(), self.port()) == (&other.scheme, other.host(), other.port())
    }

    /// The rest of `reference` (an absolute URL or an absolute path), if it lies under this URL.
    pub fn relative<'a>(&self, reference: &'a str) -> Option<&'a str> {
        let target = match reference.split_once("//") {
            Some((scheme, rest)) if !scheme.contains(['/', '?', '#']) => {
                let (authority, target) =
                    rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
                let scheme = scheme.strip_suffix(':').unwrap_or(self.scheme.as_str());
                let (origin, _) = Self::split(&format!("{scheme}://{authority}")).ok()?;
                self.is_named_alike(&origin).then_some(target)?
            }
            _ => reference.starts_with('/').then_some(reference)?,
        };
        target
            .strip_prefix(&self.path)
            .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
    }

    /// Like `reaches`, for a listener of either kind.
    pub fn reaches_listener(&self, listener: &ListenAddress) -> bool {
        match (&self.socket, listener) {
            (Some(socket), ListenAddress::Unix(path)) => socket.is_same_file(path),
            (None, ListenAddress::Tcp(address)) => self.reaches(*address),
            _ => false,
        }
    }

    /// Whether a connection to this URL would arrive at `listener`, as far as can be told without DNS.
    pub fn reaches(&self, listener: SocketAddr) -> bool {
        let localhost = [
            IpAddr::from(Ipv4Addr::LOCALHOST),
            Ipv6Addr::LOCALHOST.into(),
        ];
        let same_host = match self.host().parse::<IpAddr>().map(|ip| ip.to_canonical()) {
            Ok(ip) if !ip.is_unspecified() => {
                ip == listener.ip() || (ip.is_loopback() && listener.ip().is_unspecified())
            }
            Err(_) if !host::is_loopback(&self.host()) => false,
            _ => listener.ip().is_unspecified() || localhost.contains(&listener.ip()),
        };
        same_host && self.port() == listener.port()
    }
}

/// Safe to show: it has no login, and its path is the `shown_path`.
impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.shown_path();
        match &self.socket {
            None => write!(f, "{}://{}{path}", self.scheme, self.authority),
            Some(socket) if path.is_empty() => write!(f, "{socket}"),
            Some(socket) => write!(f, "{socket}:{path}"),
        }
    }
}
