//! Edge-triggered epoll, which the standard library does not offer.

use std::io::{Error, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const READABLE: u32 = 0x1;
const WRITABLE: u32 = 0x4;
const PEER_CLOSED: u32 = 0x2000;
const EDGE_TRIGGERED: u32 = 1 << 31;
const ADD: i32 = 1;

#[repr(C)]
#[cfg_attr(target_arch = "x86_64", repr(packed))]
#[derive(Clone, Copy, Default)]
pub struct Event {
    flags: u32,
    token: u64,
}

impl Event {
    pub fn token(self) -> usize {
        self.token as usize
    }

    pub fn peer_closed(self) -> bool {
        self.flags & PEER_CLOSED != 0
    }
}

unsafe extern "C" {
    safe fn epoll_create1(flags: i32) -> i32;
    safe fn epoll_ctl(epoll: i32, operation: i32, socket: i32, event: &Event) -> i32;
    safe fn listen(socket: i32, backlog: i32) -> i32;
    fn epoll_wait(epoll: i32, events: *mut Event, capacity: i32, milliseconds: i32) -> i32;
}

/// The standard library's backlog of 128 would drop connections when a gate opens.
pub fn raise_backlog(listener: &impl AsRawFd) {
    assert_eq!(
        listen(listener.as_raw_fd(), i32::MAX),
        0,
        "listen: {}",
        Error::last_os_error()
    );
}

pub struct Epoll(OwnedFd);

impl Epoll {
    pub fn new() -> Self {
        let descriptor = epoll_create1(0);
        assert!(descriptor >= 0, "epoll_create1: {}", Error::last_os_error());
        // SAFETY: the descriptor is open, and nothing else owns it.
        Self(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }

    pub fn add(&self, socket: &impl AsRawFd, token: usize) {
        let event = Event {
            flags: READABLE | WRITABLE | PEER_CLOSED | EDGE_TRIGGERED,
            token: token as u64,
        };
        let result = epoll_ctl(self.0.as_raw_fd(), ADD, socket.as_raw_fd(), &event);
        assert_eq!(result, 0, "epoll_ctl: {}", Error::last_os_error());
    }

    /// Returns no events if a minute passes without one.
    pub fn wait<'a>(&self, events: &'a mut [Event; 256]) -> &'a [Event] {
        loop {
            // SAFETY: the kernel writes at most as many events as the array holds.
            let count = unsafe {
                epoll_wait(
                    self.0.as_raw_fd(),
                    events.as_mut_ptr(),
                    events.len() as i32,
                    60_000,
                )
            };
            match usize::try_from(count) {
                Ok(count) => return &events[..count],
                Err(_) => assert_eq!(Error::last_os_error().kind(), ErrorKind::Interrupted),
            }
        }
    }
}
