//! Warnings: rules that can never fire, and text that is surely not what was meant.

use std::time::Duration;

use http::Method;

use super::compile::route::Route;
use super::file::values::{Located, Period};
use super::load::diagnostic::Fault;
use super::load::node::{Node, Value};
use crate::policy::delay::Delay;
use crate::policy::matcher::{RequestMatcher, ResponseMatcher};
use crate::policy::pattern::Pattern;
use crate::policy::rule::{Action, Rule};

/// Comparing each rule with every earlier one would make a huge file slow to load.
const MAX_RULES_COMPARED: usize = 200;

/// Curly quotes, and `$NAME` for `${NAME}`.
pub fn typing_mistakes(node: &Node) -> Vec<Fault> {
    let bare_variable = |word: &str| {
        word.strip_prefix('$').is_some_and(|name| {
            name.len() > 2
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        })
    };
    let fault = match &node.value {
        Value::List(items) => return items.iter().flat_map(typing_mistakes).collect(),
        Value::Map(entries) => {
            return entries
                .iter()
                .flat_map(|(_, value)| typing_mistakes(value))
                .collect();
        }
        _ if node.expanded => return Vec::new(),
        Value::Text(text) if text.starts_with(['“', '‘']) && text.ends_with(['”', '’']) => {
            Fault::new("these curly quotes are part of the text").help("use straight single quotes")
        }
        Value::Text(text) if text.split(' ').any(bare_variable) => {
            Fault::new("`$NAME` is taken literally")
                .help("for the environment variable, write `${NAME}`")
        }
        Value::Text(_) | Value::Null(_) => return Vec::new(),
    };
    vec![fault.at(node.origin)]
}

/// Rules that an earlier one hides, or that contradict themselves.
pub fn dead_rules(rules: &[Located<Rule>], routes: &[Route]) -> Vec<Fault> {
    let check = |(index, rule): (usize, &Located<Rule>)| {
        let shadow = rules[..index.min(MAX_RULES_COMPARED)]
            .iter()
            .find(|earlier| shadows(earlier, rule));
        let why = shadow.map(|earlier| {
            format!(
                "`{}` comes first and matches all that it does\nmove it up, or narrow the other",
                earlier.name
            )
        });
        let why = why.or_else(|| contradiction(rule, routes).map(str::to_owned))?;
        Some(rule.fault(format!("rule `{}` can never fire: {why}", rule.name)))
    };
    rules.iter().enumerate().filter_map(check).collect()
}

/// A deadline that the service's clients would not wait out.
pub fn impatient_clients(
    deadline: Option<&Located<Period>>,
    client_timeout: Option<Duration>,
) -> Option<Fault> {
    let client_timeout = client_timeout?;
    let deadline = deadline.filter(|deadline| deadline.0 > client_timeout)?;
    Some(deadline.fault(format!(
        "this deadline is longer than the {}s timeout of the service's clients, so they may give up first\n\
         raise the client's timeout too, or wait before the client starts, with `abide run --wait`",
        client_timeout.as_secs_f64()
    )))
}

/// Rules whose own wait is longer than any request may take.
pub fn overlong_delays(
    rules: &[Located<Rule>],
    routes: &[Route],
    deadline: Duration,
) -> Vec<Fault> {
    let longest = routes
        .iter()
        .filter_map(|route| route.written.deadline)
        .map(Duration::from)
        .fold(deadline, Duration::max);
    let check = |rule: &Located<Rule>| {
        let deadline = rule.deadline.unwrap_or(longest).min(longest);
        let overlong = rule.action == Action::Retry
            && matches!(rule.delays[..], [Delay::Fixed(delay), ..] if delay >= deadline);
        overlong.then(|| {
            rule.fault(format!("rule `{}` can never fire in time: its `delay` is past the deadline\nshorten the delay, or raise `deadline`", rule.name))
        })
    };
    rules.iter().filter_map(check).collect()
}

