//! The threads that carry traffic. Each has a runtime of its own, and a connection stays on one for life.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::connection;
use super::entrance::Entrance;
use super::listener::{self, Bound};
use crate::body::descriptors;
use crate::telemetry::log;

pub struct Workers {
    runtimes: Vec<Handle>,
    /// The descriptors that clients may take.
    room: Arc<Semaphore>,
}

impl Workers {
    pub fn start(count: usize) -> io::Result<Arc<Self>> {
        let spawn = |index| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            let thread = std::thread::Builder::new().name(format!("worker-{index}"));
            thread
                .spawn(move || runtime.block_on(std::future::pending::<()>()))
                .map(|_| handle)
        };
        let room = descriptors::for_clients(count);
        Ok(Arc::new(Self {
            runtimes: (0..count).map(spawn).collect::<io::Result<_>>()?,
            room,
        }))
    }

    /// The first worker accepts, and deals the connections out in turn.
    pub fn accept(self: &Arc<Self>, bound: Bound, entrance: Entrance, closing: CancellationToken) {
        let (workers, connections) = (self.clone(), entrance.shared().connections.clone());
        self.runtimes[0].spawn(closing.run_until_cancelled_owned(async move {
            let Some(listener) = bound.activate() else { return };
            for (index, runtime) in workers.runtimes.iter().enumerate().cycle() {
                let stream = listener::next(&listener).await;
                if workers.room.available_permits() == 0 {
                    warn!(target: log::REQUEST, "nearly out of file descriptors; new connections wait (see `ulimit -n`)");
                }
                let Ok(permit) = workers.room.clone().acquire_owned().await else { return };
                let entrance = entrance.clone();
                if index == 0 {
                    connections.spawn(connection::serve(stream, entrance, permit));
                } else if let Ok(stream) = stream.into_std() {
                    let _context = runtime.enter();
                    _ = TcpStream::from_std(stream).map(|stream| connections.spawn(connection::serve(stream, entrance, permit)));
                }
            }
        }));
    }
}
