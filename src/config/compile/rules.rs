//! Compiles matchers and rules.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json_path::JsonPath;

use crate::config::file;
use crate::config::file::values::{Either, Entries, Located, Span, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::node::Origin;
use crate::policy::delay::{Delay, Format};
use crate::policy::matcher::{RequestMatcher, ResponseMatcher};
use crate::policy::pattern::Pattern;
use crate::policy::rule::{Action, Rule};

/// The user's own rules, in the order in which they are tried.
pub fn own_rules(retry: &file::Retry) -> Result<Vec<Located<Rule>>, Fault> {
    let shorthand = |key: &str, regexes: &[Text], action| {
        let rule = |(index, regex): (usize, &Text)| {
            let response = ResponseMatcher {
                body: vec![search(regex)?],
                ..ResponseMatcher::with_statuses([400..=599])
            };
            let value = Rule::new(&format!("{key}[{index}]"), response, action, true);
            Ok(Located {
                value,
                origin: regex.origin,
                expanded: regex.expanded,
            })
        };
        regexes
            .iter()
            .enumerate()
            .map(rule)
            .collect::<Result<Vec<_>, Fault>>()
    };
    let mut all = shorthand("permanent_errors", &retry.permanent_errors, Action::Pass)?;
    all.extend(rules(&retry.rules)?);
    all.extend(shorthand(
        "transient_errors",
        &retry.transient_errors,
        Action::Retry,
    )?);
    Ok(all)
}

pub fn rules(written: &[Located<file::Rule>]) -> Result<Vec<Located<Rule>>, Fault> {
    let mut names = std::collections::HashSet::new();
    let compile = |(index, rule): (usize, &Located<file::Rule>)| {
        let name = label(rule.name.as_ref(), "rules", index)?;
        if !names.insert(name.clone()) {
            let fault = Fault::new(format!("duplicate rule name `{name}`"))
                .help("rename one: the name is a metric label");
            return Err(fault.at(rule.name.as_ref().map_or(rule.origin, |name| name.origin)));
        }
        let mut response = response_matcher(&rule.response)?;
        if response.statuses.is_empty() {
            response.statuses.push(400..=599);
        }
        let action = match rule.action {
            file::Action::Retry => Action::Retry,
            file::Action::Pass => Action::Pass,
            file::Action::Hold => Action::Hold,
        };
        let value = Rule {
            request: request_matcher(&rule.request)?,
            deadline: rule.deadline.map(|deadline| deadline.0),
            max_attempts: rule.max_attempts.map(|count| count.0),
            delays: rule.delay.iter().map(delay).collect::<Result<_, _>>()?,
            ..Rule::new(&name, response, action, rule.safe_to_resend)
        };
        Ok(Located {
            value,
            origin: rule.origin,
            expanded: false,
        })
    };
    written.iter().enumerate().map(compile).collect()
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
    match (&source.header, &source.body) {
        (Some(header), None) => Ok(Delay::Header(header_name(header)?, format)),
        (None, Some(body)) => Ok(Delay::Body(search(body)?, format)),
        _ => {
            Err(written
                .fault("a delay needs one of `header` and `body`\nlist two delays to try both"))
        }
    }
}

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

pub fn request_matcher(written: &file::RequestMatcher) -> Result<RequestMatcher, Fault> {
    Ok(RequestMatcher {
        methods: written
            .method
            .iter()
            .map(|method| method.0.clone())
            .collect(),
        path: searches(&written.path)?,
        query: searches(&written.query)?,
        headers: keyed(&written.headers, header_name)?,
        body: searches(&written.body)?,
        not: written
            .not
            .iter()
            .map(request_matcher)
            .collect::<Result<_, _>>()?,
    })
}

pub fn response_matcher(written: &file::ResponseMatcher) -> Result<ResponseMatcher, Fault> {
    Ok(ResponseMatcher {
        statuses: written
            .status
            .iter()
            .map(|status| status.0.clone())
            .collect(),
        headers: keyed(&written.headers, header_name)?,
        body: searches(&written.body)?,
        json: keyed(&written.json, json_path)?,
        not: written
            .not
            .iter()
            .map(response_matcher)
            .collect::<Result<_, _>>()?,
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

fn keyed<K>(
    written: &Entries<Vec<Text>>,
    key: fn(&Text) -> Result<K, Fault>,
) -> Result<Vec<(K, Vec<Pattern>)>, Fault> {
    let entry = |(name, regexes): &(Text, Vec<Text>)| {
        Ok((
            key(name)?,
            regexes
                .iter()
                .map(|regex| pattern(regex, Pattern::whole))
                .collect::<Result<_, _>>()?,
        ))
    };
    written.0.iter().map(entry).collect()
}

fn searches(regexes: &[Text]) -> Result<Vec<Pattern>, Fault> {
    regexes.iter().map(search).collect()
}

fn search(regex: &Text) -> Result<Pattern, Fault> {
    if regex.is_empty() {
        return Err(
            regex.fault("an empty regex matches everything\nwrite '^$' for nothing, or '^' if everything is meant")
        );
    }
    pattern(regex, Pattern::search)
}

fn pattern(regex: &Text, make: fn(&str) -> Pattern) -> Result<Pattern, Fault> {
    if regex.contains('\u{8}') {
        return Err(regex.fault(
            "in double quotes, `\\b` is a backspace and not a word boundary\nuse single quotes, which keep backslashes",
        ));
    }
    // Compiling a preset's regexes would be most of the start-up time, and few of them are ever needed.
    if regex.origin == Origin::Preset {
        return Ok(make(regex));
    }
    // Checked as written too: `a)|(b` is only valid once `whole` has wrapped it.
    let (written, pattern) = (Pattern::search(regex).checked(), make(regex));
    written
        .and_then(|written| if written.source() == pattern.source() { Ok(written) } else { pattern.checked() })
        .map_err(|why| {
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

/// A header that the user may change: not one that frames the message.
pub fn end_to_end_header(text: &Text) -> Result<HeaderName, Fault> {
    let name = header_name(text)?;
    if [
        "content-length",
        "transfer-encoding",
        "connection",
        "upgrade",
    ]
    .contains(&name.as_str())
    {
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
        if headers
            .try_insert(end_to_end_header(name)?, value)
            .map_err(|_| name.fault("too many headers"))?
            .is_some()
        {
            return Err(
                name.fault("duplicate header\nheader names ignore case; remove one of the two")
            );
        }
    }
    Ok(headers)
}
