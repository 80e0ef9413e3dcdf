//! `abide serve`.

use std::path::PathBuf;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{info, warn};

use super::error::Result;
use super::options::Options;
use crate::body::descriptors;
use crate::config::Purpose;
use crate::server::Server;
use crate::telemetry::log;

/// SIGTERM and SIGINT. PID 1 gets neither unless it asks.
pub struct Stop([Signal; 2]);

impl Stop {
    pub fn listen() -> Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    pub async fn requested(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub async fn serve(options: Options, file: Option<PathBuf>) -> Result {
    let mut stop = Stop::listen()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (config, mut watcher) = options.load(file, Purpose::Serve, None)?;
    log::configure(config.log);
    for warning in &config.warnings {
        warn!("{warning}");
    }
    descriptors::raise_limit();
    let server = Server::start(config, None)?;
    loop {
        tokio::select! {
            () = stop.requested() => break,
            _ = hangup.recv() => watcher.reload(&server),
            () = watcher.changed() => watcher.reload(&server),
        }
    }
    info!("shutting down; a second signal ends it at once");
    tokio::select! {
        () = server.shut_down() => info!("stopped"),
        () = stop.requested() => warn!("stopped without draining"),
    }
    Ok(())
}
