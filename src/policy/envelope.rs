//! Finds an error's code and message, in the places where APIs put them.
//!
//! Only the error itself is read. The details of a failed job can quote another error, and a
//! resource can be named after one, so neither counts.

use serde_json::{Map, Value};

use super::phrase::fold;

/// The response headers that hold an error code.
pub const CODE_HEADERS: [&str; 3] = ["x-amzn-errortype", "x-amzn-query-error", "x-ms-error-code"];

// JSON keys, in any case. `reason` and `error` hold a code in some APIs and a message in others.
const CODE_KEYS: [&str; 8] = [
    "code",
    "__type",
    "type",
    "error_code",
    "errorCode",
    "status",
    "reason",
    "error",
];
const MESSAGE_KEYS: [&str; 13] = [
    "message",
    "msg",
    "errorMessage",
    "errorMessages",
    "error_message",
    "error_description",
    "errorSummary",
    "description",
    "detail",
    "title",
    "reason",
    "error",
    "errors",
];
/// Keys whose objects are the error, or a part of it.
const NESTING_KEYS: [&str; 4] = ["error", "errors", "odata.error", "innererror"];

/// These bound the time that matching one response can take.
const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_LIST_ITEMS: usize = 16;
const MAX_CODES: usize = 64;

/// What a response's body says of its error.
#[derive(Debug, Default)]
pub struct Envelope {
    /// Without their namespaces. Many APIs give a broad code and a narrow one.
    pub codes: Vec<String>,
    /// Folded for matching. If the body has no message field, it is the start of the body.
    pub message: String,
}

impl Envelope {
    /// `json` is the parsed body, if it is JSON.
    pub fn read(body: &[u8], json: Option<&Value>) -> Self {
        let start = &body[..body.len().min(MAX_MESSAGE_BYTES)];
        let text = String::from_utf8_lossy(start);
        let mut envelope = Self::default();
        match json {
            Some(json) => envelope.read_json(json),
            None if text.trim_start_matches('\u{feff}').trim().starts_with('<') => {
                envelope.read_xml(&text);
            }
            None if starts_like_a_cbor_map(body) => {
                if let Ok(cbor) = ciborium::from_reader(start) {
                    envelope.read_json(&cbor);
                }
            }
            None => {}
        }
        if envelope.message.is_empty() {
            envelope.add_message(&text);
        }
        envelope
    }

    fn read_json(&mut self, error: &Value) {
        for object in items(error).filter_map(Value::as_object) {
            self.read_object(object);
        }
    }

    fn read_object(&mut self, object: &Map<String, Value>) {
        for (key, value) in object {
            let is_one_of = |keys: &[&str]| keys.iter().any(|k| k.eq_ignore_ascii_case(key));
            if is_one_of(&CODE_KEYS) {
                self.add_json_code(value);
            }
            if is_one_of(&MESSAGE_KEYS) {
                for message in items(value).filter_map(Value::as_str) {
                    self.add_message(message);
                }
            }
            if is_one_of(&NESTING_KEYS) {
                self.read_json(value);
            }
            // Google's `ErrorInfo` is among the details, but describes this very error.
            if key == "details" {
                for detail in items(value) {
                    self.add_json_code(&detail["reason"]);
                }
            }
        }
    }

    fn read_xml(&mut self, text: &str) {
        if let Some(code) = between(text, "<Code>", "</Code>") {
            self.add_code(code);
        }
        if let Some(message) = between(text, "<Message>", "</Message>") {
            self.add_message(&unescape(message));
        }
    }

    fn add_json_code(&mut self, value: &Value) {
        match value {
            Value::String(code) => self.add_code(code),
            Value::Number(code) => self.add_code(&code.to_string()),
            _ => {}
        }
    }

    fn add_code(&mut self, code: &str) {
        if self.codes.len() < MAX_CODES {
            self.codes.push(without_namespace(code).to_owned());
        }
    }

    fn add_message(&mut self, message: &str) {
        let room = MAX_MESSAGE_BYTES.saturating_sub(self.message.len());
        let message = fold(&message[..message.floor_char_boundary(room)]);
        // Google repeats the message in each item of `errors`.
        if !self.message.contains(&message) {
            self.message.push_str(&message);
            self.message.push('\n');
        }
    }
}

/// The code in one of [`CODE_HEADERS`], as in `aws.api#Throttling:http://...` or `Throttling;Sender`.
pub fn header_code(value: &[u8]) -> Option<&str> {
    let code = str::from_utf8(value).ok()?.split([':', ';']).next()?;
    Some(without_namespace(code))
}

/// No UTF-8 text starts with one of these bytes.
fn starts_like_a_cbor_map(body: &[u8]) -> bool {
    matches!(body.first(), Some(0xa1..=0xbf))
}

fn without_namespace(code: &str) -> &str {
    code.rsplit('#').next().unwrap_or(code).trim()
}

/// The first items of a list, or else the value itself.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    let items = match value {
        Value::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    items.iter().take(MAX_LIST_ITEMS)
}

fn between<'t>(text: &'t str, open: &str, close: &str) -> Option<&'t str> {
    let (_, rest) = text.split_once(open)?;
    let (inside, _) = rest.split_once(close)?;
    Some(inside)
}

fn unescape(xml: &str) -> std::borrow::Cow<'_, str> {
    quick_xml::escape::unescape(xml).unwrap_or(xml.into())
}
