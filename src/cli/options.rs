//! The flags that do without a file, and finding the file otherwise.

use std::path::PathBuf;

use super::{Error, Result};
use crate::config::{Config, Flags, Purpose, Source};
use crate::server::Watcher;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Instead of a file, or on top of one")]
pub struct Options {
    /// The upstream's base URL; repeat it for equivalent endpoints
    #[arg(long, value_name = "URL")]
    upstream: Vec<String>,
    /// A host to reach through the forward proxy, such as '*.amazonaws.com'
    #[arg(long, value_name = "HOST", conflicts_with = "upstream")]
    intercept: Vec<String>,
    /// Where clients connect [default for serve: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The admin listener, or `none` [default for serve: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// A built-in rule set; see `abide presets`
    #[arg(long, value_name = "NAME")]
    preset: Vec<String>,
    /// Retry any request whose error body matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    retry_on: Vec<String>,
    /// Hold requests until this path answers 2xx three times in a row
    #[arg(long, value_name = "PATH")]
    probe: Vec<String>,
    /// How long to keep trying [default: the preset's, or 25s]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<String>,
}

/// The file that is meant when none is named, if there is one.
pub fn default_file() -> Option<PathBuf> {
    let named = std::env::var_os("ABIDE_CONFIG")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    named.or_else(|| {
        ["abide.yaml", "abide.yml"]
            .map(PathBuf::from)
            .into_iter()
            .find(|path| path.exists())
    })
}

impl Options {
    /// `fallback_url` is the upstream if nothing else names one.
    pub fn load(
        self,
        file: Option<PathBuf>,
        purpose: Purpose,
        fallback_url: Option<String>,
    ) -> Result<(Config, Watcher)> {
        // Flags that name an upstream are complete, and a file that happens to lie here is not mixed in.
        let complete = !self.upstream.is_empty() || !self.intercept.is_empty();
        let file = file.or_else(|| default_file().filter(|_| !complete));
        if file.is_none() && !complete && fallback_url.is_none() {
            return Err(Error::Usage(
                "no configuration: there is no ./abide.yaml; give `--config FILE` or `--upstream URL`".into(),
            ));
        }
        let Self {
            upstream,
            intercept,
            listen,
            admin,
            preset: presets,
            retry_on,
            probe: probes,
            deadline,
        } = self;
        let flags = Flags {
            upstream,
            intercept,
            listen,
            admin,
            presets,
            retry_on,
            probes,
            deadline,
            fallback_url,
        };
        Ok(Watcher::load(Source {
            file,
            flags,
            purpose,
        })?)
    }
}
