//! `abide serve`.

use std::path::PathBuf;

use tracing::{info, warn};

use super::error::Result;
use super::options::Options;
use crate::config::Purpose;
use crate::server::Server;
use crate::sys::signals::{Signal, Signals};
use crate::sys::{descriptors, service_manager};
use crate::telemetry::log;

/// SIGTERM and SIGINT. PID 1 gets neither unless it asks.
pub struct Stop(Signals);

impl Stop {
    pub fn listen() -> Result<Self> {
        Ok(Self(Signals::catch([Signal::TERM, Signal::INT])?))
    }

    pub async fn requested(&mut self) {
        self.0.next().await;
    }
}

pub async fn serve(options: Options, file: Option<PathBuf>) -> Result {
    let mut stop = Stop::listen()?;
    let mut hangup = Signals::catch([Signal::HUP])?;
    let (config, mut watcher) = options.load(file, Purpose::Serve, None)?;
    log::configure(config.log);
    for warning in &config.warnings {
        warn!("{warning}");
    }
    descriptors::raise_limit();
    let server = Server::start(config, None)?;
    tell_service_manager(service_manager::READY);
    let keep_reloading = async {
        loop {
            tokio::select! {
                _ = hangup.next() => {}
                () = watcher.changed() => {}
            }
            watcher.reconfigure(&server).await;
        }
    };
    tokio::select! {
        () = stop.requested() => {}
        () = keep_reloading => {}
    }
    tell_service_manager(service_manager::STOPPING);
    info!("shutting down; a second signal ends it at once");
    tokio::select! {
        () = server.shut_down() => info!("stopped"),
        () = stop.requested() => warn!("stopped without draining"),
    }
    Ok(())
}

fn tell_service_manager(state: &str) {
    if let Err(error) = service_manager::notify(state) {
        warn!(%error, "cannot write to NOTIFY_SOCKET");
    }
}
