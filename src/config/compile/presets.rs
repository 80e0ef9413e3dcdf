//! Gathers what an upstream's presets add to it.

use std::time::Duration;

use http::HeaderName;

use super::error_members::ErrorMembers;
use super::route::Route;
use super::{preset_file, rules};
use crate::config::file;
use crate::config::file::values::{Located, OrNone, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::policy::rule::{Action, Rule};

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
    /// Each name comes with whether the preset was only recognised by a sign.
    pub fn compile<'n>(
        names: impl Iterator<Item = (&'n Text, bool)>,
        inputs: &mut Inputs,
    ) -> Result<Self, Fault> {
        let mut all = Self::default();
        let mut seen = Vec::new();
        for (name, is_guess) in names {
            let (identity, preset) = preset_file::load(name, inputs)?;
            if !seen.contains(&identity) {
                seen.push(identity);
                all.add(if is_guess { as_guess(preset) } else { preset })?;
            }
        }
        Ok(all)
    }

    fn add(&mut self, preset: file::Preset) -> Result<(), Fault> {
        let except = preset.except.iter().map(rules::request_matcher);
        let except = except.collect::<Result<Vec<_>, _>>()?;
        // What forbids a resend still holds for the excepted requests.
        for Located {
            value: mut rule, ..
        } in rules::rules(&preset.rules)?
        {
            if rule.action != Action::Pass {
                rule.request.not.extend_from_slice(&except);
            }
            self.rules.push(rule);
        }
        for mut route in Route::compile_all(&preset.routes)? {
            if route.written.idempotent != Some(false) {
                route.request.not.extend_from_slice(&except);
            }
            self.routes.push(route);
        }
        for name in &preset.rewrite_urls {
            self.rewrite_urls.push(rules::header_name(name)?);
        }
        // A preset's deadline is a little shorter than its clients' timeout. The shortest suits every client.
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

/// What a guess may bring. The host may be anyone's, so abide sends it no request of its own, which would carry the
/// client's credentials, and saves none of its writes.
fn as_guess(mut preset: file::Preset) -> file::Preset {
    for route in &mut preset.routes {
        route.value.confirm = None;
        route.value.outlive_client = None;
        route.value.check_redirects = None;
    }
    file::Preset {
        readiness: file::Readiness::default(),
        rewrite_urls: Vec::new(),
        ..preset
    }
}

fn shortest(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}
