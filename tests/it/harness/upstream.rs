//! An upstream that does what a test tells it, and remembers what it was sent.

use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use socket2::{Domain, SockRef, Socket, Type};

use super::{Conn, Message};

pub enum Reply {
    /// Written as it is; the connection stays open.
    Raw(Vec<u8>),
    /// Takes the connection over, and closes it afterwards.
    Script(Box<dyn FnOnce(&mut Conn) + Send>),
}

impl Reply {
    pub fn new(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self::with(status, &[], body)
    }

    /// Each header is a whole `Name: value`.
    pub fn with(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Self {
        let headers: String = headers
            .iter()
            .map(|header| format!("{header}\r\n"))
            .collect();
        let head = format!(
            "HTTP/1.1 {status} Test\r\n{headers}Content-Length: {}\r\n\r\n",
            body.as_ref().len()
        );
        Self::Raw([head.as_bytes(), body.as_ref()].concat())
    }

    pub fn script(script: impl FnOnce(&mut Conn) + Send + 'static) -> Self {
        Self::Script(Box::new(script))
    }

    /// Closes without a word.
    pub fn close() -> Self {
        Self::script(|_| {})
    }

    /// Says nothing until the other side closes.
    pub fn hang() -> Self {
        Self::script(|conn| _ = conn.read_head())
    }
}

type Serve = Arc<dyn Fn(Conn) + Send + Sync>;

pub struct Upstream {
    pub address: SocketAddr,
    /// Bound but not listening: it keeps the port while the upstream is down.
    _reservation: Socket,
    /// macOS ignores a connection to a socket that is only bound. To one that is connected here, it refuses it.
    _reservations_peer: Option<TcpListener>,
    serve: Serve,
    seen: Arc<Mutex<Vec<Message>>>,
    is_stopping: Arc<AtomicBool>,
    running: Mutex<Option<(TcpListener, JoinHandle<Vec<TcpStream>>)>>,
}

impl Upstream {
    /// `handler` gets each whole request, and how many came before it.
    pub fn start(handler: impl Fn(&Message, usize) -> Reply + Send + Sync + 'static) -> Self {
        let upstream = Self::stopped(handler);
        upstream.up();
        upstream
    }

    /// Refuses connections until `up`.
    pub fn stopped(handler: impl Fn(&Message, usize) -> Reply + Send + Sync + 'static) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let serve = move |mut conn: Conn| {
            while let Ok(request) = conn.read() {
                let earlier = {
                    let mut seen = record.lock().unwrap();
                    seen.push(request.clone());
                    seen.len() - 1
                };
                match handler(&request, earlier) {
                    Reply::Raw(bytes) => _ = conn.stream().write_all(&bytes),
                    Reply::Script(script) => return script(&mut conn),
                }
            }
        };
        Self::reserve(Arc::new(serve), seen)
    }

    /// `serve` gets each connection before anything has been read from it.
    pub fn raw(serve: impl Fn(Conn) + Send + Sync + 'static) -> Self {
        let upstream = Self::reserve(Arc::new(serve), Arc::default());
        upstream.up();
        upstream
    }

    fn reserve(serve: Serve, seen: Arc<Mutex<Vec<Message>>>) -> Self {
        // Sharing is switched on only after binding, or the kernel could hand out another test's port.
        let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        reservation
            .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())
            .unwrap();
        reservation.set_reuse_port(true).unwrap();
        let address = reservation.local_addr().unwrap().as_socket().unwrap();
        let mut peer = None;
        if cfg!(target_os = "macos") {
            let peer = peer.insert(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
            reservation
                .connect(&peer.local_addr().unwrap().into())
                .unwrap();
        }
        Self {
            address,
            _reservation: reservation,
            _reservations_peer: peer,
            serve,
            seen,
            is_stopping: Arc::default(),
            running: Mutex::default(),
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().clone()
    }

    /// How many requests had a target that starts with `prefix`.
    pub fn count(&self, prefix: &str) -> usize {
        self.seen
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.target.starts_with(prefix))
            .count()
    }

    pub fn up(&self) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_port(true).unwrap();
        socket.bind(&self.address.into()).unwrap();
        socket.listen(4096).unwrap();
        let (listener, serve) = (TcpListener::from(socket), self.serve.clone());
        let handle = listener.try_clone().unwrap();
        let is_stopping = self.is_stopping.clone();
        is_stopping.store(false, Ordering::SeqCst);
        let accepting = thread::spawn(move || {
            let mut open: Vec<(TcpStream, JoinHandle<()>)> = Vec::new();
            while let Ok((stream, _)) = listener.accept()
                && !is_stopping.load(Ordering::SeqCst)
            {
                open.retain(|(_, thread)| !thread.is_finished());
                let (serve, kept, closer) = (
                    serve.clone(),
                    stream.try_clone().unwrap(),
                    stream.try_clone().unwrap(),
                );
                let thread = thread::spawn(move || {
                    serve(Conn::tcp(stream));
                    _ = closer.shutdown(Shutdown::Both);
                });
                open.push((kept, thread));
            }
            open.into_iter().map(|(stream, _)| stream).collect()
        });
        *self.running.lock().unwrap() = Some((handle, accepting));
    }

    /// Closes every connection, and refuses new ones.
    pub fn down(&self) {
        if let Some((listener, accepting)) = self.running.lock().unwrap().take() {
            // Only on Linux does this end an `accept`.
            if SockRef::from(&listener).shutdown(Shutdown::Both).is_err() {
                self.is_stopping.store(true, Ordering::SeqCst);
                _ = TcpStream::connect(self.address);
            }
            accepting
                .join()
                .unwrap()
                .iter()
                .for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.down();
    }
}
