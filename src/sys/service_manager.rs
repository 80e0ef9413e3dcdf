//! Tells systemd how abide is doing, if it listens at `NOTIFY_SOCKET` (see sd_notify(3)).

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;

use socket2::{SockAddr, SockRef};

pub const READY: &str = "READY=1";
pub const STOPPING: &str = "STOPPING=1";

pub fn notify(state: &str) -> io::Result<()> {
    let Some(address) = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let mut path = address.as_bytes().to_vec();
    // An `@` stands for the zero byte that starts an abstract name.
    if path[0] == b'@' {
        path[0] = 0;
    }
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    SockRef::from(&socket).send_to(state.as_bytes(), &SockAddr::unix(OsStr::from_bytes(&path))?)?;
    Ok(())
}
