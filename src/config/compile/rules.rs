//! Compiles rules.

use std::collections::HashSet;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::matchers::search;
pub use super::matchers::{header_name, request_matcher, response_matcher, success_matcher};
use crate::config::file;
use crate::config::file::values::{Either, Entries, Located, Span, Text};
use crate::config::load::diagnostic::Fault;
use crate::policy::context::{After, Earlier, Place};
use crate::policy::delay::{Delay, Format};
use crate::policy::matcher::ResponseMatcher;
use crate::policy::rule::{Action, Rule};

/// The longest that a rule may wait for a write that abide did not see. Most such errors are mistyped names.
const MAX_UNSEEN_WAIT: Duration = Duration::from_secs(5);

/// The user's own rules, in the order in which they are tried.
pub fn own_rules(retry: &file::Retry) -> Result<Vec<Located<Rule>>, Fault> {
    let permanent = shorthand("permanent_errors", &retry.permanent_errors, Action::Pass)?;
    let full = rules(&retry.rules)?;
    let transient = shorthand("transient_errors", &retry.transient_errors, Action::Retry)?;
    Ok([permanent, full, transient].concat())
}

/// One rule for each regex in the list called `key`.
fn shorthand(key: &str, regexes: &[Text], action: Action) -> Result<Vec<Located<Rule>>, Fault> {
    let mut rules = Vec::new();
    for (index, regex) in regexes.iter().enumerate() {
        let response = ResponseMatcher {
            body: vec![search(regex)?],
            ..ResponseMatcher::with_statuses([400..=599])
        };
        rules.push(Located {
            value: Rule::new(&format!("{key}[{index}]"), response, action, true),
            origin: regex.origin,
            expanded: regex.expanded,
        });
    }
    Ok(rules)
}

pub fn rules(written: &[Located<file::Rule>]) -> Result<Vec<Located<Rule>>, Fault> {
    let mut names = HashSet::new();
    let mut rules = Vec::new();
    for (index, written) in written.iter().enumerate() {
        let name = label(written.name.as_ref(), "rules", index)?;
        if !names.insert(name.clone()) {
            let origin = written.name.as_ref().map_or(written.origin, |n| n.origin);
            let fault = Fault::new(format!("duplicate rule name `{name}`"));
            return Err(fault
                .help("rename one: the name is a metric label")
                .at(origin));
        }
        rules.push(Located {
            value: rule(&name, written)?,
            origin: written.origin,
            expanded: false,
        });
    }
    Ok(rules)
}

fn rule(name: &str, written: &file::Rule) -> Result<Rule, Fault> {
    let mut response = response_matcher(&written.response)?;
    if response.statuses.is_empty() {
        // These two find errors that come under a 200.
        let reads_stream = !response.first_event.is_empty() || !response.grpc_statuses.is_empty();
        response
            .statuses
            .push(if reads_stream { 200..=599 } else { 400..=599 });
    }
    let action = match written.action {
        file::Action::Retry => Action::Retry,
        file::Action::Pass => Action::Pass,
        file::Action::Hold => Action::Hold,
    };
    Ok(Rule {
        request: request_matcher(&written.request)?,
        after: after(written)?,
        throttling: written.throttling,
        deadline: written.deadline.map(|deadline| deadline.0),
        max_attempts: written.max_attempts.map(|count| count.0),
        delays: written.delay.iter().map(delay).collect::<Result<_, _>>()?,
        ..Rule::new(name, response, action, written.safe_to_resend)
    })
}

