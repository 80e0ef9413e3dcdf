//! Binding and accepting.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::error::StartError;
use super::inbound::{self, Client, Handler, Registry};
use crate::body::Quota;
use crate::config::{Listen, ListenAddress, SocketPath};
use crate::sys;
use crate::sys::descriptors::{self, Permit};
use crate::sys::port_mark::{self, PortMark};
use crate::sys::socket_file::{self, SocketFile};
use crate::sys::stream::{Acceptor, Stream};
use crate::telemetry::log;
use crate::wire::Socket;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const MAX_ADMIN_CONNECTIONS: usize = 256;

/// A socket that listens, and whose connections nobody accepts yet.
pub struct Bound {
    socket: socket2::Socket,
    file: Option<SocketFile>,
    _mark: Option<PortMark>,
    pub address: ListenAddress,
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

/// `is_private` says that the listener belongs to `run` or `start`.
pub fn bind(owner: &str, listen: &Listen, is_private: bool) -> Result<Bound, StartError> {
    /// A free TCP port may be taken for UDP, and then cannot be marked.
    const MAX_MOVES: usize = 4;
    let may_move = listen.movable || listen.address.tcp().is_some_and(|own| own.port() == 0);
    let move_aside = |error: io::Error| match error.kind() {
        ErrorKind::AddrInUse if may_move => {
            let elsewhere = match listen.address {
                ListenAddress::Tcp(taken) => ListenAddress::Tcp((taken.ip(), 0).into()),
                ListenAddress::Unix(_) => ListenAddress::Unix(SocketPath::temporary()),
            };
            Bound::open(&elsewhere, is_private)
        }
        _ => Err(error),
    };
    let first = Bound::open(&listen.address, is_private);
    let bound = (0..MAX_MOVES).fold(first, |bound, _| bound.or_else(move_aside));
    bound.map_err(|error| StartError::Listen {
        owner: owner.to_owned(),
        address: listen.address.clone(),
        error,
    })
}

impl Bound {
    fn open(address: &ListenAddress, is_private: bool) -> io::Result<Self> {
        let (socket, file) = match address {
            ListenAddress::Tcp(address) => (sys::socket::listen(*address)?, None),
            ListenAddress::Unix(path) => {
                let (socket, file) = socket_file::listen(path.path())?;
                (socket, Some(file))
            }
        };
        let port = socket.local_addr()?.as_socket();
        let mark = port
            .filter(|_| is_private)
            .map(|own| port_mark::mark(own.port()));
        Ok(Self {
            _mark: mark.transpose()?,
            address: port.map_or_else(|| address.clone(), ListenAddress::Tcp),
            socket,
            file,
        })
    }

    /// Has the current runtime remove the socket's file, on `closing` or when that runtime ends. A worker's runtime
    /// could not, since the process exits without waiting for it.
    pub fn remove_file_on(&mut self, closing: &CancellationToken) {
        if let Some(file) = self.file.take() {
            let closing = closing.clone();
            tokio::spawn(async move {
                closing.cancelled().await;
                drop(file);
            });
        }
    }
}

impl Listener {
    /// Accepts on the current runtime until it is closed. `dispatch` calls `serve` for each connection.
    pub async fn run(self, bound: Bound, mut dispatch: impl FnMut(&Self, Stream, Permit)) {
        let socket = match Acceptor::new(bound.socket) {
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
            () = self.registry.sweep(!self.handler.mirrors()) => {}
            () = accepting => {}
        }
        // These clients are connected and may have sent a request. Closing the socket would reset them.
        while let Ok(stream) = socket.try_accept() {
            let Some(permit) = descriptors::try_for_client(self.is_admin) else {
                break;
            };
            dispatch(&self, stream, permit);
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
    pub fn serve(&self, stream: Stream, permit: Permit) {
        let client = Client::new(
            Socket::new(stream, permit),
            self.quota.limits().stall,
            self.registry.register(),
        );
        let (tasks, handler) = (&self.registry.tasks, self.handler.clone());
        if handler.mirrors() {
            tasks.spawn(inbound::mirror(client, handler));
        } else {
            tasks.spawn(inbound::serve(client, handler));
        }
    }
}

/// The next connection. Running out of descriptors only slows this down.
async fn accept(socket: &Acceptor) -> Stream {
    loop {
        match socket.accept().await {
            Ok(stream) => return stream,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!(target: log::REQUEST, %error, "cannot accept a connection; pausing");
                descriptors::announce_shortage();
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
