//! Finds the configuration: a file, flags, or both.

use std::path::PathBuf;

use super::error::{Error, Result};
use crate::config::{Config, Flags, Purpose, Source};
use crate::server::Watcher;

#[derive(clap::Args, Default)]
pub struct Options {
    #[command(flatten)]
    pub flags: Flags,
}

/// The file that is meant when none is named, if there is one.
pub fn default_file() -> Option<PathBuf> {
    if let Some(named) = std::env::var_os("ABIDE_CONFIG").filter(|path| !path.is_empty()) {
        return Some(named.into());
    }
    let usual = ["abide.yaml", "abide.yml"].map(PathBuf::from);
    usual.into_iter().find(|path| path.exists())
}

impl Options {
    /// `fallback_url` is the upstream if nothing else names one.
    pub fn load(
        self,
        file: Option<PathBuf>,
        purpose: Purpose,
        fallback_url: Option<String>,
    ) -> Result<(Config, Watcher)> {
        let mut flags = self.flags;
        // Flags that name an upstream are complete, so a file that happens to lie here is not mixed in.
        let complete = !flags.upstream.is_empty() || !flags.intercept.is_empty();
        let file = file.or_else(|| default_file().filter(|_| !complete));
        if file.is_none() && !complete && fallback_url.is_none() {
            return Err(Error::Usage(
                "no configuration: there is no ./abide.yaml; give `--config FILE` or `--upstream URL`".into(),
            ));
        }
        flags.fallback_url = fallback_url;
        let source = Source {
            file,
            flags,
            purpose,
        };
        Ok(Watcher::load(source)?)
    }
}
