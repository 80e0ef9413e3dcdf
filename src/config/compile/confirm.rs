//! A route's `confirm`: a probe template, which is filled in and compiled for each write.

use std::time::Duration;

use super::probe::HttpProbe;
use super::rules;
use crate::config::file;
use crate::config::file::values::{Located, Text};
use crate::config::load::diagnostic::Fault;
use crate::policy::matcher::{RequestMatcher, ResponseMatcher};
use crate::policy::template::{Place, Template, Value, Variable};

/// Gives a template variable's value, or says why there is none.
type Lookup<'a> = &'a dyn Fn(&Variable) -> Result<Value, String>;

#[derive(Debug)]
pub struct Confirm {
    pub when: ResponseMatcher,
    pub passes: u32,
    pub interval: Duration,
    /// Whether an unconfirmed write is answered with a 504, and not with its own response.
    pub fail: bool,
    probe: Located<file::Probe>,
}

impl Confirm {
    pub(super) fn compile(
        written: &Located<file::Confirm>,
        route: &RequestMatcher,
    ) -> Result<Self, Fault> {
        const EXAMPLE: &str = "for example `probe: {path: '{{path}}', expect: {status: 404}}`";
        let probe = written
            .probe
            .clone()
            .ok_or_else(|| written.fault(format!("`confirm` needs a `probe`\n{EXAMPLE}")))?;
        let Some(path) = probe
            .path
            .as_ref()
            .filter(|_| probe.url.is_none() && !probe.tcp)
        else {
            return Err(probe.fault(format!(
                "a `confirm` probe goes only to this upstream, so it takes a `path`\n{EXAMPLE}"
            )));
        };
        let template = Template::parse(path).map_err(|why| path.fault(why))?;
        if template
            .variables()
            .any(|variable| *variable == Variable::Location)
            && !path.starts_with("{{")
        {
            return Err(path.fault("`{{location}}` is a whole path\nput it at the start"));
        }
        let confirm = Self {
            when: rules::success_matcher(&written.when)?,
            passes: written.passes.map_or(2, Into::into),
            interval: written
                .interval
                .map_or(Duration::from_millis(500), Into::into),
            fail: written.unconfirmed == file::Unconfirmed::Fail,
            probe,
        };
        // Filling it in once, with made-up values, finds every fault that does not depend on them.
        let groups: Vec<&str> = route
            .patterns()
            .flat_map(|pattern| pattern.regex().capture_names())
            .flatten()
            .collect();
        confirm.fill(&|variable| match variable {
            Variable::Group(name) if !groups.contains(&name.as_str()) => Err(format!(
                "the route's request matcher has no such group\nname one with `(?<{name}>...)`, or use {{{{path}}}}, {{{{location}}}} or {{{{json:$.id}}}}"
            )),
            Variable::Path | Variable::Location => Ok(Value::Encoded("/1".into())),
            Variable::Group(_) | Variable::Json(_) => Ok(Value::Plain(b"1".into())),
        })?;
        Ok(confirm)
    }

    /// The probe for one write, or why it cannot be made.
    pub fn probe(&self, lookup: Lookup<'_>) -> Result<HttpProbe, String> {
        self.fill(lookup).map_err(|fault| fault.message)
    }

    fn fill(&self, lookup: Lookup<'_>) -> Result<HttpProbe, Fault> {
        let mut written = self.probe.clone();
        let filled = &mut written.value;
        if let Some(path) = &mut filled.path {
            fill_text(path, Place::Url, lookup)?;
        }
        for matcher in filled.expect.iter_mut().chain(&mut filled.blocked_on) {
            fill_matcher(matcher, lookup)?;
        }
        let mut probe = HttpProbe::compile(String::new(), &written)?;
        // What fills the path is the upstream's text, and may be a secret.
        probe.label = "the confirming probe".into();
        if let Some(body) = &self.probe.body {
            let content_type = probe
                .headers
                .get("content-type")
                .and_then(|value| value.to_str().ok());
            let looks_like_json = body.trim_start().starts_with(['{', '[']) && body.contains('"');
            let place = match content_type {
                Some(name) if name.contains("x-www-form-urlencoded") => Place::Form,
                Some(name) if name.contains("json") => Place::Quoted,
                None if looks_like_json => Place::Quoted,
                _ => Place::Raw,
            };
            probe.body = fill(body, place, lookup)?.into();
        }
        Ok(probe)
    }
}

fn fill(text: &Text, place: Place, lookup: Lookup<'_>) -> Result<Vec<u8>, Fault> {
    match Template::parse(text).and_then(|template| template.fill(place, lookup)) {
        Ok(filled) => Ok(filled),
        // The reason quotes the template, which may hold an expanded secret.
        Err(_) if text.expanded => Err(text.fault("cannot fill this template")),
        Err(why) => Err(text.fault(why)),
    }
}

fn fill_text(text: &mut Text, place: Place, lookup: Lookup<'_>) -> Result<(), Fault> {
    text.value = String::from_utf8_lossy(&fill(text, place, lookup)?).into_owned();
    Ok(())
}

fn fill_matcher(matcher: &mut file::ResponseMatcher, lookup: Lookup<'_>) -> Result<(), Fault> {
    let file::ResponseMatcher {
        status: _,
        reason,
        headers,
        code,
        message,
        errors,
        body,
        json,
        first_event,
        grpc_status,
        not,
    } = matcher;
    for (path, _) in &mut json.0 {
        fill_text(path, Place::Quoted, lookup)?;
    }
    let keyed = headers.0.iter_mut().chain(&mut json.0);
    let keyed_regexes = keyed.flat_map(|(_, regexes)| regexes);
    for regex in keyed_regexes.chain(reason).chain(body).chain(first_event) {
        fill_text(regex, Place::Regex, lookup)?;
    }
    let in_errors = errors.0.iter_mut();
    let in_errors = in_errors.flat_map(|(code, phrases)| std::iter::once(code).chain(phrases));
    for words in in_errors.chain(code).chain(message).chain(grpc_status) {
        fill_text(words, Place::Phrase, lookup)?;
    }
    not.iter_mut().try_for_each(|not| fill_matcher(not, lookup))
}
