//! What RFC 9110 and RFC 9112 ask of a gateway. Everything else in a head passes unchanged.

use std::time::SystemTime;

use http::header::{self, AsHeaderName, HeaderMap, HeaderName, HeaderValue};
use http::uri::{Authority, PathAndQuery};
use http::{Method, Request, StatusCode, Uri, Version, request, response};

use super::{Problem, Reply, reply};
use crate::body::Upload;
use crate::config::{MAX_TARGET, is_grpc};
use crate::upstream::filtered;

/// A chain of abides may be deliberate, but not one this long.
const MAX_OWN_HOPS: usize = 8;

/// The items of a comma-separated header, over all its lines.
fn tokens(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|token| !token.is_empty())
}

fn lists(headers: &HeaderMap, name: impl AsHeaderName, wanted: &str) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted.as_bytes()))
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade"
    )
}

fn is_listed(name: &HeaderName, connection: &[&[u8]]) -> bool {
    connection
        .iter()
        .any(|token| token.eq_ignore_ascii_case(name.as_ref()))
}

/// Answers a request that must not be forwarded. `had_length` is whether its head had a Content-Length on the
/// wire, which hyper hides if there is a Transfer-Encoding too.
pub fn vet<B>(request: &mut Request<B>, had_length: bool) -> Option<Reply> {
    let headers = request.headers();
    let mut hosts = headers.get_all(header::HOST).iter();
    let invalid = |host: &HeaderValue| {
        !host.is_empty()
            && (host.as_bytes().contains(&b'@') || Authority::try_from(host.as_bytes()).is_err())
    };
    let codings = tokens(headers, header::TRANSFER_ENCODING).count();
    let problem = match (hosts.next(), hosts.next()) {
        (None, _)
            if request.version() == Version::HTTP_11 && request.method() != Method::CONNECT =>
        {
            Problem::bad_request("the request has no Host header")
        }
        (Some(_), Some(_)) => Problem::bad_request("the request has more than one Host header"),
        (Some(host), _) if invalid(host) => {
            Problem::bad_request("the request's Host header is invalid")
        }
        _ if codings > 0 && had_length => {
            Problem::bad_request("the request has both Content-Length and Transfer-Encoding")
        }
        _ if codings > 1 => {
            Problem::bad_request("the only Transfer-Encoding supported is `chunked`")
        }
        _ if request.uri().path_and_query().is_none() && request.method() != Method::CONNECT => {
            Problem::bad_request("the request's target is not a path")
        }
        _ if request
            .uri()
            .path_and_query()
            .is_some_and(|target| target.as_str().len() > MAX_TARGET) =>
        {
            Problem::new(
                StatusCode::URI_TOO_LONG,
                "http_request_error",
                "the request's target is longer than 60 KiB",
            )
        }
        _ if tokens(headers, header::VIA)
            .filter(|hop| hop.ends_with(b" abide"))
            .count()
            >= MAX_OWN_HOPS =>
        {
            Problem::new(
                StatusCode::LOOP_DETECTED,
                "proxy_loop_detected",
                "the request loops: the upstream leads back to abide itself",
            )
        }
        _ => return count_hop(request),
    };
    Some(problem.into_reply())
}

fn count_hop<B>(request: &mut Request<B>) -> Option<Reply> {
    let status = match *request.method() {
        Method::OPTIONS => StatusCode::OK,
        // Echoing the request could show its credentials to a script.
        Method::TRACE => StatusCode::METHOD_NOT_ALLOWED,
        _ => return None,
    };
    let value = request.headers_mut().get_mut(header::MAX_FORWARDS)?;
    let Some(left) = value.to_str().ok()?.parse::<u64>().ok()?.checked_sub(1) else {
        return Some(reply(status, "text/plain", ""));
    };
    *value = left.into();
    None
}

/// Whether the request asks for another protocol. `h2c` does not count: it would take later requests past abide.
pub fn wants_upgrade(head: &request::Parts) -> bool {
    head.version == Version::HTTP_11
        && head.headers.contains_key(header::UPGRADE)
        && lists(&head.headers, header::CONNECTION, "upgrade")
        && !lists(&head.headers, header::UPGRADE, "h2c")
}

/// Gives every request an origin-form target and a Host, whichever way it was written.
pub fn normalize(head: &mut request::Parts) {
    let Some(authority) = head.uri.authority() else {
        return;
    };
    // The target outranks Host. One that agrees with it keeps its spelling, which may be signed.
    let agrees = |host: &HeaderValue| {
        Authority::try_from(host.as_bytes())
            .is_ok_and(|host| host.host().eq_ignore_ascii_case(authority.host()))
    };
    if !head.headers.get(header::HOST).is_some_and(agrees) {
        let host = authority
            .as_str()
            .rsplit('@')
            .next()
            .and_then(|host| HeaderValue::from_str(host).ok());
        host.map(|host| head.headers.insert(header::HOST, host));
    }
    let target = head
        .uri
        .path_and_query()
        .cloned()
        .unwrap_or_else(|| PathAndQuery::from_static("/"));
    head.uri = match target.as_str().strip_prefix('?') {
        Some(query) => format!("/?{query}").parse().unwrap_or_default(),
        None => Uri::from(target),
    };
    // HTTP/2 may split Cookie into crumbs, which HTTP/1 forbids.
    if head.version == Version::HTTP_2
        && head.headers.get_all(header::COOKIE).iter().nth(1).is_some()
    {
        let crumbs: Vec<&[u8]> = head
            .headers
            .get_all(header::COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        let joined = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])).ok();
        joined.map(|cookie| head.headers.insert(header::COOKIE, cookie));
    }
}

