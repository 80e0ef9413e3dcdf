//! A start line and its fields.

use http::uri::PathAndQuery;
use http::{Method, StatusCode, Uri, Version};

use super::fields::Fields;

#[derive(Debug, Clone, Default)]
pub struct RequestHead {
    pub method: Method,
    pub uri: Uri,
    /// The target as it was sent, from the first byte that had to be percent-encoded to fit in `uri`.
    pub raw_target_end: Option<Box<[u8]>>,
    pub version: Version,
    pub fields: Fields,
}

#[derive(Debug, Clone, Default)]
pub struct ResponseHead {
    pub status: StatusCode,
    /// The status line's phrase, if it is not the usual one for the status.
    pub unusual_reason: Option<Box<[u8]>>,
    pub version: Version,
    pub fields: Fields,
}

impl RequestHead {
    /// An HTTP/1.1 request with no fields yet.
    pub fn new(method: Method, uri: Uri) -> Self {
        Self {
            method,
            uri,
            ..Self::default()
        }
    }

    /// A copy with room for a few more fields.
    pub fn copy_for_editing(&self) -> Self {
        Self {
            method: self.method.clone(),
            uri: self.uri.clone(),
            raw_target_end: self.raw_target_end.clone(),
            version: self.version,
            fields: self.fields.copy_for_editing(),
        }
    }

    /// The path and the query.
    pub fn target(&self) -> &str {
        self.uri.path_and_query().map_or("/", PathAndQuery::as_str)
    }

    /// The memory that the head takes.
    pub fn size(&self) -> usize {
        self.method.as_str().len() + self.target().len() + self.fields.size()
    }

    /// Whether the request asks for another protocol. `h2c` does not count, since it would take
    /// later requests past abide.
    pub fn wants_upgrade(&self) -> bool {
        self.fields.contains("upgrade")
            && self.version == Version::HTTP_11
            && self.fields.lists("connection", "upgrade")
            && !self.fields.lists("upgrade", "h2c")
    }
}

impl ResponseHead {
    /// An HTTP/1.1 response with no fields yet.
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    /// The status line's phrase.
    pub fn reason(&self) -> &[u8] {
        let usual = || self.status.canonical_reason().unwrap_or_default();
        self.unusual_reason
            .as_deref()
            .unwrap_or_else(|| usual().as_bytes())
    }

    pub fn set_reason(&mut self, reason: &[u8]) {
        let usual = self.status.canonical_reason().map(str::as_bytes);
        self.unusual_reason = (usual != Some(reason)).then(|| reason.into());
    }

    /// Whether a body may follow, in answer to `method` (RFC 9110, 6.4.1).
    pub fn allows_body(&self, method: &Method) -> bool {
        let opens_tunnel = method == Method::CONNECT && self.status.is_success();
        method != Method::HEAD
            && !opens_tunnel
            && !matches!(self.status.as_u16(), 100..200 | 204 | 304)
    }
}

impl From<http::request::Parts> for RequestHead {
    fn from(parts: http::request::Parts) -> Self {
        Self {
            fields: Fields::from(&parts.headers),
            method: parts.method,
            uri: parts.uri,
            raw_target_end: None,
            version: parts.version,
        }
    }
}

impl From<http::response::Parts> for ResponseHead {
    fn from(parts: http::response::Parts) -> Self {
        Self {
            status: parts.status,
            unusual_reason: None,
            version: parts.version,
            fields: Fields::from(&parts.headers),
        }
    }
}
