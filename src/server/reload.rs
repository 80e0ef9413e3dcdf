//! Reloads the configuration when asked, and when any file that it was made from changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::{error, info, warn};

use super::life_cycle::Server;
use super::state::BoundUpstream;
use crate::config::{Config, Diagnostic, Digests, Inputs, Source};
use crate::policy::judge::{self, Finding};
use crate::sys::blocking;
use crate::telemetry::log;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An editor may write a file in pieces, and the first piece can be a valid configuration.
const SETTLE_TIME: Duration = Duration::from_millis(100);

type Loaded = Result<Config, Diagnostic>;

pub struct Watcher {
    pub source: Source,
    /// The files as they were last looked at.
    seen: Digests,
    /// The files as they were for the configuration in force.
    good: Inputs,
}

impl Watcher {
    pub fn load(source: Source) -> Result<(Config, Self), Diagnostic> {
        let mut inputs = Inputs::default();
        let config = source.load(&mut inputs)?;
        Ok((
            config,
            Self {
                source,
                seen: inputs.digests.clone(),
                good: inputs,
            },
        ))
    }

    /// Resolves once the files differ from those last loaded, and have stopped changing.
    pub async fn changed(&self) {
        loop {
            sleep(POLL_INTERVAL).await;
            let now = self.seen.refreshed();
            if now != self.seen {
                sleep(SETTLE_TIME).await;
                if now == self.seen.refreshed() {
                    return;
                }
            }
        }
    }

    /// Loads the configuration again. One that cannot be used is reported, and the old one stays.
    ///
    /// Cancelling it loses nothing: `changed` then reports the same change again.
    pub async fn reconfigure(&mut self, server: &Server) {
        let (loaded, inputs) = self.load_off_thread(Source::load).await;
        self.seen = inputs.digests.clone();
        let installed = self.install(loaded, inputs, server);
        let metrics = &server.shared.metrics;
        metrics.reload_ok.set(installed.is_ok().into());
        server.loading.lock().reload_error = installed.as_ref().err().cloned();
        let config = match installed {
            Ok(config) => config,
            Err(error) => {
                error!(error, "reload failed; the old configuration stays");
                return self.renew_secrets(server).await;
            }
        };
        log::configure(config.log);
        let first = &server.first_config;
        let admin = |config: &Config| config.admin.as_ref().map(|admin| admin.listen.clone());
        let fixed = [
            ("admin.listen", admin(&config) != admin(first)),
            ("forward_proxy", config.forward_proxy != first.forward_proxy),
            ("data_dir", config.data_dir != first.data_dir),
            ("workers", config.workers != first.workers),
        ];
        let mut needs_restart = moved_listeners(server);
        for (key, _) in fixed.into_iter().filter(|(_, changed)| *changed) {
            needs_restart.push(key.to_owned());
            warn!(
                key,
                "this change needs a restart; the old value stays in effect"
            );
        }
        for warning in &config.warnings {
            warn!("{warning}");
        }
        server.loading.lock().needs_restart = needs_restart;
        judge_errors_again(server);
        metrics.reloads.inc();
        info!("configuration reloaded");
    }

    /// A mistake in the configuration file must not leave abide with a token that expires.
    async fn renew_secrets(&mut self, server: &Server) {
        let now = self.good.digests.refreshed();
        let rotated = now.differ_from(&self.good.digests, self.source.file.as_deref());
        self.seen.include(now);
        if !rotated {
            return;
        }
        let (loaded, inputs) = self.load_off_thread(Source::load_earlier).await;
        if self.install(loaded, inputs, server).is_ok() {
            info!("the old configuration has taken up its changed secrets and certificates");
        }
    }

    /// A large file takes seconds to compile, and this thread also answers `/healthz`.
    async fn load_off_thread(&self, load: fn(&Source, &mut Inputs) -> Loaded) -> (Loaded, Inputs) {
        let (source, mut inputs) = (self.source.clone(), self.good.successor());
        let job = move || (load(&source, &mut inputs), inputs);
        blocking::SPOOL.run(job).await
    }

    fn install(
        &mut self,
        loaded: Loaded,
        inputs: Inputs,
        server: &Server,
    ) -> Result<Arc<Config>, String> {
        let config = Arc::new(loaded.map_err(|error| error.to_string())?);
        server
            .install(config.clone())
            .map_err(|error| error.to_string())?;
        for file in &inputs.emptied {
            warn!(file = %file.display(), "the file has become empty; its last content stays in effect");
        }
        self.good = inputs;
        Ok(config)
    }
}

/// An error that is listed as having no rule may have one in the new configuration.
fn judge_errors_again(server: &Server) {
    let upstreams = server.upstreams();
    server
        .shared
        .errors
        .judge_again(|name, url, request, response| {
            let upstream = &upstreams
                .iter()
                .find(|bound| bound.name() == name)?
                .upstream;
            let host = (!upstream.config.intercept.is_empty()).then_some(url);
            let settings = upstream.target(host).ok()?.rules.current();
            match judge::find(&settings.rules, request, true, response).ok()? {
                Finding::Unmatched => None,
                Finding::Permanent(rule)
                | Finding::Transient { rule, .. }
                | Finding::Unsafe(rule) => Some(rule.name.to_string()),
            }
        });
}

/// The `listen` keys that no longer say where their upstreams listen.
fn moved_listeners(server: &Server) -> Vec<String> {
    let has_moved = |bound: &&BoundUpstream| {
        let listens = bound.listener.as_ref().map(|listener| &listener.configured);
        listens != bound.upstream.config.listen.as_ref()
    };
    let upstreams = server.upstreams();
    let moved = upstreams.iter().filter(has_moved);
    moved
        .map(|bound| format!("upstreams.{}.listen", bound.name()))
        .collect()
}
