//! Builds a spool. Its file is unlinked from the start, so no crash can leave it behind.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::future::poll_immediate;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::quota::{Claim, Quota, Resource};
use super::spool::{Extent, Spool};
use crate::sys::blocking;
use crate::sys::socket::LARGEST_READ;
use crate::sys::{descriptors, files, temp};

/// Smaller chunks are gathered before they are written, since each write is handed to another thread.
const WRITE_AT: usize = 60 << 10;

/// A chunk that waits for the disk is counted against no limit, so only this many are read at a time.
const MAX_UNWRITTEN: usize = 16;
static UNWRITTEN: Semaphore = Semaphore::const_new(MAX_UNWRITTEN);

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("limits.total_disk is used up")]
    Full,
    #[error("cannot write to the temporary folder (TMPDIR): {0}")]
    Io(#[from] io::Error),
}

/// A failure loses nothing: what could not be written stays in memory.
pub struct Spooler {
    file: Option<Box<Extent>>,
    buffer: Vec<u8>,
    /// Covers the buffer's whole capacity, until the body is bound for the disk.
    memory: Claim,
    /// The most that may stay in memory. Zero once the body is bound for the disk.
    memory_room: u64,
    is_sized: bool,
    /// Held from the reading of a chunk until it has been written.
    unwritten: Option<SemaphorePermit<'static>>,
}

impl Spooler {
    /// `expected` is the body's length, if its head gave one.
    pub fn new(quota: &Arc<Quota>, expected: Option<u64>) -> Self {
        let body_memory = quota.limits().body_memory;
        Self {
            file: None,
            buffer: Vec::new(),
            memory: quota.claim(Resource::Memory),
            memory_room: match expected {
                Some(length) if length > body_memory => 0,
                Some(length) => length,
                None => body_memory,
            },
            is_sized: expected.is_some(),
            unwritten: None,
        }
    }

    pub fn len(&self) -> u64 {
        self.file.as_ref().map_or(0, |extent| extent.len) + self.buffer.len() as u64
    }

    /// Runs `read`, which gets the next chunk. While the disk is behind, that chunk is left in its socket.
    pub async fn pace<T>(&mut self, read: impl Future<Output = T>) -> T {
        self.unwritten = None;
        let mut read = pin!(read);
        loop {
            let mut permit = None;
            if self.may_go_to_disk() {
                permit = UNWRITTEN.acquire().await.ok();
            }
            if let Some(value) = poll_immediate(&mut read).await {
                self.unwritten = permit;
                return value;
            }
            // A slow peer must not keep the others from the disk.
            drop(permit);
            woken().await;
        }
    }

    fn may_go_to_disk(&self) -> bool {
        let unclaimed = self.memory_room.saturating_sub(self.memory.amount());
        let free = self.memory.quota().free(Resource::Memory);
        self.memory_room == 0 || free < unclaimed.min(LARGEST_READ)
    }

    /// Not cancel safe.
    pub async fn push(&mut self, chunk: Bytes) -> Result<(), SpoolError> {
        if self.make_room(chunk.len()) {
            self.buffer.extend_from_slice(&chunk);
            return Ok(());
        }
        self.memory_room = 0;
        if self.buffer.is_empty() {
            // This is no copy if the chunk has its memory to itself.
            self.buffer = chunk.into();
        } else {
            self.buffer.reserve_exact(chunk.len());
            self.buffer.extend_from_slice(&chunk);
            drop(chunk);
        }
        if self.buffer.len() < WRITE_AT {
            return Ok(());
        }
        self.flush().await
    }

