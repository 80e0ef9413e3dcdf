//! Temporary files: `TMPDIR`, and the folder of a run, which is kept apart from it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use rustix::fs::{Access, access};
use tempfile::TempDir;

const SYSTEM_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// The dot keeps the folder from `rm -rf /tmp/* /var/tmp/*`, which ends many a Dockerfile's step.
const PREFIX: &str = ".abide-";
/// A folder that has this file and no lock belonged to a process that was killed. The file is made after the lock
/// is taken, so a folder that is still being set up is never taken for an abandoned one.
const IN_USE: &str = ".in-use";

#[derive(Debug, Clone, Copy)]
pub enum Readers {
    Owner,
    /// For a tool that drops its privileges, as apt does.
    Anyone,
}

/// `TMPDIR`. An empty one counts as unset.
pub fn folder() -> PathBuf {
    let named = Some(std::env::temp_dir()).filter(|path| !path.as_os_str().is_empty());
    named.unwrap_or_else(|| "/tmp".into())
}

/// Where to put what a command must find for as long as it runs. A command may empty `TMPDIR`, and `TMPDIR` may be
/// too long for a socket's path, so it is used only if no other place can be written.
pub fn lasting_folder() -> PathBuf {
    let tmpdir = path::absolute(folder()).unwrap_or_else(|_| folder());
    let is_usable = |place: &PathBuf| *place != tmpdir && access(place, Access::WRITE_OK).is_ok();
    let mut places = SYSTEM_FOLDERS.into_iter().map(PathBuf::from);
    places.find(is_usable).unwrap_or(tmpdir)
}

/// Removes this user's folders whose processes were killed before they could.
pub fn remove_abandoned() {
    let mut places = SYSTEM_FOLDERS.map(PathBuf::from).to_vec();
    places.extend(Some(lasting_folder()).filter(|place| !places.contains(place)));
    let user = rustix::process::geteuid().as_raw();
    for entry in places.iter().flat_map(fs::read_dir).flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && (entry.metadata()).is_ok_and(|found| found.is_dir() && found.uid() == user);
        let path = entry.path();
        if is_ours && path.join(IN_USE).exists() && lock(&path).is_ok() {
            _ = fs::remove_dir_all(path);
        }
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    folder.try_lock()?;
    Ok(folder)
}

/// Made for its first file, and removed on drop.
#[derive(Default)]
pub struct TempFolder {
    folder: Option<TempDir>,
    lock: Option<File>,
}

impl TempFolder {
    /// Makes a new file, and returns its absolute path. `name` may have folders, which anyone can list.
    pub fn write(&mut self, name: &str, content: &[u8], readers: Readers) -> io::Result<PathBuf> {
        let mut path = self.path()?.to_owned();
        for folder in Path::new(name).parent().into_iter().flatten() {
            path.push(folder);
            fs::create_dir_all(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        }
        let path = self.path()?.join(name);
        let mut options = File::options();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
        file.write_all(content)?;
        if let Readers::Anyone = readers {
            file.set_permissions(Permissions::from_mode(0o644))?;
        }
        Ok(path)
    }

    /// The folder stays after the drop, and no later run removes it.
    pub fn keep(&mut self) {
        if let Some(folder) = &mut self.folder {
            folder.disable_cleanup(true);
            _ = fs::remove_file(folder.path().join(IN_USE));
        }
    }

    fn path(&mut self) -> io::Result<&Path> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => {
                let folder = tempfile::Builder::new()
                    .prefix(PREFIX)
                    .tempdir_in(lasting_folder())?;
                fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
                self.lock = lock(folder.path()).ok();
                if self.lock.is_some() {
                    File::create_new(folder.path().join(IN_USE))?;
                }
                folder
            }
        };
        Ok(self.folder.insert(folder).path())
    }
}
