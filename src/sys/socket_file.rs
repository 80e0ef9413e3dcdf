//! The file of a Unix socket: connecting to one, and making, replacing and removing one's own.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixStream;

use super::socket::BACKLOG;
use super::stream::Stream;

/// The most bytes in a socket's path.
pub const MAX_PATH: usize = if cfg!(target_os = "linux") { 107 } else { 103 };

const RETRY_PAUSE: Duration = Duration::from_millis(10);
const LOCK_TRIES: u32 = 100;

/// Removes the file on drop, unless another has taken its place.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
    /// While the socket is open, no other abide replaces the file, and no other file has its inode.
    _socket: Socket,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Whether something is at `path` that is no socket, nor a link to one.
pub fn is_other_file(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.file_type().is_socket())
}

/// The folder that holds `path`.
pub fn folder(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// A socket whose backlog is full is waited for, as over TCP, so the caller must set a limit.
pub async fn connect(path: &Path) -> io::Result<Stream> {
    loop {
        match UnixStream::connect(path).await {
            Ok(stream) => return Ok(Stream::Unix(stream)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::sleep(RETRY_PAUSE).await
            }
            Err(error) if Errno::from_io_error(&error) == Some(Errno::PROTOTYPE) => {
                return Err(io::Error::new(ErrorKind::Unsupported, error));
            }
            Err(error) => return Err(error),
        }
    }
}

/// Listens on a new file that only this user can connect to. A stale socket there is replaced.
pub fn listen(path: &Path) -> io::Result<(Socket, SocketFile)> {
    let address = SockAddr::unix(path)?;
    let _lock = lock(folder(path));
    if is_stale(path, &address) {
        fs::remove_file(path)?;
    }
    let socket = new_socket()?;
    socket.bind(&address)?;
    let file = SocketFile {
        path: path.to_owned(),
        inode: fs::symlink_metadata(path)?.ino(),
        _socket: socket.try_clone()?,
    };
    // Nobody can connect before `listen`, so the umask's mode is never in effect.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    Ok((socket, file))
}

fn new_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Whether the file is a socket of this user's on which nothing listens.
fn is_stale(path: &Path, address: &SockAddr) -> bool {
    let user = rustix::process::geteuid().as_raw();
    let file = fs::symlink_metadata(path);
    if !file.is_ok_and(|file| file.file_type().is_socket() && file.uid() == user) {
        return false;
    }
    let connected = new_socket().and_then(|socket| socket.connect(address));
    connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// Of two abides that start together, the second must not take the first's new socket for the stale one. A folder
/// that cannot be locked is used without.
fn lock(folder: &Path) -> Option<File> {
    let folder = File::open(folder).ok()?;
    for _ in 0..LOCK_TRIES {
        match folder.try_lock() {
            Ok(()) => return Some(folder),
            Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY_PAUSE),
            Err(TryLockError::Error(_)) => break,
        }
    }
    None
}
