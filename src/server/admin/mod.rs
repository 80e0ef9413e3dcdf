//! The admin listener: health, metrics, status, and pausing by hand.

mod access;
mod activity;
mod saved_writes;

use std::sync::Arc;

use futures_util::FutureExt;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::json;

use self::access::{admit, refusal};
use super::inbound::{Client, Handler, Replying};
use super::state::{BoundUpstream, State};
use crate::body::Payload;
use crate::message::RequestHead;
use crate::policy::readiness;
use crate::proxy::{Problem, headers, reply};
use crate::telemetry::history::Filter;
use crate::upstream::Response;

const PAGE: &str = concat!(
    include_str!("page/head.html"),
    "<style>",
    include_str!("page/style.css"),
    "</style>",
    include_str!("page/body.html"),
    "<script>",
    include_str!("page/dom.js"),
    include_str!("page/words.js"),
    include_str!("page/verdict.js"),
    include_str!("page/upstreams.js"),
    include_str!("page/requests.js"),
    include_str!("page/errors.js"),
    include_str!("page/main.js"),
    "</script>"
);
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const MAX_PARAMETER: usize = 200;

pub struct Admin(pub Arc<State>);

impl Handler for Admin {
    fn handle(&self, mut head: RequestHead, _: Payload, client: &Client) -> Replying {
        headers::normalize(&mut head);
        let state = self.0.clone();
        let access = admit(&head, state.admin_token.lock().as_deref(), client);
        async move { answer(&state, &head, access).await.into() }.boxed()
    }
}

/// `access` says whether the client may use the routes that are not open to anyone.
async fn answer(
    state: &Arc<State>,
    head: &RequestHead,
    access: Result<(), Problem>,
) -> Box<Response> {
    let segments: Vec<&str> = head
        .uri
        .path()
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();
    let allowed = match segments[..] {
        ["upstreams", _, "pause" | "resume"] => "POST",
        _ => "GET, HEAD",
    };
    let result = if allowed.split(", ").any(|method| method == head.method) {
        route(state, head, &segments, access).await
    } else {
        Err(refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this path takes {allowed}"),
        ))
    };
    let mut response = result.unwrap_or_else(Problem::into_response);
    let fields = &mut response.head.fields;
    fields.append("cache-control", "no-store");
    fields.append("x-content-type-options", "nosniff");
    fields.append("content-security-policy", PAGE_POLICY);
    match response.head.status {
        StatusCode::UNAUTHORIZED => fields.append("www-authenticate", "Bearer"),
        StatusCode::METHOD_NOT_ALLOWED => fields.append("allow", allowed),
        _ => {}
    }
    response
}

async fn route(
    state: &Arc<State>,
    head: &RequestHead,
    segments: &[&str],
    access: Result<(), Problem>,
) -> Result<Box<Response>, Problem> {
    match *segments {
        ["healthz"] => Ok(reply(StatusCode::OK, TEXT, "ok\n")),
        ["readyz"] => readiness(state, None),
        ["readyz", name] => readiness(state, Some(name)),
        ["metrics"] => Ok(reply(StatusCode::OK, METRICS, state.render_metrics().await)),
        ["status"] => {
            access?;
            state.shared.errors.catch_up().await;
            Ok(json_reply(&json!(state.status())))
        }
        ["activity"] => {
            access?;
            Ok(json_reply(&json!(
                activity::gather(state, &filter(head.uri.query())).await
            )))
        }
        ["upstreams", name, "pause"] => {
            access.and_then(|()| pause(state, name, Some(reason(head.uri.query()))))
        }
        ["upstreams", name, "resume"] => access.and_then(|()| pause(state, name, None)),
        // The page holds no data. A browser cannot send a bearer token by itself, so the page asks for one.
        [] => match access {
            Ok(()) => Ok(reply(StatusCode::OK, HTML, PAGE)),
            Err(problem) if problem.status == StatusCode::UNAUTHORIZED => {
                Ok(reply(problem.status, HTML, PAGE))
            }
            Err(problem) => Err(problem),
        },
        _ => Err(refusal(
            StatusCode::NOT_FOUND,
            "this is the admin listener; it has /, /status, /metrics, /healthz and /readyz",
        )),
    }
}

fn json_reply(value: &serde_json::Value) -> Box<Response> {
    reply(StatusCode::OK, JSON, format!("{value}\n"))
}

/// Open to anyone, so it gives states and no reasons.
fn readiness(state: &State, name: Option<&str>) -> Result<Box<Response>, Problem> {
    let mut status = state.status();
    status
        .upstreams
        .retain(|upstream| name.is_none_or(|name| name == upstream.name));
    if status.upstreams.is_empty() {
        return Err(refusal(StatusCode::NOT_FOUND, "there is no such upstream"));
    }
    if status.shutting_down {
        return Ok(reply(
            StatusCode::SERVICE_UNAVAILABLE,
            TEXT,
            "shutting down\n",
        ));
    }
    let is_ready = status
        .upstreams
        .iter()
        .all(|upstream| upstream.gate.state == readiness::State::Ready);
    let code = if is_ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    let lines = status
        .upstreams
        .iter()
        .map(|upstream| format!("{}: {}\n", upstream.name, upstream.gate.state));
    Ok(reply(code, TEXT, lines.collect::<String>()))
}

/// The start of a query parameter's value. It is empty if there is none.
fn parameter(query: Option<&str>, name: &str) -> String {
    let mut pairs = query.unwrap_or_default().split('&');
    let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let value = value.unwrap_or_default().replace('+', " ");
    let decoded = percent_decode_str(&value).decode_utf8_lossy();
    decoded.chars().take(MAX_PARAMETER).collect()
}

fn reason(query: Option<&str>) -> String {
    let text = parameter(query, "reason");
    if text.trim().is_empty() {
        "paused by hand".into()
    } else {
        text
    }
}

fn pause(state: &State, name: &str, reason: Option<String>) -> Result<Box<Response>, Problem> {
    let upstreams = state.upstreams();
    let Some(bound) = upstreams.iter().find(|bound| bound.name() == name) else {
        let known: Vec<&str> = upstreams.iter().map(BoundUpstream::name).collect();
        return Err(refusal(
            StatusCode::NOT_FOUND,
            format!("unknown upstream `{name}`; there is: {}", known.join(", ")),
        ));
    };
    bound.upstream.set_pause(reason);
    Ok(json_reply(&json!(bound.upstream.status())))
}

fn filter(query: Option<&str>) -> Filter {
    let text = parameter(query, "text").to_lowercase();
    Filter {
        outcome: parameter(query, "outcome"),
        host: parameter(query, "host"),
        terms: text.split_whitespace().map(str::to_owned).collect(),
    }
}
