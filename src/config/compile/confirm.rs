//! A route's `confirm`: a probe with holes in it, compiled anew for each write.

use std::time::Duration;

use super::{period_or, probe, rules};
use crate::config::file::values::{Located, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::{HttpProbe, file};
use crate::policy::matcher::{RequestMatcher, ResponseMatcher};
use crate::policy::template::{Place, Template, Value, Variable};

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
            passes: written.passes.map_or(2, |count| count.0),
            interval: period_or(written.interval, 500),
            fail: written.unconfirmed == file::Unconfirmed::Fail,
            probe,
        };
        // A rehearsal with made-up values finds every fault that does not depend on them.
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
        filled
            .path
            .iter_mut()
            .try_for_each(|path| fill_text(path, Place::Url, lookup))?;
        [&mut filled.expect, &mut filled.blocked_on]
            .into_iter()
            .flatten()
            .try_for_each(|matcher| fill_matcher(matcher, lookup))?;
        let mut probe = probe::http(String::new(), &written)?;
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
    Template::parse(text)
        .and_then(|template| template.fill(place, lookup))
        .map_err(|why| {
            text.fault(if text.expanded {
                "cannot fill this template".into()
            } else {
                why
            })
        })
}

fn fill_text(text: &mut Text, place: Place, lookup: Lookup<'_>) -> Result<(), Fault> {
    text.value = String::from_utf8_lossy(&fill(text, place, lookup)?).into_owned();
    Ok(())
}

fn fill_matcher(matcher: &mut file::ResponseMatcher, lookup: Lookup<'_>) -> Result<(), Fault> {
    matcher
        .json
        .0
        .iter_mut()
        .try_for_each(|(path, _)| fill_text(path, Place::Quoted, lookup))?;
    let keyed = matcher
        .headers
        .0
        .iter_mut()
        .chain(&mut matcher.json.0)
        .flat_map(|(_, regexes)| regexes);
    keyed
        .chain(&mut matcher.body)
        .try_for_each(|regex| fill_text(regex, Place::Regex, lookup))?;
    matcher
        .not
        .iter_mut()
        .try_for_each(|not| fill_matcher(not, lookup))
}
