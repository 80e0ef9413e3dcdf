//! Finds what to wait for: configured upstreams, targets, and the services that the environment names.

use std::sync::Arc;

use crate::cli::error::{Error, Result};
use crate::cli::output;
use crate::config::claims::{Address, AddressVariable, Claim};
use crate::config::{
    BaseUrl, Config, Flags, Inputs, Purpose, Source, is_preset_file, preset_claims, presets,
};
use crate::launch::inherited;
use crate::proxy::{Shared, Upstream};
use crate::server::StartError;

/// One thing that must become ready.
pub struct Awaited {
    pub label: String,
    pub service: Arc<Upstream>,
    /// Present for a TARGET, which is not probed again after its first success.
    pub target_flags: Option<Flags>,
}

impl Awaited {
    /// `flags` describe one upstream.
    pub fn from_flags(label: String, flags: Flags) -> Result<Self> {
        let target_flags = flags.target.is_some().then(|| flags.clone());
        let source = Source {
            file: None,
            flags,
            purpose: Purpose::Private,
        };
        let config = source
            .load(&mut Inputs::default())
            .map_err(|diagnostic| Error::Usage(format!("{label}: {diagnostic}")))?;
        let service = start(&config)?.swap_remove(0);
        Ok(Self {
            label,
            service,
            target_flags,
        })
    }

    /// Starts the probing of a TARGET afresh. For the last check one success is enough.
    pub fn probe_again(&mut self, is_last_check: bool) -> Result {
        if let Some(mut flags) = self.target_flags.clone() {
            flags.stable_for.take_if(|_| is_last_check);
            self.service = Self::from_flags(self.label.clone(), flags)?.service;
        }
        Ok(())
    }

    fn is_at(&self, url: &BaseUrl) -> bool {
        self.service
            .config
            .urls
            .iter()
            .any(|own| own.same_origin(url))
    }
}

/// Starts probing a configuration's upstreams, without opening any listener.
pub fn start(config: &Config) -> Result<Vec<Arc<Upstream>>> {
    let shared = Shared::new(config, Vec::new()).map_err(StartError::from)?;
    let upstreams = config.upstreams.iter();
    Ok(upstreams
        .map(|upstream| Upstream::new(upstream.clone(), &shared, None))
        .collect())
}

/// An upstream with `intercept` has no server of its own. It stands for the services in the environment that it
/// intercepts.
pub fn of_upstreams(upstreams: Vec<Arc<Upstream>>, flags: &Flags) -> Result<Vec<Awaited>> {
    let mut awaited = Vec::new();
    let mut intercepting = Vec::new();
    for service in upstreams {
        if service.config.intercept.is_empty() {
            let label = service.config.name.to_string();
            awaited.push(Awaited {
                label,
                service,
                target_flags: None,
            });
        } else {
            intercepting.push(service.config.clone());
        }
    }
    if !intercepting.is_empty() {
        let is_intercepted = |url: &BaseUrl| intercepting.iter().any(|own| own.intercepts(url));
        // A header may hold a token, so it goes only to the service that was named with it.
        let named = named_presets(flags)?;
        let takes_all = named.is_empty() || flags.probe_headers.is_empty();
        let is_wanted = |preset: &String, url: &BaseUrl| {
            is_intercepted(url) && (takes_all || named.contains(preset))
        };
        add_from_environment(&mut awaited, flags, is_wanted)?;
        if awaited.is_empty() {
            require_addresses(flags, |claim| !claim.variables.is_empty())?;
        }
    }
    Ok(awaited)
}

/// The services of the presets that `--preset` names, or else every service whose variable is set.
pub fn required_from_environment(flags: &Flags) -> Result<Vec<Awaited>> {
    require_addresses(flags, |_| true)?;
    let named = named_presets(flags)?;
    let mut awaited = Vec::new();
    let is_wanted = |preset: &String, _: &BaseUrl| named.is_empty() || named.contains(preset);
    add_from_environment(&mut awaited, flags, is_wanted)?;
    if awaited.is_empty() {
        return Err(Error::Usage(
            "no configuration: give a target, `--upstream URL` or `--config FILE`, \
             or set a preset's variable such as VAULT_ADDR"
                .into(),
        ));
    }
    Ok(awaited)
}

