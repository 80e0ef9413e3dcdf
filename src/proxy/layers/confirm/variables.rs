//! The values for the `{{...}}` templates of a confirming probe.

use http::Uri;
use percent_encoding::{CONTROLS, percent_decode, percent_encode};
use serde_json::Value as Json;
use serde_json_path::JsonPath;

use crate::config::Route;
use crate::policy::matcher::{RequestView, ResponseView};
use crate::policy::pattern::Pattern;
use crate::policy::template::{Value, Variable, has_dot_segment};
use crate::proxy::rewrite;
use crate::proxy::upstream::Target;
use crate::upstream::Endpoint;

const OUTSIDE: &str = "the Location is outside this upstream";

/// A write and its response.
pub struct Variables<'a> {
    pub route: &'a Route,
    pub target: &'a Target,
    pub endpoint: &'a Endpoint,
    pub request: RequestView<'a>,
    pub response: ResponseView<'a>,
}

impl Variables<'_> {
    pub fn lookup(&self, variable: &Variable) -> Result<Value, String> {
        Ok(match variable {
            Variable::Path => Value::Encoded(self.request.path.to_owned()),
            Variable::Location => Value::Encoded(self.location()?),
            Variable::Json(path) => Value::Plain(self.json_field(path)?.into_bytes()),
            Variable::Group(name) => self.group(name).ok_or("the group matched nothing")?,
        })
    }

    fn json_field(&self, path: &JsonPath) -> Result<String, &'static str> {
        match self
            .response
            .body
            .sample()
            .and_then(|sample| sample.nodes(path).first().copied())
        {
            Some(Json::String(text)) => Ok(text.clone()),
            // What does not fit 64 bits is rounded, and would name something else.
            Some(Json::Number(number)) if number.is_f64() => {
                Err("the number is not a 64-bit integer")
            }
            Some(Json::Number(number)) => Ok(number.to_string()),
            Some(_) => Err("the field is not a string or a number"),
            None => Err("the response has no such field"),
        }
    }

    /// A named group of the route's matcher: from the path, the query, a header or the body, in that order.
    fn group(&self, name: &str) -> Option<Value> {
        let matcher = &self.route.request;
        let request = &self.request;
        if let Some(segment) = capture(&matcher.path, name, request.path.as_bytes()) {
            return Some(Value::Encoded(
                String::from_utf8_lossy(segment).into_owned(),
            ));
        }
        if let Some(encoded) = capture(&matcher.query, name, request.query.as_bytes()) {
            let spaced: Vec<u8> = encoded
                .iter()
                .map(|byte| if *byte == b'+' { b' ' } else { *byte })
                .collect();
            return Some(Value::Plain(percent_decode(&spaced).collect()));
        }
        let in_header = matcher.headers.iter().find_map(|(header, patterns)| {
            request
                .headers
                .get_all(header.as_str())
                .find_map(|value| capture(patterns, name, value))
        });
        let text =
            in_header.or_else(|| capture(&matcher.body, name, &request.body.sample()?.bytes))?;
        Some(Value::Plain(text.to_vec()))
    }

    /// The response's Location as a path below the upstream's URL. Any other place is refused.
    fn location(&self) -> Result<String, &'static str> {
        let value = self
            .response
            .headers
            .get("location")
            .ok_or("the response has no Location")?;
        // Servers put raw names in a Location, and clients escape them.
        let escaped = percent_encode(value, &const { CONTROLS.add(b' ') }).to_string();
        let target = self.resolve(escaped.split('#').next().unwrap_or_default())?;
        let uri: Uri = target.parse().map_err(|_| OUTSIDE)?;
        let path = uri.path();
        if has_dot_segment(path.as_bytes()) || path.starts_with("//") || path.contains('\\') {
            return Err(OUTSIDE);
        }
        Ok(target)
    }

    /// Resolves a reference against the request's own target.
    fn resolve(&self, reference: &str) -> Result<String, &'static str> {
        let first_segment = reference.split(['/', '?']).next().unwrap_or_default();
        if reference.starts_with('?') {
            Ok(format!("{}{reference}", self.request.path))
        } else if first_segment.is_empty() || first_segment.contains(':') {
            let own = rewrite::own_urls(self.target.urls(), self.endpoint, self.request.headers);
            let rest = own
                .iter()
                .find_map(|url| url.relative(reference))
                .ok_or(OUTSIDE)?;
            Ok(format!("/{}", rest.strip_prefix('/').unwrap_or(rest)))
        } else {
            let (folder, _) = self.request.path.rsplit_once('/').unwrap_or_default();
            Ok(format!(
                "{folder}/{}",
                reference.strip_prefix("./").unwrap_or(reference)
            ))
        }
    }
}

fn capture<'t>(patterns: &[Pattern], name: &str, text: &'t [u8]) -> Option<&'t [u8]> {
    patterns
        .iter()
        .find_map(|pattern| Some(pattern.regex().captures(text)?.name(name)?.as_bytes()))
}
