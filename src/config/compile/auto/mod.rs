//! Chooses an upstream's presets: by a host's name, and under `auto` also by the signs in its traffic.
//!
//! Every preset that could apply is a candidate. The upstream itself is compiled with those that its `url` chooses, or
//! that an intercepted host gets if none claims it. Any other combination is compiled when it is first needed.

pub mod signs;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::error;

use super::listeners::Purpose;
use super::preset_file;
pub use super::preset_file::is_auto;
use super::presets::Presets;
use super::upstream::{PerHost, Upstream};
use crate::config::claims::{BUILT_IN, Claim};
use crate::config::file;
use crate::config::file::values::Text;
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::url::BaseUrl;
use crate::policy::pattern::AnyOf;
use crate::policy::rule::Rule;
use crate::policy::sign::{Sign, Signs};

/// What `auto` gives every host, after the presets that claim it.
const GENERAL: &str = "general";

/// The furthest that a built-in preset's `after_write` looks back. A test checks it.
const MAX_PRESET_LOOK_BACK: Duration = Duration::from_secs(300);

/// The most combinations with a recognised preset that are compiled. Traffic chooses them, so they need a bound.
const MAX_GUESSED_COMBINATIONS: usize = 128;

pub fn compile(
    name: &Text,
    written: &file::Upstream,
    purpose: Purpose,
    inputs: &mut Inputs,
    warnings: &mut Vec<Fault>,
) -> Result<Upstream, Fault> {
    let urls = written.url.iter();
    let candidates = candidates(&written.presets, inputs)?;
    let signs = candidates.iter().flat_map(|own| &own.signs);
    let paths = signs
        .filter(|sign| sign.response.is_empty())
        .flat_map(|sign| &sign.request.path);
    let mut choice = PresetChoice {
        any_path: Arc::new(AnyOf::new(paths)),
        name: name.clone(),
        written: written.clone(),
        purpose,
        urls: urls.filter_map(|url| BaseUrl::parse(url).ok()).collect(),
        candidates,
        inputs: Mutex::default(),
        compiled: Mutex::default(),
    };
    choice.check_disabled_rules(inputs)?;
    let mut upstream = choice.compile(&choice.choose(None, 0), inputs, warnings)?;
    let has_auto = written.presets.iter().any(is_auto);
    if has_auto {
        upstream.looks_back = upstream.looks_back.max(MAX_PRESET_LOOK_BACK);
    }
    if has_auto || (!upstream.intercept.is_empty() && !choice.candidates.is_empty()) {
        if written.deadline.is_some() {
            choice.warn_of_named_services(&upstream, inputs, warnings)?;
        }
        choice.inputs = Mutex::new(inputs.clone());
        upstream.per_host = Some(Arc::new(choice));
    }
    Ok(upstream)
}

/// All that is needed to compile an upstream again with other presets.
struct PresetChoice {
    name: Text,
    written: file::Upstream,
    purpose: Purpose,
    /// Empty with `intercept`.
    urls: Vec<BaseUrl>,
    /// In the order in which their rules are tried.
    candidates: Vec<Candidate>,
    /// For [`Signs::any_path`]. All hosts share it.
    any_path: Arc<AnyOf>,
    /// Holds the files as they were loaded.
    inputs: Mutex<Inputs>,
    compiled: Mutex<HashMap<Combination, Option<Arc<Upstream>>>>,
}

/// The positions of some candidates, each with whether it is only a guess.
type Combination = Vec<(usize, bool)>;

struct Candidate {
    name: Text,
    claim: Claim,
    kind: Kind,
    /// As in [`Sign::preset`]. Zero if it cannot be recognised.
    bit: u64,
    signs: Vec<Arc<Sign>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Applies, except to a host that only another named preset claims.
    Named,
    /// Applies to the hosts that it claims, and where it is recognised.
    Automatic,
    /// Applies to every host.
    General,
}

