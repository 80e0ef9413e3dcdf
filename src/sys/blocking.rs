//! Work that would stall a worker runs on other threads, a few at a time.
//!
//! Each kind has a queue of its own, so that a backlog of one kind delays no other. A request has
//! one job in a queue at most, so the limits on requests bound the queues too.

use std::panic::resume_unwind;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

use super::usage;

/// Reads and writes of temporary files.
pub static SPOOL: Queue = Queue::new(4);
/// Saved writes, which wait for the disk itself.
pub static STORE: Queue = Queue::new(8);
/// Decoding and searching large bodies.
pub static SEARCH: Queue = Queue::new(2);
/// Lookups of host names.
pub static DNS: Queue = Queue::new(32);

/// First come, first served.
pub struct Queue(Semaphore);

/// The right to run one job.
pub struct Turn {
    _permit: Option<SemaphorePermit<'static>>,
}

impl Queue {
    const fn new(threads: usize) -> Self {
        Self(Semaphore::const_new(threads))
    }

    /// Waits in line. A job that needs a buffer takes its turn first, so that waiting costs none.
    pub async fn turn(&'static self) -> Turn {
        Turn {
            _permit: self.0.acquire().await.ok(),
        }
    }

    /// Dropping the future leaves the line, but does not stop a job that has begun.
    pub async fn run<T: Send + 'static>(
        &'static self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.turn().await.run(job).await
    }
}

impl Turn {
    /// The job starts at once, and runs to its end whether or not the future is polled.
    pub fn run<T: Send + 'static>(
        self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        let running = spawn_blocking(move || {
            let _turn = self;
            let value = job();
            // Each of these threads would otherwise keep a few megabytes for its next job.
            usage::share_free_memory();
            value
        });
        async {
            match running.await.map_err(|error| error.try_into_panic()) {
                Ok(value) => value,
                Err(Ok(panic)) => resume_unwind(panic),
                // The process is ending.
                Err(Err(_)) => std::future::pending().await,
            }
        }
    }
}
