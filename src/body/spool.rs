//! Bytes kept for later: in memory while they are few, then in an unlinked file that no crash can leave behind.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::{JoinHandle, spawn_blocking};

use super::descriptors;
use super::quota::{Claim, Quota, Resource};

/// Smaller chunks are gathered before they are written.
const WRITE_AT: usize = 32 << 10;
const KEEP_AS_IT_IS: u64 = 4 << 10;
const READ_SIZE: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("limits.total_disk is used up")]
    Full,
    #[error("cannot write to the temporary folder (TMPDIR): {0}")]
    Io(#[from] io::Error),
}

/// Immutable. Each reader has its own `Cursor`.
#[derive(Debug, Default)]
pub struct Spool {
    file: Option<Extent>,
    /// What follows the file, or everything if there is none.
    memory: Bytes,
    _claims: Option<[Claim; 2]>,
    _descriptor: Option<OwnedSemaphorePermit>,
}

#[derive(Debug, Clone)]
struct Extent {
    file: Arc<File>,
    start: u64,
    len: u64,
}

impl Extent {
    /// A blocking read, with its buffer already allocated. Each thread that allocates large buffers keeps megabytes
    /// of heap, and the threads that block are many.
    fn read(&self, offset: u64, most: u64) -> impl FnOnce() -> io::Result<Vec<u8>> + use<> {
        let (file, position) = (self.file.clone(), self.start + offset);
        let mut chunk = vec![0; most.min(self.len - offset) as usize];
        move || file.read_exact_at(&mut chunk, position).map(|()| chunk)
    }
}

impl Spool {
    pub fn from_bytes(memory: Bytes) -> Self {
        Self {
            memory,
            ..Self::default()
        }
    }

    /// Part of a file that is already on disk.
    pub fn from_file(file: File, start: u64, len: u64) -> Self {
        Self {
            file: Some(Extent {
                file: Arc::new(file),
                start,
                len,
            }),
            ..Self::default()
        }
    }

    pub fn len(&self) -> u64 {
        self.file.as_ref().map_or(0, |extent| extent.len) + self.memory.len() as u64
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// The first `most` bytes.
    pub async fn prefix(&self, most: u64) -> io::Result<Bytes> {
        match &self.file {
            None => Ok(self.memory.slice(..most.min(self.len()) as usize)),
            Some(extent) => prefix(Some(extent), &self.memory, most).await,
        }
    }

    /// Copies everything, blocking the thread.
    pub fn write_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        if let Some(extent) = &self.file {
            for offset in (0..extent.len).step_by(READ_SIZE as usize) {
                out.write_all(&extent.read(offset, READ_SIZE)()?)?;
            }
        }
        out.write_all(&self.memory)
    }
}

async fn prefix(file: Option<&Extent>, memory: &[u8], most: u64) -> io::Result<Bytes> {
    let mut bytes = match file {
        Some(extent) => spawn_blocking(extent.read(0, most)).await??,
        None => Vec::new(),
    };
    bytes.extend_from_slice(
        &memory[..(most - bytes.len() as u64).min(memory.len() as u64) as usize],
    );
    Ok(bytes.into())
}

/// Builds a spool. A failure loses nothing: what could not be written stays in memory.
#[derive(Debug)]
pub struct Spooler {
    file: Option<Extent>,
    buffer: BytesMut,
    /// Instead of `buffer`: a body that arrived in one piece.
    whole: Bytes,
    expected: u64,
    memory: Claim,
    disk: Claim,
    descriptor: Option<OwnedSemaphorePermit>,
    /// The most that may stay in memory. Zero once the body is bound for the disk.
    memory_room: u64,
}

impl Spooler {
    pub fn new(quota: &Arc<Quota>, expected: Option<u64>) -> Self {
        let body_memory = quota.limits().body_memory;
        let expected = expected.unwrap_or(0);
        let memory_room = if expected <= body_memory {
            body_memory
        } else {
            0
        };
        let (memory, disk) = (quota.claim(Resource::Memory), quota.claim(Resource::Disk));
        Self {
            file: None,
            buffer: BytesMut::new(),
            whole: Bytes::new(),
            expected,
            memory,
            disk,
            descriptor: None,
            memory_room,
        }
    }

