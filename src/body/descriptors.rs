//! The process's file descriptors. Clients and their files may not take them all, or nothing could reach an upstream.

use std::io;
use std::sync::{Arc, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

static SHARES: OnceLock<Shares> = OnceLock::new();

struct Shares {
    common: Arc<Semaphore>,
    /// For files alone, so that a crowd of connections does not stop every large upload.
    spare: Arc<Semaphore>,
}

/// Each held request keeps a connection, and the usual soft limit of 1024 is far below `limits.waiting`. Returns the
/// limit as it was.
pub fn raise_limit() -> Rlimit {
    let before = getrlimit(Resource::Nofile);
    set_limit(Rlimit {
        current: before.maximum,
        ..before
    });
    before
}

pub fn set_limit(limit: Rlimit) {
    _ = setrlimit(Resource::Nofile, limit);
}

/// Divides the limit up, and returns the share from which client connections take one each.
pub fn for_clients(workers: usize) -> Arc<Semaphore> {
    let divide = || {
        let all = getrlimit(Resource::Nofile)
            .current
            .map_or(usize::MAX, |most| most as usize)
            .min(1 << 24);
        let (reserved, spare) = (20 + 4 * workers + (all / 16).max(8), (all / 32).max(4));
        let common = all.saturating_sub(reserved + spare).max(4);
        Shares {
            common: Arc::new(Semaphore::new(common)),
            spare: Arc::new(Semaphore::new(spare)),
        }
    };
    SHARES.get_or_init(divide).common.clone()
}

/// The right to keep one body's files open. It covers a spool and a saved write at once, since requests that each had
/// one of the two would all be refused. A command that serves no clients needs none.
pub fn for_files() -> io::Result<Option<OwnedSemaphorePermit>> {
    let take = |shares: &Shares| {
        let permit = [&shares.common, &shares.spare]
            .into_iter()
            .find_map(|share| share.clone().try_acquire_many_owned(2).ok());
        permit.ok_or_else(|| io::Error::other("abide is out of file descriptors (see `ulimit -n`)"))
    };
    SHARES.get().map(take).transpose()
}
