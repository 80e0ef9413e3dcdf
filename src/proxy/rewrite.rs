//! Points the upstream's own URLs in response headers back at the listener, so that a client that follows
//! them does not go around abide.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::config::BaseUrl;
use crate::upstream::Endpoint;

/// Every base under which the upstream may name itself: its endpoints, and the Host that it was sent.
pub fn own_urls(endpoints: &[BaseUrl], answering: &Endpoint, request: &HeaderMap) -> Vec<BaseUrl> {
    let client_host = request
        .get(header::HOST)
        .filter(|_| answering.transport.preserve_host);
    let sent = answering
        .transport
        .set_headers
        .get(header::HOST)
        .or(client_host);
    let alias = sent
        .and_then(|host| host.as_bytes().try_into().ok())
        .map(|authority| BaseUrl {
            authority,
            ..answering.url.clone()
        });
    [answering.url.clone()]
        .into_iter()
        .chain(alias)
        .chain(endpoints.iter().cloned())
        .collect()
}

/// `listener` is the origin by which the client knows abide.
pub fn urls(headers: &mut HeaderMap, names: &[HeaderName], own: &[BaseUrl], listener: &str) {
    let rewrite = |reference: &str| {
        let rest = own.iter().find_map(|url| url.relative(reference))?;
        // A path stays a path, unless what is left of it would be read as a host.
        let relative =
            reference.starts_with('/') && !reference.starts_with("//") && !rest.starts_with("//");
        Some(format!(
            "{}{}{rest}",
            if relative { "" } else { listener },
            if rest.starts_with('/') { "" } else { "/" }
        ))
    };
    for (_, value) in headers.iter_mut().filter(|(name, _)| names.contains(name)) {
        let Ok(text) = std::str::from_utf8(value.as_bytes()) else {
            continue;
        };
        let rewritten = if text.starts_with('<') {
            Some(rewrite_links(text, rewrite))
        } else {
            rewrite(text)
        };
        if let Some(rewritten) =
            rewritten.and_then(|text| HeaderValue::try_from(text.into_bytes()).ok())
        {
            *value = rewritten;
        }
    }
}

/// The list form of RFC 8288: `<url>; rel="next", <url>; rel="last"`.
fn rewrite_links(text: &str, rewrite: impl Fn(&str) -> Option<String>) -> String {
    let link = |piece: &str| {
        let (reference, parameters) = piece.split_once('>')?;
        Some(format!("{}>{parameters}", rewrite(reference)?))
    };
    text.split('<')
        .map(|piece| link(piece).unwrap_or_else(|| piece.to_owned()))
        .collect::<Vec<_>>()
        .join("<")
}
