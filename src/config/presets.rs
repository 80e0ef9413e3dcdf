//! The rule sets that are built into the binary. They are written in the user's own language.

use super::diagnostic::{Diagnostic, Fault};
use super::document::{Document, Origin};
use super::{de, file};

#[derive(Debug, Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    pub yaml: &'static str,
}

macro_rules! presets {
    ($($name:literal),*) => {
        &[$(Preset { name: $name, yaml: include_str!(concat!("../../config/presets/", $name, ".yaml")) }),*]
    };
}

pub const ALL: &[Preset] = presets![
    "anthropic",
    "aws",
    "azure",
    "cruise-control",
    "databricks",
    "diego",
    "elasticsearch",
    "gcp",
    "github",
    "juju",
    "kubernetes",
    "openai",
    "terraform-state",
    "vault"
];

pub fn named(name: &str) -> Result<Preset, Diagnostic> {
    find(name).map_err(|fault| Diagnostic::new(fault, None))
}

pub(super) fn find(name: &str) -> Result<Preset, Fault> {
    let found = ALL
        .iter()
        .find(|preset| preset.name.eq_ignore_ascii_case(name.trim()));
    found.copied().ok_or_else(|| {
        Fault::new("unknown preset").suggest(name, ALL.iter().map(|preset| preset.name))
    })
}

impl Preset {
    pub fn description(self) -> Result<String, Diagnostic> {
        self.parse()
            .map(|preset| preset.description)
            .map_err(|fault| Diagnostic::new(fault, None))
    }

    pub(super) fn parse(self) -> Result<file::Preset, Fault> {
        let mut root = Document::parse(self.name, self.yaml.as_bytes())
            .map_err(|error| Fault::new(error.to_string()))?
            .root;
        root.set_origin(Origin::Preset);
        de::from_node(&root)
    }
}

/// Without `Origin::Preset`, so that each regex is compiled and a fault has its line.
#[test]
fn every_preset_compiles() {
    use super::compile::rules::{routes, rules};
    for preset in ALL {
        let document = Document::parse(preset.name, preset.yaml.as_bytes()).unwrap();
        let compiled = de::from_node(&document.root)
            .and_then(|file: file::Preset| rules(&file.rules).and(routes(&file.routes)));
        assert_eq!(
            compiled
                .err()
                .map(|fault| Diagnostic::new(fault, Some(&document)).to_string()),
            None
        );
    }
}
