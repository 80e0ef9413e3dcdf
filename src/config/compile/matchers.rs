//! Compiles request and response matchers, and the patterns in them.

use http::HeaderName;
use serde_json_path::JsonPath;

use crate::config::file;
use crate::config::file::values::{Entries, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::node::Origin;
use crate::policy::grpc;
use crate::policy::matcher::{RequestMatcher, ResponseMatcher};
use crate::policy::pattern::Pattern;
use crate::policy::phrase::{Code, Phrase};

pub fn request_matcher(written: &file::RequestMatcher) -> Result<RequestMatcher, Fault> {
    let file::RequestMatcher {
        method,
        host: hosts,
        path,
        query,
        headers,
        body,
        json,
        not,
    } = written;
    Ok(RequestMatcher {
        methods: method.iter().map(|verb| verb.0.clone()).collect(),
        host: each(hosts, host)?,
        path: each(path, search)?,
        query: each(query, search)?,
        headers: table(headers, header_name, whole)?,
        body: each(body, search)?,
        json: table(json, json_path, whole)?,
        not: each(not, request_matcher)?,
    })
}

pub fn response_matcher(written: &file::ResponseMatcher) -> Result<ResponseMatcher, Fault> {
    let file::ResponseMatcher {
        status,
        reason,
        headers,
        code: codes,
        message,
        errors: by_code,
        body,
        json,
        first_event,
        grpc_status: grpc_statuses,
        not,
    } = written;
    Ok(ResponseMatcher {
        statuses: status.iter().map(|range| range.0.clone()).collect(),
        reason: each(reason, search)?,
        headers: table(headers, header_name, whole)?,
        codes: each(codes, code)?,
        message: each(message, phrase)?,
        errors: errors(by_code)?,
        body: each(body, search)?,
        json: table(json, json_path, whole)?,
        first_event: each(first_event, search)?,
        grpc_statuses: each(grpc_statuses, grpc_status)?,
        not: each(not, response_matcher)?,
    })
}

/// A matcher that wants a 2xx unless it speaks of the status itself.
pub fn success_matcher(written: &file::ResponseMatcher) -> Result<ResponseMatcher, Fault> {
    let mut matcher = response_matcher(written)?;
    if matcher.statuses.is_empty() && matcher.not.iter().all(|not| not.statuses.is_empty()) {
        matcher.statuses.push(200..=299);
    }
    Ok(matcher)
}

pub fn each<W, C>(written: &[W], compile: fn(&W) -> Result<C, Fault>) -> Result<Vec<C>, Fault> {
    written.iter().map(compile).collect()
}

fn table<K, V>(
    written: &Entries<Vec<Text>>,
    key: fn(&Text) -> Result<K, Fault>,
    value: fn(&Text) -> Result<V, Fault>,
) -> Result<Vec<(K, Vec<V>)>, Fault> {
    let rows = written.0.iter();
    rows.map(|(name, values)| Ok((key(name)?, each(values, value)?)))
        .collect()
}

fn errors(written: &Entries<Vec<Text>>) -> Result<Vec<(Code, Vec<Phrase>)>, Fault> {
    if let Some((code, _)) = written.0.iter().find(|(_, phrases)| phrases.is_empty()) {
        return Err(code.fault("this code has no phrase\nfor any message, write '*'"));
    }
    let mut errors = table(written, code, phrase)?;
    // Without phrases, a code in a header decides before the body is read.
    for (_, phrases) in &mut errors {
        if phrases.iter().any(|phrase| phrase.as_str() == "*") {
            phrases.clear();
        }
    }
    Ok(errors)
}

fn code(text: &Text) -> Result<Code, Fault> {
    let invalid = || {
        text.fault("invalid error code\nwrite it as plain text with at most one `*`, and several codes as a list")
    };
    if text.trim().is_empty() || text.contains(['|', '\\']) {
        return Err(invalid());
    }
    Code::new(text.trim()).ok_or_else(invalid)
}

fn grpc_status(text: &Text) -> Result<u8, Fault> {
    grpc::status_code(text.trim()).ok_or_else(|| {
        let fault = text
            .fault("unknown gRPC status\nwrite a name such as UNAVAILABLE, or a number up to 16");
        fault.suggest(text, grpc::status_names())
    })
}

fn phrase(text: &Text) -> Result<Phrase, Fault> {
    if text.trim().is_empty() {
        return Err(text.fault("an empty phrase matches everything\nwrite '*' if that is meant"));
    }
    if ["(?i)", ".*", r"\b", r"\d", r"\s", r"\S", r"\w"]
        .iter()
        .any(|syntax| text.contains(syntax))
    {
        return Err(text.fault(
            "a phrase is plain text, not a regex\nwrite `*` for any text, or put the regex in `body`",
        ));
    }
    Ok(Phrase::new(text))
}

/// A name such as `example.com`, which covers those under it, a pattern such as `*.example.com`, or else a regex.
fn host(text: &Text) -> Result<Pattern, Fault> {
    let is_label = |label: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        !label.is_empty() && label.chars().all(is_allowed)
    };
    let name = text.to_ascii_lowercase();
    let regex = if let Some(domain) = name.strip_prefix("*.") {
        format!(r"\.{}$", regex::escape(domain).replace(r"\*", ".+"))
    } else if name == "localhost" || (name.contains('.') && name.split('.').all(is_label)) {
        format!(r"(^|\.){}$", regex::escape(&name))
    } else {
        return search(text);
    };
    search(&text.with_value(regex))
}

/// A regex that may match anywhere.
pub fn search(regex: &Text) -> Result<Pattern, Fault> {
    if regex.is_empty() {
        return Err(regex.fault(
            "an empty regex matches everything\nwrite '^$' for nothing, or '^' if everything is meant",
        ));
    }
    check(regex, Pattern::search(regex))
}

/// A regex that must match a whole value.
fn whole(regex: &Text) -> Result<Pattern, Fault> {
    // Checked as written too, since `a)|(b` becomes valid once it is wrapped in a group.
    check(regex, Pattern::search(regex))?;
    check(regex, Pattern::whole(regex))
}

fn check(regex: &Text, pattern: Pattern) -> Result<Pattern, Fault> {
    if regex.contains('\u{8}') {
        return Err(regex.fault(
            "in double quotes, `\\b` is a backspace and not a word boundary\nuse single quotes, which keep backslashes",
        ));
    }
    // Compiling a built-in preset's regexes would be most of the start-up time, and few are ever needed.
    if regex.origin == Origin::Preset {
        return Ok(pattern);
    }
    pattern.checked().map_err(|why| {
        // The regex crate gives the kind of a syntax error only as text.
        if why.contains("look-around") {
            return regex.fault(
                "invalid regex: look-around is not supported\nto rule something out, use `not` in a full rule",
            );
        }
        regex.fault(format!(
            "invalid regex: {why}\nto match one of ( ) [ ] {{ }} . * + ? | ^ $ itself, put a backslash before it"
        ))
    })
}

fn json_path(path: &Text) -> Result<JsonPath, Fault> {
    JsonPath::parse(path).map_err(|error| {
        path.fault(format!(
            "invalid JSONPath: {}\nit starts with `$`, like '$.error.code' or '$.errors[*].type'",
            error.message()
        ))
    })
}

pub fn header_name(name: &Text) -> Result<HeaderName, Fault> {
    name.parse().map_err(|_| {
        name.fault("invalid header name\nuse letters, digits and `-`, with no spaces or colon")
    })
}