fn after(rule: &file::Rule) -> Result<Option<After>, Fault> {
    let written = match (&rule.after_write, &rule.after_delete) {
        (None, None) => return Ok(None),
        (Some(only), None) | (None, Some(only)) => only,
        (Some(_), Some(second)) => {
            return Err(second
                .fault("`after_write` and `after_delete` do not go together\nwrite two rules"));
        }
    };
    let long = match &written.value {
        Either::Long(long) => long,
        Either::Short(within) => &file::AfterWrite {
            within: Some(*within),
            ..Default::default()
        },
    };
    let no_window = || {
        written.fault(
            "this needs `within`\nadd how long ago the write may have been, as in `within: 30s`",
        )
    };
    if let Some(unseen) = long
        .unseen
        .as_ref()
        .filter(|unseen| unseen.0 > MAX_UNSEEN_WAIT)
    {
        return Err(unseen.fault("`unseen` is at most 5s\nto wait longer whatever went before, write a rule with a `deadline`"));
    }
    let place = match long.named_in {
        file::NamedIn::Any => Place::Any,
        file::NamedIn::Url => Place::Url,
        file::NamedIn::Error => Place::Error,
        file::NamedIn::Credential => Place::Credential,
    };
    let same_host = long.same_host;
    Ok(Some(After {
        earlier: match rule.after_delete {
            None => Earlier::Write { place, same_host },
            Some(_) if place == Place::Any && !same_host => Earlier::Delete,
            Some(_) => {
                return Err(written.fault("`after_delete` holds after a delete of anything\nremove `named_in` and `same_host`"));
            }
        },
        within: long.within.ok_or_else(no_window)?.0,
        unseen: long.unseen.as_ref().map(|unseen| unseen.0),
    }))
}

fn delay(written: &Located<Either<Span, file::Delay>>) -> Result<Delay, Fault> {
    let source = match &written.value {
        Either::Short(fixed) => return Ok(Delay::Fixed(fixed.0)),
        Either::Long(source) => source,
    };
    let format = match source.format {
        file::DelayFormat::Seconds => Format::Seconds,
        file::DelayFormat::Milliseconds => Format::Milliseconds,
        file::DelayFormat::Duration => Format::Duration,
        file::DelayFormat::Epoch => Format::Epoch,
        file::DelayFormat::Date => Format::Date,
    };
    match (&source.header, &source.body, &source.regex) {
        (Some(header), None, regex) => {
            let pattern = regex.as_ref().map(search).transpose()?;
            Ok(Delay::Header(header_name(header)?, pattern, format))
        }
        (None, Some(body), None) => Ok(Delay::Body(search(body)?, format)),
        (None, _, Some(regex)) => Err(regex.fault(
            "`regex` picks the delay out of a header\nadd `header`, or put the regex in `body`",
        )),
        _ => {
            Err(written
                .fault("a delay needs one of `header` and `body`\nlist two delays to try both"))
        }
    }
}

/// The name of a rule or a route, or else its place in `list`.
pub fn label(name: Option<&Text>, list: &str, index: usize) -> Result<String, Fault> {
    match name {
        None => Ok(format!("{list}[{index}]")),
        Some(name) if name.expanded || name.is_empty() || name.contains(char::is_control) => {
            Err(name.fault(
                "a name is shown in logs and metrics\nwrite it out on one line, without `${...}`",
            ))
        }
        Some(name) => Ok(name.value.clone()),
    }
}

/// A header that the user may change: not one that frames the message.
pub fn end_to_end_header(text: &Text) -> Result<HeaderName, Fault> {
    const FRAMING: [&str; 4] = [
        "content-length",
        "transfer-encoding",
        "connection",
        "upgrade",
    ];
    let name = header_name(text)?;
    if FRAMING.contains(&name.as_str()) {
        return Err(text.fault("this header frames the message, so abide sets it\nremove it"));
    }
    Ok(name)
}

pub fn header_values(written: &Entries<Text>) -> Result<HeaderMap, Fault> {
    let mut headers = HeaderMap::new();
    for (name, text) in &written.0 {
        let invalid = |_| {
            text.fault("invalid header value\nuse printable ASCII: no line break, accent or non-breaking space")
        };
        let mut value = HeaderValue::from_str(text.trim()).map_err(invalid)?;
        value.set_sensitive(true);
        let earlier = headers
            .try_insert(end_to_end_header(name)?, value)
            .map_err(|_| name.fault("too many headers"))?;
        if earlier.is_some() {
            return Err(
                name.fault("duplicate header\nheader names ignore case; remove one of the two")
            );
        }
    }
    Ok(headers)
}
