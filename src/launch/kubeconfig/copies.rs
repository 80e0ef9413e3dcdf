//! Keeps each of the user's kubeconfig files and its copy in step, in both directions.
//!
//! The command changes a copy (`kubectl config use-context`, a renewed OIDC token). The command or anyone else may
//! also change the original by its own path. A thread looks for either, so that a `kill -9` loses next to nothing,
//! and so that a file which a script has just fetched is in the copy before kubectl has started.
//!
//! The invariant is that `Pair::agreed` is the copy's content as of the last time that it held nothing unsaved.
//! What the copy has gained since is therefore the command's doing. That alone is applied to the original, as it is
//! then, under kubectl's lock. For example:
//!
//! |          | `current-context` | `token` |
//! |----------|-------------------|---------|
//! | agreed   | prod              | a       |
//! | copy     | staging           | a       |
//! | original | prod              | b       |
//! | both get | staging           | b       |
//!
//! With one copy for each file in `KUBECONFIG`, it is kubectl that decides which file gets a change.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::file::{Kubeconfig, text};
use super::routes::{Merged, Rewriter};
use crate::sys::files;

/// Well under the time that kubectl takes to start.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A file that has changed is read once it has been still for this long.
const SETTLE_TIME: Duration = Duration::from_millis(2);

pub struct Pair {
    pub original: PathBuf,
    pub copy: PathBuf,
    /// The original as it was last read. `None` while there is no such file, and then there is no copy either.
    pub content: Option<Kubeconfig>,
    pub agreed: Option<Kubeconfig>,
}

pub struct Copies {
    pub pairs: Vec<Pair>,
    pub rewriter: Rewriter,
    /// The current context's certificate files. Its route holds only while they stay the same.
    pub certificates: Vec<PathBuf>,
}

impl Copies {
    /// Keeps them in step until the result is dropped.
    pub fn follow(self) -> io::Result<Arc<Mutex<Self>>> {
        let shared = Arc::new(Mutex::new(self));
        let weak = Arc::downgrade(&shared);
        let builder = thread::Builder::new().name("kubeconfig".into());
        builder.spawn(move || poll(&weak))?;
        Ok(shared)
    }

    /// Saves what the command has changed. A lock that is still there after `stale_after` is ignored, and without
    /// that limit any lock is an error.
    pub fn save(&mut self, stale_after: Option<Duration>) -> Result<(), String> {
        let pairs = self.pairs.iter_mut();
        let saved: Vec<_> = pairs
            .map(|pair| pair.save(&self.rewriter, stale_after))
            .collect();
        saved.into_iter().collect()
    }

