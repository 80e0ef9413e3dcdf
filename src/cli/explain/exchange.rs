//! A request from the command line, with its response from a file, as the proxy's matchers would see them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use http::{Method, Request};

use super::transcript::Transcript;
use crate::body;
use crate::cli::error::{Error, Result};
use crate::config::{BaseUrl, Upstream};
use crate::message::RequestHead;
use crate::policy::event_stream;
use crate::policy::matcher::{Content, Opening, RequestView, ResponseView, Sample};

const MAX_INPUT: u64 = 64 << 20;

pub struct Exchange {
    head: RequestHead,
    sent: Sample,
    transcript: Transcript,
    received: Sample,
    first_event: Option<Vec<u8>>,
}

impl Exchange {
    pub fn new(
        head: RequestHead,
        data: Vec<u8>,
        transcript: Transcript,
        upstream: &Upstream,
    ) -> Self {
        let headers = &transcript.headers;
        let received = body::decode(headers, transcript.body.clone(), true, upstream.inspect.max);
        Self {
            sent: body::decode(
                &head.fields,
                data.into(),
                true,
                upstream.request_sample_size(),
            ),
            first_event: event_stream::first_event(&received.bytes)
                .filter(|_| headers.is_event_stream()),
            head,
            transcript,
            received,
        }
    }

    pub fn request(&self) -> RequestView<'_> {
        RequestView::new(&self.head, Content::Read(&self.sent))
    }

    pub fn response(&self) -> ResponseView<'_> {
        let Transcript {
            status,
            reason,
            headers,
            ..
        } = &self.transcript;
        ResponseView {
            status: *status,
            reason,
            headers,
            body: (!headers.is_event_stream())
                .then_some(&self.received)
                .into(),
            opening: self
                .first_event
                .as_deref()
                .map_or(Opening::Plain, Opening::Event),
        }
    }
}

/// `flags` are the names of the flags that described the request, for errors.
pub fn request(
    method: &str,
    path: &str,
    headers: &[String],
    flags: [&str; 2],
) -> Result<RequestHead> {
    let method: Method = method
        .to_uppercase()
        .parse()
        .map_err(|_| Error::Usage(format!("{} is not an HTTP method", flags[0])))?;
    let target = if path.starts_with('/') || path.contains("://") {
        path.to_owned()
    } else {
        format!("/{path}")
    };
    let mut request = Request::builder().method(method).uri(target);
    for header in headers {
        let (name, value) = header
            .split_once(':')
            .ok_or_else(|| Error::Usage("--header takes `Name: value`".into()))?;
        request = request.header(name.trim(), value.trim());
    }
    match request.body(()) {
        Ok(request) => Ok(request.into_parts().0.into()),
        Err(error) => Err(Error::Usage(format!("{}: {error}", flags[1]))),
    }
}

/// The server that a request is for, if its URL or its `Host` says.
pub fn origin(head: &RequestHead) -> Option<BaseUrl> {
    let url = match head.uri.authority() {
        Some(_) => head.uri.to_string(),
        None => format!("https://{}", head.fields.text("host")?),
    };
    let (url, _) = BaseUrl::split(&url).ok()?;
    Some(BaseUrl::origin(url.scheme, url.authority))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let result = match path.to_str() {
        Some("-") => io::stdin().take(MAX_INPUT).read_to_end(&mut bytes),
        _ => File::open(path).and_then(|file| file.take(MAX_INPUT).read_to_end(&mut bytes)),
    };
    match result {
        Ok(_) => Ok(bytes),
        Err(error) => Err(Error::Usage(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}
