//! An exchange as an entry of a recording. What goes in is listed here, and everything else stays out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::exchange::{Exchange, Role};
use crate::learn::fingerprint::{BodyDigest, Fingerprint, Key, OPERATION_HEADERS};
use crate::message::Fields;
use crate::policy::envelope::CODE_HEADERS;
use crate::policy::matcher::Sample;
use crate::redact::{Credentials, pairs};

const RESPONSE_HEADERS: [&str; 3] = ["retry-after", "grpc-status", "content-type"];
const MAX_PARAMETERS: usize = 50;

/// One line of JSON. Blocks.
pub fn write(exchange: &Exchange, key: &Key) -> String {
    let (request, response) = (exchange.request.expose(), &exchange.response);
    let query = request.uri.query().unwrap_or_default().as_bytes();
    let mut credentials = exchange.credentials();
    let path = credentials.blank_path(request.uri.path());
    // Which of several endpoints answered makes no other request of it. Rules see no base path.
    let origin = exchange.config.urls.first().unwrap_or(&exchange.url);
    let names = pairs(query)
        .map(|(name, _)| name)
        .filter(|name| !name.is_empty());
    let parameters: Vec<Value> = names
        .take(MAX_PARAMETERS)
        .map(|name| pair(&credentials.blank(name), b""))
        .collect();
    let request_headers = OPERATION_HEADERS.into_iter().chain(["content-type"]);
    let request_headers = headers(&request.fields, request_headers, &credentials);
    let response_headers = RESPONSE_HEADERS.into_iter().chain(CODE_HEADERS);

    let sample = (exchange.role == Role::Error).then(|| exchange.sample());
    if let Some(sample) = &sample {
        credentials.add_handed_out(&sample.bytes);
        credentials.add_content(query, &exchange.sent_start().bytes);
    }
    let took = exchange.took.as_millis() as u64;
    let entry = json!({
        "startedDateTime": humantime::format_rfc3339_micros(exchange.started).to_string(),
        "time": took,
        "request": {
            "method": request.method.as_str(),
            "url": format!("{}://{}{path}", origin.scheme, origin.authority),
            "httpVersion": format!("{:?}", request.version),
            "cookies": [],
            "headers": request_headers,
            "queryString": parameters,
            "headersSize": -1,
            "bodySize": -1,
        },
        "response": {
            "status": response.status.as_u16(),
            "statusText": credentials.blank_text(&String::from_utf8_lossy(response.reason())),
            "httpVersion": format!("{:?}", response.version),
            "cookies": [],
            "headers": headers(&response.fields, response_headers, &credentials),
            "content": content(&response.fields, sample, &credentials),
            "redirectURL": "",
            "headersSize": -1,
            "bodySize": -1,
        },
        "cache": {},
        "timings": {"send": 0, "wait": took, "receive": 0},
        "_digest": fingerprint(exchange, key, &path),
    });
    entry.to_string()
}

fn pair(name: &[u8], value: &[u8]) -> Value {
    json!({"name": String::from_utf8_lossy(name), "value": String::from_utf8_lossy(value)})
}

fn headers<'a>(
    fields: &Fields,
    names: impl Iterator<Item = &'a str>,
    credentials: &Credentials,
) -> Vec<Value> {
    let header = |name: &str| Some(pair(name.as_bytes(), &credentials.blank(fields.get(name)?)));
    names.filter_map(header).collect()
}

fn content(fields: &Fields, sample: Option<Sample>, credentials: &Credentials) -> Value {
    let mut content = json!({
        "size": fields.content_length().unwrap_or(0),
        "mimeType": credentials.blank_text(fields.text("content-type").unwrap_or_default()),
    });
    let Some(sample) = sample else {
        return content;
    };
    let bytes = credentials.blank(&sample.bytes);
    content["size"] = bytes.len().into();
    if let Ok(text) = str::from_utf8(&bytes) {
        content["text"] = text.into();
    } else {
        content["text"] = STANDARD.encode(&bytes).into();
        content["encoding"] = "base64".into();
    }
    if !sample.complete {
        content["_truncated"] = true.into();
    }
    content
}

fn fingerprint(exchange: &Exchange, key: &Key, shown_path: &str) -> Fingerprint {
    let uri = &exchange.request.expose().uri;
    let query = uri.query().unwrap_or_default().as_bytes();
    // Two paths may look alike once they are blanked.
    let hidden_path = if uri.path() == shown_path {
        ""
    } else {
        uri.path()
    };
    let mut digest = BodyDigest::default();
    let is_read = exchange.is_sent_whole && exchange.sent.write_to(&mut digest).is_ok();
    // A body that was not all seen is like no other.
    let body = if is_read {
        digest.finish()
    } else {
        fastrand::u128(..).to_be_bytes().into()
    };
    let lower_case = |(name, value)| (String::from_utf8_lossy(name).to_lowercase(), value);
    let fields: Vec<(String, &[u8])> = exchange
        .request
        .expose()
        .fields
        .iter()
        .map(lower_case)
        .collect();
    key.fingerprint(
        query,
        fields.iter().map(|(name, value)| (name.as_str(), *value)),
        &[&body, hidden_path.as_bytes()],
    )
}
