//! A temporary folder whose files are either private or readable by anyone.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use tempfile::TempDir;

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

/// Made in `TMPDIR` for its first file, and removed on drop.
#[derive(Default)]
pub struct TempFolder(Option<TempDir>);

impl TempFolder {
    /// Makes a new file, and returns its absolute path.
    pub fn write(&mut self, name: &str, content: &[u8], readers: Readers) -> io::Result<PathBuf> {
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

    /// The folder stays after the drop.
    pub fn keep(&mut self) {
        if let Some(folder) = &mut self.0 {
            folder.disable_cleanup(true);
        }
    }

    fn path(&mut self) -> io::Result<&Path> {
        let folder = match self.0.take() {
            Some(folder) => folder,
            None => {
                let parent = path::absolute(folder())?;
                let folder = tempfile::Builder::new()
                    .prefix("abide-")
                    .tempdir_in(parent)?;
                fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
                folder
            }
        };
        Ok(self.0.insert(folder).path())
    }
}
