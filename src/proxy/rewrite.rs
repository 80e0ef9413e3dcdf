//! Points the upstream's own URLs in response headers back at the listener, so that a client that follows
//! them does not go around abide.

use http::{HeaderName, HeaderValue, header};

use crate::config::BaseUrl;
use crate::message::Fields;
use crate::upstream::Endpoint;

/// Every base under which the upstream may name itself: its endpoints, and the Host that it was sent.
pub fn own_urls(endpoints: &[BaseUrl], answering: &Endpoint, request: &Fields) -> Vec<BaseUrl> {
    let transport = &answering.transport;
    let configured_host = transport
        .set_headers
        .get(header::HOST)
        .map(HeaderValue::as_bytes);
    let client_host = request.get("host").filter(|_| transport.preserve_host);
    let mut urls = vec![answering.url.clone()];
    if let Some(Ok(authority)) = configured_host.or(client_host).map(TryInto::try_into) {
        urls.push(BaseUrl {
            authority,
            ..answering.url.clone()
        });
    }
    urls.extend_from_slice(endpoints);
    urls
}

/// `listener` is the origin by which the client knows abide.
pub fn urls(fields: &mut Fields, names: &[HeaderName], own: &[BaseUrl], listener: &str) {
    let rewrite = |reference: &str| {
        let rest = own.iter().find_map(|url| url.relative(reference))?;
        // A path stays a path, unless what is left of it would be read as a host.
        let is_path =
            reference.starts_with('/') && !reference.starts_with("//") && !rest.starts_with("//");
        let origin = if is_path { "" } else { listener };
        let slash = if rest.starts_with('/') { "" } else { "/" };
        Some(format!("{origin}{slash}{rest}"))
    };
    for name in names {
        fields.edit(name.as_str(), |value| {
            let text = std::str::from_utf8(value).ok()?;
            let rewritten = if text.starts_with('<') {
                rewrite_links(text, rewrite)
            } else {
                rewrite(text)?
            };
            Some(rewritten.into_bytes())
        });
    }
}

/// The list form of RFC 8288: `<url>; rel="next", <url>; rel="last"`.
fn rewrite_links(text: &str, rewrite: impl Fn(&str) -> Option<String>) -> String {
    let link = |piece: &str| {
        let (reference, parameters) = piece.split_once('>')?;
        Some(format!("{}>{parameters}", rewrite(reference)?))
    };
    let pieces: Vec<String> = text
        .split('<')
        .map(|piece| link(piece).unwrap_or_else(|| piece.to_owned()))
        .collect();
    pieces.join("<")
}
