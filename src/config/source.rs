//! Loads a configuration from its file and its flags.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::compile::listeners::{Admin, Listeners, Purpose};
use super::compile::top::{self, Config};
use super::file::File;
use super::load::diagnostic::{Diagnostic, Fault};
use super::load::document::Document;
use super::load::flags::Flags;
use super::load::inputs::Inputs;
use super::load::node::Node;
use super::load::{de, defaults, expand, found};
use super::{lint, schema};

/// Finding a warning's line means parsing the file again, so their number is bounded.
const MAX_WARNINGS: usize = 20;

/// Where the configuration comes from. Loading it again is a reload.
#[derive(Debug, Clone)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub flags: Flags,
    pub purpose: Purpose,
}

impl Source {
    /// Whether there is neither a file nor a flag that names an upstream.
    pub fn is_empty(&self) -> bool {
        self.file.is_none() && self.flags.leave_no_upstream(&Node::empty())
    }

    /// Records in `inputs` every file that it reads, even if it fails: a change to any of them is worth a reload.
    pub fn load(&self, inputs: &mut Inputs) -> Result<Config, Diagnostic> {
        if let Some(path) = &self.file
            && self.flags.file_is_found
            && self.purpose == Purpose::Private
        {
            found::check_path(path)?;
        }
        let document = read(self.file.as_deref(), inputs)?;
        self.compile(document.as_ref(), inputs)
    }

    /// Loads the file as it last was, with the secrets and certificates that it names as they are now.
    pub fn load_earlier(&self, inputs: &mut Inputs) -> Result<Config, Diagnostic> {
        let Some(path) = &self.file else {
            return self.compile(None, inputs);
        };
        let document = Document::parse(&path.display().to_string(), inputs.keep_config(path))?;
        self.compile(Some(&document), inputs)
    }

    /// Loads a configuration that is not in a file.
    pub fn load_text(&self, name: &str, text: &[u8]) -> Result<Config, Diagnostic> {
        let document = Document::parse(name, text)?;
        self.compile(Some(&document), &mut Inputs::default())
    }

    fn compile(
        &self,
        document: Option<&Document>,
        inputs: &mut Inputs,
    ) -> Result<Config, Diagnostic> {
        let explain = |fault| diagnose(fault, document);
        let mut root = root_of(document);
        let is_bare = self.flags.leave_no_upstream(&root);
        let purpose = match self.purpose {
            Purpose::Check if is_bare => Purpose::Private,
            Purpose::Check => Purpose::Serve,
            other => other,
        };
        let is_private = purpose == Purpose::Private;
        if let Some(document) = document.filter(|_| is_private && self.flags.file_is_found) {
            found::check(document, inputs)?;
        }
        expand::tree(&mut root, inputs).map_err(explain)?;
        self.flags.apply(&mut root, is_private).map_err(explain)?;
        defaults::apply(&mut root).map_err(explain)?;
        let file = de::from_node(&root).map_err(explain)?;

        let mut warnings = Vec::new();
        let mut config = Config::compile(file, &self.flags.added, purpose, inputs, &mut warnings)
            .map_err(explain)?;
        config.file.clone_from(&self.file);
        config.is_bare = is_bare;
        config.upstream_flags.clone_from(&self.flags.upstream);
        config.observe = self.flags.observe;
        warnings.extend(lint::typing_mistakes(&root));
        // One value may be compiled several times: for several upstreams, or for several hosts.
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert((warning.origin, warning.message.clone())));
        for warning in warnings.into_iter().take(MAX_WARNINGS) {
            config.warnings.push(explain(warning).into_warning());
        }
        Ok(config)
    }
}

/// Where `abide serve` would put its admin listener.
pub fn load_admin(file: Option<&Path>) -> Result<Option<Admin>, Diagnostic> {
    load_key(file, "admin", |file, inputs| {
        Listeners::new(Purpose::Serve).admin(file.admin, inputs)
    })
}

/// Where saved writes and the local CA are kept.
pub fn load_data_dir(file: Option<&Path>) -> Result<PathBuf, Diagnostic> {
    load_key(file, "data_dir", |file, inputs| {
        Ok(top::data_dir(file.data_dir, inputs))
    })
}

/// Loads one top-level key and ignores the rest, which may be broken, or name secrets that only the service
/// can read.
fn load_key<T>(
    path: Option<&Path>,
    key: &str,
    compile: fn(File, &Inputs) -> Result<T, Fault>,
) -> Result<T, Diagnostic> {
    let mut inputs = Inputs::default();
    let document = read(path, &mut inputs)?;
    let explain = |fault| diagnose(fault, document.as_ref());
    let mut root = root_of(document.as_ref());
    root.retain_keys(|other| other == key);
    expand::tree(&mut root, &mut inputs).map_err(explain)?;
    let file = de::from_node(&root).map_err(explain)?;
    compile(file, &inputs).map_err(explain)
}

fn read(path: Option<&Path>, inputs: &mut Inputs) -> Result<Option<Document>, Diagnostic> {
    let Some(path) = path else { return Ok(None) };
    let name = path.display().to_string();
    let bytes = inputs
        .read_config(path)
        .map_err(|error| Fault::new(format!("cannot read {name}: {error}")))?;
    Document::parse(&name, &bytes).map(Some)
}

fn root_of(document: Option<&Document>) -> Node {
    document.map_or_else(Node::empty, Document::without_anchors)
}

/// Gives a fault its line, and says where a misplaced key belongs.
fn diagnose(mut fault: Fault, document: Option<&Document>) -> Diagnostic {
    if let Some(key) = fault.unknown_key.take()
        && let Some(home) = schema::home_of(&key)
    {
        fault = fault.help(format!("`{key}` belongs {home}; check the indentation"));
    }
    match document {
        Some(document) => document.diagnose(fault),
        None => fault.into(),
    }
}
