//! Finds what to wait for: configured upstreams, targets, and the services that the environment names.

use std::env;
use std::sync::Arc;

use crate::cli::error::{Error, Result};
use crate::cli::output;
use crate::config::claims::{Address, AddressVariable, BUILT_IN};
use crate::config::{BaseUrl, Config, Flags, Inputs, Purpose, Source, presets};
use crate::proxy::{Shared, Upstream};
use crate::server::StartError;

/// One thing that must become ready.
pub struct Awaited {
    pub label: String,
    pub service: Arc<Upstream>,
}

impl Awaited {
    /// `flags` describe one upstream.
    pub fn from_flags(label: String, flags: Flags) -> Result<Self> {
        let source = Source {
            file: None,
            flags,
            purpose: Purpose::Private,
        };
        let config = source
            .load(&mut Inputs::default())
            .map_err(|diagnostic| Error::Usage(format!("{label}: {diagnostic}")))?;
        let service = start(&config)?.swap_remove(0);
        Ok(Self { label, service })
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
    let mut patterns = Vec::new();
    for service in upstreams {
        if service.config.intercept.is_empty() {
            let label = service.config.name.to_string();
            awaited.push(Awaited { label, service });
        } else {
            patterns.extend(service.config.intercept.iter().cloned());
        }
    }
    if !patterns.is_empty() {
        let is_intercepted = |_: &str, url: &BaseUrl| {
            patterns
                .iter()
                .any(|own| own.matches(&url.host(), url.port()))
        };
        add_from_environment(&mut awaited, flags, is_intercepted)?;
    }
    Ok(awaited)
}

/// The services of the presets that `--preset` names, or else every service whose variable is set.
pub fn required_from_environment(flags: &Flags) -> Result<Vec<Awaited>> {
    let mut named = Vec::new();
    for name in flags.presets.iter().flat_map(|names| names.split(',')) {
        if name.trim() != "auto" {
            named.push(presets::named(name)?.name);
        }
    }
    for (preset, claim) in BUILT_IN.iter().filter(|(name, _)| named.contains(name)) {
        if claim.variables.iter().all(|own| own.addresses().is_empty()) {
            if let Some(why) = claim.variables.iter().find_map(why_unusable) {
                return Err(Error::Usage(why));
            }
            let remedy = match claim.variables.first() {
                Some(variable) => format!("put its URL in {}, or give a target", variable.name),
                None => "give a target".to_owned(),
            };
            return Err(Error::Usage(format!("`{preset}` has no address; {remedy}")));
        }
    }
    let mut awaited = Vec::new();
    let is_wanted = |preset: &str, _: &BaseUrl| named.is_empty() || named.contains(&preset);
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

/// Adds each wanted service that a preset's variable names, unless its server is awaited already.
fn add_from_environment(
    awaited: &mut Vec<Awaited>,
    flags: &Flags,
    is_wanted: impl Fn(&str, &BaseUrl) -> bool,
) -> Result {
    for (preset, claim) in BUILT_IN.iter() {
        for variable in &claim.variables {
            let Some(first) = variable.addresses().into_iter().next() else {
                if let Some(why) = why_unusable(variable) {
                    output::note(format_args!("abide: not waited for: {why}"));
                }
                continue;
            };
            let is_new = !awaited.iter().any(|own| own.is_at(&first.origin));
            if is_new && is_wanted(preset, &first.origin) {
                let flags = flags_for(preset, variable, flags);
                awaited.push(Awaited::from_flags(variable.name.clone(), flags)?);
            }
        }
    }
    Ok(())
}

/// Why a variable that is set gives no address. The value is not shown, since it may hold a password.
fn why_unusable(variable: &AddressVariable) -> Option<String> {
    let why = Address::in_variable(&variable.name)?.err()?;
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
    let value_of = |name: &Option<String>| {
        env::var(name.as_ref()?)
            .ok()
            .filter(|value| !value.is_empty())
    };
    if flags.upstream.iter().any(|url| url.starts_with("https:")) {
        flags.ca = flags.ca.or(value_of(&variable.ca));
        flags.cert = flags.cert.or(value_of(&variable.cert));
        flags.key = flags.key.or(value_of(&variable.key));
    }
    flags
}
