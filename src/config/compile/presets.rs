//! Gathers what an upstream's presets add to it.

use std::time::Duration;

use http::HeaderName;

use super::error_members::ErrorMembers;
use super::route::Route;
use super::{preset_file, rules};
use crate::config::file;
use crate::config::file::values::{OrNone, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::policy::rule::Rule;

/// Several presets as one, in the order in which they were named.
#[derive(Default)]
pub struct Presets {
    pub rules: Vec<Rule>,
    pub routes: Vec<Route>,
    pub rewrite_urls: Vec<HeaderName>,
    pub deadline: Option<Duration>,
    pub client_timeout: Option<Duration>,
    pub give_up_after: Option<Duration>,
    pub error_members: ErrorMembers,
    /// The first that has probes. One server is one service, so the probes of two are not mixed.
    pub with_probes: Option<file::Preset>,
}

impl Presets {
    pub fn compile(names: &[Text], inputs: &mut Inputs) -> Result<Self, Fault> {
        let mut all = Self::default();
        let mut seen = Vec::new();
        for name in names {
            let (identity, preset) = preset_file::load(name, inputs)?;
            if !seen.contains(&identity) {
                seen.push(identity);
                all.add(preset)?;
            }
        }
        Ok(all)
    }

    fn add(&mut self, preset: file::Preset) -> Result<(), Fault> {
        for rule in rules::rules(&preset.rules)? {
            self.rules.push(rule.value);
        }
        self.routes.extend(Route::compile_all(&preset.routes)?);
        for name in &preset.rewrite_urls {
            self.rewrite_urls.push(rules::header_name(name)?);
        }
        // Each deadline sits below some client's timeout, so only the shortest sits below them all.
        self.deadline = shortest(self.deadline, preset.deadline.map(Into::into));
        self.client_timeout = shortest(self.client_timeout, preset.client_timeout.map(Into::into));
        let give_up_after = preset.readiness.give_up_after.and_then(OrNone::duration);
        self.give_up_after = self.give_up_after.or(give_up_after);
        self.error_members.extend(&preset.error_members);
        if self.with_probes.is_none() && !preset.readiness.probes.is_empty() {
            self.with_probes = Some(preset);
        }
        Ok(())
    }
}

fn shortest(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}
