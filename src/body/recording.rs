//! A copy of a body that is being sent, made without holding the sending up.
//!
//! Its bytes lie in three parts, oldest first: in the file, in the batch that another thread is writing to the file,
//! and in the tail, to which new bytes are added. A tail of `limits.body_memory` becomes the next batch. A batch
//! stays readable until it has been written, and for good if that fails, so nothing that was added is ever missing.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::quota::{Claim, Quota, Resource};
use super::spool::{Extent, Spool};
use crate::sys::descriptors::{self, Permit};
use crate::sys::{blocking, files, temp};

/// The sending waits for the disk only once the tail has grown to this.
const MAX_BACKLOG: usize = 8 << 20;
/// A disk that has held one body up for this long in all costs it its resend, and no more time.
const MAX_DISK_WAIT: Duration = Duration::from_secs(1);

type TempFile = (Arc<File>, Permit);

pub struct Recording {
    file: Option<TempFile>,
    on_disk: u64,
    batch: Bytes,
    writing: Option<BoxFuture<'static, io::Result<TempFile>>>,
    tail: Vec<u8>,
    memory: Claim,
    /// Absent if it must stay in memory.
    disk: Option<Claim>,
    /// The size from which the tail goes to the disk.
    batch_size: u64,
    /// How many more bytes it takes.
    room: u64,
    waited: Duration,
    waiting_since: Option<Instant>,
}

impl Recording {
    /// It takes `limits.body_memory`, or with `may_use_disk` as much as `limits.body`.
    pub fn new(quota: &Arc<Quota>, may_use_disk: bool) -> Self {
        let limits = quota.limits();
        Self {
            file: None,
            on_disk: 0,
            batch: Bytes::new(),
            writing: None,
            tail: Vec::new(),
            memory: quota.claim(Resource::Memory),
            disk: may_use_disk.then(|| quota.claim(Resource::Disk)),
            batch_size: limits.body_memory,
            room: if may_use_disk {
                limits.body
            } else {
                limits.body_memory
            },
            waited: Duration::ZERO,
            waiting_since: None,
        }
    }

    /// Takes no more bytes. Those that it has stay readable.
    pub fn close(&mut self) {
        self.room = 0;
    }

    /// Returns false if there is no room for the chunk.
    pub fn add(&mut self, chunk: &[u8]) -> bool {
        let size = chunk.len() as u64;
        // With a disk to go to, one chunk may be uncounted. `poll_ready` then waits until it has been written.
        if size > self.room || !(self.memory.grow(size) || self.disk.is_some()) {
            return false;
        }
        self.room -= size;
        self.tail.extend_from_slice(chunk);
        true
    }

    /// Keeps the disk busy, and resolves once another chunk may be added.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let is_over_limit = (self.batch.len() + self.tail.len()) as u64 > self.memory.amount();
            let Some(writing) = &mut self.writing else {
                let is_due = is_over_limit || self.tail.len() as u64 > self.batch_size;
                if !is_due || self.room == 0 || !self.begin_batch() {
                    return Poll::Ready(());
                }
                continue;
            };
            match writing.poll_unpin(cx) {
                Poll::Ready(result) => self.end_batch(result),
                Poll::Pending
                    if self.room > 0 && (is_over_limit || self.tail.len() >= MAX_BACKLOG) =>
                {
                    self.waiting_since.get_or_insert_with(Instant::now);
                    return Poll::Pending;
                }
                Poll::Pending => return Poll::Ready(()),
            }
        }
    }

    fn begin_batch(&mut self) -> bool {
        let size = self.tail.len();
        if !self
            .disk
            .as_mut()
            .is_some_and(|disk| disk.grow(size as u64))
        {
            self.close();
            return false;
        }
        self.batch = std::mem::replace(&mut self.tail, Vec::with_capacity(size)).into();
        let (batch, offset) = (self.batch.clone(), self.on_disk);
        let earlier = self
            .file
            .as_mut()
            .map(|(file, permit)| (file.clone(), std::mem::take(permit)));
        let write = move || {
            let (file, permit) = earlier.map_or_else(create, Ok)?;
            files::write_at(&file, &batch, offset)?;
            Ok((file, permit))
        };
        self.writing = Some(blocking::SPOOL.run(write).boxed());
        true
    }

    fn end_batch(&mut self, result: io::Result<TempFile>) {
        self.writing = None;
        self.waited += self
            .waiting_since
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed());
        if result.is_err() || self.waited > MAX_DISK_WAIT {
            self.close();
        }
        if let Ok(file) = result {
            self.file = Some(file);
            self.on_disk += std::mem::take(&mut self.batch).len() as u64;
            self.memory.shrink_to(self.tail.len() as u64);
        }
    }

    /// All that has been added so far.
    pub fn to_spool(&self) -> Spool {
        let extent = self.file.as_ref().map(|(file, _)| Extent {
            file: file.clone(),
            start: 0,
            len: self.on_disk,
            claim: None,
            _descriptor: Permit::default(),
        });
        let rest = [&self.batch[..], &self.tail].concat();
        Spool::new(extent.map(Box::new), rest.into(), None)
    }
}

/// Closing a large file frees its pages, and the response would have to wait for that.
impl Drop for Recording {
    fn drop(&mut self) {
        if let (Some(file), Ok(runtime)) = (self.file.take(), Handle::try_current()) {
            runtime.spawn_blocking(|| drop(file));
        }
    }
}

fn create() -> io::Result<TempFile> {
    let permit = descriptors::for_files()?;
    Ok((Arc::new(tempfile::tempfile_in(temp::folder())?), permit))
}
