//! How an upstream's endpoints are spoken to, and the endpoints that stand in for them.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::config::compile::rules;
use crate::config::compile::tls::Tls;
use crate::config::file::values::Text;
use crate::config::file::{self, Protocol};
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::url::BaseUrl;
use crate::redact::is_secret_header;

/// How an endpoint is spoken to.
#[derive(Debug, Clone, Default)]
pub struct Transport {
    pub protocol: Protocol,
    pub tls: Tls,
    pub preserve_host: bool,
    pub set_headers: HeaderMap,
    /// Whether one of those looks like a credential, or came from `${...}` and so may be one.
    pub sets_secret: bool,
    pub remove_headers: Vec<HeaderName>,
}

impl Transport {
    pub(super) fn compile(written: &file::Upstream, inputs: &mut Inputs) -> Result<Self, Fault> {
        let removed = (written.request_headers.remove.iter()).map(rules::end_to_end_header);
        let sets_secret = (written.request_headers.set.0.iter())
            .any(|(name, value)| value.expanded || is_secret_header(name, value.as_bytes()));
        Ok(Self {
            sets_secret,
            protocol: written.protocol,
            tls: Tls::compile(&written.tls, inputs)?,
            // An intercepted client wrote its Host for the real upstream, and may have signed it.
            preserve_host: written.preserve_host || !written.intercept.is_empty(),
            set_headers: rules::header_values(&written.request_headers.set)?,
            remove_headers: removed.collect::<Result<_, _>>()?,
        })
    }

    /// Whether a request to one of `urls` is given a credential that its client did not send.
    pub(super) fn adds_credentials(&self, urls: &[BaseUrl]) -> bool {
        self.tls.identity.is_some()
            || self.sets_secret
            || urls.iter().any(|url| url.basic_auth.is_some())
    }
}

/// The endpoints that take requests while none of the upstream's own is ready.
#[derive(Debug, Clone)]
pub struct Fallback {
    pub urls: Vec<BaseUrl>,
    /// It shares the primary's protocol, but none of its `tls` or `request_headers`: the standby may belong to
    /// someone else.
    pub transport: Arc<Transport>,
}

impl Fallback {
    pub(super) fn compile(
        upstream: &file::Upstream,
        primary_urls: &[BaseUrl],
        inputs: &mut Inputs,
    ) -> Result<Option<Self>, Fault> {
        let Some(written) = &upstream.fallback else {
            return Ok(None);
        };
        if written.url.is_empty() {
            return Err(written.fault("this fallback has no `url`\nadd `url: https://host`"));
        }
        let own = file::Upstream {
            protocol: upstream.protocol,
            preserve_host: upstream.preserve_host,
            tls: written.tls.clone(),
            request_headers: written.request_headers.clone(),
            ..file::Upstream::default()
        };
        Ok(Some(Self {
            urls: base_urls(&written.url, primary_urls, inputs)?,
            transport: Arc::new(Transport::compile(&own, inputs)?),
        }))
    }
}

pub fn base_url(text: &Text, inputs: &Inputs) -> Result<BaseUrl, Fault> {
    let mut url = BaseUrl::parse_endpoint(text).map_err(|why| text.fault(why))?;
    url.secret_path = text.expanded;
    if let Some(socket) = &mut url.socket {
        let located = socket.located_in(inputs.folder_for(text.origin));
        *socket = located.map_err(|why| text.fault(why))?;
    }
    Ok(url)
}

/// None may repeat another, or one that is `taken`.
pub(super) fn base_urls(
    written: &[Text],
    taken: &[BaseUrl],
    inputs: &Inputs,
) -> Result<Vec<BaseUrl>, Fault> {
    let mut urls: Vec<BaseUrl> = Vec::new();
    for text in written {
        let url = base_url(text, inputs)?;
        let same = |other: &BaseUrl| other.same_origin(&url) && other.path == url.path;
        if urls.iter().chain(taken).any(same) {
            return Err(text.fault(
                "this endpoint is listed twice\nit would count twice toward the quorum; remove one",
            ));
        }
        urls.push(url);
    }
    Ok(urls)
}
