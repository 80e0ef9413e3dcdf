//! The faulty upstream, which speaks every protocol on one port.
//!
//! It has its own accept loop because the harness's can close a connection but not reset it.

mod http1;
mod http2;
mod service;

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rustls::{ServerConfig, StreamOwned};
use socket2::{Domain, SockRef, Socket, Type};
use tokio_rustls::TlsAcceptor;

pub use self::service::Service;
use super::ledger::Span;
use super::wire::reset_on_close;
use crate::harness::tls::{Identity, with_tokio};
use crate::harness::{Conn, Reply, Upstream};

const TLS_HANDSHAKE: u8 = 0x16;

pub struct Endpoint {
    service: Arc<Service>,
    tls: Arc<ServerConfig>,
    /// Never started: it keeps the port while the endpoint is down.
    reservation: Upstream,
    running: Option<(TcpListener, JoinHandle<()>)>,
}

impl Endpoint {
    pub fn start(service: &Arc<Service>, identity: &Identity) -> Self {
        let mut tls = identity.server();
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let reservation = Upstream::stopped(|_, _| Reply::close());
        let mut endpoint = Self {
            service: service.clone(),
            tls: tls.into(),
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
        let listener = TcpListener::from(socket);
        let service = self.service.clone();
        let tls = self.tls.clone();
        self.running = Some((
            listener.try_clone().unwrap(),
            thread::spawn(move || accept(&listener, &service, &tls)),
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

fn accept(listener: &TcpListener, service: &Arc<Service>, tls: &Arc<ServerConfig>) {
    thread::scope(|scope| {
        let mut open: Vec<Weak<TcpStream>> = Vec::new();
        while let Ok((socket, _)) = listener.accept() {
            let socket = Arc::new(socket);
            open.retain(|socket| socket.strong_count() > 0);
            open.push(Arc::downgrade(&socket));
            scope.spawn(move || {
                if let Ok(Some(from)) = serve(&socket, service, tls) {
                    _ = reset_on_close(&socket);
                    drop(socket);
                    service.crashes.lock().unwrap().push(Span::since(from));
                }
            });
        }
        // Each thread finds the end of its input, and its close is then a reset.
        for socket in open.iter().filter_map(Weak::upgrade) {
            _ = reset_on_close(&socket);
            _ = socket.shutdown(Shutdown::Read);
        }
    });
}

/// Serves a connection to its end. Returns the time at which it crashed, if it spoke HTTP/2 and did.
fn serve(
    socket: &TcpStream,
    service: &Arc<Service>,
    tls: &Arc<ServerConfig>,
) -> io::Result<Option<Instant>> {
    socket.set_nodelay(true)?;
    let mut opening = [0; 3];
    socket.peek(&mut opening)?;
    let stream = socket.try_clone()?;
    if opening == *b"PRI" {
        let conn = Conn(io::BufReader::new(stream));
        return Ok(with_tokio(conn, async |stream| {
            http2::serve(service, stream).await
        }));
    }
    if opening[0] != TLS_HANDSHAKE {
        return http1::serve(service, stream).map(|()| None);
    }
    with_tokio(Conn(io::BufReader::new(stream)), async |stream| {
        let stream = TlsAcceptor::from(tls.clone()).accept(stream).await?;
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            return Ok(http2::serve(service, stream).await);
        }
        // The runtime serves only this connection, so it can be blocked.
        let (stream, session) = stream.into_inner();
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        http1::serve(service, StreamOwned::new(session, stream)).map(|()| None)
    })
}
