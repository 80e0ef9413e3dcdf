//! Chooses an upstream's presets by host: `presets: auto`, and named presets that claim different hosts.
//!
//! A `url` is known at once. An intercepted host's settings are compiled when it is first asked for.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::error;

use super::listeners::Purpose;
use super::preset_file;
use super::upstream::{PerHost, Upstream};
use crate::config::claims::{BUILT_IN, Claim};
use crate::config::file;
use crate::config::file::values::Text;
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::url::BaseUrl;

/// What `auto` gives every host, after the presets that claim it.
const GENERAL: &str = "general";

pub fn is_auto(name: &Text) -> bool {
    name.trim().eq_ignore_ascii_case("auto")
}

/// Compiles an upstream with the presets that apply to its `url`, or to a host that none of them claims.
pub fn compile(
    name: &Text,
    written: &file::Upstream,
    purpose: Purpose,
    inputs: &mut Inputs,
    warnings: &mut Vec<Fault>,
) -> Result<Upstream, Fault> {
    let chooser = Chooser::new(name, written, purpose, inputs)?;
    let urls = written.url.iter();
    let urls: Vec<BaseUrl> = urls.filter_map(|url| BaseUrl::parse(url).ok()).collect();
    let chosen = chooser.choose(&urls);
    if !written.retry.disable_rules.is_empty() && chosen.len() < chooser.candidates.len() {
        // A disabled rule may belong to a preset that only some hosts get.
        let all = chooser.written_with(0..chooser.candidates.len());
        Upstream::compile(name, &all, purpose, inputs, &mut Vec::new())?;
    }
    let mut upstream = chooser.compile(&chosen, inputs, warnings)?;
    if !upstream.intercept.is_empty() && !chooser.candidates.is_empty() {
        if written.deadline.is_some() {
            chooser.warn_of_named_services(&upstream, inputs, warnings)?;
        }
        upstream.per_host = Some(Arc::new(OnDemand {
            chooser,
            default: chosen,
            inputs: Mutex::new(inputs.clone()),
            compiled: Mutex::default(),
        }));
    }
    Ok(upstream)
}

struct Chooser {
    name: Text,
    written: file::Upstream,
    purpose: Purpose,
    /// In the order in which their rules are tried.
    candidates: Vec<Candidate>,
}

struct Candidate {
    name: Text,
    claim: Claim,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Applies, except to a host that only another named preset claims.
    Named,
    /// Applies to the hosts that it claims.
    Automatic,
    /// Applies to every host.
    General,
}

impl Chooser {
    fn new(
        name: &Text,
        written: &file::Upstream,
        purpose: Purpose,
        inputs: &mut Inputs,
    ) -> Result<Self, Fault> {
        let mut candidates = Vec::new();
        for name in written.presets.iter().filter(|name| !is_auto(name)) {
            let (_, preset) = preset_file::load(name, inputs)?;
            let claim = Claim::new(&preset).map_err(|fault| fault.at(name.origin))?;
            // A preset that claims nothing, such as `general`, is not one service's.
            let kind = if claim.is_empty() {
                Kind::General
            } else {
                Kind::Named
            };
            let name = name.clone();
            candidates.push(Candidate { name, claim, kind });
        }
        if let Some(auto) = written.presets.iter().find(|name| is_auto(name)) {
            let mut built_in: Vec<_> = BUILT_IN.iter().collect();
            built_in.sort_by_key(|(name, _)| *name == GENERAL);
            candidates.extend(built_in.into_iter().map(|(name, claim)| Candidate {
                name: Text {
                    value: (*name).to_owned(),
                    ..auto.clone()
                },
                claim: claim.clone(),
                kind: match *name {
                    GENERAL => Kind::General,
                    _ => Kind::Automatic,
                },
            }));
        }
        Ok(Self {
            name: name.clone(),
            written: written.clone(),
            purpose,
            candidates,
        })
    }

    /// The positions of the candidates that apply to a service at `urls`.
    fn choose(&self, urls: &[BaseUrl]) -> Vec<usize> {
        let claims = |candidate: &Candidate| urls.iter().any(|url| candidate.claim.covers(url));
        let mut named = self.candidates.iter().filter(|own| own.kind == Kind::Named);
        let taken = named.any(claims);
        let applies = |candidate: &Candidate| match candidate.kind {
            Kind::Named => !taken || claims(candidate),
            Kind::Automatic => claims(candidate),
            Kind::General => true,
        };
        let positions = 0..self.candidates.len();
        positions
            .filter(|position| applies(&self.candidates[*position]))
            .collect()
    }

    /// Gives now the warnings of the intercepted hosts that the environment names, since nobody would see them
    /// when a host is first asked for.
    fn warn_of_named_services(
        &self,
        upstream: &Upstream,
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<(), Fault> {
        let variables = self.candidates.iter().flat_map(|own| &own.claim.variables);
        for address in variables.flat_map(|variable| variable.addresses()) {
            let url = address.origin;
            if upstream
                .intercept
                .iter()
                .any(|own| own.matches(&url.host(), url.port()))
            {
                self.compile(&self.choose(&[url]), inputs, warnings)?;
            }
        }
        Ok(())
    }

    fn written_with(&self, chosen: impl Iterator<Item = usize>) -> file::Upstream {
        let names = chosen.map(|position| self.candidates[position].name.clone());
        file::Upstream {
            presets: names.collect(),
            ..self.written.clone()
        }
    }

    fn compile(
        &self,
        chosen: &[usize],
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<Upstream, Fault> {
        let mut written = self.written_with(chosen.iter().copied());
        if !written.retry.disable_rules.is_empty() && chosen.len() < self.candidates.len() {
            // Keep only the names that the chosen presets have, since any other is an error.
            let plain = file::Upstream {
                retry: file::Retry::default(),
                ..written.clone()
            };
            let rules =
                Upstream::compile(&self.name, &plain, self.purpose, inputs, &mut Vec::new())?.rules;
            let exists = |name: &Text| rules.iter().any(|rule| *rule.name == name.value);
            written.retry.disable_rules.retain(exists);
        }
        Upstream::compile(&self.name, &written, self.purpose, inputs, warnings)
    }
}

/// Compiles each combination of presets once, when a host first needs it.
struct OnDemand {
    chooser: Chooser,
    /// The combination that the upstream itself was compiled with.
    default: Vec<usize>,
    /// Holds the files as they were loaded.
    inputs: Mutex<Inputs>,
    compiled: Mutex<HashMap<Vec<usize>, Option<Arc<Upstream>>>>,
}

impl PerHost for OnDemand {
    fn is_claimed(&self, host: &BaseUrl) -> bool {
        let mut candidates = self.chooser.candidates.iter();
        candidates.any(|candidate| candidate.claim.covers(host))
    }

    fn settings(&self, host: &BaseUrl) -> Option<Arc<Upstream>> {
        let chosen = self.chooser.choose(std::slice::from_ref(host));
        if chosen == self.default {
            return None;
        }
        let compile = |chosen: &Vec<usize>| {
            let inputs = &mut self.inputs.lock();
            match self.chooser.compile(chosen, inputs, &mut Vec::new()) {
                Ok(upstream) => Some(Arc::new(upstream)),
                Err(fault) => {
                    error!(%host, error = %fault, "cannot apply this host's presets");
                    None
                }
            }
        };
        let mut compiled = self.compiled.lock();
        compiled.entry(chosen).or_insert_with_key(compile).clone()
    }
}

impl fmt::Debug for OnDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnDemand").finish_non_exhaustive()
    }
}
