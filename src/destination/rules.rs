//! The rules, routes and settings that apply to one destination. The proxy, `explain` and `undelivered resend` all
//! find them here.
//!
//! They come in three steps. The host's name chooses presets once. A request's head may then show a sign of another
//! preset, and so may its response. A sign that speaks for the whole host is remembered until the next reload.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::config::{BaseUrl, Upstream};
use crate::policy::judge::{self, Missing};
use crate::policy::matcher::{RequestView, ResponseView};
use crate::policy::sign::{Sign, Signs};

pub struct HostRules(ArcSwap<Resolved>);

struct Resolved {
    /// With the presets that the host's name chooses.
    config: Arc<Upstream>,
    /// The upstream as a whole, which can compile any other choice.
    upstream: Arc<Upstream>,
    host: Option<BaseUrl>,
    signs: Signs,
    /// The presets that the host has shown a lasting sign of, as in [`Sign::preset`].
    recognized: AtomicU64,
    /// The settings for each set of presets that an exchange has had, so that the next one finds them quickly.
    guesses: Mutex<HashMap<u64, Arc<Upstream>>>,
}

/// The settings for one exchange, with the presets that have been recognised.
#[derive(Clone)]
pub struct Guess {
    pub config: Arc<Upstream>,
    presets: u64,
}

impl HostRules {
    /// `host` is present if the upstream intercepts.
    pub fn new(upstream: &Arc<Upstream>, host: Option<&BaseUrl>) -> Self {
        Self(ArcSwap::new(Resolved::new(upstream, host)))
    }

    pub fn reconfigure(&self, upstream: &Arc<Upstream>, host: Option<&BaseUrl>) {
        self.0.store(Resolved::new(upstream, host));
    }

    /// The upstream's settings, with the presets that the host's name chooses.
    pub fn current(&self) -> Arc<Upstream> {
        self.0.load().config.clone()
    }

    /// What replaces [`Self::current`] for a request, if anything does.
    pub fn for_request(&self, request: &RequestView<'_>) -> Option<Guess> {
        let resolved = self.0.load();
        let mut presets = resolved.recognized.load(Relaxed);
        for sign in resolved.signs.for_path(request.path) {
            if presets & sign.preset == 0 && sign.request.matches(request) == Some(true) {
                presets |= resolved.take(sign);
            }
        }
        resolved.guess(presets)
    }

    /// What replaces the request's settings for judging its response, if anything does.
    pub fn for_response(
        &self,
        earlier: Option<&Guess>,
        request: &RequestView<'_>,
        response: &ResponseView<'_>,
    ) -> Result<Option<Guess>, Missing> {
        let resolved = self.0.load();
        let earlier = earlier.map_or(0, |guess| guess.presets);
        let mut presets = earlier | resolved.recognized.load(Relaxed);
        for sign in &resolved.signs.in_response {
            if presets & sign.preset == 0
                && judge::applies(&sign.request, &sign.response, request, response)?
            {
                presets |= resolved.take(sign);
            }
        }
        Ok((presets != earlier)
            .then(|| resolved.guess(presets))
            .flatten())
    }

    /// The settings by which a whole exchange is judged. The views must have nothing unread.
    pub fn for_exchange(
        &self,
        request: &RequestView<'_>,
        response: &ResponseView<'_>,
    ) -> Arc<Upstream> {
        let early = self.for_request(request);
        let late = self.for_response(early.as_ref(), request, response);
        let guess = late.ok().flatten().or(early);
        guess.map_or_else(|| self.current(), |guess| guess.config)
    }

    /// The signs that a whole exchange shows.
    pub fn signs_in(
        &self,
        request: &RequestView<'_>,
        response: &ResponseView<'_>,
    ) -> Vec<Arc<Sign>> {
        let signs = &self.0.load().signs;
        let is_shown = |sign: &&Arc<Sign>| {
            judge::applies(&sign.request, &sign.response, request, response) == Ok(true)
        };
        let shown = signs
            .for_path(request.path)
            .chain(&signs.in_response)
            .filter(is_shown);
        shown.cloned().collect()
    }
}

impl Resolved {
    fn new(upstream: &Arc<Upstream>, host: Option<&BaseUrl>) -> Arc<Self> {
        let choice = upstream.per_host.as_ref();
        let own = choice.and_then(|choice| choice.settings(host));
        Arc::new(Self {
            config: own.unwrap_or_else(|| upstream.clone()),
            upstream: upstream.clone(),
            host: host.cloned(),
            signs: choice.map(|choice| choice.signs(host)).unwrap_or_default(),
            recognized: AtomicU64::new(0),
            guesses: Mutex::default(),
        })
    }

    /// The preset of a sign that has been seen.
    fn take(&self, sign: &Sign) -> u64 {
        if sign.is_lasting {
            self.recognized.fetch_or(sign.preset, Relaxed);
        }
        sign.preset
    }

    fn guess(&self, presets: u64) -> Option<Guess> {
        if presets == 0 {
            return None;
        }
        let config = match self.guesses.lock().entry(presets) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(free) => {
                let choice = self.upstream.per_host.as_ref()?;
                let config = choice.guessed_settings(&self.config, self.host.as_ref(), presets)?;
                free.insert(config).clone()
            }
        };
        Some(Guess { config, presets })
    }
}
