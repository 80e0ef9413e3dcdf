//! What each path of the admin listener does. `access` has already let the request in.

use std::sync::Arc;

use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::activity;
use super::answers::{self, Answer, answer, refusal, text};
use crate::policy::readiness;
use crate::server::state::{BoundUpstream, ServerState};
use crate::telemetry::history::Filter;

const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const MAX_PARAMETER_CHARS: usize = 200;

pub async fn route(state: &Arc<ServerState>, method: &Method, uri: &Uri) -> Answer {
    let segments: Vec<&str> = uri
        .path()
        .split('/')
        .filter(|own| !own.is_empty())
        .collect();
    let allowed = match segments[..] {
        ["upstreams", _, "pause" | "resume"] => "POST",
        _ => "GET, HEAD",
    };
    if !allowed.split(", ").any(|own| own == method) {
        let mut answer = refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            &format!("this path takes {allowed}"),
        );
        answer
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static(allowed));
        return answer;
    }
    match segments[..] {
        [] => answers::page(StatusCode::OK),
        ["healthz"] => text(StatusCode::OK, "ok\n"),
        ["readyz"] => readiness(state, None),
        ["readyz", name] => readiness(state, Some(name)),
        ["metrics"] => answer(StatusCode::OK, METRICS, state.render_metrics().await),
        ["status"] => {
            state.shared.errors.catch_up().await;
            answers::json(state.status())
        }
        ["activity"] => answers::json(activity::gather(state, &filter(uri.query())).await),
        ["upstreams", name, "pause"] => pause(state, name, Some(reason(uri.query()))),
        ["upstreams", name, "resume"] => pause(state, name, None),
        _ => refusal(
            StatusCode::NOT_FOUND,
            "this is the admin listener; it has /, /status, /metrics, /healthz and /readyz",
        ),
    }
}

/// Open to anyone, so it gives states and no reasons.
fn readiness(state: &ServerState, name: Option<&str>) -> Answer {
    let mut status = state.status();
    status
        .upstreams
        .retain(|upstream| name.is_none_or(|name| name == upstream.name));
    if status.upstreams.is_empty() {
        return refusal(StatusCode::NOT_FOUND, "there is no such upstream");
    }
    if status.shutting_down {
        return text(StatusCode::SERVICE_UNAVAILABLE, "shutting down\n");
    }
    let mut code = StatusCode::OK;
    let mut lines = String::new();
    for upstream in &status.upstreams {
        if upstream.gate.state != readiness::State::Ready {
            code = StatusCode::SERVICE_UNAVAILABLE;
        }
        lines += &format!("{}: {}\n", upstream.name, upstream.gate.state);
    }
    text(code, lines)
}

fn pause(state: &ServerState, name: &str, reason: Option<String>) -> Answer {
    let upstreams = state.upstreams();
    let Some(bound) = upstreams.iter().find(|bound| bound.name() == name) else {
        let known: Vec<&str> = upstreams.iter().map(BoundUpstream::name).collect();
        let why = format!("unknown upstream `{name}`; there is: {}", known.join(", "));
        return refusal(StatusCode::NOT_FOUND, &why);
    };
    bound.upstream.set_pause(reason);
    answers::json(bound.upstream.status())
}

/// The start of a query parameter's value. It is empty if there is none.
fn parameter(query: Option<&str>, name: &str) -> String {
    let mut pairs = query.unwrap_or_default().split('&');
    let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let value = value.unwrap_or_default().replace('+', " ");
    let decoded = percent_decode_str(&value).decode_utf8_lossy();
    decoded.chars().take(MAX_PARAMETER_CHARS).collect()
}

fn reason(query: Option<&str>) -> String {
    let text = parameter(query, "reason");
    if text.trim().is_empty() {
        "paused by hand".into()
    } else {
        text
    }
}

fn filter(query: Option<&str>) -> Filter {
    let text = parameter(query, "text").to_lowercase();
    Filter {
        outcome: parameter(query, "outcome"),
        host: parameter(query, "host"),
        terms: text.split_whitespace().map(str::to_owned).collect(),
    }
}
