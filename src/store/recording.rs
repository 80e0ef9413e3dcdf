//! The file of a recording, and the key of its digests. Everything here blocks.
//!
//! A recording is replaced by a rename and never changed in place, so it is whole whenever abide is killed. Runs
//! that share one take turns under a lock.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::config::from_utf16;
use crate::learn::fingerprint::Key;
use crate::learn::{har, recording};
use crate::sys::files;

/// For one holder of the lock.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(30);
/// An editor may have indented a full recording, or saved it as UTF-16.
const MAX_READ: u64 = 4 * recording::MAX_BYTES as u64;
const KEY_BYTES: usize = 32;

/// Each finishes a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be written: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Content(#[from] har::Error),
}

pub struct RecordingFile {
    path: PathBuf,
}

impl RecordingFile {
    /// Makes the file if there is none. One that cannot be added to is left as it is.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = open(path)?;
        // A rename would replace a link, and not the file that it leads to.
        let path = fs::canonicalize(path)?;
        let recording = Self { path };
        let is_left_by_a_kill = || recording.partial().exists() && file.try_lock().is_ok();
        if file.metadata()?.len() == 0 || is_left_by_a_kill() {
            drop(file);
            recording.add(&[])?;
        } else {
            // A file that is only ever replaced can be checked without its lock, so runs that start together do not queue.
            extended(&file, &[])?;
            tempfile::tempfile_in(recording.path.parent().unwrap_or(Path::new("/")))?;
        }
        Ok(recording)
    }

    /// It has one name, so that the next run clears away what a killed one left.
    fn partial(&self) -> PathBuf {
        self.path.with_added_extension("partial")
    }

    pub fn add(&self, entries: &[String]) -> Result<(), Error> {
        let locked = lock(&self.path)?;
        let extended = extended(&locked, entries)?;

        let partial = self.partial();
        _ = fs::remove_file(&partial);
        let replace = || {
            let mut file = files::create_new_private(&partial)?;
            file.write_all(extended.as_bytes())?;
            file.sync_all()?;
            fs::rename(&partial, &self.path)
        };
        let replaced = replace();
        if replaced.is_err() {
            _ = fs::remove_file(&partial);
        }
        Ok(replaced?)
    }
}

fn extended(file: &File, entries: &[String]) -> Result<String, Error> {
    if file.metadata()?.len() > MAX_READ {
        return Err(har::Error::Full.into());
    }
    let mut bytes = Vec::new();
    file.take(MAX_READ).read_to_end(&mut bytes)?;
    if let Some(Ok(text)) = from_utf16(&bytes) {
        bytes = text.into();
    }
    Ok(recording::extend(har::text(&bytes)?, entries)?)
}

/// The key is kept apart from the recordings, or whoever has one could test guesses at a query against it.
pub fn key(data_dir: &Path) -> io::Result<Key> {
    files::create_private_folder(data_dir)?;
    let mut file = lock(&data_dir.join("recording.key"))?;
    let mut secret = Vec::new();
    (&file).take(KEY_BYTES as u64).read_to_end(&mut secret)?;
    if secret.len() < KEY_BYTES {
        let mut rest = vec![0; KEY_BYTES - secret.len()];
        aws_lc_rs::rand::fill(&mut rest).map_err(io::Error::other)?;
        file.write_all(&rest)?;
        file.sync_all()?;
        secret.extend(rest);
    }
    Ok(Key::new(&secret))
}

/// Opens or makes the file.
fn open(path: &Path) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    files::open_private(path)
}

/// Opens or makes the file, and locks it until it is dropped. It waits for as long as other runs make progress.
fn lock(path: &Path) -> io::Result<File> {
    loop {
        let (file, opened) = (open(path)?, Instant::now());
        // Each holder puts a new file in this one's place.
        while files::is_at(&file, path)? {
            match file.try_lock() {
                Ok(()) if files::is_at(&file, path)? => return Ok(file),
                Ok(()) => {}
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if opened.elapsed() < MAX_LOCK_WAIT => sleep(Duration::from_millis(10)),
                Err(_) => return Err(io::Error::other("another process keeps it locked")),
            }
        }
    }
}
