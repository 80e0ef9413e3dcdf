//! Finds the configuration: a file, flags, or both.

use std::path::PathBuf;

use super::error::{Error, Result};
use crate::config::claims::Address;
use crate::config::{Config, Flags, Purpose, Source};
use crate::server::Watcher;

#[derive(clap::Args, Default)]
pub struct Options {
    #[command(flatten)]
    pub flags: Flags,
}

/// The file that is meant without `--config`, if there is one.
pub fn default_file() -> Option<PathBuf> {
    file_in_variable().or_else(found_file)
}

fn file_in_variable() -> Option<PathBuf> {
    let path = std::env::var_os("ABIDE_CONFIG")?;
    (!path.is_empty()).then(|| path.into())
}

/// The default file, if it only lies in the working folder. Nobody has said that it is to be trusted.
pub fn found_file() -> Option<PathBuf> {
    let usual = ["abide.yaml", "abide.yml"].map(PathBuf::from);
    let found = usual.into_iter().find(|path| path.exists());
    found.filter(|_| file_in_variable().is_none())
}

impl Options {
    /// `fallback_url` is the upstream if nothing else names one.
    pub fn load(
        self,
        file: Option<PathBuf>,
        purpose: Purpose,
        fallback_url: Option<String>,
    ) -> Result<(Config, Watcher)> {
        let source = self.source(file, purpose, fallback_url);
        if source.is_empty() && purpose != Purpose::Check {
            return Err(Error::Usage(
                "no configuration: there is no ./abide.yaml; give `--config FILE` or `--upstream URL`".into(),
            ));
        }
        Ok(Watcher::load(source)?)
    }

    /// As `load`, for a command that sends nothing, and so may take any key from a file that was found.
    pub fn load_trusting(
        self,
        file: Option<PathBuf>,
        purpose: Purpose,
        fallback_url: Option<String>,
    ) -> Result<(Config, Watcher)> {
        let file = file.or_else(|| default_file().filter(|_| !self.flags.name_upstream()));
        self.load(file, purpose, fallback_url)
    }

    /// For `run` and `start`. If nothing names an upstream, the first `--env` variable holds one, and without that
    /// every host is intercepted. `waits` says whether `--wait` was given.
    pub fn load_for_run(self, file: Option<PathBuf>, waits: bool) -> Result<(Config, Watcher)> {
        let has_idle_probes = self.flags.shape_http_probes() && !waits;
        let variable = self.flags.added.variables.first();
        let origin = variable.map(|name| origin_in(name)).transpose();
        let source = self.source(file, Purpose::Private, origin.clone().unwrap_or_default());
        if let (Err(why), true) = (origin, source.is_empty()) {
            return Err(Error::Usage(why));
        }
        let (config, watcher) = Watcher::load(source)?;
        if has_idle_probes && !config.upstreams[0].intercept.is_empty() {
            return Err(Error::Usage(
                "--probe, --probe-header and --probe-body need --wait, --upstream or --env".into(),
            ));
        }
        Ok((config, watcher))
    }

    fn source(self, file: Option<PathBuf>, purpose: Purpose, url: Option<String>) -> Source {
        let mut flags = self.flags;
        // Flags that name an upstream are complete, so a file that happens to lie here is not mixed in.
        let looks = file.is_none() && !flags.name_upstream();
        let named = file.or_else(|| file_in_variable().filter(|_| looks));
        flags.file_is_found = named.is_none();
        flags.fallback_url = url;
        Source {
            file: named.or_else(|| found_file().filter(|_| looks)),
            flags,
            purpose,
        }
    }
}

fn origin_in(variable: &str) -> std::result::Result<String, String> {
    match Address::in_variable(variable) {
        Some(Ok(address)) => Ok(address.origin.to_string()),
        Some(Err(why)) => Err(format!(
            "{variable} does not hold a URL: {}",
            why.replace('\n', "; ")
        )),
        None => Err(format!(
            "{variable} is not set, so there is no upstream; set it, or give --upstream"
        )),
    }
}
