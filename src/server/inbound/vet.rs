//! Answers the requests that must not be forwarded.

use http::uri::Authority;
use http::{Method, StatusCode, Version};

use crate::message::{MAX_TARGET, RequestHead};
use crate::proxy::{Problem, reply};
use crate::upstream::Response;

/// A chain of abides may be deliberate, but not one this long.
const MAX_OWN_HOPS: usize = 8;

/// A 405 must list the methods that would work (RFC 9110, 15.5.6).
const ANSWERED_METHODS: &str = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS";

/// abide's own answer, if the request is to go no further.
pub fn vet(head: &mut RequestHead) -> Option<Box<Response>> {
    match check_host(head) {
        Ok(()) => vet_for_mirror(head).or_else(|| count_hop(head)),
        Err(why) => Some(Problem::bad_request(why).into_response()),
    }
}

/// The same under `run`, which leaves it to the upstream to judge `Host` and `Max-Forwards`.
pub fn vet_for_mirror(head: &RequestHead) -> Option<Box<Response>> {
    check(head).err().map(Problem::into_response)
}

fn check(head: &RequestHead) -> Result<(), Problem> {
    if head.uri.path_and_query().is_none() && head.method != Method::CONNECT {
        return Err(Problem::bad_request("the request's target is not a path"));
    }
    if head.target().len() > MAX_TARGET {
        return Err(Problem::new(
            StatusCode::URI_TOO_LONG,
            "http_request_error",
            "the request's target is longer than 60 KiB",
        ));
    }
    if head.fields.contains("via")
        && head
            .fields
            .items("via")
            .filter(|hop| hop.ends_with(b" abide"))
            .count()
            >= MAX_OWN_HOPS
    {
        let message = "the request loops: the upstream leads back to abide itself";
        return Err(Problem::new(
            StatusCode::LOOP_DETECTED,
            "proxy_loop_detected",
            message,
        ));
    }
    Ok(())
}

fn check_host(head: &RequestHead) -> Result<(), &'static str> {
    let mut hosts = head.fields.get_all("host");
    match (hosts.next(), hosts.next()) {
        (None, _) if head.version == Version::HTTP_11 && head.method != Method::CONNECT => {
            Err("the request has no Host header")
        }
        (Some(_), Some(_)) => Err("the request has more than one Host header"),
        (Some(host), _) if !is_valid_host(host) => Err("the request's Host header is invalid"),
        _ => Ok(()),
    }
}

fn is_valid_host(host: &[u8]) -> bool {
    // Nearly every host is a plain name and a port, which needs no parser.
    let (name, port) = host.split_at(memchr::memchr(b':', host).unwrap_or(host.len()));
    let is_plain = name
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte))
        && port.iter().skip(1).all(u8::is_ascii_digit);
    is_plain || (!host.contains(&b'@') && Authority::try_from(host).is_ok())
}

/// Counts Max-Forwards down, and answers a request that has none left (RFC 9110, 7.6.2).
fn count_hop(head: &mut RequestHead) -> Option<Box<Response>> {
    let status = match head.method {
        Method::OPTIONS => StatusCode::OK,
        // Echoing the request could show its credentials to a script.
        Method::TRACE => StatusCode::METHOD_NOT_ALLOWED,
        _ => return None,
    };
    let allowed: u64 = head.fields.text("max-forwards")?.parse().ok()?;
    let Some(left) = allowed.checked_sub(1) else {
        let mut response = reply(status, "text/plain", "");
        response.head.fields.append("allow", ANSWERED_METHODS);
        return Some(response);
    };
    head.fields.set("max-forwards", left.to_string());
    None
}
