//! Who may see the status, and pause an upstream.

use std::net::IpAddr;

use http::header::{HOST, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, StatusCode};
use subtle::ConstantTimeEq;

use super::answers::{self, Answer, refusal};
use crate::policy::host;

/// Health, readiness and metrics are open to anyone. For the rest a client needs the token, if one is set, and
/// otherwise a local connection. A browser that acts for some other site is always refused.
#[expect(clippy::result_large_err, reason = "tower-http sets the type")]
pub fn admit<B>(request: &Request<B>, token: Option<&str>, is_local: bool) -> Result<(), Answer> {
    let first_segment = request.uri().path().split('/').find(|own| !own.is_empty());
    if matches!(first_segment, Some("healthz" | "readyz" | "metrics")) {
        return Ok(());
    }
    let forbidden = |why| Err(refusal(StatusCode::FORBIDDEN, why));
    if is_from_other_site(request) {
        return forbidden("requests from a page on another origin are refused");
    }
    match token {
        Some(token) if has_token(request, token) => Ok(()),
        Some(_) => Err(ask_for_token(first_segment.is_none())),
        None if !is_local => forbidden("off loopback this needs admin.token, and none is set"),
        // Any other name could be one that an attacker has pointed at 127.0.0.1.
        None if !host_of(request).is_none_or(is_literal_host) => {
            forbidden("without admin.token, ask by IP address or as localhost")
        }
        None => Ok(()),
    }
}

/// A browser cannot send a bearer token by itself. So it gets the page, which holds no data, and asks for one.
fn ask_for_token(wants_page: bool) -> Answer {
    let status = StatusCode::UNAUTHORIZED;
    let mut answer = if wants_page {
        answers::page(status)
    } else {
        refusal(status, "this needs admin.token as a bearer token")
    };
    let scheme = HeaderValue::from_static("Bearer");
    answer.headers_mut().insert(WWW_AUTHENTICATE, scheme);
    answer
}

/// A value that is not text reads as an empty one, which no check accepts.
fn header<'a, B>(request: &'a Request<B>, name: &str) -> Option<&'a str> {
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap_or_default())
}

fn host_of<B>(request: &Request<B>) -> Option<&str> {
    let in_target = request.uri().authority().map(Authority::as_str);
    in_target.or(header(request, HOST.as_str()))
}

fn is_from_other_site<B>(request: &Request<B>) -> bool {
    let is_own = |origin: &str| {
        let parts = origin.split_once("://");
        parts.is_some_and(|(_, host)| Some(host) == host_of(request))
    };
    let is_following_link =
        request.method() == Method::GET && header(request, "sec-fetch-mode") == Some("navigate");
    let site = header(request, "sec-fetch-site");
    !header(request, "origin").is_none_or(is_own)
        || (matches!(site, Some("cross-site" | "same-site")) && !is_following_link)
}

fn has_token<B>(request: &Request<B>, token: &str) -> bool {
    let given = header(request, "authorization").and_then(|value| value.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}

fn is_literal_host(value: &str) -> bool {
    Authority::try_from(value).is_ok_and(|name| {
        host::is_loopback(name.host()) || host::normalize(name.host()).parse::<IpAddr>().is_ok()
    })
}