    pub fn len(&self) -> u64 {
        self.file.as_ref().map_or(0, |extent| extent.len)
            + (self.buffer.len() + self.whole.len()) as u64
    }

    /// A chunk keeps the connection's whole read buffer alive, so it is copied unless it is most of that.
    pub async fn push(&mut self, chunk: Bytes) -> Result<(), SpoolError> {
        let (first, size) = (self.len() == 0, chunk.len() as u64);
        let in_memory = self.len() + size <= self.memory_room && self.memory.grow(size);
        if in_memory && first && size == self.expected && size >= KEEP_AS_IT_IS {
            self.whole = chunk;
            return Ok(());
        }
        // A length is only a peer's word, so little is set aside on the strength of it.
        self.buffer.reserve(if first {
            self.expected.min(64 << 10) as usize
        } else {
            0
        });
        self.buffer.extend_from_slice(&chunk);
        if in_memory {
            return Ok(());
        }
        self.memory_room = 0;
        if self.buffer.len() < WRITE_AT {
            Ok(())
        } else {
            self.flush().await
        }
    }

    /// Writes out whatever is bound for the disk. Not cancel safe.
    pub async fn flush(&mut self) -> Result<(), SpoolError> {
        if self.memory_room > 0 || self.buffer.is_empty() {
            return Ok(());
        }
        if !self.disk.grow(self.len() - self.disk.amount()) {
            return Err(SpoolError::Full);
        }
        if self.descriptor.is_none() {
            self.descriptor = descriptors::for_files()?;
        }
        let (extent, chunk) = (self.file.clone(), std::mem::take(&mut self.buffer));
        let write = move || {
            let create = || {
                tempfile::tempfile().map(|file| Extent {
                    file: Arc::new(file),
                    start: 0,
                    len: 0,
                })
            };
            let written = extent.map_or_else(create, Ok).and_then(|extent| {
                extent.file.write_all_at(&chunk, extent.len)?;
                Ok(Extent {
                    len: extent.len + chunk.len() as u64,
                    ..extent
                })
            });
            written.map_err(|error| (error, chunk))
        };
        match spawn_blocking(write).await.map_err(io::Error::from)? {
            Ok(extent) => self.file = Some(extent),
            Err((error, chunk)) => {
                self.buffer = chunk;
                // The error's own text may go on to name a path, which is not the client's business.
                return Err(io::Error::from(error.kind()).into());
            }
        }
        self.memory.release();
        Ok(())
    }

    pub async fn prefix(&self, most: u64) -> io::Result<Bytes> {
        prefix(
            self.file.as_ref(),
            if self.whole.is_empty() {
                &self.buffer
            } else {
                &self.whole
            },
            most,
        )
        .await
    }

    pub fn finish(self) -> Spool {
        let memory = if self.whole.is_empty() {
            self.buffer.freeze()
        } else {
            self.whole
        };
        Spool {
            file: self.file,
            memory,
            _claims: Some([self.memory, self.disk]),
            _descriptor: self.descriptor,
        }
    }
}

/// One reader's place in a spool.
#[derive(Debug)]
pub struct Cursor {
    spool: Arc<Spool>,
    offset: u64,
    reading: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl Cursor {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self {
            spool,
            offset: 0,
            reading: None,
        }
    }

    pub fn remaining(&self) -> u64 {
        self.spool.len() - self.offset
    }

    /// The next chunk. Only for a cursor that has some `remaining`.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        let offset = self.offset;
        let chunk = match self
            .spool
            .file
            .as_ref()
            .filter(|extent| offset < extent.len)
        {
            Some(extent) => {
                let reading = self
                    .reading
                    .get_or_insert_with(|| spawn_blocking(extent.read(offset, READ_SIZE)));
                let read = ready!(Pin::new(reading).poll(cx));
                self.reading = None;
                Bytes::from(read??)
            }
            None => self.spool.memory.clone(),
        };
        self.offset += chunk.len() as u64;
        Poll::Ready(Ok(chunk))
    }
}