    /// Brings the copies up to date with the originals.
    fn refresh(&mut self) -> Result<(), String> {
        let mut merged = Merged(Vec::new());
        for pair in &mut self.pairs {
            // A pipe can be read only once.
            if pair.original.is_file() || !pair.original.exists() {
                pair.content = Kubeconfig::load(&pair.original)?;
            }
            let content = pair.content.clone().unwrap_or_default();
            merged.0.push(content.with_absolute_paths(&pair.original));
        }
        let path = |(kind, key)| text(merged.part(merged.current_context()?, kind)?, key);
        let keys = [
            ("cluster", "certificate-authority"),
            ("user", "client-certificate"),
        ];
        self.certificates = keys
            .into_iter()
            .filter_map(path)
            .map(PathBuf::from)
            .collect();
        for (pair, wanted) in self
            .pairs
            .iter_mut()
            .zip(self.rewriter.insert_abide(&merged))
        {
            let wanted = pair.content.is_some().then_some(wanted);
            pair.replace_copy(wanted)
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    /// Changes whenever there may be something to do.
    fn stamps(&self) -> Vec<Option<(SystemTime, u64)>> {
        let stamp = |path: PathBuf| {
            let metadata = fs::metadata(path).ok()?;
            Some((metadata.modified().ok()?, metadata.len()))
        };
        let files = self
            .pairs
            .iter()
            .flat_map(|pair| [&pair.original, &pair.copy]);
        let paths = files.flat_map(|path| [path.clone(), lock_of(path)]);
        paths.chain(self.certificates.clone()).map(stamp).collect()
    }
}

fn poll(copies: &Weak<Mutex<Copies>>) {
    let (mut handled, mut seen) = (Vec::new(), Vec::new());
    while let Some(copies) = copies.upgrade() {
        let mut copies = copies.lock();
        let now = copies.stamps();
        if now != handled && now == seen {
            // What fails is tried again at the next change, and is reported by the last `save`.
            _ = copies.save(None).and_then(|()| copies.refresh());
            handled = now.clone();
        }
        seen = now;
        drop(copies);
        sleep(if seen == handled {
            POLL_INTERVAL
        } else {
            SETTLE_TIME
        });
    }
}

impl Pair {
    fn save(&mut self, rewriter: &Rewriter, stale_after: Option<Duration>) -> Result<(), String> {
        // A copy that is empty is still being written.
        let copy = Kubeconfig::load(&self.copy)?;
        let Some(copy) = copy.filter(|copy| !copy.is_empty() && Some(copy) != self.agreed.as_ref())
        else {
            return Ok(());
        };
        let known = self.content.clone().unwrap_or_default();
        let before = rewriter.remove_abide(self.agreed.clone().unwrap_or_default(), &known);
        let after = rewriter.remove_abide(copy.clone(), &known);
        if before != after {
            let failed = |error| format!("cannot write {}: {error}", self.original.display());
            if self.original.exists() && !self.original.is_file() {
                return Err(failed(io::Error::other("it is not a regular file")));
            }
            let _lock = Lock::take(&self.original, stale_after).map_err(failed)?;
            let mut content = Kubeconfig::load(&self.original)?.unwrap_or_default();
            content.apply(&before, &after);
            overwrite(&self.original, &content.to_yaml()).map_err(failed)?;
            self.content = Some(content);
        }
        self.agreed = Some(copy);
        Ok(())
    }

    /// Does nothing while the command is changing the copy, or once the run has removed it. The copy's lock is
    /// looked at but not taken, since kubectl fails at once on a lock that it finds.
    fn replace_copy(&mut self, wanted: Option<Kubeconfig>) -> io::Result<()> {
        let is_untouched = || {
            let copy = Kubeconfig::load(&self.copy);
            copy.is_ok_and(|copy| copy == self.agreed) && !lock_of(&self.copy).exists()
        };
        if wanted == self.agreed {
            return Ok(());
        }
        let next = self.copy.with_extension("next");
        if let Some(wanted) = &wanted {
            files::create_private(&next)?.write_all(wanted.to_json().as_bytes())?;
        }
        if !is_untouched() {
            return fs::remove_file(next);
        }
        match wanted {
            Some(_) => fs::rename(next, &self.copy)?,
            None => fs::remove_file(&self.copy)?,
        }
        self.agreed = wanted;
        Ok(())
    }
}

/// Writes in place as kubectl does, which keeps the file's mode, owner and links. It is never empty meanwhile.
fn overwrite(path: &Path, content: &str) -> io::Result<()> {
    let mut file = files::open_private(path)?;
    file.write_all(content.as_bytes())?;
    file.set_len(content.len() as u64)
}

fn lock_of(path: &Path) -> PathBuf {
    path.with_added_extension("lock")
}

/// kubectl's lock, which is a file beside the kubeconfig that exists for as long as the lock is held.
struct Lock(PathBuf);

impl Lock {
    /// `None` if the write is to go ahead without it.
    fn take(kubeconfig: &Path, stale_after: Option<Duration>) -> io::Result<Option<Self>> {
        let (path, started) = (lock_of(kubeconfig), Instant::now());
        files::create_private_folder(path.parent().unwrap_or(&path))?;
        loop {
            match (File::create_new(&path), stale_after) {
                (Ok(_), _) => return Ok(Some(Self(path))),
                // The file may be writable although its folder is not.
                (Err(error), _) if error.kind() != ErrorKind::AlreadyExists => return Ok(None),
                (Err(error), None) => return Err(error),
                (Err(_), Some(limit)) if started.elapsed() > limit => return Ok(None),
                (Err(_), Some(_)) => sleep(POLL_INTERVAL),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
