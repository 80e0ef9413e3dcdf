//! `abide check`.

use std::path::PathBuf;

use super::error::Result;
use super::options::Options;
use super::output::{self, count};
use crate::config::{Purpose, Upstream};

pub fn check(options: Options, file: Option<PathBuf>) -> Result {
    let (config, _) = options.load(file, Purpose::Serve, None)?;
    for warning in &config.warnings {
        output::note(format_args!("{}\n", warning.render(output::colour())));
    }
    for upstream in &config.upstreams {
        output::print(describe(upstream))?;
    }
    output::print("ok: the configuration is valid")
}

fn describe(upstream: &Upstream) -> String {
    let urls = upstream.urls.iter().map(ToString::to_string);
    let hosts = upstream.intercept.iter().map(ToString::to_string);
    format!(
        "{}: {} ({}, {}, {})",
        upstream.name,
        urls.chain(hosts).collect::<Vec<_>>().join(", "),
        count(upstream.rules.len(), "rule"),
        count(upstream.routes.len(), "route"),
        count(upstream.readiness.probes.len(), "probe"),
    )
}
