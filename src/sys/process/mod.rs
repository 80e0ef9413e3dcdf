//! Child processes, inherited descriptors, and leaving the terminal.

pub mod input;
pub mod table;

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use filedescriptor::FileDescriptor;
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{self, SignalKind};

/// The descriptors above 2 that this process was started with, such as a lock or make's jobserver.
static INHERITED: Mutex<Vec<FileDescriptor>> = Mutex::new(Vec::new());

/// A child that `Children` started.
pub struct Child {
    pid: Pid,
}

/// Starts children and collects their exits. It also reaps the orphans that this process inherits, so while it waits,
/// nothing else in this process may wait for a child.
pub struct Children {
    exits: unix::Signal,
    /// The children started here, with the status of those that have ended.
    started: HashMap<Pid, Option<ExitStatus>>,
}

impl Children {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            exits: unix::signal(SignalKind::child())?,
            started: HashMap::new(),
        })
    }

    pub fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        let pid = Pid::from_child(&command.spawn()?);
        self.started.insert(pid, None);
        Ok(Child { pid })
    }

    /// Waits for `child` to end. Cancelling loses nothing.
    pub async fn wait(&mut self, child: &Child) -> ExitStatus {
        loop {
            self.reap();
            if let Some(Some(status)) = self.started.get(&child.pid) {
                return *status;
            }
            self.exits.recv().await;
        }
    }

    /// Does nothing once the child is reaped, since its id may then be another's.
    pub fn signal(&self, child: &Child, signal: Signal) {
        if self.started.get(&child.pid) == Some(&None) {
            _ = process::kill_process(child.pid, signal);
        }
    }

    /// Collects the children that have ended, and returns whether any is still running.
    pub fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(slot @ None) = self.started.get_mut(&pid) {
                        *slot = Some(ExitStatus::from_raw(status.as_raw()));
                    }
                }
                none_ended => return none_ended.is_ok(),
            }
        }
    }
}

/// Makes every descendant that loses its parent a child of this process, however it has detached itself. Returns
/// whether the system can do that.
pub fn adopt_orphans() -> bool {
    #[cfg(target_os = "linux")]
    return process::set_child_subreaper(Some(process::getpid())).is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

impl Child {
    /// Whether it has made a process group of its own.
    pub fn leads_a_group(&self) -> bool {
        process::test_kill_process_group(self.pid).is_ok()
    }
}

/// A command that starts this program again. There is none if it was started as `ld.so abide`, since the system then
/// knows only the loader.
pub fn own_program() -> io::Result<Command> {
    let program = env::current_exe()?;
    match program.file_name().and_then(|name| name.to_str()) {
        Some(name) if name.starts_with("ld-") => Err(io::ErrorKind::Unsupported.into()),
        _ => Ok(Command::new(program)),
    }
}

/// Replaces this process with `command`, which keeps its id. It returns only if that fails.
pub fn become_command(command: &mut Command) -> io::Error {
    command.exec()
}

/// The number of the signal that ended a process.
pub fn fatal_signal(status: ExitStatus) -> Option<i32> {
    status.signal()
}

/// Takes charge of the inherited descriptors, so that they can be closed later. It must be called before the process
/// opens any of its own.
pub fn own_inherited_descriptors() {
    let open: Vec<RawFd> = close_fds::iter_open_fds(3).collect();
    *INHERITED.lock() = open.into_iter().map(FileDescriptor::new).collect();
}

/// Two connected sockets. Children inherit the second, and find it by its number with `inherited_socket`.
pub fn socket_for_child() -> io::Result<(tokio::net::UnixStream, UnixStream, RawFd)> {
    let (own, childs) = UnixStream::pair()?;
    fcntl_setfd(&childs, FdFlags::empty())?;
    own.set_nonblocking(true)?;
    childs.set_nonblocking(true)?;
    let number = childs.as_raw_fd();
    Ok((own.try_into()?, childs, number))
}

/// This process's children do not inherit it in turn.
pub fn inherited_socket(number: RawFd) -> io::Result<tokio::net::UnixStream> {
    let mut inherited = INHERITED.lock();
    let index = inherited.iter().position(|own| own.as_raw_fd() == number);
    let socket = inherited.swap_remove(index.ok_or(io::ErrorKind::NotFound)?);
    UnixStream::from(socket.as_fd().try_clone_to_owned()?).try_into()
}

/// Leaves the terminal's session and closes the three standard streams, so that whoever reads them sees their end.
pub fn detach() -> io::Result<()> {
    // It fails only if this process leads a session already.
    _ = process::setsid();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(())
}

pub fn close_inherited_descriptors() {
    INHERITED.lock().clear();
}

/// Whether stdout leads to another process, as it does inside `$(...)`.
pub fn is_output_captured() -> bool {
    use rustix::fs::{FileType, fstat};
    let kind = fstat(io::stdout()).map(|file| FileType::from_raw_mode(file.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

/// Keeps the descriptors that this process was given, such as a lock, from its children. Those that an argument names
/// as `/dev/fd/N` still pass.
pub fn withhold_descriptors() {
    let named = |argument: OsString| argument.to_str()?.rsplit_once("/fd/")?.1.parse().ok();
    let kept: Vec<i32> = env::args_os().filter_map(named).collect();
    close_fds::set_fds_cloexec_threadsafe(3, &kept);
}

pub fn parent_id() -> u32 {
    std::os::unix::process::parent_id()
}

/// Resolves once the process that started this one has ended.
pub async fn orphaned() {
    let parent = parent_id();
    while parent_id() == parent {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
