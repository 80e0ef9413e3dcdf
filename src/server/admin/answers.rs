//! The forms in which the admin listener answers.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use serde::Serialize;
use serde_json::json;

const PAGE: &str = concat!(
    include_str!("page/head.html"),
    "<style>",
    include_str!("page/style.css"),
    "</style>",
    include_str!("page/body.html"),
    "<script>",
    include_str!("page/dom.js"),
    include_str!("page/words.js"),
    include_str!("page/place.js"),
    include_str!("page/filter.js"),
    include_str!("page/verdict.js"),
    include_str!("page/upstreams.js"),
    include_str!("page/requests.js"),
    include_str!("page/errors.js"),
    include_str!("page/main.js"),
    "</script>"
);

pub type Answer = Response<Full<Bytes>>;

pub fn answer(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut answer = Response::new(Full::new(body.into()));
    *answer.status_mut() = status;
    let content_type = HeaderValue::from_static(content_type);
    answer.headers_mut().insert(CONTENT_TYPE, content_type);
    answer
}

pub fn page(status: StatusCode) -> Answer {
    answer(status, "text/html; charset=utf-8", PAGE)
}

pub fn text(status: StatusCode, text: impl Into<Bytes>) -> Answer {
    answer(status, "text/plain; charset=utf-8", text)
}

pub fn json(value: impl Serialize) -> Answer {
    answer(
        StatusCode::OK,
        "application/json",
        format!("{}\n", json!(value)),
    )
}

/// A problem of RFC 9457, with the same members as the proxy's own errors.
pub fn refusal(status: StatusCode, why: &str) -> Answer {
    let message = format!("abide: {why}");
    let problem = json!({
        "type": "about:blank",
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": message,
        "message": message,
    });
    answer(status, "application/problem+json", format!("{problem}\n"))
}
