//! An upstream that a test plays step by step, the same way over either version of HTTP, with or without TLS.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http::Response;

use super::http2::{Served, Server, fields};
use super::tls::{Ca, TlsFront};
use super::{Conn, Message, PATIENCE, Upstream};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Version {
    Http1,
    Http2,
}

pub struct Origin {
    backend: Backend,
    front: Option<TlsFront>,
}

enum Backend {
    Http1(Upstream, Receiver<Exchange>),
    Http2(Server),
}

/// A whole request, and the means to answer it. Dropping it before `end` closes its connection or stream.
/// Answering one that abide has given up is no error.
pub struct Exchange {
    pub request: Message,
    /// How many connections came before its own.
    pub connection: usize,
    responder: Responder,
}

enum Responder {
    Http1 {
        conn: Conn,
        chunked: bool,
        /// Gives the connection back to the thread that reads requests from it.
        reuse: Sender<Conn>,
    },
    Http2 {
        served: Box<Served>,
        body: Option<SendStream<Bytes>>,
    },
}

impl Origin {
    /// With `ca`, it serves TLS as `localhost`.
    pub fn start(version: Version, ca: Option<&Ca>) -> Self {
        let backend = match version {
            Version::Http1 => http1_backend(),
            Version::Http2 => Backend::Http2(Server::start()),
        };
        let mut origin = Self {
            backend,
            front: None,
        };
        if let Some(ca) = ca {
            let mut config = ca.issue(&["localhost"]).server();
            config.alpn_protocols = vec![version.alpn().into()];
            origin.front = Some(TlsFront::start(config, origin.address()));
        }
        origin
    }

    /// The plain listener, which is behind the TLS one if there is one.
    pub fn listener(&self) -> &Upstream {
        match &self.backend {
            Backend::Http1(listener, _) => listener,
            Backend::Http2(server) => &server.listener,
        }
    }

    pub fn address(&self) -> SocketAddr {
        match &self.front {
            Some(front) => front.address,
            None => self.listener().address,
        }
    }

    pub fn url(&self) -> String {
        match &self.front {
            Some(front) => front.url(),
            None => self.listener().url(),
        }
    }

    #[track_caller]
    pub fn next(&self) -> Exchange {
        match &self.backend {
            Backend::Http1(_, requests) => {
                requests.recv_timeout(PATIENCE).expect("no request came")
            }
            Backend::Http2(server) => server.next().into(),
        }
    }

    /// A request that has already arrived.
    pub fn try_next(&self) -> Option<Exchange> {
        match &self.backend {
            Backend::Http1(_, requests) => requests.try_recv().ok(),
            Backend::Http2(server) => server.try_next().map(Exchange::from),
        }
    }
}

impl Version {
    pub fn alpn(self) -> &'static str {
        match self {
            Self::Http1 => "http/1.1",
            Self::Http2 => "h2",
        }
    }
}

fn http1_backend() -> Backend {
    let (sender, requests) = mpsc::channel();
    let connections = AtomicUsize::new(0);
    let listener = Upstream::raw(move |mut conn| {
        let connection = connections.fetch_add(1, Relaxed);
        while let Ok(request) = conn.read() {
            let (reuse, returned) = mpsc::channel();
            let responder = Responder::Http1 {
                conn,
                chunked: false,
                reuse,
            };
            _ = sender.send(Exchange {
                request,
                connection,
                responder,
            });
            let Ok(idle) = returned.recv() else { return };
            conn = idle;
        }
    });
    Backend::Http1(listener, requests)
}

impl From<Served> for Exchange {
    fn from(mut served: Served) -> Self {
        let head = served.request.head.clone();
        Self {
            request: served.request.finish().unwrap_or(head),
            connection: served.connection,
            responder: Responder::Http2 {
                served: Box::new(served),
                body: None,
            },
        }
    }
}

impl Exchange {
    /// Each header is a whole `name: value`, in lower case. Without a length, an HTTP/1 body is chunked.
    pub fn head(&mut self, status: u16, headers: &[&str]) {
        match &mut self.responder {
            Responder::Http1 { conn, chunked, .. } => {
                *chunked = !headers
                    .iter()
                    .any(|line| line.starts_with("content-length"));
                let mut head = format!("HTTP/1.1 {status} Test\r\n");
                head.extend(headers.iter().map(|line| format!("{line}\r\n")));
                if *chunked {
                    head += "transfer-encoding: chunked\r\n";
                }
                _ = conn.stream().write_all((head + "\r\n").as_bytes());
            }
            Responder::Http2 { served, body } => {
                let mut response = Response::builder().status(status).body(()).unwrap();
                *response.headers_mut() = fields(headers);
                *body = served.respond.send_response(response, false).ok();
            }
        }
    }

    pub fn data(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        match &mut self.responder {
            Responder::Http1 {
                conn,
                chunked: true,
                ..
            } => {
                let size = format!("{:x}\r\n", bytes.len());
                let chunk = [size.as_bytes(), bytes, b"\r\n"].concat();
                _ = conn.stream().write_all(&chunk);
            }
            Responder::Http1 { conn, .. } => _ = conn.stream().write_all(bytes),
            Responder::Http2 { body, .. } => {
                if let Some(body) = body {
                    _ = body.send_data(bytes.to_vec().into(), false);
                }
            }
        }
    }

    pub fn end(self) {
        match self.responder {
            Responder::Http1 {
                mut conn,
                chunked,
                reuse,
            } => {
                if chunked {
                    _ = conn.stream().write_all(b"0\r\n\r\n");
                }
                _ = reuse.send(conn);
            }
            Responder::Http2 { body, .. } => {
                if let Some(mut body) = body {
                    _ = body.send_data(Bytes::new(), true);
                }
            }
        }
    }

    /// Sends a whole response, and returns the request.
    pub fn answer(mut self, status: u16, body: &str) -> Message {
        let request = self.request.clone();
        self.head(status, &[&format!("content-length: {}", body.len())]);
        self.data(body);
        self.end();
        request
    }

    /// A TCP reset, or RST_STREAM. What has not yet been sent is lost.
    pub fn reset(self) {
        match self.responder {
            Responder::Http1 { mut conn, .. } => conn.reset(),
            Responder::Http2 { mut served, .. } => {
                served.respond.send_reset(Reason::INTERNAL_ERROR)
            }
        }
    }
}
