//! A probe: one check of an endpoint.

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, Method, Uri};

use super::rules;
use crate::config::file;
use crate::config::file::values::{Located, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::url::BaseUrl;
use crate::policy::matcher::ResponseMatcher;
use crate::redact;

#[derive(Debug)]
pub enum Probe {
    Tcp,
    /// A connection that goes around the proxy in the environment.
    DirectTcp,
    Http(Box<HttpProbe>),
}

impl Probe {
    pub(super) fn compile(index: usize, written: &Located<file::Probe>) -> Result<Self, Fault> {
        if written.direct && !written.tcp {
            return Err(written
                .fault("only a `tcp` probe can be `direct`\nlist the host in NO_PROXY instead"));
        }
        if !written.tcp {
            let probe = HttpProbe::compile(format!("probe {}", index + 1), written)?;
            return Ok(Self::Http(Box::new(probe)));
        }
        let has_http_key = written.path.is_some()
            || written.url.is_some()
            || written.method.is_some()
            || !written.headers.0.is_empty()
            || written.body.is_some()
            || written.body_base64.is_some()
            || written.expect.is_some()
            || written.blocked_on.is_some();
        if has_http_key {
            return Err(written.fault(
                "a `tcp` probe only connects, and takes no other key\n\
                 make the HTTP check a probe of its own",
            ));
        }
        Ok(if written.direct {
            Self::DirectTcp
        } else {
            Self::Tcp
        })
    }
}

#[derive(Debug, Clone)]
pub struct HttpProbe {
    /// Names the probe in messages. It holds no query, and nothing that was expanded.
    pub label: String,
    /// The server to ask, if that is not the endpoint.
    pub origin: Option<BaseUrl>,
    pub method: Method,
    pub target: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub expect: ResponseMatcher,
    pub blocked_on: Option<ResponseMatcher>,
}

impl HttpProbe {
    /// `anonymous` is the label of a probe whose path must not be shown.
    pub(super) fn compile(
        anonymous: String,
        written: &Located<file::Probe>,
    ) -> Result<Self, Fault> {
        let (text, origin, target) = destination(written)?;
        let target: Uri = target.parse().map_err(|_| {
            text.fault("invalid path\npercent-encode spaces and other special characters")
        })?;
        let method = match &written.method {
            Some(method) => method.0.clone(),
            None => Method::GET,
        };
        let label = match &origin {
            _ if text.expanded => anonymous,
            Some(origin) => format!("{method} {origin}{}", redact::path(target.path())),
            None => format!("{method} {}", redact::path(target.path())),
        };
        let any_success = file::ResponseMatcher::default();
        let blocked_on = written.blocked_on.as_ref();
        Ok(Self {
            label,
            origin,
            method,
            target,
            body: body(written)?,
            headers: rules::header_values(&written.headers)?,
            expect: rules::success_matcher(written.expect.as_ref().unwrap_or(&any_success))?,
            blocked_on: blocked_on.map(rules::response_matcher).transpose()?,
        })
    }
}

/// The `path` or `url` as written, the server that it names, and its path and query.
fn destination(written: &Located<file::Probe>) -> Result<(&Text, Option<BaseUrl>, String), Fault> {
    match (&written.path, &written.url) {
        (Some(path), None) if path.starts_with('/') => Ok((path, None, path.value.clone())),
        (Some(path), None) if path.contains("://") => {
            Err(path
                .fault("`path` holds a URL\nuse `url` for another server, or give only the path"))
        }
        (Some(path), None) => Ok((path, None, format!("/{}", path.value))),
        (None, Some(url)) => {
            let (origin, target) = BaseUrl::split(url).map_err(|why| url.fault(why))?;
            Ok((url, Some(origin), target))
        }
        _ => Err(written.fault(
            "a probe needs exactly one of `path`, `url` and `tcp`\nfor example `path: /health`",
        )),
    }
}

fn body(written: &file::Probe) -> Result<Bytes, Fault> {
    match (&written.body, &written.body_base64) {
        (None, None) => Ok(Bytes::new()),
        (Some(text), None) => Ok(text.value.clone().into()),
        (None, Some(encoded)) => {
            let compact: String = encoded.split_whitespace().collect();
            let decoded = BASE64_STANDARD.decode(compact).map_err(|_| {
                encoded.fault("invalid base64\nuse the standard alphabet, with padding")
            })?;
            Ok(decoded.into())
        }
        (Some(_), Some(second)) => {
            Err(second.fault("a probe has one body\nremove `body` or `body_base64`"))
        }
    }
}
