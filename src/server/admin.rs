//! The admin listener: health, metrics, status, and pausing by hand.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderValue};
use http::uri::Authority;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{Server, saved_writes};
use crate::policy::host;
use crate::policy::readiness::State;
use crate::proxy::{Client, Problem, Reply, headers, reply};

const PAGE: &str = concat!(
    include_str!("page/head.html"),
    "<style>",
    include_str!("page/style.css"),
    "</style>",
    include_str!("page/body.html"),
    "<script>",
    include_str!("page/script.js"),
    "</script>"
);
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; \
                           img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const MAX_REASON: usize = 200;
const MAX_LISTED_WRITES: usize = 50;

pub async fn answer(server: Arc<Server>, request: Request<Incoming>, client: Arc<Client>) -> Reply {
    let (mut head, _) = request.into_parts();
    headers::normalize(&mut head);
    let segments: Vec<&str> = head
        .uri
        .path()
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();
    let allowed = if matches!(segments[..], ["upstreams", _, "pause" | "resume"]) {
        "POST"
    } else {
        "GET, HEAD"
    };
    let guard = || admit(&server, &head.method, &head.headers, &client);

    let result = match segments[..] {
        _ if !allowed.split(", ").any(|method| method == head.method) => Err(refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this path takes {allowed}"),
        )),
        ["healthz"] => Ok(reply(StatusCode::OK, TEXT, "ok\n")),
        ["readyz"] => readiness(&server, None),
        ["readyz", name] => readiness(&server, Some(name)),
        ["metrics"] => Ok(reply(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            server.render_metrics().await,
        )),
        ["status"] => guard().map(|()| {
            reply(
                StatusCode::OK,
                JSON,
                format!("{}\n", json!(server.status())),
            )
        }),
        ["activity"] => match guard() {
            Ok(()) => Ok(activity(&server).await),
            Err(problem) => Err(problem),
        },
        ["upstreams", name, "pause"] => {
            guard().and_then(|()| pause(&server, name, Some(reason(head.uri.query()))))
        }
        ["upstreams", name, "resume"] => guard().and_then(|()| pause(&server, name, None)),
        // The page holds no data. A browser cannot send a bearer token by itself, so the page asks for one.
        [] => match guard() {
            Ok(()) => Ok(reply(StatusCode::OK, "text/html; charset=utf-8", PAGE)),
            Err(problem) if problem.status == StatusCode::UNAUTHORIZED => {
                Ok(reply(problem.status, "text/html; charset=utf-8", PAGE))
            }
            Err(problem) => Err(problem),
        },
        _ => Err(refusal(
            StatusCode::NOT_FOUND,
            "this is the admin listener; it has /, /status, /metrics, /healthz and /readyz",
        )),
    };
    let mut reply = result.unwrap_or_else(Problem::into_reply);
    let particular = match reply.status() {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, allowed)),
        _ => None,
    };
    let always = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY),
    ];
    reply.headers_mut().extend(
        always
            .into_iter()
            .chain(particular)
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    reply
}

fn refusal(status: StatusCode, message: impl Into<String>) -> Problem {
    Problem::new(status, "http_request_denied", message)
}

