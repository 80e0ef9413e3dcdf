//! Who may see the status, and pause an upstream.

use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, Method, StatusCode};
use subtle::ConstantTimeEq;

use super::answers::{self, Answer, refusal};
use crate::message::RequestHead;
use crate::server::inbound::Client;
use crate::server::lending::{is_cross_site, is_literal_host};
use crate::server::state::ServerState;

/// The answer to a request that may not go on.
///
/// Health, readiness and metrics are open to anyone. For the rest a client needs the token, if one is set, and
/// otherwise a local connection. A browser that acts for some other site is always refused.
pub fn refuse(state: &ServerState, client: &Client, head: &RequestHead) -> Option<Answer> {
    let first_segment = head.uri.path().split('/').find(|own| !own.is_empty());
    if matches!(first_segment, Some("healthz" | "readyz" | "metrics")) {
        return None;
    }
    let is_following_link =
        head.method == Method::GET && head.fields.text("sec-fetch-mode") == Some("navigate");
    let in_target = head.uri.authority().map(|name| name.as_str().as_bytes());
    let why = if is_cross_site(head) && !is_following_link {
        "requests from a page on another origin are refused"
    } else if let Some(token) = state.admin_token.lock().as_deref() {
        return (!has_token(head, token)).then(|| ask_for_token(first_segment.is_none()));
    } else if !client.socket.stream().has_local_peer() {
        "off loopback this needs admin.token, and none is set"
    } else if state.shared.mirrors && !client.is_users_own() {
        "this run is another user's, and admin.token is not set"
    } else if !in_target
        .or(head.fields.get("host"))
        .is_none_or(is_literal_host)
    {
        // Any other name could be one that an attacker has pointed at 127.0.0.1.
        "without admin.token, ask by IP address or as localhost"
    } else {
        return None;
    };
    Some(refusal(StatusCode::FORBIDDEN, why))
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

fn has_token(head: &RequestHead, token: &str) -> bool {
    let given = head
        .fields
        .text("authorization")
        .and_then(|value| value.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}
