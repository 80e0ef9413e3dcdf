//! A gate's endpoints: one for each URL, or for each address of a name that has several.

use std::net::IpAddr;
use std::sync::Arc;

use super::driver::{EndpointState, GateState};
use crate::config::{BaseUrl, Transport, Upstream};
use crate::policy::gate::{Listing, Settings};
use crate::policy::rule::Action;
use crate::telemetry::endpoint_labels;
use crate::upstream::Endpoint;

/// One URL of the configuration.
pub struct Source {
    pub url: BaseUrl,
    transport: Arc<Transport>,
    label: String,
    is_fallback: bool,
    /// What its name last resolved to, in one family. Empty until it has been looked up.
    pub addresses: Vec<IpAddr>,
}

pub fn settings(config: &Upstream) -> Settings {
    Settings {
        has_probes: !config.readiness.probes.is_empty(),
        has_hold_rules: config.rules.iter().any(|rule| rule.action == Action::Hold),
        thresholds: config.readiness.thresholds,
        stable_for: config.readiness.stable_for,
        give_up_after: config.readiness.give_up_after,
        quorum: config.readiness.quorum,
        max_concurrent: config.max_concurrent,
        rate: config.rate,
        backoff: config.backoff,
    }
}

/// `urls` and then the fallback's, each with the addresses that the gate has for it already.
pub fn sources(state: &GateState, config: &Upstream, urls: &[BaseUrl]) -> Vec<Source> {
    let own = urls.iter().map(|url| (url, &config.transport, false));
    let fallback = config.fallback.iter();
    let standby = fallback.flat_map(|own| own.urls.iter().map(|url| (url, &own.transport, true)));
    let all = own.chain(standby).zip(endpoint_labels(urls, config));
    all.map(|((url, transport, is_fallback), label)| Source {
        url: url.clone(),
        transport: transport.clone(),
        label,
        is_fallback,
        addresses: at(state, url)
            .filter_map(|old| old.listing.address)
            .collect(),
    })
    .collect()
}

fn at<'s>(state: &'s GateState, url: &BaseUrl) -> impl Iterator<Item = &'s EndpointState> {
    state.endpoints().iter().filter(move |own| {
        let own = &own.listing.handle.url;
        own.same_origin(url) && own.path == url.path
    })
}

/// Gives the gate an endpoint for each source or address. One that stays keeps its health and its connections. A new
/// address takes over the health of one that has gone, so that a name which moves does not close the gate. The
/// connections of the sources for which `has_moved` holds are dropped.
pub fn configure(
    state: &mut GateState,
    config: &Upstream,
    sources: &[Source],
    has_moved: impl Fn(usize) -> bool,
) {
    let mut listings = Vec::new();
    for (url_index, source) in sources.iter().enumerate() {
        let wanted: Vec<Option<IpAddr>> = match &source.addresses[..] {
            [] | [_] => vec![None],
            several => several.iter().copied().map(Some).collect(),
        };
        let mut gone = at(state, &source.url).filter(|old| !wanted.contains(&old.listing.address));
        for &address in &wanted {
            let kept = at(state, &source.url).find(|old| old.listing.address == address);
            let previous = kept.filter(|_| address.is_some() || !has_moved(url_index));
            let previous = previous.map(|old| &*old.listing.handle);
            let (url, transport) = (source.url.clone(), source.transport.clone());
            let listing = Listing {
                handle: Arc::new(match address {
                    Some(address) => Endpoint::pinned(url, transport, address, previous),
                    None => Endpoint::new(url, transport, previous),
                }),
                label: source.label.clone(),
                url_index,
                address,
                is_fallback: source.is_fallback,
            };
            listings.push((listing, kept.or_else(|| gone.next()).map(|old| old.id)));
        }
    }
    state.configure(settings(config), listings);
}
