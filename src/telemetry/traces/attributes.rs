//! What a span says of a request, by OpenTelemetry's conventions for HTTP. It never holds a query or a body.

use http::uri::Authority;
use http::{Method, Version};
use opentelemetry::KeyValue;
use opentelemetry_semantic_conventions::trace::{
    HTTP_REQUEST_METHOD, HTTP_REQUEST_METHOD_ORIGINAL, NETWORK_PROTOCOL_VERSION, NETWORK_TRANSPORT,
    SERVER_ADDRESS, SERVER_PORT, URL_FULL, URL_PATH, URL_SCHEME, USER_AGENT_ORIGINAL,
};

use crate::config::BaseUrl;
use crate::message::RequestHead;
use crate::redact::{self, Redacted};
use crate::telemetry::text::shortened;

static KNOWN_METHODS: [&str; 10] = [
    "CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE",
];

fn known(method: &Method) -> Option<&'static str> {
    KNOWN_METHODS
        .into_iter()
        .find(|known| *known == method.as_str())
}

/// Backends group spans by name, so it holds nothing that a client can make up.
pub fn span_name(method: &Method) -> &'static str {
    known(method).unwrap_or("HTTP")
}

/// The text is cut short, so that a client cannot make the queue large.
pub fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, shortened(value).to_owned())
}

pub fn of_method(method: &Method) -> Vec<KeyValue> {
    match known(method) {
        Some(known) => vec![KeyValue::new(HTTP_REQUEST_METHOD, known)],
        None => vec![
            KeyValue::new(HTTP_REQUEST_METHOD, "_OTHER"),
            text(HTTP_REQUEST_METHOD_ORIGINAL, method.as_str()),
        ],
    }
}

/// Of a request as the client sent it.
pub fn of_request(head: &RequestHead, path: &Redacted, is_tls: bool) -> Vec<KeyValue> {
    let mut all = of_method(&head.method);
    all.push(KeyValue::new(
        URL_SCHEME,
        if is_tls { "https" } else { "http" },
    ));
    all.push(text(URL_PATH, path));
    all.push(protocol_version(head.version));
    if let Some(Ok(host)) = head.fields.get("host").map(Authority::try_from) {
        all.push(text(SERVER_ADDRESS, host.host().trim_matches(['[', ']'])));
        all.extend(host.port_u16().map(port));
    }
    let user_agent = head.fields.text("user-agent").map(shortened);
    let is_safe = |agent: &&str| !redact::is_secret_header("user-agent", agent.as_bytes());
    all.extend(
        user_agent
            .filter(is_safe)
            .map(|agent| text(USER_AGENT_ORIGINAL, agent)),
    );
    all
}

/// Of where an attempt goes.
pub fn of_endpoint(url: &BaseUrl, path: &Redacted) -> Vec<KeyValue> {
    let base = if url.secret_path && !url.path.is_empty() {
        "/REDACTED"
    } else {
        &url.shown_path()
    };
    let full = format!(
        "{}://{}{base}{}",
        url.scheme,
        url.authority,
        shortened(path)
    );
    let mut all = vec![KeyValue::new(URL_FULL, full)];
    match &url.socket {
        Some(socket) => all.extend([
            text(SERVER_ADDRESS, &socket.path().to_string_lossy()),
            KeyValue::new(NETWORK_TRANSPORT, "unix"),
        ]),
        None => all.extend([text(SERVER_ADDRESS, &url.host()), port(url.port())]),
    }
    all
}

pub fn protocol_version(version: Version) -> KeyValue {
    let number = match version {
        Version::HTTP_10 => "1.0",
        Version::HTTP_2 => "2",
        _ => "1.1",
    };
    KeyValue::new(NETWORK_PROTOCOL_VERSION, number)
}

fn port(port: u16) -> KeyValue {
    KeyValue::new(SERVER_PORT, i64::from(port))
}
