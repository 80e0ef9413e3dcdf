//! `abide check`.

use std::path::PathBuf;

use super::error::Result;
use super::options::Options;
use super::output::{self, count};
use crate::config::{Config, Purpose, Source, Upstream, preset_claims};
use crate::server::Watcher;
use crate::telemetry::printable;

pub fn check(options: Options, file: Option<PathBuf>) -> Result {
    let presets = options.flags.presets.clone();
    let (config, Watcher { source, .. }) = options.load(file, Purpose::Check, None)?;
    for warning in &config.warnings {
        output::note(format_args!("{}\n", warning.render(output::colour())));
    }
    if config.is_bare {
        output::print(describe_bare_run(&config, &presets)?.join("\n"))?;
    } else {
        for upstream in &config.upstreams {
            output::print(describe(upstream))?;
        }
        let as_run = Source {
            purpose: Purpose::Private,
            ..source
        };
        if let Some(file) = config.file.filter(|_| as_run.flags.file_is_found)
            && Watcher::load(as_run).is_err()
        {
            let file = file.display();
            output::print(format_args!(
                "note: `abide run` would refuse this file unless it is named, with `-c {file}`"
            ))?;
        }
    }
    output::print("ok: the configuration is valid")
}

/// `presets` are the values of `--preset`, whose files may name variables too.
fn describe_bare_run(config: &Config, presets: &[String]) -> Result<Vec<String>> {
    let file = config.file.as_ref().map(|path| path.display().to_string());
    let mut lines = vec![
        "`abide run` would intercept every host, each with the presets that claim it".to_owned(),
        format!("file: {}", printable(file.as_deref().unwrap_or("none"))),
    ];
    let before = lines.len();
    for (preset, claim) in preset_claims(presets)? {
        for variable in &claim.variables {
            for address in variable.addresses() {
                let (name, origin) = (&variable.name, address.origin);
                lines.push(format!("{name}: {origin} (preset {preset})"));
            }
        }
    }
    if lines.len() == before {
        lines.push("variables: none that a preset knows, such as VAULT_ADDR".into());
    }
    Ok(lines)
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
