//! The threads that carry traffic. Each has a runtime of its own, and a connection stays on one for life.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::time::sleep;

use super::listener::{Bound, Listener};
use crate::sys::{descriptors, usage};

/// The allocator gives memory back only while it is in use, so after a burst it has to be told.
const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(2);

pub struct Workers(Vec<Handle>);

impl Workers {
    pub fn start(count: usize) -> io::Result<Self> {
        descriptors::divide(count);
        Ok(Self(
            (0..count).map(start_worker).collect::<io::Result<_>>()?,
        ))
    }

    /// The first worker accepts, and deals the connections out in turn.
    pub fn listen(&self, bound: Bound, listener: Listener) {
        let runtimes = self.0.clone();
        let mut turn = 0;
        self.0[0].spawn(listener.run(bound, move |listener, stream, permit| {
            turn = (turn + 1) % runtimes.len();
            if turn == 0 {
                return listener.serve(stream, permit);
            }
            let _context = runtimes[turn].enter();
            if let Ok(stream) = stream.move_to_current_runtime() {
                listener.serve(stream, permit);
            }
        }));
    }
}

fn start_worker(index: usize) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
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
