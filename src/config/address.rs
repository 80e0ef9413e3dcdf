//! Where a listener is: on a TCP port, or at a Unix socket's path.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use crate::sys::socket_file::{self, MAX_PATH};
use crate::sys::temp;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    Unix(SocketPath),
}

/// It may be relative, since an absolute path can be too long for a socket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SocketPath(Arc<Path>);

impl ListenAddress {
    /// `8080`, `:8080` and `localhost:8080` all mean loopback. A message's second line is its remedy.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(path) = SocketPath::strip_scheme(text) {
            return SocketPath::parse(path).map(Self::Unix);
        }
        let text = text.trim_start_matches("http://").trim_end_matches('/');
        let port = match text.rsplit_once(':') {
            Some((host, port)) if host.is_empty() || host.eq_ignore_ascii_case("localhost") => port,
            _ => text,
        };
        let loopback = port
            .parse()
            .map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        loopback.or_else(|_| text.parse()).map(Self::Tcp).map_err(|_| {
            "expected an address and a port up to 65535\n\
             write `8080`, `127.0.0.1:8080`, `[::1]:8080`, `0.0.0.0:8080` for every interface, or `unix:/path`"
        })
    }

    pub fn tcp(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    /// A Unix socket counts as loopback.
    pub fn ip(&self) -> IpAddr {
        self.tcp()
            .map_or(Ipv4Addr::LOCALHOST.into(), |tcp| tcp.ip())
    }

    /// Whether the two cannot both be listened on.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tcp(a), Self::Tcp(b)) => {
                let same_ip =
                    a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified();
                same_ip && a.port() == b.port() && a.port() != 0
            }
            (Self::Unix(a), Self::Unix(b)) => a.is_same_file(b),
            _ => false,
        }
    }
}

impl SocketPath {
    /// What follows `unix:`, or the `unix://` of `DOCKER_HOST`.
    pub fn strip_scheme(text: &str) -> Option<&str> {
        let (scheme, rest) = text.trim().split_once(':')?;
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        scheme.eq_ignore_ascii_case("unix").then_some(rest)
    }

    /// Reads a path without its scheme. A message's second line is its remedy.
    pub fn parse(path: &str) -> Result<Self, &'static str> {
        if path.is_empty() || path.ends_with('/') {
            return Err("a socket's path must name a file\nwrite `unix:/run/app.sock`");
        }
        if path.starts_with('@') {
            return Err("an abstract socket is not supported\ngive the path of a socket file");
        }
        if path.starts_with([' ', '~']) || path.contains(char::is_control) {
            return Err(
                "a socket's path cannot start with a space or `~`, or hold a control character\n\
                 write `unix:/run/app.sock`, or `unix:${HOME}/app.sock`",
            );
        }
        Ok(Self(Path::new(path).into()))
    }

    /// Takes a relative path as one in `folder`, and checks that a socket can be there.
    pub fn located_in(&self, folder: &Path) -> Result<Self, String> {
        let path = folder.join(&self.0);
        let length = path.as_os_str().len();
        if length > MAX_PATH {
            return Err(format!(
                "the socket's path is too long: {length} bytes, and the system allows {MAX_PATH}\n\
                 choose a shorter one, or a relative one"
            ));
        }
        if socket_file::is_other_file(&path) {
            let kind = if path.is_dir() { "a folder" } else { "a file" };
            return Err(format!(
                "there is {kind} at this path, which is not a socket\n\
                 correct the path, or remove what is there; abide never does"
            ));
        }
        Ok(Self(path.into()))
    }

    /// A path that nobody can guess. It is not under `$TMPDIR`, which may be too long for a socket, or be emptied.
    pub fn temporary() -> Self {
        let name = format!("abide-{:016x}.sock", fastrand::u64(..));
        Self(temp::lasting_folder().join(name).into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn absolute(&self) -> PathBuf {
        path::absolute(&self.0).unwrap_or_else(|_| self.0.to_path_buf())
    }

    /// It follows links, such as the one from `/var/run` to `/run`. Neither file need exist.
    pub fn is_same_file(&self, other: &Self) -> bool {
        self.resolved() == other.resolved()
    }

    fn resolved(&self) -> PathBuf {
        let through_folder = |_| {
            let folder = socket_file::folder(&self.0).canonicalize();
            folder.map(|folder| folder.join(self.0.file_name().unwrap_or_default()))
        };
        let resolved = self.0.canonicalize().or_else(through_folder);
        resolved.unwrap_or_else(|_| self.absolute())
    }
}

impl fmt::Display for SocketPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unix:{}", self.0.display())
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.fmt(f),
        }
    }
}
