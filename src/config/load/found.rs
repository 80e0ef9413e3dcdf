//! What may be taken from a file that abide found in the working folder, and that nobody named.
//!
//! Such a file may have come with a clone, so its author is not the user. It may say how patient abide is, and for
//! which errors. It may not make abide send anything anywhere, read anything of the user's, or skip a check. The
//! tables list what is allowed, so a new key is refused until someone has thought about it.
//!
//! The check runs on the tree as it was parsed: aliases and merges are written out, and nothing is expanded yet.

use std::path::Path;
use std::{env, fs};

use serde::de::DeserializeOwned;

use super::de;
use super::diagnostic::{Diagnostic, Fault};
use super::document::Document;
use super::inputs::Inputs;
use super::node::{Node, Origin, Value};
use crate::config::compile::preset_file;
use crate::config::file;

use self::Allowed::{Anything, ByName, Keys, Presets};

#[derive(Clone, Copy)]
enum Allowed {
    /// Any value that holds no `${...}`.
    Anything,
    /// A section, or a list of them: the keys that may hold anything, and those with a table of their own.
    Keys(&'static str, &'static [(&'static str, Allowed)]),
    /// A map whose keys are the user's own names.
    ByName(&'static Allowed),
    /// Names of presets. Those that are files are checked in their turn.
    Presets,
}

const FILE: Allowed = Keys(
    "shutdown",
    &[
        ("defaults", UPSTREAM),
        ("upstreams", ByName(&UPSTREAM)),
        ("limits", Keys("stall", &[])),
        ("log", Keys("format level requests errors", &[])),
    ],
);
const UPSTREAM: Allowed = Keys(
    "intercept deadline timeouts max_concurrent rate hedge resume",
    &[
        ("presets", Presets),
        ("retry", RETRY),
        ("readiness", READINESS),
        ("routes", ROUTE),
    ],
);
const PRESET: Allowed = Keys(
    "description hosts except_hosts except recognize deadline client_timeout error_members rewrite_urls rules",
    &[("readiness", READINESS), ("routes", ROUTE)],
);
const RETRY: Allowed = Keys(
    "rules permanent_errors transient_errors disable_rules max_attempts backoff budget inspect",
    &[],
);
const READINESS: Allowed = Keys(
    "passes stable_for failures interval ready_interval timeout give_up_after",
    &[],
);
/// `confirm` and `check_redirects` make requests of their own, and `outlive_client` puts the user's on disk.
const ROUTE: Allowed = Keys(
    "name request deadline timeouts idempotent idempotent_methods max_attempts gate stream resume hedge",
    &[],
);

/// Checks a found configuration, and every preset file that it names.
pub fn check(document: &Document, inputs: &mut Inputs) -> Result<(), Diagnostic> {
    let remedy = remedy(&document.name);
    let names = check_keys::<file::File>(document, FILE, &remedy)?;
    for (name, origin) in names.iter().filter(|(name, _)| preset_file::is_file(name)) {
        let at_name = |fault: Fault| document.diagnose(fault.at(*origin));
        if !is_yaml_here(&inputs.resolve(name)) {
            let why =
                "a file that abide only found may name no preset but a YAML file in its own folder";
            return Err(at_name(Fault::new(why).help(&remedy)));
        }
        // The load goes on to use these same bytes. It also reports a file that cannot be read or parsed.
        if let Ok(bytes) = inputs.read(name)
            && let Ok(preset) = Document::parse(name, &bytes)
        {
            check_keys::<file::Preset>(&preset, PRESET, &remedy)?;
        }
    }
    Ok(())
}

/// Refuses a found file that is a link to another, before it is read: an error would quote a line of that one.
pub fn check_path(path: &Path) -> Result<(), Fault> {
    if is_yaml_here(path) {
        return Ok(());
    }
    let name = path.display().to_string();
    let why = format!("{name} was only found, and is not a plain file of this folder");
    Err(Fault::new(why).help(remedy(&name)))
}

fn remedy(file: &str) -> String {
    format!("if you trust the file, name it with `-c {file}`")
}

/// Whether `path` leads to a YAML file of that very name under the working folder, or to nothing.
fn is_yaml_here(path: &Path) -> bool {
    let Ok(real) = fs::canonicalize(path) else {
        return true;
    };
    let is_yaml = real.extension().is_some_and(|extension| {
        extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
    });
    is_yaml
        && real.is_file()
        && real.file_name() == path.file_name()
        && env::current_dir().is_ok_and(|folder| real.starts_with(folder))
}

/// Returns the presets that the document names. `T` is the type that the document is to have.
fn check_keys<T: DeserializeOwned>(
    document: &Document,
    allowed: Allowed,
    remedy: &str,
) -> Result<Vec<(String, Origin)>, Diagnostic> {
    let root = document.without_anchors();
    let mut findings = Findings::default();
    findings.visit(&root, allowed);
    let Some((_, first)) = findings.refused.first() else {
        return Ok(findings.presets);
    };
    // Naming the file would not help with a key that is only misspelled.
    if let Err(fault) = de::from_node::<T>(&root)
        && fault.origin == Some(*first)
        && findings.refused[0].0 != EXPANSION
    {
        return Err(document.diagnose(fault));
    }
    let mut keys: Vec<String> = Vec::new();
    for (key, _) in &findings.refused {
        let key = format!("`{}`", key.escape_debug());
        if keys.len() < MAX_KEYS_NAMED && !keys.contains(&key) {
            keys.push(key);
        }
    }
    let why = format!(
        "a file that abide only found may not use {}",
        keys.join(", ")
    );
    Err(document.diagnose(Fault::new(why).help(remedy).at(*first)))
}

const EXPANSION: &str = "${...}";
const MAX_KEYS_NAMED: usize = 8;

/// Each is a text from the file and its place, in reading order.
#[derive(Default)]
struct Findings {
    refused: Vec<(String, Origin)>,
    presets: Vec<(String, Origin)>,
}

impl Findings {
    fn visit(&mut self, node: &Node, allowed: Allowed) {
        match &node.value {
            Value::List(items) => items.iter().for_each(|item| self.visit(item, allowed)),
            Value::Map(entries) => {
                for (key, value) in entries {
                    let name = key.text().unwrap_or_default();
                    let inner = allowed.under(name);
                    if inner.is_none() {
                        self.refused.push((name.to_owned(), key.origin));
                    }
                    self.visit(value, inner.unwrap_or(Anything));
                }
            }
            Value::Text(text) if text.replace("$${", " ").contains("${") => {
                self.refused.push((EXPANSION.to_owned(), node.origin));
            }
            Value::Text(text) if matches!(allowed, Presets) => {
                // The name as expansion will leave it.
                self.presets.push((text.replace("$${", "${"), node.origin));
            }
            Value::Text(_) | Value::Null(_) => {}
        }
    }
}

impl Allowed {
    /// What this key may hold, or `None` if it is refused.
    fn under(self, key: &str) -> Option<Self> {
        match self {
            Anything | Presets => Some(self),
            ByName(inner) => Some(*inner),
            Keys(plain, _) if plain.split(' ').any(|own| own == key) => Some(Anything),
            Keys(_, sections) => sections
                .iter()
                .find(|(own, _)| *own == key)
                .map(|own| own.1),
        }
    }
}
