//! Compiles probes.

use base64::prelude::*;
use bytes::Bytes;
use http::{Method, Uri};

use super::rules;
use crate::config::file::values::Located;
use crate::config::load::diagnostic::Fault;
use crate::config::{BaseUrl, HttpProbe, Probe, file};

pub fn compile(index: usize, written: &Located<file::Probe>) -> Result<Probe, Fault> {
    if !written.tcp {
        return http(format!("probe {}", index + 1), written)
            .map(|probe| Probe::Http(Box::new(probe)));
    }
    let file::Probe {
        path,
        url,
        method,
        headers,
        body,
        body_base64,
        expect,
        blocked_on,
        tcp: _,
    } = &written.value;
    let texts = [path, url, body, body_base64]
        .iter()
        .any(|text| text.is_some());
    if texts
        || method.is_some()
        || !headers.0.is_empty()
        || expect.is_some()
        || blocked_on.is_some()
    {
        return Err(written
            .fault("a `tcp` probe only connects, and takes no other key\nmake the HTTP check a probe of its own"));
    }
    Ok(Probe::Tcp)
}

/// `anonymous` names a probe whose path must not be shown.
pub fn http(anonymous: String, written: &Located<file::Probe>) -> Result<HttpProbe, Fault> {
    let (text, origin, target) = match (&written.path, &written.url) {
        (Some(path), None) if path.contains("://") && !path.starts_with('/') => {
            return Err(path
                .fault("`path` holds a URL\nuse `url` for another server, or give only the path"));
        }
        (Some(path), None) => (
            path,
            None,
            format!("/{}", path.strip_prefix('/').unwrap_or(path)),
        ),
        (None, Some(url)) => {
            let (origin, target) = BaseUrl::split(url).map_err(|why| url.fault(why))?;
            (url, Some(origin), target)
        }
        _ => {
            return Err(written.fault(
                "a probe needs exactly one of `path`, `url` and `tcp`\nfor example `path: /health`",
            ));
        }
    };
    let target: Uri = target.parse().map_err(|_| {
        text.fault("invalid path\npercent-encode spaces and other special characters")
    })?;
    let body = match (&written.body, &written.body_base64) {
        (Some(_), Some(second)) => {
            return Err(second.fault("a probe has one body\nremove `body` or `body_base64`"));
        }
        (Some(body), None) => Bytes::from(body.value.clone()),
        (None, Some(encoded)) => {
            let compact: String = encoded.split_whitespace().collect();
            BASE64_STANDARD
                .decode(compact)
                .map_err(|_| {
                    encoded.fault("invalid base64\nuse the standard alphabet, with padding")
                })?
                .into()
        }
        (None, None) => Bytes::new(),
    };
    let method = written
        .method
        .as_ref()
        .map_or(Method::GET, |method| method.0.clone());
    let shown_origin = origin.as_ref().map(BaseUrl::to_string).unwrap_or_default();
    Ok(HttpProbe {
        label: if text.expanded {
            anonymous
        } else {
            format!("{method} {shown_origin}{}", target.path())
        },
        origin,
        method,
        target,
        headers: rules::header_values(&written.headers)?,
        body,
        expect: rules::success_matcher(
            written
                .expect
                .as_ref()
                .unwrap_or(&file::ResponseMatcher::default()),
        )?,
        blocked_on: written
            .blocked_on
            .as_ref()
            .map(rules::response_matcher)
            .transpose()?,
    })
}
