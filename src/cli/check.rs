//! `abide check`.

use std::path::PathBuf;

use super::output::{self, count};
use super::{Options, Result};
use crate::config::Purpose;

pub fn check(options: Options, file: Option<PathBuf>) -> Result {
    let (config, _) = options.load(file, Purpose::Serve, None)?;
    config
        .warnings
        .iter()
        .for_each(|warning| output::note(format_args!("{}\n", warning.render(output::colour()))));
    for upstream in &config.upstreams {
        let urls = upstream.urls.iter().map(ToString::to_string);
        let places: Vec<String> = urls
            .chain(upstream.intercept.iter().map(ToString::to_string))
            .collect();
        let parts = [
            (upstream.rules.len(), "rule"),
            (upstream.routes.len(), "route"),
            (upstream.readiness.probes.len(), "probe"),
        ];
        let parts = parts.map(|(number, noun)| count(number, noun)).join(", ");
        output::print(format_args!(
            "{}: {} ({parts})",
            upstream.name,
            places.join(", ")
        ))?;
    }
    output::print("ok: the configuration is valid")
}
