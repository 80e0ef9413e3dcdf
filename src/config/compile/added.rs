//! The upstreams that `run` and `start` add to those that the user wrote.

use std::sync::Arc;
use std::time::Duration;

use super::auto::is_auto;
use super::tls::ListenTls;
use super::upstream::{Transport, Upstream};
use crate::config::added::{Added, AddedUpstream};
use crate::config::claims::Address;
use crate::config::file;
use crate::config::file::values::{Either, Located, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::node::Origin;
use crate::config::url::BaseUrl;

const DOWNLOAD_IDLE: Duration = Duration::from_secs(30);

type Declared = Vec<(Text, file::Upstream)>;

/// Gives each `--env` variable to an upstream, and appends the upstreams that are still missing.
pub fn extend(declared: &mut Declared, added: &Added) -> Result<(), Fault> {
    let mut upstreams = declared.iter().map(|(_, upstream)| upstream);
    let catch_all = upstreams.find(|upstream| upstream.intercepts_all());
    let claiming = catch_all.map_or(Vec::new(), |upstream| upstream.presets.clone());
    let template = match (catch_all, &declared[..]) {
        (Some(upstream), _) | (None, [(_, upstream)]) => policy_of(upstream),
        _ => file::Upstream::default(),
    };

    let mut strays = assign_variables(declared, &added.variables)?;
    for (_, upstream) in declared.iter_mut() {
        strays.extend(take_foreign_variables(upstream));
    }
    for (name, address) in strays {
        match declared.iter_mut().find(|(_, own)| serves(own, &address)) {
            Some((_, upstream)) => upstream.env.push(name),
            None => {
                let upstream = file::Upstream {
                    url: vec![text(&address.origin)],
                    env: vec![name.clone()],
                    ..template.clone()
                };
                declared.push((name, upstream));
            }
        }
    }

    for upstream in &added.upstreams {
        let is_named = |name: &Text| name.trim().eq_ignore_ascii_case(&upstream.preset);
        let in_effect = claiming.iter().any(|name| is_auto(name) || is_named(name));
        let mut variables = declared.iter().flat_map(|(_, other)| &other.env);
        let taken = variables.any(|name| name.value == upstream.name);
        if upstream.requested || (in_effect && !taken) {
            declared.push((text(&upstream.name), written(upstream, &template)));
        }
    }
    Ok(())
}

/// Under a bare run nobody sets `timeouts.idle`. A download that goes silent is then cut only if it can be resumed.
pub fn limit_silent_downloads(declared: &mut Declared) {
    if declared.iter().any(|(_, own)| own.intercepts_all()) {
        for (_, upstream) in declared {
            if upstream.timeouts.idle.is_none() {
                upstream.download_idle = Some(DOWNLOAD_IDLE);
            }
        }
    }
}

/// Gives an added upstream its certificates, which are in memory and so cannot be written as keys.
pub fn set_tls(upstream: &mut Upstream, added: &Added) {
    let mut upstreams = added.upstreams.iter();
    if let Some(own) = upstreams.find(|own| own.name == *upstream.name && upstream.env.is_empty()) {
        upstream.transport = Arc::new(Transport {
            tls: own.tls.clone(),
            ..Transport::clone(&upstream.transport)
        });
        if own.same_identity && matches!(upstream.listen_tls, ListenTls::Auto) {
            upstream.listen_tls = ListenTls::AutoFor(own.tls.identity.clone());
        }
    }
}

fn written(added: &AddedUpstream, template: &file::Upstream) -> file::Upstream {
    let mut upstream = template.clone();
    upstream.url = added.urls.iter().map(text).collect();
    upstream.presets.insert(0, text(&added.preset));
    upstream.preserve_host = added.preserve_host;
    if added.urls.iter().any(BaseUrl::is_tls) {
        upstream.listen_tls = Some(located(Either::Short(file::ListenTlsMode::Auto)));
    }
    upstream
}

/// How an upstream retries, without anything that belongs to its own server: credentials, certificates and probes.
fn policy_of(upstream: &file::Upstream) -> file::Upstream {
    let mut routes = upstream.routes.clone();
    for route in &mut routes {
        route.value.confirm = None;
    }
    file::Upstream {
        presets: upstream.presets.clone(),
        deadline: upstream.deadline.clone(),
        rate: upstream.rate.clone(),
        hedge: upstream.hedge,
        max_concurrent: upstream.max_concurrent,
        resume: upstream.resume,
        timeouts: upstream.timeouts.clone(),
        retry: upstream.retry.clone(),
        routes,
        readiness: file::Readiness {
            stable_for: upstream.readiness.stable_for,
            give_up_after: upstream.readiness.give_up_after,
            ..file::Readiness::default()
        },
        ..file::Upstream::default()
    }
}

/// Adds each name to the `env` of the upstream that it points into, or of the only one. Returns the others.
fn assign_variables(
    declared: &mut Declared,
    names: &[String],
) -> Result<Vec<(Text, Address)>, Fault> {
    let mut strays = Vec::new();
    for name in names {
        let address = address_in(name);
        let mut listening: Vec<&mut file::Upstream> = declared
            .iter_mut()
            .map(|(_, upstream)| upstream)
            .filter(|upstream| !upstream.url.is_empty())
            .collect();
        let holds = |upstream: &file::Upstream, address: &Address| {
            urls(upstream).any(|url| address.rest_under(&url).is_some())
        };
        let owner = match (&mut listening[..], &address) {
            ([only], _) => Some(only),
            (several, Some(address)) => several.iter_mut().find(|own| holds(own, address)),
            (_, None) => None,
        };
        match (owner, address) {
            (Some(upstream), _) => upstream.env.push(text(name)),
            (None, Some(address)) => strays.push((text(name), address)),
            (None, None) => {
                return Err(Fault::new(format!(
                    "--env {name}: its value is under no upstream's `url`"
                )));
            }
        }
    }
    Ok(strays)
}

/// Variables that name different servers must not share a listener, or one server gets the other's credentials.
/// If they all name one server, the user has chosen to send them to this upstream instead.
fn take_foreign_variables(upstream: &mut file::Upstream) -> Vec<(Text, Address)> {
    let names = upstream.env.iter();
    let mut set: Vec<(Text, Address)> = names
        .filter_map(|name| Some((name.clone(), address_in(name)?)))
        .collect();
    if set.iter().all(|(_, own)| own.is_at(&set[0].1.origin)) {
        return Vec::new();
    }
    set.retain(|(_, address)| !serves(upstream, address));
    let is_foreign = |name: &Text| set.iter().any(|(other, _)| other.value == name.value);
    upstream.env.retain(|name| !is_foreign(name));
    set
}

fn address_in(name: &str) -> Option<Address> {
    Address::in_variable(name)?.ok()
}

fn serves(upstream: &file::Upstream, address: &Address) -> bool {
    urls(upstream).any(|url| address.is_at(&url))
}

fn urls(upstream: &file::Upstream) -> impl Iterator<Item = BaseUrl> {
    upstream
        .url
        .iter()
        .flat_map(|url| BaseUrl::parse_endpoint(url))
}

fn text(value: impl ToString) -> Text {
    located(value.to_string())
}

fn located<T>(value: T) -> Located<T> {
    Located {
        value,
        origin: Origin::Flag("--env"),
        expanded: false,
    }
}
