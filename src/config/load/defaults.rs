//! What an upstream has without saying so: the file's `defaults`, and under `run` the presets of `auto`.
//!
//! ```yaml
//! defaults: {deadline: 1m, timeouts: {connect: 2s}, retry: {transient_errors: [busy]}}
//! upstreams:
//!   api: {deadline: 5s, timeouts: {idle: 9s}, retry: {transient_errors: [closing]}}
//! ```
//!
//! Here `api` keeps its 5s, has both timeouts, and tries `closing` and then `busy`.

use super::diagnostic::Fault;
use super::edit::{Flag, entries, has_key, items};
use super::node::{Node, Value};
use crate::redact::is_secret_header;

/// The lists to which `defaults` add. Any other list is a single value, which an upstream's own replaces.
const ADDED_TO: [&str; 7] = [
    "presets",
    "routes",
    "rules",
    "permanent_errors",
    "transient_errors",
    "disable_rules",
    "remove",
];
/// The keys that say which server an upstream is.
const OF_ONE_SERVER: [&str; 5] = ["url", "fallback", "intercept", "listen", "env"];

/// The upstream of a bare run, which takes every host that no other has.
pub fn catch_all() -> Result<Node, Fault> {
    let flag = Flag("--intercept");
    let mut upstream = flag.map();
    flag.set(&mut upstream, &["intercept"], "*")?;
    add_auto(&mut upstream)?;
    Ok(upstream)
}

pub fn intercepts_all(upstream: &mut Node) -> bool {
    let hosts = upstream.get_mut("intercept").map(items).unwrap_or_default();
    hosts
        .iter()
        .any(|host| host.text().map(str::trim) == Some("*"))
}

/// An upstream with `intercept` and no `presets` gets `auto`. One that says `presets: []` keeps none.
pub fn add_auto(upstream: &mut Node) -> Result<(), Fault> {
    if has_key(upstream, "intercept") && !has_key(upstream, "presets") {
        Flag("--preset").set(upstream, &["presets"], "auto")?;
    }
    Ok(())
}

/// Lays `defaults` beneath every upstream.
pub fn apply(root: &mut Node) -> Result<(), Fault> {
    let Some(mut defaults) = root.get("defaults").cloned() else {
        return Ok(());
    };
    for (key, _) in entries(&mut defaults)? {
        if let Some(name) = key.text().filter(|name| OF_ONE_SERVER.contains(name)) {
            let fault = Fault::new(format!("`{name}` is for one upstream, not for all"));
            return Err(fault.help("move it under `upstreams`").at(key.origin));
        }
    }
    let for_hosts = for_intercepted_hosts(&defaults);
    let Some(upstreams) = root.get_mut("upstreams") else {
        return Ok(());
    };
    for (_, upstream) in entries(upstreams)? {
        if intercepts_all(upstream) {
            refuse_credentials(&defaults)?;
        }
        let intercepts = has_key(upstream, "intercept");
        merge(upstream, if intercepts { &for_hosts } else { &defaults });
    }
    Ok(())
}

/// Leaves out the keys that need a `url`, so that one file can hold both kinds of upstream.
fn for_intercepted_hosts(defaults: &Node) -> Node {
    let mut defaults = defaults.clone();
    defaults.retain_keys(|key| key != "listen_tls");
    if let Some(readiness) = defaults.get_mut("readiness") {
        readiness.retain_keys(|key| !matches!(key, "probes" | "headers" | "quorum"));
    }
    defaults
}

/// A credential that was meant for the file's upstreams must not go to whichever host the command calls.
fn refuse_credentials(defaults: &Node) -> Result<(), Fault> {
    let find = |section, key| defaults.get(section)?.get(key);
    let headers = match find("request_headers", "set").map(|set| &set.value) {
        Some(Value::Map(headers)) => &headers[..],
        _ => &[],
    };
    let secret = headers.iter().find(|(name, value)| {
        let [name, text] = [name, value].map(|node| node.text().unwrap_or_default());
        value.expanded || is_secret_header(name, text.as_bytes())
    });
    let Some(found) = secret.map(|(name, _)| name).or(find("tls", "cert")) else {
        return Ok(());
    };
    let fault = Fault::new("in `defaults`, this credential would go to every host");
    Err(fault.help("move it under its upstream").at(found.origin))
}

/// Gives `own` the keys of `defaults` that it lacks, at any depth. Case is ignored, as some keys are header names.
fn merge(own: &mut Node, defaults: &Node) {
    let (Ok(own), Value::Map(defaults)) = (entries(own), &defaults.value) else {
        return;
    };
    for (key, default) in defaults.iter().filter(|(_, value)| !value.is_null()) {
        let name = key.text().unwrap_or_default();
        let is_same = |key: &Node| key.text().is_some_and(|own| own.eq_ignore_ascii_case(name));
        match own.iter_mut().find(|(key, _)| is_same(key)) {
            None => own.push((key.clone(), default.clone())),
            Some((_, value)) if value.is_null() => *value = default.clone(),
            Some((_, list)) if ADDED_TO.contains(&name) => extend(list, default.clone()),
            Some(_) if name == "probes" => {}
            Some((_, value)) => merge(value, default),
        }
    }
}

/// An upstream's rule or route replaces a default one of the same name, and its `[]` takes none of them.
fn extend(own: &mut Node, mut defaults: Node) {
    let mut all = items(own).to_vec();
    if all.is_empty() {
        return;
    }
    let name = |item: &Node| Some(item.get("name")?.text()?.to_owned());
    let taken: Vec<String> = all.iter().filter_map(name).collect();
    let is_new = |item: &&Node| name(item).is_none_or(|name| !taken.contains(&name));
    all.extend(items(&mut defaults).iter().filter(is_new).cloned());
    own.value = Value::List(all);
}
