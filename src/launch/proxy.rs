//! The proxy variables: where the forward proxy is, and which hosts go around it.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::environment::{Environment, inherited};
use crate::policy::host::{self, HostPattern};

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// How the command reaches the forward proxy.
pub struct ProxySettings {
    pub address: Option<SocketAddr>,
    /// The entries of `NO_PROXY`.
    pub exempt: Vec<String>,
}

impl ProxySettings {
    pub fn new(address: Option<SocketAddr>, intercepted: &[&HostPattern]) -> Self {
        let lists = ["NO_PROXY", "no_proxy"].into_iter().filter_map(inherited);
        let users = lists.collect::<Vec<_>>().join(",");
        Self {
            address: address.filter(|_| unusable_proxy().is_none()),
            exempt: exemptions(&users, intercepted),
        }
    }

    /// `user_info` is the run's secret, by which a step under another user is lent the user's proxy password.
    pub fn export(&self, user_info: Option<&str>, environment: &mut Environment) {
        if let Some(address) = self.address {
            let user_info = user_info.map(|own| format!("{own}@")).unwrap_or_default();
            for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
                environment.set(name, format!("http://{user_info}{address}"));
            }
            environment.set("NODE_USE_ENV_PROXY", "1");
        }
        // Even without the forward proxy, the user's own must not be asked for abide's listeners.
        if self.address.is_some() || user_has_proxy() {
            for name in ["NO_PROXY", "no_proxy"] {
                environment.set(name, self.exempt.join(","));
            }
        }
    }
}

/// The proxy that the user's environment names for `http` or `https`.
pub fn users_proxy(scheme: &str) -> Option<String> {
    let either_case = |name: String| inherited(&name).or(inherited(&name.to_uppercase()));
    either_case(format!("{scheme}_proxy")).or(either_case("all_proxy".into()))
}

pub fn user_has_proxy() -> bool {
    users_proxy("http").or(users_proxy("https")).is_some()
}

/// Why abide cannot take the user's way out in the tools' place. The proxy variables then stay as they are.
pub fn unusable_proxy() -> Option<String> {
    ["https", "http"].into_iter().find_map(|scheme| {
        let url = users_proxy(scheme)?;
        let (lower, upper) = (
            format!("{scheme}_proxy"),
            format!("{scheme}_proxy").to_uppercase(),
        );
        let values = inherited(&lower).zip(inherited(&upper));
        if url.to_lowercase().starts_with("socks4") {
            Some("abide does not speak SOCKS 4".to_owned())
        } else {
            let differ =
                values.is_some_and(|(a, b)| a.trim_end_matches('/') != b.trim_end_matches('/'));
            differ
                .then(|| format!("{lower} and {upper} differ, and tools disagree on which counts"))
        }
    })
}

/// The user's entries and loopback, less those that would lead an intercepted host around abide. abide itself
/// still honours all of the user's.
fn exemptions(users: &str, intercepted: &[&HostPattern]) -> Vec<String> {
    let mut entries: Vec<&str> = users.split([',', ' ', '\t', '\n']).collect();
    entries.extend(LOOPBACK);
    if intercepted.iter().any(|pattern| pattern.is_catch_all()) {
        entries.retain(|entry| *entry != "*");
        // Few tools understand a range, so the well-known addresses are listed too.
        entries.extend(host::METADATA);
        entries.push("169.254.0.0/16");
        // Scripts poll their own servers here, and must see a refused connection as one.
        entries.push("0.0.0.0");
    }
    let named = intercepted.iter().filter(|pattern| !pattern.is_catch_all());
    let mut kept: Vec<String> = Vec::new();
    for entry in entries {
        let is_new = !entry.is_empty() && !kept.iter().any(|other| other == entry);
        if is_new && !named.clone().any(|pattern| overlaps(entry, pattern)) {
            kept.push(entry.to_owned());
        }
    }
    // Most tools honour `*` only on its own.
    if kept.iter().any(|entry| entry == "*") {
        return vec!["*".into()];
    }
    kept
}

/// Whether any tool could take `entry` to cover a host that `pattern` matches.
fn overlaps(entry: &str, pattern: &HostPattern) -> bool {
    let domain = pattern.domain();
    let address = domain.parse::<IpAddr>().ok();
    if let Ok(range) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| range.contains(&address));
    }
    let name = host::normalize(without_port(entry));
    if let Ok(own) = name.parse::<IpAddr>() {
        return address == Some(own);
    }
    if let Some(prefix) = name.strip_suffix('*') {
        return domain.starts_with(prefix);
    }
    let name = format!(".{}", name.trim_start_matches(['*', '.']));
    let domain = format!(".{domain}");
    name.ends_with(&domain) || domain.ends_with(&name)
}

fn without_port(entry: &str) -> &str {
    match entry.rsplit_once(':') {
        Some((host, _)) if host.ends_with(']') || !host.contains(':') => host,
        _ => entry,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeps(entry: &str, pattern: &str) -> bool {
        exemptions(entry, &[&pattern.parse().unwrap()]).contains(&entry.to_owned())
    }

    #[test]
    fn an_entry_goes_only_if_it_covers_an_intercepted_host() {
        for (entry, pattern) in [
            ("127.0.9.0/24", "127.0.9.9"),
            ("10.0.0.0/8", "10.1.2.3:8443"),
            ("10.1.*", "10.1.2.3"),
            ("10.1.2.3:443", "10.1.2.3"),
            ("fd12::/16", "fd12::7"),
            ("[fd12:0::7]:443", "fd12::7"),
            ("*.Example.com.", "api.example.com"),
            ("*", "api.example.com"),
            ("*", "*"),
        ] {
            assert!(!keeps(entry, pattern), "{entry} hides {pattern}");
        }
        for (entry, pattern) in [
            ("127.0.8.0/24", "127.0.9.9"),
            ("10.0.0.0/8", "example.com"),
            ("10.1.2.30", "10.1.2.3"),
            ("ample.com", "example.com"),
            ("corp.example", "*"),
        ] {
            assert!(keeps(entry, pattern), "{entry} is no threat to {pattern}");
        }
    }
}
