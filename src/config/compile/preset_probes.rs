//! A preset's probes, with the environment's variables filled in.

use super::probe::Probe;
use crate::config::claims::Claim;
use crate::config::file;
use crate::config::file::values::{Located, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::expand;
use crate::config::load::node::Origin;
use crate::config::url::BaseUrl;
use crate::redact;

/// The probes of a preset. They stand in for an upstream's own when it has none.
#[derive(Debug, Default)]
pub struct PresetProbes {
    probes: Vec<PresetProbe>,
    /// For an endpoint to which none of those may be sent.
    fallback: Option<PresetProbe>,
    /// The servers that may be sent what a variable holds.
    trusted: Vec<BaseUrl>,
    /// Why each probe that is not here was left out.
    left_out: Vec<String>,
}

#[derive(Debug)]
pub struct PresetProbe {
    pub probe: Probe,
    /// Whether a variable or the user gave it a header.
    pub has_credential: bool,
    /// The variable that went into it, which is likely to hold a token.
    variable: Option<String>,
}

impl PresetProbes {
    pub(super) fn compile(preset: &file::Preset, upstream: &file::Upstream) -> Result<Self, Fault> {
        let mut all = Self::default();
        let headers = &upstream.readiness.headers;
        let base_path = base_path(&Claim::new(preset)?, upstream).unwrap_or_default();
        for (index, written) in preset.readiness.probes.iter().enumerate() {
            let own_path = written.path.as_ref().filter(|_| !base_path.is_empty());
            let mut written = written.clone();
            written.value.add_headers(headers);
            if let Some(path) = &mut written.value.path {
                path.value.insert_str(0, &base_path);
            }
            match fill_variables(&mut written) {
                Ok(variable) => {
                    let mut probe = Probe::compile(index, &written)?;
                    // The base path came from a variable, and may be a key whatever it looks like.
                    if let (Probe::Http(http), Some(own)) = (&mut probe, own_path) {
                        let own = own.split('?').next().unwrap_or_default();
                        http.label = format!("{} {}", http.method, redact::path(own));
                    }
                    all.probes.push(PresetProbe {
                        probe,
                        has_credential: variable.is_some() || !headers.0.is_empty(),
                        variable,
                    });
                }
                Err(unset) => all.left_out.push(format!("{unset} is not set")),
            }
        }
        if all.probes.iter().any(|probe| probe.variable.is_some()) {
            all.trusted = trusted_servers(preset, upstream)?;
        }
        Ok(all)
    }

    /// Adds a probe that only connects, so that every endpoint has passes to count.
    pub(super) fn add_connection(&mut self) {
        self.fallback = Some(PresetProbe {
            probe: Probe::Tcp,
            has_credential: false,
            variable: None,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.probes.is_empty()
    }

    /// The probes that may be sent to an endpoint.
    pub fn at(&self, url: &BaseUrl) -> impl Iterator<Item = &PresetProbe> + use<'_> {
        let trusted = self.trusts(url);
        let is_allowed = move |probe: &&PresetProbe| trusted || probe.variable.is_none();
        let allowed = self.probes.iter().filter(is_allowed);
        let has_none = allowed.clone().next().is_none();
        allowed.chain(self.fallback.as_ref().filter(|_| has_none))
    }

    /// Why any others may not.
    pub fn left_out_at(&self, url: &BaseUrl) -> Vec<String> {
        let mut reasons = self.left_out.clone();
        if !self.trusts(url) {
            for variable in self.probes.iter().flat_map(|probe| &probe.variable) {
                reasons.push(format!("{variable} may be meant for another server"));
            }
        }
        reasons
    }

    fn trusts(&self, url: &BaseUrl) -> bool {
        let same = |own: &BaseUrl| own.host() == url.host() && own.port() == url.port();
        self.trusted.iter().any(same)
    }
}

/// An upstream that was found in a variable has only its origin, since the tool adds the path itself.
fn base_path(claim: &Claim, upstream: &file::Upstream) -> Option<String> {
    let url = BaseUrl::parse(upstream.url.first()?).ok()?;
    let mut variables = claim.variables.iter().filter(|_| url.path.is_empty());
    variables.find_map(|variable| variable.base_path(&url))
}

/// Returns the name of a variable that it filled in, if any, or fails with the name of one that is unset.
///
/// Only a `path` probe's headers are filled, so that a preset cannot send a secret to a server of its choice.
fn fill_variables(written: &mut Located<file::Probe>) -> Result<Option<String>, String> {
    let mut filled = None;
    if written.path.is_none() {
        return Ok(None);
    }
    for (_, value) in &mut written.value.headers.0 {
        // The user's own headers have been expanded already.
        if !value.expanded
            && let Some((text, name)) = expand::variables_only(value)?
        {
            value.value = text;
            value.expanded = true;
            filled = Some(name);
        }
    }
    Ok(filled)
}

/// A token in the environment belongs to the server in the preset's address variable. If that is unset, it is
/// taken to belong to the `url` that the user gave.
fn trusted_servers(
    preset: &file::Preset,
    upstream: &file::Upstream,
) -> Result<Vec<BaseUrl>, Fault> {
    let variables = Claim::new(preset)?.variables;
    let addresses = variables.iter().flat_map(|variable| variable.addresses());
    let named: Vec<BaseUrl> = addresses.map(|address| address.origin).collect();
    if !named.is_empty() {
        return Ok(named);
    }
    let is_given = |url: &&Text| url.origin != Origin::Flag("--env");
    let given = upstream.url.iter().filter(is_given);
    Ok(given.flat_map(|url| BaseUrl::parse(url)).collect())
}
