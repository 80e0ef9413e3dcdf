//! Who may see the status, and pause an upstream.

use std::net::IpAddr;

use http::uri::Authority;
use http::{Method, StatusCode};
use subtle::ConstantTimeEq;

use crate::message::RequestHead;
use crate::policy::host;
use crate::proxy::Problem;
use crate::server::inbound::Client;

pub fn refusal(status: StatusCode, message: impl Into<String>) -> Problem {
    Problem::new(status, "http_request_denied", message)
}

/// A token, if one is set. Otherwise a loopback peer that is not a browser acting for some other site.
pub fn admit(head: &RequestHead, token: Option<&str>, client: &Client) -> Result<(), Problem> {
    if is_from_other_site(head) {
        return Err(refusal(
            StatusCode::FORBIDDEN,
            "requests from a page on another origin are refused",
        ));
    }
    if let Some(token) = token {
        if !bearer_token(head).is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
        {
            return Err(refusal(
                StatusCode::UNAUTHORIZED,
                "this needs admin.token as a bearer token",
            ));
        }
        return Ok(());
    }
    if !client.socket.stream().has_local_peer() {
        return Err(refusal(
            StatusCode::FORBIDDEN,
            "off loopback this needs admin.token, and none is set",
        ));
    }
    // Any other name could be one that an attacker has pointed at 127.0.0.1.
    if !head.fields.get("host").is_none_or(is_literal_host) {
        return Err(refusal(
            StatusCode::FORBIDDEN,
            "without admin.token, ask by IP address or as localhost",
        ));
    }
    Ok(())
}

fn is_from_other_site(head: &RequestHead) -> bool {
    let fields = &head.fields;
    let origin_host = fields
        .text("origin")
        .and_then(|origin| Some(origin.split_once("://")?.1));
    let has_foreign_origin =
        fields.contains("origin") && (origin_host.is_none() || origin_host != fields.text("host"));
    let is_following_link =
        head.method == Method::GET && fields.text("sec-fetch-mode") == Some("navigate");
    has_foreign_origin
        || (matches!(
            fields.text("sec-fetch-site"),
            Some("cross-site" | "same-site")
        ) && !is_following_link)
}

fn bearer_token(head: &RequestHead) -> Option<&str> {
    let (scheme, token) = head.fields.text("authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_literal_host(value: &[u8]) -> bool {
    Authority::try_from(value).is_ok_and(|name| {
        host::is_loopback(name.host()) || host::normalize(name.host()).parse::<IpAddr>().is_ok()
    })
}