/// A token, if one is set. Otherwise a loopback peer that is not a browser acting for some other site.
fn admit(
    server: &Server,
    method: &Method,
    headers: &HeaderMap,
    client: &Client,
) -> Result<(), Problem> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let foreign_origin = text("origin")
        .is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != text("host"));
    let following_a_link = method == Method::GET && text("sec-fetch-mode") == Some("navigate");
    if foreign_origin
        || (matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")) && !following_a_link)
    {
        return Err(refusal(
            StatusCode::FORBIDDEN,
            "requests from a page on another origin are refused",
        ));
    }
    if let Some(token) = server.admin_token.lock().as_ref() {
        let given = text("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        return match given.is_some_and(|(_, given)| same_secret(given.trim(), token)) {
            true => Ok(()),
            false => Err(refusal(
                StatusCode::UNAUTHORIZED,
                "this needs admin.token as a bearer token",
            )),
        };
    }
    if !client
        .stream
        .peer_addr()
        .is_ok_and(|peer| peer.ip().to_canonical().is_loopback())
    {
        return Err(refusal(
            StatusCode::FORBIDDEN,
            "off loopback this needs admin.token, and none is set",
        ));
    }
    // Any other name could be one that an attacker has pointed at 127.0.0.1.
    let literal = |host: Authority| {
        host::is_loopback(host.host()) || host::normalize(host.host()).parse::<IpAddr>().is_ok()
    };
    match text("host").is_none_or(|host| host.parse().is_ok_and(literal)) {
        true => Ok(()),
        false => Err(refusal(
            StatusCode::FORBIDDEN,
            "without admin.token, ask by IP address or as localhost",
        )),
    }
}

/// Takes as long wherever the first difference is.
fn same_secret(given: &str, token: &str) -> bool {
    let difference = given
        .bytes()
        .zip(token.bytes())
        .fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
    given.len() == token.len() && difference == 0
}

/// Open to anyone, so it gives states and no reasons.
fn readiness(server: &Server, name: Option<&str>) -> Result<Reply, Problem> {
    let status = server.status();
    let asked: Vec<_> = status
        .upstreams
        .iter()
        .filter(|upstream| name.is_none_or(|name| name == upstream.name))
        .collect();
    if asked.is_empty() {
        return Err(refusal(StatusCode::NOT_FOUND, "there is no such upstream"));
    }
    let ready = !status.shutting_down
        && asked
            .iter()
            .all(|upstream| upstream.gate.state == State::Ready);
    let lines: String = asked
        .iter()
        .map(|upstream| format!("{}: {}\n", upstream.name, upstream.gate.state))
        .collect();
    let body = if status.shutting_down {
        "shutting down\n".to_owned()
    } else {
        lines
    };
    Ok(reply(
        if ready {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        TEXT,
        body,
    ))
}

fn reason(query: Option<&str>) -> String {
    let given = query
        .and_then(|query| {
            query
                .split('&')
                .find_map(|pair| pair.strip_prefix("reason="))
        })
        .unwrap_or_default();
    let text: String = percent_decode_str(&given.replace('+', " "))
        .decode_utf8_lossy()
        .chars()
        .take(MAX_REASON)
        .collect();
    if text.trim().is_empty() {
        "paused by hand".into()
    } else {
        text
    }
}

fn pause(server: &Server, name: &str, reason: Option<String>) -> Result<Reply, Problem> {
    let sites = server.sites();
    let Some(site) = sites.iter().find(|site| &*site.service.config.name == name) else {
        let known: Vec<&str> = sites
            .iter()
            .map(|site| &*site.service.config.name)
            .collect();
        return Err(refusal(
            StatusCode::NOT_FOUND,
            format!("unknown upstream `{name}`; there is: {}", known.join(", ")),
        ));
    };
    site.service.set_pause(reason);
    Ok(reply(
        StatusCode::OK,
        JSON,
        format!("{}\n", json!(site.service.status())),
    ))
}

/// Everything that the page shows beyond `/status`. Its shape follows the page, and is not an interface.
async fn activity(server: &Server) -> Reply {
    let saved = server.shared.saved.clone();
    let listed = spawn_blocking(move || {
        let mut listings = saved.survey().unwrap_or_default();
        let total = listings.len();
        (
            total,
            saved_writes(
                &saved.store,
                listings.split_off(total.saturating_sub(MAX_LISTED_WRITES)),
                false,
            ),
        )
    });
    let (total, writes) = listed.await.unwrap_or_default();
    let mut body = json!(server.shared.journal.activity());
    (body["saved_writes"], body["saved_writes_total"]) = (json!(writes), total.into());
    reply(StatusCode::OK, JSON, body.to_string())
}
