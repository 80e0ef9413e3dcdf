//! The rule sets that are built into the binary. They are written in the user's own language.

use super::load::diagnostic::{Diagnostic, Fault};
use super::load::document::Document;
use super::load::node::Origin;
use include_dir::{Dir, DirEntry, include_dir};

use super::file;
use super::load::de;

#[derive(Debug, Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    pub yaml: &'static str,
}

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/config/presets");

/// Every built-in preset, in alphabetical order.
pub fn all() -> impl Iterator<Item = Preset> + Clone {
    let presets = FILES.entries().iter().filter_map(DirEntry::as_file);
    presets.filter_map(|file| {
        Some(Preset {
            name: file.path().to_str()?.strip_suffix(".yaml")?,
            yaml: file.contents_utf8()?,
        })
    })
}

pub fn named(name: &str) -> Result<Preset, Diagnostic> {
    find(name).map_err(Diagnostic::from)
}

pub(super) fn find(name: &str) -> Result<Preset, Fault> {
    let found = all().find(|preset| preset.name.eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| Fault::new("unknown preset").suggest(name, all().map(|preset| preset.name)))
}

impl Preset {
    pub fn description(self) -> Result<String, Diagnostic> {
        self.parse()
            .map(|preset| preset.description)
            .map_err(Diagnostic::from)
    }

    pub(super) fn parse(self) -> Result<file::Preset, Fault> {
        self.parse_text(self.yaml)
    }

    /// Parses only some top-level keys, which is quick enough to do for every preset at each start.
    pub(super) fn parse_keys(self, keys: &[&str]) -> Result<file::Preset, Fault> {
        let mut text = String::from("description: ''\n");
        let mut wanted = false;
        for line in self.yaml.split_inclusive('\n') {
            if line.starts_with(char::is_alphabetic) {
                wanted = line
                    .split_once(':')
                    .is_some_and(|(key, _)| keys.contains(&key));
            }
            if wanted {
                text += line;
            }
        }
        self.parse_text(&text)
    }

    fn parse_text(self, yaml: &str) -> Result<file::Preset, Fault> {
        let mut root = Document::parse(self.name, yaml.as_bytes())
            .map_err(|error| Fault::new(error.to_string()))?
            .root;
        root.set_origin(Origin::Preset);
        de::from_node(&root)
    }
}

/// Without `Origin::Preset`, so that each regex is compiled and a fault has its line.
#[test]
fn every_preset_compiles() {
    use super::compile::preset_file;
    for preset in all() {
        let document = Document::parse(preset.name, preset.yaml.as_bytes()).unwrap();
        let compiled = de::from_node(&document.root).and_then(|file| preset_file::check(&file));
        assert_eq!(
            compiled
                .err()
                .map(|fault| document.diagnose(fault).to_string()),
            None
        );
    }
}