    /// Grows the buffer in few steps, since each leaves a hole in the heap. A peer can announce any
    /// length, so the room that is set aside stays in proportion to the bytes that have come.
    fn make_room(&mut self, more: usize) -> bool {
        let needed = (self.buffer.len() + more) as u64;
        if needed > self.memory_room {
            return false;
        }
        let claimed = self.memory.amount();
        if needed <= claimed {
            return true;
        }
        let has_grown = if self.is_sized {
            let wanted = (16 * needed).min(self.memory_room);
            self.memory.grow(wanted - claimed)
        } else {
            let doubled = (2 * claimed).clamp(needed, self.memory_room);
            self.memory.grow(doubled - claimed) || self.memory.grow(needed - claimed)
        };
        if !has_grown {
            return false;
        }
        self.buffer
            .reserve_exact(self.memory.amount() as usize - self.buffer.len());
        true
    }

    /// Writes out whatever is bound for the disk. Not cancel safe.
    pub async fn flush(&mut self) -> Result<(), SpoolError> {
        if self.memory_room > 0 || self.buffer.is_empty() {
            return Ok(());
        }
        let total = self.len();
        let extent = match &mut self.file {
            Some(extent) => extent,
            empty => empty.insert(create(self.memory.quota()).await?),
        };
        let has_room = |claim: &mut Claim| claim.grow(total - claim.amount());
        if !extent.claim.as_mut().is_some_and(has_room) {
            return Err(SpoolError::Full);
        }
        let file = extent.file.clone();
        let offset = extent.len;
        let chunk = std::mem::take(&mut self.buffer);
        let write = move || (files::write_at(&file, &chunk, offset), chunk);
        let (written, chunk) = blocking::SPOOL.run(write).await;
        if let Err(error) = written {
            self.buffer = chunk;
            return Err(error.into());
        }
        extent.len = total;
        self.memory.shrink_to(0);
        Ok(())
    }

    pub fn finish(mut self) -> Spool {
        self.buffer.shrink_to_fit();
        self.memory.shrink_to(self.buffer.len() as u64);
        Spool::new(self.file, self.buffer.into(), Some(self.memory))
    }
}

/// Resolves the next time that the task is woken.
fn woken() -> impl Future<Output = ()> {
    let mut has_waited = false;
    poll_fn(move |_| {
        if has_waited {
            return Poll::Ready(());
        }
        has_waited = true;
        Poll::Pending
    })
}

async fn create(quota: &Arc<Quota>) -> io::Result<Box<Extent>> {
    let descriptor = descriptors::for_files()?;
    let file = blocking::SPOOL
        .run(|| tempfile::tempfile_in(temp::folder()))
        .await;
    Ok(Box::new(Extent {
        // The error's own text may go on to name a path, which is not the client's business.
        file: Arc::new(file.map_err(|error| error.kind())?),
        start: 0,
        len: 0,
        claim: Some(quota.claim(Resource::Disk)),
        _descriptor: descriptor,
    }))
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::time::Duration;

    use super::*;
    use crate::config::Limits;

    #[tokio::test]
    async fn only_chunks_that_wait_for_the_disk_hold_up_reading() {
        let quota = Quota::new(Limits {
            waiting: 0,
            body_memory: 10,
            body: u64::MAX,
            total_memory: 10,
            total_disk: u64::MAX,
            stall: Duration::MAX,
        });
        let large = || Spooler::new(&quota, Some(11));

        let mut silent = Vec::new();
        for _ in 0..2 * MAX_UNWRITTEN {
            let mut reading = Box::pin(async { large().pace(pending::<()>()).await });
            assert_eq!(poll_immediate(&mut reading).await, None);
            silent.push(reading);
        }
        let mut unwritten: Vec<Spooler> = (0..MAX_UNWRITTEN).map(|_| large()).collect();
        for spooler in &mut unwritten {
            spooler.pace(ready(())).await;
        }

        let mut small = Spooler::new(&quota, Some(10));
        assert_eq!(poll_immediate(small.pace(ready(()))).await, Some(()));
        let mut next = large();
        let mut reading = pin!(next.pace(ready(())));
        assert_eq!(poll_immediate(&mut reading).await, None);
        unwritten.pop();
        reading.await;
    }
}
