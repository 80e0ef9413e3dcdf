//! The two matchers, and the views of a request and a response that they look at.
//!
//! A match has three results, because a body may be unread or cut short: `Some(true)`, `Some(false)`, and
//! `None` for "the part of the body that would tell is not here". Only `Some(true)` ever fires a rule.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use serde_json::Value;
use serde_json_path::JsonPath;

use super::pattern::{self, Pattern};

/// The decoded start of a body.
#[derive(Debug, Default)]
pub struct Sample {
    pub bytes: Bytes,
    pub complete: bool,
    json: OnceLock<Option<Value>>,
}

impl Sample {
    pub fn new(bytes: Bytes, complete: bool) -> Self {
        Self {
            bytes,
            complete,
            json: OnceLock::new(),
        }
    }

    /// The nodes that `path` selects, if the body is complete and is JSON.
    pub fn nodes(&self, path: &JsonPath) -> Vec<&Value> {
        let document = self.json.get_or_init(|| {
            let text = self
                .bytes
                .strip_prefix(b"\xef\xbb\xbf")
                .unwrap_or(&self.bytes);
            serde_json::from_slice(text).ok().filter(|_| self.complete)
        });
        document
            .as_ref()
            .map(|document| path.query(document).all())
            .unwrap_or_default()
    }

    /// The text of each: a string's contents, or any other value as JSON.
    pub fn select<'a>(&'a self, path: &JsonPath) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        self.nodes(path).into_iter().map(|node| match node {
            Value::String(text) => Cow::Borrowed(text.as_str()),
            other => Cow::Owned(other.to_string()),
        })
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

    fn search(self, patterns: &[Pattern]) -> Option<bool> {
        if patterns.is_empty() {
            return Some(true);
        }
        let sample = self.sample()?;
        let found = pattern::any(patterns, &sample.bytes);
        (found || sample.complete).then_some(found)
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
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    pub body: Content<'a>,
}

impl<'a> RequestView<'a> {
    pub fn new(head: &'a http::request::Parts, body: Content<'a>) -> Self {
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        Self {
            method: &head.method,
            path,
            query,
            headers: &head.headers,
            body,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct ResponseView<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    pub body: Content<'a>,
}

impl<'a> ResponseView<'a> {
    pub fn new(head: &'a http::response::Parts, body: Content<'a>) -> Self {
        Self {
            status: head.status,
            headers: &head.headers,
            body,
        }
    }
}

/// Every part that is given must hold.
#[derive(Debug, Clone, Default)]
pub struct RequestMatcher {
    pub methods: Vec<Method>,
    pub path: Vec<Pattern>,
    pub query: Vec<Pattern>,
    pub headers: Vec<(HeaderName, Vec<Pattern>)>,
    pub body: Vec<Pattern>,
    pub not: Vec<RequestMatcher>,
}

impl RequestMatcher {
    pub fn matches(&self, request: &RequestView<'_>) -> Option<bool> {
        let head = (self.methods.is_empty() || self.methods.contains(request.method))
            && (self.path.is_empty() || pattern::any(&self.path, request.path.as_bytes()))
            && (self.query.is_empty() || pattern::any(&self.query, request.query.as_bytes()))
            && headers_match(&self.headers, request.headers);
        if !head {
            return Some(false);
        }
        let excluded = self
            .not
            .iter()
            .map(|not| not.matches(request).map(|holds| !holds));
        all(excluded.chain([request.body.search(&self.body)]))
    }

    pub fn reads_body(&self) -> bool {
        !self.body.is_empty() || self.not.iter().any(Self::reads_body)
    }

    /// The patterns that can capture a named group.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let headers = self.headers.iter().flat_map(|(_, patterns)| patterns);
        self.path
            .iter()
            .chain(&self.query)
            .chain(headers)
            .chain(&self.body)
    }
}

/// Every part that is given must hold.
#[derive(Debug, Clone, Default)]
pub struct ResponseMatcher {
    pub statuses: Vec<RangeInclusive<u16>>,
    pub headers: Vec<(HeaderName, Vec<Pattern>)>,
    pub body: Vec<Pattern>,
    pub json: Vec<(JsonPath, Vec<Pattern>)>,
    pub not: Vec<ResponseMatcher>,
}

impl ResponseMatcher {
    pub fn with_statuses(statuses: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        Self {
            statuses: statuses.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn allows_status(&self, status: u16) -> bool {
        self.statuses.is_empty() || self.statuses.iter().any(|range| range.contains(&status))
    }

    pub fn matches(&self, response: &ResponseView<'_>) -> Option<bool> {
        if !self.allows_status(response.status.as_u16())
            || !headers_match(&self.headers, response.headers)
        {
            return Some(false);
        }
        let json = self.json.iter().map(|(path, patterns)| {
            let sample = response.body.sample().filter(|sample| sample.complete)?;
            Some(
                sample
                    .select(path)
                    .any(|text| pattern::any(patterns, text.as_bytes())),
            )
        });
        let excluded = self
            .not
            .iter()
            .map(|not| not.matches(response).map(|holds| !holds));
        all([response.body.search(&self.body)]
            .into_iter()
            .chain(json)
            .chain(excluded))
    }

    /// Names the first part that does not hold. It quotes nothing but the status: a response may hold secrets.
    pub fn shortfall(&self, response: &ResponseView<'_>) -> Shortfall<'_> {
        let sample = response.body.sample();
        let fails = |(path, patterns): &&(JsonPath, Vec<Pattern>)| {
            !sample.is_some_and(|sample| {
                sample
                    .select(path)
                    .any(|text| pattern::any(patterns, text.as_bytes()))
            })
        };
        if !self.allows_status(response.status.as_u16()) {
            Shortfall::Status
        } else if let Some((name, _)) = self
            .headers
            .iter()
            .find(|entry| !header_matches(entry, response.headers))
        {
            Shortfall::Header(name)
        } else if response.body.search(&self.body) != Some(true) {
            Shortfall::Body
        } else if let Some((path, _)) = self.json.iter().find(fails) {
            Shortfall::Json(path)
        } else {
            Shortfall::Not
        }
    }
}

/// The part of a response matcher that failed.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Shortfall<'a> {
    #[error("the status does not match")]
    Status,
    #[error("header {0} does not match")]
    Header(&'a HeaderName),
    #[error("the body does not match")]
    Body,
    #[error("JSON field {0} does not match")]
    Json(&'a JsonPath),
    #[error("`not` rules it out")]
    Not,
}

fn headers_match(wanted: &[(HeaderName, Vec<Pattern>)], headers: &HeaderMap) -> bool {
    wanted.iter().all(|entry| header_matches(entry, headers))
}

fn header_matches((name, patterns): &(HeaderName, Vec<Pattern>), headers: &HeaderMap) -> bool {
    headers
        .get_all(name)
        .iter()
        .any(|value| pattern::any(patterns, value.as_bytes()))
}

/// Three-valued "and": one false part outweighs any number of unknown ones.
fn all(parts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(true);
    for part in parts {
        match part {
            Some(false) => return Some(false),
            None => result = None,
            Some(true) => {}
        }
    }
    result
}
