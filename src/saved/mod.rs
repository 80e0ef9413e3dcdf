//! Writes that are kept on disk until they are delivered. The folder is the only record.
//!
//! | File | Meaning |
//! |---|---|
//! | `ID.write` | A saved write. It is locked while some process is delivering it. |
//! | `ID.replaced` | A later write to the same path has reached the upstream. |
//! | `ID.partial` | Still being written. Nothing was sent and nobody was promised anything. |
//!
//! Everything here blocks.

mod format;

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use self::format::{Damage, Head, endpoint_key, read, read_head};
use crate::body::Spool;

/// A partial file this old is not merely between being created and being locked.
const ABANDONED: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
}

/// A write that this process has locked, and so alone may deliver or remove.
#[derive(Debug)]
pub struct Held {
    pub id: String,
    file: File,
    store: Store,
}

#[derive(Debug)]
pub struct Listing {
    pub id: String,
    pub size: u64,
    /// Some process is still delivering it.
    pub in_flight: bool,
}

/// An id that sorts after every earlier one of this process, and that tells writes to other paths apart unread.
pub fn new_id(path: &str) -> String {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_micros() as u64);
    let next = |latest: u64| now.max(latest + 1);
    let stamp = next(
        LATEST
            .fetch_update(Relaxed, Relaxed, |latest| Some(next(latest)))
            .unwrap_or(now),
    );
    format!(
        "{stamp:014x}{:04x}-{:08x}",
        fastrand::u16(..),
        crc32fast::hash(path.as_bytes())
    )
}

impl Store {
    pub fn new(data_dir: &Path) -> Self {
        Self {
            folder: data_dir.join("undelivered"),
        }
    }

    fn path(&self, id: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{id}.{extension}"))
    }

    fn create(&self, id: &str, extension: &str) -> io::Result<File> {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(self.path(id, extension))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    /// Returns once the write would survive a power cut.
    pub fn save(&self, id: &str, head: &Head, body: &Spool) -> io::Result<Held> {
        let missing = self
            .folder
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists())
            .count();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        for parent in self.folder.ancestors().skip(1).take(missing) {
            File::open(Path::new(".").join(parent))?.sync_all()?;
        }
        let file = self.create(id, "partial")?;
        let write = || {
            file.lock()?;
            format::write(BufWriter::new(&file), head, body)?;
            file.sync_all()?;
            fs::rename(self.path(id, "partial"), self.path(id, "write"))?;
            self.sync()
        };
        write().inspect_err(|_| {
            ["partial", "write"]
                .iter()
                .for_each(|extension| _ = fs::remove_file(self.path(id, extension)))
        })?;
        Ok(Held {
            id: id.to_owned(),
            file,
            store: self.clone(),
        })
    }

    /// Oldest first.
    fn ids(&self, extension: &str) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let id = |entry: fs::DirEntry| {
            Some(
                entry
                    .file_name()
                    .to_str()?
                    .strip_suffix(extension)?
                    .strip_suffix('.')?
                    .to_owned(),
            )
        };
        let mut ids: Vec<String> = entries.flatten().filter_map(id).collect();
        ids.sort();
        Ok(ids)
    }

    /// Oldest first.
    pub fn list(&self) -> io::Result<Vec<Listing>> {
        let listing = |id: String| {
            let size = fs::metadata(self.path(&id, "write")).ok()?.len();
            Some(Listing {
                in_flight: self.is_in_flight(&id),
                id,
                size,
            })
        };
        Ok(self.ids("write")?.into_iter().filter_map(listing).collect())
    }

    fn is_in_flight(&self, id: &str) -> bool {
        self.open(id)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn open(&self, id: &str) -> io::Result<File> {
        if id.contains(['/', '.']) {
            return Err(ErrorKind::NotFound.into());
        }
        File::open(self.path(id, "write"))
    }

    pub fn head(&self, id: &str) -> Result<Head, Damage> {
        read_head(&self.open(id)?)
    }

    /// `WouldBlock` if another process is delivering it.
    pub fn hold(&self, id: &str) -> io::Result<Held> {
        let file = self.open(id)?;
        // Listing takes the lock too, for an instant.
        let locked = (0..10).any(|_| {
            file.try_lock()
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)))
                .is_ok()
        });
        if !locked {
            return Err(ErrorKind::WouldBlock.into());
        }
        // The last holder may have delivered and removed it.
        fs::metadata(self.path(id, "write"))?;
        Ok(Held {
            id: id.to_owned(),
            file,
            store: self.clone(),
        })
    }

    /// The other saved writes to the same path of the same upstream.
    fn siblings(&self, id: &str, head: &Head) -> io::Result<Vec<String>> {
        let path_hash = |id: &str| id.rsplit('-').next().map(str::to_owned);
        let candidates = self
            .ids("write")?
            .into_iter()
            .filter(|other| other != id && path_hash(other) == path_hash(id));
        Ok(candidates
            .filter(|other| {
                self.head(other)
                    .is_ok_and(|other| other.same_resource(head))
            })
            .collect())
    }

    /// Whether a later write has landed, or may have: after a crash, one that is still saved may have been sent.
    pub fn is_replaced(&self, id: &str, head: &Head) -> io::Result<bool> {
        Ok(self.path(id, "replaced").exists()
            || self
                .siblings(id, head)?
                .iter()
                .any(|other| other.as_str() > id))
    }

    /// Records that a request which was not saved has changed this resource. A write in flight may yet follow it.
    pub fn supersede_undelivered(&self, head: &Head) -> io::Result<()> {
        let siblings = self.siblings(&new_id(head.path()), head)?;
        self.mark_replaced(
            siblings
                .into_iter()
                .filter(|id| !self.is_in_flight(id))
                .collect(),
        )
    }

    fn mark_replaced(&self, ids: Vec<String>) -> io::Result<()> {
        ids.iter()
            .try_for_each(|id| self.create(id, "replaced").map(drop))?;
        if ids.is_empty() { Ok(()) } else { self.sync() }
    }

    /// Removes what a crash left half done.
    pub fn tidy(&self) -> io::Result<()> {
        for id in self.ids("partial")? {
            let file = File::open(self.path(&id, "partial"))?;
            if file
                .metadata()?
                .modified()?
                .elapsed()
                .is_ok_and(|age| age > ABANDONED)
                && file.try_lock().is_ok()
            {
                fs::remove_file(self.path(&id, "partial"))?;
            }
        }
        let orphans = self
            .ids("replaced")?
            .into_iter()
            .filter(|id| !self.path(id, "write").exists());
        orphans
            .into_iter()
            .try_for_each(|id| fs::remove_file(self.path(&id, "replaced")))
    }
}

impl Held {
    /// Checks the whole file.
    pub fn read(&self) -> Result<(Head, Spool), Damage> {
        read(self.file.try_clone()?)
    }

    /// Whether another process has delivered a later write meanwhile.
    pub fn is_overtaken(&self) -> bool {
        self.store.path(&self.id, "replaced").exists()
    }

    /// Records that this write has reached the upstream, so that no earlier one is sent over it.
    pub fn supersede_earlier(&self, head: &Head) -> io::Result<()> {
        let siblings = self.store.siblings(&self.id, head)?;
        self.store.mark_replaced(
            siblings
                .into_iter()
                .filter(|other| *other < self.id)
                .collect(),
        )
    }

    pub fn remove(self) -> io::Result<()> {
        fs::remove_file(self.store.path(&self.id, "write"))?;
        _ = fs::remove_file(self.store.path(&self.id, "replaced"));
        self.store.sync()
    }
}
