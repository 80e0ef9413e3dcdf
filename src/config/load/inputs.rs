//! The files that a configuration was made from, so that a change to any of them can be noticed.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::node::Origin;

const MAX_FILE: u64 = 1 << 20;

/// A digest of each file's content. Times would mislead: a ConfigMap changes by swapping a symlink.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Digests(BTreeMap<PathBuf, Option<u64>>);

impl Digests {
    /// The same files as they are now.
    pub fn refreshed(&self) -> Self {
        let current =
            |path: &PathBuf| (path.clone(), read_bounded(path).ok().as_deref().map(digest));
        Self(self.0.keys().map(current).collect())
    }

    /// Whether any file but `except` is not as it was in `earlier`.
    pub fn differ_from(&self, earlier: &Self, except: Option<&Path>) -> bool {
        self.0
            .iter()
            .any(|(path, digest)| Some(&**path) != except && earlier.0.get(path) != Some(digest))
    }

    /// Covers the files of `other` too.
    pub fn include(&mut self, other: Self) {
        for (path, digest) in other.0 {
            self.0.entry(path).or_insert(digest);
        }
    }
}

/// Reads the files of one load, and remembers them for the next.
#[derive(Clone, Default)]
pub struct Inputs {
    pub digests: Digests,
    /// Files that have become empty, as during `slow-command > token`. Their earlier content is used.
    pub emptied: Vec<PathBuf>,
    /// The folder of the configuration file.
    folder: PathBuf,
    contents: BTreeMap<PathBuf, Vec<u8>>,
    /// The contents at the load before.
    earlier: BTreeMap<PathBuf, Vec<u8>>,
}

impl Inputs {
    /// The inputs for the next load.
    pub fn successor(&self) -> Self {
        Self {
            folder: self.folder.clone(),
            earlier: self.contents.clone(),
            ..Self::default()
        }
    }

    pub(in crate::config) fn read_config(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        self.folder.clear();
        self.earlier.remove(path);
        let bytes = self.read(path);
        self.folder = path.parent().unwrap_or(Path::new("")).to_owned();
        bytes
    }

    /// The configuration file as it was the time before.
    pub(in crate::config) fn keep_config(&mut self, path: &Path) -> &[u8] {
        self.contents
            .entry(path.to_owned())
            .or_insert(self.earlier.remove(path).unwrap_or_default())
    }

    /// Paths are relative to the configuration file.
    pub(in crate::config) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// The folder from which a relative path starts. One in a flag is the shell's.
    pub(in crate::config) fn folder_for(&self, origin: Origin) -> &Path {
        match origin {
            Origin::Flag(_) => Path::new(""),
            Origin::Node(_) | Origin::Preset => &self.folder,
        }
    }

    pub(in crate::config) fn read(&mut self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let path = self.resolve(path);
        // One load sees one version of a file, however often it asks.
        if let Some(bytes) = self.contents.get(&path) {
            return Ok(bytes.clone());
        }
        let bytes = read_bounded(&path);
        // A pipe can be read only once, so it is not watched.
        if bytes.is_err() || path.is_file() {
            self.digests
                .0
                .insert(path.clone(), bytes.as_deref().ok().map(digest));
        }
        let mut bytes = bytes?;
        if let Some(earlier) = self
            .earlier
            .get(&path)
            .filter(|earlier| bytes.is_empty() && !earlier.is_empty())
        {
            bytes.clone_from(earlier);
            self.emptied.push(path.clone());
        }
        self.contents.insert(path, bytes.clone());
        Ok(bytes)
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(io::Error::other(
            "the file is too large: the limit is 1 MiB",
        ));
    }
    Ok(bytes)
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}
