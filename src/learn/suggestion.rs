//! The rule that abide offers for an error which no rule matched.
//!
//! It is safe to paste. It names the host, the method and the status, and never has `safe_to_resend`, so it cannot
//! make a write run twice. It holds no `'`, no `${` and nothing unprintable, so a shell and a file take it as it is.

use serde::{Deserialize, Serialize};

use super::description::Description;
use super::render::escape;
use crate::policy::grpc;
use crate::policy::matcher::{ResponseView, Sample};
use crate::policy::phrase::Phrase;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Suggestion {
    /// One line of YAML: `{request: {method: GET, host: api.test}, response: {status: 500, message: is moving}}`.
    pub suggested_rule: String,
    /// The same as an argument for a shell.
    pub suggested_flag: String,
    /// What to add, and when, if the request is one that abide does not resend by itself.
    pub suggested_for_write: Option<String>,
}

impl Suggestion {
    pub fn new(
        (method, host): (&str, &str),
        idempotent: bool,
        response: &ResponseView<'_>,
        description: &Description,
    ) -> Self {
        // A name with a dot is matched whole, and anything else is taken for a regex.
        let host = match host.contains('.') || host == "localhost" {
            true if is_plain(host) => host.to_owned(),
            _ => scalar(&format!("^{}$", escape(host))),
        };
        let request = format!("method: {}, host: {host}", scalar(method));
        let failed = grpc::status(response.headers).filter(|status| *status != 0);
        let mut parts = vec![match failed.and_then(grpc::status_name) {
            Some(name) => format!("grpc_status: {name}"),
            None => format!("status: {}", response.status.as_u16()),
        }];
        let body = response.body.sample();
        if let Some(body) = body.filter(|_| failed.is_none() && description.has_words()) {
            let by_regex = || format!("body: {}", scalar(&description.regex));
            parts.push(by_words(description, body).unwrap_or_else(by_regex));
        }
        let rule = format!(
            "{{request: {{{request}}}, response: {{{}}}}}",
            parts.join(", ")
        );
        Self {
            suggested_flag: format!("--rule '{rule}'"),
            suggested_rule: rule,
            suggested_for_write: (!idempotent).then(|| {
                format!(
                    "this rule alone resends no such {method}: add `safe_to_resend: true` to it only if the error means \
                     that nothing ran, or the write may run twice"
                )
            }),
        }
    }
}

/// `code` and `message` read better than a regex. They are offered only if a rule would find them in this body.
fn by_words(description: &Description, body: &Sample) -> Option<String> {
    let envelope = body.envelope();
    let mut parts = Vec::new();
    match &description.codes[..] {
        [] => {}
        [code] if envelope.codes.contains(code) && is_plain(code) => {
            parts.push(format!("code: {}", scalar(code)))
        }
        _ => return None,
    }
    if !description.phrase.is_empty() {
        let is_found = Phrase::new(&description.phrase).is_in(&envelope.message);
        parts.push(is_found.then(|| format!("message: {}", scalar(&description.phrase)))?);
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn is_plain(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_alphanumeric() || " .-_/*".contains(c))
}

/// Bare where YAML allows that, and otherwise in double quotes, which take JSON's escapes.
fn scalar(text: &str) -> String {
    let is_keyword = ["null", "true", "false"].contains(&&*text.to_lowercase());
    if is_plain(text) && text.starts_with(char::is_alphabetic) && !is_keyword {
        return text.to_owned();
    }
    serde_json::Value::from(text)
        .to_string()
        .replace('\'', r"\u0027")
}
