//! Finding out whether a child has read from the standard input that it shares with this process.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::io::ioctl_fionread;

pub enum WatchedInput {
    /// A terminal or another device, which a second run can read as well as the first.
    Device,
    /// A file, and its offset at the start.
    File(File, u64),
    /// A pipe on Linux: this inotify descriptor gets an event for each read that takes a byte.
    #[cfg(target_os = "linux")]
    Pipe(std::os::fd::OwnedFd),
    /// Any other stream is copied into a pipe of our own. What was put in and is no longer there has been read.
    Copied(PipeReader, Arc<AtomicU64>),
}

impl WatchedInput {
    pub fn new() -> io::Result<Self> {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = input.metadata()?.file_type();
        if kind.is_file() {
            let offset = input.stream_position()?;
            return Ok(Self::File(input, offset));
        }
        if input.is_terminal() || !(kind.is_fifo() || kind.is_socket()) {
            return Ok(Self::Device);
        }
        #[cfg(target_os = "linux")]
        if kind.is_fifo() {
            use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
            if let Ok(events) = inotify::init(CreateFlags::CLOEXEC)
                && inotify::add_watch(&events, "/proc/self/fd/0", WatchFlags::ACCESS).is_ok()
            {
                return Ok(Self::Pipe(events));
            }
        }
        let (reader, mut writer) = io::pipe()?;
        let copied = Arc::new(AtomicU64::new(0));
        let count = copied.clone();
        std::thread::Builder::new().spawn(move || {
            // Each piece is small enough to enter the pipe whole or not at all.
            let mut piece = [0; 512];
            while let Ok(length @ 1..) = input.read(&mut piece)
                && writer.write_all(&piece[..length]).is_ok()
            {
                count.fetch_add(length as u64, SeqCst);
            }
        })?;
        Ok(Self::Copied(reader, copied))
    }

    pub fn for_child(&self) -> io::Result<Stdio> {
        Ok(match self {
            Self::Copied(reader, _) => reader.try_clone()?.into(),
            _ => Stdio::inherit(),
        })
    }

    pub fn was_read(&self) -> bool {
        match self {
            Self::Device => false,
            Self::File(file, offset) => (&*file).stream_position().ok() != Some(*offset),
            #[cfg(target_os = "linux")]
            Self::Pipe(events) => ioctl_fionread(events) != Ok(0),
            Self::Copied(reader, copied) => {
                copied.load(SeqCst) > ioctl_fionread(reader).unwrap_or(0)
            }
        }
    }
}
