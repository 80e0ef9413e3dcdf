//! The connections to abide, which all clients share.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, RwLock};

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::faults::path::{Entrance, Path};
use crate::faults::proxy::Listeners;
use crate::faults::wire::Stream;
use crate::harness::tls::client_config;
use crate::harness::{Conn, PATIENCE, request};

/// For each path. It keeps the run within the usual limit on open files.
const MOST_IDLE: usize = 12;

pub type Http1 = Conn<Box<dyn Stream>>;

/// The connections to one process.
pub struct Pool {
    listeners: Listeners,
    http1: Mutex<HashMap<Path, VecDeque<Http1>>>,
    pub http2: Mutex<HashMap<Path, SendRequest<Bytes>>>,
}

impl Pool {
    fn new(listeners: Listeners) -> Arc<Self> {
        Arc::new(Self {
            listeners,
            http1: Mutex::default(),
            http2: Mutex::default(),
        })
    }

    /// The one that has been idle for longest, so that abide closes none for being idle.
    pub fn take(&self, path: Path) -> Option<Http1> {
        self.http1.lock().unwrap().get_mut(&path)?.pop_front()
    }

    pub fn keep(&self, path: Path, conn: Http1) {
        let mut idle = self.http1.lock().unwrap();
        let idle = idle.entry(path).or_default();
        if idle.len() < MOST_IDLE {
            idle.push_back(conn);
        }
    }
}

/// As behind a load balancer, new connections go to the newest process, and the old ones stay in use for as long as
/// a process that is shutting down keeps them open.
pub struct Pools {
    pub current: Arc<Pool>,
    pub draining: Option<Arc<Pool>>,
}

pub struct Connections {
    /// Read-locked while a connection is made, so that none is made to a port that abide has given up.
    pub pools: RwLock<Pools>,
    endpoints: [SocketAddr; 2],
    tls_http1: Arc<ClientConfig>,
    pub tls_http2: Arc<ClientConfig>,
}

impl Connections {
    /// `roots` are abide's CA and the endpoints', in PEM.
    pub fn new(listeners: Listeners, endpoints: [SocketAddr; 2], roots: &str) -> Self {
        Self {
            pools: RwLock::new(Pools {
                current: Pool::new(listeners),
                draining: None,
            }),
            endpoints,
            tls_http1: client_config(roots, &["http/1.1"]),
            tls_http2: client_config(roots, &["h2"]),
        }
    }

    pub fn move_to(&self, listeners: Listeners) {
        let mut pools = self.pools.write().unwrap();
        pools.draining = Some(pools.current.clone());
        pools.current = Pool::new(listeners);
    }

    pub fn forget_drained(&self) {
        self.pools.write().unwrap().draining = None;
    }

    pub fn authority(&self, path: Path) -> String {
        match path.entrance {
            Entrance::Listener => path.host().into(),
            Entrance::Intercepted(at) | Entrance::Tunnel(at) => {
                format!("{}:{}", path.host(), self.endpoints[at].port())
            }
        }
    }

    /// A socket on which the client can begin TLS or HTTP.
    pub fn dial(&self, pool: &Pool, path: Path) -> io::Result<TcpStream> {
        let mut conn = Conn::tcp(TcpStream::connect(pool.listeners.address(path))?);
        conn.stream().set_write_timeout(Some(PATIENCE))?;
        if path.entrance != Entrance::Listener && !path.has_absolute_target() {
            let authority = self.authority(path);
            let host = format!("Host: {authority}");
            conn.send(request("CONNECT", &authority, &[&host], ""));
            if conn.read_head()?.status != 200 {
                return Err(ErrorKind::ConnectionRefused.into());
            }
        }
        Ok(conn.0.into_inner())
    }

    pub fn open_http1(&self, pool: &Pool, path: Path) -> io::Result<Http1> {
        let mut socket = self.dial(pool, path)?;
        if !path.front.tls {
            return Ok(Conn(BufReader::new(Box::new(socket))));
        }
        let name = path.host().try_into().unwrap();
        let mut session = ClientConnection::new(self.tls_http1.clone(), name).unwrap();
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        let stream = StreamOwned::new(session, socket);
        Ok(Conn(BufReader::new(Box::new(stream))))
    }
}
