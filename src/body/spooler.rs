//! Builds a spool. Its file is unlinked from the start, so no crash can leave it behind.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::blocking;
use super::quota::{Claim, Quota, Resource};
use super::spool::{Extent, Spool};
use crate::sys::{descriptors, files};

/// Smaller chunks are gathered before they are written.
const WRITE_AT: usize = 16 << 10;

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
        }
    }

    pub fn len(&self) -> u64 {
        self.file.as_ref().map_or(0, |extent| extent.len) + self.buffer.len() as u64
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

    /// Grows the buffer by doubling. A length is only a peer's word, so nothing is set aside for it.
    fn make_room(&mut self, more: usize) -> bool {
        let needed = (self.buffer.len() + more) as u64;
        if needed > self.memory_room {
            return false;
        }
        let claimed = self.memory.amount();
        if needed <= claimed {
            return true;
        }
        let doubled = (2 * claimed).clamp(needed, self.memory_room);
        if !self.memory.grow(doubled - claimed) && !self.memory.grow(needed - claimed) {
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

async fn create(quota: &Arc<Quota>) -> io::Result<Box<Extent>> {
    let descriptor = descriptors::for_files()?;
    let file = blocking::SPOOL.run(tempfile::tempfile).await;
    Ok(Box::new(Extent {
        // The error's own text may go on to name a path, which is not the client's business.
        file: Arc::new(file.map_err(|error| error.kind())?),
        start: 0,
        len: 0,
        claim: Some(quota.claim(Resource::Disk)),
        _descriptor: descriptor,
    }))
}
