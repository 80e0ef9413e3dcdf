//! The variables that the command gets, and the files that they name.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::PathBuf;

use crate::sys::temp::{self, Readers, TempFolder};

/// Dropping it removes the files.
#[derive(Default)]
pub struct Environment {
    variables: BTreeMap<String, OsString>,
    folder: TempFolder,
    /// The files that must not outlast the proxy.
    credentials: Vec<PathBuf>,
}

impl Environment {
    pub fn variables(&self) -> &BTreeMap<String, OsString> {
        &self.variables
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    pub fn write(&mut self, name: &str, content: &[u8], readers: Readers) -> io::Result<PathBuf> {
        self.folder.write(name, content, readers).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!(
                    "cannot write {name} in {}: {error}",
                    temp::lasting_folder().display()
                ),
            )
        })
    }

    /// Writes a private file that `keep_trust_files` does not keep.
    pub fn write_credentials(&mut self, name: &str, content: &[u8]) -> io::Result<PathBuf> {
        let path = self.write(name, content, Readers::Owner)?;
        self.credentials.push(path.clone());
        Ok(path)
    }

    /// Leaves the CA bundles on disk, for variables that cannot be unset. The keys of the run's CAs are in no file.
    pub fn keep_trust_files(&mut self) {
        for path in &self.credentials {
            _ = fs::remove_file(path);
        }
        self.folder.keep();
    }
}

/// A variable of abide's own environment. An empty one counts as unset.
pub fn inherited(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