fn candidates(names: &[Text], inputs: &mut Inputs) -> Result<Vec<Candidate>, Fault> {
    let auto = names.iter().find(|name| is_auto(name));
    let mut found = Vec::new();
    for name in names.iter().filter(|name| !is_auto(name)) {
        let (_, preset) = preset_file::load(name, inputs)?;
        let claim = Claim::new(&preset).map_err(|fault| fault.at(name.origin))?;
        let kind = if auto.is_some() && preset_file::is_file(name) && !claim.signs.is_empty() {
            // Naming a file is the only way to offer it to `auto`.
            Kind::Automatic
        } else if claim.is_empty() {
            // A preset that claims nothing, such as `general`, is not one service's.
            Kind::General
        } else {
            Kind::Named
        };
        found.push((name.clone(), claim, kind));
    }
    if let Some(auto) = auto {
        let mut built_in: Vec<_> = BUILT_IN.iter().collect();
        built_in.sort_by_key(|(name, _)| *name == GENERAL);
        found.extend(built_in.into_iter().map(|(name, claim)| {
            let kind = if *name == GENERAL {
                Kind::General
            } else {
                Kind::Automatic
            };
            (auto.with_value((*name).to_owned()), claim.clone(), kind)
        }));
    }
    let mut bits = (0..u64::BITS).map(|position| 1 << position);
    let candidate = |(name, claim, kind): (Text, Claim, Kind)| {
        let (mut bit, mut signs) = (0, Vec::new());
        if kind == Kind::Automatic && claim.can_be_recognized() {
            let too_many = || {
                name.fault(
                    "too many presets have `recognize`\nat most 64 may, counting the built-in ones",
                )
            };
            bit = bits.next().ok_or_else(too_many)?;
            signs = signs::compile(&name, bit, &claim.signs)?;
        }
        let signs = signs.into_iter().map(Arc::new).collect();
        Ok(Candidate {
            name,
            claim,
            kind,
            bit,
            signs,
        })
    };
    found.into_iter().map(candidate).collect()
}

impl PerHost for PresetChoice {
    fn is_claimed(&self, host: &BaseUrl) -> bool {
        let mut candidates = self.candidates.iter();
        self.urls.is_empty() && candidates.any(|candidate| candidate.claim.covers(host))
    }

    fn signs(&self, host: Option<&BaseUrl>) -> Signs {
        let urls = self.urls_of(host);
        let is_claimed = self
            .candidates
            .iter()
            .any(|own| own.claim.covers_all_of(urls));
        let mut found = Signs {
            any_path: self.any_path.clone(),
            ..Signs::default()
        };
        for own in self.candidates.iter().filter(|own| own.bit != 0) {
            if !is_claimed && !urls.iter().any(|url| own.claim.excepts(url)) {
                own.signs
                    .iter()
                    .for_each(|sign| found.add(assume_hosts(sign, &self.urls)));
            }
            for (variable, path) in urls.iter().flat_map(|url| own.claim.own_paths(url)) {
                found.in_request.push(Arc::new(signs::below_path(
                    &own.name, own.bit, variable, &path,
                )));
            }
        }
        found
    }

    fn settings(&self, host: Option<&BaseUrl>) -> Option<Arc<Upstream>> {
        let chosen = self.choose(host, 0);
        (chosen != self.choose(None, 0)).then(|| self.compile_once(chosen, None))?
    }

    fn guessed_settings(
        &self,
        base: &Upstream,
        host: Option<&BaseUrl>,
        guessed: u64,
    ) -> Option<Arc<Upstream>> {
        self.compile_once(self.choose(host, guessed), Some(base))
    }
}

impl PresetChoice {
    fn urls_of<'a>(&'a self, host: Option<&'a BaseUrl>) -> &'a [BaseUrl] {
        host.map_or(&self.urls, std::slice::from_ref)
    }

