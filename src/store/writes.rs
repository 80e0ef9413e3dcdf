//! Writes that are kept on disk until they are delivered. The folder is the only record.
//!
//! | File | Meaning |
//! |---|---|
//! | `ID.write` | A saved write. It is locked while some process is delivering it. |
//! | `ID.replaced` | A later write to the same path has reached the upstream. |
//! | `ID.cause` | Why it was not delivered, as a line of text. |
//! | `ID.partial` | Still being written. Nothing was sent and nobody was promised anything. |

use std::cell::LazyCell;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::format::{self, Damage, Head};
use super::index::{self, Index};
use crate::body::{Quota, Resource, Spool};
use crate::sys::files;

/// An unlocked partial file that is older than this was left by a crash. A younger one may be about to be locked.
const MAX_PARTIAL_AGE: Duration = Duration::from_secs(10);
/// Listing takes each lock for an instant, so a lock is tried several times.
const LOCK_TRIES: usize = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(10);
const MAX_CAUSE: u64 = 4 << 10;

#[derive(Debug, Clone)]
pub struct Store {
    folder: Arc<Path>,
    index: Arc<Mutex<Index>>,
    /// Present if the writes count against `limits.total_disk`.
    quota: Option<Arc<Quota>>,
}

/// A write that this process has locked, and so alone may deliver or remove.
#[derive(Debug)]
pub struct SavedWrite {
    id: String,
    file: File,
    store: Store,
}

#[derive(Debug)]
pub struct Listing {
    pub id: String,
    pub size: u64,
    pub modified: Option<SystemTime>,
    /// Some process is still delivering it.
    pub in_flight: bool,
}

/// The time in the next id, in microseconds. It never goes back, though the clock may.
static NEXT_STAMP: AtomicU64 = AtomicU64::new(0);

/// Returns a stamp that is no earlier than the clock, or than any id of this process.
fn advance_stamp() -> u64 {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    NEXT_STAMP.fetch_max(now.as_micros() as u64, Relaxed);
    NEXT_STAMP.fetch_add(1, Relaxed)
}

/// An id that sorts after every earlier one of this process, and that ends in a hash of the path.
pub fn new_id(path: &str) -> String {
    let stamp = advance_stamp();
    format!(
        "{stamp:014x}{:04x}-{:08x}",
        fastrand::u16(..),
        crc32fast::hash(path.as_bytes())
    )
}

impl Store {
    pub fn new(data_dir: &Path, quota: Option<Arc<Quota>>) -> Self {
        Self {
            folder: data_dir.join("undelivered").into(),
            index: Arc::default(),
            quota,
        }
    }

    fn path(&self, id: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{id}.{extension}"))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    fn read_index<T>(&self, look: impl FnOnce(&Index) -> T) -> io::Result<T> {
        let mut index = self.index.lock();
        index.refresh(&self.folder)?;
        self.update_quota(&index);
        Ok(look(&index))
    }

    /// Every change to the folder goes through here.
    fn change<T>(&self, change: impl FnOnce(&mut Index) -> io::Result<T>) -> io::Result<T> {
        let mut index = self.index.lock();
        let folder = index.refresh(&self.folder)?.ok_or(ErrorKind::NotFound)?;
        let result = change(&mut index);
        index.stamp(&folder);
        self.update_quota(&index);
        result
    }

    fn update_quota(&self, index: &Index) {
        if let Some(quota) = &self.quota {
            quota.set_saved_bytes(index.bytes());
        }
    }

    fn create_folder(&self) -> io::Result<()> {
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        let missing = self.folder.ancestors().take_while(is_missing).count();
        files::create_private_folder(&self.folder)?;
        for parent in self.folder.ancestors().skip(1).take(missing) {
            File::open(Path::new(".").join(parent))?.sync_all()?;
        }
        Ok(())
    }

    /// Returns once the write would survive a power cut.
    pub fn save(&self, id: &str, head: &Head, body: &Spool) -> io::Result<SavedWrite> {
        self.create_folder()?;
        let (file, _room) = self.change(|index| {
            self.update_quota(index);
            let claim = |quota: &Arc<Quota>| {
                let room = quota.try_claim(Resource::Disk, body.len());
                room.ok_or_else(|| io::Error::other("limits.total_disk is used up"))
            };
            let room = self.quota.as_ref().map(claim).transpose()?;
            Ok((files::create_private(&self.path(id, "partial"))?, room))
        })?;
        let completed = self.complete(id, &file, head, body);
        if let Err(error) = completed.and_then(|()| self.supersede_postdated(id, head)) {
            _ = self.delete(id);
            return Err(error);
        }
        Ok(SavedWrite {
            id: id.to_owned(),
            file,
            store: self.clone(),
        })
    }

    /// Fills the partial file, and makes it a saved write.
    fn complete(&self, id: &str, file: &File, head: &Head, body: &Spool) -> io::Result<()> {
        file.lock()?;
        format::write(BufWriter::new(file), head, body)?;
        file.sync_all()?;
        self.change(|index| {
            fs::rename(self.path(id, "partial"), self.path(id, "write"))?;
            index.insert(id, file.metadata()?.len());
            Ok(())
        })?;
        self.sync()
    }

    /// Ids order the writes, unless the clock has gone back. A write whose id lies in the future was saved before
    /// that, and so before this one, though it sorts after it. Only a mark can then say which is the older.
    fn supersede_postdated(&self, id: &str, head: &Head) -> io::Result<()> {
        // It is read after the listing, so that what another process has just saved is not in the future.
        let present = LazyCell::new(|| format!("{:014x}", advance_stamp() + 1));
        let is_postdated = |other: &str| other > present.as_str();
        self.mark_replaced(self.siblings(id, head, is_postdated)?.collect())
    }

