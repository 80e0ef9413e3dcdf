//! `abide presets`.

use super::{Result, output};
use crate::config::presets::{self, Preset};

pub fn presets(name: Option<String>) -> Result {
    match name {
        Some(name) => output::print(presets::named(&name)?.yaml.trim_end()),
        None => {
            let row = |preset: Preset| Ok(vec![preset.name.to_owned(), preset.description()?]);
            output::table(&presets::all().map(row).collect::<Result<Vec<_>>>()?)
        }
    }
}