/// Why a rule cannot fire even on its own, with the remedy on a second line.
fn contradiction(rule: &Rule, routes: &[Route]) -> Option<&'static str> {
    let Rule {
        request, response, ..
    } = rule;
    let never_idempotent = |method: &Method| !method.is_idempotent();
    let not_a_path = |pattern: &Pattern| {
        let source = pattern.source();
        let relative = source
            .strip_prefix('^')
            .is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
        !source.contains('|')
            && (relative || (source.contains(r"\?") && !source.contains(['[', '('])))
    };
    if response
        .not
        .iter()
        .any(|not| covers_response(not, response))
        || request.not.iter().any(|not| covers_request(not, request))
    {
        Some("its `not` rules out all that it matches\nnarrow the `not`")
    } else if !request.path.is_empty() && request.path.iter().all(not_a_path) {
        Some(
            "a path starts with `/` and has no query\nadd the slash, or match the query with `query`",
        )
    } else if rule.action == Action::Retry
        && !rule.safe_to_resend
        && !request.methods.is_empty()
        && request.methods.iter().all(never_idempotent)
        && !request
            .headers
            .iter()
            .any(|(name, _)| name == "idempotency-key")
        && !routes
            .iter()
            .any(|route| makes_idempotent(route, &request.methods))
    {
        Some(
            "its methods are not resent without an Idempotency-Key\nadd `safe_to_resend: true` if this answer means that nothing ran",
        )
    } else {
        None
    }
}

/// Whether a route can make a request with one of these methods idempotent.
fn makes_idempotent(route: &Route, methods: &[Method]) -> bool {
    let own = &route.request.methods;
    route.written.idempotent == Some(true)
        && (own.is_empty() || own.iter().any(|method| methods.contains(method)))
}

/// Whether `earlier` decides every case that `later` could.
fn shadows(earlier: &Rule, later: &Rule) -> bool {
    // A match that may not resend falls through, so it hides only a rule that could do no more.
    let decisive = |rule: &Rule| rule.action == Action::Pass || rule.safe_to_resend;
    (decisive(earlier) || !decisive(later) || later.action == Action::Pass)
        && earlier.after.is_none()
        && covers_request(&earlier.request, &later.request)
        && covers_response(&earlier.response, &later.response)
}

/// Whether `wide` matches every request that `narrow` does.
fn covers_request(wide: &RequestMatcher, narrow: &RequestMatcher) -> bool {
    let RequestMatcher {
        methods,
        host,
        path,
        query,
        headers,
        body,
        json,
        not,
    } = wide;
    not.is_empty()
        && covers_items(methods, &narrow.methods)
        && covers_patterns(host, &narrow.host)
        && covers_keyed(json, &narrow.json)
        && covers_patterns(path, &narrow.path)
        && covers_patterns(query, &narrow.query)
        && covers_patterns(body, &narrow.body)
        && covers_keyed(headers, &narrow.headers)
}

/// Whether `wide` matches every response that `narrow` does.
fn covers_response(wide: &ResponseMatcher, narrow: &ResponseMatcher) -> bool {
    let ResponseMatcher {
        statuses: _,
        reason,
        headers,
        codes,
        message,
        errors,
        body,
        json,
        first_event,
        grpc_statuses,
        not,
    } = wide;
    not.is_empty()
        && covers_patterns(reason, &narrow.reason)
        && covers_items(codes, &narrow.codes)
        && covers_items(message, &narrow.message)
        && covers_items(errors, &narrow.errors)
        && covers_patterns(body, &narrow.body)
        && covers_patterns(first_event, &narrow.first_event)
        && covers_items(grpc_statuses, &narrow.grpc_statuses)
        && covers_keyed(headers, &narrow.headers)
        && covers_keyed(json, &narrow.json)
        && (100..=599).all(|status| wide.allows_status(status) || !narrow.allows_status(status))
}

fn covers_items<T: PartialEq>(wide: &[T], narrow: &[T]) -> bool {
    wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(|item| wide.contains(item)))
}

fn covers_keyed<K: PartialEq>(wide: &[(K, Vec<Pattern>)], narrow: &[(K, Vec<Pattern>)]) -> bool {
    wide.iter().all(|(key, patterns)| {
        narrow
            .iter()
            .any(|(other, own)| key == other && covers_patterns(patterns, own))
    })
}

/// Equal regexes, or a plain word that another contains.
fn covers_patterns(wide: &[Pattern], narrow: &[Pattern]) -> bool {
    let plain = |source: &str| {
        source
            .chars()
            .all(|c| c.is_alphanumeric() || " _-:/".contains(c))
    };
    let covers = |wide: &str, narrow: &str| {
        wide == narrow || wide == ".*" || (plain(narrow) && plain(wide) && narrow.contains(wide))
    };
    let covered = |own: &Pattern| {
        wide.iter()
            .any(|other| covers(other.source(), own.source()))
    };
    wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(covered))
}
