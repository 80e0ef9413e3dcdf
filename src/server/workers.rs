//! The threads that carry traffic. Each has a runtime of its own, and a connection stays on one for life.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::listener::{Bound, Listener};
use crate::sys::{descriptors, usage};

/// The allocator gives memory back only while it is in use, so after a burst it has to be told.
const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(2);
/// How many tasks a busy worker runs before it polls its sockets again. tokio's 61 would cut a batch of writes short.
const TASKS_PER_POLL: u32 = 255;

pub struct Workers {
    runtimes: Vec<Handle>,
    listeners: TaskTracker,
}

impl Workers {
    pub fn start(count: usize) -> io::Result<Self> {
        descriptors::divide(count);
        Ok(Self {
            runtimes: (0..count).map(start_worker).collect::<io::Result<_>>()?,
            listeners: TaskTracker::new(),
        })
    }

    /// The first worker accepts, and deals the connections out in turn.
    pub fn listen(&self, bound: Bound, listener: Listener) {
        let runtimes = self.runtimes.clone();
        let mut turn = 0;
        let accepting = listener.run(bound, move |listener, stream, permit| {
            turn = (turn + 1) % runtimes.len();
            if turn == 0 {
                return listener.serve(stream, permit);
            }
            let _context = runtimes[turn].enter();
            if let Ok(stream) = stream.move_to_current_runtime() {
                listener.serve(stream, permit);
            }
        });
        self.listeners.spawn_on(accepting, &self.runtimes[0]);
    }

    /// Resolves once every listener has taken its last connection.
    pub async fn listeners_closed(&self) {
        self.listeners.close();
        self.listeners.wait().await;
    }
}

fn start_worker(index: usize) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        .event_interval(TASKS_PER_POLL)
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    let work = async {
        loop {
            sleep(RELEASE_MEMORY_EVERY).await;
            usage::release_memory();
        }
    };
    std::thread::Builder::new()
        .name(format!("worker-{index}"))
        .spawn(move || runtime.block_on(work))?;
    Ok(handle)
}
