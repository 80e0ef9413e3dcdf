//! A request and a response, as matchers see them.

use std::borrow::Cow;
use std::sync::OnceLock;

use bytes::Bytes;
use http::{Method, StatusCode, Version};
use serde_json::Value;
use serde_json_path::JsonPath;

use super::envelope::{self, Envelope};
use super::{grpc, host};
use crate::message::{Fields, RequestHead, ResponseHead};

/// The decoded start of a body. It is parsed at most once, however many rules look at it.
#[derive(Debug, Default)]
pub struct Sample {
    pub bytes: Bytes,
    /// Whether this is all of the body.
    pub complete: bool,
    json: OnceLock<Option<Value>>,
    envelope: OnceLock<Envelope>,
}

impl Sample {
    pub fn new(bytes: Bytes, complete: bool) -> Self {
        Self {
            bytes,
            complete,
            ..Self::default()
        }
    }

    /// The body, if it is complete and is JSON.
    fn json(&self) -> Option<&Value> {
        if !self.complete {
            return None;
        }
        let parse = || {
            let without_bom = self.bytes.strip_prefix(b"\xef\xbb\xbf");
            serde_json::from_slice(without_bom.unwrap_or(&self.bytes)).ok()
        };
        self.json.get_or_init(parse).as_ref()
    }

    /// The nodes that `path` selects, if the body is complete and is JSON.
    pub fn nodes(&self, path: &JsonPath) -> Vec<&Value> {
        match self.json() {
            Some(document) => path.query(document).all(),
            None => Vec::new(),
        }
    }

    /// The text of each node: a string's contents, or any other value as JSON.
    pub fn select<'a>(&'a self, path: &JsonPath) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        self.nodes(path).into_iter().map(|node| match node {
            Value::String(text) => Cow::Borrowed(text.as_str()),
            other => Cow::Owned(other.to_string()),
        })
    }

    /// The code and message of the error that this body reports.
    pub fn envelope(&self) -> &Envelope {
        self.envelope
            .get_or_init(|| Envelope::read(&self.bytes, self.json()))
    }
}

/// What is known of a body.
#[derive(Debug, Clone, Copy)]
pub enum Content<'a> {
    /// Not read, but it can be.
    Unread,
    /// Never to be read: a stream.
    Opaque,
    Read(&'a Sample),
}

impl<'a> Content<'a> {
    pub fn sample(self) -> Option<&'a Sample> {
        match self {
            Self::Read(sample) => Some(sample),
            Self::Unread | Self::Opaque => None,
        }
    }

    pub fn is_unread(self) -> bool {
        matches!(self, Self::Unread)
    }

    /// The sample, if it is all of the body.
    pub fn whole(self) -> Option<&'a Sample> {
        self.sample().filter(|sample| sample.complete)
    }
}

impl<'a> From<Option<&'a Sample>> for Content<'a> {
    fn from(sample: Option<&'a Sample>) -> Self {
        sample.map_or(Self::Opaque, Self::Read)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct RequestView<'a> {
    pub method: &'a Method,
    /// The host in the request's target. Most HTTP/1 requests have it only in `Host`.
    pub target_host: Option<&'a str>,
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a Fields,
    pub body: Content<'a>,
}

impl<'a> RequestView<'a> {
    #[inline(always)]
    pub fn new(head: &'a RequestHead, body: Content<'a>) -> Self {
        Self {
            method: &head.method,
            target_host: head.uri.host(),
            path: head.uri.path(),
            query: head.uri.query().unwrap_or_default(),
            headers: &head.fields,
            body,
        }
    }

    /// The host that the client asked for, in lower case and without the port.
    pub fn host(&self) -> Option<String> {
        if let Some(name) = self.target_host {
            return Some(host::normalize(name));
        }
        let value = self.headers.get("host")?;
        let authority = http::uri::Authority::try_from(value).ok()?;
        Some(host::normalize(authority.host()))
    }
}

/// How a stream begins. It can be read without holding the rest of the stream up.
#[derive(Debug, Clone, Copy)]
pub enum Opening<'a> {
    /// Not read, but it can be.
    Unread,
    /// Nothing that a matcher could look at.
    Plain,
    /// The first server-sent event.
    Event(&'a [u8]),
    /// gRPC trailers that came before any message.
    Trailers(&'a Fields),
}

#[derive(Debug, Clone, Copy)]
pub struct ResponseView<'a> {
    pub status: StatusCode,
    /// The phrase in the status line. HTTP/2 has none.
    pub reason: &'a [u8],
    pub headers: &'a Fields,
    pub body: Content<'a>,
    pub opening: Opening<'a>,
}

impl<'a> ResponseView<'a> {
    pub fn new(head: &'a ResponseHead, body: Content<'a>) -> Self {
        Self {
            status: head.status,
            reason: if head.version == Version::HTTP_2 {
                b""
            } else {
                head.reason()
            },
            headers: &head.fields,
            body,
            opening: Opening::Plain,
        }
    }

    /// Where a gRPC call that failed at once has its status: in early trailers, or else in the head.
    pub fn grpc_metadata(&self) -> &'a Fields {
        match self.opening {
            Opening::Trailers(trailers) => trailers,
            _ => self.headers,
        }
    }

    pub fn has_throttling_status(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || grpc::status(self.grpc_metadata()) == Some(grpc::RESOURCE_EXHAUSTED)
    }

    /// The error codes in the headers, and in as much of the body as has been read.
    pub fn codes(&self) -> Vec<&'a str> {
        let in_headers = envelope::CODE_HEADERS
            .into_iter()
            .flat_map(|name| self.headers.get_all(name))
            .filter_map(envelope::header_code);
        let in_body = self.body.sample().into_iter();
        let in_body = in_body.flat_map(|sample| &sample.envelope().codes);
        in_headers.chain(in_body.map(String::as_str)).collect()
    }
}
