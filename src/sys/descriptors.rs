//! The process's file descriptors. Clients and their files may not take them all, or nothing could
//! reach an upstream.
//!
//! Whoever finds none left announces a shortage, and idle connections on both sides then close.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// How often a shortage is announced again while someone waits.
const ANNOUNCE_EVERY: Duration = Duration::from_millis(100);

/// macOS reports no hard limit, and yet may refuse a soft one above its `OPEN_MAX`.
const HIGHEST_LIMIT: Option<u64> = if cfg!(target_os = "macos") {
    Some(10_240)
} else {
    None
};

static SHARES: OnceLock<Shares> = OnceLock::new();
static SHORTAGE: Notify = Notify::const_new();

struct Shares {
    common: Semaphore,
    /// For files and the admin listener, so that a crowd of clients does not stop either.
    spare: Semaphore,
}

/// The right to keep some descriptors open. A command that serves no clients counts none.
#[derive(Debug, Default)]
pub struct Permit {
    _share: Option<SemaphorePermit<'static>>,
}

/// Raises the soft limit, since each held request keeps a connection and the usual 1024 is far
/// below `limits.waiting`. Returns the limit as it was.
pub fn raise_limit() -> Rlimit {
    let before = getrlimit(Resource::Nofile);
    let highest = before.maximum.into_iter().chain(HIGHEST_LIMIT).min();
    if highest.is_none()
        || before
            .current
            .is_some_and(|current| Some(current) < highest)
    {
        set_limit(Rlimit {
            current: highest,
            ..before
        });
    }
    before
}

pub fn set_limit(limit: Rlimit) {
    _ = setrlimit(Resource::Nofile, limit);
}

/// Starts counting. Some descriptors are left out of the count, for the runtimes, the listeners and
/// connections to upstreams.
pub fn divide(workers: usize) {
    SHARES.get_or_init(|| {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let all = limit.min(1 << 24) as usize;
        let reserved = 20 + 4 * workers + (all / 16).max(8);
        let spare = (all / 32).max(4);
        Shares {
            common: Semaphore::new(all.saturating_sub(reserved + spare).max(4)),
            spare: Semaphore::new(spare),
        }
    });
}

fn try_take(count: u32, may_use_spare: bool) -> Option<Permit> {
    let Some(shares) = SHARES.get() else {
        return Some(Permit::default());
    };
    let mut share = shares.common.try_acquire_many(count).ok();
    if share.is_none() {
        announce_shortage();
        if may_use_spare {
            share = shares.spare.try_acquire_many(count).ok();
        }
    }
    share.map(|share| Permit {
        _share: Some(share),
    })
}

/// For an accepted connection, if one can be had at once.
pub fn try_for_client(is_admin: bool) -> Option<Permit> {
    try_take(1, is_admin)
}

/// For an accepted connection. It waits until another connection has closed.
pub async fn for_client(is_admin: bool) -> Permit {
    loop {
        if let Some(permit) = try_for_client(is_admin) {
            return permit;
        }
        if let Some(shares) = SHARES.get()
            && let Ok(share) = timeout(ANNOUNCE_EVERY, shares.common.acquire()).await
        {
            return Permit { _share: share.ok() };
        }
    }
}

/// For a connection to an upstream. In a shortage it uses the reserve, and is not counted.
pub fn for_upstream() -> Permit {
    try_take(1, false).unwrap_or_default()
}

/// For one body's files. It covers a spool and a saved write at once, since requests that each had
/// one of the two would all be refused.
pub fn for_files() -> io::Result<Permit> {
    try_take(2, true)
        .ok_or_else(|| io::Error::other("abide is out of file descriptors (see `ulimit -n`)"))
}

/// Whether a system call failed for want of a descriptor.
pub fn are_exhausted(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

pub fn announce_shortage() {
    SHORTAGE.notify_waiters();
}

/// Resolves when a shortage is next announced.
pub fn shortage() -> impl Future<Output = ()> {
    SHORTAGE.notified()
}