/// The presets that `--preset` names, spelled as `preset_claims` spells them.
fn named_presets(flags: &Flags) -> Result<Vec<String>> {
    let mut named = Vec::new();
    for name in flags.presets.iter().flat_map(|names| names.split(',')) {
        if is_preset_file(name) {
            named.push(name.to_owned());
        } else if name.trim() != "auto" {
            named.push(presets::named(name)?.name.to_owned());
        }
    }
    Ok(named)
}

/// Fails if a preset that is named, and that `needs_one`, has no address in the environment.
fn require_addresses(flags: &Flags, needs_one: impl Fn(&Claim) -> bool) -> Result {
    let named = named_presets(flags)?;
    for (preset, claim) in preset_claims(&flags.presets)? {
        let has_none = claim.variables.iter().all(|own| own.addresses().is_empty());
        if !named.contains(&preset) || !has_none || !needs_one(&claim) {
            continue;
        }
        if let Some(why) = claim.variables.iter().find_map(why_unusable) {
            return Err(Error::Usage(why));
        }
        let remedy = match claim.variables.first() {
            Some(variable) => format!("put its URL in {}, or give a target", variable.name),
            None => "give a target".to_owned(),
        };
        return Err(Error::Usage(format!("`{preset}` has no address; {remedy}")));
    }
    Ok(())
}

/// Adds each wanted service that a preset's variable names, unless its server is awaited already.
fn add_from_environment(
    awaited: &mut Vec<Awaited>,
    flags: &Flags,
    is_wanted: impl Fn(&String, &BaseUrl) -> bool,
) -> Result {
    let mut found: Vec<(String, Flags, BaseUrl)> = Vec::new();
    for (preset, claim) in preset_claims(&flags.presets)? {
        for variable in &claim.variables {
            let Some(Address { origin, .. }) = variable.addresses().into_iter().next() else {
                if let Some(why) = why_unusable(variable) {
                    output::note(format_args!("abide: not waited for: {why}"));
                }
                continue;
            };
            let is_known = awaited.iter().any(|own| own.is_at(&origin))
                || found.iter().any(|(.., other)| other.same_origin(&origin));
            if !is_known && is_wanted(&preset, &origin) {
                let flags = flags_for(&preset, variable, flags);
                found.push((variable.name.clone(), flags, origin));
            }
        }
    }
    if let [(first, ..), (second, ..), ..] = &found[..]
        && !flags.probe_headers.is_empty()
    {
        return Err(Error::Usage(format!(
            "--probe-header would go to both {first} and {second}; name one service with --preset"
        )));
    }
    for (label, flags, _) in found {
        awaited.push(Awaited::from_flags(label, flags)?);
    }
    Ok(())
}

/// Why a variable that is set gives no address. The value is not shown, since it may hold a password.
fn why_unusable(variable: &AddressVariable) -> Option<String> {
    let why = match Address::in_variable(&variable.name)? {
        Ok(_) => "it names a socket; give that to `abide wait` as a target",
        Err(why) => why,
    };
    Some(format!("{}: {}", variable.name, why.replace('\n', "; ")))
}

/// The flags that reach a service as its own tools would. The user's come first.
fn flags_for(preset: &str, variable: &AddressVariable, users: &Flags) -> Flags {
    let mut flags = users.for_probing();
    flags.presets = vec![preset.to_owned()];
    for address in variable.addresses() {
        let BaseUrl {
            scheme, authority, ..
        } = &address.origin;
        let url = format!("{scheme}://{}{authority}", address.user_info());
        if !flags.upstream.contains(&url) {
            flags.upstream.push(url);
        }
    }
    let value_of = |name: &Option<String>| inherited(name.as_ref()?);
    if flags.upstream.iter().any(|url| url.starts_with("https:")) {
        flags.ca = flags.ca.or(value_of(&variable.ca));
        flags.cert = flags.cert.or(value_of(&variable.cert));
        flags.key = flags.key.or(value_of(&variable.key));
    }
    flags
}