    fn choose(&self, host: Option<&BaseUrl>, guessed: u64) -> Combination {
        let urls = self.urls_of(host);
        let claims = |candidate: &Candidate| urls.iter().any(|url| candidate.claim.covers(url));
        let mut named = self.candidates.iter().filter(|own| own.kind == Kind::Named);
        let is_taken = named.any(claims);
        let choose = |(position, candidate): (usize, &Candidate)| {
            let applies = match candidate.kind {
                Kind::Named => !is_taken || claims(candidate),
                Kind::Automatic => candidate.claim.covers_all_of(urls),
                Kind::General => true,
            };
            (applies || guessed & candidate.bit != 0).then_some((position, !applies))
        };
        self.candidates
            .iter()
            .enumerate()
            .filter_map(choose)
            .collect()
    }

    fn compile_once(&self, chosen: Combination, base: Option<&Upstream>) -> Option<Arc<Upstream>> {
        let mut compiled = self.compiled.lock();
        if base.is_some() && compiled.len() >= MAX_GUESSED_COMBINATIONS {
            return compiled.get(&chosen)?.clone();
        }
        let compile = |chosen: &Combination| {
            let result = self.compile(chosen, &mut self.inputs.lock(), &mut Vec::new());
            let mut upstream = result
                .inspect_err(|fault| error!(error = %fault, "cannot apply a host's presets"))
                .ok()?;
            if let Some(base) = base {
                upstream.connect_like(base);
            }
            Some(Arc::new(upstream))
        };
        compiled.entry(chosen).or_insert_with_key(compile).clone()
    }

    fn compile(
        &self,
        chosen: &Combination,
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<Upstream, Fault> {
        let names = (chosen.iter())
            .map(|(position, is_guess)| (&self.candidates[*position].name, *is_guess));
        let presets = Presets::compile(names, inputs)?;
        Upstream::compile(
            &self.name,
            &self.written,
            presets,
            self.purpose,
            inputs,
            warnings,
        )
    }

    /// A disabled rule may belong to a preset that only some hosts get.
    fn check_disabled_rules(&self, inputs: &mut Inputs) -> Result<(), Fault> {
        let disabled = &self.written.retry.disable_rules;
        if disabled.is_empty() {
            return Ok(());
        }
        let all = self.candidates.iter().map(|own| (&own.name, false));
        let mut rules = Presets::compile(all, inputs)?.rules;
        rules.extend(Rule::standard());
        let names = || rules.iter().map(|rule| &*rule.name);
        match disabled
            .iter()
            .find(|name| names().all(|own| own != name.value))
        {
            Some(name) => Err(name
                .fault("no preset or standard rule has this name")
                .suggest(name, names())),
            None => Ok(()),
        }
    }

    /// An intercepted host's warnings would come when it is first asked for, and nobody would see them. For the hosts
    /// that the environment names, they are given at the start.
    fn warn_of_named_services(
        &self,
        upstream: &Upstream,
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<(), Fault> {
        let variables = self.candidates.iter().flat_map(|own| &own.claim.variables);
        for address in variables.flat_map(|variable| variable.addresses()) {
            let url = address.origin;
            if upstream.intercepts(&url) {
                self.compile(&self.choose(Some(&url), 0), inputs, warnings)?;
            }
        }
        Ok(())
    }
}

fn assume_hosts(sign: &Arc<Sign>, urls: &[BaseUrl]) -> Arc<Sign> {
    let mut sign = sign.clone();
    for url in urls {
        Arc::make_mut(&mut sign).request.assume_host(&url.host());
    }
    sign
}

impl fmt::Debug for PresetChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PresetChoice").finish_non_exhaustive()
    }
}

#[test]
fn no_built_in_preset_looks_back_further_than_reads_are_watched() {
    for preset in crate::config::presets::all() {
        for rule in super::rules::rules(&preset.parse().unwrap().rules).unwrap() {
            let within = rule.after.map(|after| after.within);
            assert!(within <= Some(MAX_PRESET_LOOK_BACK), "{}", rule.name);
        }
    }
}
