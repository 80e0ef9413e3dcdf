//! Binding and accepting.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::error::StartError;
use super::inbound::{self, Client, Handler, Registry};
use crate::body::Quota;
use crate::config::Listen;
use crate::net::Socket;
use crate::sys;
use crate::sys::descriptors::{self, Permit};
use crate::telemetry::log;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const MAX_ADMIN_CONNECTIONS: usize = 256;

/// A socket that listens, and whose connections nobody accepts yet.
pub struct Bound {
    socket: std::net::TcpListener,
    pub address: SocketAddr,
}

/// What is done with a socket's connections.
pub struct Listener {
    pub handler: Arc<dyn Handler>,
    pub registry: Arc<Registry>,
    pub quota: Arc<Quota>,
    /// Once cancelled, it accepts no more, and asks its connections to close.
    pub closing: CancellationToken,
    /// The admin listener has descriptors set aside for it, and a bound of its own.
    pub is_admin: bool,
}

pub fn bind(owner: &str, listen: Listen) -> Result<Bound, StartError> {
    let open = |address: SocketAddr| {
        let socket = sys::socket::listen(address)?;
        Ok(Bound {
            address: socket.local_addr()?,
            socket,
        })
    };
    let move_aside = |error: io::Error| match error.kind() {
        ErrorKind::AddrInUse if listen.movable => open((listen.address.ip(), 0).into()),
        _ => Err(error),
    };
    let bound = open(listen.address).or_else(move_aside);
    bound.map_err(|error| StartError::Listen {
        owner: owner.to_owned(),
        address: listen.address,
        error,
    })
}

impl Listener {
    /// Accepts on the current runtime until it is closed. `dispatch` calls `serve` for each connection.
    pub async fn run(self, bound: Bound, mut dispatch: impl FnMut(&Self, TcpStream, Permit)) {
        let socket = match TcpListener::from_std(bound.socket) {
            Ok(socket) => socket,
            Err(error) => return error!(address = %bound.address, %error, "cannot accept"),
        };
        let accepting = async {
            loop {
                let stream = accept(&socket).await;
                let permit = self.make_room().await;
                dispatch(&self, stream, permit);
            }
        };
        tokio::select! {
            () = self.closing.cancelled() => {}
            () = self.registry.sweep() => {}
            () = accepting => {}
        }
        self.registry.close_all();
    }

    async fn make_room(&self) -> Permit {
        while self.is_admin && self.registry.len() >= MAX_ADMIN_CONNECTIONS {
            self.registry.evict();
            sleep(ACCEPT_PAUSE).await;
        }
        if let Some(permit) = descriptors::try_for_client(self.is_admin) {
            return permit;
        }
        warn!(target: log::REQUEST, "nearly out of file descriptors; new connections wait (see `ulimit -n`)");
        descriptors::for_client(self.is_admin).await
    }

    /// Starts a connection's task on the current runtime.
    pub fn serve(&self, stream: TcpStream, permit: Permit) {
        let client = Client::new(
            Socket::new(stream, permit),
            self.quota.limits().stall,
            self.registry.register(),
        );
        self.registry
            .tasks
            .spawn(inbound::serve(client, self.handler.clone()));
    }
}

/// The next connection. Running out of descriptors only slows this down.
async fn accept(socket: &TcpListener) -> TcpStream {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!(target: log::REQUEST, %error, "cannot accept a connection; pausing");
                descriptors::announce_shortage();
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
