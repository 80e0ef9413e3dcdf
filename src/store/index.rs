//! The names and sizes of the saved writes, kept so that one more write does not cost a listing.
//!
//! Other processes change the folder too. Each change is made under the folder's lock, and ends by
//! giving the folder a modification time of its own. Any other time means that it must be read again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

#[derive(Debug, Default)]
pub struct Index {
    /// Sizes, by the hash of the path and then by id.
    writes: BTreeMap<(String, String), u64>,
    bytes: u64,
    modified: Option<SystemTime>,
}

/// The part of an id that comes from the write's path.
fn path_hash(id: &str) -> &str {
    id.rsplit('-').next().unwrap_or(id)
}

/// The ids of the files in `folder` that have this extension, oldest first.
pub fn ids(folder: &Path, extension: &str) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let id = |entry: fs::DirEntry| {
        let name = entry.file_name();
        Some(
            name.to_str()?
                .strip_suffix(extension)?
                .strip_suffix('.')?
                .to_owned(),
        )
    };
    let mut ids: Vec<String> = entries.flatten().filter_map(id).collect();
    ids.sort();
    Ok(ids)
}

impl Index {
    /// Brings the index up to date, and returns the folder with its lock held. `None` if there is no folder.
    pub fn refresh(&mut self, path: &Path) -> io::Result<Option<File>> {
        let folder = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                *self = Self::default();
                return Ok(None);
            }
            folder => folder?,
        };
        folder.lock()?;
        let modified = Some(folder.metadata()?.modified()?);
        if modified != self.modified {
            *self = Self::default();
            for id in ids(path, "write")? {
                if let Ok(metadata) = fs::metadata(path.join(format!("{id}.write"))) {
                    self.insert(&id, metadata.len());
                }
            }
            self.modified = modified;
        }
        Ok(Some(folder))
    }

    /// Marks the folder as changed by this process. The system's own timestamps are too coarse for that.
    pub fn stamp(&mut self, folder: &File) {
        let stamped = folder.set_modified(SystemTime::now());
        self.modified = stamped.and_then(|()| folder.metadata()?.modified()).ok();
    }

    pub fn insert(&mut self, id: &str, size: u64) {
        self.remove(id);
        self.writes
            .insert((path_hash(id).to_owned(), id.to_owned()), size);
        self.bytes += size;
    }

    pub fn remove(&mut self, id: &str) {
        self.bytes -= self
            .writes
            .remove(&(path_hash(id).to_owned(), id.to_owned()))
            .unwrap_or(0);
    }

    /// The size of all the writes together.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The other writes whose path may be the same as this one's, oldest first.
    pub fn with_same_hash(&self, id: &str) -> Vec<String> {
        let hash = path_hash(id);
        let from_hash = self
            .writes
            .range((hash.to_owned(), String::new())..)
            .map(|(key, _)| key);
        let same = from_hash.take_while(|(other, _)| other == hash);
        same.map(|(_, other)| other.clone())
            .filter(|other| other != id)
            .collect()
    }
}