/// Copies the head out of hyper's read buffer, which a request that waits would otherwise keep alive.
pub fn unpin(head: &mut request::Parts) {
    for value in head.headers.values_mut() {
        if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
            copy.set_sensitive(value.is_sensitive());
            *value = copy;
        }
    }
    if let Ok(copy) = head.uri.to_string().parse() {
        head.uri = copy;
    }
}

/// The head of one attempt: the client's, in its order and spelling, less what was meant for this hop.
pub fn forward(client: &request::Parts, upload: &Upload) -> request::Parts {
    let (source, upgrade) = (&client.headers, wants_upgrade(client));
    let listed: Vec<&[u8]> = tokens(source, header::CONNECTION).collect();
    let mut headers = filtered(source, |name| match *name {
        // The framing stays as the client chose it, whatever Connection lists.
        header::HOST | header::CONTENT_LENGTH | header::TRANSFER_ENCODING => true,
        header::UPGRADE => upgrade,
        header::EXPECT | header::PROXY_AUTHORIZATION => false,
        _ => !is_hop_by_hop(name) && !is_listed(name, &listed),
    });
    if upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    if lists(source, header::TE, "trailers") {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    // Over HTTP/1, hyper sends only the trailers that were announced, and only in chunks.
    for name in upload.trailers().into_iter().flat_map(HeaderMap::keys) {
        headers.remove(header::CONTENT_LENGTH);
        if !lists(source, header::TRAILER, name.as_str()) {
            headers.append(header::TRAILER, name.clone().into());
        }
    }
    // An HTTP/2 client need not say that a body is empty. Some HTTP/1 servers answer 411 unless it is said.
    if client.version == Version::HTTP_2
        && upload.is_empty()
        && matches!(client.method, Method::POST | Method::PUT | Method::PATCH)
    {
        headers.insert(header::CONTENT_LENGTH, 0.into());
    }
    let hop = match client.version {
        Version::HTTP_10 => "1.0 abide",
        Version::HTTP_2 => "2 abide",
        _ => "1.1 abide",
    };
    headers.append(header::VIA, HeaderValue::from_static(hop));

    let (mut head, ()) = Request::new(()).into_parts();
    (head.method, head.uri, head.headers) = (client.method.clone(), client.uri.clone(), headers);
    // The spelling of header names lives in a private extension.
    head.extensions = client.extensions.clone();
    head
}

/// Makes an upstream's response head fit for the client's connection.
pub fn relay(response: &mut response::Parts, client: Version) {
    let headers = &mut response.headers;
    let about_upgrade = matches!(
        response.status,
        StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED
    );
    let translated = response.version == Version::HTTP_2 && client == Version::HTTP_11;
    if translated && is_grpc(headers) && !headers.contains_key("grpc-status") {
        headers.append(
            header::TRAILER,
            HeaderValue::from_static("grpc-status, grpc-message, grpc-status-details-bin"),
        );
    }
    let needs_chunks = translated && headers.contains_key(header::TRAILER);
    if needs_chunks || headers.keys().any(is_hop_by_hop) {
        let chunked = needs_chunks || headers.contains_key(header::TRANSFER_ENCODING);
        let listed: Vec<&[u8]> = tokens(headers, header::CONNECTION).collect();
        *headers = filtered(headers, |name| match *name {
            header::UPGRADE => about_upgrade,
            header::CONTENT_LENGTH => !chunked,
            _ => !is_hop_by_hop(name) && !is_listed(name, &listed),
        });
        if headers.contains_key(header::UPGRADE) {
            headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        }
    }
    settle_length(headers, response.status);
    // Over HTTP/1 hyper adds it. A gRPC head may be the call's trailers, where it would show as metadata.
    if client == Version::HTTP_2 && !headers.contains_key(header::DATE) && !is_grpc(headers) {
        headers.extend(
            httpdate::fmt_http_date(SystemTime::now())
                .parse()
                .ok()
                .map(|now| (header::DATE, now)),
        );
    }
    // hyper lowers it for an HTTP/1.0 client. An HTTP/1.0 upstream must not lower it for everyone.
    response.version = Version::HTTP_11;
}

/// hyper reads a Content-Length that is repeated, or that a 204 has no use for, but cannot pass it on.
fn settle_length(headers: &mut HeaderMap, status: StatusCode) {
    let mut lines = headers.get_all(header::CONTENT_LENGTH).iter();
    let Some(first) = lines.next() else { return };
    if status == StatusCode::NO_CONTENT && first != "0" {
        headers.remove(header::CONTENT_LENGTH);
    } else if lines.next().is_some() || first.as_bytes().contains(&b',') {
        let length = tokens(headers, header::CONTENT_LENGTH)
            .next()
            .and_then(|length| length.try_into().ok());
        length.map(|length| headers.insert(header::CONTENT_LENGTH, length));
    }
}
