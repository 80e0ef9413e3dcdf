//! `abide presets`.

use super::error::Result;
use super::output;
use crate::config::presets;

pub fn presets(name: Option<String>) -> Result {
    if let Some(name) = name {
        return output::print(presets::named(&name)?.yaml.trim_end());
    }
    let mut rows = Vec::new();
    for preset in presets::all() {
        rows.push(vec![preset.name.to_owned(), preset.description()?]);
    }
    output::table(&rows)
}
