//! Makes rules of the errors that cleared, and keeps each away from those that did not.

use std::collections::BTreeSet;
use std::collections::HashMap;
use std::time::Duration;

use http::Method;

use super::description::Description;
use super::evidence::{self, Call, Fate};
use super::path;
use crate::policy::pattern::Pattern;

/// Beyond this many kinds of error, nobody would read the result.
pub const MAX_KINDS: usize = 500;
const MAX_EXCEPTIONS: usize = 5;

/// Errors that are the same but for their ids.
pub struct Kind<'a> {
    pub matcher: Matcher,
    pub path: Option<String>,
    pub message: String,
    pub calls: Vec<&'a Call>,
    pub fate: Fate,
}

/// What a rule matches, apart from the path. `None` and an empty list match anything.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Matcher {
    pub method: Option<Method>,
    pub operation: Option<(String, String)>,
    pub hosts: BTreeSet<String>,
    pub status: u16,
    pub body: Option<String>,
    /// Regexes that the body must not match.
    pub exceptions: BTreeSet<String>,
}

pub struct Rule<'a> {
    pub matcher: Matcher,
    /// One for each path.
    pub kinds: Vec<Kind<'a>>,
}

#[derive(Default)]
pub struct Lessons<'a> {
    pub rules: Vec<Rule<'a>>,
    /// Errors that cleared, but that no rule can tell from one that did not.
    pub ambiguous: Vec<Kind<'a>>,
    pub uncleared: Vec<Kind<'a>>,
    /// Errors beyond `MAX_KINDS`. No rule matches one of them that did not clear.
    pub unlisted: usize,
}

/// `calls` are in the order in which they began.
pub fn learn(calls: &[Call]) -> Lessons<'_> {
    let (cleared, stuck): (Vec<_>, Vec<_>) = evidence::errors(calls)
        .into_iter()
        .partition(|(_, fate)| matches!(fate, Fate::Cleared(_)));
    let mut lessons = Lessons::default();
    lessons.uncleared = group(&stuck, &mut lessons.unlisted);
    for mut kind in group(&cleared, &mut lessons.unlisted) {
        let Some(matcher) = narrow(&kind, stuck.iter().map(|(call, _)| *call)) else {
            lessons.ambiguous.push(kind);
            continue;
        };
        kind.matcher = matcher.clone();
        match lessons
            .rules
            .iter_mut()
            .find(|rule| rule.matcher == matcher)
        {
            Some(rule) => rule.kinds.push(kind),
            None => lessons.rules.push(Rule {
                matcher,
                kinds: vec![kind],
            }),
        }
    }
    lessons
}

impl Rule<'_> {
    /// The longest that one of its errors took to clear, as far as the recording shows.
    pub fn longest_wait(&self) -> Option<Duration> {
        self.kinds.iter().filter_map(|kind| wait(kind.fate)).max()
    }
}

fn wait(fate: Fate) -> Option<Duration> {
    match fate {
        Fate::Cleared(took) => took,
        _ => None,
    }
}

fn describe(call: &Call) -> Option<Description> {
    let body = call.body.as_ref()?;
    let path = call.target.as_ref().map_or("", |target| &target.path);
    Some(Description::in_answer_to(path, &body.bytes, body.is_whole))
}

fn group<'a>(errors: &[(&'a Call, Fate)], unlisted: &mut usize) -> Vec<Kind<'a>> {
    let mut kinds: Vec<Kind<'a>> = Vec::new();
    let mut indices: HashMap<(Matcher, Option<String>), usize> = HashMap::new();
    for &(call, fate) in errors {
        let target = call.target.as_ref();
        let description = describe(call);
        let matcher = Matcher {
            method: target.map(|target| target.method.clone()),
            operation: target.and_then(|target| target.operation.clone()),
            hosts: BTreeSet::new(),
            status: call.status,
            body: description.as_ref().map(|words| words.regex.clone()),
            exceptions: BTreeSet::new(),
        };
        let key = (
            matcher,
            target.map(|target| path::regex(&target.shown_path)),
        );
        if let Some(&index) = indices.get(&key) {
            let kind = &mut kinds[index];
            kind.calls.push(call);
            if wait(fate) > wait(kind.fate) {
                kind.fate = fate;
            }
        } else if kinds.len() < MAX_KINDS {
            indices.insert(key.clone(), kinds.len());
            kinds.push(Kind {
                matcher: key.0,
                path: key.1,
                message: description.map(|words| words.message).unwrap_or_default(),
                calls: vec![call],
                fate,
            });
        } else {
            *unlisted += 1;
        }
    }
    kinds
}

/// A matcher for this kind that matches none of the `stuck` errors, if there is one.
fn narrow<'a>(kind: &Kind<'_>, stuck: impl Iterator<Item = &'a Call>) -> Option<Matcher> {
    let compile = |source: &str| Pattern::search(source).checked();
    let path = kind.path.as_deref().map(compile).transpose().ok()?;
    let body = kind.matcher.body.as_deref().map(compile).transpose().ok()?;
    let mut matcher = kind.matcher.clone();
    let targets = kind.calls.iter().filter_map(|call| call.target.as_ref());
    let own_hosts: BTreeSet<String> = targets.map(|target| target.host().to_owned()).collect();

    for call in stuck {
        let is_same_request = match (&call.target, &path) {
            (Some(target), Some(path)) => {
                matcher.method.as_ref() == Some(&target.method)
                    && (matcher.operation.is_none() || matcher.operation == target.operation)
                    && path.regex().is_match(target.path.as_bytes())
            }
            _ => true,
        };
        let is_same_response = || body.as_ref().is_none_or(|body| may_match(body, call));
        if call.status != matcher.status || !is_same_request || !is_same_response() {
            continue;
        }
        let host = call.target.as_ref().map(|target| target.host());
        if !own_hosts.is_empty() && host.is_some_and(|host| !own_hosts.contains(host)) {
            matcher.hosts.clone_from(&own_hosts);
            continue;
        }
        let exception = describe(call)?.regex;
        if matcher.exceptions.contains(&exception) {
            continue;
        }
        let pattern = compile(&exception).ok()?;
        let excludes_own = kind.calls.iter().any(|own| may_match(&pattern, own));
        if excludes_own || matcher.exceptions.len() == MAX_EXCEPTIONS {
            return None;
        }
        matcher.exceptions.insert(exception);
    }
    Some(matcher)
}

/// A body that was not kept may have said anything.
fn may_match(pattern: &Pattern, call: &Call) -> bool {
    let body = call.body.as_ref();
    body.is_none_or(|body| pattern.regex().is_match(&body.bytes))
}
