//! Bytes kept for later: in memory while they are few, and otherwise in a file.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::error::BodyError;
use super::quota::Claim;
use crate::sys::blocking;
use crate::sys::descriptors::Permit;
use crate::sys::files;
use crate::sys::socket::LARGEST_READ;

/// Immutable. Each reader has its own `Cursor`.
#[derive(Debug, Default)]
pub struct Spool {
    file: Option<Box<Extent>>,
    /// What follows the file, or everything if there is none.
    memory: Bytes,
    memory_claim: Option<Claim>,
}

/// Part of a file, and its claims against the limits.
#[derive(Debug)]
pub struct Extent {
    pub file: Arc<File>,
    pub start: u64,
    pub len: u64,
    pub claim: Option<Claim>,
    pub _descriptor: Permit,
}

impl Spool {
    pub(super) fn new(file: Option<Box<Extent>>, memory: Bytes, claim: Option<Claim>) -> Self {
        Self {
            file,
            memory,
            memory_claim: claim,
        }
    }

    /// Bytes that are not counted against any limit.
    pub fn from_bytes(memory: Bytes) -> Self {
        Self::new(None, memory, None)
    }

    /// Part of a file that is already on disk.
    pub fn from_file(file: File, start: u64, len: u64) -> Self {
        let extent = Extent {
            file: Arc::new(file),
            start,
            len,
            claim: None,
            _descriptor: Permit::default(),
        };
        Self::new(Some(Box::new(extent)), Bytes::new(), None)
    }

    /// The same bytes, without their claims against the limits.
    pub fn without_claims(&self) -> Self {
        let extent = self.file.as_ref().map(|extent| {
            Box::new(Extent {
                file: extent.file.clone(),
                claim: None,
                _descriptor: Permit::default(),
                ..**extent
            })
        });
        Self::new(extent, self.memory.clone(), None)
    }

    pub fn len(&self) -> u64 {
        self.len_on_disk() + self.memory.len() as u64
    }

    /// How many bytes are in memory beyond what has been claimed.
    pub fn uncounted(&self) -> u64 {
        (self.memory.len() as u64)
            .saturating_sub(self.memory_claim.as_ref().map_or(0, Claim::amount))
    }

    fn len_on_disk(&self) -> u64 {
        self.file.as_ref().map_or(0, |extent| extent.len)
    }

    /// All of it, unless some is in a file.
    pub fn in_memory(&self) -> Option<&Bytes> {
        self.file.is_none().then_some(&self.memory)
    }

    /// Tells apart the calls of an API that takes them all at one path. It is 0 for an empty body or one on disk.
    pub fn digest(&self) -> u64 {
        const HASHED: usize = 64 << 10;
        let bytes = self.in_memory().filter(|bytes| !bytes.is_empty());
        bytes.map_or(0, |bytes| {
            let mut hasher = DefaultHasher::new();
            hasher.write(&bytes[..bytes.len().min(HASHED)]);
            hasher.finish()
        })
    }

    /// Fills `buffer` from the file, blocking the thread.
    fn read_file(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match &self.file {
            Some(extent) => files::read_at(&extent.file, buffer, extent.start + offset),
            None => Ok(()),
        }
    }

    /// Copies the first `most` bytes, blocking the thread.
    pub fn copy_to(&self, out: &mut impl io::Write, most: u64) -> io::Result<()> {
        let from_disk = self.len_on_disk().min(most);
        let mut buffer = Vec::new();
        for offset in (0..from_disk).step_by(LARGEST_READ as usize) {
            buffer.resize(LARGEST_READ.min(from_disk - offset) as usize, 0);
            self.read_file(&mut buffer, offset)?;
            out.write_all(&buffer)?;
        }
        let from_memory = (most - from_disk).min(self.memory.len() as u64);
        out.write_all(&self.memory[..from_memory as usize])
    }

    /// Copies everything, blocking the thread.
    pub fn write_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        self.copy_to(out, u64::MAX)
    }

    async fn read_chunk(self: Arc<Self>, offset: u64) -> io::Result<Vec<u8>> {
        let turn = blocking::SPOOL.turn().await;
        // The buffer is made here, since each thread that allocates large ones keeps megabytes of heap.
        let mut chunk = vec![0; LARGEST_READ.min(self.len_on_disk() - offset) as usize];
        let read = move || self.read_file(&mut chunk, offset).map(|()| chunk);
        turn.run(read).await
    }
}

/// One reader's place in a spool.
pub struct Cursor {
    spool: Arc<Spool>,
    offset: u64,
    reading: Option<BoxFuture<'static, io::Result<Vec<u8>>>>,
}

impl Cursor {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self {
            spool,
            offset: 0,
            reading: None,
        }
    }

    pub fn spool(&self) -> &Arc<Spool> {
        &self.spool
    }

    pub fn remaining(&self) -> u64 {
        self.spool.len() - self.offset
    }

    /// The next chunk. Only for a cursor that has some `remaining`.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, BodyError>> {
        let chunk = match self.offset.checked_sub(self.spool.len_on_disk()) {
            Some(start) => {
                let end = (start + LARGEST_READ).min(self.spool.memory.len() as u64);
                self.spool.memory.slice(start as usize..end as usize)
            }
            None => {
                let start_reading = || Box::pin(self.spool.clone().read_chunk(self.offset)) as _;
                let read = ready!(
                    self.reading
                        .get_or_insert_with(start_reading)
                        .as_mut()
                        .poll(cx)
                );
                self.reading = None;
                read.map_err(|error| BodyError::Disk(error.kind()))?.into()
            }
        };
        self.offset += chunk.len() as u64;
        Poll::Ready(Ok(chunk))
    }
}
