//! Binding and accepting.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::{error, warn};

use super::entrance::Entrance;
use super::{StartError, connection};
use crate::config::Listen;
use crate::telemetry::log;

const BACKLOG: i32 = 16_384;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const MAX_ADMIN_CONNECTIONS: usize = 256;

pub struct Bound {
    socket: std::net::TcpListener,
    pub address: SocketAddr,
}

pub fn bind(owner: &str, listen: Listen) -> Result<Bound, StartError> {
    let open = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Accepted connections inherit these.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = std::net::TcpListener::from(socket);
        Ok(Bound {
            address: socket.local_addr()?,
            socket,
        })
    };
    let moved = |error: io::Error| match error.kind() {
        ErrorKind::AddrInUse if listen.movable => open((listen.address.ip(), 0).into()),
        _ => Err(error),
    };
    open(listen.address)
        .or_else(moved)
        .map_err(|error| StartError::Listen {
            owner: owner.to_owned(),
            address: listen.address,
            error,
        })
}

pub fn explain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::AddrInUse => {
            "the address is already in use; stop what is on that port, or choose another".into()
        }
        ErrorKind::PermissionDenied => "permission denied; choose a port above 1023".into(),
        ErrorKind::AddrNotAvailable => {
            "this machine has no such address; try 127.0.0.1 or 0.0.0.0".into()
        }
        _ => error.to_string(),
    }
}

impl Bound {
    /// Registers with the current runtime.
    pub fn activate(self) -> Option<TcpListener> {
        TcpListener::from_std(self.socket)
            .inspect_err(|error| error!(address = %self.address, %error, "cannot accept"))
            .ok()
    }
}

/// The next connection. Running out of descriptors only slows this down.
pub async fn next(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!(target: log::REQUEST, %error, "cannot accept a connection; pausing");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Serves on the current runtime, until the process ends.
pub async fn accept_here(bound: Bound, entrance: Entrance) {
    let Some(listener) = bound.activate() else {
        return;
    };
    let room = Arc::new(Semaphore::new(MAX_ADMIN_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        tokio::spawn(connection::serve(
            next(&listener).await,
            entrance.clone(),
            permit,
        ));
    }
}
