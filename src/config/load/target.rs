//! A target of `abide wait`: one server, and what to ask of it.

use crate::config::address::SocketPath;
use crate::config::url::BaseUrl;
use crate::redact;

const FORMS: &str =
    "write `tcp://host:port`, `host:port`, `unix:/path` or `http://host[:port]/path`";

#[derive(Debug, Clone, PartialEq)]
pub struct WaitTarget {
    /// The target without its credentials and its query.
    pub label: String,
    /// The server's URL, with any credentials.
    pub(super) url: String,
    pub(super) check: Check,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Check {
    Connection,
    /// A path and query that must answer with a 2xx.
    Path(String),
    /// An HTTP URL without a path.
    Server,
}

impl WaitTarget {
    /// An error's second line is its remedy.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if SocketPath::strip_scheme(text).is_some() {
            return Ok(Self::unix(text)?);
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("tcp", text));
        match scheme.to_ascii_lowercase().as_str() {
            "tcp" => Self::tcp(rest),
            "http" | "https" => Ok(Self::http(scheme, rest)?),
            _ => Err(format!("its scheme is not supported\n{FORMS}")),
        }
    }

    pub fn is_http(&self) -> bool {
        self.check != Check::Connection
    }

    /// `unix:PATH` asks for a connection, and `unix:PATH:/TARGET` for a response.
    fn unix(text: &str) -> Result<Self, &'static str> {
        let rest = SocketPath::strip_scheme(text).unwrap_or_default();
        let (path, check) = match rest.split_once(":/") {
            Some((path, target)) => (path, Check::Path(format!("/{target}"))),
            None => (rest, Check::Connection),
        };
        Ok(Self {
            label: redact::text(text.split('?').next().unwrap_or_default()).to_string(),
            url: SocketPath::parse(path)?.to_string(),
            check,
        })
    }

    fn tcp(address: &str) -> Result<Self, String> {
        let address = address.trim_end_matches('/');
        if address.contains(['/', '?', '#', '@']) {
            return Err(format!(
                "only an HTTP target has more than a host and a port\n{FORMS}"
            ));
        }
        let address = match address.strip_prefix(':') {
            Some(port) => format!("localhost:{port}"),
            None => address.to_owned(),
        };
        let url = format!("http://{address}");
        let parsed = BaseUrl::parse(&url);
        if !parsed.is_ok_and(|url| url.authority.port().is_some()) {
            return Err(format!(
                "it needs a host, and a port from 1 to 65535\n{FORMS}"
            ));
        }
        Ok(Self {
            label: format!("tcp://{address}"),
            url,
            check: Check::Connection,
        })
    }

    fn http(scheme: &str, rest: &str) -> Result<Self, &'static str> {
        let (origin, target) = BaseUrl::split(&format!("{scheme}://{rest}"))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // The rest of a password that holds a `/` would be taken for the path, and shown.
        let path = target.split('?').next().unwrap_or_default();
        BaseUrl::parse(&format!("{scheme}://{authority}{path}"))?;
        let url = format!("{scheme}://{authority}");
        if tail.is_empty() {
            return Ok(Self {
                label: origin.to_string(),
                url,
                check: Check::Server,
            });
        }
        Ok(Self {
            label: format!("{origin}{}", redact::path(path)),
            url,
            check: Check::Path(target),
        })
    }
}