    fn delete(&self, id: &str) -> io::Result<()> {
        self.change(|index| {
            _ = fs::remove_file(self.path(id, "partial"));
            fs::remove_file(self.path(id, "write"))?;
            _ = fs::remove_file(self.path(id, "replaced"));
            _ = fs::remove_file(self.path(id, "cause"));
            index.remove(id);
            Ok(())
        })
    }

    /// Oldest first.
    pub fn list(&self) -> io::Result<Vec<Listing>> {
        let listing = |id: String| {
            let metadata = fs::metadata(self.path(&id, "write")).ok()?;
            Some(Listing {
                in_flight: self.is_in_flight(&id),
                id,
                size: metadata.len(),
                modified: metadata.modified().ok(),
            })
        };
        Ok(index::ids(&self.folder, "write")?
            .into_iter()
            .filter_map(listing)
            .collect())
    }

    /// How many saved writes nothing is delivering.
    pub fn count_undelivered(&self) -> io::Result<usize> {
        self.read_index(|_| ())?;
        Ok(self
            .list()?
            .iter()
            .filter(|listing| !listing.in_flight)
            .count())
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
        format::read_head(&self.open(id)?)
    }

    pub fn cause(&self, id: &str) -> Option<String> {
        let file = File::open(self.path(id, "cause")).ok()?;
        let cause = io::read_to_string(file.take(MAX_CAUSE)).ok()?;
        Some(cause.trim().to_owned()).filter(|cause| !cause.is_empty())
    }

    /// `WouldBlock` if another process is delivering it.
    pub fn lock(&self, id: &str) -> io::Result<SavedWrite> {
        let file = self.open(id)?;
        for _ in 0..LOCK_TRIES {
            if file.try_lock().is_ok() {
                // The last holder may have delivered and removed it.
                fs::metadata(self.path(id, "write"))?;
                return Ok(SavedWrite {
                    id: id.to_owned(),
                    file,
                    store: self.clone(),
                });
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        Err(ErrorKind::WouldBlock.into())
    }

    /// The other saved writes to the same path of the same upstream, as far as `is_wanted`. One that is marked as
    /// replaced is left out: it needs no second mark, and it replaces nothing.
    fn siblings(
        &self,
        id: &str,
        head: &Head,
        is_wanted: impl Fn(&str) -> bool,
    ) -> io::Result<impl Iterator<Item = String>> {
        let candidates = self.read_index(|index| index.with_same_hash(id))?;
        let is_sibling = |other: &str| {
            self.head(other)
                .is_ok_and(|other| other.same_resource(head))
        };
        Ok(candidates.into_iter().filter(move |other| {
            is_wanted(other) && !self.is_overtaken(other) && is_sibling(other)
        }))
    }

    /// Whether another write to the same path is known to have reached the upstream since.
    pub fn is_overtaken(&self, id: &str) -> bool {
        self.path(id, "replaced").exists()
    }

    /// Whether a later write has landed, or may have: after a crash, one that is still saved may have been sent.
    pub fn is_replaced(&self, id: &str, head: &Head) -> io::Result<bool> {
        Ok(self.is_overtaken(id)
            || self
                .siblings(id, head, |other| other > id)?
                .next()
                .is_some())
    }

    /// Records that a request which was not saved has changed this resource. A write in flight may yet follow it.
    pub fn supersede_undelivered(&self, head: &Head) -> io::Result<()> {
        let id = new_id(head.path());
        self.mark_replaced(
            self.siblings(&id, head, |other| !self.is_in_flight(other))?
                .collect(),
        )
    }

    fn mark_replaced(&self, ids: Vec<String>) -> io::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        for id in ids {
            self.change(|_| files::create_private(&self.path(&id, "replaced")))?;
        }
        self.sync()
    }

    /// Removes what a crash left half done, and takes note of what other processes have changed.
    pub fn tidy(&self) -> io::Result<()> {
        for id in index::ids(&self.folder, "partial")? {
            let file = File::open(self.path(&id, "partial"))?;
            let is_old = file
                .metadata()?
                .modified()?
                .elapsed()
                .is_ok_and(|age| age > MAX_PARTIAL_AGE);
            if is_old && file.try_lock().is_ok() {
                self.change(|_| fs::remove_file(self.path(&id, "partial")))?;
            }
        }
        for extension in ["replaced", "cause"] {
            for id in index::ids(&self.folder, extension)? {
                if !self.path(&id, "write").exists() {
                    self.change(|_| fs::remove_file(self.path(&id, extension)))?;
                }
            }
        }
        self.read_index(|_| ())
    }
}

impl SavedWrite {
    /// Checks the whole file.
    pub fn read(&self) -> Result<(Head, Spool), Damage> {
        format::read(self.file.try_clone()?)
    }

    /// Records that this write has reached the upstream, so that no earlier one is sent over it.
    pub fn supersede_earlier(&self, head: &Head) -> io::Result<()> {
        let earlier = self
            .store
            .siblings(&self.id, head, |other| other < self.id.as_str())?;
        self.store.mark_replaced(earlier.collect())
    }

    /// Leaves it on disk, with a note of why.
    pub fn leave(self, cause: &str) -> io::Result<()> {
        let path = self.store.path(&self.id, "cause");
        self.store
            .change(|_| writeln!(files::create_private(&path)?, "{cause}"))
    }

    pub fn remove(self) -> io::Result<()> {
        self.store.delete(&self.id)?;
        self.store.sync()
    }
}
