//! The faulty upstream. It has its own accept loop because the harness's can close a connection but not reset it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, Type};

use super::ledger::{Attempt, Digest};
use super::script::{Fault, Framing, LAST_CHUNK, Move, Script, chunks};
use crate::harness::{Conn, Reply, Upstream};

/// What the endpoints share.
pub struct Service {
    pub script: Script,
    pub attempts: Mutex<Vec<Attempt>>,
    serials: AtomicU64,
}

/// What becomes of a connection after a response, or in place of one.
#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    KeepAlive,
    Close,
    Reset,
    Silence,
}

impl Service {
    pub fn new(script: Script) -> Arc<Self> {
        Arc::new(Self {
            script,
            attempts: Mutex::default(),
            serials: AtomicU64::new(0),
        })
    }

    fn serve(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut conn = Conn(BufReader::new(stream));
        loop {
            match self.answer(&mut conn)? {
                Sequel::KeepAlive => {}
                Sequel::Close => return Ok(()),
                Sequel::Reset => return reset_on_close(stream),
                Sequel::Silence => return conn.0.fill_buf().and_then(|_| reset_on_close(stream)),
            }
        }
    }

    fn answer(&self, conn: &mut Conn<&TcpStream>) -> io::Result<Sequel> {
        let mut request = conn.read_head()?;
        let Some(id) = request
            .target
            .rsplit('/')
            .next()
            .and_then(|id| id.parse().ok())
        else {
            return conn
                .stream()
                .write_all(b"HTTP/1.1 204 Healthy\r\n\r\n")
                .map(|()| Sequel::KeepAlive);
        };
        let (serial, next) = (
            self.serials.fetch_add(1, Relaxed),
            self.script.next_move(&self.script.plan(id)),
        );
        let read = if next.fault.reads_body() {
            conn.read_body(&mut request)
        } else {
            Ok(())
        };
        let body = (next.fault.reads_body() && read.is_ok()).then(|| Digest::of(&request.body));
        let content = content(&next);
        let response = content
            .as_ref()
            .map(|(status, body)| (*status, Digest::of(body)));
        let attempt = Attempt {
            id,
            serial,
            arrived: Instant::now(),
            body,
            fault: next.fault,
            response,
        };
        self.attempts.lock().unwrap().push(attempt);
        read?;

        if let Some((status, body)) = content {
            conn.stream()
                .write_all(&encode(&next, serial, status, &body))?;
        } else if next.fault == Fault::Garbage {
            conn.stream().write_all(b"this is not HTTP\r\n\r\n")?;
        }
        Ok(sequel(&next))
    }
}

fn content(next: &Move) -> Option<(u16, Vec<u8>)> {
    let (status, text) = match next.fault {
        Fault::None | Fault::Truncated | Fault::StalledBody => (200, ""),
        Fault::WarmingUp => (400, "still warming up "),
        Fault::Permanent => (404, ""),
        Fault::Locked => (423, ""),
        Fault::Throttled(_) | Fault::ThrottledEarly => (429, ""),
        Fault::TruncatedError => (500, ""),
        Fault::Unavailable => (503, ""),
        Fault::ResetEarly | Fault::Reset | Fault::Close | Fault::Stall | Fault::Garbage => {
            return None;
        }
    };
    // A long early answer could block while abide is still writing the request.
    let body = if next.fault.reads_body() {
        next.body
    } else {
        &next.body[..2]
    };
    Some((status, [text.as_bytes(), body].concat()))
}

fn encode(next: &Move, serial: u64, status: u16, body: &[u8]) -> Vec<u8> {
    let mut head = format!("HTTP/1.1 {status} Test\r\nAttempt: {serial}\r\n");
    match next.fault {
        Fault::Throttled(delay) => head += &format!("Retry-After-Ms: {delay}\r\n"),
        Fault::ThrottledEarly => head += "Connection: close\r\n",
        _ => {}
    }
    // Closing with the request unread is a reset, so it cannot mark the end of a body.
    let framing = if next.fault.reads_body() {
        next.framing
    } else {
        Framing::Sized
    };
    let (field, mut framed) = match framing {
        Framing::Sized => (format!("Content-Length: {}", body.len()), body.to_vec()),
        Framing::Chunked => ("Transfer-Encoding: chunked".into(), chunks(body)),
        Framing::UntilClose => ("Connection: close".into(), body.to_vec()),
    };
    let cut = matches!(
        next.fault,
        Fault::Truncated | Fault::TruncatedError | Fault::StalledBody
    );
    match (cut, framing) {
        // The worst cut leaves out only the last byte, or the last chunk.
        (true, _) => framed.truncate(
            ((framed.len() - usize::from(framing == Framing::Sized)) as f64 * next.share) as usize,
        ),
        (false, Framing::Chunked) => framed.extend(LAST_CHUNK),
        (false, _) => {}
    }
    [format!("{head}{field}\r\n\r\n").into_bytes(), framed].concat()
}

fn sequel(next: &Move) -> Sequel {
    match (next.fault, next.framing) {
        (Fault::Stall | Fault::StalledBody, _) => Sequel::Silence,
        (Fault::Reset | Fault::ResetEarly, _) => Sequel::Reset,
        // Nobody could tell a clean close from the end of such a body.
        (Fault::Truncated | Fault::TruncatedError, Framing::UntilClose) => Sequel::Reset,
        (
            Fault::Truncated
            | Fault::TruncatedError
            | Fault::Close
            | Fault::Garbage
            | Fault::ThrottledEarly,
            _,
        ) => Sequel::Close,
        (_, Framing::UntilClose) => Sequel::Close,
        _ => Sequel::KeepAlive,
    }
}

fn reset_on_close(stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_linger(Some(Duration::ZERO))
}

pub struct Endpoint {
    service: Arc<Service>,
    /// Never started: it keeps the port while the endpoint is down.
    reservation: Upstream,
    running: Option<(TcpListener, JoinHandle<()>)>,
}

impl Endpoint {
    pub fn start(service: &Arc<Service>) -> Self {
        let reservation = Upstream::stopped(|_, _| Reply::close());
        let mut endpoint = Self {
            service: service.clone(),
            reservation,
            running: None,
        };
        endpoint.up();
        endpoint
    }

    pub fn address(&self) -> SocketAddr {
        self.reservation.address
    }

    pub fn up(&mut self) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_port(true).unwrap();
        socket.bind(&self.address().into()).unwrap();
        socket.listen(4096).unwrap();
        let (listener, service) = (TcpListener::from(socket), self.service.clone());
        self.running = Some((
            listener.try_clone().unwrap(),
            thread::spawn(move || accept(&listener, &service)),
        ));
    }

    /// Refuses new connections, and returns once every open one has been reset.
    pub fn down(&mut self) {
        if let Some((listener, accepting)) = self.running.take() {
            SockRef::from(&listener).shutdown(Shutdown::Both).unwrap();
            accepting.join().unwrap();
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.down();
    }
}

fn accept(listener: &TcpListener, service: &Service) {
    thread::scope(|scope| {
        let mut open: Vec<Weak<TcpStream>> = Vec::new();
        while let Ok((stream, _)) = listener.accept() {
            let stream = Arc::new(stream);
            open.retain(|stream| stream.strong_count() > 0);
            open.push(Arc::downgrade(&stream));
            scope.spawn(move || service.serve(&stream));
        }
        // Each thread finds the end of its input, and its close is then a reset.
        for stream in open.iter().filter_map(Weak::upgrade) {
            _ = reset_on_close(&stream);
            _ = stream.shutdown(Shutdown::Read);
        }
    });
}
