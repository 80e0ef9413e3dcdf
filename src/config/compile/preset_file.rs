//! Finds the preset that a name stands for: a built-in one, or a file of the user's.

use std::path::{self, PathBuf};

use super::auto::signs;
use super::route::Route;
use super::rules;
use crate::config::claims::{BUILT_IN, Claim};
use crate::config::file::values::Text;
use crate::config::load::de;
use crate::config::load::diagnostic::{Diagnostic, Fault};
use crate::config::load::document::Document;
use crate::config::load::inputs::Inputs;
use crate::config::load::node::Origin;
use crate::config::{file, presets};

/// The preset, and a name that is the same however the user spelled it.
pub fn load(name: &Text, inputs: &mut Inputs) -> Result<(String, file::Preset), Fault> {
    if !is_file(name) {
        let preset = presets::find(name).map_err(|fault| fault.at(name.origin))?;
        return Ok((preset.name.to_owned(), preset.parse()?));
    }
    // A path in a flag is the shell's, and one in the configuration is relative to that file.
    let path = match name.origin {
        Origin::Flag(_) => path::absolute(&name.value).unwrap_or_default(),
        _ => PathBuf::from(&name.value),
    };
    let shown = if name.expanded { "the preset" } else { name };
    let bytes = inputs
        .read(&path)
        .map_err(|error| Fault::new(format!("cannot read {shown}: {error}")).at(name.origin))?;
    let preset = parse(shown, &bytes, name.origin)
        .map_err(|diagnostic| Fault::new(diagnostic.to_string()).at(name.origin))?;
    Ok((inputs.resolve(path).display().to_string(), preset))
}

/// The claims of the preset files among the values of `--preset`, and then those of every built-in preset.
pub fn claims(names: &[String]) -> Result<Vec<(String, Claim)>, Diagnostic> {
    let mut claims = Vec::new();
    let names = names.iter().flat_map(|names| names.split(','));
    for name in names.filter(|name| is_file(name)) {
        let flag = Text {
            value: name.to_owned(),
            origin: Origin::Flag("--preset"),
            expanded: false,
        };
        let (_, preset) = load(&flag, &mut Inputs::default())?;
        let claim = Claim::new(&preset).map_err(|fault| fault.at(flag.origin))?;
        claims.push((flag.value, claim));
    }
    let built_in = BUILT_IN.iter();
    claims.extend(built_in.map(|(name, claim)| ((*name).to_owned(), claim.clone())));
    Ok(claims)
}

pub fn is_auto(name: &Text) -> bool {
    name.trim().eq_ignore_ascii_case("auto")
}

pub fn is_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains('/') || name.ends_with(".yaml") || name.ends_with(".yml")
}

/// `${...}` is not expanded here, so a preset from someone else cannot read the user's files.
fn parse(name: &str, bytes: &[u8], named_at: Origin) -> Result<file::Preset, Diagnostic> {
    if bytes.trim_ascii().is_empty() {
        return Err(Fault::new(format!("{name} is empty")).into());
    }
    let mut document = Document::parse(name, bytes)?;
    // Keys that start with `x-` only hold YAML anchors.
    document.root.retain_keys(|key| !key.starts_with("x-"));
    // Compiled here once, while a fault can still be given its line in this file.
    let explain = |fault| document.diagnose(fault);
    let preset: file::Preset = de::from_node(&document.root).map_err(explain)?;
    check(&preset).map_err(explain)?;

    let mut root = document.root.clone();
    root.set_origin(named_at);
    de::from_node(&root).map_err(explain)
}

/// Finds any fault in a preset's rules, routes and matchers.
pub fn check(preset: &file::Preset) -> Result<(), Fault> {
    rules::rules(&preset.rules)?;
    Route::compile_all(&preset.routes)?;
    signs::compile("", 0, &preset.recognize)?;
    let mut except = preset.except.iter();
    except.try_for_each(|matcher| rules::request_matcher(matcher).map(drop))
}
