//! From what the user typed to what abide runs on.
//!
//! ```text
//! bytes -> document (a tree of text) -> expand, flags -> file (typed) -> compile -> settings
//! ```
//!
//! Every value remembers where it was written, so an error at any stage points at its line.

mod compile;
mod file;
mod lint;
mod load;
pub mod presets;
pub mod schema;
mod settings;
mod url;

use std::path::{Path, PathBuf};

pub use self::compile::confirm::Confirm;
use self::compile::listeners::Listeners;
pub use self::file::values::{FOREVER, parse_address};
pub use self::file::{LogFormat, LogLevel, LogRequests, Protocol};
pub use self::load::diagnostic::Diagnostic;
use self::load::diagnostic::Fault;
pub use self::load::document::from_utf16;
use self::load::document::{Document, Node};
pub use self::load::flags::Flags;
pub use self::load::inputs::{Digests, Inputs};
use self::load::{de, expand};
pub use self::settings::*;
pub use self::url::BaseUrl;

/// Placing one takes a reading of the file.
const MAX_WARNINGS: usize = 20;

/// What the configuration is wanted for. It decides the default listeners.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Well-known ports, with an admin listener.
    Serve,
    /// Free ports, and no admin listener unless one is asked for.
    Private,
}

/// Where the configuration comes from. Loading it again is a reload.
#[derive(Debug, Clone)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub flags: Flags,
    pub purpose: Purpose,
}

impl Source {
    /// Records in `inputs` every file that it reads, even if it fails: a change to any of them is worth a reload.
    pub fn load(&self, inputs: &mut Inputs) -> Result<Config, Diagnostic> {
        self.compile(read(self.file.as_deref(), inputs)?, inputs)
    }

    /// Loads the file as it last was, with the secrets and certificates that it names as they are now.
    pub fn load_earlier(&self, inputs: &mut Inputs) -> Result<Config, Diagnostic> {
        let parse =
            |file: &PathBuf| Document::parse(&file.display().to_string(), inputs.keep_config(file));
        self.compile(self.file.as_ref().map(parse).transpose()?, inputs)
    }

    /// Loads a configuration that is not in a file.
    pub fn load_text(&self, name: &str, text: &[u8]) -> Result<Config, Diagnostic> {
        self.compile(Some(Document::parse(name, text)?), &mut Inputs::default())
    }

    fn compile(
        &self,
        document: Option<Document>,
        inputs: &mut Inputs,
    ) -> Result<Config, Diagnostic> {
        let mut root = document
            .as_ref()
            .map_or_else(Node::empty, |document| document.root.clone());
        let explain = |fault: Fault| Diagnostic::new(fault, document.as_ref());
        // These exist to hold anchors.
        root.retain_keys(|key| !key.starts_with("x-"));
        expand::tree(&mut root, inputs).map_err(explain)?;
        self.flags.apply(&mut root).map_err(explain)?;
        let file = de::from_node(&root).map_err(explain)?;
        let (mut config, warnings) =
            compile::config(file, self.purpose, inputs).map_err(explain)?;
        let warnings = warnings
            .into_iter()
            .chain(lint::slips(&root))
            .take(MAX_WARNINGS);
        config.warnings = warnings
            .map(|warning| explain(warning).into_warning())
            .collect();
        Ok(config)
    }
}

/// Where `abide serve` would put its admin listener.
pub fn load_admin(file: Option<&Path>) -> Result<Option<Admin>, Diagnostic> {
    load_key(file, "admin", |file, _| {
        Listeners::new(Purpose::Serve).admin(file.admin)
    })
}

pub fn load_data_dir(file: Option<&Path>) -> Result<PathBuf, Diagnostic> {
    load_key(file, "data_dir", |file, inputs| {
        Ok(compile::data_dir(file.data_dir, inputs))
    })
}

/// One top-level key. The commands that need it are wanted most when the rest is broken, or has secrets that
/// only the service can read.
fn load_key<T>(
    path: Option<&Path>,
    key: &str,
    compile: fn(file::File, &Inputs) -> Result<T, Fault>,
) -> Result<T, Diagnostic> {
    let mut inputs = Inputs::default();
    let document = read(path, &mut inputs)?;
    let mut root = document
        .as_ref()
        .map_or_else(Node::empty, |document| document.root.clone());
    root.retain_keys(|other| other == key);
    let compiled =
        expand::tree(&mut root, &mut inputs).and_then(|()| compile(de::from_node(&root)?, &inputs));
    compiled.map_err(|fault| Diagnostic::new(fault, document.as_ref()))
}

fn read(path: Option<&Path>, inputs: &mut Inputs) -> Result<Option<Document>, Diagnostic> {
    let Some(path) = path else { return Ok(None) };
    let name = path.display().to_string();
    let bytes = inputs
        .read_config(path)
        .map_err(|error| Diagnostic::unplaced(format!("cannot read {name}: {error}")))?;
    Document::parse(&name, &bytes).map(Some)
}
