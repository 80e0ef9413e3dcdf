//! The one check of who is asking, made before a listener lends a client anything of the user's: a header, a password
//! in a URL, a client certificate, the way to a Unix socket, or the password of the user's own proxy.
//!
//! | Listener | Refuses |
//! |---|---|
//! | Of `run` or `start` | A client that is not the user's own: the same user, root, or one that shows the run's secret |
//! | Any that adds a credential | A browser that acts for another site, and on loopback a foreign `Host` |
//!
//! A listener that lends nothing checks nothing. Under `serve` the client may well be another user, as in a pod.

use std::net::IpAddr;
use std::sync::LazyLock;

use base64::prelude::*;
use http::StatusCode;
use http::uri::Authority;
use subtle::ConstantTimeEq;
use tracing::error;

use super::inbound::Client;
use crate::config::{self, BaseUrl};
use crate::message::RequestHead;
use crate::policy::host;
use crate::proxy::Problem;
use crate::sys::port_mark;
use crate::telemetry::log;
use crate::upstream::{Response, proxy_env};

/// The user information of the proxy URL that `run` gives its command. Absent if no secret can be had.
static SECRET: LazyLock<Option<String>> = LazyLock::new(|| {
    let mut secret = [0; 18];
    aws_lc_rs::rand::fill(&mut secret).ok()?;
    Some(format!("abide:{}", BASE64_URL_SAFE.encode(secret)))
});

/// What goes before the `@` in the URL of a forward proxy with these upstreams, if it has something to lend.
pub fn user_info<'a>(
    mut intercepting: impl Iterator<Item = &'a config::Upstream>,
) -> Option<String> {
    let lends = proxy_env::has_password() || intercepting.any(adds_anything);
    SECRET.clone().filter(|_| lends)
}

/// For an upstream's own listener.
pub fn admit_user(upstream: &config::Upstream, client: &Client) -> Result<(), Problem> {
    if client.mirrors && lends(upstream) && !client.is_users_own() {
        return Err(refuse(StatusCode::FORBIDDEN, STRANGER));
    }
    Ok(())
}

/// For the forward proxy. `upstream` is the one that intercepts `url`. The refusal is a proxy's usual challenge.
pub fn admit_proxy_user(
    upstream: Option<&config::Upstream>,
    url: &BaseUrl,
    head: &RequestHead,
    client: &Client,
) -> Result<(), Box<Response>> {
    if !client.mirrors {
        return Ok(());
    }
    let lends = upstream.is_some_and(adds_anything) || proxy_env::needs_password(url);
    // The target may be a private listener, of this run or another, which would take abide's connection for the user's
    // own. The host is not looked at, since any name can be made to resolve to this machine.
    let may_be_private = !matches!(url.port(), 80 | 443);
    let is_admitted = !(lends || may_be_private)
        || shows_secret(head)
        || client.is_users_own()
        || !(lends || port_mark::is_marked(url.port()));
    if is_admitted {
        return Ok(());
    }
    let mut challenge = refuse(StatusCode::PROXY_AUTHENTICATION_REQUIRED, STRANGER).into_refusal();
    challenge
        .head
        .fields
        .append("proxy-authenticate", "Basic realm=\"abide\"");
    Err(challenge)
}

/// Keeps web pages from using the credentials of `upstream`, whose own addresses are `urls`. A page can reach a
/// listener from another origin, or from its own once its name has been made to resolve to loopback.
pub fn admit_site(
    upstream: &config::Upstream,
    urls: &[BaseUrl],
    head: &RequestHead,
    is_on_loopback: bool,
) -> Result<(), Problem> {
    if !adds_anything(upstream) {
        return Ok(());
    }
    let configured = upstream.transport.set_headers.get("host");
    let is_upstreams = |value: &[u8]| {
        let is_named = |name: Authority| {
            urls.iter()
                .any(|url| url.host() == host::normalize(name.host()))
        };
        configured.is_some_and(|own| own == value) || Authority::try_from(value).is_ok_and(is_named)
    };
    let is_foreign =
        |value: &[u8]| !value.is_empty() && !is_literal_host(value) && !is_upstreams(value);
    let has_foreign_host = is_on_loopback && named_host(head).is_some_and(is_foreign);
    let why = if is_cross_site(head) {
        "this listener adds credentials, so it refuses a request from a page on another origin"
    } else if has_foreign_host {
        "this listener adds credentials, so its Host must be an address, localhost or the upstream's"
    } else {
        return Ok(());
    };
    // The clients of a Unix socket make a Host up, so there only a browser's is refused.
    let is_browser = head.fields.contains("origin")
        || head.fields.contains("sec-fetch-site")
        || head
            .fields
            .text("user-agent")
            .is_some_and(|agent| agent.starts_with("Mozilla/"));
    if upstream.lends_credentials() || (is_browser && leads_to_socket(upstream)) {
        return Err(refuse(StatusCode::FORBIDDEN, why));
    }
    Ok(())
}

/// Whether a browser has sent it for a page on another origin. Old ones say so only by `Origin`.
pub fn is_cross_site(head: &RequestHead) -> bool {
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, host)| Some(host.as_bytes()) == named_host(head))
    };
    matches!(
        head.fields.text("sec-fetch-site"),
        Some("cross-site" | "same-site")
    ) || (head.fields.contains("origin") && !head.fields.text("origin").is_some_and(is_own))
}

/// Whether a `Host` is an address or `localhost`, which nobody else can point at this machine.
pub fn is_literal_host(value: &[u8]) -> bool {
    Authority::try_from(value).is_ok_and(|name| {
        host::is_loopback(name.host()) || host::normalize(name.host()).parse::<IpAddr>().is_ok()
    })
}

fn named_host(head: &RequestHead) -> Option<&[u8]> {
    let in_target = head.uri.authority().map(|name| name.as_str().as_bytes());
    in_target.or(head.fields.get("host"))
}

/// Any header counts, since a secret need not have a telling name.
fn adds_anything(upstream: &config::Upstream) -> bool {
    let mut fallback = upstream.fallback.iter();
    !upstream.transport.set_headers.is_empty()
        || fallback.any(|own| !own.transport.set_headers.is_empty())
        || upstream.lends_credentials()
        || leads_to_socket(upstream)
}

fn leads_to_socket(upstream: &config::Upstream) -> bool {
    all_urls(upstream).any(|url| url.socket.is_some())
}

fn all_urls(upstream: &config::Upstream) -> impl Iterator<Item = &BaseUrl> {
    let fallback = upstream.fallback.iter().flat_map(|own| &own.urls);
    upstream.urls.iter().chain(fallback)
}

pub fn lends(upstream: &config::Upstream) -> bool {
    adds_anything(upstream) || all_urls(upstream).any(proxy_env::needs_password)
}

fn shows_secret(head: &RequestHead) -> bool {
    let value = head.fields.text("proxy-authorization");
    let given = value.and_then(|value| BASE64_STANDARD.decode(value.split_once(' ')?.1).ok());
    given
        .zip(SECRET.as_ref())
        .is_some_and(|(given, own)| given.ct_eq(own.as_bytes()).into())
}

const STRANGER: &str = "a client was refused: it runs as another user, and would have acted with this user's credentials";

fn refuse(status: StatusCode, why: &str) -> Problem {
    error!(target: log::REQUEST, "{why}");
    Problem::new(status, "http_request_denied", why)
}
